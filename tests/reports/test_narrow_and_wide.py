"""Edge values give the same result folded as computed, at either index width."""

import math

import pytest

from reports.programs import NARROW, TRANSFORMS, numbers
from support import respond, run, transform, wrapped

WIDTHS = pytest.mark.parametrize(("width", "pipeline"), [(64, "auto"), (32, NARROW)])


def plain_and_folded(ir, pipeline):
    return [numbers(run(text, pipeline=pipeline).stdout) for text in (ir, transform(ir, TRANSFORMS))]


def calling(body, parameters, rows):
    """Calls a function with this body once for each row of constants."""
    types = ", ".join(parameters.values())
    calls = []
    for number, row in enumerate(rows):
        names = [f"%{name}{number}" for name in parameters]
        calls += [f"{n} = arith.constant {v} : {t}" for n, v, t in zip(names, row, parameters.values(), strict=True)]
        calls.append(f"call @case({', '.join(names)}) : ({types}) -> ()")
    signature, lines = ", ".join(f"%{name}: {type}" for name, type in parameters.items()), "\n".join(calls)
    return f"func.func private @case({signature}) {{ {body}\nreturn }}\nfunc.func @main() {{ {lines}\nreturn }}"


@WIDTHS
def test_an_index_constant_is_read_at_the_width_of_the_index(width, pipeline):
    body = """
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %mask = vector.create_mask %n : vector<3xi1>
    vector.print %mask : vector<3xi1>
    %case = scf.index_switch %n -> i32 case 2 { scf.yield %one : i32 } default { scf.yield %zero : i32 }
    vector.print %case : i32
    %holds = affine.if affine_set<()[s0] : (s0 >= 0)>()[%n] -> i32 { affine.yield %one : i32 }
             else { affine.yield %zero : i32 }
    vector.print %holds : i32
    %stride = arith.constant 2147483647 : index
    %ran = scf.for %i = %n to %c0 step %stride iter_args(%seen = %zero) -> i32 { scf.yield %one : i32 }
    vector.print %ran : i32
    %least = affine.min affine_map<()[s0] -> (s0, 7)>()[%n]
    %half = affine.apply affine_map<()[s0] -> (s0 floordiv 2)>()[%n]
    %parts:2 = affine.delinearize_index %n into (5) : index, index
    %row = vector.from_elements %least, %half, %parts#1 : vector<3xindex>
    %wide = arith.index_cast %row : vector<3xindex> to vector<3xi64>
    vector.print %wide : vector<3xi64>"""
    constants = [2, 2**32 - 1, 2**32 + 2, 2**31, -(2**32) + 2]
    expected = []
    for n in (wrapped(constant, width) for constant in constants):
        expected += [n > 0, n > 1, n > 2, n == 2, n >= 0, n < 0, min(n, 7), n // 2, n % 5]
    assert plain_and_folded(calling(body, {"n": "index"}, [[n] for n in constants]), pipeline) == [expected] * 2


@WIDTHS
def test_a_round_trip_through_a_narrower_type_loses_its_bits(width, pipeline):
    body = """
    %index = arith.index_cast %x : i64 to index
    %back = arith.index_cast %index : index to i64
    %byte = index.casts %index : index to i8
    %again = index.castu %byte : i8 to index
    %short = arith.trunci %x : i64 to i12
    %long = arith.extsi %short : i12 to i64
    vector.print %back : i64
    vector.print %again : index
    vector.print %long : i64"""
    values = [2**40 + 2**31 + 3000, -129, 255]
    expected = [number for x in values for number in (wrapped(x, width), x % 256, wrapped(x, 12))]
    assert plain_and_folded(calling(body, {"x": "i64"}, [[x] for x in values]), pipeline) == [expected] * 2


@pytest.mark.parametrize("width", [8, 33, 128])
def test_every_bit_of_a_switch_flag_counts(width):
    top = 2 ** (width - 1)
    body = f"""
    %a = arith.constant 10 : i32
    %b = arith.constant 20 : i32
    %c = arith.constant 30 : i32
    cf.switch %flag : i{width}, [default: ^end(%c : i32), 1: ^end(%a : i32), {top + 1}: ^end(%b : i32)]
    ^end(%taken: i32):
    vector.print %taken : i32"""
    ir = calling(body, {"flag": f"i{width}"}, [[1], [1 - top], [top // 2 + 1]])
    assert plain_and_folded(ir, "auto") == [[10, 20, 30]] * 2


@WIDTHS
def test_rounded_divisions_at_the_ends_of_an_index(width, pipeline):
    body = """
    %up = index.ceildivs %a, %b
    %down = arith.floordivsi %a, %b : index
    %rows = affine.apply affine_map<()[s0] -> (s0 ceildiv 6)>()[%a]
    %eighths = affine.apply affine_map<()[s0] -> (s0 floordiv 8)>()[%a]
    %rest = affine.apply affine_map<()[s0] -> (s0 mod 6)>()[%a]
    %row = vector.from_elements %up, %down, %rows, %eighths, %rest : vector<5xindex>
    %wide = arith.index_cast %row : vector<5xindex> to vector<5xi64>
    vector.print %wide : vector<5xi64>"""
    lowest, highest = -(2 ** (width - 1)), 2 ** (width - 1) - 1
    pairs = [(lowest, 7), (lowest, -3), (highest, -1), (highest, 2), (1, lowest), (lowest, highest)]
    expected = [number for a, b in pairs for number in (-(-a // b), a // b, -(-a // 6), a // 8, a % 6)]
    assert plain_and_folded(calling(body, {"a": "index", "b": "index"}, pairs), pipeline) == [expected] * 2


def test_expm1_and_log1p_keep_their_digits_in_every_lane():
    ir = """func.func @main(%x: f64) -> (f64, f64) {
      %row = vector.broadcast %x : f64 to vector<2x3xf64>
      %grown = math.expm1 %row : vector<2x3xf64>
      %shrunk = math.log1p %row : vector<2x3xf64>
      %a = vector.extract %grown[1, 2] : f64 from vector<2x3xf64>
      %b = vector.extract %shrunk[0, 1] : f64 from vector<2x3xf64>
      return %a, %b : f64, f64
    }"""
    assert run(ir, 3e-13).results == pytest.approx([math.expm1(3e-13), math.log1p(3e-13)], rel=1e-15, abs=0)


def test_a_narrow_index_allocates_no_more_than_it_can_reach():
    ir = """func.func @main(%rows: i64, %columns: i64) -> i8 {
      %r = arith.index_cast %rows : i64 to index
      %c = arith.index_cast %columns : i64 to index
      %buffer = memref.alloc(%r, %c) : memref<?x?xi8>
      %c0 = arith.constant 0 : index
      %nine = arith.constant 9 : i8
      memref.store %nine, %buffer[%c0, %c0] : memref<?x?xi8>
      %kept = memref.load %buffer[%c0, %c0] : memref<?x?xi8>
      return %kept : i8
    }"""
    assert run(ir, 2**50 + 8, 1, pipeline=NARROW, opt_level=0).results == [9]
    refusals = {
        respond(ir, pipeline=NARROW, execute={"args": sizes}, target={"opt_level": 0}).diagnostics[0].message
        for sizes in ([2**16, 2**15], [2**16, 2**16], [-2, 1])
    }
    assert len(refusals) == 1, "each is an overflow"
    assert f"{2**64 - 1:,} bytes" in refusals.pop()
