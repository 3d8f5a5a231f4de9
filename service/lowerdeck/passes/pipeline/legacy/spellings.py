"""Old options and anchors, and the passes that have since been split off from one that kept its name."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.passes.base import Pass
from lowerdeck.passes.conversion.to_llvm.func import ConvertFuncToLLVM

ANCHORS = {"func": "func.func", "builtin.func": "func.func", "module": "builtin.module", "spv.module": "spirv.module"}


class OldOption(NamedTuple):
    """`ahead` is the pass, if any, that replaces the option.

    It gets the value as option `key`, or else runs if true.
    """

    ahead: str = ""
    key: str = ""


_OPTIONS = {
    ("gpu-to-llvm", "gpu-binary-annotation"): OldOption("gpu-annotation-to-binary", "annotation"),
    ("convert-func-to-llvm", "emit-c-wrappers"): OldOption("llvm-request-c-wrappers"),
    ("convert-func-to-llvm", "data-layout"): OldOption(),
    ("convert-vector-to-llvm", "enable-index-optimizations"): OldOption(),
    ("convert-vector-to-scf", "lower-permutation-maps"): OldOption(),
    **{
        ("one-shot-bufferize", key): OldOption()
        for key in ("allow-return-allocs", "allow-return-memref", "create-deallocs", "always-aliasing-with-dest")
    },
}


def old_option(name: str, key: str) -> OldOption | None:
    return OldOption() if key == "use-opaque-pointers" else _OPTIONS.get((name, key))


def handed_on(action: Pass) -> str:
    """The passes that were split off from this one, which an old pipeline expects it to include."""
    if isinstance(action, ConvertFuncToLLVM):
        return f"convert-to-llvm{{index-bitwidth={action.index_bitwidth} filter-dialects=arith,cf}}"
    return ""
