"""From LLVM IR to an object file, and from that to entry points in this process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import llvmlite.binding as llvm

from lowerdeck.codegen import native
from lowerdeck.codegen.jit_settings import with_jit_settings
from lowerdeck.codegen.targets import Machine, host_machine
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.runtime.child import thunk
from lowerdeck.runtime.child.confinement import libc
from lowerdeck.runtime.child.elf import ObjectFile, Symbol
from lowerdeck.runtime.child.support import Support, find_symbols

_THUNK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_WARM_UP = """
declare void @printF32(float)
define void @main(i64 %n) !dbg !2 {
entry:
  %data = alloca float, i64 %n
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr float, ptr %data, i64 %i
  %x = sitofp i64 %i to float
  store float %x, ptr %at, !dbg !4
  %first = load float, ptr %data
  %sum = fadd float %first, %x
  call void @printF32(float %sum), !dbg !4
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!5}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "warm-up", directory: "")
!2 = distinct !DISubprogram(name: "main", file: !1, type: !3, unit: !0, spFlags: DISPFlagDefinition)
!3 = !DISubroutineType(types: !{})
!4 = !DILocation(line: 1, scope: !2)
!5 = !{i32 2, !"Debug Info Version", i32 3}
"""


class _Structor(ctypes.Structure):
    """A row of llvm.global_ctors or llvm.global_dtors."""

    _fields_ = (("priority", ctypes.c_uint32), ("function", ctypes.c_void_p), ("data", ctypes.c_void_p))


class Code(NamedTuple):
    """Where the program's machine code lies."""

    start: int
    size: int


class Linkage(NamedTuple):
    """What linking an object needs to know of it. It is plain JSON, so that it can be kept with the object."""

    entries: Sequence[str]
    """The functions that have a thunk, in the order of their numbers."""
    imports: Sequence[str]
    data: Mapping[str, str]
    """For each import that is a global whose bytes are kept apart, that global's own name."""
    tables: Mapping[str, int]
    """The length of each table of constructors or destructors."""
    launchers: Sequence[str]
    first_thunk: int
    """Its offset in the code."""
    code_bytes: int


class ObjectCode(NamedTuple):
    image: bytes
    line_table: bytearray
    linkage: Linkage


@dataclass(frozen=True)
class Executable:
    entries: Mapping[str, Callable[[int], None]]
    """Each takes the address of the call frame."""
    constructors: Sequence[Callable[[], None]]
    destructors: Sequence[Callable[[], None]]
    code: Code
    addresses: Mapping[str, int]
    """The addresses of the functions that launch kernels."""


