"""Runs many small functions before and after a rewrite, in one module, on the same arguments."""

import math
import re
from string import Template

import numpy as np

from lowerdeck.dialects import func
from lowerdeck.ir.verifier import verify
from lowerdeck.syntax.printer import print_module
from support import encoded, lower, parsed, run

_HANDLE = "!transform.any_op"
_DTYPES = {"f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32, "i64": np.int64}


class Case:
    """A function of %a, %b and so on, whose types are $a, $b in the body. It returns %r if it has a `result`.

    An operand is written `3x5?xf32` for a 3x? tensor of which the run passes a 3x5, and `m3xf32` for a memref.
    """

    def __init__(self, body, *operands, result=None, **options):
        self.operands, self.options = operands, options
        self.types = {name: self._type(spec) for name, spec in zip("abcdef", operands, strict=False)}
        self.result = result and Template(result).substitute(self.types)
        self.body = Template(body).substitute(self.types)

    @staticmethod
    def _type(spec):
        kind = "memref" if spec.startswith("m") else "tensor"
        return f"{kind}<{re.sub(r'[0-9]+[?]', '?', spec.removeprefix('m'))}>"

    def function(self, name):
        parameters = ", ".join(f"%{each}: {type}" for each, type in self.types.items())
        arrow, end = (f" -> {self.result}", f"return %r : {self.result}") if self.result else ("", "return")
        return f"func.func @{name}({parameters}){arrow} {{\n{self.body}\n{end}\n}}\n"

    def arguments(self, random):
        """Small whole numbers other than 0, so that float arithmetic is exact and a division is defined."""
        for spec in self.operands:
            *shape, dtype = spec.removeprefix("m").replace("?", "").split("x")
            shape = [int(size) for size in shape]
            data = random.choice([-4, -3, -2, -1, 1, 2, 3, 5], math.prod(shape)).astype(_DTYPES[dtype])
            yield encoded(data.reshape(shape), dtype)


def linalg(head, *operands, body="", outs=1, **options):
    """A case that is one op. `head` is its name and attributes."""
    names = "abcdef"[: len(operands)]

    def group(keyword, some):
        return f"{keyword}({', '.join('%' + n for n in some)} : {', '.join('$' + n for n in some)})" if some else ""

    text = f"linalg.{head} {group('ins', names[:-outs])} {group('outs', names[-outs:])} {body}"
    if operands[-1].startswith("m"):
        return Case(text, *operands, **options)
    arrow = "" if head.split()[0] in ("transpose", "broadcast", "reduce", "map") else f" -> ${names[-1]}"
    return Case(f"%r = {text}{arrow}", *operands, result=f"${names[-1]}", **options)


def generic(loops, subscripts, body, *operands, **options):
    """Capital letters in `loops` are reductions. The body's arguments are %x, %y, %z and %w."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in subscripts.split("|"))
    kinds = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    elements = [spec.removeprefix("m").split("x")[-1] for spec in operands]
    arguments = ", ".join(f"%{name}: {element}" for name, element in zip("xyzw", elements, strict=False))
    head = f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    return linalg(head, *operands, body=f"{{\n^bb0({arguments}):\n{body}\n}}", **options)


def combine(op, type):
    return f"%v = arith.{op} %y, %x : {type}\nlinalg.yield %v : {type}"


def relayout(op, source, dest, **options):
    padding = "padding_value(%v : f32)" * (op == "pack")
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 3]"
    body = f"%v = arith.constant 7.0 : f32\n%r = linalg.{op} %a {padding} {layout} into %b : $a -> $b"
    return Case(body, source, dest, result="$b", **options)


def module_of(cases):
    parameters, lines, results = [], [], []
    for number, case in enumerate(cases):
        parameters += [f"%{name}{number}: {type}" for name, type in case.types.items()]
        operands, types = ", ".join(f"%{name}{number}" for name in case.types), ", ".join(case.types.values())
        lines.append(
            f"{f'%r{number} = ' * bool(case.result)}call @f{number}({operands}) : ({types}) -> ({case.result or ''})"
        )
        results += [(f"%r{number}", case.result)] * bool(case.result)
    names, types = (", ".join(each[i] for each in results) for i in (0, 1))
    end = f"return {names} : {types}" if results else "return"
    main = f"func.func @main({', '.join(parameters)}) -> ({types}) {{\n" + "\n".join([*lines, end]) + "\n}\n"
    return "".join(case.function(f"f{number}") for number, case in enumerate(cases)) + main


def assert_same_results(cases, after, **request):
    random = np.random.default_rng(0)
    arguments = [argument for case in cases for argument in case.arguments(random)]
    expected = run(module_of(cases), *arguments, opt_level=0)
    actual = run(after, *arguments, **{"opt_level": 0, **request})
    outcomes = [(iter(each.results), iter(each.args)) for each in (expected, actual)]
    for case in cases:
        one, other = (
            [case.result and next(results), *(next(args) for _ in case.operands)] for results, args in outcomes
        )
        assert other == one, case.body


def rewritten(cases, rewrite):
    """Calls `rewrite(function, **options)` for each case, and checks the results. Returns each function's text."""
    module = parsed(module_of(cases))
    functions = [op for op in module.walk() if isinstance(op, func.FuncOp)]
    for case, function in zip(cases, functions, strict=False):
        rewrite(function, **case.options)
    verify(module)
    text = print_module(module)
    assert_same_results(cases, text)
    return text.split("func.func")[1:-1]


def last(function, kind):
    return [op for op in function.walk() if isinstance(op, kind)][-1]


def scheduled(cases, **request):
    """Runs each case's `steps` on its function, and checks the results. Returns each function's text, and the response.

    In the steps, %f is the function and %op is the ops that the option `match` names, or else the structured ones.
    A step may leave out its type, as in `%x = specialize %op`, and a set of patterns is written `patterns {a; b}`.
    """
    includes = []
    for number, case in enumerate(cases):
        query = f'ops{{["{name}"]}}' if (name := case.options.get("match")) else "interface{LinalgOp}"
        steps = [
            f'%f = match ops{{["func.func"]}} attributes {{sym_name = "f{number}"}} in %root',
            f"%op = match {query} in %f",
            *case.options["steps"],
        ]
        includes.append(re.sub(r"%(?!root)([a-z]+)", rf"%\1_{number}", "\n".join(map(_spelled, steps))))
    schedule = f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {_HANDLE} {{transform.readonly}}) {{
      {chr(10).join(includes)}
      transform.yield
    }} }}"""
    pipeline = "transform-interpreter,test-transform-dialect-erase-schedule"
    response = lower(module_of(cases) + schedule, pipeline, emit=["mlir", "remarks"])
    assert_same_results(cases, response.mlir, **request)
    return response.mlir.split("func.func")[1:-1], response


def _spelled(step):
    if step.startswith("patterns"):
        sets = "\n".join(f"transform.apply_patterns.{each.strip()}" for each in step[10:-1].split(";"))
        return f"transform.apply_patterns to %f {{\n{sets}\n}} : {_HANDLE}"
    results, rest = step.split(" = ", 1) if step.startswith("%") else ("", step)
    if not results:
        return f"transform.structured.{rest} : {_HANDLE}"
    operands, handles = (", ".join([_HANDLE] * part.count("%")) for part in (rest, results))
    return f"{results} = transform.{'structured.' * ('get_' not in rest)}{rest} : ({operands}) -> ({handles})"
