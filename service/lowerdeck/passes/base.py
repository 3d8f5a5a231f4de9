"""What a pass is: a frozen dataclass whose fields are its options."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.block_accesses import BlockAccesses
from lowerdeck.codegen.devices import Assembler, CpuModule, DeviceModule
from lowerdeck.codegen.targets import Machine, host_machine
from lowerdeck.ir.diagnostics import CompileError, Diagnostic, Note
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import FunctionType
from lowerdeck.rewrite.walk import Patterns, Rewriter

T = TypeVar("T")

PASSES: dict[str, type[Pass]] = {}


class Convention(NamedTuple):
    """The calling convention of a lowered function."""

    index_width: int = 64
    bare_pointers: bool = False
    type: FunctionType | None = None  # just before it was lowered


@dataclass
class Context:
    """What passes share. `symbols` is made afresh for each pass, which keeps it current while it runs."""

    max_constant_elements: int = 1 << 24
    symbols: SymbolTables = field(default_factory=SymbolTables)
    conventions: dict[Operation, Convention] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)
    gpu_arch: str = "sm_80"
    machine: Machine = field(default_factory=lambda: host_machine(2))
    math: str = "auto"  # as `target.math`
    offloads: bool = False  # `auto` makes GPU kernels of work on tensors
    has_checks: bool = False
    entry: str | None = None  # the function that the request runs
    has_tiny_arguments: bool = False  # so that its arrays of dynamic size are likely to be tiny too
    pointer_width: int | None = None  # of the host, if the request is for a known one
    default_index_width: int = 64  # for `auto`, where nothing has settled it
    assemble: Assembler | None = None
    device_modules: list[DeviceModule] = field(default_factory=list)
    cpu_modules: list[CpuModule] = field(default_factory=list)
    trace_step: Callable[[str], None] | None = None  # shows the module in the trace, from inside a pass
    block_accesses: dict[tuple[str, str], BlockAccesses] = field(default_factory=dict)  # by module and kernel
    ran: list[Pass] = field(default_factory=list)

    def has_run(self, kind: type[Pass]) -> bool:
        return any(type(action) is kind for action in self.ran)

    def warn(self, code: str, message: str, loc: Location | None = None, hint: str | None = None) -> None:
        self.warnings.append(Diagnostic(code, message, loc, hint, severity="warning"))

    def remark(self, code: str, message: str, loc: Location, notes: Sequence[Note] = ()) -> None:
        """What a transform did, or why it did not. Users ask for these with `emit`."""
        self.remarks.append(Diagnostic(code, message, loc, notes=notes, severity="remark"))


def option(*, default: T, help: str, choices: tuple[str, ...] = (), name: str = "") -> T:
    """A bool, int, str or tuple[str, ...] option. Its name is the field's with dashes, unless one is given."""
    return field(default=default, metadata={"help": help, "choices": choices, "name": name})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(option,))
class Pass:
    """Declaring a subclass with a name registers it. The first line of its docstring is its summary."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    name: ClassVar[str]
    anchor: ClassVar[str | None] = None  # the op that it must run on; the pass nests itself to reach such ops
    needs_symbol_table: ClassVar[bool] = False  # it cannot run on one function alone
    ignored_options: ClassVar[tuple[str, ...]] = ()  # upstream's options that change nothing here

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
        """The ops that the pass eliminates."""
        return ()

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        """This pass, with the options that the IR calls for, or None if it is not needed. `auto` and the hints call it.

        By default it is needed if there is an op that it lowers. Override this to go by `survey.types`, or by
        `context.has_run`. It is called for every request, so it should not walk the module.
        """
        return None if self._lowered.isdisjoint(survey.classes) else self

    @cached_property
    def _lowered(self) -> frozenset[type[Operation]]:
        return frozenset(self.lowers())


def integers(action: Pass, key: str, items: Sequence[str], *, least: int) -> list[int]:
    """The numbers of a list option."""
    for item in items:
        if not re.fullmatch(r"-?[0-9]{1,18}", item) or int(item) < least:
            message = f"option '{key}' of {action.name} must list integers of at least {least}, not '{item[:100]}'"
            raise CompileError("invalid_option", message)
    return list(map(int, items))


class PatternPass(Pass):
    """A pass that is one table of patterns which keep the types as they are."""

    patterns: ClassVar[Patterns[Rewriter]]
    backwards: ClassVar[bool] = False

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply(self.patterns, backwards=self.backwards)

    def lowers(self) -> Collection[type[Operation]]:
        return self.patterns.keys()
