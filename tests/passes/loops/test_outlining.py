"""A function with many loops is split for LLVM, and gives the same results and the same lines."""

import random
import re

import numpy as np
import pytest

from support import EXPLICIT, lower, respond, run

ROW = "memref<8xi32>"


def split(ir, limit=1, pipeline="auto"):
    return f"{lower(ir, pipeline).pipeline.removesuffix(')')},llvm-outline-loops{{max-loops={limit}}})"


def layers(count, index="%i"):
    """Each loop reads one allocation and writes the next. Layer k's load is on line 6 * k + 4."""
    body = "".join(
        f"""%b{k + 1} = memref.alloc() {{alignment = 64}} : {ROW}
        affine.for %i = 0 to 8 {{
          %x = memref.load %b{k}[{index if k == count - 2 else "%i"}] : {ROW}
          %c = arith.constant {k} : i32  %y = arith.addi %x, %c : i32
          memref.store %y, %b{k + 1}[%i] : {ROW}
        }}\n"""
        for k in range(count)
    )
    return f"func.func @main(%b0: {ROW}, %far: index) -> {ROW} {{\n{body}return %b{count} : {ROW}\n}}"


def functions(llvm_ir):
    return re.findall(r"^define .*?(@[\w.]+)\((.*)\)", llvm_ir, re.MULTILINE)


@pytest.mark.parametrize("pipeline", ["auto", EXPLICIT])
def test_many_loops_are_outlined_for_machine_code_only(pipeline):
    fields = {"emit": ["llvm_ir", "optimized_llvm_ir"], "execute": {"args": [list(range(8)), 0]}}
    response = lower(layers(66), pipeline, **fields)
    assert response.execution.results == [[x + sum(range(66)) for x in range(8)]]
    assert len(functions(response.llvm_ir)) == 1
    parts = [parameters for name, parameters in functions(response.optimized_llvm_ir) if name != "@main"]
    # The first layer reads the caller's buffer. The others share a function, which takes their constant.
    assert sorted((parameters.count("noalias"), parameters.count("i32")) for parameters in parts) == [(1, 0), (2, 1)]


def test_a_long_run_of_calls_is_not_optimised_but_its_loops_are():
    response = lower(layers(130), emit=["optimized_llvm_ir"], execute={"args": [list(range(8)), 0]})
    assert response.execution.results == [[x + sum(range(130)) for x in range(8)]]
    assert "optnone" in response.optimized_llvm_ir
    shared = next(text for text in response.optimized_llvm_ir.split("\ndefine ") if "i32 %" in text.split("\n")[0])
    assert " phi " not in shared.partition("\n}")[0], "the loop's bounds are known, so it is unrolled"


def test_a_function_with_few_loops_is_left_whole():
    assert len(functions(lower(layers(20), emit=["optimized_llvm_ir"]).optimized_llvm_ir)) == 1


def test_a_fault_in_an_outlined_loop_names_its_line():
    ir = layers(4, "%far")
    [fault] = respond(ir, pipeline=split(ir), execute={"args": [[0] * 8, 2**44]}, target={"opt_level": 0}).diagnostics
    assert (fault.code, fault.line) == ("segfault", 6 * 2 + 4)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("culprit", [0, 41])
def test_a_fault_in_a_shared_function_names_the_line_in_its_own_loop(level, culprit):
    loops = "".join(
        f"""affine.for %i = 0 to %n {{
          %x = memref.load %m[{"%far" if k == culprit else "%near"}] : memref<?xi32>
          memref.store %x, %m[%i] : memref<?xi32>
        }}\n"""
        for k in range(70)
    )
    ir = f"func.func @main(%m: memref<?xi32>, %n: index, %near: index, %far: index) {{\n{loops}return }}"
    fields = {"emit": ["optimized_llvm_ir"], "target": {"opt_level": level}}
    response = respond(ir, execute={"args": [[1, 2], 2, 0, 2**44]}, **fields)
    assert len(functions(response.optimized_llvm_ir)) == 2
    assert [(each.code, each.line) for each in response.diagnostics] == [("segfault", 4 * culprit + 3)]


def test_only_equal_nests_share_a_function_and_each_keeps_its_data():
    rng, expected, globals, loops = random.Random(1), np.zeros(8), "", ""
    for k in range(70):
        start, stop, op, weights = rng.randrange(2), rng.choice([7, 8]), rng.choice(["addf", "subf"]), [k, 1] * 4
        expected[start:stop] += np.array(weights)[start:stop] * (k % 5) * (1 if op == "addf" else -1)
        globals += f"memref.global constant @w{k} : memref<8xf64> = dense<{[float(w) for w in weights]}>\n"
        loops += f"""%w{k} = memref.get_global @w{k} : memref<8xf64>
        affine.for %i = {start} to {stop} {{
          %x = affine.load %m[%i] : memref<8xf64>  %w = affine.load %w{k}[%i] : memref<8xf64>
          %c = arith.constant {k % 5}.0 : f64  %p = arith.mulf %w, %c : f64  %y = arith.{op} %x, %p : f64
          affine.store %y, %m[%i] : memref<8xf64>
        }}\n"""
    ir = f"{globals}func.func @main(%m: memref<8xf64>) {{\n{loops}return }}"
    response = lower(ir, emit=["optimized_llvm_ir"], execute={"args": [[0] * 8]})
    assert response.execution.args == [expected.tolist()]
    assert len(functions(response.optimized_llvm_ir)) == 1 + 2 * 2 * 2


