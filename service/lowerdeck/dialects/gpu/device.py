"""Device-side ops: ids and sizes, operations across threads, and printing."""

from __future__ import annotations

from lowerdeck.dialects.gpu.attributes import DIMENSION, WORKGROUP
from lowerdeck.ir.constraints import ANY_FLOAT, ANY_INTEGER, SIGNLESS_INTEGER, Constraint, same_as
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, OptionalOperand, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I1, I8, I32, INDEX, FloatType, MemRefType, VectorType, scalar_of
from lowerdeck.syntax.kinds import FLAG, INDEX_ATTR, STRING, Enum, Integer
from lowerdeck.syntax.op import Op, define

INTEGER_REDUCTIONS = ("minui", "minsi", "maxui", "maxsi", "and", "or", "xor")
FLOAT_REDUCTIONS = ("minnumf", "maxnumf", "minimumf", "maximumf")
REDUCTION = Enum("gpu.all_reduce_op", ("add", "mul", *INTEGER_REDUCTIONS, *FLOAT_REDUCTIONS), bracketed=False)
SHUFFLE_MODE = Enum("gpu.shuffle_mode", ("xor", "up", "down", "idx"), bracketed=False)
BROADCAST = Enum("gpu.broadcast", ("first_active_lane", "specific_lane"), bracketed=False)

_NUMBER = SIGNLESS_INTEGER | ANY_FLOAT
_POWER_OF_TWO = Integer(I32, "a power of two", lambda value: value > 0 and value.bit_count() == 1)


def _is_number_or_row(type: Type) -> bool:
    is_row = isinstance(type, VectorType) and type.rank == 1 and not type.scalable
    return _NUMBER.accepts(scalar_of(type) if is_row else type)


_NUMBERS = Constraint("an integer, a float or a 1-D vector of them", _is_number_or_row)


class DeviceOp(Op):
    """An op that is meaningful only inside a kernel."""


class Query(DeviceOp):
    """An id or a size. `upper_bound` is a promise, which nothing here relies on."""

    upper_bound = OptionalAttr(INDEX_ATTR)
    result = Result(INDEX)
    format = "(? upper_bound $upper_bound ?) attr-dict : type($result)"
    effects = Effect.NONE


class AxisQuery(Query):
    dimension = Attr(DIMENSION)
    format = "$dimension (? upper_bound $upper_bound ?) attr-dict"

    def result_names(self) -> tuple[str, ...]:
        return (f"{self.name.removeprefix('gpu.')}_{self.dimension}",)


ThreadIdOp = define(AxisQuery, "gpu.thread_id", "The thread's position in its block.")
BlockIdOp = define(AxisQuery, "gpu.block_id", "The block's position in the grid.")
BlockDimOp = define(AxisQuery, "gpu.block_dim", "How many threads a block has.")
GridDimOp = define(AxisQuery, "gpu.grid_dim", "How many blocks the grid has.")
GlobalIdOp = define(AxisQuery, "gpu.global_id", "The thread's position in the grid.")
ClusterIdOp = define(AxisQuery, "gpu.cluster_id", "The cluster's position in the grid.")
ClusterDimOp = define(AxisQuery, "gpu.cluster_dim", "How many clusters the grid has.")
ClusterBlockIdOp = define(AxisQuery, "gpu.cluster_block_id", "The block's position in its cluster.")
ClusterDimBlocksOp = define(AxisQuery, "gpu.cluster_dim_blocks", "How many blocks a cluster has.")
SubgroupIdOp = define(Query, "gpu.subgroup_id", "The position of the thread's warp in its block.")
NumSubgroupsOp = define(Query, "gpu.num_subgroups", "How many warps a block has.")
SubgroupSizeOp = define(Query, "gpu.subgroup_size", "How many lanes a full warp has.")
LaneIdOp = define(
    Query, "gpu.lane_id", "The thread's position in its warp.", format="(? upper_bound $upper_bound ?) attr-dict"
)


class BarrierOp(DeviceOp, name="gpu.barrier"):
    """Waits for every thread of the block, and makes their writes visible."""

    format = "attr-dict"


class ShuffleOp(DeviceOp, name="gpu.shuffle"):
    """Takes a value from another of the first `width` lanes of the warp."""

    value = Operand(_NUMBERS)
    offset = Operand(I32)
    width = Operand(I32)
    mode = Attr(SHUFFLE_MODE)
    result = Result(same_as("value"))
    valid = Result(I1)
    format = "$mode $value , $offset , $width attr-dict : type($value)"
    printed_as = ("shuffleResult", "valid")


