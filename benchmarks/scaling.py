"""Time and peak memory for ten times the input, in each shape that an input can grow in."""

import contextlib
import json
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks.harness import median_ms, print_table, serving, upstream_lower
from benchmarks.lowering import functions

ROUNDS = 5


def _function(body, parameters="%v0: i32"):
    return f"func.func @f({parameters}) {{\n{body}\nreturn\n}}\n"


def huge_block(size):
    return _function("\n".join(f"%v{i + 1} = arith.muli %v{i}, %v{i // 2} : i32" for i in range(size)))


def many_blocks(size):
    block = "^b{0}(%v{0}: i32):\ncf.cond_br %c, ^b{1}(%v{0} : i32), ^b{2}(%a : i32)\n"
    blocks = "".join(block.format(i, i + 1, i // 2) for i in range(size))
    return _function(f"cf.br ^b0(%a : i32)\n{blocks}^b{size}(%end: i32):", "%a: i32, %c: i1")


def deep_nests(depth):
    loops = "".join(
        f"scf.for %i{i} = %a to %a step %a {{\nmemref.store %a, %m[%i{i}] : memref<?xindex>\n" for i in range(depth)
    )
    nest = _function(loops + "}" * depth, "%a: index, %m: memref<?xindex>")
    return "".join(nest.replace("@f", f"@f{copy}") for copy in range(30))


def large_constant(size):
    return f"memref.global @g : memref<{size}xf32> = dense<{[i + 0.5 for i in range(size)]}>"


def many_uses(size):
    return _function("memref.store %v, %m[%v] : memref<?xindex>\n" * size, "%v: index, %m: memref<?xindex>")


def tensor_ops(size):
    """As in an exported model: one block, one shared destination, slices, and values that stay live for long."""
    whole, part, window = "tensor<64xf32>", "tensor<8xf32>", "[%i] [8] [1]"
    body = "".join(
        f"""%a{i} = linalg.add ins(%t{i}, %t{i // 2} : {whole}, {whole}) outs(%e : {whole}) -> {whole}
        %s{i} = tensor.extract_slice %a{i}{window} : {whole} to {part}
        %u{i} = tensor.insert %x into %s{i}[%i] : {part}
        %t{i + 1} = tensor.insert_slice %u{i} into %a{i}{window} : {part} into {whole}\n"""
        for i in range(size // 4)
    )
    return f"""func.func @f(%t0: {whole}, %x: f32, %i: index) -> {whole} {{
      %e = tensor.empty() : {whole}\n{body}return %t{size // 4} : {whole} }}"""


def carrying_nests(depth):
    """Each loop passes a value down unchanged, and computes one that depends on no loop."""
    loops = "".join(
        f"%r{i} = scf.for %i{i} = %c0 to %n step %c1 iter_args(%v{i + 1} = %v{i}) -> index {{\n"
        f"%t{i} = arith.muli %v{i + 1}, %n : index\nmemref.store %t{i}, %m[%i{i}] : memref<?xindex>\n"
        for i in range(depth)
    )
    ends = f"scf.yield %v{depth} : index }}" + "".join(f"\nscf.yield %r{i} : index }}" for i in range(depth - 1, 0, -1))
    constants = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"
    nest = _function(constants + loops + ends, "%v0: index, %n: index, %m: memref<?xindex>")
    return "".join(nest.replace("@f", f"@f{copy}") for copy in range(30))


def _loop(number, source, target, type, size, op):
    return f"""affine.for %i = 0 to {size} {{
      %x = affine.load {source}[%i] : {type}
      %c = arith.constant {number}.5 : f32
      %y = arith.{op} %x, %c : f32
      affine.store %y, {target}[%i] : {type}
    }}\n"""


def small_loops(size, op="addf"):
    loops = "".join(_loop(i, "%m", "%m", "memref<?xf32>", "%n", op) for i in range(size))
    return _function(loops, "%m: memref<?xf32>, %n: index")


def distinct_loops(size):
    """No two can share code, as each has its own divisor."""
    return small_loops(size, "divf")


def layers(size):
    """An exported model: each loop reads one allocation and fills the next."""
    type = "memref<1000xf32>"
    body = "".join(
        f"%b{i + 1} = memref.alloc() : {type}\n{_loop(i, f'%b{i}', f'%b{i + 1}', type, 1000, 'addf')}"
        f"memref.dealloc %b{i} : {type}\n"
        for i in range(size)
    )
    return _function(body, f"%b0: {type}")


CODEGEN_SHAPES = {"Small loops": small_loops, "Small loops, all different": distinct_loops, "Layers": layers}
SHAPES = {
    "Many functions": (functions, 100),
    "One huge block": (huge_block, 5_000),
    "Many blocks": (many_blocks, 2_000),
    "Deep nests": (deep_nests, 19),
    "One large constant": (large_constant, 30_000),
    "One value with many uses": (many_uses, 3_000),
    "Tensor ops, bufferized": (tensor_ops, 1_000, "one-shot-bufferize{bufferize-function-boundaries}"),
    "Tensor ops, lowered": (tensor_ops, 300),
    "Deep nests, simplified": (carrying_nests, 19, "loop-invariant-code-motion,canonicalize"),
}

# A process for each input, since peak memory cannot be reset. It is set up as a worker is.
_MEASURE = """
import json, re, sys, time
from lowerdeck import job
from lowerdeck.runtime import Sandbox
from lowerdeck.workers import resources
from lowerdeck_api import CompileRequest, Limits
resources.postpone_garbage_collection()
job.warm_up()
request = CompileRequest(**json.loads(input()))
before = resources.resident_bytes()
for _ in sys.stdin:
    resources.collect_garbage()
    start = time.process_time()
    assert job.run_job(request, Limits(), Sandbox(Limits())).status == "ok"
    seconds = time.process_time() - start
    # Not getrusage, whose peak starts at the parent's.
    peak = int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) * 1024
    print(json.dumps([seconds * 1000, (peak - before) / 2**20]), flush=True)
"""


@contextlib.contextmanager
def measuring(ir, pipeline):
    """Gives a function that lowers `ir`, and returns the CPU time in ms and the MiB by which the process grew."""
    command = [sys.executable, "-c", _MEASURE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        fields = {"pipeline": pipeline, "emit": ["mlir"]} if pipeline else {}
        print(json.dumps({"ir": ir, **fields}), file=process.stdin)

        def measure():
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield measure


def compare(make, size, pipeline=""):
    """Ten small jobs take turns with one large one, so that a busy spell slows both alike."""
    with measuring(make(size), pipeline) as small, measuring(make(10 * size), pipeline) as large:
        rounds = [(np.mean([small() for _ in range(10)], axis=0), large()) for _ in range(ROUNDS)]
    return np.median(rounds, axis=0)


def upstream_assembly(ir):
    """`mlir-opt | mlir-translate | opt -O2 | llc -O2`. With no target triple, `opt` does not vectorise."""
    command = "opt-22 -O2 | llc-22 -O2 -o /dev/null"
    subprocess.run(command, shell=True, input=upstream_lower(ir), text=True, check=True)


def code_generation():
    rows = []
    with serving(compile_s=120) as server:
        for name, make in CODEGEN_SHAPES.items():
            ours = [partial(server.compile, make(size), emit=["assembly"]) for size in (100, 300, 1000)]
            small, middle, large, theirs = median_ms(*ours, partial(upstream_assembly, make(300)), repeat=3)
            rows.append((name, small, large, large / small, middle, theirs, theirs / middle))
    header = ("To assembly", "ms at 100", "ms at 1,000", "Time ratio", "ms at 300", "Upstream at 300", "Times upstream")
    print_table(header, rows)


def main():
    rows = []
    for name, (make, size, *pipeline) in SHAPES.items():
        (small_ms, small_mib), (large_ms, large_mib) = compare(make, size, *pipeline)
        rows.append((name, f"{size:,}", small_ms, large_ms, large_ms / small_ms, large_mib, large_mib / small_mib))
    print_table(("Shape", "Size", "ms", "ms at 10x", "Time ratio", "MiB at 10x", "Memory ratio"), rows)
    code_generation()


if __name__ == "__main__":
    main()
