"""Parses and validates a request body, or raises the Refusal that the client gets."""

import codecs
from collections.abc import Collection
from http import HTTPStatus
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lowerdeck_api import BlobArray, CompileRequest, ExecuteOptions, FieldError, Limits, Problem, SandboxInfo
from lowerdeck_api.errors import NO_BLOB, NO_DEVICE

MAX_ERRORS = 10
MAX_NAME_LENGTH = 60
# Pydantic names each alternative of a union in an error's path. These are the ones under `pipeline`.
UNION_MEMBERS = ("str", "int", "float", "bool", "list[", "PassSpec")
NO_CUDA_WORKER = 'no CUDA worker is up; the device "cpu" runs programs without a GPU'
_BYTECODE_MAGIC = b"ML\xefR"
_Body = TypeVar("_Body", bound=BaseModel)


class Refusal(Exception):
    """A request that gets problem details instead of a job."""

    def __init__(
        self, status: int, detail: str, errors: list[FieldError] | None = None, retry_after_s: int = 5
    ) -> None:
        super().__init__(detail)
        self.retry_after_s = retry_after_s
        self.problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors or [])

    @staticmethod
    def of(problem: Problem) -> "Refusal":
        """Rebuilds a refusal that another process made."""
        refusal = Unavailable(problem.detail) if problem.status == 503 else Refusal(problem.status, problem.detail)
        refusal.problem = problem
        return refusal


class Unavailable(Refusal):
    """A transient failure of the service, not of the request. An accepted job waits and retries."""

    def __init__(self, detail: str, retry_after_s: int = 5) -> None:
        super().__init__(503, detail, retry_after_s=retry_after_s)


class NoDevice(Unavailable):
    """No worker offers the device, and none is expected back. Its problem type tells clients not to retry."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.problem.type = NO_DEVICE


class NoBlob(Refusal):
    """The same whether or not another caller has the blob."""

    def __init__(self, id: str) -> None:
        causes = "it was never stored, was deleted, has expired, or is another key's"
        super().__init__(404, f"no blob has the id {id[:64]!a}: {causes}; store it with POST /v1/blobs")
        self.problem.type = NO_BLOB


def blobs_named(request: CompileRequest) -> list[str]:
    """The id of each blob that the request needs, once."""
    args = request.execute.args if request.execute else []
    ids = [request.ir_blob, *(each.blob for each in args if isinstance(each, BlobArray))]
    return list(dict.fromkeys(filter(None, ids)))


def may_be_cached(request: CompileRequest) -> bool:
    return request.cache and request.execute is None


def parse_request(body: bytes) -> CompileRequest:
    return parse_body(CompileRequest, body)


def parse_body(kind: type[_Body], body: bytes) -> _Body:
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        if _BYTECODE_MAGIC in body[:64]:  # alone, or pasted into the JSON
            message = "this is MLIR bytecode, and only text is read; mlir-opt prints it as text"
            raise invalid_fields([FieldError(path="ir", message=message)]) from None
        raise invalid_fields(field_errors(error)) from None


def check_request(request: CompileRequest, limits: Limits, sandbox: SandboxInfo, devices: Collection[str]) -> None:
    """Refuse a well-formed request that asks for a run which this machine does not offer."""
    if request.execute is not None:
        check_run(request.execute, limits, sandbox, devices, "execute.")


def check_run(
    execute: ExecuteOptions, limits: Limits, sandbox: SandboxInfo, devices: Collection[str], prefix: str = ""
) -> None:
    """`prefix` is the path of the options in their body."""
    if execute.timeout_s is not None and execute.timeout_s > limits.max_run_s:
        message = f"{execute.timeout_s:g} s is above the limit of {limits.max_run_s:g} s (LOWERDECK_MAX_RUN_S)"
        raise invalid_fields([FieldError(path=f"{prefix}timeout_s", message=message)])
    if execute.device == "cuda" and "cuda" not in devices:
        raise NoDevice(NO_CUDA_WORKER)
    if sandbox.state == "unavailable":
        raise NoDevice(
            f"programs cannot be confined on this machine, so none is run: {sandbox.problem}. "
            "To run trusted programs anyway, start lowerdeck with --unsafe-no-sandbox",
        )


def invalid_fields(errors: list[FieldError]) -> Refusal:
    return Refusal(422, "; ".join(f"{error.path or 'body'}: {error.message}" for error in errors), errors)


def field_errors(error: ValidationError) -> list[FieldError]:
    """The first few faults, one to a path, quoting no value: a value may be megabytes long."""
    messages: dict[str, str] = {}
    for fault in error.errors(include_url=False, include_input=False, include_context=False)[: 4 * MAX_ERRORS]:
        messages.setdefault(_path(fault), _message(fault))
    # When a union fails, the alternative that got furthest into the value is the one that the user meant.
    deepest = [path for path in messages if not any(other.startswith((f"{path}.", f"{path}[")) for other in messages)]
    return [FieldError(path=path, message=messages[path]) for path in deepest[:MAX_ERRORS]]


def _path(fault: ErrorDetails) -> str:
    steps = fault["loc"]
    path = ""
    for depth, step in enumerate(steps):
        is_users_key = steps[depth - 1] == "options" or (fault["type"] == "extra_forbidden" and depth == len(steps) - 1)
        if isinstance(step, int):
            path += f"[{step}]"
        elif is_users_key or steps[0] != "pipeline" or not step.startswith(UNION_MEMBERS):
            path += f".{step[:MAX_NAME_LENGTH]}"
    return path.removeprefix(".")


def _message(fault: ErrorDetails) -> str:
    if fault["type"] == "extra_forbidden":
        return "Unknown field"
    if fault["type"] == "json_invalid":
        return f'{fault["msg"]}. The body is a JSON object in UTF-8, with the MLIR text as its "ir" string'
    return fault["msg"].removeprefix("Value error, ")
