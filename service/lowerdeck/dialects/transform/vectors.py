"""Steps that make vector ops, and the sets of patterns that lower them."""

from __future__ import annotations

from typing import Any

from lowerdeck.dialects.mixed import verify_mixed
from lowerdeck.dialects.transform.base import BOOL_ARRAY, AnyOrder, PatternSetOp, RewriteOp, SizeList, TransformOp
from lowerdeck.dialects.transform.types import OP_HANDLE, OP_HANDLE_OR_PARAM
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I32
from lowerdeck.syntax.formats import Element, FormatSpec, OpState
from lowerdeck.syntax.kinds import BOOLEAN, FLAG, I64_ARRAY, I64_ATTR, Cases, Kind
from lowerdeck.syntax.op import define
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

PREFIX = "transform.apply_patterns."


class VectorizeOp(TransformOp, name="transform.structured.vectorize"):
    """Rewrites a linalg op, a pad or a slice insertion as vector ops, masked if the sizes call for it."""

    target = Operand(OP_HANDLE)
    vector_sizes = Operands(OP_HANDLE_OR_PARAM)
    static_vector_sizes = Attr(I64_ARRAY, default=())
    scalable_sizes = OptionalAttr(BOOL_ARRAY)
    vectorize_nd_extract = Attr(FLAG, default=False)
    assume_dynamic_dims_match_vec_sizes = Attr(FLAG, default=False)
    create_named_contraction = Attr(FLAG, default=False)
    format = (
        "$target",
        SizeList("vector_sizes", "static_vector_sizes", "vector_sizes", scalable="scalable_sizes"),
        "attr-dict : type(operands)",
    )
    consumes = ("target",)

    def verify(self) -> None:
        verify_mixed(self, "vector size", self.static_vector_sizes, self.vector_sizes)


class VectorizeChildrenOp(RewriteOp, name="transform.structured.vectorize_children_and_apply_patterns"):
    """Vectorises every linalg op of bounded size inside the target, and forms contractions."""

    fold_type_extensions_into_contract = Attr(FLAG, default=False)
    vectorize_padding = Attr(FLAG, default=False)
    vectorize_nd_extract = Attr(FLAG, default=False)
    flatten_1d_depthwise_conv = Attr(FLAG, default=False)
    disable_multi_reduction_to_contract_patterns = Attr(FLAG, default=False)
    disable_transfer_permutation_map_lowering_patterns = Attr(FLAG, default=False)


class HoistTransfersOp(RewriteOp, name="transform.structured.hoist_redundant_vector_transfers"):
    """Moves the transfers that are the same in every iteration out of the loops inside the target."""

    verify_non_zero_trip = Attr(FLAG, default=False)


class _Setting(Element):
    """`key = value`."""

    def __init__(self, key: str, kind: Kind[Any]) -> None:
        self.key, self.keys, self.kind = key, (key,), kind

    def is_next(self, parser: Parser) -> bool:
        return parser.token == self.key

    def parse(self, parser: Parser, state: OpState) -> None:
        parser.expect(self.key)
        parser.expect("=")
        state.attrs[self.key] = self.kind.parse(parser)

    def print(self, printer: Printer, op: Operation) -> str:
        return f"{self.key} = {self.kind.print(printer, op.attrs[self.key])}" if self.key in op.attrs else ""


def _settings(**kinds: Kind[Any]) -> FormatSpec:
    return AnyOrder(*(_Setting(key, kind) for key, kind in kinds.items())), "attr-dict"


_CONTRACTION = Cases(("dot", "llvmintr", "outerproduct", "parallelarith"), I32)
_REDUCTION = Cases(("innerparallel", "innerreduction"), I32)
_TRANSPOSITION = Cases(("eltwise", "llvmintr", "shuffle_1d", "shuffle_16x16"), I32)
_SPLIT = Cases(("none", "vector-transfer", "linalg-copy", "force-in-bounds"), I32, quoted=True)


class LowerContractionOp(PatternSetOp, name=f"{PREFIX}vector.lower_contraction"):
    """vector.contract becomes outer products, dot products or elementwise arithmetic."""

    lowering_strategy = Attr(_CONTRACTION, default="outerproduct")
    format = _settings(lowering_strategy=_CONTRACTION)


