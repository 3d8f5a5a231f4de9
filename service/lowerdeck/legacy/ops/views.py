"""Views of memrefs. Their operands have changed, and so have the rules for the types of their results."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, memref, tensor
from lowerdeck.dialects.memref.geometry import STATIC, Geometry, static_geometry, strided_type
from lowerdeck.dialects.memref.views import StridedView
from lowerdeck.dialects.mixed import DYNAMIC, Mixed, split_mixed, verify_mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType, TensorType, ranked_shape
from lowerdeck.legacy.attribute_parser import integers
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, finish_form, form, old_format, repairs
from lowerdeck.syntax.kinds import I64_ARRAY

_LISTS = ("offsets", "sizes", "strides")


def _as_value(builder: Builder, item: Mixed) -> Value:
    return item if isinstance(item, Value) else arith.constant(builder, item, INDEX)


def _size(builder: Builder, source: Value, dimension: int) -> Mixed:
    size, dim = (
        ranked_shape(source.type)[dimension],
        tensor.DimOp if isinstance(source.type, TensorType) else memref.DimOp,
    )
    return builder.value(dim, (source, _as_value(builder, dimension)), INDEX) if size is None else size


old_format(
    "memref.expand_shape",
    "memref.expand_shape with no output_shape",
    "memref.expand_shape %m [...] output_shape [...]",
    "$source $reassociation attr-dict : type($source) into type($result)",
)


@repairs("memref.expand_shape", only_in_old_files=True)
def infer_output_shape(op: memref.ExpandShapeOp | tensor.ExpandShapeOp, mender: Mender) -> None:
    if "static_output_shape" in op.attrs or len(op.operands) != 1:
        return
    op.set_attr("static_output_shape", I64_ARRAY.wrap(()))
    op.signature.verify(op)
    op.verify_groups(op.source.type, op.results[0].type)
    shape = ranked_shape(op.results[0].type)
    sizes: list[Mixed] = [size or 0 for size in shape]
    for dimension, group in enumerate(op.reassociation):
        unknown = [position for position in group if shape[position] is None]
        if not unknown:
            continue
        factor = STATIC.product(shape[position] for position in group if position != unknown[0])
        if not factor:
            raise conflict(op, f"does not say how to split dimension {dimension}", "add output_shape [...]")
        whole = _as_value(mender, _size(mender, op.source, dimension))
        sizes[unknown[0]] = whole if factor == 1 else mender.like(arith.DivUIOp, whole, _as_value(mender, factor))
    static, dynamic = split_mixed(sizes)
    op.set_attr("static_output_shape", I64_ARRAY.wrap(static))
    op.set_operands([op.source, *dynamic])


@form("view", "view %m[][...]", "memref.view %m[%c0][...]")
def _view_with_no_offset(parser: LegacyParser, loc: Location) -> Operation:
    source = parser.operand()
    parser.expect("[")
    parser.expect("]")
    sizes, attrs, type = parser.delimited("[", parser.operand), parser.attr_dict(), parser.colon_type()
    parser.expect("to")
    result = parser.type()
    finish_form(parser)
    return memref.ViewOp(loc, [parser.resolve(source, type), *parser.resolve_all(sizes, INDEX, loc)], [result], attrs)


@repairs("memref.view")
def _view_by_elements(op: Operation, mender: Mender) -> None:
    """Until May 2020 the offset was that of the result's layout, in elements. Since then it is a shift in bytes."""
    type = op.results[0].type if len(op.results) == 1 else None
    if mender.written.name != "view" or not isinstance(type, MemRefType) or type.strided is None:
        return
    layout, operands = type.strided, list(op.operands[1:])
    if len(op.operands) != 1 + (layout.offset is None) + type.shape.count(None):
        return
    offset = operands.pop(0) if layout.offset is None else layout.offset
    plain = MemRefType(type.shape, type.element, None, type.space)
    view = mender.value(memref.ViewOp, (op.operands[0], _as_value(mender, 0), *operands), plain, op.attrs)
    if type.layout is not None:
        mender.note("view with a layout", "memref.view and memref.reinterpret_cast")
        sizes: list[Mixed] = [operands.pop(0) if size is None else size for size in type.shape]
        strides = _packed_strides(mender, sizes, layout.strides)
        view = memref.ReinterpretCastOp.create(mender, view, [offset], sizes, strides, type)
    mender.replace(op, [view])


def _packed_strides(builder: Builder, sizes: Sequence[Mixed], known: Sequence[int | None]) -> list[Mixed]:
    strides: list[Mixed] = [1 if stride is None else stride for stride in known]
    for outer in reversed(range(len(known) - 1)):
        if known[outer] is None:
            factors = (_as_value(builder, factor) for factor in (strides[outer + 1], sizes[outer + 1]))
            strides[outer] = builder.like(arith.MulIOp, *factors)
    return strides


@repairs("memref.subview memref.reinterpret_cast", only_in_old_files=True)
def _old_holes(op: Operation, mender: Mender) -> None:
    """In the generic form, -1 marked a dynamic size, and before that there were only operands."""
    if not mender.written.is_generic:
        return
    if sizes := integers(op.attrs.get("static_sizes")):
        op.set_attr("static_sizes", I64_ARRAY.wrap([DYNAMIC if size == -1 else size for size in sizes]))
    if len(op.segments) == 4 and sum(op.segments) == len(op.operands) and min(op.segments) >= 0:
        for name, length in zip(_LISTS, op.segments[1:], strict=True):
            if f"static_{name}" not in op.attrs:
                op.set_attr(f"static_{name}", I64_ARRAY.wrap([DYNAMIC] * length))