class RotateOp(DeviceOp, name="gpu.rotate"):
    """Takes a value from the lane `offset` further on, around the first `width` lanes of the warp."""

    value = Operand(_NUMBERS)
    offset = Attr(Integer(I32, "a number that is not negative", lambda value: value >= 0))
    width = Attr(_POWER_OF_TWO)
    result = Result(same_as("value"))
    valid = Result(I1)
    format = "$value , $offset , $width attr-dict : type($value)"
    printed_as = ("rotateResult", "valid")

    def verify(self) -> None:
        if self.offset >= self.width:
            raise self.error(f"needs an offset below its width, {self.width}")


class SubgroupBroadcastOp(DeviceOp, name="gpu.subgroup_broadcast"):
    """Broadcasts one lane's value to every lane of the warp."""

    value = Operand()
    lane = OptionalOperand(I32)
    broadcast_type = Attr(BROADCAST)
    result = Result(same_as("value"))
    format = "$value , $broadcast_type $lane attr-dict : type($value)"

    def verify(self) -> None:
        if (self.lane is None) == (self.broadcast_type == "specific_lane"):
            raise self.error("takes a lane with specific_lane, and only then")


class Reduction(DeviceOp):
    value = Operand(_NUMBERS)
    kind = OptionalAttr(REDUCTION, key="op")
    uniform = Attr(FLAG, default=False)
    result = Result(same_as("value"))

    def verify(self) -> None:
        element = scalar_of(self.value.type)
        if self.kind in (INTEGER_REDUCTIONS if isinstance(element, FloatType) else FLOAT_REDUCTIONS):
            raise self.error(f"cannot reduce {element} with '{self.kind}'")


class AllReduceOp(Reduction, name="gpu.all_reduce"):
    """Combines a value across the block, by a named operation or by its region."""

    value = Operand(_NUMBER)
    body = Body()
    format = "(? $kind ?) $value (? uniform $uniform ?) $body attr-dict : functional-type($value,$result)"
    is_isolated = True

    def verify(self) -> None:
        super().verify()
        if (self.kind is None) == self.body.is_empty:
            raise self.error("needs either a named operation or a region, and not both")
        if self.kind is None and self.body.entry.arg_types != (self.value.type,) * 2:
            raise self.error(f"needs a region that takes two values of the type {self.value.type}")

    def verify_regions(self) -> None:
        exits = [block.terminator for block in self.body.blocks if not block.successors]
        yields_one = all(isinstance(last, YieldOp) and last.operand_types == self.result_types for last in exits)
        if self.kind is None and not (exits and yields_one):
            raise self.error(f"needs a region that ends with a gpu.yield of one {self.value.type}")


class SubgroupReduceOp(Reduction, name="gpu.subgroup_reduce"):
    """Combines a value across the warp, or across each cluster of its lanes."""

    cluster_size = OptionalAttr(_POWER_OF_TWO)
    cluster_stride = Attr(_POWER_OF_TWO, default=1)
    format = (
        "$kind $value (? uniform $uniform ?) (? cluster ( size = $cluster_size (? , stride = $cluster_stride ?) ) ?)"
        " attr-dict : functional-type($value,$result)"
    )

    def verify(self) -> None:
        super().verify()
        if self.kind is None:
            raise self.error(f"needs the attribute 'op': {REDUCTION.description}")
        if self.cluster_size is None and self.cluster_stride != 1:
            raise self.error("has a cluster stride, but no cluster size")


class YieldOp(Op, name="gpu.yield"):
    """Yields the result of a reduction's region."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    parents = ("gpu.all_reduce",)
    effects = Effect.NONE
    is_terminator = True


class PrintfOp(DeviceOp, name="gpu.printf"):
    """Prints from a kernel, as C's printf does."""

    text = Attr(STRING, key="format")
    arguments = Operands(ANY_INTEGER | ANY_FLOAT | Constraint("an index", lambda type: type is INDEX))
    format = "$text attr-dict (? , $arguments : type($arguments) ?)"


class DynamicSharedMemoryOp(DeviceOp, name="gpu.dynamic_shared_memory"):
    """The bytes of shared memory that the launch asked for."""

    result = Result(MemRefType((None,), I8, None, WORKGROUP))
    format = "attr-dict : type($result)"
    effects = Effect.NONE
