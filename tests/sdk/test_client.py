"""Both clients against a real server."""

import asyncio
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lowerdeck_api as api
from lowerdeck_api import AsyncClient, Client, bodies

ANSWER = "func.func @main() -> i32 {\n  %c = arith.constant 42 : i32\n  return %c : i32\n}\n"
SAME = "func.func @main(%m: memref<?xi32>) { return }"
BROKEN = "func.func @main() -> i32 {\n  return %missing : i32\n}\n"
ENDLESS = "func.func @main() {\n  cf.br ^spin\n^spin:\n  cf.br ^spin\n}\n"
FAULTY = """func.func @main(%ok: i1) {
  vector.print %ok : i1
  cf.assert %ok, "not ok"
  return
}"""


def test_compile_returns_a_failure_and_run_raises_it(deck):
    assert "ret i32 42" in deck.compile(ANSWER).llvm_ir
    assert deck.compile(BROKEN).status == "compile_error"
    with pytest.raises(api.CompileError) as caught:
        deck.run(BROKEN, filename="k.mlir")
    assert re.match(r"k\.mlir:2:\d+: error: .*\n  return %missing : i32\n +\^", str(caught.value))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_fault_keeps_the_output_so_far(deck):
    with pytest.raises(api.RunError, match="not ok") as caught:
        deck.run(FAULTY, args=[False])
    assert (caught.value.result.stdout[:2], caught.value.diagnostics[0].line) == ("0\n", 3)
    with pytest.raises(api.LimitError):
        deck.run(ENDLESS, timeout_s=0.05)


def test_refusals(deck):
    with pytest.raises(api.InvalidRequestError) as caught:
        deck.run(ANSWER, from_a_later_release=1)
    assert caught.value.problem.errors[0].path == "execute.from_a_later_release"
    with pytest.raises(api.InvalidRequestError, match="limit of 4194304 bytes"):
        deck.compile("", pipeline=" " * 2**22)
    for id in ("0" * 32, "../info", ".."):
        with pytest.raises(api.NotFoundError):
            deck.job(id)
    with Client(api_key="wrong") as stranger, pytest.raises(api.AuthenticationError, match="LOWERDECK_API_KEY"):
        stranger.compile(ANSWER)
    with pytest.raises(api.UsageError, match="cannot read kernel"):
        deck.compile(Path("kernel.mlir"))
    with pytest.raises(api.UsageError, match="JSON"):
        deck.compile("\udc80")


def test_a_batch_takes_each_form_of_request(deck):
    requests = [ANSWER, BROKEN, {"ir": SAME, "execute": {"args": [np.arange(3, dtype=np.int32)]}}]
    requests.append(api.CompileRequest(ir=ANSWER, emit=[], execute=api.ExecuteOptions()))
    first, second, third, fourth = deck.batch(requests, emit=["mlir"])
    assert "llvm.func" in first.mlir
    assert not second.ok
    assert third.args[0].tolist() == [0, 1, 2]
    assert (fourth.results, fourth.mlir) == ([42], None)
    assert deck.batch([]) == []


def test_jobs(deck):
    assert deck.wait(deck.submit(ANSWER, execute={})).results == [42]
    job = deck.submit(ENDLESS, execute={"timeout_s": 30})
    with pytest.raises(api.WaitTimeoutError):
        deck.wait(job.id, timeout_s=0.05)
    assert deck.cancel(job).state == "cancelled"
    with pytest.raises(api.JobCancelledError):
        deck.wait(job)


def test_a_snippet_runs_as_it_was_stored(deck):
    stored = deck.snippet(deck.save_snippet(SAME, execute={"args": [np.arange(2, dtype=np.int32)]}))
    assert deck.compile(stored).args[0].tolist() == [0, 1]


def test_the_async_client_runs_calls_side_by_side(deck):
    async def main():
        async with AsyncClient() as twin:
            runs = [twin.run(SAME, args=[np.full(70_000, value, np.int32)]) for value in range(3)]
            return await asyncio.gather(twin.passes(), twin.wait(await twin.submit(ANSWER)), *runs)

    passes, waited, *results = asyncio.run(main())
    assert passes == deck.passes()
    assert waited.ok
    assert [result.args[0].sum() for result in results] == [0, 70_000, 140_000]


def test_the_clients_are_twins():
    def methods(client):
        public = [name for name in vars(client) if not name.startswith("_") and "close" not in name]
        return {
            name: str(inspect.signature(getattr(client, name))).replace("AsyncProgram", "Program") for name in public
        }

    assert methods(Client) == methods(AsyncClient)


def test_the_keywords_are_the_fields_of_the_contract():
    assert bodies.RequestFields.__annotations__.keys() == api.CompileRequest.model_fields.keys()
    assert bodies.ExecuteFields.__annotations__.keys() <= api.ExecuteOptions.model_fields.keys()


def test_it_works_without_numpy_and_loads_no_compiler(deck):
    script = """
import sys
sys.modules["numpy"] = None
from lowerdeck_api import *
ir = "func.func @main(%m: memref<2xi8>) -> memref<2xi8> { return %m : memref<2xi8> }"
print(Client().run(ir, args=[[1, 2]]).results, {"fastapi", "llvmlite", "lowerdeck"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[1, 2]] set()\n"


def test_every_snippet_of_the_manual_runs(deck):
    """They share their names, and assert what they show."""
    page = (Path(__file__).parents[2] / "docs/sdk.md").read_text()
    snippets, names = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE), {}
    assert len(snippets) >= 5
    for snippet in snippets:
        exec(snippet, names)
    names["deck"].close()
