"""What tiling and fusion make, and what they decline. `compared` checks that every result stays."""

from passes.linalg.rewrites import Case, generic, linalg
from passes.schedule.schedules import compared, scheduled
from support import assert_round_trips

MATMUL = "7x5xf32", "5x6xf32", "7x6xf32"
LAYER = """%zero = arith.constant 0.0 : f32
    %filled = linalg.fill ins(%zero : f32) outs(%c : $c) -> $c
    %r = linalg.matmul ins(%a, %b : $a, $b) outs(%filled : $c) -> $c"""
HORNER = "%m = arith.muli %y, %y : i32\n%n = arith.addi %m, %x : i32\nlinalg.yield %n : i32"
SHIFT = """%from = memref.subview %a[0, 1] [4, 4] [1, 1] : $a to memref<4x4xi32, strided<[5, 1], offset: 1>>
    %to = memref.subview %a[1, 0] [4, 4] [1, 1] : $a to memref<4x4xi32, strided<[5, 1], offset: 5>>
    linalg.copy ins(%from : memref<4x4xi32, strided<[5, 1], offset: 1>>)
                outs(%to : memref<4x4xi32, strided<[5, 1], offset: 5>>)"""
RUNNING_SUM = """%sums:2 = linalg.generic {iterator_types = ["reduction"],
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>]}
        ins(%a : $a) outs(%b, %c : $b, $c) {
    ^bb0(%x: i32, %old: i32, %total: i32):
      %next = arith.addi %total, %x : i32
      linalg.yield %next, %next : i32, i32
    } -> ($b, $c)
    %r = linalg.add ins(%sums#0, %a : $a, $a) outs(%b : $b) -> $b"""
SOFTMAX = "%r = linalg.softmax dimension(1) ins(%a : $a) outs(%b : $b) -> $b"
MAPPING = "mapping = [#gpu.block<y>, #gpu.block<x>]"
I64 = "!transform.param<i64>"


def tile(*sizes):
    return f".structured.tile_using_for %op tile_sizes {list(sizes)} :: 1 -> {1 + sum(map(bool, sizes))}"


def winograd(kind, source, dest, *sizes):
    body = f"%r = linalg.winograd_{kind}_transform fmr(F_2_3) ins(%a : $a) outs(%b : $b) -> $b"
    return Case(body, f"{source}xf32", f"{dest}xf32", result="$b", steps=tile(*sizes))


def layer(steps):
    return Case(LAYER, "7?x5xf32", "5x6xf32", "7?x6xf32", result="$c", ops=2, steps=steps)


def fill_into(loop):
    return layer(f"%tile, %loop = {loop}\n.structured.fuse_into_containing_op %p into %loop :: 2 -> 2")


def used_again(consumer):
    """The producer has a user after the loop."""
    body = f"""%e = linalg.mul ins(%a, %a : $a, $a) outs(%b : $b) -> $b
        %s = {consumer}
        %r = linalg.sub ins(%e, %s : $b, $b) outs(%b : $b) -> $b"""
    steps = """%square = .structured.match ops{["linalg.mul"]} in %f :: 1 -> 1
        %user = .structured.match ops{["linalg.add", "linalg.matmul"]} in %f :: 1 -> 1
        %tile, %loop = .structured.tile_using_forall %user tile_sizes [4, 0] :: 1 -> 2
        .structured.fuse_into_containing_op %square into %loop :: 2 -> 2"""
    return Case(body, "6x6xi32", "6x6xi32", result="$b", ops=3, steps=steps)


