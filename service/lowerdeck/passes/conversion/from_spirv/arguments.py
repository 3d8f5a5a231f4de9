"""The host's side of a launch: converts its arguments to the kernel's.

A buffer is bound to the memref's own memory. Nothing is copied, so arguments may alias and sizes may be dynamic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import arith, cf, gpu, llvm, spirv
from lowerdeck.dialects.memref.queries import DimOp, ExtractAlignedPointerAsIndexOp
from lowerdeck.dialects.spirv.types import ANY_FLOAT, VALUE, member_count
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I8, I64, INDEX, FloatType, IntegerType, MemRefType, VectorType, bit_width, scalar_of
from lowerdeck.passes.conversion.from_spirv import memory
from lowerdeck.passes.conversion.from_spirv.converter import Place, SpirvConverter
from lowerdeck.passes.conversion.from_spirv.layout import layout_of, round_up
from lowerdeck.passes.conversion.from_spirv.shaders import Parameter, Shader, scalars_in

_WORD_BYTES = 4  # a kernel with no narrow integers reads and writes their memref in whole words


def wanted(shader: Shader) -> str:
    titles = [parameter.title for parameter in shader.parameters]
    listed = f" ({', '.join(titles[:12])}{', ...' * (len(titles) > 12)})" if titles else ""
    return f"'{shader.function.sym_name}' takes {count(len(titles), 'argument')}{listed}"


def kernel_arguments(cv: SpirvConverter, shader: Shader, arguments: Sequence[Value]) -> list[Value]:
    """The operands for the kernel. `cv.op` must be the launch."""
    if len(arguments) != len(shader.parameters):
        raise cv.op.error(f"passes {count(len(arguments), 'value')}, but {wanted(shader)}")
    own: list[Value] = []
    blocks: dict[object, Value] = {}
    for parameter, argument in zip(shader.parameters, arguments, strict=True):
        if parameter.offset is not None:
            if parameter.variables not in blocks:
                block = layout_of(parameter.variables[0].type.pointee)
                blocks[parameter.variables] = memory.allocate(cv, block).address
            _fill(cv, parameter, argument, cv.gep(blocks[parameter.variables], I8, parameter.offset))
        elif parameter.variables:
            blocks[parameter.variables] = _bind(cv, parameter, argument)
        elif parameter.is_value:
            own.append(_fitted(cv, parameter, argument, parameter.layout.type))
        else:
            own.append(_bind(cv, parameter, argument))
    return [*own, *blocks.values()]


def _mismatch(cv: SpirvConverter, parameter: Parameter, argument: Value, why: str, hint: str) -> Exception:
    notes = [Note("it is declared here", variable.loc) for variable in parameter.variables[:1]]
    return cv.op.error(f"passes {argument.type} as {parameter.title}, {why}", hint=hint, notes=notes)


def _bind(cv: SpirvConverter, parameter: Parameter, argument: Value) -> Value:
    if isinstance(argument.type, MemRefType):
        return _memory_of(cv, parameter, argument)
    address = cv.stack_slot(I8, max(parameter.layout.size, 1), parameter.layout.alignment)
    _fill(cv, parameter, argument, address)
    return address


def _fill(cv: SpirvConverter, parameter: Parameter, argument: Value, address: Value) -> None:
    layout = parameter.layout
    if isinstance(argument.type, MemRefType):
        cv.copy_bytes(address, _memory_of(cv, parameter, argument), cv.index(layout.extent))
        return
    while member_count(layout.type) == 1:
        offset, layout = layout.member(0)
        address = cv.gep(address, I8, offset) if offset else address
    memory.store(cv, _fitted(cv, parameter, argument, layout.type), Place(address, layout))


def _fitted(cv: SpirvConverter, parameter: Parameter, argument: Value, due: Type) -> Value:
    """Widens or narrows a scalar to the parameter's type, which depends on the target's types and index width."""
    given, target = argument.type, cv.types.convert(due)
    if given is INDEX and isinstance(target, IntegerType):
        return cv.value(arith.IndexCastOp, (argument,), target)
    if VALUE.accepts(given) and cv.types.convert(given) is target:
        return cv.get(argument)
    if isinstance(given, IntegerType) and isinstance(target, IntegerType) and given.width < target.width:
        return cv.resize(cv.get(argument), target, is_signed=given is not I1 and given.signedness != "unsigned")
    if ANY_FLOAT.accepts(given) and isinstance(target, FloatType) and bit_width(given) < target.width:
        return cv.cast(llvm.FPExtOp, argument, target)
    raise _mismatch(cv, parameter, argument, f"which holds {due.text[:200]}", "pass that type, or a ranked memref")


def _element_bytes(element: Type) -> int | None:
    if scalar_of(element) is INDEX:
        element = VectorType(element.shape, I64) if isinstance(element, VectorType) else I64
    return layout_of(element).size if VALUE.accepts(element) else None


def _memory_of(cv: SpirvConverter, parameter: Parameter, memref: Value) -> Value:
    """The memref's base pointer. The kernel applies the static offset and strides itself."""
    type = memref.type_as(MemRefType)
    element, strided = _element_bytes(type.element), type.strided
    if element is None:
        raise _mismatch(cv, parameter, memref, "but SPIR-V has no such elements", "use integers or floats")
    if type.layout is not None and (strided is None or None in (*type.shape, *strided.strides, strided.offset)):
        hint = "copy it to a memref with the identity layout"
        raise _mismatch(cv, parameter, memref, "but a shader cannot know a dynamic layout", hint)
    if isinstance(cv.op, gpu.LaunchFuncOp):
        _require_width(cv, parameter, memref)
        _require_stride(cv, parameter, memref, element)
    _require_room(cv, parameter, memref, element)
    address = cv.value(ExtractAlignedPointerAsIndexOp, (memref,), INDEX)
    return cv.value(llvm.IntToPtrOp, (cv.value(arith.IndexCastUIOp, (address,), I64),), llvm.PTR)


