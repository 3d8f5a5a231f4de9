"""The steps that give a linalg op other operands or another form, and the patterns on linalg and tensor ops."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.transform import operands as ops
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context, Pass, PatternPass
from lowerdeck.passes.linalg import convolutions, decompose, folding, from_tensor, packing, padding, patterns, slices
from lowerdeck.passes.linalg.destinations import expand, to_destination_style
from lowerdeck.passes.linalg.lower_packing import lower_pack, lower_unpack
from lowerdeck.passes.linalg.promotion import Storage, promote
from lowerdeck.passes.linalg.specialize import specialize
from lowerdeck.passes.linalg.unit_dims import FoldUnitExtentDims
from lowerdeck.passes.linalg.vectorize import vectorize
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.schedule.state import State, expect
from lowerdeck.passes.schedule.steps import Outcome, PatternSet, fixed_pattern_set, pattern_set, step, step_on_each
from lowerdeck.passes.transforms.tensors import reshapes
from lowerdeck.passes.vector.patterns import subsets
from lowerdeck.rewrite.greedy import GreedyPatterns
from lowerdeck.rewrite.walk import Patterns, Rewriter


def _structured(target: Operation) -> linalg.Structured:
    return expect(target, linalg.Structured, "structured linalg ops")


def _handles(made: Iterable[Operation | None]) -> Outcome:
    return [[] if op is None else [op] for op in made]


@step_on_each(ops.PadOp)
def _pad(op: ops.PadOp, target: Operation, state: State) -> Outcome:
    given = state.sizes(op.static_pad_to_multiple_of, op.pad_to_multiple_of, target) or [1] * len(op.padding_dimensions)
    multiples = [size for size in map(known, given) if isinstance(size, int)]
    if len(multiples) < len(given):
        raise Refusal("each multiple must be a constant")
    try:
        return padding.pad(
            _structured(target),
            dict(zip(op.padding_dimensions, multiples, strict=True)),
            op.padding_values.items,
            nofold=[position for position, flag in enumerate(op.nofold_flags) if flag],
            to_bounds=not op.use_prescribed_tensor_shapes,
            copy_back=op.copy_back_op,
        )
    except Unwise as refusal:
        state.decline(target, refusal)
        return [target, [], []]


@step_on_each(ops.PromoteOp)
def _promote(op: ops.PromoteOp, target: Operation, state: State) -> Outcome:
    if op.mapping is not None:
        raise Refusal("a mapping to GPU memory is not supported; give a memory_space")
    buffers = [position for position, type in enumerate(target.operand_types) if isinstance(type, MemRefType)]
    flags = dict(enumerate(op.use_full_tile_buffers))
    full = [position for position in buffers if flags.get(position, op.use_full_tiles_by_default)]
    storage = Storage(op.use_alloca, not op.use_original_subview_size, op.alignment, op.memory_space)
    try:
        positions, dependences = op.operands_to_promote or buffers, Dependences(state.context.symbols)
        promote(_structured(target), positions, dependences, storage, full_tiles=full)
    except Unwise as refusal:
        state.decline(target, refusal)
    return [target]


@step_on_each(ops.PackOp)
def _pack(op: ops.PackOp, target: Operation, state: State) -> Outcome:
    sizes = state.sizes(op.static_packed_sizes, op.packed_sizes, target)
    try:
        return [packing.pack(_structured(target), sizes)]
    except Unwise as refusal:
        state.decline(target, refusal)
        return [target]


@step(ops.PackTransposeOp)
def _pack_transpose(op: ops.PackTransposeOp, state: State) -> Outcome:
    if not state.ops(op.relayout):
        return [[], [], []]
    relayout = expect(state.only(op.relayout), linalg.Relayout, "linalg.pack and linalg.unpack")
    compute = _structured(state.only(op.compute))
    return _handles(packing.transpose_packed(relayout, compute, op.outer_perm, op.inner_perm))


@step_on_each(ops.LowerPackOp)
def _lower_pack(op: ops.LowerPackOp, target: Operation, state: State) -> Outcome:
    return _handles(lower_pack(expect(target, linalg.PackOp)))


@step_on_each(ops.LowerUnPackOp)
def _lower_unpack(op: ops.LowerUnPackOp, target: Operation, state: State) -> Outcome:
    return _handles(lower_unpack(expect(target, linalg.UnPackOp)))


@step_on_each(ops.Img2ColOp)
def _img2col(op: ops.Img2ColOp, target: Operation, state: State) -> Outcome:
    return convolutions.to_matrix_product(_structured(target))


@step_on_each(ops.DecomposeOp)
def _decompose(op: ops.DecomposeOp, target: Operation, state: State) -> Outcome:
    return [convolutions.drop_unit_window(_structured(target))]


@step_on_each(ops.DecomposeInterfaceOp)
def _decompose_interface(op: ops.DecomposeInterfaceOp, target: Operation, state: State) -> Outcome:
    if (pattern := decompose.PATTERNS.get(type(target))) is None:
        raise Refusal("it applies to linalg.softmax, pack, unpack and the Winograd transforms")
    return [[made for made in expand(target, pattern) if isinstance(made, linalg.Structured)][-1:]]


@step_on_each(ops.SpecializeOp)
def _specialize(op: ops.SpecializeOp, target: Operation, state: State) -> Outcome:
    if not isinstance(target, linalg.GenericOp):
        return [_structured(target)]
    return [specialize(target, Dependences(state.context.symbols))]


@step_on_each(ops.DestinationStyleOp)
def _destination_style(op: ops.DestinationStyleOp, target: Operation, state: State) -> Outcome:
    return [to_destination_style(target)]


@pattern_set(ops.FoldEmptyOp)
def _fold_empty(op: ops.FoldEmptyOp) -> PatternSet:
    return patterns.fold_empty(single_use=op.fold_single_use_only)


@pattern_set(ops.FoldEmptyRelayoutOp)
def _fold_empty_relayout(op: ops.FoldEmptyRelayoutOp) -> PatternSet:
    return patterns.fold_empty_relayout(single_use=op.fold_single_use_only)


class _LowerRelayouts(Pass):
    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk()[1:]:
            if isinstance(op, linalg.PackOp):
                lower_pack(op)
            elif isinstance(op, linalg.UnPackOp):
                lower_unpack(op)


class _VectorizePads(Pass):
    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk()[1:]:
            if isinstance(op, tensor.PadOp):
                with suppress(Refusal):
                    vectorize(op)


class _DecomposePads(PatternPass):
    patterns = Patterns[Rewriter]({tensor.PadOp: from_tensor.PATTERNS[tensor.PadOp]})


class _DecomposeConcats(PatternPass):
    patterns = Patterns[Rewriter]({tensor.ConcatOp: from_tensor.PATTERNS[tensor.ConcatOp]})


_SETS: dict[str, PatternSet] = {
    "linalg.fold_unit_extent_dims_via_reshapes": FoldUnitExtentDims(),
    "linalg.fold_unit_extent_dims_via_slices": FoldUnitExtentDims(use_rank_reducing_slices=True),
    "linalg.erase_unnecessary_inputs": patterns.ERASE_INPUTS,
    "linalg.decompose_pad": _DecomposePads(),
    "linalg.decompose_pack_unpack": _LowerRelayouts(),
    "linalg.pad_vectorization": _VectorizePads(),
    "linalg.fold_add_into_dest": folding.INTO_DESTINATION,
    "tensor.fold_into_pack_and_unpack": folding.INTO_RELAYOUT,
    "tensor.bubble_up_extract_slice": slices.BUBBLE_UP,
    "tensor.drop_redundant_insert_slice_rank_expansion": slices.DROP_RANK_EXPANSIONS,
    "tensor.decompose_concat": _DecomposeConcats(),
    "tensor.reassociative_reshape_folding": reshapes.PATTERNS,
    "tensor.merge_consecutive_insert_extract_slice": patterns.MERGE_SLICES,
    "tensor.fold_tensor_subset_ops_into_vector_transfers": subsets.FOLD_SLICES,
    "tensor.fold_tensor_subset_ops": GreedyPatterns.joined(patterns.MERGE_SLICES, subsets.FOLD_SLICES),
}
for _name, _patterns in _SETS.items():
    fixed_pattern_set(ops.PLAIN_SETS[_name], _patterns)
