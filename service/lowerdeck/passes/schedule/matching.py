"""The steps of the predicates that matchers are made of."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.structured import PARALLEL, REDUCTION
from lowerdeck.dialects.mixed import DYNAMIC
from lowerdeck.dialects.transform import matching
from lowerdeck.dialects.transform.types import OP_HANDLE, PARAM, Payload
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import I64, FloatType, IntegerType, ShapedType
from lowerdeck.passes.linalg.shaped import loop_ranges
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.handles import positions
from lowerdeck.passes.schedule.state import Failure, State, expect
from lowerdeck.passes.schedule.steps import Outcome, step


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def _numbers(values: Iterable[int]) -> list[Payload]:
    return [IntegerAttr(value, I64) for value in values]


def _subject(op: Operation, state: State) -> linalg.Structured:
    return expect(state.only(op.operands[0]), linalg.Structured, "linalg ops that have a body")


@step(matching.MatchEmptyOp)
def _empty(op: matching.MatchEmptyOp, state: State) -> None:
    _require(not state.ops(op.target), "the handle is not empty")


@step(matching.MatchNameOp)
def _name(op: matching.MatchNameOp, state: State) -> None:
    name = state.only(op.target).full_name
    _require(name in op.op_names, f"the op is '{name}'")


@step(matching.MatchParamCmpIOp)
def _compare(op: matching.MatchParamCmpIOp, state: State) -> None:
    params, references = state.params(op.param), state.params(op.reference)
    _require(len(params) == len(references), f"it compares {len(params)} items with {len(references)}")
    for lhs, rhs in zip(params, references, strict=True):
        if not (isinstance(lhs, IntegerAttr) and isinstance(rhs, IntegerAttr)):
            raise state.error(f"compares integers, not {lhs} and {rhs}")
        _require(
            getattr(operator, op.predicate)(lhs.value, rhs.value), f"{lhs.value} {op.predicate} {rhs.value} is false"
        )


@step(matching.MatchStructuredOp)
def _structured(op: matching.MatchStructuredOp, state: State) -> Outcome:
    try:
        return state.run_block(op.body.entry, [[_subject(op, state)]])
    except (Refusal, Failure):
        if op.failure_propagation_mode != "suppress":
            raise
        return [[] for _ in op.results]


def _before_casts(value: Value) -> Value:
    while value.op is not None and len(value.op.operands) == 1 and value.op.effects is Effect.NONE:
        value = value.op.operands[0]
    return value


def _is_contraction(op: linalg.Structured, product: str, sum: str) -> bool:
    block = op.body.entry
    if len(block.args) != 3 or op.input_count != 2:
        return False
    total = _before_casts(block.terminator.operands[0]).op
    if total is None or total.name != sum or len(total.operands) != 2:
        return False
    terms = [term.op for term in map(_before_casts, total.operands) if term is not block.args[2]]
    if len(terms) != 1 or terms[0] is None or terms[0].name != product:
        return False
    return set(map(_before_casts, terms[0].operands)) == set(block.args[:2])


@step(matching.MatchBodyOp)
def _body(op: matching.MatchBodyOp, state: State) -> None:
    target = _subject(op, state)
    block, maps = target.body.entry, target.maps()
    if (position := op.reduction_position) is not None:
        _require(0 <= position < len(target.outs) and reduction_of(target, position), "the body is no reduction")
    elif op.contraction is not None:
        _require(_is_contraction(target, *op.contraction), "the body is not that contraction")
    elif op.passthrough:
        _require(list(block.terminator.operands) == block.args[: target.input_count], "the body does not just copy")
    else:
        is_plain = all(map.is_projected_permutation for map in maps) and REDUCTION not in target.iterators()
        _require(is_plain and all(map.is_permutation for map in maps[target.input_count :]), "it is not elementwise")


@step(matching.MatchRankOp)
def _rank(op: matching.MatchRankOp, state: State) -> Outcome:
    return _numbers([len(_subject(op, state).iterators())])


@step(matching.MatchNumInputsOp, matching.MatchNumInitsOp)
def _num_operands(op: Operation, state: State) -> Outcome:
    target = _subject(op, state)
    return _numbers([len(target.ins if isinstance(op, matching.MatchNumInputsOp) else target.outs)])


@step(matching.MatchBitwidthOp)
def _bitwidth(op: matching.MatchBitwidthOp, state: State) -> Outcome:
    types = [each.type.element if isinstance(each.type, ShapedType) else each.type for each in state.values(op.target)]
    if len(types) != 1 or not isinstance(types[0], IntegerType | FloatType):
        raise Refusal("it needs one value, of integers or floats")
    return _numbers([types[0].width])


@step(matching.MatchContractionDimsOp)
def _contraction_dims(op: matching.MatchContractionDimsOp, state: State) -> Outcome:
    target = _subject(op, state)
    _require((len(target.ins), len(target.outs)) == (2, 1), "a contraction has two inputs and one output")
    lhs, rhs, out = ({loop for loop in map.result_dims if loop is not None} for map in target.maps())
    reduced = {loop for loop, kind in enumerate(target.iterators()) if kind == REDUCTION}
    groups = lhs & rhs & out - reduced, lhs & out - rhs - reduced, rhs & out - lhs - reduced, lhs & rhs & reduced
    return [_numbers(sorted(group)) for group in groups]


@step(matching.MatchDimOp)
def _dim(op: matching.MatchDimOp, state: State) -> Outcome:
    target = _subject(op, state)
    iterators, sizes = target.iterators(), [size.constant for size in loop_ranges(target)]
    loops = positions(op, len(iterators))
    for kind, is_wanted in ((PARALLEL, op.parallel), (REDUCTION, op.reduction)):
        _require(not is_wanted or all(iterators[loop] == kind for loop in loops), f"a loop is not a {kind} one")
    return [_numbers(DYNAMIC if (size := sizes[loop]) is None else size for loop in loops) for _ in op.results]


@step(matching.MatchInputOp, matching.MatchInitOp)
def _operands(op: matching.MatchOperandOp, state: State) -> Outcome:
    target = _subject(op, state)
    first, group = (0, target.ins) if isinstance(op, matching.MatchInputOp) else (target.input_count, target.outs)
    chosen = positions(op, len(group))
    values, maps = [group[each] for each in chosen], [target.maps()[first + each] for each in chosen]
    _require(not op.permutation or all(map.is_permutation for map in maps), "a map is no permutation")
    is_projected = all(map.is_projected_permutation for map in maps)
    _require(is_projected or not op.projected_permutation, "a map is no projected permutation")
    if op.found is None:
        return None
    if not OP_HANDLE.accepts(op.found.type):
        return [maps if PARAM.accepts(op.found.type) else values]
    _require(all(value.op for value in values), "no op defines one of the operands")
    return [[value.op for value in values if value.op]]


@step(matching.MatchResultOp)
def _result(op: matching.MatchResultOp, state: State) -> Outcome:
    results = _subject(op, state).results
    _require(-len(results) <= op.position < len(results), f"the op has no result number {op.position}")
    result = results[op.position]
    if not (op.any or op.single):
        return [result]
    _require(len(result.uses) == 1 if op.single else result.uses, f"the result has {len(result.uses)} users")
    return [next(iter(result.uses))]