def _require_width(cv: SpirvConverter, parameter: Parameter, memref: Value) -> None:
    """A kernel that was converted for a target with no 64-bit types would read each element as two."""
    given, (held, *others) = scalar_of(memref.type_as(MemRefType).element), scalars_in(parameter.layout.type) or {I64}
    is_narrowed = isinstance(held, IntegerType | FloatType) and held.width < bit_width(given)
    is_widened = isinstance(given, FloatType) and isinstance(held, FloatType) and held.width > given.width
    if not others and (is_narrowed or is_widened):
        hint = f"give the spirv.target_env the capabilities for {given}, or use a memref of {held}"
        raise _mismatch(cv, parameter, memref, f"whose elements are {held}", hint)


def _require_stride(cv: SpirvConverter, parameter: Parameter, memref: Value, element: int) -> None:
    """The host pads a vector of three lanes to four, while the shader's stride may not."""
    layout = parameter.layout
    while isinstance(layout.type, spirv.StructType) and len(layout.members) == 1:
        layout = layout.members[0]
    is_array = isinstance(layout.type, spirv.ArrayType | spirv.RuntimeArrayType)
    types = (memref.type_as(MemRefType).element, layout.members[0].type) if is_array else ()
    if types and all(isinstance(type, VectorType) for type in types) and layout.stride != element:
        why = f"whose elements are {layout.stride} bytes apart and not {element}"
        raise _mismatch(cv, parameter, memref, why, "use a memref of scalars")


def _require_room(cv: SpirvConverter, parameter: Parameter, memref: Value, element: int) -> None:
    type, needed = memref.type_as(MemRefType), parameter.layout.extent
    fixed = math.prod(size for size in type.shape if size is not None) * element
    if type.layout is not None or not needed:
        return
    if type.has_static_shape:
        if round_up(fixed, _WORD_BYTES) < needed:
            why = f"which needs {needed:,} bytes and gets {fixed:,}"
            raise _mismatch(cv, parameter, memref, why, "pass a larger memref")
    else:
        size = arith.constant(cv, fixed, INDEX)
        for dimension in (index for index, size in enumerate(type.shape) if size is None):
            extent = cv.value(DimOp, (memref, arith.constant(cv, dimension, INDEX)), INDEX)
            size = cv.like(arith.MulIOp, size, extent)
        fits = arith.compare(cv, "uge", size, arith.constant(cv, needed, INDEX))
        cv.build(cf.AssertOp, condition=fits, message=f"{parameter.title} needs at least {needed:,} bytes")
