"""`execute.repeat`."""

import pytest

from lowerdeck.job import run_job
from lowerdeck.runtime import Sandbox
from lowerdeck_api import CompileRequest, Limits
from support import lower, respond

COUNTING = """
memref.global "private" @calls : memref<i32> = dense<0>
func.func @main(%m: memref<1xi32>, %fails_at: i32) -> i32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %calls = memref.get_global @calls : memref<i32>
  %before = memref.atomic_rmw addi %one, %calls[] : (i32, memref<i32>) -> i32
  %sent = memref.atomic_rmw addi %one, %m[%zero] : (i32, memref<1xi32>) -> i32
  %is_as_sent = arith.cmpi eq, %sent, %one : i32
  cf.assert %is_as_sent, "changed"
  %goes_on = arith.cmpi ne, %before, %fails_at : i32
  cf.assert %goes_on, "stopped"
  vector.print %before : i32
  return %before : i32
}"""
# Each result but the first is one that must not be freed.
RETURNING = """
memref.global "private" @kept : memref<2xi8> = dense<7>
func.func @main(%m: memref<2xi8>) -> (memref<2xi8>, memref<2xi8>, memref<2xi8>, memref<2xi8>) {
  %large = memref.alloc() {alignment = 256} : memref<8000000xi8>
  %view = memref.reinterpret_cast %large to offset: [0], sizes: [2], strides: [1] : memref<8000000xi8> to memref<2xi8>
  memref.copy %m, %view : memref<2xi8> to memref<2xi8>
  %kept = memref.get_global @kept : memref<2xi8>
  return %view, %view, %m, %kept : memref<2xi8>, memref<2xi8>, memref<2xi8>, memref<2xi8>
}"""
UNRANKED = RETURNING.replace("-> (memref<2xi8>,", "-> (memref<*xi8>,").replace(
    "return %view, %view, %m, %kept : memref<2xi8>",
    "%any = memref.cast %view : memref<2xi8> to memref<*xi8>\n return %any, %view, %m, %kept : memref<*xi8>",
)
BARE = RETURNING.replace("memref<2xi8>) {", "memref<2xi8>) attributes {llvm.bareptr} {")


def test_results_and_output_are_the_first_calls():
    execution = lower(COUNTING, execute={"args": [[1], -1], "repeat": 5}).execution
    assert (execution.results, execution.args, execution.stdout) == ([0], [[2], -1], "0\n")
    assert len(execution.times_ms) == 5
    assert min(execution.times_ms) > 0


def test_one_call_is_timed_too():
    assert len(lower(COUNTING, execute={"args": [[1], -1], "threads": 2}).execution.times_ms) == 1


def test_a_fault_in_a_later_call_fails_the_run():
    response = respond(COUNTING, execute={"args": [[1], 3], "repeat": 5})
    assert (response.status, response.diagnostics[0].message) == ("runtime_error", "assertion failed: stopped")


def test_the_output_of_later_calls_does_not_count_against_the_limit():
    limits = Limits(output_bytes=20)
    with Sandbox(limits) as sandbox:
        request = CompileRequest(ir=COUNTING, execute={"args": [[1], -1], "repeat": 100})
        execution = run_job(request, limits, sandbox).execution
    assert (execution.stdout, execution.truncated) == ("0\n", False)


@pytest.mark.parametrize(("ir", "checks"), [(RETURNING, False), (UNRANKED, False), (BARE, False), (RETURNING, True)])
def test_the_results_of_later_calls_are_freed(ir, checks):
    """Together they would take four times the memory limit."""
    execution = lower(ir, execute={"args": [[1, 2]], "repeat": 1000, "checks": checks}).execution
    assert execution.results == [[1, 2], [1, 2], [1, 2], [7, 7]]
    assert len(execution.times_ms) == 1000
