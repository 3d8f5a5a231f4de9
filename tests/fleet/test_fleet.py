"""Failures that only a fleet has: workers that come and go."""

import pytest

from lowerdeck.fleet.consumer import MAX_TRIES, work
from lowerdeck.settings import Settings
from lowerdeck.workers.worker import StartError
from lowerdeck_api.errors import NO_DEVICE
from server.harness import NATS_PASSWORD, Deployment, eventually, problem


@pytest.fixture(scope="module")
def deployment():
    with Deployment("nats", lease_s=1, grace_s=0.2) as deployment:
        deployment.server = deployment.start_server()
        problem(deployment.server.client.get("/readyz"), 503)
        yield deployment
        assert NATS_PASSWORD not in deployment.logs()
        assert "Traceback" not in deployment.logs()


@pytest.fixture
def server(deployment):
    yield deployment.server
    for worker in deployment.workers:
        worker.process.terminate()
        worker.process.wait()
    deployment.server.await_workers(0)


def test_devices_are_those_of_the_workers_that_are_up(deployment, server):
    def run_on(device):
        return server.client.post("/v1/compile", json={"ir": "environment", "execute": {"device": device}})

    assert "lowerdeck worker" in problem(run_on("cpu"), 503)["detail"]
    assert server.client.get("/healthz").is_success
    deployment.start_worker()
    cuda = deployment.start_worker("cuda")
    server.await_workers(2)
    assert server.client.get("/v1/info").json()["devices"] == ["cpu", "cuda"]
    on_cpu, on_cuda = run_on("cpu").json(), run_on("cuda").json()
    assert on_cpu["pipeline"] != on_cuda["pipeline"]
    assert NATS_PASSWORD not in on_cpu["mlir"]
    cuda.kill()
    server.await_workers(1)
    assert server.client.get("/v1/info").json()["devices"] == ["cpu"]
    refusal = problem(run_on("cuda"), 503)
    assert "no CUDA worker" in refusal["detail"]
    assert refusal["type"] != NO_DEVICE  # it may be restarting, so clients should retry


def test_work_passes_from_worker_to_worker(deployment, server, gate, threads):
    pair = [deployment.start_worker()]
    server.await_workers(1)
    assert [server.compile("unique")["cached"] for _ in range(2)] == [False, True]
    reply = threads.submit(server.compile, gate.order)
    gate.await_runs(1)
    for runs, stop in [(2, pair[0].kill), (3, lambda: pair[1].process.terminate())]:
        pair.append(deployment.spawn([*deployment.program, "worker", "--device", "cpu"], nesting=9))
        deployment.workers.append(pair[-1])
        pair[-1].await_log("taking cpu jobs")
        stop()
        gate.await_runs(runs)
    gate.open()
    assert reply.result()["status"] == "ok"
    assert pair[1].process.wait() == 0
    # The workers that are left have other limits, so nothing of the first one's may be served.
    server.await_workers(1)
    assert not server.compile("unique")["cached"]
    assert server.client.get("/v1/info").json()["limits"]["nesting"] == 9


def test_a_job_that_kills_every_worker_is_given_up(deployment, server):
    workers = [deployment.start_worker()]
    server.await_workers(1)
    job = server.submit("kill-parent")

    def outcome():
        if workers[-1].process.poll() is not None:
            workers.append(deployment.start_worker())
        return server.job(job, wait=0.05)["response"]

    response = eventually(outcome)
    assert (response["status"], response["diagnostics"][0]["code"]) == ("limit_exceeded", "worker_killed")
    # A try goes uncounted if it begins just as the server withdraws the work, for want of a worker.
    assert MAX_TRIES <= len(workers) - 1 <= 2 * MAX_TRIES
    assert eventually(lambda: server.client.post("/v1/compile", json={"ir": "pid"}).is_success)


def test_a_worker_needs_nats():
    with pytest.raises(StartError, match="LOWERDECK_NATS_URL"):
        work(Settings(nats_url=None), "cpu")
