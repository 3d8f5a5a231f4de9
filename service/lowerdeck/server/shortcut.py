"""Serves the hot routes ahead of FastAPI, whose middleware and routing would be much of a small request's cost."""

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lowerdeck.server.problems import BUG, DISCONNECTED, refusal_response
from lowerdeck.workers.intake import Refusal


class Shortcut:
    """Each route is a POST from Request to Response. It stays in the app too, for the schema and for the 405."""

    def __init__(self, app: FastAPI, *paths: str) -> None:
        self._app = app
        self._routes = [route for route in app.routes if isinstance(route, APIRoute) and route.path in paths]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes if scope["method"] == "POST" else ():
            if match := route.path_regex.fullmatch(scope["path"]):
                break
        else:
            await self._app(scope, receive, send)
            return
        scope["route"] = route
        try:
            response = await route.endpoint(Request(scope, receive), **match.groupdict())
        except Refusal as refusal:
            response = refusal_response(refusal)
        except ClientDisconnect:
            response = refusal_response(DISCONNECTED)
        except Exception:
            await refusal_response(BUG)(scope, receive, send)
            raise
        await response(scope, receive, send)
