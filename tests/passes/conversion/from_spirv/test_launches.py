"""How a launch binds its arguments to a shader, from host code and in a direct run."""

import pytest

from support import fails, lower, run

BUFFER = "!spirv.ptr<!spirv.struct<(!spirv.rtarray<i32, stride=4> [0])>, StorageBuffer>"
ID = "!spirv.ptr<vector<3xi32>, Input>"

# to[i] += from[i] * factor, twice, where `factor` is a Private variable that starts at 10 and then grows by `step`.
SHADER = f"""
spirv.module @__spv__kernels Logical GLSL450 {{
  spirv.SpecConstant @ten = 10 : i32
  spirv.GlobalVariable @factor initializer(@ten) : !spirv.ptr<i32, Private>
  spirv.GlobalVariable @id built_in("GlobalInvocationId") : {ID}
  spirv.GlobalVariable @step bind(0, 2) : !spirv.ptr<!spirv.struct<(i32 [0])>, StorageBuffer>
  spirv.GlobalVariable @to bind(0, 1) : {BUFFER}
  spirv.GlobalVariable @from bind(0, 0) : {BUFFER}
  spirv.func @add() "None" {{
    %zero = spirv.Constant 0 : i32
    %id = spirv.mlir.addressof @id : {ID}
    %ids = spirv.Load "Input" %id : vector<3xi32>
    %i = spirv.CompositeExtract %ids[0 : i32] : vector<3xi32>
    %from = spirv.mlir.addressof @from : {BUFFER}
    %to = spirv.mlir.addressof @to : {BUFFER}
    %source = spirv.AccessChain %from[%zero, %i] : {BUFFER}, i32, i32 -> !spirv.ptr<i32, StorageBuffer>
    %target = spirv.AccessChain %to[%zero, %i] : {BUFFER}, i32, i32 -> !spirv.ptr<i32, StorageBuffer>
    %factor = spirv.mlir.addressof @factor : !spirv.ptr<i32, Private>
    %f = spirv.Load "Private" %factor : i32
    %x = spirv.Load "StorageBuffer" %source : i32
    %product = spirv.IMul %x, %f : i32
    %old = spirv.AtomicIAdd <Device> <None> %target, %product : !spirv.ptr<i32, StorageBuffer>
    %block = spirv.mlir.addressof @step : !spirv.ptr<!spirv.struct<(i32 [0])>, StorageBuffer>
    %held = spirv.Load "StorageBuffer" %block : !spirv.struct<(i32 [0])>
    %step = spirv.CompositeExtract %held[0 : i32] : !spirv.struct<(i32 [0])>
    %grown = spirv.IAdd %f, %step : i32
    spirv.Store "Private" %factor, %grown : i32
    spirv.Return
  }}
  spirv.func @twice() "None" {{
    spirv.FunctionCall @add() : () -> ()
    spirv.FunctionCall @add() : () -> ()
    spirv.Return
  }}
  spirv.EntryPoint "GLCompute" @twice, @id
  spirv.ExecutionMode @twice "LocalSize", 2, 1, 1
}}"""


def program(types=("memref<?xi32>", "memref<4xi32>", "index"), arguments="%a %b %c", threads="%two", shader=SHADER):
    by_name = dict(zip(("%a", "%b", "%c"), types, strict=True))
    passed = arguments.split()
    return f"""module attributes {{gpu.container_module}} {{
      func.func @main({", ".join(f"{name}: {type}" for name, type in by_name.items())}) {{
        %one = arith.constant 1 : index  %two = arith.constant 2 : index
        gpu.launch_func @kernels::@twice blocks in (%two, %one, %one) threads in ({threads}, %one, %one)
          args({", ".join(f"{name} : {by_name[name]}" for name in passed)})
        return
      }}
      gpu.module @kernels {{
        gpu.func @twice({", ".join(f"%p{i}: {by_name[name]}" for i, name in enumerate(passed))}) kernel {{ gpu.return }}
      }}
      {shader}
    }}"""


@pytest.mark.parametrize("pipeline", ["auto", "lower-host-to-llvm,convert-spirv-to-llvm"])
def test_a_launch_runs_every_invocation_with_its_own_private_variable(pipeline):
    assert run(program(), [1, 2, 3, 4], [5, 5, 5, 5], 1, pipeline=pipeline).args[1] == [26, 47, 68, 89]


def test_arguments_may_be_one_buffer():
    assert run(program(arguments="%a %a %c"), [1, 2, 3, 4], [0] * 4, 0).args[0] == [121, 242, 363, 484]


def test_the_shader_decides_the_size_of_a_workgroup():
    response = lower(program(threads="%one"), execute={"args": [[1] * 4, [0] * 4, 0]})
    assert response.execution.args[1] == [20] * 4
    assert [(warning.code, warning.line) for warning in response.diagnostics] == [("workgroup_size", 4)]


