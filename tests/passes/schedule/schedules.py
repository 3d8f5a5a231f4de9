"""Short ways to write schedules, and to compare functions before and after them."""

import re

from passes.linalg.rewrites import assert_same_results, module_of
from support import lower

ANY = "!transform.any_op"


def expand(steps):
    """`:: 1 -> 2` stands for a function type of handles, `OP` for a handle's type, and `.x` for `transform.x`."""

    def signature(match):
        inputs, results = (", ".join([ANY] * int(count)) for count in match.groups())
        return f": ({inputs}) -> {results if results == ANY else f'({results})'}"

    steps = re.sub(r"(?<![\w\"\])}>])\.(?=[a-z])", "transform.", re.sub(r":: (\d+) -> (\d+)", signature, steps))
    return re.sub(r"\bOP\b", ANY, steps)


def scheduled(payload, steps, others=""):
    """The entry point's argument is %root. `others` are more named sequences."""
    main = f".named_sequence @__transform_main(%root: OP {{transform.readonly}}) {{\n{steps}\n.yield\n}}"
    return (
        f"{payload}\nmodule attributes {{transform.with_named_sequence}} {{\n{expand(f'{others}{chr(10)}{main}')}\n}}\n"
    )


def compared(cases, **request):
    """Runs each case's `steps`, with %f for its function and %op for the last op in it that can be tiled.

    Checks that the results stay. Returns the text of each function, and the warnings' messages.
    """
    steps = "".join(
        f"""%f{number} = .structured.match attributes {{sym_name = "f{number}"}} in %root :: 1 -> 1
        .sequence %f{number} : OP failures(propagate) {{
        ^bb0(%f: OP):
          %all = .structured.match interface{{TilingInterface}} in %f :: 1 -> 1
          %p:{case.options.get("ops", 1) - 1}, %op = .split_handle %all :: 1 -> {case.options.get("ops", 1)}
          {case.options["steps"]}
        }}
        """.replace("%p:0, ", "")
        for number, case in enumerate(cases)
    )
    pipeline = "transform-interpreter,test-transform-dialect-erase-schedule"
    response = lower(scheduled(module_of(cases), steps), pipeline, emit=["mlir"])
    assert_same_results(cases, response.mlir, **request)
    return response.mlir.split("func.func")[1:-1], [warning.message for warning in response.diagnostics]
