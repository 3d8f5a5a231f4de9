"""Finds the CHECK lines of a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lowerdeck.lit.outcomes import Broken
from lowerdeck.lit.patterns import Pattern

_KINDS = "NEXT|SAME|NOT|DAG|LABEL|EMPTY"
_SUFFIX = re.compile(rf"(?:-({_KINDS})|-COUNT-([1-9]\d{{0,8}}))?(\{{ *LITERAL *\}})?:")
_BAD_SUFFIX = re.compile(rf"-COUNT-|-NOT-(?:{_KINDS}):|-(?:{_KINDS})-NOT:|_(?:{_KINDS}|COUNT-\d+):")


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
    prefixes: Sequence[str]
    comment_prefixes: Sequence[str]
    strict_whitespace: bool
    full_lines: bool
    allow_unused_prefixes: bool
    needs_directives: bool

    def uniform(self, text: str) -> str:
        text = text.replace("\r\n", "\n")
        return text if self.strict_whitespace else re.sub(r"[ \t]{2,}|\t", " ", text)


def read_directives(source: str, syntax: Syntax) -> list[Directive]:
    names = sorted([*syntax.prefixes, *syntax.comment_prefixes], key=len, reverse=True)
    prefix = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, names))})", re.ASCII)
    directives: list[Directive] = []
    used, has_anchor = set(), False
    for number, line in enumerate(syntax.uniform(source).split("\n"), 1):
        for found in prefix.finditer(line):
            if found[0] in syntax.comment_prefixes:
                if line.startswith(":", found.end()):
                    break
            elif suffix := _SUFFIX.match(line, found.end()):
                directive = _directive(found[0], suffix, number, syntax)
                if directive.kind in ("NEXT", "SAME", "EMPTY") and not has_anchor:
                    raise Broken(f"{found[0]}-{directive.kind} has no {found[0]} line before it", number)
                has_anchor |= directive.kind not in ("NOT", "DAG")
                directives.append(directive)
                used.add(found[0])
                break
            elif _BAD_SUFFIX.match(line, found.end()):
                raise Broken(f"'{line[found.start() :].split()[0][:40]}' is no directive of FileCheck", number)
    unused = [name for name in syntax.prefixes if name not in used]
    if unused and syntax.needs_directives and not (syntax.allow_unused_prefixes and used):
        raise Broken(f"there is no {unused[0]}: line for FileCheck to check")
    return directives


def _directive(prefix: str, suffix: re.Match[str], line: int, syntax: Syntax) -> Directive:
    kind, text = suffix[1] or "", suffix.string[suffix.end() :]
    name = prefix + suffix[0]
    if not (syntax.strict_whitespace and syntax.full_lines):
        text = text.strip(" \t")
    if (kind == "EMPTY") == bool(text):
        raise Broken(f"{name} takes no pattern" if text else f"{name} has no pattern", line)
    margin = None if kind == "NOT" or not syntax.full_lines else "" if syntax.strict_whitespace else " *"
    pattern = (
        Pattern("{{\n$}}", line) if kind == "EMPTY" else Pattern(text, line, literal=bool(suffix[3]), whole_line=margin)
    )
    if kind == "LABEL" and pattern.has_variables:
        raise Broken(f"{name} cannot define or use a variable", line)
    return Directive(kind, pattern, f"{name} {text}", line, int(suffix[2] or 1))
