"""The interchanged loop order is bit-identical to the plain one, however the operands overlap."""

import re

from passes.linalg.programs import REFERENCE, Program
from support import run, transform, upstream_run

A, B, C = (17, 19), (19, 21), (17, 21)


def test_overlapping_operands_give_upstreams_bits():
    program = Program()
    view = program.view

    def matmul(lhs=0, rhs=1000, out=2000, *, dynamic=True, out_strides=None, rhs_strides=None):
        ins = [view(A, offset=lhs, dynamic=dynamic), view(B, offset=rhs, strides=rhs_strides, dynamic=dynamic)]
        program.add("linalg.matmul", ins, [view(C, offset=out, strides=out_strides, dynamic=dynamic)])

    for dynamic in (False, True):
        matmul(dynamic=dynamic)
        matmul(lhs=2005, dynamic=dynamic)
        matmul(rhs=1990, dynamic=dynamic)
        matmul(out_strides=[3, 1], dynamic=dynamic)
        matmul(out_strides=[1, 0], dynamic=dynamic)
    matmul(rhs=2000 - 19 * 21 + 1)  # one element in common, at either end
    matmul(lhs=2000 + 17 * 21 - 1)
    matmul(rhs=2500, rhs_strides=[-21, 1])
    by_rows = "affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>"
    for offset in (30, 2000):
        ins = [view(A, offset=0), view(B[::-1], offset=1000)]
        program.add(f"linalg.matmul indexing_maps = [{by_rows}]", ins, [view(C, offset=offset)])
    square = view((20, 20))
    program.add("linalg.matmul", [square, square], [square])
    for offset in (10, 2000):
        ins = [view((24, 24), offset=0), view((3, 3), offset=1000)]
        program.add("linalg.conv_2d", ins, [view((22, 22), offset=offset)])
    assert transform(program.text, "convert-linalg-to-loops").count("scf.if") == len(program.functions) - 1
    assert run(program.text, opt_level=1).stdout == upstream_run(program.text, REFERENCE)


def loop_bounds(size):
    lhs, rhs, out = (f"memref<{rows}x{columns}xf32>" for rows, columns in ((size, 3), (3, size + 1), (size, size + 1)))
    ir = f"""func.func @main() {{
      %a = memref.alloc() : {lhs}
      %b = memref.alloc() : {rhs}
      %c = memref.alloc() : {out}
      linalg.matmul ins(%a, %b : {lhs}, {rhs}) outs(%c : {out})
      return
    }}"""
    lowered = transform(ir, "convert-linalg-to-loops")
    constants = dict(re.findall(r"(%\w+) = arith.constant (\d+)", lowered))
    return [int(constants[bound]) for bound in re.findall(r"scf.for .* to (%\w+)", lowered)]


def test_separate_allocations_need_no_test_at_run_time():
    assert loop_bounds(200) == [200, 3, 201]


def test_a_small_nest_keeps_its_order():
    assert loop_bounds(8) == [8, 9, 3]
