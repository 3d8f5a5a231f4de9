"""What a kernel computes. Each test also runs on the cuda device where there is a GPU, which keeps the two alike."""

import math
import random
import re
from itertools import product

import numpy as np
import pytest

from lowerdeck.passes.conversion.gpu_to_cpu import conversion, phases
from passes.conversion.gpu_to_cpu import random_kernels
from passes.gpu.launching import execute, launch, program, require, store, zeros
from support import lower, transform

WORKGROUP = "#gpu.address_space<workgroup>"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return require(request.param)


@pytest.fixture
def paths(monkeypatch):
    """For each kernel that is compiled, whether it runs in lockstep."""
    taken = []

    def spy(*arguments):
        step = phases.make_step(*arguments)
        taken.append(step.in_lockstep)
        return step

    monkeypatch.setattr(conversion, "make_step", spy)
    return taken


def test_every_thread_of_a_3d_grid_knows_its_place_also_in_a_callee(device):
    grid, block = (2, 3, 2), (5, 3, 4)
    prelude = """func.func @lane_and_block() -> (index, index, index) attributes {no_inline} {
      %lane = gpu.lane_id
      %z = gpu.block_id z
      %y = gpu.thread_id y
      return %lane, %z, %y : index, index, index
    }"""
    names = ("%tx", "%ty", "%tz", "%bx", "%by", "%bz", "%r#0", "%r#1", "%r#2")
    body = "%r:3 = func.call @lane_and_block() : () -> (index, index, index)\n"
    body += "".join(f"%x{i} = arith.index_cast {name} : index to i32\n" for i, name in enumerate(names))
    expected = [
        (x, y, z, bx, by, bz, (x + 5 * y + 15 * z) % 32, bz, y)
        for bz, by, bx, z, y, x in product(*map(range, (*grid[::-1], *block[::-1])))
    ]
    stores = [store(*(f"%x{i}" for i in range(9)), first=first) for first in (0, 9)]
    kernels = launch(body + stores[0], grid, block), launch(f"{_MEET}\n{body}{stores[1]}", grid, block, name="m")
    ran = execute(program(*kernels, prelude=prelude), zeros(18, grid, block), device)
    assert list(zip(*ran.args[0], strict=True)) == [row * 2 for row in expected]
    assert ran.device == device
    assert ran.kernel_ms > 0


_MEET = "%met, %valid = gpu.shuffle xor %ti, %i0, %i32 : i32"


def _random_program(seed):
    rng = random.Random(seed)
    grid, block = rng.choice([(3, 1, 1), (1, 2, 2)]), rng.choice([(40, 1, 1), (4, 3, 2), (16, 8, 1), (1, 1, 1)])
    kernels = [random_kernels.RandomKernel(rng, grid, block) for _ in range(3)]
    launches = [
        launch(f"{kernel.body}\n{store(kernel.result, first=row)}", grid, block, random_kernels.CLAUSES, f"l{row}_")
        for row, kernel in enumerate(kernels)
    ]
    prelude = random_kernels.PRELUDE * any("@exchange" in text for text in launches)
    return program(*launches, prelude=prelude), [kernel.expected() for kernel in kernels]


@pytest.mark.parametrize("seed", range(3))
def test_thread_loops_and_the_scheduler_agree_with_a_model(seed, paths, monkeypatch):
    ir, expected = _random_program(seed)
    buffer, opt_level = zeros(3, [len(expected[0])]), 2 * (seed == 0)
    assert execute(ir, buffer, opt_level=opt_level).args[0] == expected
    assert paths == [True] * 3

    class NothingProved(phases.Divergence):
        def __init__(self, body, is_source):
            super().__init__(body, is_source)
            self.divergent = set(body.blocks)

    monkeypatch.setattr(phases, "Divergence", NothingProved)
    assert execute(ir, buffer, opt_level=opt_level).args[0] == expected
    assert not all(paths)


def test_random_kernels_on_a_gpu():
    for seed in range(10 * bool(require("cuda"))):
        ir, expected = _random_program(seed)
        assert execute(ir, zeros(3, [len(expected[0])]), "cuda").args[0] == expected


def test_a_value_that_is_computed_again_from_one_that_was_computed_again(device, paths):
    body = f"""
    %last = scf.for %i = %i0 to %i3 step %i1 iter_args(%v = %i1) -> i32 : i32 {{
      %next = arith.addi %v, %i : i32
      scf.yield %next : i32
    }}
    %first_phase = arith.subi %last, %ti : i32
    gpu.barrier
    %second_phase = arith.muli %first_phase, %i5 : i32
    gpu.barrier
    %third_phase = arith.addi %second_phase, %first_phase : i32
    gpu.barrier
    {store("%third_phase")}"""
    assert execute(program(launch(body)), zeros(1, [32]), device).args[0] == [[6 * (4 - t) for t in range(32)]]
    assert all(paths)


