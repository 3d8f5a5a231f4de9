import numpy as np
import pytest

from passes.conversion.to_llvm.view_chains import Program
from support import assert_round_trips, needs, run

REST = "lower-affine,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"
NARROW = ",".join(
    f"{name}{{index-bitwidth=32}}"
    for name in ("finalize-memref-to-llvm", "convert-arith-to-llvm", "convert-func-to-llvm", "convert-cf-to-llvm")
)
PIPELINES = {
    "direct": REST,
    "before the loops": f"finalize-memref-to-llvm,{REST}",
    "expanded": f"memref-expand,expand-strided-metadata,{REST}",
    "canonical": f"canonicalize,cse,{REST}",
    "expanded and canonical": f"canonicalize,memref-expand,expand-strided-metadata,canonicalize,cse,{REST}",
    "narrow": f"convert-scf-to-cf,{NARROW},reconcile-unrealized-casts",
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_chains_of_views_agree_with_numpy(pipeline, seed):
    program = Program(f"{pipeline} {seed}", chains=10)
    assert run(program.text, 0, pipeline=PIPELINES[pipeline], opt_level=0 if seed else 2).results == program.expected


@needs("mlir-opt-22")
def test_upstream_accepts_the_same_view_types():
    assert_round_trips(Program(0, chains=30).text)


RESHAPES = """
func.func @main(%m: memref<?x?xi16>, %shape: memref<3xi32>, %any: memref<?xindex>)
    -> (memref<?x2x?xi16>, memref<?x?x?xi16>, memref<?x?xi16>, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ranked = memref.reshape %m(%shape) : (memref<?x?xi16>, memref<3xi32>) -> memref<?x2x?xi16>
  %u = memref.reshape %m(%shape) : (memref<?x?xi16>, memref<3xi32>) -> memref<*xi16>
  %back = memref.cast %u : memref<*xi16> to memref<?x?x?xi16>
  %v = scf.for %i = %c0 to %c1 step %c1 iter_args(%old = %u) -> memref<*xi16> {
    %new = memref.reshape %old(%any) : (memref<*xi16>, memref<?xindex>) -> memref<*xi16>
    %far = memref.memory_space_cast %new : memref<*xi16> to memref<*xi16, 1>
    %near = memref.memory_space_cast %far : memref<*xi16, 1> to memref<*xi16>
    scf.yield %near : memref<*xi16>
  }
  %flat = memref.cast %v : memref<*xi16> to memref<?x?xi16>
  %rank = memref.rank %v : memref<*xi16>
  %size = memref.dim %v, %c1 : memref<*xi16>
  return %ranked, %back, %flat, %rank, %size : memref<?x2x?xi16>, memref<?x?x?xi16>, memref<?x?xi16>, index, index
}
"""


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_reshape_reads_its_shape_from_memory(pipeline):
    data = np.arange(24).reshape(4, 6)
    results = run(RESHAPES, data.tolist(), [3, 2, 4], [2, 12], pipeline=PIPELINES[pipeline]).results
    assert results == [*[data.reshape(3, 2, 4).tolist()] * 2, data.reshape(2, 12).tolist(), 2, 12]


def test_view_reads_bytes_as_another_type():
    ir = """
    func.func @main(%bytes: memref<?xi8>, %shift: index, %n: index) -> memref<2x?xi16> {
      %v = memref.view %bytes[%shift][%n] : memref<?xi8> to memref<2x?xi16>
      return %v : memref<2x?xi16>
    }"""
    data = np.arange(20, dtype=np.int8)
    assert run(ir, data.tolist(), 4, 3).results == [data[4:16].view("<i2").reshape(2, 3).tolist()]


def test_metadata_takes_a_view_apart_and_rebuilds_it():
    ir = """
    !window = memref<2x?xf64, strided<[?, 2], offset: ?>>
    func.func @main(%m: memref<?x?xf64>, %n: index) -> (index, index, index, index, index, f64) {
      %v = memref.subview %m[1, 1] [2, %n] [1, 2] : memref<?x?xf64> to !window
      %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %v
        : !window -> memref<f64>, index, index, index, index, index
      %u = memref.cast %base : memref<f64> to memref<*xf64>
      %at = memref.reinterpret_cast %u to offset: [%offset], sizes: [], strides: []
        : memref<*xf64> to memref<f64, strided<[], offset: ?>>
      %x = memref.load %at[] : memref<f64, strided<[], offset: ?>>
      return %offset, %sizes#0, %sizes#1, %strides#0, %strides#1, %x : index, index, index, index, index, f64
    }"""
    for pipeline in PIPELINES.values():
        assert run(ir, np.arange(21.0).reshape(3, 7).tolist(), 3, pipeline=pipeline).results == [8, 2, 3, 7, 2, 8.0]


@pytest.mark.parametrize("pipeline", ["direct", "before the loops", "narrow"])
def test_copies_between_strided_views_touch_nothing_else(pipeline):
    ir = """
    !any = memref<?x?xi8, strided<[?, ?], offset: ?>>
    !rows = memref<?x?xi8, strided<[4, 1], offset: 5>>
    func.func @main(%from: memref<4x4xi8>, %a: memref<4x4xi8>, %b: memref<4x4xi8>, %c: memref<4x4xi8>,
                    %shapes: memref<3x2xindex>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      scf.for %i = %c0 to %c3 step %c1 {
        %h = memref.load %shapes[%i, %c0] : memref<3x2xindex>
        %w = memref.load %shapes[%i, %c1] : memref<3x2xindex>
        %source = memref.subview %from[1, 1] [%h, %w] [1, 1] : memref<4x4xi8> to !rows
        %rows = memref.subview %a[1, 1] [%h, %w] [1, 1] : memref<4x4xi8> to !rows
        memref.copy %source, %rows : !rows to !rows
        %back = arith.constant -1 : index
        %mirror = memref.subview %b[%c3, %c3] [%h, %w] [%back, %back] : memref<4x4xi8> to !any
        memref.copy %source, %mirror : !rows to !any
        %other = memref.subview %c[%c3, %c0] [%h, %w] [%back, %c1] : memref<4x4xi8> to !any
        %u = memref.cast %source : !rows to memref<*xi8>
        %v = memref.cast %other : !any to memref<*xi8>
        memref.copy %u, %v : memref<*xi8> to memref<*xi8>
      }
      return
    }"""
    source, (a, b, c) = np.arange(1, 17).reshape(4, 4), np.zeros((3, 4, 4), int)
    args = run(
        ir, *(x.tolist() for x in (source, a, b, c)), [[0, 3], [3, 0], [2, 2]], pipeline=PIPELINES[pipeline]
    ).args
    a[1:3, 1:3] = b[:1:-1, :1:-1] = c[:1:-1, :2] = source[1:3, 1:3]
    assert args[1:4] == [a.tolist(), b.tolist(), c.tolist()]
