"""Takes the client's address from X-Forwarded-For, when the request comes through a trusted proxy."""

from typing import cast

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

HEADER = "x-forwarded-for"


def behind_proxies(app: ASGIApp, trusted: list[str]) -> ASGIApp:
    if not trusted:
        return app
    forwarding = cast(ASGIApp, ProxyHeadersMiddleware(app, trusted))  # type: ignore[arg-type]
    return _last_hop_only(forwarding) if trusted == ["*"] else forwarding


def _last_hop_only(app: ASGIApp) -> ASGIApp:
    """`*` trusts one proxy, at any address. Uvicorn would take the leftmost entry, which the client writes."""

    async def trimmed(scope: Scope, receive: Receive, send: Send) -> None:
        headers = MutableHeaders(scope=scope)
        if values := headers.getlist(HEADER):
            headers[HEADER] = values[-1].rpartition(",")[2]
        await app(scope, receive, send)

    return trimmed
