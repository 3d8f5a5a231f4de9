"""Values into an entry function and out again."""

import base64
import random

import numpy as np
import pytest

from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    MemRefType,
    UnrankedMemRefType,
    VectorType,
)
from lowerdeck.runtime.elements import Element
from lowerdeck_api.values import EncodedArray

I7, I24, I128, I200 = map(IntegerType, (7, 24, 128, 200))
UI8, SI8 = IntegerType(8, "unsigned"), IntegerType(8, "signed")


def encoded(array, dtype):
    return EncodedArray(shape=array.shape, dtype=dtype, base64=base64.b64encode(array.tobytes()).decode())


def identity(run, type, value, **settings):
    llvm = Element(type, 64).llvm
    return run(f"define {llvm} @main({llvm} %x) {{ ret {llvm} %x }}", [type], [type], [value], **settings).execution


def over_memref(rank, body="", result="%whole", index="i64", pointer="ptr"):
    """A function of one memref that runs `body` and returns a descriptor, by default the one that it was given."""
    fields = {"allocated": (pointer, "0"), "aligned": (pointer, "1"), "offset": (index, "2")}
    for position, name in ((3, "size"), (4, "stride")):
        fields |= {f"{name}{dimension}": (index, f"{position}, {dimension}") for dimension in range(rank)}
    descriptor = f"{{{pointer}, {pointer}, {index}{f', [{rank} x {index}]' * 2 if rank else ''}}}"
    lines, whole = [], "poison"
    for number, (name, (type, position)) in enumerate(fields.items(), 1):
        built = "%whole" if number == len(fields) else f"%part{number}"
        lines.append(f"{built} = insertvalue {descriptor} {whole}, {type} %{name}, {position}")
        whole = built
    parameters = ", ".join(f"{type} %{name}" for name, (type, _) in fields.items())
    lines += [body.replace("DESCRIPTOR", descriptor), f"ret {descriptor} {result}"]
    return f"declare void @free(ptr)\ndefine {descriptor} @main({parameters}) {{\n" + "\n".join(lines) + "\n}"


@pytest.mark.parametrize(
    ("type", "given", "returned"),
    [
        (I1, True, True),
        (I1, 0, False),
        (I7, 127, -1),
        (I8, 200, -56),
        (UI8, 200, 200),
        (SI8, -128, -128),
        (I64, 2**64 - 1, -1),
        (INDEX, -(2**63), -(2**63)),
        (I128, -(2**127), -(2**127)),
        (I200, 2**200 - 2, -2),
        (F16, 0.1, 0.0999755859375),
        (BF16, 1 + 2**-8 + 2**-40, 1 + 2**-7),
        (BF16, 1 + 2**-8, 1.0),
        (BF16, 1.5 * 2**-133, 2**-132),
        (BF16, "nan", "nan"),
        (F32, 2**60 + 2**36 + 1, float(2**60 + 2**37)),
        (F32, "-inf", "-inf"),
        (F64, 3, 3.0),
        (VectorType((), F32), 2.5, 2.5),
        (VectorType((2, 3), F32), [[1, 2, 3], [4, "inf", 6]], [[1.0, 2.0, 3.0], [4.0, "inf", 6.0]]),
    ],
)
def test_values_round_trip(run, type, given, returned):
    execution = identity(run, type, given)
    assert repr(execution.results) == repr(execution.args) == repr([returned])


@pytest.mark.parametrize("scalar", [I1, IntegerType(3), I7, I8, I24, IntegerType(33), I128, I200], ids=str)
@pytest.mark.parametrize("lanes", [None, 1, 3, 11])
def test_memory_layout_is_llvms(run, scalar, lanes):
    """LLVM picks the last lane of the last element of an array that we laid out."""
    generator, half = random.Random(scalar.width), 2 ** (scalar.width - 1)
    element = scalar if lanes is None else VectorType((2, lanes), scalar)
    flat = [generator.randrange(-half, half) for _ in range(3 if lanes is None else 6 * lanes)]
    flat = [bool(value) for value in flat] if scalar is I1 else flat
    values = np.array(flat, dtype=object).reshape(3, *getattr(element, "shape", ())).tolist()
    llvm = Element(element, 64).llvm
    pick = (
        f"%line = extractvalue {llvm} %last, 1\n%r = extractelement <{lanes} x {scalar}> %line, i32 {(lanes or 1) - 1}"
    )
    program = f"""
    define {scalar} @main(ptr %data) {{
      %at = getelementptr {llvm}, ptr %data, i64 2
      %last = load {llvm}, ptr %at
      store {llvm} %last, ptr %data
      {pick if lanes else f"%r = freeze {scalar} %last"}
      ret {scalar} %r
    }}"""
    execution = run(program, [MemRefType((3,), element)], [scalar], [values], bare_pointers=True).execution
    assert execution.results == flat[-1:]
    assert execution.args == [[values[2], values[1], values[2]]]


