"""Moves buffers to the device, and copies elements across wherever one side needs what the other has.

An entry uploads its arguments first and downloads its results last. Between those, a copy is made only around host code
that uses a device buffer, and around a kernel that uses a buffer which is pinned to the host.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.buffer_flow import returns_of
from lowerdeck.dialects import arith, func, fused, linalg, memref, scf, vector
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import viewed
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.symbols import SymbolTable, SymbolTables
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.bufferize.deallocation.emission import address_of
from lowerdeck.passes.offload.constants import DeviceConstants
from lowerdeck.passes.offload.memory import (
    allocate_on_device,
    device_twin,
    download,
    free_on_device,
    has_gaps,
    host_twin,
    queued,
    transfer,
    upload,
)
from lowerdeck.passes.offload.residency import Residency
from lowerdeck.passes.offload.selection import Selection, buffers_of, obstacle


def _after(op: Operation) -> Builder:
    assert op.parent is not None
    return Builder(op.loc, op.parent, op.next)


def _statement_around(op: Operation) -> Operation:
    """The op, or the outermost one around it in whose region no transfer may go."""
    closed = (up for up in op.ancestors() if isinstance(up, linalg.Structured | fused.KernelOp | vector.MaskOp))
    return [op, *closed][-1]


def _uses_in(ops: Iterable[Operation]) -> list[Use]:
    return [Use(op, position) for op in ops for position in range(len(op.operands))]


class Transfers:
    """Afterwards, the selection's `work` uses device buffers only, and has the copies that need a kernel."""

    def __init__(self, selection: Selection, residency: Residency, symbols: SymbolTables) -> None:
        self.selection, self.residency, self.symbols = selection, residency, symbols
        self.on_device, self.aliasing = residency.on_device, Aliasing()
        self.host_uses: set[Use] = set()  # of arguments and constants, which keep their memory on the host too

    def insert(self) -> None:
        ops = self.residency.flow.ops
        arguments = [value for function in self.residency.entries for value in function.body.entry.args]
        constants = [op.result for op in ops if isinstance(op, memref.GetGlobalOp)]
        self._serve_host(unchanging={*arguments, *constants})
        for op in self.selection.work:
            self._serve_kernel(op)
        for op in self.selection.copies:
            self._place_copy(op)
        for function in self.residency.entries:
            for end in returns_of(function):
                self._download_results(end)
            self._upload_arguments(function)
        self._move_buffers(ops)

    def _serve_host(self, unchanging: set[Value]) -> None:
        """A loop that uses the device for nothing else gets its buffers once, and not in each trip."""
        residency, selection = self.residency, self.selection
        copies = (op for op in selection.copies if not self.on_device.isdisjoint(op.operands))
        active = (*selection.work, *copies, *filter(residency.passes_buffers, residency.flow.ops))
        busy = {up for op in active for up in (op, *op.ancestors())}
        groups: dict[Operation, list[Operation]] = {}
        for op in residency.host_accesses:
            around = (up for up in op.ancestors() if up not in busy and up.enclosing(func.FuncOp) is not None)
            groups.setdefault([op, *around][-1], []).append(op)
        for outermost, accesses in groups.items():
            parts = map(_statement_around, accesses) if self._has_hidden_aliases(outermost) else [outermost]
            for op in dict.fromkeys(parts):
                self._run_on_host(op, unchanging)

    def _device_uses(self, op: Operation) -> list[Use]:
        return [use for use in _uses_in(op.walk()) if use.value in self.on_device]

    def _written_bases(self, uses: Sequence[Use]) -> set[Value]:
        return {self.aliasing.base(use.value) for use in uses if use.effect & Effect.WRITE}

    def _has_hidden_aliases(self, op: Operation) -> bool:
        """Whether it may write one buffer through two values, which would get two copies."""
        uses, origins = self._device_uses(op), self.residency.flow.origins
        written, bases = self._written_bases(uses), {self.aliasing.base(use.value) for use in uses}
        pairs = (pair for pair in combinations(bases, 2) if not written.isdisjoint(pair))
        return any(not origins([one]).isdisjoint(origins([other])) for one, other in pairs)

    def _run_on_host(self, op: Operation, unchanging: set[Value]) -> None:
        uses, inside = self._device_uses(op), set(op.walk())
        before, after, written = Builder.ahead_of(op), _after(op), self._written_bases(uses)
        bases = list(dict.fromkeys(self.aliasing.base(use.value) for use in uses))
        if isinstance(op, memref.LoadOp | memref.StoreOp) and bases[0] not in unchanging:
            _access_one_element(op)
            return
        mirrors = Cloner({base: base if base in unchanging else host_twin(before, base) for base in bases})
        for base in (base for base in bases if base not in unchanging):
            transfer(before, base, mirrors.values[base])
            if base in written:
                transfer(after, mirrors.values[base], base)
            after.insert(memref.DeallocOp(op.loc, (mirrors.values[base],)))
        for use in (use for use in uses if use.value.op not in inside):
            chain = [use.value]
            while chain[-1] not in mirrors.values and (source := viewed(chain[-1])) is not None:
                chain.append(source)
            for view in (each.op for each in reversed(chain[:-1]) if each.op is not None):
                self.host_uses.add(Use(before.insert(mirrors.op(view)), 0))
            use.set(mirrors.values[use.value])
            self.host_uses.add(use)

    def _serve_kernel(self, op: Operation) -> None:
        before, after, uses = Builder.ahead_of(op), _after(op), _uses_in(op.walk())
        for buffer in (each for each in buffers_of(op) if each not in self.on_device):
            own = [use for use in uses if use.value is buffer]
            twin = device_twin(before, buffer)
            if not isinstance(op, fused.KernelOp) or any(use.effect & Effect.READ for use in own):
                upload(before, buffer, twin)
            if any(use.effect & Effect.WRITE for use in own):
                download(after, twin, buffer)
            free_on_device(after, twin)
            for use in own:
                use.set(twin)

    def _place_copy(self, op: Operation) -> None:
        """Each side closes its own gaps, so that one run crosses."""
        if self.on_device.isdisjoint(op.operands):
            return
        (source, target), builder = op.operands, Builder.ahead_of(op)
        cross = upload if target in self.on_device else download
        if self.on_device.issuperset(op.operands):
            self._copy_on_device(builder, source, target)
        elif not has_gaps(target if cross is upload else source):
            cross(builder, source, target)
        else:
            packed = device_twin(builder, source)
            if cross is upload:
                upload(builder, source, packed)
                self._copy_on_device(builder, packed, target)
            else:
                self._copy_on_device(builder, source, packed)
                download(builder, packed, target)
            free_on_device(builder, packed)
        op.erase()

    def _copy_on_device(self, builder: Builder, source: Value, target: Value) -> None:
        copy = builder.insert(memref.CopyOp(builder.loc, (source, target)))
        if (has_gaps(source) or has_gaps(target)) and obstacle(copy) is None:
            self.selection.work[copy] = None
        else:
            copy.erase()
            queued(transfer(builder, source, target))

    def _download_results(self, end: Operation) -> None:
        """The function owns each result, but two may be one buffer."""
        builder, origins = Builder.ahead_of(end), self.residency.flow.origins
        uses = [use for use in _uses_in([end]) if use.value in self.on_device]
        owned = {self.aliasing.base(use.value): origins([use.value]) for use in uses}
        for use in uses:
            transfer(builder, use.value, result := host_twin(builder, use.value))
            use.set(result)
        freed: list[Value] = []
        for buffer, sources in owned.items():
            rivals = [address_of(builder, other) for other in freed if not sources.isdisjoint(owned[other])]
            freed.append(buffer)
            if not rivals:
                free_on_device(builder, buffer)
                continue
            tests = [arith.compare(builder, "ne", address_of(builder, buffer), rival) for rival in rivals]
            is_new = reduce(lambda lhs, rhs: builder.like(arith.AndIOp, lhs, rhs), tests)
            with builder.at(builder.insert(scf.IfOp.on(end.loc, is_new, has_else=False)).then_region.entry):
                free_on_device(builder, buffer)
                builder.insert(scf.YieldOp(end.loc))

    def _device_side_uses(self, buffer: Value) -> list[Use]:
        uses = buffer.operand_uses() if buffer in self.on_device else ()
        return [use for use in uses if use not in self.host_uses]

    def _upload_arguments(self, function: func.FuncOp) -> None:
        entry = function.body.entry
        builder = Builder(function.loc, entry, entry.first)
        for argument in entry.args:
            if uses := self._device_side_uses(argument):
                transfer(builder, argument, twin := device_twin(builder, argument))
                for use in uses:
                    use.set(twin)
                _free_on_return(function, twin)

    def _move_buffers(self, ops: Sequence[Operation]) -> None:
        constants: dict[SymbolTable, DeviceConstants] = {}
        for op in ops:
            if isinstance(op, memref.DeallocOp) and op.operands[0] in self.on_device:
                free_on_device(Builder.ahead_of(op), op.operands[0])
                op.erase()
        for op in ops:
            if isinstance(op, memref.GetGlobalOp) and (uses := self._device_side_uses(op.result)):
                if (table := self.symbols.around(op)) not in constants:
                    constants[table] = DeviceConstants(table, op.loc)
                copy = constants[table].load(op)
                for use in uses:
                    use.set(copy)
            elif isinstance(op, AllocLike) and op.memref in self.on_device:
                _move_allocation(op)


