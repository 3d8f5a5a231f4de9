"""Loop annotations reach LLVM as the metadata that mlir-translate writes."""

import random
import re

import pytest

from lowerdeck.dialects.llvm.loop_annotations import ANNOTATION, SETTINGS
from support import EXPLICIT, assert_round_trips, fails, lower, needs, upstream

UNROLL = "#llvm.loop_annotation<unroll = <count = 3>>"
LOOPS = {
    "scf.for": "scf.for %i = %zero to %n step %one { BODY } HINT",
    "scf.parallel": "scf.parallel (%i) = (%zero) to (%n) step (%one) { BODY } HINT",
    "affine.for": "affine.for %i = 0 to %n { BODY } HINT",
    "affine.parallel": "affine.parallel (%i) = (0) to (symbol(%n)) { BODY } HINT",
    "scf.while": """%end = scf.while (%j = %zero) : (index) -> index {
        %more = arith.cmpi slt, %j, %n : index
        scf.condition(%more) %j : index
      } do { ^bb0(%i: index): BODY
        %next = arith.addi %i, %one : index
        scf.yield %next : index
      } attributes HINT""",
    "cf.cond_br": """cf.br ^loop(%zero : index)
      ^loop(%i: index): BODY
        %next = arith.addi %i, %one : index
        %more = arith.cmpi slt, %next, %n : index
        cf.cond_br %more, ^loop(%next : index), ^done HINT
      ^done:""",
}


def printing(loop, hint):
    body = LOOPS[loop].replace("BODY", "vector.print %i : index").replace("HINT", f"{{{hint}}}")
    constants = "%zero = arith.constant 0 : index  %one = arith.constant 1 : index"
    return f"func.func @main(%n: index) {{ {constants}\n{body}\nreturn }}"


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("key", "pipeline"), [("loop_annotation", "auto"), ("llvm.loop_annotation", f"canonicalize,{EXPLICIT}")]
)
def test_llvm_follows_the_annotation_of_every_kind_of_loop(loop, key, pipeline):
    fields = {"emit": ["llvm_ir", "optimized_llvm_ir"], "execute": {"args": [4]}}
    response = lower(printing(loop, f"{key} = {UNROLL}"), pipeline, **fields)
    assert '!0 = distinct !{!0, !{!"llvm.loop.unroll.count", i32 3}}' in response.llvm_ir
    assert len(re.findall(r"call void @print[UI]64", response.optimized_llvm_ir)) >= 3
    assert response.execution.stdout == "0\n1\n2\n3\n"


def test_a_hint_that_cannot_be_followed_is_a_warning_and_not_the_programs_output():
    ir = printing("scf.for", "loop_annotation = #llvm.loop_annotation<vectorize = <disable = false>>")
    response = lower(ir, execute={"args": [2]})
    assert [(each.code, each.line) for each in response.diagnostics] == [("loop_hint_ignored", 2)]
    assert response.execution.stderr == ""


def random_options(rng, kind, depth):
    values = {
        "true or false": lambda: rng.choice(["true", "false"]),
        "an integer": lambda: f"{rng.randrange(1, 9)}{rng.choice(['', ' : i32'])}",
        "access groups": lambda: rng.choice(["#a", "#b, #a"]),
    }
    settings = [
        f"{key} = {values[wanted]() if wanted in values else random_options(rng, wanted, depth + 1)}"
        for key, wanted in SETTINGS[kind].items()
        if kind == "loop_interleave"
        or (rng.random() < 0.7 and (wanted in values or (wanted in SETTINGS and depth < 2)))
    ]
    return f"<{', '.join(settings)}>"


def annotated(annotation):
    return f"""#a = #llvm.access_group<id = distinct[0]<>>
    #b = #llvm.access_group<id = distinct[1]<>>
    llvm.func @f(%c: i1, %p: !llvm.ptr) {{
      llvm.br ^loop
    ^loop:
      %x = llvm.load %p {{access_groups = [#a]}} : !llvm.ptr -> i32
      llvm.store %x, %p {{access_groups = [#a, #b]}} : i32, !llvm.ptr
      llvm.cond_br %c, ^loop, ^done {{loop_annotation = #llvm.loop_annotation{annotation}}}
    ^done:
      llvm.return
    }}"""


def metadata(llvm_ir):
    """As LLVM prints it, which numbers the nodes in one way."""
    llvm_ir = re.sub(r"^!llvm.module.flags.*", "", llvm_ir, flags=re.MULTILINE)
    return re.findall(r"!.*", upstream("opt-22", "-S", text=llvm_ir))


@needs("mlir-translate-22", "opt-22")
@pytest.mark.parametrize("seed", range(6))
def test_the_metadata_is_that_of_mlir_translate(seed):
    ir = annotated(random_options(random.Random(seed), ANNOTATION, 0))
    assert metadata(lower(ir).llvm_ir) == metadata(upstream("mlir-translate-22", "--mlir-to-llvmir", text=ir))


def test_annotations_round_trip():
    ir = annotated(random_options(random.Random(9), ANNOTATION, 0))
    assert_round_trips(ir.replace("#a, #b", "#a").replace("#b, #a", "#a"))
    assert_round_trips(printing("scf.for", 'a = #llvm.loop_annotation<startLoc = loc(fused["x":1:2, "y":3:4])>'))


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ("<unrol = <>>", "expected one of"),
        ("<unroll = <full = 3>>", "'full' takes true or false"),
        ("<unroll = #llvm.loop_peeled<>>", "takes an #llvm.loop_unroll"),
        ("<mustProgress = true, mustProgress = true>", "given twice"),
        ("<interleave = <>>", "needs a 'count'"),
    ],
)
def test_a_malformed_annotation_is_refused_at_its_line(annotation, message):
    error = fails(annotated(annotation), legacy_syntax=False)
    assert (error.line, message in error.message) == (8, True)
