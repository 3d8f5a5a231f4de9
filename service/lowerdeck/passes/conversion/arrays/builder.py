"""The array builder, with its control flow. Loops and branches carry scalars and arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowerdeck.dialects import cf, scf
from lowerdeck.ir.operation import Block, Region, Value, types_of
from lowerdeck.ir.types import I1, INDEX
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.loops import as_list
from lowerdeck.passes.conversion.arrays.scalar import Scalar
from lowerdeck.passes.conversion.arrays.shapes import Shapes

Item = Scalar | Array
Step = Callable[..., Any]  # gives an item, or a sequence of them


class Arrays(Shapes):
    def for_loop(self, start: Size, stop: Size, body: Step, *carried: Item, step: Size = 1) -> list[Any]:
        """`body` takes the index and the carried items, and gives their next values."""
        lower, upper, stride = (self.scalar(bound).value for bound in (start, stop, step))
        loop = self.builder.insert(
            scf.ForOp.over(self.builder.loc, lower, upper, stride, self._lowered(carried, carried))
        )
        with self.builder.at(loop.body.entry):
            index = Scalar(self.builder, loop.induction_variable, INDEX)
            self._yield(body(index, *self._raised(loop.iter_args, carried)), carried)
        return self._raised(loop.results, carried)

    def while_loop(self, goes_on: Callable[..., Scalar], body: Step, *carried: Item) -> list[Any]:
        inits = self._lowered(carried, carried)
        before, after = Block(types_of(inits)), Block(types_of(inits))
        loop = self.builder.insert(
            scf.WhileOp(self.builder.loc, inits, types_of(inits), regions=(Region(before), Region(after)))
        )
        with self.builder.at(before):
            condition = goes_on(*self._raised(before.args, carried))
            self.builder.insert(scf.ConditionOp(self.builder.loc, (condition.value, *before.args)))
        with self.builder.at(after):
            self._yield(body(*self._raised(after.args, carried)), carried)
        return self._raised(loop.results, carried)

    def cond(self, condition: Scalar, if_true: Step, if_false: Step) -> list[Any]:
        """Runs one of two functions. The results have the types that `if_true` gives."""
        then_block, else_block = Block(), Block()
        with self.builder.at(then_block):
            models = as_list(if_true())
            self._yield(models, models)
        with self.builder.at(else_block):
            self._yield(if_false(), models)
        types, regions = then_block.terminator.operand_types, (Region(then_block), Region(else_block))
        return self._raised(
            self.builder.insert(scf.IfOp(self.builder.loc, (condition.value,), types, regions=regions)).results, models
        )

    def switch(self, index: Scalar, branches: Sequence[Step]) -> list[Any]:
        """Runs the function at an index, or the last if it is out of range. The first gives the results' types."""
        models: list[Item] | None = None
        regions = [Region(Block()) for _ in branches]
        for region, branch in zip(regions, branches, strict=True):
            with self.builder.at(region.entry):
                results = as_list(branch())
                models = results if models is None else models
                self._yield(results, models)
        op = self.builder.build(
            scf.IndexSwitchOp,
            arg=index.astype(INDEX).value,
            cases=range(len(branches) - 1),
            outputs=regions[0].entry.terminator.operand_types,
            default_region=regions[-1],
            case_regions=regions[:-1],
        )
        return self._raised(op.results, models or ())

    def require(self, condition: Scalar | bool, message: str) -> None:
        """Ends the program with the message unless the condition holds."""
        if condition is not True:
            self.builder.build(cf.AssertOp, condition=self.scalar(condition, I1).value, message=message)

    def _yield(self, results: Any, models: Sequence[Item]) -> None:
        self.builder.insert(scf.YieldOp(self.builder.loc, self._lowered(as_list(results), models)))

    def _lowered(self, items: Sequence[Any], models: Sequence[Item]) -> list[Value]:
        """An array of rank 0 is passed as its element, so that it needs no buffer."""
        values = []
        for item, model in zip(items, models, strict=True):
            if isinstance(model, Scalar):
                values.append(model.like(item).value)
            else:
                array = self.with_shape(item, model.type.shape)
                values.append(array.item().value if model.type.shape == () else array.value)
        return values

    def _raised(self, values: Sequence[Value], models: Sequence[Item]) -> list[Any]:
        items: list[Item] = []
        for value, model in zip(values, models, strict=True):
            if isinstance(model, Array) and model.type.shape != ():
                items.append(model.holding(value))
            else:
                scalar = Scalar(self.builder, value, model.dtype)
                items.append(scalar if isinstance(model, Scalar) else self.full((), scalar))
        return items
