"""What LLVM's loop vectoriser says of each loop. llvmlite has no API for remarks, so they are read from stderr."""

from __future__ import annotations

import re
from collections import defaultdict

from lowerdeck.ir.diagnostics import Diagnostic
from lowerdeck.ir.location import Location

OPTIONS = tuple(f"--pass-remarks{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis"))

_REMARK = re.compile(r"^remark: (?:input\.mlir|<unknown>):(\d+):(\d+): (.*)", re.MULTILINE)
_VECTORIZED = re.compile(r"vectorized (?:outer )?loop \(vectorization width: ([^,]+), interleaved count: (\d+)\)")
_NOT_VECTORIZED = "loop not vectorized"
_NOT_BENEFICIAL = "the cost-model indicates that vectorization is not beneficial"
# LLVM's words, where they speak of C or of its own internals.
_REASONS = {
    "cannot prove it is safe to reorder floating-point": "it would reorder floating-point operations, "
    "which needs fastmath<reassoc>",
    "unsafe dependent memory operations": "an iteration depends on memory that an earlier one accesses",
    "value that could not be identified as reduction": "it carries a value that is not a reduction",
    "cannot identify array bounds": "the range of addresses that it accesses is not known",
    "could not determine number of loop iterations": "its trip count is not known when it starts",
    "call instruction cannot be vectorized": "it calls a function that has no vector form",
    "library call cannot be vectorized": "it calls a function that has no vector form",
    "instruction return type cannot be vectorized": "it has a value that is already a vector, or cannot be in one",
    _NOT_BENEFICIAL: "LLVM's cost model expects no gain",
}


def read_remarks(log: str) -> list[Diagnostic]:
    """LLVM gives the reasons first, each at the op to blame, and then its verdict, at the loop."""
    verdicts: dict[tuple[str, int, int, str], list[str]] = defaultdict(list)
    reasons: list[str] = []
    for found in _REMARK.finditer(log):
        line, column, text = int(found[1]), max(int(found[2]), 1), found[3]
        if text.startswith(f"{_NOT_VECTORIZED}: "):
            reasons.append(_reworded(text.partition(": ")[2]))
            continue
        if done := _VECTORIZED.match(text):
            interleaved = f", interleaved {done[2]} times" * (done[2] != "1")
            verdicts["vectorized", line, column, f"LLVM vectorised this loop with width {done[1]}{interleaved}"] = []
        elif text.startswith((_NOT_VECTORIZED, _NOT_BENEFICIAL)):
            reasons += [_reworded(text)] * text.startswith(_NOT_BENEFICIAL)
            verdicts["not_vectorized", line, column, "LLVM did not vectorise this loop"] += reasons
        reasons = []
    return [
        Diagnostic(kind, _explained(message, why), Location.at(line, column), severity="remark")
        for (kind, line, column, message), why in verdicts.items()
        if line
    ]


def _explained(message: str, reasons: list[str]) -> str:
    return f"{message}: {'; '.join(dict.fromkeys(reasons))}" if reasons else message


def _reworded(reason: str) -> str:
    return next((ours for theirs, ours in _REASONS.items() if reason.startswith(theirs)), reason.split(". ")[0][:200])
