"""A worker's view of an image: its entries, and what a diagnostic needs of its text."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location, Position
from lowerdeck.ir.types import FunctionType
from lowerdeck.passes.conversion.from_spirv.direct import launch_key
from lowerdeck.reporting import Quotes
from lowerdeck.runtime import Entry, image_file
from lowerdeck.runtime.frame import Frame
from lowerdeck.runtime.image_file import Section
from lowerdeck.runtime.lines import LineTable
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import Parser
from lowerdeck_api import ExecuteOptions

_MOST_MANIFESTS = 256


class StoredEntry(BaseModel):
    """An `Entry` that can be called, with its types as text."""

    name: str
    position: Position
    written: str
    lowered: str | None
    index_width: int
    bare_pointers: bool
    launch: str | None
    """For a shader, the `launch_key` that it was compiled for."""

    @staticmethod
    def of(entry: Entry, launch: str | None) -> StoredEntry:
        assert entry.loc is not None
        return StoredEntry(
            name=entry.name,
            position=entry.loc.position,
            written=FunctionType(tuple(entry.inputs), tuple(entry.outputs)).text,
            lowered=entry.lowered_type.text if entry.lowered_type else None,
            index_width=entry.index_width,
            bare_pointers=entry.bare_pointers,
            launch=launch,
        )

    @cached_property
    def frame(self) -> Frame:
        written, lowered = _function_type(self.written), _function_type(self.lowered) if self.lowered else None
        loc = Location.at(*self.position)
        convention = self.index_width, self.bare_pointers, lowered
        return Frame(Entry(self.name, loc, written.inputs, written.results, *convention))


class Manifest(BaseModel):
    filename: str
    checks: bool
    functions: list[str]
    """All that the text defines, with or without an entry here."""
    entries: dict[str, StoredEntry]
    is_threaded: bool = False


class FaultContext(BaseModel):
    """Read only when there is something to report."""

    quotes: Quotes
    shared_lines: list[tuple[Position, list[tuple[Position, Position]]]]


@dataclass(frozen=True)
class Image:
    """Good for as long as its descriptor is open."""

    name: str
    descriptor: int
    manifest: Manifest

    @property
    def is_threaded(self) -> bool:
        return self.manifest.is_threaded

    def can_run(self, options: ExecuteOptions) -> bool:
        stored = self.manifest.entries.get(options.entry)
        if stored is None or options.checks != self.manifest.checks:
            return False
        return options.workgroups is None if stored.launch is None else stored.launch == launch_key(options)

    @cached_property
    def context(self) -> FaultContext:
        return FaultContext.model_validate_json(image_file.read(self.descriptor, Section.QUOTES))

    def line_table(self) -> LineTable:
        shared = {call: dict(places) for call, places in self.context.shared_lines}
        return LineTable(image_file.read(self.descriptor, Section.LINE_TABLE), shared)


class Images:
    """Opens images, and remembers the manifests of recent ones. It keeps no descriptor."""

    def __init__(self) -> None:
        self._manifests: dict[str, Manifest] = {}

    def open(self, descriptor: int) -> Image:
        name = image_file.read(descriptor, Section.NAME).decode()
        manifest = self._manifests.pop(name, None)
        if manifest is None:
            manifest = Manifest.model_validate_json(image_file.read(descriptor, Section.MANIFEST))
        self._manifests[name] = manifest
        if len(self._manifests) > _MOST_MANIFESTS:
            del self._manifests[next(iter(self._manifests))]
        return Image(name, descriptor, manifest)


def _function_type(text: str) -> FunctionType:
    type: Type = Parser(Source(text), ParseOptions(allow_unregistered=True)).type()
    assert isinstance(type, FunctionType)
    return type
