"""Seeded random JAX functions. Each step takes an earlier array, and draws its parameters from that array's shape."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MAX_ELEMENTS = 400


class Steps:
    """Each public method is a differentiable function of an array of rank 1 or more."""

    def __init__(self, seed):
        self._chance = np.random.default_rng(seed)

    def _between(self, low, high):
        return int(self._chance.integers(low, high + 1))

    def _pick(self, *choices):
        return choices[self._between(0, len(choices) - 1)]

    def _axis(self, x):
        return self._between(0, x.ndim - 1)

    def _noise(self, *shape):
        return self._chance.standard_normal(shape, np.float32)

    def _untied(self, x):
        """Values that are equal but for rounding could be ordered either way."""
        return x + self._noise(*x.shape)

    def _like(self, x, *shape):
        """An array of any shape that depends on `x`, so that both operands of an op have a gradient."""
        return jnp.resize(x, shape) * self._noise(*shape)

    def elementwise(self, x):
        functions = (jnp.sin, jnp.arctan, jax.nn.gelu, jax.nn.softplus, jax.nn.sigmoid, lax.erf, jnp.square)
        return self._pick(*functions)(x) + self._pick(jax.nn.relu, jnp.abs, jnp.floor, jax.nn.elu)(self._untied(x))

    def broadcast(self, x):
        other = self._like(x, *(self._pick(1, size, size) for size in x.shape))
        return self._pick(jnp.add, jnp.multiply, jnp.maximum, jnp.logaddexp)(self._untied(x), other)

    def reshape(self, x):
        first = self._pick(*(n for n in range(1, x.size + 1) if x.size % n == 0))
        return x.transpose(self._chance.permutation(x.ndim)).reshape(self._pick((first, -1), (first, 1, -1), (-1,)))

    def slice(self, x):
        return x[tuple(slice(self._between(0, size - 1), None, self._pick(1, 1, 2, -1, -2)) for size in x.shape)]

    def pad(self, x):
        amounts = [(self._between(-(size > 1), 2), self._between(0, 1), self._between(0, 1)) for size in x.shape]
        return lax.pad(x, x.mean(), amounts)

    def concatenate(self, x):
        axis = self._axis(x)
        return jnp.concatenate([jnp.roll(x, self._between(1, 3), axis), -x], axis)

    def reduce(self, x):
        function = self._pick(jnp.sum, jnp.max, jnp.min, jnp.var, jax.nn.logsumexp)
        return function(self._untied(x), self._axis(x), keepdims=x.ndim == 1 or self._pick(False, True))

    def along_axis(self, x):
        function = self._pick(jnp.cumsum, lax.cummax, jnp.sort, jax.nn.softmax)
        return function(self._untied(x), axis=self._axis(x))

    def top_k(self, x):
        return lax.top_k(self._untied(x), self._between(1, x.shape[-1]))[0]

    def dot(self, x):
        contracted, *others = map(int, self._chance.permutation(x.ndim))
        batch = others[: self._between(0, 1)]
        other = self._like(x, x.shape[contracted], self._between(1, 5), *(x.shape[i] for i in batch))
        return lax.dot_general(x, other, (([contracted], [0]), (batch, [2] * len(batch))))

    def convolve(self, x):
        groups = self._between(1, 2)
        image, kernel = self._like(x, 2, 2 * groups, 5, 4), self._like(x, 2 * groups, 2, self._between(1, 3), 2)
        strides, gaps, dilations = ([self._between(1, 2) for _ in range(2)] for _ in range(3))
        # More padding would give the gradient a convolution with negative padding, which XLA gets wrong.
        padding = [[min(self._between(0, most), taps - 1) for most in (2, 1)] for taps in kernel.shape[2:]]
        return lax.conv_general_dilated(image, kernel, strides, padding, gaps, dilations, feature_group_count=groups)

    def pool(self, x):
        window, strides = ([self._between(1, min(size, 3)) for size in x.shape] for _ in range(2))
        start, function = self._pick((0.0, lax.add), (-math.inf, lax.max))
        return lax.reduce_window(self._untied(x), start, function, window, strides, self._pick("SAME", "VALID"))

    def gather(self, x):
        axis = self._axis(x)
        if self._pick(False, True):
            return jnp.take_along_axis(x, jnp.argmax(self._untied(x), axis, keepdims=True), axis)
        return jnp.take(x, self._chance.integers(-2, x.shape[axis] + 2, 4), axis, mode="clip")

    def scatter(self, x):
        rows = self._chance.integers(-1, len(x) + 1, 3)
        return getattr(x.at[rows], self._pick("add", "max"))(self._like(x, 3, *x.shape[1:]), mode="drop")

    def dynamic_slice(self, x):
        sizes, start = [self._between(1, size) for size in x.shape], jnp.argmax(self._untied(x)) % 5
        part = lax.dynamic_slice(x, [start] * x.ndim, sizes)
        # Not `x` itself: XLA updates it in place, and reads elements of `part` that it has already overwritten.
        return lax.dynamic_update_slice(jnp.cos(x), 2 * part, [4 - start] * x.ndim)

    def scan(self, x):
        def step(carried, row):
            return (carried[1], jnp.tanh(carried[0] + row)), carried[0] * row

        (first, second), rows = lax.scan(step, (x[0], x[-1]), x, reverse=self._pick(False, True))
        return rows + first - second

    def cond(self, x):
        return lax.cond(self._untied(x).sum() > 0, lambda y: y, lambda y: y * jnp.flip(y), x)


NAMES = [name for name in vars(Steps) if not name.startswith("_")]


def jax_program(seed, length=5):
    """A function that gives its last array, a loss on all its arrays, and that loss's gradient; and its argument."""
    chance = np.random.default_rng(seed)
    argument = chance.standard_normal(chance.integers(1, 7, chance.integers(1, 4)), np.float32)
    plan = [(chance.choice(NAMES), max(i - chance.choice([0, 0, 1, 2]), 0)) for i in range(length)]

    def loss(x):
        steps, arrays = Steps([seed, 1]), [x]
        for name, source in plan:
            made = getattr(steps, name)(arrays[source])
            made = made if made.size <= MAX_ELEMENTS else made.ravel()[:MAX_ELEMENTS]
            arrays.append(jnp.arcsinh(made) if name in ("dot", "convolve") else made)  # values stay small
        return sum(jnp.sin(each).mean() for each in arrays), arrays[-1]

    return jax.value_and_grad(loss, has_aux=True), argument
