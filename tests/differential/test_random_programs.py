"""Random programs give what the model says, and what upstream gives wherever upstream follows its documentation."""

import random
import re

import pytest

from differential.generator import Program
from differential.operations import all_operations, index_only_operations
from differential.scalars import WIDE_FLOATS
from lowerdeck.syntax.registry import OPS
from support import EXPLICIT, assert_round_trips, needs, run, upstream_run

# Upstream prints and scalarises vectors through ops that need further passes.
UPSTREAM = f"convert-vector-to-scf,convert-math-to-llvm,convert-math-to-libm,{EXPLICIT}"

OPERATIONS = all_operations()
WITH_HALVES = [op for op in OPERATIONS if any(type.name in ("f16", "bf16") for type in (*op.operands, *op.results))]
WITHOUT_HALVES = [op for op in OPERATIONS if not any(op is other for other in WITH_HALVES)]
EXPANDED = [
    op
    for op in OPERATIONS
    if re.search("math|max|min|ceil|floor|scaling", op.name) and not set(op.operands) & set(WIDE_FLOATS)
]
# Of each op and form, one of the types.
SAMPLE = [*{(op.name, op.syntax): op for op in random.Random(3).sample(OPERATIONS, len(OPERATIONS))}.values()]
EXPANDING = "arith-expand,convert-math-to-libm,convert-to-llvm,reconcile-unrealized-casts"
NATIVE = {"opt_level": 2, "cpu": "native"}


def output_of(ir, pipeline, opt_level=1, cpu="x86-64"):
    """On the baseline processor, which needs helper functions for f16, bf16 and i128."""
    return run(ir, pipeline=pipeline, opt_level=opt_level, cpu=cpu).stdout


def agree(step, known, actual, expected):
    pairs = zip(actual, expected, strict=True)
    return all(known.type.element.agrees(*pair, is_exact=step.operation.is_exact) for pair in pairs)


def assert_follows_model(program, output):
    wrong = [
        f"{step} gave {[*map(hex, bits)]}, not {[*map(hex, known.bits)]}"
        for step, known, bits in program.read(output)
        if not agree(step, known, bits, known.bits)
    ]
    assert not wrong, "\n".join(wrong)


def test_every_op_is_generated():
    registered = {name for name in OPS if name.partition(".")[0] in ("arith", "math", "index")}
    assert {operation.name for operation in OPERATIONS} | {"arith.constant"} == registered


@pytest.mark.parametrize(
    ("operations", "opaque_share", "pipeline", "target"),
    [
        pytest.param(WITHOUT_HALVES, 1, "convert-to-llvm", {"opt_level": 0}, id="at-run-time"),
        pytest.param(WITH_HALVES, 1, "convert-to-llvm", {}, id="half-floats-at-run-time"),
        pytest.param(OPERATIONS, 0, "canonicalize,convert-to-llvm", {}, id="folded"),
        pytest.param(EXPANDED, 1, EXPANDING, {}, id="expanded-and-libm"),
        pytest.param(WITHOUT_HALVES[::4], 0.5, "canonicalize,cse,convert-to-llvm", NATIVE, id="optimised"),
        pytest.param(WITH_HALVES, 1, "auto", {"opt_level": 0}, id="half-floats-unoptimised"),
        pytest.param(WITH_HALVES[::2], 1, "auto", NATIVE, id="half-floats-optimised"),
    ],
)
def test_results_follow_the_model(operations, opaque_share, pipeline, target):
    program = Program(operations, seed=2)
    assert_follows_model(program, output_of(program.text(opaque_share), pipeline, **target))


@pytest.mark.parametrize(("width", "first"), [(32, "cse"), (32, "canonicalize"), (16, "cse")])
def test_other_index_widths(width, first):
    narrow = Program(index_only_operations(width), seed=width)
    pipeline = f"{first},convert-to-llvm{{index-bitwidth={width}}}"
    assert_follows_model(narrow, output_of(narrow.text(opaque_share=0.3), pipeline))


@needs("mlir-opt-22", "mlir-runner-22")
@pytest.mark.parametrize(("opaque_share", "first"), [(1, ""), (0.5, "canonicalize,")])
def test_results_match_upstream(opaque_share, first):
    generated = Program([*SAMPLE, *OPERATIONS[::5]], seed=3, lane_counts=(3,))
    ir = generated.text(opaque_share, for_upstream=True)
    ours = generated.read(output_of(ir, first + "convert-to-llvm"))
    theirs = generated.read(upstream_run(ir, first + UPSTREAM))
    wrong = [
        f"{step} gave {[*map(hex, bits)]}, but {[*map(hex, reference)]} upstream"
        for (step, known, bits), (_, _, reference) in zip(ours, theirs, strict=True)
        if step.suits_upstream and not agree(step, known, bits, reference)
    ]
    assert not wrong, "\n".join(wrong)


@needs("mlir-opt-22")
def test_every_op_round_trips():
    assert_round_trips(Program(SAMPLE, seed=4).text(opaque_share=0))