def test_a_barrier_that_is_uniform_only_at_run_time(device, paths):
    body = f"""
    %trips = memref.load %out[%c1, %b] : memref<?x?xi32>
    %next = affine.apply affine_map<()[t] -> ((t + 1) mod 48)>()[%t]
    %r = scf.for %i = %i0 to %trips step %i1 iter_args(%v = %ti) -> i32 : i32 {{
      memref.store %v, %ring[%t] : memref<48xi32, {WORKGROUP}>
      gpu.barrier
      %w = memref.load %ring[%next] : memref<48xi32, {WORKGROUP}>
      gpu.barrier
      scf.yield %w : i32
    }}
    {store("%r")}"""
    ir = program(launch(body, (3, 1, 1), (48, 1, 1), f"workgroup(%ring: memref<48xi32, {WORKGROUP}>)"))
    rotated = execute(ir, [[0] * 144, [5, 0, 50] + [0] * 141], device).args[0][0]
    assert rotated == [(t + trips) % 48 for trips in (5, 0, 50) for t in range(48)]
    assert paths in ([False], [])


@pytest.mark.parametrize("opt_level", [0, 2])
def test_bounds_checks_that_hold_in_all_of_a_block_in_part_of_it_or_nowhere(device, opt_level):
    body = f"""
    %limit = arith.constant 150 : index
    %inside = arith.cmpi ult, %g, %limit : index
    scf.if %inside {{
      %scrambled = arith.xori %g, %c64 : index
      %skipped = arith.cmpi ult, %scrambled, %c5 : index
      scf.if %skipped {{
      }} else {{
        {store("%gi")}
      }}
    }}"""
    ran = execute(program(launch(body, (6, 1, 1), (8, 4, 1))), zeros(1, [192]), device, opt_level)
    assert ran.args[0] == [[g if g < 150 and g ^ 64 >= 5 else 0 for g in range(192)]]


def test_one_kernel_launched_with_two_shapes_of_block(device):
    ir = f"""module attributes {{gpu.container_module}} {{
    gpu.module @m {{
      gpu.func @reverse(%out: memref<?x?xi32>, %row: index) workgroup(%s: memref<1024xi32, {WORKGROUP}>) kernel {{
        %t = gpu.thread_id x
        %n = gpu.block_dim x
        %v = memref.load %out[%row, %t] : memref<?x?xi32>
        gpu.barrier
        %u = affine.apply affine_map<()[t, n] -> (n - 1 - t)>()[%t, %n]
        memref.store %v, %out[%row, %u] : memref<?x?xi32>
        gpu.return
      }}
    }}"""
    call = "gpu.launch_func @m::@reverse blocks in (%second, %second, %second) threads in ({}, %second, %second)"
    call += " args(%out : memref<?x?xi32>, {} : index)"
    ir += program(
        "%seven = arith.constant 7 : index", call.format("%seven", "%first"), call.format("%columns", "%second")
    )
    numbers = list(range(1024))
    assert execute(ir + "}", [numbers, numbers], device).args[0] == [numbers[6::-1] + numbers[7:], numbers[::-1]]


def test_shuffles_in_full_and_partial_warps(device):
    modes = {
        "xor": lambda lane: lane ^ 5,
        "up": lambda lane: lane - 5,
        "down": lambda lane: lane + 5,
        "idx": lambda _: 5,
    }
    body = "%late = arith.cmpi uge, %t, %c32 : index\n%width = arith.select %late, %i16, %i32 : i32\n"
    for mode in modes:
        body += f"%{mode}, %{mode}_ok = gpu.shuffle {mode} %gi, %i5, %width : i32\n"
        body += f"%{mode}_or = arith.select %{mode}_ok, %{mode}, %i64 : i32\n"
    grid, block = (2, 1, 1), (16, 3, 1)
    ran = execute(
        program(launch(body + store(*(f"%{m}_or" for m in modes)), grid, block)), zeros(4, grid, block), device
    )
    warps = [(0, 32), (32, 16), (48, 32), (80, 16)]
    assert ran.args[0] == [
        [start + source(lane) if 0 <= source(lane) < width else 64 for start, width in warps for lane in range(width)]
        for source in modes.values()
    ]


