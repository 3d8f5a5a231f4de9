"""The built-in functions."""

import math
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lowerdeck.ir.types import F32, F64, I16, I32, IntegerType, MemRefType
from lowerdeck.runtime import symbols
from lowerdeck.runtime.child.cpu_device import CpuDevice
from lowerdeck.runtime.child.gpu import GpuRuntime
from lowerdeck.runtime.child.jit import Jit
from support import needs

I128 = IntegerType(128)
RUNNER_LIBRARIES = [Path(f"/usr/lib/llvm-22/lib/libmlir_{name}_utils.so") for name in ("runner", "c_runner")]
needs_libraries = pytest.mark.skipif(
    not all(map(Path.exists, RUNNER_LIBRARIES)), reason="not installed: libmlir-22-dev"
)
baseline_cpu = pytest.mark.parametrize("cpu", ["x86-64" if platform.machine() == "x86_64" else "generic"])


def tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done


def test_every_built_in_has_an_address():
    support = Jit().support
    GpuRuntime(CpuDevice([], support.utilities, support.pool), support.utilities)
    assert [name for name in sorted({*symbols.BUILT_IN, *symbols.LIBDEVICE}) if not support.address(name)] == []


def showcase():
    """MLIR that calls each kind of printer."""
    declared, body = {}, []

    def call(name, operands="", types="", result="()", attributes=""):
        declared[name] = f"func.func private @{name}({types}) -> {result} {attributes}"
        body.append(f"{'' if result == '()' else f'%r{len(body)} = '}call @{name}({operands}) : ({types}) -> {result}")
        return f"%r{len(body) - 1}"

    def value(operation):
        body.append(f"%v{len(body)} = {operation}")
        return f"%v{len(body) - 1}"

    def memref(type, contents):
        name = f"g{len(body)}"
        declared[name] = f"memref.global @{name} : {type} = dense<{contents}>"
        return value(f"memref.get_global @{name} : {type}")

    def unranked(shape, element, contents):
        type = f"memref<{shape}{element}>"
        return value(f"memref.cast {memref(type, contents)} : {type} to memref<*x{element}>")

    c_interface = "attributes {llvm.emit_c_interface}"
    reals = "[0.1, -0.0, 1.0e-7, 1234.5, 6.0e4]"
    cube = str(np.arange(-6, 18).reshape(2, 3, 4).tolist())
    for suffix, element, shape, contents in [
        ("I8", "i8", "3x", "[65, 66, 48]"),
        ("I16", "i16", "1x2x1x", "[[[-1], [2]]]"),
        ("I32", "i32", "2x3x4x", cube),
        ("I64", "i64", "", "-5"),
        ("Ind", "index", "2x", "[-1, 1]"),
        ("F16", "f16", "5x", reals),
        ("BF16", "bf16", "5x", reals),
        ("F32", "f32", "2x2x", "[[0x7FC00000, 0xFFC00000], [0xFF800000, 123456789.0]]"),
        ("F64", "f64", "5x", reals),
        ("C32", "complex<f32>", "2x", "[(1.0, 2.5), (-3.0, 0.0)]"),
    ]:
        call(f"printMemref{suffix}", unranked(shape, element, contents), f"memref<*x{element}>", attributes=c_interface)
    call("printMemrefShapeI32", unranked("2x3x4x", "i32", cube), "memref<*xi32>", attributes=c_interface)
    call("printMemref2dF32", memref("memref<2x2xf32>", "1.5"), "memref<2x2xf32>", attributes=c_interface)
    vectors = "memref<1x2xvector<4x4xf32>>"
    buffer, zero, one = value(f"memref.alloc() : {vectors}"), *(value(f"arith.constant {n} : index") for n in (0, 1))
    grid = value(f"arith.constant dense<{np.arange(16.0).reshape(4, 4).tolist()}> : vector<4x4xf32>")
    body.extend(f"memref.store {grid}, {buffer}[{zero}, {column}] : {vectors}" for column in (zero, one))
    call("printMemrefVector4x4xf32", buffer, vectors, attributes=c_interface)
    pair = ", ".join(unranked("3x", "f32", contents) for contents in ("[1.0, 2.0, 3.0]", "[1.0000001, 2.5, 4.0]"))
    call("printU64", call("verifyMemRefF32", pair, "memref<*xf32>, memref<*xf32>", "i64", c_interface), "i64")

    source, target = memref("memref<2x3x4xi32>", cube), value("memref.alloc() : memref<4x2x3xi32>")
    turned_type = "memref<4x2x3xi32, strided<[1, 12, 4]>>"
    turned = value(f"memref.transpose {source} (a, b, c) -> (c, a, b) : memref<2x3x4xi32> to {turned_type}")
    body.append(f"memref.copy {turned}, {target} : {turned_type} to memref<4x2x3xi32>")
    copied = value(f"memref.cast {target} : memref<4x2x3xi32> to memref<*xi32>")
    call("printMemrefI32", copied, "memref<*xi32>", attributes=c_interface)

    for element, contents in [("f16", reals), ("bf16", reals), ("f32", reals), ("f64", reals), ("i64", "-7")]:
        body.append(
            f"vector.print {value(f'arith.constant dense<{contents}> : vector<5x{element}>')} : vector<5x{element}>"
        )
    body.append('vector.print str "100% text"')
    call("printU64", value("arith.constant -1 : i64"), "i64")
    call("printFlops", value("arith.constant 1.5e9 : f64"), "f64")
    generator = call("rtsrand", value("arith.constant 42 : i64"), "i64", "!llvm.ptr")
    for highest in (9, 1000, 2**32 - 1, 2**40 + 5, -1):
        operands = f"{generator}, {value(f'arith.constant {highest} : i64')}"
        call("printU64", call("rtrand", operands, "!llvm.ptr, i64", "i64"), "i64")
    call("rtdrand", generator, "!llvm.ptr")
    return "\n".join([*declared.values(), "func.func @main() {", *body, "return", "}"])


