"""The warnings about old spellings, and the errors where an old meaning has no counterpart."""

from __future__ import annotations

import bisect

from lowerdeck.ir.diagnostics import CompileError, Diagnostic
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation

_HINT = "emit 'upgraded' rewrites the whole file as MLIR 22"


def old_spelling(old: str, today: str, loc: Location | None = None, hint: str | None = None) -> Diagnostic:
    return Diagnostic("legacy_syntax", f"'{old}' is an old spelling of '{today}'", loc, hint, severity="warning")


def conflict(op: Operation, message: str, hint: str) -> CompileError:
    return op.error(message, code="legacy_conflict", hint=hint)


class Findings:
    """Warns once per old spelling, at its first use. Truthy once any has been found."""

    def __init__(self, warnings: list[Diagnostic]) -> None:
        self._warnings = warnings
        self._seen: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._seen)

    def add(self, old: str, today: str, loc: Location) -> None:
        if old not in self._seen:
            warning = old_spelling(old, today, loc, None if self._seen else _HINT)
            bisect.insort(self._warnings, warning, key=lambda each: each.loc.token if each.loc else 0)
            self._seen.add(old)