class LowerMultiReductionOp(PatternSetOp, name=f"{PREFIX}vector.lower_multi_reduction"):
    """vector.multi_reduction becomes arithmetic on slices, or 1-D reductions."""

    lowering_strategy = Attr(_REDUCTION, default="innerparallel")
    format = _settings(lowering_strategy=_REDUCTION)


class LowerTransposeOp(PatternSetOp, name=f"{PREFIX}vector.lower_transpose"):
    """vector.transpose becomes extractions and insertions, or one shuffle."""

    lowering_strategy = Attr(_TRANSPOSITION, default="eltwise")
    avx2_lowering_strategy = Attr(BOOLEAN, default=False)
    format = _settings(lowering_strategy=_TRANSPOSITION, avx2_lowering_strategy=BOOLEAN)


class LowerTransferOp(PatternSetOp, name=f"{PREFIX}vector.lower_transfer"):
    """A transfer of a dense block that is in bounds becomes a load or a store."""

    max_transfer_rank = Attr(I64_ATTR, default=1)
    format = _settings(max_transfer_rank=I64_ATTR)


class TransferToScfOp(PatternSetOp, name=f"{PREFIX}vector.transfer_to_scf"):
    """A transfer on a buffer is unrolled into transfers of lower rank."""

    max_transfer_rank = Attr(I64_ATTR, default=1)
    full_unroll = Attr(BOOLEAN, default=False)
    format = _settings(max_transfer_rank=I64_ATTR, full_unroll=BOOLEAN)


class SplitTransferOp(PatternSetOp, name=f"{PREFIX}vector.split_transfer_full_partial"):
    """A transfer that may be out of bounds gets a branch for when it is not."""

    split_transfer_strategy = Attr(_SPLIT, default="linalg-copy")
    format = _settings(split_transfer_strategy=_SPLIT)


_PLAIN_SETS = {
    "reduction_to_contract": "A sum of products becomes a vector.contract, which absorbs transposes and broadcasts.",
    "fold_arith_extension": "A vector.contract absorbs the extension of its factors.",
    "lower_outerproduct": "vector.outerproduct becomes a multiply-add for each row.",
    "transfer_permutation_patterns": "A transfer's broadcasts and transposes become ops of their own.",
    "lower_masked_transfers": "The mask of a vector.mask moves into the transfer or the gather that it holds.",
    "lower_masks": "An n-D mask is put together from its rows.",
    "lower_create_mask": "An n-D mask is put together from its rows.",
    "materialize_masks": "The bounds of a 1-D transfer become a mask, and a 1-D vector.create_mask a comparison.",
    "rank_reducing_subview_patterns": "A transfer on a buffer with unit dimensions goes through a view without them.",
    "drop_inner_most_unit_dims_from_xfer_ops": "A transfer goes through a view without the last unit dimensions.",
    "cast_away_vector_leading_one_dim": "Transfers, contractions and arithmetic lose their leading unit dimensions.",
    "drop_unit_dims_with_shape_cast": "Transposes and arithmetic lose their unit dimensions.",
    "sink_ops": "Arithmetic moves ahead of the broadcasts or the transposes of its operands.",
    "lower_broadcast": "vector.broadcast is reduced to that of a scalar along one row.",
    "lower_shape_cast": "vector.shape_cast becomes extractions and insertions.",
    "lower_scan": "vector.scan becomes arithmetic on slices.",
    "lower_bitcast": "An n-D vector.bitcast is unrolled into rows.",
    "rewrite_narrow_types": "Rows of narrow integers are packed and unpacked by shuffles and shifts.",
    "lower_gather": "An n-D vector.gather is unrolled into rows.",
    "lower_interleave": "An n-D vector.interleave or deinterleave is unrolled into rows.",
    "interleave_to_shuffle": "A 1-D vector.interleave becomes a shuffle.",
    "unroll_from_elements": "An n-D vector.from_elements is unrolled into rows.",
    "unroll_to_elements": "An n-D vector.to_elements is unrolled into rows.",
}
PLAIN_SETS = {name: define(PatternSetOp, f"{PREFIX}vector.{name}", summary) for name, summary in _PLAIN_SETS.items()}
