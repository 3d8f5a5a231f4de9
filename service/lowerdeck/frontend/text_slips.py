"""Explains text that does not parse: what else was pasted, or a habit from another language."""

from __future__ import annotations

import re
from dataclasses import replace

from lowerdeck.frontend.type_slips import NO_EARLY_RETURN
from lowerdeck.ir.diagnostics import Diagnostic
from lowerdeck.ir.location import Location
from lowerdeck.syntax.lexer import Source

_FENCE = re.compile(r"^[ \t]*+(?P<at>```|~~~)", re.MULTILINE)
_REACH = 200  # characters on either side of the error

# The start of a line that is not MLIR, what it is, and what to do.
_FOREIGN_LINES = (
    (
        r"(?:\$ )?\S*(?:-opt|mlir-translate|mlir-(?:cpu-)?runner)(?:-\d+)?\s",
        "this is a shell command, not MLIR",
        "give the text of the file that it reads, and its flags as the pipeline",
    ),
    (
        r"; ModuleID|source_filename =|target (?:triple|datalayout) =|(?:define|declare) [^@]*@",
        "this is LLVM IR, not MLIR",
        "mlir-translate --import-llvm turns it into MLIR",
    ),
)
# What comes just before the error, what starts at it, and the hint.
_HABITS = (
    (r"\]\s*", r"\[", "write all the subscripts in one pair of brackets, as in %m[%i, %j]"),
    (r"%[\w$.-]+\[[^\]]*", r"\d", "a subscript is a value: define it first, as in %c0 = arith.constant 0 : index"),
    (r"\d", r"[eE][-+]?\d", "a float needs a point before its exponent, as in 1.0e-3"),
    (
        r"(?:constant\s+|dense<[-\d\s,.[\]]*)",
        r"-?\d+\.\d*[^:]*: (?:\w+<[\dx]*)?(?:i\d|index)",
        "drop the point, or give a float type",
    ),
    (r"", r"return\b", NO_EARLY_RETURN.format("scf.yield")),
    (r"", r";", "an op needs no semicolon, and a comment starts with //"),
)
_LITERAL_OPERAND = "an operand is a value: define the number first, as in %c = arith.constant {} : {}"


def explained(error: Diagnostic, source: Source) -> Diagnostic:
    if error.loc is None or error.code not in ("syntax_error", "unknown_op"):
        return error
    if fence := _FENCE.search(source.text):  # valid MLIR has no code fence, and prose around one fails first
        loc = Location.at(*source.position_at(fence.start("at")))
        hint = "keep only the MLIR between the fences"
        return Diagnostic("syntax_error", "this is the fence of a Markdown code block, not MLIR", loc, hint)
    line, at = source.line(error.loc.position.line), source.index_in_line(error.loc.position)
    for start, message, hint in _FOREIGN_LINES:
        if re.match(start, line[:_REACH].lstrip()):
            return Diagnostic("syntax_error", message, error.loc, hint)
    before, after = line[max(0, at - _REACH) : at], line[at : at + _REACH]
    if error.hint is None or error.code == "unknown_op":
        for behind, ahead, hint in _HABITS:
            if re.match(ahead, after) and re.search(rf"{behind}\Z", before):
                return replace(error, hint=hint)
    if error.message.startswith("expected a value") and (literal := re.match(r"-?\d+(\.\d*)?", after)):
        return replace(error, hint=_LITERAL_OPERAND.format(literal[0], "f32" if literal[1] else "i32"))
    return error
