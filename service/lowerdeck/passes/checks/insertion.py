"""insert-checks: a check op ahead of each op that has a precondition on a memref."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, arith, check, func, gpu, linalg, llvm, memref, vector
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.interfaces import IndexedAccess
from lowerdeck.ir.marks import Mark, has_mark, marked
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import INDEX, AnyMemRefType, MemRefType, VectorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.checks.streams import instrument_streams
from lowerdeck.rewrite.walk import Patterns, Rewriter
from lowerdeck.syntax.registry import OPS

PATTERNS = Patterns[Rewriter]()


class InsertChecks(Pass, name="insert-checks"):
    """Puts a check of its preconditions ahead of each access, cast and copy. lower-checks must follow."""

    kernels: bool = option(default=True, help="also in kernels; SPIR-V has no way to hold a check")

    def run(self, root: Operation, context: Context) -> None:
        ops = root.walk()
        _mark_uninitialized_globals(ops, context)
        instrument_streams(root, ops)
        rewriter = Rewriter if self.kernels else _HostRewriter
        rewriter(root, context.symbols).apply(PATTERNS)


class _HostRewriter(Rewriter):
    def enters(self, op: Operation) -> bool:
        return not isinstance(op, gpu.ModuleOp | gpu.LaunchOp)


def _mark_uninitialized_globals(ops: Sequence[Operation], context: Context) -> None:
    """A global that an initializer points to is exempt: it may be written before the checker first sees it."""
    inner = (each for op in ops if isinstance(op, llvm.GlobalOp) for each in op.walk())
    exempt = {context.symbols.lookup(op, op.global_name) for op in inner if isinstance(op, llvm.AddressOfOp)}
    for op in ops:
        if _is_uninitialized_global(op) and op not in exempt:
            op.loc = marked(op.loc, Mark.UNINITIALIZED)


def _is_uninitialized_global(op: Operation) -> bool:
    if isinstance(op, memref.GlobalOp):
        return op.initial_value is UNIT or (op.initial_value is None and visibility(op) != "public")
    if not isinstance(op, llvm.GlobalOp) or op.externally_initialized:
        return False
    return op.value is None and op.initializer.is_empty and op.linkage in ("private", "internal")


def _implementing(interface: type[Operation]) -> list[type[Operation]]:
    return [definition for definition in OPS.values() if issubclass(definition, interface)]


def _is_sized(buffer: Value) -> bool:
    """Asking for the size of dynamic shared memory would change how it is lowered. The checker knows it anyway."""
    return isinstance(buffer.type, MemRefType) and not isinstance(buffer.op, gpu.DynamicSharedMemoryOp)


def _bounds(builder: Rewriter, buffer: Value, indices: Sequence[Value], **lanes: object) -> None:
    if not _is_sized(buffer):
        return
    pairs = zip(indices, buffer.type_as(MemRefType).shape, strict=True)
    if lanes or not all(
        index.constant_int is not None and 0 <= index.constant_int < (size or 0) for index, size in pairs
    ):
        builder.build(check.BoundsOp, memref=buffer, indices=indices, **lanes)


def _trailing(buffer: Value, value: Value) -> dict[str, object]:
    """A vector's lanes run along the last dimensions, unless it is the memref's element."""
    type = buffer.type_as(MemRefType)
    if isinstance(type.element, VectorType):
        return {}
    shape = shape_of(value)
    return {"shape": shape, "dims": [max(dim, -1) for dim in range(type.rank - len(shape), type.rank)]}


def _outer_masks(op: Operation, builder: Rewriter) -> list[Value]:
    """A vector.mask holds one op, so the check goes ahead of it."""
    outer = op.parent_op
    if not isinstance(outer, vector.MaskOp):
        return []
    assert outer.parent is not None
    builder.move_to(outer.parent, outer)
    return [outer.mask]


@PATTERNS.on(*_implementing(IndexedAccess))
def _access(op: IndexedAccess, builder: Rewriter) -> None:
    buffer, indices, map = op.buffer.value, op.index_operands, op.subscript_map
    if map is not None:
        indices = [
            indices[subscript.position]
            if isinstance(subscript, AffineDim)
            else builder.build(
                affine.ApplyOp, map=AffineMap(map.dims, map.symbols, (subscript,)), inputs=indices
            ).result
            for subscript in map.results
        ]
    _bounds(builder, buffer, indices, **(_trailing(buffer, op.moved) if isinstance(op.moved.type, VectorType) else {}))


@PATTERNS.on(vector.MaskedLoadOp, vector.MaskedStoreOp, vector.ExpandLoadOp, vector.CompressStoreOp)
def _masked(op: vector.MaskedLoadOp, builder: Rewriter) -> None:
    if shape_of(op.mask) and (lanes := _trailing(op.base, op.mask)):
        packed = isinstance(op, vector.ExpandLoadOp | vector.CompressStoreOp)
        _bounds(builder, op.base, op.indices, masks=[op.mask], packed=packed, **lanes)


@PATTERNS.on(vector.GatherOp, vector.ScatterOp)
def _indexed(op: vector.GatherOp, builder: Rewriter) -> None:
    """With several dimensions, offsets commonly run on into other rows, and only the buffer bounds them."""
    shape, masks = shape_of(op.mask), [op.mask, *_outer_masks(op, builder)]
    if shape and len(op.indices) == 1:
        dims = [-1] * (len(shape) - 1) + [0]
        _bounds(builder, op.base, op.indices, masks=masks, offsets=op.offsets, shape=shape, dims=dims)
    elif shape:
        _bounds(builder, op.base, op.indices, masks=masks, shape=shape, dims=[-1] * len(shape))


@PATTERNS.on(vector.TransferReadOp, vector.TransferWriteOp)
def _transfer(op: vector.TransferReadOp, builder: Rewriter) -> None:
    masks = [*filter(None, [op.mask]), *_outer_masks(op, builder)]
    moving = [(op.memref_dims[axis], op.vector_type.shape[axis], op.in_bounds[axis]) for axis in op.mask_dims]
    _bounds(
        builder,
        op.base,
        op.indices,
        masks=masks,
        shape=[size for _, size, _ in moving] or [1],
        dims=[dim for dim, _, _ in moving] or [-1],
        clipped=[dim for dim, _, is_promised in moving if not is_promised],
    )


@PATTERNS.on(memref.DimOp)
def _dim(op: memref.DimOp, builder: Rewriter) -> None:
    """The region of an atomic may hold no op with effects, and so no check."""
    if not op.is_speculatable() and not any(isinstance(outer, memref.GenericAtomicRMWOp) for outer in op.ancestors()):
        builder.build(check.DimOp, memref=op.source, index=op.index)


@PATTERNS.on(memref.SubViewOp)
def _subview(op: memref.SubViewOp, builder: Rewriter) -> None:
    window = [*op.mixed_offsets, *op.mixed_sizes, *op.mixed_strides]
    dynamic = {place: item for place, item in enumerate(window) if isinstance(item, Value)}
    if _is_sized(op.source) and (dynamic or not op.source_type.has_static_shape):
        numbers = [item if isinstance(item, int) else 0 for item in window]
        builder.build(check.SliceOp, memref=op.source, dynamic=[*dynamic.values()], window=numbers, filled=[*dynamic])


@PATTERNS.on(memref.ExpandShapeOp)
def _expand(op: memref.ExpandShapeOp, builder: Rewriter) -> None:
    for dim, group in enumerate(op.reassociation):
        sizes = [op.mixed_sizes[each] for each in group]
        if dynamic := [size for size in sizes if isinstance(size, Value)]:
            fixed = [dim, *(size for size in sizes if isinstance(size, int))]
            builder.build(check.SplitOp, memref=op.source, dynamic=dynamic, fixed=fixed)


@PATTERNS.on(memref.ReshapeOp)
def _reshape(op: memref.ReshapeOp, builder: Rewriter) -> None:
    """memref.reshape may shrink the shape, and tensor.reshape may not."""
    if has_mark(op.loc, Mark.TENSOR) and isinstance(op.result.type, MemRefType) and _is_sized(op.source):
        positions = [arith.constant(builder, dim, INDEX) for dim in range(op.result.type.rank)]
        sizes = [builder.build(memref.LoadOp, memref=op.shape, indices=[at]).result for at in positions]
        dynamic = [size if size.type is INDEX else builder.value(arith.IndexCastOp, (size,), INDEX) for size in sizes]
        builder.build(check.SplitOp, memref=op.source, dynamic=dynamic, fixed=[-1])


@PATTERNS.on(memref.CastOp)
def _cast(op: memref.CastOp, builder: Rewriter) -> None:
    source, target = op.source.type, op.dest.type
    if not isinstance(target, MemRefType):
        return
    is_implied = isinstance(source, MemRefType) and source.layout is None and source.has_static_shape
    if not is_implied:
        builder.build(check.CastOp, memref=op.source, target=target)


def _same_size(builder: Rewriter, first: linalg.Axis, second: linalg.Axis) -> None:
    if None in (first.size, second.size):
        builder.build(check.SameSizeOp, **_axes([first, second]))


def _axes(axes: Sequence[linalg.Axis]) -> dict[str, object]:
    return {
        "memrefs": [axis.array for axis in axes],
        "dims": [axis.dimension for axis in axes],
        "numbers": [axis.operand for axis in axes],
    }


@PATTERNS.on(memref.CopyOp, gpu.MemcpyOp)
def _copy(op: memref.CopyOp | gpu.MemcpyOp, builder: Rewriter) -> None:
    first, second = (op.source, op.target) if isinstance(op, memref.CopyOp) else (op.target, op.source)
    if isinstance(first.type, MemRefType) and isinstance(second.type, MemRefType):
        for dim in range(first.type.rank):
            _same_size(builder, linalg.Axis(0, dim, first), linalg.Axis(1, dim, second))


@PATTERNS.on(*_implementing(linalg.Structured))
def _structured(op: linalg.Structured, builder: Rewriter) -> None:
    rules = linalg.shape_rules(op)
    for first, second in rules.equal:
        _same_size(builder, first, second)
    for axis, subscript in rules.covering:
        axes = [axis, *rules.loops]
        if any(each.size is None for each in axes):
            builder.build(check.CoversOp, subscript=AffineMap(len(rules.loops), 0, (subscript,)), **_axes(axes))
    _sweep(op, builder)


def _sweep(op: linalg.Structured, builder: Rewriter) -> None:
    """Checks in bulk an op that accesses whole operands and is not a copy. Its loops can then be vectorised."""
    body = op.body.entry
    is_whole = all(map.is_projected_permutation for map in op.maps())
    buffers = [Use(op, position) for position, type in enumerate(op.operand_types) if isinstance(type, MemRefType)]
    copies = any(body.terminator in body.args[use.position].uses for use in buffers)
    if is_whole and buffers and not copies and all(_is_sized(use.value) for use in buffers):
        read, written = ([use.value for use in buffers if use.effect & each] for each in (Effect.READ, Effect.WRITE))
        unread = [use.value for use in buffers if not use.effect]
        op.loc = builder.loc = marked(op.loc, Mark.SWEPT)
        builder.build(check.SweepOp, read=read, written=written, unread=unread)


@PATTERNS.on(func.CallOp)
def _call(op: func.CallOp, builder: Rewriter) -> None:
    """The accesses of a built-in are not instrumented, so its arguments are checked at the call."""
    callee = builder.symbols.lookup(op, op.callee)
    if isinstance(callee, func.FuncOp) and callee.is_declaration:
        for argument in op.arguments:
            if isinstance(argument.type, AnyMemRefType):
                builder.build(check.LiveOp, memref=argument)
