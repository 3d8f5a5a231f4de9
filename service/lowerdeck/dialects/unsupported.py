"""Upstream's dialects that we do not offer, each with what to do instead."""

from lowerdeck.syntax.registry import UNSUPPORTED

_LOWER_FIRST = "lower it to the dialects that /v1/dialects lists before sending it"

UNSUPPORTED["sparse_tensor"] = "use dense tensors, or lower it first with mlir-opt --sparsifier"
UNSUPPORTED.update(
    dict.fromkeys(
        (
            *("acc", "amdgpu", "amx", "arm_neon", "arm_sme", "arm_sve", "emitc"),
            *("mpi", "pdl", "ptr", "quant"),
            *("x86vector", "xegpu"),
        ),
        _LOWER_FIRST,
    )
)
