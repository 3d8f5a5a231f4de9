"""Instruments the memory operations, barriers and launches of a lowered function."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import partial

from lowerdeck.codegen.checker_abi import ALLOCATOR_ALIASES, DRIVER, PREFIX, Access, Kind
from lowerdeck.dialects import gpu, llvm, nvvm
from lowerdeck.dialects.llvm import coroutines
from lowerdeck.dialects.nvvm.fragments import TILE_ROWS
from lowerdeck.ir.interfaces import ElementAccess
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, I32, I64, FloatType, IntegerType, VectorType, scalar_of
from lowerdeck.passes.checks import libc
from lowerdeck.passes.checks.buffers import Buffers, bytes_touched
from lowerdeck.passes.checks.pointers import is_copied, is_part_of_word, written_operands
from lowerdeck.passes.checks.probe import Number, Probe
from lowerdeck.passes.conversion.to_llvm.vector.lanes import length, numbers, splat
from lowerdeck.passes.gpu import fragments

_ONLY_READ = (
    "print",
    "fprintf",
    "_mlir_ciface_",
    "vprintf",
    "puts",
    "verifyMemRef",
    "memcmp",
    "mgpu",
    "__assertfail",
    PREFIX,
)
_DEVICE_ALIGNMENT = 256
_MAX_COMPARED_BITS = 512
_MERGES = (llvm.InsertElementOp, llvm.ShuffleVectorOp, llvm.FreezeOp)


class Watcher:
    def __init__(self, p: Probe, buffers: Buffers, undisturbed: Set[Operation]) -> None:
        self._p, self._buffers, self._undisturbed = p, buffers, undisturbed
        self._copied: set[Operation] = set()  # loads that are checked at their stores

    def watch(self, op: Operation) -> None:
        if isinstance(op, ElementAccess) and op.loc in self._p.swept:
            return
        if (rule := _RULES.get(type(op), Watcher.escape if written_operands(op) else None)) is not None:
            self._p.move_ahead_of(op)
            rule(self, op)

    # Loads and stores.

    def _access(self, address: Value, size: Number, how: Access, same: Value | None = None) -> None:
        p = self._p
        flags = how if same is None else p.choose(same, how | Access.SAME, how)
        p.tell("access", self._buffers.record(address), p.number(address), size, flags, p.place, p.who)

    def _sharing(self, address: Value) -> Access:
        """The flags for the races that an access at this address may be part of."""
        return Access.READ if self._p.on_device and self._buffers.is_own(address) else self._p.hazards

    def load(self, op: llvm.LoadOp) -> None:
        if is_copied(op):
            self._copied.add(op)
            return
        how, size = Access.NEEDS_VALUE, bytes_touched(op.result.type, self._p)
        is_merged = self._buffers.is_own(op.address) and _is_merged(op.result)
        if is_merged or isinstance(
            op.result.type, llvm.StructType
        ):  # Some members may be uninitialised, or be padding.
            how = Access.READ
        if is_part_of_word(op):
            how, size = Access.READ, 1
        elif op.ordering == "not_atomic" and op not in self._undisturbed:
            how |= self._sharing(op.address)
        if how == Access.NEEDS_VALUE and (span := self._buffers.workgroup_span(op.address)):
            p = self._p
            p.tell(
                "read_workgroup", self._buffers.record(op.address), *span, p.number(op.address), size, p.place, p.who
            )
        else:
            self._access(op.address, size, how)

    def store(self, op: llvm.StoreOp) -> None:
        source, size = op.value.op, bytes_touched(op.value.type, self._p)
        if isinstance(source, llvm.LoadOp) and source in self._copied:
            self._copy(op.address, source.address, size)
            return
        how = Access.WRITE | self._sharing(op.address) | (Access.ATOMIC if op.ordering != "not_atomic" else Access.READ)
        self._access(op.address, size, how, self._changes_nothing(op) if how & Access.MAY_RACE else None)

    def _changes_nothing(self, op: llvm.StoreOp) -> Value | None:
        p, type = self._p, op.value.type
        scalar = scalar_of(type)
        if not isinstance(scalar, IntegerType | FloatType):
            return None
        bits = IntegerType(scalar.width * (type.size if isinstance(type, VectorType) else 1))
        if bits.width > _MAX_COMPARED_BITS:
            return None
        # The address is not checked yet, so the checker substitutes a readable one if it is out of bounds.
        safe = p.ask("readable", self._buffers.record(op.address), p.number(op.address), bytes_touched(type, p))
        old = p.build(llvm.LoadOp, address=safe, result=bits, alignment=1).result
        return p.like(llvm.FreezeOp, p.compare("eq", old, p.value(llvm.BitcastOp, (op.value,), bits)))

    def atomic(self, op: llvm.AtomicRMWOp | llvm.CmpXchgOp) -> None:
        p, how = self._p, Access.WRITE | Access.ATOMIC | self._sharing(op.address)
        if is_part_of_word(op):
            p.tell("escape", self._buffers.record(op.address))
            self._access(op.address, 1, Access.READ)
            return
        is_exchange = isinstance(op, llvm.AtomicRMWOp) and op.operation == "xchg"
        self._access(op.address, bytes_touched(op.value.type, p), how if is_exchange else how | Access.NEEDS_VALUE)
        if p.on_device and _synchronises(op):
            p.tell("acquire")

    def _actor(self, *, by_driver: bool) -> tuple[Number, Access]:
        return (DRIVER, Access.BY_DRIVER) if by_driver else (self._p.who, Access.READ)

    def _copy(self, target: Value, source: Value, size: Number, *, by_driver: bool = False) -> None:
        p, ends, (who, how) = self._p, list[Number](), self._actor(by_driver=by_driver)
        for address in (target, source):
            ends += [self._buffers.record(address), p.number(address)]
        p.tell("copy", *ends, size, how | p.hazards, p.place, who)

    def copy(self, op: Operation, *, by_driver: bool = False) -> None:
        target, source, size, *_ = op.operands
        self._copy(target, source, size, by_driver=by_driver)

    def fill(self, op: Operation, width: int = 1, *, by_driver: bool = False) -> None:
        p, (address, _, count, *_), (who, how) = self._p, op.operands, self._actor(by_driver=by_driver)
        how |= Access.WRITE | self._sharing(address)
        p.tell("span", self._buffers.record(address), p.number(address), p.mul(count, width), how, p.place, who)

    # Vectors.

    def lanes(self, op: Operation, *, is_packed: bool = False) -> None:
        """A masked load or store, a gather or a scatter."""
        p, type = self._p, (op.results or op.operands)[0].type
        address, mask = op.operands[0 if op.results else 1 :][:2]
        how = (Access.WRITE if written_operands(op) else Access.NEEDS_VALUE) | self._sharing(address)
        record, size, width = self._buffers.record(address), bytes_touched(scalar_of(type), p), length(mask)
        if is_packed:
            total = p.mul(p.reduced("add", p.number(mask)), size)
            p.tell("span", record, p.number(address), total, how, p.place, p.who)
            return
        places = p.number(address)
        if not isinstance(places.type, VectorType):
            steps = p.like(llvm.MulOp, numbers(p, range(width), I64), splat(p, p.number(size), width))
            places = p.like(llvm.AddOp, splat(p, places, width), steps)
        self._scattered(record, p.like(llvm.SelectOp, mask, places, p.constant(0, places.type)), size, how)

    def _scattered(self, record: Value, places: Value, size: Number, how: Access) -> None:
        p, width = self._p, length(places)
        slot = p.stack_slot(I64, width)
        p.build(llvm.StoreOp, value=places, address=slot, alignment=8)
        p.tell("lanes", record, slot, width, size, how, p.place, p.who)

    # Tensor cores.

    def _meet(self) -> None:
        """The op waits for its warp before it accesses memory, and so must its check."""
        p = self._p
        p.build(nvvm.SyncWarpOp, mask=p.constant(-1, I32))
        p.tell("warp_barrier", p.who)

    def matrix(self, op: nvvm.WmmaAccess) -> None:
        p, how = self._p, (Access.NEEDS_VALUE if op.results else Access.WRITE) | self._sharing(op.address)
        self._meet()
        places = p.number(fragments.accessed(p, op, p.register("laneid")))
        self._scattered(self._buffers.record(op.address), places, bytes_touched(op.fragment.element, p), how)
        if not op.results:
            self.wait(op, "warp_barrier")

    def rows(self, op: nvvm.LdMatrixOp) -> None:
        """A row counts as read by the lane that names it."""
        p, how = self._p, Access.NEEDS_VALUE | self._sharing(op.address)
        self._meet()
        place = p.choose(p.test("ult", p.register("laneid"), TILE_ROWS * op.num), op.address, 0)
        self._scattered(self._buffers.record(op.address), splat(p, place, 1), op.ROW_BYTES, how)
        self.wait(op, "warp_barrier")

    def asynchronous_copy(self, op: nvvm.CpAsyncOp) -> None:
        if op.read is not None:
            self._access(op.target, op.size, Access.WRITE | self._sharing(op.target))
        self._copy(op.target, op.source, op.read or op.size)

    # Calls.

    def call(self, op: llvm.CallOp) -> None:
        name = op.callee or ""
        callee = self._p.symbols.lookup(op, name) if name else None
        if not isinstance(callee, llvm.FuncOp) or not callee.is_declaration or _handles_frame(op):
            return
        kinds = "".join(map(_letter, op.operand_types)) + ":" + "".join(map(_letter, op.result_types))
        signature, rule = _BUILT_INS.get(ALLOCATOR_ALIASES.get(name, name), ("", None))
        if rule is not None and kinds.startswith(signature):
            rule(self, op)
        elif name in libc.RULES and kinds.startswith(libc.RULES[name][0]) and not self._p.on_device:
            libc.RULES[name][1](libc.LibraryCall(op, self._p, self._buffers))
        elif not name.startswith(_ONLY_READ):
            self.escape(op)

    def escape(self, op: Operation) -> None:
        """Handles an op whose writes are not instrumented: each buffer that it may write counts as initialised."""
        for operand in written_operands(op) or op.operands:
            if isinstance(operand.type, llvm.PointerType):
                self._p.tell("escape", self._buffers.record(operand))

    def _allocate(self, op: Operation, size: Number, alignment: Number = 1, kind: Number | None = None) -> Value:
        p = self._p
        kind = kind or (Kind.KERNEL_HEAP if p.on_device else Kind.HEAP)
        return self._give(op, p.ask("allocate", size, alignment, kind, p.place))

    def _give(self, op: Operation, pointer: Value) -> Value:
        type = op.results[0].type
        op.replace([pointer if pointer.type is type else self._p.value(llvm.AddrSpaceCastOp, (pointer,), type)])
        assert pointer.op is not None
        self._p.behind(pointer.op)
        return pointer

    def _unsigned(self, size: Value) -> Value:
        return self._p.value(llvm.ZExtOp, (size,), I64) if size.type_as(IntegerType).width < I64.width else size

    def malloc(self, op: Operation) -> None:
        size, alignment = _without_padding(op) or (op.operands[0], 1)
        self._allocate(op, self._unsigned(size), alignment)

    def aligned_alloc(self, op: Operation) -> None:
        self._allocate(op, self._unsigned(op.operands[1]), op.operands[0])

    def calloc(self, op: Operation) -> None:
        self._give(op, self._p.ask("calloc", *map(self._unsigned, op.operands), self._p.place))

    def realloc(self, op: Operation) -> None:
        p, (old, size) = self._p, op.operands
        self._give(op, p.ask("realloc", p.number(old), self._unsigned(size), p.place, p.who))

    def device_allocate(self, op: Operation) -> None:
        p, (size, _, is_shared) = self._p, op.operands
        kind = p.choose(p.test("ne", is_shared, 0), Kind.MANAGED, Kind.DEVICE)
        self._allocate(op, self._unsigned(size), _DEVICE_ALIGNMENT, kind)

    def free(self, op: Operation, kind: Kind = Kind.HEAP) -> None:
        p = self._p
        p.tell("free", p.number(op.operands[0]), kind, p.place, p.who)
        if not op.results:
            op.erase()

    def _aligned_in(self, descriptor: Value) -> Value:
        return self._p.load(self._p.gep(descriptor, llvm.PTR, 1), llvm.PTR)

    def register(self, op: Operation, *, is_memref: bool, is_on: bool) -> None:
        p = self._p
        address = self._aligned_in(op.operands[1]) if is_memref else op.operands[0]
        p.tell("register", p.ask("find", p.number(address)), is_on)

    def memref_copy(self, op: Operation) -> None:
        p = self._p
        p.tell("escape", p.ask("find", p.number(self._aligned_in(p.load(p.gep(op.operands[2], I8, 8), llvm.PTR)))))

    # Kernels.

    def launch(self, op: gpu.LaunchFuncOp) -> None:
        binds = has_mark(op.loc, Mark.SHADER_LAUNCH)
        if all(isinstance(size.type, IntegerType) for size in op.sizes):
            self._p.tell("launch", *op.sizes[:2], *op.sizes[3:5], op.shared_bytes or 0, binds)
            self._p.behind(op)
            self._p.tell("settle", True)

    def wait(self, op: Operation, name: str) -> None:
        self._p.behind(op)
        self._p.tell(name, self._p.who)


def _handles_frame(op: llvm.CallOp) -> bool:
    """Whether it allocates or frees a coroutine's frame, which is no buffer: the stack buffers in it are."""
    users = (user for result in op.results for user in result.uses)
    sources = (operand.op for operand in op.operands)
    return any(isinstance(each, coroutines.BeginOp) for each in users) or any(
        isinstance(each, coroutines.FreeOp) for each in sources
    )


