"""Steps that tile, fuse and split ops, and that change the loops of a linalg op."""

from __future__ import annotations

from lowerdeck.dialects.mixed import DYNAMIC, verify_mixed
from lowerdeck.dialects.transform.base import (
    BOOL_ARRAY,
    SIGNATURE,
    AnyOrder,
    QueryOp,
    RewriteOp,
    SizeList,
    TransformOp,
)
from lowerdeck.dialects.transform.types import OP_HANDLE, OP_HANDLE_OR_PARAM
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalOperand, Result, Results
from lowerdeck.ir.types import I64
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ARRAY, FLAG, I64_ARRAY, I64_ATTR, ArrayOf
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class _Consuming(TransformOp):
    target = Operand(OP_HANDLE)
    consumes = ("target",)

    def verify_loop_count(self, sizes: tuple[int, ...]) -> None:
        due = sum(size != 0 for size in sizes)
        if len(self.results) != 1 + due:
            message = f"makes {count(due, 'loop')}, so it needs {1 + due} results, not {len(self.results)}"
            raise self.error(message, hint="the first is for the tiled op; each size that is not 0 adds a loop")


class TileUsingForOp(_Consuming, name="transform.structured.tile_using_for"):
    """Tiles each target, with an scf.for for each size that is not 0."""

    dynamic_sizes = Operands(OP_HANDLE_OR_PARAM)
    static_sizes = Attr(I64_ARRAY, default=())
    interchange = Attr(I64_ARRAY, default=())
    scalable_sizes = OptionalAttr(BOOL_ARRAY)
    tiled = Result(OP_HANDLE)
    loops = Results(OP_HANDLE)
    format = (
        "$target tile_sizes",
        SizeList("dynamic_sizes", "static_sizes", scalable="scalable_sizes"),
        f"(? interchange = $interchange ?) {SIGNATURE}",
    )

    def verify(self) -> None:
        verify_mixed(self, "size", self.static_sizes, self.dynamic_sizes)
        if self.scalable_sizes is not None and len(self.scalable_sizes.values) != len(self.static_sizes):
            raise self.error("needs one item in scalable_sizes for each size")
        self.verify_loop_count(self.static_sizes)


class TileUsingForallOp(_Consuming, name="transform.structured.tile_using_forall"):
    """Tiles each target with one scf.forall, given the number of threads or the size of a tile."""

    num_threads = Operands(OP_HANDLE_OR_PARAM)
    tile_sizes = Operands(OP_HANDLE_OR_PARAM)
    packed_num_threads = OptionalOperand(OP_HANDLE_OR_PARAM)
    packed_tile_sizes = OptionalOperand(OP_HANDLE_OR_PARAM)
    static_num_threads = Attr(I64_ARRAY, default=())
    static_tile_sizes = Attr(I64_ARRAY, default=())
    mapping = OptionalAttr(ARRAY)
    tiled = Result(OP_HANDLE)
    loop = Result(OP_HANDLE)
    format = (
        "$target",
        AnyOrder(*(SizeList(n, f"static_{n}", n, packed=f"packed_{n}") for n in ("num_threads", "tile_sizes"))),
        f"(? ( mapping = $mapping ) ?) {SIGNATURE}",
    )

    def verify(self) -> None:
        verify_mixed(self, "number of threads", self.static_num_threads, self.num_threads)
        verify_mixed(self, "size", self.static_tile_sizes, self.tile_sizes)
        given = (self.static_num_threads, self.static_tile_sizes, self.packed_num_threads, self.packed_tile_sizes)
        if sum(map(bool, given)) != 1:
            raise self.error("needs either num_threads or tile_sizes")


class FuseOp(_Consuming, name="transform.structured.fuse"):
    """Tiles each target, and fuses its producers into the loops."""

    tile_sizes = Operands(OP_HANDLE_OR_PARAM)
    tile_interchange = Operands(OP_HANDLE_OR_PARAM)
    static_tile_sizes = Attr(I64_ARRAY, default=())
    static_tile_interchange = Attr(I64_ARRAY, default=())
    apply_cleanup = Attr(FLAG, default=False)
    use_forall = Attr(FLAG, default=False)
    tiled = Result(OP_HANDLE)
    loops = Results(OP_HANDLE)
    format = (
        "$target",
        AnyOrder(
            SizeList("tile_sizes", "static_tile_sizes", "tile_sizes"),
            SizeList("tile_interchange", "static_tile_interchange", "interchange"),
        ),
        SIGNATURE,
    )

    def verify(self) -> None:
        verify_mixed(self, "size", self.static_tile_sizes, self.tile_sizes)
        verify_mixed(self, "loop", self.static_tile_interchange, self.tile_interchange)
        order, loops = self.static_tile_interchange, len(self.static_tile_sizes)
        if len(order) > loops or not all(loop == DYNAMIC or 0 <= loop < loops for loop in order):
            raise self.error(f"needs an interchange of the {count(loops, 'loop')} that it has sizes for")
        self.verify_loop_count((1,) if self.use_forall else self.static_tile_sizes)


class FuseIntoContainingOp(TransformOp, name="transform.structured.fuse_into_containing_op"):
    """Computes, inside a loop, the tiles of the producers that it uses."""

    producers = Operand(OP_HANDLE)
    container = Operand(OP_HANDLE)
    fused = Result(OP_HANDLE)
    new_container = Result(OP_HANDLE)
    format = f"$producers into $container {SIGNATURE}"
    consumes = ("producers",)
    allows_repeats = True


