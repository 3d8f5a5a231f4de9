"""CHLO, against SciPy, NumPy and XLA."""

import itertools

import jax
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from scipy import special

from hlo_modules import dynamic_type_of, exported, module, normal
from support import respond
from xla import assert_as_in_xla, assert_close, ours, type_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TRIGONOMETRY = {name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "sinh", "cosh")}
REAL = {
    **TRIGONOMETRY,
    "tan": np.tan,
    "square": np.square,
    "erf": special.erf,
    "erfc": special.erfc,
    "erf_inv": lambda x: np.copysign(special.erfinv(x), x),
    "bessel_i1e": lambda x: np.copysign(special.i1e(x), x),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "digamma": lambda x: np.where(x == 0, np.nan, special.digamma(x)),
}


def applied(names, *arrays):
    types, values = list(map(type_of, arrays)), ", ".join(f"%x{i}" for i in range(len(arrays)))
    ops = [(f"chlo.{name} {values} : {', '.join(types)} -> {types[0]}", types[0]) for name in names]
    return ours(module(types, ops), *arrays)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 2e-13), ("f4", 5e-7), ("f2", 1e-3)])
def test_real_functions(dtype, tolerance):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 0.5, 1, 1.4616, 2, 3, 9.5, 10, 20, limits.tiny, limits.max, np.inf, np.nan]
    spread = np.exp(rng.uniform(np.log(limits.tiny), np.log(limits.max), 100))
    x = np.concatenate([edges, rng.uniform(0, 1, 100), rng.uniform(0, 25, 100), spread]).astype(dtype)
    x = np.concatenate([x, -x])
    for (name, reference), got in zip(REAL.items(), applied(REAL, x), strict=True):
        expected = reference(x.astype("f8")).astype(dtype)
        np.testing.assert_allclose(got, expected, tolerance, limits.tiny, err_msg=name)
        assert (np.signbit(got) == np.signbit(expected))[(x == 0) & (expected == 0)].all(), name


def test_zeta_and_polygamma():
    grid = itertools.product([2, 3, 4, 7, 30], [1e-3, 0.3, 1, 2.5, 9.9, 1e3, 1e9, -0.3, -4.25, -100.6])
    n, x = np.float64(list(grid)).T
    assert_close(
        [
            got / expected
            for got, expected in zip(
                applied(["zeta", "polygamma"], n, x),
                (special.zeta(n, x), special.polygamma(n.astype(int), x)),
                strict=True,
            )
        ],
        [np.ones(50)] * 2,
        1e-12,
    )


def test_zeta_and_polygamma_at_their_poles():
    n, x = np.float32(list(itertools.product([-1, 0, 0.5, 1, 2, 2.5, 3, np.nan], [-2, -1.25, 0, 1.5, np.nan]))).T
    arrays = n, x
    assert_as_in_xla(exported(lambda n, x: (lax.zeta(n, x), lax.polygamma(n, x)), *arrays), *arrays, tolerance=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("c16", 2e-15), ("c8", 2e-7)])
def test_complex_functions(dtype, tolerance):
    limits = np.finfo(dtype)
    sizes = np.array([limits.tiny, 1e-9, 0.3, 1, 1 + limits.eps, 2, 30, 1e9, limits.max], "f8")
    z = np.array([complex(*parts) for parts in itertools.product([*sizes, *-sizes], repeat=2)], dtype)
    for (name, reference), got in zip(TRIGONOMETRY.items(), applied(TRIGONOMETRY, z), strict=True):
        expected = reference(z.astype("c16")).astype(dtype)
        np.testing.assert_allclose(
            got.view(limits.dtype), expected.view(limits.dtype), tolerance, limits.tiny, err_msg=name
        )


def test_branch_cuts_and_infinities_are_xlas():
    parts = [0.0, -0.0, 2, -2, np.inf]
    z = np.array([complex(*each) for each in itertools.product(parts, repeat=2)])
    names = "asin", "acos", "asinh", "acosh"
    text = exported(lambda z: [getattr(lax, name)(z) for name in names], z)
    assert_as_in_xla(text, z, tolerance=1e-14)


