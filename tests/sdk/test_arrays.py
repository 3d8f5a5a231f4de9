"""Values through a real server and back."""

import asyncio
import math

import numpy as np
import pytest

from lowerdeck_api import AliasingWarning, AsyncClient, CompileError, UsageError, bfloat16

DTYPES = {
    "i1": "bool",
    **{f"i{width}": f"int{width}" for width in (8, 16, 32, 64)},
    **{f"ui{width}": f"uint{width}" for width in (8, 16, 32, 64)},
    **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
    "index": "int64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}


def identity(*types):
    names = [f"%a{index}" for index in range(len(types))]
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
    return f"func.func @main({parameters}) -> ({', '.join(types)}) {{ return {', '.join(names)} : {', '.join(types)} }}"


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
    assert actual.flags.writeable


def test_every_dtype_keeps_every_bit(deck):
    noise = np.random.default_rng(5).integers(0, 256, (3, 48), np.uint8)
    arrays = [noise > 99 if dtype == "bool" else noise.view(dtype) for dtype in DTYPES.values()]
    result = deck.run(identity(*(f"memref<3x?x{element}>" for element in DTYPES)), args=arrays)
    for sent, returned, argument in zip(arrays, result.results, result.args, strict=True):
        assert_same(returned, sent)
        assert_same(argument, sent)


@pytest.mark.filterwarnings("error")
def test_tensors_go_in_and_come_out(deck):
    waves = (np.arange(6).reshape(2, 3) * (1 - 2j)).astype(np.complex64)
    types = ("tensor<3x2xcomplex<f32>>", "tensor<*xcomplex<f32>>", "tensor<complex<f64>>", "tensor<?xcomplex<f16>>")
    result = deck.run(identity(*types), args=[waves.T, waves, np.array(1j), [1 + 2j, [3, 4]]])
    expected = [waves.T, waves, np.array(1j), np.array([1 + 2j, 3 + 4j], np.complex64)]
    for returned, wanted in zip(result.results, expected, strict=True):
        assert_same(returned, wanted)
    assert result.args == [None] * 4


def test_a_single_complex_number_is_pythons(deck):
    ir, sent = identity("complex<f64>", "complex<f32>"), [complex(math.inf, -2), np.complex64(0.5j)]
    result = deck.run(ir, args=sent)
    assert result.results == result.args == sent
    assert deck.run(ir, args=sent, arrays="lists").results == [[math.inf, -2], [0, 0.5]]


def test_any_layout_and_shape_arrives_in_row_major_order(deck):
    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    arrays = [
        *(grid.T, grid[::-1, ::2], np.asfortranarray(grid), grid.astype(">f4"), np.broadcast_to(grid[0], (3, 6))),
        *(grid[:0], grid[:, :0], np.array(2.5, np.float32), np.arange(200_003, dtype=np.float32)),
    ]
    result = deck.run(identity(*(f"memref<{'?x' * array.ndim}f32>" for array in arrays)), args=arrays)
    for sent, returned in zip(arrays, result.results, strict=True):
        assert_same(returned, sent.astype("<f4"))


def test_a_run_changes_its_copy_and_not_the_callers_array(deck):
    ir = "func.func @main(%m: memref<i8>, %v: i8) { memref.store %v, %m[] : memref<i8>\n return }"
    cell = np.array(1, np.uint8)
    assert_same(deck.run(ir, args=[cell, np.uint8(200)]).args[0], np.array(200, np.uint8))
    assert cell == 1


def test_scalars_lists_and_vectors(deck):
    types = ["f32", "f64", "i64", "i1", "memref<3xf32>", "vector<2x2xf16>", "vector<2xi1>", "memref<2xi128>"]
    args = [np.float32(0.1), -math.inf, 2**63 - 1, np.True_, (1, math.nan, np.float32(2))]
    args += [[[1, math.inf], [3, 4]], np.array([True, False]), [-(2**100), 7]]
    result = deck.run(identity(*types), args=args)
    assert result.results[:4] == [float(np.float32(0.1)), -math.inf, 2**63 - 1, True]
    assert str(result.args[4]) == "[1.0, nan, 2.0]"
    assert_same(result.results[5], np.array([[1, math.inf], [3, 4]], np.float16))
    assert_same(result.results[6], np.array([True, False]))
    assert result.results[7].tolist() == [-(2**100), 7]
    assert deck.run(identity("memref<1xi24>"), args=[[-5]], arrays="lists").results == [[-5]]
    assert_same(deck.run(identity("memref<1xi24>"), args=[[-5]]).results[0], np.array([-5], np.int32))


def test_every_bf16_goes_there_and_back_as_a_float32(deck):
    floats = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
    result = deck.run(identity("memref<?xbf16>", "memref<bf16>"), args=[bfloat16(floats), bfloat16(1.5)])
    assert_same(result.results[0], floats)
    assert_same(result.args[1], np.array(1.5, np.float32))


@pytest.mark.parametrize("inexact", [0.1, 1 + 2**-30, 257, 2**63 - 1, 1e300, 1e-300])
def test_bf16_rounds_nothing(inexact):
    with pytest.raises(UsageError, match=r"at \[1\] is not exactly a bf16"):
        bfloat16([1, inexact])


def test_a_nan_stays_a_nan_in_bf16_whatever_its_payload():
    assert np.isnan(np.asarray(bfloat16(np.array([0x7F800001], np.uint32).view(np.float32)))).all()


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (np.zeros(2), CompileError, "expected dtype 'f32', got 'f64'"),
        (np.zeros(3, np.float32), CompileError, "expected shape 2, got shape 3"),
        (np.zeros((2, 1), np.float32), CompileError, "got shape 2x1"),
        (np.zeros(2, "datetime64[s]"), UsageError, "datetime64"),
        (np.ma.zeros(2, np.float32), UsageError, "mask"),
        ([np.zeros(2)], UsageError, "numpy.stack"),
        ([np.longdouble(1), 2], UsageError, "longdouble"),
        (None, UsageError, "NoneType"),
    ],
)
def test_a_wrong_argument_is_named(deck, value, error, words):
    with pytest.raises(error, match=f"argument 1.*{words}"):
        deck.run(identity("i8", "memref<2xf32>"), args=[0, value])


