import numpy as np
import pytest

from passes.gpu.launching import line_of
from passes.gpu.lowering import SHARED
from passes.gpu.matrices import error_of, memref, numbers, program, results
from support import respond

WIDE = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
PRODUCTS = [
    *((shape, *types) for shape in WIDE for types in [("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("si8", "i32")]),
    *(((16, 16, 16), "ui8", "i32"), ((16, 16, 8), "f32", "f32"), ((8, 8, 4), "f64", "f64")),
]
ACC = '!gpu.mma_matrix<16x16xf32, "COp">'
SQUARE = "memref<16x16xf32>"


def test_every_product_with_and_without_transposes():
    body, buffers, arrays, expected = [], {}, [], {}
    for i, ((m, n, k), element, accumulator) in enumerate(PRODUCTS):
        tiles = []
        for bit, (role, shape, type) in enumerate(
            [("A", (m, k), element), ("B", (k, n), element), ("C", (m, n), accumulator)]
        ):
            array = numbers(3 * i + bit, 34, 48, low=0 if element == "ui8" else -4)
            flipped = (i + i // 4) >> bit & 1
            window = array[2:, 16:].T if flipped else array[2:, 16:]
            buffers[f"{role}{i}"] = memref(array, type.lstrip("su"))
            arrays.append(array)
            matrix = f'!gpu.mma_matrix<{shape[0]}x{shape[1]}x{type}, "{role}Op">'
            place = f"%{role}{i}[%c2, %c16] {{leadDimension = 48 : index{', transpose' * flipped}}}"
            body.append(f"%m{role}{i} = gpu.subgroup_mma_load_matrix {place} : {buffers[f'{role}{i}']} -> {matrix}")
            tiles.append((window[: shape[0], : shape[1]], matrix))
        (a, a_type), (b, b_type), (c, c_type) = tiles
        body.append(f"%d{i} = gpu.subgroup_mma_compute %mA{i}, %mB{i}, %mC{i} : {a_type}, {b_type} -> {c_type}")
        body.append(f"gpu.subgroup_mma_store_matrix %d{i}, {place} : {c_type}, {buffers[f'C{i}']}")
        c += a @ b
        expected[3 * i + 2] = array.copy()
        c -= a @ b
    found, ptx = results(program("\n".join(body), buffers), arrays)
    assert ptx.count("wmma.mma.sync") == len(PRODUCTS)
    for position, array in expected.items():
        np.testing.assert_array_equal(found[position], array, str(PRODUCTS[position // 3]))


def tiled(barrier="gpu.barrier"):
    """Two warps each make 16 rows of a product, from tiles that they stage in workgroup memory."""
    a, b = (f'!gpu.mma_matrix<16x16xf16, "{role}Op">' for role in "AB")
    tile = f"memref<16x16xf16, {SHARED}>"
    body = f"""
    %zero = arith.constant 0.0 : f32
    %start = gpu.subgroup_mma_constant_matrix %zero : {ACC}
    %warp = gpu.subgroup_id : index
    %row = arith.muli %warp, %c16 : index
    %sum = scf.for %k = %c0 to %c32 step %c16 iter_args(%acc = %start) -> {ACC} {{
      %c256 = arith.constant 256 : index
      scf.for %e = %t to %c256 step %n {{
        %i = arith.divui %e, %c16 : index
        %j = arith.remui %e, %c16 : index
        %ki = arith.addi %k, %i : index
        %x = memref.load %B[%ki, %j] : memref<32x16xf16>
        memref.store %x, %tile[%i, %j] : {tile}
      }}
      {barrier}
      %a = gpu.subgroup_mma_load_matrix %A[%row, %k] {{leadDimension = 32 : index}} : memref<32x32xf16> -> {a}
      %bt = gpu.subgroup_mma_load_matrix %tile[%c0, %c0] {{leadDimension = 16 : index}} : {tile} -> {b} // here
      %next = gpu.subgroup_mma_compute %a, %bt, %acc : {a}, {b} -> {ACC}
      gpu.barrier
      scf.yield %next : {ACC}
    }}
    gpu.subgroup_mma_store_matrix %sum, %C[%row, %c0] {{leadDimension = 16 : index}} : {ACC}, memref<32x16xf32>"""
    buffers = {"A": "memref<32x32xf16>", "B": "memref<32x16xf16>", "C": "memref<32x16xf32>"}
    arrays = [numbers(0, 32, 32), numbers(1, 32, 16), numbers(2, 32, 16)]
    return program(body, buffers, 64, f"workgroup(%tile : {tile})"), arrays


def test_a_tiled_product_passes_the_checks():
    ir, arrays = tiled()
    np.testing.assert_array_equal(results(ir, arrays, checks=True)[0][2], arrays[0] @ arrays[1])


def test_the_checks_find_a_missing_barrier():
    ir, arrays = tiled(barrier="")
    error = error_of(ir, arrays, checks=True)
    assert error.code == "data_race"
    assert line_of(ir) in [note.line for note in error.notes]


def test_elementwise_ops_and_a_lanes_own_elements():
    half = ACC.replace("f32", "f16")
    kinds = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "maxf": np.maximum, "minf": np.minimum}
    lead, out = "{leadDimension = 16 : index}", "memref<8x16x16xf32>"
    body = f"""
    %x = gpu.subgroup_mma_load_matrix %X[%c0, %c0] {lead} : {SQUARE} -> {ACC}
    %h = gpu.subgroup_mma_load_matrix %Y[%c0, %c0] {lead} : memref<16x16xf16> -> {half}
    %y = gpu.subgroup_mma_elementwise extf %h : ({half}) -> {ACC}
    %r5 = gpu.subgroup_mma_elementwise negatef %y : ({ACC}) -> {ACC}
    %r6 = scf.for %i = %c0 to %c8 step %c1 iter_args(%m = %y) -> {ACC} {{
      %e = gpu.subgroup_mma_extract_thread_local %x[%i] : {ACC} -> f32
      %size = math.absf %e : f32
      %next = gpu.subgroup_mma_insert_thread_local %size, %m[%i] : f32, {ACC} -> {ACC}
      scf.yield %next : {ACC}
    }}
    %two = arith.constant 2.0 : f32
    %twos = gpu.subgroup_mma_constant_matrix %two : {ACC}
    %r7 = gpu.subgroup_mma_elementwise divf %x, %twos : ({ACC}, {ACC}) -> {ACC}"""
    for i, kind in enumerate(kinds):
        body += f"\n%r{i} = gpu.subgroup_mma_elementwise {kind} %x, %y : ({ACC}, {ACC}) -> {ACC}"
    for i in range(8):
        body += f"\n%at{i} = arith.constant {i} : index"
        body += f"\ngpu.subgroup_mma_store_matrix %r{i}, %R[%at{i}, %c0, %c0] {lead} : {ACC}, {out}"
    x, y = numbers(0, 16, 16), numbers(1, 16, 16)
    ir = program(body, {"X": SQUARE, "Y": "memref<16x16xf16>", "R": out})
    found = results(ir, [x, y, np.zeros((8, 16, 16))])[0][2]
    np.testing.assert_array_equal(found, [*(each(x, y) for each in kinds.values()), -y, abs(x), x / 2])


def copy(lead=16, row=0, type=ACC, threads=32):
    place = f"%X[%c{row}, %c0] {{leadDimension = {lead} : index}}"
    body = f"""%m = gpu.subgroup_mma_load_matrix {place} : {SQUARE} -> {type} // here
    gpu.subgroup_mma_store_matrix %m, %X[%c0, %c0] {{leadDimension = 16 : index}} : {type}, {SQUARE}"""
    return program(body, {"X": SQUARE}, threads)


@pytest.mark.parametrize(
    ("ir", "checks", "code", "words"),
    [
        (copy(threads=16), False, "barrier_divergence", "and 16 do"),
        (copy(lead=15), False, "segfault", "multiple of 16"),
        (copy(row=1), True, "out_of_bounds", ""),
        (copy(type=ACC.replace("16x16", "4x4")), False, "unsupported_type", "tensor cores"),
    ],
    ids=["half a warp", "misaligned", "overrun", "shape"],
)
def test_mistakes_name_their_line(ir, checks, code, words):
    error = error_of(ir, [numbers(0, 16, 16)], checks=checks)
    assert (error.code, error.line) == (code, line_of(ir))
    assert words in error.message


@pytest.mark.parametrize(("chip", "words"), [("sm_60", "needs sm_70"), ("gfx90a", "NVIDIA")])
def test_a_chip_with_no_tensor_cores_is_refused(chip, words):
    error = respond(copy(), target={"gpu_arch": chip}, emit=["device_code"]).diagnostics[0]
    assert error.code == "unsupported"
    assert words in error.message
