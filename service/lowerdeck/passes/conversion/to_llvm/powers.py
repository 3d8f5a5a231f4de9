"""Powers with an integer exponent, of any width."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import arith, llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import F64, I1, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter


def float_to_integer_power(e: LLVMEmitter, base: Value, exponent: Value, pow: Callable[[Value, Value], Value]) -> Value:
    """By `pow` in f64. The sign comes from the integer, since a long one loses its last bit as a float.

    llvm.powi will not do: it takes one i32 for all lanes, and its error grows with the exponent.
    """
    written = scalar_of(base.type)
    working = max(F64, written, key=bit_width)
    wide = e.cast(arith.ExtFOp, base, working)
    magnitude = pow(e.cv.intrinsic("fabs", (wide,), wide.type), e.cast(arith.SIToFPOp, exponent, working))
    signed = e.cv.intrinsic("copysign", (magnitude, wide), wide.type)
    return e.cast(arith.TruncFOp, e.select(_is_odd(e, exponent), signed, magnitude), written)


def integer_power(e: LLVMEmitter, base: Value, exponent: Value) -> Value:
    """The power of scalars. Its loop is outlined into a function, since the region here may allow only one block."""
    name = f"__lowerdeck_ipowi_{base.type}"
    if e.cv.table.get(name) is None:
        _define_integer_power(e, name, base.type)
    return e.cv.call(name, (base, exponent), base.type)[0]


def _define_integer_power(e: LLVMEmitter, name: str, type: Type) -> None:
    """Squares and multiplies. A negative exponent, read as unsigned, applies to the reciprocal: 1, -1 or 0."""
    cv, signature = e.cv, llvm.FuncType(type, (type, type))
    function = cv.table.add(llvm.FuncOp.build(cv.loc, sym_name=name, function_type=signature, linkage="internal"))
    entry, loop, done = (function.body.insert(Block((type,) * arguments)) for arguments in (2, 3, 0))
    with cv.at(entry):
        base, exponent = entry.args
        is_unit = e.apply(arith.OrIOp, e.compare("eq", base, 1), e.compare("eq", base, -1))
        first = e.select(e.compare("slt", exponent, 0), e.select(is_unit, base, 0), base)
        cv.insert(llvm.BrOp.to(cv.loc, loop, (e.constant(1, type), first, exponent)))
    with cv.at(loop):
        product, factor, remaining = loop.args
        product = e.select(_is_odd(e, remaining), e.apply(arith.MulIOp, product, factor), product)
        halved = e.apply(arith.ShRUIOp, remaining, 1) if type is not I1 else e.constant(0, type)
        again = Edge(loop, (product, e.apply(arith.MulIOp, factor, factor), halved))
        cv.insert(llvm.CondBrOp.on(cv.loc, e.compare("eq", halved, 0), Edge(done), again))
    with cv.at(done):
        cv.insert(llvm.ReturnOp(cv.loc, (product,)))


def _is_odd(e: LLVMEmitter, integer: Value) -> Value:
    return e.cast(arith.TruncIOp, integer, I1)
