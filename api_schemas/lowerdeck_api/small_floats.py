"""The values of the floats of 8 bits or fewer, which NumPy has no dtypes for. Each is exactly a float32."""

import math
import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

# By their names in the package ml_dtypes, which JAX uses.
SMALL_FLOATS = {
    f"float{name[1]}_{name[2:].lower()}": name
    for name in (
        *("f8E5M2", "f8E4M3", "f8E3M4", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E8M0FNU"),
        *("f6E2M3FN", "f6E3M2FN", "f4E2M1FN"),
    )
}


@cache
def values_of(name: str) -> NDArray[np.float32]:
    """The number that each bit pattern stands for. The name gives the fields' widths, and what is not finite."""
    width, exponent_bits, fraction_bits, *given_bias = map(int, re.findall(r"\d+", name))
    exponents, fractions = np.divmod(np.arange(1 << (exponent_bits + fraction_bits)), 1 << fraction_bits)
    bias = given_bias[0] if given_bias else (1 << (exponent_bits - 1)) - 1 + name.endswith("FNUZ")
    is_subnormal = (exponents == 0) & (fraction_bits > 0)
    sizes = np.ldexp(~is_subnormal + fractions / (1 << fraction_bits), exponents + is_subnormal - bias)
    if "FN" not in name:
        sizes[-(1 << fraction_bits) :] = math.nan
        sizes[-(1 << fraction_bits)] = math.inf
    elif width == 8 and not name.endswith("FNUZ"):
        sizes[-1] = math.nan
    values = np.concatenate([sizes, -sizes])[: 1 << width].astype(np.float32)
    if name.endswith("FNUZ"):
        values[len(sizes)] = math.nan
    return values
