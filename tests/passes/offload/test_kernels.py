"""Each mapping gives NumPy's results, with no race, overrun or divergent barrier."""

import numpy as np
import pytest

from passes.kernels.test_products import matmul
from passes.kernels.test_rows import reduction
from passes.offload.offloading import PASSES, RNG, integers, kernels, offloaded, said
from support import encoded, fails, lower

REDUCTIONS = [
    ((3, 700), 1, "256 threads for each row, 256 in a block"),  # shuffles, and then shared memory
    ((6, 40), 1, "16 threads for each row, 32 in a block"),  # two teams in a warp
    ((90, 24), 0, "8 threads for each row, 192 in a block"),  # the rows lie side by side
    (("?",), 0, "; then"),
]


def test_reductions():
    def spell(sizes):
        return f"tensor<{''.join(f'{size}x' for size in sizes)}f32>"

    parameters, lines, types, arrays = [], [], [], []
    for i, (shape, axis, _) in enumerate(REDUCTIONS):
        source, result = spell(shape), spell(shape[:axis] + shape[axis + 1 :])
        parameters.append(f"%x{i}: {source}, %s{i}: {result}")
        operands = f"ins(%x{i} : {source}) outs(%s{i} : {result})"
        lines.append(f"%r{i} = linalg.reduce {{ arith.addf }} {operands} dimensions = [{axis}]\n")
        types.append(result)
        x = integers(*(1031 if size == "?" else size for size in shape))
        arrays += [x, np.asarray(x.max(axis))]
    ending = f"return %r0, %r1, %r2, %r3 : {', '.join(types)}"
    ir = f"func.func @main({', '.join(parameters)}) -> ({', '.join(types)}) {{\n{''.join(lines)}{ending}\n}}"
    results, response = offloaded(ir, *arrays, relaxed=True)
    for i, (_, axis, mapping) in enumerate(REDUCTIONS):
        assert np.array_equal(results[i], arrays[2 * i].sum(axis) + arrays[2 * i + 1])
        assert mapping in said(response, "offloaded")[i].message


def test_strict_math_sums_in_order():
    x = RNG.standard_normal((9, 301)).astype(np.float32)
    (result,), _ = offloaded(reduction(x.shape, [1], "arith.addf"), x, np.zeros(9, np.float32), checks=False)
    assert np.array_equal(result, x.cumsum(1, dtype=np.float32)[:, -1])


def test_temporaries_in_shared_memory_and_in_the_devices():
    def softmax(name, type):
        return f"%{name}r = linalg.softmax dimension(1) ins(%{name} : {type}) outs(%{name} : {type}) -> {type}"

    fixed, dynamic = "tensor<6x100xf32>", "tensor<?x?xf32>"
    ir = f"""func.func @main(%a: {fixed}, %b: {dynamic}) -> ({fixed}, {dynamic}) {{
      {softmax("a", fixed)}
      {softmax("b", dynamic)}
      return %ar, %br : {fixed}, {dynamic}
    }}"""
    inputs = integers(6, 100), integers(3, 300)
    results, response = offloaded(ir, *inputs, relaxed=True, emit=["device_code"])
    for result, x in zip(results, inputs, strict=True):
        np.testing.assert_allclose(result, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert response.device_code[0].text.count(".entry") == 2


def test_a_transpose_with_edges():
    source, result = "tensor<45x2x?xf32>", "tensor<2x?x45xf32>"
    ir = f"""func.func @main(%x: {source}, %y: {result}) -> {result} {{
      %t = linalg.transpose ins(%x : {source}) outs(%y : {result}) permutation = [1, 2, 0]
      %r = arith.subf %t, %y : {result}
      return %r : {result}
    }}"""
    x, y = integers(45, 2, 37), integers(2, 37, 45)
    (result,), response = offloaded(ir, x, y)
    assert np.array_equal(result, x.transpose(1, 2, 0) - y)
    assert "a transpose" in kernels(response)


def test_a_product_with_edges_keeps_the_order_of_its_sums_and_the_sign_of_zero():
    a, b, c = (RNG.standard_normal(shape).astype(np.float32) for shape in ((19, 21), (21, 35), (19, 35)))
    a[0], b[:, 0], c[0, 0] = 0.0, -1.0, -0.0
    (result,), response = offloaded(matmul(19, 35, 21), a, b, c)
    for depth in range(21):
        c += np.outer(a[:, depth], b[depth])
    assert result.tobytes() == c.tobytes()
    assert "tiles of 16 x 16" in kernels(response)


def test_the_largest_tile_with_both_matrices_transposed():
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("k, m", "n, k", "m, n"))
    a, b, c = integers(11, 1201), integers(1210, 11), integers(1201, 1210)
    (result,), response = offloaded(matmul(1201, 1210, 11, maps=f"indexing_maps = [{maps}]"), a, b, c, checks=False)
    assert np.array_equal(result, a.T @ b.T + c)
    assert "tiles of 128 x 128" in kernels(response)


