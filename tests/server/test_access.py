"""Keys, limits, fairness, and what the logs and metrics show."""

import asyncio
import json
import socket

import pytest
from pydantic import ValidationError

from lowerdeck.server.proxies import behind_proxies
from lowerdeck.server.serve import serve
from lowerdeck.settings import Settings
from lowerdeck.workers.worker import StartError
from server.harness import KEYS, STAND_IN, bearer, eventually, problem, running, serving


def test_the_api_needs_a_key_and_the_pages_do_not(team):
    for headers in ({}, bearer(KEYS["ci"][:-1]), bearer(KEYS["ci"] + "1"), {"Authorization": b"Bearer \xff"}):
        for path in ("/v1/info", "/%761/info", "/metrics", "/v1/snippets/0"):
            reply = team.client.get(path, headers=headers)
            problem(reply, 401)
            assert reply.headers["www-authenticate"] == "Bearer"
    problem(team.client.post("/v1/compile", json={"ir": "pid"}), 401)
    assert all(team.client.get(path).is_success for path in ("/healthz", "/readyz", "/openapi.json"))
    assert all(team.client.get(page).status_code != 401 for page in ("/", "/docs"))


def test_a_key_sees_only_its_own_jobs(ci, docs, gate):
    job = ci.submit(gate.order)
    assert problem(docs.client.get(job), 404) == problem(docs.client.get(f"/v1/jobs/{'0' * 32}"), 404)
    problem(docs.client.delete(job), 404)
    gate.open()
    assert ci.job(job, wait=30)["state"] == "done"


def test_a_key_and_then_the_queue_fill_up(ci, docs, gates):
    for gate in gates:
        ci.submit(gate.order)
    refused = ci.client.post("/v1/compile", json={"ir": "pid"})
    assert "LOWERDECK_KEY_CONCURRENCY" in problem(refused, 429)["detail"]
    jobs = [docs.submit("unique", cache=False) for _ in range(2)]
    overloaded = docs.client.post("/v1/jobs", json={"ir": "pid"})
    assert "LOWERDECK_QUEUE_SIZE" in problem(overloaded, 503)["detail"]
    assert refused.headers["retry-after"] == overloaded.headers["retry-after"] == "1"

    # The other key's jobs came last, and yet they do not wait for all the slow ones.
    for gate in gates[:5]:
        gate.open()
    assert [docs.job(job, wait=30)["state"] for job in jobs] == ["done"] * 2
    assert not gates[-1].runs()


def test_a_client_that_hangs_up_frees_its_worker(ci, gate):
    body = json.dumps({"ir": gate.order})
    head = f"POST /v1/compile HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEYS['ci']}\r\n"
    with socket.create_connection(("127.0.0.1", ci.client.base_url.port)) as connection:
        connection.sendall(
            f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        gate.await_runs(1)
    eventually(lambda: not running(gate.runs()))


def test_logs_and_metrics_tell_of_a_request_but_not_of_its_text_or_key(ci):
    series = [
        'lowerdeck_requests_total{code="200",route="compile"}',
        'lowerdeck_answers_total{source="worker",status="ok"}',
    ]
    before = [ci.metric(name) for name in series]
    ci.client.post("/v1/compile", json={"ir": "echo my_secret_kernel"}, headers={"X-Request-ID": "build-42"})
    assert [ci.metric(name) - 1 for name in series] == before
    (entry,) = (entry for entry in map(json.loads, ci.log().splitlines()) if entry.get("request_id") == "build-42")
    assert (entry["route"], entry["code"], entry["caller"]) == ("compile", 200, "key:ci")
    assert "my_secret_kernel" not in ci.log()
    assert "made-up" not in ci.log()


def test_a_public_server_limits_each_address_and_each_key_by_itself():
    settings = {"public": True, "public_rate": 0.01, "trusted_proxies": "127.0.0.1", "api_keys": KEYS["ci"]}
    with serving(STAND_IN, key_rate=0.01, **settings) as server:

        def info(address, headers=None):
            return server.client.get("/v1/info", headers={"X-Forwarded-For": address} | (headers or {}))

        addresses = ["192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "::ffff:192.0.2.2"]
        assert [info(address).status_code for address in addresses] == [200, 429, 200, 200, 429, 429]
        assert 30 < int(info("192.0.2.1").headers["retry-after"]) <= 95
        assert info("192.0.2.1", bearer(KEYS["ci"])).is_success
        assert "LOWERDECK_KEY_RATE" in problem(info("192.0.2.3", bearer(KEYS["ci"])), 429)["detail"]
        problem(info("192.0.2.4", bearer("not-the-key")), 401)
        problem(server.client.get("/metrics"), 401)


@pytest.mark.parametrize(
    ("trusted", "forwarded", "client"),
    [
        ("*", ["192.0.2.66, 192.0.2.1"], "192.0.2.1"),
        ("*", ["192.0.2.66", "192.0.2.67,192.0.2.1"], "192.0.2.1"),
        ("*", [], "127.0.0.1"),
        ("127.0.0.0/8,198.51.100.0/24", ["192.0.2.66, 192.0.2.1, 198.51.100.7"], "192.0.2.1"),
        ("198.51.100.0/24", ["192.0.2.66"], "127.0.0.1"),
        ("", ["192.0.2.66"], "127.0.0.1"),
    ],
)
def test_a_client_cannot_choose_its_own_address(trusted, forwarded, client):
    seen = []

    async def app(scope, receive, send):
        seen.append(scope["client"][0])

    headers = [(b"x-forwarded-for", value.encode()) for value in forwarded]
    scope = {"type": "http", "client": ("127.0.0.1", 1), "headers": headers}
    asyncio.run(behind_proxies(app, Settings(trusted_proxies=trusted).trusted_proxies)(scope, None, None))
    assert seen == [client]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"host": "0.0.0.0"}, "LOWERDECK_API_KEYS"),
        ({"cors_origins": "*"}, "any web page"),
        ({"public": True, "unsafe_no_sandbox": True}, "native code"),
    ],
)
def test_a_server_that_anyone_could_misuse_does_not_start(settings, words):
    with pytest.raises(StartError, match=words):
        serve(Settings(**settings))


@pytest.mark.parametrize("keys", ["short", "ci:", f"a:{KEYS['ci']},b:{KEYS['ci']}", f"a:{KEYS['ci']},a:{KEYS['docs']}"])
def test_weak_or_ambiguous_keys_are_refused(keys):
    with pytest.raises(ValidationError, match="entry"):
        Settings(api_keys=keys)


@pytest.mark.parametrize("url", ["localhost:4222", "http://nats:4222", "nats://deck:a/b@nats:4222", ","])
def test_a_malformed_nats_url_is_refused(url):
    with pytest.raises(ValidationError, match="nats://USER"):
        Settings(nats_url=url)
