"""Sets up the built-ins that one program needs, and compiles or links it against them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowerdeck.codegen.launches import Kernel
from lowerdeck.codegen.targets import Machine
from lowerdeck.runtime.checker.library import Checker
from lowerdeck.runtime.child.cpu_device import CpuDevice
from lowerdeck.runtime.child.cuda_device import CudaDevice
from lowerdeck.runtime.child.gpu import Device, GpuRuntime
from lowerdeck.runtime.child.jit import Executable, Jit, Linkage, ObjectCode
from lowerdeck.runtime.child.thunk import Signature
from lowerdeck.runtime.protocol import Fields


class Loader:
    def __init__(self, jit: Jit, recipe: Fields, gpu: CudaDevice | None, checker_library: bytes = b"") -> None:
        """With no `gpu`, kernels run on the cpu device."""
        self.support = jit.support
        self._jit, self._recipe = jit, recipe
        self.checker = Checker(jit, checker_library) if recipe["checked"] else None
        self.device: Device | None = None
        self._cpu: CpuDevice | None = None
        if recipe["gpu_modules"] is not None:
            if gpu is None:
                modules = [(code, [Kernel(*row) for row in rows]) for code, rows in recipe["gpu_modules"]]
                self.device = self._cpu = CpuDevice(modules, jit.support.utilities, jit.support.pool)
                GpuRuntime(self._cpu, jit.support.utilities)
            else:
                self.device = gpu
                GpuRuntime(gpu, jit.support.utilities)
                gpu.launches.sites = jit.support.note_calls_of("mgpuModuleGetFunction")  # Each launch starts with one.

    def compile(self, llvm_ir: str, gpu_modules: Sequence[str]) -> ObjectCode:
        recipe = self._recipe
        return self._jit.compile(
            llvm_ir,
            Machine(*recipe["machine"]),
            [Signature.of(*each) for each in recipe["signatures"]],
            [name for name, _, _ in recipe["data"]],
            gpu_modules,
            self._cpu.symbols if self._cpu else (),
            self.checker.inlined if self.checker else "",
            requires_first=recipe["requires_first"],
        )

    def link(self, image: bytes, linkage: Linkage, data: Mapping[str, int]) -> Executable:
        executable = self._jit.link(image, linkage, data)
        self.support.set_range("code_range", *executable.code)
        if self._cpu is not None:
            self._cpu.addresses = executable.addresses
        return executable
