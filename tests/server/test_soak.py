"""A long run of mixed requests gets no server error, and no process keeps growing.

The full form: SOAK_REQUESTS=20000 pytest -s tests/server/test_soak.py
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from server import workload
from server.harness import LOWERDECK, MODES, Deployment, linux_only, needs_sandbox, resident_bytes

REQUESTS = int(os.environ.get("SOAK_REQUESTS", 200))
WARM_UP = max(REQUESTS // 10, 100)
# Small, so that the warm-up fills it: memory that the cache is allowed is not a leak.
CACHE_BYTES = WARM_UP * 500


def exchange(server, number):
    chance = random.Random(number)
    if number % 50 == 0:
        body = chance.choice([b"{", b'{"ir": 1}', b'{"text": ""}', chance.randbytes(99)])
        assert (
            server.client.post("/v1/compile", content=body, headers={"Content-Type": "application/json"}).status_code
            == 422
        )
        return
    case = workload.draw(chance, number, workload.FAULTY if number % 10 == 0 else workload.SOUND)
    if number % 7 == 0:
        case.check(server.job(server.submit(**case.request), wait=60)["response"])
    elif number % 11 == 0:
        reply = server.client.post("/v1/batch", json={"requests": [case.request] * 2}).raise_for_status()
        for response in reply.json()["responses"]:
            case.check(response)
    else:
        case.check(server.compile(**case.request))


@linux_only
@needs_sandbox
@pytest.mark.parametrize("mode", MODES if "SOAK_REQUESTS" in os.environ else ["local"])
def test_soak(mode):
    with (
        Deployment(mode, LOWERDECK, cache_bytes=CACHE_BYTES, lease_s=10) as deployment,
        ThreadPoolExecutor(3) as clients,
    ):
        server = deployment.start()

        def size_after(numbers):
            list(clients.map(lambda number: exchange(server, number), numbers))
            return sum(resident_bytes(program.process.pid) for program in [server, *deployment.workers])

        large = workload.large_run(1)
        large.check(server.job(server.submit(**large.request), wait=60)["response"])
        start = time.monotonic()
        warm, last = size_after(range(WARM_UP)), size_after(range(WARM_UP, REQUESTS))
        print(
            f"\n{mode}: {REQUESTS} requests in {time.monotonic() - start:.0f} s; "
            f"{warm / 2**20:.0f} MiB after {WARM_UP}, {last / 2**20:.0f} MiB at the end ({last / warm - 1:+.1%})"
        )
        assert last < 1.1 * warm
        assert "Traceback" not in deployment.logs()
