"""Loads the checker into a child, and turns what it finds into diagnostics."""

from __future__ import annotations

import ctypes
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import c_int64, c_uint64
from importlib.resources import files
from typing import NoReturn

from lowerdeck.codegen.launches import spell
from lowerdeck.ir.diagnostics import count
from lowerdeck.passes.checks.interface import DRIVER, FAILURE_VALUES, PREFIX, THREAD_BITS, Access, Failure, Kind
from lowerdeck.passes.checks.interface import unpack_place as position
from lowerdeck.runtime.checker import reports
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.jit import Jit
from lowerdeck.runtime.child.memory import Arena
from lowerdeck.runtime.child.utilities import OutOfMemory, ProgramFault

Note = tuple[str, int, int]

_THREADS = 1 << THREAD_BITS
_CELL_BYTES, _READ_IN_CELL, _ATOMIC_IN_STAMP, _COLUMN_BITS = 32, 16, 1 << 10, 9
_MAX_SHIFT = 6
_MAX_WARNINGS = 50
_MAX_SCANNED_BYTES = 2**16
_RECORD_WORDS = "start host_limit device_limit shadow size kind made_at freed_at cells shift link older"
_OWNED = (Kind.HEAP, Kind.DEVICE, Kind.MANAGED, Kind.KERNEL_HEAP)


class _Record(ctypes.Structure):
    """As registry.ll has it."""

    _fields_ = tuple((name, c_uint64) for name in _RECORD_WORDS.split())

    @property
    def title(self) -> str:
        return f"{reports.NOUNS[Kind(self.kind)]} of {count(self.size, 'byte')}"

    @property
    def notes(self) -> list[Note]:
        on_stack = self.kind in (Kind.STACK, Kind.PRIVATE)
        is_declared = self.kind in (Kind.GLOBAL, Kind.DEVICE_GLOBAL, Kind.WORKGROUP)
        events = (
            ("its function returned here" if on_stack else "it was freed here", self.freed_at),
            (f"the buffer {'is declared' if is_declared else 'was allocated'} here", self.made_at),
        )
        return [(message, *position(place)) for message, place in events if place]


# Read by the fork server, since a child can open no file.
_REGISTRY, *_INLINE = (
    files(__package__).joinpath(f"{name}.ll").read_text("ascii") for name in ("registry", "inline", "races")
)


