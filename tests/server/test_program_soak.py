"""Many runs over 50 programs leave memory and descriptors level.

The full form: SOAK_RUNS=20000 pytest -s tests/server/test_program_soak.py
"""

import os
import random

import pytest

from server.harness import LOWERDECK, MODES, Deployment, children, linux_only, needs_sandbox, resident_bytes

RUNS = int(os.environ.get("SOAK_RUNS", 150))
PROGRAMS = 50
WARM_UP = max(RUNS // 10, PROGRAMS)
# Each child that a worker forks in advance takes five, and there are up to three for each of four programs.
DESCRIPTORS_THAT_VARY = 60
DIVIDE = """
func.func @main(%x: i32) -> i32 {{
  %n = arith.constant {} : i32
  %y = arith.divui %n, %x : i32
  return %y : i32
}}"""


@linux_only
@needs_sandbox
@pytest.mark.parametrize("mode", MODES if "SOAK_RUNS" in os.environ else ["local"])
def test_soak(mode):
    with Deployment(mode, LOWERDECK, lease_s=10) as deployment:
        server, chance = deployment.start(), random.Random(1)
        ids = [server.client.post("/v1/programs", json={"ir": DIVIDE.format(n)}).json()["id"] for n in range(PROGRAMS)]

        def usage_after(runs):
            number = 0
            for _ in range(runs):
                number, x = number if chance.random() < 0.7 else chance.randrange(PROGRAMS), chance.randrange(10)
                response = server.client.post(f"/v1/programs/{ids[number]}/run", json={"args": [x]}).json()
                assert response["status"] == ("ok" if x else "runtime_error")
                assert response["execution"]["results"] == ([number // x] if x else [])
            roots = [program.process.pid for program in [server, *deployment.workers]]
            workers = {pid for root in roots for pid in children(root)}
            fork_servers = {pid for worker in workers for pid in children(worker)}
            # A fleet's own processes hide theirs.
            visible = workers | fork_servers | set(roots if mode == "local" else ())
            return sum(map(resident_bytes, roots)), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in visible)

        (warm, descriptors), (last, at_end) = usage_after(WARM_UP), usage_after(RUNS - WARM_UP)
        print(f"\n{mode}: {warm / 2**20:.1f} to {last / 2**20:.1f} MiB, {descriptors} to {at_end} descriptors")
        assert last < 1.05 * warm
        assert at_end <= descriptors + DESCRIPTORS_THAT_VARY
        assert "Traceback" not in deployment.logs()
