"""The small floats, over all their bit patterns, against a model that only searches a table of their values."""

import math

import numpy as np
import pytest

from lowerdeck.ir.floats import FORMATS
from lowerdeck_api.arrays import from_encoded, from_lists
from lowerdeck_api.small_floats import SMALL_FLOATS, values_of
from lowerdeck_api.values import EncodedArray
from support import assert_round_trips, encoded, fails, lower, needs, run, transform, upstream_run

NAMES = list(SMALL_FLOATS.values())
MODES = ("", "to_nearest_even", "to_nearest_away", "toward_zero", "upward", "downward")
E8M0 = "f8E8M0FNU"
TF32 = (np.arange(1 << 19, dtype=np.uint32) << 13).view(np.float32)


def table(name):
    with np.errstate(invalid="ignore"):
        return (TF32 if name == "tf32" else values_of(name)).astype(np.float64)


def ladder(name):
    """The finite magnitudes, and the one that would follow them if the exponent went on."""
    sizes = np.unique(np.abs(table(name)[np.isfinite(table(name))]))
    return np.append(sizes, sizes[-1] * 2 if name == E8M0 else 2 * sizes[-1] - sizes[-2])


def rounded(numbers, name, mode=""):
    steps, values = ladder(name), table(name)
    last, sizes = len(steps) - 1, np.abs(numbers)
    is_negative = np.signbit(numbers) & (name != E8M0)
    below = np.clip(np.searchsorted(steps, sizes, "right") - 1, 0, last)
    above = np.minimum(np.searchsorted(steps, sizes, "left"), last)
    middle = (steps[below] + steps[above]) / 2
    mode = mode or ("toward_zero" if name == E8M0 else "to_nearest_even")
    if "nearest" in mode:
        goes_out = (sizes > middle) | ((sizes == middle) & ((below % 2 == 1) | ("away" in mode or name == E8M0)))
    else:
        goes_out = np.full(sizes.shape, mode != "toward_zero") & (is_negative == (mode == "downward"))
        below = np.where(np.isinf(sizes), last, np.minimum(below, last - 1))
    nan = math.nan if np.isnan(values).any() else steps[-2]
    steps[-1] = math.inf if np.isinf(values).any() else nan
    result = np.where(np.isnan(sizes), nan, steps[np.where(goes_out, above, below)])
    return np.where(is_negative & ((result != 0) | (not name.endswith("UZ"))), -result, result)


def assert_same(found, due):
    found, due = (np.where(np.isnan(each), np.nan, each) for each in (found, due))
    np.testing.assert_array_equal(found, due)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(due))


def patterns(name):
    return np.arange(len(table(name)), dtype=np.uint32 if name == "tf32" else np.uint8)


def mapped(inputs, bodies, pipeline="auto", **execute):
    """`inputs` are %x and %y, as (type, array). Each body is (the type of %r, the ops that make it)."""
    size, types = len(inputs[0][1]), dict(zip("xy", (type for type, _ in inputs), strict=False))
    parameters = [f"%in_{name}: memref<?x{type}>" for name, type in types.items()]
    loads = [f"%{name} = affine.load %in_{name}[%i] : memref<?x{type}>" for name, type in types.items()]
    loops = [
        f"%out{n} = memref.alloc() : memref<{size}x{type}>\n affine.for %i = 0 to {size} {{ {' '.join(loads)} {body}\n"
        f"affine.store %r, %out{n}[%i] : memref<{size}x{type}> }}"
        for n, (type, body) in enumerate(bodies)
    ]
    results = ", ".join(f"memref<{size}x{type}>" for type, _ in bodies)
    outputs = ", ".join(f"%out{n}" for n in range(len(bodies)))
    ir = f"func.func @main({', '.join(parameters)}) -> ({results}) {{ {' '.join(loops)} return {outputs} : {results} }}"
    execute = {"args": [encoded(array, type) for type, array in inputs], "arrays": "base64", **execute}
    response = lower(ir, pipeline, execute=execute, emit=[], verify_each=False, target={"opt_level": 1})
    return [from_encoded(result) for result in response.execution.results]


