"""Small GPU programs, and the checks that the tests of the lowering share."""

import subprocess
import tempfile
from pathlib import Path

from support import lower

SHARED = "#gpu.address_space<workgroup>"
PRIVATE = "#gpu.address_space<private>"
NVVM = "gpu-kernel-outlining,convert-scf-to-cf,gpu.module(convert-gpu-to-nvvm),gpu-to-llvm,reconcile-unrealized-casts"
ROCDL = NVVM.replace("nvvm", "rocdl") + ",gpu-module-to-binary"
NVVM += ",gpu-module-to-binary"


def kernel(body, block=(1, 1, 1), *, clause="", prelude="", element="i64"):
    """`@main(%out: memref<?x?x element>)` launches one block. `%t` is a thread's number, and `%n` that as an i32."""
    return f"""{prelude}
    func.func @main(%out: memref<?x?x{element}>) {{
      %any = memref.cast %out : memref<?x?x{element}> to memref<*x{element}>
      gpu.host_register %any : memref<*x{element}>
      {" ".join(f"%c{n} = arith.constant {n} : index" for n in {*range(20), *block})}
      {" ".join(f"%i{n} = arith.constant {n} : i32" for n in (*range(9), 16, 32, 40))}
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
          threads(%tx, %ty, %tz) in (%sx = %c{block[0]}, %sy = %c{block[1]}, %sz = %c{block[2]}) {clause} {{
        %t = affine.apply affine_map<(x, y, z)[w, h] -> (x + w * (y + h * z))>(%tx, %ty, %tz)[%sx, %sy]
        %n = arith.index_cast %t : index to i32
        {body}
        gpu.terminator
      }}
      return
    }}"""


def keep(*values):
    """Each `name : type` goes into a row of `%out`, as an i64."""
    lines = []
    for row, value in enumerate(values):
        type = value.split(" : ")[1]
        cast = {"index": "index_cast", "i1": "extui", "i64": "bitcast"}.get(type, "fptosi" if "f" in type else "extsi")
        lines.append(f"%kept{row} = arith.{cast} {value} to i64")
        lines.append(f"memref.store %kept{row}, %out[%c{row}, %t] : memref<?x?xi64>")
    return "\n".join(lines)


def rows_of(ir, rows, threads, pipeline="auto"):
    return lower(ir, pipeline, execute={"args": [[[0] * threads] * rows]}).execution.args[0]


def device_code(ir, pipeline="auto", **fields):
    return "\n".join(code.text for code in lower(ir, pipeline, emit=["device_code", "llvm_ir"], **fields).device_code)


def assemble(ptx, chip="sm_80"):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "k.ptx").write_text(ptx)
        command = ["ptxas", f"-arch={chip}", "-O0", "-c", "k.ptx", "-o", "k.o"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