def _letter(type: Type) -> str:
    return "p" if isinstance(type, llvm.PointerType) else "i" if isinstance(type, IntegerType) else "?"


def _without_padding(malloc: Operation) -> tuple[Value, int] | None:
    """The size and the alignment of an aligned memref.alloc. The bytes added for rounding up are not part of it."""
    total = malloc.operands[0].op
    if not has_mark(malloc.loc, Mark.PADDED) or not isinstance(total, llvm.INTRINSICS["uadd.sat"]):
        return None
    size, alignment = total.operands[0], total.operands[1].constant_int
    return (size, alignment) if alignment else None


def _is_merged(value: Value) -> bool:
    """Whether it is a vector that is read only to change some of its lanes."""
    return isinstance(value.type, VectorType) and all(isinstance(user, _MERGES) for user in value.uses)


def _synchronises(op: Operation) -> bool:
    """Whether the program compares the old value for equality, as a lock or a count of finished blocks does."""
    if isinstance(op, llvm.CmpXchgOp) and _is_retried(op):
        return False
    users = [*op.results[0].uses]
    users += [user for part in users if isinstance(part, llvm.ExtractValueOp) for user in part.results[0].uses]
    return any(
        isinstance(user, llvm.CondBrOp) or (isinstance(user, llvm.ICmpOp) and user.predicate in ("eq", "ne"))
        for user in users
    )


