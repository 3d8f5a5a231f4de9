"""However the server ends, nothing of it stays behind."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from service.harness import LOWERDECK, STAND_IN, descendants, eventually, linux_only, needs_sandbox, running, serving

pytestmark = linux_only


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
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


def test_a_running_job_may_finish(tmp_path):
    def refuses_connections():
        try:
            httpx.get(f"{server.url}/healthz", trust_env=False)
        except httpx.TransportError:
            return True
        return False

    with ThreadPoolExecutor() as threads, serving(STAND_IN, grace_s=60) as server:
        job = threads.submit(server.compile, f"await {tmp_path}/go")
        eventually((tmp_path / "go.waiting").exists)
        server.process.terminate()
        eventually(refuses_connections)
        (tmp_path / "go").touch()
        assert job.result()["status"] == "ok"
        assert server.process.wait() == 0


@needs_sandbox
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_sandbox_ends_with_the_server(number):
    with serving([*LOWERDECK, "serve"]) as server:
        assert server.compile("func.func @main() { return }", execute={})["status"] == "ok"
        family = descendants(server.process.pid)
        assert len(family) > 1
        server.process.send_signal(number)
        eventually(lambda: not running(family))
