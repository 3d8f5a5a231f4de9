"""The LLVM functions that have the header's prototypes, and call the lowered functions."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen.attributes import parameter_attributes
from lowerdeck.codegen.exports.signatures import Export, Passing, Scalar, Slot
from lowerdeck.codegen.spelling import TypeNames, spell_symbol
from lowerdeck.dialects.llvm.attributes import CONVENTIONS
from lowerdeck.ir.diagnostics import CompileError

# LLVM's time on a call grows faster than the square of its scalars, so a wider one is inlined.
_WIDE = 128
_BITS = {"half": "i16", "bfloat": "i16"}


def wrapper_name(export: Export) -> str:
    """Its name until the module's own symbols are out of the way."""
    return f"lowerdeck.export.{export.symbol}"


def define_wrappers(exports: Sequence[Export]) -> str:
    """Text to append to the module's."""
    return "".join(_Wrapper(export).text() for export in exports)


class _Wrapper:
    def __init__(self, export: Export) -> None:
        self.export, self.types = export, TypeNames()
        self.body: list[str] = []
        type, slots = export.function.function_type, export.results
        self.inputs = [self.types[each] for each in type.inputs]
        self.result = self.types[type.result]
        self.results = [self.types[each] for each in getattr(type.result, "fields", ())] if len(slots) > 1 else None
        self.is_wide = sum(map(self.count_parts, (*export.parameters, *slots))) > _WIDE

    def count_parts(self, slot: Slot) -> int:
        return len(slot.parts(self.export.index_width)) if slot.passing is Passing.DESCRIPTOR else 1

    def compute(self, instruction: str) -> str:
        self.body.append(f"%v{len(self.body)} = {instruction}")
        return f"%v{len(self.body) - 1}"

    def text(self) -> str:
        export = self.export
        results = self.results if self.results is not None else [self.result] * (self.result != "void")
        if (sum(map(self.count_parts, export.parameters)), len(export.results)) != (len(self.inputs), len(results)):
            hint = "lower every function with one calling convention"
            message = f"'{export.name}' was lowered to a signature that a C header cannot describe"
            raise CompileError("unsupported", message, export.function.loc, hint=hint)
        parameters = [] if export.returned else [f"ptr %out{position}" for position in range(len(results))]
        arguments: list[str] = []
        for position, slot in enumerate(export.parameters):
            by_value = slot.element if slot.passing is Passing.VALUE else None
            parameters.append(f"{by_value.llvm if by_value else 'ptr'} %in{position}")
            arguments += self.take(slot, f"%in{position}", self.inputs[len(arguments) :][: self.count_parts(slot)])
        returned = self.give(results, self.call(arguments))
        head = f"define {returned} @{wrapper_name(export)}({', '.join(parameters)}) nounwind {{"
        return "\n".join([head, *self.body, "}", ""])

    def take(self, slot: Slot, parameter: str, types: Sequence[str]) -> list[str]:
        """The arguments for one C parameter."""
        if slot.passing is Passing.POINTER:
            return [self.compute(f"load {types[0]}, ptr {parameter}, align 1")]
        if slot.passing is Passing.VALUE:
            assert slot.element is not None
            return [self.convert(parameter, slot.element.llvm, types[0], slot.element)]
        # Volatile accesses keep LLVM from comparing all pairs of them.
        layout, load = f"{{ {', '.join(types)} }}", "load volatile" if self.is_wide else "load"
        fields = [self.compute(f"getelementptr {layout}, ptr {parameter}, i32 0, i32 {n}") for n in range(len(types))]
        return [self.compute(f"{load} {type}, ptr {field}") for type, field in zip(types, fields, strict=True)]

    def call(self, arguments: Sequence[str]) -> str:
        function = self.export.function
        attributes = parameter_attributes(function.arg_attrs, len(arguments), self.types)
        listed = ", ".join(map("{} {}{}".format, self.inputs, attributes, arguments))
        convention = "" if function.convention == "ccc" else CONVENTIONS[function.convention]
        call = f"call {convention} {self.result} {spell_symbol(self.export.name)}({listed})"
        call += " alwaysinline" * (self.is_wide and not function.no_inline)
        if self.result != "void":
            return self.compute(call)
        self.body.append(call)
        return ""

    def give(self, types: Sequence[str], packed: str) -> str:
        """Stores or returns the results, and gives the wrapper's result type."""
        for position, (slot, type) in enumerate(zip(self.export.results, types, strict=True)):
            value = self.compute(f"extractvalue {self.result} {packed}, {position}") if len(types) > 1 else packed
            if slot.passing is Passing.VALUE:
                assert slot.element is not None
                value, type = self.convert(value, type, slot.element.llvm, slot.element), slot.element.llvm
                if self.export.returned:
                    self.body.append(f"ret {type} {value}")
                    return f"{_extension(slot.element)}{type}"
            self.body.append(f"store {'volatile ' * self.is_wide}{type} {value}, ptr %out{position}, align 1")
        self.body.append("ret void")
        return "void"

    def convert(self, value: str, source: str, target: str, scalar: Scalar) -> str:
        """Between a C scalar and the lowered type, in either direction."""
        if source == target:
            return value
        if source.startswith("ptr"):
            cast = "addrspacecast"
        elif source in _BITS or target in _BITS:
            cast = "bitcast"
        else:
            cast = "trunc" if int(source[1:]) > int(target[1:]) else "sext" if scalar.is_signed else "zext"
        return self.compute(f"{cast} {source} {value} to {target}")


def _extension(scalar: Scalar) -> str:
    """What callers may assume of the upper bits. RISC-V sign-extends even an unsigned 32-bit result."""
    if scalar.llvm not in ("i8", "i16", "i32"):
        return ""
    return "signext " if scalar.is_signed or scalar.llvm == "i32" else "zeroext "
