"""Runs a front end's lowerings. Each is a function from an op's operands to its results, all of them arrays."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lowerdeck.analysis.effects import is_trivially_dead
from lowerdeck.dialects import func, tensor
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import RegionBranch, RegionExit
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.conversion.arrays.array import Array
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.loops import as_list
from lowerdeck.passes.conversion.arrays.scalar import Scalar, signless
from lowerdeck.rewrite.conversion import Conversion, TypeMap, retype
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

# `(op, front_end, *operands)` gives an array or a sequence of them; None leaves the op as it is.
Lowering = Callable[..., Any]
LoweringT = TypeVar("LoweringT", bound=Lowering)

_FUNCTION_OPS = (func.FuncOp, func.CallOp, func.ReturnOp)


class Lowerings(dict[type[Operation], Lowering]):
    def __init__(self) -> None:
        super().__init__()
        self.takes_unranked: set[type[Operation]] = set()

    def on(self, *definitions: type[Operation], takes_unranked: bool = False) -> Callable[[LoweringT], LoweringT]:
        def register(lowering: LoweringT) -> LoweringT:
            self.update(dict.fromkeys(definitions, lowering))
            self.takes_unranked.update(definitions if takes_unranked else ())
            return lowering

        return register


class SignlessTensors(TypeMap):
    def _convert(self, type: Type) -> Type:
        return TensorType(type.shape, signless(type.element), type.encoding) if isinstance(type, TensorType) else type


class _Walk(Conversion[TypeMap]):
    def __init__(self, root: Operation, symbols: SymbolTables, types: TypeMap, lowerings: Lowerings) -> None:
        super().__init__(root, symbols, types)
        self._lowerings = lowerings

    def enters(self, op: Operation) -> bool:
        """A lowering evaluates its op's regions itself."""
        return type(op) not in self._lowerings

    def bridge(self, builder: Builder, value: Value, type: Type) -> Value:
        if not (isinstance(type, TensorType) and isinstance(value.type, TensorType)):
            return super().bridge(builder, value, type)
        return builder.value(tensor.BitcastOp, (value,), type)


class FrontEnd(Arrays):
    """The array builder that lowerings are given. A value that is not a tensor is passed as a plain `Value`."""

    def __init__(
        self, root: Operation, symbols: SymbolTables, lowerings: Lowerings, types: TypeMap | None = None
    ) -> None:
        self.walk = _Walk(root, symbols, types or SignlessTensors(), lowerings)
        super().__init__(self.walk)
        self._lowerings = lowerings
        self._bound: ChainMap[Value, Any] = ChainMap()  # the values of the regions that are being evaluated

    def run(self) -> None:
        passing_on = [
            op for op in OPS.values() if issubclass(op, (*_FUNCTION_OPS, RegionBranch, RegionExit, BranchLike))
        ]
        before = set(self.walk.root.walk())
        self.walk.apply({**dict.fromkeys(passing_on, retype), **dict.fromkeys(self._lowerings, self._pattern)})
        for op in reversed(self.walk.root.walk()):
            if op not in before and op.parent is not None and is_trivially_dead(op):
                op.erase()

    def evaluate(self, region: Region, *arguments: Any) -> list[Any]:
        """Build, at the insertion point, what a region of one block computes. The region stays as it is."""
        block, outer = region.entry, self._bound
        self._bound = outer.new_child(dict(zip(block.args, arguments, strict=True)))
        loc = self.builder.loc
        for op in block.ops[:-1]:
            self.builder.loc = op.loc
            operands = list(map(self.get, op.operands))
            results = self._lower(op, operands) if type(op) in self._lowerings else None
            self._bound.update(zip(op.results, self._clone(op) if results is None else results, strict=True))
        results = list(map(self.get, block.terminator.operands))
        self._bound, self.builder.loc = outer, loc
        return results

    def on_elements(self, region: Region) -> Callable[..., list[Scalar]]:
        """A region on tensors of rank 0, such as the body of a reduction, as a function of scalars."""

        def function(*elements: Scalar) -> list[Scalar]:
            dtypes = [tensor.tensor_type(parameter).element for parameter in region.entry.args]
            arguments = [self.full((), element.astype(dtype)) for element, dtype in zip(elements, dtypes, strict=True)]
            return [result.item() for result in self.evaluate(region, *arguments)]

        return function

    def get(self, value: Value) -> Any:
        """What a value of the program as written has become."""
        return self._bound[value] if value in self._bound else self._wrap(self.walk.get(value), value.type)

    def _wrap(self, converted: Value, written: Type) -> Any:
        return self.array(converted, written.element) if isinstance(written, TensorType) else converted

    def _lower(self, op: Operation, operands: Sequence[Any]) -> list[Any] | None:
        """The results have the op's own types, converted."""
        for type_ in op.operand_types:
            if isinstance(type_, TensorType) and type_.shape is None and type(op) not in self._lowerings.takes_unranked:
                raise op.error(f"needs ranked tensors, not {type_}", code="unsupported", hint="give the tensor a shape")
        lowered = self._lowerings[type(op)](op, self, *operands)
        if lowered is None:
            return None
        results = []
        for item, written in zip(as_list(lowered), op.result_types, strict=True):
            if isinstance(written, TensorType):
                array = self.full((), item) if isinstance(item, Scalar) else item
                assert array.type.element is signless(written.element), f"{op.name} made {array.type} for {written}"
                item = self.array(self.with_shape(array, written.shape).value, written.element)
            elif isinstance(item, Scalar | Array):
                item = item.value
            results.append(item)
        return results

    def _pattern(self, op: Operation, walk: _Walk) -> Replacement:
        results = self._lower(op, list(map(self.get, op.operands)))
        return None if results is None else list(map(_value_of, results))

    def _clone(self, op: Operation) -> list[Any]:
        """An op of another dialect, in a region that is being evaluated."""
        if isinstance(op, func.CallOp):
            operands, types = (
                [_value_of(self.get(each)) for each in op.operands],
                map(self.walk.types.convert, op.result_types),
            )
            results = self.builder.insert(func.CallOp(op.loc, operands, list(types), op.attrs)).results
        else:
            inner = op.walk()
            own = {value for each in inner for value in each.results}
            own.update(
                arg for each in inner for region in each.regions for block in region.blocks for arg in block.args
            )
            used = {
                value: self._as_type(_value_of(self.get(value)), value.type)
                for each in inner
                for value in each.operands
                if value not in own
            }
            clone = self.walk.insert_with_regions(Cloner(used).op(op))
            results = tuple(self._as_type(result, self.walk.types.convert(result.type)) for result in clone.results)
        return list(map(self._wrap, results, op.result_types))

    def _as_type(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.walk.bridge(self.builder, value, type)


def _value_of(item: Array | Value) -> Value:
    return item.value if isinstance(item, Array) else item