def test_halves_of_a_warp_meet_apart_and_segments_bound_a_shuffle(device):
    body = """
    %low = arith.constant 0xFFFF : i32
    %high = arith.constant 0xFFFF0000 : i32
    %all = arith.constant -1 : i32
    %eights = arith.constant 0x181F : i32
    %is_low = arith.cmpi ult, %t, %c16 : index
    %third = arith.remui %ti, %i3 : i32
    %chosen = arith.cmpi eq, %third, %i0 : i32
    %votes = scf.if %is_low -> i32 {
      %v = nvvm.vote.sync ballot %low, %chosen -> i32
      scf.yield %v : i32
    } else {
      nvvm.bar.warp.sync %high : i32
      %v = nvvm.vote.sync ballot %high, %chosen -> i32
      scf.yield %v : i32
    }
    %down = nvvm.shfl.sync down %all, %ti, %i3, %eights : i32 -> i32
    %picked = nvvm.shfl.sync idx %all, %ti, %i2, %eights : i32 -> i32
    %mask = arith.select %is_low, %low, %high : i32"""
    kinds = ("any", "all", "uni")
    for kind, condition in zip(kinds, ("%chosen", "%is_low", "%is_low"), strict=True):
        body += f"\n%{kind}_1 = nvvm.vote.sync {kind} %mask, {condition} -> i1"
        body += f"\n%{kind}_32 = arith.extui %{kind}_1 : i1 to i32"
    body += "\n" + store("%votes", "%down", "%picked", *(f"%{kind}_32" for kind in kinds))
    thirds = sum(1 << lane for lane in range(0, 32, 3))
    assert execute(program(launch(body)), zeros(6, [32]), device).args[0] == [
        [thirds & 0xFFFF] * 16 + [thirds & 0xFFFF0000] * 16,
        [lane + 3 if lane % 8 < 5 else lane for lane in range(32)],
        [lane // 8 * 8 + 2 for lane in range(32)],
        [1] * 32,
        [1] * 16 + [0] * 16,
        [1] * 32,
    ]


@pytest.mark.parametrize("opt_level", [0, 2])
def test_reductions_atomics_dynamic_shared_memory_and_a_stack_across_barriers(device, opt_level):
    body = f"""
    %sum = gpu.all_reduce add %ti uniform {{}} : (i32) -> i32
    %ticket = memref.atomic_rmw addi %i2, %out[%c3, %c0] : (i32, memref<?x?xi32>) -> i32
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, {WORKGROUP}>
    %far = arith.constant 60000 : index
    %words = memref.view %bytes[%far][] : memref<?xi8, {WORKGROUP}> to memref<70xi32, {WORKGROUP}>
    %length = arith.addi %t, %c1 : index
    %own = memref.alloca(%length) : memref<?xi32>
    memref.store %gi, %own[%t] : memref<?xi32>
    memref.store %gi, %words[%t] : memref<70xi32, {WORKGROUP}>
    gpu.barrier
    %mirror = affine.apply affine_map<()[t] -> (69 - t)>()[%t]
    %theirs = memref.load %words[%mirror] : memref<70xi32, {WORKGROUP}>
    %mine = memref.load %own[%t] : memref<?xi32>
    {store("%sum", "%theirs", "%mine")}"""
    kernel = launch(body, (80, 1, 1), (70, 1, 1), "dynamic_shared_memory_size %size")
    ran = execute(program("%size = arith.constant 60280 : i32", kernel), zeros(4, [5600]), device, opt_level)
    sums, theirs, mine, tickets = ran.args[0]
    assert sums == [sum(range(70))] * 5600
    assert theirs == [70 * block + 69 - t for block in range(80) for t in range(70)]
    assert mine == list(range(5600))
    assert tickets[0] == 2 * 5600


@pytest.mark.parametrize("options", ["", "index-bitwidth=32"])
def test_the_symbols_of_a_module_are_its_own(device, options):
    """The host has the same names, and so has libm."""
    module = """gpu.module @{0} {{
      memref.global "private" @count : memref<i32> = dense<{1}>
      func.func @sinf(%x: i32) -> i32 {{
        %count = memref.get_global @count : memref<i32>
        %old = memref.atomic_rmw addi %x, %count[] : (i32, memref<i32>) -> i32
        return %old : i32
      }}
      gpu.func @main(%x: i32) kernel {{
        %old = func.call @sinf(%x) : (i32) -> i32
        gpu.printf "%d ", %old : i32
        gpu.return
      }}
    }}"""
    call = "gpu.launch_func @{}::@main blocks in (%one, %one, %one) threads in (%one, %one, %one) args(%x : i32)\n"
    ir = f"""module attributes {{gpu.container_module}} {{
      {module.format("a", 10)} {module.format("b", 20)}
      memref.global @count : memref<i32> = dense<30>
      func.func @main() {{
        %one = arith.constant 1 : index
        %x = arith.constant 2 : i32
        {"".join(map(call.format, "abab"))}
        return
      }}
    }}"""
    ran = lower(ir, f"gpu-lower-to-nvvm-pipeline{{{options}}}", execute={"device": device}).execution
    assert ran.stdout == "10 20 12 22 "


def test_a_parameter_by_value_is_a_copy_that_outlasts_a_barrier(device):
    prelude = """llvm.func @bump(%p: !llvm.ptr {llvm.byval = i32}) -> i32 {
      %given = llvm.load %p : !llvm.ptr -> i32
      %twice = llvm.add %given, %given : i32
      llvm.store %twice, %p : i32, !llvm.ptr
      nvvm.barrier0
      %kept = llvm.load %p : !llvm.ptr -> i32
      llvm.return %kept : i32
    }"""
    body = f"""%p = llvm.alloca %i1 x i32 : (i32) -> !llvm.ptr
    llvm.store %ti, %p : i32, !llvm.ptr
    %bumped = llvm.call @bump(%p) : (!llvm.ptr {{llvm.byval = i32}}) -> i32
    %mine = llvm.load %p : !llvm.ptr -> i32
    {store("%bumped", "%mine")}"""
    ran = execute(program(launch(body), prelude=prelude), zeros(2, [32]), device)
    assert ran.args[0] == [list(range(0, 64, 2)), list(range(32))]


def test_printf(device):
    body = """
    %big = arith.constant -5000000000 : i64
    %half = arith.constant 0.5 : f32
    %letter = arith.constant 65 : i32
    gpu.printf "%d|%lld|%5.2f|%c|%*d|%#x|100%%\\n", %ti, %big, %half, %letter, %i3, %i5, %i31
        : i32, i64, f32, i32, i32, i32, i32
    """
    ran = execute(program(launch(body, block=(2, 1, 1))), [[0]], device)
    assert sorted(ran.stdout.splitlines()) == [f"{t}|-5000000000| 0.50|A|  5|0x1f|100%" for t in range(2)]


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_math(device, element):
    same = (
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "log2",
        "sin",
        "cos",
        "tanh",
        "atan",
        "erf",
        "floor",
        "ceil",
        "trunc",
    )
    models = {name: getattr(math, name) for name in same} | {
        "rsqrt": lambda x: x**-0.5,
        "roundeven": round,
        "absf": abs,
    }
    body = f"%x = memref.load %out[%c0, %g] : memref<?x?x{element}>\n"
    body += "".join(f"%{name} = math.{name} %x : {element}\n" for name in models)
    body += f"""%powf = math.powf %x, %x : {element}
    %fpowi = math.fpowi %x, %i3 : {element}, i32
    %infinite = math.isinf %x : {element}
    %finite = math.isfinite %x : {element}
    %isinf = arith.uitofp %infinite : i1 to {element}
    %isfinite = arith.uitofp %finite : i1 to {element}
    """
    models |= {"powf": lambda x: x**x, "fpowi": lambda x: x**3, "isinf": math.isinf, "isfinite": math.isfinite}
    inputs = [0.125, 1.0, 2.5, 7.75]
    ir = program(launch(body + store(*(f"%{n}" for n in models), element=element), block=(4, 1, 1)), element=element)
    expected = [[float(model(x)) for x in inputs] for model in models.values()]
    np.testing.assert_allclose(execute(ir, [inputs] * len(models), device).args[0], expected, rtol=1e-6)


_TO_HOST_CODE = "lower-affine,gpu-kernel-outlining,convert-scf-to-cf,convert-gpu-to-nvvm,convert-gpu-to-cpu"


def _barrier_loops(count):
    """Each loop runs twice around a barrier, and adds its induction variable to a sum."""
    loop = """%sum{1} = scf.for %j = %c0 to %c2 step %c1 iter_args(%partial = %sum{0}) -> i32 {{
      gpu.barrier
      %step = arith.index_cast %j : index to i32
      %more = arith.addi %partial, %step : i32
      scf.yield %more : i32
    }}\n"""
    loops = "".join(loop.format(number, number + 1) for number in range(count))
    return program(launch(f"%sum0 = arith.addi %ti, %i0 : i32\n{loops}{store(f'%sum{count}')}"))


def test_a_kernel_with_many_phases_is_split_and_carries_few_values(paths):
    ir = _barrier_loops(30)
    assert execute(ir, zeros(1, [32]), opt_level=0).args[0] == [[thread + 30 for thread in range(32)]]
    assert paths == [True]
    host_code = transform(ir, _TO_HOST_CODE).partition("gpu_to_cpu.source")[2]
    assert host_code.count("llvm.func ") > 30
    assert max(members.count(",") for members in re.findall(r"struct<\((.*?)\)>", host_code)) < 12
