"""The routes. A compile's body and its answer pass through as bytes: workers parse and write the JSON."""

from importlib.metadata import version

from fastapi import APIRouter, Request, Response

from lowerdeck.server.openapi import documented_body, documented_problems
from lowerdeck.server.problems import problem_response
from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.pool import Pool
from lowerdeck_api import CompileRequest, CompileResponse, DialectInfo, Health, Info, Limits, PassInfo

VERSION = version("lowerdeck")


async def read_json_body(request: Request, limit: int) -> list[bytes]:
    """The body, in the pieces in which it arrived. One that is too large is refused without being kept."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "the body must be declared as JSON; with curl, add -H 'Content-Type: application/json'")
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Refusal(415, "compressed bodies are not read; send the JSON as it is, with no Content-Encoding")
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    pieces, size = [], 0
    async for piece in request.stream():
        size += len(piece)
        if size > limit:
            raise _too_large(limit)
        pieces.append(piece)
    return pieces


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"the body is larger than the limit of {limit} bytes (LOWERDECK_BODY_BYTES)")


def add_routes(router: APIRouter, pool: Pool, limits: Limits) -> None:
    @router.post(
        "/v1/compile",
        response_model=CompileResponse,
        responses=documented_problems(413, 415, 422, 503),
        openapi_extra=documented_body(CompileRequest),
    )
    async def compile(request: Request) -> Response:
        """Lower MLIR, and run it if asked. A job that fails is still a 200: see `status` and `diagnostics`."""
        reply = await pool.submit(await read_json_body(request, limits.body_bytes))
        if reply.status != 200:
            return problem_response(reply.status, reply.body)
        return Response(reply.body, media_type="application/json")

    @router.get("/v1/passes")
    async def passes() -> list[PassInfo]:
        """The passes that a pipeline may name, with their options."""
        return pool.catalog.passes

    @router.get("/v1/dialects")
    async def dialects() -> list[DialectInfo]:
        """The ops that the input may use."""
        return pool.catalog.dialects

    @router.get("/v1/info")
    async def info() -> Info:
        """Versions, limits, targets, devices and the state of the sandbox."""
        catalog = pool.catalog
        return Info(
            version=VERSION,
            mlir_version=catalog.mlir_version,
            llvm_version=catalog.llvm_version,
            limits=limits,
            targets=catalog.targets,
            devices=catalog.devices,
            sandbox=catalog.sandbox,
            workers=pool.size,
        )

    @router.get("/healthz", responses=documented_problems(503))
    async def health() -> Health:
        """Answers at once, however busy the workers are, unless none can be started."""
        pool.check_available()
        return Health(status="ok")
