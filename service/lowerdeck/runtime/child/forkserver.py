"""The process that children are forked from. It never sees a request, nor any of the server's settings.

For each child the worker sends one byte and five descriptors. The first, the lifeline, stays here: when the worker
closes its end the child is killed, and when the child ends its exit code is written there. Nothing else is
remembered between the two, so a worker may be interrupted at any point.

A sixth descriptor is the image that the child is to run. It is passed on and closed, never read, so that no other child
inherits anything of it.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from lowerdeck.runtime.child import confinement, cuda_confinement, job
from lowerdeck.runtime.child.cuda_device import CudaDevice, create_device_files
from lowerdeck.runtime.child.cuda_driver import Driver, NoGpu
from lowerdeck.runtime.child.global_data import MappedImage
from lowerdeck.runtime.child.jit import Jit
from lowerdeck.runtime.protocol import CHANNEL_FD, EXIT_CODE, FAULT_FD, FORK_THREADED, FORK_WARM

_CHILD_FDS = (1, 2, CHANNEL_FD, FAULT_FD)


class ForkServer:
    def __init__(
        self, control: socket.socket, memory_bytes: int, output_bytes: int, confined: bool, cuda: bool, threads: int
    ) -> None:
        self._control = control
        self._memory_bytes, self._output_bytes = memory_bytes, output_bytes
        self._cuda, self._threads = cuda, threads
        self._lifelines: dict[int, int] = {}
        self._seccomp = None
        self._problem: str | None = None
        if confined:
            try:
                self._seccomp = confinement.load_seccomp()
                confinement.compiled_filter(self._seccomp)
            except confinement.Unavailable as problem:
                self._problem = str(problem)
        self._jit = Jit()
        self._jit.warm_up()
        self.pool = self._jit.support.pool

    def serve(self) -> None:
        """Return when the worker has gone, with no child left."""
        wakeup, wakeup_writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wakeup_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            while True:
                ready, _, _ = select.select([self._control.fileno(), wakeup, *self._lifelines.values()], [], [])
                for pid, lifeline in list(self._lifelines.items()):
                    if lifeline in ready:
                        os.kill(pid, signal.SIGKILL)
                        os.close(self._lifelines.pop(pid))
                if wakeup in ready:
                    os.read(wakeup, 4096)
                    self._reap(os.WNOHANG)
                if self._control.fileno() in ready:
                    command, descriptors, _, _ = socket.recv_fds(self._control, 1, 2 + len(_CHILD_FDS))
                    if not command:
                        return
                    self._fork(descriptors[0], descriptors[1:], command)
        finally:
            for pid in self._lifelines:
                os.kill(pid, signal.SIGKILL)
            self._reap(0)

    def _reap(self, options: int) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, options))[0]:
                pid, status = ended
                if (lifeline := self._lifelines.pop(pid, None)) is not None:
                    with contextlib.suppress(ConnectionError):
                        os.write(lifeline, EXIT_CODE.pack(os.waitstatus_to_exitcode(status)))
                    os.close(lifeline)

    def _fork(self, lifeline: int, descriptors: list[int], command: bytes) -> None:
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            self._become_child(parent, descriptors, command)
        self._lifelines[pid] = lifeline
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_child(self, parent: int, descriptors: list[int], command: bytes) -> NoReturn:
        try:
            confinement.die_with(parent)
            signal.set_wakeup_fd(-1)
            image = MappedImage(descriptors.pop()) if len(descriptors) > len(_CHILD_FDS) else None
            _keep_only(descriptors)
            if command == FORK_WARM:
                self._jit.warm_up()
            channel = socket.socket(fileno=CHANNEL_FD)
            try:
                gpu = self._start_gpu() if self._cuda else None
            except NoGpu as problem:
                job.decline(channel, str(problem))
            confinement.limit_resources(self._memory_bytes, self._output_bytes, with_driver=self._cuda)
            self._jit.support.catch_faults()
            if command == FORK_THREADED:
                self.pool.start(self._threads, self._memory_bytes)
            if self._seccomp is not None:
                with self._noting_problem():
                    (cuda_confinement.restrict_system_calls if gpu else confinement.forbid_system_calls)(self._seccomp)
            job.serve(channel, self._jit, self._problem, gpu, image)
        except BaseException as error:
            os.write(2, ascii(error).encode())
        finally:
            os._exit(job.FAILED)

    def _start_gpu(self) -> CudaDevice:
        """In the child, because a CUDA context does not survive a fork."""
        confinement.unlimit_address_space()
        driver = Driver()
        if self._seccomp is not None:
            with self._noting_problem():
                cuda_confinement.restrict_files()
        return CudaDevice(driver, self._memory_bytes, self._output_bytes)

    @contextlib.contextmanager
    def _noting_problem(self) -> Iterator[None]:
        try:
            yield
        except confinement.Unavailable as problem:
            self._problem = str(problem)


def _keep_only(descriptors: list[int]) -> None:
    first_free = max(_CHILD_FDS) + 1
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, first_free) for descriptor in descriptors]
    for descriptor, number in zip(moved, _CHILD_FDS, strict=True):
        os.dup2(descriptor, number)
    os.close(0)
    os.closerange(first_free, resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def main() -> NoReturn:
    memory_bytes, output_bytes, confined, cuda, threads, *core_share = map(int, sys.argv[1:])
    # A signal that was blocked in the worker would stay blocked here, and in every program.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if cuda and confined:
        create_device_files()
    server = ForkServer(socket.socket(fileno=0), memory_bytes, output_bytes, bool(confined), bool(cuda), threads)
    for descriptor in core_share:
        server.pool.follow(descriptor)
    gc.disable()  # A collection in a child would copy every page that holds an object.
    server.serve()
    os._exit(0)
