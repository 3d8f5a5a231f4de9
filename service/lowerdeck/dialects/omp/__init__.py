"""The part of the omp dialect that runs on one machine's threads without tasks."""

from lowerdeck.dialects.omp.atomics import AtomicCaptureOp, AtomicReadOp, AtomicUpdateOp, AtomicWriteOp
from lowerdeck.dialects.omp.clauses import Construct, Reducing
from lowerdeck.dialects.omp.constructs import (
    BarrierOp,
    CriticalDeclareOp,
    CriticalOp,
    FlushOp,
    LoopNestOp,
    MaskedOp,
    MasterOp,
    ParallelOp,
    SectionOp,
    SectionsOp,
    SingleOp,
    TerminatorOp,
    WsloopOp,
    YieldOp,
)
from lowerdeck.dialects.omp.reductions import DeclareReductionOp
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "AtomicCaptureOp",
    "AtomicReadOp",
    "AtomicUpdateOp",
    "AtomicWriteOp",
    "BarrierOp",
    "Construct",
    "CriticalDeclareOp",
    "CriticalOp",
    "DeclareReductionOp",
    "FlushOp",
    "LoopNestOp",
    "MaskedOp",
    "MasterOp",
    "ParallelOp",
    "Reducing",
    "SectionOp",
    "SectionsOp",
    "SingleOp",
    "TerminatorOp",
    "WsloopOp",
    "YieldOp",
]

UNSUPPORTED["omp"] = "use the omp ops that /v1/dialects lists: async.execute runs a task, and gpu.launch a kernel"
