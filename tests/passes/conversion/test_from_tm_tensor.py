"""torch-mlir's tm_tensor ops, against NumPy."""

import numpy as np
import pytest

from support import fails, lower, transform

RANDOM = np.random.default_rng(5)
NAN, INF = float("nan"), float("inf")


def program(head, ins, outs, body=""):
    """A function of one op, which takes its operands as arguments."""
    names = [f"%a{i}" for i in range(len(ins) + len(outs))]
    ins, outs = ([f"tensor<{each}>" for each in types] for types in (ins, outs))
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, ins + outs, strict=True))
    inputs = f"ins({', '.join(names[: len(ins)])} : {', '.join(ins)})" if ins else ""
    types = ", ".join(outs)
    return f"""func.func @main({parameters}) -> ({types}) {{
      %r:{len(outs)} = tm_tensor.{head} {inputs} outs({", ".join(names[len(ins) :])} : {types}) {body} -> {types}
      return {", ".join(f"%r#{i}" for i in range(len(outs)))} : {types}
    }}"""


def body(op, element, result=None, more=""):
    arguments = f"%x: {element}, %y: {element}{more}"
    return f"{{ ^bb0({arguments}): %z = {op} %x, %y : {element}  tm_tensor.yield %z : {result or element} }}"


def results(ir, *args):
    for flags in ("", "--mlir-print-op-generic"):
        assert transform(transform(ir, flags), "") == transform(ir, "")
    execute = {"args": [np.asarray(each).tolist() for each in args], "checks": True}
    response = lower(ir, execute=execute, target={"opt_level": 0})
    assert not response.diagnostics
    return [np.array(each, float) for each in response.execution.results]


def test_a_scan_combines_from_left_to_right():
    x, first = RANDOM.integers(-9, 9, (20, 3)), np.array([100, 200, 300])
    for inclusive, terms in (("true", x), ("false", np.vstack([first, x[:-1]]))):
        head = f"scan dimension(0) inclusive({inclusive})"
        ir = program(head, ["?x3xi32"], ["?x3xi32", "3xi32"], body("arith.subi", "i32"))
        expected = np.subtract.accumulate(terms)
        np.testing.assert_equal(results(ir, x, x * 0, first), [expected, expected[-1]])


def test_a_running_sum_of_narrow_floats_does_not_stall():
    ir = program("scan dimension(0) inclusive(true)", ["4096xf16"], ["4096xf16", "f16"], body("arith.addf", "f16"))
    totals, last = results(ir, np.ones(4096), np.zeros(4096), 0.0)
    np.testing.assert_allclose(totals, np.arange(1, 4097), rtol=1e-3)
    assert last == 4096


SCATTER = program(
    "scatter {dimension_map = array<i64: 1, 0>} unique_indices(false)",
    ["?x2xi32", "?x2xi32"],
    ["3x4xi32"],
    body("arith.subi", "i32"),
)


def test_a_scatter_applies_its_slices_in_order():
    updates, indices = RANDOM.integers(0, 99, (4, 2)), [[0, 2], [2, 0], [1, -1], [0, 2]]
    original = np.arange(12).reshape(3, 4)
    expected = original.copy()
    for update, (column, row) in zip(updates, indices, strict=True):
        expected[row, column : column + 2] = update - expected[row, column : column + 2]
    np.testing.assert_equal(results(SCATTER, updates, indices, original), [expected])


@pytest.mark.parametrize("index", [[3, 0], [0, -4]])
def test_a_scatter_out_of_range_is_a_fault(index):
    error = fails(SCATTER, execute={"args": [[[1, 2]], [index], [[0] * 4] * 3]})
    assert "an index is out of range" in error.message


@pytest.mark.parametrize(
    ("predicate", "order"),
    [("ole", [4, 2, 0, 5, 3, 1, 6]), ("olt", [4, 2, 0, 5, 3, 1, 6]), ("oge", [1, 6, 3, 0, 5, 2, 4])],
)
def test_a_sort_is_stable_and_takes_nan_as_the_largest(predicate, order):
    compare = body(f"arith.cmpf {predicate},", "f32", "i1", ", %i: i64, %j: i64")
    ir = program("sort dimension(0)", [], ["?xf32", "?xi64"], compare)
    keys = np.array([2, NAN, 1, INF, -5, 2, NAN])
    np.testing.assert_equal(results(ir, keys, range(7)), [keys[order], order])


