"""Writes StableHLO modules of many ops, and their inputs."""

import jax
import numpy as np

from xla import type_of


def dynamic_type_of(array):
    return type_of(np.empty((), array.dtype)).replace("<", "<" + "?x" * array.ndim, 1)


def module(types, ops):
    """A @main with arguments %x0, %x1 and so on. Each op is its text and the types of its results; all are returned."""
    lines = [f"%r{i}:{len(results)} = {text}" for i, (text, *results) in enumerate(ops)]
    values = ", ".join(f"%r{i}#{j}" for i, op in enumerate(ops) for j in range(len(op) - 1))
    results = ", ".join(type for _, *results in ops for type in results)
    parameters = ", ".join(f"%x{i}: {type}" for i, type in enumerate(types))
    return "\n".join([f"func.func @main({parameters}) -> ({results}) {{", *lines, f"return {values} : {results}", "}"])


def exported(function, *arrays):
    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*arrays).as_text()


def normal(seed, shape, dtype):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)
