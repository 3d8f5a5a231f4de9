"""Makes a division by zero a fault on every host and at every level.

Left to itself, LLVM deletes or folds a division whose divisor it can tell to be zero, or whose result it can tell
without dividing, and only x86 traps on the rest. So each divisor that may be zero is tested first.
"""

from __future__ import annotations

import re

_OPERAND = r"(?:<[^>]*+>|splat \([^)]*+\)|[^,\s]++)"
_DIVISION = re.compile(
    rf"^ +%(?P<name>[\w.]+) = [su](?:div|rem) (?:exact )?(?P<type>i\d+|<(?P<lanes>\d+) x i\d+>) {_OPERAND}, "
    rf"(?!-?[1-9]|splat \(i\d+ -?[1-9])(?P<divisor>{_OPERAND})(?P<place>, !dbg .*)?$",
    re.MULTILINE,
)
# Inlined, it has the line of the division. nomerge keeps that line apart from those of other divisions.
_GUARD = """
declare void @__divided_by_zero() cold noreturn nounwind nomerge
define internal void @"divisor guard"(i1 %is_zero) alwaysinline {
  br i1 %is_zero, label %zero, label %fine
zero:
  call void @__divided_by_zero() nomerge
  unreachable
fine:
  ret void
}
"""


def guard_divisions(llvm_ir: str) -> str:
    guarded, divisions = _DIVISION.subn(_guarded, llvm_ir)
    return guarded + _GUARD if divisions else llvm_ir


def _guarded(division: re.Match[str]) -> str:
    name, type, lanes, divisor = division.group("name", "type", "lanes", "divisor")
    frozen, zeros, is_zero = (f'%"{name} {part}"' for part in ("divisor", "zeros", "is zero"))
    lines = [
        f"{frozen} = freeze {type} {divisor}",
        f"{zeros if lanes else is_zero} = icmp eq {type} {frozen}, zeroinitializer",
    ]
    if lanes:
        lines.append(f"{is_zero} = call i1 @llvm.vector.reduce.or.v{lanes}i1(<{lanes} x i1> {zeros})")
    lines.append(f'call void @"divisor guard"(i1 {is_zero})')
    return "".join(f"  {line}{division['place'] or ''}\n" for line in lines) + division[0]
