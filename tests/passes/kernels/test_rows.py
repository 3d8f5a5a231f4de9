import numpy as np
import pytest

from support import fails, lower, run_arrays

RNG = np.random.default_rng(0)


def reduction(shape, dimensions, op, element="f32"):
    def type(sizes):
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{element}>"

    source, result = type(shape), type(size for axis, size in enumerate(shape) if axis not in dimensions)
    return f"""func.func @main(%x: {source}, %start: {result}) -> {result} {{
      %r = linalg.reduce {{ {op} }} ins(%x : {source}) outs(%start : {result}) dimensions = {list(dimensions)}
      return %r : {result}
    }}"""


def test_a_long_reduction_is_split_with_trips_left_over():
    x = RNG.integers(-1000, 1000, 300_007).astype(np.int32)
    for shape in ([x.size], ["?"]):
        assert run_arrays(reduction(shape, [0], "arith.addi", "i32"), x, np.array(5, np.int32))[0] == x.sum() + 5
    assert run_arrays(reduction(["?"], [0], "arith.addi", "i32"), x[:3], np.array(5, np.int32))[0] == x[:3].sum() + 5


def test_strict_math_sums_in_order():
    x = RNG.standard_normal((9, 1001)).astype(np.float32)
    (result,) = run_arrays(reduction(x.shape, [1], "arith.addf"), x, np.zeros(9, np.float32), math="strict")
    assert np.array_equal(result, x.cumsum(1, dtype=np.float32)[:, -1])


def test_a_sum_in_lanes_keeps_the_sign_of_zero():
    x = np.full((64, 203), -0.0, np.float32)
    assert np.signbit(run_arrays(reduction(x.shape, [1], "arith.addf"), x, x[:, 0].copy())[0]).all()


def test_a_maximum_keeps_nan_and_the_sign_of_zero():
    x = np.full((4, 3001), -0.0, np.float32)
    x[1, 2999], x[2, 17], x[3] = 0.0, np.nan, -np.inf
    (result,) = run_arrays(reduction(x.shape, [1], "arith.maximumf"), x, np.full(4, -np.inf, np.float32))
    assert list(map(repr, result.tolist())) == ["-0.0", "0.0", "nan", "-inf"]


@pytest.mark.parametrize(
    ("element", "op"),
    [
        ("f32", "maxnumf {fastmath = #arith.fastmath<fast>}"),
        ("f32", "minnumf {fastmath = #arith.fastmath<nnan>}"),
        ("f8E4M3FN", "maximumf"),
        ("f8E5M2FNUZ", "minimumf"),
        ("f4E2M1FN", "maxnumf"),
        ("f8E8M0FNU", "maximumf"),
    ],
)
def test_parts_start_from_a_value_that_the_type_has_and_the_flags_allow(element, op):
    narrow = "arith.truncf" if element != "f32" else "tensor.cast"
    ir = f"""func.func @main(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {{
      %y = {narrow} %x : tensor<?xf32> to tensor<?x{element}>
      %s = {narrow} %start : tensor<f32> to tensor<{element}>
      %r = linalg.reduce {{ arith.{op} }} ins(%y : tensor<?x{element}>) outs(%s : tensor<{element}>) dimensions = [0]
      %w = {narrow.replace("trunc", "ext")} %r : tensor<{element}> to tensor<f32>
      return %w : tensor<f32>
    }}"""
    (result,) = run_arrays(ir, np.resize(np.float32([2, 1, 4, 2]), 37), np.array(2, np.float32))
    assert result == (4 if op.startswith("max") else 1)


def test_two_totals_that_feed_each_other_keep_their_order():
    ir = """func.func @main(%x: tensor<?xi32>, %s: tensor<i32>) -> tensor<i32> {
      %r:2 = linalg.reduce ins(%x, %x : tensor<?xi32>, tensor<?xi32>) outs(%s, %s : tensor<i32>, tensor<i32>)
        dimensions = [0] (%a: i32, %b: i32, %p: i32, %q: i32) {
          %v = arith.addi %p, %q : i32
          linalg.yield %v, %v : i32, i32
        }
      return %r#0 : tensor<i32>
    }"""
    assert run_arrays(ir, np.zeros(20, np.int32), np.array(3, np.int32))[0] == 3 << 20


