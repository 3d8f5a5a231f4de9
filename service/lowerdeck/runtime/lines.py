"""From a code offset to a place in the submitted text, by running DWARF's line programs (DWARF 5, section 6.2)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from lowerdeck.codegen.shared_lines import SharedLines
from lowerdeck.ir.location import Location

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_COLUMN, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 1, 2, 3, 5, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _SET_DISCRIMINATOR = 1, 2, 4


class Row(NamedTuple):
    address: int
    line: int
    column: int
    is_shared: bool = False
    """Whether the code serves several ops. See `Listing.with_line_table`."""
    ends_sequence: bool = False


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > len(self._data):
            raise EOFError
        return self._data[self.position - size : self.position]

    def fixed(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb128(self, *, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise EOFError


class LineTable(NamedTuple):
    dwarf: bytes
    shared: SharedLines

    def locate(self, offsets: Sequence[int]) -> Location | None:
        """The source position of a fault, from a frame and its caller. The call site tells shared loop nests apart."""
        loc = locate(self.dwarf, offsets[0]) if offsets else None
        call = locate(self.dwarf, offsets[1]) if self.shared and len(offsets) > 1 else None
        own = self.shared.get(call.position, {}).get(loc.position) if call and loc else None
        return Location.at(*own) if own else loc


def locate(line_table: bytes, offset: int) -> Location | None:
    """The source position of a code offset. None if it has no line, as for code merged from several lines."""
    for row, following in pairwise(rows_of(line_table)):
        if not row.ends_sequence and row.address <= offset < following.address:
            return Location.at(row.line, max(row.column, 1)) if row.line > 0 else None
    return None


def rows_of(line_table: bytes) -> Iterator[Row]:
    reader = _Reader(line_table)
    with contextlib.suppress(EOFError):
        while True:
            yield from _unit_rows(reader)


def _unit_rows(reader: _Reader) -> Iterator[Row]:
    end = reader.fixed(4) + reader.position
    version = reader.fixed(2)
    reader.take(2 if version >= 5 else 0)
    program = reader.fixed(4) + reader.position
    step = reader.fixed(1)
    reader.take(2 if version >= 4 else 1)
    line_base, line_range, first_special = reader.fixed(1, signed=True), reader.fixed(1) or 1, reader.fixed(1) or 1
    operand_counts = reader.take(first_special - 1)
    reader.position = program

    address, line, column, is_shared = 0, 1, 0, False
    while reader.position < end:
        opcode = reader.fixed(1)
        if opcode >= first_special:
            steps, lines = divmod(opcode - first_special, line_range)
            address += steps * step
            line += line_base + lines
            yield Row(address, line, column, is_shared)
            is_shared = False
        elif opcode == _EXTENDED:
            instruction = _Reader(reader.take(reader.leb128()))
            kind = instruction.fixed(1)
            if kind == _END_SEQUENCE:
                yield Row(address, line, column, ends_sequence=True)
                address, line, column = 0, 1, 0
            elif kind == _SET_ADDRESS:
                address = instruction.fixed(8)
            elif kind == _SET_DISCRIMINATOR:
                is_shared = True
        elif opcode == _COPY:
            yield Row(address, line, column, is_shared)
            is_shared = False
        elif opcode == _ADVANCE_PC:
            address += reader.leb128() * step
        elif opcode == _ADVANCE_LINE:
            line += reader.leb128(signed=True)
        elif opcode == _SET_COLUMN:
            column = reader.leb128()
        elif opcode == _CONST_ADD_PC:
            address += (255 - first_special) // line_range * step
        elif opcode == _FIXED_ADVANCE_PC:
            address += reader.fixed(2)
        else:
            for _ in range(operand_counts[opcode - 1]):
                reader.leb128()