@needs("mlir-opt-22", "mlir-translate-22", "mlir-runner-22")
@needs_libraries
def test_output_is_upstreams_to_the_byte(run):
    passes = "convert-vector-to-scf convert-scf-to-cf expand-strided-metadata convert-vector-to-llvm convert-to-llvm"
    flags = [f"--{name}" for name in (*passes.split(), "reconcile-unrealized-casts")]
    lowered = tool("mlir-opt-22", *flags, text=showcase().encode()).stdout
    libraries = ",".join(map(str, RUNNER_LIBRARIES))
    theirs = tool("mlir-runner-22", "--entry-point-result=void", f"--shared-libs={libraries}", text=lowered)
    ours = run(tool("mlir-translate-22", "--mlir-to-llvmir", text=lowered).stdout.decode()).execution
    assert re.sub(r"0x\w+", "", ours.stdout) == re.sub(r"0x\w+", "", theirs.stdout.decode())
    assert ours.stderr == theirs.stderr.decode()


def test_output_keeps_the_programs_order(run):
    program = """
    declare i32 @printf(ptr, ...)
    declare i32 @putchar(i32)
    declare void @printMemrefI32(i64, ptr)
    declare void @_mlir_ciface_printF32(float)
    @format = constant [4 x i8] c"%d,\\00"
    @seven = global i32 7
    @descriptor = global {ptr, ptr, i64} {ptr @seven, ptr @seven, i64 0}
    define void @main() {
      call i32 (ptr, ...) @printf(ptr @format, i32 1)
      call void @printMemrefI32(i64 0, ptr @descriptor)
      call i32 @putchar(i32 33)
      call void @_mlir_ciface_printF32(float 2.5)
      ret void
    }"""
    stdout = run(program).execution.stdout
    assert re.fullmatch(r"1,Unranked Memref base@ = 0x\w+ rank = 0 .* data = \n\[7\]\n!2.5", stdout)


@pytest.mark.parametrize("arguments", ["i64 0, ptr @left, i64 0, ptr @right", "i64 0, ptr @left, ptr @right"])
def test_verify_without_the_c_interface(run, arguments):
    program = f"""
    declare i64 @verifyMemRefI32({re.sub(r" [@0][a-z]*", "", arguments)})
    @data = global [2 x i32] [i32 1, i32 2]
    @left = global {{ptr, ptr, i64}} {{ptr null, ptr @data, i64 0}}
    @right = global {{ptr, ptr, i64}} {{ptr null, ptr getelementptr (i32, ptr @data, i64 1), i64 0}}
    define void @main() {{
      call i64 @verifyMemRefI32({arguments})
      ret void
    }}"""
    assert run(program).execution.stderr == "1 != 2 offset = 0\n"


