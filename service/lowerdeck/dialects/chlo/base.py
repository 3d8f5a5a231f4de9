"""What the CHLO ops share."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.ir.diagnostics import CompileError


class ChloOp(HloOp):
    """CHLO has no specification that numbers its constraints, so its verifiers pass "" for one."""

    def broken(self, constraint: str, message: str) -> CompileError:
        return self.error(message)
