"""Ownership flags as formulas, and the optimistic constant propagation that settles most of them."""

from __future__ import annotations

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from lowerdeck.ir.operation import Operation, Value


class Kind(enum.Enum):
    GIVEN = enum.auto()  # an i1 of the program
    SAME = enum.auto()  # whether two memrefs share an allocation
    SELECT = enum.auto()
    PHI = enum.auto()


@dataclass(eq=False, slots=True)
class Formula:
    kind: Kind
    operands: list[Flag] = field(default_factory=list)
    values: tuple[Value, ...] = ()
    before: Operation | None = None  # the insertion point, if computing it needs an op


Flag = bool | Formula
_EITHER = frozenset((False, True))


class Flags:
    """Creates formulas in topological order. Only a phi gets operands later."""

    def __init__(self) -> None:
        self.formulas: list[Formula] = []
        self._outcomes: dict[Formula, frozenset[bool]] = {}

    def _add(self, formula: Formula) -> Formula:
        self.formulas.append(formula)
        return formula

    def given(self, condition: Value) -> Flag:
        known = condition.constant_int
        return self._add(Formula(Kind.GIVEN, values=(condition,))) if known is None else bool(known)

    def same(self, before: Operation, first: Value, second: Value) -> Flag:
        return first is second or self._add(Formula(Kind.SAME, [], (first, second), before))

    def phi(self) -> Formula:
        return self._add(Formula(Kind.PHI))

    def select(self, before: Operation, condition: Flag, if_true: Flag, if_false: Flag) -> Flag:
        if isinstance(condition, bool) or if_true is if_false:
            return if_true if condition else if_false
        if if_true is True and if_false is False:
            return condition
        return self._add(Formula(Kind.SELECT, [condition, if_true, if_false], (), before))

    def solve(self) -> None:
        users: defaultdict[Flag, list[Formula]] = defaultdict(list)
        for formula in self.formulas:
            for operand in formula.operands:
                users[operand].append(formula)
        pending = self.formulas[::-1]
        while pending:
            formula = pending.pop()
            if (outcomes := self._evaluate(formula)) != self._possible(formula):
                self._outcomes[formula] = outcomes
                pending += users[formula]

    def constant(self, flag: Flag) -> bool | None:
        """After `solve`: the flag's value, or None if that depends on the run."""
        outcomes = self._possible(flag)
        return None if len(outcomes) > 1 else True in outcomes

    def _possible(self, flag: Flag) -> frozenset[bool]:
        return frozenset((flag,)) if isinstance(flag, bool) else self._outcomes.get(flag, frozenset())

    def _evaluate(self, formula: Formula) -> frozenset[bool]:
        operands = formula.operands
        if formula.kind is Kind.SELECT:
            operands = [operands[1 if outcome else 2] for outcome in self._possible(operands[0])]
        elif formula.kind is not Kind.PHI:
            return _EITHER
        return frozenset().union(*map(self._possible, operands))
