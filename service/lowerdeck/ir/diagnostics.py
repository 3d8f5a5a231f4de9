"""Diagnostics for the user, and the exceptions that end a job with one."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from lowerdeck.ir.location import Location
from lowerdeck.ir.slips import Slip


@dataclass(frozen=True)
class Note:
    message: str
    loc: Location | None = None


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    loc: Location | None = None
    hint: str | None = None
    notes: Sequence[Note] = ()
    severity: Literal["error", "warning", "remark"] = "error"
    suggested_pipeline: str | None = None


class CompileError(Exception):
    """The request is at fault. Nothing is rolled back: the job ends here."""

    def __init__(
        self,
        code: str,
        message: str,
        loc: Location | None = None,
        *,
        hint: str | None = None,
        notes: Sequence[Note] = (),
        slip: Slip | None = None,
    ) -> None:
        super().__init__(message)
        self.slip = slip
        self.diagnostic = Diagnostic(code, message, loc, hint, notes)


class LimitExceeded(CompileError):
    """The request passes a limit. A message that names no setting is marked as being about a fixed limit."""

    def __init__(self, message: str, loc: Location | None = None, *, hint: str | None = None) -> None:
        is_explained = "LOWERDECK_" in message or "fixed limit" in message
        super().__init__("limit_exceeded", message if is_explained else f"{message} (a fixed limit)", loc, hint=hint)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` most likely misspells."""
    matches = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    match = nearest(name, known)
    return None if match is None else f"did you mean '{match}'?"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def visible(text: str) -> str:
    """Escapes control characters and lone surrogates, which a terminal would interpret and XML cannot hold."""
    return "".join(c if c.isprintable() or c in "\t\n" else c.encode("unicode_escape").decode() for c in text)
