import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from lowerdeck.codegen.targets import machine_for
from lowerdeck.passes.kernels import processors
from lowerdeck_api import Target
from support import lower, run_arrays

RNG = np.random.default_rng(0)
NEEDS = {"x86-64": "sse2", "sandybridge": "avx", "x86-64-v3": "avx2", "x86-64-v4": "avx512f"}
HOST_CPUS = [cpu for cpu, feature in NEEDS.items() if llvm.get_host_cpu_features().get(feature)]


def integers(*shape, dtype=np.float32):
    return RNG.integers(-4, 5, shape).astype(dtype)


def matmul(m, n, k, element="f32", maps="", kind="tensor"):
    a, b, c = (f"{kind}<{rows}x{columns}x{element}>" for rows, columns in ((m, k), (k, n), (m, n)))
    if maps:
        a, b = f"{kind}<{k}x{m}x{element}>", f"{kind}<{n}x{k}x{element}>"
    product = f"linalg.matmul {maps} ins(%a, %b : {a}, {b}) outs(%c : {c})"
    if kind == "memref":
        return f"func.func @main(%a: {a}, %b: {b}, %c: {c}) {{\n  {product}\n  return\n}}"
    return f"func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{\n  %r = {product} -> {c}\n  return %r : {c}\n}}"


def remarks(ir, kind, **fields):
    return [each for each in lower(ir, emit=["remarks"], **fields).remarks if each.kind == kind]


@pytest.mark.parametrize("cpu", HOST_CPUS)
def test_several_blocks_with_edges_on_each_processor(cpu):
    a, b, c = integers(251, 1100), integers(1100, 301), integers(251, 301)
    (result,) = run_arrays(matmul(251, 301, 1100), a, b, c, cpu=cpu)
    assert np.array_equal(result, a @ b + c)


def test_both_matrices_transposed():
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("k, m", "n, k", "m, n"))
    a, b, c = integers(301, 77, dtype=float), integers(150, 301, dtype=float), integers(77, 150, dtype=float)
    (result,) = run_arrays(matmul(77, 150, 301, "f64", f"indexing_maps = [{maps}]"), a, b, c)
    assert np.array_equal(result, a.T @ b.T + c)


def test_dynamic_sizes_and_empty_ones():
    shapes = [(37, 290, 600), (1, 1, 1), (5, 3, 0), (0, 4, 4), (4, 0, 4)]
    types = ", ".join(["tensor<?x?xf32>"] * 3)
    parameters = ", ".join(f"%{name}{i}: tensor<?x?xf32>" for i in range(len(shapes)) for name in "abc")
    calls = "".join(f"%r{i} = call @one(%a{i}, %b{i}, %c{i}) : ({types}) -> tensor<?x?xf32>\n" for i in range(5))
    results = ", ".join(["tensor<?x?xf32>"] * len(shapes))
    main = f"func.func @main({parameters}) -> ({results}) {{\n{calls} return %r0, %r1, %r2, %r3, %r4 : {results}\n}}"
    operands = [(integers(m, k), integers(k, n), integers(m, n)) for m, n, k in shapes]
    ir = matmul("?", "?", "?").replace("@main", "private @one") + main
    for result, (a, b, c) in zip(run_arrays(ir, *(x for each in operands for x in each)), operands, strict=True):
        assert np.array_equal(result, a @ b + c)


def test_a_constant_is_packed_once_and_its_original_dropped():
    a, b = integers(20, 700), integers(700, 150)
    ir = matmul(20, 150, 700).replace("%b: tensor<700x150xf32>, ", "")
    ir = ir.replace("  %r =", f'  %b = arith.constant dense<"0x{b.tobytes().hex()}"> : tensor<700x150xf32>\n  %r =')
    (result,) = run_arrays(ir, a, np.zeros((20, 150), np.float32))
    assert np.array_equal(result, a @ b)
    assert re.findall(r"llvm.mlir.global .*?@(\w+)", lower(ir, emit=["mlir"]).mlir) == ["__packed"]


