"""SPIR-V's group ops on the cpu device, against NumPy."""

import re

import numpy as np
import pytest

from lowerdeck.dialects import spirv
from lowerdeck.syntax.registry import OPS
from support import assert_round_trips, fails, lower, respond, transform, upstream

RANDOM = np.random.default_rng(11)
SIZE = 75  # two full subgroups and a partial one
IDS = np.arange(SIZE)
ACTIVE = IDS % 7 > 1
DTYPES = {"i8": np.int8, "i32": np.int32, "i64": np.int64, "f16": np.float16, "f32": np.float32, "f64": np.float64}


def shader(type, ops, *, masked=False, size=(SIZE, 1, 1)):
    """Each op has %x and %id, gives %r, and starts on line 10 + its position. If `masked`, only ACTIVE runs them."""
    buffer = f"!spirv.ptr<!spirv.struct<(!spirv.rtarray<{type}> [0])>, StorageBuffer>"
    element = f"{buffer}, i32, i32 -> !spirv.ptr<{type}, StorageBuffer>"
    lines = [
        re.sub(r"%(r|t\w*)\b", rf"%\1_{row}", op)
        + f" %o{row} = spirv.Constant {(row + 1) * np.prod(size)} : i32  %n{row} = spirv.IAdd %o{row}, %id : i32"
        f" %p{row} = spirv.AccessChain %data[%k0, %n{row}] : {element}"
        f' spirv.Store "StorageBuffer" %p{row}, %r_{row} : {type}'
        for row, op in enumerate(ops)
    ]
    constants = " ".join(f"%k{n} = spirv.Constant {n} : i32" for n in (0, 1, 2, 3, 4, 7, 40, 64))
    body = "\n".join(lines)
    return f"""spirv.module Logical GLSL450 {{ spirv.GlobalVariable @data bind(0, 0) : {buffer}
      spirv.GlobalVariable @id built_in("LocalInvocationIndex") : !spirv.ptr<i32, Input>
      spirv.func @main() "None" {{ {constants}
        %data = spirv.mlir.addressof @data : {buffer}
        %at = spirv.mlir.addressof @id : !spirv.ptr<i32, Input>  %id = spirv.Load "Input" %at : i32
        %own = spirv.AccessChain %data[%k0, %id] : {element}  %x = spirv.Load "StorageBuffer" %own : {type}
        %rest = spirv.UMod %id, %k7 : i32  %active = spirv.UGreaterThan %rest, %k1 : i32
        %all = spirv.Constant true  spirv.BranchConditional {"%active" if masked else "%all"}, ^work, ^end
      ^work:
        {body}
        spirv.Branch ^end
      ^end: spirv.Return }}
      spirv.EntryPoint "GLCompute" @main, @id
      spirv.ExecutionMode @main "LocalSize", {", ".join(map(str, size))} }}"""


def results(type, ops, values, **options):
    data = np.concatenate([values, np.zeros(len(ops) * len(values), values.dtype)]).tolist()
    execute = {"entry": "main", "args": [data], "workgroups": [1]}
    response = lower(shader(type, ops, **options), execute=execute, target={"opt_level": 0}, verify_each=False)
    return np.array(response.execution.args[0], DTYPES[type]).reshape(-1, len(values))[1:]


def reference(function, identity, operation, values, groups, active):
    due = np.zeros_like(values)
    for group in np.unique(groups[active]):
        members = active & (groups == group)
        scan = function.accumulate(values[members], dtype=values.dtype)
        shifted = np.append(np.array(identity).astype(values.dtype), scan[:-1])
        due[members] = {"InclusiveScan": scan, "ExclusiveScan": shifted}.get(operation, scan[-1])
    return due


def meanings(type):
    """For each op: its function, its identity, and the dtype that it takes the values for."""
    dtype = DTYPES[type]
    if type[0] == "f":
        rows = {"FAdd": (np.add, 0), "FMul": (np.multiply, 1), "FMin": (np.fmin, np.inf), "FMax": (np.fmax, -np.inf)}
        return {name: (*row, dtype) for name, row in rows.items()}
    limits, unsigned = np.iinfo(dtype), np.dtype(f"u{np.dtype(dtype).itemsize}")
    rows = {"IAdd": (np.add, 0), "IMul": (np.multiply, 1), "SMin": (np.minimum, limits.max)}
    rows |= {"SMax": (np.maximum, limits.min), "BitwiseAnd": (np.bitwise_and, -1), "BitwiseOr": (np.bitwise_or, 0)}
    rows |= {"BitwiseXor": (np.bitwise_xor, 0)}
    found = {name: (*row, dtype) for name, row in rows.items()}
    return found | {"UMin": (np.minimum, -1, unsigned), "UMax": (np.maximum, 0, unsigned)}


