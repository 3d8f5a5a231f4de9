"""Explains a pipeline that stops short of LLVM: which op is left, and which passes to add where."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from lowerdeck.codegen.translate import is_translatable
from lowerdeck.dialects import gpu
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import spell_types
from lowerdeck.passes.base import Context
from lowerdeck.passes.gpu.conversion import DeviceConversion
from lowerdeck.passes.pipeline.auto import ops_named, path_to, steps_of, with_index_width
from lowerdeck.passes.pipeline.parsing import Pipeline, Step
from lowerdeck.passes.pipeline.running import run_step

# The passes that a hint may name, in an order that always works.
REMEDIES = (
    "convert-linalg-to-loops,expand-realloc,lower-affine,gpu-kernel-outlining,"
    "convert-spirv-launches,convert-scf-to-cf,convert-spirv-to-llvm,"
    "gpu.module(convert-gpu-to-nvvm),gpu.module(convert-gpu-to-rocdl),gpu-to-llvm,"
    "convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,"
    "finalize-memref-to-llvm,convert-func-to-llvm,convert-arith-to-llvm,convert-index-to-llvm,convert-cf-to-llvm,"
    "convert-ub-to-llvm,convert-to-llvm,reconcile-unrealized-casts,gpu-module-to-binary"
)

Need = tuple[Step, set[type[Operation]]]  # a pass, and the ops that it is needed for


def leftovers(module: Operation) -> list[Operation]:
    return [op for op in module.walk() if not is_translatable(op)]


def not_lowered(module: Operation, pipeline: Pipeline, context: Context) -> CompileError:
    """Finds the passes by trying them, which uses the module up."""
    left = leftovers(module)
    if not left:
        return _unconverted_type(module)
    widths = [width for step in pipeline.steps if (width := getattr(step.action, "index_bitwidth", 0))]
    needs: list[Need] = []
    with contextlib.suppress(CompileError):  # the user meets this one next, once the passes are there
        remaining = left
        for step in with_index_width(steps_of(REMEDIES), widths[0] if widths else 0):
            if need := _need(step, module, remaining):
                needs.append(need)
                run_step(need[0], module, context)
                remaining = leftovers(module)
        if remaining:
            return _beyond_help(_culprit(remaining))
    return _with_remedy(_culprit(left), left, pipeline, needs)


def _need(step: Step, module: Operation, left: Sequence[Operation]) -> Need | None:
    """A pass on device code is needed only for the ops in its reach."""
    if isinstance(step.action, DeviceConversion):
        modules = {op for op in left if isinstance(op, gpu.ModuleOp) and step.action.accepts(op)}
        inner = {type(op) for op in left if op.enclosing(gpu.ModuleOp) in modules and not isinstance(op, CastOp)}
        wanted = inner.intersection(step.action.lowers())
        return (step._replace(path=path_to(module, step.path)), wanted) if wanted else None
    present = set(map(type, left))
    action = step.action.planned_for(module, present)
    return None if action is None else (Step(action), present.intersection(action.lowers()))


def _culprit(ops: Sequence[Operation]) -> Operation:
    """A cast is only a symptom, and an op that encloses nothing says less than the loop around it."""
    return min(ops, key=lambda op: (isinstance(op, CastOp), op.is_terminator, op.is_symbol_table, op.loc.token))


def _with_remedy(culprit: Operation, left: Sequence[Operation], pipeline: Pipeline, needs: list[Need]) -> CompileError:
    if isinstance(culprit, CastOp):
        message = "the conversions left casts between them, the first of them for this op"
    else:
        others = sorted({op.full_name for op in left if not isinstance(op, CastOp)} - {culprit.full_name})
        also = f" (also left: {', '.join(others[:6])}{', ...' * (len(others) > 6)})" if others else ""
        message = f"'{culprit.full_name}' was not lowered to LLVM{also}"
    marked = _insert_remedies(pipeline.steps, needs)
    advice = []
    runs = [(is_new, [step for step, _ in run]) for is_new, run in groupby(marked, lambda pair: pair[1])]
    for number, (is_new, steps) in enumerate(runs):
        if is_new:
            place = f"before {_nested_name(runs[number + 1][1][0])}" if number + 1 < len(runs) else "at the end"
            advice.append(f"{','.join(map(_nested_name, steps))} {place}")
    hint = f"add {', and '.join(advice)}; or use the pipeline 'auto'"
    error = CompileError("not_lowered", message, culprit.loc, hint=hint)
    suggested = Pipeline([step for step, _ in marked], pipeline.flags).text
    error.diagnostic = replace(error.diagnostic, suggested_pipeline=suggested)
    return error


def _nested_name(step: Step) -> str:
    return "".join(f"{anchor}(" for anchor in step.path) + step.action.name + ")" * len(step.path)


def _insert_remedies(written: Sequence[Step], needs: Sequence[Need]) -> list[tuple[Step, bool]]:
    """The steps of the mended pipeline, each with whether it is new."""
    ranks = {step.action.name: rank for rank, step in enumerate(steps_of(REMEDIES))}
    steps = [(step, False) for step in written]
    for remedy, ops in needs:
        makers = [i for i, (step, _) in enumerate(steps) if not ops.isdisjoint(ops_named(step.action.introduces))]
        start = makers[-1] + 1 if makers else 0
        later = [step for step, _ in steps[start:]]
        if any(step.path in ((), remedy.path) and ops.issubset(step.action.lowers()) for step in later):
            continue
        rank = ranks[remedy.action.name]
        offset = next((i for i, step in enumerate(later) if ranks.get(step.action.name, -1) > rank), len(later))
        steps.insert(start + offset, (remedy, True))
    return steps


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
    hint = "no pass here lowers it: rewrite it with other ops, or ask only for 'mlir'"
    return op.error("was not lowered to LLVM", code="not_lowered", hint=hint)


def _unconverted_type(module: Operation) -> CompileError:
    for op in module.walk():
        for value in (*op.operands, *op.results):
            if not VALUE.accepts(value.type):
                return op.error(f"has the type {value.type}, which LLVM does not have", code="not_lowered")
    return CompileError("not_lowered", "an attribute names a type that LLVM does not have", module.loc)
