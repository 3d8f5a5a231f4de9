"""lower-affine and convert-scf-to-cf, judged by running what they make."""

import math

import pytest

from support import EXPLICIT, assert_round_trips, fails, needs, run, transform

TOP = 2**63 - 1
PIPELINES = pytest.mark.parametrize("pipeline", ["auto", f"canonicalize,{EXPLICIT}"], ids=["auto", "canonicalized"])


def printed(functions, statements, pipeline="auto"):
    ir = "\n".join([*functions, "func.func @main() {", *statements, "return }"])
    return run(ir, pipeline=pipeline).stdout.split()


def constants(type, **numbers):
    return [f"%{name} = arith.constant {number} : {type}" for name, number in numbers.items()]


def scoped(*statements):
    return "\n".join(["scf.execute_region {", *statements, "scf.yield }"])


# The last step passes the top of the type in most of these.
EXTREME_LOOPS = [
    ("i8", "", 100, 127, 20),
    ("i8", "", -128, 127, 127),
    ("i8", "", 125, 127, 1),
    ("i8", "", 0, 120, 8),
    ("i8", "", 1, 121, 8),
    ("i8", "", 127, -128, 3),
    ("i8", "unsigned", 100, 255, 100),
    ("i8", "unsigned", 0, 255, 200),
    ("i8", "unsigned", 200, 100, 1),
    ("i32", "", 2**31 - 4, 2**31 - 1, 2),
    ("index", "", TOP - 5, TOP, 4),
    ("index", "", -TOP - 1, TOP, TOP),
    ("index", "", 7, 7, 2),
]


@PIPELINES
@pytest.mark.parametrize("is_constant", [True, False])
def test_loops_at_the_ends_of_their_type_make_the_right_trips(pipeline, is_constant):
    functions, statements = [], []
    for number, (type, sign, lower, upper, step) in enumerate(EXTREME_LOOPS):
        bounds = constants(type, lower=lower, upper=upper, step=step)
        loop = f"""
            %zero = arith.constant 0 : i32
            %one = arith.constant 1 : i32
            %trips = scf.for {sign} %i = %lower to %upper step %step iter_args(%k = %zero) -> (i32) : {type} {{
              %next = arith.addi %k, %one : i32
              scf.yield %next : i32
            }}
            vector.print %trips : i32"""
        functions.append(f"func.func @f{number}(%lower: {type}, %upper: {type}, %step: {type}) {{ {loop}\nreturn }}")
        call = f"func.call @f{number}(%lower, %upper, %step) : ({type}, {type}, {type}) -> ()"
        statements.append(scoped(*bounds, loop if is_constant else call))
    expected = [str(len(range(*loop[2:]))) for loop in EXTREME_LOOPS]
    assert printed(functions, statements, pipeline) == expected


