"""Padding, packing, promotion and the rewrites of convolutions keep every result, or are refused."""

from passes.linalg.rewrites import Case, combine, generic, linalg, relayout, scheduled

STEPS = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}"
POSITION = """%i = linalg.index 0 : index
  %n = arith.index_cast %i : index to i32
  %v = arith.muli %x, %n : i32
  linalg.yield %v : i32"""
DIVIDE = "%v = arith.divsi %y, %x : i32\nlinalg.yield %v : i32"


def padded(multiples, values="", more=""):
    loops = list(range(len(multiples)))
    given = f"padding_values = [{values}], padding_dimensions = {loops}{more}"
    return [f"%padded, %pads, %copies = pad %op pad_to_multiple_of {multiples} {{{given}}}"]


def packed(sizes):
    return [f"%packed = pack %op packed_sizes = {sizes}"]


FAST_MAXIMUM = "%v = arith.maxnumf %y, %x fastmath<nnan> : f32\nlinalg.yield %v : f32"


def warnings(response):
    return [diagnostic.message for diagnostic in response.diagnostics if diagnostic.code == "transform_declined"]


def test_padding():
    lowest = "0xFF800000 : f32"
    cases = [
        linalg("matmul", "3x5xf32", "5x2xf32", "3x2xf32", steps=padded([4, 4, 4])),
        linalg(
            "matmul", "3?x5?xi8", "5?x2xi8", "3?x2xi32", steps=padded([2, 1, 3], more=', copy_back_op = "linalg.copy"')
        ),
        linalg("conv_2d", "4x6?xf32", "2x3xf32", "3x4?xf32", steps=padded([4, 3], more=', copy_back_op = "none"')),
        linalg("copy", "4xf32", "4xf32", steps=padded([2], more=", nofold_flags = [1, 0]")),
        generic("I", "I|", combine("maximumf", "f32"), "3xf32", "f32", steps=padded([4], f"{lowest}, 0.0 : f32")),
    ]
    texts, response = scheduled(cases)
    assert [text.count("tensor.pad") for text in texts] == [3, 3, 2, 1, 1]
    assert "tensor<4x8xf32>, tensor<8x4xf32>" in texts[0] and not warnings(response)


def test_padding_that_would_change_a_result_is_declined():
    cases = [
        generic("I", "I|", combine("maximumf", "f32"), "3xf32", "f32", steps=padded([4])),
        linalg("dot", "3xf32", "3xf32", "f32", steps=padded([4], "1.0 : f32, 1.0 : f32, 0.0 : f32")),
        linalg("conv_1d", "6xf32", "3xf32", "3xf32", steps=padded([1, 4])),
        generic("i", "i|i", DIVIDE, "3xi32", "3xi32", steps=padded([4])),
        generic("I", "I|", combine("subf", "f32"), "3xf32", "f32", steps=packed([2])),
        generic("I", "I|", FAST_MAXIMUM, "3xf32", "f32", steps=packed([2])),
    ]
    texts, response = scheduled(cases)
    assert not any("tensor.pad" in text or "linalg.pack" in text for text in texts)
    assert len(messages := warnings(response)) == 6 and "0xFF800000" in messages[0] and "could trap" in messages[3]


def test_packing():
    def transposed(finder):
        change = "%new, %x, %y = pack_transpose %some with_compute_op(%packed) outer_perm = [1, 0] inner_perm = [1, 0]"
        return [*packed([2, 3, 4]), f"%some = {finder}", change]

    matmul = ("matmul", "3x5xf32", "5x6xf32", "3x6xf32")
    lower_pack, lower_unpack = ["%x, %y, %z = lower_pack %op"], ["%w, %x, %y, %z = lower_unpack %op"]
    cases = [
        linalg(*matmul, steps=packed([2, 0, 4])),
        linalg(*matmul, steps=transposed("get_producer_of_operand %packed[1]")),
        linalg(*matmul, steps=transposed("get_producer_of_operand %packed[2]")),
        linalg(*matmul, steps=transposed("get_consumers_of_result %packed[0]")),
        generic("iJ", "J, i|i", combine("minsi", "i32"), "5?x3?xi32", "3?xi32", steps=packed([2, 4])),
        generic("ij", "j|i, j", POSITION, "3xi32", "5x3xi32", steps=packed([2, 0])),
        relayout("pack", "7?x3xf32", "2x3?x2x3xf32", match="linalg.pack", steps=lower_pack),
        relayout("unpack", "2x3?x2x3xf32", "7?x3xf32", match="linalg.unpack", steps=lower_unpack),
        linalg(*matmul, steps=[*packed([2, 3, 0]), "patterns {linalg.decompose_pack_unpack; linalg.decompose_pad}"]),
    ]
    texts, response = scheduled(cases)
    assert [text.count("linalg.pack") for text in texts] == [3, 3, 3, 3, 2, 1, 0, 0, 0] and not warnings(response)
    assert "tensor<2x2x4x3xf32>" in texts[1] and "tensor.pad" not in texts[-1]


