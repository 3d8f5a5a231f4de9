"""The affine ops that compute indices."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.affine.inputs import parse_inputs, print_applied, verify_input_count
from lowerdeck.dialects.affine.roles import AffineOp, Role, Roles
from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, verify_mixed
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.attributes import IntegerAttr, wrap_integer
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result, Results
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Folded, Operation, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.syntax.kinds import AFFINE_MAP, FLAG, I64_ARRAY
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


def known(item: Mixed) -> Mixed:
    """The number, if the value is a constant."""
    number = item if isinstance(item, int) else portable_int(item)
    return item if number is None else number


def simplify(exprs: Sequence[AffineExpr], dims: int, inputs: Sequence[Value]) -> list[Mixed | None]:
    """The constant or the input that each expression simplifies to, given which inputs are constants."""
    numbers = map(portable_int, inputs)
    actual = [AffineDim(i) if number is None else AffineConstant(number) for i, number in enumerate(numbers)]
    for_dims, for_symbols = actual[:dims], actual[dims:]

    def outcome(expr: AffineExpr) -> Mixed | None:
        if isinstance(expr, AffineConstant):
            return expr.value
        return inputs[expr.position] if isinstance(expr, AffineDim) else None

    return [outcome(expr.substitute(for_dims, for_symbols)) for expr in exprs]


def cannot_trap(exprs: Sequence[AffineExpr]) -> bool:
    """Whether every divisor is a positive number."""
    return all(isinstance(each, AffineConstant) and each.value > 0 for expr in exprs for each in expr.divisors())


def _folded(item: Mixed) -> Value | Attribute:
    return IntegerAttr(item, INDEX) if isinstance(item, int) else item


class MapOp(AffineOp):
    map = Attr(AFFINE_MAP)
    inputs = Operands(INDEX)
    result = Result(INDEX)
    effects = Effect.NONE

    def is_speculatable(self) -> bool:
        return cannot_trap(self.map.results)

    def verify(self) -> None:
        verify_input_count(self, self.map, self.operands)
        if not self.map.results:
            raise self.error("needs a map with at least one result")

    def pick(self, numbers: Sequence[int]) -> int:
        return numbers[0]

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        results = set(simplify(self.map.results, self.map.dims, self.operands))
        numbers = [result for result in results if isinstance(result, int)]
        if len(numbers) == len(results):
            return _folded(self.pick(numbers))
        return next((result for result in results if isinstance(result, Value)), None) if len(results) == 1 else None

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        map = parser.attribute()
        if not isinstance(map, AffineMap):
            raise parser.error(f"expected an affine map, found {map.text[:80]}", parser.pos - 1)
        inputs = parse_inputs(parser, map, loc)
        return cls(loc, inputs, (INDEX,), {**parser.attr_dict(), "map": map})

    def print(self, printer: Printer) -> str:
        return f" {print_applied(printer, self.map, self.operands)}{printer.attr_dict(self, ('map',))}"


class ApplyOp(MapOp, name="affine.apply"):
    """The value of a map that has one result."""

    keeps_role = True

    def verify(self) -> None:
        if len(self.map.results) != 1:
            raise self.error(f"needs a map with one result, not {len(self.map.results)}")
        super().verify()

    def verify_roles(self, roles: Roles) -> None:
        for value in self.operands[self.map.dims :]:
            if roles.of(value, self) is Role.DIMENSION:
                raise self.varying_symbol_error(value, "make it a dimension of the map, and pass it in ( )")


class MinOp(MapOp, name="affine.min"):
    """The least of a map's results."""

    def pick(self, numbers: Sequence[int]) -> int:
        return min(numbers)


class MaxOp(MapOp, name="affine.max"):
    """The greatest of a map's results."""

    def pick(self, numbers: Sequence[int]) -> int:
        return max(numbers)


def _verify_basis(op: Operation, static: Sequence[int], dynamic: Sequence[Value], rank: int) -> None:
    if rank - len(static) not in (0, 1):
        raise op.error(
            f"has {count(rank, 'coordinate')}, so its basis needs as many sizes or one fewer, not {len(static)}"
        )
    verify_mixed(op, "size", static, dynamic)


def _inner_basis(static: Sequence[int], dynamic: Sequence[Value], rank: int) -> list[Mixed]:
    """The size of each dimension but the outermost, which takes no part in the arithmetic."""
    return mixed(static, dynamic)[len(static) == rank :]


class DelinearizeIndexOp(AffineOp, name="affine.delinearize_index"):
    """Splits a row-major position into coordinates."""

    linear_index = Operand(INDEX)
    dynamic_basis = Operands(INDEX)
    static_basis = Attr(I64_ARRAY)
    multi_index = Results(INDEX)
    format = (
        "$linear_index into",
        MixedList("dynamic_basis", "static_basis", "()"),
        "attr-dict : type($multi_index)",
    )
    effects = Effect.NONE
    keeps_role = True

    @property
    def inner_basis(self) -> list[Mixed]:
        return _inner_basis(self.static_basis, self.dynamic_basis, len(self.results))

    def is_speculatable(self) -> bool:
        return all(isinstance(size, int) and size > 0 for size in map(known, self.inner_basis))

    def verify(self) -> None:
        _verify_basis(self, self.static_basis, self.dynamic_basis, len(self.results))
        for size in self.static_basis:
            if size <= 0 and size != DYNAMIC:
                raise self.error(f"needs positive sizes in its basis, not {size}")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if len(self.results) == 1:
            return self.linear_index
        rest = portable_int(self.linear_index)
        if rest is None or not self.results:
            return None
        coordinates = []
        for size in map(known, reversed(self.inner_basis)):
            if isinstance(size, Value) or size <= 0:
                return None
            rest, coordinate = divmod(rest, size)
            coordinates.append(coordinate)
        return [_folded(number) for number in (rest, *reversed(coordinates))]


class LinearizeIndexOp(AffineOp, name="affine.linearize_index"):
    """Joins coordinates into a row-major position."""

    multi_index = Operands(INDEX)
    dynamic_basis = Operands(INDEX)
    static_basis = Attr(I64_ARRAY)
    disjoint = Attr(FLAG, default=False)
    linear_index = Result(INDEX)
    format = (
        "(? disjoint $disjoint ?) [ $multi_index ]",
        MixedList("dynamic_basis", "static_basis", "()", label="by"),
        "attr-dict : type($linear_index)",
    )
    effects = Effect.NONE
    keeps_role = True

    @property
    def inner_basis(self) -> list[Mixed]:
        return _inner_basis(self.static_basis, self.dynamic_basis, len(self.multi_index))

    def verify(self) -> None:
        _verify_basis(self, self.static_basis, self.dynamic_basis, len(self.multi_index))

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        coordinates = self.multi_index
        if len(coordinates) <= 1:
            return coordinates[0] if coordinates else _folded(0)
        position = 0
        for size, coordinate in zip(map(known, [0, *self.inner_basis]), map(known, coordinates), strict=True):
            if isinstance(size, Value) or isinstance(coordinate, Value):
                return None
            position = wrap_integer(position * size + coordinate, INDEX)
        return _folded(position)
