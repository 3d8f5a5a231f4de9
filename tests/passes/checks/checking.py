"""Small programs for the checks. A line that a report must name is marked with a comment such as `// here`."""

import re

from support import respond

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 8, 63, 64))
CONSTANTS += "\n%one = arith.constant 1 : i32\n%two = arith.constant 2 : i32"
SHARED = "memref<64xi32, #gpu.address_space<workgroup>>"


def host(body, parameters="", results="", before=""):
    end = "" if results else "return"
    return f"{before}\nfunc.func @main({parameters}) -> ({results}) {{\n{CONSTANTS}\n{body}\n{end}\n}}"


def kernel(body, blocks=1, threads=64, setup="gpu.memset %d, %one : memref<64xi32>, i32", after="", rows=1):
    """`%d` is device memory, `%s` workgroup memory, and `%v` the thread's number as an i32."""
    return host(f"""
%blocks = arith.constant {blocks} : index
%threads = arith.constant {threads} : index
%rows = arith.constant {rows} : index
%d = gpu.alloc () : memref<64xi32> // device
{setup}
gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1) // launch
    threads(%tx, %ty, %tz) in (%nx = %threads, %ny = %rows, %nz = %c1) workgroup(%s : {SHARED}) {{
  %v = arith.index_cast %tx : index to i32
  %mirror = arith.subi %c63, %tx : index
  {body}
  gpu.terminator
}}
{after}
gpu.dealloc %d : memref<64xi32>""")


def checked(ir, *args, pipeline="auto", opt_level=1, checks=True, emit=(), **execute):
    options = {"args": list(args), "checks": checks, **execute}
    return respond(ir, pipeline=pipeline, emit=list(emit), target={"opt_level": opt_level}, execute=options)


def mark(ir, line):
    found = re.search(r"// (\w+)$", ir.split("\n")[line - 1]) if line else None
    return found and found[1]


def reports(ir, *args, status="runtime_error", **options):
    """The one diagnostic: its code, its message, and the marks of its line and of its notes' lines."""
    response = checked(ir, *args, **options)
    assert response.status == status, response.diagnostics
    (found,) = response.diagnostics
    return found.code, found.message, [mark(ir, each.line) for each in (found, *found.notes)]


def assert_clean(ir, *args, **options):
    response = checked(ir, *args, **options)
    assert (response.status, response.diagnostics) == ("ok", [])
    return response.execution
