"""Runs one kernel through SPIR-V and through NVVM, and validates the SPIR-V with upstream's tools."""

import shutil
import subprocess

from support import lower, transform

TO_SPIRV = "convert-gpu-to-spirv,spirv-lower-abi-attrs,spirv-update-vce"
BUFFERS = "SPV_KHR_storage_buffer_storage_class"
TARGETS = {
    "bare": f"v1.0, [Shader], [{BUFFERS}]",
    "wide": f"v1.0, [Shader, Int64, Int64Atomics, Float16, Float64], [{BUFFERS}]",
    "storage": "v1.5, [Shader, StorageBuffer8BitAccess, StorageBuffer16BitAccess], []",
    "full": "v1.5, [Shader, Int8, Int16, Int64, Float16, Float64, StorageBuffer8BitAccess, StorageBuffer16BitAccess,"
    " GroupNonUniform, AtomicFloat32AddEXT], [SPV_EXT_shader_atomic_float_add]",
    "kernel": "v1.0, [Kernel, Addresses, Int8, Int16, Int64, Float16, Float64, Vector16], []",
}
CONSTANTS = " ".join(f"%c{n} = arith.constant {n} : index" for n in range(9))


def program(parameters, body, target=None, *, threads=1, blocks=1, attributions="", helpers=""):
    """The body starts on line 3. It has %c0 to %c8, and its global id in %i."""
    signature = ", ".join(f"%{name}: {type}" for name, type in parameters.items())
    environment = f", spirv.target_env = #spirv.target_env<#spirv.vce<{TARGETS.get(target, target)}>,"
    environment += " #spirv.resource_limits<>>"
    return f"""module attributes {{gpu.container_module{environment if target else ""}}} {{ gpu.module @kernels {{
      gpu.func @kernel({signature}) {attributions} kernel {{ {CONSTANTS} %i = gpu.global_id x
        {body}
        gpu.return
      }}
      {helpers}
    }}
    func.func @main({signature}) {{
      %one = arith.constant 1 : index
      %blocks = arith.constant {blocks} : index
      %threads = arith.constant {threads} : index
      gpu.launch_func @kernels::@kernel blocks in (%blocks, %one, %one) threads in (%threads, %one, %one)
        args({signature})
      return
    }} }}"""


def _after(ir, pipeline, arguments):
    """These kernels are long, so only the SPIR-V and the end result are verified."""
    return lower(ir, pipeline, execute={"args": arguments}, target={"opt_level": 0}, verify_each=False).execution.args


def both_ways(parameters, body, arguments, targets, **launch):
    """The arguments after the run: first by NVVM, then for each target."""
    expected = _after(program(parameters, body, **launch), "auto", arguments)
    assert expected != arguments
    for target in targets:
        ir = program(parameters, body, target, **launch)
        assert_valid(transform(ir, TO_SPIRV, verify_each=False))
        yield target, expected, _after(ir, "spirv-cpu-pipeline", arguments)


def assert_agree(parameters, body, arguments, targets=("bare",), **launch):
    for target, expected, actual in both_ways(parameters, body, arguments, targets, **launch):
        assert repr(actual) == repr(expected), target


def assert_valid(converted):
    """Upstream reads and serializes the spirv.module, and Khronos's validator accepts the binary."""
    module = converted[converted.index("  spirv.module") : converted.index("  gpu.module")]
    if not shutil.which("mlir-translate-22"):
        return
    command = ["mlir-translate-22", "--no-implicit-module", "--serialize-spirv"]
    binary = subprocess.run(command, input=module.encode(), capture_output=True, timeout=60, check=False)
    assert binary.returncode == 0, binary.stderr.decode()[:2000]
    if shutil.which("spirv-val"):
        verdict = subprocess.run(["spirv-val", "-"], input=binary.stdout, capture_output=True, timeout=60, check=False)
        assert verdict.returncode == 0, (verdict.stdout + verdict.stderr).decode()[:2000]
