"""JAX's linear algebra, against XLA's calls to LAPACK."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo_modules import dynamic_type_of, exported, module, normal
from support import fails, transform
from xla import assert_as_in_xla, assert_close, ours, type_of, xla

COLUMNS, VECTOR = "dense<[1, 2, 0]> : tensor<3xindex>", "dense<[1, 0]> : tensor<2xindex>"
LAYOUTS = {3: COLUMNS, 2: VECTOR, 1: "dense<0> : tensor<1xindex>"}


def call(target, operands, results, config=""):
    """On a batch. `operands` maps names to types."""
    ins, outs = (
        ", ".join(LAYOUTS[type.replace("complex", "").count("x")] for type in each)
        for each in (operands.values(), results)
    )
    attrs = (
        f"api_version = 4 : i32, backend_config = {{{config}}}, operand_layouts = [{ins}], result_layouts = [{outs}]"
    )
    types = f"({', '.join(operands.values())}) -> ({', '.join(results)})"
    return f"stablehlo.custom_call @lapack_{target}_ffi({', '.join(operands)}) {{{attrs}}} : {types}", *results


@pytest.fixture(scope="module", autouse=True)
def _load_lapack():
    jnp.linalg.cholesky(np.eye(2, dtype="f4"))


@pytest.mark.parametrize(("prefix", "dtype", "shape"), [("s", "f4", (3, 5, 4)), ("z", "c16", (3, 4, 5))])
def test_factors_pivots_and_signs_are_lapacks(prefix, dtype, shape):
    x = normal(0, shape, dtype)
    x[1, :, 2], x[2] = 0, np.triu(x[2])  # a zero pivot, and columns that need no reflector
    pinned = np.zeros((3, shape[2]), "i4")
    pinned[0, 2] = 1
    matrix, taus, order = type_of(x), type_of(x[:, :4, 0]), type_of(pinned)
    ops = [
        call(f"{prefix}getrf", {"%x0": matrix}, [matrix, "tensor<3x4xi32>", "tensor<3xi32>"]),
        call(f"{prefix}geqrf", {"%x0": matrix}, [matrix, taus]),
        call(f"{prefix}geqp3", {"%x0": matrix, "%x1": order}, [matrix, order, taus]),
    ]
    text = module([matrix, order], ops)
    dynamic = text.replace(matrix, dynamic_type_of(x))
    assert_close(ours(dynamic if prefix == "s" else text, x, pinned), xla(text, x, pinned), 1e-5)


def test_potrf_keeps_the_other_triangle_and_says_where_it_failed():
    x = np.float64([[[4, 7], [2, 5]], [[1, 7], [2, 1]], [[np.nan, 0], [0, 1]]])
    type = type_of(x)
    factors, info = ours(module([type], [call("dpotrf", {"%x0": type}, [type, "tensor<3xi32>"], "uplo = 76 : ui8")]), x)
    assert (factors[0].tolist(), info.tolist()) == ([[2, 7], [1, 2]], [0, 2, 1])


def test_what_jax_builds_on_them():
    def function(a, b):
        factor = jax.scipy.linalg.cho_factor(a @ a.conj().mT)
        solved = lax.linalg.triangular_solve(a, b.mT, transpose_a=True, conjugate_a=True, unit_diagonal=True)
        square = jnp.linalg.inv(a), *jnp.linalg.slogdet(a), jax.scipy.linalg.cho_solve(factor, b)
        return (
            *square,
            solved,
            *jnp.linalg.qr(b, "complete"),
            lax.linalg.tridiagonal_solve(a[:, 0].at[:, 0].set(0), b[..., 0], a[:, 1].at[:, -1].set(0), b),
        )

    a = normal(1, (2, 4, 4), "c8") + 3 * np.eye(4, dtype="c8")
    arrays = a, normal(2, (2, 4, 3), "c8")
    assert_as_in_xla(exported(function, *arrays), *arrays, tolerance=1e-4)


def test_products_with_q():
    def function(a, c):
        reflectors, taus = jnp.linalg.qr(a, "raw")
        return [lax.linalg.ormqr(reflectors.mT, taus, c, left=left, transpose=left) for left in (False, True)]

    arrays = normal(0, (4, 3), "c16"), normal(1, (4, 4), "c16")
    assert_as_in_xla(exported(function, *arrays), *arrays, tolerance=1e-12)


def awkward(shape, dtype):
    x = normal(3, (5, *shape), dtype)
    x[1], x[2], x[3, 1], x[4] = 0, 1, 0, x[4] * np.finfo(dtype).max ** 0.8
    return x


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("c16", 1e-13)])
def test_eigh(dtype, tolerance):
    x = awkward((6, 6), dtype)
    values, vectors = ours(exported(jnp.linalg.eigh, x), x)
    x, scale = (x + x.conj().mT) / 2, np.maximum(abs(x).max((1, 2), keepdims=True), 1)
    assert_close([values / scale[:, 0]], [np.linalg.eigvalsh(x / scale)], tolerance)
    assert_close([vectors * values[:, None] @ vectors.conj().mT / scale], [x / scale], tolerance)
    assert abs(vectors.conj().mT @ vectors - np.eye(6)).max() < tolerance


@pytest.mark.parametrize(("dtype", "shape", "is_full"), [("f8", (6, 4), True), ("c16", (3, 5), False)])
def test_svd(dtype, shape, is_full):
    x = awkward(shape, dtype)
    u, values, vh = ours(exported(lambda x: jnp.linalg.svd(x, is_full), x), x)
    scale, k = np.maximum(abs(x).max((1, 2), keepdims=True), 1), min(shape)
    assert_close([values / scale[:, 0]], [np.linalg.svd(x / scale, compute_uv=False)], 1e-13)
    assert_close([u[..., :k] * values[:, None] @ vh[:, :k] / scale], [x / scale], 1e-13)
    for vectors in (u, vh.mT):
        assert abs(vectors.conj().mT @ vectors - np.eye(vectors.shape[-1])).max() < 1e-13


def test_a_matrix_with_a_nan_has_no_spectrum():
    x = np.float32([[1, np.nan], [0, 2]])
    text = exported(lambda x: (jnp.linalg.eigvalsh(x), jnp.linalg.svdvals(x)), x)
    assert np.isnan(ours(text, x)).all()


def test_no_loop_copies_its_matrix():
    x = normal(0, (2, 4, 4), "f4")
    text = exported(lambda x: (jnp.linalg.qr(x), jnp.linalg.cholesky(x), jnp.linalg.eigh(x)), x)
    buffers = transform(text, "stablehlo-legalize-to-linalg,one-shot-bufferize{bufferize-function-boundaries}")
    depths = {len(line) - len(line.lstrip()) for line in buffers.splitlines() if "memref.alloc" in line}
    assert depths == {4}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("sgetrf", "dgetrf", "takes [2, 3, 3] of f64 as operand 0"),
        ("2x3xi32", "2x4xi32", "gives [2, 3] of i32 as result 1"),
        ("[1, 2, 0]", "[2, 1, 0]", "column by column"),
        ("sgetrf", "spotrf", "takes 1 ranked tensor and gives 2"),
        ("sgetrf", "sgeev", "use eigh"),
        ("sgetrf_ffi", "sgetrf", "a current JAX"),
    ],
)
def test_a_call_that_lapack_would_not_take_is_refused(old, new, words):
    type = "tensor<2x3x3xf32>"
    text = module([type], [call("sgetrf", {"%x0": type}, [type, "tensor<2x3xi32>", "tensor<2xi32>"])])
    error = fails(text.replace(old, new))
    assert (words in error.rendered, error.line) == (True, 2), error.rendered