@pytest.mark.parametrize("dtype", ["f8", ml_dtypes.bfloat16])
def test_next_after(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, 1, limits.max, np.inf, np.nan], dtype)
    x, y = np.array(list(itertools.product([*sizes, *-sizes], repeat=2)), dtype).T
    got, expected = applied(["next_after"], x, y)[0].astype("f8"), np.nextafter(x, y).astype("f8")
    assert_close([got], [expected])
    assert (np.signbit(got) == np.signbit(y.astype("f8")))[x == y].all()


def test_the_rest_of_the_elementwise_ops():
    x, z = np.float32([np.inf, -np.inf, np.nan, 1]), normal(0, (4,), "c8")
    i, u = np.int64([-(2**63), -1, 2**40, 7]), np.uint8([255, 128, 3, 200])
    f, c, s, t = types = list(map(type_of, (x, z, i, u)))
    ops = [
        (f"chlo.{name} %x0 : {f} -> tensor<4xi1>", "tensor<4xi1>") for name in ("is_inf", "is_pos_inf", "is_neg_inf")
    ]
    ops += [(f"chlo.{name} %x1 : {c} -> {c}", c) for name in ("conj", "square", "_asin_acos_kernel")]
    ops += [(f"chlo.mulhi %x2, %x2 : {s}, {s} -> {s}", s), (f"chlo.mulhi %x3, %x3 : {t}, {t} -> {t}", t)]
    for value, type in (("-0.0 : f32", f), ("200 : ui8", t)):
        ops.append((f'"chlo.constant_like"(%x0) {{value = {value}}} : ({f}) -> {type}', type))
    ops += [(f"chlo.constant dense<3> : {t}", t), (f"stablehlo.custom_call @mhlo.erf(%x0) : ({f}) -> {f}", f)]
    assert_as_in_xla(
        module(types, ops).replace("@mhlo.erf(%x0)", "@mhlo.erf(%x0) {mhlo.attributes = {}, mhlo.version = 1}"),
        x,
        z,
        i,
        u,
        tolerance=1e-6,
    )


def test_broadcasting():
    x, y, row = normal(0, (2, 1), "f4"), normal(1, (2, 3), "f4"), normal(2, (3,), "f4")
    any_matrix, vector, mask = "tensor<?x?xf32>", "tensor<?xf32>", "tensor<?x?xi1>"
    less = "{comparison_direction = #chlo<comparison_direction LT>, compare_type = #chlo<comparison_type TOTALORDER>}"
    column = "{broadcast_dimensions = array<i64: 0>}"
    ops = [
        (f"chlo.broadcast_subtract %x0, %x2 : ({any_matrix}, {vector}) -> {any_matrix}", any_matrix),
        (f"chlo.broadcast_compare %x1, %x0 {less} : ({any_matrix}, {any_matrix}) -> {mask}", mask),
        (f"chlo.broadcast_select %r1, %x2, %x0 : ({mask}, {vector}, {any_matrix}) -> {any_matrix}", any_matrix),
        (f"chlo.broadcast_add %x3, %x1 {column} : (tensor<2xf32>, {any_matrix}) -> tensor<2x?xf32>", "tensor<2x?xf32>"),
    ]
    text = module([any_matrix, any_matrix, vector, "tensor<2xf32>"], ops)
    assert_close(ours(text, x, y, row, x[:, 0]), [x - row, y < x, np.where(y < x, row, x), x + y])
    args = [x.tolist(), y.tolist(), [1, 2], [1, 2]]
    assert "do not broadcast" in respond(text, execute={"entry": "main", "args": args}).diagnostics[0].message


