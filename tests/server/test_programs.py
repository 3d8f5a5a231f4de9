"""Programs over HTTP and through the SDK, with the real engine, on one machine and in a fleet."""

import asyncio
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from lowerdeck_api import AsyncClient, Client, CompileError, InvalidRequestError, NotFoundError, RunError, UsageError
from server.harness import (
    KEYS,
    LOWERDECK,
    MODES,
    Deployment,
    bearer,
    children,
    eventually,
    linux_only,
    needs_sandbox,
    problem,
)

pytestmark = [linux_only, needs_sandbox]

ADD = """
func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %a, %a : tensor<?xf32>
  return %sum : tensor<?xf32>
}
func.func private @pick(%m: memref<2xi32>, %i: index) -> (i32, index) {
  %x = memref.load %m[%i] : memref<2xi32>
  return %x, %i : i32, index
}"""
WEIGHTS = np.arange(200_000, dtype="<i4")
MODEL = f"""
func.func @forward(%i: index) -> i32 {{
  %weights = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<200000xi32>
  %x = tensor.extract %weights[%i] : tensor<200000xi32>
  return %x : i32
}}"""
X = np.arange(4, dtype=np.float32)


@pytest.fixture(scope="module", params=MODES)
def deployment(request):
    keys = ",".join(f"{name}:{secret}" for name, secret in KEYS.items())
    with Deployment(request.param, LOWERDECK, api_keys=keys, program_quota=5, lease_s=5) as deployment:
        deployment.server = deployment.start()
        yield deployment
        assert "Traceback" not in deployment.logs()


