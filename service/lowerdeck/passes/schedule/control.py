"""The steps that run other steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lowerdeck.dialects.transform import control
from lowerdeck.dialects.transform.types import Payload
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.operation import Block, Operation
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import Failure, State
from lowerdeck.passes.schedule.steps import Outcome, step


def inner_first(root: Operation) -> Iterator[Operation]:
    """`root` and the ops inside it, each after those that it holds."""
    for child in root.children():
        yield from inner_first(child) if child.regions else (child,)
    yield root


def _body(op: Operation, name: SymbolRefAttr, state: State) -> Block:
    sequence = control.sequence_named(op, name, state.sequences)
    if sequence.body.is_empty:
        raise state.error(f"runs {name}, which is only declared", hint="give it a body in this module")
    return sequence.body.entry


@step(control.SequenceOp)
def _sequence(op: control.SequenceOp, state: State) -> Outcome:
    arguments = [state.items(operand) for operand in op.operands]
    return state.run_block(op.body.entry, arguments, suppress=op.failure_propagation_mode == "suppress")


@step(control.IncludeOp)
def _include(op: control.IncludeOp, state: State) -> Outcome:
    arguments = [state.items(operand) for operand in op.operands]
    callee = control.sequence_named(op, op.target, state.sequences)
    state.consume([handle for position, handle in enumerate(op.operands) if callee.consumes_argument(position)], op)
    return state.run_block(_body(op, op.target, state), arguments, suppress=op.failure_propagation_mode == "suppress")


@step(control.ForeachOp)
def _foreach(op: control.ForeachOp, state: State) -> Outcome:
    lists = [state.items(target) for target in op.targets]
    if not op.with_zip_shortest and len(lengths := {len(items) for items in lists}) > 1:
        raise Refusal(f"its operands have from {min(lengths)} to {max(lengths)} items, without with_zip_shortest")
    with state.holding(lists + [[] for _ in op.results]) as held:
        pending, results = held[: len(lists)], held[len(lists) :]
        while pending and all(pending):
            _extend(results, state.run_block(op.body.entry, [[items.pop(0)] for items in pending]))
    return results


def _extend(lists: Sequence[list[Payload]], more: Sequence[Sequence[Payload]]) -> None:
    for items, added in zip(lists, more, strict=True):
        items += added


@step(control.AlternativesOp)
def _alternatives(op: control.AlternativesOp, state: State) -> Outcome:
    originals = [state.root] if op.scope is None else state.ops(op.scope)
    for original in originals:
        if original in op.ancestors() or not original.is_isolated or original.parent is None:
            raise state.error("needs a scope that is isolated from above and does not hold the schedule", original)
    notes = []
    for region in op.alternatives:
        copies = [Cloner().op(original) for original in originals]
        for original, copy in zip(originals, copies, strict=True):
            _swap(original, copy)
        try:
            results = state.run_block(region.entry, [copies])
        except Failure as failure:
            notes.append(Note(failure.error.diagnostic.message, failure.error.diagnostic.loc))
            for original, copy in zip(originals, copies, strict=True):
                if copy.parent is None:
                    raise state.error("cannot undo an alternative that replaced its scope", original) from None
                _swap(copy, original)
                copy.erase()
        else:
            for original in originals:
                original.erase()
            return results
    raise Refusal("all its alternatives failed", notes=notes)


def _swap(placed: Operation, other: Operation) -> None:
    assert placed.parent is not None
    placed.parent.insert(other, placed)
    for old, new in zip(placed.results, other.results, strict=True):
        old.replace_uses(new)
    placed.detach()


def _match(matcher: Block, arguments: Sequence[Sequence[Payload]], state: State) -> list[list[Payload]] | None:
    try:
        return state.run_block(matcher, arguments)
    except (Failure, Refusal):
        return None


@step(control.CollectMatchingOp)
def _collect_matching(op: control.CollectMatchingOp, state: State) -> Outcome:
    matcher = _body(op, op.matcher, state)
    results: list[list[Payload]] = [[] for _ in op.results]
    for candidate in [inner for root in state.ops(op.root) for inner in inner_first(root)]:
        if (found := _match(matcher, [[candidate]], state)) is not None:
            _require_single(found, "its matcher")
            _extend(results, found)
    return results


def _require_single(lists: Sequence[Sequence[Payload]], source: str) -> None:
    for items in lists:
        if len(items) != 1:
            raise Refusal(f"{source} yields {count(len(items), 'item')} for a result, where one is due")


@step(control.ForeachMatchOp)
def _foreach_match(op: control.ForeachMatchOp, state: State) -> Outcome:
    rules = [[_body(op, name, state) for name in names] for names in zip(op.matchers, op.actions, strict=True)]
    roots = state.ops(op.root)
    candidates = [each for root in roots for each in inner_first(root) if op.restrict_root or each is not root]
    forwarded = [state.items(handle) for handle in op.forwarded_inputs]
    state.consume([op.root], op)
    with state.holding([[*roots], *([] for _ in op.forwarded_outputs)]) as results:
        for candidate in candidates:
            for matcher, action in rules if state.is_alive(candidate) else ():
                if (found := _match(matcher, [[candidate], *forwarded], state)) is not None:
                    yielded = state.run_block(action, found)
                    if not op.flatten_results:
                        _require_single(yielded, "an action, without flatten_results,")
                    _extend(results[1:], yielded)
                    break
    return results
