"""Reads lit's directives: which commands a test runs, and whether it is meant to run and to pass."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.lit.outcomes import Broken

MAX_COMMAND_LENGTH = 2**16
MAX_CONDITION_TOKENS = 200
MAX_SUBSTITUTION_DEPTH = 10

# As in lit, a keyword counts anywhere on a line.
_DIRECTIVE = re.compile(r"(RUN|XFAIL|REQUIRES|UNSUPPORTED|DEFINE|REDEFINE):(.*)|END\.\s*$")
_DEFINITION = re.compile(r"(%\{[A-Za-z_][\w:-]*\})\s*=\s*(.*)")
_LINE_NUMBER = re.compile(r"%\(line *([+-] *\d{1,9})?\)")
_FEATURE = r"(?:[-+=.\w]|\{\{.+?\}\})+"
_CONDITION_TOKEN = re.compile(rf"{_FEATURE}|&&|\|\||\S")


class Line(NamedTuple):
    number: int
    text: str


@dataclass
class Script:
    commands: list[Line] = field(default_factory=list)
    skipped_by: Line | None = None
    """The REQUIRES or UNSUPPORTED that keeps the test from running."""
    expected_to_fail_by: Line | None = None


def read_script(source: str, features: Collection[str], substitutions: Mapping[str, str]) -> Script:
    script = Script()
    definitions: dict[str, str] = {}
    for keyword, line in _directives(source):
        if keyword == "RUN":
            script.commands.append(_substitute(_expand(line, definitions), substitutions))
        elif keyword in ("DEFINE", "REDEFINE"):
            _define(keyword, line, definitions)
        else:
            conditions = [text.strip() for text in line.text.split(",") if text.strip()]
            for text in conditions:
                holds = (keyword, text) == ("XFAIL", "*") or _Condition(Line(line.number, text), features).holds()
                cause = Line(line.number, f"{keyword}: {text}")
                if keyword == "XFAIL" and holds:
                    script.expected_to_fail_by = cause
                elif (keyword, holds) in (("REQUIRES", False), ("UNSUPPORTED", True)):
                    script.skipped_by = script.skipped_by or cause
    return script


def _directives(source: str) -> Iterator[tuple[str, Line]]:
    """The directives, with continued lines joined."""
    open_keyword, start, parts = "", 0, []
    for number, text in enumerate(source.split("\n"), 1):
        if not (match := _DIRECTIVE.search(text)):
            continue
        if match[1] is None or open_keyword not in ("", match[1]):
            break
        start = start if open_keyword else number
        value = _with_line_numbers(match[2].strip(), number)
        open_keyword = match[1] if value.endswith("\\") else ""
        parts.append(value.removesuffix("\\").rstrip())
        if not open_keyword:
            yield match[1], Line(start, " ".join(parts))
            parts = []
    if open_keyword:
        raise Broken(f"this {open_keyword} line ends in '\\', but no {open_keyword} line continues it", start)


def _with_line_numbers(text: str, number: int) -> str:
    return _LINE_NUMBER.sub(lambda match: str(number + int((match[1] or "0").replace(" ", ""))), text)


def _define(keyword: str, line: Line, definitions: dict[str, str]) -> None:
    if not (match := _DEFINITION.fullmatch(line.text)):
        raise Broken(f"write a definition as {keyword}: %{{name}} = text", line.number)
    if (match[1] in definitions) != (keyword == "REDEFINE"):
        advice = "is not defined yet; use DEFINE" if keyword == "REDEFINE" else "is defined already; use REDEFINE"
        raise Broken(f"{match[1]} {advice}", line.number)
    definitions[match[1]] = match[2]


def _expand(line: Line, definitions: dict[str, str]) -> Line:
    """The newest definition goes first, so that it may use older ones."""
    text = line.text
    for name, value in reversed(definitions.items()):
        text = text.replace(name, value, MAX_COMMAND_LENGTH // (len(value) or 1) + 1)
        if len(text) > MAX_COMMAND_LENGTH:
            break
    return _bounded(Line(line.number, text))


def _substitute(line: Line, substitutions: Mapping[str, str]) -> Line:
    """One may use another. `%a` does not match the start of `%ab`."""
    longest_first = sorted(substitutions, key=len, reverse=True)
    names = re.compile("|".join(["%%", *(rf"{re.escape(name)}(?:(?<!\w)|(?!\w))" for name in longest_first)]))
    for _ in range(MAX_SUBSTITUTION_DEPTH):
        text = names.sub(lambda match: substitutions.get(match[0], match[0]), line.text)
        if text == line.text:
            return line
        line = _bounded(Line(line.number, text))
    raise Broken(f"substitutions pass the fixed limit of {MAX_SUBSTITUTION_DEPTH} levels; one uses itself", line.number)


def _bounded(line: Line) -> Line:
    if len(line.text) > MAX_COMMAND_LENGTH:
        raise Broken(f"this RUN line passes the fixed limit of {MAX_COMMAND_LENGTH:,} characters", line.number)
    return line


class _Condition:
    """Features, with `!`, `&&`, `||` and brackets. A `{{regex}}` may stand in a feature's name."""

    def __init__(self, line: Line, features: Collection[str]) -> None:
        self._tokens = _CONDITION_TOKEN.findall(line.text)[::-1]
        self._features = features
        self._unreadable = Broken(f"the condition '{line.text[:100]}' cannot be read", line.number)

    def holds(self) -> bool:
        if len(self._tokens) > MAX_CONDITION_TOKENS:
            raise self._unreadable
        value = self._any()
        if self._tokens:
            raise self._unreadable
        return value

    def _accept(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _any(self) -> bool:
        value = self._all()
        while self._accept("||"):
            value |= self._all()
        return value

    def _all(self) -> bool:
        value = self._one()
        while self._accept("&&"):
            value &= self._one()
        return value

    def _one(self) -> bool:
        if self._accept("!"):
            return not self._one()
        if self._accept("("):
            value = self._any()
            if self._accept(")"):
                return value
        elif self._tokens and re.fullmatch(_FEATURE, name := self._tokens.pop()):
            try:
                pattern = re.compile(_pattern_of(name))
            except re.error:
                raise self._unreadable from None
            return any(map(pattern.fullmatch, ("true", *self._features)))
        raise self._unreadable


def _pattern_of(text: str) -> str:
    """The regular expression for literal text with `{{regex}}` in it."""
    pieces = re.split(r"\{\{(.*?)\}\}", text)
    return "".join(f"(?:{piece})" if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
