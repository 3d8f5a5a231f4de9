"""Builds the allocations, copies, views and constants that stand for tensors."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import bufferization, memref, tensor
from lowerdeck.dialects.memref.rules import any_memref
from lowerdeck.dialects.memref.views import subview_type
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import AllocationLike
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Block, Operation, OpT, Value
from lowerdeck.ir.symbols import SymbolTable, SymbolTables
from lowerdeck.ir.types import INDEX, MemRefType, UnrankedMemRefType
from lowerdeck.passes.bufferize.layouts import dense_type
from lowerdeck.passes.bufferize.plan import Copy, Plan


class BufferBuilder(Builder):
    """Shared by the functions of one run, so that equal constants get one global."""

    def __init__(self, root: Operation, symbols: SymbolTables, alignment: int) -> None:
        super().__init__(root.loc, Block())
        self.symbols, self.alignment = symbols, alignment or None
        self.plan = Plan()
        self.made: list[Operation] = []
        self._globals: dict[tuple[SymbolTable, Attribute, Type], str] = {}

    def insert(self, op: OpT) -> OpT:
        self.made.append(op)
        if isinstance(op, AllocationLike | memref.DeallocOp):
            op.loc = marked(op.loc, Mark.BUFFERIZED)
        return super().insert(op)

    def cast(self, buffer: Value, type: Type) -> Value:
        if buffer.type is type:
            return buffer
        if isinstance(buffer.op, memref.CastOp) and buffer.op.source.type is type:
            return buffer.op.source
        return self.value(memref.CastOp, (buffer,), type)

    def allocate(self, type: Type, sizes: Sequence[Value]) -> Value:
        return self.build(memref.AllocOp, dynamic_sizes=list(sizes), alignment=self.alignment, memref=type).memref

    def size(self, buffer: Value, dimension: int) -> Value:
        known = memref.known_size(buffer, dimension)
        return (
            self.value(memref.DimOp, (buffer, as_index(self, dimension)), INDEX)
            if known is None
            else as_index(self, known)
        )

    def copy_of(self, buffer: Value, copy: Copy) -> Value:
        source = any_memref(buffer)
        type = dense_type(source, (copy.space_of or source).space)
        if isinstance(type, UnrankedMemRefType):
            if isinstance(buffer.op, memref.CastOp):
                return self.cast(self.copy_of(buffer.op.source, copy), type)
            return self.value(bufferization.CloneOp, (buffer,), type)
        new = self.allocate(type, [self.size(buffer, i) for i, size in enumerate(type.shape) if size is None])
        if copy.keeps_contents:
            self.copy(buffer, new)
        return new

    def copy(self, source: Value, target: Value) -> None:
        self.insert(memref.CopyOp(self.loc, (source, target)))

    def subview(self, op: tensor.SliceOp) -> Value:
        type = subview_type(op.whole.type_as(MemRefType), op, op.kept_dimensions)
        return memref.SubViewOp.create(self, op.whole, op.mixed_offsets, op.mixed_sizes, op.mixed_strides, type)

    def constant(self, user: Operation, value: Attribute, type: MemRefType) -> Value:
        table = self.symbols.around(user)
        if (table, value, type) not in self._globals:
            stem = "".join(f"{size}x" for size in type.shape) + "".join(filter(str.isalnum, type.element.text))
            name = self._globals[table, value, type] = table.unused_name(f"__constant_{stem}")
            fields = {"sym_visibility": "private", "constant": True, "alignment": self.alignment}
            table.add(memref.GlobalOp.build(self.loc, sym_name=name, type=type, initial_value=value, **fields))
        return self.build(memref.GetGlobalOp, global_name=self._globals[table, value, type], result=type).result
