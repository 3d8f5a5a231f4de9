"""Small valid programs with one seeded mistake each, and upstream's verdict on them."""

import bisect
import re
import subprocess

from lowerdeck.dialects import func
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import types_of
from lowerdeck.ir.types import spell_types
from lowerdeck.ir.verifier import verify
from lowerdeck.syntax.printer import PrintOptions, print_module
from lowerdeck.syntax.registry import OPS
from support import parsed, respond

MAX_OPS = 12
FORMS = (PrintOptions(), PrintOptions(generic=True))
SCALARS = ("i1", "i8", "i32", "i64", "si32", "ui8", "index", "f16", "bf16", "f32", "f64")
LAYOUTS = ("3", "strided<[2]>", "strided<[?, ?], offset: ?>")
SCALAR = r"(?:(?<=x)|(?<![\w.%@#]))(?:[su]?i\d+|b?f\d+|index)\b(?!\.)"
SHAPED = r"(?:vector|memref|tensor)<(?:[^<>]|<[^<>]*>)*>"


def specimens(programs):
    """Each kind of op, alone in a function whose parameters are the values that it uses, in both printed forms."""
    found = {}
    for program in programs:
        for op in parsed(program).walk():
            inside = op.walk()
            kind = (*(each.name for each in inside), *op.attrs, *map(type, op.operand_types))
            if kind in found or len(inside) > MAX_OPS or op.is_terminator or op.parent is None:
                continue
            if (module := _alone(op, inside)) is not None:
                found[kind] = module
    return [print_module(module, options) for module in found.values() for options in FORMS]


def _alone(op, inside):
    used = dict.fromkeys(value for each in inside for value in each.operands)
    outer = [value for value in used if value.op not in inside and value.block.parent_op not in inside]
    module = parsed("" if op.is_symbol else f"func.func @f({_parameters(outer)}) {{ return }}")
    function = next((each for each in module.walk() if isinstance(each, func.FuncOp)), module)
    block, cloner = function.regions[0].entry, Cloner()
    cloner.values.update(zip(outer, block.args, strict=True))
    block.insert(cloner.op(op), block.first)
    try:
        verify(module)
    except CompileError:
        return None
    return module


def _parameters(values):
    return ", ".join(f"%p{n}: {spell_types([type])}" for n, type in enumerate(types_of(values)))


def mutate(random, text, words):
    """`words` are keywords from other programs. A type changes everywhere at once, or in one value's places."""

    def sibling(name):
        return random.choice([other for other in sorted(OPS) if other.split(".")[0] == name.split(".")[0]] or [name])

    def reshaped(type):
        choices = (
            re.sub(r"<(\d+|\?)x", "<", type, count=1),
            type.replace("<", f"<{random.choice('0124?')}x", 1),
            re.sub(r"\d+(?=x)", lambda size: random.choice((size[0], "?", "1", "3")), type),
            re.sub(SCALAR, random.choice(SCALARS), type),
            re.sub(r"^\w+", random.choice(("vector", "memref")), type),
            f"{type[:-1]}, {random.choice(LAYOUTS)}>",
            random.choice(SCALARS),
        )
        return random.choice(choices)

    edits = (
        (SCALAR, lambda _: random.choice(SCALARS), True),
        (SCALAR, lambda _: random.choice(SCALARS), False),
        (r"(?<!x)" + SCALAR, lambda type: f"vector<{random.choice(('', '4x', '2x3x'))}{type}>", True),
        (SHAPED, reshaped, True),
        (SHAPED, reshaped, True),
        (r"(?<![\w%#^.])-?\d+\b(?!\.)", lambda n: str(random.choice((-1, 0, 1, 2, 3, 7, int(n) + 1, 2**31))), False),
        (r"%\w+(?![\w#]| =|: )", lambda _: random.choice(re.findall(r"%\w+", text)), False),
        (r"%\w+(?=[\]),])", lambda value: f"symbol({value})", False),
        (r", [%\w]+(?=[\]),>])", lambda item: random.choice(("", item * 2)), False),
        (r"\b[a-z]+\.[\w.]+", sibling, False),
        (r"(?<=[ <\"])[a-zA-Z_]\w*(?=[ >\",])", lambda _: random.choice(words), False),
        (r"\b[ds]\d\b", lambda _: random.choice(("d0", "d1", "d2", "s0", "0", "d0 + 1")), False),
        (r"(?<=[{ ])\w+ = (?:[^,{}<>\[\]]|<[^<>]*>|\[[^]]*\])+(?:, |(?=}))", lambda _: "", False),
        (r"(?<=[<x])(?:\d+|\?)(?=x)", lambda _: random.choice("?0124"), False),
        (r"(?m)^ {6}.*\n", lambda line: random.choice(("", line * 2)), False),
    )
    while True:
        pattern, change, is_everywhere = random.choice(edits)
        if matches := list(re.finditer(pattern, text)):
            match = random.choice(matches)
            new = change(match[0])
            if is_everywhere:
                mutant = re.sub(pattern, lambda each, old=match[0], new=new: new if each[0] == old else each[0], text)
            else:
                mutant = text[: match.start()] + new + text[match.end() :]
            if mutant != text:
                return mutant


def mutants(random, texts, count):
    words = sorted({word for text in texts for word in re.findall(r"(?<=[<\"])[a-zA-Z_]+(?=[>\",])", text)})
    return list(dict.fromkeys(mutate(random, random.choice(texts), words) for _ in range(count)))


def upstream_errors(texts):
    """For each text, upstream's first error, or None. One that makes upstream abort gets "abort"."""
    joined = "// -----\n".join(texts)
    done = subprocess.run(
        ["mlir-opt-22", "--split-input-file", "--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"],
        input=joined,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
    )
    if done.returncode not in (0, 1):
        half = len(texts) // 2
        return upstream_errors(texts[:half]) + upstream_errors(texts[half:]) if half else ["abort"]
    starts = [1, *(n for n, line in enumerate(joined.split("\n"), 1) if line == "// -----")]
    errors = {}
    for line, message in re.findall(r"(?m)^<stdin>:(\d+):\d+: error: (.*)", done.stderr):
        errors.setdefault(bisect.bisect(starts, int(line)), message)
    outputs = done.stdout.split("// -----")
    assert len(outputs) == len(texts)
    return [None if output.strip() else errors.get(number, "error") for number, output in enumerate(outputs, 1)]


def our_error(text):
    """With `legacy_syntax` off, we claim to accept what upstream does and no more."""
    response = respond(text, pipeline="", emit=["mlir"], legacy_syntax=False)
    return next((each for each in response.diagnostics if each.severity == "error"), None)
