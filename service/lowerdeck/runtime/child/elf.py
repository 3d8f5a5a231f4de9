"""The few facts that we need from a 64-bit little-endian ELF object."""

from __future__ import annotations

import struct
from typing import NamedTuple

_SECTION_TABLE = struct.Struct("<40xQ12xHH")
_SECTION = struct.Struct("<IIQ8xQQI20x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<Q4xIq")
_SYMBOL_TABLE, _EXECUTABLE = 2, 4
_ELSEWHERE = 2**62


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    section: int
    value: int


class ObjectFile:
    def __init__(self, image: bytes) -> None:
        self.image = image
        start, count, names = _SECTION_TABLE.unpack_from(image)
        self.sections = [Section(*row) for row in _SECTION.iter_unpack(image[start : start + count * _SECTION.size])]
        self._named = {self._string(names, section.name): section for section in self.sections}
        table = next(section for section in self.sections if section.kind == _SYMBOL_TABLE)
        self.symbols = [
            Symbol(self._string(table.link, name), section, value)
            for name, section, value in _SYMBOL.iter_unpack(self._contents(table))
        ]

    def undefined(self) -> list[str]:
        return [symbol.name for symbol in self.symbols if symbol.name and not symbol.section]

    def symbol(self, name: str) -> Symbol:
        return next(symbol for symbol in self.symbols if symbol.name == name)

    def line_table(self, code_section: int) -> bytearray:
        """DWARF's line programs, with each address an offset into that section, or else far beyond it."""
        if ".rela.debug_line" not in self._named:
            return bytearray()
        table = bytearray(self._contents(self._named[".debug_line"]))
        for offset, index, addend in _RELOCATION.iter_unpack(self._contents(self._named[".rela.debug_line"])):
            symbol = self.symbols[index]
            if self.sections[symbol.section].flags & _EXECUTABLE:
                address = symbol.value + addend if symbol.section == code_section else _ELSEWHERE
                struct.pack_into("<Q", table, offset, address)
        return table

    def _contents(self, section: Section) -> bytes:
        return self.image[section.offset : section.offset + section.size]

    def _string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self.image[start : self.image.index(0, start)].decode(errors="replace")