GRID = [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("shape", "layout", "value"),
    [
        ((), None, 5),
        ((), StridedLayout(strides=(), offset=3), 5),
        ((None, None), None, GRID),
        ((0,), None, []),
        ((None, 4), None, []),
        ((None, None), None, [[], []]),
        ((2, 3), StridedLayout(strides=(10, 2), offset=7), GRID),
        ((2, None), StridedLayout(strides=(1, None), offset=None), GRID),
        ((2, 3), StridedLayout(strides=(-3, -1), offset=0), GRID),
        ((2, 3), StridedLayout(strides=(0, 1), offset=0), [GRID[0]] * 2),
    ],
)
def test_memrefs_round_trip(run, shape, layout, value):
    type = MemRefType(shape, I32, layout)
    execution = run(over_memref(len(shape)), [type], [type], [value]).execution
    assert execution.results == execution.args == [value]


def test_a_static_layout_is_where_the_program_expects_it(run):
    type = MemRefType((2, 3), I32, StridedLayout(strides=(10, 2), offset=7))
    program = over_memref(2, "%at = getelementptr i32, ptr %aligned, i64 19\nstore i32 -1, ptr %at")
    execution = run(program, [type], [type], [GRID]).execution
    assert execution.results == execution.args == [[[1, 2, 3], [4, -1, 6]]]


def test_narrow_indices_and_another_address_space(run):
    type = MemRefType((None, 3), INDEX)
    program = over_memref(2, index="i32", pointer="ptr addrspace(3)")
    assert run(program, [type], [type], [GRID], index_width=32).execution.results == [GRID]


@pytest.mark.parametrize("index_width", [32, 64])
@pytest.mark.parametrize("value", [7, [], GRID])
def test_unranked(run, value, index_width):
    pair = f"{{i{index_width}, ptr}}"
    program = f"""define {pair} @main(i{index_width} %rank, ptr %ranked) {{
      %half = insertvalue {pair} poison, i{index_width} %rank, 0
      %whole = insertvalue {pair} %half, ptr %ranked, 1
      ret {pair} %whole
    }}"""
    type = UnrankedMemRefType(I32)
    assert run(program, [type], [type], [value], index_width=index_width).execution.results == [value]


def test_a_bare_pointer_result_takes_its_layout_from_its_type(run):
    column = MemRefType((2,), I32, StridedLayout(strides=(3,), offset=1))
    program = "define ptr @main(ptr %data) { ret ptr %data }"
    assert run(program, [MemRefType((2, 3), I32)], [column], [GRID], bare_pointers=True).execution.results == [[2, 5]]


def test_base64_comes_back_as_it_went_in(run):
    array = np.random.default_rng(1).random((512, 1024), dtype=np.float32)
    type, sent = MemRefType((None, None), F32), encoded(array, "f32")
    execution = run(over_memref(2), [type], [type], [sent], arrays="base64").execution
    assert execution.results == execution.args == [sent]
    for element, sent in [
        (INDEX, encoded(np.array([-1, 2]), "i64")),
        (I8, encoded(np.array([255, 2], np.uint8), "ui8")),
        (I1, encoded(np.array([True, False]), "i1")),
        (I7, encoded(np.array([-64, 63], np.int8), "i8")),
    ]:
        type = MemRefType((2,), element)
        assert run(over_memref(1), [type], [type], [sent]).execution.args == [sent]


