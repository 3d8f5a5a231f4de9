"""Text from a file, whose constants are cut out ahead of the lexer, gives what the same text gives from a string."""

import io
import tracemalloc

import numpy as np
import pytest

from lowerdeck.job import run_job
from lowerdeck.runtime import Sandbox
from lowerdeck.syntax import source_file
from lowerdeck_api import CompileRequest, Limits
from server.harness import needs_sandbox

COUNT = 1500
HEX = np.arange(COUNT, dtype="<i4").tobytes().hex().upper()
TYPE = f"tensor<{COUNT}xi32>"
DENSE = f'arith.constant dense<"0x{HEX}"> : {TYPE}'
RESOURCE = f"arith.constant dense_resource<w> : {TYPE}"
SECTION = f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{HEX}" }} }} #-}}'


def respond(text, *, from_file=True, limits=None, **fields):
    limits, data = limits or Limits(), text if isinstance(text, bytes) else text.encode()
    request = CompileRequest(ir="" if from_file else text, **fields)
    with Sandbox(limits) as sandbox:
        response = run_job(request, limits, sandbox, file=io.BytesIO(data) if from_file else None)
    return response.model_copy(update={"timings_ms": {}})


@pytest.mark.parametrize(
    "text",
    [
        f"%a = {DENSE} %b = {RESOURCE}\n%c = {DENSE}\n{SECTION}",
        f"\ufeff// é\r\n%a = {DENSE}\r\n\t%b = {DENSE} %c = {RESOURCE} // after\r\n{SECTION}",
        f"%a = {DENSE} %b = {DENSE} %c = arith.addi %a, %missing : {TYPE} %d = {DENSE}",
        f'%a = {DENSE} %b = arith.addf %a, %a : {TYPE} loc("model.py":3:4)',
        f"%a = {DENSE}\n%b = {DENSE};",
        f'// dense<"0x{HEX}">\n"x.op"() {{text = "0x{HEX}"}} : () -> ()\n%a = {DENSE}',
        f'"x.op"() {{opaque = #x.a<dense<"0x{HEX}">>}} : () -> ()',
        f'%a = arith.constant dense<"0x{HEX[:6000]}G{HEX[6001:]}"> : {TYPE}',
        f'%a = arith.constant dense<"0x{HEX[:6000]}é{HEX[6001:]}"> : {TYPE}',
        f'%a = arith.constant dense<"0x{HEX}0"> : {TYPE}',
        f'%a = arith.constant dense<"0x{HEX}00"> : {TYPE}',
        f'%a = arith.constant dense<"0x{HEX}\n{HEX}"> : {TYPE}',
        f'%a = arith.constant dense<"0x{HEX}',
        *(f'%a = arith.constant dense<"0x{HEX[: 2 * n]}"> : tensor<{n}xi8>' for n in (512, 643, 644, 645)),
        "",
    ],
    ids=lambda text: str(len(text)),
)
@pytest.mark.parametrize("piece_bytes", [1500, 2**20])
def test_a_file_gives_what_a_string_gives(text, piece_bytes, monkeypatch):
    monkeypatch.setattr(source_file, "_PIECE_BYTES", piece_bytes)
    fields = {"pipeline": "--mlir-print-debuginfo", "emit": ["mlir", "upgraded"], "allow_unregistered_dialects": True}
    assert respond(text, **fields) == respond(text, from_file=False, **fields)


@pytest.mark.parametrize("from_file", [True, False])
def test_only_text_outside_large_constants_counts_against_the_limit(from_file):
    listed = f"arith.constant dense<{list(range(COUNT))}> : {TYPE}"
    constants = f"%a = {DENSE}\n%b = {RESOURCE}\n%c = {listed}\n{SECTION}"
    fields = {"from_file": from_file, "limits": Limits(ir_bytes=1000), "pipeline": "", "emit": []}
    assert respond(constants, **fields).status == "ok"
    for code in ("// é" * 200, f'// "0x{HEX}"', f"// {listed}", f'module attributes {{a.b = "0x{HEX}"}} {{}}'):
        assert "LOWERDECK_IR_BYTES" in respond(f"{code}\n{constants}", **fields).diagnostics[0].message


def test_a_file_far_past_the_limit_is_not_read_to_its_end():
    file = io.BytesIO(b"// padding\n" * 2**20)
    with pytest.raises(source_file.LimitExceeded):
        source_file.read_source(file, source_file.TextLimits(1000, 1000))
    assert file.tell() <= 2**21


def test_bytes_that_are_not_text_are_named():
    (found,) = respond(f"\n%a = {DENSE} // ".encode() + b"\xe9").diagnostics
    assert (found.message, found.line, found.column) == ("byte 0xe9 is not UTF-8", 2, len(DENSE) + 10)
    assert respond(b"ML\xefR\x0d\x00\xff").diagnostics[0].code == "bytecode"


@needs_sandbox
def test_a_model_runs_with_one_copy_of_its_weights():
    weights = np.random.default_rng(0).integers(-9, 9, 2**22, "<i4")
    type = f"tensor<{weights.size}xi32>"
    text = f"""
    func.func @main(%i: index) -> i32 {{
      %w = arith.constant dense_resource<w> : {type}
      %x = tensor.extract %w[%i] : {type}
      return %x : i32
    }}
    {{-# dialect_resources: {{ builtin: {{ w: "0x04000000{weights.tobytes().hex()}" }} }} #-}}""".encode()
    limits = Limits(ir_bytes=1000)
    respond("func.func @main() { return }", execute={})  # loads what is imported on first use
    tracemalloc.start()
    try:
        response = respond(text, limits=limits, emit=[], execute={"args": [weights.size - 1]})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert response.execution.results == [weights[-1]]
    assert peak < 1.5 * weights.nbytes
    small = Limits(memory_bytes=20 * weights.nbytes)
    assert "LOWERDECK_MEMORY_BYTES" in respond(text, limits=small).diagnostics[0].message
