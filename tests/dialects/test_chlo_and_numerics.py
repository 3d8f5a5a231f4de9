"""The syntax and the verifiers of CHLO, and of StableHLO's numerical ops."""

import pytest
from jax.interpreters.mlir import ir as mlir

from support import fails
from xla import as_jaxlib_reads, assert_round_trips

HEADER = """!v = tensor<3xf32> !m = tensor<2x3xf32> !square = tensor<3x3xf32> !half = tensor<2x2xcomplex<f32>>
!state = tensor<2xui64> !s = tensor<f32> !sizes = tensor<1xi64> !mask = tensor<2x3xi1> !cube = tensor<1x3x4xf32>
func.func @main(%v: !v, %m: !m, %square: !square, %half: !half, %state: !state, %s: !s, %mask: !mask, %cube: !cube) {
%sizes = stablehlo.constant dense<3> : !sizes
"""
SOLVE_FLAGS = "left_side = false, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>"
RAGGED = "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0]"
OPS = {
    "rfft": "stablehlo.fft %m, type = RFFT, length = [2, 3] : (!m) -> !half",
    "irfft": "stablehlo.fft %half, type = IRFFT, length = [3] : (!half) -> !m",
    "cholesky": "stablehlo.cholesky %square, lower = true : !square",
    "upper": "stablehlo.cholesky %square : (!square) -> tensor<?x3xf32>",
    "solve": f'"stablehlo.triangular_solve"(%square, %m) {{{SOLVE_FLAGS}}} : (!square, !m) -> !m',
    "bits": "stablehlo.rng_bit_generator %state, algorithm = PHILOX : (!state) -> (!state, tensor<4xui8>)",
    "rng": "stablehlo.rng %s, %s, %sizes, distribution = NORMAL : (!s, !s, !sizes) -> !v",
    "constant": "chlo.constant dense<1.5> : !v",
    "like": '"chlo.constant_like"(%v) {value = 1.0 : f32} : (!v) -> !v',
    "erf": "chlo.erf %v {note} : !v -> tensor<?xf32>",
    "zeta": "chlo.zeta %v, %v : !v, !v -> !v",
    "is_inf": "chlo.is_inf %m : !m -> !mask",
    "add": "chlo.broadcast_add %m, %v {broadcast_dimensions = array<i64: 1>} : (!m, !v) -> !m",
    "compare": "chlo.broadcast_compare %s, %m {comparison_direction = #chlo<comparison_direction GE>} "
    ": (!s, !m) -> !mask",
    "select": "chlo.broadcast_select %mask, %s, %v : (!mask, !s, !v) -> !m",
    "top_k": "chlo.top_k(%v, k = 2) : !v -> (tensor<2xf32>, tensor<2xi32>)",
    "scan": "chlo.scan(%m) inits(%s) dimension = 0 attributes {is_reverse = true} "
    "{ ^bb0(%x: !v, %c: !s): stablehlo.return %x, %c : !v, !s } : (!m, !s) -> (!m, !s)",
    "ragged": f'"chlo.ragged_dot"(%m, %cube, %sizes) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<{RAGGED}, '
    "rhs_group_dimensions = [0]>, precision_config = [#chlo<precision HIGH>, #chlo<precision DEFAULT>]} "
    ": (!m, !cube, !sizes) -> tensor<2x4xf32>",
}


def function(*ops):
    return "\n".join([HEADER + "\n".join(ops), "return", "}"])


def test_every_form_round_trips():
    assert_round_trips(function(*OPS.values()))


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("rfft", "[2, 3]", "[1, 2, 3]", "C1"),
        ("rfft", "RFFT", "FFT", "C2"),
        ("rfft", "[2, 3]", "[]", "C3"),
        ("rfft", "[2, 3]", "[2, 2]", "C4"),
        ("rfft", "-> !half", "-> tensor<2x3xcomplex<f32>>", "C5"),
        ("irfft", "[3] : (!half) -> !m", "[4] : (!half) -> tensor<2x4xf32>", "C5"),
        ("upper", "?x3", "?x4", "C1"),
        ("cholesky", "square", "v", "C2"),
        ("cholesky", "square", "m", "C3"),
        ("solve", "left_side = false", "left_side = true", "C3"),
        ("solve", "-> !m", "-> !square", "C4"),
        ("bits", "-> (!state", "-> (tensor<3xui64>", "C1"),
        ("rng", "-> !v", "-> tensor<3xf64>", "C1"),
        ("rng", "-> !v", "-> tensor<4xf32>", "C3"),
        ("like", "f32}", "f64}", "needs f64 elements"),
        ("erf", "?xf32", "4xf32", "needs one shape"),
        ("add", "-> !m", "-> !square", "needs the shape [2, 3]"),
        ("select", "-> !m", "-> !square", "needs the shape [2, 3]"),
        ("top_k", "k = 2", "k = 4", "cannot take 4 elements"),
        ("scan", "dimension = 0", "dimension = 1", "the arguments of 'body'"),
        ("ragged", "rhs_group_dimensions = [0]", "rhs_group_dimensions = [2]", "1 group sizes for 4 groups"),
    ],
)
def test_what_jaxlib_rejects_is_rejected_with_the_reason(name, old, new, words):
    text = function(OPS[name].replace(old, new))
    error = fails(text, "")
    assert (words in error.message, error.line) == (True, 5), error.rendered
    with pytest.raises(mlir.MLIRError):
        as_jaxlib_reads(text)
