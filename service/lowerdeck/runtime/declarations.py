"""Compares a program's declarations of built-in functions with their prototypes.

The linker matches names alone, so a wrong type would run and give garbage. A difference is an error only if it
corrupts a value in a call that the entry can reach: an ignored result or an integer for a pointer is harmless.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lowerdeck.codegen.translate import modules_in
from lowerdeck.dialects import llvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.diagnostics import CompileError, Diagnostic, Note
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, types_of
from lowerdeck.ir.symbols import SymbolTables, symbol_references
from lowerdeck.ir.types import (
    F64,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    VectorType,
)
from lowerdeck.runtime.prototypes import CType, Prototype, prototypes, variants
from lowerdeck.runtime.symbols import BUILT_IN, C_INTERFACE, STREAMS

_Array = MemRefType | UnrankedMemRefType | TensorType
_MOST_FIELDS = 16  # More than any built-in has parameters.


class Declaration(NamedTuple):
    """A declaration as the user wrote it, since lowering erases the element type and the rank of a memref."""

    type: FunctionType
    loc: Location
    is_lowered: bool


def written_declarations(module: Operation) -> dict[str, Declaration]:
    """The declarations of built-ins, by name. Call this before any pass."""
    return {
        op.sym_name: Declaration(op.type, op.loc, isinstance(op, llvm.FuncOp))
        for scope in modules_in(module)
        for op in scope.regions[0].entry.ops
        if isinstance(op, FunctionLike) and op.is_declaration and BUILT_IN & {op.sym_name, C_INTERFACE + op.sym_name}
    }


def check_host(
    module: Operation, entries: Sequence[str], externals: Iterable[str], written: Mapping[str, Declaration]
) -> list[Diagnostic]:
    """Raises for a call that would give garbage, and returns warnings. `module` is lowered."""
    declared, externals = {}, BUILT_IN.intersection(externals)
    _check_variables(module, externals)
    for name in externals:
        declaration = written.get(name) or written.get(name.removeprefix(C_INTERFACE))
        if declaration and name not in STREAMS:
            declared[name] = declaration
    return _check(module, entries, declared)


def _check_variables(module: Operation, used: frozenset[str]) -> None:
    """A stream must be declared as a variable that holds a pointer, and no function as a variable."""
    for op in (op for scope in modules_in(module) for op in scope.regions[0].entry.ops) if used else ():
        if not isinstance(op, llvm.FuncOp | llvm.GlobalOp) or op.sym_name not in used or not op.is_declaration:
            continue
        name = op.sym_name
        if name in STREAMS:
            if isinstance(op, llvm.FuncOp) or list(map(_integer_bits, _scalars([op.global_type]))) != [64]:
                message = f"the built-in '{name}' is a variable that holds a pointer, but is declared otherwise"
                hint = f"write llvm.mlir.global external @{name}() : !llvm.ptr, and load from its address"
                raise CompileError("builtin_type", message, op.loc, hint=hint)
        elif isinstance(op, llvm.GlobalOp):
            message = f"the built-in '{name}' is a function, but is declared as a variable"
            raise CompileError("builtin_type", message, op.loc, hint="give the variable a value, or another name")


def check_kernels(module: Operation) -> list[Diagnostic]:
    """The same for a lowered GPU module, in which any function may run."""
    declared = {
        op.sym_name: Declaration(op.type, op.loc, is_lowered=True)
        for op in module.regions[0].entry.ops
        if isinstance(op, llvm.FuncOp) and op.is_declaration and op.sym_name in prototypes()
    }
    return _check(module, None, declared)


class _Use(NamedTuple):
    op: Operation
    name: str
    inputs: Sequence[Type]
    result: Type | None
    """None if nothing reads it."""


def _check(module: Operation, entries: Sequence[str] | None, declared: Mapping[str, Declaration]) -> list[Diagnostic]:
    if not declared:
        return []
    symbols = SymbolTables()
    live: set[str] | None = None
    warnings: dict[str, Diagnostic] = {}
    for use in _uses(module, declared, symbols):
        prototype, declaration = prototypes()[use.name], declared[use.name]
        if not _is_sound(use, prototype, declaration.type):
            caller = use.op.enclosing(FunctionLike)
            if entries is not None and caller is not None:
                live = live or _reachable(module, entries)
                if caller.sym_name not in live:
                    continue
            notes = [] if use.op.loc is declaration.loc else [Note("it is used here", use.op.loc)]
            message, hint = _describe(use, declaration), _hint(use, declaration)
            raise CompileError("builtin_type", message, declaration.loc, hint=hint, notes=notes)
        if risk := _risk(use, prototype):
            message = f"{_describe(use, declaration)}: {risk}"
            warnings[use.name] = Diagnostic("builtin_type", message, declaration.loc, severity="warning")
    return list(warnings.values())


def _uses(module: Operation, declared: Mapping[str, Declaration], symbols: SymbolTables) -> Iterator[_Use]:
    for op in module.walk():
        name = op.callee if isinstance(op, llvm.CallOp) else op.global_name if isinstance(op, llvm.AddressOfOp) else ""
        if not name or name not in declared:
            continue
        callee = symbols.lookup(op, name)
        if not isinstance(callee, llvm.FuncOp) or not callee.is_declaration:
            continue
        if isinstance(op, llvm.CallOp):
            inputs = list(types_of(op.arguments))
            for position, attrs in enumerate(callee.arg_attrs or ()):
                type = inputs[position]
                if isinstance(type, IntegerType) and attrs.mapping.keys() & {"llvm.signext", "llvm.zeroext"}:
                    inputs[position] = IntegerType(max(type.width, 32))
            yield _Use(op, name, inputs, op.result.type if op.result and op.result.uses else None)
        elif not declared[name].is_lowered:  # In the llvm dialect, an indirect call states its own type.
            yield _Use(op, name, callee.type.inputs, None)


def _reachable(module: Operation, entries: Sequence[str]) -> set[str]:
    """The functions that an entry, a constructor or a global refers to, directly or not."""
    callees: dict[str, list[str]] = {}
    pending = list(entries)
    for scope in modules_in(module):
        for top in (op for op in scope.regions[0].entry.ops if not op.is_symbol_table):
            # By name, as nested modules are linked by name.
            names = callees.setdefault(top.sym_name, []) if isinstance(top, FunctionLike) else pending
            names.extend(reference.root for op in top.walk() for reference in symbol_references(op))
    found = set()
    while pending:
        found.add(name := pending.pop())
        pending += callees.pop(name, ())
    return found


def _scalars(types: Iterable[Type]) -> list[Type]:
    """As LLVM passes them: an aggregate goes field by field."""
    found = []
    for type in types:
        if isinstance(type, llvm.StructType):
            found += _scalars(type.fields)
        elif isinstance(type, llvm.ArrayType):
            found += _scalars([type.element]) * min(type.size, _MOST_FIELDS)
        else:
            found.append(type.element if isinstance(type, VectorType) and type.size == 1 else type)
    return found


def _integer_bits(type: Type) -> int:
    """The width of an integer or a pointer; 0 if the type is not passed in an integer register."""
    return 64 if isinstance(type, llvm.PointerType) else type.width if isinstance(type, IntegerType | IndexType) else 0


def _carries(type: Type, parameter: CType) -> bool:
    if parameter.is_float:
        return type.text == parameter.spelling
    return parameter.least_bits <= _integer_bits(type) <= parameter.most_bits


def _arguments_fit(inputs: Sequence[Type], prototype: Prototype) -> bool:
    """Integers and floats fill separate registers, so each class is matched in its own order."""
    scalars = _scalars(inputs)
    integers, floats = (type for type in scalars if _integer_bits(type)), (t for t in scalars if not _integer_bits(t))
    for parameter in prototype.parameters[: prototype.required]:
        given = next(floats if parameter.is_float else integers, None)
        if given is None or not _carries(given, parameter):
            return False
    # C promotes a variadic float to a double.
    return not (prototype.variadic and any(isinstance(type, FloatType) and type.width < 64 for type in floats))


def _result_fits(type: Type | None, result: CType | None) -> bool:
    if type is None:
        return True
    scalars = _scalars([type])
    if result is not None and result.spelling == "complex<f64>":
        return [scalar.text for scalar in scalars] == ["f64", "f64"]
    if result is None or len(scalars) != 1:
        return False
    return _carries(scalars[0], result) if result.is_float else _integer_bits(scalars[0]) in result.result_bits


def _rank(type: _Array) -> int | None:
    return None if isinstance(type, UnrankedMemRefType) or type.shape is None else len(type.shape)


def _element_fits(type: Type, element: str) -> bool:
    """An integer may stand for another that is stored in as many bytes."""
    if isinstance(type, IntegerType | IndexType):
        stored = max(8, 1 << (type.width - 1).bit_length())
        return element in ("", f"i{stored}") or (element == "index" and stored == 64)
    return element in ("", type.text)


def _arrays_fit(written: FunctionType, prototype: Prototype) -> bool:
    arrays = [type for type in written.inputs if isinstance(type, _Array)]
    element = prototype.element
    return element is None or all(_rank(t) == prototype.rank and _element_fits(t.element, element) for t in arrays)


def _is_sound(use: _Use, prototype: Prototype, written: FunctionType) -> bool:
    if len(use.inputs) > len(written.inputs) and use.name.startswith(C_INTERFACE) and prototype.element is not None:
        return False  # The callee would get a descriptor's fields instead of its address.
    if len(use.inputs) > len(written.inputs) and prototype.element is None:
        # A ranked memref's fields push the arguments after it out of place.
        leading = written.inputs[: prototype.required]
        if any(isinstance(type, MemRefType) for type in leading[:-1]):
            return False
    return (
        _arguments_fit(use.inputs, prototype)
        and _result_fits(use.result, prototype.result)
        and _arrays_fit(written, prototype)
    )


def _risk(use: _Use, prototype: Prototype) -> str | None:
    """The warning, if any, for a call whose arguments do arrive intact."""
    if not prototype.variadic:
        return "the other arguments are ignored" if len(_scalars(use.inputs)) > len(prototype.parameters) else None
    is_variadic = isinstance(use.op, llvm.CallOp) and use.op.variadic_type is not None
    return "floats may not reach it unless it is declared variadic" if F64 in use.inputs and not is_variadic else None


def _spell(prototype: Prototype, *, with_memrefs: bool) -> str:
    inputs = [parameter.spelling for parameter in prototype.parameters] + ["..."] * prototype.variadic
    if with_memrefs and prototype.element is not None:
        shape = "*x" if prototype.rank is None else "?x" * prototype.rank
        inputs = [f"memref<{shape}{prototype.element or 'T'}>"] * (1 if prototype.result is None else 2)
    return f"({', '.join(inputs)}) -> {prototype.result.spelling if prototype.result else '()'}"


def _describe(use: _Use, declaration: Declaration) -> str:
    prototype, written = prototypes()[use.name], declaration.type
    own = _spell(prototype, with_memrefs=not declaration.is_lowered)
    name = use.name if declaration.is_lowered else use.name.removeprefix(C_INTERFACE)
    if declaration.is_lowered and len(use.inputs) > len(written.inputs):
        return f"the built-in '{name}' is {own}, but is called as {FunctionType(tuple(use.inputs), written.results)}"
    return f"the built-in '{name}' is {own}, but is declared as {written.text[:200]}"


def _hint(use: _Use, declaration: Declaration) -> str:
    written, prototype = declaration.type, prototypes()[use.name]
    has_arrays = any(isinstance(type, _Array) for type in written.inputs)
    for name in variants(use.name):
        other = prototypes()[name]
        if other.element is None:
            fits = not has_arrays and _is_sound(use, other, written)
        else:
            fits = has_arrays and _arrays_fit(written, other) and not _arrays_fit(written, prototype)
        if fits:
            how = " with llvm.emit_c_interface" if other.rank is not None else ""
            return f"did you mean '{name.removeprefix(C_INTERFACE)}'{how}?"
    if prototype.variadic and _arguments_fit(use.inputs, prototype._replace(variadic=False)):
        return "extend a narrower float to f64 with arith.extf, and declare it with llvm.func and '...'"
    if prototype.element is not None and has_arrays and _arrays_fit(written, prototype):
        return "lower memrefs to descriptors, not bare pointers, and leave '_mlir_ciface_' to llvm.emit_c_interface"
    if use.name.removeprefix(C_INTERFACE).startswith("print") and not has_arrays:
        return "convert the value to that type, or use vector.print, which takes any"
    return "declare it with its own type, and convert the arguments and the result"
