"""Runs a child's single job. Each message to the worker names an event:

    ready -> generated                        for `generate`, and for `kernels`
    ready -> built                            for `build`
    ready -> started -> returned -> finished  for `execute`, and for a call of an image

A run with repeats also sends `paused` before and after them, and waits to be resumed.

`refused` may take the place of any but the first. A child that faults just ends, leaving a fault record.
"""

from __future__ import annotations

import io
import json
import os
import signal
import socket
import sys
from typing import NoReturn

from lowerdeck.codegen import native
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.runtime import protocol
from lowerdeck.runtime.child.cuda_device import CudaDevice
from lowerdeck.runtime.child.generation import generate
from lowerdeck.runtime.child.global_data import GlobalMemory, MappedImage
from lowerdeck.runtime.child.jit import Jit, Linkage
from lowerdeck.runtime.child.loader import Loader
from lowerdeck.runtime.child.rehearsal import rehearse
from lowerdeck.runtime.child.run import Run
from lowerdeck.runtime.child.utilities import ProgramFault
from lowerdeck.runtime.image_file import Section
from lowerdeck.runtime.protocol import Blob, Stop

FAILED = 70


def decline(channel: socket.socket, problem: str) -> NoReturn:
    protocol.send(channel, {"event": "ready", "problem": problem})
    os._exit(0)


def serve(
    channel: socket.socket, jit: Jit, sandbox_problem: str | None, gpu: CudaDevice | None, image: MappedImage | None
) -> NoReturn:
    """With no `gpu`, kernels run on the cpu device."""
    protocol.send(channel, {"event": "ready", "problem": sandbox_problem})
    try:
        if image is None:
            _serve_request(channel, jit, gpu)
        elif sandbox_problem is None:
            _run_image(channel, jit, gpu, image)
    except CompileError as error:
        found = error.diagnostic
        protocol.send(channel, {"event": "refused", "code": found.code, "message": found.message, "hint": found.hint})
    except (native.InvalidLLVMIR, RuntimeError, UnicodeError) as error:
        protocol.send(channel, {"event": "refused", "code": "codegen_failed", "message": f"LLVM failed: {error}"})
    except ProgramFault as fault:
        jit.support.stop(Stop.REPORTED, 0, fault.record)
    except MemoryError:
        jit.support.stop(Stop.OUT_OF_MEMORY)
    os._exit(0)


def _serve_request(channel: socket.socket, jit: Jit, gpu: CudaDevice | None) -> None:
    request, (text_size, *sizes) = protocol.receive_fields(channel, sys.maxsize)
    llvm_ir = protocol.read_exactly(channel, text_size).decode()
    if request["job"] == "generate":
        libraries = [bytes(protocol.read_exactly(channel, size)) for size in sizes]
        protocol.send(channel, {"event": "generated"}, generate(request, llvm_ir, libraries))
        return
    if request["job"] == "kernels":
        assert gpu is not None
        texts = [llvm_ir.encode(), *(bytes(protocol.read_exactly(channel, size)) for size in sizes)]
        protocol.send(channel, {"event": "generated"}, list(map(gpu.modules.compile, texts, request["opt_levels"])))
        return
    count = len(request["gpu_modules"] or ())
    gpu_modules = [protocol.read_exactly(channel, size).decode() for size in sizes[:count]]
    loader = Loader(jit, request, gpu)
    if request["job"] == "build":
        code = loader.compile(llvm_ir, gpu_modules)
        blobs: list[Blob] = [code.image, code.line_table, loader.checker.library if loader.checker else b""]
        protocol.send(channel, {"event": "built", "entries": code.linkage.entries, "linkage": code.linkage}, blobs)
        return
    arguments = count + len(request["data"])
    data = GlobalMemory(channel, request["data"], sizes[count:arguments])
    run = Run(channel, request, sizes[arguments:], loader)
    code = loader.compile(llvm_ir, gpu_modules)
    run.execute(loader.link(code.image, code.linkage, data.addresses), code.line_table)


def _run_image(channel: socket.socket, jit: Jit, gpu: CudaDevice | None, image: MappedImage) -> None:
    """Links before the call arrives, and ends if none does. None of the program runs until then."""
    recipe = json.loads(image.read(Section.RECIPE))
    loader = Loader(jit, recipe, gpu, image.read(Section.CHECKER))
    if gpu is not None:
        cubins = io.BytesIO(image.read(Section.KERNELS))
        gpu.modules.cubins = {fingerprint: cubins.read(size) for fingerprint, size in recipe["cubins"]}
    data = image.globals(recipe["data"], recipe["offsets"])
    executable = loader.link(image.read(Section.OBJECT), Linkage(*recipe["linkage"]), data)
    if not _has_call(channel):
        rehearse(loader, executable)
    signal.setitimer(signal.ITIMER_REAL, protocol.AWAIT_CALL_S)
    request, sizes = protocol.receive_fields(channel, sys.maxsize)
    signal.setitimer(signal.ITIMER_REAL, 0)
    Run(channel, request, sizes, loader).perform(executable)
    channel.recv(1)  # The worker chooses when the work of ending this process is done.


def _has_call(channel: socket.socket) -> bool:
    try:
        return bool(channel.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False
