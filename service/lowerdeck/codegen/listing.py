"""LLVM IR as lines of text, each of which knows its place in the submitted text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

from lowerdeck.codegen import native
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.location import Location
from lowerdeck.ir.marks import Mark, has_mark

_SYMBOL = re.compile(r'@(?:llvm\.[a-z_]+|[\w$.]+|"[^"]*")')
_MAX_COLUMN = 2**16 - 1
_DEBUG_HEADER = """
!llvm.dbg.cu = !{{!{unit}}}
!llvm.module.flags = !{{!{flag}}}
!{unit} = distinct !DICompileUnit(language: DW_LANG_C, file: !{file}, isOptimized: true, emissionKind: {kind})
!{file} = !DIFile(filename: "input.mlir", directory: "")
!{flag} = !{{i32 2, !"Debug Info Version", i32 3}}"""


class GlobalData(NamedTuple):
    """A large global, whose bytes are spelled only if the whole text is asked for."""

    name: str
    is_constant: bool
    alignment: int
    contents: bytes
    head: str
    """Its definition, up to the initializer."""

    @property
    def definition(self) -> str:
        return f"{self.head} {spell_bytes(self.contents)}, align {self.alignment}"


def spell_bytes(contents: bytes) -> str:
    """An initializer of `[N x i8]`, for N above 0. Escaping every byte takes one call."""
    escaped = contents.hex("\\")
    return f'c"\\{escaped}"'


@dataclass
class Listing:
    """An instruction is one line that starts with a space. In `lines`, a global of `data` is only declared."""

    lines: list[str] = field(default_factory=list)
    locations: list[Location | None] = field(default_factory=list)
    externals: dict[str, Location] = field(default_factory=dict)
    """Each symbol that is used and not defined, with its first use."""
    data: dict[str, GlobalData] = field(default_factory=dict)
    """By the line that declares it."""

    def add(self, line: str, loc: Location | None = None) -> None:
        self.lines.append(line)
        self.locations.append(loc)

    def extend(self, other: Listing) -> None:
        self.lines += other.lines
        self.locations += other.locations
        self.data.update(other.data)

    def _whole_lines(self) -> list[str]:
        data = self.data
        return [data[line].definition if line in data else line for line in self.lines] if data else self.lines

    @cached_property
    def text(self) -> str:
        """The whole module."""
        return "\n".join([*self._whole_lines(), ""])

    def line_map(self) -> list[int | None]:
        return [None if loc is None else loc.position.line for loc in self.locations]

    def location_of(self, symbol: str | None) -> Location | None:
        """Of a function's definition, given its name as LLVM spells it."""
        pairs = zip(self.lines, self.locations, strict=True)
        return next((loc for line, loc in pairs if line.startswith("define ") and f" {symbol}(" in line), None)

    def verify(self) -> None:
        """Run LLVM's verifier, which has no need of the bytes of `data`."""
        try:
            native.verify("\n".join(self.lines) if self.data else self.text)
        except native.InvalidLLVMIR as error:
            message = f"LLVM rejects the translation: {error.message[:1000]}"
            raise CompileError("invalid_llvm_ir", message, self._blame(error)) from None

    def _blame(self, error: native.InvalidLLVMIR) -> Location | None:
        if error.line is not None:
            return self.locations[min(error.line, len(self.lines)) - 1]
        # The verifier gives no line, but quotes what it objects to.
        quoted = [line.strip() for line in error.message.splitlines()[1:2]]
        for needle in (*quoted, *_SYMBOL.findall(error.message)[:1]):
            for line, loc in zip(self.lines, self.locations, strict=True):
                if loc is not None and needle and needle in line:
                    return loc
        return None

    def with_line_table(self, *, imports_data: bool = False, directives_only: bool = False) -> str:
        """The text with debug locations, by which a fault at run time finds its line.

        With `imports_data` the globals of `data` are only declared, and the loader must supply them. With
        `directives_only` the assembly has `.loc` directives and no DWARF sections. The rows of a function that is
        marked as shared have a discriminator.
        """
        nodes = count(sum(line.startswith("!") for line in self.lines))
        unit, file, flag, scope = islice(nodes, 4)
        kind = "DebugDirectivesOnly" if directives_only else "LineTablesOnly"
        lines, scopes = [], [_DEBUG_HEADER.format(unit=unit, file=file, flag=flag, kind=kind)]
        positions: dict[Location, tuple[int, int]] = {}
        for line, loc in zip(self.lines if imports_data else self._whole_lines(), self.locations, strict=True):
            if loc is None:
                lines.append(line)
                continue
            number, column = positions.get(loc) or positions.setdefault(loc, loc.position)
            if line.startswith("define "):
                scope = next(nodes)
                scopes.append(
                    f'!{scope} = distinct !DISubprogram(name: "f", file: !{file}, line: {number}, scopeLine: {number},'
                    f" type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition, unit: !{unit})"
                )
                line = f"{line[:-1]}!dbg !{scope} {{"
                if has_mark(loc, Mark.SHARED) and not directives_only:
                    function, scope = scope, next(nodes)
                    scopes.append(
                        f"!{scope} = !DILexicalBlockFile(scope: !{function}, file: !{file}, discriminator: 1)"
                    )
            elif line[0] == " ":
                place = f"line: {number}, column: {min(column, _MAX_COLUMN)}"
                line = f"{line}, !dbg !DILocation({place}, scope: !{scope})"
            lines.append(line)
        return "\n".join(lines + scopes) + "\n"
