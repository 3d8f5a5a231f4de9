"""Complex functions, run on a grid of edge values. NumPy is the reference, in long double where it must be exact."""

import base64
import itertools
from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest

from support import EXPLICIT, fails, run, transform

DTYPES = {"f32": np.complex64, "f64": np.complex128}
REAL_RESULTS = ("abs", "angle")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="long double is only a double")


def numbers(real, imaginary, part):
    pairs = np.stack(np.broadcast_arrays(real, imaginary), axis=-1).astype(np.finfo(DTYPES[part]).dtype)
    return pairs.view(DTYPES[part]).reshape(-1)


def grid(magnitudes, part):
    signed = [sign * each for each in magnitudes for sign in (1.0, -1.0)]
    return numbers(*np.array(list(itertools.product(signed, signed))).T, part)


def extremes(part):
    info = np.finfo(DTYPES[part])
    largest, tiny = float(info.max), float(info.tiny)
    return [0.0, float(info.smallest_subnormal), 3 * tiny, tiny**0.5 / 3, 1.0, 3 * largest**0.5, largest / 3, largest]


def finite_values(part):
    overflow = float(np.log(np.finfo(DTYPES[part]).max))
    ordinary = [1e-9, 0.3, 0.6, 0.8, 1 - 2**-20, np.pi / 2, 2.5, 12.0, 25.0, overflow + 0.2, 1.9 * overflow]
    scattered = numbers(*np.random.default_rng(0).normal(0, 3, (2, 300)), part)
    return np.concatenate([grid(extremes(part) + ordinary, part), scattered])


def special_values(part):
    values = grid([0.0, 0.5, 2.0, inf, nan], part)
    return values[~np.isfinite(values)]


def apply(op, part, *arrays, flags="", pipeline="auto"):
    whole = f"complex<{part}>"
    result = part if op in REAL_RESULTS else whole
    names = [f"%a{number}" for number in range(len(arrays))]
    given = f"tensor<{len(arrays[0])}x{whole}>"
    made = f"tensor<{len(arrays[0])}x{result}>"
    ir = f"""
    func.func @main({", ".join(f"{name}: {given}" for name in names)}) -> {made} {{
      %empty = tensor.empty() : {made}
      %r = linalg.map {{complex.{op}}} ins({", ".join(names)} : {", ".join([given] * len(names))}) outs(%empty : {made})
      return %r : {made}
    }}"""
    if op in REAL_RESULTS or flags:
        elements = [f"%x{number}" for number in range(len(arrays))]
        body = f"""({", ".join(f"{each}: {whole}" for each in elements)}, %out: {result}) {{
          %y = complex.{op} {", ".join(elements)} {flags} : {whole}
          linalg.yield %y : {result}
        }}"""
        ir = ir.replace(f"{{complex.{op}}}", "").replace("\n      return", f"{body}\n      return")
    sent = [{"shape": [len(a)], "dtype": whole, "base64": base64.b64encode(a.tobytes()).decode()} for a in arrays]
    found = np.array(run(ir, *sent, pipeline=pipeline).results[0], dtype=object).astype(float)
    return numbers(found, 0.0, part) if op in REAL_RESULTS else numbers(*found.T, part)


def assert_close(inputs, found, exact, ulps, *, each_part=True, signed_zeros=True):
    """Infinities and NaNs must match. The error is measured against each normal part, or the larger."""
    info = np.finfo(found.dtype)
    wanted = exact.astype(found.dtype)
    size = np.maximum(abs(wanted.real), abs(wanted.imag))
    wrong = np.zeros(len(found), bool)
    for got, due, part in ((found.real, wanted.real, exact.real), (found.imag, wanted.imag, exact.imag)):
        is_normal = abs(due) >= info.tiny
        allowed = ulps * (info.eps * np.where(each_part & is_normal, abs(due), size) + info.smallest_subnormal)
        is_right = (got == due) | (np.isnan(got) & np.isnan(due)) | (np.isfinite(due) & (abs(got - due) <= allowed))
        wrong |= ~is_right | (signed_zeros & (got == 0) & (part == 0) & (np.signbit(got) != np.signbit(due)))
    failures = [(*(each[at] for each in inputs), found[at], wanted[at]) for at in np.flatnonzero(wrong)]
    assert not failures, f"{len(failures)} wrong; inputs, found, wanted:\n" + "\n".join(map(str, failures[:8]))


def parts(real, imaginary):
    return np.stack([real, imaginary], axis=-1).view(np.clongdouble).reshape(-1)


def norm_less_one(z, centre):
    """|centre + z|^2 - 1, exactly."""
    exact = [(centre + Fraction(float(each.real))) ** 2 + Fraction(float(each.imag)) ** 2 - 1 for each in z]
    return np.array([float(min(each, 9)) for each in exact])


