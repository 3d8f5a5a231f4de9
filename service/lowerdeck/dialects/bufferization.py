"""The bufferization dialect: conversions between tensors and buffers, and deallocation."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.memref import rules
from lowerdeck.dialects.memref.rules import may_be_equal, verify_dynamic_sizes
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.constraints import (
    ANY_MEMREF,
    ANY_TENSOR,
    RANKED_TENSOR,
    same_as,
)
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import (
    Attr,
    Operand,
    Operands,
    OptionalAttr,
    OptionalOperand,
    OptionalResult,
    Result,
    Results,
)
from lowerdeck.ir.interfaces import AllocationLike, DestinationStyle, Undefined
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.types import (
    I1,
    INDEX,
    AnyMemRefType,
    MemRefType,
    Shape,
    TensorType,
)
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ANY_ATTR, FLAG
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

# Attributes of a function's parameters.
WRITABLE, ACCESS, BUFFER_LAYOUT = "bufferization.writable", "bufferization.access", "bufferization.buffer_layout"


def _shape(type: Type) -> Shape | None:
    return type.shape if isinstance(type, TensorType | MemRefType) else None


def _verify_counterparts(op: Operation, tensor: Value, buffer: Value) -> None:
    if (
        _shape(tensor.type) != _shape(buffer.type)
        or tensor_type(tensor).element is not rules.any_memref(buffer).element
    ):
        raise op.error(f"needs one shape and element type, but has {tensor.type} and {buffer.type}")


class AllocTensorOp(Op, Undefined, name="bufferization.alloc_tensor"):
    """A tensor in a buffer of its own: a copy of another, or with no contents."""

    dynamic_sizes = Operands(INDEX)
    copy = OptionalOperand(same_as("result"), Effect.READ)
    size_hint = OptionalOperand(INDEX)
    memory_space = OptionalAttr(ANY_ATTR)
    result = Result(RANKED_TENSOR)
    format = "( $dynamic_sizes ) (? copy ( $copy ) ?) (? size_hint = $size_hint ?) attr-dict : type($result)"
    effects = Effect.ALLOCATE  # so that cse keeps two of them apart

    @property
    def has_contents(self) -> bool:
        return self.copy is not None

    def verify(self) -> None:
        if self.copy is None:
            verify_dynamic_sizes(self, tensor_type(self.result), len(self.dynamic_sizes))
        elif self.dynamic_sizes:
            raise self.error("takes its sizes from the tensor that it copies, so it needs none of its own")


class DeallocTensorOp(Op, name="bufferization.dealloc_tensor"):
    """Frees a tensor's buffer."""

    tensor = Operand(ANY_TENSOR, Effect.FREE)
    format = "$tensor attr-dict : type($tensor)"


class ToTensorOp(Op, name="bufferization.to_tensor"):
    """A buffer's contents as a tensor. `restrict` promises that nothing else accesses the buffer meanwhile."""

    buffer = Operand(ANY_MEMREF, Effect.READ)
    restrict = Attr(FLAG, default=False)
    writable = Attr(FLAG, default=False)
    result = Result(ANY_TENSOR)
    format = "$buffer (? restrict $restrict ?) (? writable $writable ?) attr-dict : type($buffer) to type($result)"

    def verify(self) -> None:
        _verify_counterparts(self, self.result, self.buffer)


class ToBufferOp(Op, name="bufferization.to_buffer"):
    """A buffer that holds a tensor. `read_only` promises that it is not written."""

    tensor = Operand(ANY_TENSOR)
    read_only = Attr(FLAG, default=False)
    buffer = Result(ANY_MEMREF)
    format = "$tensor (? read_only $read_only ?) attr-dict : type($tensor) to type($buffer)"

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        """Two buffers that may be written must not be merged into one."""
        return Effect.NONE if self.read_only else Effect.ALLOCATE

    def effect_on(self, position: int) -> Effect:
        return Effect.READ if self.read_only else Effect.READ | Effect.WRITE

    def verify(self) -> None:
        _verify_counterparts(self, self.tensor, self.buffer)


class MaterializeInDestinationOp(Op, DestinationStyle, name="bufferization.materialize_in_destination"):
    """Copies a tensor into a memref, or into the buffer of another tensor."""

    source = Operand(ANY_TENSOR, Effect.READ)
    dest = Operand(ANY_TENSOR | ANY_MEMREF, Effect.WRITE)
    restrict = Attr(FLAG, default=False)
    writable = Attr(FLAG, default=False)
    result = OptionalResult(ANY_TENSOR)
    format = (
        "$source in (? restrict $restrict ?) (? writable $writable ?) $dest"
        " attr-dict : functional-type(operands,results)"
    )

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        return Effect.NONE if self.results else Effect.WRITE

    def is_speculatable(self) -> bool:
        return False

    def destinations(self) -> Sequence[Use]:
        return (Use(self, 1),) if self.results else ()

    def is_elementwise(self, source: int, destination: int) -> bool:
        return True

    def verify(self) -> None:
        source, dest = tensor_type(self.source), self.dest.type
        assert isinstance(dest, TensorType | AnyMemRefType)
        if isinstance(dest, TensorType):
            if self.result_types != (dest,):
                raise self.error(f"needs one result of the type of its destination, {dest}")
            if self.restrict or self.writable:
                raise self.error("takes 'restrict' and 'writable' only with a memref as its destination")
        elif self.results or not self.writable:
            raise self.error("has a memref as its destination, so it needs 'writable' and has no result")
        given, due = _shape(source), _shape(dest)
        fits = given == due if given is None or due is None else may_be_equal(given, due)
        if not fits or source.element is not dest.element:
            raise self.error(f"cannot put a {source} in a {dest}")


class CloneOp(Op, AllocationLike, name="bufferization.clone"):
    """A new buffer on the heap with the contents of another."""

    input = Operand(ANY_MEMREF, Effect.READ)
    output = Result(ANY_MEMREF, Effect.ALLOCATE)
    format = "$input attr-dict : type($input) to type($output)"

    def verify(self) -> None:
        source, result = rules.any_memref(self.input), rules.any_memref(self.output)
        rules.verify_same_element(self, source, result)
        rules.verify_compatible_shapes(self, source, result)


class _Conditions(Element):
    """Has no syntax: there is one i1 result for each retained memref."""

    def parse(self, parser: Parser, state: OpState) -> None:
        state.types["ownerships"] = [I1] * len(state.operands.get("retained", ()))

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class DeallocOp(Op, name="bufferization.dealloc"):
    """Frees each memref whose condition holds and that no retained one aliases. Returns the ownership of those."""

    memrefs = Operands(ANY_MEMREF, Effect.FREE)
    conditions = Operands(I1)
    retained = Operands(ANY_MEMREF)
    ownerships = Results(I1)
    format = (
        "(? ( $memrefs : type($memrefs) ) if ( $conditions ) ?) (? retain ( $retained : type($retained) ) ?) attr-dict",
        _Conditions(),
    )

    def verify(self) -> None:
        if len(self.memrefs) != len(self.conditions):
            raise self.error(
                f"has {count(len(self.memrefs), 'memref')}, but {count(len(self.conditions), 'condition')}"
            )
        if len(self.retained) != len(self.results):
            raise self.error(f"needs one result for each retained memref: {len(self.retained)}")
