"""Random configurations of the dots, convolutions, gathers, scatters, window reductions and sorts.

Elements are small integers in every type, so that the order of a sum does not change it.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "ui8": np.uint8,
    "i32": np.int32,
    "ui32": np.uint32,
    "i64": np.int64,
    "ui64": np.uint64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
ORDERED = list(DTYPES)[:-1]
INDICES = ["i8", "ui8", "i32", "ui32", "i64", "ui64"]
WIDER = {"i8": "i32", "ui8": "i32", "i32": "i64", "bf16": "f32", "f16": "f32", "f8E4M3FN": "f32", "f32": "f64"}


class Case(NamedTuple):
    name: str
    rest: str  # the regions and attributes
    inputs: list
    results: list  # a shape and an element type for each
    for_xla: "Case | None" = None  # the same computation, where XLA cannot run this op


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def numbers(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def some_elements(rng):
    """XLA does not take floats of two precisions in one op."""
    return [pick(rng, [name for name in DTYPES if name != "f8E4M3FN"]), pick(rng, INDICES)][: rng.integers(1, 3)]


def sizes(rng, rank, most=4):
    """Now and then one is 0."""
    return [0 if rng.random() < 0.03 else size for size in numbers(rng, 1, most, rank)]


def tensor(rng, shape, element):
    values = rng.integers(0 if element[0] == "u" else -3, 4, shape)
    if element.startswith("complex"):
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values > 1 if element == "i1" else values).astype(DTYPES[element])


def array(values):
    return f"array<i64{': ' * bool(len(values))}{', '.join(map(str, values))}>"


def pairs(padding):
    return f"dense<{padding or ''}> : tensor<{len(padding)}x2xi64>"


def region(elements, lines, results):
    arguments = ", ".join(f"%p{i}: tensor<{element}>" for i, element in enumerate(elements))
    names, types = ", ".join(f"%q{i}" for i in range(len(results))), ", ".join(f"tensor<{each}>" for each in results)
    return "{{ ^bb0({}):\n{}\nstablehlo.return {} : {} }}".format(arguments, "\n".join(lines), names, types)


def reducer(rng, elements, functions=("add", "maximum", "minimum")):
    lines = [
        f"%q{i} = stablehlo.{pick(rng, functions) if element in ORDERED else 'add'} %p{i}, %p{len(elements) + i} "
        f": tensor<{element}>"
        for i, element in enumerate(elements)
    ]
    return region(elements * 2, lines, elements)


def comparison(direction, element):
    return f"%q0 = stablehlo.compare {direction}, %p0, %p1 : (tensor<{element}>, tensor<{element}>) -> tensor<i1>"


def window_count(size, window, stride, padding, base_dilation=1, window_dilation=1):
    room = max((size - 1) * base_dilation + 1, 0) + sum(padding)
    return len(range(0, room - (window - 1) * window_dilation, stride))


def padding_for(rng, shape):
    """It may crop, but not more than there is."""
    lows = numbers(rng, -1, 2, len(shape))
    return [[low, max(int(rng.integers(-1, 3)), -size - low)] for size, low in zip(shape, lows, strict=True)]


def dot(rng):
    element = pick(rng, list(DTYPES))
    result = WIDER.get(element, element) if rng.random() < 0.4 else element
    batch, summed, left, right = (
        letters[:count] for letters, count in zip(("ab", "cd", "ef", "gh"), numbers(rng, 0, 2, 4), strict=True)
    )
    size = dict(zip("abcdefgh", sizes(rng, 8, 3), strict=True))
    lhs, rhs = ("".join(rng.permutation(list(batch + summed + own))) for own in (left, right))
    output = batch + "".join(letter for letter in lhs + rhs if letter in left + right)
    lists = [
        f"{side}_{role}_dimensions = {[term.index(letter) for letter in letters]}"
        for role, letters in (("batching", batch), ("contracting", summed))
        for side, term in (("lhs", lhs), ("rhs", rhs))
    ]
    inputs = [tensor(rng, [size[letter] for letter in term], element) for term in (lhs, rhs)]
    attributes = f"{{dot_dimension_numbers = #stablehlo.dot<{', '.join(lists)}>}}"
    case = Case("dot_general", attributes, inputs, [([size[letter] for letter in output], result)])
    if rng.random() < 0.3:
        return case._replace(name="einsum", rest=f'{{einsum_config = "{lhs},{rhs}->{output}"}}', for_xla=case)
    return case


def convolution(rng):
    element, rank = pick(rng, list(DTYPES)[1:]), int(rng.integers(3))
    result = WIDER.get(element, element) if rng.random() < 0.3 else element
    by_feature, by_batch = pick(rng, [(1, 1), (2, 1), (3, 1), (1, 2)])
    batch, inputs, outputs = numbers(rng, 1, 2, 3)
    outputs *= by_feature * by_batch
    shape, window = sizes(rng, rank, 7), numbers(rng, 1, 3, rank)
    strides, base_dilations, window_dilations = (numbers(rng, 1, 2, rank) for _ in range(3))
    padding = padding_for(rng, shape)
    counts = list(map(window_count, shape, window, strides, padding, base_dilations, window_dilations))
    layouts, shapes = [], []
    for letters, extents in (
        ("bf", [batch * by_batch, inputs * by_feature, *shape]),
        ("oi", [outputs, inputs, *window]),
        ("bf", [batch, outputs, *counts]),
    ):
        order, labels = rng.permutation(rank + 2), [*letters, *map(str, range(rank))]
        layouts.append(", ".join(labels[i] for i in order))
        shapes.append([extents[i] for i in order])
    reversals = ", ".join(pick(rng, ["false", "false", "true"]) for _ in range(rank))
    attributes = (
        f"window_strides = {array(strides)}, lhs_dilation = {array(base_dilations)}, "
        f"rhs_dilation = {array(window_dilations)}, window_reversal = array<i1{': ' * bool(rank)}{reversals}>, "
        f"feature_group_count = {by_feature}, batch_group_count = {by_batch}, "
        "dimension_numbers = #stablehlo.conv<[{}]x[{}]->[{}]>".format(*layouts)
    )
    operands = [tensor(rng, each, element) for each in shapes[:2]]
    case = Case("convolution", f"{{{attributes}, padding = {pairs(padding)}}}", operands, [(shapes[2], result)])
    if rank and rng.random() < 0.3:
        return Case("dynamic_conv", f"{{{attributes}}}", [*operands, np.int32(padding)], case.results, case)
    return case


def slicing(rng, start_in):
    """An operand's shape, slice sizes, indices, the shape of the slices, and the six dimension numbers."""
    rank = int(rng.integers(4))
    shape = numbers(rng, 1, 4, rank)
    roles = [pick(rng, ["kept", "kept", "collapsed", "batching"]) for _ in shape]
    kept, collapsed, batching = (
        [i for i in range(rank) if roles[i] == role] for role in ("kept", "collapsed", "batching")
    )
    slice_sizes = [min(*sizes(rng, 1), shape[i]) if i in kept else 1 for i in range(rank)]
    starts = [i for i in rng.permutation(kept + collapsed).tolist() if rng.random() < 0.7]
    batch = [shape[i] for i in batching] + sizes(rng, rng.integers(3), 3)
    order = rng.permutation(len(batch)).tolist()
    batch = [batch[i] for i in order]
    dtype = DTYPES[pick(rng, INDICES)]
    limits = np.iinfo(dtype)

    def start(i):
        chosen = (
            pick(rng, [limits.min, limits.max, 2**32 + 1])
            if rng.random() < 0.15
            else start_in(shape[i], slice_sizes[i])
        )
        return min(max(chosen, limits.min), limits.max)

    indices = np.array([start(i) for _ in np.ndindex(*batch) for i in starts], dtype).reshape([*batch, len(starts)])
    if len(starts) == 1 and rng.random() < 0.5:
        vector, indices = len(batch), indices[..., 0]
    else:
        vector = int(rng.integers(len(batch) + 1))
        indices = np.moveaxis(indices, -1, vector)
    indices_batching = [place + (place >= vector) for place in map(order.index, range(len(batching)))]
    window = sorted(rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    slices = list(batch)
    for place, i in zip(window, kept, strict=True):
        slices.insert(place, slice_sizes[i])
    return shape, slice_sizes, indices, slices, (window, collapsed, batching, indices_batching, starts, vector)


def gather(rng):
    element = pick(rng, list(DTYPES))
    shape, slice_sizes, indices, slices, lists = slicing(rng, lambda size, _: int(rng.integers(-1, size + 1)))
    attribute = (
        "dimension_numbers = #stablehlo.gather<offset_dims = {}, collapsed_slice_dims = {}, operand_batching_dims = {},"
        " start_indices_batching_dims = {}, start_index_map = {}, index_vector_dim = {}>".format(*lists)
    )
    inputs = [tensor(rng, shape, element), indices]
    case = Case("gather", f"{{{attribute}, slice_sizes = {array(slice_sizes)}}}", inputs, [(slices, element)])
    if shape and rng.random() < 0.3:
        return Case("dynamic_gather", f"{{{attribute}}}", [*inputs, np.int32(slice_sizes)], case.results, case)
    return case


def scatter(rng):
    def start_in(size, window):
        """XLA drops the whole of a slice that is partly outside."""
        return pick(rng, [-window, size]) if rng.random() < 0.2 else int(rng.integers(size - window + 1))

    elements = some_elements(rng)
    shape, _, indices, slices, lists = slicing(rng, start_in)
    if not lists[4]:  # XLA ignores the updates if the index vectors are empty
        return scatter(rng)
    attribute = (
        "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {}, inserted_window_dims = {}, "
        "input_batching_dims = {}, scatter_indices_batching_dims = {}, scatter_dims_to_operand_dims = {}, "
        "index_vector_dim = {}>".format(*lists)
    )
    inputs = [
        *(tensor(rng, shape, each) for each in elements),
        indices,
        *(tensor(rng, slices, each) for each in elements),
    ]
    return Case("scatter", f"({reducer(rng, elements)}) {{{attribute}}}", inputs, [(shape, each) for each in elements])


def reduce_window(rng):
    elements = some_elements(rng)
    rank = int(rng.integers(1, 4))
    shape, window = sizes(rng, rank, 6), numbers(rng, 1, 3, rank)
    strides, base_dilations, window_dilations = (numbers(rng, 1, 2, rank) for _ in range(3))
    padding = padding_for(rng, shape)
    counts = list(map(window_count, shape, window, strides, padding, base_dilations, window_dilations))
    attributes = (
        f"window_dimensions = {array(window)}, window_strides = {array(strides)}, padding = {pairs(padding)}, "
        f"base_dilations = {array(base_dilations)}, window_dilations = {array(window_dilations)}"
    )
    inputs = [tensor(rng, each, element) for each in (shape, []) for element in elements]
    results = [(counts, element) for element in elements]
    return Case("reduce_window", f"({reducer(rng, elements)}) {{{attributes}}}", inputs, results)


def running_total(rng):
    element, shape = pick(rng, ["i8", "ui32", "f32", "complex<f32>"]), numbers(rng, 1, 3, rng.integers(1, 4))
    axis, length = rng.integers(len(shape)), pick(rng, [5, 17, 32, 100, 256, 257, 600])
    window, padding = [1] * len(shape), [[0, 0]] * len(shape)
    shape[axis], window[axis], padding[axis] = length, length, pick(rng, [[length - 1, 0], [0, length - 1]])
    attributes = f"window_dimensions = {array(window)}, padding = {pairs(padding)}"
    inputs = [tensor(rng, shape, element), np.zeros((), DTYPES[element])]
    return Case("reduce_window", f"({reducer(rng, [element], ['add'])}) {{{attributes}}}", inputs, [(shape, element)])


def select_and_scatter(rng):
    element, rank = pick(rng, ["i8", "ui32", "bf16", "f32", "f64"]), int(rng.integers(1, 4))
    shape, window, strides = numbers(rng, 1, 5, rank), numbers(rng, 1, 3, rank), numbers(rng, 1, 2, rank)
    padding = [numbers(rng, 0, size - 1, 2) for size in window]
    counts = list(map(window_count, shape, window, strides, padding))
    select = region([element] * 2, [comparison(pick(rng, ["GE", "GT", "LE"]), element)], ["i1"])
    attributes = f"window_dimensions = {array(window)}, window_strides = {array(strides)}, padding = {pairs(padding)}"
    inputs = [tensor(rng, shape, element), tensor(rng, counts, element), np.zeros((), DTYPES[element])]
    regions = f"{select}, {reducer(rng, [element], ['add'])}"
    return Case("select_and_scatter", f"({regions}) {{{attributes}}}", inputs, [(shape, element)])


def sort(rng):
    elements = [pick(rng, ORDERED), *(pick(rng, list(DTYPES)) for _ in range(rng.integers(3)))]
    shape = sizes(rng, rng.integers(1, 4), 3)
    dimension = int(rng.integers(-len(shape), len(shape)))
    shape[dimension] *= int(rng.integers(1, 14))
    arguments = [element for element in elements for _ in range(2)]
    comparator = region(arguments, [comparison(pick(rng, ["LT", "GT"]), elements[0])], ["i1"])
    inputs, results = [tensor(rng, shape, each) for each in elements], [(shape, each) for each in elements]
    return Case("sort", f"({comparator}) {{dimension = {dimension}, is_stable = true}}", inputs, results)


GENERATORS = [dot, convolution, gather, scatter, reduce_window, running_total, select_and_scatter, sort]


def module(cases, is_dynamic=lambda: False):
    """One function that runs them all. `is_dynamic` is asked of each size."""

    def spell(shape, element, may_vary=True):
        return f"tensor<{''.join('?x' if may_vary and is_dynamic() else f'{size}x' for size in shape)}{element}>"

    parameters, lines, returned = [], [], []
    for n, case in enumerate(cases):
        static = len(case.inputs) - 1 if case.name.startswith("dynamic") else None
        given = {f"%x{n}_{i}": spell(x.shape, NAMES[x.dtype], i != static) for i, x in enumerate(case.inputs)}
        types = [spell(*result) for result in case.results]
        lines.append(
            f'%r{n}:{len(types)} = "stablehlo.{case.name}"({", ".join(given)}) {case.rest}'
            f" : ({', '.join(given.values())}) -> ({', '.join(types)})"
        )
        parameters += [f"{name}: {type}" for name, type in given.items()]
        returned += [(f"%r{n}#{i}", type) for i, type in enumerate(types)]
    names, types = (", ".join(each) for each in zip(*returned, strict=True))
    return "func.func @main({}) -> ({}) {{\n{}\nreturn {} : {}\n}}".format(
        ", ".join(parameters), types, "\n".join(lines), names, types
    )
