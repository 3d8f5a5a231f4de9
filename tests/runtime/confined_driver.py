"""Starts NVIDIA's real driver as a job's child does, and has its compiler turn the PTX on stdin into a cubin.

With no card, cuInit gets as far as looking for one, and cuModuleLoad cannot be reached. So this loads the compiler's
library itself, as late as the driver would: under both Landlock and seccomp.
"""

import ctypes
import json
import sys

from lowerdeck.runtime.child import confinement, cuda_confinement
from lowerdeck.runtime.child.cuda_driver import Driver
from lowerdeck_api import Limits

ptx, seccomp, limits = sys.stdin.buffer.read(), confinement.load_seccomp(), Limits()
driver = Driver()
cuda_confinement.restrict_files()
(status,) = driver.api.cuInit(0)
confinement.limit_resources(limits.memory_bytes, limits.output_bytes, with_driver=True)
cuda_confinement.restrict_system_calls(seccomp)

library, compiler, size = ctypes.CDLL("libnvidia-ptxjitcompiler.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
assert library.nvPTXCompilerCreate(ctypes.byref(compiler), ctypes.c_size_t(len(ptx)), ptx) == 0
assert library.nvPTXCompilerCompile(compiler, 1, (ctypes.c_char_p * 1)(b"--gpu-name=sm_80")) == 0
assert library.nvPTXCompilerGetCompiledProgramSize(compiler, ctypes.byref(size)) == 0
cubin = ctypes.create_string_buffer(size.value)
assert library.nvPTXCompilerGetCompiledProgram(compiler, cubin) == 0
reads = confinement.libc.open(__file__.encode(), 0) >= 0
print(json.dumps({"start": status.name, "magic": cubin.raw[1:4].decode(), "reads other files": reads}))
