"""Programs that run linalg ops on views of random data, and print a hash of all that each op may have written."""

import math
import random

from support import EXPLICIT

ELEMENTS = ("f32", "f64", "i32", "i8", "i1")
LOWERINGS = ("convert-linalg-to-loops", "convert-linalg-to-affine-loops", "convert-linalg-to-parallel-loops")
REFERENCE = f"convert-linalg-to-loops,{EXPLICIT}"
BITS = {"f32": "i32", "f64": "i64"}


def spell(shape, element, layout=""):
    return f"memref<{''.join(f'{size}x' for size in shape)}{element}{layout}>"


class Program:
    """Each element type has one pool of numbers, which is made afresh for each op."""

    def __init__(self, pool_size=4096):
        self.pool_size = pool_size
        self.functions = {}
        self._lines, self._next = [], 0

    def view(self, shape, element="f32", *, offset=None, strides=None, dynamic=False):
        """By default it overlaps no other view of the op. `dynamic` hides its sizes, strides and offset."""
        strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if offset is None:
            offset, self._next = self._next, self._next + math.prod(shape)
        assert offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) < self.pool_size
        name, type = f"%v{len(self._lines)}", spell(shape, element, f", strided<{strides}, offset: {offset}>")
        self._lines.append(
            f"{name} = memref.reinterpret_cast %{element} to offset: [{offset}], sizes: {list(shape)},"
            f" strides: {strides} : {self._pool(element)} to {type}"
        )
        if not dynamic:
            return name, type
        unknown = "?" * len(shape)
        erased = spell(unknown, element, f", strided<[{', '.join(unknown)}], offset: ?>")
        self._lines.append(f"{name}d = memref.cast {name} : {type} to {erased}")
        return f"{name}d", erased

    def scalar(self, number, type):
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = arith.constant {number} : {type}")
        return name, type

    def add(self, head, ins, outs, tail=""):
        def group(keyword, operands):
            names, types = (", ".join(part) for part in zip(*operands, strict=True)) if operands else ("", "")
            return f"{keyword}({names} : {types})" if operands else ""

        text = "\n".join([*self._lines, f"{head} {group('ins', ins)} {group('outs', outs)} {tail}"])
        used = [element for element in ELEMENTS if f"%{element} " in text]
        name = f"case{len(self.functions)}"
        self.functions[name] = "\n".join(
            [
                f"func.func @{name}() {{",
                *(f"%{e} = func.call @fresh_{e}() : () -> {self._pool(e)}" for e in used),
                text,
                *(f"func.call @show_{e}(%{e}) : ({self._pool(e)}) -> ()" for e in used),
                f'vector.print str "{name} {head.split()[0]}\\n"\nreturn\n}}',
            ]
        )
        self._lines, self._next = [], 0

    def _pool(self, element):
        return spell([self.pool_size], element)

    def _helpers(self, element):
        pool, bits = self._pool(element), BITS.get(element, element)
        period = 251
        draw = random.Random(element)
        values = {
            "f": lambda: f"{draw.uniform(0.1, 3) * draw.choice((1, 1, -1)):.6f}",
            "i": lambda: (
                draw.choice(("true", "false")) if element == "i1" else str(draw.choice((-1, 1)) * draw.randint(2, 99))
            ),
        }[element[0]]
        numbers = ", ".join(values() for _ in range(period))
        as_bits = f"%raw = arith.bitcast %x : {element} to {bits}"
        if element in BITS:  # the sign of a NaN means nothing
            as_bits = f"""%nan = arith.cmpf uno, %x, %x : {element}
                %all = arith.bitcast %x : {element} to {bits}
                %mark = arith.constant -1 : {bits}
                %raw = arith.select %nan, %mark, %all : {bits}"""
        return f"""
        memref.global constant @seed_{element} : {spell([period], element)} = dense<[{numbers}]>
        memref.global @pool_{element} : {pool} = uninitialized
        func.func @fresh_{element}() -> {pool} {{
          %seed = memref.get_global @seed_{element} : {spell([period], element)}
          %pool = memref.get_global @pool_{element} : {pool}
          affine.for %i = 0 to {self.pool_size} {{
            %x = affine.load %seed[%i mod {period}] : {spell([period], element)}
            affine.store %x, %pool[%i] : {pool}
          }}
          return %pool : {pool}
        }}
        func.func @show_{element}(%pool: {pool}) {{
          %prime = arith.constant 1099511628211 : index
          %hash = affine.for %i = 0 to {self.pool_size} iter_args(%so_far = %prime) -> index {{
            %x = affine.load %pool[%i] : {pool}
            {as_bits}
            %wide = arith.index_cast %raw : {bits} to index
            %scaled = arith.muli %so_far, %prime : index
            %next = arith.addi %scaled, %wide : index
            affine.yield %next : index
          }}
          vector.print %hash : index
          return
        }}"""

    @property
    def text(self):
        functions = "\n".join(self.functions.values())
        helpers = "\n".join(self._helpers(element) for element in ELEMENTS if f"@fresh_{element}(" in functions)
        calls = "\n".join(f"func.call @{name}() : () -> ()" for name in self.functions)
        return f"{helpers}\n{functions}\nfunc.func @main() {{\n{calls}\nreturn\n}}"
