"""What FastAPI cannot infer for the OpenAPI document: bodies that workers parse, and problem details."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from lowerdeck.server.access import needs_key
from lowerdeck.server.problems import MEDIA_TYPE
from lowerdeck_api import BatchRequest, CompileRequest, ExecuteOptions, Problem, ProgramRequest

REFERENCE = "#/components/schemas/{model}"
PROBLEMS = {
    401: "The server takes API keys, and the request has none of them.",
    403: "The Host or Origin header names another site.",
    404: "Nothing has this id, or it belongs to another key.",
    408: "The upload has stalled.",
    413: "The body is larger than its limit.",
    415: "The body is compressed, or is not of the route's media type.",
    422: "The body is not a valid request; `errors` has the path of each fault.",
    429: "The key or address has passed its rate or concurrency limit; see `Retry-After`.",
    503: "The queue or the store is full, or no worker can take the request; see `Retry-After`.",
    507: "The caller's quota of blobs or programs, or the disk, is full.",
}
_TWICE = "func.func @twice(%x: i32) -> i32 { %y = arith.addi %x, %x : i32  return %y : i32 }"
_CALL = {"entry": "twice", "args": [21]}
# Left to itself, Swagger UI makes up a value for every field, and the server refuses those.
_SAMPLES: dict[type[BaseModel], dict[str, Any]] = {
    CompileRequest: {"ir": _TWICE, "execute": _CALL},
    BatchRequest: {"requests": [{"ir": _TWICE}, {"ir": _TWICE, "emit": ["assembly"]}]},
    ProgramRequest: {"ir": _TWICE},
    ExecuteOptions: _CALL,
}


def _content(media_type: str, model: type[BaseModel], **more: object) -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"$ref": REFERENCE.format(model=model.__name__)}, **more}}}


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"required": True, **_content("application/json", model, example=_SAMPLES[model])}}


def documented_problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": PROBLEMS[status], **_content(MEDIA_TYPE, Problem)} for status in statuses}


class DocumentedApp(FastAPI):
    """Adds the schemas that the functions above refer to."""

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        _, schemas = models_json_schema(
            [(BatchRequest, "validation"), (ProgramRequest, "validation"), (Problem, "serialization")],
            ref_template=REFERENCE,
        )
        components = document["components"]
        components["schemas"] = dict(sorted((schemas["$defs"] | components["schemas"]).items()))
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            if needs_key(path):
                for operation in operations.values():
                    operation["security"] = [{"key": []}, {}]  # a server may have no keys
        return document