def _is_retried(op: llvm.CmpXchgOp) -> bool:
    """Whether it is a read-modify-write loop: a branch passes the value that it found back as the expected one."""
    expected = op.expected.op.operands[0] if isinstance(op.expected.op, llvm.BitcastOp) else op.expected
    found = [user.results[0] for user in op.result.uses if isinstance(user, llvm.ExtractValueOp)]
    found += [user.results[0] for value in found for user in value.uses if isinstance(user, llvm.BitcastOp)]
    users = (user for value in found if value.type is expected.type for user in value.uses)
    return expected.op is None and any(expected.block in user.successors for user in users)


Rule = Callable[..., None]


def _intrinsics(names: str, rule: Rule) -> dict[type[Operation], Rule]:
    return {llvm.INTRINSICS[name]: rule for name in names.split()}


# Any other op that writes through an operand gets `escape`.
_RULES: dict[type[Operation], Rule] = {
    llvm.LoadOp: Watcher.load,
    llvm.StoreOp: Watcher.store,
    llvm.AtomicRMWOp: Watcher.atomic,
    llvm.CmpXchgOp: Watcher.atomic,
    llvm.CallOp: Watcher.call,
    llvm.CallIntrinsicOp: Watcher.escape,
    llvm.InlineAsmOp: Watcher.escape,
    gpu.LaunchFuncOp: Watcher.launch,
    nvvm.Barrier0Op: partial(Watcher.wait, name="barrier"),
    nvvm.BarrierOp: partial(Watcher.wait, name="barrier"),
    nvvm.SyncWarpOp: partial(Watcher.wait, name="warp_barrier"),
    nvvm.LdMatrixOp: Watcher.rows,
    nvvm.CpAsyncOp: Watcher.asynchronous_copy,
    nvvm.WmmaLoadOp: Watcher.matrix,
    nvvm.WmmaStoreOp: Watcher.matrix,
    **_intrinsics("memcpy memmove", Watcher.copy),
    **_intrinsics("masked.load masked.store masked.gather masked.scatter", Watcher.lanes),
    **_intrinsics("masked.expandload masked.compressstore", partial(Watcher.lanes, is_packed=True)),
    **_intrinsics("memset", Watcher.fill),
    **_intrinsics("vastart", Watcher.escape),
}

