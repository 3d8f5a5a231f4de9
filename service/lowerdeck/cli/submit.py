"""Runs a request, in this process or on a server. Each path imports only what it needs, to start quickly."""

import os
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.cli.inputs import opened_source
from lowerdeck.settings import Settings
from lowerdeck.workers import resources
from lowerdeck.workers.intake import Refusal, check_request, field_errors, invalid_fields
from lowerdeck_api import ApiError, CompileRequest, CompileResponse, LowerdeckError
from lowerdeck_api.progress import Progress, is_terminal
from lowerdeck_api.values import AttachedArray, FetchedArray

RETRIES = 2


def build_request(**fields: object) -> CompileRequest:
    try:
        return CompileRequest.model_validate(fields)
    except ValidationError as error:
        fail(MISUSE, str(invalid_fields(field_errors(error))))


def submit(request: CompileRequest, url: str | None, settings: Settings, file: str | None = None) -> CompileResponse:
    """`file` names the text, in place of `request.ir`. An array that came as a blob is returned as a `RawArray`."""
    try:
        with opened_source(file, settings) if file is not None else nullcontext(request.ir) as source:
            return _post(request, source, url) if url else _run_here(request, source, settings)
    except (Refusal, ApiError) as refusal:
        fail(INPUT_FAILED if refusal.problem.status == 413 else MISUSE, str(refusal))
    except LowerdeckError as error:
        fail(MISUSE, str(error))


def _run_here(request: CompileRequest, source: str | Path, settings: Settings) -> CompileResponse:
    limits = settings.limits
    if "body_bytes" not in settings.model_fields_set:  # there is no body, so only memory limits the results
        limits = limits.model_copy(update={"body_bytes": max(limits.body_bytes, limits.memory_bytes // 4)})
    os.environ.update(resources.SINGLE_THREADED)
    resources.postpone_garbage_collection()
    from lowerdeck.workers.engine import Engine

    resources.limit_memory(limits.memory_bytes)
    with closing(Engine(limits, unsafe_no_sandbox=settings.unsafe_no_sandbox)) as engine:
        if request.execute is not None:
            engine.prepare_next()
            check_request(request, limits, engine.sandbox_info, engine.devices)
        with Progress(("running" if request.execute else "compiling") if is_terminal() else None):
            if isinstance(source, str):
                return engine.run(request.model_copy(update={"ir": source}))
            with source.open("rb") as file:
                return engine.run(request, file)


def _post(request: CompileRequest, source: str | Path, url: str) -> CompileResponse:
    from lowerdeck_api import Client

    # No timeout: the server bounds each job, and only it knows its limits and its queue.
    with Client(url, timeout=None, retries=RETRIES) as deck:
        fields: Any = {name: value for name, value in request if name in request.model_fields_set} | {"ir": source}
        if request.execute is not None and request.execute.arrays == "auto":  # the SDK knows if the server has blobs
            fields["execute"] = {
                name: getattr(request.execute, name) for name in request.execute.model_fields_set - {"arrays"}
            }
        response = deck.compile(fields)
    for values in (response.execution.results, response.execution.args) if response.execution else ():
        for index, value in enumerate(values):
            if isinstance(value, FetchedArray | AttachedArray):
                values[index] = value.as_raw()
    return response
