"""The HTTP policy of both clients: the URL, timeouts, retries, and the mapping from status codes to errors."""

import os
import random
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx
from pydantic import ValidationError

from lowerdeck_api import errors
from lowerdeck_api.bodies import Body
from lowerdeck_api.models import Problem
from lowerdeck_api.payloads import Payload
from lowerdeck_api.progress import Progress, is_terminal
from lowerdeck_api.steps import Call

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT_S = 180.0
DEFAULT_RETRIES = 3
CONNECT_TIMEOUT_S = 10.0
FIRST_PAUSE_S = 0.2
LONGEST_PAUSE_S = 60.0

_ERROR_OF = {
    401: errors.AuthenticationError,
    404: errors.NotFoundError,
    413: errors.InvalidRequestError,
    422: errors.InvalidRequestError,
    429: errors.UnavailableError,
    503: errors.UnavailableError,
}
_LOST_CONNECTION = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)


class Answer(NamedTuple):
    response: httpx.Response
    body: bytearray
    """Gathered in place: `response.content` would hold a large answer twice."""


class Connection:
    def __init__(
        self, url: str | None, api_key: str | None, timeout: float | None, retries: int, progress: bool | None = None
    ) -> None:
        self._base = _parse_url(url or os.environ.get("LOWERDECK_URL") or DEFAULT_URL)
        self.url = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        self._headers = {"User-Agent": "lowerdeck-api"}
        if key := (os.environ.get("LOWERDECK_API_KEY", "") if api_key is None else api_key).strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise errors.UsageError("the API key holds a space, or a character that is not printable ASCII")
            self._headers["Authorization"] = f"Bearer {key}"
        self._timeout = timeout
        self._retries = retries
        self._shows_progress = is_terminal() if progress is None else progress

    def progress(self, call: Call) -> Progress:
        size = call.body.size if isinstance(call.body, Payload) else 0
        return Progress(call.label if self._shows_progress else None, size)

    def request(self, http: httpx.Client | httpx.AsyncClient, call: Call, progress: Progress) -> httpx.Request:
        url, seconds = str(self._base).rstrip("/") + call.path, self._timeout_for(call)
        timeout = httpx.Timeout(seconds, connect=CONNECT_TIMEOUT_S, pool=None)
        if call.body is None:
            return http.build_request(call.method, url, headers=self._headers, timeout=timeout)
        media_type = "application/json" if isinstance(call.body, Body) else "application/octet-stream"
        headers = self._headers | {"Content-Type": media_type, "Content-Length": str(call.body.size)}
        if call.idempotency_key is not None:
            headers["Idempotency-Key"] = call.idempotency_key
        chunks = _counted(call.body.chunks(), progress)
        content = chunks if isinstance(http, httpx.Client) else _asynchronous(chunks)
        return http.build_request(call.method, url, headers=headers, content=content, timeout=timeout)

    def pause_after(self, outcome: Answer | httpx.RequestError, call: Call, attempt: int) -> float:
        """The seconds to wait before the next attempt. Raises the error if there is to be none."""
        backoff = min(FIRST_PAUSE_S * 2.0 ** min(attempt, 16), LONGEST_PAUSE_S / 2) * random.uniform(1, 1.5)
        if isinstance(outcome, Answer):
            refusal = self._refusal(*outcome)
            is_transient = isinstance(refusal, errors.UnavailableError) and refusal.problem.type != errors.NO_DEVICE
            if is_transient and attempt < self._retries:
                pause = max(refusal.retry_after or 0, backoff)
                if pause <= LONGEST_PAUSE_S:
                    return pause
            raise refusal
        if isinstance(outcome, _LOST_CONNECTION) and attempt < self._retries:
            return backoff
        if isinstance(outcome, httpx.ReadTimeout | httpx.WriteTimeout):
            raise errors.WaitTimeoutError(f"{self.url} did not answer in {self._timeout_for(call):g} s") from outcome
        raise errors.TransportError(f"cannot reach {self.url}: {str(outcome) or type(outcome).__name__}") from outcome

    def _timeout_for(self, call: Call) -> float | None:
        if self._timeout is None:
            return None
        body = call.body
        return call.wait_s + (self._timeout * body.jobs + body.run_s if isinstance(body, Body) else self._timeout)

    def _refusal(self, response: httpx.Response, body: bytearray) -> errors.ApiError:
        status = response.status_code
        try:
            problem = Problem.model_validate_json(body)
        except ValidationError:  # a proxy's answer, or another program's
            moved = f"; it points to {response.headers['location']!r}" if response.has_redirect_location else ""
            detail = f"{self.url} answered, but not as a Lowerdeck server does{moved}"
            if response.request.method == "HEAD":  # whose answer has no body
                detail = f"{self.url} answered {response.reason_phrase}"
            problem = Problem(title=response.reason_phrase, status=status, detail=detail)
        return _ERROR_OF.get(status, errors.ApiError)(problem, _retry_after(response.headers.get("retry-after", "")))


def _counted(chunks: Iterator[bytes], progress: Progress) -> Iterator[bytes]:
    progress.done = 0
    for chunk in chunks:
        yield chunk
        progress.done += len(chunk)


async def _asynchronous(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not url.query and 0 < (url.port or 1) < 2**16:
            return url.copy_with(fragment=None)
    raise errors.UsageError(f"the server's URL is not valid; write it like {DEFAULT_URL}")


def _retry_after(header: str) -> float | None:
    """The header is a number of seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return None