def test_llvm_does_not_inline_many_loops_into_one_function():
    callee = layers(1).replace("@main", "private @layer")
    calls = "".join(f"%b{k + 1} = call @layer(%b{k}, %i) : ({ROW}, index) -> {ROW}\n" for k in range(70))
    ir = f"{callee}\nfunc.func @main(%b0: {ROW}, %i: index) -> {ROW} {{\n{calls}return %b70 : {ROW}\n}}"
    assert len(re.findall("call .*@layer", lower(ir, emit=["optimized_llvm_ir"]).optimized_llvm_ir)) == 70


def test_views_of_one_allocation_are_not_taken_to_be_distinct():
    ir = """func.func @main(%shift: index, %n: index) -> memref<64xi32> {
      %one = arith.constant 1 : i32
      %all = memref.alloc() : memref<64xi32>
      affine.for %i = 0 to 64 { memref.store %one, %all[%i] : memref<64xi32> }
      %view = memref.subview %all[%shift][63][1] : memref<64xi32> to memref<63xi32, strided<[1], offset: ?>>
      %chosen = scf.execute_region -> memref<63xi32, strided<[1], offset: ?>> {
        scf.yield %view : memref<63xi32, strided<[1], offset: ?>>
      }
      affine.for %i = 0 to %n {
        %x = memref.load %all[%i] : memref<64xi32>
        %y = arith.addi %x, %one : i32
        memref.store %y, VIEW[%i] : memref<63xi32, strided<[1], offset: ?>>
      }
      return %all : memref<64xi32>
    }"""
    for view in ("%view", "%chosen"):
        text = ir.replace("VIEW", view)
        assert run(text, 1, 63, pipeline=split(text)).results == [list(range(1, 65))]


def test_an_assertion_moves_with_its_loop():
    loop = 'affine.for %i = 0 to 4 {\ncf.assert %ok, "no"\n}\n'
    ir = f"func.func @main(%ok: i1) {{\n{loop * 2}return\n}}"
    response = respond(ir, pipeline=split(ir), execute={"args": [False]})
    assert len(functions(response.llvm_ir)) == 3
    assert [(each.code, each.line) for each in response.diagnostics] == [("assertion_failed", 3)]


def random_graph(seed, size=12):
    """Any control flow, irreducible too. Each block mixes the state and counts down, and the count ends the run."""
    rng = random.Random(seed)
    targets = [[min(k + 1, size), min(max(k + rng.choice([-3, -1, 0, 0, 0, 2]), 0), size)] for k in range(size)]
    blocks = "".join(
        f"""^b{k}(%s{k}: i32, %n{k}: i32):
        %m{k} = arith.muli %s{k}, %five : i32
        %t{k} = arith.addi %m{k}, %n{k} : i32
        %l{k} = arith.subi %n{k}, %one : i32
        %r{k} = arith.remui %t{k}, %three : i32
        %p{k} = arith.minsi %r{k}, %l{k} : i32
        %c{k} = arith.cmpi sle, %p{k}, %zero : i32
        cf.cond_br %c{k}, ^b{on}(%t{k}, %l{k} : i32, i32), ^b{other}(%t{k}, %l{k} : i32, i32)\n"""
        for k, (on, other) in enumerate(targets)
    )
    numbers = {"zero": 0, "one": 1, "three": 3, "five": 5}
    constants = "".join(f"%{name} = arith.constant {value} : i32\n" for name, value in numbers.items())
    ir = f"""func.func @main(%s: i32, %n: i32) -> i32 {{\n{constants}cf.br ^b0(%s, %n : i32, i32)\n{blocks}
      ^b{size}(%end: i32, %left: i32):  %sum = arith.addi %end, %t0 : i32  return %sum : i32 }}"""
    block, state, left = 0, seed, 60
    while block < size:
        state, left = (state * 5 + left) % 2**32, left - 1
        first = state if block == 0 else first  # noqa: F821
        block = targets[block][min(state % 3, left) > 0]
    return ir, int(np.uint32((state + first) % 2**32).astype(np.int32))


@pytest.mark.parametrize("seed", range(8))
def test_random_control_flow_gives_the_same_result(seed):
    ir, expected = random_graph(seed)
    assert run(ir, seed, 60, pipeline=split(ir, 1 + seed % 2)).results == [expected]
