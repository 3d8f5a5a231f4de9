"""Each set of vector patterns removes what its name says, and keeps every result."""

import re

from lowerdeck.dialects.transform.base import PatternSetOp
from lowerdeck.syntax.registry import OPS
from passes.linalg.rewrites import Case, combine, generic, linalg, scheduled
from support import assert_round_trips, needs

START = "%zero = arith.constant 0 : index\n%one = arith.constant 1 : index\n%pad = arith.constant 9.0 : f32\n"


def applying(*sets):
    return f"patterns {{{'; '.join(f'vector.{each}' for each in sets)}}}"


def on_vector(shape, body, result, *sets):
    """`body` makes %w from %v."""

    def transfer(sizes):
        return f"[{', '.join(['%zero'] * len(sizes.split('x')))}]"

    text = f"""{START}%v = vector.transfer_read %a{transfer(shape)}, %pad : $a, vector<{shape}xf32>
      {body.replace("$v", f"vector<{shape}xf32>").replace("$w", f"vector<{result}xf32>")}
      vector.transfer_write %w, %b{transfer(result)} : vector<{result}xf32>, $b"""
    return Case(text, f"m{shape}xf32", f"m{result}xf32", steps=[applying(*sets)])


def check(cases):
    """Each case comes with a regular expression that must not match afterwards, and one that must."""
    texts, _ = scheduled([case for case, _, _ in cases])
    for text, (_, gone, made) in zip(texts, cases, strict=True):
        assert not re.search(gone, text) and re.search(made, text), text


def test_contractions():
    def product(head, shapes, sizes, *sets):
        steps = [f"vectorize %op vector_sizes {sizes}", applying("reduction_to_contract"), *map(applying, sets)]
        return linalg(head, *shapes.split(), steps=steps)

    def by(strategy):
        return f'lower_contraction lowering_strategy = "{strategy}"'

    matmul = ("matmul", "2?x3?xf32 3?x3xf32 2?x3xf32", [3, 4, 3])
    batched = ("batch_matvec", "2x2x3xi8 2x3xi8 2x2xi32", [2, 2, 3])
    maximum = [
        "vectorize %op vector_sizes [4, 2]",
        applying('lower_multi_reduction lowering_strategy = "innerreduction"'),
    ]
    check(
        [
            (product(*matmul), "transpose|broadcast|multi_red", "vector.mask .* vector.contract"),
            (product(*matmul, by("outerproduct")), "contract", "vector.outerproduct"),
            (
                product(*matmul, by("outerproduct"), "lower_outerproduct", "lower_masks"),
                "outerproduct|mask .*x.xi1",
                "fma",
            ),
            (product(*matmul, by("dot")), "contract", "vector.reduction"),
            (product(*matmul, by("parallelarith")), "contract", "vector.fma"),
            (product(*batched, "fold_arith_extension"), "extsi", "contract"),
            (product(*batched, "fold_arith_extension", "lower_contraction"), "contract", "outerproduct"),
            (product("dot", "3xf32 3xf32 f32", [4], "lower_contraction"), "contract", "vector.reduction"),
            (
                product("matmul", "1x2?xf32 2?x3xf32 1x3xf32", [1, 3, 3], "cast_away_vector_leading_one_dim"),
                "into vector<1x",
                "contract",
            ),
            (
                generic("Ij", "I, j|j", combine("maxsi", "i32"), "3x2xi32", "2xi32", steps=maximum),
                "multi_red",
                "vector.reduction",
            ),
        ]
    )


def test_transfers():
    def copy(source, read, dest, write, vector, *sets):
        body = f"""{START}%mask = vector.constant_mask [2] : vector<4xi1>
          %v = vector.transfer_read %a{read} : $a, vector<{vector}xf32>
          vector.transfer_write %v, %b{write} : vector<{vector}xf32>, $b"""
        return Case(body, f"m{source}xf32", f"m{dest}xf32", steps=[applying(*sets)])

    def along(rank, results):
        return f"{{permutation_map = affine_map<({', '.join('ijk'[:rank])}) -> ({results})>}}"

    permuted = (
        "3x3?",
        f"[%one, %zero], %pad {along(2, 'j, 0, i')}",
        "4x2x3",
        f"[%zero, %zero, %one] {along(3, 'k, j, i')}",
        "2x2x3",
    )
    inside = ("6", "[%one], %pad, %mask {in_bounds = [true]}", "4", "[%zero] {in_bounds = [true]}", "4")
    outside = ("3?", "[%one], %pad", "6?", "[%one], %mask", "4")
    units = (
        "1x3x1",
        "[%zero, %one, %zero], %pad {in_bounds = [true, false, true]}",
        "1x4x1",
        "[%zero, %zero, %zero] {in_bounds = [true, true, true]}",
        "1x4x1",
    )
    check(
        [
            (copy(*permuted, "transfer_permutation_patterns"), "permutation_map", "vector.transpose"),
            (copy(*permuted, "transfer_to_scf", "lower_transfer"), r"transfer_.*vector<\dx\d", "scf.if"),
            (copy(*inside, "lower_transfer"), "transfer_", "(?s)maskedload.*vector.store"),
            (copy(*outside, "materialize_masks", "lower_transfer"), "transfer_", "maskedstore"),
            (copy(*outside, "split_transfer_full_partial"), "linalg", "(?s)scf.if.*in_bounds"),
            (copy(*units, "rank_reducing_subview_patterns"), "transfer_.*x1x", "subview"),
            (copy(*units, "drop_inner_most_unit_dims_from_xfer_ops"), "transfer_.*x1xf32", "transfer_.*1x4xf32"),
            (copy(*units, "cast_away_vector_leading_one_dim"), "transfer_.*vector<1x", "vector<4x1xf32>"),
        ]
    )


