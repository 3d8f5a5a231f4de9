"""Real servers on free loopback ports, and ways to watch their processes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

HERE = Path(__file__).parent
LOWERDECK = [sys.executable, "-m", "lowerdeck.cli"]
STAND_IN = [sys.executable, str(HERE / "stand_in.py")]
MODES = ["local", "nats"]
KEYS = {"ci": "made-up-key-number-1", "docs": "made-up-key-number-2"}
NATS_PASSWORD = "made-up-for-this-test"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_sandbox = pytest.mark.usefixtures("sandbox_available")


@dataclass
class Program:
    process: subprocess.Popen
    log_file: Path

    def log(self):
        return self.log_file.read_text()

    def await_log(self, pattern):
        def found():
            running = self.process.poll() is None
            match = re.search(pattern, self.log())
            assert match or running, self.log()
            return match

        return eventually(found)

    def kill(self):
        self.process.kill()
        self.process.wait()


@dataclass
class Server(Program):
    url: str
    client: httpx.Client

    def compile(self, ir, **fields):
        return self.client.post("/v1/compile", json={"ir": ir, **fields}).raise_for_status().json()

    def submit(self, ir, **fields):
        return self.client.post("/v1/jobs", json={"ir": ir, **fields}).raise_for_status().headers["location"]

    def job(self, location, wait=0):
        return self.client.get(location, params={"wait": wait}).raise_for_status().json()

    def metric(self, series):
        values = dict(line.rsplit(" ", 1) for line in self.client.get("/metrics").text.splitlines())
        return float(values.get(series, 0))

    def await_workers(self, count):
        eventually(lambda: self.metric("lowerdeck_workers") == count)

    def with_headers(self, headers):
        """The same server, as another client sees it."""
        client = httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False, trust_env=False)
        return Server(self.process, self.log_file, self.url, client)


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def environment(**settings):
    """Ours, with these settings in place of any that the developer has set."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("LOWERDECK_")}
    return others | {f"LOWERDECK_{name.upper()}": str(value) for name, value in settings.items()}


class Deployment(ExitStack):
    """Servers that share a data directory, or servers and workers that share a NATS of their own."""

    def __init__(self, mode, program=STAND_IN, folder=None, **settings):
        if mode == "nats" and not shutil.which("nats-server"):
            pytest.skip("not installed: nats-server")
        super().__init__()
        self.mode, self.program = mode, program
        self.folder = folder or Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.settings = {"port": 0, "workers": 1, "lease_s": 2, "data_dir": self.folder / "data"} | settings
        self.workers = []
        self._nats_port = "-1"
        self._programs = []
        self.callback(self._stop_all)
        if mode == "nats" and "nats_url" not in settings:
            self.start_nats()

    def start(self, **settings):
        """A server that is ready, with a worker if the mode needs one and has none."""
        if self.mode == "nats" and not self.workers:
            self.start_worker()
        server = self.start_server(**settings)
        eventually(lambda: server.client.get("/readyz").is_success)
        return server

    def start_server(self, command=None, **settings):
        program = self.spawn(command or [*self.program, "serve"], **settings)
        url = program.await_log(r"serving on (\S+) ")[1]
        server = Server(program.process, program.log_file, url, None).with_headers({})
        self.callback(server.client.close)
        return server

    def start_worker(self, device="cpu", **settings):
        self.workers.append(self.spawn([*self.program, "worker", "--device", device], **settings))
        return self.workers[-1]

    def start_nats(self, *flags):
        """Again on the same port and with the same storage, if it has run before."""
        address = ["-a", "127.0.0.1", "-p", self._nats_port, "--user", "deck", "--pass", NATS_PASSWORD]
        self.nats = self.spawn(["nats-server", "-js", "-sd", self.folder / "nats", *address, *flags])
        self._nats_port = self.nats.await_log(r"client connections on 127.0.0.1:(\d+)\n")[1]
        self.settings["nats_url"] = f"nats://deck:{NATS_PASSWORD}@127.0.0.1:{self._nats_port}"

    def spawn(self, command, **settings):
        env = environment(**self.settings | settings)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), env.get("PYTHONPATH")]))
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            self._programs.append(Program(subprocess.Popen(command, env=env, stderr=log), Path(log.name)))
        return self._programs[-1]

    def logs(self):
        return "".join(program.log() for program in self._programs)

    def _stop_all(self):
        for program in self._programs:
            program.kill()


@contextmanager
def serving(command, **settings):
    """One server that works alone."""
    with Deployment("local", **settings) as deployment:
        yield deployment.start_server(command)


def problem(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == status
    assert len(reply.content) < 4000
    return reply.json()


def eventually(condition):
    """It asks less often as it waits, so as not to take the processor from what it waits for."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < 60, "the condition never came true"
        time.sleep(min(0.01 + waited / 10, 0.1))
    return value


def _parents():
    """The parent of every process that still runs."""
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            state, parent = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        if state != "Z":
            parents[int(pid)] = int(parent)
    return parents


def running(pids):
    return set(pids) & _parents().keys()


def descendants(pid):
    parents, found, generation = _parents(), set(), {pid}
    while generation := {child for child, parent in parents.items() if parent in generation}:
        found |= generation
    return found


def children(pid):
    return {child for child, parent in _parents().items() if parent == pid}


def resident_bytes(pid):
    """Of a process and its children. Sandboxed programs, further down, last for one request."""
    pages = (Path("/proc", str(member), "statm").read_text().split()[1] for member in {pid} | children(pid))
    return sum(map(int, pages)) * os.sysconf("SC_PAGE_SIZE")
