"""Has a request answered, in this process or by a server. Each way imports only what it needs, to start quickly."""

import os
from contextlib import closing

from pydantic import ValidationError

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.settings import Settings
from lowerdeck.workers import resources
from lowerdeck.workers.intake import Refusal, check_request, field_errors, invalid_fields
from lowerdeck_api import CompileRequest, CompileResponse, Problem

CONNECT_TIMEOUT_S = 10


def build_request(**fields: object) -> CompileRequest:
    try:
        return CompileRequest.model_validate(fields)
    except ValidationError as error:
        fail(MISUSE, str(invalid_fields(field_errors(error))))


def submit(request: CompileRequest, url: str | None, settings: Settings) -> CompileResponse:
    try:
        return _post(request, url) if url else _run_here(request, settings)
    except Refusal as refusal:
        fail(INPUT_FAILED if refusal.problem.status == 413 else MISUSE, str(refusal))


def _run_here(request: CompileRequest, settings: Settings) -> CompileResponse:
    limits = settings.limits
    os.environ.update(resources.SINGLE_THREADED)
    resources.postpone_garbage_collection()
    from lowerdeck.workers.engine import Engine

    resources.limit_memory(limits.memory_bytes)
    with closing(Engine(limits, unsafe_no_sandbox=settings.unsafe_no_sandbox)) as engine:
        if request.execute is not None:
            engine.prepare_next()
            check_request(request, limits, engine.sandbox_info, engine.devices)
        return engine.run(request)


def _post(request: CompileRequest, url: str) -> CompileResponse:
    import httpx

    try:
        # No read timeout: the server bounds each job, and only it knows its limits and its queue.
        reply = httpx.post(
            f"{url.rstrip('/')}/v1/compile",
            content=request.model_dump_json(exclude_defaults=True),
            headers={"Content-Type": "application/json"},
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_S),
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fail(MISUSE, f"cannot reach {url}: {error}")
    try:
        if reply.status_code == 200:
            return CompileResponse.model_validate_json(reply.content)
        raise Refusal(reply.status_code, Problem.model_validate_json(reply.content).detail)
    except ValidationError:
        fail(MISUSE, f"{url} answered HTTP {reply.status_code}, but not as a Lowerdeck server does")
