"""Handles, failures and control flow in schedules."""

import pytest

from lowerdeck.dialects.transform.base import PatternSetOp, TransformOp
from lowerdeck.passes.schedule.steps import PATTERN_SETS, STEPS
from lowerdeck.syntax.registry import OPS
from passes.schedule.schedules import expand, scheduled
from support import assert_round_trips, fails, lower, run, transform

RUN = "transform-interpreter"
PAYLOAD = """!t = tensor<4x6xf32>
func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x6xf32>) -> !t {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !t
  %filled = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %product = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x6xf32>) outs(%filled : !t) -> !t
  %sum = linalg.add ins(%product, %product : !t, !t) outs(%empty : !t) -> !t
  return %sum : !t
}"""
FILL, MATMUL, ADD = 5, 6, 7  # their lines
FIND = """%ops = .structured.match interface{LinalgOp} in %root :: 1 -> 1
%fill, %matmul, %add = .split_handle %ops :: 1 -> 3
%function = .get_parent_op %ops {isolated_from_above, deduplicate} :: 1 -> 1
"""
I64, VALUE = "!transform.param<i64>", "!transform.any_value"
MARK = '.debug.emit_remark_at %found, "here" : OP'
MATCHERS = f"""
.named_sequence @contraction(%op: OP {{transform.readonly}}) -> OP {{
  %same = .match.structured failures(propagate) %op : (OP) -> OP {{
  ^bb0(%it: OP):
    .match.structured.body %it {{contraction = ["arith.mulf", "arith.addf"]}} : OP
    .match.structured.dim %it[except(-1)] {{parallel}} : OP
    .match.structured.input %it[all] {{projected_permutation}} : OP
    %rank = .match.structured.rank %it : (OP) -> {I64}
    %three = .param.constant 3 : i64 -> {I64}
    .match.param.cmpi eq %rank, %three : {I64}
    .match.structured.yield %it : OP
  }}
  .yield %same : OP
}}
.named_sequence @is_add(%op: OP {{transform.readonly}}) -> OP {{
  .match.operation_name %op ["linalg.add"] : OP
  .yield %op : OP
}}
.named_sequence @generalize(%op: OP {{transform.consumed}}) -> OP {{
  %generic = .structured.generalize %op :: 1 -> 1
  .yield %generic : OP
}}
"""
FINDERS = {
    '%found = .structured.match ops{["linalg.add", "linalg.fill"]} in %root :: 1 -> 1': [FILL, ADD],
    "%found = .structured.match filter_result_type = f32 filter_operand_types = [f32] in %add :: 1 -> 1": [ADD],
    "%found = .get_producer_of_operand %matmul[2] :: 1 -> 1": [FILL],
    "%found = .get_consumers_of_result %fill[0] :: 1 -> 1": [MATMUL],
    f"%v = .get_operand %matmul[-1] : (OP) -> {VALUE}\n%found = .get_defining_op %v : ({VALUE}) -> OP": [FILL],
    f"%v = .get_result %ops[all] : (OP) -> {VALUE}\n%found = .get_defining_op %v : ({VALUE}) -> OP": [
        FILL,
        MATMUL,
        ADD,
    ],
    '%found = .select "linalg.add" in %ops :: 1 -> 1': [ADD],
    "%found = .merge_handles deduplicate %add, %fill, %add : OP": [FILL, ADD],
    "%copies = .replicate num(%ops) %add : OP, OP\n%c:2, %found = .split_handle %copies :: 1 -> 3": [ADD],
    "%first, %found = .split_handle %ops {overflow_result = 1} :: 1 -> 2": [MATMUL, ADD],
    '%c = .cast %add : OP to !transform.op<"linalg.add">\n%found = .cast %c : !transform.op<"linalg.add"> to OP': [ADD],
    "%found = .collect_matching @contraction in %root :: 1 -> 1": [MATMUL],
    "%found = .include @generalize failures(propagate) (%fill) :: 1 -> 1": [FILL],
    "%same, %found = .foreach_match in %function @contraction -> @generalize, @is_add -> @generalize :: 1 -> 2": [
        MATMUL,
        ADD,
    ],
    """%found = .foreach %ops : OP -> OP {
       ^bb0(%each: OP):
         %generic = .structured.generalize %each :: 1 -> 1
         .yield %generic : OP
       }""": [FILL, MATMUL, ADD],
    """%found = .sequence %ops : OP -> OP failures(suppress) {
       ^bb0(%all: OP):
         %a, %b = .split_handle %all :: 1 -> 2
         .match.operation_empty %a : OP
         %adds = .select "linalg.add" in %all :: 1 -> 1
         .yield %adds : OP
       }""": [ADD],
    """%found = .match.structured %matmul : (OP) -> OP {
       ^bb0(%it: OP):
         %user = .match.structured.result %it[0] single :: 1 -> 1
         %maker = .match.structured.init %it[0] :: 1 -> 1
         %both = .merge_handles %user, %maker : OP
         .match.structured.yield %both : OP
       }""": [FILL, ADD],
}
PARAMS = f"""%n = .num_associations %ops : (OP) -> {I64}
.debug.emit_param_as_remark %n, "ops:" at %function : {I64}, OP
%v = .get_result %add[0] : (OP) -> {VALUE}
%type = .get_type elemental %v : ({VALUE}) -> !transform.type
.debug.emit_param_as_remark %type : !transform.type
.match.structured %matmul : OP {{
^bb0(%it: OP):
  %sizes = .match.structured.dim %it[all] : (OP) -> {I64}
  .debug.emit_param_as_remark %sizes : {I64}
  %d:4 = .match.structured.classify_contraction_dims %it : (OP) -> ({I64}, {I64}, {I64}, {I64})
  .debug.emit_param_as_remark %d#3 : {I64}
  %inputs = .match.structured.num_inputs %it : (OP) -> {I64}
  %bits = .match.structured.elemental_bitwidth %v : ({VALUE}) -> {I64}
  %both = .merge_handles %inputs, %bits : {I64}
  .debug.emit_param_as_remark %both : {I64}
}}
.annotate %add "tag" = %n : OP, {I64}
.verify %function : OP
.print %add {{name = "the sum", skip_regions}} : OP"""
ALTERNATIVES = """.alternatives %function : OP {
^bb0(%copy: OP):
  %all = .structured.match interface{LinalgOp} in %copy :: 1 -> 1
  %generic = .structured.generalize %all :: 1 -> 1
  .match.operation_empty %generic : OP
}, {
^bb0(%copy: OP):
  .annotate %copy "second" : OP
}"""
TO_LOOPS = """%tile, %loop = .structured.fuse %add tile_sizes [3, 0] interchange [1, 0] {apply_cleanup} :: 1 -> 2
.apply_patterns to %function {
  .apply_patterns.tensor.fold_tensor_empty
  .apply_patterns.linalg.tiling_canonicalization
} {apply_cse} : OP
.apply_licm to %loop : OP
.apply_cse to %loop : OP
.apply_dce to %loop : OP
.bufferization.eliminate_empty_tensors %function : OP
%empties = .structured.match ops{["tensor.empty"]} in %function : (OP) -> !transform.op<"tensor.empty">
.bufferization.empty_tensor_to_alloc_tensor %empties
    : (!transform.op<"tensor.empty">) -> !transform.op<"bufferization.alloc_tensor">
%module = .get_parent_op %function :: 1 -> 1
%buffers = .bufferization.one_shot_bufferize layout{IdentityLayoutMap} %module
    {bufferize_function_boundaries = true, memcpy_op = "linalg.copy"} :: 1 -> 1
%main = .structured.match ops{["func.func"]} in %buffers :: 1 -> 1
.bufferization.buffer_loop_hoisting %main : OP
%rounds = .param.constant 2 : i64 -> !transform.param<i64>
%tidy = .apply_registered_pass "canonicalize" with options = {"max-iterations" = %rounds} to %main
    : (OP, !transform.param<i64>) -> OP
%left = .structured.match interface{LinalgOp} in %tidy :: 1 -> 1
%loops = .structured.convert_to_loops %left :: 1 -> 1"""
ARGUMENTS = [[[float(i + j) for j in range(8)] for i in range(4)], [[float(i - j) for j in range(6)] for i in range(8)]]


