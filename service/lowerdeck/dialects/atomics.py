"""The kinds of atomic update and parallel reduction."""

from __future__ import annotations

from lowerdeck.syntax.kinds import Cases

ATOMIC_KINDS = Cases(
    (
        *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
        *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
    )
)
FLOAT_KINDS = frozenset(kind for kind in ATOMIC_KINDS.numbers if kind.endswith("f"))
INTEGER_KINDS = frozenset(ATOMIC_KINDS.numbers) - FLOAT_KINDS - {"assign"}
