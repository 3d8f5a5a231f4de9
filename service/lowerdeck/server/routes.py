"""The routes. A compile's body and its answer pass through as bytes: workers parse and write the JSON."""

import re
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from lowerdeck.server.exchange import is_binary, read_json_body, response_of, while_connected
from lowerdeck.server.jobs import no_such_job
from lowerdeck.server.openapi import documented_body, documented_problems
from lowerdeck.server.service import Service
from lowerdeck.workers.backend import StoredJob
from lowerdeck.workers.intake import Refusal
from lowerdeck_api import (
    BatchRequest,
    BatchResponse,
    CompileRequest,
    CompileResponse,
    DialectInfo,
    Health,
    Info,
    Job,
    PassInfo,
    Snippet,
)

VERSION = version("lowerdeck")
MAX_WAIT_S = 60
ID = re.compile("[0-9a-f]{32}")
IDEMPOTENCY_KEY = Header(
    alias="Idempotency-Key",
    min_length=1,
    max_length=255,
    description="The same key and body give the same job. The same key with another body is a 422.",
)
POST_PROBLEMS = documented_problems(401, 413, 415, 422, 429, 503)
COMPILE_PROBLEMS = documented_problems(401, 404, 413, 415, 422, 429, 503, 507)
ID_PROBLEMS = documented_problems(401, 404, 422, 429, 503)
GET_PROBLEMS = documented_problems(401, 429, 503)


def _json(body: bytes, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, "application/json")


def _job_json(job_id: str, job: StoredJob) -> bytes:
    return b'{"id":"%s","state":"%s","response":%s}' % (job_id.encode(), job.state.encode(), job.response or b"null")


def _paced(service: Service, request: Request) -> str:
    """The caller of a request that takes no place in the queue."""
    caller: str = request.scope["caller"]
    service.admission.pace(caller)
    return caller


def add_routes(router: APIRouter, service: Service) -> None:
    for add in (_add_compiling, _add_jobs, _add_snippets, _add_catalog, _add_monitoring):
        add(router, service)


def _add_compiling(router: APIRouter, service: Service) -> None:
    async def compile(request: Request) -> Response:
        """Lower MLIR, and run it if asked. A job that fails is still a 200: see `status` and `diagnostics`."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.body_bytes, or_binary=service.takes_binary)
            answer = service.run_binary if is_binary(request) else service.cache.answer
            return response_of(await while_connected(request, answer(body, slot.caller)))

    router.add_api_route(
        "/v1/compile",
        compile,
        methods=["POST"],
        response_model=CompileResponse,
        responses=COMPILE_PROBLEMS,
        openapi_extra=documented_body(CompileRequest),
    )

    @router.post(
        "/v1/batch", response_model=BatchResponse, responses=POST_PROBLEMS, openapi_extra=documented_body(BatchRequest)
    )
    async def batch(request: Request) -> Response:
        """Several compiles, spread over the workers. The responses are in order, and one failure spoils no other."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.body_bytes)
            responses = await while_connected(request, service.answer_batch(body, slot))
        return _json(b'{"responses":[%s]}' % b",".join(responses))


def _add_jobs(router: APIRouter, service: Service) -> None:
    @router.post(
        "/v1/jobs",
        status_code=202,
        response_model=Job,
        responses=COMPILE_PROBLEMS,
        openapi_extra=documented_body(CompileRequest),
    )
    async def submit_job(request: Request, key: Annotated[str | None, IDEMPOTENCY_KEY] = None) -> Response:
        """Store a compile and answer at once. It will be finished even if this server is killed."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.body_bytes)
            job_id, job = await service.submit_job(body, slot.caller, key)
        return _json(_job_json(job_id, job), 202, {"Location": f"/v1/jobs/{job_id}"})

    @router.get("/v1/jobs/{id}", response_model=Job, responses=ID_PROBLEMS)
    async def get_job(
        request: Request,
        id: str,
        wait: Annotated[float, Query(ge=0, description=f"Seconds to wait for its end; {MAX_WAIT_S} at most.")] = 0,
    ) -> Response:
        """A job's state, and its response once it is done."""
        caller = _paced(service, request)
        if not ID.fullmatch(id):
            raise no_such_job()
        job = await while_connected(request, service.jobs.read(id, caller, min(wait, MAX_WAIT_S)))
        return _json(_job_json(id, job))

    @router.delete("/v1/jobs/{id}", response_model=Job, responses=ID_PROBLEMS)
    async def cancel_job(request: Request, id: str) -> Response:
        """Stop a job that waits or runs. One that has ended is returned as it is."""
        caller = _paced(service, request)
        if not ID.fullmatch(id):
            raise no_such_job()
        return _json(_job_json(id, await service.jobs.cancel(id, caller)))


def _add_snippets(router: APIRouter, service: Service) -> None:
    @router.post("/v1/snippets", responses=POST_PROBLEMS, openapi_extra=documented_body(CompileRequest))
    async def add_snippet(request: Request) -> Snippet:
        """Keep a compile request for good, under the hash of its content."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.snippet_bytes, "LOWERDECK_SNIPPET_BYTES")
            return Snippet(id=await service.add_snippet(body))

    @router.get("/v1/snippets/{id}", response_model=CompileRequest, responses=ID_PROBLEMS)
    async def get_snippet(request: Request, id: str) -> Response:
        """The request that was stored, with the fields that it gave."""
        _paced(service, request)
        body = await service.store.read_snippet(id) if ID.fullmatch(id) else None
        if body is None:
            raise Refusal(404, "no such snippet on this server")
        return _json(body)


def _add_catalog(router: APIRouter, service: Service) -> None:
    @router.get("/v1/passes", responses=GET_PROBLEMS)
    async def passes(request: Request) -> list[PassInfo]:
        """The passes that a pipeline may name, with their options."""
        _paced(service, request)
        return service.workers.profile.catalog.passes

    @router.get("/v1/dialects", responses=GET_PROBLEMS)
    async def dialects(request: Request) -> list[DialectInfo]:
        """The ops that the input may use."""
        _paced(service, request)
        return service.workers.profile.catalog.dialects

    @router.get("/v1/info", responses=GET_PROBLEMS)
    async def info(request: Request) -> Info:
        """Versions, limits, targets, devices and the state of the sandbox."""
        _paced(service, request)
        catalog = service.workers.profile.catalog
        return Info(
            version=VERSION,
            mlir_version=catalog.mlir_version,
            llvm_version=catalog.llvm_version,
            limits=service.limits,
            targets=catalog.targets,
            devices=service.workers.devices,
            sandbox=catalog.sandbox,
            workers=service.workers.size,
            binary_runs=service.takes_binary,
        )


def _add_monitoring(router: APIRouter, service: Service) -> None:
    @router.get("/healthz")
    async def health() -> Health:
        """The process is alive. Answers at once, however busy the workers are."""
        return Health(status="ok")

    @router.get("/readyz", responses=documented_problems(503))
    async def ready() -> Health:
        """A worker is up, and the server is not shutting down."""
        service.check_ready()
        return Health(status="ok")

    @router.get("/metrics", response_class=PlainTextResponse, responses=documented_problems(401))
    async def metrics() -> Response:
        """Counters and gauges in Prometheus's text format."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)
