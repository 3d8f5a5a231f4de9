"""The steps that run patterns and passes."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.effects import is_trivially_dead
from lowerdeck.dialects.transform import patterns
from lowerdeck.dialects.transform.patterns import ParamOperandAttr
from lowerdeck.ir.attributes import UNIT, ArrayAttr, IntegerAttr, StringAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1
from lowerdeck.passes.base import Pass
from lowerdeck.passes.loops.licm import hoist_invariants
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import State, expect
from lowerdeck.passes.schedule.steps import PATTERN_SETS, Outcome, PatternSet, fixed_pattern_set, step_on_each
from lowerdeck.passes.transforms import canonicalize
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands
from lowerdeck.passes.transforms.cse import EliminateCommonSubexpressions
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

_MAX_ROUNDS = 10  # two sets may undo each other
_MAX_PASSES = 100  # that one name may stand for
_OWN_PASSES = ("transform-interpreter", "test-transform-dialect-erase-schedule")


fixed_pattern_set(patterns.CanonicalizationPatternsOp, canonicalize.Canonicalize())


def erase_unused(root: Operation) -> None:
    """Erases the trivially dead ops inside `root`, which need not be isolated."""
    for op in reversed(root.walk()[1:]):
        if op.parent is not None and is_trivially_dead(op):
            op.erase()


@step_on_each(patterns.ApplyPatternsOp)
def _apply_patterns(op: patterns.ApplyPatternsOp, target: Operation, state: State) -> None:
    sets = [PATTERN_SETS[type(each)](each) for each in op.children()]
    apply_pattern_sets(sets, target, state, cse=op.apply_cse, rounds=op.max_iterations)


def apply_pattern_sets(
    sets: Sequence[PatternSet], target: Operation, state: State, *, cse: bool = False, rounds: int = -1
) -> None:
    """The patterns go first. The passes, and cse, then take turns with them until the patterns find nothing more."""
    tables = [each for each in sets if isinstance(each, GreedyPatterns)]
    passes = [each for each in sets if isinstance(each, Pass)]
    if not target.is_isolated and canonicalize.Canonicalize() in passes:  # the pass assumes that it sees every use
        passes = [each for each in passes if each != canonicalize.Canonicalize()]
        tables.append(canonicalize.PATTERNS)
    passes += [EliminateCommonSubexpressions()] * cse
    joined = GreedyPatterns.joined(*tables)
    for done in range(_MAX_ROUNDS if rounds < 0 else min(rounds, _MAX_ROUNDS)):
        has_changed = GreedyRewriter(target, joined).run()
        erase_unused(target)
        hide_forbidden_operands(target)
        if done and not has_changed:
            return
        for action in passes:
            action.run(target, state.context)


@step_on_each(patterns.ApplyCseOp)
def _apply_cse(op: patterns.ApplyCseOp, target: Operation, state: State) -> None:
    EliminateCommonSubexpressions().run(target, state.context)


@step_on_each(patterns.ApplyDceOp)
def _apply_dce(op: patterns.ApplyDceOp, target: Operation, state: State) -> None:
    erase_unused(target)


@step_on_each(patterns.ApplyLicmOp)
def _apply_licm(op: patterns.ApplyLicmOp, target: Operation, state: State) -> None:
    hoist_invariants(expect(target, LoopLike, "loops"))  # type: ignore[type-abstract]


@step_on_each(patterns.ApplyRegisteredPassOp)
def _apply_registered_pass(op: patterns.ApplyRegisteredPassOp, target: Operation, state: State) -> Outcome:
    # The pipeline's modules import every pass, and so this module too.
    from lowerdeck.passes.pipeline.parsing import parse_pipeline
    from lowerdeck.passes.pipeline.running import run_step

    def spell(value: Attribute) -> str:
        if isinstance(value, ParamOperandAttr):
            return ",".join(map(spell, state.params(op.dynamic_options[value.index])))
        if isinstance(value, ArrayAttr):
            return ",".join(map(spell, value.items))
        if isinstance(value, IntegerAttr) and value.type is not I1:
            return str(value.value)
        return value.value if isinstance(value, StringAttr) else "true" if value is UNIT else value.short_text

    try:
        pipeline = parse_pipeline(
            [(op.pass_name, {key: spell(value) for key, value in op.options.entries})], _MAX_PASSES
        )
    except CompileError as error:
        raise state.error(f"failed: {error.diagnostic.message}", hint=error.diagnostic.hint) from None
    if pipeline.ends_in_auto or any(each.action.name in _OWN_PASSES for each in pipeline.steps):
        raise state.error(f"cannot run '{op.pass_name}'", hint="put it in the pipeline, after transform-interpreter")
    if not target.is_isolated:
        raise Refusal("a pass runs on an op that is isolated from above, such as a function or a module")
    state.context.warnings += pipeline.warnings
    for each in pipeline.steps:
        if each.action.needs_symbol_table and not target.is_symbol_table:
            raise Refusal(f"'{each.action.name}' runs on a module")
        run_step(each, target, state.context)
        state.context.ran.append(each.action)
    return [[now] if (now := state.current(target)) is not None else []]
