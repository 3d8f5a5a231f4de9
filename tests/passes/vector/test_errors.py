"""Invalid ops, what is not supported, and the limits."""

import re

import pytest

from support import fails

MATMUL = (
    "{indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, "
    'affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}'
)
ARGUMENTS = {
    "i": "index",
    "x": "f32",
    "v": "vector<4xf32>",
    "w": "vector<2x4xf32>",
    "b": "vector<4xi1>",
    "m": "memref<8x8xf32>",
    "odd": "memref<2x3xf32>",
    "columns": "memref<8xf32, strided<[2]>>",
    "tensor": "tensor<8xf32>",
    "scalable": "vector<[4]xf32>",
    "large": "vector<256x256xf32>",
    "tall": "vector<5000x2xf32>",
}


def refusal(op, pipeline="auto"):
    used = dict.fromkeys(name for name in re.findall(r"%(\w+)", op) if name in ARGUMENTS)
    arguments = ", ".join(f"%{name}: {ARGUMENTS[name]}" for name in used)
    declaration = "func.func private @use(memref<2xvector<3xf32>>)"
    error = fails(f"{declaration}\nfunc.func @f({arguments}) {{\n{op}\nreturn\n}}", pipeline)
    assert error.line == 3
    return error


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("vector.broadcast %v : vector<4xf32> to vector<2x8xf32>", "cannot stretch"),
        ("vector.extract %w[2] : vector<4xf32> from vector<2x4xf32>", "position 2 in a dimension of size 2"),
        ("vector.insert %x, %w[0] : f32 into vector<2x4xf32>", "a part of type vector<4xf32>"),
        ("vector.from_elements %x, %x : vector<4xf32>", "has 2 elements"),
        ("vector.shuffle %v, %v [8] : vector<4xf32>, vector<4xf32>", "only 8 to pick from"),
        ("vector.shape_cast %v : vector<4xf32> to vector<2x3xf32>", "number of elements"),
        ("vector.bitcast %w : vector<2x4xf32> to vector<4x2xi32>", "cannot read"),
        ("vector.transpose %w, [0, 0] : vector<2x4xf32> to vector<2x2xf32>", "each dimension"),
        (
            "vector.extract_strided_slice %v {offsets = [3], sizes = [2], strides = [1]}"
            " : vector<4xf32> to vector<2xf32>",
            "size 2 at offset 3",
        ),
        ("vector.reduction <xor>, %v : vector<4xf32> into f32", "cannot combine f32 with <xor>"),
        ("vector.multi_reduction <add>, %w, %x [1, 1] : vector<2x4xf32> to f32", "distinct dimensions"),
        (f"vector.contract {MATMUL} %w, %w, %w : vector<2x4xf32>, vector<2x4xf32> into vector<2x4xf32>", "two sizes"),
        ("vector.constant_mask [5] : vector<4xi1>", "bound 5"),
        ("vector.load %columns[%i] : memref<8xf32, strided<[2]>>, vector<4xf32>", "last stride of 1"),
        ("vector.load %m[%i] : memref<8x8xf32>, vector<4xf32>", "one index for each dimension"),
        (
            "vector.transfer_write %v, %m[%i, %i] {permutation_map = affine_map<(i, j) -> (0)>}"
            " : vector<4xf32>, memref<8x8xf32>",
            "cannot broadcast",
        ),
        (
            "vector.transfer_read %m[%i, %i], %x {permutation_map = affine_map<(i, j) -> (i + j)>}"
            " : memref<8x8xf32>, vector<4xf32>",
            "distinct dimensions or 0",
        ),
        ("vector.mask %b { arith.addf %v, %v : vector<4xf32> } : vector<4xi1> -> vector<4xf32>", "can be masked"),
        (
            "vector.mask %b { vector.transfer_write %w, %m[%i, %i] : vector<2x4xf32>, memref<8x8xf32> } : vector<4xi1>",
            "a mask of type vector<2x4xi1>",
        ),
    ],
)
def test_an_invalid_op_is_refused_with_the_reason(op, reason):
    error = refusal(op, "")
    assert (error.code, reason in error.message) == ("invalid_op", True), error.message


@pytest.mark.parametrize(
    ("op", "advice"),
    [
        ("vector.reduction <add>, %scalable : vector<[4]xf32> into f32", "fixed size"),
        ("vector.to_elements %scalable : vector<[4]xf32>", "fixed size"),
        ("vector.outerproduct %v, %scalable : vector<4xf32>, vector<[4]xf32>", "fixed size"),
        ("vector.vscale", "fixed size"),
        ("vector.transfer_read %m[%i, %i], %x : memref<8x8xf32>, vector<4xi32>", "vector.bitcast"),
        (
            "%cast = vector.type_cast %odd : memref<2x3xf32> to memref<2xvector<3xf32>>\n"
            "func.call @use(%cast) : (memref<2xvector<3xf32>>) -> ()",
            "vector.load",
        ),
    ],
)
def test_what_is_not_supported_comes_with_advice(op, advice):
    assert advice in refusal(op).hint


@pytest.mark.parametrize(
    "pipeline", ["auto", "lower-vector-multi-reduction,convert-vector-to-scf,convert-vector-to-llvm"]
)
@pytest.mark.parametrize(
    "op",
    [
        "vector.broadcast %x : f32 to vector<1000000000000xf32>",
        "vector.step : vector<1000000000000xindex>",
        "vector.create_mask %i, %i : vector<1000000x1000000xi1>",
        "vector.transfer_read %m[%i, %i], %x : memref<8x8xf32>, vector<1000000000x4xf32>",
        "vector.extract %tall[%i, 0] : f32 from vector<5000x2xf32>",
        "vector.multi_reduction <add>, %tall, %x [0, 1] : vector<5000x2xf32> to f32",
        f"vector.contract {MATMUL} %large, %large, %large"
        " : vector<256x256xf32>, vector<256x256xf32> into vector<256x256xf32>",
    ],
)
def test_a_vector_too_large_to_unroll_is_refused(op, pipeline):
    assert "past the fixed limit of" in refusal(op, pipeline).message
