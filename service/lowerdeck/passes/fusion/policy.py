"""When fusion pays. Any answer here gives the right result."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith
from lowerdeck.dialects.arith.casts import Cast
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import ComplexType, IndexType, bit_width
from lowerdeck.passes.fusion.composition import Junction, Read
from lowerdeck.passes.fusion.contractions import is_matrix_product
from lowerdeck.passes.fusion.nests import Kernel, Nest, likely_trips, static_trips

# Past these, a body no longer fits the registers, and LLVM's time grows faster than its size.
MAX_OPS, _MAX_READS, _MAX_STAGES = 200, 24, 24
_MAX_COPIES, _MAX_CHEAP_OPS = 4, 2
_ROW_BYTES = 256 * 1024  # a row's temporary should stay in the second-level cache
_COLUMN_BYTES = 16 * 1024  # where the rows lie side by side, a whole vector of them is in work at once
_FEW_ROWS = 4
_CHEAP = (
    *(arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.NegFOp, arith.AddIOp, arith.SubIOp),
    *(arith.CmpFOp, arith.CmpIOp, arith.SelectOp, arith.AndIOp, arith.OrIOp, Cast),
)


def element_bytes(element: Value) -> int:
    type = element.type
    if isinstance(type, ComplexType):
        return bit_width(type.element) // 4
    return 8 if isinstance(type, IndexType) else -(-bit_width(type) // 8)


def _work(nest: Nest) -> list[Operation]:
    return [op for op in nest.ops if op.constant_value() is None]


def should_inline(producer: Nest, reads: Sequence[Read], *, follows_product: bool) -> bool:
    """If each element is then still computed once, or if computing it again costs less than storing it."""
    if producer.reductions or any(_is_full(read.stage, producer) for read in reads):
        return False
    is_broadcast = any(not read.access.loops.issuperset(read.stage.loops) for read in reads)
    is_window = any(len(each.terms) > 1 and not each.digits for read in reads for each in read.access.subscripts)
    if len(reads) == 1 and not (is_broadcast or is_window):
        return True
    work = _work(producer)
    if follows_product or len(reads) > _MAX_COPIES or len(work) > _MAX_CHEAP_OPS:
        return False
    if not all(isinstance(op, Cast if is_broadcast or is_window else _CHEAP) for op in work):
        return False
    sources = [(element, read) for element, read in producer.reads.items() if read.array is not None]
    loaded = sum(element_bytes(element) * likely_trips(read.loops) for element, read in sources)
    return loaded <= sum(map(element_bytes, producer.writes)) * likely_trips(producer.loops)


def _is_full(stage: Nest, producer: Nest) -> bool:
    return len(stage.ops) + len(producer.ops) > MAX_OPS or len(stage.reads) + len(producer.reads) > _MAX_READS


def may_grow(kernel: Kernel) -> bool:
    return len(kernel.stages) < _MAX_STAGES and not any(map(is_matrix_product, kernel.stages))


def should_join(kernel: Kernel, producer: Nest, how: Junction) -> bool:
    inside = [
        loop
        for loop in producer.parallel
        if loop not in how.shared or not how.shared[loop].terms.keys() <= set(how.rows)
    ]
    keeps_rows = how.rows == kernel.rows
    if is_matrix_product(producer):  # the kernel becomes the epilogue of each tile
        return keeps_rows and not inside and not any(map(kernel.own_loops, kernel.stages))
    size = static_trips(inside)
    if size is not None and size * sum(map(element_bytes, producer.writes)) <= _COLUMN_BYTES:
        return (
            keeps_rows or likely_trips(how.rows) >= _FEW_ROWS or likely_trips(kernel.stages[-1].loops) <= _COLUMN_BYTES
        )
    in_memory = [loop for each in next(iter(producer.writes.values())).subscripts for loop in (each.digits or [])[::-1]]
    is_contiguous = set(in_memory[len(in_memory) - len(inside) :]) == set(inside)
    fits = (size or 0) * sum(map(element_bytes, producer.writes)) <= _ROW_BYTES
    return is_contiguous and fits and likely_trips(how.rows) >= _FEW_ROWS
