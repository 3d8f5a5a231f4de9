"""Shuffles, broadcasts and reductions of the gpu dialect, by way of SPIR-V and of NVVM, and against NumPy."""

import numpy as np
import pytest

from passes.conversion.to_spirv.both_ways import TO_SPIRV, assert_agree, both_ways, program
from support import fails, lower, transform

THREADS = 43  # a full subgroup and a partial one
RANDOM = np.random.default_rng(7)
CLUSTERS = "GroupNonUniformArithmetic, GroupNonUniformClustered"
SHUFFLES = "v1.3, [Shader, GroupNonUniformShuffle, GroupNonUniformBallot], []"
RELATIVE = (
    "v1.3, [Shader, GroupNonUniformShuffle, GroupNonUniformShuffleRelative, GroupNonUniformBallot,"
    " GroupNonUniformRotateKHR], [SPV_KHR_subgroup_rotate]"
)
NARROW = f"v1.3, [Shader, {CLUSTERS}], []"
WIDE = f"v1.3, [Shader, {CLUSTERS}, Int8, Int16, Int64, Float16, Float64], []"
KERNEL = (
    f"v1.3, [Kernel, Addresses, Groups, GroupUniformArithmeticKHR, {CLUSTERS}, Int8], "
    "[SPV_KHR_uniform_group_instructions]"
)
INTEGER_KINDS = ("add", "mul", "minsi", "minui", "maxsi", "maxui", "and", "or", "xor")


def each_result(type, ops, values, prologue="", condition=None):
    """A kernel that loads %x and stores the %r of each op in a row of %out. Its parameters, body and arguments."""
    source, table = f"memref<{len(values)}x{type}>", f"memref<{len(ops)}x{len(values)}x{type}>"
    body = f"%x = memref.load %in[%i] : {source}  %n = arith.index_cast %i : index to i32  {prologue}"
    for row, op in enumerate(ops):
        store = f"%row = arith.constant {row} : index  memref.store %r, %out[%row, %i] : {table}"
        body += f"\n{f'scf.if {condition}' if condition else 'memref.alloca_scope'} {{ {op}  {store} }}"
    return {"in": source, "out": table}, body, [list(values), [[0] * len(values)] * len(ops)]


def words(*numbers):
    return " ".join(f"%k{number} = arith.constant {number} : i32" for number in numbers)


def test_shuffles_and_rotations_with_their_validity():
    ops = [f"gpu.shuffle {mode} %x, %k3, %k{width} : i32" for mode in ("xor", "up", "down", "idx") for width in (8, 64)]
    ops += ["gpu.rotate %x, 3, 8 : i32", "gpu.rotate %x, 5, 32 : i32"]
    ops = [f"%s, %ok = {op}  %r = arith.select %ok, %s, %k0 : i32" for op in ops]
    kernel = each_result("i32", ops, range(100, 164), words(0, 3, 8, 64))
    for _, expected, actual in both_ways(*kernel, [SHUFFLES, RELATIVE], threads=64):
        assert actual == expected
    assert expected[1][8][:10] == [103, 104, 105, 106, 107, 100, 101, 102, 0, 0]


@pytest.mark.parametrize("type", ["i1", "i64", "vector<3xf16>", "vector<5xi7>"])
def test_every_type_passes_between_lanes(type):
    scalar = type.rstrip(">").split("x")[-1]
    cast = "trunci" if scalar[0] == "i" and scalar != "i64" else "extsi" if scalar == "i64" else "sitofp"
    make = f"%y = arith.{cast} %x : i32 to {scalar}"
    value = f"%w = vector.broadcast %y : {scalar} to {type}" if scalar != type else ""
    back = {"trunci": "extsi", "extsi": "trunci", "sitofp": "fptosi"}[cast]
    last = (
        f"%e = vector.extract %s[2] : {scalar} from {type}  %r = arith.{back} %e" if value else f"%r = arith.{back} %s"
    )
    op = f"%s, %ok = gpu.shuffle xor {'%w' if value else '%y'}, %k1, %k4 : {type}  {last} : {scalar} to i32"
    kernel = each_result("i32", [op], [-5, 2, 61, -8], f"{words(1, 4)} {make} {value}")
    assert_agree(*kernel, [SHUFFLES.replace("Shader", "Shader, Int64, Float16, Float64")], threads=4)


