"""Keeps the rules on affine dimensions and symbols true while values are replaced and moved."""

from __future__ import annotations

from collections.abc import Iterable

from lowerdeck.dialects import affine, arith
from lowerdeck.dialects.affine.roles import AffineOp, Role, Roles
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX


def binds_values(op: Operation) -> bool:
    return isinstance(op, AffineOp) and bool(op.operands)


def roles_hold(ops: Iterable[Operation], roles: Roles) -> bool:
    try:
        for op in ops:
            if isinstance(op, AffineOp):
                op.verify_roles(roles)
    except CompileError:
        return False
    return True


def may_pass_for_symbol(op: Operation) -> bool:
    """The results of a pure op on symbols are symbols, even if its regions yield values that are not."""
    parent = op.parent_op
    if parent is None or parent.is_affine_scope or INDEX not in op.result_types:
        return False
    return all(type is INDEX for type in op.operand_types) and op.is_speculatable()


def hide_dimensions_used_as_symbols(root: Operation) -> None:
    """affine.apply takes any value as a symbol except a dimension, which a simplified value may have become."""
    roles = Roles()

    def hidden(value: Value, user: Operation) -> Value:
        if roles.of(value, user) is not Role.DIMENSION:
            return value
        builder = Builder.ahead_of(user)
        return builder.like(arith.AddIOp, value, arith.constant(builder, 0, INDEX))

    for op in root.walk():
        if isinstance(op, affine.ApplyOp) and op.map.symbols:
            dims = op.map.dims
            op.set_operands([*op.operands[:dims], *(hidden(value, op) for value in op.operands[dims:])])
