"""The worker's handles on its fork server and on each child."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from functools import cache

from lowerdeck.cores import SHARE_VARIABLE
from lowerdeck.runtime import protocol

_STARTUP_S = 60.0
_LAST_WORD_S = 2.0
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/proc/driver/nvidia")


def _python(module: str, function: str, *arguments: int) -> list[str]:
    """A command that finds modules where this process does, with no help from the environment."""
    code = f"import sys; sys.path[:] = {sys.path!a}; import {module}; {module}.{function}()"
    return [sys.executable, "-I", "-S", "-c", code, *map(str, arguments)]


@cache
def sandbox_problem() -> str | None:
    """Why programs cannot be confined on this machine, or None if they can."""
    command = _python("lowerdeck.runtime.child.confinement", "probe")
    probe = subprocess.run(command, env={}, capture_output=True, text=True, timeout=_STARTUP_S, check=False)
    if probe.returncode:
        return f"a trial of the seccomp filter ended with status {probe.returncode}: {probe.stderr.strip()[-200:]}"
    return probe.stdout.strip() or None


def may_have_driver() -> bool:
    """A quick check for NVIDIA's driver, so that a machine without one starts no process to find out."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return any(map(os.path.exists, (*_DRIVER_FILES, *(f"{folder}/libcuda.so.1" for folder in folders))))


def _driver_environment() -> dict[str, str]:
    """The variables that locate the driver and choose the GPU.

    Its kernel cache is off, as jobs would share the file.
    """
    chosen = {key: text for key, text in os.environ.items() if key.startswith("CUDA_") or key == "LD_LIBRARY_PATH"}
    return {**chosen, "CUDA_CACHE_DISABLE": "1"}


class Child:
    """The worker's ends of a child's descriptors. Closing them, or losing them, kills the child."""

    def __init__(self, control: socket.socket, command: bytes, image: int | None = None) -> None:
        self._has_image = image is not None
        self._lifeline, lifeline = socket.socketpair()
        self.channel, channel = socket.socketpair()
        self._faults, faults = socket.socketpair()
        self._stdout = os.fdopen(os.memfd_create("stdout"), "r+b", 0)
        self._stderr = os.fdopen(os.memfd_create("stderr"), "r+b", 0)
        with lifeline, channel, faults:
            descriptors = [end.fileno() for end in (lifeline, self._stdout, self._stderr, channel, faults)]
            descriptors += [] if image is None else [image]
            socket.send_fds(control, [command], descriptors)

    def close(self) -> None:
        for end in (self._lifeline, self.channel, self._faults, self._stdout, self._stderr):
            end.close()

    def wait_until_ready(self, deadline: float) -> str | None:
        """Returns what kept the child from being confined or from using its GPU, if anything did."""
        fields, _ = protocol.receive(self.channel, 2**16, deadline)
        problem: str | None = fields["problem"]
        # A child with an image may already have failed to link it, and have said why.
        if problem is None and not self._has_image and self._has_hung_up():
            raise protocol.BrokenMessage
        return problem

    def exit_code(self) -> int | None:
        """The exit code of a child that is expected to have ended; None if it has not."""
        if not self._has_ended(_LAST_WORD_S):
            return None
        word = self._lifeline.recv(protocol.EXIT_CODE.size)
        # No reply means that the fork server has died, and the kernel kills its children.
        return protocol.EXIT_CODE.unpack(word)[0] if word else -signal.SIGKILL

    def fault_record(self) -> bytes:
        try:
            return self._faults.recv(2**16, socket.MSG_DONTWAIT)
        except (BlockingIOError, ConnectionError):
            return b""

    def output(self, most: int) -> tuple[bytes, bytes]:
        """What has been written to standard output and standard error."""
        stdout, stderr = (file.fileno() for file in (self._stdout, self._stderr))
        return _read_file(stdout, most), _read_file(stderr, most)

    def output_sizes(self) -> list[int]:
        return [os.fstat(file.fileno()).st_size for file in (self._stdout, self._stderr)]

    def cut_output(self, sizes: list[int]) -> None:
        """Drop what was written since `output_sizes`. The child shares these files' offsets."""
        for file, size in zip((self._stdout, self._stderr), sizes, strict=True):
            file.truncate(size)
            file.seek(size)

    def _has_hung_up(self) -> bool:
        """Known as soon as it dies, whereas its exit code must wait for the fork server."""
        watch = select.poll()
        watch.register(self.channel, select.POLLHUP)
        return bool(watch.poll(0)) or self._has_ended(0)

    def _has_ended(self, timeout_s: float) -> bool:
        watch = select.poll()
        watch.register(self._lifeline, select.POLLIN)
        return bool(watch.poll(timeout_s * 1000))


def _read_file(descriptor: int, most: int) -> bytes:
    return os.pread(descriptor, min(most, os.fstat(descriptor).st_size), 0)


class ForkServerProcess:
    """The fork server exits with its children when the control socket closes, so it cannot outlive this process."""

    def __init__(
        self, memory_bytes: int, output_bytes: int, *, confined: bool, cuda: bool = False, threads: int = 1
    ) -> None:
        core_share = [int(os.environ[SHARE_VARIABLE])] if SHARE_VARIABLE in os.environ else []
        arguments = memory_bytes, output_bytes, int(confined), int(cuda), threads, *core_share
        self._control, control = socket.socketpair()
        with control:
            self._process = subprocess.Popen(
                _python("lowerdeck.runtime.child.forkserver", "main", *arguments),
                stdin=control.fileno(),
                stdout=subprocess.DEVNULL,
                env=_driver_environment() if cuda else {},
                cwd="/",
                pass_fds=core_share,
                start_new_session=True,  # Ctrl-C is for the server, which then shuts down in order.
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, *, warm: bool, image: int | None = None, threaded: bool = False) -> Child:
        """Does not wait for the child. `image` is the descriptor of a program for it to link."""
        command = protocol.FORK_THREADED if threaded else protocol.FORK_WARM if warm else protocol.FORK_COLD
        return Child(self._control, command, image)

    def close(self) -> None:
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORD_S)
        self._process.kill()
        self._process.wait()
