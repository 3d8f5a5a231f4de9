"""The scf dialect: structured control flow."""

from lowerdeck.dialects.scf.branching import ExecuteRegionOp, IfOp, IndexSwitchOp
from lowerdeck.dialects.scf.parallel import ForallOp, InParallelOp, LoopNest, ParallelOp, ReduceOp, ReduceReturnOp
from lowerdeck.dialects.scf.sequential import ConditionOp, ForOp, WhileOp, YieldOp

__all__ = [
    "ConditionOp",
    "ExecuteRegionOp",
    "ForOp",
    "ForallOp",
    "IfOp",
    "InParallelOp",
    "IndexSwitchOp",
    "LoopNest",
    "ParallelOp",
    "ReduceOp",
    "ReduceReturnOp",
    "WhileOp",
    "YieldOp",
]