def log1p(z):
    excess, plain = norm_less_one(z, 1), np.log(parts(1 + z.real, z.imag))
    return parts(np.where(abs(excess) < 0.5, np.log1p(excess.astype(np.longdouble)) / 2, plain.real), plain.imag)


def expm1(z):
    near_zero = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return parts(np.where(abs(z.real) < 1, near_zero, np.exp(z).real - 1), np.exp(z).imag)


def over(z, size):
    return parts(z.real / size, z.imag / size)


UNARY = {
    "abs": lambda z: abs(z) + 0j,
    "angle": lambda z: parts(np.angle(z), np.zeros_like(z.real)),
    "neg": np.negative,
    "conj": np.conj,
    "sign": lambda z: np.where(z == 0, z, over(z, abs(z))),
    "sqrt": np.sqrt,
    "rsqrt": lambda z: np.where(z == 0, complex(inf, nan), over(np.conj(np.sqrt(z)), abs(z))),
    "exp": np.exp,
    "expm1": expm1,
    "log": np.log,
    "log1p": log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
}


@needs_long_double
@pytest.mark.parametrize("part", DTYPES)
@pytest.mark.parametrize("op", UNARY)
def test_functions_are_accurate_across_the_range(op, part):
    z = finite_values(part)
    exact = UNARY[op](z.astype(np.clongdouble))
    assert_close([z], apply(op, part, z), exact, 1.5 if part == "f32" else 5, each_part=op != "expm1")


@needs_long_double
@pytest.mark.parametrize("op", ["sqrt", "exp", "log", "sin", "tanh"])
def test_approximate_functions_stay_in_f32_and_keep_the_range(op):
    z = finite_values("f32")
    assert_close([z], apply(op, "f32", z, flags="fastmath<afn>"), UNARY[op](z.astype(np.clongdouble)), 6)
    ir = f"func.func @f(%z: complex<f32>) {{ %r = complex.{op} %z fastmath<afn> : complex<f32> return }}"
    assert "f64" not in transform(ir, "convert-complex-to-standard")


@pytest.mark.parametrize("op", ["abs", "angle", "sqrt", "exp", "log", "log1p", "sin", "cos", "tan", "tanh"])
def test_infinities_and_nans_follow_annex_g(op):
    z = special_values("f64")
    reference = {"abs": lambda z: abs(z) + 0j, "angle": lambda z: np.angle(z) + 0j}.get(op) or getattr(np, op)
    found, wanted = apply(op, "f64", z), reference(z)
    # Where a part is NaN, or the angle is infinite, the standard leaves some signs open.
    angle = z.real if op in ("sin", "cos", "tan") else z.imag
    is_open = np.isnan(z) | (~np.isfinite(angle) & (op not in ("sqrt", "log", "log1p"))) | (op == "angle")
    for each in (found, wanted):
        each[is_open] = numbers(abs(each.real), abs(each.imag), "f64")[is_open]
    assert_close([z], found, wanted, 4)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@needs_long_double
@pytest.mark.parametrize("part", DTYPES)
def test_division_is_accurate_across_the_range(part):
    z, w = pairs(grid(extremes(part), part))
    z, w = z[w != 0], w[w != 0]
    exact = z.astype(np.clongdouble) / w
    in_range = abs(exact) < np.finfo(z.dtype).max * (1 - 1e-6)
    found = apply("div", part, z, w)
    assert_close([z[in_range], w[in_range]], found[in_range], exact[in_range], 3, each_part=False, signed_zeros=False)
    assert np.isinf(found[abs(exact) / 2 > np.finfo(z.dtype).max]).all()


def test_division_of_special_values():
    z, w = pairs(grid([0.0, 2.0, inf, nan], "f64"))
    found = apply("div", "f64", z, w)
    is_infinite = (np.isinf(z) & np.isfinite(w)) | (np.isfinite(z) & (z != 0) & (w == 0))
    assert np.isinf(found[is_infinite]).all()
    assert (found[np.isfinite(z) & np.isinf(w)] == 0).all()
    assert np.isnan(found[(np.isinf(z) & np.isinf(w)) | ((z == 0) & (w == 0))]).all()
    ordinary = np.isfinite(z) & np.isfinite(w) & (w != 0)
    assert_close([z[ordinary], w[ordinary]], found[ordinary], (z / w)[ordinary], 0)


@pytest.mark.parametrize(("op", "reference"), [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)])
def test_plain_arithmetic_is_numpys(op, reference):
    z, w = pairs(grid([0.0, 1.5, inf, nan], "f32"))
    assert_close([z, w], apply(op, "f32", z, w), reference(z, w), 0)


@needs_long_double
@pytest.mark.parametrize("part", DTYPES)
def test_power(part):
    z, w = pairs(grid([0.0, 0.5, 1.0, 3.0], part))
    z, w = z[z != 0], w[z != 0]
    exact = np.exp(w * np.log(z.astype(np.clongdouble)))
    assert_close([z, w], apply("pow", part, z, w), exact, 16, each_part=False, signed_zeros=False)


