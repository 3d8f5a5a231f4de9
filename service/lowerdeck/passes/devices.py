"""What the GPU passes and the runtime hand to each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from lowerdeck.codegen.listing import Listing
from lowerdeck.dialects import gpu
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation


class DeviceTarget(NamedTuple):
    kind: Literal["nvvm", "rocdl"]
    chip: str
    features: str = ""
    opt_level: int = 2


def kind_of_chip(chip: str) -> Literal["nvvm", "rocdl"]:
    return "rocdl" if chip.startswith("gfx") else "nvvm"


def kinds_of(module: Operation) -> set[str]:
    """The kinds of GPU that a gpu.module is tied to, by its targets or by what is in it."""
    kinds = {target.dialect for target in module.targets} if isinstance(module, gpu.ModuleOp) else set()
    for op in module.walk():
        kinds.update({op.dialect, *(key.partition(".")[0] for key in op.attrs)} & {"nvvm", "rocdl"})
    return kinds


class DeviceModule(NamedTuple):
    """A gpu.module that has become a gpu.binary. `op` is that module, detached, in the llvm and target dialects."""

    name: str
    op: Operation
    target: DeviceTarget
    code: str


# From a device module's LLVM IR to its PTX or GCN assembly. LLVM may abort on the way, so the sandbox does this.
Assembler = Callable[[Listing, DeviceTarget, Location], str]
