"""func to llvm."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen.abi import ALIGNED
from lowerdeck.dialects import func, llvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.llvm.attributes import LINKAGE
from lowerdeck.ir.attributes import TRUE, UNIT, ArrayAttr, DictionaryAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import AnyMemRefType, FunctionType, MemRefType
from lowerdeck.passes.base import Convention, option
from lowerdeck.passes.conversion.to_llvm.c_interface import EMIT_C_INTERFACE, add_c_interface
from lowerdeck.passes.conversion.to_llvm.calls import convert_entry_block, give_results, pass_arguments, take_results
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

BARE_POINTERS = "llvm.bareptr"
UNALIASED = "lowerdeck.unaliased"  # on a memref parameter that the function does not free: as `llvm.noalias`
_VARIADIC = "func.varargs"
_NOT_CARRIED = ("function_type", "arg_attrs", "res_attrs", "linkage", "llvm.linkage", "llvm.readnone", _VARIADIC)


class ConvertFuncToLLVM(ConversionPass, name="convert-func-to-llvm"):
    """Lowers functions, calls and returns, unpacking memref descriptors into parameters."""

    use_bare_ptr_memref_call_conv: bool = option(default=False, help="pass each memref as one pointer")

    patterns = PATTERNS
    needs_symbol_table = True

    def options(self, index_width: int) -> LoweringOptions:
        return LoweringOptions(index_width, bare_pointers=self.use_bare_ptr_memref_call_conv)


def _uses_bare_pointers(cv: Converter, function: Operation | None) -> bool:
    return cv.options.bare_pointers or (function is not None and BARE_POINTERS in function.attrs)


def lowered_argument_attrs(cv: Converter, op: FunctionLike, *, bare: bool) -> ArrayAttr | None:
    """An unpacked memref's attributes are dropped: `noalias`, for one, would not hold for its two pointers."""
    if op.arg_attrs is None:
        return None
    lowered: list[Attribute] = []
    for type, attrs in zip(op.type.inputs, op.arg_attrs, strict=True):
        parts = len(cv.types.parameters(type, bare=bare))
        each = [_with_converted_types(cv, attrs)] if parts == 1 else [DictionaryAttr()] * parts
        if UNALIASED in attrs.mapping and isinstance(type, MemRefType):
            each[0 if bare else ALIGNED] = DictionaryAttr.of({"llvm.noalias": UNIT})
        lowered += each
    return ArrayAttr(tuple(lowered))


def _with_converted_types(cv: Converter, attrs: DictionaryAttr) -> DictionaryAttr:
    converted = {
        key: TypeAttr(cv.types.convert(attr.value))
        for key, attr in attrs.entries
        if key.startswith("llvm.") and isinstance(attr, TypeAttr)
    }
    return DictionaryAttr.of({**attrs.mapping, **converted})


@PATTERNS.on(func.FuncOp)
def _function(op: func.FuncOp, cv: Converter) -> Replacement:
    bare = _uses_bare_pointers(cv, op)
    type = cv.types.signature(op.type, bare=bare, variadic=op.attrs.get(_VARIADIC) is TRUE)
    attrs = {key: attr for key, attr in op.attrs.items() if key not in _NOT_CARRIED}
    attrs["function_type"] = TypeAttr(type)
    if linkage := op.attrs.get("llvm.linkage"):
        if not LINKAGE.accepts(linkage):
            raise op.error(f"attribute 'llvm.linkage' must be {LINKAGE.description}")
        attrs["linkage"] = linkage
    if argument_attrs := lowered_argument_attrs(cv, op, bare=bare):
        attrs["arg_attrs"] = argument_attrs
    if len(op.type.results) == 1 and "res_attrs" in op.attrs:
        attrs["res_attrs"] = op.attrs["res_attrs"]
    lowered = cv.table.add(cv.insert(llvm.FuncOp(op.loc, attrs=attrs, regions=[op.body.take()])))
    if not lowered.is_declaration:
        convert_entry_block(cv, lowered.body.entry, bare=bare)
    # Attributes that meant nothing on a func.func have rules on an llvm.func, and the user should hear of those.
    lowered.signature.verify(lowered)
    lowered.verify()
    if EMIT_C_INTERFACE in attrs and not bare:
        add_c_interface(cv, op, lowered)
    cv.context.conventions[lowered] = Convention(cv.options.index_width, bare, op.type)
    return ()


@PATTERNS.on(func.ReturnOp)
def _return(op: func.ReturnOp, cv: Converter) -> Replacement:
    cv.insert(llvm.ReturnOp(cv.loc, give_results(cv, op.values, bare=_uses_bare_pointers(cv, op.parent_op))))
    return ()


@PATTERNS.on(func.CallOp)
def _call(op: func.CallOp, cv: Converter) -> Replacement:
    callee = cv.symbols.lookup(op, op.callee)
    assert callee is not None
    bare = _uses_bare_pointers(cv, callee)
    variadic = callee.function_type.variadic if isinstance(callee, llvm.FuncOp) else callee.attrs.get(_VARIADIC) is TRUE
    type = cv.types.signature(FunctionType(op.operand_types, op.result_types), bare=bare, variadic=variadic)
    attrs = {key: attr for key, attr in op.attrs.items() if key == "no_inline"}
    attrs.update({"CConv": callee.attrs["CConv"]} if "CConv" in callee.attrs else {})
    call = cv.insert(llvm.CallOp.to(cv.loc, op.callee, type, pass_arguments(cv, op.arguments, bare=bare), attrs))
    return take_results(cv, op.results, call.results, bare=bare)


@PATTERNS.on(func.CallIndirectOp)
def _call_indirect(op: func.CallIndirectOp, cv: Converter) -> Replacement:
    bare = cv.options.bare_pointers
    type = cv.types.signature(op.callee.type_as(FunctionType), bare=bare)
    operands = [cv.get(op.callee), *pass_arguments(cv, op.arguments, bare=bare)]
    call = cv.insert(llvm.CallOp.of(cv.loc, operands, type.results, {}))
    return take_results(cv, op.results, call.results, bare=bare)


@PATTERNS.on(func.ConstantOp)
def _constant(op: func.ConstantOp, cv: Converter) -> Replacement:
    type = op.result.type_as(FunctionType)
    differs = _uses_bare_pointers(cv, cv.symbols.lookup(op, op.value)) != cv.options.bare_pointers
    if differs and _has_memref((*type.inputs, *type.results)):
        message = f"takes the address of a function marked {BARE_POINTERS}, which an indirect call would call wrongly"
        raise op.error(message, code="unsupported", hint="use use-bare-ptr-memref-call-conv for the whole module")
    return cv.value(llvm.AddressOfOp, (), llvm.PTR, {"global_name": SymbolRefAttr(op.value)})


def _has_memref(types: Sequence[Type]) -> bool:
    return any(isinstance(type, AnyMemRefType) for type in types)
