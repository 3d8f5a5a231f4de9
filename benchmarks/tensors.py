"""What the benchmarks of tensor programs share: a race with a peer, the machine's own limits, and IREE's compiler."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from lowerdeck.codegen.targets import host_machine
from lowerdeck.passes.kernels.processors import processor_of

CORES = len(os.sched_getaffinity(0))
_WARM_UPS, _PAUSE_S = 3, 0.3  # a peer's threads spin for a while after its last call


def times_ms(call, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    return times


def race(program, args, peer, *, rounds=3, calls=10, tolerance=2e-4):
    """The median times of a loaded program and of `peer()`, which take turns. The two must give the same results."""
    ours, theirs = [], []
    for _ in range(rounds):
        theirs += times_ms(peer, _WARM_UPS + calls)[_WARM_UPS:]
        time.sleep(_PAUSE_S)
        result = program.run(args=args, repeat=_WARM_UPS + calls, timeout_s=60)
        ours += result.execution.times_ms[_WARM_UPS:]
    for got, wanted in zip(result.results, peer(), strict=True):
        got, wanted = np.asarray(got, float), np.asarray(wanted, float)
        np.testing.assert_allclose(got, wanted, rtol=10 * tolerance, atol=tolerance * np.abs(wanted).max())
    return statistics.median(ours), statistics.median(theirs)


def loaded(deck, source):
    """The program, and the seconds that it took to load."""
    start = time.perf_counter()
    return deck.load(source), time.perf_counter() - start


def iree_seconds(source):
    """The time that `iree-compile` takes for this processor, if it is on the PATH."""
    if not (tool := shutil.which("iree-compile")):
        return ""
    with tempfile.TemporaryDirectory() as folder:
        path = source if isinstance(source, Path) else Path(folder, "program.mlir")
        if path is not source:
            path.write_text(source)
        flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        command = [tool, path, *flags, "--iree-llvmcpu-target-cpu=host", "-o", Path(folder, "program.vmfb")]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, check=False)
        return "fails" if done.returncode else time.perf_counter() - start


def peak_gflops(deck):
    """Of f32 multiply-adds on all the cores: twelve independent chains of them, in the widest registers."""
    lanes, chains, trips = processor_of(host_machine(2)).vector_bytes // 4, 12, 4_000_000
    type, numbers = f"vector<{lanes}xf32>", range(chains)
    loads = "".join(f"%x{i} = vector.load %m[%t, %c{i}, %c0] : MEMORY, {type}\n" for i in numbers)
    steps = "".join(f"%n{i} = vector.fma %a, %a, %s{i} : {type}\n" for i in numbers)
    stores = "".join(f"vector.store %r#{i}, %m[%t, %c{i}, %c0] : MEMORY, {type}\n" for i in numbers)
    constants = "".join(f"%c{i} = arith.constant {i} : index\n" for i in numbers)
    types = ", ".join([type] * chains)
    ir = f"""func.func @main(%m: MEMORY, %a: {type}, %trips: index, %tasks: index) {{
      {constants}
      scf.parallel (%t) = (%c0) to (%tasks) step (%c1) {{
        {loads}
        %r:{chains} = scf.for %i = %c0 to %trips step %c1
            iter_args({", ".join(f"%s{i} = %x{i}" for i in numbers)}) -> ({types}) {{
          {steps}
          scf.yield {", ".join(f"%n{i}" for i in numbers)} : {types}
        }}
        {stores}
      }} {{lowerdeck.tasks}}
      return
    }}""".replace("MEMORY", f"memref<{CORES}x{chains}x{lanes}xf32>")
    args = [np.ones((CORES, chains, lanes), np.float32), [0.5] * lanes, trips, CORES]
    fastest = min(deck.load(ir).run(args=args, repeat=30).execution.times_ms)
    return 2 * lanes * chains * trips * CORES / fastest / 1e6


def copy_gb_per_s(total_bytes):
    """Bytes read and written by NumPy's copies on all the cores, with a working set of this size."""
    sources = [np.ones(total_bytes // 2 // CORES, np.uint8) for _ in range(CORES)]

    def copy(source):
        target = np.empty_like(source)
        return statistics.median(times_ms(lambda: np.copyto(target, source), 200)[20:])

    with ThreadPoolExecutor(CORES) as pool:
        return total_bytes / max(pool.map(copy, sources)) / 1e6


def chosen(table):
    """The rows that the command line names, or all."""
    return {name: row for name, row in table.items() if name in sys.argv[1:] or not sys.argv[1:]}