# Each case, with what its function must then contain.
MADE = [
    (used_again("linalg.add ins(%e, %a : $b, $a) outs(%b : $b) -> $b"), [":2 = scf.forall"]),
    (used_again("linalg.matmul ins(%a, %e : $a, $b) outs(%b : $b) -> $b"), ["scf.forall"]),
    (linalg("matmul", *MATMUL, steps=tile(4, 3)), ["affine.min", "tensor<?x3xf32>", "linalg.matmul"]),
    (linalg("matmul", *(f"m{each}" for each in MATMUL), steps=tile(0, 2, 2)), ["memref.subview"]),
    (
        linalg(
            "matmul",
            *MATMUL,
            steps=f".structured.tile_using_forall %op num_threads [2, 4] ({MAPPING}) :: 1 -> 2",
        ),
        ["in (2, 4)", MAPPING],
    ),
    (
        linalg(
            "matmul",
            *MATMUL,
            steps=f"""%low, %high, %at = .structured.multitile_sizes %op {{dimension = 0, target_size = 3}}
                    : (OP) -> {I64}
                %parts = .structured.split %op after %at {{dimension = 0}} : OP, {I64}
                %sizes = .merge_handles %low, %high : {I64}
                .structured.tile_using_for %parts tile_sizes [%sizes] : (OP, {I64}) -> (OP, OP)""",
        ),
        ["tensor<2x6xf32>", "tensor<3x6xf32>"],
    ),
    (
        Case(
            f"%c0 = arith.constant 0 : index\n%n = tensor.dim %b, %c0 : $b\n{LAYER}",
            *("7x2?xf32", "2?x6xf32", "7x6xf32"),
            result="$c",
            ops=2,
            steps="""%n = .structured.match ops{["tensor.dim"]} in %f :: 1 -> 1
                %tile, %loop = .structured.tile_using_forall %op tile_sizes *(%n) :: 2 -> 2
                .structured.scalarize %tile :: 1 -> 1""",
        ),
        ["scf.forall", "tensor<1x6xf32>"],
    ),
    (Case(SOFTMAX, "5x4xf32", "5x4xf32", result="$b", steps=tile(2)), ["scf.for", "linalg.softmax"]),
    (winograd("filter", "5x3x3x3", "4x4x3x5", 0, 0, 2, 2), ["tensor<?x3x3x?xf32>"]),
    (winograd("input", "2x8x6x3", "4x4x3x2x2x3", 0, 0, 2, 1, 1, 2), ["tensor<1x?x4x?xf32>"]),
    (winograd("output", "4x4x3x2x2x3", "2x6x4x3", 0, 0, 2, 1, 1, 2), ["tensor<1x?x2x?xf32>"]),
    (layer(".structured.fuse %op tile_sizes [2, 4] :: 1 -> 3"), ["= %arg2) ->"]),
    (fill_into(".structured.tile_using_forall %op tile_sizes [2] :: 1 -> 2"), ["= %arg2) ->"]),
    (generic("iJK", "i, J, K|i", HORNER, "2x3x4xi32", "2xi32", steps=tile(1, 1, 3)), ["scf.for"]),
    (Case(SHIFT, "m5x5xi32", steps=tile(2)), ["scf.for"]),
    (
        Case(
            RUNNING_SUM,
            "6xi32",
            "6xi32",
            "i32",
            result="$b",
            ops=2,
            steps=".structured.fuse %op tile_sizes [2] :: 1 -> 2",
        ),
        ["scf.for"],
    ),
]
# Each case, with the reason that its step gives.
DECLINED = [
    (generic("iJK", "i, J, K|i", HORNER, "2x3x4xi32", "2xi32", steps=tile(0, 0, 2)), "their order matters"),
    (Case(SHIFT, "m5x5xi32", steps=tile(2, 2)), "may overlap"),
    (
        Case(SHIFT, "m5x5xi32", steps=".structured.interchange %op iterator_interchange = [1, 0] :: 1 -> 1"),
        "may overlap",
    ),
    (Case(SOFTMAX, "5x4xf32", "5x4xf32", result="$b", steps=tile(0, 2)), "the whole of dimension 1"),
    (
        linalg("matmul", *MATMUL, steps=".structured.tile_using_forall %op num_threads [2, 0, 2] :: 1 -> 2"),
        "loop d2 cannot run in parallel",
    ),
    (fill_into(tile(0, 0, 2)), "exactly once"),
    (
        generic(
            "K", "K|", HORNER, "6xi32", "i32", steps=".structured.split_reduction %op {split_factor = 2} :: 1 -> 4"
        ),
        "not accumulated by one op",
    ),
    (generic("i", "i|5 - i", "linalg.yield %x : i32", "6xi32", "6xi32", steps=tile(4)), "no slice of an output"),
]


def test_what_is_made():
    texts, warnings = compared([case for case, _ in MADE])
    assert warnings == []
    for text, (_, wanted) in zip(texts, MADE, strict=True):
        assert [each for each in wanted if each not in text] == [], text


def test_what_would_change_a_result_is_declined_with_the_reason():
    _, warnings = compared([case for case, _ in DECLINED])
    for warning, (_, reason) in zip(warnings, DECLINED, strict=True):
        assert reason in warning


def test_the_steps_round_trip():
    steps = [case.options["steps"] for case, _ in MADE + DECLINED]
    steps += [
        ".structured.tile_using_for %op tile_sizes [[4], %p] interchange = [1, 0] :: 2 -> 3",
        ".structured.tile_reduction_using_for %op reduction_dims = [1] by tile_sizes = [0, 4] :: 1 -> 4",
        ".structured.tile_reduction_using_forall %op by num_threads = [2] mapping = [#gpu.thread<x>] :: 1 -> 4",
        ".structured.split %op after 3 {dimension = 1} : OP",
    ]
    arguments = ", ".join(f"%{name}: OP {{transform.consumed}}" for name in ("f", "op", "p"))
    sequences = "".join(f".named_sequence @s{n}({arguments}) {{\n{each}\n.yield\n}}\n" for n, each in enumerate(steps))
    assert_round_trips(scheduled("", "", sequences))
