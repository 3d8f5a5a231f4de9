"""Builds calls of the checker in one function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lowerdeck.codegen.checker_abi import (
    FAILURE_VALUES,
    HOST,
    ON_TENSOR,
    PREFIX,
    THREAD_BITS,
    Access,
    Failure,
    pack_place,
)
from lowerdeck.dialects import llvm, nvvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I32, I64, IntegerType, VectorType, scalar_of, with_scalar
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions

Number = int | Value


class Probe(Converter):
    """The checker takes every number and every address as an i64. It does the branching, so no block is split."""

    def __init__(self, function: llvm.FuncOp, context: Context, *, on_device: bool, hazards: Access) -> None:
        super().__init__(function, context, LoweringOptions())
        self.function, self.on_device = function, on_device
        self.hazards = hazards
        """The kinds of race that an access in this function may be part of."""
        self.sweepable = {
            op.loc for op in function.walk() if isinstance(op, llvm.StoreOp) and has_mark(op.loc, Mark.SWEPT)
        }
        """The marked locations of the ops that have a check.sweep, and whose stores are still in this function."""
        self.swept: set[Location] = set()
        """The locations whose check.sweep has been lowered, so that their loads and stores need no checks."""
        self.move_to(function.body.entry, function.body.entry.first)
        self.who = self._thread() if on_device else self.number(HOST)
        assert self.before is not None and self.before.prev is not None
        self._prologue_end = self.before.prev

    def register(self, name: str) -> Value:
        return self.value(llvm.ZExtOp, (self.value(nvvm.REGISTERS[name], (), I32),), I64)

    def _thread(self) -> Value:
        def linear(id: str, size: str) -> Value:
            row = self.add(self.mul(self.register(f"{id}.z"), self.register(f"{size}.y")), self.register(f"{id}.y"))
            return self.add(self.mul(row, self.register(f"{size}.x")), self.register(f"{id}.x"))

        return self.add(self.mul(linear("ctaid", "nctaid"), 1 << THREAD_BITS), linear("tid", "ntid"))

    # Where to build.

    def behind(self, op: Operation) -> None:
        assert op.parent is not None
        self.move_to(op.parent, op.next)
        self.loc = op.loc

    def behind_definition(self, value: Value) -> None:
        assert value.block is not None
        if value.op is not None:
            self.behind(value.op)
        elif value.block is self.function.body.entry:
            self.behind_prologue()
        else:
            self.move_to(value.block, value.block.first)

    def behind_prologue(self) -> None:
        self.move_to(self.function.body.entry, self._prologue_end.next)

    def end_prologue(self) -> None:
        assert self.before is not None and self.before.prev is not None
        self._prologue_end = self.before.prev

    # Arithmetic.

    def number(self, number: Number) -> Value:
        """Converts an integer or a pointer, or a vector of them, to i64."""
        if isinstance(number, int):
            return self.constant(int(number), I64)
        scalar, wide = scalar_of(number.type), with_scalar(number.type, I64)
        if not isinstance(scalar, IntegerType):
            return self.value(llvm.PtrToIntOp, (number,), wide)
        if scalar is I64:
            return number
        return self.value(
            llvm.ZExtOp if scalar is I1 else llvm.SExtOp if scalar.width < 64 else llvm.TruncOp, (number,), wide
        )

    def add(self, lhs: Number, rhs: Number) -> Value:
        return self.like(llvm.AddOp, self.number(lhs), self.number(rhs))

    def mul(self, lhs: Number, rhs: Number) -> Value:
        return self.like(llvm.MulOp, self.number(lhs), self.number(rhs))

    def test(self, predicate: str, lhs: Number, rhs: Number) -> Value:
        return self.compare(predicate, self.number(lhs), self.number(rhs))

    def choose(self, condition: Value, then: Number, otherwise: Number) -> Value:
        return self.like(llvm.SelectOp, condition, self.number(then), self.number(otherwise))

    def all_of(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda lhs, rhs: self.like(llvm.AndOp, lhs, rhs), conditions)

    def reduced(self, operation: str, row: Value) -> Value:
        if not isinstance(row.type, VectorType):
            return row
        return self.intrinsic(f"vector.reduce.{operation}", (row,), row.type.element)

    # Calls.

    @property
    def place(self) -> int:
        return pack_place(*self.loc.position)

    def tell(self, name: str, *arguments: Number, result: Type = llvm.VOID) -> Sequence[Value]:
        """Calls the checker. A pointer stays a pointer, so pass a program's address through `number` first."""
        values = [
            each if isinstance(each, Value) and each.type is llvm.PTR else self.number(each) for each in arguments
        ]
        return self.call(PREFIX + name, values, result)

    def ask(self, name: str, *arguments: Number) -> Value:
        return self.tell(name, *arguments, result=llvm.PTR)[0]

    def fail_if(self, conditions: Sequence[Value], failure: Failure, *values: Number) -> None:
        """Reports the failure if all the conditions hold."""
        padding = [0] * (FAILURE_VALUES - len(values))
        code = failure | ON_TENSOR * has_mark(self.loc, Mark.TENSOR)
        self.tell("fail_if", self.all_of(conditions), code, *values, *padding, self.place, self.who)
