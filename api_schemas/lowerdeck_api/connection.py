"""The HTTP policy of both clients: the URL, timeouts, retries, and the mapping from status codes to errors."""

import os
import random
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.request import getproxies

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
    status: int
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytearray
    """Gathered in place: httpx's `content` would hold a large answer twice."""

    @property
    def is_success(self) -> bool:
        return httpx.codes.is_success(self.status)


class Outgoing(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]
    chunks: Iterator[bytes | memoryview] | None
    timeout: float | None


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

    @property
    def loopback_url(self) -> httpx.URL | None:
        """The server's, if it is on this machine and takes no TLS, password or proxy to reach."""
        base = self._base
        is_plain = base.scheme == "http" and not base.userinfo and not getproxies().keys() & {"http", "all"}
        return base if is_plain and base.host in ("127.0.0.1", "::1", "localhost") else None

    def progress(self, call: Call) -> Progress:
        size = call.body.size if isinstance(call.body, Payload) else 0
        return Progress(call.label if self._shows_progress else None, size)

    def outgoing(self, call: Call, progress: Progress) -> Outgoing:
        headers, chunks = dict(self._headers), None
        if call.body is not None:
            media_type = call.body.media_type if isinstance(call.body, Body) else "application/octet-stream"
            headers |= {"Content-Type": media_type, "Content-Length": str(call.body.size)}
            chunks = _counted(call.body.chunks(), progress)
        if call.idempotency_key is not None:
            headers["Idempotency-Key"] = call.idempotency_key
        return Outgoing(call.method, call.path, headers, chunks, self._timeout_for(call))

    def request(self, http: httpx.Client | httpx.AsyncClient, call: Call, progress: Progress) -> httpx.Request:
        method, path, headers, chunks, seconds = self.outgoing(call, progress)
        url, timeout = str(self._base).rstrip("/") + path, httpx.Timeout(seconds, connect=CONNECT_TIMEOUT_S, pool=None)
        content: Iterator[bytes] | AsyncIterator[bytes] | None = None
        if chunks is not None:
            content = map(bytes, chunks) if isinstance(http, httpx.Client) else _asynchronous(map(bytes, chunks))
        return http.build_request(method, url, headers=headers, content=content, timeout=timeout)

    def pause_after(self, outcome: Answer | httpx.RequestError, call: Call, attempt: int) -> float:
        """The seconds to wait before the next attempt. Raises the error if there is to be none."""
        backoff = min(FIRST_PAUSE_S * 2.0 ** min(attempt, 16), LONGEST_PAUSE_S / 2) * random.uniform(1, 1.5)
        if isinstance(outcome, Answer):
            refusal = self._refusal(outcome, call)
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

    def _refusal(self, answer: Answer, call: Call) -> errors.ApiError:
        status, headers, body = answer
        try:
            problem = Problem.model_validate_json(body)
        except ValidationError:  # a proxy's answer, or another program's
            reason, is_moved = httpx.codes.get_reason_phrase(status), httpx.codes.is_redirect(status)
            moved = f"; it points to {headers['location']!r}" if is_moved and "location" in headers else ""
            detail = f"{self.url} answered, but not as a Lowerdeck server does{moved}"
            if call.method == "HEAD":  # whose answer has no body
                detail = f"{self.url} answered {reason}"
            problem = Problem(title=reason, status=status, detail=detail)
        return _ERROR_OF.get(status, errors.ApiError)(problem, _retry_after(headers.get("retry-after", "")))


def _counted(chunks: Iterator[bytes | memoryview], progress: Progress) -> Iterator[bytes | memoryview]:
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
