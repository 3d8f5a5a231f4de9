"""Replaces each tuple by the tensors in it, and drops tokens: ops run in program order, so those have nothing to do."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from lowerdeck.dialects import func, sdy
from lowerdeck.dialects.stablehlo import control
from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.types import flattened, is_aggregate
from lowerdeck.ir.attributes import ArrayAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Value, replace_all_uses
from lowerdeck.ir.types import FunctionType, TupleType

_PACKING = (control.TupleOp, control.AfterAllOp, control.CreateTokenOp, sdy.IdentityOp)
_PASSING_ON = (HloOp, func.CallOp, func.ReturnOp, sdy.ReturnOp)


def flatten_aggregates(root: Operation) -> None:
    _Flattener().visit(root)


class _Flattener:
    def __init__(self) -> None:
        self._leaves: dict[Value, Sequence[Value]] = {}

    def visit(self, op: Operation) -> None:
        """Definitions come before their uses."""
        if isinstance(op, func.FuncOp):
            _flatten_signature(op)
        for region in op.regions:
            for block in erase_unreachable(region):
                self._flatten_arguments(block)
                for inner in block.ops:
                    self.visit(inner)
        if any(is_aggregate(value.type) for value in (*op.operands, *op.results)):
            self._define(op.results, self._flattened_results(op))
            op.erase()

    def _flatten_arguments(self, block: Block) -> None:
        if any(map(is_aggregate, block.arg_types)):
            old, block.args = block.args, []
            self._define(old, [block.add_argument(type) for type in flattened(each.type for each in old)])

    def _flattened_results(self, op: Operation) -> Sequence[Value]:
        operands = [leaf for value in op.operands for leaf in self._leaves.get(value, (value,))]
        if isinstance(op, control.GetTupleElementOp):
            return _grouped(operands, op.operand.type_as(TupleType).elements)[op.index]
        if isinstance(op, (*_PACKING, sdy.ShardingGroupOp)):
            return operands if op.results else ()
        if not isinstance(op, _PASSING_ON):
            hint = "pass the tensors themselves, or use the control flow of StableHLO"
            raise op.error("cannot take or give a tuple or a token", code="unsupported", hint=hint)
        attrs = {key: attr for key, attr in op.attrs.items() if key not in _BY_POSITION}
        regions = [region.take() for region in op.regions]
        return (
            Builder.ahead_of(op).insert(type(op)(op.loc, operands, flattened(op.result_types), attrs, regions)).results
        )

    def _define(self, old: Sequence[Value], leaves: Sequence[Value]) -> None:
        groups = dict(zip(old, _grouped(leaves, [value.type for value in old]), strict=True))
        self._leaves.update((value, group) for value, group in groups.items() if is_aggregate(value.type))
        plain = [value for value in old if not is_aggregate(value.type)]
        replace_all_uses(plain, [groups[value][0] for value in plain])


_BY_POSITION = (
    *("arg_attrs", "res_attrs", "operand_layouts", "result_layouts", "output_operand_aliases"),
    *("in_shardings", "out_shardings"),
)


def _grouped(leaves: Iterable[Value], types: Sequence[Type]) -> list[list[Value]]:
    remaining = iter(leaves)
    return [list(itertools.islice(remaining, len(flattened([type])))) for type in types]


def _flatten_signature(function: func.FuncOp) -> None:
    written = function.type
    for key, types in (("arg_attrs", written.inputs), ("res_attrs", written.results)):
        if isinstance(attrs := function.attrs.get(key), ArrayAttr):
            pairs = zip(attrs.items, types, strict=True)
            function.set_attr(key, ArrayAttr(tuple(each for each, type in pairs for _ in flattened([type]))))
    function.set_attr("function_type", TypeAttr(FunctionType(flattened(written.inputs), flattened(written.results))))
