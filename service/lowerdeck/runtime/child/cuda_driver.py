"""NVIDIA's driver API, through cuda-bindings. Any error ends the run with a diagnostic."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from lowerdeck.runtime.child.utilities import ProgramFault

SUCCESS = 0
_BAD_ADDRESS = "a kernel can use memory from gpu.alloc or gpu.host_register. The cpu device names the line of a fault"
# The errors that a kernel raises, which every later call then returns. Each has its diagnostic's code and hint.
_OF_KERNELS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": ("segfault", _BAD_ADDRESS),
    "CUDA_ERROR_MISALIGNED_ADDRESS": ("segfault", "a GPU needs each access to be aligned to its size"),
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": ("segfault", "this op cannot access memory of that address space"),
    "CUDA_ERROR_HARDWARE_STACK_ERROR": ("stack_overflow", "look for deep recursion, or a memref.alloca in a loop"),
    "CUDA_ERROR_ASSERT": ("assertion_failed", "its message is in stderr"),
    "CUDA_ERROR_LAUNCH_TIMEOUT": ("cuda_error", "a GPU that drives a display stops a kernel after a few seconds"),
    "CUDA_ERROR_LAUNCH_FAILED": ("cuda_error", None),
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": ("cuda_error", None),
    "CUDA_ERROR_INVALID_PC": ("cuda_error", None),
}
_DIAGNOSES = _OF_KERNELS | {
    "CUDA_ERROR_OUT_OF_MEMORY": ("limit_exceeded", "the GPU's memory is shared with the other jobs on it"),
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": ("invalid_launch", "the block needs too many registers: make it smaller"),
    "CUDA_ERROR_INVALID_CLUSTER_SIZE": ("invalid_launch", "clusters need sm_90 or newer"),
}


class NoGpu(Exception):
    """This process cannot use a GPU. The message says why."""


class Driver:
    def __init__(self) -> None:
        """Load the driver's library. This starts no thread and opens no device."""
        try:
            self.api: Any = import_module("cuda.bindings.driver")
        except ImportError:
            raise NoGpu("cuda-bindings is not installed; it comes with Lowerdeck's 'cuda' extra") from None
        try:
            self.api.cuDriverGetVersion()
        except RuntimeError as error:
            raise NoGpu(f"NVIDIA's driver cannot be loaded: {error}") from None
        self.blame: Callable[[], str | None] = lambda: None
        """Is called when a kernel has failed, and gives its name."""

    def start(self) -> None:
        self.call("cuInit", 0)
        self.gpu = self.call("cuDeviceGet", 0)
        self.call("cuCtxSetCurrent", self.call("cuDevicePrimaryCtxRetain", self.gpu))

    def call(self, name: str, *arguments: object, **diagnoses: tuple[str, str]) -> Any:
        """Returns what the function gives besides its status. `diagnoses` are for errors by their names."""
        status, *results = getattr(self.api, name)(*arguments)
        if status != SUCCESS:
            raise self.fault(name, status, **diagnoses)
        return results[0] if len(results) == 1 else results

    def fault(self, name: str, status: Any, **diagnoses: tuple[str, str]) -> ProgramFault:
        code, hint = (_DIAGNOSES | diagnoses).get(status.name, ("cuda_error", None))
        kernel = self.blame() if status.name in _OF_KERNELS else None
        culprit = name if kernel is None else f"the kernel '{kernel}'"
        return ProgramFault(code, f"{culprit} failed with {self.explain(status)}", hint)

    def explain(self, status: Any) -> str:
        _, words = self.api.cuGetErrorString(status)
        return f"{status.name}: {words.decode()}" if words else str(status.name)

    def attribute(self, name: str) -> int:
        return int(
            self.call(
                "cuDeviceGetAttribute", getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.gpu
            )
        )

    @property
    def chip(self) -> str:
        return f"sm_{self.attribute('COMPUTE_CAPABILITY_MAJOR')}{self.attribute('COMPUTE_CAPABILITY_MINOR')}"
