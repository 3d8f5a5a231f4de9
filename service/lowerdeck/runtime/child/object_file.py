"""Makes a relocatable object that a C program can link.

The weights never enter LLVM. Each is compiled as a marker followed by zeros, and that span is cut from the object, for
the worker to fill. This needs no knowledge of ELF, Mach-O, COFF or WebAssembly.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from lowerdeck.codegen import native
from lowerdeck.codegen.exports.names import LIBRARY_NAMES
from lowerdeck.codegen.targets import Machine
from lowerdeck.runtime import symbols
from lowerdeck.runtime.child.portable import arithmetic
from lowerdeck.runtime.child.portable.builtins import ABORT, builtins

_LIBGCC_HELPER = re.compile(rb"__(?:[a-z]+(?:[sdt]i|[bhsdxt]f)[234]?|(?:atomic|sync)_[a-z_]+\d*)(?![a-z0-9_])")
_SHORT_FLOAT = re.compile(r"\b(?:half|bfloat)\b")
_NUMBER_BYTES = 8
_KEEP = '\n@llvm.compiler.used = appending global [{} x ptr] [{}], section "llvm.metadata"'


class Weight(NamedTuple):
    name: str
    is_constant: bool
    alignment: int
    size: int


class HollowObject(NamedTuple):
    code: bytes
    """The object without the weights."""
    gaps: list[tuple[int, int]]
    """Each offset in `code` at which a weight belongs, with that weight's number, in order."""
    missing: list[str]
    """The helpers of libgcc that it needs and does not hold."""


def build_object(
    llvm_ir: str, machine: Machine, exports: Mapping[str, str], weights: Sequence[Weight], index_width: int, seed: bytes
) -> HollowObject:
    """`exports` gives the final name of each symbol that stays visible. A marker is `seed` and a weight's number."""
    module = native.parse_for(machine, llvm_ir)
    for number, weight in enumerate(weights):
        module.get_global_variable(weight.name).name = f"lowerdeck.weight.{number}"
    _localize(module, exports)
    native.optimize(module, machine)
    # Linked only now, so that LLVM neither reads the placeholders nor acts on a built-in's declared type.
    _link_builtins(module, machine, index_width)
    markers = _link_placeholders(module, machine, weights, seed)

    helpers, linked = arithmetic.helpers(machine.triple), set[str]()
    # Only the back end knows which helpers it calls, so it runs again if it needs one. Short floats are the usual case.
    wanted = {arithmetic.short_floats(machine.triple)} if _SHORT_FLOAT.search(llvm_ir) else set()
    while True:
        for text in sorted(wanted):
            _link_helper(module, native.parse_for(machine, text))
        linked |= wanted
        code, gaps = _cut(native.emit_relocatable(module.clone(), machine), markers, weights)
        wanted = {text for name, text in helpers.items() if name.encode() in code} - linked
        if not wanted:
            called = {name.decode() for name in _LIBGCC_HELPER.findall(code)} - helpers.keys()
            return HollowObject(code, gaps, sorted(name for name in called if name not in llvm_ir))


def _localize(module: llvm.ModuleRef, exports: Mapping[str, str]) -> None:
    """Only the exports stay visible, and no definition stands in for a library's function of the same name."""
    contested = {*exports.values(), *LIBRARY_NAMES, *symbols.BUILT_IN, *symbols.IMPLICIT}
    defined = [value for value in (*module.functions, *module.global_variables) if not value.is_declaration]
    exported = [(value, exports[value.name]) for value in defined if value.name in exports]
    for value in defined:
        if value.name not in exports and not value.name.startswith("llvm."):
            if value.name in contested or value.name.startswith("_"):
                value.name = f"local.{value.name}"
            if value.linkage == llvm.Linkage.external:
                value.linkage = llvm.Linkage.internal
    for value, name in exported:
        value.name = name


def _link_builtins(module: llvm.ModuleRef, machine: Machine, index_width: int) -> None:
    declared = {function.name: function for function in module.functions if function.is_declaration}
    if "abort" in declared:
        declared["abort"].name = ABORT
    needed = {ABORT if name == "abort" else name for name in declared.keys() & symbols.BUILT_IN}
    if needed <= symbols.LIBM | symbols.LIBC | {"malloc", "free"}:
        return
    library = native.parse_for(machine, builtins(machine.triple, index_width))
    defined = {function.name for function in library.functions if not function.is_declaration}
    _make_internal(library, defined - needed)
    native.optimize(library, machine._replace(opt_level=1))
    module.link_in(library)
    _make_internal(module, defined & needed)


def _link_helper(module: llvm.ModuleRef, helper: llvm.ModuleRef) -> None:
    names = [
        each.name for each in helper.functions if not each.is_declaration and each.linkage == llvm.Linkage.external
    ]
    module.link_in(helper)
    _make_internal(module, names)


def _make_internal(module: llvm.ModuleRef, names: Collection[str]) -> None:
    for name in names:
        module.get_function(name).linkage = llvm.Linkage.internal


def _link_placeholders(
    module: llvm.ModuleRef, machine: Machine, weights: Sequence[Weight], seed: bytes
) -> dict[bytes, int]:
    """Defines the weights that are still in use, and gives the number of each by its marker."""
    used, markers, lines, names = {each.name for each in module.global_variables}, {}, [], []
    for number, weight in enumerate(weights):
        if (name := f"lowerdeck.weight.{number}") in used:
            marker = seed + number.to_bytes(_NUMBER_BYTES)
            head, tail = f"[{len(marker)} x i8]", f"[{weight.size - len(marker)} x i8]"
            spelled, kind = marker.hex("\\"), "constant" if weight.is_constant else "global"
            lines.append(
                f"@{name} = externally_initialized {kind} <{{ {head}, {tail} }}>"
                f' <{{ {head} c"\\{spelled}", {tail} zeroinitializer }}>, align {weight.alignment}'
            )
            markers[marker] = number
            names.append(name)
    if names:  # A used global is not merged with its neighbours.
        kept = _KEEP.format(len(names), ", ".join(f"ptr @{name}" for name in names))
        module.link_in(native.parse_for(machine, "\n".join(lines) + kept))
    for name in names:
        module.get_global_variable(name).linkage = llvm.Linkage.internal
    return markers


def _cut(image: bytes, markers: Mapping[bytes, int], weights: Sequence[Weight]) -> tuple[bytes, list[tuple[int, int]]]:
    code, gaps, position = bytearray(), [], 0
    first = next(iter(markers), b"")
    for _ in markers:
        start = image.index(first[:-_NUMBER_BYTES], position)
        number = markers[image[start : start + len(first)]]
        code += image[position:start]
        gaps.append((len(code), number))
        position = start + weights[number].size
    return bytes(code + image[position:]), gaps
