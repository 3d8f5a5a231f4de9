import re

import pytest

from support import fails, needs, run, transform, upstream

ROW, ANY = "memref<?xf32>", "memref<?xf32, strided<[?], offset: ?>>"
GENERIC = (
    "linalg.generic {{indexing_maps = [affine_map<(i) -> ({})>, affine_map<(i) -> (i)>],"
    ' iterator_types = ["parallel"]}}'
    f" ins(%m : {ROW}) outs({{}} : {ROW}) {{{{ ^bb0(%p: f32, %q: f32): linalg.yield %p : f32 }}}}"
)
INCOMPATIBLE = "dimension #0 of input/output operand #{} is incompatible with inferred dimension size"
# %m and %t have 4 elements and %long 5. They lie inside a larger buffer, since the program goes on after a failure.
CASES = [
    (f"memref.load %m[%c3] : {ROW}", []),
    (f"memref.load %m[%c4] : {ROW}", ["out-of-bounds access"]),
    (f"memref.store %x, %m[%minus] : {ROW}", ["out-of-bounds access"]),
    (f"memref.atomic_rmw addf %x, %m[%c4] : (f32, {ROW}) -> f32", ["out-of-bounds access"]),
    ("memref.dim %u, %c3 : memref<*xf32>", ["index is out of bounds"]),
    (f"memref.cast %m : {ROW} to memref<4xf32>", []),
    (f"memref.cast %m : {ROW} to memref<5xf32>", ["size mismatch of dim 0"]),
    ("memref.cast %u : memref<*xf32> to memref<f32>", ["rank mismatch"]),
    (f"memref.cast %odd : {ANY} to {ROW}", ["offset mismatch", "stride mismatch of dim 0"]),
    (f"memref.copy %m, %long : {ROW} to {ROW}", ["size of 0-th source/target dim does not match"]),
    (f"memref.subview %m[%c4] [%c0] [%c3] : {ROW} to {ANY}", []),
    (f"memref.subview %m[%c3] [%c4] [%minus] : {ROW} to {ANY}", []),
    (f"memref.subview %m[%c0] [%c3] [%c3] : {ROW} to {ANY}", ["subview runs out-of-bounds along dimension 0"]),
    (f"memref.subview %m[%minus] [%c3] [%c1] : {ROW} to {ANY}", ["offset 0 is out-of-bounds"]),
    (
        f"memref.expand_shape %long [[0, 1]] output_shape [%c1, 2] : {ROW} into memref<?x2xf32>",
        ["static result dims in reassoc group do not divide src dim evenly"],
    ),
    (f"memref.assume_alignment %m, 16 : {ROW}", []),
    (f"memref.assume_alignment %m, 32 : {ROW}", ["memref is not aligned to 32"]),
    ("tensor.extract %t[%c4] : tensor<?xf32>", ["out-of-bounds access"]),
    ("tensor.insert %x into %t[%c3] : tensor<?xf32>", []),
    ("tensor.cast %t : tensor<?xf32> to tensor<3xf32>", ["size mismatch of dim 0"]),
    (
        "tensor.extract_slice %t[%c3] [%c3] [1] : tensor<?xf32> to tensor<?xf32>",
        ["extract_slice runs out-of-bounds along dimension 0"],
    ),
    (GENERIC.format("i", "%long"), [INCOMPATIBLE.format(1)]),
    (GENERIC.format("3 - i", "%m"), []),
    (GENERIC.format("i + 1", "%m"), [INCOMPATIBLE.format(0)]),
    (GENERIC.format("3 - i", "%long"), ["unexpected negative result on dimension #0 of input/output operand #0"]),
    (GENERIC.format("i - 1", "%none"), []),
]
START = f"""func.func @main(%c0: index, %c1: index, %c3: index, %c4: index, %minus: index, %x: f32) {{
  %bytes = memref.alloca() {{alignment = 64}} : memref<256xi8>
  %start = arith.constant 80 : index
  %c5 = arith.addi %c4, %c1 : index
  %m = memref.view %bytes[%start][%c4] : memref<256xi8> to {ROW}
  %long = memref.view %bytes[%start][%c5] : memref<256xi8> to {ROW}
  %none = memref.view %bytes[%start][%c0] : memref<256xi8> to {ROW}
  %odd = memref.subview %m[%c1] [%c1] [%c3] : {ROW} to {ANY}
  %u = memref.cast %m : {ROW} to memref<*xf32>
  %t = tensor.splat %x[%c4] : tensor<?xf32>
"""
PROGRAM = START + "".join(f"  {op}\n" for op, _ in CASES) + "  return\n}"


def test_each_broken_precondition_is_reported_at_its_line():
    pipeline = "generate-runtime-verification,test-cf-assert,auto"
    output = run(PROGRAM, 0, 1, 3, 4, -1, 0.0, pipeline=pipeline, opt_level=0).stdout
    found = re.findall(
        r'ERROR: Runtime op verification failed\n.*\n\^ (.*)\nLocation: loc\("<stdin>":(\d+):3\)\n', output
    )
    first = START.count("\n") + 1
    assert found == [(each, str(line)) for line, (_, complaints) in enumerate(CASES, first) for each in complaints]


@needs("mlir-opt-22")
@pytest.mark.parametrize("level", [0, 1])
def test_the_messages_are_upstreams(level):
    name = f"generate-runtime-verification=verbose-level={level}"
    ours, theirs = transform(PROGRAM, f"--{name}"), upstream("mlir-opt-22", f"--{name}", text=PROGRAM)
    messages = [set(re.findall(r'cf.assert %\w+, (".*")', text)) for text in (ours, theirs)]
    assert len(messages[0]) > len(CASES)
    assert messages[0] <= messages[1]


def test_without_test_cf_assert_a_failure_ends_the_run():
    execute = {"args": [0, 1, 3, 4, -1, 0.0]}
    assert "out-of-bounds access" in fails(PROGRAM, "generate-runtime-verification,auto", execute=execute).message
