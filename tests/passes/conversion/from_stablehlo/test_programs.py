"""Whole programs: control flow, tuples, the annotations in exports, and the code that `auto` generates."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.passes.conversion.from_stablehlo.dimension_variables import bind_dimension_variables
from lowerdeck.syntax.printer import print_module
from support import assert_round_trips, fails, lower, parsed, run, transform, upstream
from xla import assert_as_in_jax, assert_close, ours

X = np.random.default_rng(3).standard_normal((5, 4), np.float32)
TO_LINALG = "stablehlo-simplify,stablehlo-legalize-to-linalg"


def test_control_flow_and_its_gradient():
    def recurrence(xs):
        last, all = lax.scan(lambda h, x: (jnp.tanh(h * x + 1), h.sum()), xs[0], xs)
        return lax.cond(last[0] > 0, lambda: (all * all).sum(), lambda: -last.max())

    def function(xs, n):
        collatz = lax.while_loop(
            lambda s: s[0] != 1, lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
        )
        swapped = lax.fori_loop(2, n, lambda i, s: (s[1] + i, s[0]), (xs, -xs))
        never = lax.fori_loop(n, 3, lambda i, s: s + 1, xs)
        chosen = [lax.switch(k, [jnp.sin, jnp.cos, jnp.abs], xs) for k in (n - 9, n - 6, n)]
        return jax.value_and_grad(recurrence)(xs), collatz, swapped, never, chosen, jnp.argmax(xs, 1)

    assert_as_in_jax(function, X, np.int32(7), checks=True)


@pytest.mark.parametrize(("start", "index", "expected"), [(1, -1, [4, 20]), (9, 0, [9, 10]), (4, 2, [4, 20])])
def test_a_counter_ends_at_its_bound_and_a_case_at_its_last_branch(start, index, expected):
    ir = """!i = tensor<i32>
    func.func @main(%start: !i, %index: !i) -> (!i, !i) {
      %one = stablehlo.constant dense<1> : !i
      %end = stablehlo.while(%i = %start) : !i cond {
        %four = stablehlo.constant dense<4> : !i
        %more = stablehlo.compare LT, %i, %four : (!i, !i) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.add %one, %i : !i
        stablehlo.return %next : !i
      }
      %case = "stablehlo.case"(%index) ({
        %a = stablehlo.constant dense<10> : !i
        stablehlo.return %a : !i
      }, {
        %b = stablehlo.constant dense<20> : !i
        stablehlo.return %b : !i
      }) : (!i) -> !i
      stablehlo.return %end, %case : !i, !i
    }"""
    assert run(ir, start, index, opt_level=0).results == expected


@pytest.mark.parametrize("pipeline", ["auto", "stablehlo-legalize-to-linalg,auto"])
def test_tuples_are_flattened_and_tokens_dropped(pipeline):
    ir = """!n = tensor<ui8>
    !pair = tuple<!n, !stablehlo.token, tuple<tensor<2xf32>>>
    func.func private @step(%p: !pair {jax.note}) -> !pair {
      %n = stablehlo.get_tuple_element %p[0] : (!pair) -> !n
      %t = stablehlo.get_tuple_element %p[1] : (!pair) -> !stablehlo.token
      %inner = stablehlo.get_tuple_element %p[2] : (!pair) -> tuple<tensor<2xf32>>
      %x = stablehlo.get_tuple_element %inner[0] : (tuple<tensor<2xf32>>) -> tensor<2xf32>
      %m = stablehlo.add %n, %n : !n
      %y = stablehlo.multiply %x, %x : tensor<2xf32>
      %u = stablehlo.after_all %t, %t : !stablehlo.token
      %boxed = stablehlo.tuple %y : tuple<tensor<2xf32>>
      %r = stablehlo.tuple %m, %u, %boxed : !pair
      return %r : !pair
    }
    func.func @main(%p: !pair, %limit: !n) -> (!n, !pair) {
      %r = stablehlo.while(%q = %p) : !pair cond {
        %n = stablehlo.get_tuple_element %q[0] : (!pair) -> !n
        %more = stablehlo.compare LT, %n, %limit : (!n, !n) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.composite "my.step" %q {decomposition = @step} : (!pair) -> !pair
        stablehlo.return %next : !pair
      }
      %kept:2 = stablehlo.optimization_barrier %limit, %r : !n, !pair
      return %kept#0, %kept#1 : !n, !pair
    }"""
    assert run(ir, 50, [2, 3], 150, pipeline=pipeline, opt_level=0).results == [150, 200, [16, 81]]


def test_a_scan_counts_in_a_scalar_and_updates_in_place():
    ir = jax.jit(lambda xs: lax.scan(lambda h, x: (h + x.max(), h), 0.0, xs)).lower(X).as_text()
    response = lower(ir, emit=["trace"])
    bufferized = next(step.mlir for step in response.trace if step.pass_name == "one-shot-bufferize")
    assert bufferized.count("func.func") == 1
    assert "scf.for" in bufferized
    assert bufferized.count("memref.alloc() {alignment = 64 : i64} : memref<5xf32>") == 1


def chain(length, calls):
    """Each function has its own ops, and calls the one before it."""
    body = "\n".join(f"%c{i + 1} = call @f{{0}}(%c{i}) : (!t) -> !t" for i in range(calls))
    functions = [
        f"func.func private @f{i + 1}(%x: !t) -> !t {{ %c0 = stablehlo.negate %x : !t\n"
        f"{body.format(i)}\nreturn %c{calls} : !t }}"
        for i in range(length)
    ]
    first = "!t = tensor<2xf32>\nfunc.func private @f0(%x: !t) -> !t { return %x : !t }"
    main = f"func.func @main(%x: !t) -> !t {{ %r = call @f{length}(%x) : (!t) -> !t\nreturn %r : !t }}"
    return "\n".join([first, *functions, main])


def test_inlining_grows_a_program_by_a_bounded_factor():
    assert transform(chain(200, 1), "stablehlo-simplify").count("func.func") == 1
    assert transform(chain(40, 2), "stablehlo-simplify").count("stablehlo.negate") < 100


def test_a_private_function_can_be_the_entry():
    assert run(chain(3, 1), [1, 2], entry="f1", opt_level=0).results == [[-1, -2]]


def test_duplicates_and_dead_ops_go():
    ir = jax.jit(lambda x: (jnp.where(x > 0, x, 0) + jnp.where(x > 0, x, 0), jnp.sin(x))[0]).lower(X).as_text()
    assert transform(ir, TO_LINALG).count("linalg.generic") == 3


def test_shardings_change_nothing_and_leave_no_trace():
    mesh = jax.make_mesh((1,), ("x",), axis_types=(AxisType.Auto,))

    def function(x):
        x = lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec("x")))
        return lax.exp(lax.optimization_barrier(x))

    ir = jax.jit(function, in_shardings=NamedSharding(mesh, PartitionSpec())).lower(X).as_text()
    assert "sdy.mesh" in ir
    assert_close(ours(ir, X), [np.exp(X)], 1e-6)
    upstream("mlir-opt-22", text=transform(ir, TO_LINALG))


def polymorphic(function, shape):
    return export.export(jax.jit(function))(jax.ShapeDtypeStruct(export.symbolic_shape(shape), X.dtype)).mlir_module()


def test_symbolic_shapes():
    def function(x):
        n, both = x.shape[0], jnp.concatenate([x, jnp.flip(x, 0)])
        rows = lax.scan(lambda total, row: (total + row, total), x[0], x)[1]
        return jax.nn.softmax(both.T).reshape(-1), jnp.pad(x, ((n, 1), (0, 0)))[1:], jnp.eye(n), x.mean(0), rows

    ir = polymorphic(function, "n, 4")
    for x in (X, X[:1]):
        assert_close(ours(ir, x, checks=True), jax.jit(function)(x), 1e-5)


def test_a_shape_assertion_gives_its_message_and_the_python_line():
    error = fails(polymorphic(lambda x: x + 1, "2*n, 4"), execute={"args": [X.tolist()]})
    assert error.code == "assertion_failed"
    assert "Division had remainder 1 when computing the value of 'n'" in error.message


def python_line(error):
    (note,) = error.notes
    path, line = re.fullmatch(r"it comes from (.*):(\d+):\d+", note.message).groups()
    assert path == __file__
    with open(path, encoding="utf-8") as source:
        return source.readlines()[int(line) - 1]


def test_a_refusal_names_the_python_line():
    def function(x):
        return jax.pure_callback(np.sin, x, x)

    error = fails(jax.jit(function).lower(X).as_text(debug_info=True))
    assert (error.code, "callback" in error.message, "Python" in error.hint) == ("unsupported", True, True)
    assert "jax.pure_callback(np.sin" in python_line(error)


LOCATED = """func.func @main(%x: tensor<?xf32>) -> tensor<2xf32> {{
  %r = {} : (tensor<?xf32>) -> tensor<2xf32> loc(#named)
  return %r : tensor<2xf32>
}}
#line = loc("model.py":12:4 to :9)
#named = loc("jit(f)/op"(callsite("f"(#line) at "main.py":3:0)))"""


@pytest.mark.parametrize(
    ("op", "code", "words"),
    [
        ("stablehlo.reshape %x", "assertion_failed", "number of elements"),
        ("stablehlo.reverse %x, dims = [1]", "invalid_op", "constraint C3"),
        ("stablehlo.custom_call @mine(%x)", "unsupported", "'mine'"),
        ("stablehlo.custom_call @SPMDFullToShardShape(%x)", "unsupported", "one device"),
        ('"stablehlo.all_gather"(%x) <{all_gather_dim = 0}>', "unsupported", "'stablehlo.all_gather'"),
        (
            '"stablehlo.recv"(%x) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 3>}>',
            "unsupported",
            "recv",
        ),
    ],
)
def test_errors_and_faults_show_where_the_op_comes_from(op, code, words):
    error = fails(LOCATED.format(op), execute={"args": [[1, 2, 3]]})
    assert (error.code, error.line, [note.message for note in error.notes]) == (
        code,
        2,
        ["it comes from model.py:12:4"],
    )
    assert words in error.message
    assert error.hint or code != "unsupported"


def test_quantized_types_are_refused():
    error = fails("func.func private @f(tensor<2x!quant.uniform<i8:f32, 0.5>>)")
    assert (error.code, "quant.uniform" in error.message) == ("unsupported", True)


SHAPES = """
  %a = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %b = shape.shape_of %y : tensor<?xf32> -> tensor<?xindex>
  %fits = shape.cstr_broadcastable %a, %b : tensor<2xindex>, tensor<?xindex>
  %true = shape.const_witness true
  %w = shape.assuming_all %fits, %true
  %s = shape.assuming %w -> (tensor<2xindex>) {
    %both = shape.broadcast %a, %b : tensor<2xindex>, tensor<?xindex> -> tensor<2xindex>
    shape.assuming_yield %both : tensor<2xindex>
  }
  %one = shape.const_size 1
  %n = shape.num_elements %s : tensor<2xindex> -> index
  %last = shape.get_extent %s, %one : tensor<2xindex>, !shape.size -> !shape.size
  %wide = shape.dim %x, %one : tensor<?x?xf32>, !shape.size -> !shape.size
  %sum = shape.add %last, %wide : !shape.size, !shape.size -> !shape.size
  %made = shape.from_extents %sum, %n : !shape.size, index
  %known = shape.const_shape [4, 6] : tensor<2xindex>
  %same = shape.shape_eq %made, %known : !shape.shape, tensor<2xindex>
"""


def test_the_shape_dialect():
    head = "func.func @main(%x: tensor<?x?xf32>, %y: tensor<?xf32>)"
    assert_round_trips(f"{head} {{ {SHAPES} return }}")
    ir = f"""{head} -> (tensor<?x?xf32>, i1) {{ {SHAPES}
      %sizes = arith.index_cast %s : tensor<2xindex> to tensor<2xi32>
      %p = stablehlo.dynamic_broadcast_in_dim %x, %s, dims = [0, 1]
        : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
      %q = stablehlo.dynamic_broadcast_in_dim %y, %sizes, dims = [1] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
      %r = stablehlo.add %p, %q : tensor<?x?xf32>
      return %r, %same : tensor<?x?xf32>, i1
    }}"""
    assert run(ir, [[10], [20]], [1, 2, 3], opt_level=0).results == [[[11, 12, 13], [21, 22, 23]], True]
    assert "do not broadcast" in fails(ir, execute={"args": [[[1, 2]], [1, 2, 3]]}).message


def on_arrays_alone(function, *shapes):
    scope = export.SymbolicScope()
    types = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), X.dtype) for shape in shapes]
    module = parsed(jax.jit(function).trace(*types).lower().as_text())
    bind_dimension_variables(module.children()[0], len(shapes))
    return print_module(module)


def test_dimension_variables_are_found_from_the_ops():
    def function(x, y, z):
        return jax.nn.softmax(x @ y.T) + jnp.where(z > 0, z, 0)

    ir = on_arrays_alone(function, "z, 4", "a, 4", "a")
    assert_close(ours(ir, X, X[:2], X[0, :2]), [function(X, X[:2], X[0, :2])], 1e-5)
    error = fails(ir, execute={"args": [X.tolist(), X[:2].tolist(), [1]]})
    assert 'give "a" two sizes: 2 and 1' in error.message
    with pytest.raises(CompileError, match='dimension variable "n"'):
        on_arrays_alone(lambda x: x + 1, "2*n")
