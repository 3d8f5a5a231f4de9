"""Requests for the real engine whose right answers are known, each different from every other."""

import base64
import struct
from collections.abc import Callable
from typing import NamedTuple

SUM = """
func.func @main(%m: memref<?xi32>) -> i32 {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %size = memref.dim %m, %c0 : memref<?xi32>
  %start = arith.constant {number} : i32
  %sum = scf.for %i = %c0 to %size step %c1 iter_args(%so_far = %start) -> i32 {{
    %x = memref.load %m[%i] : memref<?xi32>
    %next = arith.addi %so_far, %x : i32
    scf.yield %next : i32
  }}
  return %sum : i32
}}"""
ASSERTION = """
func.func @main(%ok: i1) {{
  cf.assert %ok, "number {number}"
  return
}}"""
ENDLESS = "func.func @main() {\n  cf.br ^again\n^again:\n  cf.br ^again\n}"


class Case(NamedTuple):
    request: dict
    status: str
    holds: Callable[[dict], bool] = lambda _: True

    def check(self, response):
        assert response["status"] == self.status, response["diagnostics"]
        assert self.holds(response), response


def _says(words):
    return lambda response: words in response["diagnostics"][0]["rendered"]


def lowering(number):
    return Case({"ir": SUM.format(number=number)}, "ok", lambda response: f" {number}, " in response["llvm_ir"])


def assembly(number):
    request = {"ir": SUM.format(number=number), "emit": ["assembly"]}
    return Case(request, "ok", lambda response: str(number) in response["assembly"])


def run(number):
    request = {"ir": SUM.format(number=number), "execute": {"args": [[1, 2, number]]}}
    return Case(request, "ok", lambda response: response["execution"]["results"] == [2 * number + 3])


def large_run(number):
    """Its request and its response are both too large for one NATS message."""
    count = 300_000
    array = {"shape": [count], "dtype": "i32", "base64": base64.b64encode(struct.pack("<i", 3) * count).decode()}
    request = {"ir": SUM.format(number=number), "execute": {"args": [array]}}
    expected = {"results": [number + 3 * count], "args": [array]}
    return Case(request, "ok", lambda response: expected.items() <= response["execution"].items())


def syntax_error(number):
    return Case({"ir": f"func.func @f() {{ return %v{number} : i32 }}"}, "compile_error", _says(f"%v{number}"))


def unknown_pass(number):
    return Case({"ir": "", "pipeline": f"pass-{number}"}, "compile_error", _says(f"pass-{number}"))


def too_deep(number):
    return Case({"ir": f"// {number}\n" + "module {" * 300}, "limit_exceeded", _says("200"))


def failed_assertion(number):
    request = {"ir": ASSERTION.format(number=number), "execute": {"args": [False]}}
    return Case(request, "runtime_error", _says(f"number {number}"))


def endless_run(number):
    return Case({"ir": ENDLESS, "filename": f"{number}.mlir", "execute": {"timeout_s": 0.05}}, "timeout")


SOUND = {lowering: 75, run: 20, assembly: 4, large_run: 1}
FAULTY = {syntax_error: 35, unknown_pass: 20, too_deep: 20, failed_assertion: 20, endless_run: 5}


def draw(random, number, kinds):
    (kind,) = random.choices(list(kinds), list(kinds.values()))
    return kind(100_000 + number)
