"""Seeded random programs whose behaviour is defined, and whose every result is printed as bits."""

import math
import random
import re
from collections import defaultdict
from dataclasses import dataclass

from .model import UndefinedError
from .operations import Operation
from .scalars import WIDE_FLOATS, Float

STEPS_PER_FUNCTION = 40
ATTEMPTS = 200
OPAQUE = 'attributes {passthrough = ["noinline", "optnone"]}'  # so that LLVM, too, must compute at run time


@dataclass(frozen=True)
class Shaped:
    """A scalar type when `lanes` is None, else a vector of it. Four lanes stand in two rows."""

    element: object
    lanes: int | None

    def __str__(self):
        return self.of(self.element.name)

    def of(self, element):
        return element if self.lanes is None else f"vector<{'2x2' if self.lanes == 4 else self.lanes}x{element}>"

    @property
    def suffix(self):
        return f"{self.element.name}_{self.lanes or 0}"

    @property
    def words(self):
        return math.ceil(self.element.width / 64)

    def literal(self, items):
        if self.lanes is None:
            return items[0] if items[0] in ("true", "false") else f"{items[0]} : {{}}"
        if self.lanes == 4:
            items = [f"[{', '.join(row)}]" for row in (items[:2], items[2:])]
        return f"dense<[{', '.join(items)}]> : {{}}"


@dataclass(frozen=True, eq=False)
class Known:
    """An SSA value and the bits that each of its lanes must hold."""

    name: str
    type: Shaped
    bits: tuple
    is_input: bool = False

    def constant(self):
        return "arith.constant " + self.type.literal([*map(self.type.element.spell, self.bits)]).format(self.type)


@dataclass(frozen=True)
class Step:
    operation: Operation
    operands: tuple
    results: tuple

    def text(self):
        types = {f"t{i}": operand.type for i, operand in enumerate(self.operands)}
        types |= {f"r{i}": result.type for i, result in enumerate(self.results)}
        syntax = self.operation.syntax.format(*(operand.name for operand in self.operands), **types)
        return f"{', '.join(result.name for result in self.results)} = {self.operation.name} {syntax}"

    @property
    def suits_upstream(self):
        halves = [known for known in (*self.operands, *self.results) if known.type.element.name == "bf16"]
        if any(0 < bits & 0x7FFF < 0x80 for known in halves for bits in known.bits):
            return False  # on some processors its code flushes subnormals to zero
        return self.operation.suits_upstream([*zip(*(operand.bits for operand in self.operands), strict=True)])

    def __str__(self):
        return "; ".join([*(f"{operand.name} = {operand.constant()}" for operand in self.operands), self.text()])