@pytest.mark.parametrize(
    ("type", "value", "message"),
    [
        (I8, 256, "256 is outside the range of i8, which is -128 to 255"),
        (SI8, 128, "outside the range"),
        (UI8, -1, "outside the range"),
        (I32, 1.5, "expected an integer, got 1.5"),
        (I32, True, "expected an integer"),
        (I32, [1], "expected a single value, got shape 1"),
        (F16, 65520, "outside the range of f16"),
        (F64, 10**400, "outside the range of f64"),
        (F32, "one", "expected a number"),
        (VectorType((2,), I32), [1, 2, 3], "expected shape 2, got shape 3"),
        (MemRefType((None, 2), I32), GRID, r"expected shape \?x2, got shape 2x3"),
        (MemRefType((2, 2), I32), [[1, 2], [3]], "not all of one length"),
        (MemRefType((2, 2), F32), [[1, 2], [None, 4]], r"at \[1, 0\], expected a number"),
        (MemRefType((2,), I32), [1, [2]], r"at \[1\], expected an integer"),
        (MemRefType((2,), F32), encoded(np.zeros(2), "f64"), "expected dtype 'f32', got 'f64'"),
        (MemRefType((2,), F32), encoded(np.zeros(2), "f32"), "takes 8 bytes, but its base64 holds 16"),
        (MemRefType((1,), UI8), encoded(np.array([-1], np.int8), "i8"), "-1 is outside"),
        (MemRefType((1,), I8), EncodedArray(shape=[1], dtype="i8", base64="é!"), "base64 is not valid"),
        (UnrankedMemRefType(I8), EncodedArray(shape=[2**70, 0], dtype="i8", base64=""), "too large"),
        (UnrankedMemRefType(I8), EncodedArray(shape=[1] * 99, dtype="i8", base64="AA=="), "rank is over"),
        (MemRefType((2,), I32, StridedLayout(strides=(0,), offset=0)), [1, 2], "several elements in one place"),
        (ComplexType(F32), 1, r"is written \[re, im\]"),
        (FloatType("f128"), 1, "cannot be passed"),
    ],
)
def test_a_bad_argument_is_named(run, type, value, message):
    with pytest.raises(CompileError, match=rf"argument 1 of 'main' \(.*{message}"):
        run("", [I32, type], [], [0, value])


def test_a_wrong_count(run):
    with pytest.raises(CompileError, match=r"takes 2 arguments \(i32, f32\), but execute.args has 1"):
        run("", [I32, F32], [], [0])


def test_huge_types_are_refused_before_anything_is_allocated(run):
    with pytest.raises(LimitExceeded):
        run("", [MemRefType((2,), I32, StridedLayout(strides=(2**62,), offset=0))], [], [[1, 2]])
    with pytest.raises(LimitExceeded):
        run("", [], [VectorType((2**40,), F32)])


@pytest.mark.parametrize(
    ("changes", "status", "code"),
    [
        (["i64 -4, 3, 0"], "runtime_error", "bad_result"),
        (["ptr null, 1"], "runtime_error", "segfault"),
        ([f"i64 {2**40}, 3, 0"], "limit_exceeded", "limit_exceeded"),
        ([f"i64 {2**40}, 3, 0", "i64 0, 3, 1"], "limit_exceeded", "limit_exceeded"),
        ([f"i64 {2**62}, 3, 1", "i64 0, 3, 0"], "runtime_error", "bad_result"),
    ],
)
def test_a_garbage_result(run, changes, status, code):
    names = ["%whole", *(f"%changed{number}" for number in range(len(changes)))]
    body = "\n".join(
        f"{names[i + 1]} = insertvalue DESCRIPTOR {names[i]}, {change}" for i, change in enumerate(changes)
    )
    type = MemRefType((None, None), I32)
    outcome = run(over_memref(2, body, names[-1]), [type], [type], [GRID])
    assert (outcome.status, outcome.diagnostics[0].code) == (status, code)


def test_freeing_an_argument_is_a_warning(run):
    type = MemRefType((2, 3), I32)
    outcome = run(over_memref(2, "call void @free(ptr %allocated)"), [type], [type], [GRID])
    assert (outcome.status, outcome.execution.args) == ("ok", [GRID])
    assert [(found.severity, found.code) for found in outcome.diagnostics] == [("warning", "argument_freed")]
