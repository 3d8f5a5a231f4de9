import random

import pytest
from tests.support import assert_round_trips, fails, needs, run, transform

from lowerdeck.syntax.lexer import Bulk, Source

SIZE = 1200
NUMBERS = ", ".join(map(str, range(SIZE)))
HEX = f'"0x{random.Random(0).randbytes(SIZE).hex()}"'


def module(*attrs, after=""):
    return f"module attributes {{x.a = [{', '.join(attrs)}]}} {{}}\n{after}"


def section(**blobs):
    listed = ", ".join(f'{name}: "0x{data}"' for name, data in blobs.items())
    return f"{{-# dialect_resources: {{ builtin: {{ {listed} }} }} #-}}"


def rows(items):
    return str([items[i : i + 30] for i in range(0, len(items), 30)]).replace("'", "")


def long_lists():
    pick = random.Random(1)
    floats = [f"{pick.uniform(-9, 9):.{pick.randrange(12)}e}".replace("e", ".e", 1) for _ in range(SIZE)]
    floats = [text.replace(".e", "e") if text.count(".") > 1 else text for text in floats]
    floats[5:8] = "-0.0", "0x7", "3."
    for type in ("f16", "bf16", "tf32", "f32", "f64", "f8E4M3FN", "f8E5M2FNUZ", "f6E3M2FN", "f4E2M1FN"):
        yield rows(floats), type
    for type, least, most in [("i4", -8, 15), ("ui8", 0, 255), ("si24", -(2**23), 2**23 - 1), ("i100", -5, 2**100 - 1)]:
        yield rows([least, most, *(pick.randint(least, most) for _ in range(SIZE - 2))]), type
    yield rows([pick.choice([-(2**63), 2**64 - 1, 7]) for _ in range(SIZE)]), "i64"
    yield rows([hex(number) for number in range(SIZE)]), "index"
    yield rows([pick.choice(["true", "false"]) for _ in range(SIZE)]), "i1"
    yield rows([f"({real}, {imaginary})" for real, imaginary in zip(floats, floats[::-1], strict=True)]), "complex<f32>"


@needs("mlir-opt-22")
def test_long_lists_mean_what_they_mean_upstream():
    assert_round_trips(module(*(f"dense<{text}> : tensor<{SIZE // 30}x30x{type}>" for text, type in long_lists())))


def test_a_long_list_reads_alike_as_one_token_and_as_many():
    for text, type in long_lists():
        whole, commented = (module(f"dense<{text}{end}> : tensor<40x30x{type}>") for end in ("", "// >\n"))
        assert [any(isinstance(t, Bulk) for t in Source(ir).tokenize()) for ir in (whole, commented)] == [True, False]
        assert transform(whole, "") == transform(commented, "")


@needs("mlir-opt-22")
def test_hex_and_complex_constants_round_trip():
    assert_round_trips(
        module(
            *(f"dense<{HEX}> : tensor<{type}>" for type in ("9597xi1", "1200xui8", "400xi24", "150xcomplex<f32>")),
            'dense<"0x0501"> : tensor<9xi1>',
            'dense<"0x05"> : tensor<3xui1>',
            'dense<"0xFF"> : tensor<30xi1>',
            'dense<"0x0000803F00000040"> : tensor<5xcomplex<f32>>',
            'dense<"0x"> : tensor<0xf32>',
            "dense<> : tensor<2x0xcomplex<f64>>",
            "dense<(1.0, -2.0)> : tensor<complex<f16>>",
            "dense<[[(1, 2), (2, 1)]]> : tensor<1x2xcomplex<i8>>",
            "dense<[(1.0, 1.0), (1.0, 1.0)]> : tensor<2xcomplex<f64>>",
        ).replace(HEX, HEX[:-3] + '01"')
    )


def test_sparse_constants_may_be_complex():
    ir = module("sparse<[[1]], [(1, 2)]> : tensor<2xcomplex<i8>>")
    assert "dense<[(0,0), (1,2)]>" in transform(ir, "")


@needs("mlir-opt-22")
def test_resources_print_back_by_name():
    uses = [
        "dense_resource<small> : tensor<2xi16>",
        "{again = dense_resource<small> : tensor<f32>}",
        "dense_resource<large.1> : tensor<300xf32>",
        "dense_resource<__elided__> : tensor<7xf32>",
        'dense_resource<"no data"> : tensor<7xf32>',
    ]
    blobs = {"small": "0200000001000100", "large.1": "40000000" + HEX[3:-1], "unused": "0100000000"}
    assert_round_trips(module(*uses, after=section(**blobs)))


