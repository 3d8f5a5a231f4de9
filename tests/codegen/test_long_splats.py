"""A long splat reaches a run as bytes."""

from lowerdeck_api import Limits
from support import fails, lower

IR = """memref.global "private" constant @g : memref<1024x1024xf32> = dense<2.5>
func.func @main(%i: index) -> f32 {
  %g = memref.get_global @g : memref<1024x1024xf32>
  %x = memref.load %g[%i, %i] : memref<1024x1024xf32>
  return %x : f32
}"""


def test_it_has_its_value_and_counts_towards_the_limit():
    assert lower(IR, emit=[], execute={"args": [1023]}).execution.results == [2.5]
    assert fails(IR, limits=Limits(constant_elements=2**19)).code == "limit_exceeded"