def test_an_array_is_not_taken_for_the_list_of_arguments(deck):
    with pytest.raises(UsageError, match="one value for each parameter"):
        deck.run(identity("f32", "f32"), args=np.zeros(2, np.float32))


GRID = np.zeros((4, 4), np.float32)
TWO_MEMREFS = "func.func @main(%a: memref<*xf32>, %n: i32, %b: memref<*xf32>) { return }"


@pytest.mark.parametrize("other", [GRID, GRID.T, GRID[::-1], GRID[3, 3:]])
def test_arguments_that_share_memory_get_a_warning_at_the_callers_line(deck, other):
    async def run_async():
        async with AsyncClient() as client:
            await client.run(TWO_MEMREFS, args=[GRID, 1, other])

    with pytest.warns(AliasingWarning, match="arguments 0 and 2 share memory") as caught:
        deck.run(TWO_MEMREFS, args=[GRID, 1, other])
        asyncio.run(run_async())
    assert [each.filename for each in caught if each.category is AliasingWarning] == [__file__] * 2


@pytest.mark.filterwarnings("error::lowerdeck_api.AliasingWarning")
@pytest.mark.parametrize("pair", [(GRID, GRID.copy()), (GRID[:2], GRID[2:]), (GRID[:, ::2], GRID[:, 1::2])])
def test_disjoint_views_of_one_array_get_none(deck, pair):
    assert deck.run(TWO_MEMREFS, args=[pair[0], 1, pair[1]]).status == "ok"
