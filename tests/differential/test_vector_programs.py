"""Random vector programs give what NumPy works out, by every pipeline, and what upstream gives where it is right."""

import re

import pytest

from differential.vector_cases import generate
from support import EXPLICIT, assert_round_trips, run, upstream_run

UPSTREAM = f"lower-vector-mask,lower-vector-multi-reduction,convert-vector-to-scf,{EXPLICIT}"
WAYS = [
    {"pipeline": "auto", "opt_level": 2},
    {"pipeline": EXPLICIT, "opt_level": 0, "cpu": "x86-64"},
    {"pipeline": f"canonicalize,cse,{UPSTREAM}", "opt_level": 1},
    {
        "pipeline": "convert-vector-to-llvm,lower-affine,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts",
        "opt_level": 0,
    },
    {
        "pipeline": "lower-vector-multi-reduction{lowering-strategy=inner-reduction},"
        f"convert-vector-to-scf{{target-rank=2}},lower-vector-mask,{EXPLICIT}",
        "opt_level": 2,
        "cpu": "x86-64",
    },
]


def assert_prints(program, stdout):
    lines = stdout.splitlines()
    assert len(lines) == len(program.expected)
    for line, (numbers, function) in zip(lines, program.expected, strict=True):
        printed = [(int(word) + 2**63) % 2**64 - 2**63 for word in re.findall(r"[^\s(),]+", line)]
        assert printed == numbers, program.functions[function]


@pytest.mark.parametrize("seed", range(len(WAYS)))
def test_results_are_those_of_numpy(seed):
    program = generate(seed, portable=False)
    assert_prints(program, run(program.text, **WAYS[seed % len(WAYS)]).stdout)


@pytest.mark.parametrize("seed", range(100, 103))
def test_results_are_those_of_upstream(seed):
    program = generate(seed, portable=True)
    assert_prints(program, upstream_run(program.text, UPSTREAM))
    assert_prints(program, run(program.text, pipeline=UPSTREAM).stdout)


def test_both_forms_of_syntax_round_trip():
    assert_round_trips(generate(200, portable=False, rounds=4).text)
