import numpy as np
import pytest

from passes.gpu.lowering import NVVM, SHARED
from passes.gpu.matrices import memref, numbers, program, results
from support import lower

MAPS = {"": "(m, k), (k, n), (m, n)", "b": "(m, k), (n, k), (m, n)", "swapped": "(k, n), (k, m), (m, n)"}
WHOLE = "in_bounds = [true, true]"
PASSES = ["convert-vector-to-gpu", "convert-vector-to-gpu{use-nvgpu}"]


def vec(rows, columns, element):
    return f"vector<{rows}x{columns}x{element}>"


def contract(name, operands, types, maps=""):
    listed = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in MAPS[maps][1:-1].split("), ("))
    return f"""%{name} = vector.contract {{indexing_maps = [{listed}],
      iterator_types = ["parallel", "parallel", "reduction"]}} {operands} : {types[0]}, {types[1]} into {types[2]}"""


def read(name, buffer, at, type, pad, map="(i, j)"):
    attrs = f"{{{WHOLE}, permutation_map = affine_map<(i, j) -> {map}>}}"
    return (
        f"%{name} = vector.transfer_read %{buffer.split(':')[0]}[{at}], {pad} {attrs} :{buffer.split(':')[1]}, {type}"
    )


@pytest.mark.parametrize(("pipeline", "n"), [*zip(PASSES, (16, 8), strict=True)])
def test_products_give_numpys_results(pipeline, n):
    """A loop with a bias and a ReLU; transposes in every place; extended bytes; and tiles in workgroup memory."""
    x, y, bias, small = numbers(0, 32, 32), numbers(1, 32, 32), numbers(2, 32, 32), numbers(3, 32, 32)
    buffers = {"X": memref(x, "f16"), "Y": memref(y, "f16"), "Bias": memref(bias, "f32"), "S": memref(small, "i8")}
    buffers |= {"R": "memref<3x16x16xf32>", "Q": "memref<16x16xi32>"}
    X, Y, Bias, S = (f"{name}: {buffers[name]}" for name in ("X", "Y", "Bias", "S"))
    tile = f"memref<32x32xf16, {SHARED}>"
    a, b, bt, c, ct = vec(16, 16, "f16"), vec(16, n, "f16"), vec(n, 16, "f16"), vec(16, n, "f32"), vec(n, 16, "f32")
    wide_a, wide_b, sums = vec(16, 16, "i32"), vec(16, n, "i32"), vec(16, n, "i32")
    body = f"""
    %h = arith.constant 0.0 : f16
    %f = arith.constant 0.0 : f32
    %byte = arith.constant 0 : i8
    %zeros = arith.constant dense<0.0> : {c}
    %line = vector.load %X[%t, %c0] : {buffers["X"]}, vector<32xf16>
    vector.store %line, %tile[%t, %c0] : {tile}, vector<32xf16>
    gpu.barrier
    %sum = scf.for %k = %c0 to %c32 step %c16 iter_args(%acc = %zeros) -> {c} {{
      {read("a", X, "%c16, %k", a, "%h")}
      {read("bb", Y, "%k, %c0", b, "%h")}
      {contract("next", "%a, %bb, %acc", (a, b, c))}
      scf.yield %next : {c}
    }}
    {read("bias", Bias, "%c1, %c0", c, "%f", "(0, j)")}
    %biased = arith.addf %sum, %bias : {c}
    %relu = arith.maximumf %biased, %zeros : {c}
    vector.transfer_write %relu, %R[%c0, %c0, %c0] {{{WHOLE}}} : {c}, {buffers["R"]}

    {read("a1", X, "%c0, %c16", a, "%h")}
    {read("b1", Y, "%c16, %c0", b, "%h", "(j, i)")}
    %ones = arith.constant 1.0 : f32
    %start = vector.broadcast %ones : f32 to {c}
    {contract("p1", "%b1, %a1, %start", (b, a, c), "swapped")}
    %t1 = vector.transpose %p1, [1, 0] : {c} to {ct}
    vector.transfer_write %t1, %R[%c1, %c0, %c0] {{{WHOLE}}} : {ct}, {buffers["R"]}

    %a2 = vector.transfer_read %tile[%c16, %c0], %h {{{WHOLE}}} : {tile}, {a}
    %b2 = vector.transfer_read %tile[%c0, %c16], %h {{{WHOLE}}} : {tile}, {b}
    %b3 = vector.transfer_read %tile[%c0, %c0], %h {{{WHOLE}}} : {tile}, {bt}
    %a3 = vector.transpose %a2, [1, 0] : {a} to {a}
    {contract("p2", "%a2, %b2, %zeros", (a, b, c))}
    {contract("p3", "%a3, %b3, %p2", (a, bt, c), "b")}
    vector.transfer_write %p3, %R[%c2, %c0, %c0] {{{WHOLE}}} : {c}, {buffers["R"]}

    {read("a4", S, "%c0, %c0", vec(16, 16, "i8"), "%byte")}
    {read("b4", S, "%c16, %c16", vec(16, n, "i8"), "%byte")}
    %a5 = arith.extsi %a4 : {vec(16, 16, "i8")} to {wide_a}
    %b5 = arith.extsi %b4 : {vec(16, n, "i8")} to {wide_b}
    %sevens = arith.constant dense<7> : {sums}
    {contract("p4", "%a5, %b5, %sevens", (wide_a, wide_b, sums))}
    vector.transfer_write %p4, %Q[%c0, %c0] {{{WHOLE}}} : {sums}, {buffers["Q"]}"""
    ir = program(body, buffers, clauses=f"workgroup(%tile : {tile})")
    converted = lower(ir, pipeline, emit=["mlir"]).mlir
    assert "vector.contract" not in converted
    assert "vector.transfer" not in converted
    assert converted.count("nvgpu.ldmatrix") == 4 * (n == 8)
    arrays = [x, y, bias, small, np.zeros((3, 16, 16)), np.zeros((16, 16), int)]
    *_, floats, integers = results(ir, arrays, pipeline=f"{pipeline},lower-affine,{NVVM}")[0]
    np.testing.assert_array_equal(floats[0, :, :n], np.maximum(x[16:] @ y[:, :n] + bias[1, :n], 0))
    np.testing.assert_array_equal(floats[1, :n], (x[:16, 16:].T @ y[16 : 16 + n, :16].T + 1).T)
    np.testing.assert_array_equal(floats[2, :, :n], x[16:, :16] @ x[:16, 16 : 16 + n] + x[16:, :16].T @ x[:n, :16].T)
    np.testing.assert_array_equal(integers[:, :n], small[:16, :16] @ small[16:, 16 : 16 + n] + 7)


@pytest.mark.parametrize(
    ("element", "columns", "bounds", "use", "words"),
    [
        ("f32", 16, WHOLE, "", "TF32"),
        ("f16", 17, WHOLE, "", "16 bytes apart"),
        ("f16", 16, "", "", "not in_bounds"),
        ("f16", 16, WHOLE, "vector.print %d : !v", "vector.print has no form"),
        ("f16", 16, WHOLE, contract("e", "%d, %a, %a", ["!v"] * 3), "two different layouts"),
    ],
    ids=["f32", "stride", "bounds", "user", "chained"],
)
def test_what_cannot_move_stays_with_a_remark(element, columns, bounds, use, words):
    ir = f"""!v = {vec(16, 16, element)}
    !m = memref<?x{columns}x{element}>
    func.func @f(%m: !m, %i: index, %pad: {element}) {{
      %a = vector.transfer_read %m[%i, %i], %pad {{{bounds}}} : !m, !v
      {contract("d", "%a, %a, %a", ["!v"] * 3)}
      {use}
      return
    }}"""
    response = lower(ir, PASSES[0], emit=["mlir", "remarks"])
    assert response.mlir == lower(ir, "", emit=["mlir"]).mlir
    assert words in response.remarks[0].message
