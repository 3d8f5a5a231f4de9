"""Launches kernels without waiting for them, and keeps a record of those in flight.

A kernel's fault surfaces at some later call, and the driver then answers no question. So the GPU notes the end of each
launch in host memory. The first launch with no such note is the one that failed.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from lowerdeck.codegen.launches import Launch
from lowerdeck.runtime.child.cuda_driver import Driver
from lowerdeck.runtime.child.cuda_modules import Function
from lowerdeck.runtime.child.support import CallSites

_MOST_IN_FLIGHT = 256
_Notes = ctypes.c_uint32 * _MOST_IN_FLIGHT
_REFUSED = {"CUDA_ERROR_INVALID_VALUE": ("invalid_launch", "check the block's size, its shared memory and clusters")}


class _InFlight(NamedTuple):
    kernel: str
    site: int


class Launches:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._flying: list[_InFlight] = []
        self._events: list[tuple[int, int]] = []  # the start and the end of each launch, by its position
        address = driver.call("cuMemHostAlloc", ctypes.sizeof(_Notes), driver.api.CU_MEMHOSTALLOC_DEVICEMAP)
        self._ended = _Notes.from_address(int(address))
        self.sites = CallSites()
        self.kernel_ms: float | None = None
        driver.blame = self._blame

    def launch(self, function: Function, launch: Launch, stream: int, parameters: int) -> None:
        api, call = self._driver.api, self._driver.call
        if len(self._flying) == _MOST_IN_FLIGHT:
            self.wait()
        position = len(self._flying)
        if position == len(self._events):
            self._events.append((int(call("cuEventCreate", 0)), int(call("cuEventCreate", 0))))
        if launch.shared_bytes:  # More than 48 KiB must be asked for.
            attribute = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function.handle, attribute, launch.shared_bytes, **_REFUSED)
        start, end = self._events[position]
        self._ended[position] = False
        self._flying.append(_InFlight(function.name, self.sites.last))
        call("cuEventRecord", start, stream)
        if launch.cluster:
            call("cuLaunchKernelEx", self._with_clusters(launch, stream), function.handle, parameters, 0, **_REFUSED)
        else:
            sizes = (*launch.grid, *launch.block, launch.shared_bytes)
            call("cuLaunchKernel", function.handle, *sizes, stream, parameters, 0, **_REFUSED)
        call("cuEventRecord", end, stream)
        call("cuStreamWriteValue32", stream, ctypes.addressof(self._ended) + 4 * position, 1, 0)
        if function.prints:  # A wait empties the printf buffer, which would otherwise fill, and print out of turn.
            call("cuStreamSynchronize", stream)

    def _with_clusters(self, launch: Launch, stream: int) -> Any:
        api = self._driver.api
        config, attribute = api.CUlaunchConfig(), api.CUlaunchAttribute()
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster = attribute.value.clusterDim
        cluster.x, cluster.y, cluster.z = launch.cluster
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        config.attrs, config.numAttrs = [attribute], 1
        return config

    def wait(self) -> None:
        """Wait for all the GPU's work, and add up the time of its kernels."""
        self._driver.call("cuCtxSynchronize")
        for events in self._events[: len(self._flying)]:
            self.kernel_ms = (self.kernel_ms or 0) + self._driver.call("cuEventElapsedTime", *events)
        self._flying.clear()

    def _blame(self) -> str | None:
        for launch, has_ended in zip(self._flying, self._ended, strict=False):
            if not has_ended:
                self.sites.blamed = launch.site
                return launch.kernel
        return None