def test_promotion():
    def tile(options, out="%c"):
        view = "memref<?x?xf32, strided<[6, 1], offset: 7>>"
        body = f"""%zero = arith.constant 0 : index
          %size = memref.dim %d, %zero : $d
          %n = affine.min affine_map<(d0) -> (d0, 4)>(%size)
          %x = memref.subview %a[1, 1] [%n, %n] [1, 1] : $a to {view}
          %y = memref.subview %b[1, 1] [%n, %n] [1, 1] : $b to {view}
          %z = memref.subview {out}[1, 1] [%n, %n] [1, 1] : $c to {view}
          linalg.matmul ins(%x, %y : {view}, {view}) outs(%z : {view})"""
        return Case(body, *["m6x6xf32"] * 3, "m3?xf32", steps=[f"%new = promote %op {{{options}}}"])

    options = ("use_full_tiles_by_default, use_alloca", "operands_to_promote = [1], use_original_subview_size")
    texts, response = scheduled([*map(tile, options), tile("alignment = 32"), tile("", out="%a")])
    assert [text.count("memref.alloc") for text in texts] == [3, 1, 3, 0]
    assert "ins(%alloca, %alloca_" in texts[0] and "may overlap" in warnings(response)[0]


def test_convolutions():
    img2col, decompose = ["%columns, %new = convert_conv2d_to_img2col %op"], ["%new = decompose %op"]
    cases = [
        linalg(f"conv_2d_nhwc_hwcf {STEPS}", "2?x5x5x2xi8", "3x2x2x3xi8", "2?x2x3x3xi32", steps=img2col),
        linalg(f"conv_2d_nchw_fchw {STEPS}", "1x2x5?x5xf32", "3x2x3x2xf32", "1x3x2?x3xf32", steps=img2col),
        linalg(f"conv_2d_nhwc_fhwc {STEPS}", "1x5x5x2xf32", "3x3x2x2xf32", "1x2x3x3xf32", steps=img2col),
        linalg(f"depthwise_conv_2d_nhwc_hwc {STEPS}", "1x5x5x2xf32", "3x2x2xf32", "1x2x3x2xf32", steps=img2col),
        linalg(f"conv_2d_nhwc_hwcf {STEPS}", "2?x2x5x2xf32", "1x2x2x3xf32", "2?x1x3x3xf32", steps=decompose),
        linalg(f"pooling_nchw_max {STEPS}", "m1x2x5x1xf32", "m3x1xf32", "m1x2x2x1xf32", steps=decompose),
        linalg("conv_2d", "1x5xf32", "1x2xf32", "1x4xf32", steps=decompose),
    ]
    texts, _ = scheduled(cases)
    assert [text.count("linalg.generic") for text in texts[:4]] == [2] * 4
    for text, name in zip(texts[4:], ("conv_1d_nwc_wcf", "pooling_ncw_max", "conv_1d"), strict=True):
        assert f"linalg.{name} " in text


def test_tensor_rewrites():
    slices = """%x = tensor.extract_slice %a[1, 1] [3, 3] [1, 2] : $a to tensor<3x3xf32>
      %y = tensor.extract_slice %x[2, 1] [1, 2] [1, 1] : tensor<3x3xf32> to tensor<2xf32>
      %z = tensor.insert_slice %y into %x[0, 0] [2, 1] [2, 1] : tensor<2xf32> into tensor<3x3xf32>
      %r = tensor.insert_slice %z into %a[1, 1] [3, 3] [1, 2] : tensor<3x3xf32> into $a"""
    elements = "%v = arith.constant 2.0 : f32\n%w = arith.constant 3.0 : f32\n%r = tensor.from_elements %v, %w : $a"
    empty = """%e = tensor.empty() : tensor<4x4xf32>
      %x = tensor.extract_slice %e[1, 1] [2, 2] [1, 1] : tensor<4x4xf32> to tensor<2x2xf32>
      %y = tensor.collapse_shape %x [[0, 1]] : tensor<2x2xf32> into $a
      %r = linalg.copy ins(%a : $a) outs(%y : $a) -> $a"""
    destination = ["%new = rewrite_in_destination_passing_style %op"]
    erase = ["patterns {linalg.erase_unnecessary_inputs}"]
    cases = [
        Case(slices, "4x7xf32", result="$a", steps=["patterns {tensor.fold_tensor_subset_ops}"]),
        Case(elements, "2x1xf32", result="$a", match="tensor.from_elements", steps=destination),
        Case(empty, "4xf32", result="$a", steps=["patterns {tensor.fold_tensor_empty}"]),
        generic(
            "iJ", "J|i|i", "%v = arith.addf %z, %z : f32\nlinalg.yield %v : f32", "2xf32", "3xf32", "3xf32", steps=erase
        ),
    ]
    texts, _ = scheduled(cases)
    assert texts[0].count("_slice %") == 2 and texts[1].count("tensor.insert ") == 2 and "slice" not in texts[2]
    assert "ins(%arg0 : tensor<2xf32>)" in texts[3]