@pytest.fixture
def deck(deployment, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Client(deployment.server.url, api_key=KEYS["ci"], retries=30) as deck:
        yield deck


@pytest.fixture
def http(deployment):
    with deployment.server.with_headers(bearer(KEYS["docs"])).client as client:
        yield client


def was_compiled(result):
    return "parse" in result.timings_ms


def test_a_program_is_compiled_once_and_called_like_a_function(deck):
    with deck.load(ADD) as program:
        assert np.array_equal(program(X), 2 * X)
        large = np.ones(400_000, np.float32)
        assert np.array_equal(program(large), 2 * large)
        result = program.run(args=[X], repeat=3)
        assert (was_compiled(result), len(result.execution.times_ms)) == (False, 3)
        assert [each.name for each in deck.program(program.id).signatures] == ["main", "pick"]
    with pytest.raises(NotFoundError, match="no such program"):
        program(X)


def test_a_private_entry_and_checks_are_compiled_when_first_asked_for(deck):
    with deck.load(ADD) as program:
        assert [was_compiled(program.run(entry="pick", args=[[4, 5], 1])) for _ in range(2)] == [True, False]
        assert program([4, 5], 1, entry="pick") == (5, 1)
        with pytest.raises(RunError, match=r"memref\.load") as caught:
            program([4, 5], 2, entry="pick", checks=True)
        assert caught.value.diagnostics[0].code == "out_of_bounds"
        with pytest.raises(CompileError, match="did you mean 'pick'"):
            program(entry="pic")
        with pytest.raises(InvalidRequestError, match='loaded for "cpu"'):
            program(X, device="cuda")


def test_a_shader_is_compiled_for_each_grid(deck):
    with deck.load(Path(__file__).parents[2] / "examples/spirv/shader.mlir") as program:
        runs = [program.run(entry="sum", args=[[1] * 8, [0, 0]], workgroups=[groups]) for groups in (2, 1, 2)]
    assert [(each.args[1], was_compiled(each)) for each in runs] == [([4, 4], True), ([4, 0], True), ([4, 4], False)]


def test_sources_of_each_kind(deck, tmp_path):
    class Lowered:
        def as_text(self):
            return ADD

    class Module:
        def __str__(self):
            return ADD

    async def doubled(source):
        async with AsyncClient(deck.url, api_key=KEYS["ci"]) as client, await client.load(source) as program:
            return await program(X)

    (tmp_path / "add.mlir").write_text(ADD)
    for source in (Lowered(), Module(), tmp_path / "add.mlir"):
        assert np.array_equal(asyncio.run(doubled(source)), 2 * X)
    with pytest.raises(UsageError, match="as_text"):
        deck.load(object())


def test_the_routes(deck, http):
    failed = http.post("/v1/programs", json={"ir": "junk"}).json()
    assert (failed["status"], failed["id"]) == ("compile_error", None)
    assert problem(http.post("/v1/programs", json={"ir": ADD, "execute": {}}), 422)["errors"][0]["path"] == "execute"
    loaded = http.post("/v1/programs", json={"ir": ADD}).json()
    assert (len(loaded["signatures"]), loaded["llvm_ir"]) == (2, None)
    path = f"/v1/programs/{loaded['id']}"
    assert http.post(f"{path}/run", json={"args": [[1, 2]]}).json()["execution"]["results"] == [[2, 4]]
    assert problem(http.post(f"{path}/run", json={"repeat": 0}), 422)["errors"][0]["path"] == "repeat"
    assert http.get(path).json() == {"id": loaded["id"], "device": "cpu", "checks": False} | {
        "signatures": loaded["signatures"]
    }
    others = bearer(KEYS["ci"])
    for method, where in (("GET", path), ("POST", f"{path}/run"), ("DELETE", path)):
        problem(http.request(method, where, json={}, headers=others), 404)
    assert [http.delete(path).status_code for _ in range(2)] == [204, 404]


def test_the_quota(http):
    ids = [http.post("/v1/programs", json={"ir": ""}).json()["id"] for _ in range(5)]
    assert "LOWERDECK_PROGRAM_QUOTA" in problem(http.post("/v1/programs", json={"ir": ""}), 507)["detail"]
    http.delete(f"/v1/programs/{ids.pop()}")
    ids.append(http.post("/v1/programs", json={"ir": ""}).json()["id"])
    assert [http.delete(f"/v1/programs/{id}").status_code for id in ids] == [204] * 5


def test_nothing_is_lost_when_a_worker_a_server_or_the_broker_is_killed(deck, deployment):
    program = deck.load(MODEL)
    deck.delete_blob(deck.upload_blob(MODEL))
    pool = deployment.workers[-1] if deployment.workers else deployment.server
    for process in children(pool.process.pid):
        os.kill(process, signal.SIGKILL)
    result = program.run(args=[7])
    assert (result.results, was_compiled(result)) == ([7], False)

    if deployment.mode == "nats":
        deployment.nats.kill()
        deployment.start_nats()
        assert program(8) == 8
        deployment.workers.pop().kill()
    deployment.server.kill()
    deployment.server = deployment.start()
    with Client(deployment.server.url, api_key=KEYS["ci"]) as later, later.program(program.id) as again:
        results = [again.run(args=[199_999]) for _ in range(2)]
        assert [(each.results, was_compiled(each)) for each in results] == [([199_999], True), ([199_999], False)]


@pytest.mark.parametrize("deployment", ["nats"], indirect=True)
def test_runs_go_to_the_worker_that_has_the_program_until_it_dies(deck, deployment):
    with deck.load(ADD) as program:
        home = deployment.workers.pop()
        deployment.start_worker()
        eventually(lambda: deck.info().workers == 2)
        assert not any(was_compiled(program.run(args=[X])) for _ in range(6))
        home.kill()
        assert was_compiled(program.run(args=[X]))


@pytest.mark.parametrize("mode", MODES)
def test_programs_are_unloaded_unnoticed_and_expire(mode, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Deployment(mode, LOWERDECK, loaded_bytes=1, lease_s=5) as deployment:
        with Client(deployment.start().url) as deck:
            first, second = deck.load(ADD), deck.load(ADD)
            results = [program.run(args=[X]) for program in (second, first, first, second)]
        assert list(map(was_compiled, results)) == [False, True, False, True]
        assert all(np.array_equal(each.results[0], 2 * X) for each in results)
        server = deployment.start(program_ttl_s=1, program_quota=1)
        eventually(lambda: server.client.post("/v1/programs", json={"ir": ""}).is_success)
        problem(server.client.get(f"/v1/programs/{first.id}"), 404)
