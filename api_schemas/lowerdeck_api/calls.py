"""Each operation as the requests that it makes and how it reads their answers. Nothing here does I/O."""

import functools
import re
import time
import uuid
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter, ValidationError

from lowerdeck_api.bodies import Body, Source, batch_body, fields_of, request_body
from lowerdeck_api.errors import JobCancelledError, TransportError, UsageError, WaitTimeoutError
from lowerdeck_api.models import CompileRequest, DialectInfo, ExecuteOptions, Info, Job, PassInfo, Snippet
from lowerdeck_api.results import HAS_NUMPY, JobResult, Result
from lowerdeck_api.values import LENIENT

T = TypeVar("T")

_POLL_S = 20.0  # under the idle timeout of common proxies
_REQUEST_FIELDS = CompileRequest.model_fields.keys() - {"execute"}


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    body: Body | None = None
    wait_s: float = 0
    """How long the server is asked to hold its answer."""
    idempotency_key: str | None = None


Operation: TypeAlias = Generator[Call, bytearray, T]
"""Yields each call, is sent the body of its answer, and returns the outcome."""


class _Batch(BaseModel):
    responses: list[Result]


def compile(source: Source, options: Mapping[str, Any]) -> Operation[Result]:
    return _read(Result, (yield Call("POST", "/v1/compile", request_body(fields_of(source, options)))))


def run(ir: str, options: Mapping[str, Any]) -> Operation[Result]:
    fields = {name: value for name, value in options.items() if name in _REQUEST_FIELDS}
    execute = {name: value for name, value in options.items() if name not in _REQUEST_FIELDS}
    emit = fields.get("emit", [])
    # Vectors and complex numbers come back as lists, so only the signature says what they are.
    decodes = execute.get("arrays") != "lists" and isinstance(emit, list | tuple)
    needs_types = (HAS_NUMPY and "vector" in str(ir)) or "complex" in str(ir)
    fields["emit"] = [*emit, "signatures"] if decodes and needs_types else emit
    result = (yield from compile(ir, {**fields, "execute": execute})).raise_for_status()
    return result._with_types_of(execute.get("entry", ExecuteOptions().entry)) if decodes else result


def batch(sources: Iterable[Source], options: Mapping[str, Any]) -> Operation[list[Result]]:
    if isinstance(sources, str | Mapping | CompileRequest):
        raise UsageError("batch takes a list of requests; for one, use compile")
    bodies = []
    for index, source in enumerate(sources):
        try:
            bodies.append(request_body({**options, **fields_of(source, {})}))
        except UsageError as error:
            raise UsageError(f"request {index}: {error}") from None
    return _read(_Batch, (yield Call("POST", "/v1/batch", batch_body(bodies)))).responses if bodies else []


def submit(source: Source, options: Mapping[str, Any], key: str | None) -> Operation[JobResult]:
    if key is None:
        key = str(uuid.uuid4())
    elif not (isinstance(key, str) and re.fullmatch(r"[!-~]{1,255}", key)):
        raise UsageError("idempotency_key is 1 to 255 printable ASCII characters, with no spaces")
    body = request_body(fields_of(source, options))
    return _read(JobResult, (yield Call("POST", "/v1/jobs", body, idempotency_key=key)))


def job(which: Job | str, wait_s: float) -> Operation[JobResult]:
    return _read(JobResult, (yield Call("GET", f"{_job_path(which)}?wait={wait_s:.3f}", wait_s=wait_s)))


def wait(which: Job | str, timeout_s: float | None) -> Operation[Result]:
    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    while True:
        latest = yield from job(which, min(_POLL_S, max(deadline - time.monotonic(), 0)))
        if latest.state == "cancelled":
            raise JobCancelledError(f"the job {latest.id} was cancelled")
        if latest.response is not None:
            return latest.response
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"the job {latest.id} is still {latest.state} after {timeout_s:g} s")


def cancel(which: Job | str) -> Operation[JobResult]:
    return _read(JobResult, (yield Call("DELETE", _job_path(which))))


def save_snippet(source: Source, options: Mapping[str, Any]) -> Operation[str]:
    return _read(Snippet, (yield Call("POST", "/v1/snippets", request_body(fields_of(source, options))))).id


def snippet(id: str) -> Operation[CompileRequest]:
    return _read(CompileRequest, (yield Call("GET", f"/v1/snippets/{_segment(id)}")))


def passes() -> Operation[list[PassInfo]]:
    return _read(list[PassInfo], (yield Call("GET", "/v1/passes")))


def dialects() -> Operation[list[DialectInfo]]:
    return _read(list[DialectInfo], (yield Call("GET", "/v1/dialects")))


def info() -> Operation[Info]:
    return _read(Info, (yield Call("GET", "/v1/info")))


def _job_path(which: Job | str) -> str:
    return f"/v1/jobs/{_segment(which.id if isinstance(which, Job) else which)}"


def _segment(id: str) -> str:
    """Whatever an id holds, it cannot lead to another route."""
    if not id:
        raise UsageError("the id is empty")
    return quote(id, safe="").replace(".", "%2E")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _read(kind: type[T], answer: bytearray) -> T:
    try:
        value: T = _adapter(kind).validate_json(answer, extra="ignore", context=LENIENT)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        where = ".".join(map(str, fault["loc"])) or "body"
        raise TransportError(f"the answer is not that of a Lowerdeck server ({where}: {fault['msg']})") from None
    return value
