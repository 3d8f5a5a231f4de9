"""Prints the largest error of each of CHLO's special functions, in units in the last place, against mpmath.

Run it from the repository's root: PYTHONPATH=tests python scripts/special_function_errors.py
"""

import mpmath as mp
import numpy as np

from hlo_modules import module
from xla import ours, type_of

mp.mp.dps = 100
rng = np.random.default_rng(0)
N = 150
TRIGONOMETRIC = ("asin", "acos", "atan", "asinh", "acosh", "atanh", "sinh", "cosh", "tan")


def spread(low, high):
    return 10 ** rng.uniform(low, high, N)


def real_cases(dtype):
    """Each is an op, its reference and its operands."""
    digits, decades = np.finfo(dtype).precision, np.log10(np.finfo(dtype).max) - 4
    zeros = [1 + spread(-7, -1), 1.4616321449 + spread(-7, -1), 2 - spread(-7, -1)]
    positive = np.concatenate([rng.uniform(0, 3, N), rng.uniform(0, 25, N), spread(-decades, decades), *zeros])
    unit = np.concatenate([rng.uniform(-1, 1, N), 1 - spread(-digits, -1), spread(-decades, 0)])
    moderate, s, q = rng.uniform(-6, 9, 2 * N), 1 + spread(-5, 1.4), spread(-1, 4)
    domains = {"asin": unit, "acos": unit, "atanh": unit, "atan": positive, "asinh": positive, "acosh": 1 + positive}
    return [
        *((name, getattr(mp, name), domains.get(name, moderate)) for name in (*TRIGONOMETRIC, "erf", "erfc")),
        ("erf_inv", mp.erfinv, unit),
        ("lgamma", mp.loggamma, positive),
        ("digamma", mp.digamma, positive),
        ("bessel_i1e", lambda x: mp.besseli(1, x) * mp.exp(-x), positive),
        ("zeta", mp.zeta, s, q),
        ("polygamma", lambda n, x: mp.polygamma(int(n), x), rng.integers(1, 11, N), q),
    ]


def complex_cases(dtype):
    real, imag = (np.concatenate([rng.normal(0, 2, N), spread(-20, 20) * rng.choice([-1, 1], N)]) for _ in range(2))
    z = np.concatenate([real + 1j * imag, 1 + spread(-12, 0) + 1j * spread(-12, 0)])
    return [(name, getattr(mp, name), z if name.startswith("a") else z[abs(z) < 80]) for name in TRIGONOMETRIC]


def largest_error(dtype, name, reference, *operands):
    operands = [each.astype(dtype) for each in operands]
    types, values = list(map(type_of, operands)), ", ".join(f"%x{i}" for i in range(len(operands)))
    (results,) = ours(
        module(types, [(f"chlo.{name} {values} : {', '.join(types)} -> {types[0]}", types[0])]), *operands
    )
    exact = [reference(*(mp.mpmathify(each.item()) for each in point)) for point in zip(*operands, strict=True)]
    units = np.spacing(np.array([abs(each) for each in exact], np.finfo(dtype).dtype))
    return max(abs(got.item() - due) / unit.item() for got, due, unit in zip(results, exact, units, strict=True))


if __name__ == "__main__":
    for dtype, cases in (("f4", real_cases), ("f8", real_cases), ("c8", complex_cases), ("c16", complex_cases)):
        for case in cases(dtype):
            print(f"{np.dtype(dtype).name:11}{case[0]:11}{float(largest_error(dtype, *case)):5.1f}")
