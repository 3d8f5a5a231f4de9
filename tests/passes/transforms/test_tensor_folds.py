"""Each body simplifies to the ops listed with it, and computes what it did before."""

import re

import pytest

from support import run, transform, upstream

PRELUDE = """
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c2 = arith.constant 2 : index
%c9 = arith.constant 9 : index
%seven = arith.constant 7 : i32
%k = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : T<2x3>
%d = tensor.cast %x : T<2x3> to T<?x?>
%e23 = tensor.empty() : T<2x3>
%e32 = tensor.empty() : T<3x2>
%f = linalg.fill ins(%v : i32) outs(%e23 : T<2x3>) -> T<2x3>
"""
BY_SEVEN = "{ ^bb0(%i: index, %j: index): tensor.yield %seven : i32 }"
TILES = "inner_dims_pos = [1] inner_tiles = [2]"
ADD = "linalg.add ins(%d, %d : T<?x?>, T<?x?>) outs(%d : T<?x?>) -> T<?x?>"

# The result's type, the ops that remain, and the body. %x is a T<2x3>, %y a T<?x?> of that size, and %n is 2.
CASES = {
    "cast_chain": ("T<2x3>", "", "%r = tensor.cast %d : T<?x?> to T<2x3>"),
    "asserting_cast": (
        "T<?x?>",
        "cast cast",
        "%a = tensor.cast %y : T<?x?> to T<2x3>\n%r = tensor.cast %a : T<2x3> to T<?x?>",
    ),
    "slice": ("T<?>", "extract_slice cast", "%r = tensor.extract_slice %d[%c1, %c0][1, %c2][1, %c2] : T<?x?> to T<?>"),
    "insertion": (
        "T<?x?>",
        "extract_slice insert_slice cast",
        """%a = tensor.extract_slice %d[0, 0][%c1, %c2][1, 1] : T<?x?> to T<?x?>
        %r = tensor.insert_slice %a into %d[%c1, %c1][%c1, %c2][1, 1] : T<?x?> into T<?x?>""",
    ),
    "never_run": (
        "T<2>",
        "cmpi if extract_slice yield extract_slice yield",
        """%far = arith.cmpi ugt, %n, %c9 : index
        %r = scf.if %far -> T<2> {
          %a = tensor.extract_slice %x[%c9, 0][1, 2][1, 1] : T<2x3> to T<2>
          scf.yield %a : T<2>
        } else {
          %a = tensor.extract_slice %x[%c1, 0][1, 2][1, 1] : T<2x3> to T<2>
          scf.yield %a : T<2>
        }""",
    ),
    "constant_slice": ("T<2>", "", "%r = tensor.extract_slice %k[1, 0][1, 2][1, 2] : T<2x3> to T<2>"),
    "constant_insert": ("T<2x3>", "", "%r = tensor.insert %seven into %k[%c1, %c0] : T<2x3>"),
    "constant_reshape": ("T<6>", "", "%r = tensor.collapse_shape %k [[0, 1]] : T<2x3> into T<6>"),
    "pads": (
        "T<?x?>",
        "pad yield cast",
        f"""%a = tensor.pad %d low[%c1, 0] high[0, %c2] {BY_SEVEN} : T<?x?> to T<?x?>
        %r = tensor.pad %a low[0, 1] high[1, 0] {BY_SEVEN} : T<?x?> to T<?x?>""",
    ),
    "pad_of_other_fill": (
        "T<3x3>",
        "empty fill pad yield",
        f"%r = tensor.pad %f low[1, 0] high[0, 0] {BY_SEVEN} : T<2x3> to T<3x3>",
    ),
    "dim": (
        "index",
        "dim addi addi dim muli",
        f"""%a = tensor.pad %y low[%n, 0] high[0, 0] {BY_SEVEN} : T<?x?> to T<?x?>
        %b = tensor.concat dim(0) %a, %y : (T<?x?>, T<?x?>) -> T<?x?>
        %c = tensor.collapse_shape %b [[0, 1]] : T<?x?> into T<?>
        %r = tensor.dim %c, %c0 : T<?>""",
    ),
    "generate": (
        "i32",
        "index_cast",
        """%a = tensor.generate %c9 { ^bb0(%i: index):
          %int = arith.index_cast %i : index to i32
          tensor.yield %int : i32
        } : T<?>
        %r = tensor.extract %a[%n] : T<?>""",
    ),
    "reshapes": (
        "T<2x1x3>",
        "expand_shape",
        """%a = tensor.collapse_shape %d [[0, 1]] : T<?x?> into T<?>
        %b = tensor.expand_shape %a [[0, 1, 2]] output_shape [%c2, 1, 3] : T<?> into T<?x1x3>
        %r = tensor.cast %b : T<?x1x3> to T<2x1x3>""",
    ),
    "dynamic_reshapes": (
        "T<?>",
        "collapse_shape",
        """%one = arith.subi %n, %c1 : index
        %a = tensor.expand_shape %y [[0], [1, 2]] output_shape [%n, %one, 3] : T<?x?> into T<?x?x3>
        %r = tensor.collapse_shape %a [[0, 1, 2]] : T<?x?x3> into T<?>""",
    ),
    "static_linalg": ("T<?x?>", "add cast", f"%r = {ADD}"),
    "equal_linalg_ops": (
        "T<?x?>",
        "add mul cast",
        f"%a = {ADD}\n%b = {ADD}\n%r = linalg.mul ins(%a, %b : T<?x?>, T<?x?>) outs(%d : T<?x?>) -> T<?x?>",
    ),
    "transposes": (
        "T<2x3>",
        "",
        """%a = linalg.transpose ins(%x : T<2x3>) outs(%e32 : T<3x2>) permutation = [1, 0]
        %r = linalg.transpose ins(%a : T<3x2>) outs(%e23 : T<2x3>) permutation = [1, 0]""",
    ),
    "broadcasts": (
        "T<4x2x2x3>",
        "empty broadcast",
        """%o = tensor.empty() : T<2x2x3>
        %p = tensor.empty() : T<4x2x2x3>
        %a = linalg.broadcast ins(%x : T<2x3>) outs(%o : T<2x2x3>) dimensions = [1]
        %r = linalg.broadcast ins(%a : T<2x2x3>) outs(%p : T<4x2x2x3>) dimensions = [0]""",
    ),
    "copy_of_fill": ("T<2x3>", "fill", "%r = linalg.copy ins(%f : T<2x3>) outs(%x : T<2x3>) -> T<2x3>"),
    "padding_of_a_fill": (
        "T<2x2x2>",
        "empty fill empty pack",
        f"""%o = tensor.empty() : T<2x2x2>
        %r = linalg.pack %f padding_value(%seven : i32) {TILES} into %o : T<2x3> -> T<2x2x2>""",
    ),
    "unpack_of_pack": (
        "T<2x3>",
        "",
        f"""%o = tensor.empty() : T<2x2x2>
        %a = linalg.pack %x padding_value(%seven : i32) {TILES} into %o : T<2x3> -> T<2x2x2>
        %r = linalg.unpack %a {TILES} into %e23 : T<2x2x2> -> T<2x3>""",
    ),
    "forall": (
        "T<2x3>",
        "",
        """%a, %r = scf.forall (%i) in (2) shared_outs(%p = %f, %q = %x) -> (T<2x3>, T<2x3>) {
          %row = tensor.extract_slice %q[%i, 0][1, 3][1, 1] : T<2x3> to T<3>
          scf.forall.in_parallel { tensor.parallel_insert_slice %row into %p[%i, 0][1, 3][1, 1] : T<3> into T<2x3> }
        }""",
    ),
    "written_buffer": (
        "T<2x3>",
        "to_buffer store to_tensor",
        """%m = bufferization.to_buffer %x : T<2x3> to memref<2x3xi32>
        memref.store %seven, %m[%c0, %c0] : memref<2x3xi32>
        %r = bufferization.to_tensor %m : memref<2x3xi32> to T<2x3>""",
    ),
}
PARAMETERS = "%x: T<2x3>, %y: T<?x?>, %n: index, %v: i32"


