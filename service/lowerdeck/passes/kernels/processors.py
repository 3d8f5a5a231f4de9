"""All that the kernels know of a processor. No block size comes from anywhere else."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from lowerdeck.codegen.targets import Machine

_KIB = 1024


class Processor(NamedTuple):
    vector_bytes: int
    tile_rows: int  # the register tile: its sums, a row of the second matrix and one broadcast fill the registers
    tile_vectors: int
    depth_bytes: int  # of one row of a strip of the first matrix; the strip stays in the first-level cache
    block_bytes: int  # of a packed block of the second matrix, which stays in the second-level cache
    multiplies_pairs: bool = False  # see pairs.py


SSE = Processor(16, 4, 2, 2 * _KIB, 128 * _KIB)  # with no FMA, products need registers too
AVX = Processor(32, 4, 2, 2 * _KIB, 128 * _KIB, multiplies_pairs=True)
AVX2 = Processor(32, 6, 2, 4 * _KIB, 256 * _KIB, multiplies_pairs=True)
AVX512 = Processor(64, 6, 4, 4 * _KIB, 512 * _KIB, multiplies_pairs=True)
NEON = Processor(16, 6, 4, 4 * _KIB, 256 * _KIB)

_X86_NAMES = {
    AVX512: """
        cannonlake cascadelake cooperlake diamondrapids emeraldrapids graniterapids graniterapids-d icelake-client
        icelake-server knl knm novalake rocketlake sapphirerapids skx skylake-avx512 tigerlake x86-64-v4 znver4 znver5
    """,
    AVX2: """
        alderlake arrowlake arrowlake-s bdver2 bdver3 bdver4 broadwell clearwaterforest core-avx2 gracemont grandridge
        haswell lunarlake meteorlake pantherlake raptorlake sierraforest skylake wildcatlake x86-64-v3 znver1 znver2
        znver3
    """,
    AVX: "bdver1 btver2 core-avx-i corei7-avx ivybridge sandybridge",
}
_X86_LEVELS = {"avx": AVX, "fma": AVX2, "avx512f": AVX512}  # each implies those before it


@cache
def processor_of(machine: Machine) -> Processor:
    if not machine.triple.startswith("x86_64"):
        return NEON if machine.triple.startswith("aarch64") else SSE
    levels = [SSE, *_X86_LEVELS.values()]
    level = levels.index(next((kind for kind, names in _X86_NAMES.items() if machine.cpu in names.split()), SSE))
    for feature in machine.features.split(","):
        if (kind := _X86_LEVELS.get(feature[1:])) is not None:
            level = max(level, levels.index(kind)) if feature[0] == "+" else min(level, levels.index(kind) - 1)
        elif feature == "-avx2":
            level = min(level, levels.index(AVX2))
    return levels[level]
