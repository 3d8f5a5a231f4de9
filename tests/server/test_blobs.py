"""The blob routes, on files and on NATS, with the stand-in engine."""

import hashlib
import os
import resource
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from server.harness import KEYS, MODES, Deployment, bearer, eventually, linux_only, problem

MIB = 2**20
UNKNOWN = "0" * 64


def store(server, data, **params):
    return server.client.post("/v1/blobs", content=data, params=params).raise_for_status().json()["id"]


def has(server, id):
    return server.client.head(f"/v1/blobs/{id}").status_code == 200


def order(text):
    """Unique text for the stand-in engine."""
    return f"{text} {os.urandom(8).hex()}".encode()


@pytest.mark.parametrize("size", [0, 1, 2**17, 5 * MIB + 3])
def test_a_blob_comes_back_as_it_was_sent(ci, size):
    data = os.urandom(size)
    id = hashlib.sha256(data).hexdigest()
    assert ci.client.post("/v1/blobs", content=iter([data[:7], data[7:]])).json() == {"id": id, "bytes": size}
    assert ci.client.head(f"/v1/blobs/{id}").headers["content-length"] == str(size)
    assert ci.client.get(f"/v1/blobs/{id}").content == data
    assert ci.client.delete(f"/v1/blobs/{id}").status_code == 204
    assert not has(ci, id)
    for method in ("GET", "DELETE"):
        assert problem(ci.client.request(method, f"/v1/blobs/{id}"), 404)["type"] == "urn:lowerdeck:no-blob"


def test_another_keys_blob_is_as_one_that_nobody_has(ci, docs):
    text = order("unique")
    id = hashlib.sha256(text).hexdigest()

    def probe():
        array = {"shape": [], "dtype": "i8", "blob": id}
        replies = [docs.client.request(method, f"/v1/blobs/{id}") for method in ("HEAD", "GET", "DELETE")]
        for route in ("/v1/compile", "/v1/jobs"):
            replies += [
                docs.client.post(route, json=body)
                for body in ({"ir_blob": id}, {"ir": "pid", "execute": {"args": [array]}})
            ]
        return [(reply.status_code, reply.content) for reply in replies]

    before = probe()
    assert {status for status, _ in before} == {404}
    store(ci, text)
    first, second = (ci.client.post("/v1/compile", json={"ir_blob": id}).json() for _ in range(2))
    assert (first["cached"], second["cached"], first["mlir"]) == (False, True, second["mlir"])
    assert probe() == before
    store(docs, text)
    assert not docs.client.post("/v1/compile", json={"ir_blob": id}).json()["cached"]
    ci.client.delete(f"/v1/blobs/{id}")
    problem(ci.client.post("/v1/compile", json={"ir_blob": id}), 404)
    assert has(docs, id)


def test_concurrent_uploads_of_the_same_bytes_all_succeed(ci, threads):
    data = os.urandom(MIB)
    (id,) = set(threads.map(lambda _: store(ci, data), range(6)))
    assert ci.client.get(f"/v1/blobs/{id}").content == data


def test_requests_that_misuse_blobs_are_told_how(ci):
    assert "not both" in problem(ci.client.post("/v1/compile", json={"ir": "pid", "ir_blob": UNKNOWN}), 422)["detail"]
    assert problem(ci.client.post("/v1/compile", json={}), 422)["errors"] == [
        {"path": "ir", "message": "Field required"}
    ]
    assert problem(ci.client.post("/v1/compile", json={"ir_blob": "../x"}), 422)["detail"].count(":") == 1
    assert "snippet" in problem(ci.client.post("/v1/snippets", json={"ir_blob": UNKNOWN}), 422)["detail"]
    assert "--data-binary" in problem(ci.client.post("/v1/blobs", files={"file": b"x"}), 415)["detail"]
    requests = [{"ir_blob": UNKNOWN}, {"ir_blob": store(ci, b"echo x")}]
    missing, found = ci.client.post("/v1/batch", json={"requests": requests}).json()["responses"]
    assert (missing["diagnostics"][0]["code"], found["mlir"]) == ("invalid_request", "x")


