"""What the loops and conditionals of every structured dialect share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lowerdeck.dialects.llvm.loop_annotations import LoopAnnotationAttr
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import Body
from lowerdeck.ir.interfaces import LoopLike, RegionBranch
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Attrs, Operation, Region, Value, types_of
from lowerdeck.ir.slips import WrongYield
from lowerdeck.ir.types import INDEX, spell_types
from lowerdeck.syntax.formats import ensure_terminator
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, OperandRef, Parser
from lowerdeck.syntax.printer import Printer


class Loop(Op, LoopLike):
    @property
    def llvm_hints(self) -> Attrs:
        """The attributes, such as a loop annotation, that belong on the branch back to the loop's start."""
        attrs = self.attrs.items()
        return {key: attr for key, attr in attrs if key.startswith("llvm.") or isinstance(attr, LoopAnnotationAttr)}


class IfLike(Op, RegionBranch):
    """An op that runs one of two regions. The second may have no block when there are no results."""

    then_region = Body("one")
    else_region = Body("at most one")

    def is_speculatable_itself(self) -> bool:
        return True

    def verify(self) -> None:
        if any(block.args for region in self.regions for block in region.blocks):
            raise self.error("takes no block arguments")
        if self.results and self.else_region.is_empty:
            raise self.error("has results, so it needs an else region that yields them too")

    def print_branches(self, printer: Printer) -> str:
        arrow = f" -> ({spell_types(self.result_types)})" if self.results else ""
        blocks = [printer.region(region, elide_terminator=True) for region in self.regions if not region.is_empty]
        return f"{arrow} {' else '.join(blocks)}"


def parse_branches(parser: Parser, loc: Location, terminator: str) -> tuple[Region, Region]:
    """`{ ... }`, with or without `else { ... }`."""
    then_region = parse_body(parser, loc, terminator)
    return then_region, parse_body(parser, loc, terminator) if parser.accept("else") else Region()


def parse_body(parser: Parser, loc: Location, terminator: str, arguments: Sequence[Argument] = ()) -> Region:
    """A region whose terminator may be left out."""
    region = parser.region(arguments)
    ensure_terminator(region, terminator, loc)
    return region


def parse_carried(parser: Parser, loc: Location, keyword: str) -> tuple[list[Argument], list[Value]]:
    """Parses an optional `keyword(%a = %x) -> (f32)`: the body's arguments and their initial values."""
    if not parser.accept(keyword):
        return [], []
    names, refs = parser.assignments()
    parser.expect("->", "and the types of the carried values")
    types = parser.result_types()
    if len(types) != len(names):
        raise parser.error(
            f"the loop carries {count(len(names), 'value')}, but lists {count(len(types), 'type')}", loc.token
        )
    return list(map(Argument, names, types)), parser.resolve_all(refs, types, loc)


def print_carried(printer: Printer, keyword: str, arguments: Sequence[Value], inits: Sequence[Value]) -> str:
    if not inits:
        return ""
    return f" {keyword}{printer.assignments(arguments, inits)} -> ({spell_types(types_of(inits))})"


def index_arguments(names: Iterable[OperandRef]) -> list[Argument]:
    return [Argument(name, INDEX) for name in names]


def verify_body_arguments(loop: Operation, expected: Sequence[Type]) -> None:
    taken = loop.regions[0].entry.arg_types
    if taken != tuple(expected):
        raise loop.error(f"needs a body that takes ({spell_types(expected)}), not ({spell_types(taken)})")


def verify_carried(loop: Operation, inits: Sequence[Value]) -> None:
    if types_of(inits) != loop.result_types:
        given, results = spell_types(types_of(inits)), spell_types(loop.result_types)
        raise loop.error(f"starts from ({given}), but its results are ({results})")


def verify_yielded(op: Operation, terminator: Operation, values: Sequence[Value], expected: Sequence[Type]) -> None:
    if types_of(values) != tuple(expected):
        message = f"needs ({spell_types(expected)}) from {terminator.name}, but gets ({spell_types(types_of(values))})"
        notes = [Note("the region ends here", terminator.loc)]
        raise op.error(message, notes=notes, slip=WrongYield(terminator, values, expected))


def trip_count(lower: int | None, upper: int | None, step: int | None) -> int | None:
    if lower is None or upper is None:
        return None
    if lower >= upper:
        return 0
    return None if step is None or step <= 0 else -((lower - upper) // step)


def total_trip_count(counts: Iterable[int | None]) -> int | None:
    """The trip count of a nest; None if unknown, or beyond 64 bits, which keeps the product cheap."""
    known = list(counts)
    if 0 in known:
        return 0
    factors = [trips for trips in known if trips is not None and trips > 1]
    return None if None in known or len(factors) > 64 else math.prod(factors)
