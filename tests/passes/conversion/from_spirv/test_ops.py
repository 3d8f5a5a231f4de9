"""Every op that computes, on edge values, against NumPy or the specification's own definition."""

import math

import numpy as np
import pytest

from support import fails, run, wrapped

PIPELINE = "convert-scf-to-cf,convert-spirv-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
LOW, HIGH = -(2**31), 2**31 - 1
INTEGERS = [0, 1, -1, 2, 7, -7, 3, -3, 255, 1 << 20, LOW, HIGH]
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, 2.5, -2.5, 3.0, -7.25, 100.0, math.inf, -math.inf, math.nan]


def lanewise(forms, columns, inputs, output, lanes=1, opt_level=2):
    """Applies each form, in which T is the first operand's type and R the result's, to every row of `columns`."""
    rows = len(columns[0]) - len(columns[0]) % -lanes
    columns = [[*column, *column[: rows - len(column)]] for column in map(list, columns)]
    shaped = (lambda type: f"vector<{lanes}x{type}>") if lanes > 1 else str
    count, result = rows // lanes, shaped(output)
    memrefs = [f"memref<{count}x{shaped(type)}>" for type in inputs]
    results = f"memref<{len(forms)}x{count}x{result}>"
    body = [f"%{name} = memref.load %m{name}[%i] : {type}" for name, type in zip("abcd", memrefs, strict=False)]
    for n, form in enumerate(forms):
        typed = form.replace(" T", f" {shaped(inputs[0])}").replace(" R", f" {result}")
        body += [
            f"%r{n} = spirv.{typed.replace(' U', f' {shaped(inputs[-1])}')}",
            f"%k{n} = arith.constant {n} : index",
        ]
        body += [f"memref.store %r{n}, %out[%k{n}, %i] : {results}"]
    parameters = ", ".join(f"%m{name}: {type}" for name, type in zip("abcd", memrefs, strict=False))
    ir = f"""
    func.func @main({parameters}) -> {results} {{
      %out = memref.alloc() : {results}
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant {count} : index
      scf.for %i = %c0 to %n step %c1 {{
        {chr(10).join(body)}
      }}
      return %out : {results}
    }}"""
    plain = [[x if isinstance(x, int) or math.isfinite(x) else str(x) for x in column] for column in columns]
    args = [np.array(column, object).reshape(count, lanes).tolist() if lanes > 1 else column for column in plain]
    got = np.array(run(ir, *args, pipeline=PIPELINE, opt_level=opt_level).results[0], object).reshape(len(forms), -1)
    return [[float(x) if isinstance(x, str) else x for x in row] for row in got.tolist()]


def check(table, suffix, columns, inputs, output, lanes, tolerance=0.0):
    rows = list(zip(*columns, strict=True))
    got = lanewise([f"{name} {suffix}" for name in table], columns, inputs, output, lanes)
    for (name, model), values in zip(table.items(), got, strict=True):
        with np.errstate(all="ignore"):
            wanted = [model(*row) for row in rows]
        for row, value, due in zip(rows, values, wanted, strict=False):
            if due is not None:  # the specification leaves it undefined
                assert value == pytest.approx(due, rel=tolerance, abs=tolerance / 8, nan_ok=True), (name, row)


def pairs(values, keep=lambda a, b: True):
    return list(zip(*[(a, b) for a in values for b in values if keep(a, b)], strict=True))


def u(number):
    return number % 2**32


LANES = pytest.mark.parametrize("lanes", [1, 3])


