"""Seeded random graphs of linalg and tensor ops, with what NumPy makes of them.

Every element is a small integer, so that sums are exact in any order and results can be compared for equality.
"""

import math
import random
from typing import NamedTuple

import numpy as np

DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i8": np.int8}
SIZES = (1, 2, 3, 4, 6, 7, 8, 12, 16, 19, 24, 33, 40, 64, 70)
MAX_ELEMENTS = 30_000


class Tensor(NamedTuple):
    name: str
    array: np.ndarray
    element: str
    dynamic: frozenset  # the sizes that types spell as '?'

    @property
    def shape(self):
        return self.array.shape

    @property
    def type(self):
        return f"tensor<{''.join('?x' if size in self.dynamic else f'{size}x' for size in self.shape)}{self.element}>"


def spell_map(loops, subscripts):
    return f"affine_map<({', '.join(f'd{i}' for i in range(loops))}) -> ({', '.join(subscripts)})>"


def dims(positions):
    return [f"d{position}" for position in positions]


class Graph:
    constant_share, column_sizes, max_elements = 0.3, SIZES, MAX_ELEMENTS

    def __init__(self, seed, steps=12):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element = self.rng.choice(["f32", "f32", "f64", "i32"])
        self.dynamic = frozenset(self.rng.sample(SIZES, self.rng.choice([0, 0, 3, 8])))
        self.lines, self.arguments, self.count = [], [], 0
        self.tensors = []
        self.build(steps)
        self.results = [self.tensors[-1], *self.rng.sample(self.tensors, self.rng.choice([0, 1]))]

    def build(self, steps):
        self.tensors.append(self.argument(self.rng.choices(SIZES, k=self.rng.choice([1, 2, 2, 3]))))
        makers = [self.map] * 4 + [self.reduce, self.product, self.normalize] * 2
        makers += [self.transpose, self.collapse, self.expand, self.slice, self.pad, self.window, self.lookup]
        for _ in range(steps):
            self.add(self.rng.choice(makers), self.rng.choice(self.tensors[-2:] + self.tensors[-1:] * 3))

    def add(self, maker, x):
        made = maker(x)
        self.tensors += [made] * (made is not None)

    def text(self, name="main"):
        parameters = [f"{each.name}: {each.type}" for each in self.arguments]
        parameters += [f"%n{size}: index" for size in sorted(self.dynamic)]
        names, types = ", ".join(each.name for each in self.results), ", ".join(each.type for each in self.results)
        body = "\n".join([*self.lines, f"return {names} : {types}"])
        return f"func.func @{name}({', '.join(parameters)}) -> ({types}) {{\n{body}\n}}\n"

    @property
    def args(self):
        return [each.array.tolist() for each in self.arguments] + sorted(self.dynamic)

    @property
    def expected(self):
        return [each.array.tolist() for each in self.results]

    def op(self, name):
        floats = {"add": "addf", "sub": "subf", "mul": "mulf", "max": "maximumf", "min": "minimumf"}
        integers = {"add": "addi", "sub": "subi", "mul": "muli", "max": "maxsi", "min": "minsi"}
        return "arith." + (floats if self.element[0] == "f" else integers)[name]

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def tensor(self, array, element=None):
        element = element or self.element
        return Tensor(self.fresh(), np.asarray(array).astype(DTYPES[element]), element, self.dynamic)

    def define(self, array, text, element=None):
        made = self.tensor(array, element)
        self.lines.append(f"{made.name} = {text.replace('RESULT', made.type)}")
        return made

    def scalar(self, number):
        name = self.fresh()
        self.lines.append(f"{name} = arith.constant {number}{'.0' * (self.element[0] == 'f')} : {self.element}")
        return name

    def argument(self, shape, element=None):
        array = self.numbers.integers(-3, 4, shape)
        if self.rng.random() < self.constant_share and self.dynamic.isdisjoint(shape) and array.size:
            data = array.astype(DTYPES[element or self.element]).tobytes().hex()
            return self.define(array, f'arith.constant dense<"0x{data}"> : RESULT', element)
        self.arguments.append(self.tensor(array, element))
        return self.arguments[-1]

    def some(self, shape):
        fitting = [each for each in self.tensors if each.shape == tuple(shape)]
        return self.rng.choice(fitting) if fitting and self.rng.random() < 0.7 else self.argument(shape)

    def size(self, size):
        return f"%n{size}" if size in self.dynamic else str(size)

    def empty(self, shape):
        sizes = ", ".join(f"%n{size}" for size in shape if size in self.dynamic)
        return self.define(np.zeros(shape), f"tensor.empty({sizes}) : RESULT")

    def start(self, shape, number):
        """Where a reduction starts: a fill, or any tensor."""
        if self.rng.random() < 0.25:
            return self.some(shape)
        out, value = self.empty(shape), self.scalar(number)
        text = f"linalg.fill ins({value} : {self.element}) outs({out.name} : RESULT) -> RESULT"
        return self.define(np.full(shape, number), text)

    def generic(self, array, loops, inputs, out, kept, body):
        """`inputs` pairs tensors with subscripts. `body` sees %a, %b and %o, and defines %r."""
        maps = ", ".join(spell_map(loops, each) for each in [*(subscripts for _, subscripts in inputs), dims(kept)])
        kinds = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in range(loops))
        ins = f"ins({', '.join(each.name for each, _ in inputs)} : {', '.join(each.type for each, _ in inputs)})"
        arguments = "".join(f"%{name}: {each.element}, " for name, (each, _) in zip("abc", inputs, strict=False))
        region = f"{{\n^bb0({arguments}%o: T):\n{body}\nlinalg.yield %r : T\n}}".replace(" T", f" {self.element}")
        head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        return self.define(array, f"{head} {ins} outs({out.name} : RESULT) {region} -> RESULT")

    def elementwise(self, array, inputs, body):
        reusable = [each for each, _ in inputs if each.shape == array.shape and each.element == self.element]
        out = reusable[0] if reusable and self.rng.random() < 0.3 else self.empty(array.shape)
        return self.generic(array, array.ndim, inputs, out, range(array.ndim), body)

    def bounded(self, x):
        if np.abs(x.array).max() <= 20:
            return x
        low, high = self.scalar(-19), self.scalar(20)
        body = f"%m = {self.op('max')} %a, {low} : T\n%r = {self.op('min')} %m, {high} : T"
        return self.elementwise(x.array.clip(-19, 20), [(x, dims(range(x.array.ndim)))], body)

    def combine(self, x, y, kept):
        x, y, name = self.bounded(x), self.bounded(y), self.rng.choice(["add", "sub", "mul", "max"])
        spread = np.expand_dims(
            y.array.transpose(np.argsort(kept).astype(int)), tuple(set(range(x.array.ndim)) - set(kept))
        )
        array = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}[name](x.array, spread)
        body = f"%r = {self.op(name)} %a, %b : T"
        if array.ndim and self.rng.random() < 0.2:
            axis, cast = self.rng.randrange(array.ndim), "arith.sitofp %j : i32 to T"
            cast = cast if self.element[0] == "f" else "arith.andi %j, %j : T"
            position = f"%i = linalg.index {axis} : index\n%j = arith.index_cast %i : index to i32\n%k = {cast}"
            body = f"{position}\n%s = {self.op(name)} %a, %b : T\n%r = {self.op('add')} %s, %k : T"
            array = array + np.indices(array.shape)[axis]
        return self.elementwise(np.asarray(array), [(x, dims(range(array.ndim))), (y, dims(kept))], body)

    def map(self, x):
        kept = [axis for axis in range(x.array.ndim) if self.rng.random() < 0.8]
        if self.rng.random() < 0.2:
            self.rng.shuffle(kept)
        return self.combine(x, self.some([x.shape[axis] for axis in kept]), kept)

    def reduce(self, x, kept=None):
        x, rank, name = self.bounded(x), x.array.ndim, self.rng.choice(["add", "max"])
        kept = [axis for axis in range(rank) if self.rng.random() < 0.6] if kept is None else kept
        out = self.bounded(self.start([x.shape[axis] for axis in kept], -2))
        axes = tuple(set(range(rank)) - set(kept))
        array = x.array.sum(axes) + out.array if name == "add" else np.maximum(x.array.max(axes), out.array)
        return self.generic(array, rank, [(x, dims(range(rank)))], out, kept, f"%r = {self.op(name)} %o, %a : T")

    def normalize(self, x):
        kept = [axis for axis in range(x.array.ndim) if self.rng.random() < 0.6]
        return self.combine(x, self.reduce(x, kept), kept)

    def product(self, x, roles=None):
        x, rank = self.bounded(x), x.array.ndim
        roles = list(roles or self.rng.choices(["row", "row", "depth", "depth", "batch"], k=rank))
        sizes = [*x.shape, *self.rng.choices(self.column_sizes, k=self.rng.choice([0, 1, 1, 1, 2]))]
        roles += ["column"] * (len(sizes) - rank)
        right = [loop for loop, role in enumerate(roles) if role != "row"]
        kept = [loop for loop, role in enumerate(roles) if role != "depth"]
        for order in (right, kept):
            if self.rng.random() < 0.3:
                self.rng.shuffle(order)
        if max(math.prod(sizes[loop] for loop in each) for each in (right, kept)) > self.max_elements:
            return None
        is_narrow = self.rng.random() < 0.2
        y = self.argument([sizes[loop] for loop in right], "i8" if is_narrow else None)
        out = self.bounded(self.start([sizes[loop] for loop in kept], 1))
        array = np.einsum(x.array.astype(np.int64), range(rank), y.array.astype(np.int64), right, kept) + out.array
        widened = f"%w = arith.{'sitofp' if self.element[0] == 'f' else 'extsi'} %b : i8 to T\n" * is_narrow
        body = f"{widened}%p = {self.op('mul')} %a, %{'w' if is_narrow else 'b'} : T\n%r = {self.op('add')} %o, %p : T"
        return self.generic(array, len(sizes), [(x, dims(range(rank))), (y, dims(right))], out, kept, body)

    def window(self, x):
        """A convolution along one axis, with new channels or with none."""
        rank, taps, step = x.array.ndim, self.rng.choice([2, 3, 5]), self.rng.choice([1, 1, 2, 3])
        axis = self.rng.randrange(rank) if rank else 0
        if not rank or x.shape[axis] < taps or x.array.size > MAX_ELEMENTS // 8:
            return None
        x, channels = self.bounded(x), self.rng.choice([1, 5, 16])
        y, windows = self.argument([channels, taps]), np.lib.stride_tricks.sliding_window_view(x.array, taps, axis)
        array = windows[(slice(None),) * axis + (slice(None, None, step),)] @ y.array.T
        kept = list(range(rank + 1)) if self.rng.random() < 0.5 else [rank, *range(rank)]
        out, subscripts = self.bounded(self.start(array.transpose(kept).shape, 0)), dims(range(rank))
        subscripts[axis] = f"d{axis} * {step} + d{rank + 1}"
        body = f"%p = {self.op('mul')} %a, %b : T\n%r = {self.op('add')} %p, %o : T"
        inputs = [(x, subscripts), (y, dims([rank, rank + 1]))]
        return self.generic(array.transpose(kept) + out.array, rank + 2, inputs, out, kept, body)

    def lookup(self, x):
        if x.array.ndim != 2:
            return None
        rows = self.numbers.integers(0, x.shape[0], self.rng.choice(SIZES))
        self.arguments.append(picks := self.tensor(rows, "i32"))
        body = "%i = arith.index_cast %a : i32 to index\n%j = linalg.index 1 : index\n"
        body += f"%r = tensor.extract {x.name}[%i, %j] : {x.type}"
        return self.generic(x.array[rows], 2, [(picks, ["d0"])], self.empty(x.array[rows].shape), [0, 1], body)

    def transpose(self, x):
        order = self.rng.sample(range(x.array.ndim), x.array.ndim)
        if not order:
            return None
        out = self.empty(x.array.transpose(order).shape)
        text = f"linalg.transpose ins({x.name} : {x.type}) outs({out.name} : RESULT) permutation = {order}"
        return self.define(x.array.transpose(order), text)

    def _regrouping(self, shape, axis):
        """The groups that merge `axis` with the next, if the types allow that."""
        is_dynamic = not self.dynamic.isdisjoint(shape[axis : axis + 2])
        if is_dynamic != (shape[axis] * shape[axis + 1] in self.dynamic):
            return None
        return [[each, each + 1] if each == axis else [each] for each in range(len(shape)) if each != axis + 1]

    def collapse(self, x):
        axis = self.rng.randrange(max(x.array.ndim - 1, 1))
        if x.array.ndim < 2 or (groups := self._regrouping(x.shape, axis)) is None:
            return None
        array = x.array.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
        return self.define(array, f"tensor.collapse_shape {x.name} {groups} : {x.type} into RESULT")

    def expand(self, x):
        if not 0 < x.array.ndim < 4:
            return None
        axis = self.rng.randrange(x.array.ndim)
        inner = self.rng.choice([each for each in range(1, x.shape[axis] + 1) if x.shape[axis] % each == 0])
        array = x.array.reshape(*x.shape[:axis], -1, inner, *x.shape[axis + 1 :])
        if (groups := self._regrouping(array.shape, axis)) is None:
            return None
        sizes = ", ".join(map(self.size, array.shape))
        return self.define(
            array, f"tensor.expand_shape {x.name} {groups} output_shape [{sizes}] : {x.type} into RESULT"
        )

    def slice(self, x):
        starts = [self.rng.randrange(size // 2 + 1) % size for size in x.shape]
        steps = self.rng.choices([1, 1, 2], k=len(starts))
        array = x.array[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
        sizes = ", ".join(map(self.size, array.shape))
        return self.define(array, f"tensor.extract_slice {x.name}{starts} [{sizes}] {steps} : {x.type} to RESULT")

    def pad(self, x):
        low, high = ([self.rng.randrange(3) for _ in x.shape] for _ in range(2))
        if not low or x.array.size > MAX_ELEMENTS:
            return None
        array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=2)
        if [size in self.dynamic for size in x.shape] != [size in self.dynamic for size in array.shape]:
            return None
        arguments = ", ".join(f"%p{axis}: index" for axis in range(len(low)))
        region = f"{{\n^bb0({arguments}):\ntensor.yield {self.scalar(2)} : {self.element}\n}}"
        return self.define(array, f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to RESULT")


class ProductGraph(Graph):
    """One product that is large enough for several blocks, with views before it and an epilogue after."""

    constant_share, column_sizes, max_elements = 0.5, (3, 8, 12, 19, 33, 64, 70, 144, 301), 400_000

    def build(self, steps):
        sizes = {"row": [*SIZES, 250], "depth": [3, 7, 8, 33, 64, 300, 1100], "batch": [2, 3]}
        while not self.tensors[1:]:
            roles = ["row", "depth", *self.rng.choices(list(sizes), k=self.rng.choice([0, 0, 1, 2]))]
            self.rng.shuffle(roles)
            shape = [self.rng.choice(sizes[role]) for role in roles]
            if math.prod(shape) < self.max_elements // 4:
                self.tensors = [self.argument(shape)]
                self.add(lambda x, roles=roles: self.product(x, roles), self.tensors[0])
        for maker in self.rng.choices([self.map, self.expand, self.transpose, self.pad], k=self.rng.randrange(4)):
            self.add(maker, self.tensors[-1])
