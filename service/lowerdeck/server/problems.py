"""Every answer that is not a success, as RFC 9457 problem details."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lowerdeck.workers.intake import Refusal, invalid_fields
from lowerdeck.workers.protocol import Reply, failed_job
from lowerdeck_api import FieldError, Problem, Status

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_S = 5
DISCONNECTED = Refusal(400, "the connection closed before the answer was ready")
BUG = Refusal(500, "this is a bug in Lowerdeck; the server's log has the details")


def problem_response(status: int, body: bytes | str, headers: Mapping[str, str] | None = None) -> Response:
    response = Response(body, status, headers, MEDIA_TYPE)
    if status in (429, 503):
        response.headers.setdefault("Retry-After", str(RETRY_AFTER_S))
    elif status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def refusal_response(refusal: Refusal, headers: Mapping[str, str] | None = None) -> Response:
    if refusal.problem.status in (429, 503):
        headers = {"Retry-After": str(refusal.retry_after_s)}
    return problem_response(refusal.problem.status, refusal.problem.model_dump_json(), headers)


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        faults = [FieldError(path=str(fault["loc"][-1]), message=fault["msg"]) for fault in error.errors()]
        return refusal_response(invalid_fields(faults))

    @app.exception_handler(HTTPException)
    async def not_routed(request: Request, error: HTTPException) -> Response:
        detail = error.detail
        if error.status_code == 404:
            detail = "no such route; send MLIR to POST /v1/compile, and see /docs for the rest"
        elif error.status_code == 405 and error.headers:
            detail = f"this route takes {error.headers['Allow']}, not {request.method}"
        return refusal_response(Refusal(error.status_code, detail), error.headers)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(_: Request, __: ClientDisconnect) -> Response:
        return refusal_response(DISCONNECTED)

    @app.exception_handler(Exception)
    async def failed(_: Request, __: Exception) -> Response:
        return refusal_response(BUG)


def as_response(answer: Reply | Refusal) -> Reply:
    """In a batch or a job there is no HTTP status to refuse with, so a refusal becomes a failed response."""
    if isinstance(answer, Reply) and answer.status == 200:
        return answer
    problem = answer.problem if isinstance(answer, Refusal) else Problem.model_validate_json(answer.body)
    if problem.status in (404, 422):
        return failed_job(Status.COMPILE_ERROR, "invalid_request", problem.detail, stage="request")
    code = "unavailable" if problem.status == 503 else "limit_exceeded"
    return failed_job(Status.LIMIT_EXCEEDED, code, problem.detail, stage="request")
