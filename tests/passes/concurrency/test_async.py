"""The async dialect: its passes, and its runtime on one thread and on several."""

import subprocess

import pytest

from support import EXPLICIT, assert_round_trips, fails, lower, needs, respond, transform, upstream

TO_RUNTIME = "async-func-to-async-runtime,async-to-async-runtime"
COUNTED = f"{TO_RUNTIME},async-runtime-ref-counting,async-runtime-ref-counting-opt"

PROGRAM = """
// Tasks that block, each in a plain function, on tasks of their own.
func.func private @fib(%n: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %small = arith.cmpi sle, %n, %c1 : i32
  %r = scf.if %small -> i32 {
    scf.yield %n : i32
  } else {
    %m = arith.subi %n, %c1 : i32
    %t, %v = async.execute -> !async.value<i32> {
      %a = func.call @fib(%m) : (i32) -> i32
      async.yield %a : i32
    }
    %k = arith.subi %m, %c1 : i32
    %b = func.call @fib(%k) : (i32) -> i32
    %a = async.await %v : !async.value<i32>
    %s = arith.addi %a, %b : i32
    scf.yield %s : i32
  }
  return %r : i32
}
// A chain of values through a loop, a select and branches.
func.func private @chain(%n: index, %which: i1) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %t, %first = async.execute -> !async.value<i32> { async.yield %one : i32 }
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%v = %first) -> !async.value<i32> {
    %u, %next = async.execute [%t] (%v as %x: !async.value<i32>) -> !async.value<i32> {
      %y = arith.addi %x, %one : i32
      async.yield %y : i32
    }
    scf.yield %next : !async.value<i32>
  }
  %chosen = arith.select %which, %last, %first : !async.value<i32>
  cf.cond_br %which, ^both(%chosen, %chosen : !async.value<i32>, !async.value<i32>), ^none
^both(%p: !async.value<i32>, %q: !async.value<i32>):
  %r = async.await %q : !async.value<i32>
  return %r : i32
^none:
  return %one : i32
}
// Awaits in a loop, with a stack buffer that lives across them.
async.func @repeat(%v: !async.value<i32>, %n: index) -> (!async.token, !async.value<i32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %sum = memref.alloca() : memref<4xi32>
  memref.store %zero, %sum[%c1] : memref<4xi32>
  scf.for %i = %c0 to %n step %c1 {
    %x = async.await %v : !async.value<i32>
    %old = memref.load %sum[%c1] : memref<4xi32>
    %new = arith.addi %old, %x : i32
    memref.store %new, %sum[%c1] : memref<4xi32>
    %positive = arith.cmpi sgt, %x, %zero : i32
    cf.assert %positive, "not positive"
  }
  %r = memref.load %sum[%c1] : memref<4xi32>
  return %r : i32
}
func.func @main(%n: index) -> (i32, i32, i32, i32, i1, i32) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c100 = arith.constant 100 : index
  %ten = arith.constant 10 : i32
  %true = arith.constant true
  %false = arith.constant false
  %fib = call @fib(%ten) : (i32) -> i32
  %long = call @chain(%c100, %true) : (index, i1) -> i32
  %short = call @chain(%c2, %false) : (index, i1) -> i32
  // This task waits for a group that is filled only afterwards.
  %group = async.create_group %c2 : !async.group
  %t0, %late = async.execute -> !async.value<i32> {
    async.await_all %group
    async.yield %ten : i32
  }
  %t1, %negative, %wide = async.execute -> (!async.value<i32>, !async.value<vector<16xi32>>) {
    %x = arith.constant -1 : i32
    %row = vector.broadcast %ten : i32 to vector<16xi32>
    async.yield %x, %row : i32, vector<16xi32>
  }
  // Its stack is not of a fixed size.
  %t2, %scratch = async.execute -> !async.value<i32> {
    %room = memref.alloca(%n) : memref<?xi32>
    memref.store %ten, %room[%c0] : memref<?xi32>
    %row = async.await %wide : !async.value<vector<16xi32>>
    %x = vector.reduction <add>, %row : vector<16xi32> into i32
    %y = memref.load %room[%c0] : memref<?xi32>
    %z = arith.addi %x, %y : i32
    async.yield %z : i32
  }
  %t3, %total = async.call @repeat(%late, %n) : (!async.value<i32>, index) -> (!async.token, !async.value<i32>)
  %t4, %none = async.call @repeat(%negative, %n) : (!async.value<i32>, index) -> (!async.token, !async.value<i32>)
  async.add_to_group %t1, %group : !async.token
  async.add_to_group %scratch, %group : !async.value<i32>
  %t5 = async.execute [%t4] { async.yield }
  async.runtime.await %t5 : !async.token
  %failed = async.runtime.is_error %t5 : !async.token
  %sum = async.await %total : !async.value<i32>
  %s = async.await %scratch : !async.value<i32>
  return %fib, %long, %short, %sum, %failed, %s : i32, i32, i32, i32, i1, i32
}"""


