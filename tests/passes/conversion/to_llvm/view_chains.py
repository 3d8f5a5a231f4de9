"""Random chains of memref views, each made twice: as MLIR, and as a NumPy view of the same numbers."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

BUFFER = 360


def spell(extent):
    return "?" if extent is None else str(extent)


def times(a, b):
    return 0 if 0 in (a, b) else None if None in (a, b) else a * b


def row_major(shape, stride=1):
    strides = []
    for size in reversed(shape):
        strides.insert(0, stride)
        stride = times(stride, size)
    return strides


@dataclass(frozen=True)
class View:
    """`shape`, `strides` and `offset` are what its type says; None is '?'."""

    name: str
    array: np.ndarray
    shape: list
    strides: list
    offset: int | None = 0
    is_identity: bool = False

    @property
    def is_plain(self):
        return self.is_identity or (self.strides, self.offset) == ([1], 0)

    @property
    def type(self):
        layout = f", strided<[{', '.join(map(spell, self.strides))}], offset: {spell(self.offset)}>"
        return f"memref<{''.join(f'{spell(size)}x' for size in self.shape)}i32{'' if self.is_identity else layout}>"


class Program:
    """@main takes 0, to hide numbers from the folders, and returns each view's elements: copied, then loaded."""

    def __init__(self, seed, chains):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        results = []
        for _ in range(chains):
            view = self.start()
            for _ in range(self.random.randint(1, 6)):
                steps = (self.subview, self.subview, self.expand, self.collapse, self.collapse, self.transpose)
                view = self.random.choice((*steps, self.forget, self.through_unranked))(view)
            results += self.read(view)
        self.expected = [result.array.tolist() for result in results]
        types = ", ".join(result.type for result in results)
        self.text = "\n".join(
            [
                f'memref.global "private" @numbers : memref<{BUFFER}xi32> = dense<{list(range(BUFFER))}>',
                f"func.func @main(%zero: index) -> ({types}) {{",
                f"%numbers = memref.get_global @numbers : memref<{BUFFER}xi32>",
                *self.lines,
                f"return {', '.join(result.name for result in results)} : {types}",
                "}",
            ]
        )

    def emit(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"

    def value(self, number):
        constant = self.emit(f"arith.constant {number} : index")
        return constant if self.random.random() < 0.3 else self.emit(f"arith.addi %zero, {constant} : index")

    def hide(self, numbers):
        return [None if self.random.random() < 0.4 else number for number in numbers]

    def mixed(self, static, numbers):
        items = (
            self.value(number) if known is None else str(number) for known, number in zip(static, numbers, strict=True)
        )
        return f"[{', '.join(items)}]"

    def made(self, view, text, source, joint="to"):
        return replace(view, name=self.emit(f"{text} : {source} {joint} {view.type}"))

    def start(self):
        sizes = [self.random.choice((1, 2, 3, 4, 4)) for _ in range(self.random.randint(1, 4))]
        shape = self.hide(sizes)
        view = View("", np.arange(math.prod(sizes)).reshape(sizes), shape, row_major(shape), is_identity=True)
        lists = f"sizes: {self.mixed(shape, sizes)}, strides: {self.mixed(view.strides, row_major(sizes))}"
        return self.made(view, f"memref.reinterpret_cast %numbers to offset: [0], {lists}", f"memref<{BUFFER}xi32>")

    def subview(self, source):
        firsts, sizes, steps, array = [], [], [], source.array
        for axis, extent in enumerate(array.shape):
            step = self.random.choice((1, 1, 1, 1, 2, -1, -2))
            first = self.random.choice((0 if step > 0 else extent - 1,) * 2 + (self.random.randrange(extent),))
            most = len(range(extent)[first::step])
            size = self.random.choice((most, most, most, self.random.randint(1, most)))
            array = array[(slice(None),) * axis + (slice(first, None, step),)][(slice(None),) * axis + (slice(size),)]
            firsts.append(first), sizes.append(size), steps.append(step)
        known_firsts, shape, known_steps = self.hide(firsts), self.hide(sizes), self.hide(steps)
        terms = [source.offset, *map(times, known_firsts, source.strides)]
        strides = list(map(times, known_steps, source.strides))
        kept = [axis for axis, size in enumerate(shape) if size != 1 or self.random.random() < 0.6]
        array = array[(*(slice(None) if axis in kept else 0 for axis in range(array.ndim)), ...)]
        view = View(
            "", array, [shape[i] for i in kept], [strides[i] for i in kept], None if None in terms else sum(terms)
        )
        lists = " ".join(map(self.mixed, (known_firsts, shape, known_steps), (firsts, sizes, steps)))
        return self.made(view, f"memref.subview {source.name}{lists}", source.type)

    def transpose(self, source):
        order = self.random.sample(range(source.array.ndim), source.array.ndim)
        shape, strides = [source.shape[i] for i in order], [source.strides[i] for i in order]
        view = View("", source.array.transpose(order), shape, strides, source.offset)
        before, after = (", ".join(f"d{i}" for i in axes) for axes in (sorted(order), order))
        return self.made(view, f"memref.transpose {source.name} ({before}) -> ({after})", source.type)

    def expand(self, source):
        if not 0 < source.array.ndim < 5:
            return source
        groups, sizes, shape, strides = [], [], [], []
        for extent, known, stride in zip(source.array.shape, source.shape, source.strides, strict=True):
            factor = self.random.choice([n for n in range(1, extent + 1) if extent % n == 0])
            parts = self.random.choice(([extent], [factor, extent // factor]))
            written = parts if known is not None else self.hide(parts)
            if known is None:
                written[self.random.randrange(len(parts))] = None
            groups.append(list(range(len(sizes), len(sizes) + len(parts))))
            sizes, shape, strides = sizes + parts, shape + written, strides + row_major(written, stride)
        view = View("", source.array.reshape(sizes), shape, strides, source.offset, source.is_plain)
        text = f"memref.expand_shape {source.name} {groups} output_shape {self.mixed(shape, sizes)}"
        return self.made(view, text, source.type, "into")

    def collapse(self, source):
        array, groups = source.array, []
        for axis, size in enumerate(array.shape):
            moving = [i for i in groups[-1] if array.shape[i] != 1] if groups else []
            fits = size == 1 or not moving or array.strides[moving[-1]] == array.strides[axis] * size
            # A verifier cannot know that a dynamic size is 1, and so expects its stride to follow the others.
            is_odd = size == 1 and source.shape[axis] is None
            is_odd |= bool(groups) and any(array.shape[i] == 1 and source.shape[i] is None for i in groups[-1])
            if groups and fits and (not is_odd or set(source.strides) == {None} or source.is_identity):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        shape, strides = [], []
        for group in groups:
            known = [source.shape[i] for i in group]
            shape.append(None if None in known else math.prod(known))
            inner = next((i for i in reversed(group) if source.shape[i] != 1), group[0])
            strides.append(source.strides[inner] if inner == group[0] or source.shape[inner] else None)
        merged = array.reshape([math.prod(array.shape[i] for i in group) for group in groups])
        view = View(
            "", merged, shape, row_major(shape) if source.is_identity else strides, source.offset, source.is_plain
        )
        return self.made(view, f"memref.collapse_shape {source.name} {groups}", source.type, "into")

    def forget(self, source):
        view = View("", source.array, self.hide(source.array.shape), [None] * source.array.ndim, None)
        return self.made(view, f"memref.cast {source.name}", source.type)

    def through_unranked(self, source):
        unranked = self.emit(f"memref.cast {source.name} : {source.type} to memref<*xi32>")
        return self.made(source, f"memref.cast {unranked}", "memref<*xi32>")

    def read(self, view):
        rank = view.array.ndim
        sizes = [self.emit(f"memref.dim {view.name}, {self.value(axis)} : {view.type}") for axis in range(rank)]
        dense = View("", view.array, [None] * rank, [], is_identity=True)
        copied, loaded = (
            replace(dense, name=self.emit(f"memref.alloc({', '.join(sizes)}) : {dense.type}")) for _ in "12"
        )
        sides = [
            (self.emit(f"memref.cast {side.name} : {side.type} to memref<*xi32>"), "memref<*xi32>")
            if self.random.random() < 0.4
            else (side.name, side.type)
            for side in (view, copied)
        ]
        self.lines.append(f"memref.copy {sides[0][0]}, {sides[1][0]} : {sides[0][1]} to {sides[1][1]}")
        start, step = self.value(0), self.emit("arith.constant 1 : index")
        self.lines += [f"scf.for %i{axis} = {start} to {size} step {step} {{" for axis, size in enumerate(sizes)]
        at = ", ".join(f"%i{axis}" for axis in range(rank))
        element = self.emit(f"memref.load {view.name}[{at}] : {view.type}")
        self.lines += [f"memref.store {element}, {loaded.name}[{at}] : {dense.type}", "}" * rank]
        return [copied, loaded]
