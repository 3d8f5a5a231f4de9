"""From a device module's LLVM IR to its PTX or GCN assembly."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from lowerdeck.codegen import gpus
from lowerdeck.codegen.devices import DeviceTarget
from lowerdeck.codegen.listing import Listing
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.location import Location
from lowerdeck.runtime.crashes import locating_crashes
from lowerdeck.runtime.sandbox import Sandbox
from lowerdeck_api import CompileRequest

# How LLVM names what it could not select: an intrinsic, or a node such as `fsin` that comes from `llvm.sin`.
_UNSELECTED = re.compile(r"(?:Cannot select: (?:intrinsic %llvm\.|.*? = f?)|no libcall available for f?)([\w.]+)")
_UNKNOWN_INTRINSIC = re.compile(r"^\.extern \.func .*\b(llvm\.[\w.]+)", re.MULTILINE)


@dataclass(frozen=True)
class DeviceAssembler:
    """Implements `Context.assemble` for one request."""

    sandbox: Sandbox
    request: CompileRequest
    deadline: float
    warn: Callable[[str, str, Location, str], None]

    def __call__(self, listing: Listing, target: DeviceTarget, loc: Location) -> str:
        machine = gpus.gpu_machine(target.kind, target.chip, target.features, target.opt_level, loc)
        listing.verify()
        library = self._libdevice(listing) if target.kind == "nvvm" else None
        try:
            with locating_crashes(listing):
                seconds_left = max(self.deadline - time.monotonic(), 0.001)
                code = self.sandbox.assemble(listing.text, machine, library, seconds_left)
        except CompileError as error:
            error.diagnostic = replace(error.diagnostic, loc=error.diagnostic.loc or loc)
            if error.diagnostic.code == "codegen_failed":
                raise _unselected(error.diagnostic.message, listing, target, loc) or error from None
            raise
        if unknown := _UNKNOWN_INTRINSIC.search(code):
            raise CompileError("codegen_failed", f"LLVM has no intrinsic '{unknown[1]}'", loc)
        return code

    def _libdevice(self, listing: Listing) -> bytes | None:
        needed = next((name for name in listing.externals if name.startswith(gpus.LIBDEVICE_PREFIX)), None)
        if needed is None:
            return None
        library, execute = gpus.libdevice(), self.request.execute
        if library is None:
            message = f"'{needed}' is in NVIDIA's libdevice, which is not installed"
            hint = "install Lowerdeck with its 'cuda' extra: lowerdeck[cuda]. The cpu device runs without it"
            if "device_code" in self.request.emit or (execute is not None and execute.device == "cuda"):
                raise CompileError("no_libdevice", message, listing.externals[needed], hint=hint)
            if execute is None:
                self.warn("no_libdevice", f"{message}, so the PTX leaves it undefined", listing.externals[needed], hint)
        return library


def _unselected(complaint: str, listing: Listing, target: DeviceTarget, loc: Location) -> CompileError | None:
    if not (found := _UNSELECTED.search(complaint)):
        return None
    call = re.compile(rf"@(llvm\.{re.escape(found[1])})[.(]")
    for line, place in zip(listing.lines, listing.locations, strict=True):
        if line.startswith(" ") and (used := call.search(line)):
            hint = (
                "it may need a newer chip, or another maker's"
                if "." in found[1]
                else f"write math ops, and let convert-gpu-to-{target.kind} lower them"
            )
            message = f"{target.chip} has no instruction for {used[1]} on these types"
            return CompileError("codegen_failed", message, place or loc, hint=hint)
    return None