def test_host_code_dispatches_in_a_loop():
    host = """
    func.func @main(%a: memref<4xi32>, %b: memref<2x2xi32>) {
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      scf.for %groups = %one to %three step %one {
        spirv.mlir.dispatch @__spv__kernels::@twice[%groups, %one, %one](%a, %b, %groups : memref<4xi32>, memref<2x2xi32>, index)
      }
      return
    }"""  # noqa: E501
    assert run(SHADER + host, [1] * 4, [[0, 0], [0, 0]]).args[1] == [[43, 43], [22, 22]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arguments": "%a %b"}, "takes 3 arguments"),
        ({"types": ("memref<?xi64>", "memref<4xi32>", "i32")}, "whose elements are i32"),
        ({"types": ("memref<4xi32, strided<[?]>>", "memref<4xi32>", "i32")}, "dynamic layout"),
        ({"types": ("memref<*xi32>", "memref<4xi32>", "i32")}, "which holds"),
        ({"types": ("memref<4xi32>", "memref<4xi32>", "f32")}, "which holds i32"),
        ({"types": ("memref<4xi32>", "memref<4xi32>", "memref<0xi32>")}, "needs 4 bytes and gets 0"),
    ],
)
def test_arguments_that_do_not_fit(changes, words):
    error = fails(program(**changes))
    assert error.line == 4 and words in error.message


def test_vectors_of_three_must_lie_as_the_host_has_them():
    shader = """spirv.module @__spv__kernels Logical GLSL450 {
      spirv.GlobalVariable @v bind(0, 0) : !spirv.ptr<!spirv.struct<(!spirv.rtarray<vector<3xf32>, stride=12> [0])>, Uniform>
      spirv.func @twice() "None" { spirv.Return }
    }"""  # noqa: E501
    assert "12 bytes apart" in fails(program(("memref<2xvector<3xf32>>", "i8", "i8"), "%a", shader=shader)).message


def test_a_dynamic_memref_that_is_too_small_stops_the_run():
    ir = program(types=("memref<4xi32>", "memref<4xi32>", "memref<?xi32>"))
    error = fails(ir, execute={"args": [[0] * 4, [0] * 4, []]})
    assert (error.code, error.line) == ("assertion_failed", 4)


def test_a_kernel_takes_its_own_parameters():
    ir = """
    spirv.module Physical64 OpenCL {
      spirv.GlobalVariable @id built_in("GlobalLinearId") : !spirv.ptr<i64, Input>
      spirv.func @fill(%out: !spirv.ptr<f64, CrossWorkgroup>, %x: f64) "None"
          attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 2, 1]>} {
        %id = spirv.mlir.addressof @id : !spirv.ptr<i64, Input>
        %i = spirv.Load "Input" %id : i64
        %p = spirv.PtrAccessChain %out[%i] : !spirv.ptr<f64, CrossWorkgroup>, i64 -> !spirv.ptr<f64, CrossWorkgroup>
        %scaled = spirv.GL.Ldexp %x : f64, %i : i64 -> f64
        %parts = spirv.GL.FrexpStruct %scaled : f64 -> !spirv.struct<(f64, i32)>
        %significand = spirv.CompositeExtract %parts[0 : i32] : !spirv.struct<(f64, i32)>
        %sum = spirv.FAdd %scaled, %significand : f64
        spirv.Store "CrossWorkgroup" %p, %sum : f64
        spirv.Return
      }
    }"""
    execute = {"entry": "fill", "args": [[0] * 5, 3], "workgroups": [2]}
    assert lower(ir, execute=execute).execution.args[0] == [3.75, 6.75, 12.75, 24.75, 0]


ARGS = [[1, 1], [0, 0], 5]


def test_the_signature_of_an_entry_point_lists_what_a_run_takes():
    helper, entry = lower(SHADER, "", emit=["signatures"]).signatures
    assert (helper.workgroup_size, entry.workgroup_size) == (None, [2, 1, 1])
    assert [parameter.name for parameter in entry.parameters] == ["from", "to", "step"]
    assert entry.parameters[0].type == BUFFER


def test_a_direct_run_has_one_workgroup_unless_told():
    assert run(SHADER, *ARGS, entry="twice").args == [[1, 1], [25, 25], 5]


@pytest.mark.parametrize(
    ("old", "new", "execute", "code", "words"),
    [
        ("", "", {"args": ARGS[:2]}, "bad_argument", "the buffer at (0, 2)"),
        ("", "", {"args": [*ARGS[:2], []]}, "bad_argument", "at least 4 bytes"),
        ("", "", {"args": [[1, [1]], *ARGS[1:]]}, "bad_argument", "argument 0"),
        ("", "", {"entry": "add", "workgroups": [2]}, "bad_entry", "not the entry point"),
        ("", "", {"workgroups": [1, 70000]}, "invalid_launch", "65,535"),
        ("", "", {"device": "cuda"}, "unsupported", "cpu device"),
        ('"GLCompute"', '"Vertex"', {}, "unsupported", "Vertex shader"),
        ('"LocalSize"', '"LocalSizeHint"', {}, "invalid_op", "no workgroup size"),
        ('"LocalSize"', '"RoundingModeRTZ"', {}, "unsupported", "RoundingModeRTZ"),
        ("GlobalInvocationId", "FragCoord", {}, "unsupported", "FragCoord"),
        ("GlobalInvocationId", "LocalInvocationIndex", {}, "invalid_op", "an integer"),
        (" bind(0, 2)", "", {"args": ARGS[:2]}, "unsupported", "gets no value"),
    ],
)
def test_direct_runs_that_are_refused(old, new, execute, code, words):
    error = fails(SHADER.replace(old, new), execute={"entry": "twice", "args": ARGS, **execute})
    assert error.code == code and words in error.message


def test_a_pipeline_that_leaves_the_launch_says_what_to_add():
    error = fails(SHADER, "convert-spirv-to-llvm", execute={"entry": "twice", "args": ARGS})
    assert error.code == "not_lowered" and "add lower-host-to-llvm before" in error.hint
