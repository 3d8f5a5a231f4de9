"""Programs for tensor cores: a kernel over arrays of small whole numbers, which every element type holds exactly."""

import numpy as np

from passes.gpu.launching import launch
from passes.gpu.lowering import assemble
from support import lower, respond


def numbers(seed, *shape, low=-4):
    return np.random.default_rng(seed).integers(low, 5, shape)


def program(body, buffers, threads=32, clauses=""):
    """`buffers` gives each name its memref type. The kernel sees a copy of each on the device."""
    pairs = buffers.items()
    before = (f"%{n} = gpu.alloc() : {t}\ngpu.memcpy %{n}, %host_{n} : {t}, {t}" for n, t in pairs)
    after = (f"gpu.memcpy %host_{n}, %{n} : {t}, {t}\ngpu.dealloc %{n} : {t}" for n, t in pairs)
    lines = "\n".join([*before, launch(body, block=(threads, 1, 1), clauses=clauses), *after])
    return f"func.func @main({', '.join(f'%host_{n}: {t}' for n, t in pairs)}) {{\n{lines}\nreturn\n}}"


def memref(array, element):
    return f"memref<{'x'.join(map(str, array.shape))}x{element}>"


def results(ir, arrays, device="cpu", pipeline="auto", **options):
    """The arrays after the run, and the PTX, which ptxas has accepted."""
    execute = {"args": [array.tolist() for array in arrays], "device": device, **options}
    response = lower(ir, pipeline, emit=["device_code"], execute=execute)
    ptx = response.device_code[0].text
    if not options:
        assemble(ptx)
    return [np.array(array) for array in response.execution.args], ptx


def error_of(ir, arrays, **options):
    response = respond(ir, execute={"args": [array.tolist() for array in arrays], **options})
    assert response.status not in ("ok", "internal_error"), response.diagnostics
    return next(found for found in response.diagnostics if found.severity == "error")
