"""Drops the locations that the user wrote."""

from __future__ import annotations

from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass


class StripDebugInfo(Pass, name="strip-debuginfo"):
    """Drops every loc(...). Diagnostics still point at the submitted text."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if op.loc.annotation is not None:
                op.loc = Location(op.loc.source, op.loc.token)
