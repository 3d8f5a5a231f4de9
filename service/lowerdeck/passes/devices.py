"""Which kind of GPU a chip or a module is for."""

from __future__ import annotations

from typing import Literal

from lowerdeck.dialects import gpu
from lowerdeck.ir.operation import Operation


def kind_of_chip(chip: str) -> Literal["nvvm", "rocdl"]:
    return "rocdl" if chip.startswith("gfx") else "nvvm"


def kinds_of(module: Operation) -> set[str]:
    """The kinds of GPU that a gpu.module requires, judging by its targets, ops and attributes."""
    kinds = {target.dialect for target in module.targets} if isinstance(module, gpu.ModuleOp) else set()
    for op in module.walk():
        kinds.update({op.dialect, *(key.partition(".")[0] for key in op.attrs)} & {"nvvm", "rocdl"})
    return kinds