def expanded(text):
    return re.sub(r"T<([^>]*)>", r"tensor<\1xi32>", text)


def function(name):
    type, _, body = CASES[name]
    return expanded(f"func.func @{name}({PARAMETERS}) -> {type} {{{PRELUDE}{body}\nreturn %r : {type}\n}}\n")


def op_names(text):
    names = re.findall(r"^\s*(?:%\S+ = )?\w+\.(\w+)", text, re.MULTILINE)
    return sorted(name for name in names if name not in ("func", "constant", "return"))


@pytest.mark.parametrize("name", CASES)
def test_simplifies(name):
    assert op_names(transform(function(name), "canonicalize,cse")) == sorted(CASES[name][1].split())


def test_results_stay_the_same():
    types = ", ".join(type for type, _, _ in CASES.values())
    calls = "\n".join(
        f"%{name} = call @{name}(%x, %y, %n, %v) : (T<2x3>, T<?x?>, index, i32) -> {type}"
        for name, (type, _, _) in CASES.items()
    )
    main = f"func.func @main({PARAMETERS}) -> ({types}) {{\n{calls}\nreturn %{', %'.join(CASES)} : {types}\n}}"
    ir, args = "".join(map(function, CASES)) + expanded(main), ([[9, 8, 7], [3, 2, 1]], [[1, 3, 5], [2, 4, 6]], 2, -4)
    simplified = transform(ir, "canonicalize,cse")
    assert run(simplified, *args, opt_level=0).results == run(ir, *args, opt_level=0).results
    upstream("mlir-opt-22", text=simplified)


