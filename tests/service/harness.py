"""Real servers on free loopback ports, and ways to watch their processes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

HERE = Path(__file__).parent
LOWERDECK = [sys.executable, "-m", "lowerdeck.cli"]
STAND_IN = [sys.executable, str(HERE / "stand_in.py")]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_sandbox = pytest.mark.usefixtures("sandbox_available")


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    client: httpx.Client

    def compile(self, ir, **fields):
        return self.client.post("/v1/compile", json={"ir": ir, **fields}).raise_for_status().json()


def environment(**settings):
    """Ours, with these settings in place of any that the developer has set."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("LOWERDECK_")}
    return others | {f"LOWERDECK_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def serving(command, **settings):
    env = environment(**{"port": 0, "workers": 1} | settings) | {"PYTHONPATH": str(HERE)}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, env=env, stderr=log) as process:

        def announced_url():
            text = Path(log.name).read_text()
            assert process.poll() is None, text
            return re.search(r"serving on (\S+) ", text)

        try:
            url = eventually(announced_url)[1]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield Server(process, url, client)
        finally:
            process.terminate()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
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