def test_buffers_get_the_bits_of_plain_loops():
    operands = [RNG.standard_normal(shape).tolist() for shape in ((13, 600), (600, 21), (13, 21))]
    ir = matmul(13, 21, 600, kind="memref")
    tiled, plain = (lower(ir, emit=["remarks"], execute={"args": operands}, target={"opt_level": o}) for o in (2, 0))
    assert tiled.execution.args[2] == plain.execution.args[2]
    assert [[each.line for each in one.remarks if each.kind == "tiled"] for one in (tiled, plain)] == [[2], []]


def test_an_output_that_overlaps_an_input_gets_plain_loops():
    square = "memref<32x32xi32>"
    main = f"""func.func @main(%a: {square}, %b: {square}) {{
      call @product(%a, %b, %a) : ({square}, {square}, {square}) -> ()
      return
    }}"""
    ir = matmul(32, 32, 32, "i32", kind="memref").replace("@main", "@product") + main
    operands = [integers(32, 32, dtype=int).tolist() for _ in range(2)]
    tiled, plain = (lower(ir, execute={"args": operands}, target={"opt_level": o}).execution for o in (2, 0))
    assert tiled.args[0] == plain.args[0]


def test_a_deep_product_is_split():
    a, b, c = integers(8, 9001), integers(9001, 16), integers(8, 16)
    (result,) = run_arrays(matmul(8, 16, 9001), a, b, c)
    assert np.array_equal(result, a @ b + c)
    assert "16 times" in remarks(matmul(8, 16, 9001), "tiled")[0].message
    assert "times" not in remarks(matmul(8, 16, 9001), "tiled", target={"math": "strict"})[0].message


@pytest.mark.parametrize(
    ("target", "instruction", "count"),
    [
        ({"triple": "aarch64"}, r"fmla\s+v\d+\.4s", 24),
        ({"triple": "x86_64", "cpu": "x86-64-v4"}, r"vfmadd\d+ps\s.*zmm", 24),
        ({"triple": "x86_64", "cpu": "x86-64-v3"}, r"vfmadd\d+ps\s.*ymm", 12),
    ],
)
def test_the_tile_is_in_registers(target, instruction, count):
    assembly = lower(matmul(96, 128, 128), emit=["assembly"], target=target).assembly
    loop = max(re.split(r"(?m)^\.LBB\w+:", assembly), key=lambda block: len(re.findall(instruction, block)))
    loop = loop[: re.search(r"\b(jne|b\.ne|jl|b\.lt|cbnz)\b", loop).start()]
    assert len(re.findall(instruction, loop)) == 4 * count  # it is unrolled
    assert not re.search(r"[xyz]mm.*\(%rsp\)|q\d+, \[sp", loop)


def test_features_override_the_processor():
    def processor(**target):
        return processors.processor_of(machine_for(Target(triple="x86_64", **target)))

    assert processor(cpu="znver4") is processors.AVX512
    assert processor(cpu="znver4", features="-avx512f") is processors.AVX2
    assert processor(cpu="haswell", features="-fma") is processors.AVX
    assert processor(cpu="x86-64", features="+avx512f") is processors.AVX512


@pytest.mark.parametrize(
    ("element", "dtype", "depth"), [("i8", np.int8, 2100), ("i8", np.int8, 65), ("i16", np.int16, 70)]
)
def test_narrow_integers_wrap_as_in_plain_loops(element, dtype, depth):
    limits = np.iinfo(dtype)
    a, b = (RNG.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in ((13, depth), (depth, 40)))
    a[0], b[:, 0] = limits.min, limits.min
    ir = matmul(13, 40, depth, element).replace(f"13x40x{element}", "13x40xi32")
    (result,) = run_arrays(ir, a, b, np.zeros((13, 40), np.int32))
    assert np.array_equal(result, a.astype(np.int32) @ b.astype(np.int32))
    assembly = lower(ir, emit=["assembly"], target={"triple": "x86_64", "cpu": "x86-64-v3"}).assembly
    assert ("vpmaddwd" in assembly) == (depth % 2 == 0)
