"""Loads the checker into a child, and turns what it finds into diagnostics."""

from __future__ import annotations

import ctypes
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from ctypes import c_int64, c_uint64
from importlib.resources import files
from itertools import product
from typing import NoReturn

from lowerdeck.codegen.checker_abi import (
    DRIVER,
    FAILURE_VALUES,
    HOST,
    PREFIX,
    THREAD_BITS,
    Access,
    Kind,
    pack_place,
)
from lowerdeck.runtime.checker import reports
from lowerdeck.runtime.checker.records import Record, add_second_cells, refine_cells
from lowerdeck.runtime.checker.reports import Party
from lowerdeck.runtime.checker.streams import Streams
from lowerdeck.runtime.child.jit import Jit
from lowerdeck.runtime.child.memory import Arena, Descriptor
from lowerdeck.runtime.child.utilities import ProgramFault

_THREADS = 1 << THREAD_BITS
_ATOMIC_IN_STAMP, _COLUMN_BITS = 1 << 10, 9
_MAX_WARNINGS = 50
_PLAIN_FREE = 1  # as in registry.ll
_MAX_SCANNED_BYTES = 2**16
_OWNED = (Kind.HEAP, Kind.DEVICE, Kind.MANAGED, Kind.KERNEL_HEAP)

# Read at import, in the fork server, since a child cannot open files.
_REGISTRY, _INLINE = (
    "".join(files(__package__).joinpath(f"{name}.ll").read_text("ascii") for name in names)
    for names in (("registry", "streams"), ("inline", "races"))
)


