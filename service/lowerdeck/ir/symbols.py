"""Symbols: ops that are found by name."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr
from lowerdeck.ir.diagnostics import CompileError, Note, nearest
from lowerdeck.ir.operation import Operation, OpT


def symbol_name(op: Operation) -> str | None:
    name = op.attrs.get("sym_name")
    return name.value if isinstance(name, StringAttr) else None


def visibility(op: Operation) -> str:
    written = op.attrs.get("sym_visibility")
    return written.value if isinstance(written, StringAttr) else "public"


def symbol_references(op: Operation) -> Iterator[SymbolRefAttr]:
    """Those in the op's own attributes, however deep."""
    pending = list(op.attrs.values())
    while pending:
        attr = pending.pop()
        if isinstance(attr, SymbolRefAttr):
            yield attr
        elif isinstance(attr, ArrayAttr):
            pending += attr.items
        elif isinstance(attr, DictionaryAttr):
            pending += attr.mapping.values()


def nearest_table(op: Operation) -> Operation:
    """The symbol table in which the names that `op` uses are looked up."""
    return next((ancestor for ancestor in op.ancestors() if ancestor.is_symbol_table), op)


class SymbolTable:
    """The symbols directly inside one op. Edit through it to keep it current."""

    def __init__(self, owner: Operation) -> None:
        self.block = owner.regions[0].entry
        self.symbols: dict[str, Operation] = {}
        self._suffixes: dict[str, int] = {}
        for op in self.block.ops:
            name = symbol_name(op)
            if name is not None and (first := self.symbols.setdefault(name, op)) is not op:
                notes = [Note("the first definition is here", first.loc)]
                raise CompileError("redefinition", f"{SymbolRefAttr(name)} is defined twice", op.loc, notes=notes)

    def get(self, name: str) -> Operation | None:
        return self.symbols.get(name)

    def unused_name(self, stem: str) -> str:
        name = stem
        while name in self.symbols:
            self._suffixes[stem] = suffix = self._suffixes.get(stem, -1) + 1
            name = f"{stem}_{suffix}"
        return name

    def add(self, op: OpT) -> OpT:
        """Adds a symbol, replacing any of the same name. A detached op is inserted at the start of the block."""
        name = symbol_name(op)
        assert name is not None
        if op.parent is None:
            self.block.insert(op, self.block.first)
        self.symbols[name] = op
        return op


class SymbolTables:
    """Builds each table on first use."""

    def __init__(self) -> None:
        self._tables: dict[Operation, SymbolTable] = {}

    def of(self, owner: Operation) -> SymbolTable:
        if owner not in self._tables:
            self._tables[owner] = SymbolTable(owner)
        return self._tables[owner]

    def around(self, user: Operation) -> SymbolTable:
        return self.of(nearest_table(user))

    def lookup(self, user: Operation, reference: SymbolRefAttr | str) -> Operation | None:
        if isinstance(reference, str):
            return self.around(user).get(reference)
        found = self.around(user).get(reference.root)
        for name in reference.nested:
            found = self.of(found).get(name) if found is not None and found.is_symbol_table else None
        return found

    def require(self, user: Operation, reference: SymbolRefAttr | str, kind: type[OpT], noun: str = "") -> OpT:
        """The symbol, or an error at `user` if it is missing or not a `kind`."""
        found = self.lookup(user, reference)
        if isinstance(found, kind):
            return found
        if isinstance(reference, str):
            reference = SymbolRefAttr(reference)
        if found is not None:
            message = f"needs {noun or f'a {kind.name}'}, but {reference} is a {found.full_name}"
            raise user.error(message, notes=[Note("it is defined here", found.loc)])
        similar = None if reference.nested else nearest(reference.root, self.around(user).symbols)
        hint = f"did you mean {SymbolRefAttr(similar)}?" if similar else f"define or declare {reference} in this module"
        raise user.error(f"refers to {reference}, which is not defined", code="undefined_symbol", hint=hint)
