"""Turns the `.loc` directives of assembly into comments that quote the submitted text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable

_LOC = re.compile(r"\t\.loc\t\d+ (\d+) ")
_FILE = re.compile(r'\t\.file\t\d+ "')
_SECTION = re.compile(r"\t\.(?:section\t|text$|data$|bss$)")
_DEBUG_SECTION = re.compile(r"\t\.section\t(?:\.debug[_$]|__DWARF,)")
_LINE_LABEL = re.compile(r"\.?L(?:tmp|func_begin|func_end)\d+\b")
_FRAMES_FOR_DEBUGGING = "\t.cfi_sections .debug_frame"
_LONGEST_QUOTE = 120


def _comment_marker(triple: str) -> str:
    if triple.startswith("aarch64"):
        return ";" if "apple" in triple else "//"
    # A lone # would be a preprocessor directive to Apple's driver, and with a number, a line marker to any assembler.
    return "##" if "apple" in triple else "#"


def with_source_comments(assembly: str, triple: str, source_line: Callable[[int], str]) -> str:
    """Each run of instructions from one line gets a comment. All that only the line table needed is dropped."""
    marker, kept = _comment_marker(triple), []
    quotes: dict[int, str] = {}
    current, is_debug = 0, False
    lines = assembly.split("\n")
    if _FRAMES_FOR_DEBUGGING in lines:
        lines = [line for line in lines if not line.startswith("\t.cfi_")]
    for line in lines:
        if _SECTION.match(line):
            is_debug = bool(_DEBUG_SECTION.match(line))
        if found := _LOC.match(line):
            if (number := int(found[1])) not in (0, current):
                if number not in quotes:
                    quotes[number] = f"\t{marker} line {number}: {_quoted(source_line(number))}"
                kept.append(quotes[number])
            current = number or current
        elif not _FILE.match(line) and not (is_debug and _belongs_to_debug_section(line)):
            kept.append(line)
    mentions = Counter(label for line in kept for label in _LINE_LABEL.findall(line))
    return "\n".join(line for line in kept if not (line.endswith(":") and mentions[line[:-1]] == 1))


def _belongs_to_debug_section(line: str) -> bool:
    """Directives that concern the whole file, such as `.ident`, may follow the section's data."""
    data = (".byte", ".short", ".long", ".quad", ".ascii", ".asciz", ".word", ".half", ".hword", ".xword", ".int")
    return line.endswith(":") or line.lstrip().startswith((".section", ".p2align", *data))


def _quoted(text: str) -> str:
    """One printable line, which no assembler or C preprocessor continues onto the next."""
    text = " ".join(text.lstrip()[: 2 * _LONGEST_QUOTE].split())
    text = text[:_LONGEST_QUOTE] + "..." * (len(text) > _LONGEST_QUOTE)
    text = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
    return text.replace("/*", "/ *") + "." * text.endswith(("\\", "??/"))
