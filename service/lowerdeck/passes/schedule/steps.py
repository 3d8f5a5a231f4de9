"""The tables that say what each op of a schedule does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lowerdeck.dialects.transform.base import PatternSetOp, TransformOp
from lowerdeck.dialects.transform.types import Payload
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Pass
from lowerdeck.passes.refusal import Refusal
from lowerdeck.rewrite.greedy import GreedyPatterns

if TYPE_CHECKING:
    from lowerdeck.passes.schedule.state import State

# For each result of a step's op, its items, or just one. None if the op has no results.
Outcome = Sequence[Payload | Sequence[Payload]] | None
Step = Callable[[Any, "State"], Outcome]
StepT = TypeVar("StepT", bound=Step)
EachT = TypeVar("EachT", bound=Callable[[Any, Operation, "State"], Outcome])
# Patterns join those of the other sets. A pass takes turns with them.
PatternSet = GreedyPatterns | Pass
PatternSetT = TypeVar("PatternSetT", bound=Callable[[Any], PatternSet])

STEPS: dict[type[Operation], Step] = {}
PATTERN_SETS: dict[type[Operation], Callable[[Any], PatternSet]] = {}


def step(*definitions: type[TransformOp]) -> Callable[[StepT], StepT]:
    """Registers `function(op, state)`."""

    def register(function: StepT) -> StepT:
        STEPS.update(dict.fromkeys(definitions, function))
        return function

    return register


def step_on_each(*definitions: type[TransformOp]) -> Callable[[EachT], EachT]:
    """Registers `function(op, target, state)`, to be called for each payload op of the op's first operand."""

    def register(function: EachT) -> EachT:
        step(*definitions)(lambda op, state: for_each(op, state, lambda target: function(op, target, state)))
        return function

    return register


def for_each(op: Operation, state: State, function: Callable[[Operation], Outcome]) -> list[list[Payload]]:
    """Joins the outcomes for the payload ops of the first operand. A refusal is raised once all have had their turn."""
    joined: list[list[Payload]] = [[] for _ in op.results]
    refusals = []
    for target in state.ops(op.operands[0]):
        if not state.is_alive(target):  # the step has erased it along with an earlier one
            continue
        try:
            for items, more in zip(joined, as_lists(function(target)), strict=True):
                items += more
        except Refusal as refusal:
            refusals.append(Refusal(refusal.reason, [*shown(target), *refusal.notes]))
    if refusals:
        raise refusals[0]
    return joined


def shown(payload: Operation | None) -> list[Note]:
    return [] if payload is None else [Note(f"the payload op '{payload.full_name}' is here", payload.loc)]


def as_lists(outcome: Outcome) -> list[list[Payload]]:
    return [list(items) if isinstance(items, Sequence) else [items] for items in outcome or ()]


def pattern_set(definition: type[PatternSetOp]) -> Callable[[PatternSetT], PatternSetT]:
    """Registers `function(op)`, which gives the patterns that the op names."""

    def register(function: PatternSetT) -> PatternSetT:
        PATTERN_SETS[definition] = function
        return function

    return register


def fixed_pattern_set(definition: type[PatternSetOp], patterns: PatternSet) -> None:
    """For an op that has no options."""
    PATTERN_SETS[definition] = lambda _: patterns