def test_exact_powers():
    cases = [(2, 10, 1024), (0, 0, 1), (nan, 0, 1), (1, nan, 1), (0, 2 + 1j, 0), (inf, 2, inf), (inf, -1, 0)]
    z, w, wanted = np.array(cases, complex).T
    assert apply("pow", "f64", z.copy(), w.copy()).tolist() == wanted.tolist()
    assert np.isnan(apply("pow", "f64", np.zeros(2, complex), np.array([-1, 1j])).view(float)).all()
    huge = apply("pow", "f64", np.array([1.5e308 + 1.5e308j]), np.array([0.5 + 0j]))
    assert huge == pytest.approx(np.sqrt(1.5e308 + 1.5e308j), rel=1e-12)


@needs_long_double
@pytest.mark.parametrize("scale", [1.0, 2.0**1000, 2.0**-1000])
def test_atan2(scale):
    y, x = (numbers(*each, "f64") for each in np.random.default_rng(1).normal(0, 2, (2, 2, 500)))
    wide_y, wide_x = y.astype(np.clongdouble), x.astype(np.clongdouble)
    exact = -1j * np.log((wide_x + 1j * wide_y) / np.sqrt(wide_x**2 + wide_y**2))
    assert_close([y, x], apply("atan2", "f64", y * scale, x * scale), exact, 16, each_part=False)


def test_atan2_of_real_and_of_small_operands():
    y, x = pairs(numbers([0.0, -0.0, 1.0, -2.0, inf, -inf], 0.0, "f64"))
    y, x = np.append(y, 1e-30 + 2e-30j), np.append(x, 3 + 1j)
    wanted = np.append(numbers(np.arctan2(y.real, x.real), 0.0, "f64")[:-1], y[-1] / x[-1])
    assert_close([y, x], apply("atan2", "f64", y, x), wanted, 4)


MIXED = """
func.func @main(%z: complex<T>, %w: complex<T>, %n: i32) -> (complex<T>, complex<T>, complex<T>, T, i1, i1) {
  %c = complex.constant [1.0 : T, -2.0 : T] : complex<T>
  %product = complex.mul %z, %c fastmath<contract> : complex<T>
  %quotient = complex.div %product, %w : complex<T>
  %root = complex.sqrt %z : complex<T>
  %power = complex.powi %z, %n : complex<T>, i32
  %size = complex.abs %z : complex<T>
  %eq = complex.eq %z, %w : complex<T>
  %neq = complex.neq %z, %w : complex<T>
  return %quotient, %root, %power, %size, %eq, %neq : complex<T>, complex<T>, complex<T>, T, i1, i1
}"""


@pytest.mark.parametrize(
    ("part", "pipeline"),
    [
        *((part, "auto") for part in ("f16", "bf16", "f32", "f64")),
        ("f32", "convert-to-llvm"),
        ("f32", f"convert-complex-to-standard{{complex-range=basic}},convert-complex-to-llvm,{EXPLICIT}"),
        ("f32", "convert-func-to-llvm,convert-complex-to-llvm,reconcile-unrealized-casts"),
        ("f32", "convert-complex-to-libm,auto"),
        ("f64", "canonicalize,convert-complex-to-libm,auto"),
    ],
)
def test_every_way_down(part, pipeline):
    quotient, root, power, *rest = run(MIXED.replace("T", part), [3, 4], [0, 2], 2, pipeline=pipeline).results
    assert (quotient, root, power, rest) == ([-1, -5.5], [2, 1], pytest.approx([-7, 24]), [5, False, True])


def test_the_basic_range_divides_plainly():
    big = np.array([1e30 + 1e30j], np.complex64)
    lowering = "one-shot-bufferize{bufferize-function-boundaries},convert-complex-to-standard{complex-range=basic},auto"
    assert np.isnan(apply("div", "f32", big, big, pipeline=lowering)).all()
    assert apply("div", "f32", big, big).tolist() == [1]


@pytest.mark.parametrize("op", ["abs", "angle", "conj", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh"])
def test_the_c_library_agrees(op):
    z = grid([0.0, 0.5, 3.0], "f32")
    found = apply(op, "f32", z, pipeline="convert-complex-to-libm,auto")
    assert_close([z], found, UNARY[op](z.astype(np.clongdouble)), 1)


def test_a_pipeline_without_the_conversion_is_told_of_it():
    error = fails(MIXED.replace("T", "f32"), EXPLICIT)
    assert "convert-complex-to-llvm" in error.hint
    assert run(MIXED.replace("T", "f32"), [3, 4], [0, 2], 2, pipeline=error.suggested_pipeline).results[3] == 5