def sample(type):
    """Floats whose sums and products are exact in any order."""
    if type[0] == "f":
        return RANDOM.choice([-1, 1, 1, -1, 1, 2, 0.5], SIZE).astype(DTYPES[type])
    return (RANDOM.integers(-99, 99, SIZE) | 1).astype(DTYPES[type])


@pytest.mark.parametrize(
    ("type", "operations"),
    [
        ("i8", ["ExclusiveScan"]),
        ("i64", ["ClusteredReduce"]),
        ("f16", ["InclusiveScan"]),
        ("f32", ["ExclusiveScan"]),
    ],
)
def test_reductions_and_scans_of_the_active_invocations(type, operations):
    cases, values = [(name, operation) for name in meanings(type) for operation in operations], sample(type)
    tails = {"ClusteredReduce": f"cluster_size(%k4) : {type}, i32"}
    ops = [f"%r = spirv.GroupNonUniform{n} <Subgroup> <{o}> %x {tails.get(o, f': {type}')} -> {type}" for n, o in cases]
    for (name, operation), row in zip(cases, results(type, ops, values, masked=True), strict=True):
        function, identity, dtype = meanings(type)[name]
        groups = IDS // (4 if operation == "ClusteredReduce" else 32)
        due = reference(function, identity, operation, values.view(dtype), groups, ACTIVE)
        np.testing.assert_array_equal(row.view(dtype), due, f"{name} {operation}")


@pytest.mark.parametrize(("type", "names"), [("i32", ["UMin"]), ("f64", ["FMul"])])
def test_reductions_and_scans_of_a_workgroup(type, names):
    cases = [(name, operation) for name in names for operation in ("Reduce", "InclusiveScan", "ExclusiveScan")]
    ops = [f"%r = spirv.{'KHR.' * ('Mul' in n)}Group{n} <Workgroup> <{o}> %x : {type}" for n, o in cases]
    values = sample(type)
    for (name, operation), row in zip(cases, results(type, ops, values, size=(5, 3, 5)), strict=True):
        function, identity, dtype = meanings(type)[name]
        due = reference(function, identity, operation, values.view(dtype), 0 * IDS, IDS >= 0)
        np.testing.assert_array_equal(row.view(dtype), due, f"{name} {operation}")


def test_nans_lose_and_zeros_keep_their_signs():
    ops = ["FMax <Subgroup> <InclusiveScan>", "FMin <Subgroup> <Reduce>", "FAdd <Subgroup> <ExclusiveScan>"]
    values = np.array([-0.0, -0.0, np.nan, 2, -3], np.float32)
    rows = results("f32", [f"%r = spirv.GroupNonUniform{op} %x : f32 -> f32" for op in ops], values, size=(5, 1, 1))
    assert repr(rows.tolist()) == repr([[-0.0, -0.0, -0.0, 2.0, 2.0], [-3.0] * 5, [0.0, -0.0, -0.0, np.nan, np.nan]])


