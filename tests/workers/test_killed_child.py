"""A run whose sandboxed child is killed from outside is retried, and is not called out of memory."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from lowerdeck.runtime.faults import Fault, codegen_error
from lowerdeck.workers.pool import TRIES
from lowerdeck_api import Limits
from server.harness import LOWERDECK, children, descendants, eventually, linux_only, needs_sandbox, serving

SPIN = "func.func @main() { cf.br ^spin  ^spin: cf.br ^spin }"


def spinning_child(server, but):
    """A child is two levels below a worker. Its clock ticks tell it from the spare one, which sleeps."""
    for worker in children(server.process.pid):
        for fork_server in children(worker):
            for child in descendants(fork_server) - but:
                with suppress(OSError):
                    if int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[11]) >= 30:
                        return child, fork_server
    return None


@linux_only
@needs_sandbox
def test_a_killed_child_is_retried(threads):
    with serving([*LOWERDECK, "serve"]) as server:
        reply = threads.submit(server.compile, SPIN, execute={"timeout_s": 60}, target={"opt_level": 0})
        killed = set()
        for attempt in range(TRIES):
            child, fork_server = eventually(lambda: spinning_child(server, killed))
            assert not reply.done()
            os.kill(fork_server if attempt == 1 else child, signal.SIGKILL)
            killed.add(child)
        (diagnostic,) = reply.result()["diagnostics"]
        assert (reply.result()["status"], diagnostic["code"]) == ("limit_exceeded", "worker_killed")
        assert "killed from outside" in diagnostic["message"]
        assert server.compile("func.func @main() { return }", execute={})["status"] == "ok"


@pytest.mark.parametrize("stderr", ["", "out of memory"])
def test_a_child_killed_during_code_generation_says_so_too(stderr):
    assert codegen_error(Fault(signal.SIGKILL), stderr, Limits()).diagnostic.code == "worker_killed"
