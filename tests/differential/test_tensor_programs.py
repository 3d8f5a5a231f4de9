"""Random tensor programs give what NumPy works out, in place and with every write copied."""

from dataclasses import replace

import numpy as np
import pytest

from differential.buffer_interpreter import Interpreter
from differential.tensor_programs import PARAMETERS, SHAPES, Program, joined
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.verifier import verify
from lowerdeck.passes.base import Context
from lowerdeck.passes.bufferize.layouts import LAYOUT_CHOICES
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize
from support import lower, parsed, seeds

BATCH = 10
BOUNDARIES = "bufferize-function-boundaries"
IN_PLACE = [
    "auto",
    f"one-shot-bufferize{{{BOUNDARIES}}},auto",
    "canonicalize,cse,auto",
    f"cse,one-shot-bufferize{{{BOUNDARIES} function-boundary-type-conversion=identity-layout-map}},auto",
]
COPYING = f"one-shot-bufferize{{{BOUNDARIES} copy-before-write}},auto"


def arguments_for(seed):
    rng = np.random.default_rng(seed)
    return [int(rng.integers(60)), *(rng.integers(99, size=SHAPES[type], dtype=np.int32) for type in PARAMETERS)]


def batch(chosen):
    """One module whose entry calls each program, with its arguments and its results."""
    programs = [Program(seed) for seed in chosen]
    arguments = arguments_for(chosen[0])
    types, lines, names = joined(["index", *PARAMETERS]), [], []
    for program in programs:
        own = [f"%{program.name}_{i}" for i in range(len(program.result_types))]
        lines.append(
            f"{joined(own)} = call @{program.name}(%n, %a, %b, %c) : ({types}) -> ({joined(program.result_types)})"
        )
        names += own
    results = joined(type for program in programs for type in program.result_types)
    head = f"func.func @main({joined(map('%{}: {}'.format, 'nabc', ['index', *PARAMETERS]))}) -> ({results})"
    main = "\n".join([f"{head} {{", *lines, f"return {joined(names)} : {results}", "}"])
    expected = [(program.name, result.tolist()) for program in programs for result in program.model(*arguments)]
    return "".join(program.text for program in programs) + main, [np.asarray(a).tolist() for a in arguments], expected


def check(chosen, pipeline, *, checks=False):
    text, arguments, expected = batch(chosen)
    fields = {"execute": {"args": arguments, "checks": checks}, "target": {"opt_level": 0}, "emit": []}
    response = lower(text, pipeline, verify_each=False, **fields)
    assert not response.diagnostics
    wrong = [name for (name, want), got in zip(expected, response.execution.results, strict=True) if got != want]
    assert not wrong, pipeline


@pytest.mark.parametrize("first", seeds(40)[::BATCH])
def test_compiled_programs_give_numpys_results(first):
    chosen, pipeline = range(first, first + BATCH), IN_PLACE[first // BATCH % len(IN_PLACE)]
    check(chosen, pipeline, checks=pipeline == "auto")
    check(chosen, COPYING)


@pytest.mark.parametrize("first", seeds(200)[::100])
def test_bufferized_programs_give_numpys_results(first):
    for seed in range(first, first + 100):
        program, arguments = Program(seed), arguments_for(seed)
        module, expected = parsed(program.text), [result.tolist() for result in program.model(*arguments)]
        in_place = OneShotBufferize(
            bufferize_function_boundaries=True,
            function_boundary_type_conversion=LAYOUT_CHOICES[seed % 3],
            write_public_arguments=bool(seed % 2),
        )
        for action, ir in ((replace(in_place, copy_before_write=True), Cloner().op(module)), (in_place, module)):
            action.run(ir, Context())
            buffers = [np.array(argument) for argument in arguments[1:]]
            for buffer in buffers:
                buffer.flags.writeable = action.write_public_arguments
            results = Interpreter(ir).call(program.name, arguments[0], *buffers)
            assert [result.tolist() for result in results] == expected, (seed, action)
        verify(module)
