"""`auto`: its phases, and how it finishes a pipeline that has other passes before it."""

import random
from pathlib import Path

import pytest

from lowerdeck.analysis.survey import Survey
from lowerdeck.ir.types import ComplexType, MemRefType, TensorType
from lowerdeck.passes.base import Context
from lowerdeck.passes.pipeline import phases
from lowerdeck.passes.pipeline.auto import steps_for
from lowerdeck.passes.pipeline.running import Runner
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module
from passes.pipeline.test_pipelines import SQUARES, SUM
from support import EXPLICIT, lower, respond, run, transform

MIXED = """\
func.func @main(%m: memref<?xf32>, %n: index) -> f32 {
  %one = arith.constant 1.0 : f32
  %c0 = index.constant 0
  %a = memref.alloc(%n) : memref<?xf32>
  %b = memref.realloc %a(%n) : memref<?xf32> to memref<?xf32>
  linalg.fill ins(%one : f32) outs(%b : memref<?xf32>)
  %sum = affine.for %i = 0 to %n iter_args(%partial = %one) -> f32 {
    %x = affine.load %m[%i] : memref<?xf32>
    %y = memref.load %b[%c0] : memref<?xf32>
    %z = math.fma %x, %y, %partial : f32
    affine.yield %z : f32
  }
  memref.dealloc %b : memref<?xf32>
  return %sum : f32
}
"""


def _parsed(ir):
    return parse_module(Source(ir), ParseOptions())


def _names(response):
    return [step.pass_name for step in response.trace]


@pytest.mark.parametrize(
    "pipeline",
    [
        "func.func(cse),auto",
        "builtin.module(func.func(cse), auto)",
        ["func.func(cse)", "auto"],
        ["func.func(cse)", {"name": "auto"}],
        "--pass-pipeline='builtin.module(func.func(cse))' --auto --verify-each",
    ],
    ids=str,
)
def test_auto_ends_a_pipeline_in_every_form(pipeline):
    assert lower(SUM, pipeline).pipeline == lower(SUM).pipeline.replace("(", "(func.func(cse),", 1)


def test_after_each_phase_nothing_that_it_forbids_is_left():
    runner = Runner(_parsed(MIXED), Context())
    for number, phase in enumerate(phases.PHASES):
        for step in steps_for([phase], runner):
            runner.run(step)
        assert not [op for op in runner.survey.ops for done in phases.PHASES[: number + 1] if done.forbids(op)]
    assert {op.dialect for op in runner.survey.ops} == {"builtin", "llvm"}


def test_the_manual_lists_every_phase():
    manual = (Path(__file__).parents[3] / "docs" / "passes.md").read_text()
    assert [phase.name for phase in phases.PHASES if f"\n| {phase.name} |" not in manual] == []


def test_auto_finishes_whatever_is_left_and_its_pipeline_replays():
    chance = random.Random(2)
    for number in range(24):
        width = "{index-bitwidth=32}" * (number % 2)
        passes = [name + width * name.endswith("-llvm") for name in chance.sample(EXPLICIT.split(","), 4)]
        execute = {"args": [[1, 2, 3], 3], "checks": number % 3 == 0} if number < 7 else None
        first = lower(MIXED, [*passes, "auto"], execute=execute, verify_each=False)
        again = lower(MIXED, first.pipeline, execute=execute, verify_each=False)
        assert (again.pipeline, again.llvm_ir) == (first.pipeline, first.llvm_ir)
        assert execute is None or first.execution.results == [7], passes


@pytest.mark.parametrize("conversion", ["convert-func-to-llvm", "finalize-memref-to-llvm", "convert-arith-to-llvm"])
def test_the_index_width_of_partly_converted_input_is_kept(conversion):
    partly = transform(SUM, f"lower-affine,convert-scf-to-cf,{conversion}{{index-bitwidth=32}}")
    assert "@main(ptr %0, ptr %1, i32 %2" in lower(partly).llvm_ir


def test_checks_come_first_and_auto_lowers_those_that_a_pipeline_inserts():
    execute = {"args": [[1], 2], "checks": True}
    response = respond(MIXED, pipeline="convert-linalg-to-loops,auto", execute=execute, emit=["trace"])
    assert (_names(response)[0], response.diagnostics[0].code) == ("insert-checks", "out_of_bounds")
    assert run(SUM, SQUARES, pipeline="insert-checks,auto").results == [10]


@pytest.mark.parametrize(
    "pipeline", ["auto", "cse,auto", f"cse,expand-realloc,convert-linalg-to-loops,{EXPLICIT[15:]}"]
)
def test_checks_wait_for_the_phases_that_make_buffers(pipeline, monkeypatch):
    monkeypatch.setattr(phases, "TO_BUFFERS", (phases.Phase("early", "expand-realloc"),))
    fields = {"execute": {"args": [[1, 2, 3], 3], "checks": True}, "emit": ["trace", "llvm_ir"]}
    first = lower(MIXED, pipeline, **fields)
    assert _names(first).index("insert-checks") == _names(first).index("expand-realloc") + 1
    again = lower(MIXED, first.pipeline, **fields)
    assert (again.pipeline, again.llvm_ir) == (first.pipeline, first.llvm_ir)


def test_a_survey_finds_types_in_declarations_globals_and_elements():
    survey = Survey(_parsed("func.func private @f(tensor<2xcomplex<f32>>)\nmemref.global @g : memref<3xi8>"))
    found = [[each.text for each in survey.types_of(kind)] for kind in (TensorType, ComplexType, MemRefType)]
    assert found == [["tensor<2xcomplex<f32>>"], ["complex<f32>"], ["memref<3xi8>"]]
