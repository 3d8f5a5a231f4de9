"""All that the released commit offered still exists and works. `record.py` made the files that say what it was."""

import asyncio
import copy
import json
import subprocess

import pytest

from lowerdeck.settings import Settings
from lowerdeck_api import AsyncClient, Client, CompileError
from promises import surface
from promises.record import RELEASED, SCALE, outline, scale
from server.harness import LOWERDECK, environment, needs_sandbox
from support import respond

OLD = json.loads((RELEASED / "surface.json").read_text())
RECORDED = json.loads((RELEASED / "calls.json").read_text())


@pytest.fixture(scope="module")
def current():
    return json.loads(json.dumps(surface.describe()))


@pytest.mark.parametrize("part", OLD["parts"])
def test_nothing_is_removed_or_narrowed(current, part):
    assert surface.regressions(OLD, current, part) == []


def edited(path, value):
    """The released surface with one entry set, or removed if the value is None. `/` steps into a property."""
    changed = holder = copy.deepcopy(OLD)
    *steps, last = path.replace(" / ", " . properties . ").split(" . ")
    for step in steps:
        holder = holder[step]
    if value is None:
        del holder[last]
    else:
        holder[last] = value(holder[last]) if callable(value) else value
    return [fault for part in OLD["parts"] for fault in surface.regressions(OLD, changed, part)]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("parts . routes / POST /v1/new", {}),
        ("schemas . CompileRequest / new", {"type": "string"}),
        ("schemas . CompileRequest . required", []),
        ("schemas . CompileRequest / ir", {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}),
        ("schemas . CompileRequest / emit . items . enum", lambda kinds: [*kinds, "new"]),
        ("schemas . Target / opt_level . maximum", 4),
        ("schemas . Job . required", ["id", "state", "new"]),
        ("parts . passes / cse / new", {"default": 1}),
        ("parts . settings / ir_bytes . atLeast", 2**40),
        ("parts . sdk / Client / submit / new", {"default": "None"}),
    ],
)
def test_an_addition_passes(path, value):
    assert edited(path, value) == []


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        ("parts . routes / POST /v1/batch", None, "/v1/batch: removed"),
        ("schemas . ExecuteOptions / checks", None, "execute.checks: removed"),
        ("schemas . Execution / stdout", None, "execution.stdout: removed"),
        ("schemas . CompileRequest . required", ["ir", "emit"], "emit is now required"),
        ("schemas . CompileRequest / pipeline . anyOf", lambda kinds: kinds[:1], "no longer takes array"),
        ("schemas . CompileRequest / emit . items . enum", lambda kinds: kinds[1:], "llvm_ir is removed"),
        ("schemas . CompileRequest / ir . maxLength", 9, "maxLength is tighter"),
        ("schemas . Target / opt_level . maximum", 2, "maximum is tighter"),
        ("schemas . Target / opt_level . default", 3, "default has changed"),
        ("parts . passes / cse", None, "cse: removed"),
        ("parts . passes / convert-func-to-llvm / index-bitwidth", None, "index-bitwidth: removed"),
        ("parts . ops . enum", lambda ops: ops[1:], "is removed"),
        ("parts . cli / lower / -O", None, "lower.-O: removed"),
        ("parts . settings / lease_s", None, "lease_s: removed"),
        ("parts . settings / ir_bytes . atLeast", 1, "limit is lower"),
        ("parts . sdk / Client / wait / timeout_s", None, "wait.timeout_s: removed"),
        ("parts . sdk / Client / job / position 1 . fixed", "id", "job has become id"),
        ("parts . sdk / UsageError / bases . enum", ["UsageError"], "ValueError is removed"),
    ],
)
def test_a_removal_or_a_narrowing_fails(path, value, fault):
    assert any(fault in each for each in edited(path, value))


def test_every_pass_takes_each_of_its_options():
    refused = {}
    for name, definition in OLD["parts"]["passes"]["properties"].items():
        options = {option: schema["default"] for option, schema in definition["properties"].items()}
        response = respond("func.func @f() { return }", pipeline=[{"name": name, "options": options}], emit=["mlir"])
        if response.status != "ok":
            refused[name] = response.diagnostics[-1].message
    assert refused == {}


def test_every_setting_is_read_from_its_variable(monkeypatch):
    samples = {"integer": "1048577", "number": "7.5", "boolean": "true", "array": "a.example", "string": "text"}
    special = {"port": "81", "nats_replicas": "3", "api_keys": "a:" + "b" * 16, "nats_url": "tls://u:p@localhost:1"}
    defaults = Settings()
    for name, schema in OLD["parts"]["settings"]["properties"].items():
        with monkeypatch.context() as patch:
            patch.setenv(f"LOWERDECK_{name.upper()}", special.get(name) or samples[schema.get("type", "string")])
            assert getattr(Settings(), name) != getattr(defaults, name), name


def only_as_in(old, new):
    """`new` without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: only_as_in(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(only_as_in, old, new))
    return new


@needs_sandbox
def test_recorded_calls_get_the_answers_that_they_got(server):
    for call in RECORDED["calls"]:
        reply = server.client.request(*call["route"].split(), json=call["body"])
        answer = only_as_in(call["answer"], outline(reply.json()))
        assert (reply.status_code, answer) == (call["code"], call["answer"]), (call["route"], call["body"])
    assert set(RECORDED["metrics"]) <= set(server.client.get("/metrics").text.splitlines())


@needs_sandbox
def test_both_clients_work(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Client(server.url, api_key="", timeout=60, retries=0) as deck:
        result = deck.run(SCALE, entry="scale", args=[[84, 1], 2])
        assert (result.ok, result.results, result.args[0], result.stdout) == (True, [42], [42, 1], "84")
        assert [each.ok for each in deck.batch([SCALE, "nonsense"])] == [True, False]
        job = deck.submit(scale(6, 3))
        assert deck.wait(job, timeout_s=60).results == [2]
        assert deck.job(job.id, wait_s=0).state == deck.cancel(job).state == "done"
        assert deck.snippet(deck.save_snippet(SCALE, pipeline="cse")).pipeline == "cse"
        assert {each.name for each in deck.passes()} >= OLD["parts"]["passes"]["properties"].keys()
        assert {op.name for each in deck.dialects() for op in each.ops} >= set(OLD["parts"]["ops"]["enum"])
        with pytest.raises(CompileError):
            deck.compile("nonsense").raise_for_status()

    async def run_a_job():
        async with AsyncClient(server.url) as deck:
            return (await deck.wait(await deck.submit(scale(6, 2)))).results, (await deck.info()).mlir_version

    assert asyncio.run(run_a_job()) == ([3], "22")


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("lower f.mlir -p auto -O 1 --emit assembly --triple aarch64-unknown-linux-gnu -o -", "sdiv"),
        (
            "run f.mlir --entry scale --arg [84,1] --arg 2 --checks --timeout 30 --device cpu",
            "84\n42\nargs[0] = [42,1]",
        ),
        ("upgrade f.mlir", "arith.divsi %x, %k"),
        ("test f.mlir --strict -j 1 -v --format text", "1 passed"),
    ],
)
def test_the_commands_work(server, tmp_path, command, expected):
    (tmp_path / "f.mlir").write_text(f"// RUN: mlir-opt %s --cse | FileCheck %s\n// CHECK: arith.divsi\n{SCALE}")
    env = environment(url=server.url) | {"NO_PROXY": "127.0.0.1"}
    done = subprocess.run([*LOWERDECK, *command.split()], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, expected in done.stdout) == (0, True), done
