import platform
import re

import ml_dtypes
import numpy as np
import pytest

import ulps
from support import lower, transform
from vector_math import assert_within, evaluate, line

COUNT = 1024


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("lanes", "cpu"), [(8, None), (0, "x86-64")], ids=["vectors", "scalars without FMA"])
def test_every_function_is_within_4_ulp(dtype, lanes, cpu):
    if cpu and platform.machine() != "x86_64":
        pytest.skip("the host is not x86-64")
    x, names = ulps.sample(dtype, COUNT, np.random.default_rng(0)), list(ulps.UNARY)
    for name, got in zip(names, evaluate(list(map(line, names)), x, x, lanes=lanes, cpu=cpu), strict=True):
        assert_within(4, got, ulps.reference(name, x), x, [name] * COUNT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_operands_at_every_pair_of_special_values(dtype):
    rng = np.random.default_rng(0)
    pairs = np.meshgrid(*[ulps.special_values(dtype)] * 2)
    x, y = (np.concatenate([each.ravel(), rng.permutation(ulps.sample(dtype, COUNT, rng))]) for each in pairs)
    x, y = x[: len(x) // 8 * 8], y[: len(x) // 8 * 8]
    with np.errstate(invalid="ignore"):
        x, y = x + -0.0, y + -0.0  # pow tells a signalling NaN from a quiet one
    for name, got in zip(ulps.BINARY, evaluate(list(map(line, ulps.BINARY)), x, y), strict=True):
        assert_within(4, got, ulps.reference(name, x, y), x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_powers(dtype):
    x = ulps.sample(dtype, COUNT, np.random.default_rng(1))
    x[np.isnan(x)] = np.nan
    floats, integers = [0.5, -0.5, 0.0, 1.0, 2.0, 3.0, 5.0, -2.0, 1.5], [-64, -3, -1, 0, 4, 6, 17]
    lines = [f"%k = arith.constant dense<{k}> : T\n %r = math.powf %x, %k : T" for k in floats] + [
        f"%k = arith.constant dense<{k}> : vector<8xi32>\n %r = math.fpowi %x, %k : T, vector<8xi32>" for k in integers
    ]
    for k, got in zip(floats + integers, evaluate(lines, x, x), strict=True):
        assert_within(4, got, ulps.reference("powf", x, np.full_like(x, k)), x, [k] * COUNT)


def test_sixteen_bit_floats_go_through_f32():
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    names = ["exp", "tanh", "log"]
    for name, got in zip(names, evaluate(list(map(line, names)), x, x), strict=True):
        assert_within(0.51, got, ulps.reference(name, x), x)
    x = np.linspace(-8, 8, 64).astype(ml_dtypes.bfloat16)
    (got,) = evaluate([line("erf")], x, x)
    assert (got == ulps.reference("erf", x).astype(x.dtype)).all()


def test_the_sine_of_the_floats_nearest_to_multiples_of_pi():
    x = np.float32([16367173 * 2.0**72, 16367173 * 2.0**73, 10741887 * 2.0**11, 252.898209, 355, 2**54, 2**84, 2**114])
    both = "%r, %k = math.sincos %x : T", "%k, %r = math.sincos %x : T", line("tan")
    for name, got in zip(("sin", "cos", "tan"), evaluate(both, x, x), strict=True):
        assert_within(2, got, ulps.reference(name, x), x)


def test_exact_answers_stay_exact():
    x, y = np.float32([0, 1, 2, 8, 10, 100, 1000, 1024]), np.float32([2] * 8)
    exp, exp2, log, log2, log10, tanh, erf, power = evaluate(
        list(map(line, ["exp", "exp2", "log", "log2", "log10", "tanh", "erf", "powf"])), x, y
    )
    assert (exp[0], log[1], tanh[4], erf[3]) == (1, 0, 1, 1)
    assert exp2[:5].tolist() == [1, 2, 4, 256, 1024]
    assert log2[[2, 3, 7]].tolist() == [1, 3, 10]
    assert log10[4:7].tolist() == [1, 2, 3]
    assert (power == x * x).all()


TANH = "func.func @f(%x: T) -> T {\n %y = math.tanh %x fastmath<fast> : T\n return %y : T }"


@pytest.mark.parametrize(
    ("target", "is_approximated"),
    [
        ({}, False),
        ({"math": "strict"}, False),
        ({"math": "relaxed", "opt_level": 0}, False),
        ({"math": "relaxed"}, True),
    ],
)
def test_only_relaxed_math_changes_a_program_on_buffers(target, is_approximated):
    response = lower(TANH.replace("T", "f32"), emit=["llvm_ir"], target=target)
    assert ("tanh" not in response.llvm_ir.split("define")[1].split("}")[0].split("\n", 1)[1]) == is_approximated


def test_vectors_of_any_shape_and_no_tensors():
    for type in ("vector<2x3xf32>", "vector<f64>", "vector<[4]xf32>"):
        assert "math.tanh" not in transform(TANH.replace("T", type), "approximate-math")
    assert "math.tanh" in transform(TANH.replace("T", "tensor<4xf32>"), "approximate-math")


def test_device_code_is_left_to_its_library():
    ir = f"gpu.module @kernels {{ {TANH.replace('T', 'f32')} }}"
    assert "math.tanh" in transform(ir, "approximate-math")


def test_a_remark_names_what_stays_a_call():
    ir = TANH.replace("tanh", "sin").replace("T", "f64")
    remarks = lower(ir, emit=["remarks"], target={"math": "relaxed"}).remarks
    assert [remark.line for remark in remarks if remark.kind == "not_approximated"] == [2]


@pytest.mark.parametrize(
    ("target", "fused"),
    [({"triple": "aarch64"}, r"fmla\s+v\d+\.4s"), ({"triple": "x86_64", "cpu": "x86-64-v4"}, r"vfmadd\d+ps.*zmm")],
)
def test_multiply_adds_are_fused(target, fused):
    ir = TANH.replace("T", "vector<16xf32>")
    assert re.search(fused, lower(ir, emit=["assembly"], target={"math": "relaxed", **target}).assembly)


def test_no_function_calls_the_library_on_a_processor_without_fma():
    names = [*ulps.UNARY, *ulps.BINARY]
    body = "\n".join(line(name).replace("%x", f"%v{i}").replace("%r", f"%v{i + 1}") for i, name in enumerate(names))
    ir = f"func.func @f(%v0: T, %y: T) -> T {{ {body}\n return %v{len(names)} : T }}".replace("T", "f32")
    target = {"math": "relaxed", "triple": "x86_64", "cpu": "x86-64"}
    assert not re.search(r"\b(call|jmp)q?\s+\*?[a-z_]", lower(ir, emit=["assembly"], target=target).assembly)
