"""The fragments here are spelled out from the figures of the PTX manual, apart from the rule that the product uses."""

import numpy as np
import pytest

from passes.gpu.launching import line_of
from passes.gpu.lowering import NVVM, SHARED
from passes.gpu.matrices import error_of, memref, numbers, program, results

# For a lane's group g and its place t in the group: the row and the column of element i.
A = {
    "f16": lambda g, t, i: (g + 8 * (i in (2, 3, 6, 7)), t * 2 + (i & 1) + 8 * (i >= 4)),
    "f32": lambda g, t, i: (g + 8 * (i in (1, 3)), t + 4 * (i >= 2)),
    "f64": lambda g, t, i: (g, t),
    "i8": lambda g, t, i: (g + 8 * (4 <= i < 8 or i >= 12), t * 4 + (i & 3) + 16 * (i >= 8)),
    "i4": lambda g, t, i: (g + 8 * (8 <= i < 16 or i >= 24), t * 8 + (i & 7) + 32 * (i >= 16)),
}
B = {
    "f16": lambda g, t, i: (t * 2 + (i & 1) + 8 * (i >= 2), g),
    "f32": lambda g, t, i: (t + 4 * i, g),
    "f64": lambda g, t, i: (t, g),
    "i8": lambda g, t, i: (t * 4 + (i & 3) + 16 * (i >= 4), g),
    "i4": lambda g, t, i: (t * 8 + (i & 7) + 32 * (i >= 8), g),
}
RUNS = {"f16": 2, "f32": 1, "f64": 1, "i8": 4, "i4": 8}
PRODUCTS = [
    *(((16, 8, k), *types) for k in (8, 16) for types in [("f16", "f16"), ("f16", "f32"), ("bf16", "f32")]),
    *(((16, 8, 4), "f32", "f32"), ((16, 8, 8), "f32", "f32"), ((8, 8, 4), "f64", "f64")),
    *((shape, "i8", "i32") for shape in [(8, 8, 16), (16, 8, 16), (16, 8, 32)]),
    *((shape, "i4", "i32") for shape in [(8, 8, 32), (16, 8, 32), (16, 8, 64)]),
]


def accumulator(g, t, i):
    return g + 8 * (i >= 2), t * 2 + (i & 1)


