"""The cuda device."""

from __future__ import annotations

import contextlib
import os

from lowerdeck.codegen.launches import QUEUE, Launch
from lowerdeck.runtime.child.confinement import die_with, unlimit_address_space
from lowerdeck.runtime.child.cuda_driver import Driver, NoGpu
from lowerdeck.runtime.child.cuda_host_memory import HostMemory
from lowerdeck.runtime.child.cuda_launches import Launches
from lowerdeck.runtime.child.cuda_modules import Function, Modules
from lowerdeck.runtime.child.utilities import ProgramFault


def create_device_files() -> None:
    """On a fresh host, cuInit loads kernel modules and makes /dev/nvidia*, which a confined process cannot do.

    So one that runs nothing else calls it first. If that fails, a job's own call will say why.
    """
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            die_with(parent)
            unlimit_address_space()
            Driver().call("cuInit", 0)
        os._exit(0)
    os.waitpid(pid, 0)


class CudaDevice:
    def __init__(self, driver: Driver, memory_bytes: int, output_bytes: int) -> None:
        try:
            driver.start()
            self.launches = Launches(driver)
        except (ProgramFault, RuntimeError) as error:
            raise NoGpu(str(error)) from None
        self.modules, self._host = Modules(driver, memory_bytes, output_bytes), HostMemory(driver)
        self._driver, self._call = driver, driver.call
        self._functions: dict[int, Function] = {}
        self._has_pool = False

    def load_module(self, code: bytes, address: int, opt_level: int) -> int:
        return self.modules.load(code, address, opt_level)

    def get_function(self, module: int, name: bytes) -> int:
        function = self.modules.function(module, name)
        self._functions[function.handle] = function
        return function.handle

    def launch(self, function: int, launch: Launch, stream: int, parameters: int, count: int) -> None:
        self.launches.launch(self._functions[function], launch, stream, parameters)

    def create_stream(self) -> int:
        """Its work comes after what is on the default stream, and the other way round."""
        return int(self._call("cuStreamCreate", int(self._driver.api.CUstream_flags.CU_STREAM_DEFAULT)))

    def destroy_stream(self, stream: int) -> None:
        self._call("cuStreamDestroy", stream)

    def await_stream(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def create_event(self) -> int:
        return int(self._call("cuEventCreate", int(self._driver.api.CUevent_flags.CU_EVENT_DISABLE_TIMING)))

    def destroy_event(self, event: int) -> None:
        self._call("cuEventDestroy", event)

    def await_event(self, event: int) -> None:
        self._call("cuEventSynchronize", event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def hold_stream(self, stream: int, event: int) -> None:
        self._call("cuStreamWaitEvent", stream, event, 0)

    def allocate(self, size: int, host_shared: bool, stream: int) -> int:
        api = self._driver.api
        if host_shared:
            return int(self._call("cuMemAllocManaged", size, int(api.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)))
        if stream != QUEUE:
            return int(self._call("cuMemAlloc", size))
        if not self._has_pool:  # By default the pool gives its free memory back at every wait.
            self._has_pool, kept = True, api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            pool = self._call("cuDeviceGetDefaultMemPool", self._driver.gpu)
            self._call("cuMemPoolSetAttribute", pool, kept, api.cuuint64_t(2**64 - 1))
        return int(self._call("cuMemAllocAsync", size, stream))

    def free(self, address: int, stream: int) -> None:
        if stream == QUEUE:
            self._call("cuMemFreeAsync", address, stream)
            return
        self._call("cuCtxSynchronize")  # cuMemFree does not promise to wait for work that is under way.
        self._call("cuMemFree", address)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self._call("cuMemcpyAsync", target, source, size, stream)

    def fill(self, width: int, target: int, value: int, elements: int, stream: int) -> None:
        if elements:
            self._call(f"cuMemsetD{8 * width}Async", target, value, elements, stream)

    def register(self, address: int, size: int) -> None:
        self._host.register(address, size)

    def unregister(self, address: int) -> None:
        self._host.unregister(address)

    def finish(self) -> float | None:
        self.launches.wait()
        return self.launches.kernel_ms
