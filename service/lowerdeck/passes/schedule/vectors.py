"""The steps that make vector ops, and the sets of patterns that lower them."""

from __future__ import annotations

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.transform import vectors as ops
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.linalg.vectorize import vectorize
from lowerdeck.passes.linalg.vectorize.children import vectorize_children
from lowerdeck.passes.refusal import Refusal, Unwise
from lowerdeck.passes.schedule.state import State
from lowerdeck.passes.schedule.steps import Outcome, PatternSet, fixed_pattern_set, pattern_set, step_on_each
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands
from lowerdeck.passes.vector.hoisting import hoist_transfers
from lowerdeck.passes.vector.patterns import contractions, narrow_types, shapes, transfers, unit_dims
from lowerdeck.rewrite.greedy import GreedyPatterns


@step_on_each(ops.VectorizeOp)
def _vectorize(op: ops.VectorizeOp, target: Operation, state: State) -> None:
    given = [known(size) for size in state.sizes(op.static_vector_sizes, op.vector_sizes, target)]
    sizes = [size for size in given if isinstance(size, int)]
    if len(sizes) < len(given):
        raise Refusal("each vector size must be a constant")
    try:
        vectorize(target, sizes, contracts=op.create_named_contraction, dependences=Dependences(state.context.symbols))
    except Unwise as refusal:
        state.decline(target, refusal)


@step_on_each(ops.VectorizeChildrenOp)
def _vectorize_children(op: ops.VectorizeChildrenOp, target: Operation, state: State) -> Outcome:
    if not target.is_isolated:
        raise Refusal("it applies to an op that is isolated from above, such as a function")
    contracts = not op.disable_multi_reduction_to_contract_patterns
    chosen = (
        (contractions.REDUCTION_TO_CONTRACT, contracts),
        (transfers.PERMUTATIONS, not op.disable_transfer_permutation_map_lowering_patterns),
        (contractions.FOLD_EXTENSIONS, op.fold_type_extensions_into_contract),
    )
    patterns = GreedyPatterns.joined(*(table for table, is_on in chosen if is_on))
    dependences = Dependences(state.context.symbols)
    refused = vectorize_children(target, patterns, dependences, pads=op.vectorize_padding, contracts=contracts)
    for left, refusal in refused:
        if isinstance(refusal, Unwise):
            state.decline(left, refusal)
        else:
            state.context.remark("not_vectorized", f"'{left.name}' was not vectorized: {refusal.reason}", left.loc)
    hide_forbidden_operands(target)
    return [target]


@step_on_each(ops.HoistTransfersOp)
def _hoist_transfers(op: ops.HoistTransfersOp, target: Operation, state: State) -> Outcome:
    for read, refusal in hoist_transfers(target, Dependences(state.context.symbols)):
        state.context.remark("not_hoisted", f"'{read.name}' was not hoisted: {refusal.reason}", read.loc, refusal.notes)
    return [target]


@pattern_set(ops.LowerContractionOp)
def _lower_contraction(op: ops.LowerContractionOp) -> PatternSet:
    return contractions.lower_contraction(op.lowering_strategy.replace("llvmintr", "outerproduct"))


@pattern_set(ops.LowerMultiReductionOp)
def _lower_multi_reduction(op: ops.LowerMultiReductionOp) -> PatternSet:
    return contractions.lower_multi_reduction(by_slices=op.lowering_strategy == "innerparallel")


@pattern_set(ops.LowerTransposeOp)
def _lower_transpose(op: ops.LowerTransposeOp) -> PatternSet:
    return shapes.lower_transpose(by_shuffle=op.lowering_strategy != "eltwise" or op.avx2_lowering_strategy)


@pattern_set(ops.LowerTransferOp)
def _lower_transfer(op: ops.LowerTransferOp) -> PatternSet:
    return transfers.lower_transfer(op.max_transfer_rank)


@pattern_set(ops.TransferToScfOp)
def _transfer_to_scf(op: ops.TransferToScfOp) -> PatternSet:
    return transfers.transfer_to_scf(op.max_transfer_rank)


@pattern_set(ops.SplitTransferOp)
def _split_transfer(op: ops.SplitTransferOp) -> PatternSet:
    return GreedyPatterns() if op.split_transfer_strategy == "none" else transfers.SPLIT_FULL_PARTIAL


for _name, _patterns in {
    "reduction_to_contract": contractions.REDUCTION_TO_CONTRACT,
    "fold_arith_extension": contractions.FOLD_EXTENSIONS,
    "lower_outerproduct": contractions.LOWER_OUTER_PRODUCT,
    "transfer_permutation_patterns": transfers.PERMUTATIONS,
    "lower_masked_transfers": transfers.UNWRAP_MASKS,
    "lower_masks": shapes.LOWER_CREATE_MASK,
    "lower_create_mask": shapes.LOWER_CREATE_MASK,
    "materialize_masks": GreedyPatterns.joined(transfers.BOUNDS_TO_MASKS, shapes.MASKS_TO_COMPARISONS),
    "rank_reducing_subview_patterns": transfers.RANK_REDUCING_SUBVIEWS,
    "drop_inner_most_unit_dims_from_xfer_ops": transfers.DROP_INNERMOST_UNIT_DIMS,
    "cast_away_vector_leading_one_dim": unit_dims.CAST_AWAY_LEADING_ONES,
    "drop_unit_dims_with_shape_cast": unit_dims.DROP_UNIT_DIMS,
    "sink_ops": unit_dims.SINK,
    "lower_broadcast": shapes.LOWER_BROADCAST,
    "lower_shape_cast": shapes.LOWER_SHAPE_CAST,
    "lower_scan": shapes.LOWER_SCAN,
    "lower_bitcast": shapes.LOWER_BITCAST,
    "rewrite_narrow_types": narrow_types.REWRITE_NARROW_TYPES,
    "lower_gather": shapes.LOWER_GATHER,
    "lower_interleave": shapes.LOWER_INTERLEAVE,
    "interleave_to_shuffle": shapes.INTERLEAVE_TO_SHUFFLE,
    "unroll_from_elements": shapes.UNROLL_FROM_ELEMENTS,
    "unroll_to_elements": shapes.UNROLL_TO_ELEMENTS,
}.items():
    fixed_pattern_set(ops.PLAIN_SETS[_name], _patterns)
