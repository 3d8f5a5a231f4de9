"""The server's handle on one worker process."""

import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, aclosing, suppress
from functools import partial
from typing import IO

from lowerdeck.cores import SHARE_VARIABLE
from lowerdeck.workers.blob_link import BlobAgent
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.loaded import LoadedPrograms
from lowerdeck.workers.logs import request_id
from lowerdeck.workers.protocol import (
    HAS_ORDER,
    REPLY_HEADER,
    REQUEST_HEADER,
    Condition,
    Message,
    Order,
    Profile,
    Reply,
    WorkerConfig,
    failed_job,
)
from lowerdeck.workers.resources import SINGLE_THREADED
from lowerdeck_api import Problem, Status

log = logging.getLogger(__name__)

# What Python needs to find its modules and libraries, and the GPU driver's settings. No other reaches a worker.
INHERITED_VARIABLES = re.compile(r"PATH|PYTHONPATH|PYTHONHOME|LD_LIBRARY_PATH|CUDA_\w+")
NO_PLUGINS = {"PYDANTIC_DISABLE_PLUGINS": "__all__"}  # they would see every request, and the search for them is slow
START_TIMEOUT_S = 120
ABANDONED_GRACE_S = 0.5
KEPT_OUTPUT_BYTES = 16384
RECENT_PROGRAMS = 4  # for which its sandbox may have a child waiting
# What Python, Rust (pydantic), C++ and LLVM print when an allocation fails.
OUT_OF_MEMORY = re.compile(rb"MemoryError|memory allocation of \d+ bytes failed|std::bad_alloc|out of memory")
TRACEBACK_PARTS = re.compile(r'^  File "[^"\n]+\.py", line \d+,? in [\w<>]+$|^\w+(?:Error|Exception)\b', re.MULTILINE)


class StartError(Exception):
    """A worker ended, or hung, before it was ready."""


