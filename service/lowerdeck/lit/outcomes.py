"""How a command and a test can end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum

CRASHED = -1
"""The status of a command that a signal would have ended."""


@dataclass(frozen=True)
class Finding:
    """`line` is in the test's own file. `detail` is for a log: source lines, carets and hints."""

    message: str
    line: int | None = None
    detail: str = ""


class NoVerdict(Exception):
    """Aborts a test with upstream's result unknown, so `not` and XFAIL cannot make it a pass."""

    def __init__(self, message: str, line: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.finding = Finding(message, line, detail)


class Unsupported(NoVerdict):
    """The test asks for something that Lowerdeck does not do."""


class Broken(NoVerdict):
    """The test is malformed, or it exceeded a limit."""


class TimedOut(Broken):
    """The program was still running at its time limit."""


@contextmanager
def at_line(line: int | None) -> Iterator[None]:
    """Places what is raised in it, unless that has a line."""
    try:
        yield
    except NoVerdict as stop:
        stop.finding = replace(stop.finding, line=stop.finding.line or line)
        raise


@dataclass(frozen=True)
class Module:
    """MLIR as a piece of a file and the pipelines run on it since. The next tool starts again from the file's text."""

    ir: str
    filename: str
    first_line: int = 1
    pipelines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Text:
    """What a file or a pipe holds. `modules` is there if mlir-opt printed it, and it has not been changed."""

    content: str = ""
    name: str = "<stdin>"
    modules: tuple[Module, ...] = ()

    def __add__(self, other: "Text") -> "Text":
        return Text(self.content + other.content) if self.content and other.content else self if self.content else other


@dataclass(frozen=True)
class Exit:
    """A finished command. `findings` explain a status other than 0."""

    status: int = 0
    stdout: Text = Text()
    stderr: str = ""
    findings: Sequence[Finding] = ()

    @staticmethod
    def failed(message: str, line: int | None = None, detail: str = "") -> "Exit":
        return Exit(1, stderr=f"{detail or message}\n", findings=[Finding(message, line, detail)])


class Verdict(Enum):
    PASS = "passed"
    XFAIL = "failed as expected"
    UNSUPPORTED = "unsupported"
    FAIL = "failed"
    XPASS = "passed unexpectedly"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.FAIL, Verdict.XPASS)


@dataclass(frozen=True)
class Outcome:
    """A finished test. `command` is the RUN line at which it stopped."""

    path: str
    verdict: Verdict
    findings: Sequence[Finding] = ()
    command: str = ""
    seconds: float = 0

    def fails(self, *, strict: bool) -> bool:
        return self.verdict.is_failure or (strict and self.verdict is Verdict.UNSUPPORTED)
