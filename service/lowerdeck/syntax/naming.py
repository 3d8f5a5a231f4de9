"""Names values for printing, as upstream MLIR does, since CHECK lines rely on `%c42_i32`, `%alloc_0` and `%arg1`.

A region's own values are named before those of the regions in it, and sibling regions start from the same counters.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.syntax.op import Op

_NOT_IN_A_NAME = re.compile(r"[^\w$.-]|^(?=\d)", re.ASCII)


class Naming:
    def __init__(self, root: Operation, *, generic: bool, keep_written: bool) -> None:
        """In the `generic` form, no op suggests a name, and no number is used twice."""
        self.names: dict[Value, str] = {}
        self._generic = generic
        self._next_value = self._next_argument = self._next_suffix = 0
        if keep_written:
            for op in root.walk():
                arguments = [arg for region in op.regions for block in region.blocks for arg in block.args]
                self.names.update((value, value.name) for value in (*op.results, *arguments) if value.name)
        # The names in scope, as a stack with quick lookup.
        self._taken = dict.fromkeys(name.partition("#")[0] for name in self.names.values())
        self._name_results(root)
        self._name_regions([(root, region) for region in root.regions])

    def _number(self) -> str:
        while (name := f"%{self._next_value}") in self._taken:
            self._next_value += 1
        self._next_value += 1
        return name

    def _name_regions(self, regions: Sequence[tuple[Operation, Region]]) -> None:
        counters, depth = (self._next_value, self._next_argument, self._next_suffix), len(self._taken)
        for owner, region in reversed(regions):
            nested = []
            for block in region.blocks:
                if block.prev is None:
                    self._name_arguments(owner, block.args)
                else:
                    self.names.update((arg, self._number()) for arg in block.args if arg not in self.names)
                for op in block.ops:
                    if op.results:
                        self._name_results(op)
                    if op.regions:
                        nested += [(op, inner) for inner in op.regions]
            self._name_regions(nested)
            if not self._generic:
                self._next_value, self._next_argument, self._next_suffix = counters
                while len(self._taken) > depth:
                    self._taken.popitem()

    def _name_arguments(self, owner: Operation, arguments: Sequence[Value]) -> None:
        assert isinstance(owner, Op)
        suggested = () if self._generic else owner.argument_names()
        for position, argument in enumerate(arguments):
            if argument in self.names:
                continue
            if position < len(suggested):
                self.names[argument] = self._unique(suggested[position])
            else:
                self.names[argument] = self._unique(f"arg{self._next_argument}")
                self._next_argument += 1

    def _name_results(self, op: Operation) -> None:
        assert isinstance(op, Op)
        results = op.results
        if all(result in self.names for result in results):
            return
        suggested = () if self._generic else op.result_names()
        if not suggested:
            self._name_group(results, self._number())
            return
        padded = [*suggested[: len(results)], *suggested[-1:] * (len(results) - len(suggested))]
        for name, group in groupby(zip(padded, results, strict=True), lambda pair: pair[0]):
            self._name_group([result for _, result in group], self._unique(name) if name else self._number())

    def _name_group(self, values: Sequence[Value], name: str) -> None:
        if len(values) == 1:
            self.names[values[0]] = name
        else:
            self.names.update((value, f"{name}#{index}") for index, value in enumerate(values))

    def _unique(self, suggestion: str) -> str:
        name = stem = f"%{_NOT_IN_A_NAME.sub(_escaped, suggestion)}"
        while name in self._taken:
            name = f"{stem}_{self._next_suffix}"
            self._next_suffix += 1
        self._taken[name] = None
        return name


def _escaped(match: re.Match[str]) -> str:
    """Starts with `_` at the head of a name, which would else be read as a number."""
    code = match[0].encode(errors="replace").hex().upper()
    return "_" if match[0] in ("", " ") else f"_{code}" if match.start() == 0 else code
