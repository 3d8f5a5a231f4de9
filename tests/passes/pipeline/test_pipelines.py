"""Pipelines in every form, `auto`, and the hints for one that stops short."""

import itertools
import random

import pytest

from lowerdeck.manifest import describe_dialects, describe_passes
from lowerdeck_api import Limits
from support import EXPLICIT, fails, lower, respond, run, transform

SUM = """\
func.func @main(%m: memref<4xf32>) -> f32 {
  %zero = arith.constant 0.0 : f32
  %sum = affine.for %i = 0 to 4 iter_args(%partial = %zero) -> f32 {
    %x = affine.load %m[%i] : memref<4xf32>
    %root = math.sqrt %x : f32
    %next = arith.addf %partial, %root : f32
    affine.yield %next : f32
  }
  return %sum : f32
}
"""
SQUARES = [1, 4, 9, 16]
NARROW = "builtin.module(cse,convert-func-to-llvm{index-bitwidth=32})"


@pytest.mark.parametrize(
    "pipeline",
    [
        NARROW,
        "cse,convert-func-to-llvm{index-bitwidth=32}",
        "\ufeff builtin.module(\r\n\tcse ,\r\n\tconvert-func-to-llvm{ index-bitwidth=32 }\r\n)\r\n",
        "-cse --convert-func-to-llvm='index-bitwidth=32'",
        '--cse \\\r\n  -convert-func-to-llvm="index-bitwidth=32 use-bare-ptr-memref-call-conv=0"',
        f"--pass-pipeline='{NARROW}'",
        f"-pass-pipeline '{NARROW}'",
        ["cse", {"name": "convert-func-to-llvm", "options": {"index-bitwidth": 32}}],
        ["--cse", "convert-func-to-llvm{index-bitwidth=32}"],
    ],
)
def test_every_form_is_the_same_pipeline(pipeline):
    assert lower("", pipeline).pipeline == NARROW


@pytest.mark.parametrize("pipeline", ["", [], "builtin.module()", "  "])
def test_an_empty_pipeline_only_prints(pipeline):
    assert "affine.for" in transform(SUM, pipeline)


@pytest.mark.parametrize(
    "pipeline",
    [
        "auto",
        EXPLICIT,
        "func.func(cse,canonicalize),any(cse),convert-to-llvm{filter-dialects=math,arith}",
        "--mlir-print-op-generic --llvm-request-c-wrappers --convert-func-to-llvm",
    ],
)
def test_the_reported_pipeline_gives_the_same_output(pipeline):
    first = lower(SUM, pipeline, emit=["mlir"])
    second = lower(SUM, first.pipeline, emit=["mlir"])
    assert (second.pipeline, second.mlir) == (first.pipeline, first.mlir)


def test_auto_picks_only_what_the_ops_need():
    assert "lower-affine" in lower(SUM).pipeline
    assert "scf" not in lower("func.func @f() { return }").pipeline
    assert lower("llvm.func @f() { llvm.return }").pipeline == "builtin.module()"


def test_auto_fits_the_index_to_the_target():
    response = lower(SUM, target={"triple": "wasm32"})
    assert "index-bitwidth=32" in response.pipeline
    assert "@main(ptr %0, ptr %1, i32 %2" in response.llvm_ir


def test_a_nested_pass_runs_only_where_it_is_nested():
    twice = "func.func @{}(%a: i8) -> (i8, i8) {{\n%0 = arith.muli %a, %a : i8\n%1 = arith.muli %a, %a : i8\n"
    twice += "return %0, %1 : i8, i8 }}"
    ir = f"{twice.format('outer')}\nmodule {{ {twice.format('inner')} }}"
    outer, inner = transform(ir, "builtin.module(builtin.module(func.func(cse)))").split("@inner")
    assert (outer.count("arith.muli"), inner.count("arith.muli")) == (2, 1)


