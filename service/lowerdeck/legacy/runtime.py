"""The old names of the runtime library's functions."""

from __future__ import annotations

from lowerdeck.dialects import func, llvm, vector
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.ir.attributes import UNIT, StringAttr, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation
from lowerdeck.ir.symbols import SymbolTable, nearest_table
from lowerdeck.ir.types import I32, FunctionType
from lowerdeck.legacy.findings import Findings

_C_INTERFACE = "_mlir_ciface_"
_ELEMENTS = ("i8", "i32", "i64", "f32", "f64")
_UNRANKED = {f"print_memref_{element}": f"printMemref{element.upper()}" for element in _ELEMENTS}
# These have only a C interface.
_RANKED = {
    **{f"print_memref_{rank}d_f32": f"printMemref{rank}dF32" for rank in range(5)},
    "print_memref_vector_4x4xf32": "printMemrefVector4x4xf32",
}
_PLAIN = {
    **{f"print_{what}": f"print{what.capitalize()}" for what in ("i64", "f32", "f64", "flops")},
    **{f"print_{what}": f"print{what.capitalize()}" for what in ("open", "close", "comma", "newline")},
    **{f"_mlir_{what}": f"_mlir_memref_to_llvm_{what}" for what in ("alloc", "aligned_alloc", "free")},
    "printCString": "printString",
    "nano_time": "nanoTime",
}
_PRINTERS = _UNRANKED | _RANKED
FUNCTIONS = _PLAIN | _PRINTERS | {_C_INTERFACE + old: _C_INTERFACE + new for old, new in (_PRINTERS | _PLAIN).items()}
_PRINT_I32 = "print_i32"
_TYPE = "function_type"


def rename_runtime_functions(module: Operation, findings: Findings) -> None:
    """Only declarations are renamed: a function with a body is the user's own."""
    ops = module.regions[0].entry.ops
    for nested in (op for op in ops if isinstance(op, ModuleOp)):
        rename_runtime_functions(nested, findings)
    declared = [op for op in ops if isinstance(op, func.FuncOp | llvm.FuncOp) and op.is_declaration]
    declared = [op for op in declared if op.sym_name in FUNCTIONS or op.sym_name == _PRINT_I32]
    if not declared:
        return
    table = SymbolTable(module)
    renamed: dict[object, SymbolRefAttr] = {}
    for function in declared:
        old = function.sym_name
        if old == _PRINT_I32:
            _define_print_i32(function, findings)
        elif (new := _todays_name(function)) is not None and _rename(function, new, table):
            findings.add(f"@{old}", f"@{new}", function.loc)
            renamed[SymbolRefAttr(old)] = SymbolRefAttr(new)
    for op in module.walk()[1:]:
        for key, attr in op.attrs.items():
            if attr in renamed and nearest_table(op) is module:
                op.set_attr(key, renamed[attr])


def _todays_name(function: func.FuncOp | llvm.FuncOp) -> str | None:
    """The function's current name. In 2019, a lowered call passed a descriptor pointer, as a C interface does."""
    name = function.sym_name
    if isinstance(function, llvm.FuncOp) and name in _PRINTERS and function.type.inputs == (llvm.PTR,):
        return _C_INTERFACE + _PRINTERS[name]
    return None if isinstance(function, llvm.FuncOp) and name in _RANKED else FUNCTIONS[name]


def _rename(function: func.FuncOp | llvm.FuncOp, new: str, table: SymbolTable) -> bool:
    other = table.get(new)
    if other is None:
        if function.sym_name in _RANKED and isinstance(function, func.FuncOp):
            function.set_attr("llvm.emit_c_interface", UNIT)
        function.set_attr("sym_name", StringAttr(new))
        table.add(function)
    elif other.name == function.name and other.regions[0].is_empty and other.attrs[_TYPE] is function.attrs[_TYPE]:
        function.erase()
    else:
        return False
    return True


def _define_print_i32(function: func.FuncOp | llvm.FuncOp, findings: Findings) -> None:
    """Today's library has no equivalent, so the declaration gets a body."""
    if isinstance(function, func.FuncOp) and function.type is FunctionType((I32,), ()):
        findings.add(f"@{_PRINT_I32}", "vector.print", function.loc)
        body = Builder(function.loc, function.body.insert(Block([I32])))
        body.build(vector.PrintOp, source=body.block.args[0], punctuation="no_punctuation")
        body.build(func.ReturnOp)
