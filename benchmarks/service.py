"""The service around the compiler: throughput and latency by mode and workers, the cost of NATS, and a cache hit."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import Server, median_ms, print_table, serving, upstream_lower
from benchmarks.lowering import functions

SMALL = functions(1)
REQUESTS = 1000
CLIENTS_PER_WORKER = 2


@contextlib.contextmanager
def started(command, announcement, **variables):
    """Gives the match of the line with which the program says that it is up."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            matches = filter(None, map(partial(re.search, announcement), process.stderr))
            yield next(matches, None) or sys.exit(f"{command[0]} did not start")
        finally:
            process.terminate()


@contextlib.contextmanager
def fleet(workers):
    """NATS, one `lowerdeck worker` for each worker, and an API server, all on this machine."""
    nats = shutil.which("nats-server") or sys.exit("nats-server is not installed")
    with contextlib.ExitStack() as stack:
        storage = stack.enter_context(tempfile.TemporaryDirectory())
        command = [nats, "-js", "-sd", storage, "-a", "127.0.0.1", "-p", "-1"]
        url = "nats://" + stack.enter_context(started(command, r"client connections on (\S+)"))[1]
        for _ in range(workers):
            command = [sys.executable, "-m", "lowerdeck.cli", "worker", "--workers", "1"]
            stack.enter_context(started(command, "taking cpu jobs", LOWERDECK_NATS_URL=url))
        yield stack.enter_context(serving(nats_url=url))


def local(workers):
    return serving("--workers", str(workers))


def under_load(server, clients):
    """Requests a second, and the 50th and 99th percentile in ms, with each client sending one after another."""

    def times_ms(count):
        client, times = Server(server.port, server.process), []
        for _ in range(count):
            start = time.perf_counter()
            client.compile(SMALL)
            times.append((time.perf_counter() - start) * 1000)
        return times

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(times_ms, [20] * clients))
        start = time.perf_counter()
        times = [ms for part in threads.map(times_ms, [REQUESTS // clients] * clients) for ms in part]
        seconds = time.perf_counter() - start
    percentiles = statistics.quantiles(times, n=100)
    return len(times) / seconds, percentiles[49], percentiles[98]


def main():
    (upstream_ms,) = median_ms(partial(upstream_lower, SMALL))
    rows = []
    for mode, deploy in (("One machine", local), ("NATS", fleet)):
        for workers in (1, 2):
            clients = CLIENTS_PER_WORKER * workers
            with deploy(workers) as server:
                rate, p50, p99 = under_load(server, clients)
            rows.append((mode, workers, clients, rate, p50, p99, rate * upstream_ms / 1000))
    print_table(("Mode", "Workers", "Clients", "Requests/s", "p50 ms", "p99 ms", "Times upstream in a loop"), rows)
    print()

    with local(1) as alone, fleet(1) as shared:
        actions = [partial(server.compile, SMALL, cache=cache) for cache in (False, True) for server in (alone, shared)]
        direct, through_nats, hit, nats_hit, upstream_ms = median_ms(
            *actions, partial(upstream_lower, SMALL), repeat=61
        )
    rows = [
        ("One machine", direct, "", upstream_ms / direct),
        ("NATS", through_nats, through_nats - direct, upstream_ms / through_nats),
        ("Cache hit, one machine", hit, "", upstream_ms / hit),
        ("Cache hit, NATS", nats_hit, nats_hit - hit, upstream_ms / nats_hit),
    ]
    print_table(("One small request", "ms", "Added by NATS, ms", "Times faster than upstream"), rows)


if __name__ == "__main__":
    main()
