"""However the server exits, it leaves nothing behind."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from server.harness import (
    LOWERDECK,
    STAND_IN,
    Deployment,
    descendants,
    eventually,
    linux_only,
    needs_sandbox,
    running,
    serving,
)

pytestmark = linux_only


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_stuck_worker_and_its_child_end_with_the_server(number, tmp_path):
    with ThreadPoolExecutor() as threads, serving(STAND_IN, grace_s=0.1) as server:
        server.compile("child")
        job = threads.submit(server.client.post, "/v1/compile", json={"ir": f"hang {tmp_path}/begun"})
        eventually((tmp_path / "begun").exists)
        family = descendants(server.process.pid)
        assert len(family) == 2
        server.process.send_signal(number)
        if number == signal.SIGKILL:
            assert isinstance(job.exception(), httpx.TransportError)
        else:
            assert job.result().status_code == 503
            assert server.process.wait() == 0
        eventually(lambda: not running(family))


def test_a_drain_finishes_what_runs_and_leaves_queued_jobs_to_the_next_server(gates, threads):
    def refuses_connections():
        try:
            server.client.get("/healthz")
        except httpx.TransportError:
            return True
        return False

    with Deployment("local", workers=2, grace_s=60, drain_delay_s=0.5) as deployment:
        server = deployment.start()
        request, started = threads.submit(server.compile, gates[0].order), server.submit(gates[1].order)
        gates[0].await_runs(1)
        gates[1].await_runs(1)
        queued = server.submit("echo later")
        server.process.terminate()
        eventually(lambda: server.client.get("/readyz").status_code == 503)
        eventually(refuses_connections)
        gates[0].open()
        gates[1].open()
        assert request.result()["status"] == "ok"
        assert server.process.wait() == 0

        server = deployment.start(workers=1)
        assert (server.job(started)["state"], len(gates[1].runs())) == ("done", 1)
        assert server.job(queued, wait=30)["response"]["mlir"] == "later"


@needs_sandbox
def test_the_sandbox_ends_with_the_server():
    with serving([*LOWERDECK, "serve"]) as server:
        assert server.compile("func.func @main() { return }", execute={})["status"] == "ok"
        family = descendants(server.process.pid)
        assert len(family) > 1
        server.kill()
        eventually(lambda: not running(family))
