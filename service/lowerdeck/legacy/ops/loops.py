"""Loops: scf.parallel had an op for each reduction, and the generic forms had no operand groups."""

from __future__ import annotations

from lowerdeck.dialects import scf
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, form, repairs


@form("scf.reduce", "scf.reduce(%v) : T {...}", "scf.reduce(%v : T, ...) {...}, ... as the terminator")
def _reduce(parser: LegacyParser, loc: Location) -> Operation:
    parser.expect("(")
    value = parser.operand()
    parser.expect(")")
    type = parser.colon_type() if parser.token == ":" else None
    parser.commit()
    region = parser.region()
    return scf.ReduceOp(loc, [parser.resolve(value, type or parser.colon_type())], regions=[region])


def _defined_in(op: Operation) -> list[Value]:
    blocks = [block for inner in op.walk() for region in inner.regions for block in region.blocks]
    return [value for block in blocks for value in (*block.args, *(v for each in block.ops for v in each.results))]


@repairs("scf.parallel")
def _one_terminator(op: Operation, mender: Mender) -> None:
    if len(op.regions) != 1 or op.regions[0].is_empty:
        return
    block = op.regions[0].entry
    ops = block.ops
    ends: list[Operation] = [each for each in ops if isinstance(each, scf.ReduceOp)]
    if ends and not mender.parser.findings:
        return
    if isinstance(block.last, scf.YieldOp) and not block.last.operands:
        mender.note("scf.yield in scf.parallel", "scf.reduce")
        ends.append(block.last)
    elif not ends or ends == ops[-1:]:
        return
    # The regions move to the end of the block, where their value names could clash.
    in_scope = {value.name.partition("#")[0] for each in ops for value in each.results if value.name}
    for value in (value for end in ends for value in _defined_in(end)):
        if value.name and value.name.partition("#")[0] in in_scope:
            for sibling in value.op.results if value.op else (value,):
                sibling.name = None
    values = [value for end in ends for value in end.operands]
    block.insert(scf.ReduceOp(ends[0].loc, values, regions=[region.take() for end in ends for region in end.regions]))
    for end in ends:
        end.erase()


@repairs("scf.parallel", only_in_old_files=True)
def _unsegmented_parallel(op: Operation, mender: Mender) -> None:
    if not op.segments:
        op.segments = (*[(len(op.operands) - len(op.results)) // 3] * 3, len(op.results))


@repairs("affine.for", only_in_old_files=True)
def _unsegmented_for(op: Operation, mender: Mender) -> None:
    lower, upper = op.attrs.get("lowerBoundMap"), op.attrs.get("upperBoundMap")
    if not op.segments and isinstance(lower, AffineMap) and isinstance(upper, AffineMap):
        op.segments = (lower.inputs, upper.inputs, len(op.operands) - lower.inputs - upper.inputs)
