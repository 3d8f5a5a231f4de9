"""The largest elements of each row, in all the spellings that exports have. Each sorts, and takes the first k."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.chlo import sequences
from lowerdeck.dialects.func import FuncOp, ReturnOp
from lowerdeck.dialects.stablehlo import base
from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import element_of, scalar_tensor, shape_of, shapes_agree, tensor_of
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I1, I32, TensorType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.scalar import signless
from lowerdeck.passes.conversion.arrays.sorting import sort
from lowerdeck.passes.conversion.from_stablehlo.elementwise import total_order_key
from lowerdeck.passes.conversion.from_stablehlo.signatures import require_counts, setting
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS, custom_call

_COUNT = tensor_of("signed", "unsigned", rank=0)


def _first(a: FrontEnd, xs: Sequence[Array], dimension: int, k: Size) -> list[Array]:
    shape = xs[0].shape
    if isinstance(k, Scalar) or isinstance(shape[dimension], Scalar):
        count = a.scalar(k)
        a.require((count >= 0) & (count <= shape[dimension]), "top_k: k is more than the length of a row, or negative")
    shape[dimension] = k
    return [a.slice(x, [0] * x.rank, shape) for x in xs]


def _top_k(a: FrontEnd, x: Array, k: Size, comparison: str = "gt") -> list[Array]:
    """Floats are in their total order, so that NaN is the largest, and 0 is larger than -0."""

    def precedes(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
        p, q = (total_order_key(each[0]) if each[0].kind == "float" else each[0] for each in (first, second))
        return p.call(comparison, q)

    last = x.rank - 1
    return _first(a, sort(a, [x, a.iota(x.shape, last, I32)], last, precedes), last, k)


@LOWERINGS.on(sequences.TopKOp)
def _top_k_op(op: sequences.TopKOp, a: FrontEnd, x: Array) -> list[Array]:
    return _top_k(a, x, op.k)


def _count(op: CustomCallOp, a: FrontEnd, dimension: int, elements: Sequence[Type], k: Array | int | None) -> Size:
    """Checks the results, and gives their size along `dimension`, which is `k` where their types leave it open."""
    shape = list(shape_of(op.operands[0]))
    if not 0 <= dimension < len(shape):
        raise op.error(f"cannot take elements along dimension {dimension} of {op.operands[0].type}")
    length, shape[dimension] = shape[dimension], k if isinstance(k, int) else None
    shapes = [shape_of(result) for result in op.results]
    if list(map(element_of, op.results)) != list(elements) or not shapes_agree(shape, *shapes):
        raise op.error(f"needs results of {' and '.join(str(TensorType(tuple(shape), each)) for each in elements)}")
    count = next((each[dimension] for each in (shape, *shapes) if each[dimension] is not None), None)
    if count is None:
        if not isinstance(k, Array) or not _COUNT.accepts(TensorType(k.static_shape, k.dtype)):
            raise op.error(f"needs the number of elements to take, as {_COUNT.description}")
        return a.scalar(k.item())
    if count < 0 or (length is not None and count > length):
        raise op.error(f"cannot take {count} elements from each row of {op.operands[0].type}")
    return count


@custom_call("mhlo.topk", "TopK", "stablehlo.dynamic_top_k")
def _top_k_call(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
    is_dynamic = op.call_target_name == "stablehlo.dynamic_top_k"
    require_counts(op, 1 + is_dynamic, 2)
    x, k = operands[0], operands[1] if is_dynamic else setting(op, "k") if op.call_target_name != "TopK" else None
    count = _count(op, a, x.rank - 1, [x.dtype, I32], k)
    return _top_k(a, x, count, "gt" if setting(op, "largest", 1) else "lt")


@custom_call("ApproxTopK", "stablehlo.dynamic_approx_top_k")
def _approximate_top_k(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """Exact, as on XLA's CPU. The operands are the arrays, an unused initial value for each, and then any dynamic k."""
    n, is_dynamic = max(len(op.results), 1), op.call_target_name != "ApproxTopK"
    require_counts(op, 2 * n + is_dynamic, n)
    xs, dimension = operands[:n], setting(op, "reduction_dim")
    if not shapes_agree(*(x.static_shape for x in xs)):
        raise op.error("needs arrays of one shape")
    count = _count(op, a, dimension, [x.dtype for x in xs], operands[2 * n] if is_dynamic else None)
    if len(op.called_computations) != 1:
        raise op.error("needs one function, its comparator, in 'called_computations'")
    comparator = a.walk.symbols.require(op, op.called_computations[0], FuncOp)
    takes = [scalar_tensor(signless(x.dtype)) for x in xs for _ in range(2)]
    has_type = list(map(a.walk.types.convert, comparator.type.inputs)) == takes
    if not has_type or comparator.type.results != (scalar_tensor(I1),) or len(comparator.body.blocks) != 1:
        raise op.error("needs a comparator of one block that takes two elements of each array, and gives a boolean")
    compare = a.on_elements(comparator.body)

    def precedes(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
        return compare(*(element for pair in zip(first, second, strict=True) for element in pair))[0]

    return _first(a, sort(a, xs, dimension, precedes), dimension, count)


@LOWERINGS.on(base.ReturnOp)
def _return(op: base.ReturnOp, a: FrontEnd, *values: Array) -> Sequence[Array] | None:
    """JAX ends the comparator of ApproxTopK with this, although that is a function."""
    function = op.parent_op
    if not isinstance(function, FuncOp):
        return None
    if tuple(map(a.walk.types.convert, function.type.results)) != tuple(each.value.type for each in values):
        raise op.error(f"needs the results of its function, which is a {function.type}")
    a.builder.insert(ReturnOp(op.loc, [each.value for each in values]))
    return ()
