"""map-memref-spirv-storage-class."""

from __future__ import annotations

from lowerdeck.dialects import gpu, spirv
from lowerdeck.ir.attributes import IntegerAttr, TypeAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import AnyMemRefType, FunctionType, MemRefType, UnrankedMemRefType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_spirv.target import Target
from lowerdeck.syntax.kinds import EnumAttr

_IN_BOTH = {1: "Generic", 3: "Workgroup", 5: "Private", 6: "Function"}
_OPENCL = {**_IN_BOTH, 0: "CrossWorkgroup", 4: "UniformConstant", 7: "Image"}
_VULKAN = {**_IN_BOTH, 0: "StorageBuffer", 4: "Uniform", 7: "PushConstant", 8: "UniformConstant", 9: "Input"}
_VULKAN |= {10: "Output", 11: "PhysicalStorageBuffer", 12: "Image"}
_NUMBERS: dict[Attribute | None, int] = {None: 0, gpu.GLOBAL: 0, gpu.WORKGROUP: 3, gpu.PRIVATE: 6}


def storage_class(op: Operation, type: AnyMemRefType, *, is_kernel: bool) -> str:
    space, classes = type.space, _OPENCL if is_kernel else _VULKAN
    if isinstance(space, EnumAttr) and spirv.STORAGE_CLASS.accepts(space):
        return space.cases[0]
    number = space.value if isinstance(space, IntegerAttr) else _NUMBERS.get(space)
    if number is None or number not in classes:
        hint = f"use a #spirv.storage_class, a #gpu.address_space, or one of {sorted(classes)}"
        message = f"the memory space of {type} has no SPIR-V storage class"
        raise CompileError("unsupported_type", message, op.loc, hint=hint)
    return classes[number]


class MapStorageClasses(Pass, name="map-memref-spirv-storage-class"):
    """Gives each memref the SPIR-V storage class that its memory space stands for."""

    client_api: str = option(
        default="vulkan", help="whose numbering to use where there is no spirv.target_env", choices=("vulkan", "opencl")
    )

    def run(self, root: Operation, context: Context) -> None:
        is_kernel: dict[Operation | None, bool] = {}
        for op in root.walk():
            if op is root or spirv.TARGET_ENV_KEY in op.attrs:
                target = Target(op)
                is_kernel[op] = target.is_kernel if target.is_stated else self.client_api == "opencl"
            else:
                is_kernel[op] = is_kernel[op.parent_op]
            for value in (*op.results, *(arg for each in op.regions for block in each.blocks for arg in block.args)):
                value.type = _mapped(op, value.type, is_kernel[op])
            for key, attr in op.attrs.items():
                if isinstance(attr, TypeAttr):
                    op.set_attr(key, TypeAttr(_mapped(op, attr.value, is_kernel[op])))


def _mapped(op: Operation, type: Type, is_kernel: bool) -> Type:
    if isinstance(type, FunctionType):
        inputs, results = (tuple(_mapped(op, each, is_kernel) for each in side) for side in (type.inputs, type.results))
        return FunctionType(inputs, results)
    if not isinstance(type, AnyMemRefType):
        return type
    space = spirv.STORAGE_CLASS.wrap(storage_class(op, type, is_kernel=is_kernel))
    element = _mapped(op, type.element, is_kernel)
    if isinstance(type, MemRefType):
        return MemRefType(type.shape, element, type.layout, space)
    return UnrankedMemRefType(element, space)
