"""The tosa dialect, as in MLIR 22. Each op infers its result shapes, for both the verifier and tosa-infer-shapes."""

from lowerdeck.dialects.tosa import attributes, casts, control, elementwise, layout, reductions, shapes, windows
from lowerdeck.dialects.tosa.base import ShapeType, TensorOp
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "ShapeType",
    "TensorOp",
    "attributes",
    "casts",
    "control",
    "elementwise",
    "layout",
    "reductions",
    "shapes",
    "windows",
]

UNSUPPORTED["tosa.fully_connected"] = "TOSA 1.0 dropped it: use a tosa.conv2d with a 1x1 kernel, or tosa.matmul"
UNSUPPORTED["tosa.mxint8"] = "use one of the float block formats, such as f8E4M3FN"
