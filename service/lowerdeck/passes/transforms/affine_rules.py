"""Keeps the rules on affine dimensions and symbols, and on steps, true while values are replaced and moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lowerdeck.dialects import affine, arith, scf
from lowerdeck.dialects.affine.roles import AffineOp, Role, Roles
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import speculatable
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


def may_pass_for_symbol(op: Operation, known: dict[Operation, bool]) -> bool:
    """The results of a pure op on symbols are symbols, even if its regions yield values that are not."""
    parent = op.parent_op
    if parent is None or parent.is_affine_scope or INDEX not in op.result_types:
        return False
    return all(type is INDEX for type in op.operand_types) and speculatable(op, known)


def hide_forbidden_operands(root: Operation) -> None:
    """Adds zero to each operand that has been simplified into one that its op may not have.

    affine.apply takes any value as a symbol except a dimension. scf.parallel takes any step except a constant below 1,
    and a program that has one where it never runs is still valid.
    """
    roles = Roles()

    def hide(op: Operation, start: int, stop: int, is_forbidden: Callable[[Value, Operation], bool]) -> None:
        builder, operands = Builder.ahead_of(op), list(op.operands)
        for position in range(start, stop):
            if is_forbidden(operands[position], op):
                operands[position] = builder.like(arith.AddIOp, operands[position], arith.constant(builder, 0, INDEX))
        op.set_operands(operands)

    for op in root.walk():
        if isinstance(op, affine.ApplyOp) and op.map.symbols:
            hide(op, op.map.dims, len(op.operands), lambda value, user: roles.of(value, user) is Role.DIMENSION)
        elif isinstance(op, scf.ParallelOp):
            hide(op, 2 * len(op.step), 3 * len(op.step), lambda step, _: is_invalid_step(step))


def is_invalid_step(step: Value) -> bool:
    return step.constant_int is not None and step.constant_int <= 0
