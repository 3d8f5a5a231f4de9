"""Steps that map scf.forall to a GPU's blocks and threads."""

from __future__ import annotations

from lowerdeck.dialects.transform.base import SIGNATURE, Keyword, RewriteOp
from lowerdeck.ir.fields import Attr
from lowerdeck.syntax.kinds import BOOLEAN, FLAG, I64_ARRAY, I64_ATTR


class MapToBlocksOp(RewriteOp, name="transform.gpu.map_forall_to_blocks"):
    """Spreads the outermost scf.forall in a gpu.launch over its blocks. It can make the launch too."""

    grid_dims = Attr(I64_ARRAY, default=())
    generate_gpu_launch = Attr(FLAG, default=False)
    format = ("$target", Keyword("generate_gpu_launch"), "(? grid_dims = $grid_dims ?)", SIGNATURE)

    def verify(self) -> None:
        if len(self.grid_dims) not in (0, 3):
            raise self.error("needs three grid_dims, or none")


class MapToThreadsOp(RewriteOp, name="transform.gpu.map_nested_forall_to_threads"):
    """Gives a gpu.launch blocks of `block_dims`, and spreads each scf.forall that is mapped to threads over them."""

    block_dims = Attr(I64_ARRAY)
    sync_after_distribute = Attr(BOOLEAN, default=True)
    warp_size = Attr(I64_ATTR, default=32)
    format = (
        "$target block_dims = $block_dims (? sync_after_distribute = $sync_after_distribute ?)",
        "(? warp_size = $warp_size ?)",
        SIGNATURE,
    )
