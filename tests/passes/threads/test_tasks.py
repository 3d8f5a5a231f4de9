"""Which loops are split into tasks, and that their results are those of the plain loops."""

import numpy as np
import pytest

from support import lower, respond, transform, upstream, upstream_run

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 7, 1000, 1001))
# Each function fills this buffer, and the module prints a hash of it that depends on every element's place.
BUFFER = "memref<1001x1000xi32>"
HARNESS = f"""
func.func private @fresh() -> {BUFFER} {{
  %a = memref.alloc() : {BUFFER}
  affine.for %i = 0 to 1001 {{ affine.for %j = 0 to 1000 {{
    %k = affine.apply affine_map<(i, j) -> (i * 31 + j * 7 + 1)>(%i, %j)
    %v = arith.index_cast %k : index to i32
    affine.store %v, %a[%i, %j] : {BUFFER}
  }} }}
  return %a : {BUFFER}
}}
func.func private @show(%a: {BUFFER}) {{
  %p = arith.constant 1000003 : i32
  %h = affine.for %i = 0 to 1001 iter_args(%r = %p) -> i32 {{
    %g = affine.for %j = 0 to 1000 iter_args(%s = %r) -> i32 {{
      %v = affine.load %a[%i, %j] : {BUFFER}
      %t = arith.muli %s, %p : i32
      %u = arith.addi %t, %v : i32
      affine.yield %u : i32
    }}
    affine.yield %g : i32
  }}
  vector.print %h : i32
  return
}}
func.func private @triple(%a: {BUFFER}, %i: index, %j: index) {{
  %v = memref.load %a[%i, %j] : {BUFFER}
  %k = arith.constant 3 : i32
  %w = arith.muli %v, %k : i32
  memref.store %w, %a[%i, %j] : {BUFFER}
  return
}}
func.func private @keep(%a: {BUFFER}, %i: index, %j: index, %cell: memref<i32>) {{
  %v = memref.load %a[%i, %j] : {BUFFER}
  memref.store %v, %cell[] : memref<i32>
  return
}}
func.func private @fill_from(%a: {BUFFER}, %i: index) {{
  %size = affine.apply affine_map<()[i] -> (1001 - i)>()[%i]
  %s = memref.subview %a[%i, 0] [%size, 1000] [1, 1] : {BUFFER} to memref<?x1000xi32, strided<[1000, 1], offset: ?>>
  %v = arith.index_cast %i : index to i32
  affine.for %r = 0 to %size {{ affine.for %j = 0 to 1000 {{
    affine.store %v, %s[%r, %j] : memref<?x1000xi32, strided<[1000, 1], offset: ?>>
  }} }}
  return
}}
func.func private @rtclock() -> f64
memref.global "private" @counter : memref<i32> = dense<0>
func.func private @count() -> i32 {{
  %g = memref.get_global @counter : memref<i32>
  %v = memref.load %g[] : memref<i32>
  %k = arith.constant 1 : i32
  %w = arith.addi %v, %k : i32
  memref.store %w, %g[] : memref<i32>
  return %w : i32
}}
"""
TRIPLE = f"func.call @triple(%a, %i, %j) : ({BUFFER}, index, index) -> ()"
GRID = "scf.parallel (%i, %j) = (%c0, %c0) to (%c1001, %c1000) step (%c1, %c1)"
LOAD, STORE = f"%v = memref.load %a[%i, %j] : {BUFFER}", f"memref.store %w, %a[%i, %j] : {BUFFER}"
HALF = "memref<500x1000xi32, strided<[1000, 1], offset: ?>>"
SAME = "affine_map<(i, j) -> (i, j)>"


def reduction(op, type="i32", cast="%w = arith.addi %v, %v : i32"):
    return f"""
    %init = arith.constant {"5.0" if type == "f32" else 5} : {type}
    %r = {GRID} init (%init) -> {type} {{
      {LOAD}
      {cast}
      scf.reduce(%w : {type}) {{
      ^bb0(%x: {type}, %y: {type}):
        %z = {op} : {type}
        scf.reduce.return %z : {type}
      }}
    }}
    vector.print %r : {type}"""


