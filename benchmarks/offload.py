"""The JAX programs as GPU kernels: against XLA and cuBLAS on a card, and what ptxas makes of them anywhere.

The race needs JAX's CUDA plugin. Names on the command line choose some of the programs.
"""

import re
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.harness import print_table, serving
from benchmarks.jax_programs import PROGRAMS, VARIANTS
from benchmarks.tensors import chosen, race, times_ms
from lowerdeck_api import Client

TABLE = PROGRAMS | {"matmul_bf16": VARIANTS["matmul_bf16"]}
TARGET = 0.7  # of cuBLAS's speed on the f32 matmul
_REPORT = re.compile(r"(\d+) bytes spill stores, (\d+) bytes spill loads.*?Used (\d+) registers([^\n]*)", re.DOTALL)


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    spilled_bytes: int


def resources(ptx, chip="sm_80"):
    """Of each kernel, as ptxas reports them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        command = ["ptxas", "-v", f"-arch={chip}", "kernels.ptx", "-o", "kernels.cubin"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return [
        Resources(int(registers), sum(map(int, re.findall(r"(\d+) bytes smem", rest))), int(stores) + int(loads))
        for stores, loads, registers, rest in _REPORT.findall(report)
    ]


def exported(function, shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)).as_text()


def assembled(deck, name, function, shapes):
    result = deck.compile(exported(function, shapes), emit=["device_code"], target={"offload": "gpu"})
    result.raise_for_status()
    kernels = [each for module in result.device_code for each in resources(module.text)]
    registers, shared, spilled = zip(*kernels, strict=True)
    return name, len(kernels), max(registers), max(shared), sum(spilled)


def timed(deck, name, function, shapes, device="cuda"):
    """Both sides take their arguments from the host and give their results to it. Kernels are timed apart."""
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, np.float32) for shape in shapes]
    # With no kernels of XLA's own for products, it calls cuBLAS.
    compiled = jax.jit(function).lower(*args).compile({"xla_gpu_enable_triton_gemm": False})
    with deck.load(exported(function, shapes), device=device, target={"offload": "gpu"}) as program:
        ours, peer = race(program, args, lambda: jax.device_get(jax.tree.leaves(compiled(*args))))
        our_kernels = statistics.median(program.run(args=args).execution.kernel_ms for _ in range(5))
    peer_kernels = queued_ms(compiled, jax.device_put(args))
    return name, ours, peer, peer / ours, our_kernels, peer_kernels, peer_kernels / our_kernels


def queued_ms(compiled, placed, calls=50):
    """The time of one call, where many are queued on arrays that are already on the card."""

    def batch():
        jax.block_until_ready([compiled(*placed) for _ in range(calls)])

    return min(times_ms(batch, 4)) / calls


def main():
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as in our kernels
    with serving() as server, Client(server.url) as deck:
        rows = [assembled(deck, name, *row) for name, row in chosen(TABLE).items()]
        print_table(("Program", "Kernels", "Most registers", "Most shared bytes", "Spilled bytes"), rows)
        if "cuda" not in deck.info().devices:
            print("There is no card, so nothing is timed.")
            return
        if jax.default_backend() != "gpu":
            raise SystemExit("JAX does not see the card: install jax[cuda13]")
        rows = [timed(deck, name, *row) for name, row in chosen(TABLE).items()]
    calls, kernels = ("Lowerdeck, ms", "XLA, ms", "Times as fast"), ("Our kernels, ms", "XLA's, ms", "Times as fast")
    print_table(("Program", *calls, *kernels), rows)
    for name, *_, ratio in rows:
        if name == "matmul":
            print(f"The matmul runs at {ratio:.2f} of cuBLAS's speed; the target is {TARGET}.")


if __name__ == "__main__":
    main()
