"""The data that persists across server restarts."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from lowerdeck.server.sqlite_store import MIGRATIONS, NewerFormat, SqliteStore, migrate
from lowerdeck.settings import Settings
from lowerdeck.workers.worker import StartError
from server.harness import MODES, Deployment, eventually, problem


@pytest.mark.parametrize("mode", MODES)
def test_jobs_pass_to_another_server_only_when_theirs_is_gone(mode, gates):
    with Deployment(mode, workers=2) as deployment:
        first = deployment.start()
        snippet = first.client.post("/v1/snippets", json={"ir": "kept"}).json()["id"]
        slow, unwanted = (first.submit(gate.order) for gate in gates[:2])
        gates[1].await_runs(1)

        second = deployment.start(workers=1)
        assert second.job(slow)["state"] == "running"
        assert second.client.delete(unwanted).json()["state"] == "cancelled"
        eventually(lambda: first.metric("lowerdeck_queue_size") == 1)
        assert (second.metric("lowerdeck_queue_size"), len(gates[0].runs())) == (0, 1)

        last = first.submit("echo last")
        first.kill()
        gates[0].open()
        assert second.job(slow, wait=30)["response"]["status"] == "ok"
        assert second.job(last, wait=30)["response"]["mlir"] == "last"
        assert (second.job(unwanted)["state"], len(gates[1].runs())) == ("cancelled", 1)
        assert second.client.get(f"/v1/snippets/{snippet}").json() == {"ir": "kept"}


@pytest.mark.parametrize("mode", MODES)
def test_a_small_store_that_forgets_results_quickly(mode):
    with Deployment(mode, store_bytes=2**20, result_ttl_s=1.5) as deployment:
        server = deployment.start()
        assert not (deployment.folder / "data").exists()
        key = {"Idempotency-Key": "expires"}
        job = server.client.post("/v1/jobs", json={"ir": "fill 2000000"}, headers=key).headers["location"]
        assert server.job(job, wait=30)["response"]["diagnostics"][0]["code"] == "store_full"

        replies = [server.client.post("/v1/snippets", json={"ir": letter * 100_000}) for letter in "abcdefghijkl"]
        assert "LOWERDECK_STORE_BYTES" in problem(replies[-1], 503)["detail"]
        problem(server.client.post("/v1/jobs", json={"ir": "x" * 2**21}), 503)
        assert server.compile("echo still")["mlir"] == "still"

        eventually(lambda: server.client.get(job).status_code == 404)
        assert server.client.post("/v1/jobs", json={"ir": "pid"}, headers=key).status_code == 202
        assert server.client.get(f"/v1/snippets/{replies[0].json()['id']}").json() == {"ir": "a" * 100_000}
        if mode == "local":
            with closing(sqlite3.connect(deployment.folder / "data" / "lowerdeck.sqlite3")) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                eventually(lambda: database.execute("SELECT count(*) FROM jobs").fetchone() == (0,))
                assert database.execute("SELECT count(*) FROM claims").fetchone() == (0,)


def test_a_migration_keeps_the_data_and_is_all_or_nothing():
    with closing(sqlite3.connect(":memory:")) as database:
        migrate(database)
        with database:
            database.execute("INSERT INTO snippets VALUES ('a', 'b')")
        step = ["ALTER TABLE snippets ADD COLUMN views INTEGER DEFAULT 0"]
        with pytest.raises(sqlite3.OperationalError):
            migrate(database, [*MIGRATIONS, step, ["nonsense"]])
        migrate(database, [*MIGRATIONS, step])
        assert database.execute("SELECT * FROM snippets").fetchall() == [("a", "b", 0)]
        with pytest.raises(NewerFormat, match="later Lowerdeck"):
            migrate(database)


def test_a_file_that_cannot_be_read_stops_the_start_and_is_left_alone(tmp_path):
    (tmp_path / "lowerdeck.sqlite3").write_text("not a database" * 100)
    with pytest.raises(StartError, match=r"not a database.*LOWERDECK_DATA_DIR"):
        asyncio.run(SqliteStore(Settings(data_dir=tmp_path)).__aenter__())
    assert (tmp_path / "lowerdeck.sqlite3").read_text() == "not a database" * 100
