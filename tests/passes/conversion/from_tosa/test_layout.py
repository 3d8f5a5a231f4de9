"""Data movement, reductions and Fourier transforms, against NumPy."""

import numpy as np
import pytest

from support import fails, run, transform
from tosa_programs import check, const, program, random

BOTH = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
X, Y = random((2, 3, 4), np.int32), random((2, 2, 4), np.int32)
INDICES = np.int32([[2, 0], [1, 2]])
SCATTERED = X.copy()
np.put_along_axis(SCATTERED, INDICES[..., None], Y, 1)

CASES = [
    ("concat", [X, Y, X], np.concatenate([X, Y, X], 1), "axis = 1 : i32"),
    ("pad", [X, [0, 1, 2, 0, 1, 1], np.int32([9])], np.pad(X, [(0, 1), (2, 0), (1, 1)], constant_values=9), ""),
    ("reshape", [X, [4, -1, 2]], X.reshape(4, 3, 2), ""),
    ("reshape", [X[:1, :1, :1], []], X[0, 0, 0], ""),
    ("reshape", [np.array(3, np.int32), [1, -1]], np.int32([[3]]), ""),
    ("reverse", [X], X[:, ::-1], "axis = 1 : i32"),
    ("slice", [X, [1, 1, 0], [1, -1, 3]], X[1:, 1:, :3], ""),
    ("tile", [X[:, :1], [2, 3, 1]], np.tile(X[:, :1], (2, 3, 1)), ""),
    ("transpose", [X], X.transpose(2, 0, 1), "perms = array<i32: 2, 0, 1>"),
    ("gather", [X, INDICES], np.take_along_axis(X, INDICES[..., None], 1), ""),
    ("scatter", [X, INDICES, Y], SCATTERED, ""),
    ("reduce_sum", [X], X.sum(1, np.int32, keepdims=True), "axis = 1 : i32"),
    ("reduce_product", [X], X.prod(2, np.int32, keepdims=True), "axis = 2 : i32"),
    ("reduce_max", [X - 9], X.max(0, keepdims=True) - 9, "axis = 0 : i32"),
    ("reduce_min", [X[0, 0]], X[0, 0].min(keepdims=True), "axis = 0 : i32"),
    ("reduce_all", [X > -6], (X > -6).all(2, keepdims=True), "axis = 2 : i32"),
    ("reduce_any", [X > 5], (X > 5).any(1, keepdims=True), "axis = 1 : i32"),
    ("argmax", [X // 4], (X // 4).argmax(2).astype(np.int32), "axis = 2 : i32"),
]


@BOTH
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_ops(case, dynamic):
    check(*case, dynamic=dynamic)


def test_reductions_with_nans_and_infinities():
    x = np.float32([[1, np.nan, 3, np.nan], [np.nan] * 4, [-np.inf] * 4, [np.nan, -np.inf, -np.inf, np.nan]])
    check("reduce_max", [x], x.max(1, keepdims=True), "axis = 1 : i32")
    check("reduce_min", [x], np.fmin.reduce(x, 1, keepdims=True), "axis = 1 : i32, nan_mode = IGNORE")
    check("argmax", [x], np.int32([1, 0, 0, 0]), "axis = 1 : i32")
    check("argmax", [x], np.int32([2, 0, 0, 1]), "axis = 1 : i32, nan_mode = IGNORE")


def test_indices_out_of_range_touch_no_other_memory():
    indices = np.int32([[-5, 99], [3, -1]])
    check("gather", [X, indices], np.take_along_axis(X, indices.clip(0, 2)[..., None], 1))
    check("scatter", [X, indices, Y], X)


@BOTH
def test_fourier_transforms(dynamic):
    real, imag = random((2, 3, 4)), random((2, 3, 4), seed=1)
    for op, operands, expected, attrs in [
        ("fft2d", [real, imag], np.fft.fft2(real + 1j * imag), "inverse = false"),
        ("fft2d", [real, imag], np.fft.ifft2(real + 1j * imag) * 12, "inverse = true"),
        ("rfft2d", [real], np.fft.rfft2(real), ""),
    ][2 * dynamic :]:
        check(
            op, operands, [np.float32(expected.real), np.float32(expected.imag)], attrs, dynamic=dynamic, tolerance=1e-5
        )


def test_boxes_and_element_counts_are_checked():
    for op, operands in [("slice", [X, [1, 2, 0], [1, 2, 3]]), ("reshape", [X, [1, 2, 3]])]:
        ir, args = program(op, operands, [X[:1, :2, :3]], dynamic=True)
        assert fails(ir, execute={"args": args}).code == "assertion_failed"
        assert fails(program(op, operands, [X[:1, :2, :3]])[0]).code == "invalid_op"


SHAPE_OPS = {
    "add": 13,
    "sub": 7,
    "mul": 30,
    "max": 10,
    "min": 3,
    "mod": 1,
    "div_floor": 3,
    "div_ceil": 4,
    "exp2": 1024,
    "log2_floor": 3,
    "log2_ceil": 4,
}


@pytest.mark.parametrize("size", ["10", "?"])
def test_shape_ops(size):
    one, lines = "!tosa.shape<1>", []
    for name in SHAPE_OPS:
        operands, types = ("%n", one) if "2" in name else ("%n, %three", f"{one}, {one}")
        lines.append(f"%{name} = tosa.{name}_shape {operands} : ({types}) -> {one}")
    ir = f"""func.func @length(%x: tensor<{size}xi8>, %start: tensor<1xi32>) -> index {{
      %n = tosa.dim %x {{axis = 0 : i32}} : (tensor<{size}xi8>) -> {one}
      %three = tosa.const_shape {{values = dense<3> : tensor<1xindex>}} : () -> {one}
      {" ".join(lines)}
      %all = tosa.concat_shape {", ".join(f"%{name}" for name in SHAPE_OPS)}
        : ({", ".join([one] * 11)}) -> !tosa.shape<11>
      %size = "tosa.const"() <{{values = dense<1> : tensor<1xi32>}}> : () -> tensor<1xi32>
      %chosen = tosa.slice_shape %all, %start, %size : (!tosa.shape<11>, tensor<1xi32>, tensor<1xi32>) -> {one}
      %tiled = tosa.tile %size, %chosen : (tensor<1xi32>, {one}) -> tensor<?xi32>
      %zero = arith.constant 0 : index
      %length = tensor.dim %tiled, %zero : tensor<?xi32>
      return %length : index
    }}
    func.func @main(%x: tensor<{size}xi8>) {{
      affine.for %i = 0 to 11 {{
        %position = arith.index_cast %i : index to i32
        %start = tensor.from_elements %position : tensor<1xi32>
        %length = func.call @length(%x, %start) : (tensor<{size}xi8>, tensor<1xi32>) -> index
        vector.print %length : index
      }}
      return
    }}"""
    assert list(map(int, run(ir, [0] * 10, opt_level=0).stdout.split())) == list(SHAPE_OPS.values())


@pytest.mark.parametrize(
    ("op", "attrs", "x", "expected"),
    [
        ("transpose", "perms = array<i32: 2, 0, 1>", X, X.transpose(2, 0, 1)),
        ("transpose", "perms = array<i32: 1, 0>", X[0] > 0, X[0].T > 0),
        ("reciprocal", "", np.float32([4, -0.5]), np.float32([0.25, -2])),
        ("reduce_sum", "axis = 0 : i32", np.int8([100, 101]), np.int8([-55])),
    ],
)
def test_constants_are_folded(op, attrs, x, expected):
    folded = transform(program(op, [const(x, x.dtype)], [expected], attrs)[0], "tosa-layerwise-constant-fold")
    assert folded.count("tosa.") == 1
    assert run(folded, opt_level=0).results == [expected.tolist()]
