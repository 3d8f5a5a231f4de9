"""Jobs, batches and snippets, in both modes."""

import json

import pytest

from lowerdeck_api import Client, UnavailableError
from server.harness import KEYS, eventually, problem, running

LARGE = "é" * 700_000  # past NATS's limit on a message, and past what the event loop parses


def test_a_job_goes_from_queued_to_done(ci, gates):
    accepted = ci.client.post("/v1/jobs", json={"ir": gates[0].order})
    first = accepted.headers["location"]
    assert (accepted.status_code, accepted.json()["state"], first) == (
        202,
        "queued",
        f"/v1/jobs/{accepted.json()['id']}",
    )
    ci.submit(gates[1].order)
    gates[1].await_runs(1)
    third = ci.submit("echo third")
    eventually(lambda: ci.job(first)["state"] == "running")
    assert ci.job(third, wait=0.05) == {"id": third.rpartition("/")[2], "state": "queued", "response": None}
    gates[0].open()
    assert ci.job(third, wait=1e9)["response"]["mlir"] == "third"
    assert ci.job(first, wait=30)["state"] == ci.client.delete(first).json()["state"] == "done"


def test_cancelling_stops_a_running_job_and_keeps_a_queued_one_from_running(ci, gates, threads):
    first = ci.submit(gates[0].order)
    ci.submit(gates[1].order)
    gates[0].await_runs(1)
    gates[1].await_runs(1)
    queued = ci.submit(gates[2].order)
    waiter = threads.submit(ci.job, first, wait=60)
    assert [ci.client.delete(job).json()["state"] for job in (queued, first, first)] == ["cancelled"] * 3
    assert (waiter.result()["state"], waiter.result()["response"]) == ("cancelled", None)
    assert ci.compile("unique", cache=False)["status"] == "ok"
    assert not running(gates[0].runs())
    assert not gates[2].runs()


def test_a_job_is_refused_as_a_compile_would_be(ci):
    for fields, status in [
        ({"emit": ["ptx"]}, 422),
        ({"ir": LARGE, "emit": ["ptx"]}, 422),
        ({"ir": LARGE, "execute": {"timeout_s": 61}}, 422),
        ({"execute": {"device": "cuda"}}, 503),
    ]:
        replies = [ci.client.post(route, json={"ir": "pid"} | fields) for route in ("/v1/jobs", "/v1/compile")]
        assert problem(replies[0], status) == problem(replies[1], status)


def test_unknown_ids_and_bad_waits(ci):
    for name in ("0" * 32, "a.*", "%00", "é"):
        problem(ci.client.get(f"/v1/jobs/{name}"), 404)
        problem(ci.client.delete(f"/v1/jobs/{name}"), 404)
        problem(ci.client.get(f"/v1/snippets/{name}"), 404)
    for wait in ("-1", "soon", "nan"):
        assert problem(ci.client.get(f"/v1/jobs/{'0' * 32}?wait={wait}"), 422)["errors"][0]["path"] == "wait"


def test_large_bodies_go_both_ways(ci):
    request = {"ir": f"echo {LARGE}"}
    assert ci.compile(**request)["mlir"] == LARGE
    assert ci.job(ci.submit(**request), wait=30)["response"]["mlir"] == LARGE
    assert ci.client.post("/v1/batch", json={"requests": [request]}).json()["responses"][0]["mlir"] == LARGE
    snippet = {"ir": "é" + "x" * 800_000}  # under the limit even if the client escapes its JSON
    assert ci.client.get(f"/v1/snippets/{ci.client.post('/v1/snippets', json=snippet).json()['id']}").json() == snippet
    assert "SNIPPET_BYTES" in problem(ci.client.post("/v1/snippets", json=request), 413)["detail"]


def test_a_batch_is_spread_over_the_workers_and_answered_in_order(ci, gate, threads):
    requests = [{"ir": gate.order, "cache": False}] * 2 + [{"ir": f"echo {number}"} for number in range(18)]
    reply = threads.submit(ci.client.post, "/v1/batch", json={"requests": requests})
    gate.await_runs(2)
    gate.open()
    assert [response["mlir"] for response in reply.result().json()["responses"][2:]] == list(map(str, range(18)))


def test_one_bad_item_spoils_no_other(ci):
    args = [2**200 + 1, -0.0, 1.0, 5e-324, "a\nb\u2028"]
    bad = [{"pipline": ""}, 7, {"ir": "\ud800"}, {"ir": "pid", "execute": {"device": "cuda"}}, {"ir": "crash"}]
    body = json.dumps({"requests": [*bad, {"ir": "pid", "execute": {"args": args}}]}).encode("utf-8-sig")
    *failed, good = ci.client.post("/v1/batch", content=body, headers={"Content-Type": "application/json"}).json()[
        "responses"
    ]
    assert [(response["status"], response["diagnostics"][0]["code"]) for response in failed] == [
        *[("compile_error", "invalid_request")] * 3,
        ("limit_exceeded", "unavailable"),
        ("internal_error", "worker_crashed"),
    ]
    assert "pipline: Unknown field" in failed[0]["diagnostics"][0]["message"]
    assert json.dumps(good["execution"]["args"]) == json.dumps(args)


@pytest.mark.parametrize(
    ("body", "words"),
    [({"requests": [{}] * 21}, "limit of 20"), ({"ir": ""}, '{"requests"'), ({"requests": [], "x": 1}, "x: Unknown")],
    ids=["too long", "no list", "unknown field"],
)
def test_a_batch_that_is_wrong_as_a_whole(ci, body, words):
    assert words in problem(ci.client.post("/v1/batch", json=body), 422)["detail"]


def test_a_batch_cannot_ask_for_more_memory_than_its_callers_share(ci):
    requests = [{"ir": "fill 3000000", "cache": False}] * 3 + [{"ir": "echo small"}]
    responses = ci.client.post("/v1/batch", json={"requests": requests}).json()["responses"]
    assert sorted(response["status"] for response in responses) == ["limit_exceeded", "ok", "ok", "ok"]


def test_an_empty_batch(ci):
    assert ci.client.post("/v1/batch", json={"requests": []}).json() == {"responses": []}


def test_a_snippet_is_named_by_its_content(ci, docs):
    def store(**fields):
        return ci.client.post("/v1/snippets", json=fields).json()["id"]

    request = {"ir": "<b>é</b>", "execute": {"args": [2**70, "nan"]}}
    assert store(**request) == store(execute=request["execute"], ir=request["ir"]) != store(ir=request["ir"])
    assert docs.client.get(f"/v1/snippets/{store(**request)}").json() == request


@pytest.mark.parametrize("method", ["compile", "submit"])
def test_the_sdk_does_not_wait_for_a_device_that_no_worker_has(ci, monkeypatch, method):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    series = f'lowerdeck_requests_total{{code="503",route="{method.replace("submit", "submit_job")}"}}'
    before = ci.metric(series)
    with Client(ci.url, api_key=KEYS["ci"]) as deck, pytest.raises(UnavailableError, match="no CUDA worker"):
        getattr(deck, method)("pid", execute={"device": "cuda"})
    assert ci.metric(series) == before + 1