def module(steps):
    return scheduled(PAYLOAD, FIND + steps, MATCHERS)


def remarks(steps):
    return lower(module(steps), RUN, emit=["remarks"]).remarks


def test_every_op_has_a_step():
    missing = [op.name for op in OPS.values() if issubclass(op, TransformOp) and op not in STEPS]
    missing += [op.name for op in OPS.values() if issubclass(op, PatternSetOp) and op not in PATTERN_SETS]
    assert missing == []


@pytest.mark.parametrize(("steps", "lines"), FINDERS.items(), ids=range(len(FINDERS)))
def test_handles_hold_the_right_ops(steps, lines):
    assert [remark.line for remark in remarks(f"{steps}\n{MARK}")] == lines


def test_parameters_and_printing():
    *values, printed = (remark.message for remark in remarks(PARAMS))
    assert values == ["ops: 3 : i64", "f32", "4 : i64, 6 : i64, 8 : i64", "2 : i64", "2 : i64, 32 : i64"]
    assert printed.startswith("the sum:\n") and "linalg.add {tag = 3 : i64}" in printed


def test_schedules_round_trip():
    sequences = "".join(
        f".named_sequence @s{number}(%root: OP {{transform.consumed}}) {{\n{FIND}{steps}\n.yield\n}}\n"
        for number, steps in enumerate([*FINDERS, PARAMS, ALTERNATIVES, TO_LOOPS])
    )
    assert_round_trips(scheduled("", "", MATCHERS + sequences))