def halves(offset):
    """Adds one half of the buffer to the rows that start at `offset`."""
    return f"""
    %o = arith.constant {offset} : index
    %x = memref.subview %a[%c0, 0] [500, 1000] [1, 1] : {BUFFER} to {HALF}
    %y = memref.subview %a[%o, 0] [500, 1000] [1, 1] : {BUFFER} to {HALF}
    linalg.add ins(%x, %y : {HALF}, {HALF}) outs(%y : {HALF})"""


def atomic(kind, use=""):
    return f"""
    scf.parallel (%i) = (%c1) to (%c1001) step (%c1) {{
      %s = scf.for %j = %c0 to %c1000 step %c1 iter_args(%t = %k) -> i32 {{
        {LOAD}
        %u = arith.addi %t, %v : i32
        scf.yield %u : i32
      }}
      %old = memref.atomic_rmw {kind} %s, %cell[] : (i32, memref<i32>) -> i32
      {use}
    }}
    %total = memref.load %cell[] : memref<i32>
    vector.print %total : i32"""


def filled_rows(trips, step, start, size):
    """Each iteration fills some rows, which affine maps of `i`, and of 1001 and 143, give."""
    rows = "memref<?x1000xi32, strided<[1000, 1], offset: ?>>"
    return f"""%tile = affine.apply affine_map<()[n] -> (n ceildiv 7)>()[%n]
        scf.parallel (%i) = (%c0) to ({trips}) step ({step}) {{
        %start = affine.apply affine_map<(i)[n, tile] -> ({start})>(%i)[%n, %tile]
        %size = affine.min affine_map<(i)[n, tile] -> ({size})>(%i)[%n, %tile]
        %s = memref.subview %a[%start, 0] [%size, 1000] [1, 1] : {BUFFER} to {rows}
        %v = arith.index_cast %i : index to i32
        scf.for %r = %c0 to %size step %c1 {{ scf.for %j = %c0 to %c1000 step %c1 {{
          memref.store %v, %s[%r, %j] : {rows} }} }} }}"""


