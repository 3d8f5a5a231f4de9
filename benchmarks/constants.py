"""A run of a program with a 3 MiB constant, against `mlir-opt-22 | mlir-runner-22`."""

import numpy as np

from benchmarks.harness import median_ms, print_table, serving, upstream_run

ELEMENTS = 3 * 2**20 // 4
TABLE = f"memref<{ELEMENTS}xf32>"
SUM = f"""
func.func @main() {{
  %table = memref.get_global @table : {TABLE}
  %zero = arith.constant 0.0 : f32
  %sum = affine.for %i = 0 to {ELEMENTS} iter_args(%so_far = %zero) -> f32 {{
    %x = affine.load %table[%i] : {TABLE}
    %next = arith.addf %so_far, %x : f32
    affine.yield %next : f32
  }}
  vector.print %sum : f32
  return
}}
"""


def programs():
    numbers = np.random.default_rng(0).random(ELEMENTS, np.float32)
    digits, head = numbers.tobytes().hex(), f'{SUM}memref.global "private" constant @table : {TABLE} = '
    yield "hex", f'{head}dense<"0x{digits}">'
    yield "resource", f'{head}dense_resource<w>\n{{-# dialect_resources: {{builtin: {{w: "0x04000000{digits}"}}}} #-}}'
    yield "decimal list", f"{head}dense<[{', '.join(f'{number:.5f}' for number in numbers.tolist())}]>"


def row(server, name, ir):
    assert server.compile(ir, execute={}, emit=[])["execution"]["stdout"] == upstream_run(ir)
    alone, with_text, peer = median_ms(
        lambda: server.compile(ir, execute={}, emit=[]),
        lambda: server.compile(ir, execute={}),
        lambda: upstream_run(ir),
        repeat=5,
    )
    return name, alone, with_text, peer, peer / alone, peer / with_text


def main():
    with serving("--workers", "1") as server:
        rows = [row(server, name, ir) for name, ir in programs()]
    print_table(["3 MiB constant", "Run, ms", "With `llvm_ir`, ms", "Upstream, ms", "Speed-up", "With `llvm_ir`"], rows)


if __name__ == "__main__":
    main()
