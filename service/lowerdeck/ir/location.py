"""Places in the submitted text."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from lowerdeck.ir.attributes import LocationAttr


class Position(NamedTuple):
    """A line and a column, both counted from 1."""

    line: int
    column: int


class TokenPositions(Protocol):
    def position(self, token: int, /) -> Position: ...


class Location:
    """The token that an op or a diagnostic stands for.

    Most locations are never shown, so the line and column are worked out on demand.
    `annotation` is the `loc(...)` that the user wrote there, if any.
    """

    __slots__ = ("annotation", "source", "token")

    def __init__(self, source: TokenPositions, token: int, annotation: LocationAttr | None = None) -> None:
        self.source = source
        self.token = token
        self.annotation = annotation

    @property
    def position(self) -> Position:
        return self.source.position(self.token)

    @staticmethod
    def at(line: int, column: int) -> Location:
        """A place known by its position alone, such as one read back from a line table."""
        return Location(_FixedPosition(Position(line, column)), 0)


class _FixedPosition(NamedTuple):
    fixed: Position

    def position(self, token: int, /) -> Position:
        return self.fixed
