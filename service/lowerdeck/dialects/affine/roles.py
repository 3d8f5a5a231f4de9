"""Which values are valid dimensions or symbols of an affine map."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import ClassVar
from weakref import WeakKeyDictionary

from lowerdeck.dialects import memref
from lowerdeck.dialects.affine.inputs import Space
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interfaces import LoopLike, speculatable
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.syntax.op import Op

_MAX_CASTS = 16  # casts that are looked through to find where a size comes from


class Role(enum.IntEnum):
    """Every valid symbol is also a valid dimension."""

    NONE = 0
    DIMENSION = 1
    SYMBOL = 2


class AffineOp(Op):
    """An op that binds values to maps or sets. Each value must be a valid dimension or symbol for its position."""

    keeps_role: ClassVar[bool] = False  # its results are dimensions when its operands are

    def bindings(self) -> Sequence[tuple[Space, Sequence[Value]]]:
        return ()

    def verify_roles(self, roles: Roles) -> None:
        for space, inputs in self.bindings():
            for position, value in enumerate(inputs):
                needed = Role.DIMENSION if position < space.dims else Role.SYMBOL
                if roles.of(value, self) < needed:
                    raise self.role_error(value, needed)

    def verify_tolerant_roles(self, roles: Roles) -> None:
        """The relaxed rule that input must meet. Passes must preserve `verify_roles`, which is upstream's rule."""
        self.verify_roles(roles)

    def varying_symbol_error(self, value: Value, hint: str) -> CompileError:
        message = f"cannot use {value.name or 'a value'} as a symbol, because it changes with an affine loop"
        return self.error(message, hint=hint)

    def role_error(self, value: Value, needed: Role) -> CompileError:
        allowed = "a constant, a value defined at the function's top level, or one computed from those"
        if needed is Role.DIMENSION:
            allowed = f"an affine loop's variable, an affine.apply of such variables, {allowed}"
        notes = [] if value.op is None else [Note("it is defined here", value.op.loc)]
        message = f"cannot use {value.name or 'a value'} as an affine {needed.name.lower()}"
        return self.error(message, hint=f"use {allowed}; scf, arith and memref ops take any value", notes=notes)

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        # Here the ops that define the inputs are known to be valid.
        if self.operands:
            self.verify_tolerant_roles(roles_during(symbols))


class Roles:
    """Memoizes each value's role. Valid until the IR changes."""

    def __init__(self) -> None:
        self._scopes: dict[Block | None, Region | None] = {None: None}
        self._known: dict[Region | None, dict[Value, Role]] = {}
        self._speculatable: dict[Operation, bool] = {}

    def of(self, value: Value, user: Operation) -> Role:
        scope = self._scope(user.parent)
        known = self._known.setdefault(scope, {})
        pending = [value]
        entered: set[Value] = set()
        while pending:
            current = pending[-1]
            if current in known:
                pending.pop()
                continue
            sources = self._sources(current, scope)
            if isinstance(sources, Role):
                known[current] = sources
            elif current in entered:
                # A source is still unknown only in a cycle, which an unreachable block can hold.
                role = min((known.get(source, Role.NONE) for source in sources), default=Role.SYMBOL)
                keeps_role = isinstance(current.op, AffineOp) and current.op.keeps_role
                known[current] = role if keeps_role or role is Role.SYMBOL else Role.NONE
            else:
                entered.add(current)
                pending += sources
        return known[value]

    def _scope(self, block: Block | None) -> Region | None:
        """The innermost region of a function, or another affine scope, around the block."""
        inner = []
        while block is not None and block not in self._scopes:
            owner = block.parent_op
            if owner is None or owner.is_affine_scope:
                self._scopes[block] = block.parent
            else:
                inner.append(block)
                block = owner.parent
        self._scopes.update(dict.fromkeys(inner, self._scopes[block]))
        return self._scopes[block]

    def _sources(self, value: Value, scope: Region | None) -> Role | Sequence[Value]:
        """The value's role, or the values that its role depends on."""
        if value.type is not INDEX:
            return Role.NONE
        block, op = value.block, value.op
        assert block is not None
        if block.parent is scope or self._scope(block) is not scope:
            return Role.SYMBOL
        if op is None:
            return Role.DIMENSION if _is_induction_variable(value, block) else Role.NONE
        if isinstance(op, memref.DimOp):
            return _sources_of_size(op.source, op.index)
        return op.operands if op.effects is Effect.NONE or speculatable(op, self._speculatable) else Role.NONE


_ROLES: WeakKeyDictionary[SymbolTables, Roles] = WeakKeyDictionary()


def roles_during(verification: SymbolTables) -> Roles:
    """One cache for each run of the verifier."""
    if verification not in _ROLES:
        _ROLES[verification] = Roles()
    return _ROLES[verification]


def _is_induction_variable(argument: Value, block: Block) -> bool:
    owner = block.parent_op
    return (
        isinstance(owner, LoopLike) and isinstance(owner, AffineOp) and (owner.is_parallel or argument is block.args[0])
    )


def _sources_of_size(buffer: Value, dimension: Value) -> Role | Sequence[Value]:
    owner = None if buffer.block is None else buffer.block.parent_op
    if owner is not None and owner.is_affine_scope:
        return Role.SYMBOL
    for _ in range(_MAX_CASTS):
        if isinstance(buffer.op, memref.CastOp):
            buffer = buffer.op.source
    op, index = buffer.op, dimension.constant_int
    if not isinstance(op, memref.AllocOp | memref.ViewOp | memref.SubViewOp):
        return Role.NONE
    shape = buffer.type_as(MemRefType).shape
    if index is None or not 0 <= index < len(shape):
        return Role.NONE
    if shape[index] is not None:
        return Role.SYMBOL
    sizes = op.dynamic_sizes if isinstance(op, memref.AllocOp) else op.sizes
    return sizes[shape[:index].count(None) :][:1]
