"""Gives each request an id, counts it and logs it."""

import logging
import os
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lowerdeck.server.metrics import Metrics
from lowerdeck.workers.logs import request_id

log = logging.getLogger(__name__)

HEADER = b"x-request-id"
WELL_FORMED_ID = re.compile(rb"[\w.:-]{1,64}")


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics, access_log: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._access_log = access_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(HEADER, b"")
        identifier = given.decode() if WELL_FORMED_ID.fullmatch(given) else os.urandom(8).hex()
        request_id.set(identifier)
        start, code = time.perf_counter(), 500

        async def send_with_id(message: Message) -> None:
            nonlocal code
            if message["type"] == "http.response.start":
                code = message["status"]
                message["headers"] = [*message.get("headers", ()), (HEADER, identifier.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            # The route's name and not the path: whoever knows the id of a snippet can read it.
            route = getattr(scope.get("route"), "name", None) or "none"
            seconds = time.perf_counter() - start
            self._metrics.count_request(route, code, seconds)
            if self._access_log or code == 500:
                fields = {"route": route, "code": code, "ms": round(seconds * 1000, 2), "caller": scope.get("caller")}
                log.info("request", extra={"fields": fields})
