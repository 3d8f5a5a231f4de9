"""With AVX-512, LLVM aborts on any call that passes a `<1 x i1>`. An `i1` travels in the same register, and works."""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import IntegerAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I64, VectorType
from lowerdeck.passes.base import Context, Pass

_ONE_BOOLEAN = VectorType((1,), I1)


class ScalarizeBooleanArguments(Pass, name="llvm-scalarize-boolean-arguments"):
    """Passes each vector<1xi1> to an llvm.func as an i1, also inside arrays and structs."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, llvm.FuncOp):
                _rewrite_function(op)
            elif isinstance(op, llvm.CallOp):
                op.set_operands([_convert(Builder.ahead_of(op), v, _scalarized(v.type)) for v in op.operands])
                if op.variadic_type is not None:
                    op.set_attr("var_callee_type", TypeAttr(_scalarized(op.variadic_type)))


def _rewrite_function(function: llvm.FuncOp) -> None:
    function.set_attr("function_type", TypeAttr(_scalarized(function.function_type)))
    if function.is_declaration:
        return
    entry = function.body.entry
    builder = Builder(function.loc, entry, entry.first)
    for argument in entry.args:
        original, argument.type = argument.type, _scalarized(argument.type)
        if original is not argument.type:
            users = list(argument.uses)
            restored = _convert(builder, argument, original)
            for user in users:
                user.set_operands([restored if operand is argument else operand for operand in user.operands])


def _scalarized(type: Type) -> Type:
    if isinstance(type, llvm.FuncType):
        return llvm.FuncType(type.result, tuple(map(_scalarized, type.inputs)), type.variadic)
    if isinstance(type, llvm.ArrayType):
        return llvm.ArrayType(type.size, _scalarized(type.element))
    if isinstance(type, llvm.StructType) and (fields := tuple(map(_scalarized, type.fields))) != type.fields:
        return llvm.StructType(fields, type.packed)
    return I1 if type is _ONE_BOOLEAN else type


def _members(type: Type) -> tuple[Type, ...]:
    return (type.element,) * type.size if isinstance(type, llvm.ArrayType) else getattr(type, "fields", ())


def _convert(builder: Builder, value: Value, type: Type) -> Value:
    """In either direction."""
    if value.type is type:
        return value
    if _ONE_BOOLEAN in (value.type, type):
        lane = builder.value(llvm.ConstantOp, (), I64, {"value": IntegerAttr(0, I64)})
        if type is I1:
            return builder.value(llvm.ExtractElementOp, (value, lane), type)
        return builder.value(llvm.InsertElementOp, (builder.value(llvm.PoisonOp, (), type), value, lane), type)
    result = builder.value(llvm.PoisonOp, (), type)
    for at, (old, new) in enumerate(zip(_members(value.type), _members(type), strict=True)):
        member = builder.build(llvm.ExtractValueOp, container=value, position=(at,), result=old).result
        converted = _convert(builder, member, new)
        result = builder.build(llvm.InsertValueOp, container=result, value=converted, position=(at,)).result
    return result
