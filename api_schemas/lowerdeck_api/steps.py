"""What an operation asks its client to do, and how it reads an answer."""

import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from lowerdeck_api.bodies import Body
from lowerdeck_api.errors import TransportError, UsageError
from lowerdeck_api.payloads import Payload
from lowerdeck_api.values import LENIENT

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    body: Body | Payload | None = None
    wait_s: float = 0
    """How long the server is asked to hold its answer."""
    idempotency_key: str | None = None
    label: str | None = None
    """What a terminal shows, if the call is slow."""


Operation: TypeAlias = Generator[Call | Callable[[], None], bytearray, T]
"""Yields each call, is sent the body of its answer or thrown its `ApiError`, and returns the outcome.

It may also yield blocking work, which an asynchronous client does in a thread.
"""


def segment(id: str) -> str:
    """Escapes an id as one path segment, so that it cannot lead to another route."""
    if not id:
        raise UsageError("the id is empty")
    return quote(id, safe="").replace(".", "%2E")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def read(kind: type[T], answer: bytearray) -> T:
    try:
        value: T = _adapter(kind).validate_json(answer, extra="ignore", context=LENIENT)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        where = ".".join(map(str, fault["loc"])) or "body"
        raise TransportError(f"the answer is not that of a Lowerdeck server ({where}: {fault['msg']})") from None
    return value