def dealt(matrix, place):
    return np.array([[matrix[place(*divmod(lane, 4), i)] for i in range(matrix.size // 32)] for lane in range(32)])


def test_every_product():
    body, buffers, arrays, expected = [], {}, [], []
    for n, (shape, element, sums) in enumerate(PRODUCTS):
        kind, types = element.lstrip("b"), []
        a, b, c = (numbers(3 * n + i, shape[x], shape[y]) for i, (x, y) in enumerate([(0, 2), (2, 1), (0, 1)]))
        if sums == "i32":
            c[0] = 2**31 - 2
        parts = [(dealt(a, A[kind]), element, RUNS[kind]), (dealt(b, B[kind]), element, RUNS[kind])]
        for role, (array, scalar, run) in zip("abc", [*parts, (dealt(c, accumulator), sums, 2)], strict=True):
            name, stored, count = f"{role}_{n}", scalar.replace("i4", "i8"), array.shape[1]
            flat, buffers[name] = f"vector<{count}x{stored}>", memref(array, stored)
            arrays.append(array)
            types.append(f"vector<{count // run}x{run}x{scalar}>")
            body.append(f"%l{name} = vector.load %{name}[%t, %c0] : {buffers[name]}, {flat}")
            if scalar == "i4":
                body.append(f"%n{name} = arith.trunci %l{name} : {flat} to {flat.replace('i8', 'i4')}")
            source = f"%n{name} : {flat.replace('i8', 'i4')}" if scalar == "i4" else f"%l{name} : {flat}"
            body.append(f"%v{name} = vector.shape_cast {source} to {types[-1]}")
        body.append(f"""%d{n} = nvgpu.mma.sync (%va_{n}, %vb_{n}, %vc_{n})
          {{mmaShape = {list(shape)}{", tf32Enabled" * (element == "f32")}}} : ({", ".join(types)}) -> {types[2]}
          %f{n} = vector.shape_cast %d{n} : {types[2]} to {flat}
          vector.store %f{n}, %{name}[%t, %c0] : {buffers[name]}, {flat}""")
        expected.append(dealt(np.minimum(a @ b + c, 2**31 - 1), accumulator))
    found, ptx = results(program("\n".join(body), buffers), arrays)
    assert ptx.count("mma.sync.aligned") == len(PRODUCTS)
    for product, array, due in zip(PRODUCTS, found[2::3], expected, strict=True):
        np.testing.assert_array_equal(array, due, str(product))


def staged(column="%half"):
    """Copies a 13 by 16 matrix into a tile of 16 by 16, and multiplies the tile by its own first 8 columns."""
    tile, token = f"memref<16x16xf16, {SHARED}>", "!nvgpu.device.async.token"
    body = f"""
    %row = arith.remui %t, %c16 : index
    %half = affine.apply affine_map<()[t] -> (t floordiv 16 * 8)>()[%t]
    %c13 = arith.constant 13 : index
    %inside = arith.cmpi ult, %row, %c13 : index
    %count = arith.select %inside, %c8, %c0 : index
    %none = "nvgpu.device_async_create_group"() : () -> {token}
    %group = scf.for %i = %c0 to %gx step %c1 iter_args(%last = %none) -> {token} {{
      %copy = nvgpu.device_async_copy %X[%row, %half], %tile[%row, %half], 8, %count {{bypassL1}}
        : memref<13x16xf16> to {tile}
      %next = nvgpu.device_async_create_group %copy
      scf.yield %next : {token}
    }}
    nvgpu.device_async_wait %group
    gpu.barrier
    %a = nvgpu.ldmatrix %tile[%row, {column}] {{numTiles = 4 : i32, transpose = false}} // here
      : {tile} -> vector<4x2xf16>
    %bt = nvgpu.ldmatrix %tile[%t, %c0] {{numTiles = 2 : i32, transpose = true}} : {tile} -> vector<2x2xf16>
    %zero = arith.constant dense<0.0> : vector<2x2xf32>
    %d = nvgpu.mma.sync (%a, %bt, %zero) {{mmaShape = [16, 8, 16]}}
      : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
    %flat = vector.shape_cast %d : vector<2x2xf32> to vector<4xf32>
    vector.store %flat, %D[%t, %c0] : memref<32x4xf32>, vector<4xf32>"""
    ir = program(body, {"X": "memref<13x16xf16>", "D": "memref<32x4xf32>"}, clauses=f"workgroup(%tile : {tile})")
    return ir, [numbers(0, 13, 16), np.zeros((32, 4))]


@pytest.mark.parametrize(
    "options",
    [{}, {"checks": True}, {"pipeline": f"convert-nvgpu-to-nvvm,lower-affine,{NVVM}"}],
    ids=["auto", "checks", "alone"],
)
def test_asynchronous_copies_feed_ldmatrix(options):
    ir, arrays = staged()
    found, ptx = results(ir, arrays, **options)
    tile = np.pad(arrays[0], [(0, 3), (0, 0)])
    np.testing.assert_array_equal(found[1], dealt(tile @ tile[:, :8], accumulator))
    assert all(word in ptx for word in ("cp.async.cg.shared.global", "cp.async.wait_group", "ldmatrix.sync"))


@pytest.mark.parametrize(("column", "checks", "code"), [("%c4", False, "segfault"), ("%c16", True, "out_of_bounds")])
def test_a_bad_row_names_its_line(column, checks, code):
    ir, arrays = staged(column=column)
    error = error_of(ir, arrays, checks=checks)
    assert (error.code, error.line) == (code, line_of(ir))
