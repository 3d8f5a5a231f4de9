"""The array builder, against NumPy. Each test lowers an op of its own, whose lowering is the formula under test."""

import numpy as np
import pytest

from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import F32, I8, I32, IntegerType
from lowerdeck.ir.verifier import verify
from lowerdeck.passes.conversion.arrays import FrontEnd, Lowerings, where
from lowerdeck.syntax.printer import PrintOptions, print_module
from support import parsed, run

NAMES = {"float32": "f32", "int32": "i32", "int8": "i8", "uint8": "ui8", "bool": "i1"}
X = np.arange(12, dtype=np.float32).reshape(3, 4) - 4


def spell(array, is_dynamic=False):
    return f"tensor<{''.join('?x' if is_dynamic else f'{size}x' for size in array.shape)}{NAMES[array.dtype.name]}>"


def check(formula, inputs, expected, *, is_dynamic=False):
    expected = [np.asarray(each) for each in expected]
    types = [spell(each, is_dynamic) for each in inputs]
    names, results = ", ".join(f"%x{i}" for i in range(len(inputs))), ", ".join(spell(e, is_dynamic) for e in expected)
    module = parsed(f"""
    func.func @main({", ".join(f"%x{i}: {type}" for i, type in enumerate(types))}) -> ({results}) {{
      %r:{len(expected)} = builtin.unrealized_conversion_cast {names} : {", ".join(types)} to {results}
      return {", ".join(f"%r#{i}" for i in range(len(expected)))} : {results}
    }}""")
    lowerings = Lowerings()
    lowerings.on(CastOp)(lambda op, a, *operands: formula(a, *operands))
    FrontEnd(module, SymbolTables(), lowerings).run()
    verify(module)
    signed = [each.view(np.int8) if each.dtype == np.uint8 else each for each in inputs]
    got = run(print_module(module, PrintOptions()), *(each.tolist() for each in signed), opt_level=0).results
    for actual, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(np.array(actual).astype(wanted.dtype).reshape(wanted.shape), wanted, rtol=1e-6)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_formulas_read_as_in_numpy(is_dynamic):
    def formula(a, x, row):
        top = a.broadcast(a.reduce("maximum", x, -np.inf, [1]), x.shape, [0])
        return [
            (x - top).call("exp") * 2 + row,
            a.where(x > 0, x, -x / 4),
            a.transpose(a.reverse(x, [1]), [1, 0]),
            a.reshape(x, [2, x.size(0), 2]),
            a.concatenate([x, a.slice(x, [1, 0], [2, x.size(1)])], 0),
            a.iota(x.shape, 1, I32),
        ]

    row = np.float32([1, 2, 3, 4])
    expected = [
        np.exp(X - X.max(1, keepdims=True)) * 2 + row,
        np.where(X > 0, X, -X / 4),
        X[:, ::-1].T,
        X.reshape(2, 3, 2),
        np.concatenate([X, X[1:]]),
        np.int32([[0, 1, 2, 3]] * 3),
    ]
    check(formula, [X, row], expected, is_dynamic=is_dynamic)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_padding_spreads_and_crops(is_dynamic):
    x, amounts = np.float32([1, 2, 3, 4]), [(2, 1, 0), (-1, 2, 1), (-3, -2, 2), (1, -4, 0), (-5, 3, 0), (0, 0, 1)]

    def model(low, high, gap):
        wide = np.full(20 + 3 * gap + 4 + 20, 9, np.float32)
        wide[20 : 24 + 3 * gap : gap + 1] = x
        return wide[20 - low : 24 + 3 * gap + high]

    def formula(a, x):
        return [a.pad(x, a.scalar(9, F32), [low], [high], [gap]) for low, high, gap in amounts]

    check(formula, [x], [model(*each) for each in amounts], is_dynamic=is_dynamic)


def test_reshapes_of_every_kind():
    shapes = [(12,), (1, 3, 1, 4, 1), (3, 2, 2), (2, 6), (6, 2), (1, 12)]
    check(lambda a, x: [a.reshape(x, shape) for shape in shapes], [X], [X.reshape(shape) for shape in shapes])


def test_integers_are_defined_everywhere():
    x, y = np.int8([-128, 7, -7, 5, 1, -1]), np.int8([-1, 0, 2, 8, -3, -3])
    expected = [
        [-128, -1, -3, 0, 0, 0],
        [0, 7, -1, 5, 1, -1],
        [0, 7, -28, 0, 0, 0],
        [-1, 7, -2, 0, 0, -1],
        [0, 1, 49, -31, 1, -1],
    ]
    check(lambda a, x, y: [x / y, x % y, x << y, x >> y, x**y], [x, y], map(np.int8, expected))


def test_signedness_comes_from_the_type():
    x, y = np.uint8([200, 3, 255]), np.uint8([7, 250, 2])
    expected = [x // y, x > y, x >> 1, x.astype(np.float32), x.astype(np.int32)]
    check(lambda a, x, y: [x / y, x > y, x >> 1, x.astype(F32), x.astype(I32)], [x, y], expected)


def test_floats_saturate_to_integers():
    x = np.float32([-1e9, -128.5, -0.9, 127.9, 300, 0])

    def formula(a, x):
        with_nan = x / x * x
        return with_nan.astype(I8), with_nan.astype(IntegerType(8, "unsigned"))

    check(formula, [x], [np.int8([-128, -128, 0, 127, 127, 0]), np.uint8([0, 0, 0, 127, 255, 0])])


def test_control_flow_carries_scalars_and_arrays():
    def formula(a, x):
        def running_sum(i, total, sums):
            total = total + x[i]
            return total, sums.with_element([i], total)

        total, sums = a.for_loop(0, x.size(0), running_sum, a.scalar(0, F32), x)
        halved, _ = a.while_loop(lambda _, n: n.item() > 1, lambda x, n: (x / 2, n / 2), x, a.full((), total))
        return sums, halved, *a.cond(total > 100, lambda: x, lambda: -x), where(total > 0, total, 0)

    x = np.float32([1, 2, 5])
    check(formula, [x], [x.cumsum(), x / 8, -x, np.float32(8)])