@pytest.fixture(scope="module", params=MODES)
def small(request):
    keys = ",".join(f"{name}:{secret}" for name, secret in KEYS.items())
    with Deployment(request.param, api_keys=keys, blob_bytes=6 * MIB, blob_quota_bytes=8 * MIB) as deployment:
        server = deployment.start()
        first, second = (server.with_headers(bearer(secret)) for secret in KEYS.values())
        with first.client, second.client:
            yield first, second
        assert "Traceback" not in deployment.logs()


def test_the_limit_and_the_quota_name_their_settings(small):
    first, second = small
    data = os.urandom(7 * MIB)
    for content in (data, iter([data])):
        assert "LOWERDECK_BLOB_BYTES" in problem(first.client.post("/v1/blobs", content=content), 413)["detail"]
    id = store(first, data[: 5 * MIB])
    for content in (data[: 4 * MIB], iter([data[: 4 * MIB]])):
        assert "LOWERDECK_BLOB_QUOTA_BYTES" in problem(first.client.post("/v1/blobs", content=content), 507)["detail"]
    # Equal bytes cost another key just as much.
    store(second, data[: 5 * MIB])
    problem(second.client.post("/v1/blobs", content=data[: 4 * MIB]), 507)
    for server in small:
        server.client.delete(f"/v1/blobs/{id}")
    first.client.delete(f"/v1/blobs/{store(first, data[: 6 * MIB])}")


def test_a_broken_upload_gives_its_room_back(small):
    server, data = small[0], os.urandom(5 * MIB)

    def fits():
        reply = server.client.post("/v1/blobs", content=data)
        return reply.is_success and server.client.delete(f"/v1/blobs/{reply.json()['id']}")

    url = urlsplit(server.url)
    with socket.create_connection((url.hostname, url.port)) as connection:
        head = f"POST /v1/blobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEYS['ci']}\r\n"
        connection.sendall(f"{head}Content-Length: {6 * MIB}\r\n\r\n".encode() + bytes(5 * MIB))
        eventually(lambda: not fits())
    eventually(fits)


@pytest.mark.parametrize("mode", MODES)
def test_a_job_keeps_its_blob_through_deletion_and_a_restart(mode, gate):
    with Deployment(mode, blob_ttl_s=3) as deployment:
        server = deployment.start()
        server.submit(gate.order)
        gate.await_runs(1)
        kept = store(server, b"echo kept")
        location = server.client.post("/v1/jobs", json={"ir_blob": kept}).headers["location"]
        server.client.delete(f"/v1/blobs/{kept}")
        assert not has(server, kept)
        server.kill()
        server = deployment.start()
        gate.open()
        assert server.job(location, wait=60)["response"]["mlir"] == "kept"
        eventually(lambda: server.client.post("/v1/compile", json={"ir_blob": kept}).status_code == 404)


@linux_only
def test_a_full_disk_is_named_and_leaves_nothing_behind():
    with Deployment("local") as deployment:
        server = deployment.start()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        refusal = problem(server.client.post("/v1/blobs", content=bytes(3 * MIB)), 507)
        assert "LOWERDECK_DATA_DIR) is full" in refusal["detail"]
        assert not [path for path in (deployment.folder / "data" / "blobs").rglob("*") if path.is_file()]
        assert has(server, store(server, b"small"))


@linux_only
def test_the_server_never_holds_a_blob_whole(ci):
    def peak():
        status = Path(f"/proc/{ci.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    before = peak()
    id = store(ci, (os.urandom(MIB) for _ in range(64)))
    with ci.client.stream("GET", f"/v1/blobs/{id}") as reply:
        assert sum(map(len, reply.iter_raw())) == 64 * MIB
    assert peak() - before < 32 * MIB
    ci.client.delete(f"/v1/blobs/{id}")
