"""Builds a function around one TOSA op, and runs it on NumPy arrays."""

from dataclasses import dataclass

import numpy as np

from support import run

_NAMES = {"bool": "i1", "float16": "f16", "float32": "f32", "float64": "f64", "uint8": "ui8", "uint16": "ui16"}


@dataclass
class Operand:
    """An argument, unless it is a constant. `element` is for a type that NumPy lacks."""

    array: np.ndarray
    element: str = ""
    is_constant: bool = False


def const(values, dtype, element=""):
    return Operand(np.atleast_1d(np.array(values, dtype)), element, is_constant=True)


def random(shape, dtype=np.float32, low=-8, high=8, seed=0):
    """Floats are multiples of 1/4, so that sums of products are exact."""
    numbers = np.random.default_rng([seed, *shape]).integers(low, high, shape)
    return np.asarray(numbers / 4 if np.issubdtype(dtype, np.floating) else numbers).astype(dtype)


def type_of(operand, dynamic=False):
    operand = operand if isinstance(operand, Operand) else Operand(np.asarray(operand))
    dtype = operand.array.dtype
    sizes = "".join("?x" if dynamic else f"{size}x" for size in operand.array.shape)
    return f"tensor<{sizes}{operand.element or _NAMES.get(dtype.name, f'i{8 * dtype.itemsize}')}>"


def as_argument(array):
    return (
        np.vectorize(lambda x: x if np.isfinite(x) else str(x), otypes=[object])(array).tolist()
        if array.size
        else array.tolist()
    )


def program(op, operands, results, attrs="", *, dynamic=False, name="main"):
    """The function and its arguments. A list among the operands is a !tosa.shape."""
    lines, parameters, types, args = [], [], [], []
    for number, operand in enumerate(operands):
        if isinstance(operand, list):
            types.append(f"!tosa.shape<{len(operand)}>")
            values = f"dense<{operand or ''}> : tensor<{len(operand)}xindex>"
            lines.append(f"%v{number} = tosa.const_shape {{values = {values}}} : () -> {types[-1]}")
        elif isinstance(operand, Operand) and operand.is_constant:
            types.append(type_of(operand))
            values = f"dense<{str(operand.array.tolist()).lower()}> : {types[-1]}"
            lines.append(f'%v{number} = "tosa.const"() <{{values = {values}}}> : () -> {types[-1]}')
        else:
            array = operand.array if isinstance(operand, Operand) else operand
            types.append(type_of(operand, dynamic and array.shape != (1,)))
            parameters.append(f"%v{number}: {types[-1]}")
            args.append(as_argument(array))
    given = ", ".join(type_of(result, dynamic) for result in results)
    names, used = (", ".join(f"%{c}{i}" for i in range(len(items))) for c, items in (("r", results), ("v", operands)))
    lines.append(f"{names} = tosa.{op} {used} {{{attrs}}} : ({', '.join(types)}) -> ({given})")
    body = "\n  ".join([*lines, f"return {names} : {given}"])
    return f"func.func @{name}({', '.join(parameters)}) -> ({given}) {{\n  {body}\n}}\n", args


def check(op, operands, expected, attrs="", *, dynamic=False, tolerance=0):
    expected = expected if isinstance(expected, list) else [expected]
    ir, args = program(op, operands, expected, attrs, dynamic=dynamic)
    for result, due in zip(run(ir, *args, opt_level=0).results, expected, strict=True):
        due = due.array if isinstance(due, Operand) else np.asarray(due)
        actual = np.array(result, object).astype(due.dtype)
        np.testing.assert_allclose(actual, due, rtol=tolerance, atol=tolerance, strict=True, err_msg=ir)
