"""Spares a request with tiny arguments the time to compile tasks that it would not use."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck_api.values import BlobArray, EncodedArray, Value

_TINY_ELEMENTS = 1024


def are_tiny_arrays(arguments: Sequence[Value]) -> bool:
    """Whether they are small arrays, and perhaps floats. An integer may be a size."""
    arrays = [each for each in arguments if not isinstance(each, float)]
    return bool(arrays) and sum(map(_elements, arrays)) <= _TINY_ELEMENTS


def _elements(value: Value) -> float:
    if isinstance(value, EncodedArray | BlobArray):
        return math.prod(value.shape) if value.shape else math.inf
    if not isinstance(value, list):
        return math.inf
    count = 1
    while isinstance(value, list) and value:
        count, value = count * len(value), value[0]
    return count
