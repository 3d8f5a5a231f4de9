"""The compiler with its sandbox, for a worker or for the command line without a server."""

import logging
from functools import cached_property
from typing import BinaryIO

from lowerdeck import job, manifest, programs
from lowerdeck.codegen import targets
from lowerdeck.runtime import Sandbox, sandbox_problem
from lowerdeck.runtime.processes import may_have_driver
from lowerdeck.workers.protocol import Catalog
from lowerdeck_api import CompileRequest, CompileResponse, ExecuteOptions, Limits, SandboxInfo

MLIR_VERSION = "22"
_LOG = logging.getLogger(__name__)


class Engine:
    def __init__(self, limits: Limits, *, unsafe_no_sandbox: bool) -> None:
        self._limits = limits
        self._unsafe_no_sandbox = unsafe_no_sandbox
        self._sandbox = Sandbox(limits, unsafe_no_sandbox=unsafe_no_sandbox)
        self.images = programs.Images()

    @cached_property
    def sandbox_info(self) -> SandboxInfo:
        problem = sandbox_problem()
        if self._unsafe_no_sandbox:
            return SandboxInfo(state="unsafe", problem=problem)
        return SandboxInfo(state="unavailable" if problem else "seccomp", problem=problem)

    @cached_property
    def devices(self) -> list[str]:
        if self.sandbox_info.state == "unavailable":
            return []
        problem = self._sandbox.cuda_problem()
        if problem and may_have_driver():
            _LOG.warning("%s", problem)
        return ["cpu"] if problem else ["cpu", "cuda"]

    def warm_up(self) -> Catalog:
        """Do the first job's one-time work in advance, and return the engine's catalog."""
        self._sandbox.start()
        job.warm_up()
        return Catalog(
            mlir_version=MLIR_VERSION,
            llvm_version=targets.LLVM_VERSION,
            targets=list(targets.TRIPLES),
            sandbox=self.sandbox_info,
            devices=self.devices,
            passes=manifest.describe_passes(),
            dialects=manifest.describe_dialects(),
        )

    def run(self, request: CompileRequest, file: BinaryIO | None = None) -> CompileResponse:
        """`file` holds the text, in place of `request.ir`."""
        return job.run_job(request, self._limits, self._sandbox, file=file)

    def load(
        self, request: CompileRequest, file: BinaryIO | None, *, requires_entry: bool
    ) -> tuple[CompileResponse, int | None]:
        """See `programs.load`."""
        return programs.load(request, self._limits, self._sandbox, file, requires_entry=requires_entry)

    def expect_call(self, image: programs.Image) -> None:
        self._sandbox.expect_call(image)

    def call(self, image: programs.Image, options: ExecuteOptions) -> CompileResponse:
        return programs.run(image, options, self._limits, self._sandbox)

    def prepare_next(self) -> None:
        """Prepare the next sandboxed child in the background."""
        self._sandbox.refill()

    def close(self) -> None:
        self._sandbox.close()
