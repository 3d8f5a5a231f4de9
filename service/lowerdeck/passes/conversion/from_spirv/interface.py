"""What a module shares with the world outside it: variables, entry points, barriers, group ops and printing.

These patterns are for a module that is linked with a runtime of the user's. Those for our device are in kernels.py
and groups.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.llvm.attributes import CALLING_CONVENTION
from lowerdeck.dialects.spirv import groups
from lowerdeck.dialects.spirv.attributes import GROUP_OPERATION, SCOPE
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Value, types_of
from lowerdeck.ir.types import BF16, F16, F32, F64, I32, FloatType, IntegerType, TensorType, VectorType
from lowerdeck.passes.conversion.from_spirv.constants import constant_bytes, default_scalars, dense_constant
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table, unsupported
from lowerdeck.passes.conversion.from_spirv.layout import layout_of
from lowerdeck.passes.conversion.to_llvm.descriptors import cast_pointer
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

PATTERNS = Table()

_MANGLED_INTEGERS = {1: "bb", 8: "ah", 16: "st", 32: "ij", 64: "lm"}  # signed, and unsigned
_MANGLED_FLOATS: dict[Type, str] = {F16: "Dh", BF16: "DF16b", F32: "f", F64: "d"}
# The numbers that the specification gives these.
_GROUP_OPERATIONS = dict(zip(GROUP_OPERATION.cases, (0, 1, 2, 3, 6, 7, 8), strict=True))
_SEMANTICS_BITS = {
    "Acquire": 1,
    "Release": 2,
    "AcquireRelease": 3,
    "SequentiallyConsistent": 4,
    "UniformMemory": 6,
    "SubgroupMemory": 7,
    "WorkgroupMemory": 8,
    "CrossWorkgroupMemory": 9,
    "AtomicCounterMemory": 10,
    "ImageMemory": 11,
    "OutputMemory": 12,
    "MakeAvailable": 13,
    "MakeVisible": 14,
    "Volatile": 15,
}
_UNSUPPORTED_MODES = ("DenormFlushToZero", "RoundingModeRTZ", "Initializer", "Finalizer", "LocalSizeId")


def define_variable(cv: SpirvConverter, op: spirv.GlobalVariableOp, linkage: str, space: int) -> llvm.GlobalOp:
    """The llvm global for a variable. It has a value only if the variable has an initializer."""
    layout = layout_of(op.type.pointee)
    source = None if op.initializer is None else cv.symbol_of[op, op.initializer]
    type, value = cv.types.storage(layout), None
    if source is not None and not isinstance(source, spirv.GlobalVariableOp):
        scalars = default_scalars(cv, source)
        value = dense_constant(cv, scalars, layout.type) if layout.is_plain else None
        if value is None:
            value = constant_bytes(cv, scalars, layout)
            type = llvm.ArrayType(layout.size, IntegerType(8))
    fields = {"linkage": linkage, "addr_space": space, "alignment": layout.alignment, "value": value}
    lowered = cv.table.add(cv.build(llvm.GlobalOp, sym_name=op.sym_name, global_type=type, **fields))
    if isinstance(source, spirv.GlobalVariableOp):
        if source.type is not op.type.pointee:
            raise unsupported(op, "starts from the contents of another variable", "use a spirv.SpecConstant")
        with cv.at(lowered.initializer.insert(Block())):
            cv.insert(llvm.ReturnOp(cv.loc, [cv.address_of(source.sym_name, pointer_type(cv, source))]))
    return lowered


def fill_with_zeros(cv: SpirvConverter, variable: llvm.GlobalOp) -> None:
    """Zero-initialize a global that has no value."""
    if variable.value is None and variable.initializer.is_empty:
        with cv.at(variable.initializer.insert(Block())):
            cv.insert(llvm.ReturnOp(cv.loc, [cv.value(llvm.ZeroOp, (), variable.global_type)]))


def pointer_type(cv: SpirvConverter, variable: spirv.GlobalVariableOp) -> llvm.PointerType:
    return llvm.PointerType(cv.types.spaces.get(variable.type.storage_class, 0))


@PATTERNS.on(spirv.GlobalVariableOp)
def _variable(op: spirv.GlobalVariableOp, cv: SpirvConverter) -> Replacement:
    is_own = op.type.storage_class == "Private" and op.linkage_attributes is None
    is_imported = op.linkage_attributes is not None and op.linkage_attributes.linkage_type == "Import"
    is_supplied = is_imported or op.built_in is not None or layout_of(op.type.pointee).is_unsized
    lowered = define_variable(
        cv, op, "private" if is_own and not is_supplied else "external", pointer_type(cv, op).space
    )
    if not is_supplied:
        fill_with_zeros(cv, lowered)
    return ()


@PATTERNS.on(spirv.AddressOfOp)
def _address(op: spirv.AddressOfOp, cv: SpirvConverter) -> Replacement:
    return cv.address_of(op.variable, cv.result_type())


@PATTERNS.on(spirv.EntryPointOp)
def _entry_point(op: spirv.EntryPointOp, cv: SpirvConverter) -> Replacement:
    return ()


def check_mode(op: spirv.ExecutionModeOp) -> None:
    if op.execution_mode in _UNSUPPORTED_MODES:
        raise unsupported(op, f"asks for {op.execution_mode}", "remove it; for a size, use LocalSize")


@PATTERNS.on(spirv.ExecutionModeOp)
def _execution_mode(op: spirv.ExecutionModeOp, cv: SpirvConverter) -> Replacement:
    """The mode's operands are kept in a constant, for the runtime to read."""
    check_mode(op)
    size = len(op.values)
    lowered = cv.build(
        llvm.GlobalOp,
        sym_name=cv.table.unused_name(f"__spv_{op.fn}_{op.execution_mode}"),
        global_type=llvm.ArrayType(size, I32),
        linkage="external",
        constant=True,
        value=DenseElementsAttr(TensorType((size,), I32), op.values) if size else None,
    )
    fill_with_zeros(cv, cv.table.add(lowered))
    return ()


