"""The cuda device: NVIDIA's driver API, through cuda-bindings. Any error ends the run with a diagnostic."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from lowerdeck.codegen.launches import QUEUE, Launch
from lowerdeck.runtime.child.utilities import ProgramFault

_LOG_BYTES = 2000
_SUCCESS = 0
_BAD_ADDRESS = "a kernel can use memory from gpu.alloc or gpu.host_register. The cpu device names the line of a fault"
# The diagnostic's code and hint for the errors that have their own.
_DIAGNOSES = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": ("segfault", _BAD_ADDRESS),
    "CUDA_ERROR_MISALIGNED_ADDRESS": ("segfault", "a GPU needs each access to be aligned to its size"),
    "CUDA_ERROR_ASSERT": ("assertion_failed", "its message is in stderr"),
    "CUDA_ERROR_OUT_OF_MEMORY": ("limit_exceeded", "the GPU's memory is shared with the other jobs on it"),
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": ("invalid_launch", "the block needs too many registers: make it smaller"),
}


class NoGpu(Exception):
    """This process cannot use a GPU. The message says why."""


class CudaDevice:
    def __init__(self) -> None:
        """Load the driver's library. This starts no thread and opens no device."""
        try:
            self._driver: Any = import_module("cuda.bindings.driver")
        except ImportError:
            raise NoGpu("cuda-bindings is not installed; it comes with Lowerdeck's 'cuda' extra") from None
        try:
            self._driver.cuDriverGetVersion()
        except RuntimeError as error:
            raise NoGpu(f"NVIDIA's driver cannot be loaded: {error}") from None
        self._registered: set[int] = set()
        self._has_pool = False
        self._is_timing = False  # kernels have been launched since the event `_started`
        self._kernel_ms: float | None = None

    def start(self) -> None:
        try:
            self._call("cuInit", 0)
            self._gpu = self._call("cuDeviceGet", 0)
            self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", self._gpu))
            self._started, self._ended = (int(self._call("cuEventCreate", 0)) for _ in range(2))
        except (ProgramFault, RuntimeError) as error:
            raise NoGpu(str(error)) from None

    def load_module(self, code: bytes, address: int, opt_level: int) -> int:
        option, log = self._driver.CUjit_option, bytearray(_LOG_BYTES)
        options = {
            option.CU_JIT_ERROR_LOG_BUFFER: log,
            option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
            option.CU_JIT_OPTIMIZATION_LEVEL: opt_level,
        }
        status, module = self._driver.cuModuleLoadDataEx(code + b"\0", len(options), [*options], [*options.values()])
        if status != _SUCCESS:
            complaint = log.partition(b"\0")[0].decode(errors="replace").strip()
            message = f"the driver refused the module with {self._explain(status)}. {complaint}".strip()
            raise ProgramFault("cuda_error", message, f"this GPU is {self._chip()}: target.gpu_arch may be no newer")
        return int(module)

    def get_function(self, module: int, name: bytes) -> int:
        return int(self._call("cuModuleGetFunction", module, name))

    def launch(self, function: int, launch: Launch, stream: int, parameters: int, count: int) -> None:
        """Waits for a kernel that is not queued. Otherwise a later call would report its fault, at the wrong line."""
        refused = {"CUDA_ERROR_INVALID_VALUE": ("invalid_launch", "check the block's size, and its shared memory")}
        if launch.shared_bytes:  # More than 48 KiB must be asked for.
            attribute = self._driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("cuFuncSetAttribute", function, attribute, launch.shared_bytes, **refused)
        if self._is_timing and stream != QUEUE:
            self.await_stream(0)
        if not self._is_timing:
            self.record_event(self._started, stream)
        sizes = (*launch.grid, *launch.block, launch.shared_bytes)
        if launch.cluster:
            self._call("cuLaunchKernelEx", self._with_clusters(launch, stream), function, parameters, 0, **refused)
        else:
            self._call("cuLaunchKernel", function, *sizes, stream, parameters, 0, **refused)
        self.record_event(self._ended, stream)
        self._is_timing = True
        if stream != QUEUE:
            self._call("cuStreamSynchronize", stream)  # This also prints what the kernel has to print.
            self._add_kernel_time()

    def _add_kernel_time(self) -> None:
        """The kernels must have ended. Queued ones that no wait separates are timed as one."""
        if self._is_timing:
            self._is_timing = False
            self._kernel_ms = (self._kernel_ms or 0) + self._call("cuEventElapsedTime", self._started, self._ended)

    def _with_clusters(self, launch: Launch, stream: int) -> Any:
        config, attribute = self._driver.CUlaunchConfig(), self._driver.CUlaunchAttribute()
        attribute.id = self._driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster = attribute.value.clusterDim
        cluster.x, cluster.y, cluster.z = launch.cluster
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        config.attrs, config.numAttrs = [attribute], 1
        return config

    def create_stream(self) -> int:
        return int(self._call("cuStreamCreate", int(self._driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy", stream)

    def await_stream(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)
        if stream in (0, QUEUE):
            self._add_kernel_time()

    def create_event(self) -> int:
        return int(self._call("cuEventCreate", int(self._driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)))

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy", event)

    def await_event(self, event: int) -> None:
        self._call("cuEventSynchronize", event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def hold_stream(self, stream: int, event: int) -> None:
        self._call("cuStreamWaitEvent", stream, event, 0)

    def allocate(self, size: int, host_shared: bool, stream: int) -> int:
        if host_shared:
            return int(self._call("cuMemAllocManaged", size, int(self._driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)))
        if stream != QUEUE:
            return int(self._call("cuMemAlloc", size))
        if not self._has_pool:  # By default the pool gives its free memory back at every wait.
            self._has_pool, kept = True, self._driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            pool = self._call("cuDeviceGetDefaultMemPool", self._gpu)
            self._call("cuMemPoolSetAttribute", pool, kept, self._driver.cuuint64_t(2**64 - 1))
        return int(self._call("cuMemAllocAsync", size, stream))

    def free(self, address: int, stream: int) -> None:
        if stream == QUEUE:
            self._call("cuMemFreeAsync", address, stream)
            return
        self._call("cuCtxSynchronize")  # cuMemFree does not promise to wait for a copy that is under way.
        self._call("cuMemFree", address)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self._call("cuMemcpyAsync", target, source, size, stream)

    def fill(self, width: int, target: int, value: int, elements: int, stream: int) -> None:
        if elements:
            self._call(f"cuMemsetD{8 * width}Async", target, value, elements, stream)

    def register(self, address: int, size: int) -> None:
        if size:
            self._call("cuMemHostRegister", address, size, self._driver.CU_MEMHOSTREGISTER_DEVICEMAP)
            self._registered.add(address)

    def unregister(self, address: int) -> None:
        if address in self._registered:
            self._registered.remove(address)
            self._call("cuMemHostUnregister", address)

    def finish(self) -> float | None:
        self._call("cuCtxSynchronize")
        self._add_kernel_time()
        return self._kernel_ms

    def _call(self, name: str, *arguments: object, **diagnoses: tuple[str, str]) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != _SUCCESS:
            code, hint = (_DIAGNOSES | diagnoses).get(status.name, ("cuda_error", None))
            raise ProgramFault(code, f"{name} failed with {self._explain(status)}", hint)
        return results[0] if results else None

    def _explain(self, status: Any) -> str:
        _, words = self._driver.cuGetErrorString(status)
        return f"{status.name}: {words.decode()}" if words else str(status.name)

    def _chip(self) -> str:
        stem = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_"
        attributes = (getattr(self._driver.CUdevice_attribute, stem + part) for part in ("MAJOR", "MINOR"))
        return "sm_" + "".join(str(self._call("cuDeviceGetAttribute", each, self._gpu)) for each in attributes)
