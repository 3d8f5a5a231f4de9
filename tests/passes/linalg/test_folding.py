"""The sets of patterns that merge neighbouring ops keep the results, and apply where they should."""

from passes.linalg.rewrites import Case, scheduled


def check(patterns, expected):
    """Each row has a body, its operands, its result's type, and the ops that are left, in order."""
    cases = [
        Case(body, *operands.split(), result=f"tensor<{result}>", steps=[f"patterns {{{patterns}}}"])
        for body, operands, result, _ in expected
    ]
    for text, (body, *_, left) in zip(scheduled(cases)[0], expected, strict=True):
        names = (word.split(".")[1] for word in text.split() if word.startswith(("tensor.", "linalg.")))
        assert [name for name in names if name not in ("empty()", "yield", "cast")] == left.split(), body


def test_an_addend_becomes_the_start_of_a_sum():
    def body(start):
        return f"""%z = arith.constant {start} : f32
          %f = linalg.fill ins(%z : f32) outs(%b : $b) -> $b
          %p = linalg.matmul ins(%a, %a : $a, $a) outs(%f : $b) -> $b
          %q = linalg.negf ins(%b : $b) outs(%b : $b) -> $b
          %r = linalg.add ins(%q, %p : $b, $b) outs(%b : $b) -> $b"""

    types = "3x3xf32 3x3xf32", "3x3xf32"
    check(
        "linalg.fold_add_into_dest", [(body(0.0), *types, "negf matmul"), (body(1.0), *types, "fill matmul negf add")]
    )


def test_relayouts_absorb_pads_slices_and_transpositions():
    layout = "outer_dims_perm = [1, 2, 0] inner_dims_pos = [2, 0] inner_tiles = [3, 2]"
    plain, packed = "4x5x9xf32", "5x3x2x3x2xf32"

    def padded(low, high):
        return f"""%v = arith.constant 7.0 : f32
          %p = tensor.pad %a low[0, 0, {low}] high[1, 0, {high}] {{
          ^bb0(%i: index, %j: index, %k: index):
            tensor.yield %v : f32
          }} : $a to tensor<{plain}>
          %r = linalg.pack %p {layout} into %b : tensor<{plain}> -> $b"""

    def sliced(size):
        return f"""%u = linalg.unpack %a {layout} into %b : $a -> $b
          %r = tensor.extract_slice %u[0, 0, 0] [3, 5, {size}] [1, 1, 1] : $b to tensor<3x5x{size}xf32>"""

    def after(op, order):
        return f"""%t = linalg.transpose ins(%a : $a) outs(%b : $b) permutation = {order}
          %r = linalg.{op} %t {layout} into %c : $b -> $c"""

    def before(op, order):
        return f"""%t = linalg.{op} %a {layout} into %b : $a -> $b
          %r = linalg.transpose ins(%t : $b) outs(%c : $c) permutation = {order}"""

    check(
        "tensor.fold_into_pack_and_unpack",
        [
            (padded(0, 2), f"3x5x7xf32 {packed}", packed, "pack"),
            (padded(1, 1), f"3x5x7xf32 {packed}", packed, "pad pack"),
            (padded(0, 3), f"3x5x6xf32 {packed}", packed, "pad pack"),
            (sliced(7), f"{packed} {plain}", "3x5x7xf32", "unpack"),
            (sliced(6), f"{packed} {plain}", "3x5x6xf32", "unpack extract_slice"),
            (after("pack", [1, 2, 0]), f"9x4x5xf32 {plain} {packed}", packed, "pack"),
            (after("unpack", [1, 2, 0, 4, 3]), f"2x5x3x2x3xf32 {packed} {plain}", plain, "unpack"),
            (before("unpack", [1, 2, 0]), f"{packed} {plain} 5x9x4xf32", "5x9x4xf32", "unpack"),
            (before("pack", [1, 2, 0, 4, 3]), f"{plain} {packed} 3x2x5x2x3xf32", "3x2x5x2x3xf32", "pack"),
            (before("pack", [0, 3, 2, 1, 4]), f"{plain} {packed} {packed}", packed, "pack transpose"),
        ],
    )


def test_slices_move_ahead_of_reshapes():
    def sliced(reshape, type, offsets, sizes):
        result = f"{'x'.join(map(str, sizes))}xf32"
        body = f"""%zero = arith.constant 0 : index
          %n = tensor.dim %b, %zero : $b
          %x = tensor.{reshape} tensor<{type}xf32>
          %r = tensor.extract_slice %x[{offsets}] {sizes} {[1] * len(sizes)} : tensor<{type}xf32> to tensor<{result}>"""
        return body, f"{'24x2' if 'expand' in reshape else '2x3x4x2'}xf32 1?xf32", result

    expand = "expand_shape %a [[0, 1, 2], [3]] output_shape [2, 3, 4, 2] : $a into", "2x3x4x2"
    collapse = "collapse_shape %a [[0, 1, 2], [3]] : $a into", "24x2"
    check(
        "tensor.bubble_up_extract_slice",
        [
            (*sliced(*expand, "%n, 1, 0, 1", [1, 2, 4, 1]), "dim extract_slice expand_shape"),
            (*sliced(*expand, "1, 1, 0, 1", [1, 2, 3, 1]), "expand_shape extract_slice"),
            (*sliced(*collapse, "16, %n", [8, 1]), "dim extract_slice collapse_shape"),
            (*sliced(*collapse, "%n, 0", [1, 2]), "dim extract_slice collapse_shape"),
            (*sliced(*collapse, "8, 0", [8, 2]), "collapse_shape extract_slice"),
        ],
    )


def test_rank_expansions_around_slices_are_dropped():
    def widened(source, size=1):
        return f"tensor.insert_slice {source} into %b[0, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<{size}x4xf32>"

    def narrowed(size):
        return f"%x = {widened('%a', size)}\n%r = tensor.extract_slice %x[0, 1] [1, 2] [1, 2] : $b to tensor<2xf32>"

    row = f"%x = tensor.extract_slice %a[2, 1] [1, 4] [1, 1] : $a to tensor<4xf32>\n%r = {widened('%x')}"
    column = row.replace("[2, 1] [1, 4]", "[1, 2] [4, 1]")
    check(
        "tensor.drop_redundant_insert_slice_rank_expansion",
        [
            (narrowed(1), "4xf32 1x4xf32", "2xf32", "extract_slice"),
            (narrowed(2), "4xf32 2x4xf32", "2xf32", "insert_slice extract_slice"),
            (row, "5x5xf32 1x4xf32", "1x4xf32", "extract_slice"),
            (column, "5x5xf32 1x4xf32", "1x4xf32", "extract_slice insert_slice"),
        ],
    )
