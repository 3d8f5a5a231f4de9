"""The patterns of canonicalize for tensor, linalg and bufferization ops."""

from lowerdeck.passes.transforms.tensors import buffers, contents, reshapes, sizes, static_shapes, structured
from lowerdeck.rewrite.greedy import GreedyPatterns

PATTERNS = GreedyPatterns.joined(
    *(module.PATTERNS for module in (sizes, contents, reshapes, structured, buffers, static_shapes))
)
