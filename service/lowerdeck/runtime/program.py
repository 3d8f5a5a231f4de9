"""The runtime's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from lowerdeck.codegen.launches import Kernel
    from lowerdeck.codegen.listing import GlobalData
    from lowerdeck.codegen.shared_lines import SharedLines
    from lowerdeck.ir.diagnostics import Diagnostic
    from lowerdeck.ir.interning import Type
    from lowerdeck.ir.location import Location
    from lowerdeck.ir.types import FunctionType
    from lowerdeck.runtime.lines import LineTable
    from lowerdeck_api.models import Execution, Status


@dataclass(frozen=True)
class Entry:
    """The function to call, with its types as the user wrote them and the convention that it was lowered with."""

    name: str
    loc: Location | None = None
    inputs: Sequence[Type] = ()
    outputs: Sequence[Type] = ()
    index_width: int = 64
    bare_pointers: bool = False
    lowered_type: FunctionType | None = None
    """Its type when it was converted to LLVM, which has a memref for each tensor. None if that is not known."""

    @property
    def takes_argv(self) -> bool:
        """Whether it has the parameters of C's `main`: argc, argv, and perhaps envp."""
        return [type.text for type in self.inputs] in (["i32", "!llvm.ptr"], ["i32", "!llvm.ptr", "!llvm.ptr"])


@dataclass(frozen=True)
class HostedModule:
    """A GPU module, compiled for the cpu device."""

    fingerprint: str
    llvm_ir: str
    kernels: Sequence[Kernel]


@dataclass(frozen=True)
class Program:
    """Verified LLVM IR. Its line table, if it has one, points into the submitted text."""

    llvm_ir: str
    entry: Entry
    externals: Mapping[str, Location] = field(default_factory=dict)
    """Each symbol that is used and not defined, with a place that uses it."""
    gpu_modules: Sequence[HostedModule] = ()
    data: Sequence[GlobalData] = ()
    """The globals that `llvm_ir` only declares, with their bytes."""
    shared_lines: SharedLines = field(default_factory=dict)
    other_entries: Sequence[Entry] = ()
    """Functions that a build should also make callable, as far as they can be."""


@dataclass(frozen=True)
class Build:
    """A program's machine code, as a child made it. Only children link it."""

    entries: Sequence[str]
    recipe: Mapping[str, object]
    code: bytearray
    line_table: bytearray
    checker: bytearray
    warnings: list[Diagnostic]


class Linkable(Protocol):
    """A build in an image."""

    @property
    def name(self) -> str:
        """Unique to the image."""

    @property
    def descriptor(self) -> int: ...

    @property
    def is_threaded(self) -> bool:
        """Whether its child needs a thread pool."""

    def line_table(self) -> LineTable: ...


@dataclass(frozen=True)
class Generated:
    optimized_llvm_ir: str | None
    assembly: str | None
    codegen_ms: float


@dataclass(frozen=True)
class Outcome:
    status: Status
    execution: Execution | None = None
    """None when the program never started."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    codegen_ms: float = 0.0
    run_ms: float = 0.0
