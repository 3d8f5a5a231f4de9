"""Text to a verified module: as MLIR 22 and, only where that fails, as older MLIR."""

from __future__ import annotations

from dataclasses import replace

from lowerdeck import legacy
from lowerdeck.frontend import text_slips, type_slips
from lowerdeck.frontend.upgrading import print_upgraded
from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.verifier import verify
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module


class Reading:
    """One attempt to read a source. `stage` is "parse" or "verify": where it is, or where it failed."""

    def __init__(
        self, source: Source, options: ParseOptions, warnings: list[Diagnostic], *, legacy: bool, needs_runtime: bool
    ) -> None:
        """`needs_runtime`: the module will use today's runtime library, not one that the user links."""
        self.stage = "parse"
        self._source = source
        self._options = options
        self._warnings = warnings
        self._accepts_legacy = legacy
        self._needs_runtime = needs_runtime

    def module(self) -> Operation:
        try:
            return self._read()
        except CompileError as error:
            self._explain(error)
            raise

    def upgraded(self, module: Operation) -> str:
        """The module from this reading, printed as MLIR 22. No pass may have changed it."""
        return print_upgraded(module, self._source, self._options)

    def _explain(self, error: CompileError) -> None:
        if error.slip is None:
            error.diagnostic = text_slips.explained(error.diagnostic, self._source)
        elif hint := type_slips.hint_for(error.slip):
            error.diagnostic = replace(error.diagnostic, hint=hint)
        # A bare `return` in a region is far more often misplaced than old.
        self._warnings[:] = [each for each in self._warnings if not self._is_at_return(each)]

    def _is_at_return(self, warning: Diagnostic) -> bool:
        if warning.loc is None:
            return False
        position = warning.loc.position
        return self._source.line(position.line).startswith("return", self._source.index_in_line(position))

    def _read(self) -> Operation:
        if not self._accepts_legacy:
            return self._as_current()
        findings = legacy.Findings(self._warnings)
        # Where unknown dialects are allowed, retired dialects would parse as unregistered ones.
        is_old = self._options.allow_unregistered and legacy.names_retired_dialect(self._source)
        module = self._as_old(findings) if is_old else self._as_either(findings)
        if self._needs_runtime or findings:
            legacy.rename_runtime_functions(module, findings)
        return module

    def _as_either(self, findings: legacy.Findings) -> Operation:
        """Tries today's syntax, then the old. If both fail, today's error wins unless the text has an old spelling."""
        try:
            return self._as_current()
        except LimitExceeded:
            raise
        except CompileError as error:
            current_error, current_stage = error.with_traceback(None), self.stage
        try:
            return self._as_old(findings)
        except CompileError:
            if findings:
                raise
        self.stage = current_stage
        raise current_error

    def _as_current(self) -> Operation:
        slips: list[CompileError] = []
        module = self._verified(parse_module(self._source, replace(self._options, on_tolerated=slips.append)))
        for slip in slips:
            self._tolerate(slip)
        return module

    def _as_old(self, findings: legacy.Findings) -> Operation:
        self.stage = "parse"
        return self._verified(legacy.parse_old_module(self._source, self._options, findings))

    def _verified(self, module: Operation) -> Operation:
        self.stage = "verify"
        verify(module, self._tolerate)
        return module

    def _tolerate(self, error: CompileError) -> None:
        found = replace(error.diagnostic, code="upstream_invalid", message=f"in MLIR 22, {error.diagnostic.message}")
        if not self._accepts_legacy:
            error.diagnostic = found
            raise error
        self._warnings.append(replace(found, severity="warning"))
