"""The helpers that LLVM's back ends call where a processor lacks an instruction, and that libgcc would supply.

They are compiled as written: the optimiser might turn one back into the instruction that it stands for.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.resources import files
from itertools import product

_SHORT_FLOATS = files("lowerdeck.runtime.child").joinpath("floats.ll").read_text("ascii")
_DEFINITION = re.compile(r"^define [^@]*@([\w.]+)\(.*?^\}", re.MULTILINE | re.DOTALL)
_INTEGERS = {"di": "i64", "ti": "i128"}
_FLOATS = {"sf": "float", "df": "double"}
_PRECISION = {"float": 24, "double": 53, "x86_fp80": 64}
# LLVM expands divisions of integers this wide itself, with no call.
_EXPANDED = "i256"

_POWER = """define {type} @__powi{mode}2({type} %base, i32 %exponent) {{
entry:
  %magnitude = call i32 @llvm.abs.i32(i32 %exponent, i1 false)
  br label %loop
loop:
  %bits = phi i32 [%magnitude, %entry], [%rest, %loop]
  %square = phi {type} [%base, %entry], [%next_square, %loop]
  %product = phi {type} [1.0, %entry], [%next_product, %loop]
  %is_set = trunc i32 %bits to i1
  %times = fmul {type} %product, %square
  %next_product = select i1 %is_set, {type} %times, {type} %product
  %next_square = fmul {type} %square, %square
  %rest = lshr i32 %bits, 1
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %loop, label %done
done:
  %is_negative = icmp slt i32 %exponent, 0
  %inverse = fdiv {type} 1.0, %next_product
  %result = select i1 %is_negative, {type} %inverse, {type} %next_product
  ret {type} %result
}}"""
# One bit of the amount at a time, since a shift by a constant needs no helper.
_SHIFT = """define i128 @__{name}ti3(i128 %value, i32 %amount) {{
  %r0 = freeze i128 %value
{steps}
  ret i128 %r7
}}"""
_SHIFT_STEP = """  %bit{n} = and i32 %amount, {distance}
  %is_set{n} = icmp ne i32 %bit{n}, 0
  %moved{n} = {name} i128 %r{n}, {distance}
  %r{next} = select i1 %is_set{n}, i128 %moved{n}, i128 %r{n}"""


def helpers(triple: str) -> dict[str, str]:
    """The text of a module for each helper. That of a 16-bit float conversion defines them all."""
    texts = [*_divisions(triple), *_conversions(triple), *_shifts(), _multiplication()]
    for mode, type in _FLOATS.items():
        texts.append(_POWER.format(mode=mode, type=type))
        if not triple.endswith("linux-gnu"):  # Only glibc has roundeven. Programs keep the default rounding mode.
            name, body = "roundeven" + "f" * (type == "float"), f"%r = call {type} @llvm.rint({type} %x)"
            texts.append(f"define {type} @{name}({type} %x) {{\n{body}\nret {type} %r\n}}")
    table = {found[1]: text for text in texts for found in _DEFINITION.finditer(text)}
    floats = short_floats(triple)
    return table | {found[1]: floats for found in _DEFINITION.finditer(floats) if found[1].startswith("__")}


def short_floats(triple: str) -> str:
    """The conversions of half and bfloat. Some targets pass a half to these as an integer."""
    text = _SHORT_FLOATS.replace("@lowerdeck.", "@")
    if not triple.startswith(("wasm", "x86_64-apple")):
        return text
    return _DEFINITION.sub(lambda found: re.sub(r"\bhalf\b", "i16", found[0]) if "hf" in found[1] else found[0], text)


def _function(triple: str, name: str, result: str, parameters: list[str], body: list[str]) -> str:
    """`body` computes %r from %a0 and so on. Windows passes an i128 by address, and returns it as a vector."""
    is_windows = "windows" in triple
    listed, loads = [], []
    for position, type in enumerate(parameters):
        is_indirect = is_windows and type == "i128"
        listed.append(f"ptr %at{position}" if is_indirect else f"{type} %a{position}")
        loads += [f"%a{position} = load i128, ptr %at{position}"] * is_indirect
    returned = "<2 x i64>" if is_windows and result == "i128" else result
    end = [f"%returned = bitcast {result} %r to {returned}", f"ret {returned} %returned", "}"]
    return "\n".join([f"define {returned} @{name}({', '.join(listed)}) {{", *loads, *body, *end])


def _divisions(triple: str) -> Iterator[str]:
    for mode, type in _INTEGERS.items():
        for name, instruction in (("div", "sdiv"), ("udiv", "udiv"), ("mod", "srem"), ("umod", "urem")):
            body = [f"%w{n} = {'z' if name[0] == 'u' else 's'}ext {type} %a{n} to {_EXPANDED}" for n in range(2)]
            body += [f"%wide = {instruction} {_EXPANDED} %w0, %w1", f"%r = trunc {_EXPANDED} %wide to {type}"]
            yield _function(triple, f"__{name}{mode}3", type, [type, type], body)


def _conversions(triple: str) -> Iterator[str]:
    """Each goes through the integer of half the width, and a signed one through its magnitude."""
    reals = _FLOATS | ({"xf": "x86_fp80"} if triple.startswith("x86") else {})
    for (integer_mode, integer), (float_mode, real) in product(_INTEGERS.items(), reals.items()):
        bits, to_float, to_integer = int(integer[1:]), integer_mode + float_mode, float_mode + integer_mode
        yield _function(triple, f"__floatun{to_float}", real, [integer], _to_float("%a0", "%r", bits, real))
        yield _function(triple, f"__fixuns{to_integer}", integer, [real], _to_integer("%a0", "%r", bits, real))
        body = [
            f"%magnitude = call {integer} @llvm.abs({integer} %a0, i1 false)",
            *_to_float("%magnitude", "%positive", bits, real),
            f"%negative = fneg {real} %positive",
            f"%is_negative = icmp slt {integer} %a0, 0",
            f"%r = select i1 %is_negative, {real} %negative, {real} %positive",
        ]
        yield _function(triple, f"__float{to_float}", real, [integer], body)
        body = [
            f"%magnitude = call {real} @llvm.fabs({real} %a0)",
            *_to_integer("%magnitude", "%positive", bits, real),
            f"%negative = sub {integer} 0, %positive",
            f"%is_negative = fcmp olt {real} %a0, zeroinitializer",
            f"%r = select i1 %is_negative, {integer} %negative, {integer} %positive",
        ]
        yield _function(triple, f"__fix{to_integer}", integer, [real], body)


def _from_double(value: str, real: str) -> str:
    return f"{ {'float': 'fptrunc', 'double': 'bitcast'}.get(real, 'fpext') } double {value} to {real}"


def _to_float(value: str, result: str, bits: int, real: str) -> list[str]:
    """Of an unsigned integer, rounded once."""
    wide, half, width = f"i{bits}", f"i{bits // 2}", bits // 2
    body = [f"%upper = lshr {wide} {value}, {width}", f"%high = trunc {wide} %upper to {half}"]
    if _PRECISION[real] >= width:  # Both halves convert exactly.
        return [
            *body,
            f"%low = trunc {wide} {value} to {half}",
            f"%real_high = uitofp {half} %high to {real}",
            f"%real_low = uitofp {half} %low to {real}",
            f"%scale = {_from_double(f'{2**width}.0', real)}",
            f"%scaled = fmul {real} %real_high, %scale",
            f"{result} = fadd {real} %scaled, %real_low",
        ]
    # The bits that are shifted out leave a sticky bit, below the one that decides the rounding.
    return [
        *body,
        f"%zeros = call {half} @llvm.ctlz({half} %high, i1 false)",
        f"%count = sub {half} {width}, %zeros",
        f"%shift = zext {half} %count to {wide}",
        f"%kept = lshr {wide} {value}, %shift",
        f"%restored = shl {wide} %kept, %shift",
        f"%is_inexact = icmp ne {wide} %restored, {value}",
        f"%sticky = zext i1 %is_inexact to {half}",
        f"%top = trunc {wide} %kept to {half}",
        f"%marked = or {half} %top, %sticky",
        f"%rounded = uitofp {half} %marked to {real}",
        f"%exponent = {'trunc' if bits > 64 else 'bitcast'} {wide} %shift to i64",
        "%biased = add i64 %exponent, 1023",
        "%field = shl i64 %biased, 52",
        "%power = bitcast i64 %field to double",
        f"%scale = {_from_double('%power', real)}",
        f"{result} = fmul {real} %rounded, %scale",
    ]


def _to_integer(value: str, result: str, bits: int, real: str) -> list[str]:
    """Of a float that is not negative. Splitting it into halves is exact."""
    wide, half, width = f"i{bits}", f"i{bits // 2}", bits // 2
    return [
        f"%scale = {_from_double(f'{2**width}.0', real)}",
        f"%scaled = fdiv {real} {value}, %scale",
        f"%high = fptoui {real} %scaled to {half}",
        f"%real_high = uitofp {half} %high to {real}",
        f"%taken = fmul {real} %real_high, %scale",
        f"%rest = fsub {real} {value}, %taken",
        f"%low = fptoui {real} %rest to {half}",
        f"%wide_high = zext {half} %high to {wide}",
        f"%wide_low = zext {half} %low to {wide}",
        f"%upper = shl {wide} %wide_high, {width}",
        f"{result} = or {wide} %upper, %wide_low",
    ]


def _shifts() -> Iterator[str]:
    for name, instruction in (("ashl", "shl"), ("lshr", "lshr"), ("ashr", "ashr")):
        steps = (_SHIFT_STEP.format(n=n, next=n + 1, distance=1 << n, name=instruction) for n in range(7))
        yield _SHIFT.format(name=name, steps="\n".join(steps))


def _multiplication() -> str:
    """Long multiplication, in 32-bit digits."""
    body, total = [], "0"
    for name in ("a0", "a1"):
        for n in range(4):
            body += [f"%{name}.s{n} = lshr i128 %{name}, {32 * n}", f"%{name}.t{n} = trunc i128 %{name}.s{n} to i32"]
            body.append(f"%{name}.d{n} = zext i32 %{name}.t{n} to i64")
    for i in range(4):
        for j in range(4 - i):
            body += [f"%p{i}{j} = mul i64 %a0.d{i}, %a1.d{j}", f"%w{i}{j} = zext i64 %p{i}{j} to i128"]
            body += [f"%s{i}{j} = shl i128 %w{i}{j}, {32 * (i + j)}", f"%t{i}{j} = add i128 {total}, %s{i}{j}"]
            total = f"%t{i}{j}"
    return "\n".join(["define i128 @__multi3(i128 %a0, i128 %a1) {", *body, f"ret i128 {total}", "}"])
