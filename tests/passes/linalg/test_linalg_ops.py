"""Every linalg op is bit-identical to upstream through each lowering, and parses and prints as upstream's does."""

import functools
import itertools
import re

import pytest

from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.scalars import ARITY
from lowerdeck.syntax.registry import OPS
from passes.linalg.programs import LOWERINGS, REFERENCE, Program
from support import EXPLICIT, assert_round_trips, run, transform, upstream, upstream_run

STRUCTURED = {name: op for name, op in OPS.items() if issubclass(op, linalg.Structured)}
UNSIGNED = "{cast = #linalg.type_fn<cast_unsigned>}"


def maps(loops, *subscripts):
    return f"indexing_maps = [{', '.join(f'affine_map<({loops}) -> ({each})>' for each in subscripts)}]"


def add_row(program, name, op, source, target, dynamic):
    loops, *operands = op.row.replace(":", "").split()
    size = dict(zip(loops, itertools.cycle((2, 3, 2, 2)), strict=False))
    axes = [axis for axis in "dhw" if axis in loops]
    has_steps = "strides" in op.signature.attrs
    strides, dilations = ((2, 1, 3), (1, 2, 1)) if has_steps else ((1, 1, 1), (1, 1, 1))
    if len(axes) == 1 and has_steps:
        dilations = (3,)
    reach = {
        axis: (size[axis] - 1) * stride + (size[axis.upper()] - 1) * dilation + 1
        for axis, stride, dilation in zip(axes, strides, dilations, strict=False)
    }
    shapes = [[(size if i else size | reach)[letter] for letter in each.strip("-")] for i, each in enumerate(operands)]
    ins = [program.view(shape, source, dynamic=dynamic) for shape in shapes[:2]]
    ins += [program.scalar(point, "i32") for point in (-3, 5)[: op.takes - 2]]
    steps = ", ".join(
        f"{key} = dense<{list(values[: len(axes)])}> : tensor<{len(axes)}xi64>"
        for key, values in (("strides", strides), ("dilations", dilations))
    )
    program.add(f"{name} {{{steps * has_steps}}}", ins, [program.view(shapes[2], target, dynamic=dynamic)])


def add_functions(program):
    view = program.view
    for function, arity in ARITY.items():
        on_integers = arity > 1 and function != "powf"
        on_bits = function in ("add", "mul", "max_signed")
        for element in ["f32"] * (not function.endswith("_unsigned")) + ["i32"] * on_integers + ["i1"] * on_bits:
            elements = ["i1", element, element] if function == "select" else [element] * arity
            name = f"linalg.{function.removesuffix('_signed')}"
            heads = [name] if name in OPS else []
            for head in [*heads, f"linalg.elementwise kind=#linalg.elementwise_kind<{function}>"]:
                program.add(head, [view((3, 4), each) for each in elements], [view((3, 4), element)])
    head = f"linalg.elementwise kind=#linalg.elementwise_kind<sub> {maps('i, j', 'j, i', 'j', 'i, j')}"
    program.add(head, [view((4, 3)), view((4,))], [view((3, 4))])
    program.add("linalg.sub", [program.scalar(1.5, "f32"), view((3,))], [view((3,))])


def add_conversions(program):
    view = program.view
    for source, target in (("i8", "i32"), ("i32", "i8"), ("i8", "f32"), ("f32", "f64"), ("f64", "f32"), ("i1", "i8")):
        for cast in ("", UNSIGNED):
            program.add(f"linalg.copy {cast}", [view((5,), source)], [view((5,), target)])
    program.add("linalg.copy", [view((5,))], [view((5,), "i32")])
    program.add(f"linalg.matmul {UNSIGNED}", [view((2, 3), "i8"), view((3, 4), "i8")], [view((2, 4), "f32")])
    program.add("linalg.matmul", [view((2, 3), "i1"), view((3, 4), "i1")], [view((2, 4), "i1")])


def add_the_rest(program):
    view, scalar, add = program.view, program.scalar, program.add
    add(f"linalg.matmul {maps('i, j, k', 'k, i', 'j, k', 'i, j')}", [view((3, 2)), view((4, 3))], [view((2, 4))])
    add(f"linalg.matmul {maps('i, j, k', 'k', 'k, j', 'i, j')}", [view((3,)), view((3, 4))], [view((2, 4))])
    head = f"linalg.batch_matmul {maps('b, i, j, k', 'i, k', 'b, j, k', 'b, i, j')}"
    add(head, [view((2, 3)), view((5, 4, 3))], [view((5, 2, 4))])
    head = f"linalg.contract {maps('k, i, l, j', 'i, k, l', 'l, j, k', 'j, i')} {UNSIGNED}"
    add(head, [view((2, 3, 4), "i8"), view((4, 5, 3), "i8")], [view((5, 2), "i32")])
    add("linalg.fill", [scalar(2.5, "f32")], [view((2, 3), dynamic=True)])
    add("linalg.fill", [scalar(7, "i8")], [view((), "i8")])
    add("linalg.fill_rng_2d", [scalar(-1.0, "f64"), scalar(9.0, "f64"), scalar(42, "i32")], [view((3, 4))])
    add("linalg.transpose", [view((2, 3, 4))], [view((3, 4, 2))], "permutation = [1, 2, 0]")
    add("linalg.broadcast", [view((3,))], [view((2, 3, 4))], "dimensions = [2, 0]")
    add("linalg.map { arith.subf }", [view((2, 3)), view((2, 3))], [view((2, 3))])
    body = "(%x: i8, %old: f32) { %y = arith.sitofp %x : i8 to f32\n linalg.yield %y : f32 }"
    add("linalg.map", [view((4,), "i8")], [view((4,))], body)
    add("linalg.reduce { arith.subf }", [view((2, 3, 4))], [view((3,))], "dimensions = [0, 2]")
    body = """dimensions = [1] (%x: f32, %n: i32, %top: f32, %sum: i32) {
      %a = arith.maximumf %x, %top : f32
      %b = arith.addi %n, %sum : i32
      linalg.yield %a, %b : f32, i32 }"""
    add("linalg.reduce", [view((2, 3)), view((2, 3), "i32")], [view((2,)), view((2,), "i32")], body)
    traits = maps("i, k, j", "4 - i, (k + j) mod 3, (j - 3) floordiv 2 + 2", "k", "", "i, j")
    body = """attrs = {note} { ^bb0(%x: i32, %unused: f32, %s: i32, %old: i32):
      %i = linalg.index 0 : index
      %k = linalg.index 1 : index
      %mixed = affine.apply affine_map<(i, k) -> (i * 7 + k)>(%i, %k)
      %n = arith.index_cast %mixed : index to i32
      %a = arith.muli %old, %s : i32
      %b = arith.addi %a, %x : i32
      %c = arith.xori %b, %n : i32
      linalg.yield %c : i32 }"""
    head = f'linalg.generic {{{traits}, iterator_types = ["parallel", "reduction", "parallel"], doc = "mix"}}'
    add(head, [view((5, 3, 3), "i32"), view((6,)), scalar(3, "i32")], [view((5, 4), "i32")], body)


