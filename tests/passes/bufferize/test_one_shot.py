"""Which operands one-shot-bufferize copies, and what it does at boundaries. Results are in tests/differential."""

import pytest

from lowerdeck.passes.bufferize.contracts import Setting
from lowerdeck.passes.bufferize.decide import decide
from lowerdeck.syntax.printer import PrintOptions, print_module
from support import fails, parsed, run, transform

T, PART = "tensor<8xf32>", "tensor<4xf32>"
BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries}"
LOOP = f"%r = scf.for %j = %i to %n step %i iter_args(%a = %t) -> {T}"


def function(body, results=T, returned="%r"):
    parameters = f"%t: {T}, %u: {T}, %x: f32, %i: index, %n: index, %c: i1"
    return f"func.func @f({parameters}) -> ({results}) {{\n{body}\nreturn {returned} : {results}\n}}"


def callee(type):
    body = f"{insert('%r', '%t', type)} return %r : {type}"
    return f"func.func private @g(%t: {type}, %x: f32, %i: index) -> {type} {{ {body} }}"


def costs(ir, pipeline=BUFFERIZE):
    text = transform(ir, pipeline)
    return text.count("memref.alloc("), text.count("memref.copy")


def insert(result, dest, type=T):
    return f"{result} = tensor.insert %x into {dest}[%i] : {type}\n"


def tile(result, dest, at, change=insert):
    return f"""{result}s = tensor.extract_slice {dest}[{at}] [4] [1] : {T} to {PART}
      {change(f"{result}w", f"{result}s", PART)}
      {result} = tensor.insert_slice {result}w into {dest}[{at}] [4] [1] : {PART} into {T}\n"""


def inner_loop(result, dest, type):
    body = f"{insert('%z', '%b', type)} scf.yield %z : {type}"
    return f"{result} = scf.for %k = %i to %n step %i iter_args(%b = {dest}) -> {type} {{ {body} }}"