def test_rearrangements():
    transpose = "%w = vector.transpose %v, [1, 2, 0] : $v to $w"
    scan = """%start = vector.broadcast %pad : f32 to vector<2xf32>
      %w, %last = vector.scan <add>, %v, %start {inclusive = false, reduction_dim = 1} : $v, vector<2xf32>"""
    spread = "%u = vector.broadcast %v : $v to $w\n%w = arith.mulf %u, %u : $w"
    gather = """%at = arith.constant dense<[[2, 0], [1, 1]]> : vector<2x2xindex>
      %mask = vector.constant_mask [2, 1] : vector<2x2xi1>
      %w = vector.gather %a[%zero, %zero][%at], %mask, %v : $a, vector<2x2xindex>, vector<2x2xi1>, $v into $w"""
    elements = "%e:4 = vector.to_elements %v : $v\n%w = vector.from_elements %e#3, %e#0, %e#0, %e#2 : $w"
    check(
        [
            (on_vector("2x3x2", transpose, "3x2x2", "lower_transpose"), "transpose", "vector.insert"),
            (
                on_vector("2x3x2", transpose, "3x2x2", "lower_transpose lowering_strategy = shuffle_1d"),
                "transpose",
                "shuffle",
            ),
            (on_vector("2x1x3", transpose, "1x3x2", "drop_unit_dims_with_shape_cast"), "transpose.*1x", "transpose"),
            (on_vector("2x1", spread, "2x2x3", "lower_broadcast"), r"broadcast.*to vector<\dx\d", "broadcast"),
            (on_vector("3", spread, "2x3", "sink_ops"), "mulf.*2x3", "mulf"),
            (on_vector("3", spread, "1x3", "cast_away_vector_leading_one_dim"), "mulf.*1x3", "mulf"),
            (
                on_vector("2x6", "%w = vector.shape_cast %v : $v to $w", "3x4", "lower_shape_cast"),
                "shape_cast",
                "strided",
            ),
            (on_vector("2x3", scan, "2x3", "lower_scan"), "vector.scan", "addf"),
            (on_vector("2x2", gather, "2x2", "lower_gather"), "gather.*into vector<2x2", "gather"),
            (
                on_vector(
                    "2x2",
                    "%w = vector.interleave %v, %v : $v -> $w",
                    "2x4",
                    "lower_interleave",
                    "interleave_to_shuffle",
                ),
                "interleave",
                "shuffle",
            ),
            (
                on_vector("2x2", elements, "2x2", "unroll_from_elements", "unroll_to_elements"),
                "elements.*2x2",
                "from_elements",
            ),
        ]
    )


def test_vectorizing_a_whole_function():
    body = """%zero = arith.constant 0.0 : f32
      %x = tensor.extract_slice %a[1, 0] [2, 3] [1, 1] : $a to tensor<2x3xf32>
      %y = tensor.extract_slice %b[1, 1] [2, 2] [1, 1] : $b to tensor<2x2xf32>
      %zeros = linalg.fill ins(%zero : f32) outs(%y : tensor<2x2xf32>) -> tensor<2x2xf32>
      %z = linalg.matmul ins(%x, %c : tensor<2x3xf32>, $c) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
      %r = tensor.insert_slice %z into %b[1, 1] [2, 2] [1, 1] : tensor<2x2xf32> into $b"""
    steps = ["%new = vectorize_children_and_apply_patterns %f"]
    cases = [
        Case(body, "3x3xf32", "3x4xf32", "3x2xf32", result="$b", steps=steps),
        Case("memref.copy %a, %b : $a to $b", "m2x3xf32", "m2x3xf32", steps=steps),
        linalg("matmul", *["32x32xf32"] * 3, steps=steps),
    ]
    (folded, copied, large), response = scheduled(cases)
    assert re.findall(r" (?:vector|tensor|linalg)\.(\w+)", folded) == [
        *["transfer_read"] * 2,
        "contract",
        "transfer_write",
    ]
    assert "memref.copy" not in copied and "linalg.matmul" in large
    assert ["tile it first" in each.message for each in response.diagnostics] == [True]


@needs("mlir-opt-22")
def test_the_steps_round_trip():
    def handles(count):
        return f"({', '.join(['!transform.any_op'] * count)})"

    sets = [name for name, op in OPS.items() if issubclass(op, PatternSetOp)]
    assert_round_trips(f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @steps(%a: !transform.any_op {{transform.consumed}},
          %n: !transform.param<i64> {{transform.readonly}}) {{
        transform.apply_patterns to %a {{
          {" ".join(sets)}
          transform.apply_patterns.vector.lower_transpose avx2_lowering_strategy = true lowering_strategy = "shuffle_1d"
          transform.apply_patterns.vector.split_transfer_full_partial split_transfer_strategy = "vector-transfer"
          transform.apply_patterns.vector.transfer_to_scf max_transfer_rank = 2 full_unroll = true
        }} : !transform.any_op
        %b:3 = transform.structured.pad %a pad_to_multiple_of [%n] use_prescribed_tensor_shapes
          {{padding_dimensions = [0]}} : (!transform.any_op, !transform.param<i64>) -> {handles(3)}
        %c = transform.structured.pack %b#0 packed_sizes = [2, 0] : {handles(1)} -> {handles(1)}
        %d:3 = transform.structured.pack_transpose %b#1 with_compute_op(%c) inner_perm = [1, 0]
          : {handles(2)} -> {handles(3)}
        %e = transform.structured.promote %d#0 {{use_full_tile_buffers = [true]}} : {handles(1)} -> !transform.any_op
        transform.structured.vectorize %e vector_sizes [%n, [4]] : !transform.any_op, !transform.param<i64>
        transform.structured.vectorize %d#1 : !transform.any_op
        transform.yield
    }} }}""")