ODD_ONES = f"{words(0, 5)} %bit = arith.remui %n, %k5 : i32  %active = arith.cmpi ne, %bit, %k0 : i32"


def test_broadcasts_among_the_active_lanes():
    ops = ["first_active_lane", "specific_lane %k2", "specific_lane %two"]
    ops = [f"%r = gpu.subgroup_broadcast %x, {op} : i32" for op in ops]
    prologue = f"{ODD_ONES} {words(2)} %two = arith.addi %k2, %k0 : i32"
    kernel = each_result("i32", ops, range(100, 100 + THREADS), prologue, "%active")
    for _, expected, actual in both_ways(*kernel, [SHUFFLES], threads=THREADS):
        assert actual == expected
    assert [(row[4], row[41]) for row in actual[1]] == [(101, 132), (102, 134), (102, 134)]
    newer = program(*kernel[:2], "v1.5, [Shader, GroupNonUniformBallot], []", threads=THREADS)
    assert transform(newer, TO_SPIRV).count("spirv.GroupNonUniformBroadcast") == 3


@pytest.mark.parametrize(("type", "targets"), [("i1", [KERNEL]), ("i8", [NARROW])])
def test_every_kind_of_integer_reduction(type, targets):
    values = (RANDOM.integers(-60, 60, THREADS) | 1).tolist() if type != "i1" else [n != 40 for n in range(THREADS)]
    ops = [f"%r = gpu.subgroup_reduce {kind} %x cluster(size = 4) : ({type}) -> {type}" for kind in INTEGER_KINDS]
    ops.append(f"%r = gpu.subgroup_reduce minsi %x uniform : ({type}) -> {type}")
    assert_agree(*each_result(type, ops, values), targets, threads=THREADS)


def test_clusters_and_strides_leave_out_inactive_lanes():
    shapes = [(1, 1), (4, 1), (32, 1), (2, 4), (4, 8)]
    ops = [f"%r = gpu.subgroup_reduce add %x cluster(size = {n}, stride = {s}) : (i32) -> i32" for n, s in shapes]
    values, ids = RANDOM.integers(-99, 99, THREADS), np.arange(THREADS)
    kernel = each_result("i32", ops, values.tolist(), ODD_ONES, "%active")
    ((_, expected, actual),) = both_ways(*kernel, [NARROW], threads=THREADS)
    active = ids % 5 != 0
    for row, (size, stride) in zip(actual[1], shapes, strict=True):
        cluster = ids // (size * stride) * stride + ids % stride
        assert row == ((cluster[:, None] == cluster) @ (values * active) * active).tolist()
    assert actual == expected


def test_vectors_are_reduced_lane_by_lane():
    reduce = "%v = vector.broadcast %x : f32 to {1}  %s = gpu.subgroup_reduce {0} %v cluster(size = 2, stride = 2)"
    reduce += " : ({1}) -> {1}  %r = vector.extract %s[2] : f32 from {1}"
    ops = [reduce.format("maxnumf", "vector<3xf32>"), reduce.format("minimumf", "vector<5xf32>")]
    assert_agree(*each_result("f32", ops, [1.0, np.nan, -3.0, 4.0, 5.0]), [NARROW], threads=5)


@pytest.mark.parametrize("type", ["f16", "f64"])
def test_float_extremes_with_nans_and_signed_zeros(type):
    values = ["nan", 1.0, "nan", "nan", 0.0, -0.0, "-inf", -2.0, -0.0, 0.0, 3.0, "inf"]
    kinds = ("minimumf", "maximumf", "minnumf", "maxnumf", "add")
    ops = [f"%r = gpu.subgroup_reduce {kind} %x cluster(size = 2) : ({type}) -> {type}" for kind in kinds]
    kernel = each_result(type, ops, [float(value) for value in values])
    ((_, expected, actual),) = both_ways(*kernel, [WIDE], threads=len(values))
    assert repr(actual[1][:2]) == repr(expected[1][:2])
    np.testing.assert_array_equal(np.array(actual[1], float), np.array(expected[1], float))
    assert [str(float(value)) for value in actual[1][0][::2]] == ["nan", "nan", "-0.0", "-inf", "-0.0", "3.0"]