def test_an_alternative_that_fails_is_undone():
    text = transform(module(ALTERNATIVES), RUN)
    assert "linalg.generic" not in text and "attributes {second}" in text


def test_a_schedule_from_tensors_to_loops_keeps_the_result():
    text = transform(module(TO_LOOPS), f"{RUN},test-transform-dialect-erase-schedule")
    assert not any(word in text for word in ("linalg.", "tensor", "transform"))
    assert run(text, *ARGUMENTS).results == run(PAYLOAD, *ARGUMENTS).results


def test_a_handle_follows_the_op_that_replaces_its_own():
    payload = """func.func @main(%n: index) -> index {
      %a = affine.apply affine_map<(d) -> (d + 1)>(%n)
      %b = affine.apply affine_map<(d) -> (d + 1)>(%n)
      %unused = arith.muli %a, %a : index
      %c = arith.addi %a, %b : index
      return %c : index
    }"""
    steps = """%found = .structured.match ops{["affine.apply", "arith.muli"]} in %root :: 1 -> 1
        %function = .get_parent_op %found {deduplicate} :: 1 -> 1
        .apply_cse to %function : OP
        %first, %second = .split_handle %found :: 1 -> 2
        .debug.emit_remark_at %second, "here" : OP"""
    assert [remark.line for remark in lower(scheduled(payload, steps), RUN, emit=["remarks"]).remarks] == [2]


