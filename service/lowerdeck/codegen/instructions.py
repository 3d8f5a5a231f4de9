"""The LLVM instruction for each op of the llvm dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lowerdeck.codegen.attributes import function_attributes, parameter_attributes
from lowerdeck.codegen.frames import stays_off_frame
from lowerdeck.codegen.spelling import address_space, mangle, spell_integer, spell_symbol
from lowerdeck.codegen.writer import Instruction, Writer
from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm import arithmetic, coroutines, intrinsics, linking
from lowerdeck.dialects.llvm.attributes import CONVENTIONS, GEP_FLAGS, OVERFLOW
from lowerdeck.ir.attributes import IntegerAttr, quote
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import FloatType, IntegerType, VectorType, scalar_of
from lowerdeck.syntax.registry import OPS

InstructionT = TypeVar("InstructionT", bound=Instruction)

INSTRUCTIONS: dict[type[Operation], Instruction] = {}

_UNIT_FLAGS = {"isExact": " exact", "isDisjoint": " disjoint", "nonNeg": " nneg"}
_RENAMED_INTRINSICS = {"llvm.vastart": "llvm.va_start", "llvm.vaend": "llvm.va_end", "llvm.vacopy": "llvm.va_copy"}


def writes(*families: type[Operation]) -> Callable[[InstructionT], InstructionT]:
    """Register for every op of these classes. A later entry for a subclass overrides it."""

    def register(instruction: InstructionT) -> InstructionT:
        INSTRUCTIONS.update({op: instruction for op in OPS.values() if issubclass(op, families)})
        return instruction

    return register


def _flags(op: Operation) -> str:
    text = ""
    for key, attr in op.attrs.items():
        if key not in op.signature.attrs:
            continue
        if key == "overflowFlags":
            assert isinstance(attr, IntegerAttr)
            text += "".join(f" {word}" for word in OVERFLOW.words(attr))
        elif key == "fastmathFlags" and any(isinstance(scalar_of(value.type), FloatType) for value in _subject(op)):
            assert isinstance(op, arithmetic.WithFastMath)
            text += "".join(f" {word}" for word in sorted(op.fastmath))
        else:
            text += _UNIT_FLAGS.get(key, "")
    return text


def _subject(op: Operation) -> Sequence[Value]:
    """The values that must be floats for fast-math flags to be allowed."""
    return op.operands if isinstance(op, llvm.FCmpOp) else op.results


def _opcode(op: Operation) -> str:
    return op.name[5:] + _flags(op) if op.attrs else op.name[5:]


# Constants.


@writes(llvm.ConstantOp)
def _constant(op: llvm.ConstantOp, w: Writer) -> None:
    w.inline(op.results[0], w.constants.spell(op.attrs["value"], op.results[0].type))


@writes(llvm.ZeroOp, llvm.UndefOp, llvm.PoisonOp)
def _placeholder(op: Operation, w: Writer) -> None:
    w.names[op.results[0]] = w.constants.placeholder(op.name.rpartition(".")[2], op.results[0].type)


@writes(llvm.AddressOfOp)
def _address_of(op: llvm.AddressOfOp, w: Writer) -> None:
    w.inline(op.results[0], w.symbol(op.global_name))


@writes(linking.Hint)
def _hint(op: linking.Hint, w: Writer) -> None:
    """Metadata is not translated."""


# Arithmetic.


@writes(arithmetic.Binary)
def _binary(op: Operation, w: Writer) -> str:
    lhs, rhs = op.operands
    return f"{_opcode(op)} {w.types[lhs.type]} {w.names[lhs]}, {w.names[rhs]}"


@writes(llvm.FNegOp, llvm.FreezeOp, llvm.SelectOp)
def _on_typed_operands(op: Operation, w: Writer) -> str:
    return f"{_opcode(op)} {w.all_typed(op.operands)}"


@writes(llvm.ExtractElementOp, llvm.InsertElementOp)
def _lane(op: Operation, w: Writer) -> str:
    *values, position = op.operands
    vector = values[0].type_as(VectorType)
    # A single lane can only be lane 0, or the result is poison. With AVX-512, LLVM aborts on a variable lane of one i1.
    is_single = vector.size == 1 and not vector.scalable and not isinstance(position.op, llvm.ConstantOp)
    return f"{_opcode(op)} {w.all_typed(values)}, {'i64 0' if is_single else w.typed(position)}"


@writes(llvm.ICmpOp, llvm.FCmpOp)
def _compare(op: llvm.ICmpOp | llvm.FCmpOp, w: Writer) -> str:
    lhs, rhs = op.operands
    return f"{_opcode(op)} {op.predicate.lstrip('_')} {w.typed(lhs)}, {w.names[rhs]}"


@writes(arithmetic.Cast)
def _cast(op: Operation, w: Writer) -> str | None:
    if op.operands[0].type is op.results[0].type:
        w.names[op.results[0]] = w.names[op.operands[0]]
        return None
    return f"{_opcode(op)} {w.typed(op.operands[0])} to {w.types[op.results[0].type]}"


@writes(llvm.ExtractValueOp, llvm.InsertValueOp)
def _member(op: llvm.ExtractValueOp | llvm.InsertValueOp, w: Writer) -> str:
    return f"{op.name[5:]} {w.all_typed(op.operands)}, {', '.join(map(str, op.position))}"


@writes(llvm.ShuffleVectorOp)
def _shuffle(op: llvm.ShuffleVectorOp, w: Writer) -> str:
    lanes = ", ".join(f"i32 {'poison' if lane < 0 else lane}" for lane in op.mask)
    return f"shufflevector {w.all_typed(op.operands)}, <{len(op.mask)} x i32> <{lanes}>"


# Memory.


def _alignment(op: Operation) -> str:
    alignment = op.attrs.get("alignment")
    return f", align {alignment.value}" if isinstance(alignment, IntegerAttr) else ""


def _volatile(op: Operation) -> str:
    return " volatile" if "volatile_" in op.attrs else ""


def _scope(name: str | None) -> str:
    return f" syncscope({quote(name)})" if name else ""


@writes(llvm.AllocaOp)
def _alloca(op: llvm.AllocaOp, w: Writer) -> str:
    space = address_space(op.result.type_as(llvm.PointerType).space)
    room = f"{'inalloca ' * op.inalloca}{w.types[op.element_type]}, {w.typed(op.size)}"
    on_stack = ", !coro.outside.frame !{}" if stays_off_frame(op) else ""
    return f"alloca {room}{_alignment(op)}{',' * bool(space)}{space}{on_stack}"


@writes(llvm.GEPOp)
def _gep(op: llvm.GEPOp, w: Writer) -> str:
    return f"getelementptr{gep_flags(op)} {gep_operands(op, w)}"


def gep_flags(op: llvm.GEPOp) -> str:
    flags = op.attrs.get("noWrapFlags")
    return "".join(f" {word}" for word in GEP_FLAGS.words(flags)) if isinstance(flags, IntegerAttr) else ""


def gep_operands(op: llvm.GEPOp, w: Writer) -> str:
    indices = "".join([f", i32 {index}" if isinstance(index, int) else f", {w.typed(index)}" for index in op.indices])
    return f"{w.types[op.element_type]}, {w.typed(op.operands[0])}{indices}"


@writes(llvm.LoadOp, llvm.StoreOp)
def _access(op: llvm.LoadOp | llvm.StoreOp, w: Writer) -> str:
    operands = f"{w.types[op.results[0].type]}, {w.typed(op.operands[0])}" if op.results else w.all_typed(op.operands)
    if not op.attrs:
        return f"{op.name[5:]} {operands}"
    order = "" if op.ordering == "not_atomic" else f"{_scope(op.syncscope)} {op.ordering}"
    hints = ", !nontemporal !{i32 1}" * op.nontemporal + w.metadata.of_access(op.attrs)
    return f"{op.name[5:]}{' atomic' * bool(order)}{_volatile(op)} {operands}{order}{_alignment(op)}{hints}"


@writes(llvm.AtomicRMWOp)
def _atomic_rmw(op: llvm.AtomicRMWOp, w: Writer) -> str:
    order = f"{_scope(op.syncscope)} {op.ordering}{_alignment(op)}{w.metadata.of_access(op.attrs)}"
    return f"atomicrmw{_volatile(op)} {op.operation.lstrip('_')} {w.all_typed(op.operands)}{order}"


@writes(llvm.CmpXchgOp)
def _compare_exchange(op: llvm.CmpXchgOp, w: Writer) -> str:
    order = f"{_scope(op.syncscope)} {op.success_ordering} {op.failure_ordering}{_alignment(op)}"
    order += w.metadata.of_access(op.attrs)
    return f"cmpxchg{' weak' * op.weak}{_volatile(op)} {w.all_typed(op.operands)}{order}"


@writes(llvm.FenceOp)
def _fence(op: llvm.FenceOp, w: Writer) -> str:
    return f"fence{_scope(op.syncscope)} {op.ordering}"


# Control.


@writes(llvm.BrOp)
def _branch(op: llvm.BrOp, w: Writer) -> None:
    w.branch(op, lambda labels: f"br {labels[0]}{w.metadata.of_branch(op.attrs) if op.attrs else ''}")


@writes(llvm.CondBrOp)
def _conditional_branch(op: llvm.CondBrOp, w: Writer) -> None:
    metadata = w.metadata.of_branch(op.attrs)
    w.branch(op, lambda labels: f"br {w.typed(op.operands[0])}, {labels[0]}, {labels[1]}{metadata}")


@writes(llvm.SwitchOp)
def _switch(op: llvm.SwitchOp, w: Writer) -> None:
    type, numbers = op.flag.type_as(IntegerType), [number for number, _ in op.cases]
    if len(set(numbers)) != len(numbers):
        raise op.error("has two cases of one value", hint="remove one of them")

    def spell(labels: list[str]) -> str:
        cases = (f"{type} {spell_integer(n, type)}, {label}" for n, label in zip(numbers, labels[1:], strict=True))
        return f"switch {w.typed(op.flag)}, {labels[0]} [ {'  '.join(cases)} ]" + w.metadata.of_branch(op.attrs)

    w.branch(op, spell)


@writes(llvm.ReturnOp)
def _return(op: llvm.ReturnOp, w: Writer) -> str:
    return f"ret {w.all_typed(op.operands) or 'void'}"


@writes(llvm.UnreachableOp)
def _unreachable(op: llvm.UnreachableOp, w: Writer) -> str:
    return "unreachable"


@writes(llvm.VaArgOp)
def _variadic_argument(op: llvm.VaArgOp, w: Writer) -> str:
    return f"va_arg {w.typed(op.list_address)}, {w.types[op.result.type]}"


# Calls.


def result_type(op: Operation, w: Writer) -> str:
    return w.types[op.results[0].type] if op.results else "void"


def _arguments(op: llvm.CallOp | llvm.CallIntrinsicOp, w: Writer) -> str:
    attributes = parameter_attributes(op.arg_attrs, len(op.arguments), w.types)
    pairs = zip(op.arguments, attributes, strict=True)
    return ", ".join([f"{w.types[value.type]} {attrs}{w.names[value]}" for value, attrs in pairs])


@writes(llvm.CallOp)
def _call(op: llvm.CallOp, w: Writer) -> str:
    callee = w.names[op.operands[0]] if op.callee is None else w.symbol(op.callee)
    type = result_type(op, w) if op.variadic_type is None else w.types[op.variadic_type]
    tail = "" if op.tail_call == "none" else f"{op.tail_call} "
    convention = "" if op.convention == "ccc" else f" {CONVENTIONS[op.convention]}"
    result = "".join(parameter_attributes(op.res_attrs, 0, w.types))
    hints = function_attributes(op) + w.metadata.of_access(op.attrs)
    return f"{tail}call{_flags(op)}{convention} {result}{type} {callee}({_arguments(op, w)}){hints}"


@writes(llvm.CallIntrinsicOp)
def _call_intrinsic(op: llvm.CallIntrinsicOp, w: Writer) -> str:
    # LLVM declares it, and completes its name from the types.
    return f"call{_flags(op)} {result_type(op, w)} {spell_symbol(op.intrinsic)}({_arguments(op, w)})"


@writes(coroutines.NoneOp)
def _no_token(op: coroutines.NoneOp, w: Writer) -> None:
    w.inline(op.result, "none")


@writes(coroutines.Intrinsic)
def _coroutine_intrinsic(op: coroutines.Intrinsic, w: Writer) -> str:
    return f"call {result_type(op, w)} @{op.name.replace('.intr', '')}({w.all_typed(op.operands)})"


@writes(coroutines.EndOp)
def _coroutine_end(op: coroutines.EndOp, w: Writer) -> None:
    """The op keeps the result that the intrinsic had before LLVM 22. Only an unwinding end could give true."""
    w.emit(f"call void @llvm.coro.end({w.all_typed(op.operands)})")
    w.inline(op.result, "false")


@writes(llvm.InlineAsmOp)
def _inline_assembly(op: llvm.InlineAsmOp, w: Writer) -> str:
    chosen = {
        "sideeffect": op.has_side_effects,
        "alignstack": op.is_align_stack,
        "inteldialect": op.asm_dialect == "intel",
    }
    keywords = "".join(f"{word} " for word, is_set in chosen.items() if is_set)
    given = () if op.operand_attrs is None else op.operand_attrs.items
    elements = [getattr(getattr(attrs, "mapping", {}).get("elementtype"), "value", None) for attrs in given]
    arguments = [
        w.typed(value) if element is None else f"{w.types[value.type]} elementtype({w.types[element]}) {w.names[value]}"
        for value, element in zip(op.inputs, elements + [None] * len(op.inputs), strict=False)
    ]
    callee = f"asm {keywords}{quote(op.asm_string)}, {quote(op.constraints)}"
    return f"call {result_type(op, w)} {callee}({', '.join(arguments)})"


def _intrinsic_call(op: intrinsics.Intrinsic, w: Writer, arguments: Sequence[tuple[str, str]]) -> str:
    """Each argument is its type and its spelled value, with any attributes."""
    name, result = op.name.replace("intr.", "", 1), result_type(op, w)
    name = _RENAMED_INTRINSICS.get(name, name)
    if op.overloads is None:
        callee = spell_symbol(name)
    else:
        values = op.operands + op.results
        suffix = "".join(f".{mangle(values[position].type)}" for position in op.overloads)
        callee = w.declare(name + suffix, result, [type for type, _ in arguments])
    return f"call{_flags(op)} {result} {callee}({', '.join(f'{type} {text}' for type, text in arguments)})"


def _operands(op: Operation, w: Writer) -> list[tuple[str, str]]:
    return [(w.types[value.type], w.names[value]) for value in op.operands]


@writes(intrinsics.Intrinsic)
def _intrinsic(op: intrinsics.Intrinsic, w: Writer) -> str:
    arguments = _operands(op, w)
    for key in op.immediates:
        attr = op.attrs[key]
        assert isinstance(attr, IntegerAttr)
        arguments.append((w.types[attr.type], w.constants.spell(attr, attr.type)))
    return _intrinsic_call(op, w, arguments)


@writes(intrinsics.MaskedAccess)
def _masked_access(op: intrinsics.MaskedAccess, w: Writer) -> str:
    arguments, address = _operands(op, w), 0 if op.results else 1
    type, name = arguments[address]
    arguments[address] = type, f"align {op.alignment} {name}" if op.alignment else name
    if isinstance(op, intrinsics.MaskedLoad) and op.pass_through is None:
        arguments.append((result_type(op, w), "poison"))
    return _intrinsic_call(op, w, arguments)


@writes(intrinsics.ConstrainedTruncation)
def _constrained_truncation(op: intrinsics.ConstrainedTruncation, w: Writer) -> str:
    modes = (f"round.{op.rounding_mode}", f"fpexcept.{op.exception_behavior}")
    return _intrinsic_call(op, w, _operands(op, w) + [("metadata", f'!"{mode}"') for mode in modes])
