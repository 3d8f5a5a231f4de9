"""Removes the symbols that nothing refers to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import DenseArrayAttr, OpaqueAttr, SymbolRefAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Interned
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables, nearest_table, symbol_name, visibility
from lowerdeck.passes.base import Context, Pass

_DISCARDABLE_LINKAGES = ("private", "internal")
_NAME = r'@(?:"[^"]*"|[\w$.-]+)'
_REFERENCE = re.compile(rf"{_NAME}(?:\s*::\s*{_NAME})*")


class EliminateDeadSymbols(Pass, name="symbol-dce"):
    """Removes the private functions, globals and modules that nothing visible refers to."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        remove_dead_symbols(root, context.symbols, lambda symbol: True)


def remove_dead_symbols(root: Operation, symbols: SymbolTables, may_remove: Callable[[Operation], bool]) -> None:
    def is_discardable(op: Operation) -> bool:
        return _is_hidden(op, root) and may_remove(op)

    reachability = _Reachability(symbols, is_discardable)
    reachability.mark_from(root)
    for table in reachability.tables:
        for name, symbol in list(symbols.of(table).symbols.items()):
            if symbol not in reachability.live and is_discardable(symbol):
                symbol.erase()
                del symbols.of(table).symbols[name]


def _is_hidden(op: Operation, root: Operation) -> bool:
    """Whether the op is a symbol that nothing outside `root` can refer to."""
    if not (op.is_symbol or op.is_symbol_table) or symbol_name(op) is None:
        return False
    if isinstance(op, llvm.FuncOp | llvm.GlobalOp) and op.linkage in _DISCARDABLE_LINKAGES and root.parent is None:
        return True
    return visibility(op) == "private" or (visibility(op) == "nested" and root.parent is None)


class _Reachability:
    def __init__(self, symbols: SymbolTables, is_discardable: Callable[[Operation], bool]) -> None:
        self.live: set[Operation] = set()
        self.tables: list[Operation] = []
        self._symbols = symbols
        self._is_discardable = is_discardable
        self._searched: set[tuple[Operation, Interned]] = set()

    def mark_from(self, root: Operation) -> None:
        pending = [(root, nearest_table(root))]  # each op with the table in which its references are looked up
        while pending:
            op, table = pending.pop()
            if op in self.live:
                continue
            self.live.add(op)
            for attr in op.attrs.values():
                if (table, attr) not in self._searched:
                    pending += self._referred_to(attr, table)
            if op.is_symbol_table:
                self.tables.append(op)
                pending += [target for attr in op.attrs.values() for target in self._referred_to(attr, op)]
                pending += [(inner, op) for inner in op.regions[0].entry.ops if not self._is_discardable(inner)]
            else:
                pending += [(inner, table) for region in op.regions for block in region.blocks for inner in block.ops]

    def _referred_to(self, attr: Interned, table: Operation) -> Iterator[tuple[Operation, Operation]]:
        """The symbols referred to: both `@a` and `@b` for `@a::@b`. Each sub-attribute is searched once per table."""
        pending: list[object] = [attr]
        while pending:
            part = pending.pop()
            if isinstance(part, tuple):
                pending += part
            elif isinstance(part, Interned) and (table, part) not in self._searched:
                self._searched.add((table, part))
                if isinstance(part, SymbolRefAttr):
                    yield from self._along(part, table)
                else:
                    pending += _parts(part)

    def _along(self, reference: SymbolRefAttr, table: Operation) -> Iterator[tuple[Operation, Operation]]:
        for name in (reference.root, *reference.nested):
            symbol = self._symbols.of(table).get(name) if table.is_symbol_table else None
            if symbol is None:
                return
            yield symbol, table
            table = symbol


def _parts(whole: Interned) -> list[object]:
    """The parts of an attribute or a type that may hold a symbol reference."""
    if isinstance(whole, DenseElementsAttr | DenseArrayAttr):
        return []
    if isinstance(whole, OpaqueAttr):
        paths = [
            [name[1:].strip('"') for name in re.findall(_NAME, path)] for path in _REFERENCE.findall(whole.written)
        ]
        return [SymbolRefAttr(root, tuple(nested)) for root, *nested in paths]
    return list(vars(whole).values())