def test_a_tensor_may_lie_in_another_memory_space():
    type = "tensor<40x40xf32>"
    ir = f"""func.func @main(%x: {type}) -> {type} {{
      %e = bufferization.alloc_tensor() {{memory_space = 1 : i64}} : {type}
      %y = linalg.add ins(%x, %x : {type}, {type}) outs(%e : {type}) -> {type}
      %r = linalg.matmul ins(%y, %y : {type}, {type}) outs(%x : {type}) -> {type}
      return %r : {type}
    }}"""
    x = RNG.integers(-3, 4, (40, 40)).astype(np.float32)
    assert np.array_equal(run_arrays(ir, x)[0], 4 * x @ x + x)


DIVISION = """func.func @main(%a: tensor<9001xi32>, %b: tensor<9001xi32>) -> tensor<9001xi32> {
  %sum = arith.addi %a, %b : tensor<9001xi32>
  %r = arith.divsi %sum, %b : tensor<9001xi32>
  %twice = arith.addi %r, %r : tensor<9001xi32>
  return %twice : tensor<9001xi32>
}"""


def test_only_the_programs_own_lanes_can_fault():
    a, b = np.arange(9001, dtype=np.int32), np.full(9001, 7, np.int32)
    assert np.array_equal(run_arrays(DIVISION, a, b)[0], (a + 7) // 7 * 2)
    b[9000] = 0
    for checks in (False, True):
        assert fails(DIVISION, execute={"args": [a.tolist(), b.tolist()], "checks": checks}).line == 3


def test_bf16_is_rounded_after_each_op():
    ir = """func.func @main(%x: tensor<9000xf32>) -> tensor<9000xf32> {
      %a = arith.truncf %x : tensor<9000xf32> to tensor<9000xbf16>
      %b = arith.mulf %a, %a : tensor<9000xbf16>
      %c = arith.subf %b, %a : tensor<9000xbf16>
      %r = arith.extf %c : tensor<9000xbf16> to tensor<9000xf32>
      return %r : tensor<9000xf32>
    }"""
    x = RNG.integers(0, 2**32, 9000, dtype=np.uint32).view(np.float32)
    (fast,), (plain,) = (run_arrays(ir, x, opt_level=level) for level in (2, 0))
    assert np.array_equal(fast, plain, equal_nan=True)


def test_booleans_are_bytes_in_memory():
    ir = """func.func @main(%x: tensor<9001xi32>, %m: tensor<9001xi1>) -> tensor<9001xi1> {
      %zero = arith.constant dense<0> : tensor<9001xi32>
      %positive = arith.cmpi sgt, %x, %zero : tensor<9001xi32>
      %r = arith.xori %positive, %m : tensor<9001xi1>
      return %r : tensor<9001xi1>
    }"""
    x, mask = RNG.integers(-2, 2, 9001).astype(np.int32), RNG.random(9001) < 0.5
    assert np.array_equal(run_arrays(ir, x, mask)[0], (x > 0) ^ mask)


def test_equal_kernels_share_a_function():
    type = "tensor<100x100xf32>"
    body = "".join(f"%r{i} = math.absf %x{i} : {type}\n" for i in range(3))
    types = ", ".join([type] * 3)
    head = f"func.func @main(%x0: {type}, %x1: {type}, %x2: {type}) -> ({types})"
    ir = f"{head} {{\n{body} return %r0, %r1, %r2 : {types}}}"
    text = lower(ir).llvm_ir
    assert (text.count("define internal void @__kernel"), text.count("call void @__kernel")) == (1, 3)


def test_a_lookup_in_the_destination_sees_its_old_elements():
    ir = """func.func @main(%x: tensor<9000xi32>) -> tensor<9000xi32> {
      %t = arith.addi %x, %x : tensor<9000xi32>
      %last = arith.constant 8999 : index
      %r = linalg.map outs(%t : tensor<9000xi32>) (%old: i32) {
        %i = linalg.index 0 : index
        %j = arith.subi %last, %i : index
        %v = tensor.extract %t[%j] : tensor<9000xi32>
        linalg.yield %v : i32
      }
      return %r : tensor<9000xi32>
    }"""
    x = np.arange(9000, dtype=np.int32)
    assert np.array_equal(run_arrays(ir, x)[0], 2 * x[::-1])


@pytest.mark.parametrize("triple", ["riscv32", "wasm32"])
def test_kernels_compile_with_a_32_bit_index(triple):
    assert lower(reduction(["?", 300], [1], "arith.addf"), emit=["object"], target={"triple": triple}).object
