"""A directive's pattern: text, `{{regex}}`, string variables and numeric blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.lit.filecheck.numeric import LINE, NAME, Declarations, Number, read_number
from lowerdeck.lit.filecheck.regex import Regex, literal, parse_regex, refuse_adjacent_anchors
from lowerdeck.lit.filecheck.search import Again, search
from lowerdeck.lit.outcomes import Broken

_BLOCK_START = re.compile(r"\{\{|\[\[(?!\[)")
_BRACKET = re.compile(r"\\.|[][]", re.DOTALL)
_STRING_BLOCK = re.compile(rf"({NAME})(?::(.*))?", re.DOTALL)
_LINE_BLOCK = re.compile(rf"{LINE}(?:([+-])(-?)0*([0-9]+))?")
_NO_VARIABLE = "'[[' starts a variable; to match it as text, add {LITERAL} to the directive"


@dataclass
class Variables:
    strings: dict[str, bytes] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)

    def forget_local(self) -> None:
        self.strings = {name: value for name, value in self.strings.items() if name.startswith("$")}
        self.numbers = {name: value for name, value in self.numbers.items() if name.startswith("$")}

    def shown(self, name: str) -> str:
        return self.strings[name].decode(errors="replace") if name in self.strings else str(self.numbers.get(name))


class _Use(NamedTuple):
    name: str


class Pattern:
    def __init__(
        self,
        text: str,
        line: int | None,
        declarations: Declarations,
        *,
        is_literal: bool = False,
        ignore_case: bool = False,
        margin: str | None = None,
    ) -> None:
        """With a `margin`, it must match a whole line, but for that regular expression on either side."""
        self.uses: list[str] = []
        self.has_variables = False
        self._line, self._declarations, self._ignore_case = line, declarations, ignore_case
        self._pieces: list[Regex | Again | _Use | Number] = []
        self._defined: dict[str, int] = {}
        is_plain = is_literal or (margin is None and not _BLOCK_START.search(text))
        self._plain = encoded(text) if is_plain and not ignore_case else None
        if self._plain is not None:
            return
        if is_plain:
            self._pieces.append(self._literal(encoded(text)))
            return
        self._pieces += [] if margin is None else [parse_regex(f"^{margin}")]
        self._read(text)
        self._pieces += [] if margin is None else [parse_regex(f"{margin}$")]

    def search(self, text: bytes, start: int, end: int, variables: Variables) -> tuple[int, int] | None:
        """The first match. What it captures goes into `variables`."""
        if self._plain is not None:
            found = text.find(self._plain, start, end)
            return None if found < 0 else (found, found + len(self._plain))
        pieces = [self._filled(piece, variables) for piece in self._pieces]
        refuse_adjacent_anchors(tuple(node for piece in pieces if not isinstance(piece, Again) for node in piece))
        if (bounds := search(pieces, text, start, end)) is None:
            return None
        variables.strings.update((name, text[bounds[at] : bounds[at + 1]]) for name, at in self._defined.items())
        for at, piece in enumerate(self._pieces):
            if isinstance(piece, Number) and piece.defines:
                variables.numbers[piece.defines] = piece.format.read(text[bounds[at] : bounds[at + 1]])
        return bounds[0], bounds[-1]

    def _filled(self, piece: Regex | Again | _Use | Number, variables: Variables) -> Regex | Again:
        if isinstance(piece, _Use):
            if piece.name not in variables.strings:
                raise Broken(f"the variable {piece.name} is not defined here")
            return self._literal(variables.strings[piece.name])
        if not isinstance(piece, Number):
            return piece
        if piece.postfix:
            return self._literal(piece.format.spell(piece.evaluate(variables.numbers)).encode())
        return self._regex(piece.format.wildcard)

    def _literal(self, text: bytes) -> Regex:
        return literal(text, ignore_case=self._ignore_case)

    def _regex(self, source: str) -> Regex:
        return parse_regex(source, ignore_case=self._ignore_case)

    def _read(self, text: str) -> None:
        for opening, content in _blocks(text):
            if opening == "{{":
                self._pieces.append(self._regex(content))
            elif not opening:
                self._pieces.append(self._literal(encoded(content)))
            elif content.startswith("#"):
                self._add_number(content[1:])
            elif match := _LINE_BLOCK.fullmatch(content):  # the older spelling, whose offset is always decimal
                self._add_number(LINE + "".join(match.groups("")))
            elif match := _STRING_BLOCK.fullmatch(content):
                self._add_string(match[1], match[2])
            else:
                raise Broken(_NO_VARIABLE)

    def _add_number(self, block: str) -> None:
        number = read_number(block, self._declarations, self._line)
        self._pieces.append(number)
        self.uses += number.uses
        self.has_variables |= bool(number.postfix)

    def _add_string(self, name: str, regex: str | None) -> None:
        self.has_variables = True
        if regex is not None:
            if name in self._declarations.formats:
                raise Broken(f"{name} is a numeric variable already")
            self._declarations.strings.add(name)
            self._defined[name] = len(self._pieces)
            self._pieces.append(self._regex(regex) if regex else ())
        elif name in self._defined:
            self._pieces.append(Again(self._defined[name]))
        else:
            self._pieces.append(_Use(name))
            self.uses.append(name)


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """The opening brackets, if any, and the content of each part."""
    position = 0
    while opening := _BLOCK_START.search(text, position):
        yield "", text[position : opening.start()]
        end = text.find("}}", opening.end()) if opening[0] == "{{" else _end_of_variable(text, opening.end())
        if end < 0:
            raise Broken("a '{{' has no '}}'" if opening[0] == "{{" else _NO_VARIABLE)
        yield opening[0], text[opening.end() : end]
        position = end + 2
    yield "", text[position:]


def _end_of_variable(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        if bracket[0] == "]" and depth == 0:
            return bracket.start() if text.startswith("]]", bracket.start()) else -1
        depth += (bracket[0] == "[") - (bracket[0] == "]")
    return -1
