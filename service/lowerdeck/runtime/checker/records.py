"""The checker's record of a buffer, as Python sees it, and the arrays of race cells that it points to."""

from __future__ import annotations

import ctypes
from ctypes import c_uint64

from lowerdeck.codegen.checker_abi import RECORD_FIELDS
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.utilities import OutOfMemory

_CELL_BYTES, _READ_IN_CELL = 32, 16
_MAX_SHIFT = 6


class Record(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in RECORD_FIELDS)

    def is_read_slot(self, address: int) -> bool:
        """Whether this address, in one of the arrays of cells, is that of a cell's read and not of its write."""
        base = self.cells if 0 <= address - self.cells < _cell_bytes(self.size, self.shift) else self.second_cells
        return bool((address - base) % _CELL_BYTES == _READ_IN_CELL)


def refine_cells(at: int, needed: int) -> None:
    """Give a buffer cells, or finer ones. Each new cell starts as a copy of the one that it was part of."""
    record, shift = Record.from_address(at), min(needed, _MAX_SHIFT)
    record.cells = _split(record, record.cells, shift)
    record.second_cells = record.second_cells and _split(record, record.second_cells, shift)
    record.shift = shift


def add_second_cells(at: int) -> None:
    record = Record.from_address(at)
    record.second_cells = _split(record, 0, record.shift)


def _cell_bytes(buffer_bytes: int, shift: int) -> int:
    return ((buffer_bytes >> shift) + (1 << _MAX_SHIFT)) * _CELL_BYTES


def _split(record: Record, old_cells: int, shift: int) -> int:
    size = _cell_bytes(record.size, shift)
    cells: int = ctypes.CFUNCTYPE(c_uint64, c_uint64, c_uint64)(("calloc", libc))(size, 1)
    if not cells:
        raise OutOfMemory(size)
    if old_cells:
        old_count, parts, words = record.size >> record.shift, 1 << (record.shift - shift), _CELL_BYTES // 8
        old = _words_at(old_cells, old_count * words)
        new = _words_at(cells, old_count * words * parts)
        for word in range(words * parts):
            new[word :: words * parts] = old[word % words :: words]
        libc.free(c_uint64(old_cells))
    return cells


def _words_at(address: int, number: int) -> memoryview:
    return memoryview((ctypes.c_char * (8 * number)).from_address(address)).cast("B").cast("Q")