IN_PLACE = {
    "a loop of inserts": f"{LOOP} {{ {insert('%w', '%a')} scf.yield %w : {T} }}",
    "a tiled loop": f"{LOOP} {{ {tile('%w', '%a', '%j')} scf.yield %w : {T} }}",
    "a loop in a tile": f"{LOOP} {{ {tile('%w', '%a', '%j', inner_loop)} scf.yield %w : {T} }}",
    "either branch": f"""%r = scf.if %c -> {T} {{ {insert("%v", "%t")} scf.yield %v : {T} }}
      else {{ {insert("%w", "%t")} scf.yield %w : {T} }}""",
    "element by element": f"%r = linalg.add ins(%t, %u : {T}, {T}) outs(%t : {T}) -> {T}",
    "two halves at once": f"""%p = tensor.extract_slice %t[0] [4] [1] : {T} to {PART}
      %q = tensor.extract_slice %t[4] [4] [1] : {T} to {PART}
      {insert("%v", "%p", PART)}{insert("%w", "%q", PART)}
      %s = tensor.insert_slice %v into %t[0] [4] [1] : {PART} into {T}
      %r = tensor.insert_slice %w into %s[4] [4] [1] : {PART} into {T}""",
    "a parallel loop": f"""%r = scf.forall (%j) in (2) shared_outs(%o = %t) -> {T} {{
      %at = affine.apply affine_map<(j) -> (j * 4)>(%j)
      %s = tensor.extract_slice %o[%at] [4] [1] : {T} to {PART}
      {insert("%w", "%s", PART)}
      %again = affine.apply affine_map<(j) -> (j * 4)>(%j)
      scf.forall.in_parallel {{ tensor.parallel_insert_slice %w into %o[%again] [4] [1] : {PART} into {T} }} }}""",
    "a while loop": f"""%r = scf.while (%a = %t) : ({T}) -> {T} {{ scf.condition(%c) %a : {T} }}
      do {{ ^bb0(%b: {T}): {insert("%w", "%b")} scf.yield %w : {T} }}""",
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_nothing_is_allocated_or_copied(name):
    assert costs(function(IN_PLACE[name])) == (0, 0)


def test_a_call_works_in_place():
    def call(result, dest, type):
        return f"{result} = func.call @g({dest}, %x, %i) : ({type}, f32, index) -> {type}"

    assert costs(callee(PART) + function(tile("%r", "%t", "%i", call))) == (0, 0)


def test_the_analysis_names_the_later_read_and_changes_nothing():
    module = parsed(function(insert("%r", "%t") + f"%y = tensor.extract %t[%n] : {T}", f"{T}, f32", "%r, %y"))
    before = print_module(module, PrintOptions())
    ((use, copy),) = decide(module.children()[0], Setting()).copies.items()
    assert (use.op.name, use.position, copy.read.op.name) == ("tensor.insert", 1, "tensor.extract")
    assert print_module(module, PrintOptions()) == before


def test_a_slice_is_copied_rather_than_the_whole():
    body = f"%s = tensor.extract_slice %t[%n] [4] [1] : {T} to {PART}\n" + insert("%r", "%t")
    text = transform(function(body, f"{T}, {PART}", "%r, %s"), BUFFERIZE)
    assert [line.split(" : ")[-1] for line in text.splitlines() if "memref.alloc" in line] == ["memref<4xf32>"]


def test_a_destination_that_is_not_read_is_not_copied():
    body = f"%r = linalg.fill ins(%x : f32) outs(%t : {T}) -> {T}"
    assert costs(function(body, f"{T}, {T}", "%r, %t")) == (1, 0)


def test_auto_writes_only_the_arguments_that_say_so():
    ir = function(insert("%r", "%t"))
    pipeline = "one-shot-bufferize{bufferize-function-boundaries write-public-arguments=false}"
    assert costs(ir, pipeline) == (1, 1)
    assert costs(ir.replace(f"%t: {T}", f"%t: {T} {{bufferization.writable = true}}"), pipeline) == (0, 0)
    assert costs(ir.replace(f"%t: {T}", f"%t: {T} {{bufferization.writable = false}}")) == (1, 1)


def test_a_million_inserts_run():
    ir = """func.func @main(%n: index) -> i64 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %e = tensor.empty(%n) : tensor<?xi64>
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %e) -> tensor<?xi64> {
        %x = arith.index_cast %i : index to i64
        %w = tensor.insert %x into %a[%i] : tensor<?xi64>
        scf.yield %w : tensor<?xi64>
      }
      %last = arith.subi %n, %c1 : index
      %y = tensor.extract %r[%last] : tensor<?xi64>
      return %y : i64
    }"""
    assert run(ir, 10**6).results == [10**6 - 1]


def test_signatures_follow_the_option():
    ir = function(f"%r = tensor.extract_slice %t[2] [4] [1] : {T} to {PART}", PART)
    for choice, result in [
        ("infer-layout-map", "memref<4xf32, strided<[?], offset: ?>>"),
        ("identity-layout-map", "memref<4xf32>"),
    ]:
        options = f"bufferize-function-boundaries function-boundary-type-conversion={choice}"
        assert f"-> {result} {{" in transform(ir, f"one-shot-bufferize{{{options}}}")


def test_functions_can_be_bufferized_in_a_second_run():
    body = f"{insert('%v', '%t')}%r = func.call @g(%v, %x, %n) : ({T}, f32, index) -> {T}"
    ir = callee(T) + function(body, f"{T}, {T}", "%r, %v")
    assert "bufferization.to_buffer" in transform(ir, "one-shot-bufferize")
    results = run(ir, [0] * 8, [0] * 8, 1, 0, 7, True, entry="f", pipeline="one-shot-bufferize,auto").results
    assert results == [[1, 0, 0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 0, 0, 0]]


def test_a_function_value_takes_tensors():
    type = f"({T}, f32, index) -> {T}"
    ir = callee(T) + function(
        f"%g = func.constant @g : {type}\n%r = func.call_indirect %g(%t, %x, %i) : {type}", f"{T}, {T}", "%r, %t"
    )
    assert run(ir, [0] * 8, [0] * 8, 1, 0, 7, True, entry="f").results == [[1] + [0] * 7, [0] * 8]


BRIDGED = """func.func @main(%m: memref<2xf32>, %x: f32) -> f32 {{
  %c0 = arith.constant 0 : index
  %t = bufferization.to_tensor %m {} : memref<2xf32> to tensor<2xf32>
  {}
  %y = tensor.extract %t[%c0] : tensor<2xf32>
  return %y : f32
}}"""


def test_a_tensor_keeps_what_its_memref_held():
    execution = run(BRIDGED.format("", "memref.store %x, %m[%c0] : memref<2xf32>"), [1, 2], 9)
    assert (execution.results, execution.args[0]) == ([1], [9, 2])


def test_a_destination_that_cannot_be_written_is_an_error():
    body = """%s = tensor.splat %x : tensor<2xf32>
      %r = bufferization.materialize_in_destination %s in %t : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>"""
    error = fails(BRIDGED.format("restrict writable", body))
    assert (error.line, [note.line for note in error.notes]) == (5, [6])


def test_tensor_ops_with_no_form_on_buffers_of_their_own():
    ir = """func.func @main(%t: tensor<3x2xi32>, %at: tensor<2x1xi32>)
        -> (tensor<2x2xi32>, tensor<3x2xi32>, tensor<5x2xi32>, tensor<3x2xui32>) {
      %g = tensor.gather %t[%at] gather_dims([0]) : (tensor<3x2xi32>, tensor<2x1xi32>) -> tensor<2x2xi32>
      %n = arith.addi %g, %g : tensor<2x2xi32>
      %s = tensor.scatter %n into %t[%at] scatter_dims([0]) unique
        : (tensor<2x2xi32>, tensor<3x2xi32>, tensor<2x1xi32>) -> tensor<3x2xi32>
      %p = tensor.pad %t low[1, 0] high[1, 0] {
      ^bb0(%i: index, %j: index):
        %k = arith.index_cast %i : index to i32
        tensor.yield %k : i32
      } : tensor<3x2xi32> to tensor<5x2xi32>
      %b = tensor.bitcast %t : tensor<3x2xi32> to tensor<3x2xui32>
      return %g, %s, %p, %b : tensor<2x2xi32>, tensor<3x2xi32>, tensor<5x2xi32>, tensor<3x2xui32>
    }"""
    assert run(ir, [[1, 2], [3, 4], [5, -1]], [[2], [0]]).results == [
        [[5, -1], [1, 2]],
        [[2, 4], [3, 4], [10, -2]],
        [[0, 0], [1, 2], [3, 4], [5, -1], [4, 4]],
        [[1, 2], [3, 4], [5, 2**32 - 1]],
    ]


def test_an_op_with_no_form_on_buffers_is_named():
    ir = function(f'%r = "other.op"(%t) : ({T}) -> {T}')
    error = fails(ir, BUFFERIZE, allow_unregistered_dialects=True)
    assert (error.code, error.line) == ("unsupported", 2)
    text = transform(ir, BUFFERIZE.replace("}", " allow-unknown-ops}"), allow_unregistered_dialects=True)
    assert text.index("to_tensor") < text.index("other.op") < text.index("to_buffer")
