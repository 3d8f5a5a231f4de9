"""Finds the CHECK lines of a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lowerdeck.lit.filecheck.numeric import Declarations
from lowerdeck.lit.filecheck.patterns import Pattern
from lowerdeck.lit.outcomes import Broken, at_line

MAX_REPEATS = 2**31 - 1

_MODIFIERS = r"\{\s*LITERAL\s*(?:,\s*LITERAL\s*)*\}"
_SUFFIX = re.compile(rf"(?:([-_])(?:(NEXT|SAME|NOT|DAG|LABEL|EMPTY)|COUNT-0*([0-9]{{1,10}})))?({_MODIFIERS})?:")
_BAD_SUFFIX = re.compile(
    r"[-_](?:COUNT-(?!0*[1-9][0-9]{0,8}\{)|NOT-(?:DAG|NEXT|SAME|EMPTY):|(?:DAG|NEXT|SAME|EMPTY)-NOT:)"
)


@dataclass(frozen=True)
class Directive:
    kind: str
    """What follows the prefix, such as `NEXT`; empty for a plain one and for COUNT."""
    pattern: Pattern
    written: str
    line: int | None
    count: int = 1


@dataclass(frozen=True)
class Syntax:
    prefixes: Sequence[str] = ("CHECK",)
    comment_prefixes: Sequence[str] = ("COM", "RUN")
    strict_whitespace: bool = False
    full_lines: bool = False
    ignore_case: bool = False
    allow_unused_prefixes: bool = False
    needs_directives: bool = True

    def uniform(self, text: str) -> str:
        text = text.replace("\r\n", "\n")
        return text if self.strict_whitespace else re.sub(r"[ \t]{2,}|\t", " ", text)


def read_directives(source: str, syntax: Syntax, declarations: Declarations) -> list[Directive]:
    names = sorted([*syntax.prefixes, *syntax.comment_prefixes], key=len, reverse=True)
    prefix = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, names))})", re.ASCII)
    directives: list[Directive] = []
    used, has_anchor = set(), False
    for number, line in enumerate(syntax.uniform(source).split("\n"), 1):
        for found in prefix.finditer(line):
            if found[0] in syntax.comment_prefixes:
                if line.startswith(":", found.end()):
                    break
                continue
            suffix = _SUFFIX.match(line, found.end())
            if suffix and suffix[1] != "_" and 0 < int(suffix[3] or 1) <= MAX_REPEATS:
                with at_line(number):
                    directive = _directive(found[0], suffix, number, syntax, declarations)
                if directive.kind in ("NEXT", "SAME", "EMPTY") and not has_anchor:
                    raise Broken(f"{found[0]}-{directive.kind} has no {found[0]} line before it", number)
                has_anchor |= directive.kind not in ("NOT", "DAG")
                directives.append(directive)
                used.add(found[0])
                break
            if suffix or _BAD_SUFFIX.match(line, found.end()):
                raise Broken(f"'{line[found.start() :].split()[0][:40]}' is no directive of FileCheck", number)
    unused = [name for name in syntax.prefixes if name not in used]
    if unused and syntax.needs_directives and not (syntax.allow_unused_prefixes and used):
        raise Broken(f"there is no {unused[0]}: line for FileCheck to check")
    return directives


def implicit_not(text: str, syntax: Syntax, declarations: Declarations) -> Directive:
    if not (text := text.rstrip(" \t")):
        raise Broken("--implicit-check-not has no pattern")
    pattern = Pattern(text, None, declarations, ignore_case=syntax.ignore_case)
    return Directive("NOT", pattern, f"--implicit-check-not={text}", None)


def _directive(prefix: str, suffix: re.Match[str], line: int, syntax: Syntax, declarations: Declarations) -> Directive:
    kind, text = suffix[2] or "", suffix.string[suffix.end() :]
    name = prefix + suffix[0]
    if not (syntax.strict_whitespace and syntax.full_lines):
        text = text.strip(" \t")
    if (kind == "EMPTY") == bool(text):
        raise Broken(f"{name} takes no pattern" if text else f"{name} has no pattern")
    if kind == "EMPTY":
        return Directive(kind, Pattern("{{\n$}}", line, declarations), name, line)
    margin = None if kind == "NOT" or not syntax.full_lines else "" if syntax.strict_whitespace else " *"
    pattern = Pattern(
        text, line, declarations, is_literal=bool(suffix[4]), ignore_case=syntax.ignore_case, margin=margin
    )
    if kind == "LABEL" and pattern.has_variables:
        raise Broken(f"{name} cannot define or use a variable")
    return Directive(kind, pattern, f"{name} {text}", line, int(suffix[3] or 1))
