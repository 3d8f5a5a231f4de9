"""The SDK turns to blobs by itself, against a real server."""

import asyncio
import base64
import copy
import hashlib
import io
import json
import threading

import httpx
import numpy as np
import pytest

from lowerdeck_api import AsyncClient, Client, InvalidRequestError, NotFoundError, UsageError, payloads, progress

MIB = 2**20
BUMP = """
func.func @main(%m: memref<?xf32>) -> memref<?xf32> {
  %x = affine.load %m[0] : memref<?xf32>
  %y = arith.addf %x, %x : f32
  affine.store %y, %m[0] : memref<?xf32>
  return %m : memref<?xf32>
}"""
FILL = """
func.func @main() -> memref<1500000xi32> {
  %m = memref.alloc() : memref<1500000xi32>
  %seven = arith.constant 7 : i32
  linalg.fill ins(%seven : i32) outs(%m : memref<1500000xi32>)
  return %m : memref<1500000xi32>
}"""
LONG_TEXT = "// é\n" * (MIB // 4) + "func.func @main() -> i32 { %c = arith.constant 5 : i32 return %c : i32 }"


class Watching(httpx.HTTPTransport):
    """Notes each call. `meddle` may answer it in the server's place."""

    def __init__(self, meddle=lambda transport, request: None):
        super().__init__()
        self.calls, self._meddle = [], meddle

    def handle_request(self, request):
        self.calls.append(f"{request.method} {request.url.path.split('/')[2]}")
        return self._meddle(self, request) or self.forward(request)

    def forward(self, request):
        return super().handle_request(request)


def numbers(count=MIB // 4):
    return np.random.default_rng().random(count, np.float32)


def check_bumped(result, sent):
    want = np.concatenate([sent[:1] * 2, sent[1:]])
    for got in (result.args[0], result.results[0]):
        np.testing.assert_array_equal(got, want)
        assert got.flags.writeable
    assert not np.shares_memory(result.args[0], result.results[0])


def test_arrays_larger_than_a_body_go_as_blobs_and_are_sent_once(deck):
    sent, transport = numbers(3 * MIB // 2), Watching()
    with Client(transport=transport) as client:
        for _ in range(2):
            check_bumped(client.run(BUMP, args=[sent]), sent)
        assert (transport.calls.count("HEAD blobs"), transport.calls.count("POST blobs")) == (2, 1)
        transport.calls.clear()
        check_bumped(client.run(BUMP, args=[sent[:9]]), sent[:9])
    assert transport.calls == ["POST compile"]


def test_an_unchanged_argument_is_not_downloaded(deck):
    sent, transport = numbers(), Watching()
    sent[0] = 0
    with Client(transport=transport) as client:
        result = client.run(BUMP, args=[sent])
    check_bumped(result, sent)
    assert not np.shares_memory(result.args[0], sent)
    assert "GET blobs" not in transport.calls


def test_arrays_for_a_server_on_this_machine_are_attached_and_not_stored(deck):
    sent = numbers(MIB // 4 + 1)
    with deck.load(BUMP) as program:
        results = [deck.run(BUMP, args=[sent]), program.run(args=[sent])]
    for result in results:
        wire = result.execution.args[0]
        assert result.execution.model_dump()["args"] == [{"shape": [sent.size], "dtype": "f32", "base64": wire.base64}]
        assert base64.b64decode(wire.base64) == result.args[0].tobytes()
        check_bumped(copy.deepcopy(result), sent)
        check_bumped(result, sent)
    with pytest.raises(NotFoundError):
        deck.download_blob(hashlib.sha256(sent).hexdigest())
    assert deck.download_blob(deck.run(BUMP, args=[sent], arrays="blobs").execution.args[0].blob) == result.args[
        0
    ].data.cast("B")


def test_a_model_for_a_server_on_this_machine_is_hashed_only_if_it_was_sent_before(deck, tmp_path, monkeypatch):
    measured, measure = [], payloads.Payload.measure
    monkeypatch.setattr(payloads, "_MODEL_BYTES", MIB)
    monkeypatch.setattr(payloads.Payload, "measure", lambda payload: measured.append(measure(payload)))
    for count, text in enumerate([LONG_TEXT, LONG_TEXT.replace("5", "6")]):
        (path := tmp_path / "model.mlir").write_text(text, "utf-8")
        assert (deck.run(path).results, len(measured)) == ([5 + count], count)


def test_results_larger_than_a_body_come_as_blobs(deck):
    assert np.array_equal(deck.run(FILL).results[0], np.full(1_500_000, 7))


def test_jobs_batches_and_the_async_client_use_blobs(deck, tmp_path):
    sent = numbers()
    execute = {"args": [sent]}
    check_bumped(deck.wait(deck.submit(BUMP, execute=execute)), sent)
    check_bumped(deck.batch([BUMP], execute=execute)[0], sent)
    (path := tmp_path / "long.mlir").write_text(LONG_TEXT, "utf-8")

    async def main():
        async with AsyncClient() as client:
            return await asyncio.gather(client.run(BUMP, args=[sent]), client.run(path))

    bumped, five = asyncio.run(main())
    check_bumped(bumped, sent)
    assert five.results == [5]
    assert deck.download_blob(hashlib.sha256(LONG_TEXT.encode()).hexdigest()) == path.read_bytes()
    assert deck.compile(LONG_TEXT).llvm_ir


def as_released(transport, request):
    if request.url.path == "/v1/info":
        info = json.loads(transport.forward(request).read())
        del info["limits"]["blob_bytes"]
        return httpx.Response(200, json=info)
    assert b"blob" not in request.read() or b'"base64":"' in request.content
    assert b'"auto"}' not in request.content
    return None


def with_no_room(_, request):
    if request.method == "POST" and request.url.path == "/v1/blobs":
        return httpx.Response(507, json={"title": "", "status": 507, "detail": "full"})
    return None


@pytest.mark.parametrize("server", [as_released, with_no_room])
def test_a_server_that_takes_no_blobs_gets_inline_bodies(deck, server, tmp_path):
    sent, transport = numbers(), Watching(server)
    (path := tmp_path / "long.mlir").write_text(LONG_TEXT + "\n" * 3, "utf-8")
    with Client(transport=transport) as client:
        check_bumped(client.run(BUMP, args=[sent]), sent)
        assert client.run(path).results == [5]
    assert "GET blobs" not in transport.calls


def test_a_blob_that_vanishes_before_its_use_is_sent_again(deck):
    sent = numbers()

    def delete_once(transport, request):
        if request.url.path == "/v1/compile" and transport.calls.count("POST compile") == 1:
            deck.delete_blob(hashlib.sha256(sent.data).hexdigest())

    with Client(transport=Watching(delete_once)) as client:
        check_bumped(client.run(BUMP, args=[sent]), sent)


def test_a_file_past_the_limit_is_refused_unread(deck, tmp_path):
    with (path := tmp_path / "sparse.mlir").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(InvalidRequestError, match="LOWERDECK_BLOB_BYTES"):
        deck.compile(path)
    with pytest.raises(UsageError, match=r"cannot read .*absent\.mlir"):
        deck.compile(tmp_path / "absent.mlir")


def test_blobs_by_hand(deck):
    id = deck.upload_blob(np.float32([3, 1]).data)
    array = {"shape": [2], "dtype": "f32", "blob": id}
    result = deck.run(BUMP, args=[array], arrays="blobs")
    check_bumped(result, np.float32([3, 1]))
    assert deck.download_blob(result.execution.results[0].blob) == np.float32([6, 1]).tobytes()
    wrong = deck.compile(BUMP, execute={"args": [array | {"shape": [3]}]})
    assert "takes 12 bytes, but its blob holds 8" in wrong.diagnostics[0].message
    deck.delete_blob(id)
    with pytest.raises(NotFoundError):
        deck.run(BUMP, args=[array])


def test_progress_is_drawn_and_then_erased(monkeypatch):
    drawn = threading.Event()

    class Screen(io.StringIO):
        def flush(self):
            drawn.set()

    monkeypatch.setattr("sys.stderr", screen := Screen())
    monkeypatch.setattr(progress, "DELAY_S", 0)
    step = progress.Progress("uploading", 655_000_000)
    step.done = 120_000_000
    with step:
        assert drawn.wait(60)
    assert screen.getvalue().startswith("\rlowerdeck: uploading: 120 of 655 MB")
    assert screen.getvalue().endswith("\r\x1b[K")