def test_reading_other_invocations():
    pair, lane = "!spirv.struct<(i32, !spirv.array<1 x i64>)>", IDS % 32
    sources = {
        "%r = spirv.GroupNonUniformRotateKHR <Subgroup> %x, %k3 : i64, i32 -> i64": IDS - lane + (lane + 3) % 32,
        "%r = spirv.GroupNonUniformRotateKHR <Subgroup> %x, %k7, cluster_size(%k4) : i64, i32, i32 -> i64": (
            IDS // 4 * 4 + (IDS + 7) % 4
        ),
        "%r = spirv.GroupNonUniformQuadSwap <Subgroup> %x %k1 : i64, i32": IDS ^ 2,
        "%r = spirv.GroupNonUniformShuffleXor <Workgroup> %x, %k40 : i64, i32": IDS ^ 40,
        "%r = spirv.GroupNonUniformShuffleUp <Workgroup> %x, %k40 : i64, i32": IDS - 40,
        "%r = spirv.GroupBroadcast <Subgroup> %x, %k3 : i64, i32": IDS - lane + 3,
        "%t = spirv.CompositeConstruct %k4, %k1, %k2 : (i32, i32, i32) -> vector<3xi32>"
        " %r = spirv.GroupBroadcast <Workgroup> %x, %t : i64, vector<3xi32>": 0 * IDS + 39,
        "%ta = spirv.CompositeConstruct %x : (i64) -> !spirv.array<1 x i64>"
        f" %tb = spirv.CompositeConstruct %id, %ta : (i32, !spirv.array<1 x i64>) -> {pair}"
        f" %tc = spirv.GroupNonUniformBroadcast <Subgroup> %tb, %k7 : {pair}, i32"
        f" %r = spirv.CompositeExtract %tc[1 : i32, 0 : i32] : {pair}": IDS - lane + 7,
    }
    values = RANDOM.integers(-(2**62), 2**62, SIZE)
    for (op, source), row in zip(sources.items(), results("i64", sources, values, size=(5, 3, 5)), strict=True):
        exists = (source >= 0) & (source < SIZE)
        np.testing.assert_array_equal(row[exists], values[source[exists]], op)


def test_the_older_ballot_and_the_election_in_a_workgroup():
    ops = [
        "%t = spirv.KHR.SubgroupBallot %active : vector<4xi32> %r = spirv.CompositeExtract %t[0 : i32] : vector<4xi32>",
        "%t = spirv.GroupNonUniformElect <Workgroup> : i1  %r = spirv.Select %t, %k1, %k0 : i1, i32",
    ]
    ballots, elected = results("i32", ops, IDS)
    np.testing.assert_array_equal(ballots.view(np.uint32), (IDS[:, None] // 32 == IDS // 32) @ (ACTIVE << IDS % 32))
    np.testing.assert_array_equal(elected, IDS == 0)


def test_a_workgroup_op_in_divergent_control_flow_is_reported():
    ir = shader("i32", ["%r = spirv.GroupNonUniformIAdd <Workgroup> <Reduce> %x : i32 -> i32"], masked=True)
    response = respond(ir, execute={"entry": "main", "args": [[0] * 2 * SIZE], "workgroups": [1]})
    assert [(error.code, error.line) for error in response.diagnostics] == [("barrier_divergence", 10)]


def test_lanes_reconverge_whatever_the_order_of_the_blocks():
    op = """spirv.Branch ^head(%k0 : i32)
      ^exit: %r = spirv.GroupNonUniformIAdd <Subgroup> <Reduce> %x : i32 -> i32  spirv.Branch ^store
      ^body: %tn = spirv.GroupNonUniformIAdd <Subgroup> <Reduce> %k1 : i32 -> i32
        %tm = spirv.IAdd %t, %k1 : i32  spirv.Branch ^head(%tm : i32)
      ^head(%t: i32): %tc = spirv.ULessThan %t, %rest : i32  spirv.BranchConditional %tc, ^body, ^exit
      ^store:"""
    assert results("i32", [op], IDS[:9], size=(9, 1, 1)).tolist() == [[36] * 9]


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (
            "%r = spirv.GroupNonUniformIAdd <Subgroup> <ClusteredReduce> %x cluster_size(%k64) : i32, i32 -> i32",
            "large",
        ),
        ("%r = spirv.GroupNonUniformIAdd <Subgroup> <PartitionedReduceNV> %x : i32 -> i32", "PartitionedReduceNV"),
        ("%r = spirv.GroupIAdd <Subgroup> <ClusteredReduce> %x : i32", "ClusteredReduce"),
        ("%t = spirv.GroupNonUniformBallot <Workgroup> %all : vector<4xi32>  %r = spirv.Undef : i32", "workgroup"),
    ],
)
def test_what_the_device_cannot_do_is_refused_at_its_line(op, words):
    error = fails(shader("i32", [op]), execute={"entry": "main", "args": [[0] * 2 * SIZE], "workgroups": [1]})
    assert (error.code, error.line) == ("unsupported", 10) and words in error.message


