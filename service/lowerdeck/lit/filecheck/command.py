"""FileCheck's command line."""

import re
from collections import Counter
from collections.abc import Sequence

from lowerdeck.lit.filecheck.directives import Syntax, implicit_not, read_directives
from lowerdeck.lit.filecheck.matching import Matcher, Mismatch
from lowerdeck.lit.filecheck.numeric import NAME, Declarations, read_number
from lowerdeck.lit.filecheck.patterns import Variables, encoded
from lowerdeck.lit.flags import Flags
from lowerdeck.lit.outcomes import Broken, Exit, NoVerdict, Text
from lowerdeck.lit.workspace import Workspace

LINES_BEFORE, LINES_AFTER, SHOWN_WIDTH = 2, 12, 200

_PREFIX_FLAGS = ("check-prefix", "check-prefixes")
# These change only what is shown.
_DISPLAY_FLAGS = {
    "dump-input": "always|fail|never",
    "dump-input-context": "[0-9]+",
    "dump-input-filter": "all|annotation-full|annotation|error",
}
_VALUED_FLAGS = (*_PREFIX_FLAGS, *_DISPLAY_FLAGS, "comment-prefixes", "implicit-check-not", "input-file", "D")


async def file_check(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("FileCheck", [re.sub(r"^--?D(?=.)", "-D=", word) for word in words], valued=_VALUED_FLAGS)
    forbidden, definitions = flags.values("implicit-check-not"), flags.values("D")
    syntax = _syntax(flags, has_implicit_checks=bool(forbidden))
    scoped, may_overlap = flags.switch("enable-var-scope"), flags.switch("allow-deprecated-dag-overlap")
    allow_empty, input_file = flags.switch("allow-empty"), flags.value("input-file") or "-"
    _take_display_flags(flags)
    flags.finish()
    if flags.input() == "-":
        raise Broken("FileCheck needs the file with the CHECK lines; add %s")
    checks = workspace.read(flags.input(), stdin)
    text = encoded(syntax.uniform(workspace.read(input_file, stdin).content))
    is_own = checks.name == workspace.name
    declarations = Declarations()
    try:
        with workspace.time_limit():
            variables = _defined(definitions, declarations)
            implicit = [implicit_not(each, syntax, declarations) for each in forbidden]
            directives = read_directives(checks.content, syntax, declarations)
            if not text and not allow_empty:
                return Exit.failed("FileCheck's input is empty")
            Matcher(text, variables, implicit, scoped=scoped, may_overlap=may_overlap).check(directives)
    except Mismatch as mismatch:
        line = mismatch.directive.line
        heading = f"{checks.name}:{line}" if line else checks.name
        detail = f"{heading}: error: {mismatch}\n{_excerpt(text, mismatch.position)}"
        detail += "".join(f"\n{name} is '{value}'" for name, value in mismatch.values.items())
        return Exit.failed(str(mismatch), line if is_own else None, detail)
    except NoVerdict as stop:
        if is_own or stop.finding.line is None:
            raise
        raise type(stop)(f"{checks.name}:{stop.finding.line}: {stop}") from None
    return Exit()


def _syntax(flags: Flags, *, has_implicit_checks: bool) -> Syntax:
    prefixes, comment_prefixes = _prefixes(flags.values(*_PREFIX_FLAGS)), _prefixes(flags.values("comment-prefixes"))
    syntax = Syntax(
        prefixes or Syntax.prefixes,
        comment_prefixes or Syntax.comment_prefixes,
        strict_whitespace=flags.switch("strict-whitespace"),
        full_lines=flags.switch("match-full-lines"),
        ignore_case=flags.switch("ignore-case"),
        allow_unused_prefixes=flags.switch("allow-unused-prefixes"),
        needs_directives=bool(prefixes) or not has_implicit_checks,
    )
    [(commonest, times)] = Counter([*syntax.prefixes, *syntax.comment_prefixes]).most_common(1)
    if times > 1:
        raise Broken(f"FileCheck has the prefix '{commonest}' twice, among its check and comment prefixes")
    return syntax


def _prefixes(values: Sequence[str]) -> list[str]:
    prefixes = [prefix for value in values for prefix in value.split(",")]
    for prefix in prefixes:
        if not re.fullmatch(r"[\w-]+", prefix, re.ASCII):
            raise Broken(f"'{prefix}' is no prefix for FileCheck: use letters, digits, '-' and '_'")
    return prefixes


def _take_display_flags(flags: Flags) -> None:
    for name in ("dump-input-on-failure", "v", "vv", "color"):
        flags.switch(name)
    for name, allowed in _DISPLAY_FLAGS.items():
        for value in flags.values(name):
            if not re.fullmatch(allowed, value):
                raise Broken(f"FileCheck: --{name} takes {allowed}, not '{value}'")


def _defined(definitions: Sequence[str], declarations: Declarations) -> Variables:
    variables = Variables()
    for definition in definitions:
        name, equals, value = definition.partition("=")
        if name.startswith("#") and value.strip():
            number = read_number(f"{name[1:]}:{value}", declarations, None)
            variables.numbers[str(number.defines)] = number.evaluate(variables.numbers)
        elif equals and re.fullmatch(NAME, name) and name not in declarations.formats:
            declarations.strings.add(name)
            variables.strings.setdefault(name, encoded(value))
        else:
            raise Broken(f"FileCheck's -D{definition} must be -DNAME=text or -D#NAME=number, with a name of one kind")
    return variables


def _excerpt(text: bytes, position: int) -> str:
    lines = text.decode(errors="replace").removesuffix("\n").split("\n")
    at = min(text.count(b"\n", 0, position), len(lines) - 1)
    shown = range(max(at - LINES_BEFORE, 0), min(at + LINES_AFTER + 1, len(lines)))
    rows = [f"{'>' if row == at else ' '}{row + 1:5}  {lines[row][:SHOWN_WIDTH]}".rstrip() for row in shown]
    return "\n".join([f"the input, at line {at + 1} of {len(lines)}:", *rows])