class Checker:
    _arena: Arena

    def __init__(self, jit: Jit, library: bytes = b"") -> None:
        """`library` is that of an earlier checker, which saves compiling it."""
        self.library = library or jit.compile_library(_REGISTRY)
        self._warnings: dict[tuple[str, int], ProgramFault] = {}
        self._streams = Streams()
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
            "refine": (2, refine_cells),
            "add_second_cells": (1, add_second_cells),
            "depend": (1, self._streams.depend),
            "begin": (1, self._begin),
            "wait": (1, self._wait),
            "read_view": (5, self._read_view),
        }
        for name, (parameters, function) in callbacks.items():
            utilities.define(PREFIX + name, None, [c_int64] * parameters, function)
        utilities.define(PREFIX + "end", c_int64, [], self._end)
        utilities.define(PREFIX + "transition", c_int64, [c_int64] * 6, self._transition)
        for name in ("memchr", "snprintf"):  # under names that no program declares or defines
            utilities.addresses[PREFIX + name] = jit.support.address(name) or 0
        self._symbols = jit.link_library(self.library, PREFIX)
        utilities.addresses.update(self._symbols)
        (c_uint64 * 256).from_address(self._at("recent"))[:] = [self._at("unknown")] * 256
        self._launch = (c_int64 * 6).from_address(self._at("last_launch"))
        self._search = ctypes.CFUNCTYPE(c_uint64, c_uint64)(self._at("search"))
        self._touch = ctypes.CFUNCTYPE(None, *[c_int64] * 6)(self._at("touch"))
        self._in_task, self._in_flight, self._generation = (
            c_int64.from_address(self._at(name)) for name in ("in_task", "in_flight", "generation")
        )

    @property
    def inlined(self) -> str:
        """LLVM IR to link into the program. With this linkage LLVM drops the functions that it does not use."""
        return re.sub(r"^define (?!internal)", "define linkonce_odr ", _INLINE, flags=re.MULTILINE)

    def track_arguments(self, arena: Arena) -> None:
        self._arena = arena
        track = ctypes.CFUNCTYPE(c_uint64, *[c_uint64] * 5)(self._at("track"))
        for number, segment in enumerate(arena.segments[1:], 1):
            track(arena.address(number), len(segment), Kind.ARGUMENT, 0, 1)

    def free(self, address: int) -> None:
        """Free a block of the heap, as the entry's caller."""
        if Record.from_address(self._search(address)).kind in (Kind.HEAP, Kind.UNKNOWN):
            ctypes.CFUNCTYPE(None, *[c_int64] * 4)(self._at("free"))(address, _PLAIN_FREE, pack_place(1, 1), HOST)

    def _at(self, name: str) -> int:
        return self._symbols[PREFIX + name]

    def _actor(self, who: int) -> str:
        if who < 0:
            return reports.HOST_ACTOR
        grid_x, grid_y, block_x, block_y = (max(size, 1) for size in self._launch[:4])
        block, thread = divmod(who, _THREADS)
        return reports.thread_actor(_coordinates(thread, block_x, block_y), _coordinates(block, grid_x, grid_y))

    def _warn(self, code: str, place: int, warning: ProgramFault) -> None:
        """Keeps the first warning with each code at each place."""
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings.setdefault((code, place), warning)

    # Callbacks for faults.

    def _failed(self, failure: int, *arguments: int) -> NoReturn:
        self._report_held()
        *values, place, who = arguments
        raise reports.failed(failure, values, self._actor(who), place)

    def _unreachable(self, at: int, address: int, size: int, how: int, place: int, who: int) -> None:
        """Handles an access past its side's limit. If only the side (host or device) is wrong, warns once and allows
        it.
        """
        record, actor = Record.from_address(at), self._actor(who)
        offset = address - record.start
        if record.freed_at:
            self._report_held()
            raise reports.use_after_free(record, how, actor, place)
        if not 0 <= offset <= record.size - size:
            self._report_held()
            raise reports.outside_buffer(record, offset, size, how, actor, place)
        if who >= 0:
            record.device_limit = record.size
            if not self._launch[5]:
                self._warn("host_memory_in_kernel", place, reports.host_memory_in_kernel(record, how, actor, place))
        elif who != DRIVER:
            record.host_limit = record.size
            self._warn("device_memory_on_host", place, reports.device_memory_on_host(record, how, place))

    def _unset(self, at: int, address: int, place: int, who: int) -> None:
        self._hold_unset(at, address, place, who)
        self._report_held()

    def _report_held(self) -> None:
        """A deferred uninitialised read takes precedence over any fault but a race, since it may be the cause."""
        if self._held is not None:
            raise self._held

    def _hold_unset(self, at: int, address: int, place: int, who: int) -> None:
        record = Record.from_address(at)
        offset = address - record.start
        offset += max(ctypes.string_at(record.shadow + offset, min(record.size - offset, 2**20)).find(0), 0)
        self._held = self._held or reports.uninitialized_read(record, offset, self._actor(who), place)

    def _bad_free(self, at: int, address: int, way: int, place: int, who: int) -> NoReturn:
        record, actor = Record.from_address(at), self._actor(who)
        if record.freed_at and record.kind in _OWNED:
            raise reports.double_free(record, actor, place)
        raise reports.invalid_free(record, address - record.start, way, actor, place)

    def _raced(self, at: int, offset: int, how: int, place: int, who: int, other_at: int) -> NoReturn:
        record = Record.from_address(at)
        stamp, source = (c_uint64 * 2).from_address(other_at)
        block, short_place = divmod(source, 1 << 32)
        is_read = record.is_read_slot(other_at)
        plain, marked = (Access.READ, Access.WRITE) if is_read else (Access.WRITE, Access.ATOMIC)
        first = Party(
            self._actor(block * _THREADS + stamp % _THREADS),
            marked if stamp & _ATOMIC_IN_STAMP else plain,
            pack_place(*divmod(short_place, 1 << _COLUMN_BITS)),
        )
        second = Party(self._actor(who), how, place)
        raise reports.thread_race(record, offset, second, first, same_block=block == who // _THREADS)

    # Callbacks for streams.

    def _begin(self, place: int) -> None:
        self._streams.begin(place)
        self._publish_streams()

    def _end(self) -> int:
        token = self._streams.end()
        self._publish_streams()
        return token

    def _wait(self, token: int) -> None:
        self._streams.wait(token)
        self._publish_streams()

    def _publish_streams(self) -> None:
        self._in_task.value, self._in_flight.value = self._streams.running is not None, self._streams.in_flight
        self._generation.value += 1

    def _transition(self, at: int, offset: int, state: int, how: int, place: int, who: int) -> int:
        if (first := self._streams.conflict(state, how)) is not None:
            second = Party(self._actor(who), how, place)
            raise reports.stream_race(Record.from_address(at), offset, second, self._streams.running, first)
        return self._streams.next_state(state, how, place, who)

    def _read_view(self, descriptor: int, rank: int, index_width: int, element_bytes: int, place: int) -> None:
        """A built-in is assumed to read every element of a memref that it is given."""
        view = Descriptor.ranked(descriptor, rank, index_width)
        record = Record.from_address(at := self._search(view.aligned))
        if self._streams.in_flight and record.states:
            for first, length in _runs(view):
                offset, size = view.aligned + first * element_bytes - record.start, length * element_bytes
                if size and 0 <= offset <= record.size - size:
                    self._touch(at, offset, size, Access.READ, place, HOST)

    # The end of the run.

    def require_live(self, address: int) -> None:
        """Checks the buffer of a memref that the entry returned."""
        record = Record.from_address(self._search(address))
        if record.freed_at:
            raise reports.dead_result(record)

    def conclude(self, *, has_returned: bool) -> list[str]:
        """Returns the warnings. A buffer that is reachable from a result or a global has not leaked."""
        records = [record for record in self._records() if not record.freed_at] if has_returned else []
        lost = {record.start: record for record in records if record.kind in _OWNED and record.size}
        pending = [(record.start, record.size) for record in records if record.kind in (Kind.GLOBAL, Kind.ARGUMENT)]
        pending.append((self._arena.address(0), len(self._arena.segments[0])))
        while pending and lost:
            for address in _words(*pending.pop()):
                if record := lost.pop(Record.from_address(self._search(address)).start, None):
                    pending.append((record.start, record.size))
        buffers, sizes = Counter[int](), Counter[int]()
        for record in lost.values():
            buffers[record.made_at] += 1
            sizes[record.made_at] += record.size
        for place in sorted(buffers):
            self._warn("leak", place, reports.leak(buffers[place], sizes[place], place))
        return [warning.record.decode() for warning in self._warnings.values()]

    def _records(self) -> Iterator[Record]:
        address = c_uint64.from_address(self._at("newest")).value
        while address:
            yield (record := Record.from_address(address))
            address = record.older


def _coordinates(number: int, width: int, height: int) -> list[int]:
    return [number % width, number // width % height, number // (width * height)]


def _runs(view: Descriptor) -> Iterator[tuple[int, int]]:
    """The position and the length, in elements, of each contiguous run of a memref."""
    outer, length = len(view.sizes), 1
    while outer and view.strides[outer - 1] == length:
        outer -= 1
        length *= view.sizes[outer]
    for indices in product(*map(range, view.sizes[:outer])):
        yield view.offset + sum(index * stride for index, stride in zip(indices, view.strides, strict=False)), length


def _words(start: int, size: int) -> Iterable[int]:
    """The words of a buffer that may be pointers."""
    words = min(size, _MAX_SCANNED_BYTES) // 8
    return {word for word in struct.unpack(f"={words}Q", ctypes.string_at(start, 8 * words)) if 0 < word < 2**48}
