"""A vectorised op gives the same results, whatever the vector sizes are."""

import numpy as np
import pytest

from lowerdeck.dialects import linalg as dialect
from lowerdeck.dialects import tensor
from lowerdeck.passes.linalg.vectorize import vectorize
from lowerdeck.passes.refusal import Refusal
from lowerdeck.syntax.printer import print_module
from passes.linalg.rewrites import Case, combine, generic, last, linalg, module_of, relayout, rewritten
from passes.schedule.schedules import scheduled
from support import parsed, run_arrays

TARGETS = dialect.Structured | dialect.Relayout | tensor.PadOp | tensor.InsertSliceOp
STEPS = "{strides = dense<2> : tensor<1xi64>, dilations = dense<3> : tensor<1xi64>}"
DIVIDE = "%v = arith.divsi %x, %y : i32\nlinalg.yield %v : i32"
COPY = "linalg.yield %x : f32"
INDICES = "%i = linalg.index 0 : index\n%j = linalg.index 1 : index\n"


def apply(function, **options):
    vectorize(last(function, TARGETS), **options)


def lookup(position, table, out, **options):
    head = '{indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}'
    body = f"""%one = arith.constant 1 : index
      %r = linalg.generic {head} outs(%b : $b) {{
      ^bb0(%x: f32):
        {INDICES}
        %next = arith.addi %j, %one : index
        %mixed = affine.apply affine_map<(i, j) -> ((i * 2 - j) mod 3)>(%i, %j)
        %v = tensor.extract %a[{position}] : $a
        linalg.yield %v : f32
      }} -> $b"""
    return Case(body, table, out, result="$b", **options)


def pad(amounts, source, result, **options):
    body = f"""%n = arith.constant 2 : index
      %r = tensor.pad %a {amounts} {{
      ^bb0(%i: index, %j: index):
        %v = arith.constant 7.0 : f32
        tensor.yield %v : f32
      }} : $a to {result}"""
    return Case(body, source, result=result, **options)


def test_products_and_reductions():
    cases = [
        linalg("matmul", "3x4xf32", "4x5xf32", "3x5xf32"),
        linalg("matmul", "m3?x4?xf32", "m4?x5?xf32", "m3?x5?xf32", sizes=[4, 8, 4], contracts=True),
        linalg("matmul", "5?x7?xi8", "7?x9xi8", "5?x9xi32", sizes=[2, 16, 4]),
        linalg("matmul", "2?x0?xf32", "0?x3xf32", "2?x3xf32", sizes=[2, 4, 4], contracts=True),
        linalg("dot", "5xf32", "5xf32", "f32", sizes=[8], contracts=True),
        generic("iJk", "i, J, k|k, i", combine("maximumf", "f32"), "2x3?x4xf32", "4x2xf32", sizes=[2, 4, 4]),
        generic("IJ", "J, I|", combine("muli", "i32"), "m2?x3xi32", "mi32", sizes=[4, 4]),
        generic("iJ", "i, J|i, 0", combine("minui", "i32"), "3x5xi32", "3x1xi32", sizes=[4, 8]),
    ]
    texts = rewritten(cases, apply)
    assert not any("linalg." in text for text in texts)
    assert ["vector.contract" in text for text in texts[:5]] == [False, True, False, True, True]


def test_elementwise_ops_indices_and_lookups():
    cast = f"{INDICES}%k = arith.subi %i, %j : index\n%v = arith.index_cast %k : index to i32\nlinalg.yield %v : i32"
    cases = [
        generic("ij", "j|j, i|i, j", DIVIDE, "3?xi32", "3?x2xi32", "2x3?xi32", sizes=[4, 8]),
        generic("ij", "i, j", cast, "m5?x3?xi32", sizes=[2, 2]),
        generic("", "|", COPY, "f32", "f32"),
        generic("ij", "4 - i, j floordiv 2|i, j", COPY, "5x2xf32", "5x3?xf32", sizes=[8, 4]),
        generic("i", "i, i|i", COPY, "3x3xf32", "3xf32"),
        generic("ij", "1, j * 2 + 1|j, i", COPY, "m2x7?xf32", "m3?x2xf32", sizes=[2, 4]),
        *(lookup(at, "4x5?xf32", "3x3?xf32", sizes=[4, 4]) for at in ("%i, %next", "%next, %i", "%mixed, %j")),
        lookup("%one, %mixed", "2x3xf32", "3x4xf32"),
        lookup("%one, %one", "0?x0?xf32", "0?x3xf32", sizes=[4, 4]),
        generic("Ij", "j, I|j", COPY, "3x1xf32", "3xf32", sizes=[2, 4]),
    ]
    texts = rewritten(cases, apply)
    assert not any("linalg." in text for text in texts)
    assert ["vector.gather" in text for text in texts[6:]] == [False, False, True, True, False, False]


