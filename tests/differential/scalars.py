"""The element types that programs are made of, each with its edge values."""

import math
from dataclasses import dataclass

from lowerdeck.ir.floats import FORMATS


@dataclass(frozen=True)
class Integer:
    name: str
    width: int

    def sample(self, rng):
        half = 1 << (self.width - 1)
        edges = [0, 0, 1, 1, -1, -1, 2, -2, 3, 7, -9, half, half - 1, half + 1, self.width - 1, self.width]
        # Those that tell 32 bits from 64, and those that come out wrong if rounded to a float by way of a double.
        edges += [1 << 31, 1 << 32, (1 << 32) + 5, (1 << 60) + (1 << 36) + 1, (1 << 24) + (1 << 16) + 1]
        edges += [rng.getrandbits(self.width), rng.randrange(self.width), rng.randrange(self.width)]
        return self.to_bits(rng.choice(edges))

    def to_bits(self, number):
        return number % (1 << self.width)

    def from_bits(self, bits):
        return bits

    def spell(self, bits):
        if self.width == 1:
            return "true" if bits else "false"
        return str(bits - (bits >> (self.width - 1) << self.width))

    def agrees(self, actual, expected, *, is_exact):
        return actual == expected


@dataclass(frozen=True)
class Float:
    """Samples of the types wider than f64 are doubles, which is all that the model computes with."""

    name: str

    @property
    def format(self):
        return FORMATS[self.name]

    @property
    def width(self):
        return self.format.width

    @property
    def epsilon(self):
        return 2.0 ** -min(self.format.fraction_bits, 52)

    @property
    def smallest_normal(self):
        return 2.0 ** (1 - min(self.format.bias, 1023))

    def sample(self, rng):
        largest = (2 - self.epsilon) * 2.0 ** min(self.format.bias, 1023)
        edges = [0.0, 0.0, 1.0, 1.0, 0.5, 1.5, 2.5, 3.0, 1e-5, 127.5, 2.0**31, math.inf, math.nan, largest]
        edges += [self.smallest_normal, self.smallest_normal * self.epsilon, 0.5 - self.epsilon / 4, 1 + self.epsilon]
        edges += [1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-24, 1 + 2.0**-8 + 2.0**-40]  # ties in narrower types
        edges += [rng.random(), rng.random(), rng.uniform(1, 20), 2 ** rng.uniform(-30, 30)]
        return self.to_bits(rng.choice(edges) * rng.choice((1, -1)))

    def to_bits(self, number):
        return self.format.encode(number)

    def from_bits(self, bits):
        return self.format.decode(bits)

    def spell(self, bits):
        return f"0x{bits:X}"

    def agrees(self, actual, expected, *, is_exact):
        left, right = self.from_bits(actual), self.from_bits(expected)
        if actual == expected or (math.isnan(left) and math.isnan(right)):
            return True
        is_close = math.isclose(left, right, rel_tol=6 * self.epsilon, abs_tol=self.smallest_normal * self.epsilon)
        return not is_exact and is_close and math.copysign(1, left) == math.copysign(1, right)


I1 = Integer("i1", 1)
INTEGERS = [Integer(f"i{width}", width) for width in (1, 7, 8, 16, 32, 33, 64, 128)]
FLOATS = [Float(name) for name in ("f16", "bf16", "f32", "f64")]
WIDE_FLOATS = [Float("f80"), Float("f128")]
