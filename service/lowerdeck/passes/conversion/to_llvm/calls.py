"""The calling convention: how values cross into and out of functions."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import MemRefType, UnrankedMemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor, UnrankedDescriptor, resize, size_type


def unpack(cv: Converter, type: Type, value: Value, *, bare: bool) -> list[Value]:
    """The parameters that carry one converted value, whose type was written as `type`."""
    cv.types.parameters(type, bare=bare)
    if isinstance(type, MemRefType):
        descriptor = MemRefDescriptor(cv, type, value)
        return [descriptor.aligned()] if bare else descriptor.parameters()
    return UnrankedDescriptor(cv, type, value).parameters() if isinstance(type, UnrankedMemRefType) else [value]


def repack(cv: Converter, type: Type, parameters: Sequence[Value], *, bare: bool) -> Value:
    """The inverse of `unpack`."""
    if isinstance(type, MemRefType):
        if bare:
            return MemRefDescriptor.from_static(cv, type, parameters[0]).value
        return MemRefDescriptor.from_parameters(cv, type, parameters).value
    if isinstance(type, UnrankedMemRefType):
        return UnrankedDescriptor.pack(cv, type, *parameters).value
    return parameters[0]


def pass_arguments(cv: Converter, arguments: Sequence[Value], *, bare: bool) -> list[Value]:
    return [parameter for value in arguments for parameter in unpack(cv, value.type, cv.get(value), bare=bare)]


def receive_arguments(cv: Converter, entry: Block, types: Sequence[Type], *, bare: bool) -> list[Value]:
    """Adds parameters for `types` to an entry block, and rebuilds the values from them at the insertion point."""
    groups = [[entry.add_argument(part) for part in cv.types.parameters(type, bare=bare)] for type in types]
    return [repack(cv, type, group, bare=bare) for type, group in zip(types, groups, strict=True)]


def convert_entry_block(cv: Converter, entry: Block, *, bare: bool) -> None:
    written, entry.args = entry.args, []
    with cv.at(entry, entry.first):
        received = receive_arguments(cv, entry, [value.type for value in written], bare=bare)
    for old, new in zip(written, received, strict=True):
        cv.substitute(old, new)


def give_results(cv: Converter, values: Sequence[Value], *, bare: bool) -> list[Value]:
    """The operands of `llvm.return`: none, or one value."""
    type = cv.types.result([value.type for value in values], bare=bare)
    results = [_outgoing(cv, value, bare=bare) for value in values]
    return [cv.pack(type, {(i,): result for i, result in enumerate(results)})] if len(results) > 1 else results


def _outgoing(cv: Converter, value: Value, *, bare: bool) -> Value:
    if isinstance(value.type, UnrankedMemRefType):
        # The ranked descriptor may be on this function's stack, so the caller gets a copy to free.
        source = UnrankedDescriptor.of(cv, value)
        size = source.ranked_bytes()
        (copy,) = cv.call("malloc", [resize(cv, size, size_type(cv), signed=False)], llvm.PTR)
        cv.copy_bytes(copy, source.ranked(), size)
        return UnrankedDescriptor.pack(cv, value.type, source.rank(), copy).value
    return MemRefDescriptor.of(cv, value).aligned() if bare and isinstance(value.type, MemRefType) else cv.get(value)


def take_results(cv: Converter, written: Sequence[Value], returned: Sequence[Value], *, bare: bool) -> list[Value]:
    """The converted values for a call's `written` results, from what the lowered call `returned`."""
    values = [cv.extract(returned[0], i) for i in range(len(written))] if len(written) > 1 else returned
    return [_incoming(cv, result, value, bare=bare) for result, value in zip(written, values, strict=True)]


def _incoming(cv: Converter, written: Value, value: Value, *, bare: bool) -> Value:
    if not isinstance(written.type, UnrankedMemRefType):
        return repack(cv, written.type, [value], bare=True) if bare else value
    source = UnrankedDescriptor(cv, written.type, value)
    copy = UnrankedDescriptor.allocate(cv, written, source.rank())
    cv.copy_bytes(copy.ranked(), source.ranked(), source.ranked_bytes())
    cv.call("free", [source.ranked()])
    return copy.value
