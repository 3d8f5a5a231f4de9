"""The Idempotency-Key of POST /v1/jobs, in both modes."""

import pytest

from server.harness import MODES, Deployment, problem


def submit(server, key, ir):
    return server.client.post("/v1/jobs", json={"ir": ir, "cache": False}, headers={"Idempotency-Key": key})


def test_a_key_gives_one_job_to_each_caller(ci, docs):
    first = submit(ci, "build 7", "unique")
    done = ci.job(first.headers["location"], wait=30)
    again = submit(ci, "build 7", "unique")
    assert (again.status_code, again.headers["location"], again.json()) == (202, first.headers["location"], done)
    others = [submit(docs, "build 7", "unique"), submit(ci, "build 8", "unique")]
    assert len({reply.json()["id"] for reply in (first, *others)}) == 3

    (fault,) = problem(submit(ci, "build 7", "pid"), 422)["errors"]
    assert (fault["path"], "different body" in fault["message"]) == ("Idempotency-Key", True)


def test_a_refused_request_does_not_use_up_its_key(ci):
    problem(submit(ci, "refused", 7), 422)
    assert submit(ci, "refused", "pid").status_code == 202
    for key in ("", "k" * 256):
        assert problem(submit(ci, key, "pid"), 422)["errors"][0]["path"] == "Idempotency-Key"


@pytest.mark.parametrize("mode", MODES)
def test_servers_that_race_make_one_job(mode, gates, threads):
    with Deployment(mode) as deployment:
        servers = [deployment.start(), deployment.start()]
        for number, gate in enumerate(gates[:5]):
            gate.open()
            replies = list(threads.map(submit, servers * 4, [f"race-{number}"] * 8, [gate.order] * 8))
            (job,) = {reply.raise_for_status().headers["location"] for reply in replies}
            assert servers[0].job(job, wait=30)["state"] == "done"
        replies = threads.map(submit, servers * 4, ["bodies"] * 8, [f"echo {number}" for number in range(8)])
        assert sorted(reply.status_code for reply in replies) == [202] + [422] * 7

        assert [len(gate.runs()) for gate in gates[:5]] == [1] * 5
        assert "Traceback" not in deployment.logs()