class Program:
    """Uses each operation on scalars and on vectors, now on fresh edge values and now on earlier results."""

    def __init__(self, operations, seed, lane_counts=(3, 4)):
        self.rng = random.Random(seed)
        self.count = 0
        self.functions = []
        by_input = defaultdict(list)
        for operation in operations:
            by_input[operation.operands[-1:]].append(operation)
        self.by_input = by_input
        for group in by_input.values():
            for lanes in (None, self.rng.choice(lane_counts)):
                chosen = [operation for operation in group if lanes is None or operation.takes_vectors]
                self.rng.shuffle(chosen)
                for start in range(0, len(chosen), STEPS_PER_FUNCTION):
                    self.functions.append(self._function(chosen[start : start + STEPS_PER_FUNCTION], lanes))
        self.steps = [step for steps in self.functions for step in steps]

    def _function(self, operations, lanes):
        steps = []
        for operation in operations:
            attempts = (self._step(operation, lanes, ()) for _ in range(ATTEMPTS * 10))
            steps.append(next(filter(None, attempts)))
            if self.rng.random() < 0.25 and (follower := self._follow(steps[-1], lanes)):
                steps.append(follower)
        return steps

    def _follow(self, step, lanes):
        """An op on the last one's result and operands: the pairs that folders look for."""
        result = step.results[0]
        element = result.type.element
        if not step.operation.is_exact or element in WIDE_FLOATS:
            return None
        if isinstance(element, Float) and any(math.isnan(element.from_bits(bits)) for bits in result.bits):
            return None
        candidates = [op for op in self.by_input.get((element,), ()) if lanes is None or op.takes_vectors]
        if not candidates:
            return None
        undoing = [op for op in candidates if op.results == step.operation.operands]
        return self._step(self.rng.choice(undoing or candidates), lanes, (result, *step.operands))

    def _step(self, operation, lanes, earlier):
        reused = []
        for position, element in enumerate(operation.operands):
            fitting = [known for known in earlier if known.type.element == element]
            reused.append(fitting[0] if fitting and position == 0 else self.rng.choice([*fitting, *fitting, None]))
        is_splat = not earlier and self.rng.random() < 0.15
        rows = []
        for lane in range(lanes or 1):
            rows.append(rows[0] if rows and is_splat else self._lane(operation, reused, lane))
            if rows[-1] is None:
                return None
        columns = list(zip(*rows, strict=True))
        operands = [
            known or self._known(element, lanes, bits, is_input=True)
            for known, element, bits in zip(reused, operation.operands, columns, strict=False)
        ]
        results = zip(operation.results, columns[len(operands) :], strict=True)
        return Step(operation, tuple(operands), tuple(self._known(element, lanes, bits) for element, bits in results))

    def _lane(self, operation, reused, lane):
        """The bits of the operands and then of the results, for operands at which the op is defined."""
        for _ in range(ATTEMPTS):
            pairs = zip(reused, operation.operands, strict=True)
            bits = [known.bits[lane] if known else element.sample(self.rng) for known, element in pairs]
            try:
                results = operation.meaning(*(t.from_bits(b) for t, b in zip(operation.operands, bits, strict=True)))
            except UndefinedError:
                continue
            results = results if isinstance(results, tuple) else (results,)
            return bits + [element.to_bits(result) for element, result in zip(operation.results, results, strict=True)]
        return None

    def _known(self, element, lanes, bits, is_input=False):
        self.count += 1
        return Known(f"%v{self.count}", Shaped(element, lanes), bits, is_input)

    def text(self, opaque_share, *, for_upstream=False):
        """`opaque_share` of the inputs pass through a call, which hides their values from the folders."""
        rng = random.Random(0)
        lines, defined, shown, hidden = [], set(), {}, {}
        for number, steps in enumerate(self.functions):
            lines.append(f"func.func @part{number}() {{")
            for step in steps:
                for known in step.operands:
                    if known.is_input and known not in defined:
                        defined.add(known)
                        is_opaque = rng.random() < opaque_share
                        lines.append(f"{known.name}{'_c' * is_opaque} = {known.constant()}")
                        if is_opaque:
                            type = hidden[known.type] = known.type
                            call = f"call @hide_{type.suffix}({known.name}_c) : ({type}) -> {type}"
                            lines.append(f"{known.name} = {call}")
                if for_upstream and not step.suits_upstream:
                    lines += [f"{known.name} = {known.constant()}" for known in step.results]
                else:
                    lines.append(step.text())
                for known in step.results:
                    type = shown[known.type] = known.type
                    lines.append(f"call @show_{type.suffix}({known.name}) : ({type}) -> ()")
            lines += ["return", "}"]
        lines += [f"func.func @hide_{t.suffix}(%x: {t}) -> {t} {OPAQUE} {{ return %x : {t} }}" for t in hidden]
        lines += map(_printer, shown)
        calls = [f"call @part{number}() : () -> ()" for number in range(len(self.functions))]
        return "\n".join([*lines, "func.func @main() {", *calls, "return", "}"])

    def read(self, output):
        """Each result of each step, with the bits that were printed for it."""
        words = iter(int(word) % (1 << 64) for word in re.findall(r"-?\d+", output))
        for step in self.steps:
            for known in step.results:
                rows = [[next(words) for _ in known.bits] for _ in range(known.type.words)]
                lanes = zip(*rows, strict=True)
                yield step, known, [sum(word << 64 * i for i, word in enumerate(lane)) for lane in lanes]


def _printer(type):
    """A function that prints a value's bits, 64 at a time."""
    element, long = type.element, type.of("i64")
    lines, bits, bits_type = [], "%x", type
    if isinstance(element, Float):
        bits, bits_type = "%bits", type.of(f"i{element.width}")
        lines.append(f"%bits = arith.bitcast %x : {type} to {bits_type}")
    widen = "index_castui" if element.name == "index" else "extui"
    if element.width == 64 and widen == "extui":
        lines.append(f"vector.print {bits} : {long}")
    elif element.width <= 64:
        lines += [f"%long = arith.{widen} {bits} : {bits_type} to {long}", f"vector.print %long : {long}"]
    else:
        lines += [
            f"%c64 = arith.constant {type.literal(['64'] * (type.lanes or 1)).format(bits_type)}",
            f"%shifted = arith.shrui {bits}, %c64 : {bits_type}",
            f"%low = arith.trunci {bits} : {bits_type} to {long}",
            f"%high = arith.trunci %shifted : {bits_type} to {long}",
            f"vector.print %low : {long}",
            f"vector.print %high : {long}",
        ]
    return "\n".join([f"func.func @show_{type.suffix}(%x: {type}) attributes {{no_inline}} {{", *lines, "return", "}"])
