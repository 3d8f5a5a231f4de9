"""Steps that give a linalg op other operands or another form, and the sets of patterns on linalg and tensor ops."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.mixed import verify_mixed
from lowerdeck.dialects.transform.base import SIGNATURE, Keyword, PatternSetOp, RewriteOp, SizeList, TransformOp
from lowerdeck.dialects.transform.types import OP_HANDLE, OP_HANDLE_OR_PARAM
from lowerdeck.dialects.transform.vectors import PREFIX
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result
from lowerdeck.syntax.formats import FormatSpec
from lowerdeck.syntax.kinds import ALIGNMENT, ANY_ATTR, ARRAY, BOOLEAN, FLAG, I64_ARRAY, I64_ATTR, STRING, ArrayOf
from lowerdeck.syntax.op import define

_NUMBERS = ArrayOf(I64_ATTR)
_COPIES = ("bufferization.materialize_in_destination", "linalg.copy", "none")


class _Consuming(TransformOp):
    target = Operand(OP_HANDLE)
    format: ClassVar[FormatSpec | None] = f"$target {SIGNATURE}"
    consumes = ("target",)


class PadOp(_Consuming, name="transform.structured.pad"):
    """Pads the operands of a linalg op on tensors, so that some of its loops get a static size or a multiple."""

    pad_to_multiple_of = Operands(OP_HANDLE_OR_PARAM)
    static_pad_to_multiple_of = Attr(I64_ARRAY, default=())
    padding_values = Attr(ARRAY, default=ArrayAttr(()))
    padding_dimensions = Attr(_NUMBERS, default=())
    nofold_flags = Attr(_NUMBERS, default=())
    transpose_paddings = Attr(ArrayOf(_NUMBERS), default=())
    copy_back_op = Attr(STRING, default=_COPIES[0])
    use_prescribed_tensor_shapes = Attr(FLAG, default=False)
    padded = Result(OP_HANDLE)
    pad = Result(OP_HANDLE)
    copy = Result(OP_HANDLE)
    format = (
        "$target",
        SizeList("pad_to_multiple_of", "static_pad_to_multiple_of", "pad_to_multiple_of"),
        Keyword("use_prescribed_tensor_shapes"),
        SIGNATURE,
    )

    def verify(self) -> None:
        verify_mixed(self, "multiple", self.static_pad_to_multiple_of, self.pad_to_multiple_of)
        if len(self.static_pad_to_multiple_of) not in (0, len(self.padding_dimensions)):
            raise self.error("needs as many multiples as padding_dimensions")
        if not set(self.nofold_flags) <= {0, 1} or min(self.padding_dimensions, default=0) < 0:
            raise self.error("needs nofold_flags of 0 or 1, and padding_dimensions that are not negative")
        if self.copy_back_op not in _COPIES:
            raise self.error(f"needs one of {', '.join(_COPIES)} as its copy_back_op")


class PromoteOp(RewriteOp, name="transform.structured.promote"):
    """Gives a linalg op on buffers dense local copies of them."""

    operands_to_promote = Attr(_NUMBERS, default=())
    use_full_tile_buffers = Attr(ArrayOf(BOOLEAN), default=())
    use_full_tiles_by_default = Attr(FLAG, default=False)
    use_original_subview_size = Attr(FLAG, default=False)
    use_alloca = Attr(FLAG, default=False)
    memory_space = OptionalAttr(ANY_ATTR)
    mapping = OptionalAttr(ARRAY)
    alignment = OptionalAttr(ALIGNMENT)


class PackOp(_Consuming, name="transform.structured.pack"):
    """Packs the operands of a linalg op into tiles, with a size for each loop; 0 leaves a loop whole."""

    packed_sizes = Operands(OP_HANDLE_OR_PARAM)
    static_packed_sizes = Attr(I64_ARRAY, default=())
    packed_op = Result(OP_HANDLE)
    format = ("$target packed_sizes =", SizeList("packed_sizes", "static_packed_sizes"), SIGNATURE)

    def verify(self) -> None:
        verify_mixed(self, "packed size", self.static_packed_sizes, self.packed_sizes)


class PackTransposeOp(TransformOp, name="transform.structured.pack_transpose"):
    """Permutes the outer dimensions or the tiles of one packed operand of a linalg op."""

    relayout = Operand(OP_HANDLE)
    compute = Operand(OP_HANDLE)
    outer_perm = Attr(I64_ARRAY, default=())
    inner_perm = Attr(I64_ARRAY, default=())
    packed_op = Result(OP_HANDLE)
    pack_op = Result(OP_HANDLE)
    unpack_op = Result(OP_HANDLE)
    format = (
        "$relayout with_compute_op ( $compute ) (? outer_perm = $outer_perm ?) (? inner_perm = $inner_perm ?)",
        SIGNATURE,
    )
    consumes = ("relayout", "compute")

    def verify(self) -> None:
        if not (self.outer_perm or self.inner_perm):
            raise self.error("needs an outer_perm or an inner_perm")


class LowerPackOp(_Consuming, name="transform.structured.lower_pack"):
    """Rewrites linalg.pack as a pad, a reshape and a transposition."""

    pad_like_with_insert_slice = Attr(BOOLEAN, default=True, key="lowerPadLikeWithInsertSlice")
    pad_op = Result(OP_HANDLE)
    expand_shape_op = Result(OP_HANDLE)
    transpose_op = Result(OP_HANDLE)


class LowerUnPackOp(_Consuming, name="transform.structured.lower_unpack"):
    """Rewrites linalg.unpack as a transposition, a reshape and a slice."""

    unpad_like_with_extract_slice = Attr(BOOLEAN, default=True, key="lowerUnpadLikeWithExtractSlice")
    empty_op = Result(OP_HANDLE)
    transpose_op = Result(OP_HANDLE)
    collapse_shape_op = Result(OP_HANDLE)
    extract_slice_op = Result(OP_HANDLE)


class Img2ColOp(_Consuming, name="transform.structured.convert_conv2d_to_img2col"):
    """Rewrites a convolution as a copy of its windows and a matrix product."""

    img2col_tensor = Result(OP_HANDLE)
    transformed = Result(OP_HANDLE)


class DecomposeOp(RewriteOp, name="transform.structured.decompose"):
    """Rewrites a convolution or a pooling whose window and output have size 1 along an axis as one of lower rank."""


class DecomposeInterfaceOp(RewriteOp, name="transform.structured.decompose_interface"):
    """Rewrites linalg.softmax, or another op that is not one loop nest, as linalg.generic ops."""


class SpecializeOp(RewriteOp, name="transform.structured.specialize"):
    """Rewrites a linalg.generic as the named op that it spells out."""


class DestinationStyleOp(RewriteOp, name="transform.structured.rewrite_in_destination_passing_style"):
    """Rewrites tensor.pad, generate or from_elements as writes into a tensor.empty."""


class FoldEmptyOp(PatternSetOp, name=f"{PREFIX}tensor.fold_tensor_empty"):
    """A slice or a reshape of a tensor.empty becomes a tensor.empty."""

    fold_single_use_only = Attr(BOOLEAN, default=False)


class FoldEmptyRelayoutOp(PatternSetOp, name=f"{PREFIX}linalg.fold_pack_unpack_into_empty"):
    """A pack or an unpack of a tensor.empty becomes its destination."""

    fold_single_use_only = Attr(BOOLEAN, default=False)


_PLAIN_SETS = {
    "linalg.fold_unit_extent_dims_via_reshapes": "A linalg.generic loses its unit dimensions, by reshapes.",
    "linalg.fold_unit_extent_dims_via_slices": "A linalg.generic loses its unit dimensions, by slices.",
    "linalg.erase_unnecessary_inputs": "A linalg.generic loses the inputs that it repeats or does not use.",
    "linalg.decompose_pad": "tensor.pad becomes a fill and a slice insertion.",
    "linalg.decompose_pack_unpack": "linalg.pack and unpack become pads, reshapes, transpositions and slices.",
    "linalg.pad_vectorization": "A tensor.pad of bounded size becomes vector transfers.",
    "linalg.fold_add_into_dest": "A sum that starts from 0 starts from what linalg.add adds to it, which reorders it.",
    "tensor.fold_into_pack_and_unpack": "A pack or an unpack absorbs a pad, a slice or a transposition next to it.",
    "tensor.bubble_up_extract_slice": "A contiguous slice of a reshape becomes a reshape of a slice.",
    "tensor.drop_redundant_insert_slice_rank_expansion": "A slice absorbs an insertion that only adds unit dimensions.",
    "tensor.decompose_concat": "tensor.concat becomes slice insertions.",
    "tensor.reassociative_reshape_folding": "Reshapes of reshapes are merged.",
    "tensor.merge_consecutive_insert_extract_slice": "Slices of slices are merged, and so are insertions.",
    "tensor.fold_tensor_subset_ops_into_vector_transfers": "A transfer absorbs the slice that it reads or writes.",
    "tensor.fold_tensor_subset_ops": "Slices are merged with each other and with vector transfers.",
}
PLAIN_SETS = {name: define(PatternSetOp, PREFIX + name, summary) for name, summary in _PLAIN_SETS.items()}
