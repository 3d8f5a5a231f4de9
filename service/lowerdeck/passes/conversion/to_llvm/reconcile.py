"""Removes the casts that separate conversions leave between them."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass


class ReconcileCasts(Pass, name="reconcile-unrealized-casts"):
    """Removes casts that are unused or that cancel out."""

    def run(self, root: Operation, context: Context) -> None:
        reconcile([op for op in root.walk() if type(op) is CastOp])

    def lowers(self) -> Collection[type[Operation]]:
        return (CastOp,)


def reconcile(casts: list[Operation]) -> None:
    for cast in casts:
        seen = set()  # a graph region may hold a cycle
        source: Operation | None = cast
        while type(source) is CastOp and source not in seen and source.operands:
            seen.add(source)
            inputs = source.operands
            if source.operand_types == cast.result_types:
                if cast.results != inputs:
                    cast.replace(inputs)
                break
            source = inputs[0].op
            if source is not None and source.results != inputs:
                break
    while casts:
        cast = casts.pop()
        if cast.parent is not None and not any(result.uses for result in cast.results):
            cast.erase()
            casts += [operand.op for operand in cast.operands if type(operand.op) is CastOp]
