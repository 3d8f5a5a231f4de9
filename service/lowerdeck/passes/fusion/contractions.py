"""Recognises a matrix product by what its factors depend on, whatever the op was called.

A convolution is one too: its windows are the columns of the second matrix.
"""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects import arith
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.passes.fusion.nests import Loop, Nest

_PRODUCT_OF_SUM: dict[type[Operation], type[Operation]] = {arith.AddFOp: arith.MulFOp, arith.AddIOp: arith.MulIOp}


class Factor(NamedTuple):
    value: Value
    loops: list[Loop]  # the parallel loops that the other factor does not depend on


class Contraction(NamedTuple):
    """`sum += lhs * rhs`."""

    lhs: Factor
    rhs: Factor

    @property
    def is_matrix_product(self) -> bool:
        """Whether each factor's elements are used more than once, so that tiling pays."""
        return bool(self.lhs.loops and self.rhs.loops)


def contraction_of(nest: Nest) -> Contraction | None:
    if len(nest.writes) != 1 or not nest.reductions:
        return None
    (old,), total = nest.writes, nest.yielded[0].op
    if total is None or type(total) not in _PRODUCT_OF_SUM or old.uses.keys() != {total} or len(old.uses[total]) > 1:
        return None
    product = total.operands[1 - old.uses[total][0]].op
    if product is None or type(product) is not _PRODUCT_OF_SUM[type(total)] or product.parent is not nest.body:
        return None
    lhs, rhs = product.operands
    left, right = nest.loops_behind(lhs), nest.loops_behind(rhs)
    return Contraction(
        Factor(lhs, [loop for loop in nest.parallel if loop in left - right]),
        Factor(rhs, [loop for loop in nest.parallel if loop in right - left]),
    )


def is_matrix_product(nest: Nest) -> bool:
    return (found := contraction_of(nest)) is not None and found.is_matrix_product
