"""The array builder's sort, against NumPy's stable one."""

import numpy as np
import pytest

from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.arrays.sorting import sort
from passes.conversion.arrays.test_builder import check


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_sorts_stably_along_any_dimension(is_dynamic):
    keys = np.random.default_rng(0).integers(0, 5, (37, 1, 4), np.int32)

    def formula(a, x):
        def descending(dimension):
            return sort(a, [x, a.iota(x.shape, dimension, I32)], dimension, lambda p, q: p[0] > q[0])

        return [each for dimension in range(3) for each in descending(dimension)]

    orders = [np.int32(np.argsort(-keys, dimension, kind="stable")) for dimension in range(3)]
    expected = [each for i, order in enumerate(orders) for each in (np.take_along_axis(keys, order, i), order)]
    check(formula, [keys], expected, is_dynamic=is_dynamic)


def test_a_comparator_that_is_no_order_still_permutes():
    x = np.arange(50, dtype=np.int32)

    def formula(a, x):
        shuffled = sort(a, [x], 0, lambda p, q: ((p[0] * 7 + q[0]) % 3).eq(0))
        return sort(a, shuffled, 0, lambda p, q: p[0] < q[0])

    check(formula, [x], [x])
