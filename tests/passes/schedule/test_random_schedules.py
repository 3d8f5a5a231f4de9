"""Seeded random ops under random steps, before against after."""

import random

import pytest

from passes.linalg.rewrites import Case, generic
from passes.schedule.schedules import compared
from support import seeds

_COMBINERS = {
    "sum": "%n = arith.addi %z, %t : i32",
    "maximum": "%n = arith.maxsi %t, %z : i32",
    "ordered": "%three = arith.constant 3 : i32\n%m = arith.muli %z, %three : i32\n%n = arith.subi %m, %t : i32",
}


def _subscript(rng, sizes):
    """A subscript, and the extent that it needs."""
    (a, n), (b, m) = (rng.choice(list(sizes.items())) for _ in range(2))
    choices = [(f"{a} * 2 + {b} + 1", 2 * n + m - 1), (f"{a} floordiv 2", (n + 1) // 2), (f"{n - 1} - {a}", n)]
    return rng.choice([(a, n), (a, n), (f"({a} + {b}) mod 3", 3), ("1", 2), *choices])


def _random_op(rng, kind):
    loops = [rng.choice([name, name, name.upper()]) for name in "ijk"[: rng.randint(1, 3)]]
    sizes = {loop: rng.choice([1, 2, 4, 5, 6]) for loop in loops}
    kept = [loop for loop in rng.sample(loops, len(loops)) if loop.islower()]
    groups = [
        [(loop, sizes[loop]) for loop in rng.sample(loops, len(loops))],
        [_subscript(rng, sizes) for _ in range(rng.randint(0, 2))],
        [(loop, sizes[loop]) for loop in kept],
    ]
    dynamic = rng.choice([0, 0.5, 1])
    operands = [kind + "".join(f"{n}{'?' * (rng.random() < dynamic)}x" for _, n in group) + "i32" for group in groups]
    body = f"""%index = linalg.index {rng.randrange(len(loops))} : index
        %at = arith.index_cast %index : index to i32
        %s = arith.muli %x, %y : i32
        %t = arith.addi %s, %at : i32
        {rng.choice(list(_COMBINERS.values()))}
        linalg.yield %n : i32"""
    case = generic(loops, "|".join(", ".join(each for each, _ in group) for group in groups), body, *operands)
    return case, loops, [sizes[loop] for loop in loops]


def _random_step(rng, loops, source, result):
    sizes = [rng.choice([0, 1, 2, 3, 4, 8]) for _ in loops]
    sizes[rng.randrange(len(loops))] = rng.randint(1, 4)
    made, order = sum(map(bool, sizes)), rng.sample(range(len(loops)), len(loops))
    tiled, type = f"{result}, {result}_loops:{made}", f":: 1 -> {made + 1}"
    return rng.choice(
        [
            f"{tiled} = .structured.tile_using_for {source} tile_sizes {sizes} interchange = {order} {type}",
            f"{tiled} = .structured.fuse {source} tile_sizes {sizes} {type}",
            f"{result}, {result}_loop = .structured.tile_using_forall {source} tile_sizes {sizes} :: 1 -> 2",
            f"{result}, {result}_loop = .structured.tile_using_forall {source} num_threads {sizes} :: 1 -> 2",
            f"{result} = .structured.interchange {source} iterator_interchange = {order} :: 1 -> 1",
            f"{result} = .structured.split {source} after {rng.randint(1, 4)} {{dimension = {order[0]}}} : OP",
        ]
    )


def _reduction_step(rng, case, loops, sizes):
    amounts = [rng.randint(1, 4) if loop.isupper() else rng.choice([0, 0, 2]) for loop in loops]
    steps = [
        f".structured.tile_reduction_using_for %op by tile_sizes = {amounts} :: 1 -> 4",
        f".structured.tile_reduction_using_forall %op by num_threads = {amounts} :: 1 -> 4",
        f".structured.tile_reduction_using_forall %op by tile_sizes = {amounts} :: 1 -> 4",
    ]
    first = next(size for loop, size in zip(loops, sizes, strict=True) if loop.isupper())
    if first % 2 == 0 and "?" not in case.operands[0]:
        position = rng.randint(0, sum(map(str.islower, loops)))
        flag = rng.choice(["", ", inner_parallel", ", use_scaling_algorithm", ", use_alloc"])
        steps += [
            f".structured.split_reduction %op {{split_factor = 2, insert_split_dimension = {position}{flag}}} :: 1 -> 4"
        ] * 6
    return rng.choice(steps)


def _random_case(rng):
    kind = rng.choice(["", "", "m"])
    case, loops, sizes = _random_op(rng, kind)
    if not kind and any(map(str.isupper, loops)) and rng.random() < 0.5:
        case.options["steps"] = _reduction_step(rng, case, loops, sizes)
    else:
        case.options["steps"] = f"{_random_step(rng, loops, '%op', '%a')}\n{_random_step(rng, loops, '%a', '%b')}"
    return case


def _chain(rng):
    """pad, pack, unpack and a stencil in a row, fused into the last of them."""
    n, m, tile = rng.randint(3, 9), rng.randint(2, 7), rng.randint(2, 4)
    low, high = rng.randint(0, 3), rng.randint(1, 3)
    rows, mark = n + low + high, rng.choice(["", "?"])
    padded, packed = f"tensor<{rows}x{m}xi32>", f"tensor<{m}x{-(-rows // tile)}x{tile}xi32>"
    layout = f"outer_dims_perm = [1, 0] inner_dims_pos = [0] inner_tiles = [{tile}]"
    body = f"""%zero = arith.constant 0 : i32
        %padded = tensor.pad %a low[{low}, 0] high[{high}, 0] {{
        ^bb0(%i: index, %j: index):
          %v = arith.index_cast %i : index to i32
          tensor.yield %v : i32
        }} : $a to {"tensor<?x" + str(m) + "xi32>" if mark else padded}
        %static = tensor.cast %padded : {"tensor<?x" + str(m) + "xi32>" if mark else padded} to {padded}
        %e = tensor.empty() : {packed}
        %packed = linalg.pack {"%static" if mark else "%padded"} padding_value(%zero : i32) {layout}
            into %e : {padded} -> {packed}
        %plain = linalg.unpack %packed {layout} into %b : {packed} -> $b
        %filled = linalg.fill ins(%zero : i32) outs(%c : $c) -> $c
        %r = linalg.conv_2d ins(%plain, %d : $b, $d) outs(%filled : $c) -> $c"""
    sizes = [rng.randint(1, 4), rng.randint(0, 3), rng.choice([0, 0, 1])]
    made, target = sum(map(bool, sizes)), rng.choice(["%p#0", "%p#1", "%p#2"])
    steps = [
        f".structured.fuse %op tile_sizes {sizes} :: 1 -> {made + 1}",
        f".structured.fuse %op tile_sizes {sizes} {{use_forall}} :: 1 -> 2",
        f".structured.tile_using_forall {target} num_threads {sizes[:2]} :: 1 -> 2",
        f".structured.fuse {target} tile_sizes {sizes[:2]} :: 1 -> {sum(map(bool, sizes[:2])) + 1}",
        f"""%tile, %loops:{made} = .structured.tile_using_for %op tile_sizes {sizes} :: 1 -> {made + 1}
            %producers = .merge_handles %p#1, %p#2, %p#3 : OP
            .structured.fuse_into_containing_op %producers into %loops#0 :: 2 -> 2""",
    ]
    operands = f"{n}{mark}x{m}xi32", f"{rows}x{m}xi32", f"{rows - 1}{mark}x{m - 1}xi32", "2x2xi32"
    return Case(body, *operands, result="$c", ops=5, steps=rng.choice(steps))


@pytest.mark.parametrize("seed", seeds(2))
def test_steps_keep_the_results(seed):
    rng = random.Random(seed)
    texts, _ = compared([*(_random_case(rng) for _ in range(20)), *(_chain(rng) for _ in range(4))])
    assert sum("scf.for" in text for text in texts) > len(texts) // 2
