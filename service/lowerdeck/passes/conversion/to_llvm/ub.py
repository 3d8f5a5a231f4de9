"""ub to llvm."""

from __future__ import annotations

from lowerdeck.dialects import llvm, ub
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


class ConvertUBToLLVM(ConversionPass, name="convert-ub-to-llvm"):
    """Lowers ub.poison and ub.unreachable."""

    patterns = PATTERNS


@PATTERNS.on(ub.PoisonOp)
def _poison(op: ub.PoisonOp, cv: Converter) -> Replacement:
    return cv.poison(cv.types.convert(op.result.type))


@PATTERNS.on(ub.UnreachableOp)
def _unreachable(op: ub.UnreachableOp, cv: Converter) -> Replacement:
    cv.insert(llvm.UnreachableOp(cv.loc))
    return ()
