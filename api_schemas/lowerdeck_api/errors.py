"""Every error that the SDK raises, under one root."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowerdeck_api.models import Diagnostic, Problem

if TYPE_CHECKING:
    from lowerdeck_api.results import Result

NO_DEVICE = "urn:lowerdeck:no-device"
"""The `Problem.type` of a 503 that a retry would not mend: no worker offers the device."""
NO_BLOB = "urn:lowerdeck:no-blob"
"""The `Problem.type` of a 404 for a blob that the caller does not have."""


class LowerdeckError(Exception):
    """The root of the tree."""


class UsageError(LowerdeckError, ValueError):
    """A value cannot be sent as it is. Nothing was sent."""


class AliasingWarning(UserWarning):
    """Two arguments share memory in the caller, but the program gets a separate buffer for each."""


class JobError(LowerdeckError):
    """The server took the job, and it did not end with `ok`. `result` has what was produced before the failure."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.result.diagnostics

    def __str__(self) -> str:
        return "\n".join(each.rendered or each.message for each in self.diagnostics) or self.result.status.value


class CompileError(JobError):
    """The input, the pipeline, the entry or its arguments are at fault."""


class RunError(JobError):
    """The program faulted."""


class LimitError(JobError):
    """The job passed a limit on time, memory, nesting or size."""


class JobCancelledError(LowerdeckError):
    """The job that was waited for was cancelled."""


class ApiError(LowerdeckError):
    """The server refused the request."""

    def __init__(self, problem: Problem, retry_after: float | None = None) -> None:
        super().__init__(problem, retry_after)
        self.problem = problem
        self.status = problem.status
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.problem.detail} (HTTP {self.status})"


class AuthenticationError(ApiError):
    """401: the key is missing or wrong."""

    def __str__(self) -> str:
        return f"{super().__str__()}; the client reads its key from LOWERDECK_API_KEY"


class NotFoundError(ApiError):
    """404: there is no such job, snippet, blob or program."""


class InvalidRequestError(ApiError):
    """413 or 422. `problem.errors` has the path of each field at fault."""


class UnavailableError(ApiError):
    """429 or 503, after the retries. A missing device is not retried."""


class TransportError(LowerdeckError):
    """No answer from a Lowerdeck server came back."""


class WaitTimeoutError(TransportError, TimeoutError):
    """The client stopped waiting."""