def test_convolutions_and_pooling():
    cases = [
        linalg(f"conv_1d_nwc_wcf {STEPS}", "2x8x3xf32", "2x3x4xf32", "2x3x4xf32"),
        linalg(f"conv_1d_ncw_fcw {STEPS}", "m2x3x8xi8", "m4x3x2xi8", "m2x4x3xi32"),
        linalg(f"depthwise_conv_1d_nwc_wc {STEPS}", "1x8?x3?xf32", "2?x3?xf32", "1x3?x3?xf32", sizes=[1, 2, 4, 3]),
        linalg(f"pooling_ncw_max {STEPS}", "1x2x8xf32", "2xf32", "1x2x3xf32", sizes=[1, 2, 4, 3]),
        linalg("conv_2d", "4x6xf32", "2x3xf32", "3x4xf32"),
    ]
    assert ["vector.contract" in text for text in rewritten(cases, apply)] == [True, True, True, False, True]


def test_pads_packs_and_insertions():
    def insertion(strides, source, size, **options):
        window = f"[1, 0] [1, {size}] [1, {strides}]"
        dim = "%z = arith.constant 0 : index\n%n = tensor.dim %a, %z : $a\n"
        return Case(
            f"{dim}%r = tensor.insert_slice %a into %b{window} : $a into $b", source, "2x7xf32", result="$b", **options
        )

    cases = [
        pad("low[0, 0] high[1, %n]", "2x3?xf32", "tensor<3x5xf32>"),
        pad("low[0, 0] high[1, %n]", "2x3?xf32", "tensor<3x?xf32>", sizes=[4, 2]),
        pad("low[1, %n] high[1, 0]", "2x3xf32", "tensor<4x5xf32>"),
        relayout("pack", "5x3xf32", "2x2x2x3xf32"),
        relayout("pack", "7?x3?xf32", "2?x3?x2x3xf32", sizes=[2, 2]),
        relayout("pack", "6x4xf32", "2x2x2x3xf32"),
        relayout("unpack", "2x2x2x3xf32", "5x3xf32"),
        relayout("unpack", "2?x3?x2x3xf32", "7?x3?xf32", sizes=[4, 4, 2, 3]),
        insertion(1, "3xf32", 3),
        insertion(2, "3?xf32", "%n", sizes=[4]),
    ]
    for text in rewritten(cases, apply):
        assert "vector.transfer_write" in text and "linalg." not in text and "tensor.pad" not in text


SHIFTED = """%from = memref.subview %a[0] [4] [1] : $a to memref<4xf32, strided<[1]>>
  %to = memref.subview %a[1] [4] [1] : $a to memref<4xf32, strided<[1], offset: 1>>
  linalg.copy ins(%from : memref<4xf32, strided<[1]>>) outs(%to : memref<4xf32, strided<[1], offset: 1>>)"""


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (linalg("matmul", "64x64xf32", "64x64xf32", "64x64xf32"), "262144 lanes"),
        (linalg("transpose", "99x99xf32", "99x99xf32", body="permutation = [1, 0]"), "transpose 9801 lanes"),
        (linalg("copy", "3?xf32", "3?xf32", sizes=[8192]), "mask 8192 lanes"),
        (linalg("copy", "3?xf32", "3?xf32"), "is dynamic"),
        (linalg("copy", "9xf32", "9xf32", sizes=[8]), "9 iterations but 8 lanes"),
        (linalg("copy", "9xf32", "9xf32", sizes=[9, 9]), "each of its 1 loops"),
        (generic("I", "I|", combine("subf", "f32"), "3xf32", "f32"), "is not reduced with"),
        (generic("i", "i|i", "vector.print %x : f32\n" + COPY, "3xf32", "3xf32"), "has a vector.print"),
        (Case(SHIFTED, "m5xf32"), "may overlap operand 0"),
    ],
)
def test_a_refusal_changes_nothing(case, reason):
    module = parsed(module_of([case]))
    before = print_module(module)
    with pytest.raises(Refusal, match=reason):
        apply(module, **case.options)
    assert print_module(module) == before


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        (linalg("conv_2d", "6x6xf32", "3x3xf32", "4x4xf32"), ()),
        (linalg("matmul", "16x17xf32", "17x16xf32", "16x16xf32"), ()),
        (generic("iJK", "i, J, K|i", combine("addf", "f32"), "4x3x19?xf32", "4xf32"), (4, 3, 4)),
    ],
)
def test_a_float_sum_rounds_as_it_did(case, sizes):
    text, random = case.function("main"), np.random.default_rng(0)
    arrays = [random.standard_normal(each["shape"]).astype(np.float32) for each in case.arguments(random)]
    steps = f"""%op = .structured.match interface{{LinalgOp}} in %root :: 1 -> 1
        .structured.vectorize %op {f"vector_sizes {list(sizes)}" * bool(sizes)} : OP"""
    before, after = (
        run_arrays(ir, *arrays, pipeline=pipeline, math="strict")[0]
        for ir, pipeline in ((text, "auto"), (scheduled(text, steps), "transform-interpreter,auto"))
    )
    assert np.array_equal(before, after)