@pytest.mark.parametrize(
    ("pipeline", "level", "options"),
    [
        ("auto", 2, {"threads": 1}),
        ("auto", 2, {"repeat": 10}),
        ("auto", 0, {"checks": True}),
        (f"{TO_RUNTIME},convert-scf-to-cf,async-runtime-ref-counting,convert-async-to-llvm,{EXPLICIT}", 0, {}),
    ],
)
def test_tasks_give_the_results_of_the_sequential_program(pipeline, level, options):
    response = lower(PROGRAM, pipeline, execute={"args": [50_000], **options}, target={"opt_level": level})
    assert (response.execution.results, response.diagnostics) == ([55, 101, 1, 500_000, True, 170], [])


def test_each_stage_is_upstreams_syntax():
    for pipeline in ("", COUNTED, f"{COUNTED},convert-async-to-llvm"):
        # Upstream allows no alloca in an async.func.
        assert_round_trips(transform(PROGRAM.replace("alloca()", "alloc()"), pipeline))


def test_the_optimiser_cancels_references():
    counted, fewer = (
        transform(PROGRAM, each) for each in (COUNTED.removesuffix(",async-runtime-ref-counting-opt"), COUNTED)
    )
    assert fewer.count("add_ref") < counted.count("add_ref")


@needs("gcc")
def test_an_object_needs_only_libc_and_frees_every_future(tmp_path):
    response = lower(PROGRAM, emit=["object", "header"], filename="model.mlir", target={"cpu": "generic"})
    (tmp_path / "model.o").write_bytes(response.object_bytes)
    (tmp_path / "main.c").write_text(f"""
        #include <malloc.h>
        #include <stdio.h>
        {response.header}
        int main(void) {{
          int32_t fib, other; bool failed; size_t used = 0;
          for (int i = 0; i < 200; i++) {{
            model_main(&fib, &other, &other, &other, &failed, &other, 5);
            if (i == 100) used = mallinfo2().uordblks;
          }}
          printf("%d %d", fib, mallinfo2().uordblks - used < 1000);
        }}""")
    subprocess.run(["gcc", "main.c", "model.o", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "55 1"


def test_upstream_reads_the_llvm_ir():
    assert "llvm.coro.suspend" not in upstream("opt-22", "-O0", "-S", text=lower(PROGRAM).llvm_ir).split("declare")[0]


def test_a_task_runs_beside_its_creator_and_ends_before_the_run_does():
    ir = """func.func @main(%flag: memref<i32>) {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %t = async.execute {
        scf.while : () -> () {
          %seen = memref.atomic_rmw addi %zero, %flag[] : (i32, memref<i32>) -> i32
          %unset = arith.cmpi eq, %seen, %zero : i32
          scf.condition(%unset)
        } do { scf.yield }
        vector.print %one : i32
        async.yield
      }
      memref.atomic_rmw addi %one, %flag[] : (i32, memref<i32>) -> i32
      return
    }"""
    assert lower(ir, execute={"args": [0]}).execution.stdout == "1\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_a_wait_that_cannot_end_is_reported(threads):
    ir = """func.func @main() {
      %c2 = arith.constant 2 : index
      %group = async.create_group %c2 : !async.group
      %t = async.execute { async.yield }
      async.add_to_group %t, %group : !async.token
      async.await_all %group
      return
    }"""
    error = fails(ir, execute={"threads": threads})
    assert (error.code, error.line) == ("deadlock", 6)


@pytest.mark.parametrize("checks", [False, True])
def test_stack_buffers_last_across_a_suspension(checks):
    ir = """func.func private @printMemrefI32(memref<*xi32>)
    func.func @main(%n: index, %x: i32) {
      %c0 = arith.constant 0 : index
      %group = async.create_group %n : !async.group
      %t = async.execute {
        scf.for %i = %c0 to %n step %n {
          %slot = memref.alloca() {alignment = 64} : memref<1xi32>
          memref.store %x, %slot[%i] : memref<1xi32>
          %any = memref.cast %slot : memref<1xi32> to memref<*xi32>
          async.await_all %group
          func.call @printMemrefI32(%any) : (memref<*xi32>) -> ()
        }
        async.yield
      }
      %other = async.execute { async.yield }
      async.add_to_group %other, %group : !async.token
      return
    }"""
    assert lower(ir, execute={"args": [1, 42], "checks": checks}).execution.stdout.endswith("[42]\n")


def test_a_fault_in_a_task_names_its_line():
    ir = """func.func @main(%n: i32) {
      %t = async.execute {
        %q = arith.divsi %n, %n : i32
        vector.print %q : i32
        async.yield
      }
      return
    }"""
    error = fails(ir, execute={"args": [0]})
    assert (error.code, error.line) == ("division_by_zero", 3)


LOOPS = """func.func @main(%m: memref<5x4x7xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %one = arith.constant 1 : i32
  scf.parallel (%i, %j, %k) = (%c0, %c1, %c1) to (%c5, %c4, %n) step (%c2, %c1, %c2) {
    scf.parallel (%twice) = (%c0) to (%c2) step (%c1) {
      memref.atomic_rmw addi %one, %m[%i, %j, %k] : (i32, memref<5x4x7xi32>) -> i32
    }
  }
  scf.parallel (%i, %j) = (%c0, %n) to (%c5, %c0) step (%c1, %c1) {
    memref.store %one, %m[%c0, %c0, %c0] : memref<5x4x7xi32>
  }
  return
}"""


@pytest.mark.parametrize(
    ("options", "counting"),
    [
        ("min-task-size=1", "async-runtime-ref-counting"),
        ("min-task-size=4 num-workers=-1", "async-runtime-policy-based-ref-counting"),
        ("min-task-size=2 async-dispatch=false", "async-runtime-policy-based-ref-counting"),
    ],
)
def test_parallel_for_runs_each_iteration_once(options, counting):
    split = f"async-parallel-for{{{options}}}"
    assert "scf.parallel" not in transform(LOOPS, split)
    pipeline = f"{split},{TO_RUNTIME},{counting},convert-async-to-llvm,{EXPLICIT}"
    ran = lower(LOOPS, pipeline, execute={"args": [[[[0] * 7] * 4] * 5, 7], "repeat": 20}, target={"opt_level": 0})
    due = [[[2 * (i % 2 == 0 and j > 0 and k % 2) for k in range(7)] for j in range(4)] for i in range(5)]
    assert ran.execution.args[0] == due


@pytest.mark.parametrize(
    ("pipeline", "hint"),
    [(EXPLICIT, "async-to-async-runtime"), ("convert-async-to-llvm", "first"), ("async-runtime-ref-counting", "first")],
)
def test_a_pipeline_that_skips_a_step_is_told_so(pipeline, hint):
    assert hint in fails("func.func @f() {\n%t = async.execute { async.yield }\nreturn\n}", pipeline).hint


@pytest.mark.parametrize("start", ["async.execute { USE\nasync.yield }", "async.call @use(%m, %x) : TYPE"])
@pytest.mark.parametrize(
    ("pipeline", "own_free"),
    [("buffer-deallocation-pipeline", ""), ("optimize-allocation-liveness", "memref.dealloc %m : memref<f32>")],
)
def test_no_buffer_is_freed_under_a_task(start, pipeline, own_free):
    ir = f"""async.func private @use(%m: memref<f32>, %x: f32) -> !async.token {{ USE\nreturn }}
    func.func @main(%x: f32) {{
      %m = memref.alloc() : memref<f32>
      %t = {start}
      async.await %t : !async.token
      {own_free}
      return
    }}"""
    ir = ir.replace("USE", "memref.store %x, %m[] : memref<f32>").replace("TYPE", "(memref<f32>, f32) -> !async.token")
    assert "dealloc" not in transform(ir, pipeline).split("async.await")[0]


def test_a_task_cannot_share_a_tensor():
    ir = """func.func @main(%t: tensor<4xf32>, %i: index) {
      %done = async.execute {
        %x = tensor.extract %t[%i] : tensor<4xf32>
        vector.print %x : f32
        async.yield
      }
      return
    }"""
    assert [(each.code, each.line) for each in respond(ir).diagnostics] == [("unsupported", 2)]


@pytest.mark.parametrize(
    "ir",
    [
        "async.func @f() -> i32 { return }",
        "async.func @f() -> (!async.value<i32>, !async.token) { return }",
        "async.func @f() -> !async.value<i32> { return }",
        "func.func @f() { %t, %v = async.execute -> !async.value<i32> { async.yield }\nreturn }",
        'func.func @f(%t: !async.token) { %v = "async.await"(%t) : (!async.token) -> i32\nreturn }',
        "func.func @f(%t: !async.token) { async.runtime.add_ref %t {count = 0} : !async.token\nreturn }",
    ],
)
def test_invalid_ops_are_refused(ir):
    assert fails(ir, "").code == "invalid_op"
