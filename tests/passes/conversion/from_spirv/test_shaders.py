"""GLSL compute shaders, compiled by glslang, deserialized by upstream, and run directly against NumPy."""

import base64
import subprocess

import numpy as np
import pytest

from support import assert_round_trips, encoded, fails, lower, needs, transform, upstream

pytestmark = needs("glslangValidator", "mlir-translate-22")
RANDOM = np.random.default_rng(4)


@pytest.fixture
def glsl(tmp_path):
    def deserialize(source, environment="vulkan1.0"):
        binary = tmp_path / "shader.spv"
        command = ["glslangValidator", "--target-env", environment, "--stdin", "-S", "comp", "-o", binary]
        done = subprocess.run(command, input=f"#version 450\n{source}", capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout
        return upstream("mlir-translate-22", "--deserialize-spirv", str(binary), text="")

    return deserialize


def dispatch(ir, workgroups, *args, opt_level=2):
    """The arguments after the run. A structured array travels as its bytes."""

    def sent(arg):
        if isinstance(arg, np.ndarray) and arg.dtype.names:
            return encoded(np.frombuffer(arg.tobytes(), np.int8))
        return arg.tolist() if isinstance(arg, np.ndarray) else arg

    execute = {"args": list(map(sent, args)), "workgroups": workgroups}
    after = lower(ir, execute=execute, target={"opt_level": opt_level}).execution.args
    return [
        np.frombuffer(base64.b64decode(new.base64), old.dtype) if hasattr(new, "base64") else np.array(new)
        for old, new in zip(args, after, strict=True)
    ]


def floats(*shape):
    return RANDOM.uniform(-2, 2, shape).astype(np.float32)


def test_buffers_go_by_set_and_binding_and_then_come_push_constants(glsl):
    ir = glsl("""
    layout(local_size_x = 8) in;
    layout(set = 1, binding = 0) buffer Y { float y[]; };
    layout(set = 0, binding = 3) readonly buffer X { float x[]; };
    layout(push_constant) uniform P { uint count; vec2 line; float scale; };
    void main() {
      uint i = gl_GlobalInvocationID.x;
      if (i >= count) return;
      y[i] += scale * (line.x * x[i] + line.y);
    }""")
    x, y = floats(20), floats(24)
    due = y + np.pad(0.5 * (3 * x - 1), (0, 4))
    np.testing.assert_allclose(dispatch(ir, [3], x, y, 20, [3, -1], 0.5)[1], due, atol=1e-6)
    assert_round_trips(ir)


def test_every_built_in_on_a_grid_of_three_dimensions(glsl):
    ir = glsl("""
    layout(local_size_x = 2, local_size_y = 3, local_size_z = 2) in;
    layout(binding = 0) buffer Ids { uvec4 ids[][2]; };
    void main() {
      uvec3 g = gl_GlobalInvocationID, n = gl_NumWorkGroups * gl_WorkGroupSize;
      uint i = (g.z * n.y + g.y) * n.x + g.x;
      ids[i][0] = uvec4(gl_WorkGroupID, 0);
      ids[i][1] = uvec4(gl_LocalInvocationID, gl_LocalInvocationIndex);
    }""")
    (ids,) = dispatch(ir, [3, 1, 2], np.zeros((4, 3, 6, 8), int))
    z, y, x = np.indices((4, 3, 6))
    due = [x // 2, y // 3, z // 2, 0 * x, x % 2, y % 3, z % 2, z % 2 * 6 + y % 3 * 2 + x % 2]
    np.testing.assert_array_equal(ids, np.stack(due, -1))


@pytest.mark.parametrize("opt_level", [0, 2])
def test_tiles_in_workgroup_memory_with_private_state_across_barriers(glsl, opt_level):
    ir = glsl("""
    layout(local_size_x = 4, local_size_y = 4) in;
    layout(constant_id = 0) const uint N = 8;
    layout(binding = 0) buffer A { float a[]; };
    layout(binding = 1) buffer B { float b[]; };
    layout(binding = 2) buffer C { float c[]; };
    shared float left[4][4], right[4][4];
    float sum = 1.0;
    void fetch(uint start) {
      uvec2 l = gl_LocalInvocationID.xy, g = gl_GlobalInvocationID.xy;
      left[l.y][l.x] = a[g.y * N + start + l.x];
      right[l.y][l.x] = b[(start + l.y) * N + g.x];
      memoryBarrierShared();
      barrier();
    }
    void add(int k) { sum += left[gl_LocalInvocationID.y][k] * right[k][gl_LocalInvocationID.x]; }
    void main() {
      for (uint start = 0; start < N; start += 4) {
        fetch(start);
        for (int k = 0; k < 4; k++) add(k);
        barrier();
      }
      c[gl_GlobalInvocationID.y * N + gl_GlobalInvocationID.x] = sum;
    }""")
    a, b = floats(8, 8), floats(8, 8)
    np.testing.assert_allclose(dispatch(ir, [2, 2], a, b, 0 * a, opt_level=opt_level)[2], a @ b + 1, atol=1e-5)
    alone = lower(ir, "convert-spirv-to-llvm").llvm_ir
    assert "@_Z22__spirv_ControlBarrieriii(i32 2, i32 2, i32 264)" in alone
    assert "@gl_LocalInvocationID = external global <3 x i32>" in alone


def test_structs_and_matrices_in_std430_and_std140(glsl):
    ir = glsl("""
    layout(local_size_x = 2) in;
    struct Particle { vec3 position; int age; vec2 spin; };
    layout(std430, binding = 0) buffer Particles { Particle particles[]; };
    layout(std140, binding = 1) uniform World { float weights[2]; layout(row_major) mat3 turn; mat2 twist; };
    void main() {
      #define p particles[gl_GlobalInvocationID.x]
      p.position = turn * p.position * weights[p.age & 1] + turn[1];
      p.spin = p.spin * twist;
      p.age += 1;
    }""")
    particles = np.zeros(4, [("position", "3f4"), ("age", "i4"), ("spin", "2f4"), ("padding", "2i4")])
    particles["position"], particles["spin"], particles["age"], particles["padding"] = (
        floats(4, 3),
        floats(4, 2),
        range(4),
        77,
    )
    world = floats(7, 4)
    weights, turn, twist_columns = world[:2, 0], world[2:5, :3], world[5:, :2]
    got = dispatch(ir, [2], particles, world)[0]
    due = particles["position"] @ turn.T * weights[[0, 1, 0, 1], None] + turn[:, 1]
    np.testing.assert_allclose(got["position"], due, atol=1e-5)
    np.testing.assert_allclose(got["spin"], particles["spin"] @ twist_columns.T, atol=1e-5)
    assert got["age"].tolist() == [1, 2, 3, 4] and (got["padding"] == 77).all()
    error = fails(ir, execute={"args": [[1.0] * 8, world.tolist()]})
    assert error.code == "bad_argument" and "several types" in error.message


def test_a_histogram_by_atomics(glsl):
    ir = glsl("""
    layout(local_size_x = 16) in;
    layout(binding = 0) buffer Values { int values[]; };
    layout(binding = 1) buffer Totals { uint bins[4]; int greatest; };
    shared uint local[4];
    void main() {
      uint l = gl_LocalInvocationIndex;
      int value = values[gl_GlobalInvocationID.x];
      if (l < 4) local[l] = 0;
      barrier();
      atomicAdd(local[bitfieldExtract(uint(value), 1, 2)], 1);
      atomicMax(greatest, value);
      barrier();
      if (l < 4) atomicAdd(bins[l], local[l]);
    }""")
    values = RANDOM.integers(-99, 99, 48)
    assert dispatch(ir, [3], values, [0] * 5)[1].tolist() == [*np.bincount(values >> 1 & 3), values.max()]


def test_math_tables_and_pointer_parameters(glsl):
    ir = glsl("""
    layout(local_size_x = 4) in;
    layout(binding = 0) buffer Data { vec4 data[]; };
    const float table[3] = float[](0.5, -1.0, 2.0);
    void swap(inout float a, inout float b) { float kept = a; a = b; b = kept; }
    void main() {
      uint i = gl_GlobalInvocationID.x;
      vec4 v = data[i];
      swap(v.x, v.w);
      v.xy = vec2(tanh(v.x * 50.0), mod(v.y, table[i % 3]));
      v.z = ldexp(sin(v.z), 3) + asinh(v.z) + round(v.z) + pow(2.0, v.z);
      data[i] = mix(v, clamp(v, -1.0, 1.0), bvec4(false, false, false, v.w > 0.0));
    }""")
    data = floats(8, 4)
    w, y, z, x = data.T
    third = 8 * np.sin(z) + np.arcsinh(z) + np.round(z) + 2**z
    due = [np.tanh(50 * x), y % np.resize([0.5, -1, 2], 8), third, np.minimum(w, 1)]
    np.testing.assert_allclose(dispatch(ir, [2], data)[0], np.stack(due, -1), atol=1e-5)


def test_faults_in_a_shader_name_their_line(glsl):
    ir = glsl("""
    layout(local_size_x = 2) in;
    layout(binding = 0) buffer Data { int data[]; };
    void main() {
      if (gl_LocalInvocationID.x < data[0]) barrier();
      data[2] /= data[1];
    }""")
    for data, code, op in (
        ([1, 1, 1], "barrier_divergence", "ControlBarrier"),
        ([2, 0, 1], "division_by_zero", "SDiv"),
    ):
        error = fails(ir, execute={"args": [data]})
        assert error.code == code and op in ir.splitlines()[error.line - 1]


def test_upstream_reads_structured_control_flow_after_canonicalize(glsl):
    ir = glsl("""layout(binding = 0) buffer Data { int data[]; };
    void main() { for (int i = 0; i < 3; i++) { if (data[i] > 1) data[i] = -data[i]; } }""")
    simplified = transform(ir, "canonicalize,cse")
    upstream("mlir-opt-22", text=simplified)
    assert dispatch(simplified, [1], np.int32([1, 2, 3, 4]))[0].tolist() == [1, -2, -3, 4]


def subgroup_shader(glsl, size, body, helpers=""):
    kinds = ("vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "clustered")
    extensions = "".join(f"#extension GL_KHR_shader_subgroup_{kind} : require\n" for kind in kinds)
    source = f"""{extensions} layout(local_size_x = {size}) in;
    layout(binding = 0) buffer Rows {{ uint rows[][{size}]; }};
    {helpers}
    void main() {{ uint i = gl_LocalInvocationIndex, x = rows[0][i]; {body} }}"""
    return glsl(source, "vulkan1.1")


def test_subgroup_functions_and_variables_among_the_active_invocations(glsl):
    ids, x = np.arange(44), RANDOM.integers(1, 99, 44)
    lane, active, one = ids % 32, ids % 8 > 1, np.ones(44, int)
    peers = (ids[:, None] // 32 == ids // 32) & active
    before, chosen, bit = peers & (ids < ids[:, None]), peers & (x > 50), 1 << lane
    due = {
        "subgroupAdd(uvec3(0, x, 1)).y": peers @ x,
        "uint(subgroupExclusiveAdd(vec2(1, x)).y)": before @ x,
        "subgroupClusteredMax(x, 4)": ((ids[:, None] // 4 == ids // 4) * active * x).max(1),
        "uint(subgroupInclusiveXor(x > 50))": (before @ (x > 50).astype(int) + (x > 50)) % 2,
        "uint(subgroupElect())": lane == 2,
        "uint(subgroupAll(i % 8 > 1))": one,
        "uint(subgroupAny(i == 35))": ids >= 32,
        "uint(subgroupAllEqual(vec2(1, i == 3)))": ids >= 32,
        "subgroupBallot(x > 50).x": chosen @ bit,
        "subgroupBallotExclusiveBitCount(subgroupBallot(x > 50))": (chosen & before).sum(1),
        "subgroupBallotBitCount(uvec4(7))": 3 * one,
        "subgroupBallotFindLSB(subgroupBallot(true))": 2 * one,
        "subgroupBallotFindMSB(subgroupBallot(true))": np.where(ids < 32, 31, 11),
        "subgroupBroadcast(x, 3)": x[ids - lane + 3],
        "subgroupShuffleXor(x, 1)": x[ids ^ 1],
        "subgroupShuffle(x, gl_SubgroupInvocationID | 1)": x[ids | 1],
        "subgroupShuffleUp(x, i & 1) + subgroupShuffleDown(x, ~i & 1)": x + x[ids ^ 1],
        "gl_SubgroupID + 10 * gl_NumSubgroups + 100 * gl_SubgroupSize": ids // 32 + 3220,
        "gl_SubgroupEqMask.x": bit,
        "gl_SubgroupLtMask.x": bit - 1,
        "gl_SubgroupLeMask.x": 2 * bit - 1,
        "gl_SubgroupGeMask.x + gl_SubgroupGeMask.y": 2**32 - bit,
        "gl_SubgroupGtMask.x": 2**32 - 2 * bit,
    }
    stores = "".join(f"rows[{row}][i] = {formula};" for row, formula in enumerate(due, 1))
    ir = subgroup_shader(glsl, 44, f"if (i % 8 > 1) {{ subgroupBarrier(); {stores} }}")
    (rows,) = dispatch(ir, [1], np.vstack([x, np.zeros((len(due), 44), int)]), opt_level=0)
    for (formula, values), row in zip(due.items(), rows.reshape(-1, 44)[1:] % 2**32, strict=True):
        np.testing.assert_array_equal(row, values * active, formula)


def test_invocations_diverge_and_reconverge_as_the_source_is_nested(glsl):
    helpers = """uint count() { return subgroupAdd(1u); }
    uint peers(uint key) { for (uint k = 0; k < 9; k += 1u) { if (k == key) return count(); } return 0; }"""
    body = """
      if (x % 2 == 0) rows[1][i] = count(); else rows[1][i] = count();
      rows[2][i] = peers(x % 5);
      for (uint a = 0; a < x % 4; a += 1u)
        for (uint b = 0; b < 3; b += 1u) { if ((x + a) % 3 == b) rows[3][i] += count(); }
      rows[4][i] = count();
      if (x < 30) return;
      rows[5][i] = count();"""
    x = RANDOM.integers(0, 99, 32)
    (rows,) = dispatch(subgroup_shader(glsl, 32, body, helpers), [1], np.vstack([x, np.zeros((5, 32), int)]))

    def alike(key, active=True):
        return ((key[:, None] == key) & active).sum(1) * active

    nested = sum(alike(x % 3, a < x % 4) for a in range(3))
    due = [x, alike(x % 2), alike(x % 5), nested, alike(0 * x), alike(0 * x, x >= 30)]
    np.testing.assert_array_equal(rows.reshape(6, 32), due)
