"""Checks the strings and buffers that a call hands to the C library, whose own accesses are not instrumented."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lowerdeck.codegen.checker_abi import PREFIX, Access
from lowerdeck.dialects import llvm
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I32, I64, IntegerType
from lowerdeck.passes.checks.buffers import Buffers
from lowerdeck.passes.checks.probe import Number, Probe
from lowerdeck.passes.conversion.to_llvm.descriptors import resize

_UNBOUNDED = 2**63 - 1


class LibraryCall:
    """The probe is just ahead of the call."""

    def __init__(self, op: llvm.CallOp, p: Probe, buffers: Buffers) -> None:
        self._op, self._p, self._buffers, self._arguments = op, p, buffers, op.operands

    def _span(self, address: Value, size: Number, how: Access, offset: Number = 0) -> None:
        p = self._p
        p.tell("span", self._buffers.record(address), p.add(address, offset), size, how | p.hazards, p.place, p.who)

    def _find(self, address: Value, byte: Number, most: Number) -> Value:
        """Checks a read that stops after `byte`, or after `most` bytes. Returns the count of those before `byte`."""
        p = self._p
        record, how = self._buffers.record(address), Access.NEEDS_VALUE | p.hazards
        return p.tell("scan", record, p.number(address), byte, most, how, p.place, p.who, result=I64)[0]

    def _length(self, address: Value, most: Number = _UNBOUNDED) -> Value:
        return self._find(address, 0, most)

    def reads(self, strings: tuple[int, ...], bound: int | None = None) -> None:
        """The arguments at `strings` are strings. Any other pointer may be written through."""
        for position, argument in enumerate(self._arguments):
            if position in strings:
                self._length(argument, _UNBOUNDED if bound is None else self._arguments[bound])
            elif argument.type is llvm.PTR:
                self._p.tell("escape", self._buffers.record(argument))

    def memchr(self) -> None:
        self._find(*self._arguments[:3])

    def memcmp(self) -> None:
        for address in self._arguments[:2]:
            self._span(address, self._arguments[2], Access.READ)

    def fwrite(self) -> None:
        self._span(self._arguments[0], self._p.mul(*self._arguments[1:3]), Access.READ)

    def strcpy(self) -> None:
        self._span(self._arguments[0], self._p.add(self._length(self._arguments[1]), 1), Access.WRITE)

    def strncpy(self) -> None:
        target, source, size = self._arguments[:3]
        self._length(source, size)
        self._span(target, size, Access.WRITE)

    def strcat(self, *, is_bounded: bool) -> None:
        target, source = self._arguments[:2]
        added = self._length(source, self._arguments[2] if is_bounded else _UNBOUNDED)
        self._span(target, self._p.add(added, 1), Access.WRITE, self._length(target))

    def sprintf(self, *, is_bounded: bool) -> None:
        """The text is measured first, so that an overrun is reported before it damages the heap."""
        p, target, (format, *values) = self._p, self._arguments[0], self._arguments[1 + is_bounded :]
        self._length(format)
        type = llvm.FuncType(I32, (llvm.PTR, I64, llvm.PTR), True)
        p.declare(name := PREFIX + "snprintf", type)
        nowhere = p.value(llvm.ZeroOp, (), llvm.PTR)
        size = p.add(p.insert(llvm.CallOp.to(p.loc, name, type, [nowhere, p.number(0), format, *values])).results[0], 1)
        if is_bounded:
            size = p.choose(p.test("ult", size, self._arguments[1]), size, self._arguments[1])
        self._span(target, size, Access.WRITE)

    def strdup(self, *, is_bounded: bool) -> None:
        p, source = self._p, self._arguments[0]
        length = self._length(source, self._arguments[1] if is_bounded else _UNBOUNDED)
        copy = p.ask("calloc", p.add(length, 1), 1, p.place)
        p.copy_bytes(copy, source, length)
        self._op.replace([copy])

    def posix_memalign(self) -> None:
        p, (slot, alignment, size) = self._p, self._arguments[:3]
        self._span(slot, p.size_of(llvm.PTR), Access.WRITE)
        status = p.tell("posix_memalign", slot, alignment, size, p.place, result=I32)
        self._op.replace([resize(p, status[0], each.type_as(IntegerType), signed=False) for each in self._op.results])


def _rows(names: str, signature: str, rule: Callable[..., None], **options: object) -> dict[str, tuple[str, Rule]]:
    return dict.fromkeys(names.split(), (signature, partial(rule, **options)))


Rule = Callable[[LibraryCall], None]

# The signatures are as in memory.py.
RULES = {
    **_rows("atof atoi atol atoll fputs strchr strlen strrchr", "p", LibraryCall.reads, strings=(0,)),
    **_rows("strtod strtof strtol strtoll strtoul strtoull", "p", LibraryCall.reads, strings=(0,)),
    **_rows("sscanf strcasecmp strcmp strcoll strcspn strpbrk strspn strstr", "pp", LibraryCall.reads, strings=(0, 1)),
    **_rows("strnlen", "pi", LibraryCall.reads, strings=(0,), bound=1),
    **_rows("strncasecmp strncmp", "ppi", LibraryCall.reads, strings=(0, 1), bound=2),
    **_rows("memchr", "pii", LibraryCall.memchr),
    **_rows("memcmp", "ppi", LibraryCall.memcmp),
    **_rows("fwrite", "pii", LibraryCall.fwrite),
    **_rows("stpcpy strcpy", "pp", LibraryCall.strcpy),
    **_rows("strncpy", "ppi", LibraryCall.strncpy),
    **_rows("strcat", "pp", LibraryCall.strcat, is_bounded=False),
    **_rows("strncat", "ppi", LibraryCall.strcat, is_bounded=True),
    **_rows("sprintf", "pp", LibraryCall.sprintf, is_bounded=False),
    **_rows("snprintf", "pip", LibraryCall.sprintf, is_bounded=True),
    **_rows("strdup", "p:p", LibraryCall.strdup, is_bounded=False),
    **_rows("strndup", "pi:p", LibraryCall.strdup, is_bounded=True),
    **_rows("posix_memalign", "pii:i", LibraryCall.posix_memalign),
}