@pytest.mark.parametrize(
    ("pipeline", "code", "advice"),
    [
        ("convert-scf-to-cfg", "unknown_pass", "convert-scf-to-cf"),
        ("--lower-afine", "unknown_pass", "lower-affine"),
        ("convert-func-to-llvm{index-width=32}", "unknown_option", "index-bitwidth"),
        ("convert-func-to-llvm{index-bitwidth=wide}", "invalid_option", "an integer"),
        ("convert-func-to-llvm{index-bitwidth=32,use-bare-ptr-memref-call-conv=1}", "invalid_option", "spaces"),
        ("convert-func-to-llvm{index-bitwidth=-1}", "invalid_option", "32 or 64"),
        ("func.func(convert-func-to-llvm)", "invalid_pipeline", "move it out"),
        ("func.fun(cse)", "invalid_pipeline", "func.func"),
        ("func.func(cse", "invalid_pipeline", "')'"),
        ("cse)", "invalid_pipeline", "write passes as"),
        ("cse canonicalize", "invalid_pipeline", "write passes as"),
        ("cse{a=", "invalid_pipeline", "write passes as"),
        ("--cse 'unclosed", "invalid_pipeline", "quotation"),
        ("--cse input.mlir", "invalid_pipeline", "only flags"),
        ("auto,cse", "invalid_pipeline", "move 'auto' to the end"),
        ("func.func(cse,auto)", "invalid_pipeline", "move it out"),
        ("auto{index-bitwidth=32}", "unknown_option", "no options"),
        ("cse," * 257, "limit_exceeded", "256"),
        ("any(" * 100, "limit_exceeded", "32"),
        ("x" * 100_000, "limit_exceeded", "65,536"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_pipeline_says_what_to_do(pipeline, code, advice):
    error = fails(SUM, pipeline)
    assert error.code == code
    assert advice in error.rendered


def test_an_option_that_changes_nothing_is_a_warning():
    (warning,) = lower(SUM, "convert-scf-to-cf{allow-pattern-rollback=0}", emit=["mlir"]).diagnostics
    assert (warning.severity, warning.code) == ("warning", "ignored_option")


def test_a_missing_pass_is_named_with_its_place_at_the_users_line():
    error = fails(SUM, EXPLICIT.replace("convert-scf-to-cf,", ""))
    assert (error.code, error.line, error.column) == ("not_lowered", 3, 10)
    assert error.hint.startswith("add convert-scf-to-cf before convert-vector-to-llvm;")


def test_following_the_hint_always_works():
    """Whichever passes are missing, and in whichever order the rest come."""
    chance, mended = random.Random(1), 0
    for _ in range(60):
        passes = chance.sample(EXPLICIT.split(","), chance.randrange(1, 16))
        response = respond(SUM, pipeline=",".join(passes), verify_each=False)
        if response.status == "ok":
            continue
        (error,) = response.diagnostics
        assert error.code == "not_lowered", (passes, error.rendered)
        assert respond(SUM, pipeline=error.suggested_pipeline, verify_each=False).status == "ok", passes
        mended += 1
    assert mended > 40
    assert run(SUM, SQUARES, pipeline=fails(SUM, "cse").suggested_pipeline).results == [10]


def test_the_conversions_may_come_in_any_order():
    conversions = ["convert-func-to-llvm", "finalize-memref-to-llvm", "convert-arith-to-llvm", "convert-cf-to-llvm"]
    for order in list(itertools.permutations(conversions))[::3]:
        passes = ["lower-affine", "convert-scf-to-cf", "convert-math-to-llvm", *order, "reconcile-unrealized-casts"]
        assert run(SUM, SQUARES, pipeline=passes).results == [10]


def test_index_widths_that_differ_are_named():
    error = fails(SUM, EXPLICIT.replace("convert-func-to-llvm", "convert-func-to-llvm{index-bitwidth=32}"))
    assert error.code == "not_lowered"
    assert "index-bitwidth" in error.hint


def test_an_unregistered_op_cannot_be_lowered():
    ir = 'func.func @f() {\n  "toy.op"() : () -> ()\n  return\n}'
    assert "toy.op" in transform(ir, "--allow-unregistered-dialect --canonicalize")
    error = fails(ir, allow_unregistered_dialects=True)
    assert (error.code, error.line, error.suggested_pipeline) == ("not_lowered", 2, None)


def test_what_came_before_a_failure_is_returned():
    response = respond(SUM, pipeline="lower-affine,cse", emit=["llvm_ir", "mlir", "trace"])
    assert response.status == "compile_error"
    assert [step.pass_name for step in response.trace] == ["lower-affine", "cse"]
    assert "scf.for" in response.mlir


def test_a_slow_compile_is_stopped():
    response = respond("".join(SUM.replace("main", f"f{i}") for i in range(500)), limits=Limits(compile_s=0.01))
    assert (response.status, response.diagnostics[0].code) == ("timeout", "timeout")


def test_every_pass_option_and_op_has_a_summary():
    passes = describe_passes()
    described = [*passes, *(option for each in passes for option in each.options)]
    described += [op for dialect in describe_dialects() for op in dialect.ops]
    assert [item.name for item in described if not item.summary] == []
