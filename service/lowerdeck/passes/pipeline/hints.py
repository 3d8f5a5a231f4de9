"""Explains a pipeline that does not reach LLVM: which op is left, and which passes to add where."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.translate import is_translatable
from lowerdeck.dialects import gpu
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.dialects.tensor.base import has_tensors
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import spell_types
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize
from lowerdeck.passes.conversion.to_llvm.openmp import is_converted
from lowerdeck.passes.pipeline import phases
from lowerdeck.passes.pipeline.auto import fitted
from lowerdeck.passes.pipeline.options import spell_pass
from lowerdeck.passes.pipeline.parsing import Pipeline, Step
from lowerdeck.passes.pipeline.running import Runner

Marked = list[tuple[Step, bool]]  # the steps of a corrected pipeline, each with whether it is new


def leftovers(module: Operation) -> list[Operation]:
    return [op for op in module.walk() if not (is_translatable(op) or is_converted(op))]


def not_lowered(module: Operation, pipeline: Pipeline, restart: Callable[[], Runner]) -> CompileError:
    """`restart` gives a runner for the module as it was submitted: the missing passes are found by running them."""
    left = leftovers(module)
    if not left:
        return _unconverted_type(module)
    if pipeline.ends_in_auto:
        return _beyond_help(_culprit(_earliest(left)))
    runner = restart()
    marked: Marked = []
    with contextlib.suppress(CompileError):  # the user meets this error next, once the passes are there
        _mend(pipeline.steps, runner, marked)
        if remaining := leftovers(runner.module):
            return _beyond_help(_culprit(_earliest(remaining)))
    marked += [(step, False) for step in pipeline.steps[sum(not is_new for _, is_new in marked) :]]
    return _with_remedy(_culprit(left), left, pipeline, marked)


def _mend(written: Sequence[Step], runner: Runner, marked: Marked) -> None:
    """Runs the written steps, and ahead of each the passes of earlier phases that are needed and do not come later."""
    remedies = [step for phase in phases.PHASES for step in phase.hinted_steps]
    ranks = {step.action.name: rank for rank, step in reversed(list(enumerate(remedies)))}
    for number in range(len(written) + 1):
        later = written[number:]
        if not later or later[0].action.name in ranks:
            due = min((ranks.get(step.action.name, len(remedies)) for step in later), default=len(remedies))
            _add_remedies(remedies[:due], later, runner, marked)
        if later:
            marked.append((later[0], False))
            runner.run(later[0])


def _add_remedies(remedies: Sequence[Step], later: Sequence[Step], runner: Runner, marked: Marked) -> None:
    survey = None
    for remedy in remedies:
        survey = survey or Survey(runner.module, _neglected(runner.module, later))
        if (action := remedy.action.planned_for(survey, runner.context)) is not None:
            marked.append((fitted(Step(action, remedy.path), runner, [step.action for step in later]), True))
            runner.run(marked[-1][0])
            survey = None


def _neglected(module: Operation, later: Sequence[Step]) -> list[Operation]:
    """The ops that are left, and that none of the later steps lowers."""
    on_host: set[type[Operation]] = set()
    on_device: set[type[Operation]] = set()
    for step in later:
        (on_device if gpu.ModuleOp.name in (step.action.anchor, *step.path) else on_host).update(step.action.lowers())
    on_host.discard(gpu.ModuleOp)  # what is inside it must be lowered first
    keeps_tensors = not any(isinstance(step.action, OneShotBufferize) for step in later)
    return [
        op
        for op in leftovers(module)
        if type(op) not in (on_device if op.enclosing(gpu.ModuleOp) else on_host) or (keeps_tensors and has_tensors(op))
    ]


def _earliest(ops: Sequence[Operation]) -> Sequence[Operation]:
    """The leftover ops to report: those that no phase lowers, else those of the first incomplete phase."""
    unknown = [op for op in ops if not any(phase.forbids(op) for phase in phases.PHASES)]
    return unknown or next(found for phase in phases.PHASES if (found := [op for op in ops if phase.forbids(op)]))


def _culprit(ops: Sequence[Operation]) -> Operation:
    """The op to blame. A cast is only a symptom, and a terminator says less than the loop around it."""
    return min(ops, key=lambda op: (isinstance(op, CastOp), op.is_terminator, op.is_symbol_table, op.loc.token))


def _with_remedy(culprit: Operation, left: Sequence[Operation], pipeline: Pipeline, marked: Marked) -> CompileError:
    if isinstance(culprit, CastOp):
        message = "the conversions left casts between them, the first of them for this op"
    else:
        others = sorted({op.full_name for op in left if not isinstance(op, CastOp)} - {culprit.full_name})
        also = f" (also left: {', '.join(others[:6])}{', ...' * (len(others) > 6)})" if others else ""
        message = f"'{culprit.full_name}' was not lowered to LLVM{also}"
    advice = []
    runs = [(is_new, [step for step, _ in run]) for is_new, run in groupby(marked, lambda pair: pair[1])]
    for number, (is_new, steps) in enumerate(runs):
        if is_new:
            place = f"before {_nested_name(runs[number + 1][1][0])}" if number + 1 < len(runs) else "at the end"
            advice.append(f"{','.join(map(_nested_name, steps))} {place}")
    hint = f"add {', and '.join(advice)}; or end the pipeline with 'auto'"
    error = CompileError("not_lowered", message, culprit.loc, hint=hint)
    suggested = Pipeline([step for step, _ in marked], pipeline.flags).text
    error.diagnostic = replace(error.diagnostic, suggested_pipeline=suggested)
    return error


def _nested_name(step: Step) -> str:
    """Bufferization reaches LLVM only with its options."""
    name = spell_pass(step.action) if isinstance(step.action, OneShotBufferize) else step.action.name
    return "".join(f"{anchor}(" for anchor in step.path) + name + ")" * len(step.path)


def _beyond_help(op: Operation) -> CompileError:
    if isinstance(op, CastOp):
        types = f"from ({spell_types(op.operand_types)[:200]}) to ({spell_types(op.result_types)[:200]})"
        widths = "give every conversion the same index-bitwidth"
        hint = f"{widths}; a builtin.unrealized_conversion_cast of your own must be between types that lower alike"
        return CompileError("not_lowered", f"a cast {types} is left, and nothing cancels it", op.loc, hint=hint)
    if op.parent_op is not None and op.parent_op.is_symbol_table and not op.is_symbol and op.is_registered:
        return op.error("is outside any function, so it cannot be translated", code="not_lowered", hint="put it in one")
    if isinstance(op, gpu.DeviceOp) and op.enclosing(gpu.ModuleOp) is None:
        hint = "put it in the region of a gpu.launch, or in a function that only kernels call"
        return op.error("is in the host's code", code="not_lowered", hint=hint)
    hint = "no pass here lowers it: rewrite it with other ops, or use only emit 'mlir'"
    return op.error("was not lowered to LLVM", code="not_lowered", hint=hint)


def _unconverted_type(module: Operation) -> CompileError:
    for op in module.walk():
        for value in (*op.operands, *op.results):
            if not VALUE.accepts(value.type):
                return op.error(f"has the type {value.type}, which LLVM does not have", code="not_lowered")
    return CompileError("not_lowered", "an attribute names a type that LLVM does not have", module.loc)
