"""Each kernel becomes a host function that launches it, and equal kernels share one. One gpu.module has them all."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.analysis.captures import captured_values
from lowerdeck.dialects import func, fused, gpu, linalg
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import UNIT, StringAttr, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.ir.symbols import SymbolTable, nearest_table
from lowerdeck.passes.base import Context
from lowerdeck.passes.fusion.encoding import decode
from lowerdeck.passes.fusion.nests import Kernel, likely_trips
from lowerdeck.passes.fusion.reading import is_nest
from lowerdeck.passes.gpu.outlining import kernel_of, launch_by_name, sink_into
from lowerdeck.passes.kernels.bodies import prepare
from lowerdeck.passes.kernels.from_buffers import nest_on_buffers, relaxes
from lowerdeck.passes.kernels.sharing import can_fault, copy_into, define_function, structure
from lowerdeck.passes.kernels.splitting import split_reduction
from lowerdeck.passes.kernels.streams import FlatKernel, flatten
from lowerdeck.passes.linalg.loops import loop_sizes, lower_boxes_in_order
from lowerdeck.passes.offload.launching import DeviceEmitter, DeviceScratch
from lowerdeck.passes.offload.memory import queued
from lowerdeck.passes.offload.products import emit_product, plan_product
from lowerdeck.passes.offload.rows import emit_rows
from lowerdeck.passes.offload.selection import independent_loops
from lowerdeck.passes.offload.tensor_cores import has_tensor_cores
from lowerdeck.passes.offload.transposes import emit_transpose, plan_transpose
from lowerdeck.passes.transforms.dead_code import remove_dead_code

_FEW_RESULTS = 16
_PARTS, _PARTS_FOR_FEW = 16, 128  # of a long reduction


class _Launcher(NamedTuple):
    function: func.FuncOp
    description: str


class Launchers:
    """Those of one module."""

    def __init__(self, table: SymbolTable, first: Operation, context: Context) -> None:
        self.table, self.context = table, context
        self._launchers: dict[object, _Launcher] = {}
        nearest_table(first).set_attr(gpu.CONTAINER_MODULE, UNIT)
        self._module = gpu.ModuleOp.build(first.loc, sym_name=table.unused_name("__offloaded"), body=Region(Block()))
        table.block.insert(self._module)
        table.add(self._module)
        self._kernels = 0

    def replace_by_call(self, op: Operation) -> str:
        """Returns what its kernel is like, in words."""
        captured = captured_values(op)
        if (key := structure(op, captured)) not in self._launchers:
            self._launchers[key] = self._generate(op)
        function, description = self._launchers[key]
        arguments = [*op.operands, *captured]
        Builder.ahead_of(op).build(func.CallOp, callee=function.sym_name, arguments=arguments, outputs=[])
        op.erase()
        return description

    def _generate(self, op: Operation) -> _Launcher:
        captured, count = captured_values(op), len(op.operands)
        function = define_function(self.table, "__launch", op.loc, [*op.operands, *captured])
        entry, builder = function.body.entry, DeviceEmitter(function, self.context)
        builder.move_to(entry, entry.last)
        builder.loc = op.loc
        copy = copy_into(builder, op, captured, entry.args[count:])
        copy.set_operands(entry.args[:count])
        if isinstance(copy, linalg.Structured) and not is_nest(copy):
            description = self._emit_loops(builder, copy, function)
        else:
            kernel = self._kernel_of(builder, copy)
            description = self._emit_kernel(builder, kernel)
            if not isinstance(copy, fused.KernelOp):  # whose stages are its own regions
                kernel.stages[0].body.erase()
            copy.erase()
        remove_dead_code(function)
        for launch in (each for each in function.walk() if isinstance(each, gpu.LaunchOp)):
            self._outline(launch if any(map(can_fault, op.walk()[1:])) else queued(launch))
        remove_dead_code(function)
        return _Launcher(function, description)

    def _kernel_of(self, builder: DeviceEmitter, op: Operation) -> Kernel:
        if isinstance(op, fused.KernelOp):
            return decode(op, op.operands)
        nest = nest_on_buffers(op, builder)
        return Kernel(nest.parallel, [nest], relaxes(op, self.context.math))

    def _emit_kernel(self, builder: DeviceEmitter, kernel: Kernel) -> str:
        kernel.is_relaxed &= self.context.machine.opt_level > 0
        flat, scratch = flatten(builder, kernel), DeviceScratch(builder)
        for stage in flat.stages:
            prepare(stage.nest, is_relaxed=flat.is_relaxed)
        parts = _PARTS_FOR_FEW if likely_trips(flat.rows) <= _FEW_RESULTS else _PARTS
        pieces = split_reduction(builder, flat, scratch, parts)
        descriptions = [self._map(builder, piece, scratch) for piece in pieces]
        scratch.free()
        return "; then ".join(descriptions)

    def _map(self, builder: DeviceEmitter, kernel: FlatKernel, scratch: DeviceScratch) -> str:
        if product := plan_product(kernel, has_tensor_cores=has_tensor_cores(self.context.gpu_arch)):
            emit_product(builder, product)
            return product.describe()
        if transpose := plan_transpose(kernel):
            emit_transpose(builder, transpose)
            return "a transpose through shared memory"
        return emit_rows(builder, kernel, scratch)

    def _emit_loops(self, builder: DeviceEmitter, op: linalg.Structured, function: func.FuncOp) -> str:
        """For an op that fusion cannot read. Each thread runs its loops, with one trip of the independent ones."""
        loops, sizes = independent_loops(op), loop_sizes(op, builder)
        shared, box = [sizes[loop] for loop in loops], dict[int, tuple[Mixed, Mixed]]()

        def thread(number: Mixed) -> None:
            for loop, position in zip(loops, builder.digits(number, shared), strict=True):
                box[loop] = position, builder.add(position, 1)
            builder.insert(op)

        builder.for_each_thread(builder.product(shared), thread)
        if op.parent is None:
            op.erase()
        else:
            lower_boxes_in_order(function, self.context.symbols, {op: box})
        return "a thread for each result"

    def _outline(self, launch: gpu.LaunchOp) -> None:
        sink_into(launch)
        arguments, name = captured_values(launch), f"kernel_{self._kernels}"
        self._kernels += 1
        kernel = kernel_of(launch, arguments)
        kernel.set_attr("sym_name", StringAttr(name))
        self._module.body.entry.insert(kernel)
        launch_by_name(launch, SymbolRefAttr(self._module.sym_name, (name,)), arguments)
