"""Cases of dots, gathers, scatter, windows and sort that random small integers do not cover."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

from passes.conversion.from_stablehlo.random_windows import Case, comparison, module, region
from passes.conversion.from_stablehlo.test_random_windows import as_argument
from support import fails, respond, run, transform

ADD = region(["f32"] * 2, ["%q0 = stablehlo.add %p0, %p1 : tensor<f32>"], ["f32"])
GREATER = region(["f32"] * 2, [comparison("GT", "f32")], ["i1"])
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def results(*cases):
    return run(module(cases), *(as_argument(x) for case in cases for x in case.inputs), opt_level=0).results


def exported(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return run(text, *map(as_argument, arguments)).results


def test_einsums_have_diagonals_ellipses_and_implicit_results():
    square, cases, expected = X[0, :, :3], [], []
    for config, inputs in [
        ("aa->a", [square]),
        ("aa", [square]),
        ("ba", [square]),
        ("a...c -> ...a", [X]),
        ("...b,...b->...", [X, X[0]]),
        ("ab,bc", [square, X[0]]),
    ]:
        expected.append(np.einsum(config, *inputs))
        name = "einsum" if len(inputs) == 2 else "unary_einsum"
        cases.append(Case(name, f'{{einsum_config = "{config}"}}', inputs, [(expected[-1].shape, "f32")]))
    cases.append(Case("dot", "", [square, X[0, 0, :3]], [((3,), "f32")]))
    assert results(*cases) == [each.tolist() for each in (*expected, square @ X[0, 0, :3])]


def test_index_select_takes_along_a_dimension_in_batches():
    index = np.int32([[3, 0], [9, -1]])
    cases = [
        Case("torch_index_select", "{dim = -1, batch_dims = 1}", [X, index], [((2, 3, 2), "f32")]),
        Case("torch_index_select", "{dim = 1, batch_dims = 0}", [X, index], [((2, 2, 2, 4), "f32")]),
    ]
    batched = np.stack([x.take(i, 1, mode="clip") for x, i in zip(X, index, strict=True)])
    assert results(*cases) == [batched.tolist(), X.take(index, 1, mode="clip").tolist()]


def test_narrow_floats_are_summed_in_f32():
    x = np.ones(3000, np.float16)
    assert exported(lambda x: [x @ x, jnp.cumsum(x)[-1], lax.cumsum(x, reverse=True)[0]], x) == [3000] * 3


def test_an_algorithm_rounds_the_operands():
    def dot(precision, products):
        algorithm = (
            f"lhs_precision_type = {precision}, rhs_precision_type = {precision}, accumulation_type = f32, "
            f"lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = {products}, "
            "allow_imprecise_accumulation = false"
        )
        attributes = f"{{dot_dimension_numbers = #stablehlo.dot<>, algorithm = #stablehlo.dot_algorithm<{algorithm}>}}"
        return Case("dot_general", attributes, [np.float32(x), np.float32(1)], [((), "f32")])

    x = 1 + 2**-9 + 2**-12
    assert results(dot("bf16", 1), dot("tf32", 1), dot("f32", 1), dot("bf16", 6)) == [1, 1 + 2**-9, x, x]


def test_scatter_keeps_the_part_of_a_slice_that_is_inside():
    numbers = "#stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    inputs = [np.zeros(4, np.float32), np.int64([3, -1, 2**63 - 1]), np.float32([[1, 2], [3, 4], [5, 6]])]
    case = Case("scatter", f"({ADD}) {{scatter_dimension_numbers = {numbers}}}", inputs, [((4,), "f32")])
    assert results(case) == [[4, 0, 0, 1]]


def test_a_reducer_may_be_wider_than_its_inputs():
    x, zero = np.float16([2048, 1]), np.float16(0)
    numbers = "#stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    select = region(["f16"] * 2, [comparison("GE", "f16")], ["i1"])
    padded = "{window_dimensions = array<i64: 2>, padding = dense<1> : tensor<1x2xi64>}"
    cases = [
        Case("reduce_window", f"({ADD}) {{window_dimensions = array<i64: 2>}}", [x, zero], [((1,), "f32")]),
        Case("scatter", f"({ADD}) {{scatter_dimension_numbers = {numbers}}}", [x, np.int8([0, 0]), x], [((2,), "f32")]),
        Case("select_and_scatter", f"({select}, {ADD}) {padded}", [x[:1], x, zero], [((1,), "f32")]),
    ]
    assert results(*cases) == [[2049], [4097, 1], [2049]]


def test_running_totals_keep_the_order_of_their_operands():
    """The last nonzero element so far: associative, and not commutative."""

    def carry_forward(x):
        def last_nonzero(a, b):
            return lax.select(b != 0, b, a)

        return [lax.reduce_window(x, 0, last_nonzero, (300,), (1,), [pair]) for pair in ((299, 0), (0, 299))]

    x = np.int32([i * (i % 23 == 5) for i in range(300)])
    assert exported(carry_forward, x) == [np.maximum.accumulate(x).tolist(), [281] * 282 + [0] * 18]


def test_a_million_elements_take_far_less_than_quadratic_time():
    def work(step):
        n = 1 << 20
        shuffled = lax.iota(np.int32, n) * step & (n - 1)
        counts = jnp.zeros(n, np.int32).at[shuffled].add(1)
        return jnp.all(jnp.cumsum(counts) - 1 == lax.sort(shuffled))

    assert exported(work, np.int32(77773)) == [True]


def test_windows_of_computed_sizes():
    def function(x):
        n = x.shape[1]
        pooled = lax.reduce_window(x, -np.inf, lax.max, (1, n // 2), (1, n // 3), "SAME")
        return [lax.cumsum(x, 1, reverse=True), pooled]

    shape = export.symbolic_shape("2, n", constraints=["n >= 3"])
    text = export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, np.float32)).mlir_module()
    for length in (5, 20):
        x = np.float32(np.random.default_rng(0).integers(-9, 9, (2, length)))
        assert run(text, as_argument(x), opt_level=0).results == [each.tolist() for each in jax.jit(function)(x)]


def test_contractions_are_one_multiply_add_and_scatter_copies_nothing():
    def function(x, w, at):
        y = lax.conv_general_dilated(x, w, (2,), [(1, 1)], rhs_dilation=(2,), feature_group_count=2)
        return (y[0] @ y[1].T).at[at].add(1.0)

    arguments = np.ones((2, 4, 9), np.float32), np.ones((6, 2, 3), np.float32), np.int32([1, 2])
    text = jax.jit(function).lower(*arguments).as_text()
    lowered = transform(text, "stablehlo-legalize-to-linalg")
    assert len(re.findall(r"\):\n.* arith\.mulf .*\n.* arith\.addf .*\n\s*linalg\.yield", lowered)) == 2
    assert "(d0, d1, d4, d3 * 2 + d5 * 2)" in lowered
    buffers = transform(lowered, "one-shot-bufferize{bufferize-function-boundaries}")
    assert "memref.alloc" not in buffers[buffers.index("scf.for") :]


CONVOLUTION = (
    "{dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>, window_strides = array<i64: 1>, "
    "lhs_dilation = array<i64: 1>, padding = dense<0> : tensor<1x2xi64>, "
    "feature_group_count = 1, batch_group_count = 1}"
)
DOT = (
    "{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
    "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [2]>}"
)
GATHER = (
    "{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [1], "
    "operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, "
    "slice_sizes = array<i64: 1, 1, 4>}"
)
SCATTER = (
    "{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [1], "
    "input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], "
    "index_vector_dim = 1>}"
)
WINDOW = "{window_dimensions = array<i64: 1, 1, 2>, window_strides = array<i64: 1, 1, 2>}"
AT, ZERO = np.int32([1, 2]), np.float32(0)
VALID = {
    case.name: case
    for case in [
        Case("convolution", CONVOLUTION, [X, X], [((2, 2, 1), "f32")]),
        Case("dot_general", DOT, [X, X], [((2, 3, 3), "f32")]),
        Case("gather", GATHER, [X, AT], [((2, 4), "f32")]),
        Case("scatter", f"({ADD}) {SCATTER}", [X, AT, X[:, 0]], [(X.shape, "f32")]),
        Case("reduce_window", f"({ADD}) {WINDOW}", [X, ZERO], [((2, 3, 2), "f32")]),
        Case("select_and_scatter", f"({GREATER}, {ADD}) {WINDOW}", [X, X[..., :2], ZERO], [(X.shape, "f32")]),
        Case("sort", f"({GREATER}) {{dimension = 1}}", [X], [(X.shape, "f32")]),
    ]
}


@pytest.mark.parametrize(
    ("name", "old", "new", "constraint"),
    [
        ("convolution", "strides = array<i64: 1>", "strides = array<i64: 1, 1>", "C2"),
        ("convolution", "dilation = array<i64: 1>", "dilation = array<i64: 0>", "C6"),
        ("convolution", "tensor<1x2xi64>", "tensor<2x2xi64>", "C4"),
        ("convolution", "feature_group_count = 1", "feature_group_count = 2", "C11"),
        ("convolution", "[o, i, 0]", "[i, o, 0]", "C14"),
        ("convolution", "->[b, f, 0]", "->[b, f, 0, 1]", "C19"),
        ("convolution", "batch_group_count = 1", "batch_group_count = 0", "C22"),
        ("convolution", "dense<0>", "dense<1>", "C25"),
        ("dot_general", "rhs_batching_dimensions = [0]", "rhs_batching_dimensions = []", "C1"),
        ("dot_general", "lhs_contracting_dimensions = [2]", "lhs_contracting_dimensions = [0]", "C3"),
        ("dot_general", "lhs_contracting_dimensions = [2]", "lhs_contracting_dimensions = [-1]", "C6"),
        ("dot_general", "rhs_batching_dimensions = [0]", "rhs_batching_dimensions = [3]", "C7"),
        ("dot_general", "rhs_contracting_dimensions = [2]", "rhs_contracting_dimensions = [1]", "C10"),
        ("dot_general", "2x3x3x", "2x3x4x", "C12"),
        ("gather", "offset_dims = [1]", "offset_dims = []", "C1"),
        ("gather", "offset_dims = [1]", "offset_dims = [2]", "C5"),
        ("gather", "1, 1, 4", "1, 2, 4", "C9"),
        ("gather", "tensor<2xi32>", "tensor<3xi32>", "C17"),
        ("gather", "start_index_map = [1]", "start_index_map = [0]", "C18"),
        ("gather", "1, 1, 4", "1, 1, 5", "C21"),
        ("gather", "1, 1, 4", "1, 1, 3", "C22"),
        ("scatter", "tensor<2x4xf32>", "tensor<2x5xf32>", "C4"),
        ("scatter", "tensor<2x4xf32>", "tensor<2x4xf64>", "C6"),
        ("scatter", "inserted_window_dims = [1]", "inserted_window_dims = [0]", "C9"),
        ("scatter", "index_vector_dim = 1", "index_vector_dim = 2", "C22"),
        ("scatter", "tensor<f32>", "tensor<f16>", "C23"),
        ("reduce_window", "dimensions = array<i64: 1, 1, 2>", "dimensions = array<i64: 1, 0, 2>", "C5"),
        ("reduce_window", "strides = array<i64: 1, 1, 2>", "strides = array<i64: 1, 1, 1>", "C15"),
        ("select_and_scatter", "2x3x2x", "2x3x3x", "C2"),
        ("sort", "dimension = 1", "dimension = -4", "C4"),
        ("sort", "tensor<f32>", "tensor<f64>", "C5"),
    ],
)
def test_verifiers_name_the_constraint(name, old, new, constraint):
    error = fails(module([VALID[name]]).replace(old, new), "")
    assert error.message.startswith(f"'stablehlo.{name}'")
    assert error.message.endswith(f"(constraint {constraint})")


@pytest.mark.parametrize("name", ["convolution", "dot_general", "gather", "scatter", "select_and_scatter"])
def test_dynamic_sizes_that_disagree_stop_the_run(name):
    first, *others = VALID[name].inputs
    arguments = list(map(as_argument, [first[:1, :2], *others]))
    response = respond(module([VALID[name]], lambda: True), pipeline="auto", execute={"args": arguments})
    assert response.status == "runtime_error"
    assert f"'stablehlo.{name}'" in response.diagnostics[0].message
