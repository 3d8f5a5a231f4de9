"""`_mlir_ciface_` wrappers: functions that C can call or define, with descriptors passed by pointer."""

from __future__ import annotations

from lowerdeck.dialects import func, llvm
from lowerdeck.dialects.llvm.attributes import LINKAGE
from lowerdeck.ir.attributes import UNIT, SymbolRefAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import AnyMemRefType, FunctionType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.calls import receive_arguments, unpack
from lowerdeck.passes.conversion.to_llvm.converter import Converter

EMIT_C_INTERFACE = "llvm.emit_c_interface"


class RequestCWrappers(Pass, name="llvm-request-c-wrappers"):
    """Asks for an _mlir_ciface_ wrapper for every function."""

    anchor = "func.func"

    def run(self, root: Operation, context: Context) -> None:
        root.set_attr(EMIT_C_INTERFACE, UNIT)


def add_c_interface(cv: Converter, written: func.FuncOp, lowered: llvm.FuncOp) -> None:
    """A defined function gets a wrapper that calls it; a declared one gets a body that calls the wrapper."""
    if lowered.function_type.variadic:
        raise written.error("is variadic, so it can have no C interface", code="unsupported")
    name, type = f"_mlir_ciface_{lowered.sym_name}", _c_signature(cv, written.type)
    if (existing := cv.table.get(name)) is not None:
        message = f"needs the name {SymbolRefAttr(name)} for its C interface"
        raise written.error(message, code="symbol_conflict", notes=[Note("that name is taken here", existing.loc)])
    entry = Block(type.inputs if not lowered.is_declaration else ())
    body = Region() if lowered.is_declaration else Region(entry)
    wrapper = cv.build(llvm.FuncOp, {EMIT_C_INTERFACE: UNIT}, sym_name=name, function_type=type, body=body)
    cv.table.add(wrapper)
    if lowered.is_declaration:
        lowered.set_attr("linkage", LINKAGE.wrap("private"))
        lowered.body.insert(entry)
        with cv.at(entry):
            _call_wrapper(cv, written.type, lowered, wrapper)
    else:
        with cv.at(entry):
            _call_lowered(cv, written.type, lowered, entry.args)


def _c_signature(cv: Converter, type: FunctionType) -> llvm.FuncType:
    """A result that is a struct is written through a first pointer argument."""
    inputs = tuple(llvm.PTR if isinstance(input, AnyMemRefType) else cv.types.convert(input) for input in type.inputs)
    result = cv.types.result(type.results, bare=False)
    if isinstance(result, llvm.StructType):
        return llvm.FuncType(llvm.VOID, (llvm.PTR, *inputs))
    return llvm.FuncType(result, inputs)


def _call_lowered(cv: Converter, type: FunctionType, lowered: llvm.FuncOp, parameters: list[Value]) -> None:
    by_pointer = len(parameters) > len(type.inputs)
    arguments = []
    for input, parameter in zip(type.inputs, parameters[by_pointer:], strict=True):
        value = cv.load(parameter, cv.types.convert(input)) if isinstance(input, AnyMemRefType) else parameter
        arguments += unpack(cv, input, value, bare=False)
    results = cv.insert(llvm.CallOp.to(cv.loc, lowered.sym_name, lowered.function_type, arguments)).results
    if by_pointer:
        cv.store(results[0], parameters[0])
    cv.insert(llvm.ReturnOp(cv.loc, () if by_pointer else results))


def _call_wrapper(cv: Converter, type: FunctionType, lowered: llvm.FuncOp, wrapper: llvm.FuncOp) -> None:
    result = lowered.function_type.result
    by_pointer = isinstance(result, llvm.StructType)
    arguments = [cv.alloca(result)] if by_pointer else []
    for input, value in zip(type.inputs, receive_arguments(cv, cv.block, type.inputs, bare=False), strict=True):
        if isinstance(input, AnyMemRefType):
            arguments.append(cv.alloca(value.type))
            cv.store(value, arguments[-1])
        else:
            arguments.append(value)
    results = cv.insert(llvm.CallOp.to(cv.loc, wrapper.sym_name, wrapper.function_type, arguments)).results
    cv.insert(llvm.ReturnOp(cv.loc, [cv.load(arguments[0], result)] if by_pointer else results))
