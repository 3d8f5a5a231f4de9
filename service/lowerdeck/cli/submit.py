"""Has a request answered, in this process or by a server. Each way imports only what it needs, to start quickly."""

import os
from contextlib import closing

from pydantic import ValidationError

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.settings import Settings
from lowerdeck.workers import resources
from lowerdeck.workers.intake import Refusal, check_request, field_errors, invalid_fields
from lowerdeck_api import ApiError, CompileRequest, CompileResponse, LowerdeckError

RETRIES = 2


def build_request(**fields: object) -> CompileRequest:
    try:
        return CompileRequest.model_validate(fields)
    except ValidationError as error:
        fail(MISUSE, str(invalid_fields(field_errors(error))))


def submit(request: CompileRequest, url: str | None, settings: Settings) -> CompileResponse:
    try:
        return _post(request, url) if url else _run_here(request, settings)
    except (Refusal, ApiError) as refusal:
        fail(INPUT_FAILED if refusal.problem.status == 413 else MISUSE, str(refusal))
    except LowerdeckError as error:
        fail(MISUSE, str(error))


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
    from lowerdeck_api import Client

    # No timeout: the server bounds each job, and only it knows its limits and its queue.
    with Client(url, timeout=None, retries=RETRIES) as deck:
        return deck.compile(request)
