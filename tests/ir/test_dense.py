import gc
import math
import weakref

import numpy as np
import pytest

from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr
from lowerdeck.ir.dense import MAX_INTERNED, DenseElementsAttr, constant_attr
from lowerdeck.ir.float_arrays import decode_floats, encode_floats
from lowerdeck.ir.floats import FORMATS
from lowerdeck.ir.types import BF16, F16, F32, F64, I1, I8, INDEX, ComplexType, FloatType, IntegerType, TensorType

LARGE = 2 * MAX_INTERNED


@pytest.mark.parametrize("size", [6, LARGE])
@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        (I1, bool),
        (I8, np.int8),
        (IntegerType(4), np.int8),
        (IntegerType(24), np.int32),
        (IntegerType(16, "unsigned"), np.uint16),
        (IntegerType(100), object),
        (INDEX, np.int64),
        (F16, np.float16),
        (F64, np.float64),
        (BF16, np.float32),
        (FloatType("f8E4M3FN"), np.float32),
        (ComplexType(F32), np.complex64),
        (ComplexType(F64), np.complex128),
        (ComplexType(F16), np.complex64),
    ],
    ids=str,
)
def test_a_constant_is_the_same_from_numbers_bits_and_values(element, dtype, size):
    type, numbers = TensorType((2, size // 2), element), np.arange(size).reshape(2, -1) % 7 - 3
    numbers = (numbers * (1 - 2j) if isinstance(element, ComplexType) else numbers).astype(dtype)
    attr = DenseElementsAttr.from_array(type, numbers)
    assert attr.array.dtype == dtype
    assert np.array_equal(attr.array, numbers)
    assert not attr.array.flags.writeable
    assert attr.is_large == (size == LARGE)
    assert DenseElementsAttr.from_bits(type, attr.bits) is attr
    assert DenseElementsAttr(type, attr.values) is attr
    assert np.array_equal(DenseElementsAttr.from_array(TensorType((size // 2, 2), element), numbers.T).array, numbers.T)


def test_bits_are_zero_extended_and_numbers_wrap():
    attr = DenseElementsAttr.from_array(TensorType((LARGE,), IntegerType(4)), np.arange(LARGE))
    assert (attr.bits[15], attr.array[15], attr.at(15).value, attr.values[16]) == (15, -1, -1, 0)
    with pytest.raises(TypeError, match="float64"):
        DenseElementsAttr.from_array(attr.type, 1.5)


def test_views_and_reshapes_share_the_bytes():
    attr = DenseElementsAttr.from_array(TensorType((LARGE,), F32), np.arange(LARGE))
    reshaped = attr.reshaped(TensorType((2, LARGE // 2), F32))
    assert np.shares_memory(attr.array, attr.bits)
    assert np.shares_memory(attr.array, reshaped.array)


def test_a_splat_is_never_expanded():
    type = TensorType((10**6, 10**6), F32)
    attr = DenseElementsAttr.from_array(type, 2.0)
    assert attr is constant_attr(2.0, type) is DenseElementsAttr.from_array(type, attr.array)
    assert attr.array[999, 999] == 2
    assert DenseElementsAttr.from_array(TensorType((LARGE,), F32), np.full(LARGE, 2.0)).is_splat


@pytest.mark.parametrize("element", [F32, BF16, ComplexType(F32)], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_rank_0_and_empty_constants_have_arrays(shape, element):
    attr = DenseElementsAttr.from_array(TensorType(shape, element), np.ones(shape))
    assert attr is constant_attr(1.0, attr.type)
    assert np.array_equal(attr.array, np.ones(shape))


def test_constants_that_differ_only_in_the_middle_differ():
    type, numbers = TensorType((LARGE,), I8), np.arange(LARGE)
    first = DenseElementsAttr.from_array(type, numbers)
    numbers[LARGE // 2] += 1
    assert DenseElementsAttr.from_array(type, numbers).at(LARGE // 2).value == first.at(LARGE // 2).value + 1


def test_no_table_keeps_a_large_constant_alive():
    attr = DenseElementsAttr.from_array(TensorType((LARGE,), F32), np.arange(LARGE))
    holder = DictionaryAttr.of({"weights": ArrayAttr((attr,))})
    assert holder is DictionaryAttr.of({"weights": ArrayAttr((attr,))})
    seen = weakref.ref(attr)
    del attr, holder
    gc.collect()
    assert seen() is None


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.width < 32])
def test_arrays_of_floats_convert_as_single_floats_do(name):
    format = FORMATS[name]
    bits = np.arange(0, 1 << format.width, 1 + (1 << format.width) // 500)
    numbers = [format.decode(each) for each in bits.tolist()]
    assert np.array_equal(decode_floats(bits, format), numbers, equal_nan=True)
    finite = np.unique([number for number in numbers if math.isfinite(number)])
    ties = (finite[1:] + finite[:-1]) / 2
    extremes = [0.0, 1e-300, 1e300, math.inf, math.nan, finite[-1] * 1.03, finite[-1] * 1.3]
    given = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes])
    given = np.concatenate([given, -given])
    assert encode_floats(given, format).tolist() == [format.encode(number) for number in given.tolist()]
