"""Outlines each gpu.launch into a kernel in a module of its own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from lowerdeck.analysis.captures import captured_values
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, gpu, llvm, memref
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.attributes import UNIT, DenseArrayAttr, IntegerAttr, StringAttr, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.symbols import SymbolTable, nearest_table, symbol_name, symbol_references
from lowerdeck.ir.types import I32, FunctionType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE

# In the order of a launch's block arguments.
_QUERIES = (gpu.BlockIdOp, gpu.ThreadIdOp, gpu.GridDimOp, gpu.BlockDimOp, gpu.ClusterIdOp, gpu.ClusterDimBlocksOp)
_MAX_SINK_DEPTH = 16


def _redirect(ops: Iterable[Operation], values: dict[Value, Value]) -> None:
    for op in ops:
        if any(operand in values for operand in op.operands):
            op.set_operands([values.get(operand, operand) for operand in op.operands])


def _launches(root: Operation) -> list[gpu.LaunchOp]:
    return [op for op in root.walk() if isinstance(op, gpu.LaunchOp)]


class SinkIndexComputations(Pass, name="gpu-launch-sink-index-computations"):
    """Copies constants, and cheap ops on what a launch uses anyway, into it, so that its kernel takes fewer values."""

    def run(self, root: Operation, context: Context) -> None:
        for launch in _launches(root):
            sink_into(launch)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.has(gpu.LaunchOp) else None


def sink_into(launch: gpu.LaunchOp) -> None:
    captured = captured_values(launch)
    passed, users = set(captured), launch.walk()[1:]
    entry, cloner = launch.body.entry, Cloner()
    start = entry.first
    verdicts: dict[Value, bool] = {}

    def sinks(value: Value, depth: int) -> bool:
        if value not in verdicts:
            op = value.op
            is_cheap = isinstance(op, memref.DimOp | arith.SelectOp | arith.CmpIOp) or value.constant is not None
            verdicts[value] = False
            if op is not None and is_cheap and depth < _MAX_SINK_DEPTH:
                verdicts[value] = all(sinks(operand, depth + 1) or operand in passed for operand in op.operands)
                if verdicts[value]:
                    entry.insert(cloner.op(op), start)
        return verdicts[value]

    for value in captured:
        sinks(value, 0)
    _redirect(users, cloner.values)


class KernelOutlining(Pass, name="gpu-kernel-outlining"):
    """Moves the region of each gpu.launch into a kernel, with copies of the functions and globals that it uses."""

    needs_symbol_table = True
    ignored_options = ("data-layout-str",)

    def run(self, root: Operation, context: Context) -> None:
        modules: dict[Operation, list[gpu.LaunchOp]] = {}
        for launch in _launches(root):
            if launch.enclosing(gpu.LaunchOp) or launch.enclosing(gpu.ModuleOp):
                raise launch.error("is in device code", code="unsupported", hint="launch every kernel from the host")
            modules.setdefault(nearest_table(launch), []).append(launch)
        for module, launches in modules.items():
            module.set_attr(gpu.CONTAINER_MODULE, UNIT)
            outliner = _Outliner(context.symbols.of(module))
            for launch in launches:
                outliner.outline(launch)
            outliner.drop_device_functions()

    def lowers(self) -> Collection[type[Operation]]:
        return gpu.LaunchOp, gpu.TerminatorOp


def _names_used(*ops: Operation) -> Counter[str]:
    return Counter(reference.root for op in ops for inner in op.walk() for reference in symbol_references(inner))


class _Outliner:
    def __init__(self, table: SymbolTable) -> None:
        self.table = table
        self.uses = _names_used(*(op for op in table.block.ops if not op.is_symbol_table))
        self.copied: dict[str, Operation] = {}
        self.last_placed: dict[Operation, Operation] = {}

    def outline(self, launch: gpu.LaunchOp) -> None:
        owner = next(op for op in (launch, *launch.ancestors()) if op.parent is self.table.block)
        # PTX allows few characters in a name.
        stem = re.sub(r"\W|^(?=\d)", "_", f"{symbol_name(owner) or 'launch'}_kernel", flags=re.ASCII)
        arguments = captured_values(launch)
        kernel = kernel_of(launch, arguments)
        symbols = self._symbols_for(kernel)
        name = launch.function or stem
        while name in symbols:
            name += "_"
        kernel.set_attr("sym_name", StringAttr(name))
        body = Block()
        for op in (kernel, *(Cloner().op(symbol) for symbol in symbols.values())):
            body.insert(op)
        self.copied.update(symbols)
        module = gpu.ModuleOp.build(
            launch.loc, sym_name=self.table.unused_name(launch.module or name), body=Region(body)
        )
        self.table.block.insert(module, self.last_placed.get(owner, owner).next)
        self.last_placed[owner] = self.table.add(module)
        launch_by_name(launch, SymbolRefAttr(module.sym_name, (name,)), arguments)

    def _reachable(self, names: Iterable[str]) -> dict[str, Operation]:
        found: dict[str, Operation] = {}
        pending = list(names)
        for name in pending:
            symbol = self.table.get(name)
            if name not in found and symbol is not None and not symbol.is_symbol_table:
                found[name] = symbol
                pending += _names_used(symbol)
        return found

    def _symbols_for(self, kernel: gpu.FuncOp) -> dict[str, Operation]:
        """The symbols to copy. A variable that other code uses too is refused: the two copies would diverge."""
        symbols = self._reachable(_names_used(kernel))
        own_uses = _names_used(kernel, *symbols.values())
        for name, symbol in self._reachable(name for name in symbols if self.uses[name] > own_uses[name]).items():
            if _is_variable(symbol):
                message = f"the kernel would get its own copy of {SymbolRefAttr(name)}, which other code uses too"
                hint = "get the global ahead of the launch and register it with gpu.host_register, or make it constant"
                raise CompileError("unsupported", message, kernel.loc, hint=hint, notes=[Note("this one", symbol.loc)])
        return symbols

    def drop_device_functions(self) -> None:
        """Erase the copied functions that contain device ops and that only kernels call: the host cannot lower them."""
        if not self.copied:
            return
        others = (op for op in self.table.block.ops if symbol_name(op) not in self.copied and not op.is_symbol_table)
        needed = self._reachable(_names_used(*others))
        on_device = {name for name, op in self.copied.items() if any(map(is_device_op, op.walk()))}
        for name in [name for name in self.copied if name not in needed and on_device & self._reachable([name]).keys()]:
            self.table.symbols.pop(name).erase()


def launch_by_name(launch: gpu.LaunchOp, kernel: SymbolRefAttr, arguments: list[Value]) -> None:
    call = gpu.LaunchFuncOp.over(
        launch.loc,
        [*launch.sizes, *launch.cluster],
        dependencies=launch.dependencies,
        shared_bytes=launch.shared_bytes,
        async_token=launch.result_types,
        kernel=kernel,
        arguments=arguments,
    )
    launch.replace(Builder.ahead_of(launch).insert(call).results)


def is_device_op(op: Operation) -> bool:
    return isinstance(op, TargetIntrinsic | gpu.DeviceOp)


def _is_variable(symbol: Operation) -> bool:
    """Whether it is a mutable global that persists between launches."""
    if isinstance(symbol, llvm.GlobalOp):
        return not symbol.constant and symbol.addr_space != SHARED_SPACE
    if isinstance(symbol, memref.GlobalOp):
        space = symbol.type.space
        is_shared = space is gpu.WORKGROUP or (isinstance(space, IntegerAttr) and space.value == SHARED_SPACE)
        return not symbol.constant and not is_shared
    return False


def kernel_of(launch: gpu.LaunchOp, arguments: list[Value]) -> gpu.FuncOp:
    """Move the launch's region into a new kernel, which has no name yet."""
    attrs: dict[str, Attribute] = {key: launch.attrs[key] for key in launch.ATTRIBUTION_KEYS if key in launch.attrs}
    for key, sizes in (("known_grid_size", launch.sizes[:3]), ("known_block_size", launch.sizes[3:])):
        known = tuple(size.constant_int or 0 for size in sizes)
        if all(0 < size < 2**31 for size in known):
            attrs[key] = DenseArrayAttr(I32, known)
    entry, users = launch.body.entry, launch.walk()[1:]
    indices, attributions = entry.args[: launch.parameter_count], entry.args[launch.parameter_count :]
    entry.args = []
    _redirect(users, {value: entry.add_argument(value.type) for value in arguments})
    entry.args += attributions
    builder = Builder(launch.loc, entry, entry.first)
    for position, index in enumerate(indices):
        if index.uses:
            index.replace_uses(builder.build(_QUERIES[position // 3], dimension=gpu.AXES[position % 3]).result)
    for end in (block.terminator for block in launch.body.blocks):
        if isinstance(end, gpu.TerminatorOp):
            Builder.ahead_of(end).build(gpu.ReturnOp)
            end.erase()
    type = FunctionType(types_of(arguments), ())
    return gpu.FuncOp.build(launch.loc, {**attrs, gpu.KERNEL: UNIT}, function_type=type, body=launch.body.take())
