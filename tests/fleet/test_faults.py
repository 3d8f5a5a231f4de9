"""Every accepted job ends with the right answer, while workers, an API server and NATS are killed under it.

The full form: FAULT_JOBS=2000 pytest -s tests/fleet/test_faults.py
"""

import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from server import workload
from server.harness import LOWERDECK, Deployment, children, eventually, linux_only, needs_sandbox

JOBS = int(os.environ.get("FAULT_JOBS", 80))
JOBS_PER_ROUND = 400  # each round has every kind of fault once
CLIENTS = min(JOBS // 8, 32)


class Trial:
    def __init__(self, deployment):
        self.deployment = deployment
        self.workers = [deployment.start_worker() for _ in range(2)]
        self.servers = [deployment.start_server() for _ in range(2)]
        self.servers[0].await_workers(2)
        self.answered = []
        self.retries = []

    def ask(self, chance, method, path, **options):
        """As a client behind a load balancer would: only a lost connection or a 503 is worth another try."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                reply = chance.choice(self.servers).client.request(method, path, **options)
                if reply.status_code != 503:
                    return reply.raise_for_status()
            self.retries.append(path)
            time.sleep(0.1)
        raise AssertionError(f"{method} {path} got no answer")

    def see_through(self, number):
        chance = random.Random(number)
        case = workload.draw(chance, number, workload.FAULTY if number % 5 == 0 else workload.SOUND)
        job = self.ask(chance, "POST", "/v1/jobs", json=case.request).headers["location"]

        def response():
            return self.ask(chance, "GET", job, params={"wait": 5}).json()["response"]

        case.check(eventually(response))
        self.answered.append(number)

    def kill_engine(self):
        for pid in children(self.workers[-1].process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def kill_worker(self):
        self.workers.pop(0).kill()
        self.workers.append(self.deployment.start_worker())

    def kill_server(self):
        self.servers[0].kill()
        self.servers = [self.servers[1], self.deployment.start_server()]

    def kill_nats(self):
        self.deployment.nats.kill()
        self.deployment.start_nats()


@linux_only
@needs_sandbox
def test_no_accepted_job_is_lost_or_wrong():
    with Deployment("nats", LOWERDECK) as deployment, ThreadPoolExecutor(CLIENTS) as clients:
        trial = Trial(deployment)
        faults = [trial.kill_engine, trial.kill_worker, trial.kill_nats, trial.kill_server]
        count = len(faults) * max(JOBS // JOBS_PER_ROUND, 1)
        start = time.monotonic()
        outcomes = [clients.submit(trial.see_through, number) for number in range(JOBS)]
        for index, fault in zip(range(1, count + 1), itertools.cycle(faults)):
            outcomes[index * (JOBS - 2 * CLIENTS) // (count + 1)].result()
            fault()
        for outcome in outcomes:
            outcome.result()
        assert len(trial.answered) == JOBS
        eventually(lambda: not any(server.metric("lowerdeck_queue_size") for server in trial.servers))
        assert "Traceback" not in deployment.logs()
        print(
            f"\n{JOBS} jobs right in {time.monotonic() - start:.0f} s, through {count} faults; "
            f"{deployment.logs().count('taking over')} changed server, and {len(trial.retries)} calls were repeated"
        )
