"""--verify-diagnostics: every `expected-*` comment must match a diagnostic, and no other may be reported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from filecheck.regex import posix_to_python_regex

from lowerdeck.lit.outcomes import Broken, Module
from lowerdeck.lit.patterns import time_limit
from lowerdeck.lit.script import pattern_of
from lowerdeck_api import Diagnostic

_EXPECTATION = re.compile(
    r"expected-(error|note|remark|warning)(-re)?[ \t]*+(?:@([+-]\d{1,9}|above|below|unknown))?[ \t]*+\{\{(.*)\}\}\s*$"
)


@dataclass
class Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    written_at: int
    line: int | None
    is_met: bool = False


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
        try:
            pattern = re.compile(posix_to_python_regex(pattern_of(wanted)) if is_regex else re.escape(wanted))
        except (re.error, ValueError) as error:
            raise Broken(f"the regular expression of this expected-{severity} is not valid: {error}", number) from None
        lines = {"above": last_plain_line, "below": number + 1, "unknown": None}
        line = lines[place] if place in lines else number + int(place or 0)
        expectations.append(Expectation(severity, wanted, pattern, number, line))
        pointing_below += expectations[-1:] * (place == "below")
    return expectations


def settle(
    expectations: Sequence[Expectation], diagnostics: Sequence[Diagnostic], *, ignore_wording: bool
) -> list[Remark]:
    """Mark the expectations that are met, and return the unexpected diagnostics."""
    unexpected = []
    for remark in _remarks(diagnostics):
        with time_limit(remark.line):
            met = [
                each
                for each in expectations
                if (each.severity, each.line) == (remark.severity, remark.line)
                and (ignore_wording or each.pattern.search(remark.message))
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
