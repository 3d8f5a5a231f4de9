"""Maps scf.parallel loops to blocks and threads, and converts them to gpu.launch."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import affine, arith, gpu, scf
from lowerdeck.dialects.gpu.attributes import PROCESSORS
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineMap
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter

_MAPPING = "mapping"
_SEQUENTIAL = "sequential"
_IDENTITY = AffineMap(1, 0, (AffineDim(0),))
SIZE_LIMITS = (2**31 - 1, 65535, 65535, 1024, 1024, 64)  # valid on every GPU, in the order of PROCESSORS
MAX_THREADS = 1024
_GUESSED_TRIPS = 32  # for a loop whose bounds the host cannot compute


def _outermost_loops(root: Operation) -> list[scf.ParallelOp]:
    """The outermost parallel loops in host code."""
    barriers = scf.ParallelOp | gpu.LaunchOp | gpu.ModuleOp
    loops = (op for op in root.walk() if isinstance(op, scf.ParallelOp))
    return [loop for loop in loops if not any(isinstance(op, barriers) for op in loop.ancestors())]


class MapParallelLoops(Pass, name="gpu-map-parallel-loops"):
    """Marks each outermost scf.parallel to run on blocks, and those directly inside it on threads."""

    mapping_policy: str = option(
        default="outermost-first", help="which dimension gets x", choices=("outermost-first", "innermost-first")
    )

    anchor = "func.func"

    def run(self, root: Operation, context: Context) -> None:
        for loop in _outermost_loops(root):
            self._mark(loop, ("block", "thread"))

    def _mark(self, loop: scf.ParallelOp, levels: Sequence[str]) -> None:
        if _MAPPING in loop.attrs:
            return
        axes = gpu.AXES if levels else ()
        processors = [f"{levels[0]}_{axes[i]}" if i < len(axes) else _SEQUENTIAL for i in range(len(loop.step))]
        if self.mapping_policy == "innermost-first":
            processors.reverse()
        loop.set_attr(_MAPPING, ArrayAttr(tuple(gpu.LoopMapping(name, _IDENTITY, _IDENTITY) for name in processors)))
        for inner in loop.body.entry.ops:
            if isinstance(inner, scf.ParallelOp):
                self._mark(inner, levels[1:])


class ParallelLoopsToGPU(Pass, name="convert-parallel-loops-to-gpu"):
    """Turns each nest of scf.parallel that has mapping attributes into a gpu.launch."""

    def run(self, root: Operation, context: Context) -> None:
        for loop in _mapped_loops(root):
            if loop.parent is None or loop.enclosing(gpu.LaunchOp):  # an enclosing loop has been converted
                continue
            if loop.results:
                hint = "reduce with memref.atomic_rmw, or with gpu.all_reduce in a gpu.launch"
                context.warn("stays_on_host", "this loop has a reduction, so it runs on the host", loop.loc, hint)
            else:
                _Launcher(loop, context).launch()

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.has(scf.ParallelOp) and _mapped_loops(survey.module) else None


def _mapped_loops(root: Operation) -> list[scf.ParallelOp]:
    loops = (op for op in root.walk() if isinstance(op, scf.ParallelOp) and _MAPPING in op.attrs)
    return [loop for loop in loops if not (loop.enclosing(gpu.LaunchOp) or loop.enclosing(gpu.ModuleOp))]


def _processors(loop: scf.ParallelOp) -> list[str]:
    mapping = loop.attrs[_MAPPING]
    items = mapping.items if isinstance(mapping, ArrayAttr) else ()
    names = [item.processor for item in items if isinstance(item, gpu.LoopMapping)]
    if not len(names) == len(items) == len(loop.step):
        raise loop.error(f"needs one #gpu.loop_dim_map for each dimension as its '{_MAPPING}'")
    return names


def _is_pure(op: Operation) -> bool:
    return all(inner.effects in (Effect.NONE, Effect.NESTED) for inner in op.walk())


def _nest(outer: scf.ParallelOp) -> list[scf.ParallelOp]:
    """The nested loops that can be distributed. Every thread repeats the ops between them, so those must be pure."""
    acting = [op for op in outer.body.entry.ops if not _is_pure(op)]
    inner = acting[0] if len(acting) == 1 else None
    is_spread = isinstance(inner, scf.ParallelOp) and _MAPPING in inner.attrs and not inner.results
    return [outer, *_nest(inner)] if is_spread and isinstance(inner, scf.ParallelOp) else [outer]


class _Launcher(IndexRewriter):
    """Emits grid-stride loops, so any launch size is correct, and sizes can be clamped to a GPU's limits."""

    def __init__(self, outermost: scf.ParallelOp, context: Context) -> None:
        super().__init__(outermost, context.symbols)
        self.loops = _nest(outermost)
        self.inside = set(outermost.walk())
        self.sizes: list[Mixed] = [1] * len(SIZE_LIMITS)
        self.slots: dict[Value, int] = {}  # the index in PROCESSORS of each distributed induction variable
        self.exact: set[Value] = set()  # the variables that have one processor for each trip

    def launch(self) -> None:
        root = self.root
        assert root.parent is not None
        self.move_to(root.parent, root)
        self._choose_sizes()
        body = Block([INDEX] * 12)
        self.insert(gpu.LaunchOp.over(self.loc, list(map(self.index, self.sizes)), body=Region(body)))
        root.detach()
        body.insert(root)
        body.insert(gpu.TerminatorOp(self.loc))
        for loop in self.loops:
            self._spread(loop, body.args)

    def _choose_sizes(self) -> None:
        room: Mixed = MAX_THREADS
        for loop in self.loops:
            for variable, name, *bounds in zip(loop.body.entry.args, _processors(loop), *loop.bounds, strict=True):
                slot = PROCESSORS.index(name)
                if name == _SEQUENTIAL or slot in self.slots.values():
                    continue
                self.slots[variable], trips = slot, self._trips(*bounds)
                size = self._clamp(trips, SIZE_LIMITS[slot])
                if name.startswith("thread"):
                    size = self._clamp(size, room)
                    room = (
                        room // size if isinstance(room, int) and isinstance(size, int) else self.floordiv(room, size)
                    )
                self.sizes[slot] = size
                if size == trips and all(bound.constant_int is not None for bound in bounds):
                    self.exact.add(variable)

    def _clamp(self, size: Mixed, limit: Mixed) -> Mixed:
        if isinstance(size, int) and isinstance(limit, int):
            return max(1, min(size, limit))
        return self.emit(arith.MaxSIOp, self.emit(arith.MinSIOp, size, limit), 1)

    def _trips(self, *bounds: Value) -> Mixed:
        lower, upper, step = map(self._estimate, bounds)
        if lower is None or upper is None or step is None:
            return _GUESSED_TRIPS
        return self.ceildiv(self.subtract(upper, lower), step)

    def _estimate(self, value: Value) -> Mixed | None:
        """An estimate that the host can compute. A minimum, such as a tile's size, is estimated by its constant."""
        if value.constant_int is not None:
            return value.constant_int
        if value.block is None or value.block.parent_op not in self.inside:
            return value
        if isinstance(value.op, affine.MinOp):
            return min((item.value for item in value.op.map.results if isinstance(item, AffineConstant)), default=None)
        operands = value.op.operands if isinstance(value.op, arith.MinSIOp | arith.MinUIOp) else ()
        return next((operand.constant_int for operand in operands if operand.constant_int), None)

    def _spread(self, loop: scf.ParallelOp, ids_and_sizes: Sequence[Value]) -> None:
        assert loop.parent is not None
        self.loc, body = loop.loc, loop.body.entry
        self.move_to(loop.parent, loop)
        for variable, *bounds in zip(body.args, *loop.bounds, strict=True):
            lower, upper, step = (bound if bound.constant_int is None else bound.constant_int for bound in bounds)
            if (slot := self.slots.get(variable)) is not None:
                lower = self.add(lower, self.multiply(ids_and_sizes[slot], step))
                if variable in self.exact:
                    variable.replace_uses(self.index(lower))
                    continue
                step = self.multiply(ids_and_sizes[6 + slot], step)
            counted = self.insert(scf.ForOp.over(self.loc, self.index(lower), self.index(upper), self.index(step)))
            variable.replace_uses(counted.induction_variable)
            counted.body.entry.insert(scf.YieldOp(self.loc))
            self.move_to(counted.body.entry, counted.body.entry.last)
        body.terminator.erase()
        body.move_ops(self.block, self.before)
        loop.erase()
