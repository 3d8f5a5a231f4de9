"""The jobs that compile and run nothing. `request["output"]` says which."""

from __future__ import annotations

import json
from collections.abc import Sequence

import llvmlite.binding as llvm

from lowerdeck.codegen import gpus, native, vectorizer_remarks
from lowerdeck.codegen.targets import Machine
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.runtime.child.object_file import Weight, build_object
from lowerdeck.runtime.protocol import Fields


def generate(request: Fields, llvm_ir: str, libraries: Sequence[bytes]) -> list[bytes]:
    """The blobs of the reply."""
    machine, output = Machine(*request["machine"]), request.get("output")
    if output == "object":
        weights = [Weight(*row) for row in request["weights"]]
        exports, index_width, seed = request["exports"], request["index_width"], bytes.fromhex(request["seed"])
        code, gaps, missing = build_object(llvm_ir, machine, exports, weights, index_width, seed)
        blobs = [code, json.dumps({"gaps": gaps, "missing": missing}).encode()]
    elif output == "remarks":  # They go to standard error, which the worker reads.
        for option in vectorizer_remarks.OPTIONS:
            llvm.set_option("lowerdeck", option)
        native.optimize(native.parse_for(machine, llvm_ir), machine)
        blobs = []
    else:
        blobs = _texts(request, llvm_ir, libraries, machine)
    if sum(map(len, blobs)) > request["reply_bytes"]:
        limit = f"{request['reply_bytes']:,} bytes (LOWERDECK_BODY_BYTES)"
        raise LimitExceeded(f"the generated code is larger than the limit of {limit}")
    return blobs


def _texts(request: Fields, llvm_ir: str, libraries: Sequence[bytes], machine: Machine) -> list[bytes]:
    module = native.parse_for(machine, llvm_ir)
    for bitcode in libraries:
        gpus.link_libdevice(module, bitcode)
    native.optimize(module, machine)
    optimized = str(module) if request["optimized"] else ""
    assembly = native.emit_assembly(module, machine) if request["assembly"] else ""
    return [optimized.encode(), assembly.encode()]
