"""Stand-ins for FileCheck, count, cat and diff."""

import difflib
import re
from collections.abc import Sequence

from lowerdeck.lit.directives import Directive, Syntax, read_directives
from lowerdeck.lit.flags import Flags
from lowerdeck.lit.matching import Matcher, Mismatch
from lowerdeck.lit.outcomes import Broken, Exit, Finding, NoVerdict, Text, Unsupported
from lowerdeck.lit.patterns import Pattern, time_limit
from lowerdeck.lit.workspace import Workspace

LINES_BEFORE, LINES_AFTER, SHOWN_WIDTH = 2, 12, 200

_PREFIX_FLAGS = ("check-prefix", "check-prefixes")
_DISPLAY_FLAGS = ("dump-input", "dump-input-context", "dump-input-filter")
_VALUED_FLAGS = (*_PREFIX_FLAGS, *_DISPLAY_FLAGS, "comment-prefixes", "implicit-check-not", "input-file", "D")


async def file_check(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("FileCheck", [re.sub(r"^-D(?=[^=])", "-D=", word) for word in words], valued=_VALUED_FLAGS)
    forbidden, prefixes = flags.values("implicit-check-not"), _prefixes(flags.values(*_PREFIX_FLAGS))
    syntax = Syntax(
        prefixes or ["CHECK"],
        _prefixes(flags.values("comment-prefixes")) or ["COM", "RUN"],
        strict_whitespace=flags.switch("strict-whitespace"),
        full_lines=flags.switch("match-full-lines"),
        allow_unused_prefixes=flags.switch("allow-unused-prefixes"),
        needs_directives=bool(prefixes or not forbidden),
    )
    variables = _variables(flags.values("D"))
    scoped, allow_empty = flags.switch("enable-var-scope"), flags.switch("allow-empty")
    text = syntax.uniform(workspace.read(flags.value("input-file") or "-", stdin).content)
    flags.values(*_DISPLAY_FLAGS, "dump-input-on-failure", "v", "vv", "color")  # these change only what is shown
    flags.finish()
    if flags.input() == "-":
        raise Broken("FileCheck needs the file with the CHECK lines; add %s")
    checks = workspace.read(flags.input(), stdin)
    is_own = checks.name == workspace.name
    try:
        with time_limit(None):
            directives = read_directives(checks.content, syntax)
            if not text and not allow_empty:
                return _failed("FileCheck's input is empty")
            implicit = [
                Directive("NOT", Pattern(each, None), f"--implicit-check-not={each}", None) for each in forbidden
            ]
            Matcher(text, variables, implicit, scoped).check(directives)
    except Mismatch as mismatch:
        line = mismatch.directive.line
        heading = f"{checks.name}:{line}" if line else checks.name
        detail = f"{heading}: error: {mismatch}\n{_excerpt(text, mismatch.position)}"
        detail += "".join(f"\n{name} is '{value}'" for name, value in mismatch.values.items())
        return _failed(str(mismatch), line if is_own else None, detail)
    except NoVerdict as stop:
        if is_own or stop.finding.line is None:
            raise
        raise type(stop)(f"{checks.name}:{stop.finding.line}: {stop}") from None
    return Exit()


def _prefixes(values: Sequence[str]) -> list[str]:
    prefixes = [prefix for value in values for prefix in value.split(",")]
    for prefix in prefixes:
        if not re.fullmatch(r"[\w-]+", prefix, re.ASCII):
            raise Broken(f"'{prefix}' is no prefix for FileCheck: use letters, digits, '-' and '_'")
    return prefixes


def _variables(definitions: Sequence[str]) -> dict[str, str]:
    variables = {}
    for definition in definitions:
        if not (match := re.fullmatch(r"(\$?[A-Za-z_]\w*)=(.*)", definition)):
            raise Unsupported(f"FileCheck's -D{definition} is not supported; only -DNAME=text is")
        variables[match[1]] = match[2]
    return variables


def _excerpt(text: str, position: int) -> str:
    lines = text.removesuffix("\n").split("\n")
    at = min(text.count("\n", 0, position), len(lines) - 1)
    shown = range(max(at - LINES_BEFORE, 0), min(at + LINES_AFTER + 1, len(lines)))
    rows = [f"{'>' if row == at else ' '}{row + 1:5}  {lines[row][:SHOWN_WIDTH]}".rstrip() for row in shown]
    return "\n".join([f"the input, at line {at + 1} of {len(lines)}:", *rows])


async def count(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    if len(words) != 1 or not re.fullmatch(r"[0-9]{1,9}", words[0]):
        raise Broken("count takes one number of lines")
    lines = stdin.content.count("\n")
    return Exit() if lines == int(words[0]) else _failed(f"expected {words[0]} lines, got {lines}")


async def cat(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("cat", words)
    flags.finish()
    whole = Text()
    for path in flags.files or ["-"]:
        whole = workspace.bounded(whole + workspace.read(path, stdin))
    return Exit(stdout=whole)


async def diff(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("diff", words)
    flags.switch("u")
    flags.finish()
    if len(flags.files) != 2:
        raise Broken("diff takes two files")
    old, new = (workspace.read(path, stdin) for path in flags.files)
    if old.content == new.content:
        return Exit()
    with time_limit(None):
        changes = difflib.unified_diff(
            old.content.split("\n"), new.content.split("\n"), old.name, new.name, lineterm=""
        )
        lines = list(changes)
    finding = Finding(f"{old.name} and {new.name} differ", detail="\n".join(lines[:40]))
    return Exit(1, Text("\n".join([*lines, ""])), findings=[finding])


def _failed(message: str, line: int | None = None, detail: str = "") -> Exit:
    return Exit(1, stderr=f"{detail or message}\n", findings=[Finding(message, line, detail)])
