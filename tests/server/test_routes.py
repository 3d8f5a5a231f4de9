"""The HTTP surface, on a real server with the stand-in engine, in both modes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lowerdeck.server.app import openapi_json
from lowerdeck.workers.intake import Refusal, check_request
from lowerdeck_api import CompileRequest, Info, Limits, SandboxInfo
from server.harness import MODES, Deployment, eventually, problem

BODY_BYTES = 2**20
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module", params=MODES)
def server(request):
    names = {"allowed_hosts": "Deck.example, ci.example", "cors_origins": "https://editor.example"}
    with Deployment(request.param, body_bytes=BODY_BYTES, max_run_s=5, **names) as deployment:
        yield deployment.start()


def post(server, body, headers=JSON):
    return server.client.post("/v1/compile", content=body, headers=headers)


def test_catalog_routes(server):
    assert server.client.get("/v1/passes").json()[0]["name"] == "cse"
    assert server.client.get("/v1/dialects").json()[0]["ops"][0]["name"] == "ub.poison"
    info = Info.model_validate(server.client.get("/v1/info").json())
    assert info.limits == Limits(body_bytes=BODY_BYTES, run_s=5, max_run_s=5)
    assert (info.devices, info.targets, info.workers, info.sandbox.state) == (["cpu"], ["wasm32"], 1, "seccomp")


def test_health_answers_while_every_worker_is_busy(server, tmp_path):
    with ThreadPoolExecutor() as threads:
        job = threads.submit(server.compile, f"await {tmp_path}/go")
        eventually((tmp_path / "go.waiting").exists)
        assert server.client.get("/healthz").json() == {"status": "ok"}
        (tmp_path / "go").touch()
        assert job.result()["cached"] is False


def test_values_pass_through_exactly(server):
    args = [
        True,
        1,
        1.0,
        -0.0,
        0.1,
        2**200 + 1,
        "nan",
        [[False, 5e-324]],
        {"shape": [1], "dtype": "i8", "base64": "AA=="},
    ]
    assert json.dumps(server.compile("pid", execute={"args": args})["execution"]["args"]) == json.dumps(args)


def test_non_finite_literals_are_taken_as_arguments(server):
    reply = post(server, '{"ir": "pid", "execute": {"args": [NaN, [-Infinity]]}}')
    assert reply.json()["status"] == "ok"


def test_a_body_may_start_with_a_byte_order_mark(server):
    assert post(server, '{"ir": "echo é"}'.encode("utf-8-sig")).json()["mlir"] == "é"


def test_text_that_is_not_unicode_does_not_lose_the_response(server):
    assert server.compile("surrogate")["mlir"] == "a?é"


@pytest.mark.parametrize(
    ("fields", "path", "words"),
    [
        ({"ir": None}, "ir", "string"),
        ({"pipline": "cse"}, "pipline", "Unknown field"),
        ({"emit": ["mlir", "ptx"]}, "emit[1]", "llvm_ir"),
        ({"emit": ["x" * 500_000]}, "emit[0]", "llvm_ir"),
        ({"k" * 500_000: 1}, "k" * 60, "Unknown field"),
        ({"target": {"opt_level": 4}}, "target.opt_level", "3"),
        ({"pipeline": 7}, "pipeline", "string"),
        ({"pipeline": ["cse", {"options": {}}]}, "pipeline[1].name", "required"),
        ({"pipeline": [{"name": "cse", "strict": 1}]}, "pipeline[0].strict", "Unknown field"),
        ({"pipeline": [{"name": "cse", "options": {"integer": None}}]}, "pipeline[0].options.integer", "valid"),
        ({"execute": {"args": [1, None]}}, "execute.args[1]", "nested lists"),
        ({"execute": {"args": [{"shape": [-1], "dtype": "i8", "base64": ""}]}}, "execute.args[0].shape[0]", "0"),
        ({"execute": {"timeout_s": 6}}, "execute.timeout_s", "limit of 5 s"),
        ({"execute": {"timeout_s": float("nan")}}, "execute.timeout_s", "finite"),
        ({"ir": "\ud800"}, "", "Invalid JSON"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_field_is_named_by_its_path(server, fields, path, words):
    (error,) = problem(post(server, json.dumps({"ir": "pid"} | fields)), 422)["errors"]
    assert error["path"] == path
    assert words in error["message"]


@pytest.mark.parametrize("body", [b"", b"func.func @f()", b"\xff\xfe{\0", b"[" * 100_000, b'{"ir": "a\nb"}'], ids=len)
def test_a_body_that_is_not_json_is_explained(server, body):
    assert 'as its "ir" string' in problem(post(server, body), 422)["detail"]


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_a_forgotten_content_type_is_explained(server, headers):
    assert "-H 'Content-Type: application/json'" in problem(post(server, '{"ir": "pid"}', headers), 415)["detail"]


def test_wrong_routes(server):
    assert "/v1/compile" in problem(server.client.get("/v2/compile"), 404)["detail"]
    reply = server.client.get("/v1/compile")
    assert "POST" in problem(reply, 405)["detail"]
    assert reply.headers["allow"] == "POST"


def test_the_body_limit_is_exact(server):
    body = b'{"ir": "pid"}'.ljust(BODY_BYTES)
    assert post(server, body).status_code == post(server, iter([body])).status_code == 200
    assert f"{BODY_BYTES} bytes" in problem(post(server, body + b" "), 413)["detail"]
    problem(post(server, iter([body, b" "])), 413)


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 1000000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + bytes(BODY_BYTES + 1),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_ends(server, start):
    with socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=60) as connection:
        connection.sendall(
            b"POST /v1/compile HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n" + start
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_cuda_is_unavailable(server):
    reply = post(server, '{"ir": "pid", "execute": {"device": "cuda"}}')
    assert '"cpu"' in problem(reply, 503)["detail"]
    assert int(reply.headers["retry-after"]) > 0


def test_with_no_sandbox_only_the_unsafe_flag_allows_a_run():
    run = CompileRequest(ir="", execute={})
    unavailable = SandboxInfo(state="unavailable", problem="no libseccomp")
    check_request(CompileRequest(ir=""), Limits(), unavailable, [])
    check_request(run, Limits(), SandboxInfo(state="unsafe"), ["cpu"])
    with pytest.raises(Refusal, match=r"no libseccomp.*--unsafe-no-sandbox"):
        check_request(run, Limits(), unavailable, [])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "deck.example"}, 200),
        ({"Origin": "https://ci.example"}, 200),
        ({"Origin": "https://editor.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
    ids=str,
)
def test_other_sites_are_refused(server, headers, status):
    assert post(server, '{"ir": "pid"}', JSON | headers).status_code == status


def test_only_the_named_origins_pass_a_preflight(server):
    def preflight(origin):
        asked = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization,content-type",
        }
        reply = server.client.options("/v1/compile", headers={"Origin": origin} | asked)
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    assert preflight("https://editor.example") == (200, "https://editor.example")
    assert preflight("https://other.example") == (403, None)


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/snippets", "/v1/batch"])
def test_every_route_with_a_body_is_guarded_alike(server, route):
    problem(server.client.post(route, content="{}", headers={"Content-Type": "text/plain"}), 415)
    problem(server.client.post(route, json={}, headers={"Origin": "https://other.example"}), 403)
    problem(server.client.post(route, content=bytes(BODY_BYTES + 1), headers=JSON), 413)
    for body in (b"", b"[]", b"\xff", b"[" * 100_000, b"1" * 5000):
        problem(server.client.post(route, content=body, headers=JSON), 422)


def test_a_request_id_is_kept_only_if_it_is_plain(server):
    def answered(given):
        return server.client.get("/nowhere", headers={"X-Request-ID": given}).headers["x-request-id"]

    assert answered("build-7.a") == "build-7.a"
    assert answered('a "b"').isalnum()


def test_the_openapi_file_is_current(server):
    committed = json.loads((Path(__file__).parents[2] / "api_schemas" / "openapi.json").read_text())
    assert committed == json.loads(openapi_json()), "run `make openapi`"
    assert committed == server.client.get("/openapi.json").json()


def test_every_openapi_reference_resolves():
    references = []
    document = json.loads(openapi_json(), object_hook=lambda node: references.append(node.get("$ref")) or node)
    names = {reference.rpartition("/")[2] for reference in references if reference}
    assert names == set(document["components"]["schemas"])
    assert {"CompileRequest", "CompileResponse", "Problem"} <= names
