"""Writes released/, the record of what commit 876a2de offered and stored, by running that commit's code:

    mkdir old && git archive 876a2de | tar -x -C old
    PYTHONPATH=old/service:old/api_schemas:tests python tests/promises/record.py

Never run it on later code to make a test pass. It needs Linux and nats-server.
"""

import json
import os
import signal
import tarfile
from pathlib import Path

from promises import surface
from server.harness import KEYS, LOWERDECK, MODES, Deployment, bearer, children, eventually

RELEASED = Path(__file__).with_name("released")
# NATS drops expired messages as it loads a stream, by the limit stored with it. So that limit outlasts the project.
CENTURY_S = 100 * 365 * 86400
STORE_SETTINGS = {"api_keys": ",".join(map(":".join, KEYS.items())), "result_ttl_s": CENTURY_S}
STORE_FOLDERS = {"local": "data", "nats": "nats"}

SCALE = """func.func private @printI64(i64)
func.func @scale(%m: memref<?xi64>, %k: i64) -> i64 {
  %c0 = arith.constant 0 : index
  %x = memref.load %m[%c0] : memref<?xi64>
  %y = arith.divsi %x, %k : i64
  memref.store %y, %m[%c0] : memref<?xi64>
  call @printI64(%x) : (i64) -> ()
  return %y : i64
}
"""
IDENTITY = "func.func @main(%m: memref<2xi32>) -> memref<2xi32> { return %m : memref<2xi32> }"
ENCODED = {"shape": [2], "dtype": "i32", "base64": "AQAAAAIAAAA="}
OUTPUTS = ["llvm_ir", "mlir", "optimized_llvm_ir", "assembly", "trace", "line_map", "signatures", "upgraded"]
LARGE = "// " + "é" * 300_000 + "\n"  # more than one NATS message holds


def scale(first, divisor, prefix="", **execute):
    return {"ir": prefix + SCALE, "execute": {"entry": "scale", "args": [[first, 1], divisor], **execute}}


CALLS = [
    ("POST /v1/compile", {"ir": SCALE}),
    ("POST /v1/compile", {"ir": SCALE, "emit": OUTPUTS, "cache": False, "legacy_syntax": False}),
    ("POST /v1/compile", {"ir": IDENTITY, "emit": ["assembly"], "target": {"triple": "aarch64-unknown-linux-gnu"}}),
    ("POST /v1/compile", {"ir": SCALE, "pipeline": "builtin.module(func.func(cse),convert-to-llvm)"}),
    ("POST /v1/compile", {"ir": SCALE, "pipeline": "--canonicalize --cse", "emit": ["mlir"]}),
    ("POST /v1/compile", {"ir": SCALE, "pipeline": ["cse", {"name": "convert-to-llvm", "options": {}}]}),
    (
        "POST /v1/compile",
        {"ir": '"a.b"() : () -> ()', "pipeline": "", "emit": ["mlir"], "allow_unregistered_dialects": True},
    ),
    ("POST /v1/compile", {"ir": "\nfunc.func @f() { return %x : i32 }", "filename": "f.mlir"}),
    ("POST /v1/compile", scale(84, 2, timeout_s=30, device="cpu") | {"target": {"opt_level": 0}}),
    ("POST /v1/compile", scale(84, 2, checks=True)),
    ("POST /v1/compile", scale(84, 0)),
    ("POST /v1/compile", {"ir": IDENTITY, "execute": {"args": [ENCODED], "arrays": "base64"}}),
    ("POST /v1/compile", {"ir": SCALE, "target": {"opt_level": 9}}),
    ("POST /v1/batch", {"requests": [scale(6, 3), {"ir": "nonsense"}, {"ir": 1}]}),
    ("POST /v1/jobs", scale(6, 3)),
    ("POST /v1/snippets", scale(6, 3)),
    *((f"{method} /v1/jobs/{'0' * 32}", None) for method in ("GET", "DELETE")),
    *((f"GET {path}", None) for path in (f"/v1/snippets/{'0' * 32}", "/v1/info", "/healthz", "/readyz")),
]
# The fields whose values are promised. Of the others, such as LLVM IR and timings, only the type is.
EXACT = {"status", "state", "severity", "code", "line", "column", "path", "results", "args", "stdout", "parameters"}


def outline(value):
    """An answer with its promised values, and the names of the others' types."""
    if isinstance(value, dict):
        return {name: item if name in EXACT else outline(item) for name, item in value.items() if item is not None}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [outline(item) for item in (value[:1] if "pass" in value[0] else value)]
    return type(value).__name__


def record_calls():
    with Deployment("local", LOWERDECK) as deployment:
        client, calls = deployment.start().client, []
        for route, body in CALLS:
            reply = client.request(*route.split(), json=body)
            calls.append({"route": route, "body": body, "code": reply.status_code, "answer": outline(reply.json())})
        lines = client.get("/metrics").text.splitlines()
        return {"calls": calls, "metrics": [line for line in lines if line.startswith("# TYPE lowerdeck")]}


def record_store(mode):
    """Leaves the store as a crash would, with the answers that the server gave until then in contents.json."""
    with Deployment(mode, LOWERDECK, lease_s=60, **STORE_SETTINGS) as deployment:
        server = deployment.start().with_headers(bearer(KEYS["ci"]))
        (engine,) = children((deployment.workers or [server])[0].process.pid)
        snippets = [scale(1, 1), {"ir": LARGE, "pipeline": "cse"}]
        paths = [f"/v1/snippets/{server.client.post('/v1/snippets', json=body).json()['id']}" for body in snippets]
        long_answer = {"ir": f'module attributes {{a.b = "{"x" * 600_000}"}} {{}}', "emit": ["mlir"]}
        for body in (scale(84, 2), scale(84, 0), {"ir": "nonsense"}, long_answer):
            paths.append(server.submit(**body))
            assert server.job(paths[-1], wait=60)["state"] == "done"

        os.kill(engine, signal.SIGSTOP)
        unfinished = {server.submit(**scale(10, 2)): 5}
        eventually(lambda: server.job(*unfinished)["state"] == "running")
        unfinished |= {server.submit(**scale(12, 2)): 6, server.submit(**scale(14, 2, LARGE)): 7}
        paths.append(server.submit(**scale(16, 2)))
        server.client.delete(paths[-1]).raise_for_status()
        assert [server.job(path)["state"] for path in unfinished] == ["running", "queued", "queued"]
        contents = {"kept": {path: server.client.get(path).json() for path in paths}, "unfinished": unfinished}
        for program in (server, *deployment.workers):
            program.kill()
        if mode == "nats":
            deployment.nats.process.terminate()
            deployment.nats.process.wait()

        (deployment.folder / "contents.json").write_text(json.dumps(contents))
        with tarfile.open(RELEASED / f"{mode}.tar.xz", "w:xz") as archive:
            for name in (STORE_FOLDERS[mode], "contents.json"):
                archive.add(deployment.folder / name, name)


def write(name, value):
    """One line for each entry four levels down, which keeps the file both short and searchable."""

    def spell(value, depth):
        if depth == 0 or not value or not isinstance(value, dict | list):
            return json.dumps(value)
        if isinstance(value, list):
            return "[\n" + ",\n".join(spell(item, 0) for item in value) + "\n]"
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {spell(item, depth - 1)}" for key, item in value.items()) + "\n}"

    (RELEASED / name).write_text(spell(value, 4) + "\n")


if __name__ == "__main__":
    write("surface.json", surface.describe())
    write("calls.json", record_calls())
    for each in MODES:
        record_store(each)
