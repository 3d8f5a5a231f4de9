"""The interface that each kind of GPU implements for the lowering of device code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from lowerdeck.analysis.divergence import Divergence
from lowerdeck.dialects import gpu, llvm, nvgpu
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.ir.types import I32, IntegerType
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE


class Route(NamedTuple):
    """Where each lane takes a value from: `source`, which follows from gpu.shuffle's `mode` and `offset`.

    `members` has a bit for each lane that takes part. The source is one of them.
    """

    mode: str
    offset: Value
    source: Value
    members: Value


def _converged_blocks(kernel: gpu.FuncOp) -> set[Block]:
    """The blocks that all the lanes of a warp run together."""
    return set(kernel.body.blocks) - Divergence(kernel.body, _varies_by_lane, kernel.private).divergent


def _varies_by_lane(op: Operation) -> bool:
    """Lanes that read one address together get the same value, so a load is no source of divergence."""
    reads_id = isinstance(op, (gpu.ThreadIdOp, gpu.LaneIdOp, gpu.GlobalIdOp, TargetIntrinsic))
    return (
        reads_id
        or isinstance(op, gpu.SubgroupMmaExtractThreadLocalOp | nvgpu.LdMatrixOp)
        or bool(op.effects & ~Effect.READ)
    )


class DeviceConverter(Converter, ABC):
    """A converter for one kind of GPU. Ids, sizes and lanes are i32."""

    kind: ClassVar[str]
    lane_mask: ClassVar[IntegerType]  # a bit for each lane of the widest warp
    private_space: ClassVar[int]

    def __init__(self, root: Operation, context: Context, options: LoweringOptions) -> None:
        super().__init__(root, context, options)
        subgroup_ops = (op for op in root.walk() if isinstance(op, gpu.SubgroupReduceOp | gpu.SubgroupBroadcastOp))
        functions = {op.enclosing(gpu.FuncOp) for op in subgroup_ops}
        self.converged = {block for op in functions if op and op.is_kernel for block in _converged_blocks(op)}

    @abstractmethod
    def query(self, definition: type[Operation], axis: str) -> Value:
        """The value of gpu.thread_id, gpu.block_id, gpu.block_dim or gpu.grid_dim, or of a query of clusters."""

    @abstractmethod
    def lane(self) -> Value: ...

    @abstractmethod
    def warp_size(self) -> Value: ...

    @abstractmethod
    def active_lanes(self) -> Value:
        """The mask of the lanes that are executing this code together."""

    @abstractmethod
    def dynamic_shared_bytes(self) -> Value: ...

    @abstractmethod
    def exchange(self, word: Value, route: Route) -> Value: ...

    @abstractmethod
    def barrier(self) -> None: ...

    @abstractmethod
    def print(self, op: gpu.PrintfOp, arguments: Sequence[Value]) -> None:
        """Each argument is an i32, an i64 or an f64, as the format asks."""

    @abstractmethod
    def fail(self, op: Operation, message: str) -> None:
        """End the kernel with an error."""

    @abstractmethod
    def kernel_attrs(self, kernel: gpu.FuncOp) -> dict[str, Attribute]: ...

    def word(self, number: int) -> Value:
        return self.constant(number, I32)

    def target_intrinsic(self, name: str, type: Type) -> Value:
        """Call an intrinsic that has no operands, and for which the target's dialect has no op."""
        return self.insert(llvm.CallIntrinsicOp.of(self.loc, (), (type,), {"intrin": StringAttr(name)})).results[0]

    def thread_number(self) -> Value:
        """The thread's linear index in its block, with x varying fastest. A warp is a range of these."""
        number = self.query(gpu.ThreadIdOp, "z")
        for axis in "yx":
            scaled = self.like(llvm.MulOp, number, self.query(gpu.BlockDimOp, axis))
            number = self.like(llvm.AddOp, scaled, self.query(gpu.ThreadIdOp, axis))
        return number

    def thread_count(self) -> Value:
        x, y, z = (self.query(gpu.BlockDimOp, axis) for axis in gpu.AXES)
        return self.like(llvm.MulOp, self.like(llvm.MulOp, x, y), z)

    def warp_number(self) -> Value:
        return self.like(llvm.UDivOp, self.thread_number(), self.warp_size())

    def warp_count(self) -> Value:
        last = self.like(llvm.SubOp, self.thread_count(), self.word(1))
        return self.like(llvm.AddOp, self.like(llvm.UDivOp, last, self.warp_size()), self.word(1))

    def shared_memory(self, stem: str, type: Type, alignment: int | None, linkage: str = "internal") -> Value:
        return self.shared_address(self.shared_global(stem, type, alignment, linkage))

    def shared_global(self, stem: str, type: Type, alignment: int | None, linkage: str = "internal") -> str:
        """The name of a new global of which each block has its own."""
        name = self.table.unused_name(stem)
        fields = {"global_type": type, "linkage": linkage, "addr_space": SHARED_SPACE, "alignment": alignment}
        self.table.add(llvm.GlobalOp.build(self.loc, sym_name=name, **fields))
        return name

    def shared_address(self, name: str) -> Value:
        return self.value(llvm.AddressOfOp, (), llvm.PointerType(SHARED_SPACE), {"global_name": SymbolRefAttr(name)})
