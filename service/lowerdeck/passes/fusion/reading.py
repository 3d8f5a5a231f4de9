"""The nest that a linalg op or a view stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, fused, linalg, tensor
from lowerdeck.dialects.linalg.structured import REDUCTION
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineMap
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.ir.types import INDEX, ComplexType, IntegerType, MemRefType, ScalarType, TensorType, ranked_shape
from lowerdeck.passes.fusion.nests import Access, Linear, Loop, Nest

# Makes the loop that spans these axes.
LoopMaker = Callable[[Sequence[linalg.Axis]], Loop]


def is_plain_array(value: Value) -> bool:
    type = value.type
    if isinstance(type, TensorType):
        is_plain = type.shape is not None and type.encoding is None
    elif isinstance(type, MemRefType):
        is_plain = type.strided is not None and type.space is None
    else:
        return False
    return is_plain and isinstance(type.element, ScalarType | ComplexType) and 0 not in ranked_shape(type)


def is_nest(op: linalg.Structured) -> bool:
    """Whether the op is a pure function of its inputs that writes every element of its outputs."""
    arrays = [value for value in op.operands if not isinstance(value.type, ScalarType | ComplexType)]
    if not op.outs or not all(map(is_plain_array, arrays)) or not all(map(fused.is_linear, op.maps())):
        return False
    written = [_written_loops(*pair) for pair in zip(op.outs, op.maps()[op.input_count :], strict=True)]
    if written[0] is None or written.count(written[0]) != len(written):
        return False
    return all(map(_is_scalar_function, op.body.entry.ops[:-1]))


def _written_loops(output: Value, map: AffineMap) -> set[int] | None:
    pairs = zip(map.results, ranked_shape(output.type), strict=True)
    dims = map.with_results(expr for expr, size in pairs if (expr, size) != (AffineConstant(0), 1)).projected_dims
    return None if dims is None else set(dims)


def _is_scalar_function(op: Operation) -> bool:
    is_pure = op.effects is Effect.NONE or isinstance(op, linalg.IndexOp | tensor.ExtractOp)
    return is_pure and not op.regions and all(isinstance(type, ScalarType | ComplexType) for type in op.result_types)


def spanned_axes(op: linalg.Structured) -> list[list[linalg.Axis]]:
    """For each loop, the axes whose size it has."""
    rules = linalg.shape_rules(op)
    return [[first, *(axis for loop, axis in rules.equal if loop == first)] for first in rules.loops]


def static_size(axes: Sequence[linalg.Axis]) -> int | None:
    return next((axis.size for axis in axes if axis.size is not None), None)


def unsized_loop(axes: Sequence[linalg.Axis]) -> Loop:
    """For a nest that will not run as it is, so that any value can stand for a size that is not known."""
    return Loop(static_size(axes) or Value(INDEX))


def nest_of(op: linalg.Structured, make_loop: LoopMaker, *, keeps_units: bool = False) -> Nest:
    """The op stays as it is. A loop that the outputs omit is a reduction, whatever the op calls it."""
    maps, loops = op.maps(), [make_loop(axes) for axes in spanned_axes(op)]
    for number, loop in enumerate(loops):
        loop.is_reduction = number not in maps[-1].used_dims or (keeps_units and op.iterators()[number] == REDUCTION)
    dims = [Linear() if loop.size == 1 and not keeps_units else Linear({loop: 1}) for loop in loops]
    nest = Nest(op.loc, [loop for dim in dims for loop in dim.terms], Block(), {}, {})
    cloner, targets = Cloner(), op.results or op.outs
    for number, (operand, map, element) in enumerate(zip(op.operands, maps, op.body.entry.args, strict=True)):
        subscripts = tuple([Linear.of_expr(expr, dims) for expr in map.results])
        cloner.values[element] = (
            nest.element(Access(operand, subscripts), element) if is_plain_array(operand) else operand
        )
        if number >= op.input_count:
            old = nest.body.add_argument(element.type)
            nest.writes[old] = Access(targets[number - op.input_count], subscripts)
            if nest.reductions or not op.results:
                cloner.values[element] = old
    for inner in op.body.entry.ops[:-1]:
        if isinstance(inner, linalg.IndexOp):
            cloner.values[inner.result] = nest.element(Access(None, (dims[inner.dim],)), inner.result)
        else:
            nest.body.insert(cloner.op(inner))
    yielded = [cloner.values.get(value, value) for value in op.body.entry.terminator.operands]
    nest.body.insert(fused.YieldOp(op.loc, yielded))
    nest.prune()
    return nest


def copy_nest(loc: Location, loops: Sequence[Loop], source: Access, target: Access) -> Nest:
    assert source.array is not None and isinstance(source.array.type, TensorType | MemRefType)
    body = Block([source.array.type.element] * 2)
    body.insert(fused.YieldOp(loc, body.args[:1]))
    return Nest(loc, list(loops), body, {body.args[0]: source}, {body.args[1]: target})


def is_movement(op: linalg.Structured) -> bool:
    """Whether it only fills, broadcasts or rearranges."""
    is_each_once = len(op.maps()[-1].used_dims) == op.maps()[-1].dims
    return len(op.results) == 1 and op.body.entry.first is op.body.entry.last and is_each_once and is_nest(op)


def view_nest(op: Operation, axis_key: Callable[[Value, int], object]) -> Nest | None:
    """For an op with no body whose elements are those of its operand, or one constant."""
    if len(op.results) != 1 or not is_plain_array(result := op.results[0]):
        return None

    def loops_over(array: Value) -> list[Loop]:
        # These loops never run, so any value can stand for a size that is not known.
        sizes: list[Mixed] = [Value(INDEX) if size is None else size for size in ranked_shape(array.type)]
        return [Loop(size, False, {axis_key(array, dimension)}) for dimension, size in enumerate(sizes)]

    if isinstance(constant := result.constant, DenseElementsAttr):
        return _splat_nest(op, constant, loops_over(result))
    if not op.operands or not is_plain_array(source := op.operands[0]):
        return None
    loops = loops_over(source if isinstance(op, tensor.CollapseShapeOp) else result)
    own = [Linear() if loop.size == 1 else Linear({loop: 1}) for loop in loops]
    if (other := _other_side(op, own)) is None:
        return None
    for dimension, subscript in enumerate(other if not isinstance(op, tensor.ExtractSliceOp) else ()):
        if (loop := subscript.loop) is not None:
            loop.axes.add(axis_key(result if isinstance(op, tensor.CollapseShapeOp) else source, dimension))
    read, written = (own, other) if isinstance(op, tensor.CollapseShapeOp) else (other, own)
    kept = [loop for loop in loops if loop.size != 1]
    return copy_nest(op.loc, kept, Access(source, tuple(read)), Access(result, tuple(written)))


def _other_side(op: Operation, own: list[Linear]) -> list[Linear] | None:
    """The subscripts of the side of a view whose dimensions are not its loops."""
    if isinstance(op, tensor.CastOp):
        return own
    if isinstance(op, tensor.ExtractSliceOp) and len(op.operands) == 1:
        kept = dict(zip(op.kept_dimensions, own, strict=True))
        window = enumerate(zip(op.static_offsets, op.static_strides, strict=True))
        return [kept.get(dimension, Linear()) * step + Linear(None, start) for dimension, (start, step) in window]
    if not isinstance(op, tensor.CollapseShapeOp | tensor.ExpandShapeOp):
        return None
    merged = []
    for group in op.reassociation:
        total = Linear()
        for loop in (loop for dimension in group for loop in own[dimension].terms):
            if total.terms and not isinstance(loop.size, int):
                return None
            total = total * (loop.size if isinstance(loop.size, int) else 0) + Linear({loop: 1})
        merged.append(total)
    return merged


def _splat_nest(op: Operation, constant: DenseElementsAttr, loops: list[Loop]) -> Nest | None:
    has_sign = isinstance(constant.element, IntegerType) and constant.element.signedness != "signless"
    if not constant.is_splat or not isinstance(constant.element, ScalarType) or has_sign:
        return None
    body = Block([constant.element])
    body.insert(scalar := arith.ConstantOp(op.loc, (), (constant.element,), {"value": constant.at(0)}))
    body.insert(fused.YieldOp(op.loc, scalar.results))
    return Nest(
        op.loc, loops, body, {}, {body.args[0]: Access(op.results[0], tuple(Linear({each: 1}) for each in loops))}
    )
