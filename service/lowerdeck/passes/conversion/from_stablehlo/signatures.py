"""Checks of a custom call against what its target takes. The op's verifier cannot know that."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import TENSOR
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count


def operand_count(op: CustomCallOp) -> int:
    """Not counting the shapes of its results, which a shape-polymorphic export adds at the end."""
    shapes = op.attrs.get("indices_of_shape_operands")
    return len(op.operands) - (shapes.size if isinstance(shapes, DenseElementsAttr) else 0)


def require_counts(op: CustomCallOp, operands: int, results: int) -> None:
    """All of them must be tensors."""
    values = (*op.operands[:operands], *op.results)
    if (operand_count(op), len(op.results)) != (operands, results) or not all(TENSOR.accepts(v.type) for v in values):
        wanted = f"{count(operands, 'ranked tensor')} and gives {results}"
        raise op.error(f"has the target '{op.call_target_name}', which takes {wanted}")


def setting(op: CustomCallOp, name: str, default: int | None = None) -> int:
    """An integer or a boolean of the call's configuration, wherever the exporter put that."""
    for key in ("backend_config", "mhlo.backend_config", "mhlo.attributes"):
        config = op.attrs.get(key)
        if isinstance(config, DictionaryAttr) and isinstance(value := config.mapping.get(name), IntegerAttr):
            return value.value
    if default is None:
        raise op.error(f"has the target '{op.call_target_name}', which needs '{name}' in its configuration")
    return default
