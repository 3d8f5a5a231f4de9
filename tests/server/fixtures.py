"""Servers and gates for the tests of the server, the fleet, the workers and the command line."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lowerdeck import runtime
from server.harness import KEYS, LOWERDECK, MODES, Deployment, bearer, eventually, serving


@pytest.fixture(scope="session")
def server():
    """`lowerdeck serve` with the real engine and the default limits."""
    with serving([*LOWERDECK, "serve"]) as server:
        yield server


@pytest.fixture(scope="session")
def sandbox_available():
    if problem := runtime.sandbox_problem():
        pytest.skip(f"no sandbox: {problem}")


@pytest.fixture(scope="session", params=MODES)
def team(request):
    """A server with two stand-in workers, API keys and a short queue, in each mode."""
    keys = ",".join(f"{name}:{secret}" for name, secret in KEYS.items())
    limits = {"queue_size": 12, "key_concurrency": 10, "key_rate": 10_000, "batch": 20, "cache_bytes": 100_000}
    limits |= {"body_bytes": 5 * 2**20, "queue_bytes": 32 * 2**20}
    with Deployment(request.param, workers=2, api_keys=keys, access_log=True, **limits) as deployment:
        yield deployment.start()
        assert "Traceback" not in deployment.logs()


def _holder(team, name):
    holder = team.with_headers(bearer(KEYS[name]))
    with holder.client:
        yield holder
        eventually(lambda: holder.metric("lowerdeck_queue_size") == holder.metric("lowerdeck_queue_bytes") == 0)


@pytest.fixture
def ci(team):
    yield from _holder(team, "ci")


@pytest.fixture
def docs(team):
    yield from _holder(team, "docs")


class Gate:
    """Holds each job that is given its `order` until it is opened."""

    def __init__(self, path):
        self.order = f"await {path}"
        self.open = path.touch
        self._runs = path.with_suffix(".waiting")

    def runs(self):
        """The process id of each worker that has come to it."""
        return list(map(int, self._runs.read_text().split())) if self._runs.exists() else []

    def await_runs(self, count):
        eventually(lambda: len(self.runs()) >= count)


@pytest.fixture
def gates(tmp_path, threads):
    made = [Gate(tmp_path / f"gate{number}") for number in range(10)]
    yield made
    for gate in made:
        gate.open()


@pytest.fixture
def gate(gates):
    return gates[0]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads
