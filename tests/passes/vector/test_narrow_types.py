"""rewrite_narrow_types keeps every bit."""

import random

from support import run, transform

SCHEDULE = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %f { transform.apply_patterns.vector.rewrite_narrow_types } : !transform.any_op
    transform.yield
  }
}"""
CHAINS = [
    "16xi16 trunci 16xi5 bitcast 10xi8",
    "8xi8 trunci 8xi3 bitcast 1xi24",
    "2xi64 trunci 2xi24 bitcast 3xi16",
    "8xi32 trunci 8xi4",
    "5xi8 bitcast 8xi5 extui 8xi16",
    "5xi8 bitcast 8xi5 extsi 8xi16",
    "3xi64 bitcast 64xi3 extsi 64xi4",
    "3xi8 bitcast 1xi24 extsi 1xi32",
    "8xi2 extsi 8xi32",
]


def test_it_gives_the_results_of_the_casts():
    generator, lines, parameters, arguments, results = random.Random(1), [], [], [], {}
    for number, words in enumerate(map(str.split, CHAINS)):
        types = [f"vector<{each}>" for each in words[::2]]
        lanes, bits = map(int, words[0].split("xi"))
        parameters.append(f"%v{number}_0: {types[0]}")
        arguments.append([generator.getrandbits(bits) for _ in range(lanes)])
        for step, cast in enumerate(words[1::2]):
            name = f"{'vector' if cast == 'bitcast' else 'arith'}.{cast}"
            lines.append(f"%v{number}_{step + 1} = {name} %v{number}_{step} : {types[step]} to {types[step + 1]}")
        results[f"%v{number}_{len(types) - 1}"] = types[-1]
    body, types = "\n".join(lines), ", ".join(results.values())
    ir = f"func.func @main({', '.join(parameters)}) -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types}\n}}"
    rewritten = transform(ir + SCHEDULE, "transform-interpreter,test-transform-dialect-erase-schedule")
    assert "i5>" not in rewritten and "i3>" not in rewritten
    assert rewritten.count("vector.shuffle") >= len(CHAINS)
    assert run(rewritten, *arguments).results == run(ir, *arguments).results