@PIPELINES
def test_affine_divisions_round_as_documented(pipeline):
    divisors = (1, 2, 3, 8, 2**40, TOP)
    dividends = (-TOP - 1, -TOP, -9, -8, -1, 0, 1, 8, 9, TOP)
    body = []
    for operator in ("floordiv", "ceildiv", "mod"):
        for divisor in divisors:
            for right in (divisor, "s0"):
                apply = f"%r = affine.apply affine_map<(d0)[s0] -> (d0 {operator} {right})>(%x)[%k]"
                cast = "%i = arith.index_cast %r : index to i64\nvector.print %i : i64"
                body.append(scoped(*constants("index", c=divisor), "%k = arith.addi %c, %zero : index", apply, cast))
    function = "\n".join(["func.func @f(%x: index, %zero: index) {", *body, "return }"])
    calls = [scoped(*constants("index", x=x, z=0), "func.call @f(%x, %z) : (index, index) -> ()") for x in dividends]
    rules = (lambda x, y: x // y, lambda x, y: -(-x // y), lambda x, y: x % y)
    expected = [str(rule(x, y)) for x in dividends for rule in rules for y in divisors for _ in range(2)]
    assert printed([function], calls, pipeline) == expected


# The type, the result over no values, and the result over -5 and 2.
REDUCTIONS = {
    "addi": ("i8", 0, -3),
    "muli": ("i8", 1, -10),
    "andi": ("i8", -1, -5 & 2),
    "ori": ("i8", 0, -5 | 2),
    "xori": ("i8", 0, -5 ^ 2),
    "maxs": ("i8", -128, 2),
    "mins": ("i8", 127, -5),
    "maxu": ("i8", 0, -5),
    "minu": ("i8", -1, 2),
    "addf": ("f32", 0, -3),
    "mulf": ("f32", 1, -10),
    "maximumf": ("f32", -math.inf, 2),
    "minimumf": ("f32", math.inf, -5),
    "maxnumf": ("f32", math.nan, 2),
    "minnumf": ("f32", math.nan, -5),
}


@pytest.mark.parametrize("trips", [0, 2])
def test_each_reduction_of_affine_parallel(trips):
    statements = [
        scoped(f"""
            %r = affine.parallel (%i) = (0) to ({trips}) reduce ("{kind}") -> {type} {{
              %index = affine.apply affine_map<(d0) -> (d0 * 7 - 5)>(%i)
              %i8 = arith.index_cast %index : index to i8
              %f32 = arith.sitofp %i8 : i8 to f32
              affine.yield %{type} : {type}
            }}
            vector.print %r : {type}""")
        for kind, (type, _, _) in REDUCTIONS.items()
    ]
    expected = [float(over_two if trips else identity) for _, identity, over_two in REDUCTIONS.values()]
    assert list(map(float, printed([], statements))) == pytest.approx(expected, nan_ok=True)


def test_index_switch_compares_all_64_bits():
    ir = """
        func.func @main(%n: index) -> i32 {
          %r = scf.index_switch %n -> i32
          case 1 { %one = arith.constant 1 : i32
            scf.yield %one : i32 }
          case 4294967297 { %two = arith.constant 2 : i32
            scf.yield %two : i32 }
          default { %three = arith.constant 3 : i32
            scf.yield %three : i32 }
          return %r : i32
        }"""
    assert [run(ir, n).results for n in (2**32 + 1, 2**33 + 1)] == [[2], [3]]


def loop_with_stack_buffer(allocation, type):
    return f"""
        func.func @main(%size: index) -> index {{
          %zero = arith.constant 0 : index
          %sum = affine.for %i = 0 to 1000000 iter_args(%k = %zero) -> index {{
            %buffer = memref.alloca({allocation}) : {type}
            affine.for %j = 0 to 2 {{ affine.store %i, %buffer[%j] : {type} }}
            %x = affine.load %buffer[1] : {type}
            %next = arith.addi %k, %x : index
            affine.yield %next : index
          }}
          return %sum : index
        }}"""


@pytest.mark.parametrize(
    "buffer", [("", "memref<512xindex>"), ("", "memref<4096xindex>"), ("%size", "memref<?xindex>")]
)
def test_a_stack_buffer_in_a_loop_lasts_for_one_trip(buffer):
    assert run(loop_with_stack_buffer(*buffer), 512, opt_level=0).results == [sum(range(1_000_000))]


@needs("mlir-opt-22")
def test_upstream_reads_a_loop_that_frees_its_stack():
    assert_round_trips(transform(loop_with_stack_buffer("%size", "memref<?xindex>"), "lower-affine,convert-scf-to-cf"))


def test_a_nest_190_deep_goes_through_every_pass():
    depth = 190
    heads = [f"%r{i} = affine.for %i{i} = 0 to %n iter_args(%x{i} = %n) -> index {{" for i in range(depth)]
    tails = [f"affine.yield %r{i} : index }}" for i in range(depth, 0, -1)]
    inner = f"%r{depth} = arith.addi %x{depth - 1}, %x0 : index"
    ir = "\n".join(["func.func @main(%n: index) -> index {", *heads, inner, *tails, "return %r0 : index }"])
    pipeline = f"loop-invariant-code-motion,cse,inline,symbol-dce,{EXPLICIT}"
    assert run(ir, 1, pipeline=pipeline, opt_level=0).results == [2]


def test_scf_inside_an_affine_loop_asks_for_lower_affine_first():
    ir = "func.func @f(%p: i1) {\n affine.for %i = 0 to 4 {\n scf.if %p {}\n }\n return\n}"
    error = fails(ir, "convert-scf-to-cf")
    assert (error.code, error.line) == ("not_lowered", 3)
    assert "lower-affine before" in error.hint


def test_a_division_by_zero_in_a_map_is_an_error_at_its_line():
    error = fails("func.func @f(%n: index) {\n %r = affine.apply affine_map<(d0) -> (d0 mod 0)>(%n)\n return\n}")
    assert (error.line, "mod 0" in error.message) == (2, True)
