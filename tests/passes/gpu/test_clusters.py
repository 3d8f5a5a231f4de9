import itertools

import pytest

from passes.gpu.lowering import assemble
from support import lower, respond

QUERIES = [f"gpu.cluster_{name} {axis}" for name in ("id", "dim", "block_id", "dim_blocks") for axis in "xyz"]
NAMED = ["%cx", "%cy", "%cz", "%kx", "%ky", "%kz"]
OUT = "memref<4x6x2x18xindex>"
_ASKED = "\n".join(f"%q{i} = {query}" for i, query in enumerate(QUERIES))
_STORED = "\n".join(
    f"%at{i} = arith.constant {i} : index\nmemref.store {value}, %out[%bx, %by, %bz, %at{i}] : {OUT}"
    for i, value in enumerate([*(f"%q{i}" for i in range(len(QUERIES))), *NAMED])
)
IDS = f"""func.func @main(%x: index, %y: index, %out: {OUT}) {{
  {" ".join(f"%c{n} = arith.constant {n} : index" for n in (1, 2, 4, 6))}
  gpu.launch clusters(%cx, %cy, %cz) in (%kx = %x, %ky = %y, %kz = %c1)
      blocks(%bx, %by, %bz) in (%gx = %c4, %gy = %c6, %gz = %c2)
      threads(%tx, %ty, %tz) in (%nx = %c1, %ny = %c1, %nz = %c1) {{
    {_ASKED}
    {_STORED}
    gpu.terminator
  }}
  return
}}"""


def request(x, y, chip="sm_90"):
    args = [x, y, [[[[0] * 18] * 2] * 6] * 4]
    return {"execute": {"args": args}, "target": {"gpu_arch": chip}, "emit": ["device_code"]}


def test_the_ids_and_sizes_of_clusters():
    response = lower(IDS, **request(2, 3))
    assemble(response.device_code[0].text, "sm_90")
    for x, y, z in itertools.product(range(4), range(6), range(2)):
        cluster = [x // 2, y // 3, z]
        assert response.execution.args[2][x][y][z] == [*cluster, 2, 2, 2, x % 2, y % 3, 0, 2, 3, 1, *cluster, 2, 3, 1]


@pytest.mark.parametrize(
    ("sizes", "code", "words"),
    [
        ((3, 1), "invalid_launch", "no whole number"),
        ((4, 3), "invalid_launch", "1 to 8 blocks"),
        ((0, 1), "invalid_launch", "1 to 8 blocks"),
        ((1, 1, "sm_80"), "unsupported", "needs sm_90"),
    ],
)
def test_what_a_card_would_refuse(sizes, code, words):
    (error,) = respond(IDS, **request(*sizes)).diagnostics
    assert error.code == code
    assert words in error.message
