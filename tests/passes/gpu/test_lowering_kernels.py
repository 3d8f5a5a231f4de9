"""Device code: what it computes once lowered, and that NVIDIA's and AMD's back ends take it."""

import functools
import math
import operator

import pytest

from passes.gpu.lowering import NVVM, PRIVATE, ROCDL, SHARED, assemble, device_code, keep, kernel, rows_of
from support import fails, lower, needs, respond, transform, upstream, wrapped

ODD_BLOCK = (5, 3, 5)  # two full warps, and 11 lanes

_IDS = """%lane = gpu.lane_id
%warp = gpu.subgroup_id : index
%warps = gpu.num_subgroups : index
%size = gpu.subgroup_size : index
%y = gpu.global_id y
""" + keep("%lane : index", "%warp : index", "%warps : index", "%size : index", "%y : index", "%gz : index")


def test_ids_count_warps_through_a_3d_block():
    expected = [(t % 32, t // 32, 3, 32, t // 5 % 3, 1) for t in range(75)]
    assert list(zip(*rows_of(kernel(_IDS, ODD_BLOCK), 6, 75), strict=True)) == expected


_WIDE = """%wide = arith.extsi %n : i32 to i64
%shift = arith.constant 0x100000001 : i64
%i64v = arith.muli %wide, %shift : i64
%i8v = arith.trunci %n : i32 to i8
%f16v = arith.sitofp %n : i32 to f16
%bf16v = arith.sitofp %n : i32 to bf16
%f32v = arith.sitofp %n : i32 to f32
%f64v = arith.sitofp %i64v : i64 to f64
%row = vector.broadcast %f16v : f16 to vector<3xf16>
"""
_TYPES = ("i8", "f16", "bf16", "f32", "i64", "f64")
_SHUFFLED_TYPES = (
    _WIDE
    + "".join(f"%s{type}, %ok{type} = gpu.shuffle xor %{type}v, %i5, %i32 : {type}\n" for type in _TYPES)
    + "%rows, %ok = gpu.shuffle xor %row, %i5, %i32 : vector<3xf16>\n"
    + "%last = vector.extract %rows[2] : f16 from vector<3xf16>\n"
    + keep(*(f"%s{type} : {type}" for type in _TYPES), "%last : f16")
)


def test_shuffles_carry_every_type():
    small, large = [t ^ 5 for t in range(64)], [(t ^ 5) * 0x100000001 for t in range(64)]
    assert rows_of(kernel(_SHUFFLED_TYPES, (64, 1, 1)), 7, 64) == [*[small] * 4, large, large, small]


@pytest.mark.parametrize(("offset", "width"), [(3, 32), (5, 7), (40, 32)])
def test_shuffles_say_which_lanes_are_valid(offset, width):
    modes = {"xor": operator.xor, "up": operator.sub, "down": operator.add, "idx": lambda lane, offset: offset}
    body = "".join(f"%{mode}:2 = gpu.shuffle {mode} %n, %i{offset}, %i{width} : i32\n" for mode in modes)
    body += keep(*(value for mode in modes for value in (f"%{mode}#0 : i32", f"%{mode}#1 : i1")))
    expected = []
    for source in modes.values():
        valid = [lane < width and 0 <= source(lane, offset) < width for lane in range(32)]
        expected += [[source(lane, offset) if valid[lane] else lane for lane in range(32)], valid]
    assert rows_of(kernel(body, (32, 1, 1)), 8, 32) == expected


_BROADCASTS = """%r:2 = gpu.rotate %n, 3, 8 : i32
%first = gpu.subgroup_broadcast %t, first_active_lane : index
%sixth = gpu.subgroup_broadcast %n, specific_lane %i6 : i32
""" + keep("%r#0 : i32", "%r#1 : i1", "%first : index", "%sixth : i32")


def test_rotations_and_broadcasts():
    rotated, valid, first, sixth = rows_of(kernel(_BROADCASTS, (40, 1, 1)), 4, 40)
    assert valid == [t % 32 < 8 for t in range(40)]
    assert rotated[:8] + rotated[32:] == [base + (lane + 3) % 8 for base in (0, 32) for lane in range(8)]
    assert (first, sixth) == ([0] * 32 + [32] * 8, [6] * 32 + [38] * 8)


def _unsigned(pick):
    return lambda a, b: pick(a, b, key=lambda number: number % 2**32)


_KINDS = {
    "add": operator.add,
    "mul": lambda a, b: wrapped(a * b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "minsi": min,
    "maxsi": max,
    "minui": _unsigned(min),
    "maxui": _unsigned(max),
    "minnumf": min,
    "maxnumf": max,
    "minimumf": min,
    "maximumf": max,
}


def _reductions(op):
    body = "%twice = arith.muli %n, %i2 : i32\n%k = arith.constant 81 : i32\n%odd = arith.subi %twice, %k : i32\n"
    body += "%real = arith.sitofp %odd : i32 to f64\n"
    results = []
    for kind in _KINDS:
        value, type = ("%real", "f64") if kind.endswith("f") else ("%odd", "i32")
        body += f"%{kind} = gpu.{op} {kind} {value} {'{}' * (op == 'all_reduce')} : ({type}) -> {type}\n"
        results.append(f"%{kind} : {type}")
    return body + keep(*results)


@pytest.mark.parametrize(("op", "group"), [("all_reduce", 75), ("subgroup_reduce", 32)])
def test_named_reductions_in_a_3d_block_with_a_partial_warp(op, group):
    groups = [[2 * u - 81 for u in range(75) if u // group == t // group] for t in range(75)]
    expected = [[functools.reduce(combine, values) for values in groups] for combine in _KINDS.values()]
    assert rows_of(kernel(_reductions(op), ODD_BLOCK), len(_KINDS), 75) == expected


_REPEATED = """%sum = scf.for %trip = %c0 to %c3 step %c1 iter_args(%so_far = %n) -> i32 {
  %total = gpu.all_reduce add %so_far {} : (i32) -> i32
  %next = arith.addi %total, %n : i32
  scf.yield %next : i32
}
%last = gpu.all_reduce %n {
^bb0(%earlier: i32, %later: i32):
  %zero = arith.constant 0 : i32
  %is_zero = arith.cmpi eq, %later, %zero : i32
  %either = scf.if %is_zero -> i32 { scf.yield %earlier : i32 } else { scf.yield %later : i32 }
  gpu.yield %either : i32
} : (i32) -> i32
""" + keep("%sum : i32", "%last : i32")


@pytest.mark.parametrize("threads", [33, 1024])
def test_all_reduce_in_a_loop_and_by_a_region_that_does_not_commute(threads):
    values = list(range(threads))
    for _ in range(3):
        total = sum(values)
        values = [wrapped(total + t) for t in range(threads)]
    assert rows_of(kernel(_REPEATED, (threads, 1, 1)), 2, threads) == [values, [threads - 1] * threads]


_CLUSTERS = """%four = gpu.subgroup_reduce add %n cluster(size = 4) : (i32) -> i32
%spread = gpu.subgroup_reduce add %n cluster(size = 4, stride = 2) : (i32) -> i32
%pair = vector.broadcast %n : i32 to vector<2xi32>
%pairs = gpu.subgroup_reduce maxsi %pair : (vector<2xi32>) -> vector<2xi32>
%second = vector.extract %pairs[1] : i32 from vector<2xi32>
%own = scf.for %i = %c0 to %t step %c1 iter_args(%count = %i0) -> i32 {
  %more = arith.addi %count, %i1 : i32
  scf.yield %more : i32
}
%looped = scf.for %i = %c0 to %c2 step %c1 iter_args(%value = %own) -> i32 {
  %most = gpu.subgroup_reduce maxsi %value : (i32) -> i32
  scf.yield %most : i32
}
""" + keep("%four : i32", "%spread : i32", "%second : i32", "%looped : i32")


def test_subgroup_reduce_of_clusters_of_vectors_and_after_lanes_have_parted():
    sums = [[sum(u for u in range(43) if u & ~bits == t & ~bits) for t in range(43)] for bits in (3, 6)]
    assert rows_of(kernel(_CLUSTERS, (43, 1, 1)), 4, 43) == [*sums, *[[31] * 32 + [42] * 11] * 2]


_GUARDED = """%few = arith.cmpi ult, CONDITION, %c5 : index
scf.if %few {
  %sum = gpu.subgroup_reduce add %n : (i32) -> i32
  KEEP
}""".replace("KEEP", keep("%sum : i32"))


@pytest.mark.parametrize(("condition", "asks"), [("%t", True), ("%bx", False)])
def test_only_lanes_that_may_have_parted_ask_who_is_active(condition, asks):
    assert ("activemask" in device_code(kernel(_GUARDED.replace("CONDITION", condition)))) == asks


def test_a_subgroup_reduction_covers_the_lanes_that_reach_it():
    body = """%bit = arith.trunci %n : i32 to i1
    %sum = scf.if %bit -> i32 {
      %odd = gpu.subgroup_reduce add %n : (i32) -> i32
      scf.yield %odd : i32
    } else {
      scf.yield %i0 : i32
    }
    %few = arith.cmpi ult, %t, %c5 : index
    scf.if %few {
      %inner = scf.if %bit -> i32 {
        %least = gpu.subgroup_reduce minsi %n : (i32) -> i32
        scf.yield %least : i32
      } else {
        scf.yield %n : i32
      }
      %all = gpu.subgroup_reduce add %inner : (i32) -> i32
      KEEP
    }
    gpu.barrier""".replace("KEEP", keep("%sum : i32", "%all : i32"))
    assert rows_of(kernel(body, (8, 1, 1)), 2, 8) == [[0, 16, 0, 16, 0, 0, 0, 0], [8] * 5 + [0] * 3]


_PRINTS = r"""%byte = arith.constant -3 : i8
%yes = arith.constant true
%half = arith.constant 1.5 : f16
%single = arith.constant 0.25 : f32
%long = arith.constant -5000000000 : i64
gpu.printf "%d %u %x %d|%.2f %g|%d %lld %ld|%*d%c %%\n", %byte, %byte, %byte, %yes, %half, %single, %c7, %long, %byte,
  %i3, %i8, %i40 : i8, i8, i8, i1, f16, f32, index, i64, i8, i32, i32, i32
gpu.printf "done\n"
"""


def test_printf_gives_each_value_the_size_that_the_format_reads():
    printed = lower(kernel(_PRINTS), execute={"args": [[[0]]]}).execution.stdout
    assert printed == "-3 253 fd 1|1.50 0.25|7 -5000000000 -3|  8( %\ndone\n"


_CALLEES = f"""
memref.global "private" constant @table : memref<2xi32> = dense<[10, 20]>
memref.global "private" @tile : memref<8xi32, {SHARED}> = uninitialized
func.func @mirror(%buffer: memref<8xi32, {SHARED}>, %value: i32) -> i32 {{
  %t = gpu.thread_id x
  %other = affine.apply affine_map<(t) -> (7 - t)>(%t)
  memref.store %value, %buffer[%t] : memref<8xi32, {SHARED}>
  gpu.barrier
  %theirs = memref.load %buffer[%other] : memref<8xi32, {SHARED}>
  return %theirs : i32
}}"""
_MIRROR = f"(memref<8xi32, {SHARED}>, i32) -> i32"
_MEMORY = f"""%bytes = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
%dynamic = memref.view %bytes[%c8][] : memref<?xi8, {SHARED}> to memref<8xi32, {SHARED}>
%global = memref.get_global @tile : memref<8xi32, {SHARED}>
%allocated = memref.alloc() : memref<8xi32, {SHARED}>
%a = func.call @mirror(%w, %n) : {_MIRROR}
%b = func.call @mirror(%dynamic, %a) : {_MIRROR}
%c = func.call @mirror(%global, %b) : {_MIRROR}
%d = func.call @mirror(%allocated, %c) : {_MIRROR}
memref.dealloc %allocated : memref<8xi32, {SHARED}>
%constants = memref.get_global @table : memref<2xi32>
%stack = memref.alloca() : memref<2xi32>
memref.copy %constants, %stack : memref<2xi32> to memref<2xi32>
%twenty = memref.load %stack[%c1] : memref<2xi32>
memref.store %n, %p[%c1] : memref<2xi32, {PRIVATE}>
%mine = memref.load %p[%c1] : memref<2xi32, {PRIVATE}>
%one = arith.constant 1 : i64
%old = memref.atomic_rmw addi %one, %out[%c6, %c0] : (i64, memref<?x?xi64>) -> i64
%fine = arith.cmpi ult, %n, %i8 : i32
cf.assert %fine, "too many threads"
""" + keep("%a : i32", "%b : i32", "%c : i32", "%d : i32", "%twenty : i32", "%mine : i32")
_ATTRIBUTIONS = (
    f"dynamic_shared_memory_size %i40 workgroup(%w: memref<8xi32, {SHARED}>) private(%p: memref<2xi32, {PRIVATE}>)"
)
_EVERY_MEMORY = kernel(_MEMORY, (8, 1, 1), clause=_ATTRIBUTIONS, prelude=_CALLEES)


@pytest.mark.parametrize("pipeline", ["auto", "gpu-lower-to-nvvm-pipeline{index-bitwidth=32}", NVVM])
def test_every_kind_of_memory_in_a_kernel_and_its_callee(pipeline):
    up, down = list(range(8)), list(range(7, -1, -1))
    pipeline = f"lower-affine,{pipeline}" if pipeline == NVVM else pipeline
    assert rows_of(_EVERY_MEMORY, 7, 8, pipeline) == [down, up, down, up, [20] * 8, up, [8] + [0] * 7]


def test_a_failed_assertion_names_its_line():
    ir = kernel('%fine = arith.cmpi ult, %n, %i3 : i32\ncf.assert %fine, "only three"', (4, 1, 1))
    error = respond(ir, execute={"args": [[[0]]]}).diagnostics[0]
    assert (error.code, "only three" in error.message) == ("assertion_failed", True)
    assert "cf.assert" in ir.splitlines()[error.line - 1]


_FUNCTIONS = {"exp": math.exp, "tanh": math.tanh, "log1p": math.log1p, "sqrt": math.sqrt, "erf": math.erf}
_MATH = "%x = arith.sitofp %n : i32 to f32\n%big = arith.constant 1.0e20 : f32\n%seven = arith.constant 7.0 : f32\n"
_MATH += "".join(f"%{name} = math.{name} %x : f32\n" for name in _FUNCTIONS) + "%rest = arith.remf %big, %seven : f32\n"
_MATH += "".join(
    f"memref.store %{name}, %out[%c{row}, %t] : memref<?x?xf32>\n" for row, name in enumerate((*_FUNCTIONS, "rest"))
)


def test_math_goes_to_the_device_library_unless_an_instruction_is_exact():
    ir = kernel(_MATH, (3, 1, 1), element="f32")
    expected = [[function(t) for t in range(3)] for function in _FUNCTIONS.values()] + [[100000002004087734272 % 7] * 3]
    assert rows_of(ir, 6, 3) == [pytest.approx(row, rel=1e-6) for row in expected]
    lowered = transform(ir, "gpu-kernel-outlining,gpu.module(convert-gpu-to-nvvm)")
    assert ("@__nv_expf" in lowered, "@__nv_fmodf" in lowered, "@__nv_sqrtf" in lowered) == (True, True, False)


_SIZE = f"""%bytes = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
%size = memref.dim %bytes, %c0 : memref<?xi8, {SHARED}>
""" + keep("%size : index")
_BODIES = (_IDS, _SHUFFLED_TYPES, _BROADCASTS, _reductions("all_reduce"), _REPEATED, _CLUSTERS, _PRINTS, _SIZE)
_ALL = "\n".join(f"scf.execute_region {{ {body}\n scf.yield }}" for body in (*_BODIES, _GUARDED))
_EVERYTHING = kernel(_ALL.replace("CONDITION", "%t") + "\n" + _MEMORY, clause=_ATTRIBUTIONS, prelude=_CALLEES)


@needs("ptxas")
def test_ptxas_accepts_every_op():
    assemble(device_code(_EVERYTHING))


def test_the_size_of_dynamic_shared_memory_is_the_launchs():
    assert "%dynamic_smem_size" in device_code(kernel(_SIZE))


def test_every_op_compiles_for_amd():
    chip = "gfx1100"
    code = device_code(_EVERYTHING, "lower-affine," + ROCDL.replace("rocdl", f"rocdl{{chipset={chip}}}"))
    for part in (chip, ".amdhsa_kernel main_kernel", "ds_bpermute_b32", "s_barrier", "s_trap", "__ockl_printf_begin"):
        assert part in code


@pytest.mark.parametrize("target", ["nvvm", "rocdl"])
def test_upstream_reads_the_lowered_kernel(target):
    lowered = transform(_EVERYTHING, f"lower-affine,gpu-kernel-outlining,convert-scf-to-cf,convert-gpu-to-{target}")
    assert f"{target}.kernel" in upstream("mlir-opt-22", text=lowered)


def test_target_ops_that_users_write():
    body = """%all = arith.constant -1 : i32
    %low = arith.cmpi ult, %n, %i3 : i32
    %votes = nvvm.vote.sync ballot %all, %low -> i32
    nvvm.bar.warp.sync %all : i32
    nvvm.barrier
    %size = nvvm.read.ptx.sreg.warpsize : i32
    """ + keep("%votes : i32", "%size : i32")
    assert rows_of(kernel(body, (32, 1, 1)), 2, 32) == [[7] * 32, [32] * 32]


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        ('gpu.printf "%d %d", %n : i32', "prints 2 values"),
        ('gpu.printf "%f", %n : i32', "cannot print i32"),
        ('gpu.printf "%s", %n : i32', "cannot print with '%s'"),
        ('gpu.printf "100%"', "cannot print with '%'"),
        ("vector.print %n : i32", "only on the host"),
        ("gpu.wait", "only on the host"),
        (f"%m = memref.alloca(%t) : memref<?xf32, {SHARED}>", "size is not known"),
        ("%m = memref.alloca() : memref<f32, 1>", "stack"),
        ("%r = gpu.subgroup_reduce add %n cluster(size = 32, stride = 2) : (i32) -> i32", "beyond the 32 lanes"),
        ("%r = gpu.subgroup_broadcast %out, first_active_lane : memref<?x?xi64>", "between lanes"),
    ],
)
def test_what_a_kernel_cannot_do_is_refused_at_its_line(op, complaint):
    ir = kernel(op)
    error = fails(ir)
    assert complaint in error.message
    assert op in ir.splitlines()[error.line - 1]
