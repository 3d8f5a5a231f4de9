"""The `{-# dialect_resources: {builtin: {...}} #-}` section, which holds the data of `dense_resource` constants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lowerdeck.ir.dense import DenseResourceAttr, MissingResourceAttr, Resource
from lowerdeck.ir.interning import Attribute, Interned, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.cursor import Cursor
from lowerdeck.syntax.literals import decode_data, parse_hex_string, static_type

_ALIGNMENT_BYTES = 4


class Resources:
    """Decodes each blob once, when a constant first names it. Those of other dialects are passed over."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._places: dict[str, int] = {}
        self._blobs: dict[str, Resource] = {}
        self._attrs: dict[tuple[str, Type], DenseResourceAttr] = {}
        resume, tokens = cursor.pos, cursor.tokens
        for at in [at for at, token in enumerate(tokens) if token == "{-#"]:
            cursor.pos = at + 1
            if not cursor.accept("#-}"):
                cursor.separated(lambda: self._entry(()))
                cursor.expect("#-}", "to close the resources")
        cursor.pos = resume

    def _entry(self, path: tuple[str, ...]) -> None:
        cursor = self._cursor
        name = resource_name(cursor)
        cursor.expect(":")
        if len(path) < 2:
            cursor.delimited("{", lambda: self._entry((*path, name)))
            return
        if path == ("dialect_resources", "builtin"):
            self._places[name] = cursor.pos
        cursor.advance()

    def attribute(self, name: str, type: Type, at: int) -> Attribute:
        cursor = self._cursor
        type, _ = static_type(cursor, type, at)
        if name not in self._places:
            return MissingResourceAttr(type, name)
        if (name, type) not in self._attrs:
            resource = self._blobs.get(name) or self._blobs.setdefault(name, self._read(name))
            data = decode_data(cursor, resource.contents, type, at, f"the resource '{name[:80]}'")
            self._attrs[name, type] = DenseResourceAttr.of_resource(resource, type, data)
        return self._attrs[name, type]

    def _read(self, name: str) -> Resource:
        cursor, at = self._cursor, self._places[name]
        resume, cursor.pos = cursor.pos, at
        head, contents = parse_hex_string(cursor, _ALIGNMENT_BYTES)
        cursor.pos = resume
        alignment = int.from_bytes(head, "little")
        if len(head) < _ALIGNMENT_BYTES or alignment.bit_count() > 1:
            message = f"the resource '{name[:80]}' must start with its alignment, a power of two, in 4 bytes"
            raise cursor.error(message, at, hint='an alignment of 4 is "0x04000000..."')
        return Resource(name, alignment, contents)


def resource_name(cursor: Cursor) -> str:
    return cursor.string() if cursor.token.startswith('"') else cursor.keyword("a resource's name")


def spell_resources(module: Operation) -> str:
    """The section for the blobs that the module uses; empty if it uses none."""
    used = dict.fromkeys(resource for op in module.walk() for resource in _resources_in(_attached(op)))
    if not used:
        return ""
    blobs = ",\n      ".join(resource.spell() for resource in used)
    return f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n      {blobs}\n    }}\n  }}\n#-}}\n"


def _resources_in(parts: Iterable[object]) -> Iterator[Resource]:
    for part in parts:
        if isinstance(part, DenseResourceAttr):
            yield part.resource
        elif isinstance(part, tuple):
            yield from _resources_in(part)
        elif isinstance(part, Interned) and part.is_transient:
            yield from _resources_in(vars(part).values())


def _attached(op: Operation) -> list[Interned]:
    """A type can name a resource too, in a tensor's encoding."""
    arguments = [arg for region in op.regions for block in region.blocks for arg in block.args]
    return [*op.attrs.values(), *(value.type for value in (*op.results, *arguments))]
