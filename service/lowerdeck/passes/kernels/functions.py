"""Each kernel becomes a function, and equal kernels share one: a model repeats its layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.captures import captured_values
from lowerdeck.dialects import func, fused, memref
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import FunctionType, MemRefType, TensorType
from lowerdeck.passes.base import Context
from lowerdeck.passes.fusion.encoding import decode
from lowerdeck.passes.kernels.bodies import prepare
from lowerdeck.passes.kernels.costs import Costs
from lowerdeck.passes.kernels.emitter import Emitter, Scratch
from lowerdeck.passes.kernels.microkernel import Strip, Tile, emit_strip
from lowerdeck.passes.kernels.pairs import in_pairs
from lowerdeck.passes.kernels.processors import processor_of
from lowerdeck.passes.kernels.products import ProductEmitter
from lowerdeck.passes.kernels.rows import emit_rows
from lowerdeck.passes.kernels.sharing import copy_into, define_function, structure
from lowerdeck.passes.kernels.splitting import split_reduction
from lowerdeck.passes.kernels.streams import FlatKernel, Stream, flatten
from lowerdeck.passes.kernels.tiling import plan_product
from lowerdeck.passes.kernels.weights import Packer, is_static
from lowerdeck.passes.transforms.dead_code import remove_dead_code


@dataclass
class _Function:
    op: func.FuncOp
    sources: dict[Value, tuple[int, Packer | None]]  # for each parameter: which of the caller's values, and how packed
    remarks: list[tuple[str, str]] = field(default_factory=list)


class KernelLibrary:
    """The kernels, microkernels and packed constants of one module."""

    def __init__(self, table: SymbolTable, context: Context) -> None:
        self.table, self.context, self.processor = table, context, processor_of(context.machine)
        self.aliasing = Aliasing()
        self.repacked: set[Operation] = set()  # the globals that a packed copy may have replaced
        self._functions: dict[object, _Function] = {}
        self._microkernels: dict[Tile, func.FuncOp] = {}
        self._packed: dict[tuple[Operation, Packer], memref.GlobalOp] = {}
        self._current: _Function | None = None

    def replace_by_call(self, op: fused.KernelOp) -> None:
        captured, builder = captured_values(op), Builder.ahead_of(op)
        constants = [self._constant_behind(value) for value in op.inputs]
        key = structure(op, captured), tuple(each is None for each in constants)
        function = self._functions.get(key) or self._functions.setdefault(key, self._generate(op, captured, constants))
        values, arguments = [*op.operands, *captured], []
        for number, packer in function.sources.values():
            constant = None if packer is None else constants[number]
            arguments.append(
                values[number] if packer is None or constant is None else self._pack(builder, constant, packer)
            )
        builder.build(func.CallOp, callee=function.op.sym_name, arguments=arguments, outputs=[])
        for code, message in function.remarks[:1]:
            self.context.remark(code, message, op.loc)
        op.erase()

    def _constant_behind(self, buffer: Value) -> memref.GlobalOp | None:
        source, type = self.aliasing.base(buffer).op, buffer.type_as(MemRefType)
        found = self.table.get(source.global_name) if isinstance(source, memref.GetGlobalOp) else None
        if not isinstance(found, memref.GlobalOp) or not found.constant or found.type.element is not type.element:
            return None
        value = found.initial_value
        is_usable = isinstance(value, DenseElementsAttr) and not value.is_splat and found.type.layout is None
        return found if is_usable else None

    def _pack(self, builder: Builder, constant: memref.GlobalOp, packer: Packer) -> Value:
        if (constant, packer) not in self._packed:
            assert isinstance(constant.initial_value, DenseElementsAttr)
            elements, element = packer(constant.initial_value.bits.reshape(-1)), constant.type.element
            self._packed[constant, packer] = self.table.add(
                memref.GlobalOp.build(
                    constant.loc,
                    sym_name=self.table.unused_name("__packed"),
                    sym_visibility="private",
                    type=MemRefType(elements.shape, element),
                    initial_value=DenseElementsAttr.from_data(TensorType(elements.shape, element), elements.tobytes()),
                    constant=True,
                    alignment=64,
                )
            )
            self.repacked.add(constant)
        packed = self._packed[constant, packer]
        whole = builder.build(memref.GetGlobalOp, global_name=packed.sym_name, result=packed.type).result
        return builder.value(memref.CastOp, (whole,), MemRefType((None,), packed.type.element))

    def _define(self, stem: str, loc: Location, like: Sequence[Value]) -> tuple[func.FuncOp, Emitter]:
        made = define_function(self.table, stem, loc, like)
        builder = Emitter(made, self.context.symbols)
        builder.move_to(made.body.entry, made.body.entry.last)
        return made, builder

    def _generate(self, op: fused.KernelOp, captured: list[Value], constants: Sequence[Operation | None]) -> _Function:
        made, builder = self._define("__kernel", op.loc, [*op.operands, *captured])
        entry, count = made.body.entry, len(op.operands)
        function = self._current = _Function(made, {each: (number, None) for number, each in enumerate(entry.args)})
        copy = copy_into(builder, op, captured, entry.args[count:])
        kernel = flatten(builder, decode(copy, entry.args[:count]))
        for stage in kernel.stages:
            prepare(stage.nest, is_relaxed=kernel.is_relaxed)
        fixed = {parameter for parameter, constant in zip(entry.args, constants, strict=False) if constant is not None}
        scratch = Scratch(builder)
        for part in split_reduction(builder, kernel, scratch):
            function.remarks.append(
                self._emit(builder, part, lambda stream: stream.array in fixed and is_static(stream))
            )
        scratch.free()
        copy.erase()
        remove_dead_code(made)
        entry.args = [parameter for parameter in entry.args if parameter.uses]
        function.sources = {parameter: function.sources[parameter] for parameter in entry.args}
        made.set_attr("function_type", TypeAttr(FunctionType(entry.arg_types, ())))
        return function

    def _emit(self, builder: Emitter, kernel: FlatKernel, is_constant: Callable[[Stream], bool]) -> tuple[str, str]:
        """Returns a remark's code and message."""
        if (product := plan_product(kernel, self.processor, is_constant)) is None:
            return emit_rows(builder, kernel, Costs(kernel, self.processor))
        message = f"computed as {product.describe()}"
        paired = in_pairs(builder, kernel) if self.processor.multiplies_pairs else None
        if paired is not None and (halved := plan_product(paired, self.processor, is_constant)) is not None:
            product = replace(halved, tile=halved.tile._replace(is_paired=True))
            message = f"computed, with its factors in pairs, as {product.describe()}"
        ProductEmitter(builder, product, Costs(product.kernel, self.processor), self).emit()
        for stage in set(paired.stages if paired else ()).difference(kernel.stages):
            stage.nest.body.erase()
        return "tiled", message

    def pack_constant(self, stream: Stream, packer: Packer) -> Value:
        assert self._current is not None and stream.array is not None and stream.memory is not None
        parameter = self._current.op.body.entry.add_argument(stream.memory.type)
        self._current.sources[parameter] = self._current.sources[stream.array][0], packer
        return parameter

    def call_microkernel(self, builder: Emitter, tile: Tile, strip: Strip) -> None:
        arguments = strip.values(builder)
        if tile not in self._microkernels:
            self._microkernels[tile], inner = self._define(
                f"__tiles_{tile.rows}x{tile.columns}", builder.loc, arguments
            )
            emit_strip(inner, tile, Strip.of_values(inner.block.args))
        builder.build(func.CallOp, callee=self._microkernels[tile].sym_name, arguments=arguments, outputs=[])
