"""A SQLite file and a NATS store that the released commit wrote, and left by crashing, open with all that they hold."""

import json
import tarfile

import pytest

from promises.record import RELEASED, STORE_SETTINGS
from server.harness import KEYS, LOWERDECK, MODES, Deployment, bearer, needs_sandbox, problem


@needs_sandbox
@pytest.mark.parametrize("mode", MODES)
def test_a_released_store_opens_whole(mode, tmp_path):
    with tarfile.open(RELEASED / f"{mode}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    contents = json.loads((tmp_path / "contents.json").read_text())
    with Deployment(mode, LOWERDECK, folder=tmp_path, **STORE_SETTINGS) as deployment:
        server = deployment.start()
        owner, other = (server.with_headers(bearer(KEYS[name])) for name in ("ci", "docs"))
        with owner.client, other.client:
            results = {path: owner.job(path, wait=60)["response"]["execution"] for path in contents["unfinished"]}
            assert {path: each["results"][0] for path, each in results.items()} == contents["unfinished"]
            assert {path: owner.client.get(path).json() for path in contents["kept"]} == contents["kept"]
            problem(other.client.get(next(iter(results))), 404)

            again = [owner.client.post("/v1/jobs", json={"ir": ""}, headers={"Idempotency-Key": "k"}) for _ in "12"]
            assert again[0].json()["id"] == again[1].json()["id"]
            assert owner.job(again[0].headers["location"], wait=60)["response"]["status"] == "ok"
        assert "Traceback" not in deployment.logs()

    jobs = [each for each in contents["kept"].values() if "state" in each]
    outcomes = {(job["response"] or {}).get("status", job["state"]) for job in jobs}
    assert outcomes == {"ok", "runtime_error", "compile_error", "cancelled"}
