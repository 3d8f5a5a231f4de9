"""Prints MLIR. Every method returns text, so an op's custom form is one f-string."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from lowerdeck.ir.affine import AffineMap, IntegerSet
from lowerdeck.ir.attributes import DenseArrayAttr, quote, spell_dictionary
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import I32, FunctionType, spell_types
from lowerdeck.syntax.naming import Naming
from lowerdeck.syntax.op import SEGMENTS_KEY, Op, UnregisteredOp
from lowerdeck.syntax.resources import spell_resources


@dataclass(frozen=True)
class PrintOptions:
    generic: bool = False
    debug_info: bool = False
    local_scope: bool = False  # no aliases for maps and sets
    written_names: bool = False  # only for a module that no pass has touched: a pass may copy a name, or move it


def print_module(module: Operation, options: PrintOptions | None = None) -> str:
    printer = Printer(module, options or PrintOptions())
    body = printer.operation(module)
    aliases = [f"{alias} = {attr}\n" for attr, alias in printer.aliases.items()]
    return "".join([*aliases, body, "\n", spell_resources(module) if "dense_resource<" in body else ""])


class Printer:
    def __init__(self, module: Operation, options: PrintOptions) -> None:
        self.options = options
        self.aliases: dict[Attribute, str] = {}
        self.indent = ""
        self._alias_counts = {"#map": 0, "#set": 0}
        self._names = Naming(module, generic=options.generic, keep_written=options.written_names).names
        self._labels: dict[Block, str] = {}
        self._default_dialect = "builtin"

    def name(self, value: Value) -> str:
        return self._names.get(value, "%<<undefined>>")  # a trace may show what a faulty pass left

    def share_names(self, values: Sequence[Value], models: Sequence[Value]) -> None:
        """Gives the same names to the arguments of two regions, which the op's syntax names once."""
        self._names.update(zip(values, map(self.name, models), strict=True))

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join([self.name(value) for value in values])

    def typed(self, values: Sequence[Value]) -> str:
        """`%a, %b : i32, f32`"""
        return f"{self.names(values)} : {spell_types(value.type for value in values)}"

    def arguments(self, values: Iterable[Value]) -> str:
        """`%a: i32, %b: f32`"""
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def assignments(self, names: Sequence[Value], values: Sequence[Value]) -> str:
        """`(%a = %x, %b = %y)`"""
        return f"({', '.join(f'{self.name(a)} = {self.name(b)}' for a, b in zip(names, values, strict=True))})"

    def successor(self, block: Block, operands: Sequence[Value] = ()) -> str:
        return f"{self._labels[block]}({self.typed(operands)})" if operands else self._labels[block]

    def attribute(self, attr: Attribute) -> str:
        if not isinstance(attr, AffineMap | IntegerSet) or self.options.local_scope:
            return attr.text
        if attr not in self.aliases:
            stem = "#map" if isinstance(attr, AffineMap) else "#set"
            self.aliases[attr] = f"{stem}{self._alias_counts[stem] or ''}"
            self._alias_counts[stem] += 1
        return self.aliases[attr]

    def attr_dict(self, op: Operation, elide: Collection[str] = (), *, keyword: bool = False) -> str:
        """With a space ahead of it; empty if no attribute is left to show."""
        entries = sorted(entry for entry in op.attrs.items() if entry[0] not in elide)
        if not entries:
            return ""
        return f"{' attributes' * keyword} {spell_dictionary(entries, self.attribute)}"

    def region(self, region: Region, *, arguments: bool = True, elide_terminator: bool = False) -> str:
        """`arguments`: show the entry block's. `elide_terminator`: leave it out if it says nothing."""
        blocks = region.blocks
        self._labels.update((block, f"^bb{i}") for i, block in enumerate(blocks))
        outer = self.indent
        self.indent += "  "
        lines = ["{"]
        for block in blocks:
            ops = block.ops
            if block.prev is not None or (arguments and (block.args or (not ops and self.options.generic))):
                lines.append(f"{outer}{self._labels[block]}{f'({self.arguments(block.args)})' if block.args else ''}:")
            if elide_terminator and ops and not (ops[-1].operands or ops[-1].attrs):
                ops.pop()
            lines += [self.indent + self.operation(op) for op in ops]
        self.indent = outer
        lines.append(outer + "}")
        return "\n".join(lines)

    def operation(self, op: Operation) -> str:
        assert isinstance(op, Op)
        results = f"{self._result_names(op.results)} = " if op.results else ""
        if self.options.generic or not op.has_custom_form:
            text = self.generic(op)
        else:
            dialect, _, mnemonic = op.name.partition(".")
            name = mnemonic if dialect == self._default_dialect and "." not in mnemonic else op.name
            outer, self._default_dialect = self._default_dialect, op.default_dialect
            text = name + op.print(self)
            self._default_dialect = outer
        if self.options.debug_info and op.loc.annotation is not None:
            text += f" {op.loc.annotation}"
        return results + text

    def _result_names(self, results: Sequence[Value]) -> str:
        """`%a`, `%a:2` or `%a, %b`"""
        if len(results) == 1:
            return self.name(results[0])
        groups = Counter(self.name(result).partition("#")[0] for result in results)
        return ", ".join(name if size == 1 else f"{name}:{size}" for name, size in groups.items())

    def generic(self, op: Operation) -> str:
        text = f"{quote(op.full_name)}({self.names(op.operands)})"
        if op.successors:
            text += f"[{', '.join(self.successor(block) for block in op.successors)}]"
        inherent: Collection[str] = op.signature.attrs
        properties = {key: attr for key, attr in op.attrs.items() if key in inherent}
        if op.segments:
            properties[SEGMENTS_KEY] = DenseArrayAttr(I32, op.segments)
        if properties:
            text += f" <{spell_dictionary(sorted(properties.items()), self.attribute)}>"
        if isinstance(op, UnregisteredOp):
            inherent = (op.NAME_KEY, op.PROPERTIES_KEY)
            text += f" <{op.attrs[op.PROPERTIES_KEY]}>" if op.PROPERTIES_KEY in op.attrs else ""
        if op.regions:
            outer, self._default_dialect = self._default_dialect, ""
            text += f" ({', '.join(self.region(region) for region in op.regions)})"
            self._default_dialect = outer
        return f"{text}{self.attr_dict(op, inherent)} : {FunctionType(op.operand_types, op.result_types)}"
