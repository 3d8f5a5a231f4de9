"""`target.features`: LLVM's feature strings, as in "+avx2,-fma".

LLVM ignores a feature that it does not know, and llvmlite cannot list them, so features.txt does.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import llvmlite.binding as llvm

from lowerdeck.ir.diagnostics import CompileError, did_you_mean

# Without these, floats would not be passed as the C library expects them.
_OF_THE_ABI = {"x86_64": ("sse", "sse2", "x87"), "aarch64": ("fp-armv8",)}


@cache
def known_features(architecture: str) -> tuple[str, ...]:
    """The file has a paragraph for each architecture, whose first line names it."""
    for paragraph in files(__package__).joinpath("features.txt").read_text("ascii").split("\n\n"):
        heading, _, names = paragraph.partition(":")
        if architecture in heading.split():
            return tuple(names.split())
    return ()


def checked_features(written: str, architecture: str) -> str:
    """The same string without blanks."""
    known, items = known_features(architecture), [item.strip() for item in written.split(",") if item.strip()]
    for item in items:
        name = item[1:] if item[0] in "+-" else item
        if name not in known:
            hint = did_you_mean(name, known) or f"the known ones are {', '.join(known)}"
            raise CompileError("unknown_target", f"unknown feature '{name[:100]}' for {architecture}", hint=hint)
        if name == item:
            hint = f"write '+{name}' to turn it on, or '-{name}' to turn it off"
            raise CompileError("unknown_target", f"the feature '{name}' in target.features has no sign", hint=hint)
        if item[0] == "-" and name in _OF_THE_ABI.get(architecture, ()):
            message = f"the feature '{name}' cannot be turned off: the calling convention of {architecture} needs it"
            raise CompileError("unknown_target", message)
    return ",".join(items)


def require_on_host(features: str) -> None:
    """For a run. Of several mentions of a feature, the last counts."""
    wanted = {item[1:]: item[0] == "+" for item in features.replace(" ", "").split(",") if item}
    present = llvm.get_host_cpu_features()
    # The host reports instruction sets. Other features only tune the code.
    if missing := [name for name, is_on in wanted.items() if is_on and not present.get(name, True)]:
        message = f"this server's processor, {llvm.get_host_cpu_name()}, lacks the feature '{missing[0]}'"
        hint = "leave it out of target.features to execute, or use emit 'assembly' or emit 'object' without a run"
        raise CompileError("foreign_target", message, hint=hint)