THREADED = {
    "tiles": filled_rows("%n", "%c7", "i", "7, n - i"),
    "tiles of a given size": filled_rows("%n", "%tile", "i", "tile, n - i"),
    "so many tiles": filled_rows("%c7", "%c1", "i * tile", "tile, n - i * tile"),
    "grid": f"{GRID} {{ {TRIPLE} }}",
    "steps": f"scf.parallel (%i, %j) = (%c3, %c1) to (%c1001, %c1000) step (%c2, %c3) {{ {TRIPLE} }}",
    "dynamic": f"scf.parallel (%i, %j) = (%c1, %c2) to (%n, %m) step (%two, %c1) {{ {TRIPLE} }}",
    "empty": f"scf.parallel (%i, %j) = (%n, %c0) to (%c3, %m) step (%two, %c1) {{ {TRIPLE} }}",
    "one row": f"""scf.parallel (%i, %j) = (%c0, %c0) to (%two, %m) step (%two, %c1) {{
        scf.for %l = %c0 to %c1001 step %c1 {{ {TRIPLE} }} }}""",
    "forall": f"scf.forall (%i, %j) = (1, 2) to (1001, %m) step (3, 1) {{ {TRIPLE} }}",
    "affine": f"affine.parallel (%i, %j) = (0, 0) to (1001, 1000) {{ {TRIPLE} }}",
    "nested": f"""scf.parallel (%i) = (%c0) to (%n) step (%c1) {{
        scf.parallel (%j) = (%c0) to (%m) step (%c1) {{ {TRIPLE} }} }}""",
    "while": f"""{GRID} {{ {LOAD}
        %w = scf.while (%x = %v) : (i32) -> i32 {{
          %goes_on = arith.cmpi sgt, %x, %k : i32
          scf.condition(%goes_on) %x : i32
        }} do {{ ^bb0(%x: i32):
          %y = arith.shrui %x, %k : i32
          scf.yield %y : i32
        }}
        {STORE} }}""",
    "scratch": f"""{GRID} {{
        %t = memref.alloc(%two) : memref<?xi32>
        %s = memref.alloca() : memref<2000xi32>
        {LOAD}
        memref.store %v, %t[%c1] : memref<?xi32>
        %u = memref.load %t[%c1] : memref<?xi32>
        memref.store %u, %s[%j] : memref<2000xi32>
        %x = memref.load %s[%j] : memref<2000xi32>
        %w = arith.muli %x, %v : i32
        {STORE}
        memref.dealloc %t : memref<?xi32> }}""",
    "sum": reduction("arith.addi %y, %x"),
    "least": reduction("arith.minui %x, %y"),
    "greatest index": reduction("arith.maxsi %x, %y", "index", "%w = arith.index_cast %v : i32 to index"),
    "least index": reduction("arith.minsi %x, %y", "index", "%w = arith.index_cast %v : i32 to index"),
    "atomic": atomic("addi"),
    "separate halves": halves(500),
    "overlapping halves": halves(1),
    "indices": f"""linalg.generic {{indexing_maps = [{SAME}], iterator_types = ["parallel", "parallel"]}}
        outs(%a : {BUFFER}) {{ ^bb0(%v: i32):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          %l = affine.apply affine_map<(i, j) -> (i * 5 + j)>(%i, %j)
          %x = arith.index_cast %l : index to i32
          %w = arith.muli %v, %x : i32
          linalg.yield %w : i32 }}""",
    "matmul": f"""
        %x = memref.subview %a[0, 0] [70, 90] [1, 1] : {BUFFER} to memref<70x90xi32, strided<[1000, 1]>>
        %y = memref.subview %a[0, 0] [90, 100] [1, 1] : {BUFFER} to memref<90x100xi32, strided<[1000, 1]>>
        %z = memref.subview %a[99, 0] [70, 100] [1, 1]
          : {BUFFER} to memref<70x100xi32, strided<[1000, 1], offset: 99000>>
        linalg.matmul ins(%x, %y : memref<70x90xi32, strided<[1000, 1]>>, memref<90x100xi32, strided<[1000, 1]>>)
          outs(%z : memref<70x100xi32, strided<[1000, 1], offset: 99000>>)""",
}
SERIAL = {
    "suffixes": filled_rows("%c7", "%c1", "i", "n - i"),
    "suffixes in a call": f"""scf.parallel (%i) = (%c0) to (%c7) step (%c1) {{
        func.call @fill_from(%a, %i) : ({BUFFER}, index) -> () }}""",
    "long tiles": filled_rows("%c7", "%c1", "i * tile", "tile + 1, n - i * tile"),
    "print": f"{GRID} {{ {LOAD}\n %b = arith.cmpi eq, %v, %k : i32\n scf.if %b {{ vector.print %j : index }} }}",
    "calls out": f"{GRID} {{ %t = func.call @rtclock() : () -> f64 }}",
    "global": f"{GRID} {{ %w = func.call @count() : () -> i32\n {STORE} }}",
    "shared scratch": f"""{GRID} {{ {LOAD}
        memref.store %v, %cell[] : memref<i32>
        %w = memref.load %cell[] : memref<i32>
        {STORE} }}""",
    "copy to scratch": f"""{GRID} {{
        %s = memref.subview %a[%i, %j] [1, 1] [1, 1] : {BUFFER} to memref<i32, strided<[], offset: ?>>
        memref.copy %s, %cell : memref<i32, strided<[], offset: ?>> to memref<i32>
        %v = memref.load %cell[] : memref<i32>
        %w = arith.muli %v, %v : i32
        {STORE} }}""",
    "call with scratch": f"""{GRID} {{
        func.call @keep(%a, %i, %j, %cell) : ({BUFFER}, index, index, memref<i32>) -> () }}""",
    "triangle": f"""scf.parallel (%i) = (%c0) to (%c1000) step (%c1) {{
        scf.for %j = %c0 to %i step %c1 {{ {LOAD}\n memref.store %v, %a[%c1000, %j] : {BUFFER} }} }}""",
    "parallel triangle": f"""scf.parallel (%i) = (%c0) to (%c1000) step (%c1) {{
        scf.parallel (%j, %again) = (%c0, %c0) to (%i, %c2) step (%c1, %c1) {{
          {LOAD}\n memref.store %v, %a[%c1000, %j] : {BUFFER} }} }}""",
    "one start": f"""scf.parallel (%i) = (%c1) to (%m) step (%c1) {{
        %x = memref.subview %a[%i, 0] [1, %i] [1, 1] : {BUFFER} to memref<?xi32, strided<[1], offset: ?>>
        %y = memref.subview %a[0, 0] [1, %i] [1, 1] : {BUFFER} to memref<?xi32, strided<[1]>>
        memref.copy %x, %y : memref<?xi32, strided<[1], offset: ?>> to memref<?xi32, strided<[1]>> }}""",
    "one variable": f"{GRID} {{ {LOAD}\n memref.store %v, %a[%c0, %j] : {BUFFER} }}",
    "large stack": f"""scf.parallel (%i) = (%c0) to (%c7) step (%c1) {{
        %s = memref.alloca() : memref<1000000xi32>
        scf.for %j = %c0 to %m step %c1 {{ {TRIPLE} }} }}""",
    "float sum": reduction("arith.addf %x, %y", "f32", "%w = arith.sitofp %v : i32 to f32"),
    "difference": reduction("arith.subi %x, %y"),
    "assignment": atomic("assign"),
    "ticket": atomic("addi", f"memref.store %old, %a[%i, %c0] : {BUFFER}"),
    "transpose in place": """
        %s = memref.reinterpret_cast %a to offset: [0], sizes: [1000, 1000], strides: [1000, 1]
          : memref<1001x1000xi32> to memref<1000x1000xi32>
        linalg.transpose ins(%s : memref<1000x1000xi32>) outs(%s : memref<1000x1000xi32>) permutation = [1, 0]""",
}


