"""Ranges of index values.

An index is 32 or 64 bits wide, which is settled only when it is lowered, and its arithmetic wraps. An interval
holds the value at either width.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Interval:
    """Both ends are included. `+` and `*` are exact: `wrapped` then accounts for overflow."""

    low: int = -(2**63)
    high: int = 2**63 - 1

    @staticmethod
    def point(value: int) -> Interval:
        return Interval(value, value)

    @staticmethod
    def hull(values: Iterable[int]) -> Interval:
        ordered = sorted(values)
        return Interval(ordered[0], ordered[-1])

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    @property
    def fits(self) -> bool:
        """Whether every value in the range fits in both a 32-bit and a 64-bit index."""
        return self.low >= -(2**31) and self.high < 2**31

    def wrapped(self) -> Interval:
        """The range of a computed index whose exact value lies in this one."""
        return self if self.fits else ANY_INDEX

    def __contains__(self, value: int) -> bool:
        return self.low <= value <= self.high

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        return Interval.hull(a * b for a in (self.low, self.high) for b in (other.low, other.high))

    def __floordiv__(self, divisor: Interval) -> Interval:
        if divisor.low <= 0:
            return ANY_INDEX
        return Interval.hull(a // b for a in (self.low, self.high) for b in (divisor.low, divisor.high))

    def ceildiv(self, divisor: Interval) -> Interval:
        return ANY_INDEX if divisor.low <= 0 else -(-self // divisor)

    def __mod__(self, divisor: Interval) -> Interval:
        if divisor.low <= 0:
            return ANY_INDEX
        if divisor.constant is not None and (self // divisor).constant is not None:
            return Interval(self.low % divisor.low, self.high % divisor.low)
        return Interval(0, min(self.high, divisor.high - 1) if self.low >= 0 else divisor.high - 1)

    def min(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), min(self.high, other.high))

    def max(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), max(self.high, other.high))

    def union(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


ANY_INDEX = Interval()
