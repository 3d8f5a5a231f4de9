"""The client's own HTTP, against a server on this machine that follows a script."""

import socket
import threading
from contextlib import contextmanager

import pytest

from lowerdeck_api import Client, InvalidRequestError, TransportError, WaitTimeoutError

EMPTY_LIST = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]"


@contextmanager
def answering(*answers, **options):
    """Each answer takes a connection of its own, which is then closed. None is silence."""

    def serve():
        for answer in answers:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.recv(1) if answer is None else connection.sendall(answer)
            closed.release()

    closed = threading.Semaphore(0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", retries=0, **options) as client:
            yield client, closed


def test_a_connection_that_was_closed_while_idle_is_not_used_again():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n0\r\n\r\n"
    with answering(EMPTY_LIST, chunked) as (client, closed):
        for _ in range(2):
            assert client.passes() == []
            closed.acquire()


@pytest.mark.parametrize("answer", [b"", EMPTY_LIST[:-1], b"SSH-2.0\r\n"])
def test_a_broken_answer_is_a_transport_error(answer):
    with answering(answer) as (client, _), pytest.raises(TransportError, match="cannot reach"):
        client.passes()


def test_silence_is_a_timeout():
    with answering(None, timeout=0.05) as (client, _), pytest.raises(WaitTimeoutError):
        client.passes()


def test_a_refusal_that_comes_during_an_upload_is_read():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with answering(refusal) as (client, _), pytest.raises(InvalidRequestError):
        client.upload_blob(bytes(2**24))
