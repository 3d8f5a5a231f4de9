"""Applies an ownership plan: inserts the frees, and run-time values for the flags that are not constant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from lowerdeck.dialects import arith, memref
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import I1, INDEX
from lowerdeck.passes.bufferize.deallocation.flags import Flag, Formula, Kind
from lowerdeck.passes.bufferize.deallocation.ownership import Plan
from lowerdeck.rewrite.channels import append_operands


def address_of(builder: Builder, buffer: Value) -> Value:
    return builder.value(memref.ExtractAlignedPointerAsIndexOp, (buffer,), INDEX)


class FlagValues:
    """Emits the `wanted` flags of a solved plan, and those that they depend on.

    `shifted` are the memrefs whose aligned pointer may not be their allocation's.
    """

    def __init__(self, plan: Plan, wanted: Iterable[Flag], shifted: Collection[Value]) -> None:
        self._plan, self._constant, self._shifted = plan, plan.flags.constant, shifted
        self._values: dict[Flag, Value] = {}
        needed = self._needed(wanted)
        slots = [slot for slot in plan.slots if not needed.isdisjoint(slot.phis.values())]
        results: defaultdict[Operation, list[Value]] = defaultdict(list)
        for slot in slots:
            for receiver, phi in slot.phis.items():
                if isinstance(receiver, Block):
                    self._values[phi] = receiver.add_argument(I1)
                else:
                    self._values[phi] = Value(I1, receiver)
                    results[receiver].append(self._values[phi])
        for op, added in results.items():
            op.results += tuple(added)
        for formula in plan.flags.formulas:
            if formula in needed and formula.kind is not Kind.PHI:
                self._values[formula] = self._emit(formula)
        passed: defaultdict[Operation, list[Value]] = defaultdict(list)
        for slot in slots:
            for sender, flag, _ in slot.incoming:
                passed[sender].append(self.get(flag, Builder.ahead_of(sender)))
        for sender, values in passed.items():
            append_operands(sender, values)

    def get(self, flag: Flag, builder: Builder) -> Value:
        known = self._constant(flag)
        return self._values[flag] if known is None else arith.constant(builder, int(known), I1)

    def _needed(self, wanted: Iterable[Flag]) -> set[Formula]:
        slots = {phi: slot for slot in self._plan.slots for phi in slot.phis.values()}
        needed: set[Formula] = set()
        pending = list(wanted)
        while pending:
            flag = pending.pop()
            if isinstance(flag, Formula) and flag not in needed and self._constant(flag) is None:
                needed.add(flag)
                pending += [each for _, each, _ in slots[flag].incoming] if flag in slots else self._operands(flag)
        return needed

    def _operands(self, formula: Formula) -> list[Flag]:
        """The flag's operands; only one if it is a select that simplifies to one."""
        if formula.kind is Kind.SELECT:
            condition, if_true, if_false = formula.operands
            if (known := self._constant(condition)) is not None:
                return [if_true if known else if_false]
            if (self._constant(if_true), self._constant(if_false)) == (True, False):
                return [condition]
        return formula.operands

    def _emit(self, formula: Formula) -> Value:
        if formula.before is None:
            return formula.values[0]
        builder = Builder.ahead_of(formula.before)
        if formula.kind is Kind.SELECT:
            operands = [self.get(flag, builder) for flag in self._operands(formula)]
            return operands[0] if len(operands) == 1 else builder.like(arith.SelectOp, *operands)
        if any(value in self._shifted for value in formula.values):
            message = "needs a run-time test of which buffer a memref is in, and memref.view has moved its address"
            hint = "pass the whole buffer along and take the view afterwards, or free the buffer with memref.dealloc"
            raise formula.before.error(message, code="unsupported", hint=hint)
        return arith.compare(builder, "eq", *(address_of(builder, value) for value in formula.values))
