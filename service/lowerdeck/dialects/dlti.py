"""Data layout specifications. Only the width of `index` matters here; the rest is kept as written."""

from __future__ import annotations

from functools import partial

from lowerdeck.ir.attributes import OpaqueAttr
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS


class DataLayoutAttr(OpaqueAttr):
    """`#dlti.dl_spec<...>`, or one `#dlti.dl_entry<...>` of it."""

    index_width: int | None = None


def declared_index_width(op: Operation) -> int | None:
    """The index width from the nearest specification, on the op or an ancestor, that states one."""
    specs = (each.attrs.get("dlti.dl_spec") for each in (op, *op.ancestors()))
    widths = (spec.index_width for spec in specs if isinstance(spec, DataLayoutAttr))
    return next((width for width in widths if width is not None), None)


def _parse(name: str, parser: AttributeParser) -> DataLayoutAttr:
    start = parser.pos
    written = f"#{name}{parser.bracketed_text()}"
    end, parser.pos = parser.pos, start
    width = None
    while width is None and parser.pos < end:
        if parser.token in parser.aliases:
            entry = parser.use_alias()
            width = entry.index_width if isinstance(entry, DataLayoutAttr) else None
        elif parser.advance() == "index" and parser.token in (",", "=") and parser.peek().isdigit():
            parser.advance()
            width = parser.unsigned_integer()
    parser.pos = end
    return DataLayoutAttr(written, None, width)


ATTRIBUTE_PARSERS.update({name: partial(_parse, name) for name in ("dlti.dl_spec", "dlti.dl_entry")})