def _move_allocation(op: AllocLike) -> None:
    """A stack buffer dies before its op runs again, so one allocation serves a whole call of its function."""
    builder, function = Builder.ahead_of(op), op.enclosing(func.FuncOp)
    assert function is not None
    if op.is_on_stack:
        builder.move_to(function.body.entry, function.body.entry.first)
    buffer = allocate_on_device(builder, op.type, op.operands)
    if op.is_on_stack:
        _free_on_return(function, buffer)
    op.replace([buffer])


def _free_on_return(function: func.FuncOp, buffer: Value) -> None:
    for end in returns_of(function):
        free_on_device(Builder.ahead_of(end), buffer)


def _access_one_element(op: memref.LoadOp | memref.StoreOp) -> None:
    before, after, ones = Builder.ahead_of(op), _after(op), [1] * len(op.indices)
    element = op.memref
    if op.indices:
        type = MemRefType((), op.memref.type_as(MemRefType).element, StridedLayout((), None))
        element = memref.SubViewOp.create(before, op.memref, op.indices, ones, ones, type)
    slot = host_twin(before, element)
    if isinstance(op, memref.LoadOp):
        transfer(before, element, slot)
        op.set_operands([slot])
    else:
        transfer(after, slot, element)
        op.set_operands([op.value, slot])
    after.insert(memref.DeallocOp(op.loc, (slot,)))
