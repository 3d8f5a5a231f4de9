"""Control flow, inference, validation, and which ops each pass lowers, also against upstream's passes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import assert_round_trips, fails, needs, respond, run, transform, upstream, upstream_run
from tosa_programs import const, program, random

CONTROL = """
tosa.variable @calls = dense<10> : tensor<1xi32>
func.func @double(%x: tensor<2xi32>, %n: tensor<i32>) -> (tensor<?xi32>, tensor<1xi32>) {
  %one = "tosa.const"() <{values = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %open = tensor.cast %x : tensor<2xi32> to tensor<*xi32>
  %r:2 = tosa.while_loop (%i = %n, %all = %open) : (tensor<i32>, tensor<*xi32>) -> (tensor<i32>, tensor<*xi32>) {
    %more = tosa.greater_equal %i, %one : (tensor<i32>, tensor<i32>) -> tensor<*xi1>
    tosa.yield %more : tensor<*xi1>
  } do {
  ^bb0(%i: tensor<i32>, %all: tensor<*xi32>):
    %last = tosa.equal %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %tail = tosa.cond_if %last (%v = %all) : tensor<i1> (tensor<*xi32>) -> tensor<*xi32> {
    ^bb0(%v: tensor<*xi32>):
      %sum = tosa.add %v, %v : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
      tosa.yield %sum : tensor<*xi32>
    } else {
    ^bb0(%v: tensor<*xi32>):
      tosa.yield %x : tensor<2xi32>
    }
    %longer = tosa.concat %all, %tail {axis = 0 : i32} : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
    %next = tosa.sub %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    tosa.yield %next, %longer : tensor<i32>, tensor<*xi32>
  }
  %before = tosa.variable_read @calls : tensor<1xi32>
  %after = tosa.add %before, %before : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  tosa.variable_write @calls, %after : tensor<1xi32>
  %ranked = tensor.cast %r#1 : tensor<*xi32> to tensor<?xi32>
  return %ranked, %before : tensor<?xi32>, tensor<1xi32>
}
func.func @main(%x: tensor<2xi32>, %n: tensor<i32>) -> (tensor<?xi32>, tensor<1xi32>, tensor<1xi32>) {
  %a:2 = call @double(%x, %n) : (tensor<2xi32>, tensor<i32>) -> (tensor<?xi32>, tensor<1xi32>)
  %b:2 = call @double(%x, %n) : (tensor<2xi32>, tensor<i32>) -> (tensor<?xi32>, tensor<1xi32>)
  return %b#0, %a#1, %b#1 : tensor<?xi32>, tensor<1xi32>, tensor<1xi32>
}
"""


def test_loops_branches_and_variables():
    assert run(CONTROL, [1, 2], 2).results == [[1, 2, 1, 2, 2, 4, 2, 4], [10], [20]]
    assert run(CONTROL, [1, 2], 0, opt_level=0).results[0] == [1, 2]


def test_control_flow_round_trips_before_and_after_inference():
    assert_round_trips(CONTROL)
    inferred = transform(CONTROL, "tosa-infer-shapes")
    assert "tosa.concat" in inferred
    assert not re.search(r"tosa\.(add|concat|greater_equal).*\*", inferred)
    assert transform(inferred, "tosa-infer-shapes,canonicalize") == transform(inferred, "canonicalize")
    assert_round_trips(inferred)


NETWORK = """
func.func private @printMemrefI32(tensor<*xi32>)
func.func @main() {
  %x = "tosa.const"() <{values = dense<IMAGE> : tensor<1x4x4x2xi8>}> : () -> tensor<1x4x4x2xi8>
  %w = "tosa.const"() <{values = dense<WEIGHTS> : tensor<3x3x3x2xi8>}> : () -> tensor<3x3x3x2xi8>
  %bias = "tosa.const"() <{values = dense<[500, -70, 3]> : tensor<3xi32>}> : () -> tensor<3xi32>
  %zp = "tosa.const"() <{values = dense<-3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %m = "tosa.const"() <{values = dense<[1073741824, 1518500250, 2000000000]> : tensor<3xi32>}> : () -> tensor<3xi32>
  %s = "tosa.const"() <{values = dense<[38, 39, 40]> : tensor<3xi8>}> : () -> tensor<3xi8>
  %conv = tosa.conv2d %x, %w, %bias, %zp, %zp {acc_type = i32, dilation = array<i64: 1, 1>,
    pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
    : (tensor<1x4x4x2xi8>, tensor<3x3x3x2xi8>, tensor<3xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x4x4x3xi32>
  %q = tosa.rescale %conv, %m, %s, %zero, %zp {scale32 = true, rounding_mode = DOUBLE_ROUND, per_channel = true,
    input_unsigned = false, output_unsigned = false}
    : (tensor<1x4x4x3xi32>, tensor<3xi32>, tensor<3xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x4x4x3xi8>
  %pool = tosa.avg_pool2d %q, %zp, %zp {acc_type = i32, kernel = array<i64: 3, 2>, pad = array<i64: 1, 0, 0, 1>,
    stride = array<i64: 1, 1>} : (tensor<1x4x4x3xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x4x3xi8>
  %scale = tosa.const_shape {values = dense<[4, 2, 4, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %offset = tosa.const_shape {values = dense<0> : tensor<2xindex>} : () -> !tosa.shape<2>
  %border = tosa.const_shape {values = dense<2> : tensor<2xindex>} : () -> !tosa.shape<2>
  %big = tosa.resize %pool, %scale, %offset, %border {mode = BILINEAR}
    : (tensor<1x3x4x3xi8>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x6x8x3xi32>
  %shape = tosa.const_shape {values = dense<[6, -1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %flat = tosa.reshape %big, %shape : (tensor<1x6x8x3xi32>, !tosa.shape<2>) -> tensor<6x24xi32>
  %any = tensor.cast %flat : tensor<6x24xi32> to tensor<*xi32>
  call @printMemrefI32(%any) : (tensor<*xi32>) -> ()
  return
}
""".replace("IMAGE", str(random((1, 4, 4, 2), np.int8, -128, 128).tolist())).replace(
    "WEIGHTS", str(random((3, 3, 3, 2), np.int8, -128, 128).tolist())
)
CONVERSIONS = ["tosa-to-linalg-named", "tosa-to-linalg", "tosa-to-tensor", "tosa-to-arith{include-apply-rescale}"]
TO_LLVM = (
    "one-shot-bufferize=bufferize-function-boundaries,convert-linalg-to-loops,expand-strided-metadata,lower-affine,"
    "convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"
)


def printed(text):
    return text.partition("data =")[2].split()


def test_a_quantised_network_gives_what_upstream_gives():
    assert_round_trips(NETWORK)
    pipeline = f"builtin.module(func.func({','.join(CONVERSIONS)}))"
    expected = printed(upstream_run(upstream("mlir-opt-22", f"--pass-pipeline={pipeline}", text=NETWORK), TO_LLVM))
    assert len(set(expected)) > 50
    assert printed(run(NETWORK).stdout) == expected
    assert printed(run(NETWORK, pipeline=f"{','.join(reversed(CONVERSIONS))},auto", opt_level=0).stdout) == expected
    assert printed(upstream_run(transform(NETWORK, pipeline), TO_LLVM)) == expected


@pytest.mark.parametrize(
    ("name", "gone"),
    [
        ("tosa-to-linalg-named", {"conv2d", "avg_pool2d"}),
        ("tosa-to-linalg", {"rescale", "resize"}),
        ("tosa-to-tensor", {"reshape"}),
        ("tosa-to-arith", {"const"}),
        ("tosa-to-scf", set()),
        ("tosa-to-linalg-pipeline", {"conv2d", "avg_pool2d", "rescale", "resize"}),
    ],
)
def test_each_pass_does_its_share(name, gone):
    before, after = (set(re.findall(r"tosa\.(\w+)", text)) for text in (NETWORK, transform(NETWORK, name)))
    assert (before - after, after - before) == (gone, set())


def test_the_hint_names_the_missing_passes():
    error = fails(NETWORK, "tosa-to-linalg")
    assert "tosa-to-linalg-named" in error.hint
    assert respond(NETWORK, pipeline=error.suggested_pipeline).status == "ok"


@pytest.mark.parametrize(
    ("type", "op", "said"),
    [
        ("tensor<2x!quant.uniform<i8:f32, 0.5>>", "tosa.identity %x", "quant.uniform"),
        ("tensor<2x!tosa.mxint8>", "tosa.identity %x", "tosa.mxint8"),
        ("tensor<*xf32>", "tosa.exp %x", "ranked"),
        ("tensor<2xi32>", "tosa.exp %x", "not defined on i32"),
        ("tensor<2xf32>", 'tosa.custom %x {operator_name = "nms", domain_name = "", implementation_attrs = ""}', "nms"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(type, op, said):
    error = fails(f"\nfunc.func @f(%x: {type}) -> {type} {{ %r = {op} : ({type}) -> {type} return %r : {type} }}")
    assert (said in error.message, error.code.startswith("unsupported"), error.line) == (True, True, 2)


def unary(op, shape, dtype, attrs="", **options):
    return program(op, [np.zeros(shape, dtype)], [np.zeros(shape, dtype)], attrs, **options)[0]


BYTES = np.zeros((2,), np.int8)
STRICT = "tosa-validate{strict-op-spec-alignment}"
VALIDATED = [
    unary("abs", (2,), np.float32),
    unary("abs", (2,), np.int8),
    unary("abs", (2,), np.int64),
    unary("abs", (2,), np.float64),
    unary("abs", (2,), np.float32).replace("f32", "bf16"),
    unary("abs", (1,) * 7, np.float32),
    unary("abs", (2,), np.float32, dynamic=True),
    unary("bitwise_not", (2,), np.int16),
    unary("clamp", (2,), np.int16, "min_val = 0 : i16, max_val = 1 : i16"),
    unary(
        "max_pool2d",
        (1, 1, 1, 1),
        np.int8,
        "kernel = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 9000>",
    ),
    program("negate", [BYTES, const(1, np.int8), const(2, np.int8)], [BYTES])[0],
    program("negate", [BYTES, BYTES[:1], const(2, np.int8)], [BYTES])[0],
    program("table", [BYTES, const([1] * 256, np.int8)], [BYTES])[0],
    program("table", [BYTES, const([1] * 300, np.int8)], [BYTES])[0],
    NETWORK.replace("-1]", "24]"),
]


@needs("mlir-opt-22")
@pytest.mark.parametrize(
    "pipeline",
    [
        "tosa-attach-target{profiles=pro_int,pro_fp},tosa-validate",
        "tosa-attach-target{profiles=pro_int level=none},tosa-validate{allow-invalid-op-datatype-combinations}",
        f"tosa-attach-target{{profiles=pro_fp extensions=bf16}},{STRICT}",
        "tosa-attach-target{profiles=pro_int extensions=int16,int64,dynamic specification_version=1.1.draft}"
        f",{STRICT}",
        STRICT,
    ],
)
def test_validation_agrees_with_upstream(pipeline):
    pieces = [
        f'"builtin.module"() ({{ {ir} }}) {{test.case = {number}}} : () -> ()' for number, ir in enumerate(VALIDATED)
    ]
    command = ["mlir-opt-22", "--split-input-file", f"--pass-pipeline=builtin.module({pipeline})"]
    output = subprocess.run(
        command, input="\n// -----\n".join(pieces), capture_output=True, text=True, check=False
    ).stdout
    accepted = [
        number for number, ir in enumerate(VALIDATED) if respond(ir, pipeline=pipeline, emit=["mlir"]).status == "ok"
    ]
    assert accepted
    assert accepted == list(map(int, re.findall(r"case = (\d+)", output.replace(" : i64", ""))))


def test_validation_says_what_is_missing():
    error = fails(VALIDATED[4], STRICT)
    assert (error.code, error.line) == ("not_in_profile", 2)
    assert "needs the extension bf16" in error.message
    assert "'int16'" in fails("", "tosa-attach-target{extensions=int116}").hint
    assert_round_trips(transform("", "tosa-attach-target{level=none profiles=pro_fp extensions=fft,bf16}"))


def test_the_manuals_example():
    page = (Path(__file__).parents[4] / "docs" / "tosa.md").read_text()
    assert run(page.split("```mlir")[1].split("```")[0], [[-1, 2, 9]], [[0, 1, 0]]).results == [[[0, 3, 6]]]
