"""Keeps web pages from using a browser to reach a server that is meant for its own machine alone."""

import ipaddress
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lowerdeck.server.problems import refusal_response
from lowerdeck.workers.intake import Refusal


@lru_cache
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache
def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


class SameMachineGuard:
    """Refuses a foreign Host, which means DNS rebinding, and a foreign Origin, which means a cross-site request."""

    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str], cors_origins: Collection[str]) -> None:
        self._app = app
        self._allowed_hosts = allowed_hosts
        self._cors_origins = cors_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        foreign = self._foreign_header(Headers(scope=scope)) if scope["type"] == "http" else None
        if foreign is None:
            await self._app(scope, receive, send)
            return
        detail = (
            f"the {foreign} header names another site; call this server as localhost or 127.0.0.1, "
            "or add it to LOWERDECK_ALLOWED_HOSTS or LOWERDECK_CORS_ORIGINS"
        )
        await refusal_response(Refusal(403, detail))(scope, receive, send)

    def _foreign_header(self, headers: Headers) -> str | None:
        host = headers.get("host", "localhost")  # every browser sends one
        name = _host_name(f"//{host}")
        if name not in self._allowed_hosts and not is_loopback(name):
            return "Host"
        origin = headers.get("origin")
        if origin is None or origin.partition("://")[2] == host:
            return None
        if origin in self._cors_origins or "*" in self._cors_origins:
            return None
        # A proxy may have rewritten Host. Another port of this machine is still another site.
        name = _host_name(origin)
        return None if name in self._allowed_hosts and not is_loopback(name) else "Origin"
