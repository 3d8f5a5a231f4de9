"""The support library: the address of each built-in, and the handlers that report a fault."""

from __future__ import annotations

import ctypes
import mmap
import re
import resource
import signal
from collections.abc import Callable, Iterable
from importlib.resources import files

import llvmlite.binding as llvm

from lowerdeck.codegen import native
from lowerdeck.codegen.targets import host_machine
from lowerdeck.runtime import symbols
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.elf import ObjectFile
from lowerdeck.runtime.child.profile import Profiler
from lowerdeck.runtime.child.threads import SignalStack, ThreadPool, processor_definitions
from lowerdeck.runtime.child.utilities import STDOUT_STREAM, Utilities
from lowerdeck.runtime.protocol import Stop

_libm, _libgcc = ctypes.CDLL("libm.so.6"), ctypes.CDLL("libgcc_s.so.1")

# libgcc helpers, as __divti3, __floatuntisf and __powidf2: an operation, machine modes, and a count of operands.
_ARITHMETIC_HELPER = re.compile(r"__[a-z]+(?:[sdt]i|[hsdxt]f)[234]?")
_PREFIX = "lowerdeck."
_SOURCES = ("support.ll", "heap.ll", "threads.ll", "profile.ll", "floats.ll")
# Locks and waits take their time, so optimising these would only slow the fork server's start.
_PLAIN_SOURCES = ("teams.ll", "async.ll")
_DEFINITION = re.compile(r"^(define (?!.*alwaysinline).*) \{$", re.MULTILINE)
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP", "SIGABRT", "SIGSYS", "SIGALRM", "SIGPROF")
_SA_SIGINFO, _SA_ONSTACK, _FULLY_BUFFERED = 4, 0x08000000, 0
_STDOUT_BUFFER_BYTES = 2**13
_HANDLER_STACK_BYTES = 2**17
_STACK_SLACK = 2**20

_i64, _ptr = ctypes.c_int64, ctypes.c_void_p


class _SignalAction(ctypes.Structure):
    _fields_ = (("handler", _ptr), ("mask", ctypes.c_uint8 * 128), ("flags", ctypes.c_int), ("restorer", _ptr))


class CallSites(ctypes.Structure):
    """Code offsets, or -1: of the last call of `built_in`, and of an earlier one at which to report the next fault."""

    _fields_ = (("last", _i64), ("blamed", _i64), ("built_in", _ptr))


class Support:
    def __init__(self, link: Callable[[bytes, dict[str, int], Iterable[str]], llvm.ResourceTracker]) -> None:
        image = _compile_native_part()
        exports = [symbol.name for symbol in image.symbols if symbol.name.startswith(_PREFIX)]
        loaded = link(image.image, find_symbols(image.undefined(), libc, _libgcc), exports)
        self._native: dict[str, int] = {name.removeprefix(_PREFIX): loaded[name] for name in exports}
        self._stop = ctypes.CFUNCTYPE(None, _i64, _i64, ctypes.c_char_p, _i64)(self._native["stop"])
        self._handler_stack = ctypes.create_string_buffer(_HANDLER_STACK_BYTES)
        self.copy_strided = ctypes.CFUNCTYPE(None, _i64, _i64, *[_ptr] * 5)(self._native["copy_strided"])
        self.free = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(self._native["free"])
        self.make_room = ctypes.CFUNCTYPE(None)(self._native["make_room"])
        self.utilities = Utilities(self.stop)
        self.pool, self.profiler = ThreadPool(self._native), Profiler(self._native)

        self._addresses = {
            **find_symbols(symbols.LIBM | symbols.LIBM_COMPLEX | symbols.LIBC | symbols.IMPLICIT, _libm, libc),
            **find_symbols(symbols.STREAMS, libc),
            **{name: self._native[name] for name in symbols.NATIVE | symbols.NATIVE_IMPLICIT | symbols.CONCURRENT},
            **self.utilities.addresses,
        }
        self._addresses.update({alias: self._addresses[name] for alias, name in symbols.ALIASES.items()})
        # Away from the heap, which a program may damage. Whatever ends or pauses a run flushes it.
        pages = mmap.mmap(-1, _STDOUT_BUFFER_BYTES, mmap.MAP_PRIVATE)
        self._stdout_buffer = (ctypes.c_char * len(pages)).from_buffer(pages)
        libc.setvbuf(STDOUT_STREAM, self._stdout_buffer, _FULLY_BUFFERED, ctypes.c_size_t(len(pages)))

    def address(self, name: str) -> int | None:
        if name not in self._addresses and _ARITHMETIC_HELPER.fullmatch(name):
            self._addresses.update(find_symbols([name], _libgcc))
        # A device defines its functions after the fork.
        return self._addresses.get(symbols.LIBDEVICE.get(name, name)) or self.utilities.addresses.get(name)

    def stop(self, cause: Stop, detail: int = 0, text: bytes = b"") -> None:
        """End the run with a fault record."""
        self._stop(cause, detail, text, len(text))

    def note_calls_of(self, name: str) -> CallSites:
        """For one of the utilities that takes two pointers. Call it before linking."""
        sites = CallSites.from_address(self._native["call_sites"])
        sites.built_in, self.utilities.addresses[name] = self.utilities.addresses[name], self._native["note_call_site"]
        return sites

    def catch_faults(self) -> None:
        stack_bytes, _ = resource.getrlimit(resource.RLIMIT_STACK)
        stack_top = ctypes.c_size_t.in_dll(libc, "__libc_stack_end").value
        self.set_range("stack_range", stack_top - stack_bytes - _STACK_SLACK, stack_bytes + _STACK_SLACK)
        stack = SignalStack(ctypes.addressof(self._handler_stack), 0, _HANDLER_STACK_BYTES)
        libc.sigaltstack(ctypes.byref(stack), None)
        action = _SignalAction(handler=self._native["on_signal"], flags=_SA_SIGINFO | _SA_ONSTACK)
        libc.sigfillset(action.mask)
        for name in _FAULTS:
            libc.sigaction(signal.Signals[name], ctypes.byref(action), None)

    def set_range(self, name: str, start: int, size: int) -> None:
        (ctypes.c_uint64 * 2).from_address(self._native[name])[:] = [start, size]

    def note_blocks_in(self, table: int | None) -> None:
        _ptr.from_address(self._native["live_blocks"]).value = table

    @property
    def argument_freed(self) -> bool:
        return ctypes.c_bool.from_address(self._native["argument_freed"]).value


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("ascii")


def _compile_native_part() -> ObjectFile:
    machine = host_machine(2)
    texts = [_read(name) for name in _SOURCES]
    texts += [_DEFINITION.sub(r"\1 noinline optnone {", _read(name)) for name in _PLAIN_SOURCES]
    module = native.parse_for(machine, "\n".join([*texts, processor_definitions()]))
    native.optimize(module, machine, jit=True)
    return ObjectFile(native.emit_object(module, machine))


def find_symbols(names: Iterable[str], *libraries: ctypes.CDLL) -> dict[str, int]:
    """The address of each name that one of the libraries has."""
    found = {}
    for name in names:
        for library in libraries:
            try:
                found[name] = ctypes.cast(library[name], _ptr).value or 0
            except AttributeError:
                continue
            break
    return found
