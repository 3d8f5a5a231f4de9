"""bf16 arithmetic in a run gives the bits that LLVM's own rounding gives."""

import numpy as np

from support import lower

OPS = ("addf", "subf", "mulf", "divf")
EDGES = [0, 1, 0x7F, 0x80, 0x3F80, 0x3F81, 0x3B80, 0x7F7F, 0x7F80, 0x7FC0, 0x8000, 0x8001, 0xFF80]


def test_it_rounds_as_a_truncation_of_the_f32_result_does():
    random = np.random.default_rng(3).integers(0, 2**16, 60)
    bits = np.array([*EDGES, *random], np.uint16).view(np.int16)
    left, right = (each.ravel().tolist() for each in np.meshgrid(bits, bits))
    rows = "".join(
        f"""%{op} = arith.{op} %x, %y : bf16
        %{op}_wide = arith.{op} %wide_x, %wide_y : f32
        %{op}_due = arith.truncf %{op}_wide : f32 to bf16
        memref.store %{op}, %got[%c{row}, %i] : !table
        memref.store %{op}_due, %due[%c{row}, %i] : !table
        """
        for row, op in enumerate(OPS)
    )
    ir = f"""!table = memref<4x{len(left)}xbf16>
    func.func @main(%a: memref<?xi16>, %b: memref<?xi16>) -> (!table, !table) {{
      {" ".join(f"%c{row} = arith.constant {row} : index" for row in range(4))}
      %got = memref.alloc() : !table
      %due = memref.alloc() : !table
      affine.for %i = 0 to {len(left)} {{
        %p = memref.load %a[%i] : memref<?xi16>
        %q = memref.load %b[%i] : memref<?xi16>
        %x = arith.bitcast %p : i16 to bf16
        %y = arith.bitcast %q : i16 to bf16
        %wide_x = arith.extf %x : bf16 to f32
        %wide_y = arith.extf %y : bf16 to f32
        {rows}
      }}
      return %got, %due : !table, !table
    }}"""
    response = lower(ir, execute={"args": [left, right]}, emit=["trace"])
    got, due = response.execution.results
    assert repr(got) == repr(due)
    assert response.trace[-1].pass_name == "inline-bf16-rounding"
