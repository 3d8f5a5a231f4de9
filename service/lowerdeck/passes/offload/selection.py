"""Which of the ops that came from tensors become kernels. Any choice gives the right result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lowerdeck.analysis.buffer_flow import is_buffer
from lowerdeck.analysis.captures import used_values
from lowerdeck.analysis.placement import is_on_device
from lowerdeck.dialects import cf, func, fused, linalg, memref
from lowerdeck.dialects.linalg.structured import PARALLEL
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import ComplexType, MemRefType, ScalarType, VectorType
from lowerdeck.passes.fusion.forming import MIN_TRIPS
from lowerdeck.passes.fusion.reading import is_nest

_DEVICE_DIALECTS = frozenset(("arith", "math", "complex", "index", "affine", "scf", "ub", "linalg", "fused"))
_MAX_WIDTH = 64
_MAX_BUFFERS = 48  # their descriptors must fit a kernel's 4 KiB of parameters
_MAX_SERIAL_TRIPS = 1024  # one thread of a GPU does this many in about the time of a transfer


def buffers_of(op: Operation) -> list[Value]:
    """Its operands, and the tables that its body reads."""
    return [value for value in used_values(op) if is_buffer(value)]


def independent_loops(op: linalg.Structured) -> list[int]:
    """The parallel loops that are a subscript of every output, in the order of the first output's dimensions."""
    first, *others = (map.results for map in op.maps()[op.input_count :])
    shared = (each for each in dict.fromkeys(first) if all(each in other for other in others))
    return [
        each.position for each in shared if isinstance(each, AffineDim) and op.iterators()[each.position] == PARALLEL
    ]


def _trips(op: Operation) -> float:
    sizes: Sequence[int | None]
    if isinstance(op, fused.KernelOp):
        sizes = [size if isinstance(size, int) else None for size in op.mixed_sizes]
    elif isinstance(op, linalg.Structured):
        sizes = [axis.size for axis in linalg.shape_rules(op).loops]
    else:
        sizes = op.operands[1].type_as(MemRefType).shape
    static = [size for size in sizes if size is not None]
    return math.prod(static) if len(static) == len(sizes) else math.inf


def _is_device_type(type: Type) -> bool:
    if isinstance(type, MemRefType):
        return type.strided is not None and type.space is None and _is_device_type(type.element)
    element = type.element if isinstance(type, ComplexType | VectorType) else type
    return isinstance(element, ScalarType) and element.width <= _MAX_WIDTH


def _is_device_op(op: Operation) -> bool:
    if isinstance(op, memref.LoadOp | memref.DimOp | cf.AssertOp | linalg.IndexOp):
        return True
    return (
        op.dialect in _DEVICE_DIALECTS
        and op.effects in (Effect.NONE, Effect.NESTED)
        and not any(map(is_buffer, op.results))
    )


def obstacle(op: Operation) -> str | None:
    """Why a fused.kernel, a linalg op or a copy has no GPU form."""
    inside = op.walk()[1:]
    if (inner := next((each for each in inside if not _is_device_op(each)), None)) is not None:
        return f"a kernel cannot hold its '{inner.name}'"
    for type in (type for each in (op, *inside) for type in (*each.operand_types, *each.result_types)):
        if not _is_device_type(type):
            return f"a kernel cannot work on {type}"
    if len(buffers_of(op)) > _MAX_BUFFERS:
        return f"it has more than {_MAX_BUFFERS} arrays"
    if not isinstance(op, linalg.Structured) or is_nest(op):
        return None
    is_shared_out = op.outs and (independent_loops(op) or _trips(op) <= _MAX_SERIAL_TRIPS)
    return None if is_shared_out else "none of its loops has independent trips"


def is_from_tensors(op: Operation) -> bool:
    return isinstance(op, fused.KernelOp) or has_mark(op.loc, Mark.TENSOR)


class Selection:
    """`work` become kernels. `copies` go where their buffers are. `on_host` says why each other access does not."""

    def __init__(self, root: Operation) -> None:
        self.work: dict[Operation, None] = {}
        self.copies: dict[Operation, None] = {}
        self.on_host: dict[Operation, str] = {}
        for function in (op for op in root.walk() if isinstance(op, func.FuncOp) and not is_on_device(op)):
            for op in _outermost(function):
                self._choose(op)
        self._keep_small_loops_whole()

    def _choose(self, op: Operation) -> None:
        if isinstance(op, memref.CopyOp):
            self.copies[op] = None
        elif not is_from_tensors(op) or not any(map(is_buffer, op.operands)):
            return
        elif isinstance(op, fused.KernelOp | linalg.Structured) and not op.results:
            if (reason := obstacle(op)) is None:
                self.work[op] = None
            else:
                self.on_host[op] = reason
        elif op.effects & (Effect.READ | Effect.WRITE) and op.effects is not Effect.UNKNOWN:
            self.on_host[op] = "it accesses elements one at a time"

    def _keep_small_loops_whole(self) -> None:
        """A loop that needs the host in each trip would spend its time on transfers."""
        large = {loop for op in self.work if _trips(op) >= MIN_TRIPS for loop in _loops_around(op)}
        kept = {loop for op in self.on_host for loop in _loops_around(op)} - large
        for ops in (self.work, self.copies):
            for op in [op for op in ops if not kept.isdisjoint(_loops_around(op))]:
                del ops[op]
                self.on_host[op] = "it is small, and in a loop whose other ops need the host"


def _loops_around(op: Operation) -> Iterator[Operation]:
    return (up for up in op.ancestors() if isinstance(up, LoopLike))


def _outermost(parent: Operation) -> Iterator[Operation]:
    """The host's ops in a function, but not those in the body of a kernel or of a linalg op."""
    for op in (op for region in parent.regions for block in region.blocks for op in block.ops):
        yield op
        inner = next((block.terminator for region in op.regions for block in region.blocks if block.last), None)
        is_opaque = isinstance(op, fused.KernelOp | linalg.Structured) or op.is_isolated
        if inner is not None and not is_opaque and not is_on_device(inner):
            yield from _outermost(op)
