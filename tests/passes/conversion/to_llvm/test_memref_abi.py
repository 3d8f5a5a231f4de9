"""How memrefs cross calls."""

import re

import pytest

from support import EXPLICIT, fails, lower, needs, run, transform, upstream

BARE = "convert-func-to-llvm{use-bare-ptr-memref-call-conv=true},convert-to-llvm,reconcile-unrealized-casts"


def test_a_bare_pointer_keeps_its_offset_and_strides():
    ir = """
    !window = memref<2x2xi32, strided<[8, 2], offset: 5>>
    func.func @corner(%w: !window) -> (i32, !window) {
      %c1 = arith.constant 1 : index
      %x = memref.load %w[%c1, %c1] : !window
      return %x, %w : i32, !window
    }
    func.func @main(%m: memref<4x4xi32>, %out: memref<2x2xi32>) -> i32 {
      %w = memref.subview %m[1, 1] [2, 2] [2, 2] : memref<4x4xi32> to !window
      %x, %same = call @corner(%w) : (!window) -> (i32, !window)
      %u = memref.cast %same : !window to memref<*xi32>
      memref.copy %u, %out : memref<*xi32> to memref<2x2xi32>
      return %x : i32
    }"""
    execution = run(ir, [list(range(row, row + 4)) for row in range(0, 16, 4)], [[0, 0], [0, 0]], pipeline=BARE)
    assert (execution.results, execution.args[1]) == ([15], [[5, 7], [13, 15]])


def test_a_static_descriptor_is_filled_forwards_with_each_constant_beside_its_use():
    type = "memref<4x6xi8, strided<[50, 3], offset: 9>>"
    ir = f"func.func @f(%m: {type}) {{\n%x = affine.load %m[0, 0] : {type}\nreturn\n}}"
    lowered = transform(ir, "convert-func-to-llvm{use-bare-ptr-memref-call-conv}")
    fills = re.findall(r"(%\w+) = llvm.mlir.constant\((\d+) .*\n.*insertvalue \1, %\w+\[(.*?)\]", lowered)
    assert [fill[1:] for fill in fills] == [("9", "2"), ("4", "3, 0"), ("50", "4, 0"), ("6", "3, 1"), ("3", "4, 1")]


@pytest.mark.parametrize("type", ["memref<?xf32>", "memref<*xf32>", "memref<4xf32, strided<[1], offset: ?>>"])
def test_a_bare_pointer_cannot_carry_what_is_dynamic(type):
    error = fails(f"\nfunc.func private @f({type})", BARE)
    assert (error.line, error.code) == (2, "unsupported_type")


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("rank", [0, 2, 20])
def test_a_returned_unranked_memref_outlives_its_callee(rank, width):
    type = f"memref<{'1x' * rank}f64>"
    ir = f"""
    func.func @make(%x: f64) -> memref<*xf64> {{
      %c0 = arith.constant 0 : index
      %m = memref.alloc() : {type}
      memref.store %x, %m[{", ".join(["%c0"] * rank)}] : {type}
      %u = memref.cast %m : {type} to memref<*xf64>
      return %u : memref<*xf64>
    }}
    func.func @main(%x: f64, %y: f64) -> (f64, index) {{
      %c0 = arith.constant 0 : index
      %first = call @make(%x) : (f64) -> memref<*xf64>
      %second = call @make(%y) : (f64) -> memref<*xf64>
      %m = memref.cast %first : memref<*xf64> to {type}
      %v = memref.load %m[{", ".join(["%c0"] * rank)}] : {type}
      %rank = memref.rank %second : memref<*xf64>
      memref.dealloc %first : memref<*xf64>
      return %v, %rank : f64, index
    }}"""
    names = ("finalize-memref-to-llvm", "convert-arith-to-llvm", "convert-func-to-llvm")
    pipeline = ",".join([*(f"{name}{{index-bitwidth={width}}}" for name in names), "reconcile-unrealized-casts"])
    assert run(ir, 1.5, 2.5, pipeline=pipeline, opt_level=0).results == [1.5, rank]


TYPES = "!view = memref<?x?xi32, strided<[?, ?], offset: ?>>\n"
LIBRARY = """
memref.global @table : memref<2x3xi32> = dense<[[1, 2, 3], [4, 5, 6]]>
func.func @flip(%m: !view) -> (!view, memref<*xi32>) attributes {llvm.emit_c_interface} {
  %t = memref.transpose %m (i, j) -> (j, i) : !view to !view
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %h = memref.dim %t, %c0 : !view
  %w = memref.dim %t, %c1 : !view
  %copy = memref.alloc(%h, %w) {alignment = 64} : memref<?x?xi32>
  memref.copy %t, %copy : !view to memref<?x?xi32>
  %u = memref.cast %copy : memref<?x?xi32> to memref<*xi32>
  return %t, %u : !view, memref<*xi32>
}
"""
CLIENT = """
memref.global @table : memref<2x3xi32>
func.func private @flip(!view) -> (!view, memref<*xi32>) ATTRIBUTES
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %table = memref.get_global @table : memref<2x3xi32>
  %part = memref.subview %table[0, 1] [2, 2] [1, 1] : memref<2x3xi32> to memref<2x2xi32, strided<[3, 1], offset: 1>>
  %view = memref.cast %part : memref<2x2xi32, strided<[3, 1], offset: 1>> to !view
  %t, %u = call @flip(%view) : (!view) -> (!view, memref<*xi32>)
  %copy = memref.cast %u : memref<*xi32> to memref<2x2xi32>
  %a = memref.load %t[%c0, %c1] : !view
  %b = memref.load %copy[%c1, %c0] : memref<2x2xi32>
  vector.print %a : i32
  vector.print %b : i32
  memref.dealloc %u : memref<*xi32>
  return
}
"""


def ours(ir):
    return lower(ir).llvm_ir


def theirs(ir):
    lowered = upstream("mlir-opt-22", f"--pass-pipeline=builtin.module({EXPLICIT})", text=ir)
    return upstream("mlir-translate-22", "--mlir-to-llvmir", text=lowered)


@needs("mlir-opt-22", "mlir-translate-22", "llvm-link-22")
@pytest.mark.parametrize("attributes", ["", "attributes {llvm.emit_c_interface}"])
@pytest.mark.parametrize(("library", "client"), [(ours, theirs), (theirs, ours)])
def test_our_code_links_with_upstreams(library, client, attributes, tmp_path):
    (tmp_path / "library.ll").write_text(library(TYPES + LIBRARY))
    (tmp_path / "client.ll").write_text(client(TYPES + CLIENT.replace("ATTRIBUTES", attributes)))
    linked = upstream("llvm-link-22", "-S", tmp_path / "library.ll", tmp_path / "client.ll", text="")
    imported = upstream("mlir-translate-22", "--import-llvm", text=linked).splitlines()
    assert run("\n".join(line for line in imported if "llvm.module_flags" not in line)).stdout == "5\n3\n"
