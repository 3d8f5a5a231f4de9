"""Any failure of a worker affects one request at most."""

import asyncio
import json
import os
import signal

import pytest

from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.protocol import WorkerConfig
from lowerdeck.workers.worker import StartError
from lowerdeck_api import CompileResponse, Limits
from server.harness import HERE, eventually, linux_only, running

MIB = 2**20
pytestmark = [pytest.mark.anyio, linux_only]


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(autouse=True)
def find_stand_in(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", f"{HERE}{os.pathsep}{tmp_path}")


def make_pool(size=1, recycle_bytes=256 * MIB, **limits):
    config = WorkerConfig(limits=Limits(**limits), recycle_bytes=recycle_bytes, engine="stand_in:Engine")
    return Pool(config, size, grace_s=0)


async def ask(pool, order, **fields):
    reply = await pool.submit(json.dumps({"ir": order, **fields}).encode())
    return CompileResponse.model_validate_json(reply.body)


async def worker_pid(pool):
    return int((await ask(pool, "pid")).pipeline)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def test_each_request_gets_its_own_answer():
    async with make_pool(size=2) as pool:
        texts = [str(number) * (1 + number**3) for number in range(60)]
        responses = await asyncio.gather(*(ask(pool, f"echo {text}") for text in texts))
    assert [response.mlir for response in responses] == texts
    pids = {int(response.pipeline) for response in responses}
    assert len(pids) == 2
    assert not running(pids)


async def test_a_worker_sees_nothing_of_the_servers_environment(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "made-up")
    async with make_pool() as pool:
        seen = json.loads((await ask(pool, "environment")).mlir)
    assert "PYTHONPATH" in seen
    assert not {"DEPLOY_TOKEN", "HOME"} & seen.keys()


@pytest.mark.parametrize(
    ("order", "limits", "status", "words"),
    [
        ("crash", {}, "internal_error", "signal 11"),
        ("fail my_secret_kernel", {}, "internal_error", "exited with status 1"),
        ("hang", {"compile_s": 1}, "timeout", "limit of 1 s"),
        ("leak 600", {"memory_bytes": 512 * MIB}, "limit_exceeded", f"memory limit of {512 * MIB} bytes"),
    ],
)
async def test_a_lost_worker_costs_one_request(order, limits, status, words, caplog):
    async with make_pool(**limits) as pool:
        first = await worker_pid(pool)
        lost, queued = await asyncio.gather(ask(pool, order), ask(pool, "echo next"))
        assert lost.status == status
        assert words in lost.diagnostics[0].rendered
        assert queued.mlir == "next"
        assert f"worker {first}" in caplog.text
        assert "my_secret_kernel" not in caplog.text
        assert not running([first])


async def test_a_run_extends_the_deadline():
    async with make_pool(compile_s=0.5) as pool:
        assert (await ask(pool, "sleep 1.1", execute={"timeout_s": 30})).status == "ok"


async def test_a_lost_worker_takes_its_children_along():
    async with make_pool() as pool:
        child = int((await ask(pool, "child")).mlir)
        assert running([child])
        assert (await ask(pool, "crash")).status == "internal_error"
        await until(lambda: not running([child]))


async def test_a_worker_that_dies_idle_costs_nothing(caplog):
    async with make_pool() as pool:
        first = await worker_pid(pool)
        os.kill(first, signal.SIGKILL)
        await until(lambda: f"worker {first} was ended by signal 9" in caplog.text)
        assert await worker_pid(pool) != first


async def test_a_job_whose_worker_is_killed_from_outside_is_tried_again(tmp_path):
    runs = tmp_path / "go.waiting"
    async with make_pool() as pool:
        job = asyncio.create_task(ask(pool, f"await {tmp_path}/go"))
        await until(lambda: runs.exists() and runs.read_text())
        os.kill(int(runs.read_text()), signal.SIGKILL)
        (tmp_path / "go").touch()
        assert (await job).status == "ok"


async def test_a_short_job_that_is_given_up_keeps_its_worker_and_its_answer_to_itself():
    async with make_pool() as pool:
        first = await worker_pid(pool)
        job = asyncio.create_task(ask(pool, "echo unwanted"))
        await asyncio.sleep(0)
        job.cancel()
        response = await ask(pool, "echo wanted")
        assert (response.mlir, int(response.pipeline)) == ("wanted", first)


async def test_a_grown_worker_serves_until_its_successor_is_warm():
    async with make_pool(recycle_bytes=16 * MIB) as pool:
        first = int((await ask(pool, "leak 32")).pipeline)
        assert await worker_pid(pool) == first
        async with asyncio.timeout(60):
            while await worker_pid(pool) == first:
                await asyncio.sleep(0.01)
        await until(lambda: not running([first]))


async def test_a_worker_near_its_memory_limit_takes_no_other_job():
    async with make_pool(memory_bytes=256 * MIB) as pool:
        grown = await ask(pool, "leak 80")
        assert grown.status == "ok"
        assert await worker_pid(pool) != int(grown.pipeline)


async def test_cancelling_stops_the_job_and_frees_its_place(tmp_path):
    async with make_pool() as pool:
        first = await worker_pid(pool)
        jobs = [asyncio.create_task(ask(pool, f"hang {tmp_path / 'begun'}")) for _ in range(2)]
        await until((tmp_path / "begun").exists)
        for job in jobs:
            job.cancel()
        assert await worker_pid(pool) != first
        assert not running([first])


async def test_a_pool_that_cannot_start_says_why(tmp_path):
    (tmp_path / "refuse-to-start").touch()
    with pytest.raises(StartError, match="told not to start"):
        async with make_pool(size=2):
            pass


async def test_requests_are_refused_while_no_worker_can_start(tmp_path):
    async with make_pool() as pool:
        (tmp_path / "refuse-to-start").touch()
        await ask(pool, "crash")
        with pytest.raises(Refusal, match="no worker can be started"):
            await ask(pool, "pid")
        (tmp_path / "refuse-to-start").unlink()
        async with asyncio.timeout(60):
            while isinstance(*await asyncio.gather(ask(pool, "pid"), return_exceptions=True), Refusal):
                await asyncio.sleep(0.05)
        assert (await ask(pool, "echo back")).mlir == "back"