@LANES
def test_integer_arithmetic(lanes):
    table = {
        "IAdd": lambda a, b: wrapped(a + b),
        "ISub": lambda a, b: wrapped(a - b),
        "IMul": lambda a, b: wrapped(a * b),
        "SDiv": lambda a, b: int(a / b),
        "UDiv": lambda a, b: wrapped(u(a) // u(b)),
        "SRem": lambda a, b: int(math.fmod(a, b)),
        "SMod": lambda a, b: a % b,
        "UMod": lambda a, b: wrapped(u(a) % u(b)),
        "BitwiseAnd": lambda a, b: a & b,
        "BitwiseOr": lambda a, b: a | b,
        "BitwiseXor": lambda a, b: a ^ b,
        **dict.fromkeys(("GL.SMax", "CL.s_max"), max),
        **dict.fromkeys(("GL.SMin", "CL.s_min"), min),
        **dict.fromkeys(("GL.UMax", "CL.u_max"), lambda a, b: max(a, b, key=u)),
        **dict.fromkeys(("GL.UMin", "CL.u_min"), lambda a, b: min(a, b, key=u)),
    }
    check(table, "%a, %b : T", pairs(INTEGERS, lambda a, b: b and (a, b) != (LOW, -1)), ["i32"] * 2, "i32", lanes)


@LANES
def test_integer_functions(lanes):
    table = {
        "SNegate": lambda a: wrapped(-a),
        "Not": lambda a: ~a,
        "BitCount": lambda a: u(a).bit_count(),
        "BitReverse": lambda a: wrapped(int(f"{u(a):032b}"[::-1], 2)),
        **dict.fromkeys(("GL.SAbs", "CL.s_abs"), lambda a: wrapped(abs(a))),
        "GL.SSign": lambda a: (a > 0) - (a < 0),
        "GL.FindILsb": lambda a: (a & -a).bit_length() - 1,
        "GL.FindUMsb": lambda a: u(a).bit_length() - 1,
        "GL.FindSMsb": lambda a: max(a, ~a).bit_length() - 1,
    }
    check(table, "%a : T", [INTEGERS], ["si32"], "si32", lanes)


@LANES
def test_comparisons(lanes):
    orders = {"LessThan": np.less, "LessThanEqual": np.less_equal, "GreaterThan": np.greater}
    orders["GreaterThanEqual"] = np.greater_equal
    equalities = {"Equal": np.equal, "NotEqual": np.not_equal}
    integers = {f"I{name}": f for name, f in equalities.items()} | {f"S{name}": f for name, f in orders.items()}
    integers |= {f"U{name}": lambda a, b, f=f: f(u(a), u(b)) for name, f in orders.items()}
    check(integers, "%a, %b : T", pairs(INTEGERS), ["i32"] * 2, "i1", lanes)

    def unordered(a, b):
        return math.isnan(a) or math.isnan(b)

    floats = {"Unordered": unordered, "Ordered": lambda a, b: not unordered(a, b)}
    for name, f in (orders | equalities).items():
        floats[f"FOrd{name}"] = lambda a, b, f=f: not unordered(a, b) and bool(f(a, b))
        floats[f"FUnord{name}"] = lambda a, b, f=f: unordered(a, b) or bool(f(a, b))
    check(floats, "%a, %b : T", pairs(FLOATS), ["f32"] * 2, "i1", lanes)
    classes = {"IsNan": math.isnan, "IsInf": math.isinf, "IsFinite": math.isfinite}
    check(classes, "%a : T", [FLOATS], ["f64"], "i1", lanes)


def test_logic():
    table = {f"Logical{name}": f for name, f in {"And": min, "Or": max, "Equal": np.equal}.items()}
    check(table | {"LogicalNotEqual": np.not_equal}, "%a, %b : T", pairs([False, True]), ["i1"] * 2, "i1", 1)
    check({"LogicalNot": lambda a: not a}, "%a : T", [[False, True]], ["i1"], "i1", 1)
    columns = [[1, 2, 3], [4, 5, 6], [True, False, True]]
    assert lanewise(["Select %c, %a, %b : U, T"], columns, ["i8", "i8", "i1"], "i8", 3) == [[1, 5, 3]]


@LANES
@pytest.mark.parametrize("amount", ["i8", "i64"])
def test_shifts_take_an_amount_of_any_width(lanes, amount):
    table = {
        "ShiftLeftLogical": lambda a, n: wrapped(a << n),
        "ShiftRightLogical": lambda a, n: wrapped(u(a) >> n),
        "ShiftRightArithmetic": lambda a, n: a >> n,
    }
    columns = list(zip(*[(a, n) for a in INTEGERS for n in (0, 1, 31)], strict=True))
    check(table, "%a, %b : T, U", columns, ["i32", amount], "i32", lanes)


@pytest.mark.parametrize("opt_level", [0, 2])
def test_bit_fields_from_empty_to_whole(opt_level):
    rows = [(a, -6, offset, count) for a in (-91, 90) for offset in range(9) for count in range(9 - offset)]
    forms = [f"BitField{sign}Extract %a, %c, %d : i8, i16, i64" for sign in "SU"]
    forms.append("BitFieldInsert %a, %b, %c, %d : i8, i16, i64")
    got = lanewise(forms, list(zip(*rows, strict=True)), ["i8", "i8", "i16", "i64"], "i8", opt_level=opt_level)
    for (base, insert, offset, count), *values in zip(rows, *got, strict=True):
        field, mask = base >> offset & (1 << count) - 1, (1 << count) - 1 << offset
        inserted = wrapped(base & ~mask | insert << offset & mask, 8)
        assert values == [wrapped(field, count) if count else 0, wrapped(field, 8), inserted]


@LANES
def test_float_arithmetic(lanes):
    def defined(f):
        return lambda a, b: f(a, b) if b and math.isfinite(a) and math.isfinite(b) else None

    table = {"FAdd": np.add, "FSub": np.subtract, "FMul": np.multiply, "FDiv": np.divide, "CL.pow": np.float_power}
    table |= {"FRem": defined(math.fmod), "FMod": defined(lambda a, b: a % b), "CL.atan2": np.arctan2}
    table |= {"GL.FMax": np.fmax, "CL.fmax": np.fmax, "GL.FMin": np.fmin, "CL.fmin": np.fmin}
    check(table, "%a, %b : T", pairs(FLOATS), ["f64"] * 2, "f64", lanes, 1e-14)


@pytest.mark.parametrize(("type", "lanes", "tolerance"), [("f32", 1, 1e-6), ("f16", 4, 2e-3)])
def test_float_functions(type, lanes, tolerance):
    both = {name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Exp", "Log")}
    both |= {f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    both |= {"Sqrt": np.sqrt, "FAbs": np.abs, "Ceil": np.ceil, "Floor": np.floor}
    both["Round"] = lambda a: np.copysign(np.floor(abs(a) + 0.5), a)
    table = {f"GL.{name}": f for name, f in both.items()} | {f"CL.{name.lower()}": f for name, f in both.items()}
    table |= {"GL.Exp2": np.exp2, "GL.Log2": np.log2, "GL.FSign": np.sign, "GL.Fract": lambda a: a - np.floor(a)}
    table |= {"GL.RoundEven": np.rint, "CL.rint": np.rint, "CL.erf": math.erf, "FNegate": np.negative}
    table |= dict.fromkeys(("GL.InverseSqrt", "CL.rsqrt"), lambda a: 1 / np.sqrt(a))
    rounded = {name: lambda a, f=f: float(np.dtype(f"f{int(type[1:]) // 8}").type(f(a))) for name, f in table.items()}
    check(rounded, "%a : T", [FLOATS], [type], type, lanes, tolerance)


def test_functions_of_three():
    columns = [[-3.0, 0.5, 9.0], [-1.0, 0.25, 1.0], [0.25, 2.0, 4.0]]
    floats = {"GL.FClamp": np.clip, "CL.mix": lambda x, y, a: x + (y - x) * a}
    floats |= dict.fromkeys(("GL.Fma", "CL.fma"), lambda x, y, z: x * y + z)
    check(floats, "%a, %b, %c : T", columns, ["f32"] * 3, "f32", 3)
    check({"GL.FMix": floats["CL.mix"]}, "%a : T, %b : T, %c : T -> R", columns, ["f32"] * 3, "f32", 1)
    check({"GL.Pow": np.power}, "%a, %b : T", [[2.0, 9.0], [3.0, 0.5]], ["f32"] * 2, "f32", 2)
    clamps = {"GL.SClamp": np.clip, "GL.UClamp": lambda *row: np.clip(*map(u, row))}
    check(clamps, "%a, %b, %c : T", [[-5, 3, 9], [1, 1, 1], [4, 4, 4]], ["i32"] * 3, "i32", 1)
    scale = {"GL.Ldexp": lambda a, n: np.ldexp(a, np.clip(n, -9999, 9999))}
    check(scale, "%a : T, %b : U -> R", [[1.5, 3.0, 1.0, 1.0], [3, -1, 2**32, -(2**32)]], ["f64", "i64"], "f64", 2)


@pytest.mark.parametrize(
    ("form", "source", "target", "given", "due"),
    [
        ("SConvert %a", "i8", "i64", [-1, 127], [-1, 127]),
        ("UConvert %a", "i8", "i64", [-1, 127], [255, 127]),
        ("UConvert %a", "i32", "i8", [257, -1], [1, -1]),
        ("ConvertFToS %a", "f32", "i16", [-2.75, 2.75], [-2, 2]),
        ("ConvertFToU %a", "f64", "ui32", [4e9, 0.5], [4 * 10**9, 0]),
        ("ConvertSToF %a", "i8", "f32", [-1, 5], [-1, 5]),
        ("ConvertUToF %a", "i8", "f16", [-1, 5], [255, 5]),
        ("FConvert %a", "f16", "f64", [0.5, -3.0], [0.5, -3]),
        ("FConvert %a", "f32", "f16", [2051.0, -2051.0], [2052, -2052]),
        ("FConvert %a {fp_rounding_mode = #spirv.fp_rounding_mode<RTZ>}", "f32", "f16", [2051.0, 1e9], [2050, 65504]),
        ("Bitcast %a", "f32", "i32", [1.0, -0.0], [0x3F800000, LOW]),
    ],
)
def test_conversions(form, source, target, given, due):
    assert lanewise([f"{form} : T to R"], [given], [source], target, 2) == [due]


def evaluate(body, *results):
    """The values of `%name : type` results, after a body of spirv ops whose prefix is left out."""
    names, types = zip(*(result.split(" : ") for result in results), strict=True)
    ops = "\n".join(line.replace(" = ", " = spirv.", 1) for line in body.splitlines())
    ir = f"func.func @main() -> ({', '.join(types)}) {{\n{ops}\nreturn {', '.join(names)} : {', '.join(types)}\n}}"
    return run(ir, pipeline=PIPELINE).results


def test_ops_with_two_results():
    a, b, pair = [-1, 5, LOW], [2, 7, LOW], "!spirv.struct<(vector<3xi32>, vector<3xi32>)>"
    models = {
        "IAddCarry": lambda x, y: u(x) + u(y),
        "ISubBorrow": lambda x, y: u(x - y) + ((u(x) < u(y)) << 32),
        "SMulExtended": lambda x, y: x * y,
        "UMulExtended": lambda x, y: u(x) * u(y),
    }
    body = f"%a = Constant dense<{a}> : vector<3xi32>\n%b = Constant dense<{b}> : vector<3xi32>\n"
    for name in models:
        body += f"%{name} = {name} %a, %b : {pair}\n"
        body += "".join(f"%{name}{i} = CompositeExtract %{name}[{i} : i32] : {pair}\n" for i in (0, 1))
    got = evaluate(body, *(f"%{name}{i} : vector<3xi32>" for name in models for i in (0, 1)))
    assert got == [[wrapped(f(x, y) >> s) for x, y in zip(a, b, strict=True)] for f in models.values() for s in (0, 32)]


def test_geometry_and_packing():
    v = "vector<3xf32>"
    body = f"""
    %a = Constant dense<[2.0, -3.0, 6.0]> : {v}
    %n = Constant dense<[0.0, 1.0, 0.0]> : {v}
    %dot = Dot %a, %a : {v} -> f32
    %length = GL.Length %a : {v} -> f32
    %distance = GL.Distance %dot, %length : f32, f32 -> f32
    %unit = GL.Normalize %a : {v}
    %cross = GL.Cross %a, %n : {v}
    %mirrored = GL.Reflect %a, %n : {v}
    %split = GL.FrexpStruct %a : {v} -> !spirv.struct<({v}, vector<3xi32>)>
    %significand = CompositeExtract %split[0 : i32] : !spirv.struct<({v}, vector<3xi32>)>
    %exponent = CompositeExtract %split[1 : i32] : !spirv.struct<({v}, vector<3xi32>)>
    %two = Constant dense<[1.0, -2.0]> : vector<2xf32>
    %halves = GL.PackHalf2x16 %two : vector<2xf32> -> ui32
    %two_again = GL.UnpackHalf2x16 %halves : ui32 -> vector<2xf32>
    %four = Constant dense<[1.0, -5.0, 0.0, 0.25]> : vector<4xf32>
    %bytes = GL.PackSnorm4x8 %four : vector<4xf32> -> i32
    %lowest = Constant 0x7F80 : i32
    %unpacked = GL.UnpackSnorm4x8 %lowest : i32 -> vector<4xf32>"""
    due = {
        "%dot : f32": 49,
        "%length : f32": 7,
        "%distance : f32": 42,
        f"%unit : {v}": [2 / 7, -3 / 7, 6 / 7],
        f"%cross : {v}": [-6, 0, 2],
        f"%mirrored : {v}": [2, 3, 6],
        f"%significand : {v}": [0.5, -0.75, 0.75],
        "%exponent : vector<3xi32>": [2, 2, 3],
        "%halves : ui32": 0xC0003C00,
        "%two_again : vector<2xf32>": [1, -2],
        "%bytes : i32": 0x2000817F,
        "%unpacked : vector<4xf32>": [-1, 1, 0, 0],
    }
    assert evaluate(body, *due) == [pytest.approx(value, abs=1e-7, rel=0) for value in due.values()]


def test_integer_dot_products():
    body = """
    %a = Constant dense<[-1, 2, -3, 4]> : vector<4xi8>
    %b = Constant dense<[-2, 1, 1, 1]> : vector<4xi8>
    %pa = Bitcast %a : vector<4xi8> to i32
    %pb = Bitcast %b : vector<4xi8> to i32
    %high = Constant 2147483645 : i32
    %s = SDot %a, %b : vector<4xi8> -> i32
    %u = UDot %pa, %pb, <PackedVectorFormat4x8Bit> : i32 -> i32
    %su = SUDot %a, %b : vector<4xi8> -> i32
    %ss = SDotAccSat %a, %b, %high : vector<4xi8> -> i32
    %us = UDotAccSat %a, %b, %su : vector<4xi8> -> i32
    %sus = SUDotAccSat %a, %b, %s : vector<4xi8> -> i32"""
    got = evaluate(body, *(f"%{name} : i32" for name in ("s", "u", "su", "ss", "us", "sus")))
    assert got == [5, 255 * 254 + 2 + 253 + 4, -251, HIGH, -1, -246]


def test_composites():
    nest = "!spirv.struct<(i8, !spirv.array<2 x vector<2xsi32>>)>"
    body = f"""
    %c = Constant [7 : i8, [dense<[1, 2]> : vector<2xsi32>, dense<3> : vector<2xsi32>]] : {nest}
    %nine = Constant -9 : si32
    %changed = CompositeInsert %nine, %c[1 : i32, 1 : i32, 0 : i32] : si32 into {nest}
    %pair = CompositeExtract %changed[1 : i32, 1 : i32] : {nest}
    %lane = CompositeExtract %changed[1 : i32, 0 : i32, 1 : i32] : {nest}
    %three = CompositeConstruct %lane, %pair : (si32, vector<2xsi32>) -> vector<3xsi32>
    %mixed = VectorShuffle [4 : i32, 1 : i32, 2 : i32, 0 : i32] %pair, %three : vector<2xsi32>, vector<3xsi32> -> vector<4xsi32>
    %picked = VectorExtractDynamic %mixed[%lane] : vector<4xsi32>, si32
    %put = VectorInsertDynamic %nine, %three[%lane] : vector<3xsi32>, si32
    %table = Constant dense<[1, 2, 3, 4]> : tensor<4xi16> : !spirv.array<2 x !spirv.array<2 x i16>>
    %entry = CompositeExtract %table[1 : i32, 0 : i32] : !spirv.array<2 x !spirv.array<2 x i16>>
    %copies = EXT.ConstantCompositeReplicate [dense<[5, 6]> : vector<2xi8>] : !spirv.array<3 x vector<2xi8>>
    %copy = CompositeExtract %copies[2 : i32] : !spirv.array<3 x vector<2xi8>>"""  # noqa: E501
    results = ("%mixed : vector<4xsi32>", "%picked : si32", "%put : vector<3xsi32>", "%entry : i16")
    assert evaluate(body, *results, "%copy : vector<2xi8>") == [[3, 3, 2, -9], 2, [2, -9, -9], 3, [5, 6]]


def test_matrices():
    columns = np.array([[1.0, 2, 3], [4, 5, 6]])
    m, t, square = (f"!spirv.matrix<{c} x vector<{r}xf32>>" for c, r in ((2, 3), (3, 2), (2, 2)))
    body = f"""
    %m = Constant dense<{columns.tolist()}> : tensor<2x3xf32> : {m}
    %v = Constant dense<[1.0, -2.0]> : vector<2xf32>
    %k = Constant 0.5 : f32
    %t = Transpose %m : {m} -> {t}
    %gram = MatrixTimesMatrix %t, %m : {t}, {m} -> {square}
    %half = MatrixTimesScalar %gram, %k : {square}, f32
    %second = CompositeExtract %half[1 : i32] : {square}
    %mv = MatrixTimesVector %m, %v : {m}, vector<2xf32> -> vector<3xf32>
    %vm = VectorTimesMatrix %mv, %m : vector<3xf32>, {m} -> vector<2xf32>
    %scaled = VectorTimesScalar %vm, %k : (vector<2xf32>, f32) -> vector<2xf32>"""
    got = evaluate(body, "%second : vector<2xf32>", "%mv : vector<3xf32>", "%scaled : vector<2xf32>")
    product = columns.T @ [1, -2]
    assert got == [list((columns @ columns.T)[1] / 2), list(product), list(product @ columns.T / 2)]


def test_a_fault_names_its_line():
    ir = 'spirv.func @main(%a: i32) -> i32 "None" {\n  %q = spirv.SMod %a, %a : i32\n  spirv.ReturnValue %q : i32\n}'
    ir = ir.replace("(%a: i32)", "(%a: i32, %b: i32)").replace("%a, %a", "%a, %b")
    error = fails(ir, PIPELINE, execute={"args": [1, 0]})
    assert (error.code, error.line) == ("division_by_zero", 2)
