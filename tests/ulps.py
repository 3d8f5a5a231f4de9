"""Measures math functions against references in a wider type, in units in the last place."""

import mpmath as mp
import numpy as np
from scipy import special

_IN_NUMPY = (
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "log", "log2", "log10", "log1p", "asinh", "acosh", "atanh"),
    *("asin", "acos", "atan", "sin", "cos", "tan", "cbrt"),
)
UNARY = {name: getattr(np, name) for name in _IN_NUMPY} | {"erf": special.erf, "erfc": special.erfc}
BINARY = {"atan2": np.atan2, "powf": np.power}
ONLY_IN_F32 = ("sin", "cos", "tan", "cbrt", "powf")


def reference(name, *operands):
    """In f64 for a narrower type. For f64 it is in long double, which SciPy lacks."""
    is_double = operands[0].dtype == np.float64
    with np.errstate(all="ignore"):
        if is_double and name in ("erf", "erfc"):
            return np.array([_precisely(name, x) for x in operands[0].tolist()], np.longdouble)
        return (UNARY | BINARY)[name](*(each.astype(np.longdouble if is_double else np.float64) for each in operands))


def _precisely(name, x):
    if not 0 < abs(x) < 28:
        return UNARY[name](x)
    with mp.workdps(25):
        return np.longdouble(str(getattr(mp, name)(x)))


def errors(got, exact):
    """Infinite where a NaN, an infinity or the sign is wrong."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        # An overflow counts as the first power of two that the type lacks.
        top = np.ldexp(exact.dtype.type(1), info.maxexp)
        due = np.clip(exact, -top, top)
        binade = np.clip(np.frexp(due)[1], info.minexp + 1, info.maxexp)
        found = np.ldexp(np.abs(np.clip(got, -top, top) - due), info.nmant + 1 - binade)
    is_exact = np.isinf(exact) | (exact == 0)
    found[(np.signbit(got) != np.signbit(exact)) | (is_exact & (got != exact)) | np.isnan(found)] = np.inf
    found[np.isnan(exact) & np.isnan(got)] = 0
    return found


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [np.log(info.max), np.log(info.max) + np.log(2), np.log(info.smallest_subnormal), info.maxexp]
    ends = [0, info.smallest_subnormal, info.smallest_normal, info.eps, info.max, np.inf, np.nan]
    values = np.array([*ends, *edges, 0.5, 1, 2, 3, np.sqrt(0.5), np.pi, np.pi / 2], dtype)
    with np.errstate(all="ignore"):
        values = np.concatenate([values, np.nextafter(values, dtype(0)), np.nextafter(values, dtype(np.inf))])
    return np.concatenate([values, -values])


def sample(dtype, count, rng):
    """The special values, and then a quarter each of any bits, moderate sizes, small numbers and numbers near 1."""
    part, limit = count // 4, np.log(np.finfo(dtype).max) * 1.2
    parts = [
        special_values(dtype),
        np.frombuffer(rng.bytes(part * np.dtype(dtype).itemsize), dtype),
        rng.uniform(-1, 1, part) * limit ** rng.uniform(0, 1, part),
        rng.uniform(-2, 2, part),
        1 + rng.normal(size=part) * 2 ** -rng.uniform(1, 20, part),
    ]
    return np.concatenate([each.astype(dtype) for each in parts])[:count]