# Each has a signature (p for a pointer, i for an integer). A function that is declared otherwise is not that built-in.
_BUILT_INS: dict[str, tuple[str, Rule]] = {
    "malloc": ("i:p", Watcher.malloc),
    "aligned_alloc": ("ii:p", Watcher.aligned_alloc),
    "calloc": ("ii:p", Watcher.calloc),
    "realloc": ("pi:p", Watcher.realloc),
    "free": ("p:", Watcher.free),
    "memcpy": ("ppi:", Watcher.copy),
    "memmove": ("ppi:", Watcher.copy),
    "memset": ("pii:", Watcher.fill),
    "memrefCopy": ("ipp:", Watcher.memref_copy),
    "mgpuMemAlloc": ("ipi:p", Watcher.device_allocate),
    "mgpuMemFree": ("pp:", partial(Watcher.free, kind=Kind.DEVICE)),
    "mgpuMemcpy": ("ppip:", partial(Watcher.copy, by_driver=True)),
    "mgpuMemset16": ("piip:", partial(Watcher.fill, width=2, by_driver=True)),
    "mgpuMemset32": ("piip:", partial(Watcher.fill, width=4, by_driver=True)),
    "mgpuMemHostRegister": ("pi:", partial(Watcher.register, is_memref=False, is_on=True)),
    "mgpuMemHostUnregister": ("p:", partial(Watcher.register, is_memref=False, is_on=False)),
    "mgpuMemHostRegisterMemRef": ("ipi:", partial(Watcher.register, is_memref=True, is_on=True)),
    "mgpuMemHostUnregisterMemRef": ("ipi:", partial(Watcher.register, is_memref=True, is_on=False)),
}
