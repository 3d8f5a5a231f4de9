"""What every linalg op is: loops, a map from the loops to each operand's subscripts, and a body."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg.shapes import verify_static_shapes
from lowerdeck.dialects.loops import verify_body_arguments
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded, count
from lowerdeck.ir.fields import Body, Operands, Results
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Value, types_of
from lowerdeck.ir.types import MemRefType, TensorType, UnrankedMemRefType
from lowerdeck.syntax.kinds import AFFINE_MAP, ArrayOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

MAX_LOOPS = 64
PARALLEL, REDUCTION = "parallel", "reduction"
MAPS = ArrayOf(AFFINE_MAP)
MEMOIZED_MAPS = "linalg.memoized_indexing_maps"  # a cache that upstream's generic form shows


class Structured(Op):
    """Each trip reads one element of every operand, runs the body, and writes what it yields to the outputs.

    The operands are the inputs and then the outputs. An input that is not a memref is the same in every trip.
    """

    tensors = Results()  # read only so that they can be refused with advice
    body = Body("one", "linalg.yield")

    @property
    def input_count(self) -> int:
        return len(self.operands) - 1

    @property
    def ins(self) -> tuple[Value, ...]:
        return self.operands[: self.input_count]

    @property
    def outs(self) -> tuple[Value, ...]:
        return self.operands[self.input_count :]

    def effect_on(self, position: int) -> Effect:
        is_read = bool(self.body.entry.args[position].uses)
        read = Effect.READ if is_read and isinstance(self.operands[position].type, MemRefType) else Effect.NONE
        return read if position < self.input_count else read | Effect.WRITE

    def maps(self) -> Sequence[AffineMap]:
        """One for each operand."""
        raise NotImplementedError

    def iterators(self) -> Sequence[str]:
        """PARALLEL or REDUCTION for each loop, outermost first. Unless overridden, what the output lacks is reduced."""
        output = self.maps()[-1]
        kept = set(output.results)
        return [PARALLEL if AffineDim(loop) in kept else REDUCTION for loop in range(output.dims)]

    def verify_definition(self) -> None:
        """What must hold before `maps` and `iterators` can be asked."""

    def verify(self) -> None:
        refuse_tensors(self.name, self.loc, (*self.operand_types, *self.result_types))
        if self.results:
            raise self.error("has no results: it writes to its 'outs'")
        if not self.operands:
            raise self.error("needs operands", hint="add outs(%buffer : memref<...>)")
        for value in self.operands:
            if isinstance(value.type, UnrankedMemRefType):
                raise self.error(f"needs ranked memrefs, not {value.type}", hint="memref.cast it to a ranked type")
        for value in self.outs:
            if not isinstance(value.type, MemRefType):
                raise self.error(f"needs memrefs as its 'outs', not {value.type}")
        self.verify_definition()
        self._verify_maps()
        verify_static_shapes(self)
        verify_body_arguments(self, elements_of(self.operands))

    def _verify_maps(self) -> None:
        maps = self.maps()
        if len(maps) != len(self.operands):
            raise self.error(f"needs an indexing map for each of its {len(self.operands)} operands, not {len(maps)}")
        loops = len(self.iterators())
        if loops > MAX_LOOPS:
            raise LimitExceeded(f"'{self.name}' passes the limit of {MAX_LOOPS} loops", self.loc)
        for number, (operand, map) in enumerate(zip(self.operands, maps, strict=True)):
            if map.symbols or map.dims != loops:
                wanted = f"{count(loops, 'dimension')}, one for each loop, and no symbols"
                raise self.error(f"needs indexing map {number} to take {wanted}, but it is {map}")
            if len(map.results) != rank_of(operand):
                raise self.error(f"needs operand {number} to have rank {len(map.results)}, but it is {operand.type}")


class Segmented(Structured):
    """An op that records how many of its operands are inputs."""

    inputs = Operands()
    outputs = Operands()

    @property
    def input_count(self) -> int:
        return self.segments[0]


def rank_of(operand: Value) -> int:
    return operand.type.rank if isinstance(operand.type, MemRefType) else 0


def elements_of(operands: Sequence[Value]) -> list[Type]:
    """What the body sees of each operand."""
    return [type.element if isinstance(type, MemRefType | UnrankedMemRefType) else type for type in types_of(operands)]


def refuse_tensors(name: str, loc: Location, types: Sequence[Type]) -> None:
    for type in types:
        if isinstance(type, TensorType):
            hint = (
                "pass memrefs in 'ins' and 'outs' and drop the result, or bufferize first:"
                " mlir-opt --one-shot-bufferize=bufferize-function-boundaries"
            )
            raise CompileError("unsupported", f"'{name}' is supported on memrefs, not on {type}", loc, hint=hint)


def parse_operands(parser: Parser, name: str, loc: Location) -> tuple[list[Value], list[Value]]:
    """`ins(%a, %b : A, B) outs(%c : C)`. Either part may be left out."""

    def group(keyword: str) -> list[Value]:
        if not parser.accept(keyword):
            return []
        parser.expect("(")
        values = parser.typed_operands(loc)
        parser.expect(")")
        refuse_tensors(name, loc, types_of(values))
        return values

    return group("ins"), group("outs")


def print_operands(printer: Printer, op: Structured) -> str:
    groups = (("ins", op.ins), ("outs", op.outs))
    return "".join(f" {keyword}({printer.typed(values)})" for keyword, values in groups if values)
