"""Runs the steps of a pipeline on a module."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.passes.base import Context
from lowerdeck.passes.pipeline.parsing import ANY, Step


class Runner:
    """Runs steps on one module. Its survey is taken on demand, and again only after a step has run."""

    def __init__(self, module: Operation, context: Context) -> None:
        self.module = module
        self.context = context
        self._survey: Survey | None = None

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = Survey(self.module)
        return self._survey

    def run(self, step: Step) -> None:
        self._survey = None
        run_step(step, self.module, self.context)
        self.context.ran.append(step.action)


def run_step(step: Step, module: Operation, context: Context) -> None:
    context.symbols = SymbolTables()
    action, roots = step.action, [module]
    for name in step.path:
        roots = [op for root in roots for op in root.children() if op.name == name or (name == ANY and op.is_isolated)]
    if action.anchor is not None:
        roots = [op for root in roots for op in _anchors(root, action.anchor)]
    for root in roots:
        if root.is_symbol_table or not action.needs_symbol_table:
            action.run(root, context)


def _anchors(root: Operation, name: str) -> list[Operation]:
    """A pass with an anchor finds those ops by itself, in nested modules too."""
    if root.name == name:
        return [root]
    return [op for child in root.children() for op in _anchors(child, name)] if root.is_symbol_table else []
