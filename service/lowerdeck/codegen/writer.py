"""The state of a translation: the names of symbols and values, and the lines so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lowerdeck.codegen.listing import Listing
from lowerdeck.codegen.metadata import Metadata
from lowerdeck.codegen.spelling import Constants, TypeNames, spell_symbol
from lowerdeck.dialects.llvm.symbols import GlobalValue
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.symbols import SymbolTables

STRUCTOR = "{ i32, ptr, ptr }"
_LONGEST_INLINED = 200  # characters; a longer constant is written once, not at each use


class Writer:
    def __init__(self, loc: Location, max_constant_elements: int) -> None:
        self.loc = loc
        self.listing = Listing()
        self.types = TypeNames()
        self.constants = Constants(self.types, self.symbol, lambda: self.loc, max_constant_elements)
        self.is_little_endian = True
        self.has_aliases = False
        self.linked: dict[str, GlobalValue] = {}
        """What each name in the output stands for."""
        self.scope: Mapping[str, str] = {}
        """The name in the output of each symbol of the module that is being written."""
        self.declarations: dict[str, str] = {}
        self.metadata = Metadata()
        self.structors: dict[str, list[str]] = {}
        self.symbols = SymbolTables()
        self._own_symbols: dict[tuple[Operation, str], str] = {}
        self._own_names: set[str] = set()
        self.names: dict[Value, str] = {}
        self.labels: dict[Block, str] = {}
        self.incoming: dict[Block, list[tuple[str, Sequence[Value]]]] = {}
        self.label = ""
        self._count = 0

    def start_function(self) -> None:
        self.names, self.labels, self.incoming, self._count = {}, {}, {}, 0

    def symbol(self, name: str) -> str:
        """Spells a reference to a symbol, and records it if it is external."""
        name = self.scope[name]
        if self.linked[name].is_declaration:
            self.listing.externals.setdefault(name, self.loc)
        return spell_symbol(name)

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> str:
        """Declares a function that the translation itself calls."""
        spelled = spell_symbol(name)
        if name not in self.linked and name not in self.declarations:
            self.declarations[name] = f"declare {result} {spelled}({', '.join(parameters)})"
        return spelled

    def own_symbol(self, owner: Operation, stem: str) -> str:
        """A unique name for a helper symbol of an op. Repeated calls return the same name."""
        if (owner, stem) not in self._own_symbols:
            name = stem.replace("\0", "")
            while name in self.linked or name in self._own_names:
                name += f".{len(self._own_names)}"
            self._own_names.add(name)
            self._own_symbols[owner, stem] = spell_symbol(name)
        return self._own_symbols[owner, stem]

    def add_structor(self, table: str, priority: int, function: str, key: str = "null") -> None:
        self.structors.setdefault(table, []).append(f"{STRUCTOR} {{ i32 {priority}, ptr {function}, ptr {key} }}")

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count - 1}"

    def typed(self, value: Value) -> str:
        return f"{self.types[value.type]} {self.names[value]}"

    def all_typed(self, values: Sequence[Value]) -> str:
        return ", ".join([f"{self.types[value.type]} {self.names[value]}" for value in values])

    def emit(self, instruction: str) -> None:
        self.listing.add(f"  {instruction}", self.loc)

    def compute(self, instruction: str) -> str:
        name = self.fresh()
        self.listing.add(f"  {name} = {instruction}", self.loc)
        return name

    def inline(self, result: Value, constant: str) -> None:
        is_long = len(constant) > _LONGEST_INLINED
        self.names[result] = self.compute(f"freeze {self.types[result.type]} {constant}") if is_long else constant

    def branch(self, op: Operation, spell: Callable[[list[str]], str]) -> None:
        """`spell` makes the instruction from a label for each successor.

        A phi tells its edges apart by their source, so a second edge to a block goes through a block of its own.
        """
        labels: list[str] = []
        detours, seen = [], set()
        for block, values in zip(op.successors, op.successor_operands(), strict=True):
            source, target = self.label, self.labels[block]
            if values and block in seen:
                source = f"{source}.{len(labels)}"
                detours.append((source, target))
                target = source
            seen.add(block)
            if values:
                self.incoming.setdefault(block, []).append((source, values))
            labels.append(f"label %{target}")
        self.emit(spell(labels))
        for source, target in detours:
            self.listing.add(f"{source}:")
            self.emit(f"br label %{target}")


# Gives the op's one instruction, or None once it has written the op by itself.
Instruction = Callable[[Any, Writer], str | None]
