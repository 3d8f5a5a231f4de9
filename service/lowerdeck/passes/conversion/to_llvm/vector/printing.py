"""vector.print to calls of the runner utilities."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lowerdeck.dialects import llvm, vector
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import BF16, F16, F32, F64, I64, IndexType, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent, add, multiply
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter
from lowerdeck.passes.conversion.to_llvm.memref.loops import Loop, with_branches
from lowerdeck.passes.conversion.to_llvm.vector.branches import when
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows
from lowerdeck.passes.transforms.expand.small_floats import convert, is_small
from lowerdeck.rewrite.walk import Patterns, Replacement
from lowerdeck.syntax.kinds import I64_ATTR

PATTERNS = Patterns[Converter]()

_MOST_UNROLLED = 16  # a larger vector is printed in loops, from a copy on the stack
_FLOAT_PRINTERS: dict[Type, str] = {F16: "printF16", BF16: "printBF16", F32: "printF32", F64: "printF64"}
_PUNCTUATION = {"newline": "printNewline", "comma": "printComma", "open": "printOpen", "close": "printClose"}


@PATTERNS.on(vector.PrintOp)
def _print(op: vector.PrintOp, cv: Converter) -> Replacement:
    if op.string is not None:
        cv.call("printString", [cv.string("vector_print_str", op.string)])
        return ()
    if op.source is not None:
        value, type = cv.get(op.source), op.source.type
        printer, prepare = _printer(op, cv, scalar_of(type))
        if not isinstance(type, VectorType):
            cv.call(printer, [prepare(value)])
        elif type.size <= _MOST_UNROLLED:
            _print_unrolled(cv, printer, Rows.of(cv, op.source).map(prepare), ())
        else:
            _print_in_loops(cv, printer, Rows.of(cv, op.source).map(prepare))
    if op.punctuation in _PUNCTUATION:
        cv.call(_PUNCTUATION[op.punctuation], [])
    return ()


def _printer(op: vector.PrintOp, cv: Converter, type: Type) -> tuple[str, Callable[[Value], Value]]:
    """The function that prints an element, and what turns a scalar or a row into its arguments."""
    e = LLVMEmitter(cv)
    if type in _FLOAT_PRINTERS:
        return _FLOAT_PRINTERS[type], e.bits if type in (F16, BF16) else lambda value: value
    if is_small(type):
        return _FLOAT_PRINTERS[F32], lambda value: convert(e, value, type, F32)
    if not isinstance(type, IntegerType | IndexType) or bit_width(cv.types.convert(type)) > 64:
        hint = "convert it to f64 or i64 first, or print it in parts"
        raise op.error(f"cannot print {type}", code="unsupported", hint=hint)
    unsigned = isinstance(type, IndexType) or type.signedness == "unsigned"
    is_signed = not unsigned and type.width > 1
    return "printU64" if unsigned else "printI64", lambda value: e.resize(value, I64, is_signed=is_signed)


def _print_unrolled(cv: Converter, printer: str, rows: Rows, at: Position) -> None:
    if len(at) == len(rows.shape):
        cv.call(printer, [rows.element(at)])
        return
    cv.call("printOpen", [])
    for index in range(rows.shape[len(at)]):
        if index:
            cv.call("printComma", [])
        _print_unrolled(cv, printer, rows, (*at, index))
    cv.call("printClose", [])


def _print_in_loops(cv: Converter, printer: str, rows: Rows) -> None:
    element = scalar_of(rows.row(rows.positions[0]).type)
    slot, alignment = cv.stack_slot(element, math.prod(rows.shape)), I64_ATTR.wrap(bit_width(element) // 8)
    for number, at in enumerate(rows.positions):
        cv.store(rows.row(at), cv.gep(slot, element, number * rows.width), {"alignment": alignment})
    # Inside a function that `with_branches` is still making, there is no module to declare these in.
    types = {name: llvm.FuncType(llvm.VOID, ()) for name in ("printOpen", "printComma", "printClose")}
    types[printer] = llvm.FuncType(llvm.VOID, (element,))
    for name, type in types.items():
        cv.declare(name, type)

    def call(name: str, *arguments: Value) -> Sequence[Value]:
        return cv.insert(llvm.CallOp.to(cv.loc, name, types[name], arguments)).results

    def nest(shape: Sequence[int], number: Extent) -> Sequence[Value]:
        if not shape:
            return call(printer, cv.load(cv.gep(slot, element, number), element))
        call("printOpen")
        loop = Loop(cv, shape[0])
        when(cv, cv.compare("ne", loop.index, cv.index(0)), lambda: call("printComma"))
        nest(shape[1:], add(cv, multiply(cv, number, shape[0]), loop.index))
        loop.end()
        return call("printClose")

    with_branches(cv, "print", lambda: nest(rows.shape, 0))
