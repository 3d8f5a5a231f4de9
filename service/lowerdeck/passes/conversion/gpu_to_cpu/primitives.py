"""The temporary ops that model what a GPU thread has and a host thread lacks, ids and suspension, and a builder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value, types_of
from lowerdeck.ir.types import I32
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions

PREFIX = "lowerdeck.gpu."
NO_WRAP = {"overflowFlags": llvm.OVERFLOW.wrap(frozenset(("nsw", "nuw")))}


def axes(stem: str) -> tuple[str, ...]:
    return tuple(f"{stem}.{axis}" for axis in "xyz")


THREAD, BLOCK, BLOCK_SIZE, GRID_SIZE = map(axes, ("tid", "ctaid", "ntid", "nctaid"))
LINEAR = "thread"  # the thread's linear index in its block, with x varying fastest
THREAD_IDS = (*THREAD, LINEAR)
IDS = (*THREAD_IDS, *BLOCK, *BLOCK_SIZE, *GRID_SIZE)


class ReadId(Operation):
    """Reads one of IDS, as an i32."""

    name = "gpu_to_cpu.id"
    effects = Effect.NONE

    @property
    def id(self) -> str:
        attr = self.attrs["id"]
        assert isinstance(attr, StringAttr)
        return attr.value


class Suspend(Operation):
    """Waits for all the threads of the block."""

    name = "gpu_to_cpu.suspend"


class SuspendInWarp(Suspend):
    """Waits for the lanes in the mask that the thread has just passed to the scheduler's `offer`."""


class SuspendActiveLanes(SuspendInWarp):
    """The thread names no lanes, and goes on with those that the scheduler finds at the same point."""


class CpuEmitter(Converter):
    def __init__(self, module: Operation) -> None:
        super().__init__(module, Context(), LoweringOptions())
        self.definitions = self.symbols.of(module)

    def i32(self, number: int) -> Value:
        return self.constant(int(number), I32)

    def read_id(self, id: str) -> Value:
        return self.value(ReadId, (), I32, {"id": StringAttr(id)})

    def support(self, name: str, arguments: Sequence[Value], result: Type = llvm.VOID) -> Sequence[Value]:
        """Call a function of runtime/child/gpu.ll."""
        return self.call(PREFIX + name, arguments, result)

    def lane(self) -> Value:
        return self.like(llvm.URemOp, self.read_id(LINEAR), self.i32(nvvm.WARP_SIZE))

    def meet(self, mask: Value, word: Value) -> None:
        """Publishes a word to the lanes in the mask, and waits for theirs."""
        self.support("offer", [self.lane(), mask, word])
        self.insert(SuspendInWarp(self.loc))

    def llvm_intrinsic(self, name: str, operands: Sequence[Value], result: Type) -> Value:
        attrs = {"intrin": StringAttr(f"llvm.{name}")}
        return self.insert(llvm.CallIntrinsicOp.of(self.loc, operands, (result,), attrs)).results[0]

    def address_of(self, name: str, space: int = 0) -> Value:
        return self.value(llvm.AddressOfOp, (), llvm.PointerType(space), {"global_name": SymbolRefAttr(name)})

    def variable(self, stem: str, type: Type, alignment: int | None = None, space: int = 0) -> str:
        """Add a global with no initial value, and return its name."""
        name = self.definitions.unused_name(PREFIX + stem)
        fields = {"global_type": type, "linkage": "internal", "alignment": alignment, "addr_space": space}
        self.definitions.add(llvm.GlobalOp.build(self.loc, sym_name=name, **fields))
        return name

    def function(self, stem: str, inputs: Sequence[Type], result: Type = llvm.VOID, **fields: object) -> llvm.FuncOp:
        """Add a function, and move the insertion point to its entry block."""
        name, type = self.definitions.unused_name(PREFIX + stem), llvm.FuncType(result, tuple(inputs))
        function = llvm.FuncOp.build(self.loc, sym_name=name, function_type=type, body=Region(Block(inputs)), **fields)
        self.move_to(function.body.entry)
        return self.definitions.add(function)

    def invoke(self, function: llvm.FuncOp, arguments: Sequence[Value]) -> Sequence[Value]:
        return self.insert(llvm.CallOp.to(self.loc, function.sym_name, function.function_type, arguments)).results

    def add_block(self, *arg_types: Type) -> Block:
        assert self.block.parent is not None
        return self.block.parent.insert(Block(arg_types))

    def jump(self, block: Block, *values: Value) -> None:
        self.insert(llvm.BrOp.to(self.loc, block, values))

    def finish(self, *values: Value) -> None:
        self.insert(llvm.ReturnOp(self.loc, values))

    @contextmanager
    def loops(self, sizes: Sequence[Value]) -> Iterator[list[Value]]:
        """A loop nest whose first index varies fastest. Every loop runs at least once: the body dominates the exit."""
        headers = []
        for _ in sizes:
            headers.append(self.add_block(*types_of(sizes[:1])))
            self.jump(headers[-1], self.i32(0))
            self.move_to(headers[-1])
        headers.reverse()
        yield [header.args[0] for header in headers]
        for header, size in zip(headers, sizes, strict=True):
            following, after = self.value(llvm.AddOp, (header.args[0], self.i32(1)), I32, NO_WRAP), self.add_block()
            more = self.compare("ult", following, size)
            self.insert(llvm.CondBrOp.on(self.loc, more, Edge(header, [following]), Edge(after)))
            self.move_to(after)
