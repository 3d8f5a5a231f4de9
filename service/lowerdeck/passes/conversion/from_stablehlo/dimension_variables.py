"""Lets a function that JAX lowered with symbolic shapes be run on its arrays alone.

`jit(f).lower(...)` gives such a function a leading parameter for each dimension variable, and does not say which sizes
it stands for. They are inferred: in JAX's types a dynamic size is a symbolic expression, and wherever an op relates two
dynamic sizes, they are the same expression. `jax.export` needs none of this, since it writes the wrapper itself.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from lowerdeck.dialects import func
from lowerdeck.dialects.stablehlo import calls, control, dots, dynamism, elementwise, movement, reductions
from lowerdeck.dialects.stablehlo.types import TENSOR, element_of, scalar_tensor, shape_of, tensor_of
from lowerdeck.ir.attributes import ArrayAttr, StringAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables, nearest_table, symbol_references
from lowerdeck.ir.types import I1, I32, I64, FunctionType

Term = Hashable  # a scalar value, or a tensor and one of its dimensions
Pairs = Iterator[tuple[Term, Term]]

_VARIABLE = tensor_of("signed", rank=0)
_ELEMENTWISE = (elementwise.TableOp, elementwise.CompareOp, elementwise.SelectOp, elementwise.ConvertOp)


def bind_dimension_variables(entry: Operation, given: int) -> None:
    """If `given` arguments are all but the dimension variables, compute those from the others' sizes."""
    if not isinstance(entry, func.FuncOp):
        return
    names = [each.mapping.get("jax.global_constant") for each in entry.arg_attrs or ()]
    block, count = entry.body.entry, len(names) - names.count(None)
    variables, arrays = block.args[:count], block.args[count:]
    if (
        not count
        or len(arrays) != given
        or None in names[:count]
        or not all(_VARIABLE.accepts(v.type) for v in variables)
    ):
        return
    ops, symbols = nearest_table(entry).walk(), SymbolTables()
    if any(reference.root == entry.sym_name for op in ops for reference in symbol_references(op)):
        return
    classes = _Classes(pair for op in ops for pair in _equal_sizes(op, symbols))
    dynamic = [(x, i) for x in arrays if TENSOR.accepts(x.type) for i, size in enumerate(shape_of(x)) if size is None]
    builder = Builder(entry.loc, block, block.first)
    for variable, name in zip(variables, names, strict=False):
        places = [place for place in dynamic if classes.find(place) == classes.find(variable)]
        if places:
            variable.replace_uses(_common_size(builder, places, variable, str(name)))
        elif variable.uses:
            message = f"'{entry.sym_name}' takes the dimension variable {name}, which its ops tie to no argument's size"
            hint = "put the variables' values first in execute.args, or export the function with jax.export"
            raise CompileError("bad_argument", message, entry.loc, hint=hint)
    block.args = arrays
    entry.set_attr("arg_attrs", ArrayAttr(tuple(entry.arg_attrs or ())[count:]))
    entry.set_attr("function_type", TypeAttr(FunctionType(block.arg_types, entry.type.results)))


def _common_size(builder: Builder, places: list[tuple[Value, int]], variable: Value, name: str) -> Value:
    first, *others = (builder.build(dynamism.GetDimensionSizeOp, operand=x, dimension=i).result for x, i in places)
    message = {"error_message": StringAttr(f"the arguments give {name} two sizes: {{0}} and {{1}}")}
    for other in others:
        operands = {"lhs": first, "rhs": other, "result": scalar_tensor(I1)}
        same = builder.build(elementwise.CompareOp, comparison_direction="EQ", **operands).result
        builder.build(calls.CustomCallOp, message, call_target_name="shape_assertion", inputs=[same, first, other])
    return builder.value(elementwise.ConvertOp, (first,), variable.type)


class _Classes:
    """Union-find."""

    def __init__(self, pairs: Iterable[tuple[Term, Term]]) -> None:
        self._parents: dict[Term, Term] = {}
        for pair in pairs:
            first, second = map(self.find, pair)
            if first != second:
                self._parents[first] = second

    def find(self, term: Term) -> Term:
        path = []
        while term in self._parents:
            path.append(term)
            term = self._parents[term]
        self._parents.update(dict.fromkeys(path, term))
        return term


def _equal_sizes(op: Operation, symbols: SymbolTables) -> Pairs:
    if isinstance(op, elementwise.ConvertOp) and {element_of(op.operand), element_of(op.result)} <= {I32, I64}:
        yield op.operand, op.result
    if isinstance(op, dynamism.DynamicBroadcastInDimOp | dynamism.DynamicReshapeOp | dynamism.DynamicIotaOp):
        yield from _listed_sizes(op.results[0], op.operands[-1])
    if isinstance(op, _ELEMENTWISE):
        for operand in op.operands:
            yield from _mapped(operand, op.results[0], range(len(shape_of(operand))))
    elif isinstance(op, movement.BroadcastingOp):
        yield from _mapped(op.operand, op.result, op.broadcast_dimensions)
    elif isinstance(op, movement.TransposeOp):
        yield from _mapped(op.result, op.operand, op.permutation)
    elif isinstance(op, reductions.ReduceOp):
        kept = [i for i in range(len(shape_of(op.inputs[0]))) if i not in op.dimensions]
        for output, input in zip(op.outputs, op.inputs, strict=True):
            yield from _mapped(output, input, kept)
    elif isinstance(op, dots.DotGeneralOp):
        labels = op.labels()
        for value, own in zip((*op.operands, *op.results), (*labels.operands, labels.result), strict=True):
            yield from (((value, i), (op, label)) for i, label in enumerate(own) if shape_of(value)[i] is None)
    elif isinstance(op, control.WhileOp):
        for targets in (op.results, op.body.entry.args):
            yield from _passed(op.operands, targets)
    elif isinstance(op, func.CallOp):  # JAX makes a function for each list of symbolic argument types
        callee = symbols.require(op, op.callee, func.FuncOp)
        if not callee.is_declaration and isinstance(end := callee.body.entry.last, func.ReturnOp):
            yield from _passed((*op.operands, *end.operands), (*callee.body.entry.args, *op.results))
            parameters = zip(op.operands, callee.body.entry.args, callee.arg_attrs or (), strict=False)
            yield from ((given, own) for given, own, attrs in parameters if "jax.global_constant" in attrs.mapping)


def _mapped(source: Value, target: Value, dimensions: Iterable[int]) -> Pairs:
    """Dimension i of the source is `dimensions[i]` of the target."""
    for i, dimension in enumerate(dimensions):
        if shape_of(source)[i] is None and shape_of(target)[dimension] is None:
            yield (source, i), (target, dimension)


def _passed(sources: Iterable[Value], targets: Iterable[Value]) -> Pairs:
    for source, target in zip(sources, targets, strict=True):
        if TENSOR.accepts(source.type):
            yield from _mapped(source, target, range(len(shape_of(source))))


def _listed_sizes(result: Value, sizes: Value) -> Pairs:
    """JAX writes a shape as a concatenation of reshaped scalars."""
    pieces = sizes.op.inputs if isinstance(sizes.op, movement.ConcatenateOp) else (sizes,)
    if all(shape_of(piece) == (1,) for piece in pieces):
        for i, piece in enumerate(pieces):
            if isinstance(piece.op, movement.ReshapeOp):
                yield (result, i), piece.op.operand