def hard_cases(name, dtype):
    steps = ladder(name)
    steps = np.concatenate([steps[:2100], steps[-1100:]]) if name == "tf32" else steps
    with np.errstate(over="ignore"):
        points = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, [0, 1e-44, 1e-300, 3e38, 1e300]]).astype(dtype)
        near = [np.nextafter(points, dtype(side)) for side in (0, np.inf)]
    points = np.concatenate([points, *near, np.array([np.inf, np.nan], dtype)])
    return np.concatenate([points, -points])


@pytest.mark.parametrize("name", [*NAMES, "tf32"])
def test_every_pattern_extends_exactly(name):
    targets = ["f32", "f64"] + ["bf16"] * (name != "tf32")
    bodies = [(to, f"%r = arith.extf %x : {name} to {to}") for to in targets]
    for found in mapped([(name, patterns(name))], bodies):
        assert_same(found, table(name))


@pytest.mark.parametrize("name", [*NAMES, "tf32"])
def test_truncation_rounds_once_in_every_mode(name):
    doubles = hard_cases(name, np.float64)
    singles = hard_cases(name, np.float32)
    casts = [(given, type, mode) for given, type in (("x", "f64"), ("y", "f32")) for mode in MODES]
    bodies = [(name, f"%r = arith.truncf %{given} {mode} : {type} to {name}") for given, type, mode in casts]
    for (given, _, mode), found in zip(casts, mapped([("f64", doubles), ("f32", singles)], bodies), strict=True):
        assert_same(found, rounded(doubles if given == "x" else singles.astype(np.float64), name, mode))


def test_every_half_truncates_to_every_format():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    bodies = [(name, f"%r = arith.truncf %x : f16 to {name}") for name in NAMES]
    with np.errstate(invalid="ignore"):
        for name, found in zip(NAMES, mapped([("f16", halves)], bodies), strict=True):
            assert_same(found, rounded(halves.astype(np.float64), name))


def test_casts_between_small_and_very_wide_floats():
    bodies = [
        ("f4E2M1FN", "%r = arith.truncf %x : f8E5M2 to f4E2M1FN"),
        ("f8E4M3FN", "%t = arith.extf %x : f8E5M2 to tf32  %r = arith.truncf %t : tf32 to f8E4M3FN"),
        ("f8E3M4", "%t = arith.extf %x : f8E5M2 to f128  %r = arith.truncf %t : f128 to f8E3M4"),
    ]
    for (name, _), found in zip(bodies, mapped([("f8E5M2", patterns("f8E5M2"))], bodies), strict=True):
        assert_same(found, rounded(table("f8E5M2"), name))


@pytest.mark.parametrize("name", ["f8E5M2", "f8E4M3FN", "f8E4M3FNUZ", "f6E2M3FN", "f4E2M1FN"])
def test_arithmetic_on_every_pair_is_correctly_rounded(name):
    lhs, rhs = (grid.ravel() for grid in np.meshgrid(patterns(name), patterns(name)))
    x, y = table(name)[lhs], table(name)[rhs]
    with np.errstate(all="ignore"):
        exact = {"arith.addf %x, %y": x + y, "arith.mulf %x, %y": x * y, "arith.divf %x, %y": x / y}
        exact |= {"arith.negf %x": -x, "math.sqrt %x": np.sqrt(x), "math.copysign %x, %x": x}
    bodies = [(name, f"%r = {op} : {name}") for op in exact]
    bodies += [("i1", f"%r = arith.cmpf olt, %x, %y : {name}"), ("i1", f"%r = math.isnormal %x : {name}")]
    *results, is_less, is_normal = mapped([(name, lhs), (name, rhs)], bodies)
    for found, due in zip(results, exact.values(), strict=True):
        is_number = ~np.isnan(due) | np.isnan(table(name)).any()  # with no NaN to give, the sign is the target's
        assert_same(found[is_number], rounded(due, name)[is_number])
    assert np.array_equal(is_less, x < y)
    assert np.array_equal(is_normal, np.isfinite(x) & (np.abs(x) >= ladder(name)[1 << FORMATS[name].fraction_bits]))


@pytest.mark.parametrize("checks", [False, True])
@pytest.mark.parametrize("name", ["f8E4M3FN", "f4E2M1FN"])
def test_conversions_to_and_from_integers(name, checks):
    numbers = np.arange(-448, 449, dtype=np.int32)
    there = f"arith.sitofp %x : i32 to {name}"
    bodies = [(name, f"%r = {there}"), ("i16", f"%f = {there}  %r = arith.fptosi %f : {name} to i16")]
    for found in mapped([("i32", numbers)], bodies, checks=checks):
        assert np.array_equal(found, rounded(numbers.astype(np.float64), name))


