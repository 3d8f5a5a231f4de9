"""Compiled GPU modules, as the passes produce them and the runtime consumes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from lowerdeck.codegen.launches import Kernel
from lowerdeck.codegen.listing import Listing
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation


class DeviceTarget(NamedTuple):
    kind: Literal["nvvm", "rocdl"]
    chip: str
    features: str = ""
    opt_level: int = 2


class DeviceModule(NamedTuple):
    """A gpu.module that has become a gpu.binary. `op` is that module, detached, in the llvm and target dialects."""

    name: str
    op: Operation
    target: DeviceTarget
    code: str


class CpuModule(NamedTuple):
    """The host code that convert-gpu-to-cpu generated for `source`. `op` is a module in the llvm dialect."""

    source: DeviceModule
    op: Operation
    kernels: Sequence[Kernel]


# Compiles a device module's LLVM IR to PTX or GCN assembly. LLVM may abort, so this runs in the sandbox.
Assembler = Callable[[Listing, DeviceTarget, Location], str]
