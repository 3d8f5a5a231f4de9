"""Runs conversion patterns, and builds the llvm ops that they need most."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from lowerdeck.dialects import gpu, llvm
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.llvm.attributes import INTEGER_PREDICATE
from lowerdeck.dialects.llvm.memory import DYNAMIC_INDEX, MAX_CONSTANT_INDEX
from lowerdeck.dialects.llvm.types import member_type
from lowerdeck.dialects.tensor.base import has_tensors
from lowerdeck.ir.attributes import IntegerAttr, StringAttr, SymbolRefAttr, TypeAttr, string_bytes
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import (
    NO_ATTRS,
    Attrs,
    Block,
    Effect,
    Operation,
    Region,
    Value,
    frame_around,
    replace_all_uses,
    types_of,
)
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I1, I8, I64, INDEX, with_scalar
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.lifetimes import UnrankedLifetimes
from lowerdeck.passes.conversion.to_llvm.type_converter import TypeConverter
from lowerdeck.rewrite.conversion import Conversion
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.kinds import I32_ARRAY, I64_ARRAY

Position = tuple[int, ...]


@dataclass(frozen=True)
class LoweringOptions:
    index_width: int = 64
    bare_pointers: bool = False
    use_aligned_alloc: bool = False
    use_generic_functions: bool = False
    private_space: int = 0  # the address space of the stack
    omit_unused_aggregates: bool = False  # a pass alone keeps them, as upstream does


class _Pack(Operation):
    """A placeholder for an aggregate until the walk ends. Most descriptors are only read, and never built."""

    __slots__ = ()
    name = "pack"
    effects = Effect.NONE


class Converter(Conversion[TypeConverter]):
    """The conversion to the llvm dialect."""

    def __init__(self, root: Operation, context: Context, options: LoweringOptions) -> None:
        super().__init__(root, context.symbols, TypeConverter(options.index_width, options.private_space))
        self.context = context
        self.options = options
        self.unranked_lifetimes = UnrankedLifetimes(self.types.index)
        self.index_type = self.types.index
        self._members: dict[Value, dict[Position, Value]] = {}
        self._packs: list[Operation] | None = None  # None while aggregates are built at once
        self._splices: list[tuple[Operation, Region]] = []
        self._strings: dict[tuple[SymbolTable, str], str] = {}

    def apply(
        self, patterns: Mapping[type[Operation], Callable[[Any, Self], Replacement]], *, backwards: bool = False
    ) -> None:
        packs: list[Operation] = []
        self._packs = packs if self.options.omit_unused_aggregates else None
        super().apply(patterns, backwards=backwards)
        self._packs = None
        self._build_packs(packs)

    def enters(self, op: Operation) -> bool:
        """Device code needs its own calls, address spaces and index width, so it waits for its own conversion."""
        if isinstance(op, gpu.ModuleOp):
            return not any(inner.dialect == "gpu" for inner in op.walk()[1:])
        return not isinstance(op, gpu.LaunchOp)

    def ops_to_rewrite(self, matched: list[Operation]) -> list[Operation]:
        """Ops on tensors wait for bufferization. Calls and branches must match their targets, so they wait together."""
        waiting = {op for op in matched if has_tensors(op)}
        if not waiting:
            return matched
        held = {"func", "cf"} if any(op.dialect in ("func", "cf") for op in waiting) else set()
        return [op for op in matched if op not in waiting and op.dialect not in held]

    # Constants and aggregates.

    def constant(self, number: int | float, type: Type) -> Value:
        """A scalar, or a splat 1-D vector, of a type that is already converted."""
        return self.value(llvm.ConstantOp, (), type, {"value": constant_attr(number, type)})

    def index(self, number: int | Value) -> Value:
        """A size, stride or offset as a value of the converted index type."""
        if isinstance(number, Value):
            return number
        if not -(1 << (self.index_type.width - 1)) <= number < 1 << self.index_type.width:
            message = f"{number} does not fit in an index of {self.index_type.width} bits"
            raise CompileError("index_overflow", message, self.loc)
        return self.value(llvm.ConstantOp, (), self.index_type, {"value": IntegerAttr(number, INDEX)})

    def poison(self, type: Type) -> Value:
        return self.value(llvm.PoisonOp, (), type)

    def extract(self, aggregate: Value, *position: int) -> Value:
        """Extracts a member. A member of a `pack` placeholder is returned without a new op."""
        known = self._members.get(aggregate)
        if known is not None and position in known:
            return known[position]
        type = member_type(aggregate.type, position)
        assert type is not None
        return self.value(llvm.ExtractValueOp, (aggregate,), type, {"position": I64_ARRAY.wrap(position)})

    def with_member(self, aggregate: Value, member: Value, *position: int) -> Value:
        attrs = {"position": I64_ARRAY.wrap(position)}
        return self.value(llvm.InsertValueOp, (aggregate, member), aggregate.type, attrs)

    def pack(self, type: Type, members: Mapping[Position, Value | int]) -> Value:
        """An aggregate, filled in the order given. A number stands for an index constant."""
        if self._packs is None:
            return self._fill(type, members.items())
        known = {position: self.index(member) for position, member in members.items()}
        pack = self.insert(_Pack(self.loc, tuple(known.values()), (type,)))
        self._packs.append(pack)
        self._members[pack.results[0]] = known
        return pack.results[0]

    def _fill(self, type: Type, members: Iterable[tuple[Position, Value | int]]) -> Value:
        """Each constant comes just ahead of its insertion, which is the order that CHECK lines expect."""
        aggregate, known = self.poison(type), {}
        for position, member in members:
            known[position] = self.index(member)
            aggregate = self.with_member(aggregate, known[position], *position)
        self._members[aggregate] = known
        return aggregate

    def _build_packs(self, packs: Sequence[Operation]) -> None:
        used, built = [], []
        for pack in reversed(packs):
            (result,) = pack.results
            if pack.parent is not None and result.uses:
                self.block, self.before, self.loc = pack.parent, pack, pack.loc
                used.append(result)
                built.append(self._fill(result.type, zip(self._members[result], pack.operands, strict=True)))
            pack.erase()
        replace_all_uses(used, built)

    def compare(self, predicate: str, lhs: Value, rhs: Value) -> Value:
        """Compares integers or pointers."""
        attrs = {"predicate": INTEGER_PREDICATE.wrap(predicate)}
        return self.value(llvm.ICmpOp, (lhs, rhs), with_scalar(lhs.type, I1), attrs)

    def intrinsic(self, name: str, operands: Sequence[Value], type: Type, attrs: Attrs = NO_ATTRS) -> Value:
        return self.value(llvm.INTRINSICS[name], operands, type, attrs)

    # Memory.

    def gep(self, base: Value, element: Type, *indices: int | Value, attrs: Attrs = NO_ATTRS) -> Value:
        mixed = [self.constant(i, I64) if isinstance(i, int) and abs(i) > MAX_CONSTANT_INDEX else i for i in indices]
        constants = I32_ARRAY.wrap([i if isinstance(i, int) else DYNAMIC_INDEX for i in mixed])
        attrs = {"elem_type": TypeAttr(element), "rawConstantIndices": constants, **attrs}
        return self.value(llvm.GEPOp, [base, *(i for i in mixed if isinstance(i, Value))], base.type, attrs)

    def size_of(self, element: Type, *indices: int | Value) -> Value:
        """The size of one element in bytes, as an index; with `indices`, the byte offset of that member."""
        end = self.gep(self.value(llvm.ZeroOp, (), llvm.PTR), element, *(indices or (1,)))
        return self.value(llvm.PtrToIntOp, (end,), self.index_type)

    def load(self, address: Value, type: Type, attrs: Attrs = NO_ATTRS) -> Value:
        return self.value(llvm.LoadOp, (address,), type, attrs)

    def store(self, value: Value, address: Value, attrs: Attrs = NO_ATTRS) -> None:
        self.insert(llvm.StoreOp(self.loc, (value, address), (), attrs))

    def copy_bytes(self, destination: Value, source: Value, size: Value, intrinsic: str = "memcpy") -> None:
        self.build(llvm.INTRINSICS[intrinsic], destination=destination, source=source, size=size, volatile=False)

    def alloca(self, type: Type, count: int | Value = 1, alignment: int | None = None) -> Value:
        """An alloca at the insertion point, which grows the stack on each loop iteration. Prefer `stack_slot`."""
        size = self.index(count)
        pointer = llvm.PointerType(self.options.private_space)
        room = self.build(llvm.AllocaOp, size=size, element_type=type, alignment=alignment, result=pointer).result
        return room if pointer is llvm.PTR else self.value(llvm.AddrSpaceCastOp, (room,), llvm.PTR)

    def stack_slot(self, type: Type, count: int = 1, alignment: int | None = None) -> Value:
        """An alloca in the function's entry block, which all iterations of a loop share."""
        entry = frame_around(self.block)
        with self.at(entry, entry.first):
            return self.alloca(type, count, alignment)

    # Symbols.

    @property
    def table(self) -> SymbolTable:
        """The symbol table around the insertion point."""
        owner = self.block.parent_op
        assert owner is not None
        return self.symbols.of(owner) if owner.is_symbol_table else self.symbols.around(owner)

    def declare(self, name: str, type: llvm.FuncType) -> None:
        """Make sure that the module has a library function. The user may have declared or defined it."""
        existing = self.table.get(name)
        if existing is None:
            self.table.add(llvm.FuncOp.build(self.loc, sym_name=name, function_type=type))
            return
        if isinstance(existing, llvm.FuncOp):
            matches = existing.function_type is type
        else:
            matches = isinstance(existing, FunctionLike) and self.types.signature(existing.type, bare=False) is type
        if not matches:
            message = f"this op is lowered to a call of {SymbolRefAttr(name)} as {type}, but that name is taken"
            notes = [Note("by this", existing.loc)]
            raise CompileError("symbol_conflict", message, self.loc, hint="rename your symbol", notes=notes)

    def call(self, name: str, arguments: Sequence[Value], result: Type = llvm.VOID) -> Sequence[Value]:
        """Call a library function, declaring it if need be."""
        type = llvm.FuncType(result, types_of(arguments))
        self.declare(name, type)
        return self.insert(llvm.CallOp.to(self.loc, name, type, arguments)).results

    def string(self, stem: str, text: str, space: int = 0) -> Value:
        """The address of a constant copy of `text`, with a NUL after it."""
        table = self.table
        if (table, text) not in self._strings:
            self._strings[table, text] = name = table.unused_name(stem)
            type = llvm.ArrayType(len(string_bytes(text)) + 1, I8)
            fields = {"linkage": "private", "constant": True, "value": StringAttr(text + "\0"), "addr_space": space}
            table.add(llvm.GlobalOp.build(self.loc, sym_name=name, global_type=type, **fields))
        attrs: dict[str, Attribute] = {"global_name": SymbolRefAttr(self._strings[table, text])}
        return self.value(llvm.AddressOfOp, (), llvm.PointerType(space), attrs)

    # Control flow.

    @property
    def allows_blocks(self) -> bool:
        """Whether the region here may have several blocks. The body of an scf.for not yet lowered may not."""
        owner = self.block.parent_op
        assert owner is not None
        fields = owner.signature.regions
        return all(field.blocks == "any" for field in fields if self.block.parent in field.regions(owner))

    @contextmanager
    def control_flow(self, *result_types: Type) -> Iterator[Block]:
        """Build several blocks in the middle of one. Gives the block that follows, which takes `result_types`.

        Building starts in a fresh block; `new_block` makes more. Every path must end with a terminator.
        The blocks are spliced in when the walk is over, last first, so that each op moves only once.
        """
        owner = self.block.parent_op
        if owner is not None and not self.allows_blocks:
            message = f"this op is lowered to branches, which the region of {owner.full_name} cannot hold"
            hint = "run lower-affine and convert-scf-to-cf before the conversions to LLVM"
            raise CompileError("pass_order", message, self.loc, hint=hint)
        region = Region(Block(), Block(result_types))
        region.parent = owner
        marker = CastOp(self.loc)
        self.block.insert(marker, self.before)
        self._splices.append((marker, region))
        assert region.last is not None
        with self.at(region.entry):
            yield region.last

    def new_block(self, *arg_types: Type) -> Block:
        """Adds a block. Valid only inside `control_flow`."""
        assert self.block.parent is not None
        return self.block.parent.insert(Block(arg_types), self.block.parent.last)

    def finish_walk(self) -> None:
        """Splice in the blocks that `control_flow` built."""
        for marker, region in reversed(self._splices):
            host, first, following = marker.parent, region.entry, region.last
            assert host is not None and host.parent is not None and following is not None
            if marker.next is not None:
                host.move_ops(following, start=marker.next)
            marker.erase()
            first.move_ops(host)
            first.detach()
            region.move_blocks(host.parent, host.next)