def test_reductions_of_a_workgroup_on_every_kind_of_target():
    last = "{ ^bb0(%a: i32, %b: i32): gpu.yield %b : i32 }"  # it does not commute
    ops = [f"%r = gpu.all_reduce {kind} %x uniform {{}} : (i32) -> i32" for kind in ("add", "mul")]
    ops.append(f"%r = gpu.all_reduce %x {last} : (i32) -> i32")
    values = (RANDOM.integers(-999, 999, 2 * 75) | 1).tolist()
    kernel = each_result("i32", ops, values)
    for _, expected, actual in both_ways(*kernel, ["bare", NARROW, KERNEL], threads=75, blocks=2):
        assert actual == expected
    assert (actual[1][0][0], actual[1][-1][75]) == (sum(values[:75]), values[-1])


def test_lanes_in_different_trips_of_a_loop_do_not_meet():
    """Lane n takes part in the trips t with n % 3 == t, and leaves after n % 4 + 1 trips."""
    op = """%lap = arith.remui %i, %c4 : index  %trips = arith.addi %lap, %c1 : index
      %due = arith.remui %i, %c3 : index
      %r = scf.for %t = %c0 to %trips step %c1 iter_args(%sum = %x) -> i32 {
        %now = arith.cmpi eq, %t, %due : index
        %next = scf.if %now -> i32 {
          %all = gpu.subgroup_reduce add %x : (i32) -> i32
          scf.yield %all : i32
        } else { scf.yield %sum : i32 }
        scf.yield %next : i32
      }"""
    ids = np.arange(32)
    ((_, expected, actual),) = both_ways(*each_result("i32", [op], (ids + 1).tolist()), [NARROW], threads=32)
    takes_part = ids % 3 <= ids % 4
    totals = (ids[:, None] % 3 == ids % 3) @ ((ids + 1) * takes_part)
    assert actual[1] == expected[1] == [np.where(takes_part, totals, ids + 1).tolist()]


@pytest.mark.parametrize(
    ("op", "target", "needs"),
    [
        ("%r, %ok = gpu.shuffle xor %x, %x, %x : i32", NARROW, "GroupNonUniformShuffle"),
        ("%r = gpu.subgroup_reduce add %x : (i32) -> i32", SHUFFLES, "GroupNonUniformArithmetic"),
        ("%r = gpu.subgroup_reduce add %x cluster(size = 2) : (i32) -> i32", SHUFFLES, "GroupNonUniformClustered"),
        ("%r = gpu.subgroup_reduce add %x cluster(size = 64) : (i32) -> i32", NARROW, "32 lanes"),
        ("%r = gpu.subgroup_reduce add %x : (i32) -> i32", NARROW.replace("v1.3, [Shader", "v1.2, [Shader"), "v1.3"),
        ("%r, %ok = gpu.rotate %x, 1, 4 : i32", RELATIVE.replace("SPV_KHR_subgroup_rotate", ""), "subgroup_rotate"),
        ("%r = gpu.subgroup_broadcast %x, first_active_lane : i32", NARROW, "GroupNonUniformBallot"),
    ],
)
def test_what_the_target_lacks_is_named(op, target, needs):
    target = target.replace("[]", "[SPV_KHR_storage_buffer_storage_class]")
    error = fails(program(*each_result("i32", [op], [1])[:2], target), TO_SPIRV)
    assert error.line == 4 and needs in error.message


def test_another_subgroup_size_is_reported():
    parameters, body, arguments = each_result("i32", ["%r = gpu.subgroup_reduce add %x : (i32) -> i32"], [1])
    ir = program(parameters, body, NARROW)
    response = lower(ir.replace("limits<>", "limits<subgroup_size = 64>"), execute={"args": arguments})
    assert [warning.code for warning in response.diagnostics] == ["subgroup_size"]
    required = "kernel attributes {spirv.entry_point_abi = #spirv.entry_point_abi<subgroup_size = 16>} {"
    assert "requires subgroups of 16" in fails(ir.replace("kernel {", required)).message
