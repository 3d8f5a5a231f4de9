"""Runs in the binary form, written here as the manual describes it."""

import json
import struct

import pytest

from server.harness import needs_sandbox, problem

BINARY = {"Content-Type": "application/vnd.lowerdeck.run"}
ADD = """
func.func @main(%n: i32, %t: tensor<1xi32>, %m: memref<2xi32>) {
  %zero = arith.constant 0 : index
  %x = tensor.extract %t[%zero] : tensor<1xi32>
  %sum = arith.addi %x, %n : i32
  memref.store %sum, %m[%zero] : memref<2xi32>
  return
}"""
ARGS = [1, {"shape": [1], "dtype": "i32", "base64": ""}, {"shape": [2], "dtype": "i32", "base64": ""}]
BYTES = struct.pack("<i", 40), struct.pack("<ii", 5, 6)


def body_of(table=b"[[1,4],[2,8]]", arrays=BYTES, **fields):
    body = json.dumps({"ir": ADD, "emit": [], "execute": {"args": ARGS}, **fields}).encode() + b"\0arrays%s\0" % table
    for data in arrays:
        body += bytes(-len(body) % 64) + data
    return body


@needs_sandbox
def test_arrays_go_and_come_as_bytes(server):
    reply = server.client.post("/v1/compile", content=body_of(), headers=BINARY)
    assert reply.headers["content-type"] == BINARY["Content-Type"]
    text, table, _ = reply.content.split(b"\0", 2)
    assert (json.loads(text)["execution"]["args"], table) == ([1, None, ARGS[2]], b"arrays[[2,8]]")
    assert (reply.content[-8:], len(reply.content) % 64) == (struct.pack("<ii", 41, 6), 8)


@needs_sandbox
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (body_of()[:-1], "table of arrays makes that"),
        (body_of() + b"x", "table of arrays makes that"),
        (body_of(b"[[1,-4]]"), "not a list of [place, size]"),
        (body_of(b"", ())[:-1], "ends in a NUL"),
        (body_of(b"[[1,4],[1,8]]"), "twice"),
        (body_of(b"[[0,4],[2,8]]"), "argument 0 has bytes attached"),
        (body_of(b"[[1,4],[3,8]]"), "argument 3 has bytes attached"),
        (body_of(execute=None), "no execute"),
    ],
    ids=range(8),
)
def test_a_malformed_body_is_refused(server, body, cause):
    assert cause in problem(server.client.post("/v1/compile", content=body, headers=BINARY), 422)["detail"]


@needs_sandbox
def test_bytes_that_do_not_fit_the_shape_are_a_bad_argument(server):
    reply = server.client.post("/v1/compile", content=body_of(b"[[1,4],[2,1]]", [bytes(4), b"x"]), headers=BINARY)
    assert reply.json()["diagnostics"][0]["code"] == "bad_argument"


def test_only_runs_outside_a_fleet_take_it(ci, request):
    is_offered = ci.client.get("/v1/info").json()["binary_runs"]
    assert is_offered == (request.node.callspec.params["team"] == "local")
    for path in ["/v1/jobs", "/v1/programs", *([] if is_offered else ["/v1/compile"])]:
        problem(ci.client.post(path, content=body_of(), headers=BINARY), 415)
