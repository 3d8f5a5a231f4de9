"""What a pass is: a frozen dataclass whose fields are its options."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from lowerdeck.codegen.devices import Assembler, CpuModule, DeviceModule
from lowerdeck.ir.diagnostics import Diagnostic
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.rewrite.walk import Patterns, Rewriter

T = TypeVar("T")

PASSES: dict[str, type[Pass]] = {}


class Convention(NamedTuple):
    """How a lowered function takes and gives its values."""

    index_width: int = 64
    bare_pointers: bool = False


@dataclass
class Context:
    """What passes share. `symbols` is made afresh for each pass, which keeps it current while it runs."""

    max_constant_elements: int = 1 << 24
    symbols: SymbolTables = field(default_factory=SymbolTables)
    conventions: dict[Operation, Convention] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    gpu_arch: str = "sm_80"
    pointer_width: int | None = None  # of the host, if the request is for a known one
    assemble: Assembler | None = None
    device_modules: list[DeviceModule] = field(default_factory=list)
    cpu_modules: list[CpuModule] = field(default_factory=list)

    def warn(self, code: str, message: str, loc: Location | None = None, hint: str | None = None) -> None:
        self.warnings.append(Diagnostic(code, message, loc, hint, severity="warning"))


def option(*, default: T, help: str, choices: tuple[str, ...] = ()) -> T:
    """A bool, int, str or tuple[str, ...] option. Its name is the field's, with dashes."""
    return field(default=default, metadata={"help": help, "choices": choices})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(option,))
class Pass:
    """Declaring a subclass with a name registers it. The first line of its docstring is its summary."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    name: ClassVar[str]
    anchor: ClassVar[str | None] = None  # the op that it must run on; it nests by itself to reach those
    needs_symbol_table: ClassVar[bool] = False  # it cannot run on one function alone
    ignored_options: ClassVar[tuple[str, ...]] = ()  # upstream's options that change nothing here
    introduces: ClassVar[tuple[str, ...]] = ()  # the ops, or whole dialects, that it may create

    def __init_subclass__(cls, name: str = "") -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        if name:
            cls.name = name
            PASSES[name] = cls

    def run(self, root: Operation, context: Context) -> None:
        """`root` is the module, or the op that the pipeline nests this pass on."""

    def expansion(self) -> str | None:
        """For a name that stands for several passes: those passes, as a textual pipeline."""
        return None

    def lowers(self) -> Collection[type[Operation]]:
        """The ops that it gets rid of. The planner and the hints are worked out from this."""
        return ()

    def planned_for(self, module: Operation, present: set[type[Operation]]) -> Pass | None:
        """This pass, with the options that the module calls for, if it is needed. `present` is what it will meet."""
        return None if present.isdisjoint(self.lowers()) else self


class PatternPass(Pass):
    """A pass that is one table of patterns which keep the types as they are."""

    patterns: ClassVar[Patterns[Rewriter]]
    backwards: ClassVar[bool] = False

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply(self.patterns, backwards=self.backwards)

    def lowers(self) -> Collection[type[Operation]]:
        return self.patterns.keys()
