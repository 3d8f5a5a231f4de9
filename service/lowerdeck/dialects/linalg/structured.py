"""The structured-op interface: loops, a map from the loops to each operand's subscripts, and a body."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg.shapes import verify_static_shapes
from lowerdeck.dialects.loops import verify_body_arguments
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.diagnostics import LimitExceeded, count
from lowerdeck.ir.fields import Body, Operands, Results
from lowerdeck.ir.interfaces import DestinationStyle, Tileable
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Use, Value, types_of
from lowerdeck.ir.types import MemRefType, TensorType, UnrankedMemRefType, spell_results, spell_types
from lowerdeck.syntax.kinds import AFFINE_MAP, ArrayOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

MAX_LOOPS = 64
_ARRAYS = (MemRefType, UnrankedMemRefType, TensorType)
PARALLEL, REDUCTION = "parallel", "reduction"
MAPS = ArrayOf(AFFINE_MAP)
MEMOIZED_MAPS = "linalg.memoized_indexing_maps"  # a cache that upstream's generic form shows


class Structured(Op, DestinationStyle, Tileable):
    """Each trip reads one element of every operand, runs the body, and writes what it yields to the outputs.

    The operands are the inputs and then the outputs. An input that is not a memref or a tensor is the same in every
    trip. On tensors, the outputs stay as they are and the op has a result for each.
    """

    tensors = Results()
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

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        if self.results and not any(isinstance(type, MemRefType) for type in self.operand_types):
            return Effect.NESTED
        return Effect.UNKNOWN

    def is_speculatable(self) -> bool:
        """With static sizes and plain subscripts, the verifier has shown every access to be in bounds."""
        is_static = all(type.has_static_shape for type in self.operand_types if isinstance(type, TensorType))
        is_plain = all(map.is_projected_permutation for map in self.maps())
        inner = self.body.entry.ops
        is_safe = not any(op.regions for op in inner) and all(op.is_speculatable() for op in inner)
        return self.effects is Effect.NESTED and is_static and is_plain and is_safe

    def effect_on(self, position: int) -> Effect:
        if not isinstance(self.operands[position].type, _ARRAYS):
            return Effect.NONE
        read = Effect.READ if self.body.entry.args[position].uses else Effect.NONE
        if position < self.input_count:
            return read
        # An element that no trip writes keeps its value, so a result depends on it.
        keeps_some = bool(self.results) and not self.maps()[position].is_permutation
        return read | Effect.WRITE | (Effect.READ if keeps_some else Effect.NONE)

    def destinations(self) -> Sequence[Use]:
        return [Use(self, self.input_count + number) for number in range(len(self.results))]

    def is_elementwise(self, source: int, destination: int) -> bool:
        maps = self.maps()
        return maps[source] is maps[destination] and maps[source].is_permutation

    def maps(self) -> Sequence[AffineMap]:
        """One for each operand."""
        raise NotImplementedError  # not abstract, since the class is passed as a type to check against

    def iterators(self) -> Sequence[str]:
        """PARALLEL or REDUCTION for each loop, outermost first.

        By default, loops that the output omits are reductions.
        """
        output = self.maps()[-1]
        kept = set(output.results)
        return [PARALLEL if AffineDim(loop) in kept else REDUCTION for loop in range(output.dims)]

    def verify_definition(self) -> None:
        """Verifies what must hold before `maps` and `iterators` can be called."""

    def verify(self) -> None:
        if not self.operands:
            raise self.error("needs operands", hint="add outs(%buffer : memref<...>)")
        self._verify_kinds()
        self.verify_definition()
        self._verify_maps()
        verify_static_shapes(self)
        verify_body_arguments(self, elements_of(self.operands))

    def _verify_kinds(self) -> None:
        for type in self.operand_types:
            if isinstance(type, UnrankedMemRefType) or (isinstance(type, TensorType) and type.shape is None):
                kind = "tensor" if isinstance(type, TensorType) else "memref"
                raise self.error(f"needs ranked {kind}s, not {type}", hint=f"{kind}.cast it to a ranked type")
        for value in self.outs:
            if not isinstance(value.type, _ARRAYS):
                raise self.error(f"needs memrefs or tensors as its 'outs', not {value.type}")
        kinds = {value.type.__class__ for value in self.operands if isinstance(value.type, _ARRAYS)}
        if len(kinds) > 1:
            hint = "bufferization.to_tensor and bufferization.to_buffer convert between them"
            raise self.error("needs either tensors or memrefs, not both", hint=hint)
        if TensorType not in kinds and self.results:
            raise self.error("has no results on memrefs: it writes to its 'outs'")
        if TensorType in kinds and self.result_types != (due := types_of(self.outs)):
            message = f"needs a result for each of its 'outs', ({spell_types(due)})"
            raise self.error(
                f"{message}, but has ({spell_types(self.result_types)})", hint=f"write -> {spell_results(due)}"
            )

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
    return operand.type.rank if isinstance(operand.type, MemRefType | TensorType) else 0


def elements_of(operands: Sequence[Value]) -> list[Type]:
    """The element type of each operand, as the body receives it."""
    return [type.element if isinstance(type, _ARRAYS) else type for type in types_of(operands)]


def parse_operands(parser: Parser, loc: Location) -> tuple[list[Value], list[Value]]:
    """`ins(%a, %b : A, B) outs(%c : C)`. Either part may be left out."""

    def group(keyword: str) -> list[Value]:
        if not parser.accept(keyword):
            return []
        parser.expect("(")
        values = parser.typed_operands(loc)
        parser.expect(")")
        return values

    return group("ins"), group("outs")


def print_operands(printer: Printer, op: Structured) -> str:
    groups = (("ins", op.ins), ("outs", op.outs))
    return "".join(f" {keyword}({printer.typed(values)})" for keyword, values in groups if values)


def print_results(op: Structured) -> str:
    return f" -> {spell_results(op.result_types)}" if op.results else ""


def implied_results(outs: Sequence[Value]) -> list[Type]:
    return [value.type for value in outs if isinstance(value.type, TensorType)]