def test_a_large_constant_with_other_users_is_not_copied():
    ir = f"""func.func @f() -> (T<600>, T<500>) {{
      %k = arith.constant dense<{list(range(600))}> : T<600>
      %r = tensor.extract_slice %k[1][500][1] : T<600> to T<500>
      return %k, %r : T<600>, T<500>
    }}"""
    assert "extract_slice" in transform(expanded(ir), "canonicalize")


def test_a_splat_does_not_become_a_large_constant():
    ir = """func.func @f() -> (T<4x90000>, T<?>) {
      %n = arith.constant 90000 : index
      %one = arith.constant 1 : i32
      %k = arith.constant dense<1> : T<4>
      %o = tensor.empty() : T<4x90000>
      %a = linalg.broadcast ins(%k : T<4>) outs(%o : T<4x90000>) dimensions = [1]
      %b = tensor.splat %one[%n] : T<?>
      return %a, %b : T<4x90000>, T<?>
    }"""
    assert op_names(transform(expanded(ir), "canonicalize")) == ["broadcast", "cast", "empty", "splat"]


def test_a_static_linalg_op_is_hoisted_and_a_dynamic_slice_is_not():
    ir = """func.func @f(%x: T<4>, %n: index, %zero: index, %one: index) -> T<4> {
      %r = scf.for %i = %zero to %n step %one iter_args(%t = %x) -> T<4> {
        %ramp = linalg.map outs(%x : T<4>) (%old: i32) {
          %at = linalg.index 0 : index
          %int = arith.index_cast %at : index to i32
          linalg.yield %int : i32
        }
        %part = tensor.extract_slice %ramp[%n][2][1] : T<4> to T<2>
        %next = tensor.insert_slice %part into %t[0][2][1] : T<2> into T<4>
        scf.yield %next : T<4>
      }
      return %r : T<4>
    }"""
    text = transform(expanded(ir), "loop-invariant-code-motion")
    assert text.index("linalg.index") < text.index("scf.for") < text.index("extract_slice")
