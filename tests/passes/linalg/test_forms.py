"""linalg-specialize-generic-ops and linalg-fold-unit-extent-dims."""

import re

import pytest

from passes.linalg.rewrites import assert_same_results, combine, generic, linalg, module_of
from support import transform

COPY = "linalg.yield %x : f32"
MULTIPLY_ADD = "%p = arith.mulf %y, %x : f32\n%v = arith.addf %p, %z : f32\nlinalg.yield %v : f32"
STEPS = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}"


def after(cases, pipeline):
    text = transform(module_of(cases), pipeline)
    assert_same_results(cases, text)
    return text.split("func.func")[1:-1]


def test_specializing():
    subtract = "%v = arith.subf %y, %x : f32\nlinalg.yield %v : f32"
    pool = "%v = arith.addf %z, %x : f32\nlinalg.yield %v : f32"
    unsigned = "matmul {cast = #linalg.type_fn<cast_unsigned>}"
    cases = [
        ("copy", generic("ij", "j, i|j, i", COPY, "m2x3xf32", "m2x3xf32")),
        ("transpose", generic("ijk", "i, j, k|k, i, j", COPY, "2x3x4xf32", "4x2x3xf32")),
        ("broadcast", generic("ij", "j|i, j", COPY, "3xf32", "2x3xf32")),
        ("sub", generic("i", "i|i|i", subtract, "3xf32", "3xf32", "3xf32")),
        ("matmul", generic("Kij", "j, K|K, i|i, j", MULTIPLY_ADD, "3x4xf32", "4x2xf32", "2x3xf32")),
        ("matmul", linalg(unsigned, "2x3xi8", "3x2xi8", "2x2xi32")),
        ("matvec", linalg("matvec", "2x3xf32", "3xf32", "2xf32")),
        ("abs", linalg("abs", "3xf32", "3xf32")),
        ("conv_2d_nchw_fchw", linalg(f"conv_2d_nchw_fchw {STEPS}", "1x2x5x5xf32", "3x2x3x2xf32", "1x3x2x3xf32")),
        ("pooling_nhwc_min", linalg(f"pooling_nhwc_min {STEPS}", "1x5x5x2xf32", "3x2xf32", "1x2x3x2xf32")),
        (
            "generic",
            generic("nhwcHW", "n, h + H, w + W, c|W, H|n, h, w, c", pool, "1x4x4x1xf32", "1x2xf32", "1x2x2x1xf32"),
        ),
        ("generic", generic("i", "i|i", subtract, "3xf32", "3xf32")),
        ("generic", generic("ij", "i, j|j, i|i, j", subtract, "2x2xf32", "2x2xf32", "2x2xf32")),
        ("generic", generic("ijK", "i, K|K, j|i, j", MULTIPLY_ADD.replace("addf", "subf"), *["2x2xf32"] * 3)),
    ]
    texts = after([case for _, case in cases], "linalg-generalize-named-ops,linalg-specialize-generic-ops")
    assert [re.search(r"linalg\.(\w+)", text)[1] for text in texts] == [name for name, _ in cases]


@pytest.mark.parametrize("options", ["", "{use-rank-reducing-slices}"])
def test_folding_unit_dimensions(options):
    indices = """%i = linalg.index 0 : index
      %k = linalg.index 2 : index
      %n = arith.addi %i, %k : index
      %v = arith.index_cast %n : index to i32
      linalg.yield %v : i32"""
    cases = [
        generic("ijk", "k, j, i", indices, "3?x2x1xi32"),
        generic("ijk", "i, j, k", indices, "m1x1x1xi32"),
        generic("iJk", "i, 0, J, k|k, i", combine("addf", "f32"), "3?x1x1?x1xf32", "1x3?xf32"),
        generic("iJ", "i + J|J|i", MULTIPLY_ADD, "7xf32", "1xf32", "3xf32"),
        generic("iJ", "i + J|J|i", MULTIPLY_ADD, "m7?xf32", "m1xf32", "m3?xf32"),
        generic("ij", "i, j|i + j", COPY, "3x1xf32", "5xf32"),
    ]
    texts = after(cases, f"linalg-fold-unit-extent-dims{options}")
    assert [len(re.findall('"parallel"|"reduction"', text)) for text in texts] == [2, 0, 2, 1, 1, 1]
