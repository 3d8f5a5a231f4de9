"""Each operation as the requests that it makes and how it reads their answers. Nothing here does I/O."""

import os
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from lowerdeck_api import blobs
from lowerdeck_api.bodies import Body, Source, Text, batch_body, fields_of, request_body
from lowerdeck_api.errors import JobCancelledError, UsageError, WaitTimeoutError
from lowerdeck_api.models import CompileRequest, DialectInfo, ExecuteOptions, Info, Job, PassInfo, Snippet
from lowerdeck_api.results import HAS_NUMPY, JobResult, Result
from lowerdeck_api.steps import Call, Operation, read, segment
from lowerdeck_api.values import LARGE_BYTES

_POLL_S = 20.0  # under the idle timeout of common proxies
_REQUEST_FIELDS = CompileRequest.model_fields.keys() - {"execute"}


class _Batch(BaseModel):
    responses: list[Result]


def compile(source: Source, options: Mapping[str, Any], is_local: bool) -> Operation[Result]:
    return (yield from answer(fields_of(source, options), is_local))


def answer(fields: Mapping[str, Any], is_local: bool) -> Operation[Result]:
    """Post a compile body, with blobs for what is large in it or in its results."""

    def post(body: Body) -> Operation[Result]:
        call = Call("POST", "/v1/compile", body, label="compiling")
        return blobs.read_result((yield from blobs.send(call, is_local=is_local)))

    result = yield from post(body := request_body(fields))
    if _outgrew_body(result) and (body := request_body(fields, expects_large_results=True)).prefers_blobs:
        result = yield from post(body)
    yield from blobs.fetch_arrays(result, body)
    return result


def run(source: Text, options: Mapping[str, Any], is_local: bool) -> Operation[Result]:
    fields = fields_of(source, {name: value for name, value in options.items() if name in _REQUEST_FIELDS})
    execute = {name: value for name, value in options.items() if name not in _REQUEST_FIELDS}
    emit = fields.get("emit", [])
    # Vectors and complex numbers come back as lists, so only the signature says what they are.
    decodes = execute.get("arrays") != "lists" and isinstance(emit, list | tuple)
    ir = fields.get("ir")
    needs_types = not isinstance(ir, str) or len(ir) >= LARGE_BYTES or (HAS_NUMPY and "vector" in ir) or "complex" in ir
    fields["emit"] = [*emit, "signatures"] if decodes and needs_types else emit
    result = (yield from answer({**fields, "execute": execute}, is_local)).raise_for_status()
    return result._with_types_of(execute.get("entry", ExecuteOptions().entry)) if decodes else result


def batch(sources: Iterable[Source], options: Mapping[str, Any]) -> Operation[list[Result]]:
    if isinstance(sources, str | os.PathLike | Mapping | CompileRequest):
        raise UsageError("batch takes a list of requests; for one, use compile")
    bodies = []
    for index, source in enumerate(sources):
        try:
            bodies.append(request_body({**options, **fields_of(source, {})}))
        except UsageError as error:
            raise UsageError(f"request {index}: {error}") from None
    if not bodies:
        return []
    results = read(_Batch, (yield from blobs.send(Call("POST", "/v1/batch", batch_body(bodies), label="compiling"))))
    for result in results.responses:
        yield from blobs.fetch_arrays(result)
    return results.responses


def submit(source: Source, options: Mapping[str, Any], key: str | None) -> Operation[JobResult]:
    if key is None:
        key = str(uuid.uuid4())
    elif not (isinstance(key, str) and re.fullmatch(r"[!-~]{1,255}", key)):
        raise UsageError("idempotency_key is 1 to 255 printable ASCII characters, with no spaces")
    body = request_body(fields_of(source, options))
    return (yield from _job(Call("POST", "/v1/jobs", body, idempotency_key=key)))


def job(which: Job | str, wait_s: float) -> Operation[JobResult]:
    return (yield from _job(Call("GET", f"{_job_path(which)}?wait={wait_s:.3f}", wait_s=wait_s)))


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
    return (yield from _job(Call("DELETE", _job_path(which))))


def save_snippet(source: Source, options: Mapping[str, Any]) -> Operation[str]:
    return read(Snippet, (yield Call("POST", "/v1/snippets", request_body(fields_of(source, options))))).id


def snippet(id: str) -> Operation[CompileRequest]:
    return read(CompileRequest, (yield Call("GET", f"/v1/snippets/{segment(id)}")))


def passes() -> Operation[list[PassInfo]]:
    return read(list[PassInfo], (yield Call("GET", "/v1/passes")))


def dialects() -> Operation[list[DialectInfo]]:
    return read(list[DialectInfo], (yield Call("GET", "/v1/dialects")))


def info() -> Operation[Info]:
    return read(Info, (yield Call("GET", "/v1/info")))


def _outgrew_body(result: Result) -> bool:
    hints = (each.hint or "" for each in result.diagnostics if each.code == "limit_exceeded")
    return any(hint.endswith('"blobs"') for hint in hints)


def _job(call: Call) -> Operation[JobResult]:
    found = read(JobResult, (yield from blobs.send(call)))
    if found.response is not None:
        yield from blobs.fetch_arrays(found.response)
    return found


def _job_path(which: Job | str) -> str:
    return f"/v1/jobs/{segment(which.id if isinstance(which, Job) else which)}"