@pytest.mark.parametrize(
    ("consumer", "used"),
    [
        (".structured.generalize %add :: 1 -> 1", "%add"),
        (".structured.generalize %add :: 1 -> 1", "%ops"),
        ('.apply_registered_pass "cse" to %function :: 1 -> 1', "%fill"),
        (".include @generalize failures(propagate) (%add) :: 1 -> 1", "%add"),
    ],
)
def test_a_consumed_handle_is_an_error_that_shows_both_lines(consumer, used):
    error = fails(module(f"{consumer}\n.print {used} : OP"), RUN)
    assert (error.code, error.message) == ("consumed_handle", f"'transform.print' uses {used}, which is consumed")
    assert error.notes[0].line == error.line - 1


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (".split_handle %ops :: 1 -> 2", "it has 2 results, but the handle has 3 items"),
        (".structured.generalize %function :: 1 -> 1", "not to 'func.func'"),
        ('.cast %ops : OP to !transform.op<"linalg.add">', "cannot stand for 'linalg.fill'"),
        (".structured.tile_using_for %add tile_sizes [1, 1, 1] :: 1 -> 4", "3 sizes for an op with 2 loops"),
        (".structured.tile_using_for %add tile_sizes [1, 1] :: 1 -> 2", "so it needs 3 results"),
        (".structured.tile_using_for %add tile_sizes [-2] :: 1 -> 2", "a size is negative"),
        (".structured.tile_using_for %add tile_sizes [%fill] :: 2 -> 2", "one result of type index"),
        (".structured.convert_to_loops %add :: 1 -> 1", "bufferize first"),
        ('.apply_registered_pass "cannonicalize" to %function :: 1 -> 1', "cannonicalize"),
        ('.apply_registered_pass "transform-interpreter" to %root :: 1 -> 1', "cannot run"),
        (".include @__transform_main failures(suppress) (%root) :: 1 -> 0", "already running"),
        (".include @missing failures(suppress) (%root) :: 1 -> 0", "which is not defined"),
        ("%twice = .merge_handles %add, %add : OP\n.structured.generalize %twice :: 1 -> 1", "the same op twice"),
        ("%c = arith.constant 1 : index", "is not a step of a schedule"),
    ],
)
def test_failures_name_their_step(steps, message):
    ir = module(steps)
    error = fails(ir, RUN)
    assert message in error.message
    assert ir.splitlines()[error.line - 1] == expand(steps).splitlines()[-1]


def test_the_entry_point_and_its_arguments_are_options():
    other = f"""
    .named_sequence @other(%top: OP {{transform.readonly}}, %found: OP {{transform.readonly}}) {{
      {MARK}
      .yield
    }}"""
    pipeline = f"{RUN}{{entry-point=other debug-bind-trailing-args=linalg.add}}"
    assert [each.line for each in lower(scheduled(PAYLOAD, "", other), pipeline, emit=["remarks"]).remarks] == [ADD]
    assert "has no schedule @__transform_main" in fails(PAYLOAD, RUN).message


def test_auto_leaves_a_schedule_out_and_warns_if_none_ran_it():
    assert [warning.code for warning in lower(module("")).diagnostics] == ["schedule_not_run"]
    assert lower(module(""), f"{RUN},auto").diagnostics == []
    assert "test-transform-dialect-erase-schedule" in fails(module(""), RUN, emit=["llvm_ir"]).hint


def test_a_fused_producer_is_computed_once():
    steps = """%tile, %loop = .structured.tile_using_forall %add tile_sizes [2] :: 1 -> 2
        .structured.fuse_into_containing_op %matmul into %loop :: 2 -> 2"""
    trace = lower(module(steps), f"{RUN},auto", emit=["trace"]).trace
    assert next(step.mlir for step in trace if "erase" in step.pass_name).count("linalg.matmul") == 1


def test_the_trace_has_each_step_that_changes_the_payload():
    steps = ".structured.generalize %fill :: 1 -> 1\n.structured.tile_using_for %add tile_sizes [2] :: 1 -> 2"
    trace = lower(module(steps), RUN, emit=["trace"]).trace
    names = ["transform.structured.generalize", "transform.structured.tile_using_for", RUN]
    assert [step.pass_name for step in trace] == names
    assert ["scf.for" in step.mlir for step in trace] == [False, True, True]