@functools.cache
def every_op():
    program = Program()
    rows = [(name, op) for name, op in STRUCTURED.items() if hasattr(op, "row")]
    for number, (name, op) in enumerate(rows):
        is_integer = op.takes == 4 or name.endswith("unsigned") or number % 3 == 0
        add_row(program, name, op, *(("i8", "i32") if is_integer else ("f32", "f32")), dynamic=number % 4 == 1)
    add_functions(program)
    add_conversions(program)
    add_the_rest(program)
    return program.text


@functools.cache
def expected():
    return upstream_run(every_op(), REFERENCE).splitlines()


def test_the_program_holds_every_op():
    assert set(re.findall(r"linalg\.\w+", every_op())) >= STRUCTURED.keys()


@pytest.mark.parametrize("lowering", LOWERINGS)
def test_every_op_gives_upstreams_bits(lowering):
    lowered = transform(every_op(), lowering, verify_each=False)
    assert not re.search(r"^\s*linalg\.", lowered, re.MULTILINE)
    assert run(lowered, opt_level=0).stdout.splitlines() == expected()


def test_generalized_ops_mean_the_same_to_upstream():
    generalized = transform(every_op(), "linalg-generalize-named-ops")
    assert set(re.findall(r"^\s*(linalg\.\w+)", generalized, re.MULTILINE)) == {"linalg.generic", "linalg.yield"}
    assert upstream_run(generalized, REFERENCE).splitlines() == expected()


def test_every_op_round_trips():
    assert_round_trips(every_op())


def test_upstreams_generic_form_is_read():
    generic = upstream("mlir-opt-22", "--mlir-print-op-generic", text=every_op())
    assert transform(generic, "") == transform(every_op(), "")


NESTED = """
#each = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
func.func @main() {
  %outer = memref.alloca() : memref<2xindex>
  %inner = memref.alloca() : memref<3xindex>
  linalg.generic #each outs(%outer : memref<2xindex>) {
  ^bb0(%a: index):
    %i = linalg.index 0 : index
    linalg.generic #each outs(%inner : memref<3xindex>) {
    ^bb0(%b: index):
      %j = linalg.index 0 : index
      %n = affine.apply affine_map<()[i, j] -> (i * 10 + j)>()[%i, %j]
      vector.print %n : index
      linalg.yield %n : index
    }
    linalg.yield %i : index
  }
  return
}"""


@pytest.mark.parametrize("lowering", LOWERINGS)
def test_an_index_belongs_to_its_own_op(lowering):
    printed = run(NESTED, pipeline=f"canonicalize,cse,{lowering},{EXPLICIT}").stdout
    assert printed.split() == ["0", "1", "2", "10", "11", "12"]


def test_a_size_that_is_no_affine_symbol_gets_scf_loops():
    ir = """func.func @main(%x: f32) {
      affine.for %n = 0 to 4 {
        %buffer = memref.alloca(%n) : memref<?xf32>
        linalg.fill ins(%x : f32) outs(%buffer : memref<?xf32>)
      }
      return
    }"""
    assert "scf.for" in upstream("mlir-opt-22", text=transform(ir, "convert-linalg-to-affine-loops"))


AFFINE_ON_INDEX = """
func.func @main(%table: memref<8xi32>, %out: memref<3xi32>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%out : memref<3xi32>) {
  ^bb0(%old: i32):
    %i = linalg.index 0 : index
    %first = affine.load %table[symbol(%i) * 2] : memref<8xi32>
    %sum = affine.for %j = 0 to %i iter_args(%partial = %first) -> i32 {
      %x = affine.load %table[%j] : memref<8xi32>
      %next = arith.addi %partial, %x : i32
      affine.yield %next : i32
    }
    linalg.yield %sum : i32
  }
  return
}"""


@pytest.mark.parametrize("loops", ["loops", "affine-loops", "parallel-loops"])
def test_affine_ops_on_an_index_stay_valid(loops):
    lowered = transform(AFFINE_ON_INDEX, f"convert-linalg-to-{loops}")
    assert run(lowered, list(range(1, 9)), [0] * 3).args[1] == [1, 4, 8]
