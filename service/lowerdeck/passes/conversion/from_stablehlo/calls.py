"""Custom calls and sharding annotations."""

from __future__ import annotations

from typing import Any

from lowerdeck.dialects.stablehlo import calls
from lowerdeck.passes.conversion.arrays import Array, FrontEnd
from lowerdeck.passes.conversion.from_stablehlo.table import CUSTOM_CALLS, LOWERINGS


@LOWERINGS.on(calls.CustomCallOp)
def _custom_call(op: calls.CustomCallOp, a: FrontEnd, *operands: Array) -> Any:
    if op.call_target_name not in CUSTOM_CALLS:
        raise op.error(f"has the target '{op.call_target_name[:80]}', which is not supported", code="unsupported")
    return CUSTOM_CALLS[op.call_target_name](op, a, *operands)
