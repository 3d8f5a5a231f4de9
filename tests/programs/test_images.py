"""Loading and running programs in this process, with no server."""

import io
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lowerdeck import programs
from lowerdeck.runtime import Sandbox, linked_children
from lowerdeck.workers.loaded import MOST_OF_ONE_PROGRAM, LoadedPrograms
from lowerdeck_api import CompileRequest, ExecuteOptions, Limits
from server.harness import children, descendants, eventually
from support import respond

LIMITS = Limits()
EXAMPLES = Path(__file__).parents[2] / "examples"
TABLE = np.arange(2048, dtype="<i4").tobytes().hex()
STATEFUL = f"""
memref.global "private" @small : memref<i32> = dense<5>
memref.global "private" @large : memref<2048xi32> = dense<"0x{TABLE}">
memref.global "private" constant @weights : memref<2048xi32> = dense<"0x{TABLE}">
func.func @main(%i: index) -> (i32, i32) {{
  %small = memref.get_global @small : memref<i32>
  %large = memref.get_global @large : memref<2048xi32>
  %weights = memref.get_global @weights : memref<2048xi32>
  %w = memref.load %weights[%i] : memref<2048xi32>
  %a = memref.atomic_rmw addi %w, %small[] : (i32, memref<i32>) -> i32
  %b = memref.atomic_rmw addi %w, %large[%i] : (i32, memref<2048xi32>) -> i32
  return %a, %b : i32, i32
}}
func.func @divide(%a: i32, %b: i32) -> i32 {{
  %c = arith.divsi %a, %b : i32 loc("model.py":7:3)
  return %c : i32
}}
func.func @spin() {{
  cf.br ^loop
^loop:
  cf.br ^loop
}}
func.func @rank(%m: memref<*xf32>, %n: index) -> index {{
  %rank = memref.rank %m : memref<*xf32>
  %sum = arith.addi %rank, %n : index
  return %sum : index
}}
func.func @cannot_be_called(%v: !llvm.struct<(i32)>) {{ return }}
func.func private @hidden() {{ return }}
"""


@pytest.fixture(scope="module")
def sandbox(sandbox_available):
    with Sandbox(LIMITS) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def load(sandbox):
    def load(ir, **execute):
        request = CompileRequest(ir=ir, emit=[], execute=execute)
        response, descriptor = programs.load(request, LIMITS, sandbox, None, requires_entry="entry" in execute)
        assert response.status == "ok", response.diagnostics
        descriptors.callback(os.close, descriptor)
        return programs.Images().open(descriptor)

    with ExitStack() as descriptors:
        yield load


@pytest.fixture(scope="module")
def stateful(load):
    return load(STATEFUL)


@pytest.fixture
def call(sandbox):
    def call(image, *args, **options):
        sandbox.refill()
        return programs.run(image, ExecuteOptions(args=args, **options), LIMITS, sandbox)

    return call


def test_each_run_starts_from_the_first_state(call, stateful):
    assert [call(stateful, 2000).execution.results for _ in range(4)] == [[5, 2000]] * 4


def test_the_image_has_the_public_functions_that_can_be_called(call, stateful):
    assert list(stateful.manifest.entries) == ["main", "divide", "spin", "rank"]
    assert not stateful.can_run(ExecuteOptions(entry="hidden"))
    assert not stateful.can_run(ExecuteOptions(checks=True))
    assert [call(stateful, each, 10, entry="rank").execution.results for each in ([1], [[[1]]])] == [[11], [13]]


@pytest.mark.parametrize(
    "execute",
    [{"entry": "divide", "args": [1, 0]}, {"entry": "divide", "args": [1, 0.5]}, {"entry": "divid"}, {"args": []}],
)
def test_a_failure_reads_as_in_a_single_request_and_spoils_no_later_run(call, stateful, execute):
    ours = call(stateful, *execute.get("args", ()), entry=execute.get("entry", "main"))
    single = respond(STATEFUL, emit=[], execute=execute)
    assert ours.status == single.status != "ok"
    assert [each.rendered for each in ours.diagnostics] == [each.rendered for each in single.diagnostics]
    assert call(stateful, 1).execution.results == [5, 1]