EXPANDED = "arith-expand{include-f4e2m1=true include-f8e8m0=true},auto"


@pytest.mark.parametrize("pipeline", ["auto", "arith-expand,auto", EXPANDED])
def test_scaling_casts_with_every_scale(pipeline):
    codes, scales = (grid.ravel() for grid in np.meshgrid(patterns("f4E2M1FN"), patterns(E8M0)))
    wide = "%w = arith.extf %x : f4E2M1FN to f64"
    bodies = [
        ("f64", f"%r = arith.scaling_extf %x, %y : f4E2M1FN, {E8M0} to f64"),
        ("f8E5M2", f"{wide}  %r = arith.scaling_truncf %w, %y upward : f64, {E8M0} to f8E5M2"),
        ("f64", f"%s = arith.extf %y : {E8M0} to f32  %r = arith.scaling_extf %x, %s : f4E2M1FN, f32 to f64"),
    ]
    product, quotient, by_f32 = mapped([("f4E2M1FN", codes), (E8M0, scales)], bodies, pipeline)
    x, y = table("f4E2M1FN")[codes], table(E8M0)[scales]
    assert_same(product, x * y)
    assert_same(by_f32, x * y)
    assert_same(quotient, rounded(x / y, "f8E5M2", "upward"))


@pytest.mark.parametrize("options", [(), ("f4e2m1",), ("f8e8m0",), ("f4e2m1", "f8e8m0")])
def test_arith_expand_expands_the_casts_that_its_options_name(options):
    ir = f"""func.func @f(%x: f32, %scale: {E8M0}) -> f4E2M1FN {{
      %r = arith.scaling_truncf %x, %scale : f32, {E8M0} to f4E2M1FN
      return %r : f4E2M1FN
    }}"""
    text = transform(ir, f"arith-expand{{{' '.join(f'include-{name}=true' for name in options)}}}")
    assert ("arith.truncf" in text, "arith.extf" in text) == ("f4e2m1" not in options, "f8e8m0" not in options)


@needs("mlir-opt-22", "mlir-runner-22")
@pytest.mark.parametrize(("name", "option"), [("f4E2M1FN", "f4e2m1"), (E8M0, "f8e8m0")])
def test_casts_agree_with_upstreams_expansions(name, option):
    """Upstream extends the least f8E8M0FNU to 0, and misrounds ties to f4E2M1FN."""
    numbers = np.outer(ladder(name)[1:-1], [1, 1.05, -1, -1.05, 1.45 if name == E8M0 else 0.97]).ravel()
    row = f"memref<{len(numbers)}xf32>"
    ir = f"""memref.global @numbers : {row} = dense<"0x{numbers.astype("<f4").tobytes().hex()}">
    func.func @main() {{
      %numbers = memref.get_global @numbers : {row}
      affine.for %i = 0 to {len(numbers)} {{
        %x = affine.load %numbers[%i] : {row}
        %small = arith.truncf %x : f32 to {name}
        %back = arith.extf %small : {name} to f32
        vector.print %back : f32
      }}
      return
    }}"""
    pipeline = f"arith-expand=include-{option},lower-affine,convert-scf-to-cf,convert-vector-to-llvm,convert-to-llvm"
    due = upstream_run(ir, f"{pipeline},reconcile-unrealized-casts")
    assert run(ir).stdout == due
    assert upstream_run(transform(ir, f"arith-expand{{include-{option}=true}}")) == due


@needs("mlir-opt-22")
def test_every_pattern_parses_and_prints():
    def listed(name, items):
        return f"x.{name}.{len(items)} = dense<[{', '.join(items)}]> : tensor<{len(items)}x{name}>"

    attrs = [listed(name, [hex(bits) for bits in patterns(name)]) for name in NAMES]
    for name in NAMES:
        numbers = [each for each in hard_cases(name, np.float64) if math.isfinite(each) and (name != E8M0 or each > 0)]
        attrs.append(listed(name, [f"{number:.17e}" for number in numbers]))
    assert_round_trips(f"module attributes {{{', '.join(attrs)}}} {{}}")


