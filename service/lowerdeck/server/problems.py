"""Every answer that is not a success, as RFC 9457 problem details."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lowerdeck.workers.intake import Refusal

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_S = 5


def problem_response(status: int, body: bytes | str, headers: Mapping[str, str] | None = None) -> Response:
    response = Response(body, status, headers, MEDIA_TYPE)
    if status in (429, 503):
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    return response


def refusal_response(refusal: Refusal, headers: Mapping[str, str] | None = None) -> Response:
    return problem_response(refusal.problem.status, refusal.problem.model_dump_json(), headers)


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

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
        return refusal_response(Refusal(400, "the connection closed before the body was complete"))

    @app.exception_handler(Exception)
    async def failed(_: Request, __: Exception) -> Response:
        return refusal_response(Refusal(500, "this is a bug in Lowerdeck; the server's log has the details"))
