"""convert-spirv-to-llvm."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from lowerdeck.dialects import spirv
from lowerdeck.dialects.builtin import CastOp, ModuleOp
from lowerdeck.dialects.spirv.attributes import CLIENT_APIS
from lowerdeck.dialects.spirv.constants import SpecConstantOperationOp, YieldOp
from lowerdeck.dialects.spirv.structure import DispatchOp
from lowerdeck.dialects.spirv.types import SpirvType
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import symbol_references
from lowerdeck.ir.types import FunctionType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.from_spirv import (
    arithmetic,
    composites,
    constants,
    control,
    extended,
    interface,
    memory,
)
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter
from lowerdeck.rewrite.walk import Replacement

Pattern = Callable[[Any, Any], Replacement]

PATTERNS: dict[type[Operation], Pattern] = {
    definition: pattern
    for module in (arithmetic, composites, constants, control, extended, interface, memory)
    for definition, pattern in module.PATTERNS.items()
}
_REGIONS = (spirv.ModuleOp, spirv.SelectionOp, spirv.LoopOp, spirv.MergeOp, SpecConstantOperationOp, YieldOp)
_OPENCL_SPACES = {"CrossWorkgroup": 1, "Input": 1, "UniformConstant": 2, "Workgroup": 3, "Generic": 4}
_OPENCL_SPACES |= {"DeviceOnlyINTEL": 5, "HostOnlyINTEL": 6}


class ConvertSpirvToLLVM(Pass, name="convert-spirv-to-llvm"):
    """Lowers the spirv dialect. Each spirv.module becomes a nested module."""

    client_api: str = option(default="Unknown", help="OpenCL gives storage classes address spaces", choices=CLIENT_APIS)

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        ops = root.walk()
        if not any(op.dialect == "spirv" for op in ops):
            return
        for op in ops:
            if isinstance(op, DispatchOp):
                message = f"the launch of {op.kernel} is not lowered, and {self.name} would remove its entry point"
                hint = f"add lower-host-to-llvm before {self.name}; or use the pipeline 'auto'"
                raise CompileError("not_lowered", message, op.loc, hint=hint)
            if isinstance(op, spirv.ModuleOp) and op.parent is not None:
                module = ModuleOp.build(op.loc, sym_name=op.sym_name, body=op.body.take())
                op.parent.insert(module, op)
                op.erase()
                root = module if op is root else root
        cv = SpirvConverter(root, context, _OPENCL_SPACES if self.client_api == "OpenCL" else {})
        convert(cv, PATTERNS)
        _retype_other_dialects(cv)

    def lowers(self) -> Collection[type[Operation]]:
        return {*PATTERNS, *_REGIONS}


def convert(cv: SpirvConverter, patterns: Mapping[type[Operation], Pattern]) -> None:
    def lower(op: Operation, cv: SpirvConverter) -> Replacement:
        cv.op = op
        if op.parent_op is not None and op.parent_op.is_symbol_table and (op.operands or op.results):
            raise op.error("is outside any function, so it cannot be lowered", hint="put it in one")
        return patterns[type(op)](op, cv)

    control.flatten_regions(cv.root)
    for op in cv.root.walk():
        if op.is_symbol_table:
            cv.symbols.of(op)  # build the table now, before lowered symbols duplicate the names
        if type(op) in patterns:
            for reference in symbol_references(op):
                if (symbol := cv.symbols.lookup(op, reference)) is not None:
                    cv.symbol_of[op, reference.root] = symbol
    cv.apply(dict.fromkeys(patterns, lower))


def _retype_other_dialects(cv: SpirvConverter) -> None:
    """No other conversion knows SPIR-V's types, so the functions, loops and branches that carry them change here."""

    def lowered(type: Type) -> Type:
        if isinstance(type, FunctionType):
            return FunctionType(tuple(map(lowered, type.inputs)), tuple(map(lowered, type.results)))
        return cv.types.convert(type) if isinstance(type, SpirvType) else type

    ops = cv.root.walk()
    for op in ops:
        for value in (*op.results, *(arg for region in op.regions for block in region.blocks for arg in block.args)):
            value.type = lowered(value.type)
        if isinstance(signature := op.attrs.get("function_type"), TypeAttr):
            op.set_attr("function_type", TypeAttr(lowered(signature.value)))
    for op in ops:
        if isinstance(op, CastOp) and op.operand_types == op.result_types:
            op.replace(op.operands)
