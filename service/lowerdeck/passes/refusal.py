"""How a transform says that it does not apply. A pass makes a remark of that, and a schedule a failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context


class Refusal(Exception):
    """Raised before the IR is changed. The reason completes "this was not unrolled: ..."."""

    def __init__(self, reason: str, notes: Sequence[Note] = ()) -> None:
        super().__init__(reason)
        self.reason, self.notes = reason, notes


class Unwise(Refusal):
    """The transform applies, but could change a result or cost too much. A schedule warns of that and goes on."""


@contextmanager
def remarking(context: Context, done: str, op: Operation) -> Iterator[None]:
    """Remarks on what became of `op` in the block. `done` is a past participle, and the remark's code."""
    try:
        yield
    except Refusal as refusal:
        context.remark(f"not_{done}", f"'{op.name}' was not {done}: {refusal.reason}", op.loc, refusal.notes)
    else:
        context.remark(done, f"'{op.name}' was {done}", op.loc)
