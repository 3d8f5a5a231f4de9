"""A program of vector ops under construction. Every value carries the NumPy array that it must hold."""

import random
from dataclasses import dataclass

import numpy as np

FLOATS = ("f16", "bf16", "f32", "f64")
PACKED = ("i8", "i16", "i32", "i64", *FLOATS)
ODD = ("i1", "i4", "i24", "i48")


def width(element):
    return 64 if element == "index" else int(element.lstrip("ibf"))


def wrap(array, element):
    """Integers are held signed, but for i1. Floats are whole numbers, small enough to be exact."""
    array = np.asarray(array, np.int64)
    if element in FLOATS:
        return array
    return array & 1 if element == "i1" else (array << (64 - width(element))) >> (64 - width(element))


def spell(shape, element):
    return "".join(f"{size}x" for size in shape) + element


def literal(array, element):
    return str(np.asarray(array, float if element in FLOATS else np.int64).tolist())


@dataclass
class Value:
    name: str
    array: np.ndarray
    element: str
    is_vector: bool = True

    @property
    def type(self):
        return f"vector<{spell(self.array.shape, self.element)}>" if self.is_vector else self.element

    def __format__(self, _):
        return self.name


@dataclass
class Buffer:
    """`array` is a view of `whole.array`, as the memref is of a global."""

    name: str
    type: str
    array: np.ndarray
    whole: Value

    def __format__(self, _):
        return self.name


class Program:
    """With `portable`, it keeps to what upstream lowers, and lowers correctly."""

    def __init__(self, seed, portable):
        self.random, self.numbers, self.portable = random.Random(seed), np.random.default_rng(seed), portable
        self.globals, self.functions, self.lines, self.expected = [], [], [], []

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def shape(self, least=1, most=3):
        rank = self.random.randint(least, most)
        return tuple(self.random.choice((1, 2, 3, 4, 5, 8) if rank < 3 else (1, 2, 3, 4)) for _ in range(rank))

    def element(self, in_memory=False):
        """Upstream fails on many ops on index, and packs a vector of odd elements into bits when it loads one."""
        return self.random.choice(PACKED + (("index", *ODD) if not self.portable else () if in_memory else ODD))

    def name(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def emit(self, text, array, element, is_vector=True):
        """`{}` in the text stands for the result's type."""
        value = Value("", wrap(array, element), element, is_vector)
        value.name = self.name(text.replace("{}", value.type))
        return value

    def _global(self, array, element):
        type = f"memref<{spell(array.shape, element)}>"
        self.globals.append(f"memref.global @g{len(self.globals)} : {type} = dense<{literal(array, element)}>")
        return self.name(f"memref.get_global @g{len(self.globals) - 1} : {type}"), type

    def scalar(self, element, number=None):
        """A constant, or a number that only the run can know."""
        array = wrap(self.random.randint(-3, 3) if number is None else number, element)
        if self.chance():
            return self.emit(f"arith.constant {literal(array, element)} : {{}}", array, element, is_vector=False)
        slot, type = self._global(array, element)
        return self.emit(f"memref.load {slot}[] : {type}", array, element, is_vector=False)

    def indices(self, numbers):
        return ", ".join(self.scalar("index", number).name for number in numbers)

    def vector(self, shape, element, array=None, most=3):
        """A constant, or a constant that is chosen at run time."""
        array = wrap(self.numbers.integers(-most, most + 1, shape) if array is None else array, element)
        known = self.emit(f"arith.constant dense<{literal(array, element)}> : {{}}", array, element)
        if self.chance(0.3):
            return known
        other = self.emit(f"arith.constant dense<{literal(1, element)}> : {{}}", array, element)
        return self.emit(f"arith.select {self.scalar('i1', 1)}, {known}, {other} : {{}}", array, element)

    def mask(self, shape):
        if self.chance():
            return self.vector(shape, "i1")
        bounds = [self.random.choice((size, size, self.random.randint(-1, size + 1))) for size in shape]
        array = np.zeros(shape, np.int64)
        array[tuple(slice(max(bound, 0)) for bound in bounds)] = 1
        if self.chance() and all(0 < bound <= size for bound, size in zip(bounds, shape, strict=True)):
            return self.emit(f"vector.constant_mask {bounds} : {{}}", array, "i1")
        if not self.portable:
            bounds = [bound + 2**40 * (bound >= size) for bound, size in zip(bounds, shape, strict=True)]
        return self.emit(f"vector.create_mask {self.indices(bounds)} : {{}}", array, "i1")

    def buffer(self, shape, element, any_last_stride=False):
        """A view into the middle of a global, with steps that may skip or run backwards."""
        steps = [self.random.choice((1, 1, 2) if self.portable else (1, 1, 2, -1)) for _ in shape]
        steps[-1] = steps[-1] if any_last_stride else 1
        outer = tuple(size * abs(step) + 1 for size, step in zip(shape, steps, strict=True))
        whole = wrap(self.numbers.integers(-100, 100, outer), element)
        view = whole[tuple(slice(1, None, step) if step > 0 else slice(None, 0, step) for step in steps)]
        source, source_type = self._global(whole, element)
        strides = [stride * step // 8 for stride, step in zip(whole.strides, steps, strict=True)]
        offset = (view.ctypes.data - whole.ctypes.data) // 8

        def memref(sizes, strides, offset):
            return f"memref<{spell(sizes, element)}, strided<[{', '.join(map(str, strides))}], offset: {offset}>>"

        type = memref(shape, strides, offset)
        layout = f"offset: [{offset}], sizes: {list(shape)}, strides: {strides}"
        name = self.name(f"memref.reinterpret_cast {source} to {layout} : {source_type} to {type}")
        if self.chance():
            static, last = type, "?" if any_last_stride and self.chance() else strides[-1]
            type = memref("?" * len(shape), [*"?" * (len(shape) - 1), last], "?")
            name = self.name(f"memref.cast {name} : {static} to {type}")
        return Buffer(name, type, view, Value(source, whole, element))

    def show(self, value):
        self.lines.append(f"vector.print {value} : {value.type}")
        self.expected.append((value.array.ravel().tolist(), len(self.functions)))

    def show_buffer(self, buffer):
        """All of the global, by scalar loads, so that a stray write shows."""
        whole = buffer.whole
        size, element = whole.array.size, whole.element
        flat_type = f"memref<{size}x{element}>"
        source = f"{whole} to offset: [0], sizes: [{size}], strides: [1] : memref<{spell(whole.array.shape, element)}>"
        flat = self.name(f"memref.reinterpret_cast {source} to {flat_type}")
        load = f"%e = affine.load {flat}[%i] : {flat_type}"
        self.lines.append(f"affine.for %i = 0 to {size} {{ {load}\n vector.print %e : {element} punctuation <comma> }}")
        self.lines.append("vector.print punctuation <newline>")
        self.expected.append((whole.array.ravel().tolist(), len(self.functions)))

    def end_function(self):
        self.functions.append(f"func.func @f{len(self.functions)}() {{\n" + "\n".join(self.lines) + "\nreturn\n}")
        self.lines = []

    @property
    def text(self):
        calls = "".join(f"call @f{number}() : () -> ()\n" for number in range(len(self.functions)))
        return "\n".join([*self.globals, *self.functions, f"func.func @main() {{\n{calls}return\n}}"])
