"""Host-side ops other than launches: memory, copies and waiting."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.gpu.attributes import TOKEN
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.constraints import RANKED_MEMREF, Constraint, element_of
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalResult, Result
from lowerdeck.ir.interfaces import AllocationLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Effect, Value
from lowerdeck.ir.types import I32, INDEX, MemRefType, UnrankedMemRefType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import FLAG
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer


class AsyncOp(Op):
    """Starts once its dependencies are done. With a token as its last result, the host does not wait for it."""

    dependencies = Operands(TOKEN)
    effects = Effect.UNKNOWN  # it also orders work on the device

    @property
    def token(self) -> Value | None:
        return self.results[-1] if self.results and self.results[-1].type is TOKEN else None

    def print_async(self, printer: Printer) -> str:
        dependencies = f" [{printer.names(self.dependencies)}]" if self.dependencies else ""
        return " async" * (self.token is not None) + dependencies


def parse_async(parser: Parser) -> tuple[Sequence[Type], list[OperandRef]]:
    """`async [%a, %b]`, either part optional: the token's type, if any, and the dependencies."""
    token = (TOKEN,) * parser.accept("async")
    return token, parser.delimited("[", parser.operand) if parser.token == "[" else []


class _Async(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        state.types["async_token"], state.operands["dependencies"] = parse_async(parser)

    def print(self, printer: Printer, op: AsyncOp) -> str:
        return op.print_async(printer).lstrip()


ASYNC = _Async()


class WaitOp(AsyncOp, name="gpu.wait"):
    """Waits for async ops; with `async`, joins their tokens into one."""

    async_token = OptionalResult(TOKEN)
    format = (ASYNC, "attr-dict")


class AllocOp(AsyncOp, AllocationLike, name="gpu.alloc"):
    """Allocates device memory; with `host_shared`, the host may use it too."""

    dynamic_sizes = Operands(INDEX)
    symbol_operands = Operands(INDEX)
    host_shared = Attr(FLAG, default=False, key="hostShared")
    memref = Result(RANKED_MEMREF, Effect.ALLOCATE)
    async_token = OptionalResult(TOKEN)
    format = (
        ASYNC,
        "(? host_shared $host_shared ?) ( $dynamic_sizes ) (? [ $symbol_operands ] ?) attr-dict : type($memref)",
    )
    printed_as = ("memref", "asyncToken")

    def verify(self) -> None:
        type = self.memref.type_as(MemRefType)
        if (due := type.shape.count(None)) != len(self.dynamic_sizes):
            raise self.error(f"needs {count(due, 'dynamic size')} for {type}, but has {len(self.dynamic_sizes)}")
        layout = type.layout
        symbols = layout.symbols if isinstance(layout, AffineMap) else 0
        if isinstance(layout, StridedLayout):
            symbols = (*layout.strides, layout.offset).count(None)
        if symbols != len(self.symbol_operands):
            raise self.error(f"needs {count(symbols, 'symbol')} for its layout, but has {len(self.symbol_operands)}")


class DeallocOp(AsyncOp, name="gpu.dealloc"):
    """Frees memory from gpu.alloc."""

    memref = Operand(RANKED_MEMREF, Effect.FREE)
    async_token = OptionalResult(TOKEN)
    format = (ASYNC, "$memref attr-dict : type($memref)")


class MemcpyOp(AsyncOp, name="gpu.memcpy"):
    """Copies between memrefs of one shape, each on the host or the device."""

    target = Operand(RANKED_MEMREF, Effect.WRITE)
    source = Operand(RANKED_MEMREF, Effect.READ)
    async_token = OptionalResult(TOKEN)
    format = (ASYNC, "$target , $source : type($target) , type($source) attr-dict")

    def verify(self) -> None:
        target, source = self.target.type_as(MemRefType), self.source.type_as(MemRefType)
        pairs = zip(target.shape, source.shape, strict=False)
        if target.element is not source.element:
            raise self.error(f"cannot copy {source.element} elements to {target.element} elements")
        if target.rank != source.rank or any(None not in pair and pair[0] != pair[1] for pair in pairs):
            raise self.error(f"cannot copy {source} to {target}, whose shape differs")


class MemsetOp(AsyncOp, name="gpu.memset"):
    """Fills device memory with one value."""

    target = Operand(RANKED_MEMREF, Effect.WRITE)
    value = Operand(element_of("target"))
    async_token = OptionalResult(TOKEN)
    format = (ASYNC, "$target , $value : type($target) , type($value) attr-dict")


class _Registration(Op):
    memref = Operand(Constraint("an unranked memref", lambda type: isinstance(type, UnrankedMemRefType)))
    format = "$memref attr-dict : type($memref)"


class HostRegisterOp(_Registration, name="gpu.host_register"):
    """Lets kernels use a buffer of the host."""


class HostUnregisterOp(_Registration, name="gpu.host_unregister"):
    """Undoes gpu.host_register."""


class SetDefaultDeviceOp(Op, name="gpu.set_default_device"):
    """Chooses, by number, the device that later ops use."""

    device = Operand(I32)
    format = "attr-dict $device"
