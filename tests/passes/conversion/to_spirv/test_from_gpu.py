"""What the passes write, and what they refuse."""

import re

import pytest

from lowerdeck.passes.base import Context
from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.passes.pipeline.parsing import Step
from lowerdeck.passes.pipeline.running import run_step
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module
from passes.conversion.to_spirv.both_ways import TO_SPIRV, assert_valid, program
from support import assert_round_trips, fails, lower, run, transform

ROW = {"m": "memref<4xi32>"}
STORE = "%v = arith.index_cast %i : index to i32  memref.store %v, %m[%i] : memref<4xi32>"
PIPELINE = "spirv-cpu-pipeline"


def test_a_shader_gets_bindings_an_entry_point_and_its_least_requirements():
    ir = program({**ROW, "scale": "f32"}, STORE, "full", threads=4)
    converted = transform(ir, TO_SPIRV)
    assert "@__spv__kernels Logical GLSL450 requires #spirv.vce<v1.3, [Shader, Matrix], []>" in converted
    assert "@kernel_arg_1 bind(0, 1) : !spirv.ptr<!spirv.struct<(f32 [0])>, StorageBuffer>" in converted
    assert 'spirv.EntryPoint "GLCompute" @kernel, @__builtin__GlobalInvocationId__\n' in converted
    assert 'spirv.ExecutionMode @kernel "LocalSize", 4, 1, 1' in converted
    assert_round_trips(converted)


def test_a_kernel_keeps_its_parameters_and_prints():
    ir = program(ROW, f'{STORE} %b = arith.constant -3 : i8  gpu.printf "é %ld %d\\n", %i, %b : index, i8', "kernel")
    converted = transform(ir, TO_SPIRV.replace("spirv,", "spirv{use-64bit-index=true},", 1))
    assert "Physical64 OpenCL" in converted
    assert "!spirv.ptr<!spirv.array<4 x i32>, CrossWorkgroup>)" in converted
    assert_valid(converted)
    assert run(ir, [9] * 4, pipeline=PIPELINE).stdout == "é 0 -3\n"


def test_a_target_with_float_atomics_uses_them():
    body = "%v = arith.constant 1.5 : f32  %old = memref.atomic_rmw addf %v, %m[] : (f32, memref<f32>) -> f32"
    ir = program({"m": "memref<f32>"}, body, "full", threads=4)
    assert "[SPV_EXT_shader_atomic_float_add]> {" in transform(ir, TO_SPIRV)
    assert run(ir, 1.0, pipeline=PIPELINE).args == [7.0]


def test_with_no_target_every_type_is_allowed():
    body = (
        "%v = memref.load %m[%i] : memref<1xi64>  %w = arith.muli %v, %v : i64  memref.store %w, %m[%i] : memref<1xi64>"
    )
    assert run(program({"m": "memref<1xi64>"}, body), [2**31], pipeline=PIPELINE).args == [[2**62]]


def test_every_op_keeps_a_line_of_the_kernel():
    module = parse_module(Source(program(ROW, STORE, "bare")), ParseOptions())
    for name in TO_SPIRV.split(","):
        run_step(Step(PASSES[name](), ()), module, Context())
    lines = {(op.name, op.loc.position.line) for op in module.walk() if op.dialect == "spirv"}
    assert {("spirv.Store", 3), ("spirv.AccessChain", 3), ("spirv.EntryPoint", 2), ("spirv.Return", 4)} <= lines
    assert {line for _, line in lines} == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ("", ["StorageBuffer", "Workgroup", "Uniform"]),
        ("{client-api=opencl}", ["CrossWorkgroup", "Workgroup", "UniformConstant"]),
    ],
)
def test_memory_spaces_become_storage_classes(options, classes):
    ir = "func.func private @f(memref<f32>, memref<*xi8, #gpu.address_space<workgroup>>) -> memref<2xf32, 4>"
    assert re.findall(r"storage_class<(\w+)>", transform(ir, f"map-memref-spirv-storage-class{options}")) == classes


def test_mapping_first_changes_nothing_in_the_shader():
    ir = program(ROW, STORE, "bare", threads=4)
    direct, mapped = (transform(ir, first + TO_SPIRV) for first in ("", "map-memref-spirv-storage-class,"))
    assert mapped.partition("gpu.module")[0] == direct.partition("gpu.module")[0]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%x = arith.constant 1 : i64", "add Int64"),
        ("%x = arith.constant 1.0 : f64", "add Float64"),
        ("%x = arith.constant 1.0 : f16", "add Float16"),
        ("%x = arith.constant 1.0 : bf16", "no SPIR-V counterpart"),
        ("%x = arith.constant 2147483648 : index", "use-64bit-index"),
        ("%x = memref.dim %m, %c0 : memref<?x?xi32>", "static shape"),
        ("%x = memref.load %m[%i, %i] : memref<?x?xi32>", "static shape"),
        ("%x = memref.alloca(%i) : memref<?xi32>", "size is not known"),
        ('%t = arith.constant true  cf.assert %t, "no"', "cannot stop"),
        ('gpu.printf "hello"', "Kernel capability"),
        (
            "%x = gpu.lane_id  %y = memref.alloca() : memref<index>  memref.store %x, %y[] : memref<index>",
            "GroupNonUniform",
        ),
        (
            "%a = memref.alloca() : memref<i32>  %b = memref.alloca() : memref<i32>  %t = arith.constant true"
            "  %c = arith.select %t, %a, %b : memref<i32>",
            "either of two buffers",
        ),
    ],
)
def test_what_would_be_narrowed_or_lost_is_refused_at_its_line(body, words):
    error = fails(program({"m": "memref<?x?xi32>"}, body, "bare"), TO_SPIRV)
    assert error.line == 3
    assert words in error.rendered


def test_auto_takes_spirv_only_for_a_module_that_asks_for_it():
    for target in (None, "bare"):
        response = lower(program(ROW, STORE, target, threads=4), execute={"args": [[9] * 4]})
        assert response.execution.args == [[0, 1, 2, 3]]
        assert ("convert-gpu-to-spirv" in response.pipeline) == (target is not None)


def test_recursion_is_refused():
    helpers = "func.func @f() { call @f() : () -> ()  return }"
    assert "recursive" in fails(program(ROW, "func.call @f() : () -> ()", helpers=helpers), TO_SPIRV).message


def test_a_missing_extension_is_named():
    assert "SPV_KHR_storage_buffer_storage_class" in fails(program(ROW, STORE, "v1.0, [Shader], []"), TO_SPIRV).hint
