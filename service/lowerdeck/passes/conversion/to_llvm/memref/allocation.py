"""Buffers on the heap and on the stack."""

from __future__ import annotations

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I8, I64
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import MemRefDescriptor, cast_pointer, descriptor_of, size_type
from lowerdeck.passes.conversion.to_llvm.memref.sizes import buffer_alignment, max_bytes, measure, saturating_sum
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_MALLOC_ALIGNMENT = 8  # what every allocator guarantees
_DEFAULT_ALIGNMENT = 16  # of aligned_alloc
_GENERIC = {
    "malloc": "_mlir_memref_to_llvm_alloc",
    "aligned_alloc": "_mlir_memref_to_llvm_aligned_alloc",
    "free": "_mlir_memref_to_llvm_free",
}


def _allocator(cv: Converter, name: str) -> str:
    return _GENERIC[name] if cv.options.use_generic_functions else name


@PATTERNS.on(memref.AllocOp)
def _alloc(op: memref.AllocOp, cv: Converter) -> Replacement:
    footprint = measure(cv, op.type, dynamic_sizes=op.dynamic_sizes, symbols=op.symbol_operands)
    alignment, size = buffer_alignment(op, op.alignment, footprint.element), footprint.bytes()
    pointer = cv.types.pointer(op.type)
    if alignment >> size_type(cv).width:
        raise op.error(f"has an alignment that does not fit in {size_type(cv).width} bits", code="index_overflow")
    is_padded = not cv.options.use_aligned_alloc and alignment > _MALLOC_ALIGNMENT
    if cv.options.use_aligned_alloc:
        alignment = max(alignment, _DEFAULT_ALIGNMENT)
        # C wants the size to be a multiple of the alignment.
        size = cv.like(llvm.AndOp, saturating_sum(cv, size, alignment - 1), cv.constant(-alignment, size.type))
        (raw,) = cv.call(_allocator(cv, "aligned_alloc"), [cv.constant(alignment, size.type), size], llvm.PTR)
    else:
        size = saturating_sum(cv, size, alignment) if is_padded else size
        cv.loc = marked(cv.loc, Mark.PADDED) if is_padded else cv.loc
        (raw,) = cv.call(_allocator(cv, "malloc"), [size], llvm.PTR)
    allocated = cast_pointer(cv, raw, pointer)
    aligned = _round_up(cv, allocated, alignment) if is_padded else allocated
    return MemRefDescriptor.from_geometry(cv, op.type, allocated, aligned, footprint.geometry).value


def _round_up(cv: Converter, pointer: Value, alignment: int) -> Value:
    """Aligns a pointer by adding an offset, so that LLVM keeps its provenance."""
    negated = cv.like(llvm.SubOp, cv.constant(0, I64), cv.value(llvm.PtrToIntOp, (pointer,), I64))
    return cv.gep(pointer, I8, cv.like(llvm.AndOp, negated, cv.constant(alignment - 1, I64)))


@PATTERNS.on(memref.DeallocOp)
def _dealloc(op: memref.DeallocOp, cv: Converter) -> Replacement:
    cv.call(_allocator(cv, "free"), [cast_pointer(cv, descriptor_of(cv, op.memref).allocated(), llvm.PTR)])
    return ()


@PATTERNS.on(memref.AllocaOp)
def _alloca(op: memref.AllocaOp, cv: Converter) -> Replacement:
    footprint = measure(cv, op.type, dynamic_sizes=op.dynamic_sizes, symbols=op.symbol_operands)
    element, count = footprint.element, footprint.elements
    alignment = op.alignment and buffer_alignment(op, op.alignment, element)
    if isinstance(count, Value):
        # The target multiplies and rounds the count with no check, so it is kept far from wrapping.
        limit = cv.constant((1 << (size_type(cv).width - 2)) // max(max_bytes(element), 1), count.type)
        room = cv.alloca(element, cv.intrinsic("umin", (count, limit), count.type), alignment)
    elif isinstance(op.parent_op, FunctionLike) and op.parent is op.parent_op.regions[0].first:
        room = cv.stack_slot(element, count, alignment)  # ahead of any op whose lowering splits the block
    else:
        room = cv.alloca(element, count, alignment)
    pointer = cast_pointer(cv, room, cv.types.pointer(op.type))
    return MemRefDescriptor.from_geometry(cv, op.type, pointer, pointer, footprint.geometry).value


@PATTERNS.on(memref.AllocaScopeOp)
def _alloca_scope(op: memref.AllocaScopeOp, cv: Converter) -> Replacement:
    cv.unranked_lifetimes.survey(op)
    blocks = op.body.blocks
    ends = [block.terminator for block in blocks if not block.successors]
    stack = cv.intrinsic("stacksave", (), llvm.PointerType(cv.options.private_space))
    results = ends[0].operands if len(ends) == 1 else ()
    if len(blocks) == 1 and not cv.allows_blocks:
        ends[0].erase()
        blocks[0].move_ops(cv.block, op)
    else:
        merged = () if len(ends) == 1 else op.result_types
        with cv.control_flow(*map(cv.types.convert, merged)) as following:
            assert following.parent is not None
            cv.insert(llvm.BrOp.to(cv.loc, blocks[0]))
            op.body.move_blocks(following.parent, following)
            for end in ends:
                assert end.parent is not None
                cv.move_to(end.parent)
                cv.insert(llvm.BrOp.to(end.loc, following, cv.get_all(end.operands) if merged else ()))
                end.erase()
        results = tuple(following.args) if merged else results
    cv.build(llvm.INTRINSICS["stackrestore"], address=stack)
    if len(ends) != 1:
        return results
    # The body is not converted yet, and its patterns must see who uses its values.
    op.replace(results)
    return None


@PATTERNS.on(memref.AllocaScopeReturnOp, memref.AtomicYieldOp)
def _terminator(op: Operation, cv: Converter) -> Replacement:
    """The terminator is lowered with its parent. This entry tells the planner that it has a pattern."""
    return None