class _TileReduction(_Consuming):
    reduction_dims = Attr(ArrayOf(I64_ATTR), default=())
    fills = Results(OP_HANDLE)
    partial = Result(OP_HANDLE)
    combiners = Result(OP_HANDLE)
    loop = Result(OP_HANDLE)


class TileReductionUsingForOp(_TileReduction, name="transform.structured.tile_reduction_using_for"):
    """Tiles a reduction, with a partial result for each position in a tile."""

    tile_sizes = Attr(ArrayOf(I64_ATTR), default=())
    format = f"$target (? reduction_dims = $reduction_dims ?) by tile_sizes = $tile_sizes {SIGNATURE}"


class TileReductionUsingForallOp(_TileReduction, name="transform.structured.tile_reduction_using_forall"):
    """Tiles a reduction, with a partial result for each thread."""

    num_threads = Attr(I64_ARRAY, default=())
    tile_sizes = Attr(I64_ARRAY, default=())
    mapping = OptionalAttr(ARRAY)
    format = (
        "$target (? reduction_dims = $reduction_dims ?) by (? num_threads = $num_threads ?)",
        f"(? tile_sizes = $tile_sizes ?) (? mapping = $mapping ?) {SIGNATURE}",
    )


class SplitReductionOp(_Consuming, name="transform.structured.split_reduction"):
    """Splits a reduction loop into a parallel loop and a shorter reduction, and adds an op that combines the parts."""

    split_factor = Attr(I64_ATTR, default=0)
    insert_split_dimension = Attr(I64_ATTR, default=0)
    inner_parallel = Attr(FLAG, default=False)
    use_scaling_algorithm = Attr(FLAG, default=False)
    use_alloc = Attr(FLAG, default=False)
    empties = Result(OP_HANDLE)
    fills = Result(OP_HANDLE)
    partial = Result(OP_HANDLE)
    combiners = Result(OP_HANDLE)
    format = f"$target {SIGNATURE}"


class _SplitPoint(Element):
    keys = ("static_chunk_sizes",)

    def parse(self, parser: Parser, state: OpState) -> None:
        state.operands["dynamic_chunk_sizes"] = refs = parser.operands()
        state.attrs[self.keys[0]] = IntegerAttr(DYNAMIC if refs else parser.integer("an integer or a value"), I64)

    def print(self, printer: Printer, op: SplitOp) -> str:
        return printer.names(op.operands[1:]) or str(op.static_chunk_sizes)


class SplitOp(_Consuming, name="transform.structured.split"):
    """Splits each target in two along one loop. The result has the first parts, and then the second parts."""

    dimension = Attr(I64_ATTR)
    dynamic_chunk_sizes = OptionalOperand(OP_HANDLE_OR_PARAM)
    static_chunk_sizes = Attr(I64_ATTR)
    multiway = Attr(FLAG, default=False)
    parts = Result(same_as("target"))
    format = ("$target after", _SplitPoint(), "attr-dict : type($target) (? , type($dynamic_chunk_sizes) ?)")

    def verify(self) -> None:
        if (self.static_chunk_sizes == DYNAMIC) != (self.dynamic_chunk_sizes is not None):
            raise self.error("needs either a number or a handle to split after")


class _SizeTypes(Element):
    """`handle type, size type`: all the results have the second."""

    def parse(self, parser: Parser, state: OpState) -> None:
        type = parser.function_type()
        state.types["operands"], state.types["results"] = type.inputs, type.results * 3

    def print(self, printer: Printer, op: MultiTileSizesOp) -> str:
        return f"({op.target.type}) -> {op.low_size.type}"


class MultiTileSizesOp(QueryOp, name="transform.structured.multitile_sizes"):
    """Two tile sizes near a wanted one, and a point to split a loop at, so that no tile is partial."""

    target = Operand(OP_HANDLE)
    dimension = Attr(I64_ATTR)
    target_size = Attr(I64_ATTR)
    divisor = Attr(I64_ATTR, default=1)
    low_size = Result(OP_HANDLE_OR_PARAM)
    high_size = Result(same_as("low_size"))
    split_point = Result(same_as("low_size"))
    format = ("$target attr-dict :", _SizeTypes())

    def verify(self) -> None:
        if min(self.target_size, self.divisor) <= 0:
            raise self.error("needs a positive target_size and divisor")


class ScalarizeOp(RewriteOp, name="transform.structured.scalarize"):
    """Tiles each loop of dynamic size by 1."""


class GeneralizeOp(RewriteOp, name="transform.structured.generalize"):
    """Rewrites a named linalg op as linalg.generic."""


class InterchangeOp(RewriteOp, name="transform.structured.interchange"):
    """Permutes the loops of a linalg op."""

    iterator_interchange = Attr(I64_ARRAY, default=())
    format = f"$target (? iterator_interchange = $iterator_interchange ?) {SIGNATURE}"

    def verify(self) -> None:
        if sorted(self.iterator_interchange) != list(range(len(self.iterator_interchange))):
            raise self.error(f"needs a permutation, not {list(self.iterator_interchange)}")


class ConvertToLoopsOp(RewriteOp, name="transform.structured.convert_to_loops"):
    """Lowers a linalg op on buffers to a nest of scf.for. The result has the loops, outermost first."""
