"""FileCheck's patterns, compiled by the `filecheck` package. Those that it would misread are refused."""

import io
import re
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from filecheck.compiler import compile_uops
from filecheck.error import CheckError, ParseError
from filecheck.ops import RE, Capture, CheckOp, Literal, Subst, UOp
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from lowerdeck.lit.outcomes import Broken, Unsupported

MATCH_TIME_S = 20

# White space is made uniform before the package sees it, in patterns and in the input alike.
_OPTIONS = Options("", strict_whitespace=True)
_PARSER = Parser(_OPTIONS, io.StringIO(), *pattern_for_opts(_OPTIONS))
_LINE_NUMBER = re.compile(r"\[\[#? *@LINE *([+-] *\d{1,9})? *\]\]")
_NO_VARIABLE = "'[[' starts a variable; to match it as text, add {LITERAL} to the directive"
_NUMBER = re.compile(r"\[\[#(?:(\$?[A-Za-z_]\w*)(:)?)?\]\]")
_ESCAPE_OR_SET = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|[^]])*\]")


class Pattern:
    def __init__(self, text: str, line: int | None, *, literal: bool = False, whole_line: str | None = None) -> None:
        """`whole_line` is the regular expression for what else the line may hold, on either side."""
        self._line = line
        self._defined: list[str] = []
        self._parts: list[UOp] = [Literal(text)] if literal else [self._adapt(part, text) for part in self._parse(text)]
        if whole_line is not None:
            self._parts = [RE(f"^{whole_line}"), *self._parts, RE(f"{whole_line}$")]
        self._is_anchored = any(isinstance(part, RE) and re.search(r"(?<!\[)\^", part.content) for part in self._parts)
        self.uses = [part.variable for part in self._parts if isinstance(part, Subst)]
        self.has_variables = bool(self._defined or self.uses)
        self._compile(dict.fromkeys(self.uses, ""))

    def search(self, text: str, start: int, end: int, variables: dict[str, str]) -> tuple[int, int] | None:
        """The first match. What it captures goes into `variables`."""
        regex = self._compile(variables)
        # To FileCheck, `^` also matches where the search starts.
        offset = start if self._is_anchored else 0
        match = regex.search(text[start:end]) if self._is_anchored else regex.search(text, start, end)
        if match is None:
            return None
        variables.update((name, match[f"v{index}"]) for index, name in enumerate(self._defined))
        return offset + match.start(), offset + match.end()

    def _compile(self, variables: dict[str, str]) -> re.Pattern[str]:
        if missing := [name for name in self.uses if name not in variables]:
            raise Broken(f"the variable {missing[0]} is not defined here", self._line)
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of sets such as [[]
                values: dict[str, str | int] = {name: variables[name] for name in self.uses}
                regex: re.Pattern[str] = compile_uops(CheckOp("", "CHECK", "", 0, self._parts), values, _OPTIONS)[0]
        except (CheckError, OverflowError, RecursionError):
            raise Broken("this pattern's regular expression is not valid", self._line) from None
        return regex

    def _parse(self, text: str) -> list[UOp]:
        text = _LINE_NUMBER.sub(lambda match: str((self._line or 0) + int((match[1] or "0").replace(" ", ""))), text)
        text = _NUMBER.sub(_as_string_block, text)
        if "[[#" in text:
            raise Unsupported("numeric blocks with a format or an expression are not supported", self._line)
        try:
            parts: list[UOp] = _PARSER.parse_args(text, text)
        except ParseError as error:
            if re.search(r"\[\[[^[$A-Za-z_:]", text):
                raise Broken(_NO_VARIABLE, self._line) from None
            raise Unsupported(f"the filecheck package cannot read this pattern: {error.message}", self._line) from None
        except ValueError as error:
            raise Unsupported(f"the filecheck package cannot read this pattern: {error}", self._line) from None
        return parts

    def _adapt(self, part: UOp, text: str) -> UOp:
        """Groups get names, since the package miscounts the brackets in some expressions."""
        if isinstance(part, Literal) and "[[" in part.content:
            raise Broken(_NO_VARIABLE, self._line)
        if isinstance(part, RE):
            return RE(f"(?:{self._portable(part.content, text)})")
        if isinstance(part, Capture):
            self._defined.append(part.name)
            return RE(f"(?P<v{len(self._defined) - 1}>{self._portable(part.pattern, text)})")
        if isinstance(part, Subst) and part.variable in self._defined:
            latest = max(index for index, name in enumerate(self._defined) if name == part.variable)
            return RE(f"(?P=v{latest})")
        return part

    def _portable(self, regex: str, text: str) -> str:
        """Refuses syntax that means something else in Python than in LLVM's POSIX regular expressions."""
        if "[^]" in text:
            regex = regex.replace("[^\\n]", "[^]\\n")  # the package puts its newline before the bracket
        escapes = [escape for escape in re.findall(r"\\.", regex) if escape[1].isalnum() and escape in text]
        if foreign := escapes + re.findall(r"\(\?|[*+?][?+]", _ESCAPE_OR_SET.sub("x", regex)):
            message = f"'{foreign[0]}' does not mean to FileCheck what it means to Python; use POSIX, such as [0-9]"
            raise Unsupported(message, self._line)
        return regex


def _as_string_block(number: re.Match[str]) -> str:
    name, defines = number.groups()
    return "{{[0-9]+}}" if name is None else f"[[{name}:[0-9]+]]" if defines else f"[[{name}]]"


@contextmanager
def time_limit(line: int | None) -> Iterator[None]:
    """Limits matching time, since Python's regular expressions backtrack and LLVM's do not. Main thread only."""

    def ring(*_: object) -> None:
        raise Broken(f"matching passed the fixed limit of {MATCH_TIME_S} s; simplify nested repetitions", line)

    previous = signal.signal(signal.SIGVTALRM, ring)
    signal.setitimer(signal.ITIMER_VIRTUAL, MATCH_TIME_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
