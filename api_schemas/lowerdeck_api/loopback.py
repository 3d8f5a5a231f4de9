"""HTTP to a server on this machine, with the standard library's client.

There the network costs nothing, and httpx would be a third of the time of a small call, and half that of a download.
"""

import http.client
import selectors
from contextlib import suppress

import httpx

from lowerdeck_api.connection import CONNECT_TIMEOUT_S, Answer, Outgoing

_MOST_IDLE = 20


class Loopback:
    """A pool of connections, which threads may share. It fails with httpx's errors."""

    def __init__(self, base: httpx.URL) -> None:
        self._host, self._port, self._prefix = base.host, base.port or 80, base.raw_path.decode().rstrip("/")
        self._idle: list[http.client.HTTPConnection] = []

    def send(self, request: Outgoing) -> Answer:
        connection = self._connect()
        try:
            connection.sock.settimeout(request.timeout)
            with suppress(ConnectionError):  # A refusal can come before the whole body has gone.
                connection.request(request.method, self._prefix + request.path, request.chunks, request.headers)
            answer = _read(connection.getresponse())
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise httpx.ReadTimeout(str(error)) from error
            if isinstance(error, OSError | http.client.HTTPException):
                raise httpx.ReadError(str(error)) from error
            raise
        if connection.sock is not None and len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return answer

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            while _was_closed(connection := self._idle.pop()):
                connection.close()
            return connection
        connection = http.client.HTTPConnection(self._host, self._port, CONNECT_TIMEOUT_S)
        try:
            connection.connect()
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return connection


def _was_closed(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has nothing to read but its end."""
    with selectors.DefaultSelector() as watch:
        watch.register(connection.sock, selectors.EVENT_READ)
        return bool(watch.select(0))


def _read(response: http.client.HTTPResponse) -> Answer:
    with response:
        if response.length is None:
            body = bytearray(response.read())
        elif response.readinto(body := bytearray(response.length)) < len(body):
            raise http.client.IncompleteRead(b"")
        return Answer(response.status, {name.lower(): text for name, text in response.getheaders()}, body)
