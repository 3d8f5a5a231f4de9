"""Helpers shared by the tests. Jobs run in this process, with the verifier after every pass."""

import atexit
import functools
import os
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from lowerdeck.ir.verifier import verify
from lowerdeck.job import run_job
from lowerdeck.runtime import Sandbox
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module
from lowerdeck_api import CompileRequest, Limits
from lowerdeck_api.arrays import from_encoded, to_bytes

EXPLICIT = (
    "expand-realloc,memref-expand,expand-strided-metadata,lower-affine,convert-scf-to-cf,arith-expand,"
    "convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,finalize-memref-to-llvm,convert-func-to-llvm,"
    "convert-arith-to-llvm,convert-index-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,reconcile-unrealized-casts"
)


def needs(*programs):
    """Skip a test, with the reason, unless these system programs are installed."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def seeds(*default):
    """The seeds of a random test: `range(*default)`, unless the variable SEEDS is a count or FIRST:END."""
    chosen = os.environ.get("SEEDS")
    return range(*(map(int, chosen.split(":")) if chosen else default))


@functools.cache
def _sandbox():
    sandbox = Sandbox(Limits(threads=3))  # more than one on any machine, and an uneven split
    atexit.register(sandbox.close)
    return sandbox


def parsed(ir):
    """The verified module, for tests that call an analysis or a driver."""
    module = parse_module(Source(ir), ParseOptions())
    verify(module)
    return module


def values_by_name(module):
    blocks = [block for op in module.walk() for region in op.regions for block in region.blocks]
    values = [value for block in blocks for value in (*block.args, *(r for op in block.ops for r in op.results))]
    return {value.name[1:]: value for value in values if value.name}


def respond(ir, *, limits=None, verify_each=True, **fields):
    """The response, whatever its status."""
    return run_job(CompileRequest(ir=ir, **fields), limits or Limits(), _sandbox(), verify_each=verify_each)


def lower(ir, pipeline="auto", **fields):
    response = respond(ir, pipeline=pipeline, **fields)
    assert response.status == "ok", "\n".join(diagnostic.rendered for diagnostic in response.diagnostics)
    return response


def transform(ir, pipeline, **fields):
    return lower(ir, pipeline, emit=["mlir"], **fields).mlir


def run(ir, *args, entry="main", pipeline="auto", opt_level=2, cpu=None):
    target = {"opt_level": opt_level, "cpu": cpu}
    return lower(ir, pipeline, execute={"entry": entry, "args": list(args)}, target=target).execution


def wrapped(number, width=32):
    """The signed integer of that width with the same low bits."""
    return (number + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def encoded(array, dtype=None):
    """A NumPy array as an argument. With `dtype`, its bytes go as they are, as elements of that MLIR type."""
    shape, dtype, data = to_bytes(array) if dtype is None else (array.shape, dtype, array.tobytes())
    return {"shape": list(shape), "dtype": dtype, "base64": b64encode(data).decode()}


def run_arrays(ir, *arrays, pipeline="auto", **target):
    """The results of @main, with NumPy arrays in and out."""
    execution = lower(
        ir, pipeline, emit=[], execute={"args": list(map(encoded, arrays)), "arrays": "base64"}, target=target
    ).execution
    return list(map(from_encoded, execution.results))


def fails(ir, pipeline="auto", **fields):
    """The first error of a job that the input makes fail."""
    response = respond(ir, pipeline=pipeline, **fields)
    assert response.status not in ("ok", "internal_error"), (response.status, response.diagnostics)
    return next(diagnostic for diagnostic in response.diagnostics if diagnostic.severity == "error")


def upstream(program, *flags, text):
    """The output of one of upstream's tools. The test is skipped if that is not installed."""
    if not shutil.which(program):
        pytest.skip(f"not installed: {program}")
    done = subprocess.run([program, *flags], input=text, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, f"{program}: {done.stderr[:2000]}"
    return done.stdout


def upstream_run(ir, pipeline=EXPLICIT):
    """What @main prints when upstream lowers and runs it."""
    lowered = upstream("mlir-opt-22", *(f"--{name}" for name in pipeline.split(",") if name), text=ir)
    libraries = Path(shutil.which("mlir-opt-22")).resolve().parent.parent / "lib"
    utilities = [next(libraries.glob(f"libmlir_{name}.so*")) for name in ("runner_utils", "c_runner_utils")]
    flags = ["-e", "main", "--entry-point-result=void", f"--shared-libs={','.join(map(str, utilities))}"]
    return upstream("mlir-runner-22", *flags, text=lowered)


def assert_round_trips(ir):
    """Both of our printed forms are the same module again, to us and to upstream."""
    custom, generic = transform(ir, ""), transform(ir, "--mlir-print-op-generic")
    assert transform(custom, "") == custom
    assert transform(generic, "") == custom
    flags = ("--mlir-print-op-generic", "--mlir-print-local-scope", "--split-input-file")
    parts = upstream("mlir-opt-22", *flags, text="\n// -----\n".join([ir, custom, generic])).split("// -----")
    original, from_custom, from_generic = (part.strip() for part in parts)
    assert from_custom == original
    assert from_generic == original