class Worker:
    """It leads a process group of its own, out of reach of Ctrl-C. Its sandbox ends by itself when it does."""

    profile: Profile

    def __init__(self, config: WorkerConfig, grace_s: float, core_share: int | None = None) -> None:
        self._config = config
        self._grace_s = grace_s
        self._loop = asyncio.get_running_loop()
        self._output = b""
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0
        self._timed_out = False
        self._ended_by_itself = False
        self._request_id: str | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._reply: asyncio.Future[Reply] = self._loop.create_future()
        self._blobs: Blobs | None = None
        self._caller = self._ir_blob = ""
        self._questions: asyncio.Queue[bytes] = asyncio.Queue()
        self._blob_task: asyncio.Task[None] | None = None
        self._keep_image: Callable[[int], None] = os.close
        self.recent_programs: deque[str] = deque(maxlen=RECENT_PROGRAMS)
        self.usable = True
        self.needs_successor = asyncio.Event()
        with ExitStack() as theirs, ExitStack() as ours:
            self._channel, their_channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(their_channel)
            self._side, their_side = socket.socketpair(type=socket.SOCK_DGRAM)  # for descriptors
            ours.enter_context(self._side).setblocking(False)
            theirs.enter_context(their_side)
            their_lifeline, lifeline = os.pipe()
            ours.callback(os.close, lifeline)
            theirs.callback(os.close, their_lifeline)
            self._process = _spawn(config, core_share, their_channel.fileno(), their_lifeline, their_side.fileno())
            self._descriptors = ours.pop_all()
        self.gone = asyncio.create_task(self._monitor())

    @property
    def busy(self) -> bool:
        return not self._reply.done()

    @property
    def output(self) -> str:
        """What it printed during its last request, or while it started."""
        return self._output.decode(errors="replace").strip()

    async def ready(self, timeout_s: float = START_TIMEOUT_S) -> None:
        """Wait for the warm-up."""
        self._kill_at(self._loop.time() + timeout_s)
        greeting = await self._reply
        if self.gone.done():
            cause = f"took over {timeout_s:g} s to start" if self._timed_out else f"{self._ending()} while starting"
            raise StartError(f"a worker {cause}\n{self.output}".strip())
        if self._config.engine is not None:
            self.profile = Profile.model_validate_json(greeting.body)

    async def run(
        self,
        *pieces: bytes,
        then: Callable[["Worker"], None] = lambda _: None,
        blobs: Blobs | None = None,
        caller: str = "",
        order: tuple[Order, LoadedPrograms] | None = None,
    ) -> Reply:
        """Returns a reply even if the process dies. Calls `then` once the process is idle or dead."""
        assert self._writer is not None
        self._blobs, self._caller, self._ir_blob = blobs, caller, ""
        self._output = b""
        self._request_id = request_id.get()
        self._reply = self._loop.create_future()
        self._kill_at(self._loop.time() + self._config.limits.compile_s + self._grace_s)
        flag = 0 if order is None else self._send_order(*order)
        self._writer.writelines([REQUEST_HEADER.pack(flag + sum(map(len, pieces))), *pieces])
        try:
            reply = await self._reply
        except asyncio.CancelledError:
            self._abandon(then)
            raise
        then(self)
        if self._output and self._config.engine and not self.gone.done() and reply.outcome == Status.INTERNAL_ERROR:
            log.error("worker %d met a bug\n%s", self._process.pid, _without_input(self.output))
        return reply

    def _send_order(self, order: Order, loaded: LoadedPrograms) -> int:
        """Returns the flag for the request's header."""
        self._keep_image = partial(loaded.add, order.program)
        if order.program not in self.recent_programs:
            self.recent_programs.append(order.program)
        try:
            socket.send_fds(self._side, [order.model_dump_json().encode()], loaded.use(order.program))
        except ConnectionError:  # it has died, which the monitor is about to report
            pass
        except OSError:
            self.kill()
        return HAS_ORDER

    def _abandon(self, then: Callable[["Worker"], None]) -> None:
        """Let a cancelled job finish if it is quick: a restart costs more, and an editor cancels at every keystroke."""
        if self._timer is None and self._blob_task is None:  # the answer came as the request was cancelled
            then(self)
            return
        timer = self._loop.call_later(ABANDONED_GRACE_S, self.kill)
        self._reply = self._loop.create_future()
        self._reply.add_done_callback(lambda _: timer.cancel())
        self._reply.add_done_callback(lambda _: then(self))

    def kill(self) -> None:
        self.usable = False
        self.needs_successor.set()
        if self._process.returncode is None:  # once reaped, the id may be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _kill_at(self, deadline: float) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_at(deadline, self._time_out)
        self._deadline = deadline

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        self._timed_out = self.usable
        self.kill()

    async def _monitor(self) -> None:
        """Read the process's messages until it ends, then reap it."""
        assert self._process.stdout is not None
        output = asyncio.create_task(self._keep_output(self._process.stdout))
        reader, self._writer = await asyncio.open_unix_connection(sock=self._channel, limit=2**22)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                message, condition, size = REPLY_HEADER.unpack(await reader.readexactly(REPLY_HEADER.size))
                self._receive(Message(message), Condition(condition), await reader.readexactly(size))
        self._ended_by_itself = self.usable
        self.kill()
        self._writer.close()
        self._stop_answering()
        await asyncio.to_thread(self._process.wait)
        with suppress(TimeoutError):
            await asyncio.wait_for(output, 1)
        self._descriptors.close()
        self._cancel_timer()
        if self._ended_by_itself or self._timed_out:
            request_id.set(self._request_id if self.busy else None)
            cause = "passed its deadline" if self._timed_out else self._ending()
            log.warning("worker %d %s\n%s", self._process.pid, cause, _without_input(self.output))
        if self.busy:
            was_killed = self._ended_by_itself and self._process.returncode == -signal.SIGKILL
            self._reply.set_result(self._post_mortem()._replace(was_killed=was_killed))

    def _receive(self, message: Message, condition: Condition, body: bytes) -> None:
        if message is Message.MORE_TIME:
            self._kill_at(self._deadline + float(body))
            return
        if message is Message.IMAGE:
            for image in socket.recv_fds(self._side, 1, 1)[1]:
                os.set_inheritable(image, False)
                self._keep_image(image)
            return
        if message is Message.IR_BLOB:
            self._ir_blob = body.decode()
            return
        if message is Message.BLOB_QUESTION:
            self._questions.put_nowait(body)
            self._blob_task = self._blob_task or asyncio.create_task(self._answer_questions())
            return
        self._cancel_timer()
        self._stop_answering()
        if self.busy:
            status = Problem.model_validate_json(body).status if message is Message.PROBLEM else 200
            engine = self.profile.engine if message is Message.CACHEABLE else ""
            self._reply.set_result(Reply(status, body, engine, message is Message.CHILD_KILLED, self._ir_blob))
        if condition is Condition.GROWN:
            self.needs_successor.set()
        elif condition is Condition.EXHAUSTED:
            self.kill()

    async def _answer_questions(self) -> None:
        """The worker's deadline is paused meanwhile, since fetching a blob is not compiling."""
        assert self._writer is not None
        async with aclosing(BlobAgent(self._blobs, self._caller)) as agent:
            while True:
                question = await self._questions.get()
                self._cancel_timer()
                seconds_left = self._deadline - self._loop.time()
                answer = await agent.answer(question)
                self._kill_at(self._loop.time() + seconds_left)
                self._writer.write(REQUEST_HEADER.pack(len(answer)) + answer)

    def _stop_answering(self) -> None:
        if self._blob_task is not None:
            self._blob_task.cancel()
            self._blob_task = None

    async def _keep_output(self, pipe: IO[bytes]) -> None:
        reader = asyncio.StreamReader()
        transport, _ = await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        try:
            while text := await reader.read(KEPT_OUTPUT_BYTES):
                self._output = (self._output + text)[-KEPT_OUTPUT_BYTES:]
        finally:
            transport.close()

    def _ending(self) -> str:
        code = self._process.returncode
        return f"exited with status {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"

    def _post_mortem(self) -> Reply:
        """The response to the job that was running when the process died."""
        limits = self._config.limits
        if self._timed_out:
            message = f"the job was stopped: it passed the compile limit of {limits.compile_s:g} s"
            return failed_job(Status.TIMEOUT, "timeout", message, "send a smaller input, or raise LOWERDECK_COMPILE_S")
        if OUT_OF_MEMORY.search(self._output):
            message = f"the job needs more than the memory limit of {limits.memory_bytes} bytes"
            hint = "send a smaller input, or raise LOWERDECK_MEMORY_BYTES"
            return failed_job(Status.LIMIT_EXCEEDED, "limit_exceeded", message, hint)
        if self._process.returncode == -signal.SIGKILL:
            message = "the worker was killed from outside, most likely because the machine ran out of memory"
            return failed_job(Status.LIMIT_EXCEEDED, "worker_killed", message, "try again, or send a smaller input")
        hint = "this is a bug in Lowerdeck; the server's log has the details"
        return failed_job(Status.INTERNAL_ERROR, "worker_crashed", f"the worker {self._ending()}", hint)


def _without_input(output: str) -> str:
    """Where a failure happened, and its type. Its message may quote the user's IR, which no log may hold."""
    return "\n".join(TRACEBACK_PARTS.findall(output))


def _spawn(config: WorkerConfig, core_share: int | None, *descriptors: int) -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if INHERITED_VARIABLES.fullmatch(name)}
    arguments = [config.model_dump_json(), *map(str, descriptors)]
    if core_share is not None:
        inherited[SHARE_VARIABLE], descriptors = str(core_share), (*descriptors, core_share)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "lowerdeck.workers.process", *arguments],
        env=inherited | SINGLE_THREADED | NO_PLUGINS,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=descriptors,
        start_new_session=True,
    )