def test_resources_give_their_elements():
    ir = f"""
    memref.global constant @flags : memref<3xi1> = dense_resource<flags>
    func.func @main() -> (memref<3xi1>, i16) {{
      %flags = memref.get_global @flags : memref<3xi1>
      %v = arith.constant dense_resource<pair> : vector<2xi16>
      %x = vector.extract %v[1] : i16 from vector<2xi16>
      return %flags, %x : memref<3xi1>, i16
    }}
    {{-# external_resources: {{ other: {{ pair: "0x020000000900", on: true }} }} #-}}
    {section(flags="01000000010001", pair="020000000100FEFF")}"""
    assert run(ir).results == [[True, False, True], -2]


@pytest.mark.parametrize(("name", "says"), [("__elided__", "left out"), ("w", "'w' has no data")])
@pytest.mark.parametrize(
    "use",
    [
        "memref.global @g : memref<2xf32> = %s",
        "llvm.mlir.global @g(%s : tensor<2xf32>) : !llvm.array<2 x f32>",
        "func.func @f() { %%v = arith.constant %s : vector<2xf32>  vector.print %%v : vector<2xf32>  return }",
    ],
)
def test_a_resource_with_no_data_is_an_error_only_when_it_is_lowered(use, name, says):
    ir = "\n" + use % f"dense_resource<{name}>"
    assert f"dense_resource<{name}>" in transform(ir, "canonicalize")
    error = fails(ir)
    assert (error.code, error.line) == ("missing_resource", 2)
    assert says in error.message


@pytest.mark.parametrize(
    ("attr", "after", "says", "line"),
    [
        (f"dense<[{NUMBERS},\n 1.5]> : tensor<1201xi32>", "", "1.5 is a float", 2),
        (f"dense<[{NUMBERS},\n\n 65536]> : tensor<1201xi16>", "", "does not fit", 3),
        (f"dense<[{NUMBERS},\n -1]> : tensor<1201xui16>", "", "does not fit", 2),
        (f"dense<[{NUMBERS}\n 4]> : tensor<1200xi32>", "", "expected ','", 1),
        (f"dense<[{NUMBERS}] 4> : tensor<1200xi32>", "", "expected '>'", 1),
        (f"dense<[{NUMBERS}]> : tensor<1200xf32>", "", "is an integer", 1),
        (f"dense<[{NUMBERS}]> : tensor<600x2xi32>", "", "has the shape [1200]", 1),
        (f"dense<[{NUMBERS}]> : tensor<{10**18}xi32>", "", "has the shape [1200]", 1),
        (f"dense<[[{NUMBERS}], [1]]> : tensor<2x1200xi32>", "", "differ in shape", 1),
        (f'dense<{HEX[:-1]}g0"> : tensor<1201xi8>', "", "hex digits", 1),
        (f"dense<{HEX[:-1]}> : tensor<1200xi8>", '"', "closing quote", 1),
        (f"dense<{HEX}> : tensor<7xi8>", "", "needs 7", 1),
        (f"dense<{HEX}> : tensor<1200xi8>,\n dense<[\n{NUMBERS}]> : tensor<1200xi32>,\n [?", "", "an attribute", 4),
        ("dense<1.0> : tensor<2xcomplex<f32>>", "", "a pair", 1),
        ("dense<[(1, 2)]> : tensor<1xi8>", "", "not a pair", 1),
        ("dense_resource<w> : tensor<3xi8>", section(w="010000000102"), "'w' has 2 bytes", 1),
        ("dense_resource<w> : tensor<1xi8>", section(w="01"), "alignment", 2),
        ("dense_resource<w> : tensor<1xi8>", section(w="0300000001"), "alignment", 2),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_constant_is_blamed_at_its_line(attr, after, says, line):
    error = fails(module(attr, after=after), "")
    assert says in error.message
    assert error.line == line


def test_what_looks_like_a_large_constant_in_other_text_stays_text():
    ir = f'// dense<{HEX}>\nmodule attributes {{x.a = {HEX}, x.b = "dense<[{NUMBERS}]> {{-#"}} {{}}'
    assert not any(isinstance(token, Bulk) for token in Source(ir).tokenize())
    assert HEX in transform(ir, "")
    opaque = f"#other.attr<dense<{HEX}>>"
    assert opaque in transform(module(opaque), "", allow_unregistered_dialects=True)


def test_a_file_saved_on_windows_reads_the_same():
    ir = module(f"dense<[{NUMBERS.replace(' ', chr(10))}]> : tensor<1200xi32>", f"dense<{HEX}> : tensor<1200xi8>")
    assert transform("\ufeff// größe\r\n" + ir.replace("\n", "\r\n"), "") == transform(ir, "")
