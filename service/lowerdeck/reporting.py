"""Findings as clients get them: with lines and columns, and rendered with the source line and a caret."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from pydantic import BaseModel

import lowerdeck_api as api
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.diagnostics import Diagnostic, Note, visible
from lowerdeck.ir.location import Location, Position
from lowerdeck.passes.conversion.from_spirv.shaders import Shader
from lowerdeck.syntax.lexer import Source

_MAX_MESSAGE = 2000
_MAX_REMARKS = 1000
_EXCERPT = 160  # characters of a long line
_WHOLE_LINE = 2048

# How a message or a hint writes each part of the API that it may name, and that part's name on the wire.
_FIELDS = (
    *(f"execute.{name}" for name in api.ExecuteOptions.model_fields),
    *(f"target.{name}" for name in api.Target.model_fields),
    *(name for name in api.CompileRequest.model_fields if "_" in name),
)
CONTROLS = {
    **{name: name for name in _FIELDS},
    **{f"emit '{kind}'": f"emit.{kind}" for kind in get_args(api.Emit)},
    **{verb + route: route for verb in ("GET ", "") for route in ("/v1/passes", "/v1/dialects")},
}
# What follows a quote or a sigil is the user's own text.
_CONTROL = re.compile(rf"""(?<![\w.'"@%#!^$-])({"|".join(map(re.escape, CONTROLS))})(?!\w)""")


class Quotes(BaseModel):
    """What diagnostics need of a text that is no longer at hand. It holds none of the large constants."""

    lines: dict[int, str] = {}
    cuts: dict[int, dict[int, tuple[str, str]]] = {}
    """For a long or abridged line, the text before and after each op's column."""
    origins: dict[int, dict[int, str]] = {}

    @staticmethod
    def of(locations: Iterable[Location], source: Source) -> Quotes:
        quotes, columns = Quotes(), defaultdict[int, set[int]](set)
        for loc in locations:
            line, column = loc.position
            columns[line].add(column)
            if loc.annotation and loc.annotation.origin:
                quotes.origins.setdefault(line, {})[column] = loc.annotation.origin
        for line, used in columns.items():
            text, last = source.line(line), Position(line, max(used))
            if len(text) <= _WHOLE_LINE and source.index_in_line(last) == last.column - 1:
                quotes.lines[line] = text
            else:
                quotes.cuts[line] = {at: _cut(text, source.index_in_line(Position(line, at))) for at in used}
        return quotes

    def around(self, line: int, column: int) -> tuple[str, str]:
        return self.cuts.get(line, {}).get(column) or _cut(self.lines.get(line, ""), column - 1)


def report(diagnostic: Diagnostic, stage: str, source: Source | Quotes, filename: str) -> api.Diagnostic:
    message, hint = _shown(diagnostic.message), diagnostic.hint and _shown(diagnostic.hint)
    name = _shown(filename).replace("\n", "\\n")
    lines = _excerpt(f"{diagnostic.severity}: {message}", diagnostic.loc, source, name)
    notes = []
    for note in (*diagnostic.notes, *_origin(diagnostic.loc, source)):
        notes.append(api.Note(message=_shown(note.message), **_place(note.loc)))
        lines += _excerpt(f"note: {notes[-1].message}", note.loc, source, name)
    return api.Diagnostic(
        severity=diagnostic.severity,
        code=diagnostic.code,
        stage=stage,
        message=message,
        hint=hint,
        suggested_pipeline=diagnostic.suggested_pipeline,
        notes=notes,
        rendered="\n".join(lines + [f"hint: {hint}"] * bool(hint)),
        message_parts=_parts(message),
        hint_parts=_parts(hint or ""),
        **_place(diagnostic.loc),
    )


def report_remarks(remarks: Iterable[Diagnostic], source: Source, filename: str) -> list[api.Remark]:
    """In source order. Inlining and unrolling repeat an op's remark, which is then given once."""
    distinct = {(_position(remark), remark.code, remark.message): remark for remark in remarks}
    ordered = sorted(distinct.values(), key=_position)
    reported = (report(remark, "passes", source, filename) for remark in ordered[:_MAX_REMARKS])
    listed = [api.Remark(kind=each.code, **each.model_dump(include=set(api.Remark.model_fields))) for each in reported]
    if (excess := len(ordered) - _MAX_REMARKS) > 0:
        message = f"{excess:,} more are left out, past the fixed limit of {_MAX_REMARKS:,} remarks"
        listed.append(api.Remark(kind="omitted", message=message, rendered=f"remark: {message}"))
    return listed


def _position(remark: Diagnostic) -> tuple[int, ...]:
    return tuple(_place(remark.loc).values())


def _parts(text: str) -> list[api.TextPart] | None:
    pieces = _CONTROL.split(text)
    controls = [None, *(each for piece in pieces[1::2] for each in (CONTROLS[piece], None))]
    parts = [
        api.TextPart(text=piece, control=control) for piece, control in zip(pieces, controls, strict=True) if piece
    ]
    return parts if len(pieces) > 1 else None


def describe_function(function: FunctionLike, shader: Shader | None = None) -> api.Signature:
    parameters = function.body.entry.args if shader is None else shader.parameters
    return api.Signature(
        name=function.sym_name,
        line=function.loc.position.line,
        parameters=[api.Parameter(name=value.name, type=value.type.text) for value in parameters],
        results=[type.text for type in function.type.results],
        workgroup_size=list(shader.local_size) if shader and shader.local_size else None,
    )


def _origin(loc: Location | None, source: Source | Quotes) -> list[Note]:
    """The place in the user's own program that a `loc(...)` names. A run-time fault knows only its position."""
    if loc is None:
        return []
    if isinstance(source, Quotes):
        origin = source.origins.get(loc.position.line, {}).get(loc.position.column)
    else:
        annotation = loc.annotation or source.annotation_at(loc.position)
        origin = annotation.origin if annotation else None
    return [Note(f"it comes from {origin}")] if origin else []


def _place(loc: Location | None) -> dict[str, int]:
    return {} if loc is None else loc.position._asdict()


def _excerpt(headline: str, loc: Location | None, source: Source | Quotes, filename: str) -> list[str]:
    if loc is None:
        return [f"{filename}: {headline}"]
    line, column = loc.position
    if isinstance(source, Quotes):
        before, after = map(_shown, source.around(line, column))
    else:
        before, after = map(_shown, _cut(source.line(line), source.index_in_line(loc.position)))
    return [f"{filename}:{line}:{column}: {headline}", before + after, "".join(map(_blank, before)) + "^"]


def _cut(text: str, at: int) -> tuple[str, str]:
    """The part of a line to show, before an index and from it on."""
    start = max(0, at - _EXCERPT // 2) if len(text) > _EXCERPT else 0
    before = "..." * bool(start) + text[start:at]
    return before, text[at : start + _EXCERPT] + "..." * (len(text) > start + _EXCERPT)


def _blank(character: str) -> str:
    """White space of the character's width on a terminal."""
    if character == "\t":
        return character
    return "" if unicodedata.combining(character) else "  " if unicodedata.east_asian_width(character) in "WF" else " "


def _shown(text: str) -> str:
    return visible(text if len(text) <= _MAX_MESSAGE else f"{text[:_MAX_MESSAGE]}...")
