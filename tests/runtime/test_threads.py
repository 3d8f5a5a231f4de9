"""The thread pool: its confinement, its faults, and the heap on its threads."""

import contextlib
import os
import re
import threading
import time
from pathlib import Path

import pytest

from lowerdeck import programs
from lowerdeck.cores import SHARE_VARIABLE, CoreShare
from lowerdeck.job import run_job
from lowerdeck.runtime import Sandbox
from lowerdeck_api import CompileRequest, ExecuteOptions, Limits
from support import fails, run

CONSTANTS = "\n".join(f"  %c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3))


def meeting(action, definitions=""):
    """Three tasks, which wait for each other, so each has a thread. Then those from %first on do the action."""
    return f"""{definitions}
func.func @main(%first: index, %zero: index) -> index {{
{CONSTANTS}
  %one = arith.constant 1 : i64
  %none = arith.constant 0 : i64
  %all = arith.constant 3 : i64
  %out = memref.alloc() : memref<3xindex>
  %arrived = memref.alloc() : memref<i64>
  memref.store %none, %arrived[] : memref<i64>
  scf.parallel (%i) = (%c0) to (%c3) step (%c1) {{
    %before = memref.atomic_rmw addi %one, %arrived[] : (i64, memref<i64>) -> i64
    scf.while : () -> () {{
      %now = memref.atomic_rmw addi %none, %arrived[] : (i64, memref<i64>) -> i64
      %waits = arith.cmpi slt, %now, %all : i64
      scf.condition(%waits)
    }} do {{ scf.yield }}
    %acts = arith.cmpi sge, %i, %first : index
    scf.if %acts {{
      {action}
      memref.store %result, %out[%i] : memref<3xindex>
    }}
  }} {{lowerdeck.tasks}}
  %last = memref.load %out[%c2] : memref<3xindex>
  return %last : index
}}"""


def marked_line(ir):
    return next(number for number, line in enumerate(ir.splitlines(), 1) if "// here" in line)


RECURSION = """func.func private @deeper(%n: index) -> index { %m = call @deeper(%n) : (index) -> index // here
  vector.print %m : index
  return %m : index }"""
FAULTS = {
    "division_by_zero": meeting("%result = arith.divui %i, %zero : index // here"),
    "segfault": meeting(
        """%far = arith.constant 0x100000000000 : index
      %result = memref.load %out[%far] : memref<3xindex> // here"""
    ),
    "stack_overflow": meeting("%result = func.call @deeper(%i) : (index) -> index", RECURSION),
    "limit_exceeded": meeting(
        """%huge = memref.alloc() : memref<100000000000xi8> // here
      %result = memref.extract_aligned_pointer_as_index %huge : memref<100000000000xi8> -> index"""
    ),
}


@pytest.mark.parametrize("code", FAULTS)
def test_a_fault_on_other_threads_names_its_line(code):
    """Two threads fault at once."""
    error = fails(FAULTS[code], execute={"args": [1, 0]})
    assert (error.code, error.line) == (code, marked_line(FAULTS[code]))


WAITING = meeting("%result = arith.addi %i, %i : index")


def test_a_run_keeps_to_its_threads_and_a_timeout_stops_them():
    assert run(WAITING, 0, 0).results == [4]
    error = fails(WAITING, execute={"args": [0, 0], "threads": 2, "timeout_s": 0.1})
    assert (error.code, error.line is not None) == ("timeout", True)


def test_a_program_has_threads_and_keeps_to_its_share_of_the_cores(monkeypatch):
    limits, share = Limits(threads=3), CoreShare(3)
    monkeypatch.setenv(SHARE_VARIABLE, str(share.descriptor))
    options = ExecuteOptions(args=[0, 0], profile=True)
    with Sandbox(limits) as sandbox, share.job():
        _, descriptor = programs.load(
            CompileRequest(ir=WAITING, execute={}), limits, sandbox, None, requires_entry=True
        )
        image = programs.Images().open(descriptor)
        for _ in range(3):  # The last has a child that was forked in advance.
            execution = programs.run(image, options, limits, sandbox).execution
            assert (execution.results, execution.profile is not None) == ([4], True)
            sandbox.refill()
        with share.job():
            assert programs.run(image, ExecuteOptions(args=[0, 0], timeout_s=0.1), limits, sandbox).status == "timeout"
    os.close(descriptor)
    share.close()


def test_the_heap_works_on_every_thread():
    churn = """%many = arith.constant 2200 : index
      %result = scf.for %n = %c1 to %many step %c1 iter_args(%sum = %c0) -> index {
        %size = arith.muli %n, %n : index
        %block = memref.alloc(%size) : memref<?xindex>
        memref.store %n, %block[%zero] : memref<?xindex>
        %value = memref.load %block[%first] : memref<?xindex>
        memref.dealloc %block : memref<?xindex>
        %next = arith.addi %sum, %value : index
        scf.yield %next : index
      }"""
    assert run(meeting(churn), 0, 0).results == [sum(range(2200))]


def test_kept_memory_gives_way_to_an_allocation_that_needs_it():
    def block(number, mebibytes):
        type = f"memref<{mebibytes << 20}xi8>"
        return f"""%m{number} = memref.alloc() : {type}
          %p{number} = memref.extract_aligned_pointer_as_index %m{number} : {type} -> index
          vector.print %p{number} : index
          memref.dealloc %m{number} : {type}"""

    blocks = "\n".join(block(*each) for each in enumerate((800, 750, 1200, 40, 1300)))
    first, second, *_ = run(f"func.func @main() {{ {blocks}\n return }}").stdout.split()
    assert first == second


def test_freeing_a_kept_block_again_is_reported():
    ir = """func.func @main() {
      %m = memref.alloc() : memref<40000000xi8>
      memref.dealloc %m : memref<40000000xi8>
      memref.dealloc %m : memref<40000000xi8> // here
      return }"""
    error = fails(ir, execute={}, target={"opt_level": 0})
    assert (error.code, error.line) == ("double_free", marked_line(ir))


ENDLESS = """%result = arith.addi %i, %i : index
      memref.store %result, %out[%i] : memref<3xindex>
    }
  } {lowerdeck.tasks}
  scf.parallel (%i) = (%c0) to (%c1) step (%c1) {
    %true = arith.constant true
    scf.if %true {
      %result = arith.addi %i, %i : index
      scf.while : () -> () { scf.condition(%true) } do { scf.yield }"""


def threads_while_running(ir):
    """The status of each thread of the sandbox's child, once it has been running for a while."""

    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    with Sandbox(Limits(threads=3)) as sandbox:
        others = set(children(os.getpid()))
        sandbox.start()
        (server,) = set(children(os.getpid())) - others
        request = CompileRequest(ir=ir, execute={"args": [0, 0], "timeout_s": 0.7})
        job = threading.Thread(target=run_job, args=(request, Limits(threads=3), sandbox))
        job.start()
        seen = []
        while job.is_alive():
            with contextlib.suppress(OSError):
                tasks = max(
                    (sorted(Path(f"/proc/{pid}/task").iterdir()) for pid in children(server)), key=len, default=[]
                )
                seen.append([dict(re.findall(r"(\w+):\s+(\S+)", (task / "status").read_text())) for task in tasks])
            time.sleep(0.02)
    return seen


def test_the_pool_is_confined_and_sleeps_when_idle():
    seen = threads_while_running(meeting(ENDLESS))
    states = [sorted((each["State"], each["Seccomp"]) for each in threads) for threads in seen]
    assert [("R", "2"), ("S", "2"), ("S", "2")] in states


def test_a_program_without_tasks_has_no_pool():
    serial = meeting(ENDLESS).replace("{lowerdeck.tasks}", "")
    assert max(map(len, threads_while_running(serial))) == 1
