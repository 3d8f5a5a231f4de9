"""Runs an entry of an image."""

from __future__ import annotations

from lowerdeck.ir.diagnostics import Diagnostic
from lowerdeck.job import no_such_entry, respond
from lowerdeck.programs.images import Image
from lowerdeck.reporting import report
from lowerdeck.runtime import Sandbox
from lowerdeck_api import CompileResponse, ExecuteOptions, Limits, Status


def run(image: Image, options: ExecuteOptions, limits: Limits, sandbox: Sandbox) -> CompileResponse:
    """Never raises. The image can run the entry, or else the program has no such function."""
    return respond(_RunJob(image, options, sandbox), limits)


class _RunJob:
    def __init__(self, image: Image, options: ExecuteOptions, sandbox: Sandbox) -> None:
        self._image, self._options, self._sandbox = image, options, sandbox
        self.response = CompileResponse(status=Status.OK)
        self.stage = "run"

    def run(self) -> None:
        manifest, name = self._image.manifest, self._options.entry
        if name not in manifest.entries:
            raise no_such_entry(name, manifest.functions)
        outcome = self._sandbox.call(self._image, manifest.entries[name].frame, self._options)
        self.response.timings_ms = {"link": round(outcome.codegen_ms, 3), "run": round(outcome.run_ms, 3)}
        self.response.status, self.response.execution = outcome.status, outcome.execution
        for diagnostic in outcome.diagnostics:
            self.report(diagnostic)

    def report(self, diagnostic: Diagnostic) -> None:
        image = self._image
        self.response.diagnostics.append(report(diagnostic, self.stage, image.context.quotes, image.manifest.filename))