@pytest.mark.parametrize(("element", "shape"), [("f16", (37, 45, 41)), ("bf16", (640, 1270, 19))])
def test_tensor_cores(element, shape):
    m, n, k = shape
    lhs, rhs, sums = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}xf32>"
    wide_lhs, wide_rhs = lhs.replace(element, "f32"), rhs.replace(element, "f32")
    ir = f"""func.func @main(%a: {wide_lhs}, %b: {wide_rhs}, %c: {sums}) -> {sums} {{
      %x = arith.truncf %a : {wide_lhs} to {lhs}
      %y = arith.truncf %b : {wide_rhs} to {rhs}
      %r = linalg.matmul ins(%x, %y : {lhs}, {rhs}) outs(%c : {sums}) -> {sums}
      return %r : {sums}
    }}"""
    a, b, c = integers(m, k), integers(k, n), integers(m, n)
    (result,), response = offloaded(ir, a, b, c, checks=element == "f16", relaxed=True, emit=["device_code"])
    assert np.array_equal(result, a @ b + c)
    assert "mma.sync" in response.device_code[0].text
    for target in ({"math": "strict"}, {"gpu_arch": "sm_75"}):
        assert "mma" not in lower(ir, PASSES, emit=["mlir"], target=target).mlir


def test_dynamic_sizes_and_empty_ones():
    shapes, type = [(37, 50, 20), (5, 3, 0), (0, 4, 4)], "tensor<?x?xi32>"
    types = ", ".join([type] * 3)
    parameters = ", ".join(f"%{name}{i}: {type}" for i in range(3) for name in "abc")
    calls = "".join(f"%r{i} = call @one(%a{i}, %b{i}, %c{i}) : ({types}) -> {type}\n" for i in range(3))
    main = f"func.func @main({parameters}) -> ({types}) {{\n{calls} return %r0, %r1, %r2 : {types}\n}}"
    operands = [[integers(*shape, dtype=np.int32) for shape in ((m, k), (k, n), (m, n))] for m, n, k in shapes]
    ir = matmul("?", "?", "?", "i32").replace("@main", "private @one") + main
    results, _ = offloaded(ir, *(x for each in operands for x in each))
    for result, (a, b, c) in zip(results, operands, strict=True):
        assert np.array_equal(result, a @ b + c)


def test_a_padded_convolution_with_its_epilogue():
    ir = """!out = tensor<2x6x7x9xf32>
    func.func @main(%x: tensor<2x3x7x9xf32>, %w: tensor<6x3x3x3xf32>) -> !out {
      %zero = arith.constant 0.0 : f32
      %zeros = arith.constant dense<0.0> : !out
      %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
        ^bb0(%n: index, %c: index, %i: index, %j: index):
        tensor.yield %zero : f32
      } : tensor<2x3x7x9xf32> to tensor<2x3x9x11xf32>
      %sums = linalg.conv_2d_nchw_fchw ins(%padded, %w : tensor<2x3x9x11xf32>, tensor<6x3x3x3xf32>)
          outs(%zeros : !out) -> !out
      %r = arith.maximumf %sums, %zeros : !out
      return %r : !out
    }"""
    x, w = integers(2, 3, 7, 9), integers(6, 3, 3, 3)
    (result,), response = offloaded(ir, x, w)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    assert np.array_equal(result, np.maximum(np.einsum("ncijuv,fcuv->nfij", windows, w), 0))
    assert "a product" in kernels(response)
    assert not said(response, "not_offloaded")


LOOKUP = """func.func @main(%table: tensor<5xf32>, %keys: tensor<3xi32>) -> tensor<300xf32> {
  %empty = tensor.empty() : tensor<300xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 3)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%keys : tensor<3xi32>) outs(%empty : tensor<300xf32>) {
    ^bb0(%key: i32, %old: f32):
    %five = arith.constant 5 : i32
    %is_inside = arith.cmpi ult, %key, %five : i32
    cf.assert %is_inside, "no such key"
    %position = arith.index_cast %key : i32 to index
    %found = tensor.extract %table[%position] : tensor<5xf32>
    linalg.yield %found : f32
  } -> tensor<300xf32>
  return %r : tensor<300xf32>
}"""


def test_an_op_that_fusion_cannot_read_is_a_kernel_whose_assertion_names_its_line():
    table, keys = integers(5), np.int32([4, 0, 2])
    (result,), response = offloaded(LOOKUP, table, keys)
    assert np.array_equal(result, np.tile(table[keys], 100))
    assert not said(response, "not_offloaded")
    error = fails(LOOKUP, execute={"args": [encoded(table), encoded(keys + 1)]}, target={"offload": "gpu"})
    assert (error.code, error.line) == ("assertion_failed", 8)
