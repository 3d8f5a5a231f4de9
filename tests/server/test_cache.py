"""What is answered from memory, and what never is."""

import shutil

import pytest

from lowerdeck.workers.fingerprint import fingerprint
from lowerdeck.workers.protocol import WorkerConfig
from lowerdeck_api import Limits
from server.harness import eventually
from server.stand_in import Engine


@pytest.mark.parametrize("order", ["unique", "status compile_error"])
def test_a_second_compile_is_the_first_again(ci, order):
    first = ci.compile(order, filename='"cached":false')
    assert not first["cached"]
    assert ci.compile(order, filename='"cached":false') == first | {"cached": True}
    assert ci.job(ci.submit(order, filename='"cached":false'), wait=30)["response"] == first | {"cached": True}
    assert ci.compile(order, filename="other")["mlir"] != first["mlir"]


def test_a_hit_leaves_the_users_text_alone(ci):
    assert [ci.compile('echo "cached":false')["mlir"] for _ in range(2)] == ['"cached":false'] * 2


@pytest.mark.parametrize(
    "fields",
    [
        {"cache": False},
        {"execute": {}},
        *({"ir": f"status {s}"} for s in ("timeout", "internal_error", "limit_exceeded")),
    ],
    ids=str,
)
def test_what_is_never_cached(ci, fields):
    first, second = (ci.compile(**{"ir": "unique"} | fields) for _ in range(2))
    assert first["mlir"] != second["mlir"]
    assert not second["cached"]


def test_the_least_recently_used_go_first(ci):
    for number in range(12):
        ci.compile("fill 10000", filename=f"{number}.mlir")
        ci.compile("echo often")
    assert 80_000 < ci.metric("lowerdeck_cache_bytes") <= 100_000
    assert ci.compile("echo often")["cached"]
    assert not ci.compile("fill 10000", filename="0.mlir")["cached"]


def test_identical_requests_in_flight_share_one_compile(ci, gate, threads):
    replies = [threads.submit(ci.compile, gate.order) for _ in range(4)]
    eventually(lambda: ci.metric("lowerdeck_queue_size") == 4)
    gate.open()
    assert sorted(reply.result()["cached"] for reply in replies) == [False, True, True, True]
    assert len(gate.runs()) == 1


def test_identical_programs_in_flight_are_each_run(ci, gate, threads):
    replies = [threads.submit(ci.compile, gate.order, execute={}) for _ in range(2)]
    gate.await_runs(2)
    gate.open()
    assert not any(reply.result()["cached"] for reply in replies)


def test_a_shared_compile_survives_the_one_who_asked_first(ci, gate):
    first = ci.submit(gate.order)
    gate.await_runs(1)
    second = ci.submit(gate.order)
    ci.client.delete(first)
    gate.open()
    assert ci.job(second, wait=30)["response"]["status"] == "ok"


def test_the_engines_name_follows_its_files_its_limits_and_llvm(tmp_path):
    config, catalog = (
        WorkerConfig(limits=Limits(), recycle_bytes=1),
        Engine(Limits(), unsafe_no_sandbox=False).warm_up(),
    )
    package = tmp_path / "here"
    (package / "runtime" / "__pycache__").mkdir(parents=True)
    (package / "runtime" / "support.ll").write_text("ret i32 1")
    name = fingerprint(config, catalog, [package])
    (package / "runtime" / "__pycache__" / "x.pyc").touch()
    assert fingerprint(config, catalog, [shutil.copytree(package, tmp_path / "elsewhere")]) == name
    assert fingerprint(config.model_copy(update={"limits": Limits(nesting=9)}), catalog, [package]) != name
    assert fingerprint(config, catalog.model_copy(update={"llvm_version": "23"}), [package]) != name
    (package / "runtime" / "support.ll").write_text("ret i32 2")
    assert fingerprint(config, catalog, [package]) != name
