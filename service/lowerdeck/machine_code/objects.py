"""The worker's half of making an object file: a child compiles it without its weights, which are put in here."""

from __future__ import annotations

import hashlib

from pydantic import BaseModel, NonNegativeInt

from lowerdeck.codegen.listing import Listing
from lowerdeck.machine_code.interface import CInterface
from lowerdeck.passes.base import Context
from lowerdeck.runtime import Sandbox
from lowerdeck_api import Target

_HELPERS_SHOWN = 5


class _Layout(BaseModel):
    """See `HollowObject`."""

    gaps: list[tuple[NonNegativeInt, NonNegativeInt]]
    missing: list[str]


def build_object(
    listing: Listing, interface: CInterface, target: Target, sandbox: Sandbox, timeout_s: float, context: Context
) -> bytes:
    text, weights = "\n".join([*listing.lines, interface.wrappers]), list(listing.data.values())
    request = {
        "output": "object",
        "exports": interface.symbols,
        "weights": [(each.name, each.is_constant, each.alignment, len(each.contents)) for each in weights],
        "index_width": interface.index_width,
        "seed": hashlib.sha256(text.encode()).hexdigest(),  # A module cannot hold its own digest.
    }
    (code, described), _ = sandbox.ask_llvm(text, target, request, timeout_s)
    layout = _Layout.model_validate_json(described)
    if layout.missing:
        listed = ", ".join(layout.missing[:_HELPERS_SHOWN]) + ", ..." * (len(layout.missing) > _HELPERS_SHOWN)
        message = f"the object needs the C compiler's run-time library for arithmetic that the target lacks: {listed}"
        context.warn("unresolved_symbol", message, hint="link with gcc or clang, which add libgcc or compiler-rt")
    pieces: list[bytes | memoryview] = []
    start = 0
    for offset, number in layout.gaps:
        pieces += [memoryview(code)[start:offset], weights[number].contents]
        start = offset
    return b"".join([*pieces, memoryview(code)[start:]])
