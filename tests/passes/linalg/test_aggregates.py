"""Softmax, pack, unpack, the Winograd transforms and model state, against NumPy."""

import numpy as np
import pytest

from support import assert_round_trips, fails, lower, run


def shaped(shape, element="f64", kind="tensor"):
    return f"{kind}<{''.join(f'{size}x' for size in shape)}{element}>"


def constant(name, array, type):
    """A tensor of `type`, which may hide the array's sizes."""
    static = shaped(array.shape)
    literal = f'"0x{array.tobytes().hex()}"' if array.size else ""
    return (
        f"%{name}_ = arith.constant dense<{literal}> : {static}\n%{name} = tensor.cast %{name}_ : {static} to {type}\n"
    )


def result_of(body, type):
    ir = f"func.func @main() -> {type} {{\n{body}\nreturn %r : {type}\n}}"
    response = lower(ir, execute={"entry": "main", "checks": True})
    return ir, as_array(response.execution.results[0])


def as_array(result):
    return np.array(result, dtype=float)


def softmax(array, axis):
    powers = np.exp(array - array.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def numbers(*shape):
    return np.random.default_rng(1).integers(-9, 9, shape).astype(float)


@pytest.mark.parametrize(("shape", "axis", "dynamic"), [((3,), 0, False), ((2, 3, 4), 1, True), ((2, 0), 1, True)])
def test_softmax_of_large_numbers_into_its_own_input(shape, axis, dynamic):
    array, type = numbers(*shape) + 1000, shaped(["?"] * len(shape) if dynamic else shape)
    op = f"%r = linalg.softmax dimension({axis}) ins(%x : {type}) outs(%x : {type}) -> {type}"
    ir, result = result_of(constant("x", array, type) + op, type)
    np.testing.assert_allclose(result, softmax(array, axis))
    assert_round_trips(ir)


@pytest.mark.parametrize("pipeline", ["auto", "convert-linalg-to-parallel-loops,auto"])
def test_softmax_on_buffers(pipeline):
    type = "memref<?x3xf64>"
    ir = f"""func.func @main(%x: {type}) -> {type} {{
      linalg.softmax dimension(0) ins(%x : {type}) outs(%x : {type})
      return %x : {type}
    }}"""
    array = numbers(2, 3)
    result = run(ir, array.tolist(), pipeline=pipeline).results[0]
    np.testing.assert_allclose(as_array(result), softmax(array, 0))


def packed(array, tiles, permutation):
    padding = [(0, -size % tiles.get(i, 1)) for i, size in enumerate(array.shape)]
    array = np.pad(array, padding, constant_values=99.0)
    split = array.reshape([n for i, size in enumerate(array.shape) for n in (size // tiles.get(i, 1), tiles.get(i, 1))])
    outer = [2 * i for i in permutation or range(array.ndim)]
    units = [2 * i + 1 for i in range(array.ndim) if i not in tiles]
    moved = split.transpose(outer + [2 * i + 1 for i in tiles] + units)
    return moved.reshape(moved.shape[: array.ndim + len(tiles)])


@pytest.mark.parametrize("dynamic", ["", "sizes", "tiles"])
@pytest.mark.parametrize(
    ("shape", "tiles", "permutation"), [((5, 4, 3), {2: 2, 0: 3}, [1, 2, 0]), ((4, 0), {0: 2, 1: 3}, [])]
)
def test_pack_and_unpack(shape, tiles, permutation, dynamic):
    array = numbers(*shape)
    due = packed(array, tiles, permutation)
    hidden = {"": 0, "sizes": len(shape), "tiles": due.ndim}[dynamic]
    plain, tiled = (shaped(["?" if i < hidden else n for i, n in enumerate(each)]) for each in (shape, due.shape))
    sizes = ", ".join(f"%c{tile}" if dynamic == "tiles" else str(tile) for tile in tiles.values())
    layout = f"outer_dims_perm = {permutation} " * bool(permutation)
    layout += f"inner_dims_pos = {list(tiles)} inner_tiles = [{sizes}]"
    start = "%c2 = arith.constant 2 : index\n%c3 = arith.constant 3 : index\n%pad = arith.constant 99.0 : f64\n"
    op = f"%r = linalg.pack %x padding_value(%pad : f64) {layout} into %o : {plain} -> {tiled}"
    ir, result = result_of(start + constant("x", array, plain) + constant("o", due * 0, tiled) + op, tiled)
    assert result.tolist() == due.tolist()
    assert_round_trips(ir)
    op = f"%r = linalg.unpack %x {layout} into %o : {tiled} -> {plain}"
    _, result = result_of(start + constant("x", due, tiled) + constant("o", array * 0, plain) + op, plain)
    assert result.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("layout", "dest", "message"),
    [
        ("inner_dims_pos = [0] inner_tiles = [2]", "3x4x2", "whole tiles of 2"),
        ("inner_dims_pos = [1] inner_tiles = [2]", "5x3x2", "of the sizes [5, 2, 2]"),
        ("inner_dims_pos = [1] inner_tiles = [2]", "5x2x?", "end in its tile sizes"),
        ("inner_dims_pos = [1] inner_tiles = [0]", "5x2x0", "positive tile sizes"),
        ("inner_dims_pos = [1, 1] inner_tiles = [2, 2]", "5x1x2x2", "distinct dimensions"),
        ("outer_dims_perm = [0] inner_dims_pos = [1] inner_tiles = [2]", "5x2x2", "each dimension"),
    ],
)
def test_invalid_pack(layout, dest, message):
    ir = f"""func.func @f(%x: tensor<5x4xf32>, %o: tensor<{dest}xf32>) {{
      %r = linalg.pack %x {layout} into %o : tensor<5x4xf32> -> tensor<{dest}xf32>
      return
    }}"""
    assert message in fails(ir).message


@pytest.mark.parametrize(("m", "height", "width"), [(2, 3, 3), (4, 3, 3), (2, 5, 5), (4, 1, 3), (2, 5, 1)])
def test_winograd_transforms_make_a_convolution(m, height, width):
    fmr = f"fmr(F_{m}_{max(height, width)})"
    steps = [1 if taps == 1 else m for taps in (height, width)]
    tile = [step + taps - 1 for step, taps in zip(steps, (height, width), strict=True)]
    filters, start = numbers(2, height, width, 3), numbers(1, 2 * steps[0], 3 * steps[1], 2)
    image = numbers(1, start.shape[1] + height - 1, start.shape[2] + width - 1, 3)

    def transform(part, source, dest):
        ins, outs = shaped(source.shape), shaped(dest.shape)
        op = f"%r = linalg.winograd_{part}_transform {fmr} ins(%x : {ins}) outs(%o : {outs}) -> {outs}"
        return result_of(constant("x", source, ins) + constant("o", dest, outs) + op, outs)[1]

    weights = transform("filter", filters, np.ones([*tile, 3, 2]))
    tiles = transform("input", image, np.ones([*tile, 2, 3, 1, 3]))
    products = np.einsum("abhwnc,abcf->abhwnf", tiles, weights)
    windows = np.lib.stride_tricks.sliding_window_view(image, (height, width), (1, 2))
    due = start + np.einsum("nhwcab,fabc->nhwf", windows, filters)
    np.testing.assert_allclose(transform("output", products, start), due, atol=1e-6)


STATE = """
ml_program.global private mutable @state(dense<[1, 2]> : tensor<2xi32>) : tensor<2xi32>
ml_program.global private @step(dense<[10, 20]> : tensor<2xi32>) : tensor<?xi32>
ml_program.global private mutable @calls(0 : i32) : i32
func.func private @advance() -> tensor<2xi32> {
  %old = ml_program.global_load @state : tensor<2xi32>
  %any = ml_program.global_load_const @step : tensor<?xi32>
  %step = tensor.cast %any : tensor<?xi32> to tensor<2xi32>
  %new = linalg.add ins(%old, %step : tensor<2xi32>, tensor<2xi32>) outs(%step : tensor<2xi32>) -> tensor<2xi32>
  ml_program.global_store @state = %new : tensor<2xi32>
  %one = arith.constant 1 : i32
  %calls = ml_program.global_load @calls : i32
  %more = arith.addi %calls, %one : i32
  ml_program.global_store @calls = %more : i32
  return %old : tensor<2xi32>
}
ml_program.func @main() -> (tensor<2xi32>, tensor<2xi32>, tensor<2xi32>, i32) {
  %first = ml_program.global_load @state : tensor<2xi32>
  %a = func.call @advance() : () -> tensor<2xi32>
  %b = func.call @advance() : () -> tensor<2xi32>
  %last = ml_program.global_load @state : tensor<2xi32>
  %calls = ml_program.global_load @calls : i32
  ml_program.return %first, %b, %last, %calls : tensor<2xi32>, tensor<2xi32>, tensor<2xi32>, i32
}
"""


@pytest.mark.parametrize("pipeline", ["auto", "canonicalize,cse,auto"])
def test_a_store_does_not_change_what_was_loaded(pipeline):
    *tensors, calls = run(STATE, pipeline=pipeline).results
    assert [as_array(each).tolist() for each in tensors] == [[1, 2], [11, 22], [21, 42]]
    assert calls == 2


def test_model_state_round_trips():
    assert_round_trips(STATE + "ml_program.global public @weights(#ml_program.extern : tensor<4xf32>) : tensor<4xf32>")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("private mutable @state", "private @state", "it is not mutable"),
        ("private @step", "private mutable @step", "it is mutable"),
        ("@calls(0 : i32) : i32", "@calls(0 : i64) : i64", "it is a i64"),
    ],
)
def test_misused_global(old, new, message):
    assert message in fails(STATE.replace(old, new)).message
