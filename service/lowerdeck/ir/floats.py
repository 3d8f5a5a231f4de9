"""Binary floating-point formats: exact conversion between numbers and bit patterns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal


@dataclass(frozen=True)
class FloatFormat:
    """`specials` says which patterns are not finite.

    "ieee": the top exponent. "nan": all ones alone. "nan_at_minus_zero": the sign bit alone. "none": no pattern.
    The one unsigned format, f8E8M0FNU, holds powers of two: it has no zero and no subnormal numbers.
    """

    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "nan", "nan_at_minus_zero", "none"] = "ieee"
    stores_leading_bit: bool = False
    is_signed: bool = True

    @property
    def width(self) -> int:
        return self.is_signed + self.exponent_bits + self.fraction_bits + self.stores_leading_bit

    @property
    def min_exponent(self) -> int:
        """Of a normal number."""
        return self.is_signed - self.bias

    @property
    def _infinity(self) -> int:
        return ((1 << self.exponent_bits) - 1) << self.fraction_bits

    @property
    def sign_bit(self) -> int:
        """The bit above the magnitude, not counting a stored leading bit."""
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def largest(self) -> int:
        """The bits of the largest finite number, not counting a stored leading bit."""
        if self.specials == "ieee":
            return self._infinity - 1
        return self.sign_bit - (2 if self.specials == "nan" else 1)

    def encode(self, number: float | Fraction) -> int:
        """The nearest representable number, ties to even. Integers and fractions are rounded once.

        Too large a number becomes infinity, or else NaN, or else the largest number. Unsigned, a negative one is NaN.
        """
        if isinstance(number, float):
            negative = math.copysign(1.0, number) < 0
            if not math.isfinite(number):
                return self._encode_special(negative, math.isnan(number))
        else:
            negative = number < 0
        numerator, denominator = number.as_integer_ratio()
        magnitude = self._round(abs(numerator), denominator)
        if magnitude > self.largest or (numerator < 0 and not self.is_signed):
            return self._encode_special(negative, nan=False)
        if magnitude <= 0 and (self.specials == "nan_at_minus_zero" or not self.is_signed):
            return 0
        return self._store(magnitude | (self.sign_bit if negative else 0))

    def _round(self, numerator: int, denominator: int) -> int:
        if numerator == 0:
            return 0
        exponent = numerator.bit_length() - denominator.bit_length()
        if numerator << max(-exponent, 0) < denominator << max(exponent, 0):
            exponent -= 1
        exponent = max(exponent, self.min_exponent)
        shift = self.fraction_bits - exponent
        denominator <<= max(-shift, 0)
        significand, remainder = divmod(numerator << max(shift, 0), denominator)
        if 2 * remainder + (significand & 1) > denominator:
            significand += 1
        # The significand's leading bit, and a carry out of it, land in the exponent field.
        return ((exponent + self.bias - 1) << self.fraction_bits) + significand

    def _encode_special(self, negative: bool, nan: bool) -> int:
        sign = self.sign_bit if negative and self.is_signed else 0
        if self.specials == "ieee":
            return self._store(sign | self._infinity | (nan << (self.fraction_bits - 1)))
        return self.sign_bit if self.specials == "nan_at_minus_zero" else sign | (self.sign_bit - 1)

    def _store(self, bits: int) -> int:
        if not self.stores_leading_bit:
            return bits
        head, fraction = divmod(bits, 1 << self.fraction_bits)
        return (head << 1 | bool(bits & self._infinity)) << self.fraction_bits | fraction

    def decode(self, bits: int) -> float:
        """Exact for every format up to f64; wider ones are rounded."""
        fraction = bits & ((1 << self.fraction_bits) - 1)
        if self.stores_leading_bit:
            bits = bits >> (self.fraction_bits + 1) << self.fraction_bits | fraction
        sign = -1.0 if bits & self.sign_bit else 1.0
        magnitude = bits & (self.sign_bit - 1)
        if magnitude > self.largest or (self.specials == "nan_at_minus_zero" and bits == self.sign_bit):
            return math.copysign(math.inf if self.specials == "ieee" and not fraction else math.nan, sign)
        exponent = magnitude >> self.fraction_bits
        significand = fraction | ((exponent > 0 or not self.is_signed) << self.fraction_bits)
        try:
            return sign * math.ldexp(significand, max(exponent - self.bias, self.min_exponent) - self.fraction_bits)
        except OverflowError:
            return sign * math.inf

    def spell(self, bits: int) -> str:
        """An MLIR literal that reads back as exactly these bits."""
        number = self.decode(bits)
        if math.isfinite(number):
            for digits in (6, 8, 16):
                text = f"{number:.{digits}e}"
                if self.encode(float(text)) == bits:
                    return text
        return f"0x{bits:0{-(-self.width // 4)}X}"


FORMATS = {
    "f16": FloatFormat(5, 10, 15),
    "bf16": FloatFormat(8, 7, 127),
    "tf32": FloatFormat(8, 10, 127),
    "f32": FloatFormat(8, 23, 127),
    "f64": FloatFormat(11, 52, 1023),
    "f80": FloatFormat(15, 63, 16383, stores_leading_bit=True),
    "f128": FloatFormat(15, 112, 16383),
    "f8E5M2": FloatFormat(5, 2, 15),
    "f8E4M3": FloatFormat(4, 3, 7),
    "f8E3M4": FloatFormat(3, 4, 3),
    "f8E4M3FN": FloatFormat(4, 3, 7, "nan"),
    "f8E5M2FNUZ": FloatFormat(5, 2, 16, "nan_at_minus_zero"),
    "f8E4M3FNUZ": FloatFormat(4, 3, 8, "nan_at_minus_zero"),
    "f8E4M3B11FNUZ": FloatFormat(4, 3, 11, "nan_at_minus_zero"),
    "f8E8M0FNU": FloatFormat(8, 0, 127, "nan", is_signed=False),
    "f6E2M3FN": FloatFormat(2, 3, 1, "none"),
    "f6E3M2FN": FloatFormat(3, 2, 3, "none"),
    "f4E2M1FN": FloatFormat(2, 1, 1, "none"),
}