class Checker:
    def __init__(self, jit: Jit, arena: Arena) -> None:
        self._arena = arena
        self._warnings: dict[tuple[str, int], ProgramFault] = {}
        self._held: ProgramFault | None = None
        utilities = jit.support.utilities
        callbacks: dict[str, tuple[int, Callable[..., None]]] = {
            "failed": (3 + FAILURE_VALUES, self._failed),
            "unreachable": (6, self._unreachable),
            "unset": (4, self._unset),
            "hold_unset": (4, self._hold_unset),
            "report_held": (0, self._report_held),
            "bad_free": (5, self._bad_free),
            "raced": (6, self._raced),
            "refine": (2, _refine),
        }
        for name, (parameters, function) in callbacks.items():
            utilities.define(PREFIX + name, None, [c_int64] * parameters, function)
        self._symbols = jit.load_library(_REGISTRY, PREFIX)
        utilities.addresses.update(self._symbols)
        (c_uint64 * 256).from_address(self._at("recent"))[:] = [self._at("unknown")] * 256
        self._launch = (c_int64 * 6).from_address(self._at("last_launch"))
        self._search = ctypes.CFUNCTYPE(c_uint64, c_uint64)(self._at("search"))
        track = ctypes.CFUNCTYPE(c_uint64, *[c_uint64] * 5)(self._at("track"))
        for number, segment in enumerate(arena.segments[1:], 1):
            track(arena.address(number), len(segment), Kind.ARGUMENT, 0, 1)
        # With this linkage, only what is used stays.
        self.inlined = re.sub(r"^define (?!internal)", "define linkonce_odr ", "".join(_INLINE), flags=re.MULTILINE)

    def _at(self, name: str) -> int:
        return self._symbols[PREFIX + name]

    def _actor(self, who: int) -> str:
        if who < 0:
            return "this"
        grid_x, grid_y, block_x, block_y = (max(size, 1) for size in self._launch[:4])
        block, thread = divmod(who, _THREADS)
        return f"thread {_coordinates(thread, block_x, block_y)} of block {_coordinates(block, grid_x, grid_y)}"

    def _warn(self, code: str, message: str, hint: str, place: int, notes: Sequence[Note] = ()) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            warning = ProgramFault(code, message, hint, place=position(place), notes=notes)
            self._warnings.setdefault((code, place), warning)

    # What the native part calls.

    def _failed(self, failure: int, *arguments: int) -> NoReturn:
        self._report_held()
        *values, place, who = arguments
        code, message, hint = reports.FAILURES[Failure(failure)]
        actor = f", in {self._actor(who)}" if who >= 0 else ""
        raise ProgramFault(code, message.format(*values) + actor, hint, place=position(place))

    def _unreachable(self, at: int, address: int, size: int, how: int, place: int, who: int) -> None:
        """The access is past the limit for its side. If that is all, it is let through from now on."""
        record, doing = _Record.from_address(at), f"{self._actor(who)} {reports.verb(how)}"
        offset = address - record.start
        if record.freed_at or not 0 <= offset <= record.size - size:
            self._report_held()
        if record.freed_at:
            when = "its function has returned" if record.kind in (Kind.STACK, Kind.PRIVATE) else "it was freed"
            title = record.title if record.size else "a buffer"
            raise _fault("use_after_free", f"{doing} {title} after {when}", place, record.notes)
        if not 0 <= offset <= record.size - size:
            message = f"{doing} {count(size, 'byte')} at offset {offset} of {record.title}"
            raise _fault("out_of_bounds", message, place, record.notes)
        if who >= 0:
            record.device_limit = record.size
            if not self._launch[5]:
                message = f"{doing} host memory that is not registered: {record.title}"
                self._warn("host_memory_in_kernel", message, reports.UNREGISTERED_HINT, place, record.notes)
        elif who != DRIVER:
            record.host_limit = record.size
            message = f"the host {reports.verb(how)} {record.title}"
            self._warn("device_memory_on_host", message, reports.DEVICE_HINT, place, record.notes)

    def _unset(self, at: int, address: int, place: int, who: int) -> None:
        self._hold_unset(at, address, place, who)
        self._report_held()

    def _report_held(self) -> None:
        """It goes before any fault but a race, since what was read may be the cause."""
        if self._held is not None:
            raise self._held

    def _hold_unset(self, at: int, address: int, place: int, who: int) -> None:
        record = _Record.from_address(at)
        offset = address - record.start
        offset += max(ctypes.string_at(record.shadow + offset, min(record.size - offset, 2**20)).find(0), 0)
        message = f"{self._actor(who)} reads memory that was never set, at byte {offset} of {record.title}"
        self._held = self._held or _fault("uninitialized_read", message, place, record.notes)

    def _bad_free(self, at: int, address: int, way: int, place: int, who: int) -> NoReturn:
        record, actor = _Record.from_address(at), self._actor(who)
        if record.freed_at and record.kind in _OWNED:
            raise _fault("double_free", f"{actor} frees {record.title} that is already freed", place, record.notes)
        if record.kind == Kind.UNKNOWN:
            what = "a global" if way == Kind.HEAP else "memory that gpu.alloc did not give"
        else:
            what = record.title if address == record.start else f"byte {address - record.start} of {record.title}"
        hint = "memref.dealloc frees what memref.alloc gave, and gpu.dealloc what gpu.alloc gave"
        raise _fault("invalid_free", f"{actor} cannot free {what}", place, record.notes, hint)

    def _raced(self, at: int, offset: int, how: int, place: int, who: int, other_at: int) -> NoReturn:
        record = _Record.from_address(at)
        stamp, source = (c_uint64 * 2).from_address(other_at)
        block, short_place = divmod(source, 1 << 32)
        line, column = divmod(short_place, 1 << _COLUMN_BITS)
        other = self._actor(block * _THREADS + stamp % _THREADS)
        is_read = (other_at - record.cells) % _CELL_BYTES == _READ_IN_CELL
        plain, marked = (Access.READ, Access.WRITE) if is_read else (Access.WRITE, Access.ATOMIC)
        does = reports.verb(marked if stamp & _ATOMIC_IN_STAMP else plain)
        message = (
            f"{self._actor(who)} {reports.verb(how)} byte {offset} of {record.title}, which {other} {does},"
            " and nothing orders the two"
        )
        notes = [(f"{other} {does} it here", max(line, 1), max(column, 1)), *record.notes]
        raise _fault("data_race", message, place, notes, reports.race_hint(same_block=block == who // _THREADS))

    # The end of the run.

    def require_live(self, address: int) -> None:
        """Of a returned memref."""
        record = _Record.from_address(self._search(address))
        if record.freed_at:
            why = "on its stack" if record.kind == Kind.STACK else "after it was freed"
            message, notes = f"the entry returns {record.title} {why}", record.notes
            raise _fault("use_after_free", message, record.freed_at, notes[1:])

    def conclude(self, *, has_returned: bool) -> list[str]:
        """The warnings. A buffer is no leak if a result or a global leads to it."""
        records = [record for record in self._records() if not record.freed_at] if has_returned else []
        lost = {record.start: record for record in records if record.kind in _OWNED and record.size}
        pending = [(record.start, record.size) for record in records if record.kind in (Kind.GLOBAL, Kind.ARGUMENT)]
        pending.append((self._arena.address(0), len(self._arena.segments[0])))
        while pending and lost:
            for address in _words(*pending.pop()):
                if record := lost.pop(_Record.from_address(self._search(address)).start, None):
                    pending.append((record.start, record.size))
        buffers, sizes = Counter[int](), Counter[int]()
        for record in lost.values():
            buffers[record.made_at] += 1
            sizes[record.made_at] += record.size
        for place in sorted(buffers):
            number, size = buffers[place], count(sizes[place], "byte")
            what = f"a buffer of {size} is" if number == 1 else f"{number} buffers of {size} in all are"
            self._warn("leak", f"{what} allocated here and never freed", "free it on every path, or return it", place)
        return [warning.record.decode() for warning in self._warnings.values()]

    def _records(self) -> Iterator[_Record]:
        address = c_uint64.from_address(self._at("newest")).value
        while address:
            yield (record := _Record.from_address(address))
            address = record.older


def _fault(code: str, message: str, place: int, notes: Sequence[Note], hint: str | None = None) -> ProgramFault:
    return ProgramFault(code, message, hint, place=position(place), notes=notes)


def _coordinates(number: int, width: int, height: int) -> str:
    return spell([number % width, number // width % height, number // (width * height)])


def _words(start: int, size: int) -> Iterable[int]:
    """Those that may be pointers."""
    words = min(size, _MAX_SCANNED_BYTES) // 8
    return {word for word in struct.unpack(f"={words}Q", ctypes.string_at(start, 8 * words)) if 0 < word < 2**48}


def _refine(at: int, needed: int) -> None:
    """Give a buffer cells, or finer ones, each of which starts as a copy of the one that it was part of."""
    record, shift = _Record.from_address(at), min(needed, _MAX_SHIFT)
    size = ((record.size >> shift) + (1 << _MAX_SHIFT)) * _CELL_BYTES
    cells = ctypes.CFUNCTYPE(c_uint64, c_uint64, c_uint64)(("calloc", libc))(size, 1)
    if not cells:
        raise OutOfMemory(size)
    if record.cells:
        old_count, parts, words = record.size >> record.shift, 1 << (record.shift - shift), _CELL_BYTES // 8
        old = _words_at(record.cells, old_count * words)
        new = _words_at(cells, old_count * words * parts)
        for word in range(words * parts):
            new[word :: words * parts] = old[word % words :: words]
        libc.free(c_uint64(record.cells))
    record.cells, record.shift = cells, shift


def _words_at(address: int, number: int) -> memoryview:
    return memoryview((ctypes.c_char * (8 * number)).from_address(address)).cast("B").cast("Q")
