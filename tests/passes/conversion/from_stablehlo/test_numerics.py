"""fft, cholesky and triangular_solve, against XLA and NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from jax import lax

from hlo_modules import dynamic_type_of, exported, module, normal
from xla import assert_as_in_xla, assert_close, ours, type_of


def test_every_kind_of_fft():
    def transforms(x, z, prime):
        halves = [lax.fft(z, "IRFFT", lengths) for lengths in ((3, 6), (7,))]  # of spectra that no real signal has
        return lax.fft(x, "RFFT", x.shape), lax.fft(z, "IFFT", (4,)), lax.fft(prime, "FFT", (67,)), *halves

    arrays = normal(0, (2, 3, 5), "f4"), normal(1, (2, 3, 4), "c16"), normal(2, (67,), "c8")
    assert_as_in_xla(exported(transforms, *arrays), *arrays, tolerance=1e-5)


def test_fft_of_a_dynamic_batch_and_of_nothing():
    x, empty, spectrum = normal(0, (3, 6), "f8"), np.zeros((2, 0)), "tensor<?x4xcomplex<f64>>"
    types, no_spectrum = ["tensor<?x?xf64>", "tensor<2x0xf64>"], "tensor<2x0xcomplex<f64>>"
    ops = [
        (f"stablehlo.fft %x0, type = RFFT, length = [6] : ({types[0]}) -> {spectrum}", spectrum),
        (f"stablehlo.fft %x1, type = RFFT, length = [0] : ({types[1]}) -> {no_spectrum}", no_spectrum),
        (f"stablehlo.fft %r1, type = IRFFT, length = [0] : ({no_spectrum}) -> {types[1]}", types[1]),
    ]
    assert_close(ours(module(types, ops), x, empty), [np.fft.rfft(x), empty.astype("c16"), empty], 1e-14)


def cholesky_both_ways(type):
    return module([type], [(f"stablehlo.cholesky %x0, lower = {lower} : {type}", type) for lower in ("true", "false")])


def test_cholesky_gives_nans_where_xla_does():
    definite, indefinite = [[4, 1, 1], [2, 5, 1], [2, 3, 9]], [[4, 1, 1], [2, -5, 1], [2, 3, 9]]
    x = np.float32([definite, indefinite, np.diag([1, 2, 0]), np.diag([1, 0, 2]), np.diag([1, 2, -1])])
    assert_as_in_xla(cholesky_both_ways(type_of(x)), x, tolerance=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex128, 1e-13), (ml_dtypes.bfloat16, 3e-2)])
def test_cholesky_of_dynamic_shapes(dtype, tolerance):
    root = normal(0, (2, 5, 5), dtype).astype("c16")
    x = root @ root.conj().mT + 5 * np.eye(5)
    given = x if dtype is np.complex128 else x.real.astype(dtype)
    factors = ours(cholesky_both_ways(dynamic_type_of(given)), given)
    expected = [np.linalg.cholesky(x, upper=upper) for upper in (False, True)]
    assert_close([each.astype("c16") for each in factors], expected, tolerance)


@pytest.mark.parametrize(("dtype", "transpositions"), [("c8", ["ADJOINT"]), ("f8", ["NO_TRANSPOSE", "TRANSPOSE"])])
def test_triangular_solve(dtype, transpositions):
    a = normal(0, (2, 3, 3), dtype) + 3 * np.eye(3, dtype=dtype)
    arrays = a, normal(1, (2, 4, 3), dtype), normal(2, (2, 3, 4), dtype)
    types, ops = list(map(type_of, arrays)), []
    for i, (left, lower, transposition) in enumerate(itertools.product((0, 1), (0, 1), transpositions)):
        flags = f"left_side = {left} : i1, lower = {lower} : i1, unit_diagonal = {int(i % 3 == 0)} : i1"
        attrs, b = f"{{{flags}, transpose_a = #stablehlo<transpose {transposition}>}}", types[1 + left]
        ops.append((f'"stablehlo.triangular_solve"(%x0, %x{1 + left}) {attrs} : ({types[0]}, {b}) -> {b}', b))
    assert_as_in_xla(module(types, ops), *arrays, tolerance=1e-5)
