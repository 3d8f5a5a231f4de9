"""JAX functions under `auto` against XLA. Names on the command line choose some of them."""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.harness import print_table, serving
from benchmarks.tensors import chosen, copy_gb_per_s, iree_seconds, loaded, race
from lowerdeck_api import Client


def normalized(x):
    deviations = x - jnp.mean(x, axis=-1, keepdims=True)
    return deviations * lax.rsqrt(jnp.mean(jnp.square(deviations), axis=-1, keepdims=True) + 1e-5)


def attend(queries, keys, values):
    scores = jnp.einsum("hqd,hkd->hqk", queries, keys) / queries.shape[-1] ** 0.5
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), values)


def descend(hidden, output, inputs, labels):
    def cross_entropy(weights):
        logits = jnp.maximum(inputs @ weights[0] / 28, 0) @ weights[1] / 22
        return -jnp.mean(labels * jax.nn.log_softmax(logits))

    return jax.tree.map(lambda w, slope: w - slope / 10, (hidden, output), jax.grad(cross_entropy)((hidden, output)))


def diffuse(plate):
    inside = slice(1, -1)

    def smooth(plate, _):
        around = plate[:-2, inside] + plate[2:, inside] + plate[inside, :-2] + plate[inside, 2:]
        return plate.at[inside, inside].set(around / 4), None

    return lax.scan(smooth, plate, length=50)[0]


def attract(places):
    offsets = places[jnp.newaxis] - places[:, jnp.newaxis]
    nearness = lax.rsqrt(jnp.sum(offsets * offsets, axis=-1, keepdims=True) + 0.1)
    return jnp.sum(offsets * nearness**3, axis=1)


def remember(weights, inputs):
    scaled = weights / 16
    return lax.scan(lambda state, x: (jnp.tanh(state @ scaled + x), None), inputs[0], inputs)[0]


def convolution(layout, stride=1, groups=1):
    numbers = (layout, "HWIO" if layout == "NHWC" else "OIHW", layout)
    settings = {"dimension_numbers": numbers, "feature_group_count": groups}
    return lambda x, w: jnp.maximum(lax.conv_general_dilated(x, w, (stride, stride), "SAME", **settings), 0)


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def in_type(dtype, sums):
    return lambda a, b: lax.dot((8 * a).astype(dtype), (8 * b).astype(dtype), preferred_element_type=sums)


# Each function, and the shapes of its f32 arguments.
PROGRAMS = {
    "matmul": (jnp.dot, [(1024, 1024)] * 2),
    "matmul_odd": (jnp.inner, [(333, 781), (517, 781)]),
    "convolution": (convolution("NCHW"), [(4, 64, 56, 56), (64, 64, 3, 3)]),
    "attention": (attend, [(8, 512, 64)] * 3),
    "softmax": (jax.nn.softmax, [(2048, 1000)]),
    "norm_gelu": (lambda x, gain, bias: jax.nn.gelu(normalized(x) * gain + bias), [(2048, 768), (768,), (768,)]),
    "training_step": (descend, [(784, 512), (512, 10), (256, 784), (256, 10)]),
    "heat": (diffuse, [(512, 512)]),
    "forces": (attract, [(1500, 3)]),
    "recurrence": (remember, [(128, 128), (500, 128)]),
}
VARIANTS = {
    "convolution_nhwc": (convolution("NHWC"), [(4, 56, 56, 64), (3, 3, 64, 64)]),
    "convolution_strided": (convolution("NHWC", stride=2), [(2, 224, 224, 3), (7, 7, 3, 64)]),
    "convolution_depthwise": (convolution("NCHW", groups=128), [(4, 128, 56, 56), (128, 1, 3, 3)]),
    "max_pooling": (pool, [(4, 112, 112, 64)]),
    "sum_of_columns": (lambda x: x.sum(0), [(2048, 2048)]),
    "sum_of_all": (jnp.sum, [(2048, 2048)]),
    "matrix_vector": (jnp.dot, [(2048, 2048), (2048,)]),
    "few_rows": (jnp.dot, [(8, 2048), (2048, 2048)]),
    "few_columns": (jnp.dot, [(4096, 1024), (1024, 4)]),
    "shallow": (jnp.dot, [(2048, 8), (8, 2048)]),
    "small_batched": (jnp.matmul, [(4096, 8, 8)] * 2),
    "matmul_i8": (in_type(jnp.int8, jnp.int32), [(512, 512)] * 2),
    "matmul_bf16": (in_type(jnp.bfloat16, jnp.float32), [(512, 512)] * 2),
}
MEMORY_BOUND = ("softmax", "norm_gelu", "sum_of_columns", "sum_of_all", "matrix_vector")


def measure(deck, name, function, shapes):
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, np.float32) for shape in shapes]
    lowered, placed = jax.jit(function).lower(*args), jax.device_put(args)
    compiled, (program, load_s) = lowered.compile(), loaded(deck, lowered.as_text())
    ours, peer = race(program, args, lambda: jax.tree.leaves(jax.block_until_ready(compiled(*placed))))
    moved = sum(each.nbytes for each in [*args, *jax.tree.leaves(compiled(*placed))])
    share = f"{moved / ours / 1e6 / copy_gb_per_s(moved):.0%}" if name in MEMORY_BOUND else ""
    return name, ours, peer, peer / ours, share, load_s, iree_seconds(lowered.as_text())


def main():
    header = ("Program", "Lowerdeck, ms", "XLA, ms", "Times as fast", "Of a copy's rate", "Load, s", "iree-compile, s")
    with serving() as server, Client(server.url) as deck:
        for table in filter(None, map(chosen, (PROGRAMS, VARIANTS))):
            rows = [measure(deck, name, *row) for name, row in table.items()]
            mean = statistics.geometric_mean(row[3] for row in rows)
            print_table(header, [*rows, ("Geometric mean", "", "", mean, "", "", "")])


if __name__ == "__main__":
    main()
