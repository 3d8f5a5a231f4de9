"""Groups the linalg ops of one block into kernels, in one sweep from its end.

When the sweep reaches an op, all the kernels that read its result are known. It is inlined into them, or joins the
only one, or starts a kernel of its own. Views and ops that only move elements are looked through by each reader.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor.shapes import known_size
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import destination_of
from lowerdeck.ir.operation import Block, Operation, Use, Value
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.base import Context
from lowerdeck.passes.fusion import policy
from lowerdeck.passes.fusion.composition import Read, inline, join, junction
from lowerdeck.passes.fusion.contractions import is_matrix_product
from lowerdeck.passes.fusion.encoding import encode
from lowerdeck.passes.fusion.nests import Access, Kernel, Loop, Nest, static_trips
from lowerdeck.passes.fusion.reading import copy_nest, is_movement, is_nest, nest_of, static_size, view_nest
from lowerdeck.passes.fusion.timeline import Timeline

_MAX_VIEWS = 256  # that one stage looks through


class Grouping:
    def __init__(self, block: Block, context: Context, *, shares_memory: bool) -> None:
        self.block, self.context = block, context
        self.timeline = Timeline(block, shares_memory=shares_memory)
        self.destinations: dict[Value, Value] = {}
        self.origins: dict[Value, Value] = {}  # the start of each chain of destinations: it has the same shape
        self.dropped: set[Value] = set()  # results that nothing reads and no kernel computes
        self.views: dict[Operation, Nest | None] = {}
        self.readers: dict[Value, dict[Nest, None]] = {}
        self.kernel_of: dict[Nest, Kernel] = {}
        self.anchors: dict[Kernel, Operation] = {}  # the op whose place and results each kernel takes

    def run(self) -> None:
        ops = self.block.ops
        for op in ops:
            self._note_shapes(op)
        for op in reversed(ops):
            if isinstance(op, linalg.Structured) and op.results and is_nest(op):
                self._fuse(op)
            elif self.views.get(op) is not None and not self._is_needed(op.results[0]):
                op.erase()
        for kernel, anchor in self.anchors.items():
            self._emit(kernel, anchor)
        for view in filter(None, self.views.values()):
            view.body.erase()
        for op in ops:
            if isinstance(op, tensor.EmptyOp) and not op.result.uses:
                op.erase()

    def _note_shapes(self, op: Operation) -> None:
        """A tensor.dim must not keep a tensor alive that could be fused away."""
        if isinstance(op, tensor.DimOp):
            Use(op, 0).set(self.origins.get(op.source, op.source))
        for result in op.results if isinstance(op, linalg.Structured) else ():
            if (use := destination_of(result)) is not None:
                self.destinations[result], self.origins[result] = use.value, self.origins.get(use.value, use.value)

    def _axis_key(self, array: Value, dimension: int) -> object:
        return self.origins.get(array, array), dimension

    def _nest(self, op: linalg.Structured) -> Nest:
        def make_loop(axes: Sequence[linalg.Axis]) -> Loop:
            places = [(self.origins.get(axis.array, axis.array), axis.dimension) for axis in axes]
            size = static_size(axes) or next(filter(None, (known_size(*place) for place in places)), None)
            return Loop(size or build.size(Builder.ahead_of(op), *places[0]), False, set(places))

        return nest_of(op, make_loop)

    def _is_needed(self, result: Value) -> bool:
        return bool(result.uses or self._reads(result))

    def _reads(self, array: Value) -> list[Read]:
        stages = self.readers.get(array, ())
        found = ((stage, argument) for stage in stages for argument, read in stage.reads.items() if read.array is array)
        return [Read(self.kernel_of[stage], stage, argument) for stage, argument in found]

    def _adopt(self, kernel: Kernel, stage: Nest) -> None:
        self.kernel_of[stage] = kernel
        for read in stage.reads.values():
            if read.array is not None:
                self.readers.setdefault(read.array, {})[stage] = None

    def _fuse(self, op: linalg.Structured) -> None:
        if not any(map(self._is_needed, op.results)):
            op.erase()
            return
        kernel = self._own_kernel(op)
        reads = [read for result in op.results for read in self._reads(result)]
        is_free = not any(result.uses for result in op.results) and not is_movement(op)
        may_move = is_free and all(self._may_move(kernel.stages, op, self.anchors[read.kernel]) for read in reads)
        if may_move and (self._inline(kernel.stages[-1], reads) or self._join(kernel, op)):
            notes = [Note("the kernel ends with this op", self.anchors[reads[0].kernel].loc)]
            self.context.remark("fused", "this op is fused into the kernel that uses its result", op.loc, notes)
            op.erase()
            return
        self.anchors[kernel] = op
        for stage in kernel.stages:
            self._adopt(kernel, stage)
        op.set_operands(())
        op.body.entry.erase()

    def _own_kernel(self, op: linalg.Structured) -> Kernel:
        """A reduction starts from a stage that copies its initial value, so that this is fused like any other read."""
        nest = self._nest(op)
        _drop_writes(nest, [result for result in op.results if not self._is_needed(result)])
        self.dropped.update(set(op.results) - {write.array for write in nest.writes.values()})
        kernel = Kernel(nest.parallel, [], self.context.math != "strict")
        for write in nest.writes.values() if nest.reductions else ():
            assert write.array is not None
            initial = Access(self.destinations[write.array], write.subscripts)
            kernel.stages.append(copy_nest(op.loc, nest.parallel, initial, write))
        kernel.stages.append(nest)
        for stage in kernel.stages:
            self._look_through_views(kernel, stage, op)
        return kernel

    def _look_through_views(self, kernel: Kernel, stage: Nest, op: Operation) -> None:
        seen: set[Value] = set()
        while len(seen) < _MAX_VIEWS and (argument := next((each for each in stage.reads if each not in seen), None)):
            seen.add(argument)
            array = stage.reads[argument].array
            if array is None or array.op is None or (view := self._view(array.op)) is None:
                continue
            if not view.reads or self._may_move([view], array.op, op):
                inline(Read(kernel, stage, argument), view)

    def _view(self, op: Operation) -> Nest | None:
        if op not in self.views:
            if isinstance(op, linalg.Structured):
                is_constant = not any(isinstance(value.type, TensorType) for value in op.ins)
                is_view = is_movement(op) and (op.parent is self.block or is_constant)
                view = self._nest(op) if is_view else None
            elif isinstance(op, tensor.ExtractSliceOp) and op.source not in self.destinations:
                view = None  # as a subview it costs nothing, and it may be the place of a result
            else:
                view = view_nest(op, self._axis_key)
            self.views[op] = view if view is None or op.parent is self.block or not view.reads else None
        return self.views[op]

    def _may_move(self, stages: Sequence[Nest], op: Operation, until: Operation) -> bool:
        arrays = [read.array for stage in stages for read in stage.reads.values() if read.array is not None]
        return self.timeline.may_delay([*arrays, *stages[-1].captured()], op, until)

    def _inline(self, producer: Nest, reads: list[Read]) -> bool:
        sources = (read.array.op for read in producer.reads.values() if read.array is not None)
        follows_product = any(isinstance(op, linalg.Structured) and _reduces(op) for op in sources)
        if not policy.should_inline(producer, reads, follows_product=follows_product):
            return False
        inlined = [read for read in reads if inline(read, producer)]
        for read in inlined:
            self._adopt(read.kernel, read.stage)
        if len(inlined) == len(reads):
            producer.body.erase()
        return len(inlined) == len(reads)

    def _join(self, producer: Kernel, op: Operation) -> bool:
        reads = [read for result in op.results for read in self._reads(result)]
        kernel, nest = reads[0].kernel, producer.stages[-1]
        if any(read.kernel is not kernel for read in reads) or not policy.may_grow(kernel):
            return False
        if (how := junction(reads, nest)) is None or not policy.should_join(kernel, nest, how):
            return False
        join(kernel, producer, how)
        for stage in producer.stages:
            self._adopt(kernel, stage)
        return True

    def _emit(self, kernel: Kernel, anchor: Operation) -> None:
        builder, outputs = Builder.ahead_of(anchor), kernel.outputs
        products = filter(is_matrix_product, kernel.stages)
        builder.loc = next(products, kernel.stages[-1]).loc
        destinations = [self._accumulator(kernel, each) or self._destination(builder, kernel, each) for each in outputs]
        made = encode(builder, kernel, destinations)
        for old, new in zip(outputs, made.results, strict=True):
            new.name = old.name
            old.replace_uses(new)
        anchor.erase()

    def _accumulator(self, kernel: Kernel, output: Value) -> Value | None:
        """The tensor that a stage only copies to the output. That stage is dropped, and the output starts as it."""
        initial = self.destinations[output]
        for stage in kernel.stages[:-1]:
            write = next(iter(stage.writes.values()))
            is_copy = [stage.reads.get(value) for value in stage.yielded] == [Access(initial, write.subscripts)]
            if write.array is output and is_copy and initial not in kernel.written:
                kernel.stages.remove(stage)
                return initial
        return None

    def _destination(self, builder: Builder, kernel: Kernel, output: Value) -> Value:
        """All its elements are replaced, so it only says where the result goes."""
        place = self.destinations[output]
        while place in self.destinations and (place.block is None or place in self.dropped):
            place = self.destinations[place]
        if place.block is not None and place.constant is None:
            return place
        (write,) = (write for write in kernel.stages[-1].writes.values() if write.array is output)
        sizes = [static_trips(each.terms) or next(iter(each.terms)).size for each in write.subscripts]
        return build.empty_as(builder, sizes, output.type_as(TensorType))


def _reduces(op: linalg.Structured) -> bool:
    return len(op.ins) > 1 and len(op.maps()[-1].used_dims) < op.maps()[-1].dims


def _drop_writes(nest: Nest, unused: Sequence[Value]) -> None:
    """Such as the positions of an argmax of which only the values are read."""
    pairs = dict(zip(nest.writes, nest.yielded, strict=True))
    kept = {old: new for old, new in pairs.items() if nest.writes[old].array not in unused}
    _, needed = nest.needed_for(kept.values())
    if needed.isdisjoint(pairs.keys() - kept.keys()):
        nest.writes = {old: nest.writes[old] for old in kept}
        nest.body.terminator.set_operands(list(kept.values()))
        nest.prune()
