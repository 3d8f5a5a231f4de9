"""Serves the playground and the API's page: the files that hatch_build.py makes from service/playground."""

import secrets
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from lowerdeck.workers.intake import Refusal

STATIC = Path(__file__).with_name("static")
# The editor writes one style element, hence the nonce. With no trusted types, no text can become markup or script.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
# Swagger UI needs inline styles and images. It shares an origin with the stored API key, so its scripts are ours too.
DOCS_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}

router = APIRouter(include_in_schema=False)
_assets = StaticFiles(directory=STATIC / "assets", check_dir=False)


def _page(name: str, policy: str) -> Response:
    try:
        page = (STATIC / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise Refusal(404, "the playground has not been bundled; run `make playground` in the checkout") from None
    nonce = secrets.token_urlsafe()
    headers = HEADERS | {"Content-Security-Policy": policy.format(nonce=nonce)}
    return HTMLResponse(page.replace("{nonce}", nonce), headers=headers)


@router.api_route("/", methods=["GET", "HEAD"])
def playground() -> Response:
    return _page("index.html", POLICY)


@router.api_route("/docs", methods=["GET", "HEAD"])
def api_docs() -> Response:
    return _page("docs.html", DOCS_POLICY)


@router.api_route("/assets/{name}", methods=["GET", "HEAD"])
async def playground_asset(name: str, request: Request) -> Response:
    response = await _assets.get_response(name, request.scope)
    response.headers.update(HEADERS)
    return response
