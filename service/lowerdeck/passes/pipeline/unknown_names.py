"""The errors for a pass or an option that does not exist here: it may be a typo, or one that only upstream has."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from importlib.resources import files

from lowerdeck.ir.diagnostics import CompileError, nearest

_LISTED = "GET /v1/passes lists those that are here"
_PASS_CUTOFF, _OPTION_CUTOFF = 0.8, 0.7  # names share long parts, as in convert-...-to-llvm
_TOOL_FLAGS = ("o", "split-input-file", "verify-diagnostics", "emit-bytecode", "debug", "debug-only")


@cache
def upstream_passes() -> dict[str, list[str]]:
    """The passes and pipelines of mlir-opt 22, each with its options."""
    lines = files(__package__).joinpath("upstream_passes.txt").read_text().splitlines()
    return {name: options for name, *options in map(str.split, lines)}


def unknown_pass(name: str, offered: Collection[str]) -> CompileError:
    message = f"there is no pass '{name[:100]}'"
    if name in upstream_passes():
        message = f"'{name}' is a pass of upstream MLIR that Lowerdeck does not offer"
        hint = f"leave it out, or run it with mlir-opt first; {_LISTED}"
    elif name in _TOOL_FLAGS or name.startswith("mlir-"):
        message = f"'{name[:100]}' is not a pass, and not a flag of mlir-opt that Lowerdeck takes"
        hint = "leave it out" + "; emit 'trace' shows the IR after each pass" * name.startswith("mlir-print-ir")
    elif (meant := _pass_meant(name.lower().replace("_", "-"), offered)) is None:
        hint = _LISTED
    elif meant in offered:
        hint = f"did you mean '{meant}'?"
    else:
        hint = f"upstream MLIR has '{meant}', which Lowerdeck does not offer; {_LISTED}"
    return CompileError("unknown_pass", message, hint=hint)


def _pass_meant(name: str, offered: Collection[str]) -> str | None:
    abbreviated = [each for each in offered if f"-{name}-" in f"-{each}-"]
    if len(abbreviated) == 1 and "-" in name:
        return abbreviated[0]
    meant = nearest(name, {*offered, *upstream_passes()}, _PASS_CUTOFF)
    if meant is None:  # in a short name, two swapped letters already fall below the cutoff
        return next((each for each in offered if sorted(each) == sorted(name)), None)
    # Each differing word must itself be similar: convert-toy-to-llvm is not a typo of convert-ub-to-llvm.
    written, known = set(name.split("-")), set(meant.split("-"))
    odd, lacking = "".join(sorted(written - known)), "".join(sorted(known - written))
    return meant if not odd or nearest(odd, [lacking], 0.5) else None


def unknown_option(name: str, key: str, offered: Collection[str], ignored: Collection[str]) -> CompileError:
    listed = f"its options are {', '.join(offered)}" if offered else "it takes no options"
    if key in upstream_passes().get(name, ()):
        message = f"upstream's option '{key}' of {name} is one that Lowerdeck does not offer"
        return CompileError("unknown_option", message, hint=f"leave it out; here {listed}")
    meant = nearest(key, [*offered, *ignored], _OPTION_CUTOFF)
    hint = f"did you mean '{meant}'?" if meant else listed
    return CompileError("unknown_option", f"{name} has no option '{key[:100]}'", hint=hint)
