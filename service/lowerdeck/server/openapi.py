"""What FastAPI cannot infer for the OpenAPI document: bodies that workers parse, and problem details."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from lowerdeck.server.problems import MEDIA_TYPE
from lowerdeck_api import CompileRequest, Problem

REFERENCE = "#/components/schemas/{model}"
PROBLEMS = {
    403: "The Host or Origin header names another site.",
    413: "The body is larger than `limits.body_bytes`.",
    415: "The body is not declared as `application/json`.",
    422: "The body is not a valid request; `errors` has the path of each fault.",
    503: "No worker can take the request; see `Retry-After`.",
}


def _content(media_type: str, model: type[BaseModel]) -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"$ref": REFERENCE.format(model=model.__name__)}}}}


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"required": True, **_content("application/json", model)}}


def documented_problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": PROBLEMS[status], **_content(MEDIA_TYPE, Problem)} for status in statuses}


class DocumentedApp(FastAPI):
    """Adds the schemas that the functions above refer to."""

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        _, schemas = models_json_schema(
            [(CompileRequest, "validation"), (Problem, "serialization")], ref_template=REFERENCE
        )
        components = document["components"]
        components["schemas"] = dict(sorted((schemas["$defs"] | components["schemas"]).items()))
        return document