def test_a_fault_on_a_line_with_weights_is_quoted(call, load):
    one_line = STATEFUL.replace("\n", " ")
    ours = call(load(one_line), 1, 0, entry="divide")
    single = respond(one_line, execute={"entry": "divide", "args": [1, 0]})
    assert "arith.divsi" in ours.diagnostics[0].rendered
    assert ours.diagnostics[0].rendered == single.diagnostics[0].rendered


def test_a_timeout_spoils_no_later_run(call, stateful):
    assert call(stateful, entry="spin", timeout_s=0.05).status == "timeout"
    assert call(stateful, 1).execution.results == [5, 1]


def test_an_image_is_sealed(stateful):
    with pytest.raises(PermissionError):
        os.pwrite(stateful.descriptor, b"x", 0)


def test_a_waiting_child_that_has_died_is_replaced(stateful):
    before = children(os.getpid())
    with Sandbox(LIMITS) as own:
        own.start()
        own.expect_call(stateful)
        own.refill()
        (server,) = children(os.getpid()) - before
        eventually(lambda: len(descendants(server)) == 2)  # and a spare
        for waiting in descendants(server):
            os.kill(waiting, signal.SIGKILL)
        assert programs.run(stateful, ExecuteOptions(args=[2]), LIMITS, own).execution.results == [5, 2]
        assert "memfd:image" not in Path(f"/proc/{server}/maps").read_text()


def test_more_children_wait_only_while_calls_come_quickly(stateful, monkeypatch):
    def waiting_after_call(pause_s):
        clock.append(clock[-1] + pause_s)
        if child := linked.take(stateful.name):
            child.close()
        linked.expect(stateful)
        linked.refill(lambda *_: forked.append(io.BytesIO()) or forked[-1])
        return sum(not child.closed for child in forked)

    clock, forked, linked = [0], [], linked_children.LinkedChildren()
    monkeypatch.setattr(linked_children, "time", SimpleNamespace(monotonic=lambda: clock[-1]))
    assert list(map(waiting_after_call, [1, 1, 0.01, 0.01, 0.01, 1, 1, 1])) == [1, 1, 2, 3, 3, 2, 1, 1]
    linked.close()
    assert all(child.closed for child in forked)


@pytest.mark.parametrize("name", ["checks/overrun.mlir", "checks/race.mlir", "gpu/saxpy.mlir"])
def test_checks_and_kernels(call, load, name):
    ir, checks = (EXAMPLES / name).read_text(), name.startswith("checks")
    image, single = load(ir, checks=checks), respond(ir, execute={"checks": checks})
    assert single.status == ("runtime_error" if checks else "ok")
    for _ in range(2):
        ours = call(image, checks=checks)
        assert [each.rendered for each in ours.diagnostics] == [each.rendered for each in single.diagnostics]
        assert ours.execution.results == single.execution.results


def test_the_least_recently_used_images_go_first():
    def add(program, size):
        os.ftruncate(descriptor := os.memfd_create("test"), size)
        loaded.add(program, descriptor)

    loaded, before = LoadedPrograms(100), len(os.listdir("/proc/self/fd"))
    add("a", 40)
    add("b", 40)
    loaded.use("a")
    add("c", 40)
    assert (loaded.programs(), loaded.size) == ({"a", "c"}, 80)
    add("huge", 500)
    assert loaded.programs() == {"huge"}
    for _ in range(20):
        add("d", 1)
    assert len(loaded.use("d")) == MOST_OF_ONE_PROGRAM
    loaded.close()
    assert (loaded.size, len(os.listdir("/proc/self/fd"))) == (0, before)
