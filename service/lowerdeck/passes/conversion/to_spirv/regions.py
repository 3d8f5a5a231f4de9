"""Converts the ops of a region, and turns its branches into the structured control flow that a shader needs.

A variable holds the number of the next block, and each block is guarded by a test of it. Each cycle becomes a loop, so
invocations that exit in different iterations reconverge after it, as barriers and group ops need.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lowerdeck.analysis.call_graph import bottom_up
from lowerdeck.dialects import arith, cf, gpu, memref, scf, ub
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import RegionExit
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import symbol_references
from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.to_spirv.constructs import Slot, Slots, deeper, repeat, switch, when
from lowerdeck.passes.conversion.to_spirv.writer import PATTERNS, RULES, Writer

_ADVICE = {
    "cf.assert": "a shader cannot stop a run: write a flag to a buffer instead",
    "vector.mask": "run lower-vector-mask first, or select the lanes before a reduction",
    "vector.multi_reduction": "run lower-vector-multi-reduction first",
    "vector.print": "it runs only on the host: write the values to a buffer",
    "memref.view": "a SPIR-V buffer has one element type: use memref.subview or memref.reinterpret_cast",
    "gpu.dynamic_shared_memory": "use a workgroup attribution of a fixed size",
    "affine": "run lower-affine first",
    "linalg": "run convert-linalg-to-loops first",
    "vector": "use elementwise ops, loads, stores, shuffles and reductions of 1-D vectors",
}
_EXITS = (RegionExit, ReturnLike, gpu.YieldOp, memref.AtomicYieldOp, scf.ReduceReturnOp)
_DONE = -1

Order = list["Block | Order"]  # an inner list is a cycle, which starts with its head


def write_block(w: Writer, block: Block) -> Operation:
    """Convert every op but the terminator, and return that."""
    outer = w.op
    for op in block.ops[:-1]:
        w.op, w.builder.loc = op, op.loc
        w.spend()
        if not w.takes_over(op):
            w.bind(op.results, write_op(w, op))
    w.op, w.builder.loc = outer, outer.loc
    return block.terminator


def write_op(w: Writer, op: Operation) -> Sequence[Value]:
    if type(op) in PATTERNS:
        results = PATTERNS[type(op)](op, w)
        assert results is not None
        return (results,) if isinstance(results, Value) else results
    if type(op) in RULES:
        return (w.emit(type(op), op.operands, op.results[0].type),)
    if op.dialect == "spirv" and not op.regions and not any(symbol_references(op)):
        return _keep(w, op)
    raise _no_counterpart(op)


def _no_counterpart(op: Operation) -> CompileError:
    hint = _ADVICE.get(op.full_name) or _ADVICE.get(op.dialect, "move it out of the kernel, or use convert-gpu-to-nvvm")
    return op.error("cannot be converted to SPIR-V", code="unsupported", hint=hint)


def _keep(w: Writer, op: Operation) -> Sequence[Value]:
    for type in (*op.operand_types, *op.result_types):
        if w.is_split(type) or w.target.carrier(type) is not type:
            raise w.refuse(f"works on {type}, which the target lacks", "add its capability to the spirv.target_env")
    operands = [w.raw(operand) for operand in op.operands]
    copy = w.builder.insert(op.__class__(op.loc, operands, op.result_types, op.attrs, segments=op.segments))
    return [w.wrap(result, result.type) for result in copy.results]


def write_region(w: Writer, region: Region, arguments: Sequence[Value], results: Sequence[Type]) -> Sequence[Value]:
    """Convert a region in place, and return the values that it yields."""
    w.bind(region.entry.args, arguments)
    if region.first is region.last and not isinstance(region.entry.terminator, ub.UnreachableOp):
        return _yielded(write_block(w, region.entry))
    return _Branches(w, region, results).write()


def _yielded(end: Operation) -> Sequence[Value]:
    if not isinstance(end, _EXITS):
        raise _no_counterpart(end)
    return end.operands


class _Branches:
    def __init__(self, w: Writer, region: Region, results: Sequence[Type]) -> None:
        self._w, self._entry = w, region.entry
        blocks = reverse_postorder(region)[1:]
        self._numbers: dict[Block, int] = {}
        self._order = self._arrange(blocks)
        self._due, self._results = Slot(w, I32), Slots(w, results)
        self._slots = {arg: Slot(w, arg.type) for block in blocks for arg in block.args}
        self._needs = {block: list(block.args) for block in blocks}
        self._gives: dict[Block, list[Value]] = {block: [] for block in blocks}
        for block in blocks:
            for value in dict.fromkeys(value for top in block.ops for op in top.walk() for value in op.operands):
                if (home := value.block) is not block and home in self._gives:
                    self._needs[block].append(value)
                    if value not in self._slots:
                        self._slots[value] = Slot(w, value.type)
                        self._gives[home].append(value)

    def _arrange(self, blocks: Sequence[Block]) -> Order:
        """Nest blocks, given in reverse postorder, by their cycles. Numbers them so that each cycle is a range."""
        position = {block: index for index, block in enumerate(blocks)}
        graph: dict[Any, Any] = {block: [to for to in block.successors if to in position] for block in blocks}
        components: list[Any] = list(bottom_up(graph))
        order: Order = []
        for component in reversed(components):
            head, *rest = sorted(component, key=position.__getitem__)
            self._numbers[head] = len(self._numbers)
            with deeper(self._w):
                order.append([head, *self._arrange(rest)] if rest or head in head.successors else head)
        return order

    def write(self) -> Sequence[Value]:
        self._leave(write_block(self._w, self._entry))
        self._write_all(self._order)
        return self._results.get()

    def _write_all(self, order: Order) -> None:
        w = self._w
        for item in order:
            if isinstance(item, Block):
                when(w, w.compare("eq", self._due.get(), self._numbers[item]), partial(self._write, item))
            else:
                repeat(w, partial(self._is_within, item), partial(self._write_all, item))

    def _is_within(self, cycle: Order) -> Value:
        first, last = cycle[0], cycle[-1]
        while isinstance(last, list):
            last = last[-1]
        assert isinstance(first, Block)
        distance = self._w.apply(arith.SubIOp, self._due.get(), self._numbers[first])
        return self._w.compare("ule", distance, self._numbers[last] - self._numbers[first])

    def _write(self, block: Block) -> None:
        w, needed = self._w, self._needs[block]
        w.bind(needed, [self._slots[value].get() for value in needed])
        end = write_block(w, block)
        for value in self._gives[block]:
            self._slots[value].set(value)
        self._leave(end)

    def _leave(self, end: Operation) -> None:
        w, outer = self._w, self._w.op
        w.op, w.builder.loc = end, end.loc
        if isinstance(end, cf.BranchOp):
            self._take(end.edges[0])
        elif isinstance(end, cf.CondBranchOp):
            when(w, end.condition, *(partial(self._take, edge) for edge in end.edges))
        elif isinstance(end, cf.SwitchOp):
            edges = dict(reversed(end.cases))  # of two cases with one number, the first counts
            cases = [(w.compare("eq", end.flag, number), partial(self._take, edge)) for number, edge in edges.items()]
            switch(w, cases, partial(self._take, end.edges[0]))
        else:
            if not isinstance(end, ub.UnreachableOp):
                self._results.set(_yielded(end))
            self._due.set(w.constant(_DONE, I32))
        w.op, w.builder.loc = outer, outer.loc

    def _take(self, edge: Edge) -> None:
        for argument, value in zip(edge.block.args, edge.values, strict=True):
            self._slots[argument].set(value)
        self._due.set(self._w.constant(self._numbers[edge.block], I32))
