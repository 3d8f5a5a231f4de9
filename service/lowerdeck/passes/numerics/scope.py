"""Which ops `target.math` relaxes."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import gpu
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.base import Context, Pass, option


class RelaxingPass(Pass):
    """Changes results within what "relaxed" allows. Device code is left to the device's library and compiler."""

    relaxes: ClassVar[frozenset[type[Operation]]]

    only_from_tensors: bool = option(default=False, help="Only the ops that `auto` made from ops on tensors.")

    @abstractmethod
    def relax(self, op: Operation, context: Context) -> None: ...

    def run(self, root: Operation, context: Context) -> None:
        for op in list(self._candidates(root.walk())):
            self.relax(op, context)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if context.math == "strict" or context.machine.opt_level == 0 or self.relaxes.isdisjoint(survey.classes):
            return None
        planned = dataclasses.replace(self, only_from_tensors=context.math != "relaxed")
        return planned if any(planned._candidates(survey.ops)) else None

    def _candidates(self, ops: Iterable[Operation]) -> Iterator[Operation]:
        for op in ops:
            if type(op) not in self.relaxes or (self.only_from_tensors and not has_mark(op.loc, Mark.RELAXED)):
                continue
            is_on_device = op.enclosing(gpu.ModuleOp) or op.enclosing(gpu.LaunchOp)
            if not is_on_device and not isinstance(op.results[0].type, TensorType):
                yield op
