"""The supported GPU targets, and NVIDIA's library of math functions."""

from __future__ import annotations

import re
from functools import cache
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

from lowerdeck.codegen.targets import Machine, layout_of
from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.ir.location import Location

TRIPLES = {"nvvm": "nvptx64-nvidia-cuda", "rocdl": "amdgcn-amd-amdhsa"}
FORMATS = {"nvvm": "ptx", "rocdl": "gcn"}
LIBDEVICE_PREFIX = "__nv_"

# LLVM ignores a chip that it does not know, and llvmlite cannot list them.
_UP_TO_PTX_8 = """
    sm_30 sm_32 sm_35 sm_37 sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72 sm_75 sm_80 sm_86 sm_87 sm_89 sm_90 sm_90a
"""
_CHIP_NAMES = {
    "nvvm": f"""{_UP_TO_PTX_8}
        sm_88 sm_100 sm_100a sm_100f sm_101 sm_101a sm_101f sm_103 sm_103a sm_103f sm_110 sm_110a sm_110f sm_120
        sm_120a sm_120f sm_121 sm_121a sm_121f
    """,
    "rocdl": """
        gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 gfx802 gfx803 gfx805 gfx810 gfx900 gfx902 gfx904 gfx906 gfx908
        gfx909 gfx90a gfx90c gfx942 gfx950 gfx1010 gfx1011 gfx1012 gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034
        gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201 gfx1250 gfx1251
    """,
}
CHIPS = {kind: tuple(names.split()) for kind, names in _CHIP_NAMES.items()}

_FEATURE = re.compile(r"[+-][a-z0-9][\w.-]*", re.ASCII)


def gpu_machine(kind: str, chip: str, features: str, opt_level: int, loc: Location | None = None) -> Machine:
    if chip not in CHIPS[kind]:
        message = f"unknown chip '{chip}' for {kind}; the known ones are {', '.join(CHIPS[kind])}"
        other = next((other for other, chips in CHIPS.items() if chip in chips), None)
        hint = f"it is a chip for {other}-attach-target" if other else did_you_mean(chip, CHIPS[kind])
        raise CompileError("unknown_target", message, loc, hint=hint)
    listed = [feature.strip() for feature in features.split(",") if feature.strip()]
    if not all(map(_FEATURE.fullmatch, listed)):
        hint = "give each with its sign, such as '+ptx80' or '+wavefrontsize64,-xnack'"
        raise CompileError("unknown_target", f"'{features}' is not a list of target features", loc, hint=hint)
    if not 0 <= opt_level <= 3:
        raise CompileError("unknown_target", f"the optimisation level {opt_level} is not between 0 and 3", loc)
    # By default LLVM takes the oldest PTX that the chip allows, which may have no stacksave and no dynamic alloca.
    if chip in _UP_TO_PTX_8.split() and "+ptx" not in features:
        listed.append("+ptx80")
    return Machine(TRIPLES[kind], chip, ",".join(listed), "", opt_level)


@cache
def libdevice() -> bytes | None:
    """libdevice's bitcode, or None if the `cuda` extra is not installed."""
    try:
        files = metadata.files("nvidia-nvvm") or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).read_bytes() for file in files if file.match("libdevice*.bc")), None)


def link_libdevice(module: llvm.ModuleRef, bitcode: bytes) -> None:
    """Link only the functions that the module uses: compiling them all takes 20 times as long."""
    own = {function.name for function in module.functions if not function.is_declaration}
    library = llvm.parse_bitcode(bitcode)
    library.triple, library.data_layout = module.triple, layout_of(module.triple).data_layout
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = llvm.Linkage.linkonce_odr
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in own:
            function.linkage = llvm.Linkage.internal