def module(cases):
    """The text, and the lines of each case."""
    text, lines = HARNESS, {}
    for name, body in cases.items():
        start = text.count("\n") + 1
        text += f"""func.func @"{name}"(%n: index, %m: index, %two: index) attributes {{no_inline}} {{
          {CONSTANTS}
          %k = arith.constant 8 : i32
          %cell = memref.alloca() : memref<i32>
          memref.store %k, %cell[] : memref<i32>
          %a = call @fresh() : () -> {BUFFER}
          {body}
          call @show(%a) : ({BUFFER}) -> ()
          memref.dealloc %a : {BUFFER}
          return
        }}\n"""
        lines[name] = range(start, text.count("\n") + 1)
    calls = "\n".join(f'call @"{name}"(%c1001, %c1000, %c2) : (index, index, index) -> ()' for name in cases)
    return f"{text}func.func @main() {{\n{CONSTANTS}\n{calls}\nreturn\n}}", lines


def verdicts(response, lines):
    kinds = [remark for remark in response.remarks if remark.kind.endswith("threaded")]
    return {name: {remark.kind for remark in kinds if remark.line in span} for name, span in lines.items()}


@pytest.mark.parametrize(("cases", "verdict"), [(THREADED, "threaded"), (SERIAL, "not_threaded")], ids=["on", "off"])
def test_results_are_those_of_plain_loops(cases, verdict):
    ir, lines = module(cases)
    plain = lower(ir, execute={}, target={"opt_level": 0}, emit=["remarks"])
    assert not any(verdicts(plain, lines).values())
    threaded = lower(ir, execute={}, target={"opt_level": 1}, emit=["remarks"])
    assert verdicts(threaded, lines) == {name: {verdict} for name in cases}
    assert threaded.execution.stdout == plain.execution.stdout


