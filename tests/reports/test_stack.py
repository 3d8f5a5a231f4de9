"""No pass makes a loop's stack usage grow with its trip count."""

import pytest

from support import run, transform

# At O0, a leak of 16 bytes a trip is more than the stack has.
LOOP = """
func.func private @through_scratch(%x: index) -> index {
  %slot = memref.alloca() : memref<index>
  memref.store %x, %slot[] : memref<index>
  %same = memref.load %slot[] : memref<index>
  return %same : index
}
func.func @main(%trips: index) -> (index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = memref.alloca() : memref<index>
  %all = memref.reinterpret_cast %last to offset: [0], sizes: [%trips], strides: [0]
       : memref<index> to memref<?xindex, strided<[0]>>
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["reduction"]}
      outs(%all : memref<?xindex, strided<[0]>>) {
  ^bb0(%old: index):
    %i = linalg.index 0 : index
    %same = func.call @through_scratch(%i) : (index) -> index
    linalg.yield %same : index
  }
  %count = scf.while (%i = %c0) : (index) -> index {
    %goes_on = arith.cmpi ult, %i, %trips : index
    scf.condition(%goes_on) %i : index
  } do {
  ^bb0(%i: index):
    %same = func.call @through_scratch(%i) : (index) -> index
    %unranked = memref.cast %last : memref<index> to memref<*xindex>
    %rank = memref.rank %unranked : memref<*xindex>
    %next = scf.for %once = %rank to %c1 step %c1 iter_args(%unused = %c0) -> index {
      %slot = memref.alloca(%c1) : memref<?xindex>
      memref.store %same, %slot[%once] : memref<?xindex>
      %kept = memref.load %slot[%once] : memref<?xindex>
      %more = arith.addi %kept, %c1 : index
      scf.yield %more : index
    }
    scf.yield %next : index
  }
  %final = memref.load %last[] : memref<index>
  return %final, %count : index, index
}"""


@pytest.mark.parametrize("pipeline", ["", "inline,canonicalize", "inline,convert-linalg-to-affine-loops"])
def test_scratch_space_in_long_loops(pipeline):
    trips = 5_000_000
    assert run(transform(LOOP, pipeline), trips, opt_level=0).results == [trips - 1, trips]
