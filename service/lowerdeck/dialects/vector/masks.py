"""Masks, and running an op under one."""

from __future__ import annotations

from lowerdeck.dialects.semantics.constants import Constants, filled
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.dialects.vector.base import ANY_MASK, MASK, Maskable, Pure, VectorOp, shape_of, verify_type
from lowerdeck.dialects.vector.transfers import TransferReadOp
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalOperand, Result, Results
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Effect, Folded, Operation, Value
from lowerdeck.ir.types import I1, INDEX, VectorType, spell_results, spell_types
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


def _mask_sizes(op: Operation, bounds: int) -> tuple[int, ...]:
    sizes = shape_of(op.results[0]) or (1,)
    if bounds != len(sizes):
        raise op.error(f"needs a bound for each dimension of {op.results[0].type}: {len(sizes)}, not {bounds}")
    return sizes


def _fold_mask(op: Operation, bounds: list[int | None]) -> Folded:
    """A mask that is all set or all clear is a splat."""
    if any(bound is not None and bound <= 0 for bound in bounds):
        return filled(0, op.results[0].type)
    sizes = _mask_sizes(op, len(bounds))
    is_full = all(bound is not None and bound >= size for bound, size in zip(bounds, sizes, strict=True))
    return filled(1, op.results[0].type) if is_full else None


class ConstantMaskOp(Pure, name="vector.constant_mask"):
    """A mask that is set below a fixed bound in each dimension."""

    bounds = Attr(I64_ARRAY, key="mask_dim_sizes")
    result = Result(ANY_MASK)
    format = "$bounds attr-dict : type($result)"

    def verify_shapes(self) -> None:
        for bound, size in zip(self.bounds, _mask_sizes(self, len(self.bounds)), strict=True):
            if not 0 <= bound <= size:
                raise self.error(f"has the bound {bound} in a dimension of size {size}")
        if any(self.bounds) and not all(self.bounds):
            raise self.error("needs every bound to be 0 if one is")

    def fold(self, constants: Constants) -> Folded:
        return _fold_mask(self, list(self.bounds))


class CreateMaskOp(Pure, name="vector.create_mask"):
    """A mask that is set below a bound in each dimension. A bound may be negative, or past the size."""

    bounds = Operands(INDEX)
    result = Result(ANY_MASK)
    format = "$bounds attr-dict : type($result)"

    def verify_shapes(self) -> None:
        _mask_sizes(self, len(self.bounds))

    def fold(self, constants: Constants) -> Folded:
        return _fold_mask(self, [portable_int(bound) for bound in self.bounds])


class YieldOp(Op, name="vector.yield"):
    """Ends the region of a vector.mask."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    effects = Effect.NONE
    is_terminator = True
    parents = ("vector.mask",)


class MaskOp(VectorOp, name="vector.mask"):
    """Runs one op on only the lanes that a mask selects."""

    mask = Operand(MASK)
    passthru = OptionalOperand()
    outputs = Results()
    body = Body("one", "vector.yield")
    effects = Effect.NESTED

    @property
    def masked(self) -> Maskable | None:
        """The masked op; None if the region only yields."""
        first = self.body.entry.first
        return first if isinstance(first, Maskable) else None

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.body.entry.terminator.operands

    def verify_regions(self) -> None:
        block, masked = self.body.entry, self.masked
        if block.args or len(block.ops) != (1 if masked is None else 2):
            hint = "those are transfer_read, transfer_write, gather, reduction, multi_reduction, outerproduct, contract"
            raise self.error("holds just one op, which must be of a kind that can be masked", hint=hint)
        if block.terminator.operand_types != self.result_types:
            raise self.error(f"yields ({spell_types(block.terminator.operand_types)}), which are not its result types")
        if masked is not None:
            if self.yielded != masked.results:
                raise self.error(f"must yield the results of its {masked.name}")
            verify_type(self, "a mask", self.mask.type, VectorType(masked.mask_shape(), I1))
        if self.passthru is not None:
            if not isinstance(masked, TransferReadOp | None) or len(self.results) != 1:
                raise self.error("takes a passthru only for a transfer_read", hint="use arith.select on the result")
            verify_type(self, "a passthru", self.passthru.type, self.results[0].type)
            if masked is None and shape_of(self.passthru) != shape_of(self.mask):
                raise self.error(f"needs a mask in the shape of {self.passthru.type}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        mask = parser.operand()
        passthru = parser.operand() if parser.accept(",") else None
        body = parser.region()
        block = body.last or body.insert(Block())
        if block.last is None or not block.last.is_terminator:
            block.insert(YieldOp(loc, block.last.results if block.last else ()))
        attrs = parser.attr_dict()
        operands = [parser.resolve(mask, parser.colon_type())]
        types = parser.optional_arrow_types()
        if passthru is not None:
            if not types:
                raise parser.error("a vector.mask with a passthru needs a result", passthru)
            operands.append(parser.resolve(passthru, types[0]))
        return cls(loc, operands, types, attrs, (body,))

    def print(self, printer: Printer) -> str:
        inner = self.masked or self.body.entry.terminator
        text = printer.operation(inner)
        text = text.partition(" = ")[2] if inner.results else text
        results = f" -> {spell_results(self.result_types)}" if self.results else ""
        return f" {printer.names(self.operands)} {{ {text} }}{printer.attr_dict(self)} : {self.mask.type}{results}"