def test_vectors_reduce_contract_and_print():
    ir = """func.func @main(%v: vector<2x2xf8E4M3FN>, %mask: vector<2xi1>) -> (f8E4M3FN, vector<2x2xf16>) {
      %twice = arith.addf %v, %v : vector<2x2xf8E4M3FN>
      vector.print %twice : vector<2x2xf8E4M3FN>
      %row = vector.extract %v[1] : vector<2xf8E4M3FN> from vector<2x2xf8E4M3FN>
      %sum = vector.mask %mask { vector.reduction <add>, %row : vector<2xf8E4M3FN> into f8E4M3FN }
        : vector<2xi1> -> f8E4M3FN
      %zero = arith.constant dense<0.0> : vector<2x2xf16>
      %square = vector.contract {
          indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                           affine_map<(i, j, k) -> (i, j)>],
          iterator_types = ["parallel", "parallel", "reduction"]}
        %v, %v, %zero : vector<2x2xf8E4M3FN>, vector<2x2xf8E4M3FN> into vector<2x2xf16>
      return %sum, %square : f8E4M3FN, vector<2x2xf16>
    }"""
    execution = run(ir, [[1, 2], [3, 15]], [False, True])
    assert execution.stdout == "( ( 2, 4 ), ( 6, 30 ) )\n"
    assert execution.results == [15, [[7, 32], [48, 231]]]


def test_a_kernel_computes_with_small_floats():
    ir = """func.func @main(%m: memref<2xf8E5M2>) {
      %1 = arith.constant 1 : index
      %2 = arith.constant 2 : index
      gpu.launch blocks(%a, %b, %c) in (%d = %1, %e = %1, %f = %1) threads(%i, %j, %k) in (%x = %2, %y = %1, %z = %1) {
        %v = memref.load %m[%i] : memref<2xf8E5M2>
        %w = arith.mulf %v, %v : f8E5M2
        memref.store %w, %m[%i] : memref<2xf8E5M2>
        gpu.terminator
      }
      return
    }"""
    assert run(ir, [3, 256]).args == [[8, "inf"]]


def identity(type):
    return f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"


@pytest.mark.parametrize(
    ("type", "given", "returned"),
    [
        ("f4E2M1FN", -6.9, -6),
        ("vector<3xf6E3M2FN>", [0.3, -28, 1], [0.3125, -28, 1]),
        ("memref<3xf8E5M2>", ["-inf", "nan", 1.1], ["-inf", "nan", 1]),
        (E8M0, 3.5, 4),
        ("tf32", 2049, 2048),
    ],
)
def test_values_go_in_and_out(type, given, returned):
    assert run(identity(type), given).results == [returned]


@pytest.mark.parametrize(
    ("type", "given"),
    [
        *[("f4E2M1FN", given) for given in (7, "nan", "inf")],
        *[("f8E4M3FN", given) for given in (465, "inf")],
        *[(E8M0, given) for given in (0, -1)],
        ("memref<1xf6E2M3FN>", encoded(np.uint8([64]), "f6E2M3FN")),
    ],
)
def test_a_value_that_the_format_cannot_hold_is_refused(type, given):
    assert fails(identity(type), execute={"args": [given]}).code == "bad_argument"


def test_the_sdk_gives_float32():
    assert from_lists([1.5], "f8E5M2").dtype == np.float32
    array = from_encoded(EncodedArray(shape=[], dtype="f4E2M1FN", base64="Dw=="))
    assert (array.dtype, array.shape, array) == (np.float32, (), -6)


@pytest.mark.parametrize(
    ("op", "advice"), [("arith.negf", "floats{source-types=f8E5M2}"), ("math.exp", "math-extend-to-supported-types")]
)
def test_a_pipeline_that_leaves_the_arithmetic_is_told_what_to_add(op, advice):
    error = fails(f"func.func @f(%x: f8E5M2) {{\n%y = {op} %x : f8E5M2\nreturn }}", "convert-to-llvm")
    assert (error.code, error.line) == ("unsupported_type", 2)
    assert advice in error.hint


@pytest.mark.parametrize("options", ["source-types=f9", "source-types=f32", "source-types=f16 target-type=i32"])
def test_the_types_to_emulate_are_checked(options):
    assert fails(identity("f32"), f"arith-emulate-unsupported-floats{{{options}}}").code == "invalid_option"
