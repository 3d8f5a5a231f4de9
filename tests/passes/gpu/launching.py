"""Programs around a kernel, which run unchanged on either device."""

import functools
import math

import pytest

from lowerdeck.runtime import Sandbox
from lowerdeck_api import Limits
from support import lower, respond

CONSTANTS = (0, 1, 2, 3, 4, 5, 8, 16, 31, 32, 64)


@functools.cache
def _cuda_problem():
    with Sandbox(Limits()) as sandbox:
        return sandbox.cuda_problem()


def require(device):
    if device == "cuda" and _cuda_problem():
        pytest.skip(f"no GPU: {_cuda_problem()}")
    return device


def launch(body, grid=(1, 1, 1), block=(32, 1, 1), clauses="", name="l"):
    """In `body`, %t numbers the thread in its block and %g in the grid; %ti and %gi are the same as i32.

    %c5 is the index 5, %i5 the i32, and %n the size of the block. %out is the program's buffer.
    """
    sizes = "\n".join(f"%{name}{i} = arith.constant {size} : index" for i, size in enumerate((*grid, *block)))
    constants = "\n".join(f"%c{n} = arith.constant {n} : index\n%i{n} = arith.constant {n} : i32" for n in CONSTANTS)
    return f"""{sizes}
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %{name}0, %gy = %{name}1, %gz = %{name}2)
               threads(%tx, %ty, %tz) in (%nx = %{name}3, %ny = %{name}4, %nz = %{name}5) {clauses} {{
      {constants}
      %t = affine.apply affine_map<()[x, y, z, w, h] -> (x + w * (y + h * z))>()[%tx, %ty, %tz, %nx, %ny]
      %b = affine.apply affine_map<()[x, y, z, w, h] -> (x + w * (y + h * z))>()[%bx, %by, %bz, %gx, %gy]
      %n = affine.apply affine_map<()[x, y, z] -> (x * y * z)>()[%nx, %ny, %nz]
      %g = affine.apply affine_map<()[t, b, n] -> (t + b * n)>()[%t, %b, %n]
      %ti = arith.index_cast %t : index to i32
      %gi = arith.index_cast %g : index to i32
      {body}
      gpu.terminator
    }}"""


def program(*launches, element="i32", prelude=""):
    """@main takes a buffer, whose copy on the device is %out."""
    type, body = f"memref<?x?x{element}>", "\n".join(launches)
    return f"""{prelude}
    func.func @main(%host: {type}) {{
      %first = arith.constant 0 : index
      %second = arith.constant 1 : index
      %rows = memref.dim %host, %first : {type}
      %columns = memref.dim %host, %second : {type}
      %out = gpu.alloc(%rows, %columns) : {type}
      gpu.memcpy %out, %host : {type}, {type}
      {body}
      gpu.memcpy %host, %out : {type}, {type}
      gpu.dealloc %out : {type}
      return
    }}"""


def store(*values, element="i32", first=0):
    """Each value goes to a row of the buffer, in the thread's column."""
    return "\n".join(
        f"%row{row} = arith.constant {row} : index\nmemref.store {value}, %out[%row{row}, %g] : memref<?x?x{element}>"
        for row, value in enumerate(values, first)
    )


def zeros(rows, *shapes):
    return [[0] * math.prod(math.prod(shape) for shape in shapes)] * rows


def execute(ir, buffer, device="cpu", opt_level=2):
    return lower(ir, execute={"args": [buffer], "device": device}, target={"opt_level": opt_level}).execution


def failure(ir, device="cpu", buffer=((0,) * 64,), opt_level=2, **options):
    """The response's status and its error."""
    execute = {"args": [[list(row) for row in buffer]], "device": device, **options}
    response = respond(ir, execute=execute, target={"opt_level": opt_level})
    assert response.status not in ("ok", "internal_error"), response.diagnostics
    return response.status, next(found for found in response.diagnostics if found.severity == "error")


def line_of(ir, marker="// here"):
    (number,) = [number for number, line in enumerate(ir.split("\n"), 1) if marker in line]
    return number
