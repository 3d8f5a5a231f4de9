"""The passes on tensor.empty that run ahead of bufferization."""

from __future__ import annotations

from collections.abc import Container, Iterator

from lowerdeck.analysis.effects import is_pure
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import bufferization, linalg, tensor
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import CallLike, RegionBranch, destination_of, viewed
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.passes.base import Context, Pass, PatternPass, option
from lowerdeck.passes.bufferize.liveness import is_tensor
from lowerdeck.passes.linalg import decompose, from_elementwise, from_tensor
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

_Insertion = tensor.SliceInsertion | bufferization.MaterializeInDestinationOp
_WITH_PARTS = frozenset(
    (
        *(tensor.InsertSliceOp, tensor.ParallelInsertSliceOp, bufferization.MaterializeInDestinationOp),
        *(tensor.PadOp, tensor.ConcatOp, linalg.PackOp),
    )
)


def _producers(insertion: _Insertion, anchor: Operation, written: Container[Operation]) -> list[Use]:
    """The chain of destination operands from a tensor.empty to the source, if no value on it has another use.

    An op that is not in `written` (by the user) may have an input as its destination, which counts as empty.
    """
    chain: list[Use] = []
    value = insertion.source
    while not isinstance(value.op, tensor.EmptyOp):
        use = destination_of(value)
        if use is None or use.op.parent is not anchor.parent or len(use.op.results) > 1:
            return []
        if len(value.uses) > 1 or len(value.operand_uses()) > 1:
            return []
        chain.append(use)
        value = use.value
        if use.op not in written and not use.effect & Effect.READ and value in use.op.operands[: use.position]:
            break
    return chain[::-1]


def _is_available(value: Value, op: Operation) -> bool:
    """Whether a value that a later op in the same block uses is already defined at this point."""
    return value.op is None or value.op.parent is not op.parent or value.op.is_before(op)


def may_overwrite(use: Use) -> bool:
    """Whether the op may overwrite a tensor's contents.

    A write that ignores the old contents does not count: a later read costs it a new buffer, but no copy.
    """
    op = use.op
    passes_on = isinstance(op, CallLike | RegionBranch) or (op.is_terminator and not isinstance(op, ReturnLike))
    return passes_on or Effect.READ | Effect.WRITE in use.effect


def tensor_uses(ops: list[Operation]) -> Iterator[Use]:
    return (Use(op, i) for op in ops for i, operand in enumerate(op.operands) if is_tensor(operand))


class _Eliminator:
    """A tensor.empty has unspecified contents, so each rewrite is valid. The conditions only avoid extra copies."""

    def __init__(self, ops: list[Operation], written: Container[Operation]) -> None:
        self._written = written
        self._bases: dict[Value, Value] = {}
        for result in (result for op in ops for result in op.results):
            if is_tensor(result) and (source := viewed(result)) is not None:
                self._bases[result] = self._base(source)
        self._inputs = {
            use.value
            for use in tensor_uses(ops)
            if isinstance(use.value.op, tensor.EmptyOp) and use.effect is Effect.READ
        }
        self._overwritten = {self._base(use.value) for use in tensor_uses(ops) if may_overwrite(use)}

    def _base(self, value: Value) -> Value:
        return self._bases.get(value, value)

    def _may_sink(self, destination: Use) -> bool:
        """Whether the ops may move down. Not past a write to a tensor that they read, which would force a copy."""
        reads = (use.value for use in tensor_uses(destination.op.walk()) if use != destination)
        return is_pure(destination.op) and self._overwritten.isdisjoint(map(self._base, reads))

    def redirect(self, op: _Insertion) -> None:
        anchor = op.parent_op if isinstance(op, tensor.ParallelInsertSliceOp) else op
        assert anchor is not None and anchor.parent is not None
        chain, is_to_buffer = _producers(op, anchor, self._written), not is_tensor(op.dest)
        if not chain or chain[0].value in self._inputs:  # one that is also read keeps a single buffer
            return
        if isinstance(op, bufferization.MaterializeInDestinationOp):
            shapes = [getattr(value.type, "shape", None) for value in op.operands]
            if shapes[0] != shapes[1] or (is_to_buffer and not op.restrict):
                return
        first = chain[0]
        if is_to_buffer or not all(_is_available(value, first.op) for value in op.operands[1:]):
            if not all(map(self._may_sink, chain)):
                return
            for use in chain:
                use.op.detach()
                anchor.parent.insert(use.op, anchor)
        empty = first.value
        first.set(_destination(op, Builder(op.loc, anchor.parent, first.op)))
        if not empty.uses and isinstance(empty.op, tensor.EmptyOp):
            empty.op.erase()


def _destination(op: _Insertion, builder: Builder) -> Value:
    type = op.source.type
    if isinstance(op, tensor.SliceInsertion):
        return tensor.ExtractSliceOp.create(builder, op.dest, op.mixed_offsets, op.mixed_sizes, op.mixed_strides, type)
    if is_tensor(op.dest):
        return op.dest
    return builder.build(bufferization.ToTensorOp, buffer=op.dest, restrict=True, writable=True, result=type).result


class EliminateEmptyTensors(Pass, name="eliminate-empty-tensors"):
    """Makes the ops that compute an inserted tensor write into its destination, instead of a tensor.empty."""

    decompose: bool = option(
        default=False, help="First give destinations to the ops that have none, such as tensor.pad and concat."
    )

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return None if _WITH_PARTS.isdisjoint(survey.classes) else self

    def run(self, root: Operation, context: Context) -> None:
        written = set(root.walk())
        if self.decompose:
            patterns = from_tensor.PATTERNS | from_elementwise.PATTERNS | decompose.PATTERNS
            Rewriter(root, context.symbols).apply(patterns)
        ops = root.walk()
        eliminator = _Eliminator(ops, written)
        for op in reversed(ops):  # an insertion moves with its chain before its own source is moved up to it
            if isinstance(op, _Insertion):
                eliminator.redirect(op)


def _allocate(op: tensor.EmptyOp, builder: Rewriter) -> Replacement:
    return builder.build(bufferization.AllocTensorOp, dynamic_sizes=op.dynamic_sizes, result=op.result.type).result


class EmptyTensorToAllocTensor(PatternPass, name="empty-tensor-to-alloc-tensor"):
    """Rewrites tensor.empty as bufferization.alloc_tensor."""

    patterns = Patterns[Rewriter]({tensor.EmptyOp: _allocate})