def test_a_relaxed_sum_is_the_same_on_any_count_of_threads():
    ir, lines = module({"sum": SERIAL["float sum"]})
    runs = [lower(ir, execute={"threads": n}, target={"math": "relaxed"}, emit=["remarks"]) for n in (1, 2, 3)]
    assert verdicts(runs[0], lines) == {"sum": {"threaded"}}
    assert len({each.execution.stdout for each in runs}) == 1
    exact = (np.arange(1001)[:, None] * 31 + np.arange(1000) * 7 + 1).sum() + 5
    assert float(runs[0].execution.stdout.split()[0]) == pytest.approx(exact, rel=1e-4)


TASKS = """
func.func @main() {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %x = arith.constant dense<0> : vector<8xindex>
  %a = memref.alloc() : memref<8xindex>
  %c0 = arith.constant 0 : index
  vector.store %x, %a[%c0] : memref<8xindex>, vector<8xindex>
  scf.parallel (%i) = (%c1) to (%c8) step (%c2) {
    memref.store %i, %a[%i] : memref<8xindex>
  } {lowerdeck.tasks}
  %v = vector.load %a[%c0] : memref<8xindex>, vector<8xindex>
  vector.print %v : vector<8xindex>
  return
}"""


@pytest.mark.parametrize("pipeline", ["auto", "scf-outline-tasks,convert-arith-to-llvm{index-bitwidth=32},auto"])
def test_a_loop_of_tasks_is_threaded_however_small(pipeline):
    response = lower(TASKS, pipeline, execute={}, emit=["trace"])
    assert "__run_tasks" in response.trace[-1].mlir
    assert response.execution.stdout == "( 0, 1, 0, 3, 0, 5, 0, 7 )\n"


def test_what_users_take_away_needs_no_runtime():
    response = lower(TASKS, execute={}, emit=["mlir", "llvm_ir"])
    assert "ptr noalias" in response.llvm_ir
    assert upstream_run(response.mlir, "") == response.execution.stdout
    upstream("mlir-opt-22", text=transform(module(THREADED)[0], "linalg-split-into-tasks,scf-split-into-tasks"))


@pytest.mark.parametrize("fields", [{}, {"execute": {"checks": True}}, {"execute": {}, "target": {"opt_level": 0}}])
def test_auto_makes_tasks_only_for_an_optimised_run_without_checks(fields):
    assert "tasks" not in respond(TASKS, **fields).pipeline


@pytest.mark.parametrize(("elements", "has_tasks"), [(1024, False), (1025, True)])
def test_tiny_arguments_spare_dynamic_ops_their_tasks(elements, has_tasks):
    ir = """func.func @main(%x: tensor<?xi32>, %m: memref<?xi32>) -> tensor<?xi32> {
      %y = arith.addi %x, %x : tensor<?xi32>
      linalg.add ins(%m, %m : memref<?xi32>, memref<?xi32>) outs(%m : memref<?xi32>)
      return %y : tensor<?xi32> }"""
    response = lower(ir, execute={"args": [[1] * (elements - 1), [3]]})
    assert ("tasks" in response.pipeline) == has_tasks
    assert (response.execution.results, response.execution.args[1]) == ([[2] * (elements - 1)], [6])


def test_small_and_mapped_loops_are_left_alone():
    small = f"scf.parallel (%i, %j) = (%c0, %c0) to (%c7, %c1000) step (%c1, %c1) {{ {TRIPLE} }}"
    assert "tasks" not in lower(module({"small": small})[0], execute={}).pipeline
    mapped = f"scf.forall (%i, %j) in (1000, 1000) {{ {TRIPLE} }} {{mapping = [#gpu.block<y>, #gpu.block<x>]}}"
    assert "lowerdeck.tasks" not in transform(module({"mapped": mapped})[0], "scf-split-into-tasks")