@pytest.mark.parametrize(("indices", "expected"), [([], [1, 3, 50]), ([[[9, 8, 7, 6, 5]]], [6, 8, 50])])
def test_top_k_prefers_low_indices_and_counts_what_its_outputs_hold(indices, expected):
    ins = ["1x5xf32", "1x?xi32"][: 1 + len(indices)]
    ir = program("topk dimension(1)", ins, ["1x3xf32", "1x3xi32"], body("arith.cmpf ogt,", "f32", "i1"))
    found = results(ir, [[1.0, 7, 3, 7, 2]], *indices, [[4, -INF, -INF]], [[50, 99, 99]])
    np.testing.assert_equal(found, [[[7, 7, 4]], [expected]])


@pytest.mark.parametrize(
    ("element", "mask_type", "scale"), [("f32", None, 0.3), ("f32", "i1", None), ("f16", "f16", None)]
)
def test_attention(element, mask_type, scale):
    head = f"attention {{scale = {scale} : f64}}" if scale else "attention"
    query, key, value = (RANDOM.integers(-8, 8, shape) / 4 for shape in ((2, 3, 4), (2, 5, 4), (2, 5, 6)))
    allowed = RANDOM.random((2, 3, 5)) < (0.7 if mask_type else 1)
    allowed[1, 2] = not mask_type
    masks = {None: [], "i1": [allowed], "f16": [np.where(allowed, 0, -INF)]}[mask_type]
    ins = [f"?x3x4x{element}", f"2x?x4x{element}", f"2x5x?x{element}", f"2x?x5x{mask_type}"][: 3 + len(masks)]
    weights = np.exp(query @ key.swapaxes(1, 2) * (scale or 0.5)) * allowed
    expected = weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    (found,) = results(program(head, ins, [f"2x3x6x{element}"]), query, key, value, *masks, expected * 0)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "ins", "outs", "message"),
    [
        ("scan dimension(1) inclusive(true)", ["4xi32"], ["4xi32", "i32"], "cannot run along dimension 1"),
        ("scan dimension(0) inclusive(true)", ["4xi32"], ["4xi32", "1xi32"], "tensor<i32> as its accumulator"),
        ("scan dimension(0) inclusive(true)", ["4xi32"], ["4xi32"], "2 tensors in 'outs'"),
        ("scatter {dimension_map = array<i64: 0>} unique_indices(true)", ["2xi32", "2x1xi32"], ["3x3xi32"], "neither"),
        ("scatter {dimension_map = array<i64: 0>} unique_indices(true)", ["2x4xi32", "2x1xi32"], ["3xi32"], "fit"),
        ("sort dimension(0)", [], ["4xi32"], "needs (i1) from tm_tensor.yield"),
        ("topk dimension(0)", ["4xi32"], ["2xi32", "2xi64"], "tensor<2xi32> as its output indices"),
        ("attention", ["3x4xf32", "5x2xf32", "5x6xf32"], ["3x6xf32"], "tensor<?x4xf32> as its key"),
        ("attention {is_causal}", ["3x4xf32"] * 3, ["3x4xf32"], "unknown attribute 'is_causal'"),
    ],
)
def test_the_verifier_says_what_is_needed(head, ins, outs, message):
    region = "" if head.startswith("attention") else body("arith.addi", "i32")
    assert message in fails(program(head, ins, outs, region)).message


def test_the_torch_dialect_is_refused_with_the_output_type_to_export():
    ir = "func.func @main(%x: !torch.vtensor<[2],f32>) {\n  return\n}"
    error = fails(ir)
    assert error.code == "unsupported"
    assert 'output_type="linalg-on-tensors"' in error.hint
    lower(ir, "", emit=["mlir"], allow_unregistered_dialects=True)
