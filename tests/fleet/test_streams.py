"""Joining never weakens a stream, on one NATS server and on a cluster that loses a node."""

import asyncio
import socket
from contextlib import ExitStack, suppress

import nats
import pytest
from nats.errors import Error as NatsError

from lowerdeck.fleet.blobs import NatsBlobs
from lowerdeck.fleet.broker import WORK_STREAM, Broker
from lowerdeck.fleet.programs import NatsPrograms
from lowerdeck.fleet.store import NatsStore
from lowerdeck.fleet.streams import NANOSECONDS, call_api
from lowerdeck.settings import Settings
from server.harness import Deployment, eventually

JOBS = "KV_lowerdeck_v1_jobs"


def ask(url, subject, request=None):
    async def call():
        async with await nats.connect(url) as client:
            return await call_api(client, subject, request)

    return asyncio.run(call())


def configurations(url):
    streams = {each["config"]["name"]: each["config"] for each in ask(url, "STREAM.LIST")["streams"]}
    return streams | {"consumer": ask(url, f"CONSUMER.INFO.{WORK_STREAM}.cpu")["config"]}


def join(url, **fields):
    async def declare():
        settings = Settings(nats_url=url, **fields)
        async with Broker(settings) as broker:
            for store in (NatsStore(broker, settings), NatsBlobs(broker, settings), NatsPrograms(broker)):
                await store.open()

    asyncio.run(declare())


@pytest.mark.parametrize("ttl_s", [600, 10**6], ids=["below the default", "above it"])
def test_only_a_given_setting_changes_a_stream_and_only_upwards(ttl_s, caplog):
    with Deployment("nats") as deployment:
        url = deployment.settings["nats_url"]
        join(url, result_ttl_s=ttl_s, store_bytes=2**22, lease_s=20)
        ask(url, f"STREAM.UPDATE.{JOBS}", configurations(url)[JOBS] | {"description": "the operator's"})
        before = configurations(url)

        join(url)
        assert (configurations(url), caplog.text) == (before, "")
        join(url, result_ttl_s=60, store_bytes=2**20, lease_s=1)
        assert configurations(url) == before
        assert "LOWERDECK_RESULT_TTL_S is lower" in caplog.text
        assert "LOWERDECK_STORE_BYTES is lower" in caplog.text

        join(url, result_ttl_s=2 * ttl_s, store_bytes=2**23, lease_s=30)
        after = configurations(url)
        assert after[JOBS] == before[JOBS] | {"max_age": 2 * ttl_s * NANOSECONDS, "max_bytes": 2**23}
        assert after["consumer"]["ack_wait"] == 30 * NANOSECONDS


def start_cluster(deployment):
    """Each node's process and URL, by its name."""
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    routes = [f"nats://127.0.0.1:{port}" for port in ports]
    nodes = {}
    for name, route in zip("abc", routes, strict=True):
        flags = ["-n", name, "--cluster_name", "test", "--cluster", route, "--routes", ",".join(routes)]
        node = deployment.spawn(
            ["nats-server", "-js", "-sd", deployment.folder / name, "-a", "127.0.0.1", "-p", "-1", *flags]
        )
        nodes[name] = node, "nats://" + node.await_log(r"client connections on (\S+)\n")[1]
    return nodes


def are_replicated(url):
    with suppress(NatsError):
        replicas = [each["cluster"].get("replicas", []) for each in ask(url, "STREAM.LIST")["streams"]]
        return len(replicas) == 7 and all([peer["current"] for peer in each] == [True, True] for each in replicas)
    return False


def test_a_cluster_keeps_its_replicas_and_its_jobs_when_it_loses_a_node(gate):
    with Deployment("nats", nats_url="") as deployment:
        nodes = start_cluster(deployment)
        deployment.settings["nats_url"] = ",".join(url for _, url in nodes.values())
        first = deployment.start()
        snippet = "/v1/snippets/" + first.client.post("/v1/snippets", json={"ir": "kept"}).json()["id"]

        join(nodes["a"][1], nats_replicas=3)
        eventually(lambda: are_replicated(nodes["a"][1]))
        before = configurations(nodes["a"][1])
        join(nodes["a"][1])
        assert configurations(nodes["a"][1]) == before
        assert {(each["num_replicas"], each["allow_direct"]) for each in before.values() if "subjects" in each} == {
            (3, False)
        }

        def until_served(server, method, path, **options):
            """Requests get a 503 during an election."""

            def attempt():
                reply = server.client.request(method, path, **options)
                return reply.status_code != 503 and reply.raise_for_status().json()

            return eventually(attempt)

        def submit(server, ir):
            job = until_served(server, "POST", "/v1/jobs", json={"ir": ir}, headers={"Idempotency-Key": ir})
            return f"/v1/jobs/{job['id']}"

        def response(server, job):
            return eventually(lambda: until_served(server, "GET", f"{job}?wait=5")["response"])

        done = submit(first, "echo before")
        assert response(first, done)["mlir"] == "before"
        running = submit(first, gate.order)
        gate.await_runs(1)

        lost, _ = nodes.pop(ask(nodes["a"][1], f"STREAM.INFO.{JOBS}")["cluster"]["leader"])
        lost.kill()
        first.kill()
        second = deployment.start()  # with the default settings, and during the election
        gate.open()
        assert response(second, running)["status"] == "ok"
        assert submit(second, "echo before") == done
        assert response(second, done)["mlir"] == "before"
        assert response(second, submit(second, "echo after"))["mlir"] == "after"
        assert until_served(second, "GET", snippet) == {"ir": "kept"}
        _, url = nodes.popitem()[1]
        assert all(ask(url, f"STREAM.INFO.{name}")["config"] == before[name] for name in before if name != "consumer")
        assert "Traceback" not in deployment.logs()