class Jit:
    def __init__(self) -> None:
        self._linker = llvm.create_lljit_compiler(native.target_machine(host_machine(2), jit=True))
        self._loaded: list[llvm.ResourceTracker] = []
        self.support = Support(self._link)
        self._gpu_library = files(__package__).joinpath("gpu.ll").read_text("ascii")

    def warm_up(self) -> None:
        """Compile something, so that LLVM's lazy set-up and a new child's page faults come before the request."""
        code = self.compile(_WARM_UP, host_machine(2), [thunk.Signature.of("main", [("i64", 0)], [])])
        self.link(code.image, code.linkage, {})

    def compile(
        self,
        llvm_ir: str,
        machine: Machine,
        signatures: Sequence[thunk.Signature],
        data_names: Sequence[str] = (),
        gpu_modules: Sequence[str] = (),
        launchers: Sequence[str] = (),
        inlined: str = "",
        *,
        requires_first: bool = True,
    ) -> ObjectCode:
        """An entry that cannot be called is left out, unless it is the first and that is required.

        `gpu_modules` are the cpu device's, which define `launchers`. `inlined` defines what any of it may call.
        """
        module = _parse_submitted(llvm_ir, machine)
        data = _rename_data(module, data_names)
        defined = thunk.reserve_names(module, {signature.name for signature in signatures})
        entries: list[tuple[llvm.ValueRef, thunk.Signature]] = []
        for signature in signatures:
            try:
                entries.append((thunk.claim_entry(defined.get(signature.name), signature, len(entries)), signature))
            except CompileError:
                if requires_first and signature is signatures[0]:
                    raise
        self._prepare_symbols(module, {entry.name for entry, _ in entries})
        tables = _expose_structors(module)
        for number, (entry, signature) in enumerate(entries):
            thunk.link(module, entry, signature, number, machine)
        if gpu_modules:
            module.link_in(self._link_kernels(gpu_modules, set(launchers), machine))
        if inlined:
            module.link_in(native.parse_for(machine, inlined))
        native.optimize(module, machine, jit=True)
        image = ObjectFile(native.emit_object(module, machine))

        imports = image.undefined()
        for name in imports:
            if name not in data and self.support.address(name) is None:
                raise CompileError(
                    "unresolved_symbol", f"the generated code needs '{name}', which is neither defined nor built in"
                )
        names = [signature.name for _, signature in entries]
        first = image.symbol(thunk.symbol(0)) if entries else Symbol("", 0, 0)
        linkage = Linkage(names, imports, data, tables, launchers, first.value, image.sections[first.section].size)
        return ObjectCode(image.image, image.line_table(first.section), linkage)

    def link(self, image: bytes, linkage: Linkage, data: Mapping[str, int]) -> Executable:
        """`data` has the address of each global that the program only declares."""
        imports = {
            name: data[linkage.data[name]] if name in linkage.data else self.support.address(name) or 0
            for name in linkage.imports
        }
        thunks = {name: thunk.symbol(number) for number, name in enumerate(linkage.entries)}
        addresses = self._link(image, imports, [*thunks.values(), *linkage.tables, *linkage.launchers])
        structors = {name: _read_structors(addresses[name], rows) for name, rows in linkage.tables.items()}
        return Executable(
            entries={name: _THUNK(addresses[symbol]) for name, symbol in thunks.items()},
            constructors=structors.get("lowerdeck.global_ctors", []),
            destructors=structors.get("lowerdeck.global_dtors", [])[::-1],
            code=Code(addresses[thunk.symbol(0)] - linkage.first_thunk, linkage.code_bytes),
            addresses={name: addresses[name] for name in linkage.launchers},
        )

    def compile_library(self, llvm_ir: str) -> bytes:
        """Extra support code, which only some jobs need."""
        machine = host_machine(1)
        module = native.parse_for(machine, llvm_ir)
        native.optimize(module, machine, jit=True)
        return native.emit_object(module, machine)

    def link_library(self, library: bytes, prefix: str) -> dict[str, int]:
        """Returns the address of each symbol with the prefix."""
        image = ObjectFile(library)
        imports = find_symbols(image.undefined(), libc)
        imports.update({name: address for name in image.undefined() if (address := self.support.address(name))})
        exports = [each.name for each in image.symbols if each.name.startswith(prefix) and each.name not in imports]
        loaded = self._link(image.image, imports, exports)
        return {name: loaded[name] for name in exports}

    def _link_kernels(self, texts: Sequence[str], launchers: set[str], machine: Machine) -> llvm.ModuleRef:
        """One module that shares no name with the host's, but for the built-in ones."""
        linked = native.parse_for(machine, "")
        for text in texts:
            module = _parse_submitted(text, machine)
            self._prepare_symbols(module, launchers)
            _hide(module, launchers)
            linked.link_in(module)
        linked.link_in(native.parse_for(machine, self._gpu_library))
        _hide(linked, launchers)
        return linked

    def _prepare_symbols(self, module: llvm.ModuleRef, exported: set[str]) -> None:
        for value in (*module.functions, *module.global_variables):
            name = value.name
            if value.is_declaration:
                if name == "abort" and value.is_function:
                    value.add_function_attribute("nomerge")  # Each assertion keeps its own line.
                elif name.startswith("llvm.threadlocal.address"):
                    # With _THREAD_LOCAL removed, this intrinsic is replaced by one that returns its operand.
                    value.name = name.replace("threadlocal.address", "launder.invariant.group")
                continue
            # The user's calls follow the new name. Those that LLVM makes, for llvm.sin say, still get the built-in.
            if self.support.address(name) is not None:
                value.name = f"{name}.defined"
            if value.is_function and name not in exported:
                value.linkage = llvm.Linkage.internal

    def _link(self, image: bytes, imports: dict[str, int], exports: Iterable[str]) -> llvm.ResourceTracker:
        library = llvm.JITLibraryBuilder().add_object_img(image)
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        self._loaded.append(library.link(self._linker, f"library{len(self._loaded)}"))
        return self._loaded[-1]


def _parse_submitted(llvm_ir: str, machine: Machine) -> llvm.ModuleRef:
    return native.parse_for(machine, with_jit_settings(llvm_ir))


def _rename_data(module: llvm.ModuleRef, names: Iterable[str]) -> dict[str, str]:
    """A global may be called `memcpy`, so it is imported under a name that no built-in has."""
    renamed = {}
    for name in names:
        variable = module.get_global_variable(name)
        variable.name = f"data.{name}"
        renamed[variable.name] = name
    return renamed


def _hide(module: llvm.ModuleRef, exported: set[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = llvm.Linkage.internal


def _expose_structors(module: llvm.ModuleRef) -> dict[str, int]:
    """Turn the tables of constructors and destructors into plain data, and give the length of each by its name."""
    tables = {}
    for table in module.global_variables:
        if table.name in ("llvm.global_ctors", "llvm.global_dtors"):
            table.name = table.name.replace("llvm", "lowerdeck")
            table.linkage = llvm.Linkage.external
            tables[table.name] = table.global_value_type.element_count
    return tables


def _read_structors(address: int, count: int) -> list[Callable[[], None]]:
    rows = sorted((_Structor * count).from_address(address), key=lambda row: row.priority)
    return [ctypes.CFUNCTYPE(None)(row.function) for row in rows if row.function]