def convert_each(run, cpu, source, target, operation, values):
    """Apply a conversion to a table. A 16-bit float is passed as its bits."""
    types = {"half": I16, "bfloat": I16, "float": F32, "double": F64}
    program = f"""
    define void @main(ptr %in, ptr %out) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %from = getelementptr {source}, ptr %in, i64 %i
      %to = getelementptr {target}, ptr %out, i64 %i
      %value = load {source}, ptr %from
      %result = {operation} {source} %value to {target}
      store {target} %result, ptr %to
      %next = add i64 %i, 1
      %more = icmp ult i64 %next, {len(values)}
      br i1 %more, label %loop, label %done
    done:
      ret void
    }}"""
    inputs = [MemRefType((len(values),), types[name]) for name in (source, target)]
    outcome = run(program, inputs, args=[values.tolist(), [0] * len(values)], bare_pointers=True, cpu=cpu)
    return outcome.execution.args[1]


@baseline_cpu
def test_every_half_widens_exactly(run, cpu):
    bits = np.arange(2**16, dtype=np.uint16)
    widened = np.array(convert_each(run, cpu, "half", "float", "fpext", bits), dtype=object).astype(np.float32)
    np.testing.assert_array_equal(widened, bits.view(np.float16).astype(np.float32))


@baseline_cpu
@pytest.mark.parametrize(("source", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("target", ["half", "bfloat"])
def test_narrowing_rounds_once_to_nearest_even(run, cpu, source, dtype, target):
    infinity = 0x7C00 if target == "half" else 0x7F80
    bits = np.arange(infinity, dtype=np.uint32)
    exact = bits.astype(np.uint16).view(np.float16) if target == "half" else (bits << 16).view(np.float32)
    steps = np.diff(exact.astype(np.float64))
    ties = (exact + np.append(steps, steps[-1]) / 2).astype(dtype)
    values = np.concatenate([ties, np.nextafter(ties, dtype(0)), -np.nextafter(ties, dtype(np.inf)), [np.inf, np.nan]])
    *rounded, nan = np.array(convert_each(run, cpu, source, target, "fptrunc", values)) % 2**16
    assert rounded == [*(bits + bits % 2), *bits, *(bits + 0x8001), infinity]
    assert nan & 0x7FFF > infinity


@baseline_cpu
def test_wide_arithmetic_and_math_calls(run, cpu):
    program = """
    define {i128, i128, double, i128, double, double} @main(i128 %a, i128 %b, double %x, i32 %n) {
      %quotient = sdiv i128 %a, %b
      %remainder = urem i128 %b, 1000000007
      %real = sitofp i128 %a to double
      %whole = fptosi double %real to i128
      %power = call double @llvm.powi.f64.i32(double %x, i32 %n)
      %sin = call double @llvm.sin.f64(double %x)
      %cos = call double @llvm.cos.f64(double %x)
      %sum = fadd double %sin, %cos
      %1 = insertvalue {i128, i128, double, i128, double, double} poison, i128 %quotient, 0
      %2 = insertvalue {i128, i128, double, i128, double, double} %1, i128 %remainder, 1
      %3 = insertvalue {i128, i128, double, i128, double, double} %2, double %real, 2
      %4 = insertvalue {i128, i128, double, i128, double, double} %3, i128 %whole, 3
      %5 = insertvalue {i128, i128, double, i128, double, double} %4, double %power, 4
      %6 = insertvalue {i128, i128, double, i128, double, double} %5, double %sum, 5
      ret {i128, i128, double, i128, double, double} %6
    }"""
    a, b = -(3**70), 7**30
    outcome = run(program, [I128, I128, F64, I32], [I128, I128, F64, I128, F64, F64], [a, b, 1.5, 3], cpu=cpu)
    assert outcome.execution.results == [
        *(-(-a // b), b % 1000000007, float(a), int(float(a)), 3.375),
        pytest.approx(math.sin(1.5) + math.cos(1.5)),
    ]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="long double is f80 only on x86")
def test_long_double_functions_can_be_called(run):
    llvm_ir = """declare x86_fp80 @cbrtl(x86_fp80)
    define double @main(double %x) {
      %wide = fpext double %x to x86_fp80
      %root = call x86_fp80 @cbrtl(x86_fp80 %wide) nobuiltin
      %result = fptrunc x86_fp80 %root to double
      ret double %result
    }"""
    assert run(llvm_ir, [F64], [F64], [27], externals={"cbrtl": None}).execution.results == [3]