def test_top_k_orders_ties_and_nans_as_xla():
    x = np.float32([[0, -0.0, np.nan, -np.nan, 1, 0, np.inf, 1], [2, 2, 2, 1, 3, 2, -np.inf, 2]])
    u, distinct = np.uint8([3, 200, 3, 128]), normal(0, (7, 2), "f4")

    def function(x, u, y):
        return *lax.top_k(x, 7), *lax.top_k(u, 3), *lax.top_k(u, 0), *lax.approx_min_k(y, 3, reduction_dimension=0)

    arrays = x, u, distinct
    assert_as_in_xla(exported(function, *arrays), *arrays)


def test_the_spellings_of_a_shape_polymorphic_export():
    def function(x):
        k = x.shape[0]
        return (
            lax.erf(x),
            lax.acos(x / 9),
            *lax.top_k(x, 2),
            *lax.top_k(x.T, k),
            *lax.approx_max_k(x.T, k),
            *lax.linalg.lu(x),
        )

    x = normal(0, (4, 3), "f4")
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), x.dtype)
    text = jax.export.export(jax.jit(function))(shape).mlir_module()
    assert_close(ours(text, x), list(map(np.asarray, jax.jit(function)(x))), 1e-5)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_scan(is_dynamic):
    x = normal(0, (2, 5), "f4")
    whole, row = map(dynamic_type_of if is_dynamic else type_of, (x, x[:, 0]))
    body = f"{{ ^bb0(%x: {row}, %c: {row}): %s = stablehlo.add %x, %c : {row} stablehlo.return %s, %s : {row}, {row} }}"
    types = f"({whole}, {row}) -> ({whole}, {row})"
    scans = [
        f"chlo.scan(%x0) inits(%x1) dimension = 1 {attrs} {body} : {types}"
        for attrs in ("", "attributes {is_reverse = true}")
    ]
    got = ours(module([whole, row], [(scan, whole, row) for scan in scans]), x, np.zeros(2, "f4"))
    assert_close(got, [x.cumsum(1), x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1], x.sum(1)], 1e-6)


@pytest.mark.parametrize(
    ("ragged", "rhs_shape", "sizes"),
    [(1, (2, 4, 3, 3), [[2, 0, 2], [1, 3, 1]]), (2, (2, 4, 3), [1, 2]), (0, (2, 4, 3), [1, 1])],
)
def test_ragged_dot(ragged, rhs_shape, sizes):
    arrays, groups = (normal(0, (2, 5, 4), "f4"), normal(1, rhs_shape, "f4"), np.int32(sizes)), [3] * (ragged == 1)
    numbers = lax.RaggedDotDimensionNumbers((([2], [1]), ([0], [0])), [ragged], groups)
    expected = np.asarray(lax.ragged_dot_general(*arrays, numbers))
    attr = (
        "#chlo.ragged_dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
        "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1], "
        f"lhs_ragged_dimensions = [{ragged}], rhs_group_dimensions = {groups}>"
    )
    types, result = list(map(type_of, arrays)), type_of(expected)
    op = (
        f'"chlo.ragged_dot"(%x0, %x1, %x2) {{ragged_dot_dimension_numbers = {attr}}} : ({", ".join(types)}) -> {result}'
    )
    assert_close(ours(module(types, [(op, result)]), *arrays), [expected], 1e-5)


def test_a_complex_constant_like():
    result = "tensor<?xcomplex<f32>>"
    op = f'"chlo.constant_like"(%x0) {{value = #complex.number<:f32 1.0, 2.0>}} : (tensor<?xi1>) -> {result}'
    assert ours(module(["tensor<?xi1>"], [(op, result)]), np.ones(2, bool))[0].tolist() == [1 + 2j] * 2


def test_accuracy_next_to_one():
    x = np.float64([1 - 2**-53, 1 - 1e-12, 1 - 1e-8])
    inverse, logarithm = applied(["erf_inv", "lgamma"], x)
    np.testing.assert_allclose(inverse, special.erfcinv(1 - x), 1e-15)
    np.testing.assert_allclose(logarithm, np.euler_gamma * (1 - x) + np.pi**2 / 12 * (1 - x) ** 2, 1e-15)
