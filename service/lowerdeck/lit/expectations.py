"""--verify-diagnostics: every `expected-*` comment must match a diagnostic, and no other may be reported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.lit.filecheck.patterns import encoded
from lowerdeck.lit.filecheck.regex import Regex, literal, parse_regex
from lowerdeck.lit.filecheck.search import search
from lowerdeck.lit.outcomes import Module, at_line
from lowerdeck_api import Diagnostic

_EXPECTATION = re.compile(
    r"expected-(error|note|remark|warning)(-re)?[ \t]*+(?:@([+-]\d{1,9}|above|below|unknown))?[ \t]*+\{\{(.*)\}\}\s*$"
)


@dataclass
class Expectation:
    severity: str
    text: str
    pieces: Sequence[Regex]
    written_at: int
    line: int | None
    is_met: bool = False

    def is_in(self, message: str) -> bool:
        text = encoded(message)
        return search(self.pieces, text, 0, len(text)) is not None


class Remark(NamedTuple):
    """A diagnostic, or one of its notes."""

    severity: str
    message: str
    line: int | None
    diagnostic: Diagnostic


def read_expectations(module: Module) -> list[Expectation]:
    expectations: list[Expectation] = []
    pointing_below: list[Expectation] = []
    last_plain_line = module.first_line - 1
    for number, text in enumerate(module.ir.split("\n"), module.first_line):
        if not (match := _EXPECTATION.search(text)):
            last_plain_line = number
            while pointing_below:
                pointing_below.pop().line = number
            continue
        severity, is_regex, place, wanted = match.groups()
        parts = re.split(r"\{\{(.*?)\}\}", wanted) if is_regex else [wanted]
        with at_line(number):
            pieces = [parse_regex(f"({part})") if at % 2 else literal(encoded(part)) for at, part in enumerate(parts)]
        lines = {"above": last_plain_line, "below": number + 1, "unknown": None}
        line = lines[place] if place in lines else number + int(place or 0)
        expectations.append(Expectation(severity, wanted, pieces, number, line))
        pointing_below += expectations[-1:] * (place == "below")
    return expectations


def settle(
    expectations: Sequence[Expectation], diagnostics: Sequence[Diagnostic], *, ignore_wording: bool
) -> list[Remark]:
    """Mark the expectations that are met, and return the unexpected diagnostics."""
    unexpected = []
    for remark in _remarks(diagnostics):
        met = [
            each
            for each in expectations
            if (each.severity, each.line) == (remark.severity, remark.line)
            and (ignore_wording or each.is_in(remark.message))
        ]
        if met:
            next((each for each in met if not each.is_met), met[0]).is_met = True
        elif not (ignore_wording and remark.severity == "note"):
            unexpected.append(remark)
    for each in expectations:
        each.is_met |= ignore_wording and each.severity == "note"
    return unexpected


def _remarks(diagnostics: Sequence[Diagnostic]) -> Iterator[Remark]:
    for diagnostic in diagnostics:
        yield Remark(diagnostic.severity, diagnostic.message, diagnostic.line, diagnostic)
        for note in diagnostic.notes:
            yield Remark("note", note.message, note.line, diagnostic)
