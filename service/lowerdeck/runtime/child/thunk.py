"""The function that calls an entry: it loads the arguments from a call frame and stores the results there."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from lowerdeck.codegen import native
from lowerdeck.codegen.targets import Machine
from lowerdeck.ir.diagnostics import CompileError

_ADDRESS_SPACE = re.compile(r" addrspace\((?!27[01]\))\d+\)")  # 270 and 271 hold 32-bit pointers on the host.
_CONVENTION = re.compile(r"^define [^@]*?\b(\w+cc|cc ?\d+|\w+_kernel|(?:aarch64|ptx|spir)_\w+) ", re.MULTILINE)
_RESISTS_INLINING = re.compile(rb"noinline|optnone|naked|strictfp|target-")
_WIDE = 128  # scalars, in parameters and results together
# Code that is inlined keeps its lines only if the caller has debug information.
_DEBUG_INFO = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "input.mlir", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "f", file: !1, type: !DISubroutineType(types: !{}),
                            spFlags: DISPFlagDefinition, unit: !0)
"""


class Slot(NamedTuple):
    """One LLVM value in the call frame."""

    type: str
    offset: int


class Signature(NamedTuple):
    name: str
    parameters: Sequence[Slot]
    results: Sequence[Slot]

    @staticmethod
    def of(name: str, *slots: Sequence[tuple[str, int]]) -> Signature:
        return Signature(name, *([Slot(*slot) for slot in each] for each in slots))

    @property
    def function_type(self) -> str:
        results = [slot.type for slot in self.results] or ["void"]
        returned = results[0] if len(results) == 1 else f"{{ {', '.join(results)} }}"
        return f"{returned} ({', '.join(slot.type for slot in self.parameters)})"


def symbol(number: int) -> str:
    return f"lowerdeck.call.{number}"


def reserve_names(module: llvm.ModuleRef, entries: Collection[str]) -> dict[str, llvm.ValueRef]:
    """Move the user's symbols out of our namespace. Returns those of the entries that are defined."""
    found = {each.name: each for each in module.functions if each.name in entries and not each.is_declaration}
    for reserved in (*module.functions, *module.global_variables):
        if reserved.name.startswith("lowerdeck."):
            reserved.name = f"user.{reserved.name}"
    return found


def claim_entry(entry: llvm.ValueRef | None, signature: Signature, number: int) -> llvm.ValueRef:
    """Check its type, and give it a name that needs no quoting and that LLVM knows nothing about."""
    if entry is None:
        raise CompileError("bad_entry", f"the lowered module has no body for the entry function '{signature.name}'")
    actual = entry.global_value_type
    if _in_memory(str(actual)) != _in_memory(signature.function_type):
        raise CompileError(
            "bad_entry",
            f"'{signature.name}' was lowered to {actual}, but its arguments are laid out for {signature.function_type}",
            hint="lower every function with one index width and one calling convention",
        )
    entry.name = f"lowerdeck.entry.{number}"
    entry.linkage = llvm.Linkage.external
    return entry


def _in_memory(type: str) -> str:
    """The type without the distinctions that do not affect the call frame."""
    return _ADDRESS_SPACE.sub("", type).replace("<1 x i1>", "i1")


def link(module: llvm.ModuleRef, entry: llvm.ValueRef, signature: Signature, number: int, machine: Machine) -> None:
    """Add the thunk to the module.

    LLVM's time on a call grows faster than the square of its scalars, and a model may take and return hundreds of
    tensors. So a wide entry is inlined, and the frame's accesses are volatile, which keeps LLVM from comparing them.
    """
    scalars = len(signature.parameters) + sum(slot.type.count(",") + 1 for slot in signature.results)
    is_inlined = scalars > _WIDE and not any(map(_RESISTS_INLINING.search, entry.attributes))
    name = entry.name
    module.link_in(native.parse_for(machine, _write(entry, signature, symbol(number), is_inlined)))
    if is_inlined:
        module.get_function(name).linkage = llvm.Linkage.internal


def _write(entry: llvm.ValueRef, signature: Signature, name: str, is_inlined: bool) -> str:
    returned, *parameters = entry.global_value_type.elements
    convention = found[1] if (found := _CONVENTION.search(str(entry))) else ""

    body, volatile = [], "volatile" if is_inlined else ""
    for number, (parameter, slot) in enumerate(zip(parameters, signature.parameters, strict=True)):
        body.append(f"%in{number} = getelementptr i8, ptr %frame, i64 {slot.offset}")
        body.append(f"%arg{number} = load {volatile} {parameter}, ptr %in{number}, align 1")
    arguments = ", ".join(f"{parameter} %arg{number}" for number, parameter in enumerate(parameters))
    inlining = "alwaysinline, !dbg !DILocation(line: 0, scope: !3)" if is_inlined else "noinline"
    call = f"call {convention} {returned} @{entry.name}({arguments}) {inlining}"
    results = []
    if len(signature.results) > 1:
        results = list(returned.elements)
        body.append(f"%all = {call}")
        body += [f"%result{number} = extractvalue {returned} %all, {number}" for number in range(len(results))]
    elif signature.results:
        results = [returned]
        body.append(f"%result0 = {call}")
    else:
        body.append(call)
    for number, (result, slot) in enumerate(zip(results, signature.results, strict=True)):
        body.append(f"%out{number} = getelementptr i8, ptr %frame, i64 {slot.offset}")
        body.append(f"store {volatile} {result} %result{number}, ptr %out{number}, align 1")
    declaration = f"declare {convention} {returned} @{entry.name}({', '.join(map(str, parameters))})"
    scope, debug_info = ("!dbg !3", _DEBUG_INFO) if is_inlined else ("", "")
    return "\n".join([declaration, f"define void @{name}(ptr %frame) {scope} {{", *body, "ret void", "}", debug_info])
