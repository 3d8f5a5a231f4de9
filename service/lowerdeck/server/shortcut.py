"""Serves one hot route ahead of FastAPI, whose middleware and routing would be much of a small request's cost."""

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lowerdeck.server.problems import BUG, DISCONNECTED, refusal_response
from lowerdeck.workers.intake import Refusal


class Shortcut:
    """The route is a POST from Request to Response. It stays in the app too, for the schema and for the 405."""

    def __init__(self, app: FastAPI, path: str) -> None:
        self._app = app
        (self._route,) = (route for route in app.routes if isinstance(route, APIRoute) and route.path == path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != self._route.path or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        scope["route"] = self._route
        try:
            response = await self._route.endpoint(Request(scope, receive))
        except Refusal as refusal:
            response = refusal_response(refusal)
        except ClientDisconnect:
            response = refusal_response(DISCONNECTED)
        except Exception:
            await refusal_response(BUG)(scope, receive, send)
            raise
        await response(scope, receive, send)