@repairs("memref.subview", only_in_old_files=True)
def _short_lists(op: memref.SubViewOp, mender: Mender) -> None:
    op.signature.verify(op)
    rank, static = op.source_type.rank, (op.static_offsets, op.static_sizes, op.static_strides)
    lengths = set(map(len, static))
    if min(lengths) >= rank or tuple(numbers.count(DYNAMIC) for numbers in static) != op.segments[1:]:
        return
    offsets, sizes, steps = op.mixed_offsets, op.mixed_sizes, op.mixed_strides
    if lengths <= {0, rank} and op.type.rank == rank:
        mender.note("subview with an empty list", "memref.subview with all three lists")
        offsets, sizes, steps = offsets or _offsets_of(op), sizes or _sizes_of(op), steps or _steps_of(op)
    elif len(lengths) == 1:
        mender.note("subview of the leading dimensions", "memref.subview with an item for each dimension")
        rest = range(len(sizes), rank)
        sizes += [_size(mender, op.source, dimension) for dimension in rest]
        offsets, steps = offsets + [0] * len(rest), steps + [1] * len(rest)
    operands, segments = [op.source], [1]
    for name, items in zip(_LISTS, (offsets, sizes, steps), strict=True):
        numbers, values = split_mixed(items)
        op.set_attr(f"static_{name}", I64_ARRAY.wrap(numbers))
        operands += values
        segments.append(len(values))
    op.set_operands(operands)
    op.segments = tuple(segments)


def _not_implied(op: Operation, name: str) -> CompileError:
    return conflict(op, f"leaves its {name} to its types, which do not give them", f"write the {name} in the list")


def _sizes_of(op: memref.SubViewOp) -> list[Mixed]:
    if not op.type.has_static_shape:
        raise _not_implied(op, "sizes")
    return [size or 0 for size in op.type.shape]


def _steps_of(op: memref.SubViewOp) -> list[Mixed]:
    steps: list[Mixed] = []
    for wide, narrow in zip(static_geometry(op.type).strides, static_geometry(op.source_type).strides, strict=True):
        if wide is None or not narrow or wide % narrow:
            raise _not_implied(op, "strides")
        steps.append(wide // narrow)
    return steps


def _offsets_of(op: memref.SubViewOp) -> list[Mixed]:
    source, end = static_geometry(op.source_type), static_geometry(op.type).offset
    if source.offset is None or end is None:
        raise _not_implied(op, "offsets")
    left = end - source.offset
    offsets: list[Mixed] = [0] * len(source.strides)
    strides = ((stride, position) for position, stride in enumerate(source.strides) if stride and stride > 0)
    for stride, position in sorted(strides, reverse=True):
        offsets[position], left = divmod(left, stride)
    if left:
        raise _not_implied(op, "offsets")
    return offsets


def _is_valid(op: Operation) -> bool:
    try:
        op.verify()
    except CompileError:
        return False
    return True


@repairs(
    "memref.subview memref.reinterpret_cast memref.transpose memref.expand_shape memref.collapse_shape",
    only_in_old_files=True,
)
def _looser_result_type(op: StridedView | memref.ReinterpretCastOp, mender: Mender) -> None:
    """A result type could be more or less static than the inferred one. Today that needs a cast."""
    op.signature.verify(op)
    result, written = op.results[0], op.results[0].type
    if _is_valid(op) or (due := _due_type(op)) is None:
        return
    result.type = due
    cast = memref.CastOp(op.loc, [result], [written])
    is_mended = _is_valid(op) and _is_valid(cast)
    cast.set_operands(())
    if not is_mended:
        result.type = written
        return
    mender.note(f"{op.name} to a looser type", f"{op.name} and memref.cast")
    result.replace_uses(cast.results[0])
    cast.set_operands([result])
    cast.results[0].name, result.name = result.name, None
    mender.block.insert(cast, op.next)


def _due_type(op: StridedView | memref.ReinterpretCastOp) -> MemRefType | None:
    """The inferred result type; None if the op's lists do not match its types."""
    written = op.results[0].type_as(MemRefType)
    try:
        if isinstance(op, memref.ReinterpretCastOp):
            op.verify_lists(1, written.rank)
            return strided_type(op.geometry(STATIC), written)
        source = op.source_type
        if isinstance(op, memref.SubViewOp):
            op.verify_lists(source.rank, source.rank)
            return strided_type(_window(op), written)
        if isinstance(op, memref.ExpandShapeOp | memref.CollapseShapeOp):
            op.verify_groups(*((source, written) if isinstance(op, memref.ExpandShapeOp) else (written, source)))
            if source.layout is None:
                return MemRefType(written.shape, written.element, None, written.space)
        if isinstance(op, memref.TransposeOp) and sorted(op.order) != list(range(source.rank)):
            return None
        if isinstance(op, memref.ExpandShapeOp):
            verify_mixed(op, "size", op.static_output_shape, op.output_shape)
            if len(op.static_output_shape) != written.rank:
                return None
        return strided_type(op.geometry(STATIC, static_geometry(source)), written)
    except CompileError:
        return None


def _window(op: memref.SubViewOp) -> Geometry[None]:
    """Drops unit dimensions down to the result's rank: first those that do not match it, then the outermost."""
    source, sizes = static_geometry(op.source_type), STATIC.operands(op.mixed_sizes)
    offset = STATIC.dot(source.offset, STATIC.operands(op.mixed_offsets), source.strides)
    strides = [STATIC.mul(*pair) for pair in zip(source.strides, STATIC.operands(op.mixed_strides), strict=True)]
    wanted, kept = list(op.type.shape), []
    for dimension in reversed(range(len(sizes))):
        if sizes[dimension] != 1 or (wanted and (wanted[-1] == 1 or len(wanted) > dimension)):
            kept.append(dimension)
            del wanted[-1:]
    return Geometry(offset, sizes, strides).select(kept[::-1])
