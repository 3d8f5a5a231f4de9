"""Finds the function that LLVM crashed on, by compiling halves of the module. LLVM itself does not say."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.codegen.listing import Listing
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.location import Location

_FUNCTION = re.compile(
    r"^define (?:(?:internal|private|linkonce|linkonce_odr|weak|weak_odr|available_externally) )?"
    r'(?P<head>(?:[^"@\n]|"[^"]*")*(?P<symbol>@"[^"]*"|@[-\w$.]+).*)\{\n'
    r"(?P<body>(?:(?!\}$).*\n)*)\}$",
    re.MULTILINE,
)


class CodegenCrash(CompileError):
    """LLVM aborted or crashed. `symbol` is the LLVM name of the function at fault, if known."""

    def __init__(self, reason: str, symbol: str | None = None, loc: Location | None = None) -> None:
        subject = "" if symbol is None else f" for {symbol[:200]}"
        hint = "another target.opt_level or target.cpu may avoid it"
        super().__init__("codegen_failed", f"LLVM could not generate code{subject}: {reason}", loc, hint=hint)
        self.reason, self.symbol = reason, symbol


@contextmanager
def locating_crashes(listing: Listing) -> Iterator[None]:
    """Adds the faulting function's location to a crash in text that is compiled without a line table."""
    try:
        yield
    except CodegenCrash as crash:
        raise CodegenCrash(crash.reason, crash.symbol, listing.location_of(crash.symbol)) from None


def blame(crash: CodegenCrash, modules: Sequence[str], crashes: Callable[[str], bool]) -> CodegenCrash:
    """Returns the crash with its function, and its line if there is a line table. `crashes` test-compiles a module."""
    for llvm_ir in modules:
        heads = {found["symbol"]: found["head"] for found in _FUNCTION.finditer(llvm_ir)}
        if symbol := _bisect(llvm_ir, list(heads), crashes):
            scope = re.search(r"!dbg (!\d+) $", heads[symbol])
            line = scope and re.search(rf"^{scope[1]} = .*? line: (\d+)", llvm_ir, re.MULTILINE)
            return CodegenCrash(crash.reason, symbol, Location.at(int(line[1]), 1) if line else None)
    return crash


def _bisect(llvm_ir: str, suspects: list[str], crashes: Callable[[str], bool]) -> str | None:
    """A function that makes LLVM crash on its own."""
    if crashes(_keeping(llvm_ir, set())):
        return None  # The cause lies outside the functions.
    is_confirmed = False
    while len(suspects) > 1:
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        is_confirmed = crashes(_keeping(llvm_ir, set(first)))
        suspects = first if is_confirmed else second
    return suspects[0] if suspects and (is_confirmed or crashes(_keeping(llvm_ir, set(suspects)))) else None


def _keeping(llvm_ir: str, symbols: set[str]) -> str:
    """The module with only these functions intact.

    The others cannot be dropped, so they become weak stubs that trap, of which LLVM can assume nothing.
    """

    def rewrite(found: re.Match[str]) -> str:
        if found["symbol"] in symbols:
            return f"define {found['head']}{{\n{found['body']}}}"
        return f"define weak {found['head']}{{\n  unreachable\n}}"

    return _FUNCTION.sub(rewrite, llvm_ir)
