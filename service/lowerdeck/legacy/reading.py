"""Text to a verified module: as MLIR 22 and, only where that fails, as older MLIR."""

from __future__ import annotations

import re

from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.verifier import verify
from lowerdeck.legacy.findings import Findings
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.repair import repair
from lowerdeck.legacy.runtime import rename_runtime_functions
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import parse_module
from lowerdeck.syntax.printer import PrintOptions, print_module

# Where unknown dialects are allowed, these would pass for some.
_RETIRED_DIALECT = re.compile(r'"(?:(?:std|loop|spv)\.[\w.]+|func|module)"\s*\(|[!#]spv\.')


class Reading:
    """`stage` is "parse" or "verify": where the reading is, or where it failed."""

    def __init__(self, source: Source, options: ParseOptions, warnings: list[Diagnostic]) -> None:
        self.source = source
        self.options = options
        self.findings = Findings(warnings)
        self.stage = "parse"

    def strictly(self) -> Operation:
        return self._verified(parse_module(self.source, self.options))

    def leniently(self, *, needs_runtime: bool) -> Operation:
        """`needs_runtime`: the module is for today's runtime library, not for one that the user will link."""
        if self.options.allow_unregistered and _RETIRED_DIALECT.search(self.source.text):
            module = self._as_old()
        else:
            module = self._as_either()
        if needs_runtime or self.findings:
            rename_runtime_functions(module, self.findings)
        return module

    def _as_either(self) -> Operation:
        try:
            return self.strictly()
        except LimitExceeded:
            raise
        except CompileError as error:
            modern_error, modern_stage = error.with_traceback(None), self.stage
        try:
            return self._as_old()
        except CompileError:
            if self.findings:
                raise
        self.stage = modern_stage
        raise modern_error

    def _as_old(self) -> Operation:
        self.stage = "parse"
        parser = LegacyParser(self.source, self.options, self.findings)
        module = parser.module()
        repair(module, parser)
        return self._verified(module)

    def _verified(self, module: Operation) -> Operation:
        self.stage = "verify"
        verify(module)
        return module


def print_upgraded(module: Operation) -> str:
    """A module that has just been read, with the names and locations that it was written with."""
    return print_module(module, PrintOptions(debug_info=True, written_names=True))
