"""Retries, timeouts and strange answers, from a transport that follows a script."""

import asyncio
import json
import time
from email.utils import formatdate

import httpx
import numpy as np
import pytest

import lowerdeck_api as api

OK = {"status": "ok"}
URL = "http://127.0.0.1:1"  # never connected to


class Script:
    """Gives each answer in turn, to a client of either kind."""

    def __init__(self, is_async):
        self.is_async, self.requests, self.pauses = is_async, [], []

    def call(self, answers, method, *arguments, client=None, **options):
        def answer(request):
            self.requests.append(request)
            if isinstance(reply := answers[len(self.requests) - 1], Exception):
                raise reply
            if isinstance(reply, dict):
                return httpx.Response(200, json=reply)
            return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

        kind = api.AsyncClient if self.is_async else api.Client
        deck = kind(**{"url": URL, "transport": httpx.MockTransport(answer)} | (client or {}))
        outcome = getattr(deck, method)(*arguments, **options)
        return asyncio.run(outcome) if self.is_async else outcome


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def script(request, monkeypatch):
    script = Script(request.param)

    async def pause(seconds):
        script.pauses.append(seconds)

    monkeypatch.setattr(time, "sleep", script.pauses.append)
    monkeypatch.setattr(asyncio, "sleep", pause)
    return script


def refusal(status, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return httpx.Response(status, json={"title": "No", "status": status, "detail": "not now"}, headers=headers)


def test_it_backs_off_honours_retry_after_and_sends_the_whole_body_again(script):
    answers = [httpx.ConnectError("refused"), httpx.RemoteProtocolError("closed"), refusal(429, "7")]
    answers += [refusal(503, formatdate(time.time() + 40, usegmt=True)), refusal(503, "soon"), OK]
    assert script.call(answers, "run", "", args=[np.ones(99_999)], client={"retries": 5}).ok
    first, second, told, dated, last = script.pauses
    assert first < second < last < told == 7
    assert 20 < dated <= 40
    [body] = {request.content for request in script.requests}
    assert json.loads(body)["execute"]["args"][0]["shape"] == [99_999]
    assert script.requests[-1].headers["content-length"] == str(len(body))


@pytest.mark.parametrize(
    ("answers", "error", "words"),
    [
        ([refusal(503)] * 4, api.UnavailableError, "not now"),
        ([httpx.ReadError("")] * 4, api.TransportError, "cannot reach .*ReadError"),
        ([refusal(429, "3600")], api.UnavailableError, "429"),
        ([refusal(422)], api.InvalidRequestError, "not now"),
        ([httpx.ReadTimeout("")], api.WaitTimeoutError, "did not answer"),
        ([httpx.Response(502, text="<html>")], api.ApiError, "not as a Lowerdeck server"),
        ([httpx.Response(308, headers={"Location": "/new"})], api.ApiError, "points to '/new'"),
        ([httpx.Response(200, text="<html>")], api.TransportError, "not that of a Lowerdeck server"),
    ],
)
def test_when_it_gives_up(script, answers, error, words):
    with pytest.raises(error, match=words) as caught:
        script.call(answers, "compile", "", client={"url": URL.replace("//", "//me:secret@")})
    assert len(script.requests) == len(answers)
    assert "secret" not in str(caught.value)


def test_the_timeout_follows_the_request(script):
    answers = [OK, OK, {"responses": []}, {"id": "a", "state": "queued"}]
    script.call(answers, "compile", "", client={"timeout": 5})
    script.call(answers, "run", "", timeout_s=500, client={"timeout": 5})
    script.call(answers, "batch", ["", ""], execute={"timeout_s": 2}, client={"timeout": 5})
    script.call(answers, "job", "a", wait_s=30, client={"timeout": 5})
    assert [request.extensions["timeout"]["read"] for request in script.requests] == [5, 505, 14, 35]


def test_fields_from_a_newer_server_are_ignored(script):
    array = {"shape": [1], "dtype": "i8", "base64": "Bw==", "new": 1}
    answers = [OK | {"new": 1, "execution": {"new": 1, "results": [array]}}, {"ir": "x", "target": {"new": 1}}]
    assert script.call(answers, "run", "").results[0].tolist() == [7]
    assert script.call(answers, "snippet", "a").ir == "x"


def test_a_url_may_have_a_path(script):
    script.call([OK], "compile", "", client={"url": f"{URL}/deck/", "api_key": "k\n"})
    assert (script.requests[0].url.path, script.requests[0].headers["authorization"]) == (
        "/deck/v1/compile",
        "Bearer k",
    )


@pytest.mark.parametrize(
    "settings", [{"url": "localhost:8000"}, {"url": "http://"}, {"url": URL, "api_key": "sec ret"}]
)
def test_a_bad_setting_is_refused_at_once(settings):
    with pytest.raises(api.UsageError) as caught:
        api.Client(**settings)
    assert "sec ret" not in str(caught.value)


def test_every_attempt_of_a_submit_has_the_same_key_and_each_submit_its_own(script):
    job = {"id": "0" * 32, "state": "queued"}
    answers = [httpx.ReadError(""), refusal(503), job, job, job]
    for key in (None, None, "build-7"):
        script.call(answers, "submit", "", idempotency_key=key)
    first, second, third, other, given = (request.headers["idempotency-key"] for request in script.requests)
    assert first == second == third != other
    assert (given, json.loads(script.requests[-1].content)) == ("build-7", {"ir": ""})
    with pytest.raises(api.UsageError, match="idempotency_key"):
        script.call(answers, "submit", "", idempotency_key="é\n")
