"""Upstream's dialects that we do not offer, each with what to do instead."""

from lowerdeck.syntax.registry import UNSUPPORTED

_BUFFERIZE = "work on memrefs: bufferize first, for example with mlir-opt --one-shot-bufferize"
_LOWER_FIRST = "lower it to the dialects that /v1/dialects lists before sending it"

UNSUPPORTED.update(dict.fromkeys(("tosa", "sparse_tensor", "shape"), _BUFFERIZE))
UNSUPPORTED.update(
    dict.fromkeys(
        (
            *("acc", "amdgpu", "amx", "arm_neon", "arm_sme", "arm_sve", "async", "complex", "emitc"),
            *("ml_program", "mpi", "nvgpu", "omp", "pdl", "ptr", "quant", "transform"),
            *("x86vector", "xegpu"),
        ),
        _LOWER_FIRST,
    )
)
