"""Hints for mistakes in types and regions that the parser and the verifier find. Each names the op that fixes it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir import slips
from lowerdeck.ir.constraints import is_signless
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import (
    F32,
    I1,
    I64,
    INDEX,
    AnyMemRefType,
    FloatType,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
    scalar_of,
    spell_types,
    with_scalar,
)
from lowerdeck.syntax.registry import OPS

NO_EARLY_RETURN = (
    "a function cannot return from inside a region: pass the value out with {} as a result of the op, "
    "and return after it; to leave early, branch with cf.cond_br"
)
# The ops that do the same work: on integers, with the signed form first, and on floats.
_TWINS = (
    *((f"arith.{stem}i", f"arith.{stem}f") for stem in ("add", "sub", "mul", "cmp", "trunc")),
    *((f"arith.{stem}si arith.{stem}ui", f"arith.{stem}f") for stem in ("div", "rem", "ext")),
    *((f"arith.{stem}si arith.{stem}ui", f"arith.{stem}imumf arith.{stem}numf") for stem in ("max", "min")),
    *((f"llvm.{stem}", f"llvm.f{stem}") for stem in ("add", "sub", "mul")),
    *((f"llvm.s{stem} llvm.u{stem}", f"llvm.f{stem}") for stem in ("div", "rem")),
    *((f"spirv.I{stem}", f"spirv.F{stem}") for stem in ("Add", "Sub", "Mul")),
    ("spirv.SDiv spirv.UDiv", "spirv.FDiv"),
    ("llvm.icmp", "llvm.fcmp"),
    ("math.absi", "math.absf"),
    ("math.ipowi", "math.powf"),
)
_ON_FLOATS = {name: floats for integers, floats in _TWINS for name in integers.split()}
_ON_INTEGERS = {name: integers for integers, floats in _TWINS for name in floats.split()}
_SHAPE_CASTS: tuple[str, ...] = (
    "memref.cast",
    "memref.memory_space_cast",
    "tensor.cast",
    "vector.shape_cast",
    "vector.broadcast",
)
_ELEMENT_CASTS = [f"arith.{name}" for name in ("index_cast", "extsi", "trunci", "extf", "truncf", "sitofp", "fptosi")]
_UNSIGNED = {"arith.extsi": "arith.extui", "arith.sitofp": "arith.uitofp", "arith.fptosi": "arith.fptoui"}


def hint_for(slip: slips.Slip) -> str | None:
    match slip:
        case slips.WrongTypes(given, due):
            return _mend_values(given, due)
        case slips.WrongYield(terminator, given, due):
            return _mend_yield(terminator, given, due)
        case slips.RejectedType():
            return _mend_rejected(slip)
        case slips.WrongSubscripts(memref, number):
            return _mend_subscripts(memref, number)
        case slips.NoTerminator(owner, region):
            return _add_terminator(owner, region)
        case slips.Misplaced(op):
            return _mend_place(op)


def _name(value: Value) -> str:
    return (value.name or "%value")[:40]


def _mend_values(given: Sequence[Value], due: Sequence[Type]) -> str | None:
    if len(given) != len(due):
        return f"pass {count(len(due), 'value')}" + f", of ({spell_types(due)})" * bool(due)
    wrong = next(((value, type) for value, type in zip(given, due, strict=True) if value.type is not type), None)
    return None if wrong is None else _convert(*wrong)


def _convert(value: Value, due: Type) -> str | None:
    name, given = _name(value), value.type
    if (op := _cast(given, due)) is not None:
        unsigned = f" ({_UNSIGNED[op]} if unsigned)" if op in _UNSIGNED else ""
        return f"convert it first: {op} {name} : {given} to {due}{unsigned}"
    if due is I1 and (given is INDEX or is_signless(given) or isinstance(given, FloatType)):
        compare = "arith.cmpf une" if isinstance(given, FloatType) else "arith.cmpi ne"
        return f"compare it to get an i1: {compare}, {name}, %zero : {given}"
    if (
        INDEX in (scalar_of(given), scalar_of(due))
        and _cast(given, step := with_scalar(given, I64))
        and _cast(step, due)
    ):
        return f"convert it in two steps: {_cast(given, step)} to {step}, then {_cast(step, due)} to {due}"
    if isinstance(given, MemRefType) and given.element is due:
        return f"read an element first: memref.load {name}[...] : {given}"
    if isinstance(given, VectorType | TensorType) and given.element is due:
        return f"take an element first, with {'vector' if isinstance(given, VectorType) else 'tensor'}.extract"
    if isinstance(given, MemRefType) and isinstance(due, MemRefType) and given.element is due.element:
        return "no memref.cast joins these: take a view with memref.subview, expand_shape or collapse_shape, or copy"
    return None


def _cast(given: Type, due: Type) -> str | None:
    """The one op that turns a value of one type into the other: the first that its own verifier accepts."""
    names = _SHAPE_CASTS
    if not isinstance(given, AnyMemRefType) and scalar_of(due) is not I1:  # a cast to i1 keeps only the lowest bit
        names += tuple(_UNSIGNED.get(name, name) if scalar_of(given) is I1 else name for name in _ELEMENT_CASTS)
    for name in filter(OPS.__contains__, names):
        op = OPS[name](Location.at(1, 1), (Value(given),), (due,))
        with contextlib.suppress(CompileError):
            op.signature.verify(op)
            op.verify()
            return name
    return None


def _mend_rejected(slip: slips.RejectedType) -> str | None:
    op, value, rule = slip
    scalar = scalar_of(value.type)
    is_float = isinstance(scalar, FloatType)
    if not (is_float or scalar is INDEX or isinstance(scalar, IntegerType)):
        return None
    if isinstance(scalar, IntegerType) and not is_signless(scalar):
        return f"integers have no sign here: write i{scalar.width}, and choose between the signed and unsigned ops"
    if len(op.operands) == len(op.results) == 1 and op.operand_types != op.result_types and op.dialect == "arith":
        right = _cast(op.operands[0].type, op.results[0].type)
        return f"this cast is {right}" if right else _convert(op.operands[0], op.results[0].type)
    if value.op is op:
        return None
    twins = (_ON_FLOATS if is_float else _ON_INTEGERS).get(op.name)
    if twins and (scalar is not INDEX or op.dialect == "arith"):
        return f"on {'floats' if is_float else 'integers'}, use {' or '.join(twins.split())}"
    due = next((each for other in (I64, INDEX, F32, I1) if rule.accepts(each := with_scalar(value.type, other))), None)
    return None if due is None else _convert(value, due)


def _mend_subscripts(memref: Value, given: int) -> str | None:
    if not isinstance(memref.type, MemRefType):
        return None
    rank = memref.type.rank
    subscripts = ", ".join(f"%i{number}" for number in range(min(rank, 8))) + ", ..." * (rank > 8)
    view = "memref.collapse_shape or memref.subview" if given < rank else "memref.expand_shape"
    return f"write {_name(memref)}[{subscripts}], or make a view of rank {given} with {view}"


def _spell_terminator(name: str, types: Sequence[Type]) -> str:
    values = ", ".join(f"%value{number + 1}" for number in range(len(types))) if len(types) > 1 else "%value"
    return f"{name} {values} : {spell_types(types)}" if types else name


def _short(name: str) -> str:
    return name.removeprefix("func.")


def _mend_yield(terminator: Operation, given: Sequence[Value], due: Sequence[Type]) -> str | None:
    owner = terminator.parent_op
    if len(given) == len(due):
        return _mend_values(given, due)
    if due:
        return f"end the region with '{_spell_terminator(_short(terminator.name), due)}'"
    types = spell_types(value.type for value in given)
    if isinstance(owner, FunctionLike):
        return f"declare what it returns: write '-> ({types})' after the function's parameters"
    return f"declare the op's results, as in '-> ({types})'; a loop carries them in iter_args"


def _terminators_of(owner: Operation, region: Region | None) -> list[str]:
    fields = [field for field in owner.signature.regions if field.terminator and region in field.regions(owner)]
    named = [field.terminator for field in fields if field.terminator]
    named = named or [name for name, op in OPS.items() if op.is_terminator and owner.name in op.parents]
    return named or [name for name in (f"{owner.dialect}.yield", f"{owner.dialect}.return") if name in OPS]


def _add_terminator(owner: Operation, region: Region) -> str | None:
    names = _terminators_of(owner, region)
    if isinstance(owner, FunctionLike) and len(names) == 1:
        return f"end it with '{_spell_terminator(_short(names[0]), owner.type.results)}', or with a branch"
    return f"end it with {' or '.join(names)}" if names else None


def _mend_place(op: Operation) -> str | None:
    parent = op.parent_op
    if parent is None or op.parent is None or not op.is_terminator:
        return None
    names = " or ".join(map(_short, _terminators_of(parent, op.parent.parent)))
    if any(isinstance(outer, FunctionLike) and outer.name in op.parents for outer in op.ancestors()):
        return NO_EARLY_RETURN.format(names or "its terminator")
    return f"a region of {parent.full_name} ends with {names}" if names else None