def function_of(ops):
    return f"""spirv.func @f(%i: i32, %f: f32, %b: i1, %v: vector<4xi32>) "None" {{
      %four = spirv.Constant 4 : i32  %one = spirv.Constant 1 : i32
      {chr(10).join(f"%{number} = spirv.{op}" for number, op in enumerate(ops))}
      spirv.Return }}"""


def every_reduction():
    for name in (name[6:] for name, op in OPS.items() if issubclass(op, spirv.groups.Reduction)):
        value, type = ("%b", "i1") if "Logical" in name else ("%f", "f32") if name[-4] == "F" else ("%i", "i32")
        yield f"{name} <Workgroup> <InclusiveScan> {value} : {type}" + f" -> {type}" * ("NonUniform" in name)
    yield "GroupNonUniformSMax <Subgroup> <ClusteredReduce> %i cluster_size(%four) : i32, i32 -> i32"


OTHERS = [
    "GroupBroadcast <Workgroup> %v, %i : vector<4xi32>, i32",
    "KHR.SubgroupBallot %b : vector<4xi32>",
    "GroupNonUniformElect <Subgroup> : i1",
    *(f"GroupNonUniform{name} <Subgroup> %b : i1" for name in ("All", "Any")),
    "GroupNonUniformAllEqual <Subgroup> %f : f32, i1",
    "GroupNonUniformBallot <Subgroup> %b : vector<4xi32>",
    *(f"GroupNonUniformBallotFind{end}SB <Subgroup> %v : vector<4xi32>, i64" for end in "LM"),
    "GroupNonUniformBallotBitCount <Subgroup> <ExclusiveScan> %v : vector<4xi32> -> i32",
    "GroupNonUniformBroadcast <Subgroup> %f, %four : f32, i32",
    *(f"GroupNonUniformShuffle{mode} <Subgroup> %f, %i : f32, i32" for mode in ("", "Xor", "Up", "Down")),
    "GroupNonUniformRotateKHR <Subgroup> %f, %i, cluster_size(%four) : f32, i32, i32 -> f32",
    "GroupNonUniformQuadSwap <Subgroup> %b %one : i1, i32",
]


def test_every_group_op_round_trips_and_can_be_linked():
    ir = function_of([*every_reduction(), *OTHERS])
    assert all(f"{name} " in ir for name, op in OPS.items() if issubclass(op, spirv.GroupOp))
    assert_round_trips(ir)
    assert "@_Z22__spirv_GroupBroadcastiDv4_jj(i32 2," in lower(ir, "convert-spirv-to-llvm").llvm_ir


def test_a_runtime_is_called_by_the_names_that_upstream_uses():
    ir = function_of([op for op in every_reduction() if not op.startswith("KHR")])
    ours, theirs = transform(ir, "convert-spirv-to-llvm"), upstream("mlir-opt-22", "--convert-spirv-to-llvm", text=ir)
    assert set(re.findall(r"@_Z\w+", ours)) == set(re.findall(r"@_Z\w+", theirs))


def test_the_older_syntax_is_read():
    old = ['GroupNonUniformIAdd "Subgroup" "ClusteredReduce" %i cluster_size(%four) : i32']
    old += ['GroupNonUniformFMax "Workgroup" "Reduce" %f : f32', "GroupNonUniformElect Subgroup : i1"]
    new = ["GroupNonUniformIAdd <Subgroup> <ClusteredReduce> %i cluster_size(%four) : i32, i32 -> i32"]
    new += ["GroupNonUniformFMax <Workgroup> <Reduce> %f : f32 -> f32", "GroupNonUniformElect <Subgroup> : i1"]
    assert transform(function_of(old), "") == transform(function_of(new), "")


def test_the_checks_find_no_race_in_the_memory_that_group_ops_use():
    ops = ["%r = spirv.GroupNonUniformShuffleXor <Workgroup> %x, %k1 : i32, i32"] * 2
    ops.append("%r = spirv.GroupIAdd <Workgroup> <InclusiveScan> %x : i32")
    execute = {"entry": "main", "args": [[1] * 4 * SIZE], "workgroups": [1], "checks": True}
    response = lower(shader("i32", ops), execute=execute, target={"opt_level": 0})
    assert not response.diagnostics and response.execution.args[0][-1] == SIZE
