"""What the benchmarks share: a server to time, upstream's tools to time it against, and a table."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPLICIT = (
    "expand-strided-metadata,lower-affine,convert-scf-to-cf,convert-vector-to-llvm,finalize-memref-to-llvm,"
    "convert-func-to-llvm,convert-arith-to-llvm,convert-cf-to-llvm,reconcile-unrealized-casts"
)


class Server:
    """A client that adds as little as it can to what is measured."""

    def __init__(self, port, process):
        self.port, self.process = port, process
        self.url = f"http://127.0.0.1:{port}"
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def compile(self, ir, **fields):
        """An uncached request, unless `cache=True` is given. It must succeed."""
        body = json.dumps({"ir": ir, "cache": False, **fields}).encode()
        try:
            reply = self._post(body)
        except ConnectionError:  # the server closed the connection while it was idle
            self._connection.close()
            reply = self._post(body)
        if reply["status"] != "ok":
            sys.exit(f"the request failed: {reply.get('diagnostics', reply)}")
        return reply

    def _post(self, body):
        self._connection.request("POST", "/v1/compile", body, {"Content-Type": "application/json"})
        return json.loads(self._connection.getresponse().read())


@contextlib.contextmanager
def serving(*flags, **settings):
    """A warm `lowerdeck serve` on a free port. `settings` are LOWERDECK_* variables, in lower case."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryFile("w+") as log:
        variables = {f"LOWERDECK_{key.upper()}": str(value) for key, value in {"data_dir": data, **settings}.items()}
        command = [sys.executable, "-m", "lowerdeck.cli", "serve", "--port", str(port), *flags]
        with subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables) as process:
            try:
                server = Server(port, process)
                while not _is_up(port):
                    if process.poll() is not None:
                        log.seek(0)
                        sys.exit(f"the server did not start:\n{log.read()}")
                    time.sleep(0.1)
                server.compile("")
                yield server
            finally:
                process.terminate()


def _is_up(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def median_ms(*actions, repeat=11, pause_s=0.02):
    """The median time of each action. They take turns, so that a busy spell slows them alike."""
    times = [[] for _ in actions]
    for _ in range(repeat + 1):
        for action, samples in zip(actions, times, strict=True):
            time.sleep(pause_s)
            start = time.perf_counter()
            action()
            samples.append((time.perf_counter() - start) * 1000)
    return [statistics.median(samples[1:]) for samples in times]


def _tool(name):
    return shutil.which(name) or sys.exit(f"{name} is not installed; Debian's package is mlir-22-tools")


def _after_mlir_opt(ir, pipeline, command):
    lower = [_tool("mlir-opt-22"), *(f"--{name}" for name in pipeline.split(","))]
    with (
        subprocess.Popen(lower, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first,
        subprocess.Popen(command, stdin=first.stdout, stdout=subprocess.PIPE, text=True) as second,
    ):
        first.stdin.write(ir)
        first.stdin.close()
        output = second.stdout.read()
    if first.returncode or second.returncode:
        sys.exit("upstream's tools failed")
    return output


def upstream_lower(ir, pipeline=EXPLICIT):
    """`mlir-opt-22 | mlir-translate-22`"""
    return _after_mlir_opt(ir, pipeline, [_tool("mlir-translate-22"), "--mlir-to-llvmir"])


def upstream_run(ir, pipeline=EXPLICIT, opt_level=3):
    """What @main prints under `mlir-opt-22 | mlir-runner-22`."""
    runner = _tool("mlir-runner-22")
    libraries = Path(runner).resolve().parent.parent / "lib"
    utilities = [str(next(libraries.glob(f"libmlir_{name}.so*"))) for name in ("runner_utils", "c_runner_utils")]
    flags = [f"-O{opt_level}", "-e", "main", "--entry-point-result=void", f"--shared-libs={','.join(utilities)}"]
    return _after_mlir_opt(ir, pipeline, [runner, *flags])


def kernel_ms(server, ir, *pipelines, runs=5):
    """Our median at O3, then upstream's under each pipeline. @main prints its kernel's seconds, and then a digest."""
    rounds = []
    for _ in range(runs):
        ours = server.compile(ir, execute={}, target={"opt_level": 3})["execution"]["stdout"]
        rounds.append([text.split() for text in (ours, *(upstream_run(ir, passes) for passes in pipelines))])
    if len({digest for outputs in rounds for _, digest in outputs}) != 1:
        sys.exit("our result and upstream's differ")
    return [statistics.median(float(seconds) * 1000 for seconds, _ in side) for side in zip(*rounds, strict=True)]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(f'{cell:,.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print(flush=True)