def _mangled(type: Type) -> str | None:
    """As in the Itanium C++ ABI, which OpenCL's built-in functions follow."""
    if isinstance(type, VectorType):
        return f"Dv{type.size}_{_mangled(type.element)}"
    if isinstance(type, IntegerType) and type.width in _MANGLED_INTEGERS:
        return _MANGLED_INTEGERS[type.width][type.signedness != "signed"]
    return _MANGLED_FLOATS.get(type)


def _call_runtime(cv: SpirvConverter, op: Operation, literals: Sequence[int]) -> Replacement:
    """Calls `__spirv_<Op>(literals..., operands...)`, by the name that the SPIR-V to LLVM translator gives it."""
    *vendor, stem = op.name.split(".")[1:]
    function, operands = f"__spirv_{stem}{''.join(vendor)}", cv.get_all(op.operands)
    codes: list[str] = []
    for written in op.operand_types:
        if (code := _mangled(written)) is None:
            raise unsupported(op, f"passes a {written} to a runtime", "pass its members one by one")
        codes.append("S_" if isinstance(written, VectorType) and code in codes else code)
    name = f"_Z{len(function)}{function}{'i' * len(literals)}{''.join(codes)}"
    arguments = [*(cv.constant(number, I32) for number in literals), *operands]
    type = llvm.FuncType(cv.result_type() if op.results else llvm.VOID, types_of(arguments))
    if cv.table.get(name) is None:
        fields = {"convention": "spir_funccc", "convergent": True, "no_unwind": True}
        cv.table.add(llvm.FuncOp.build(cv.loc, sym_name=name, function_type=type, **fields))
    cv.declare(name, type)
    attrs = {"CConv": CALLING_CONVENTION.wrap("spir_funccc")}
    return cv.insert(llvm.CallOp.to(cv.loc, name, type, arguments, attrs)).results


@PATTERNS.on(spirv.ControlBarrierOp)
def _barrier(op: spirv.ControlBarrierOp, cv: SpirvConverter) -> Replacement:
    scopes = map(SCOPE.cases.index, (op.execution_scope, op.memory_scope))
    return _call_runtime(cv, op, (*scopes, sum(1 << _SEMANTICS_BITS[flag] for flag in op.memory_semantics)))


@PATTERNS.on(*(definition for definition in OPS.values() if issubclass(definition, spirv.GroupOp)))
def _group(op: spirv.GroupOp, cv: SpirvConverter) -> Replacement:
    literals = [SCOPE.cases.index(op.execution_scope)] if isinstance(op, groups.Scoped) else []
    if isinstance(op, groups.Reduction | groups.BitCountOp):
        literals.append(_GROUP_OPERATIONS[op.group_operation])
    return _call_runtime(cv, op, literals)


def printf_arguments(cv: SpirvConverter, op: spirv.PrintfOp) -> list[Value]:
    """The format, and then the arguments after C's default promotions."""

    def promoted(written: Value) -> Value:
        value = cv.get(written)
        if isinstance(written.type, IntegerType):
            is_signed = written.type.signedness != "unsigned" and written.type.width > 1
            return value if written.type.width >= I32.width else cv.resize(value, I32, is_signed=is_signed)
        if isinstance(value.type, FloatType):
            return value if value.type is F64 else cv.cast(llvm.FPExtOp, value, F64)
        if isinstance(value.type, llvm.PointerType):
            return cast_pointer(cv, value, llvm.PTR)
        raise unsupported(op, f"prints a {written.type}", "print its members one by one")

    return [promoted(value) for value in op.operands]


def printf_status(cv: SpirvConverter, written: Value) -> Value:
    """OpenCL gives 0 or -1, where C gives a count."""
    return cv.resize(cv.arith(llvm.AShrOp, written, I32.width - 1), cv.result_type(), is_signed=True)


@PATTERNS.on(spirv.PrintfOp)
def _printf(op: spirv.PrintfOp, cv: SpirvConverter) -> Replacement:
    type = llvm.FuncType(I32, (llvm.PTR,), variadic=True)
    cv.declare("printf", type)
    return printf_status(cv, cv.insert(llvm.CallOp.to(cv.loc, "printf", type, printf_arguments(cv, op))).results[0])
