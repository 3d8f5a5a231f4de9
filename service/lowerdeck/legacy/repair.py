"""Gives each op that was read in an old shape the operands and attributes that mean the same today."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from lowerdeck.ir.operation import Operation
from lowerdeck.legacy import ops  # noqa: F401  (registers the rules)
from lowerdeck.legacy.findings import Findings
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import REPAIRS, REPAIRS_OF_OLD_FILES, Mender, Repair
from lowerdeck.legacy.stored import restore_attributes
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source

_RETIRED_DIALECT = re.compile(r'"(?:(?:std|loop|spv)\.[\w.]+|func|module)"\s*\(|[!#]spv\.')


def names_retired_dialect(source: Source) -> bool:
    return _RETIRED_DIALECT.search(source.text) is not None


def parse_old_module(source: Source, options: ParseOptions, findings: Findings) -> Operation:
    parser = LegacyParser(source, options, findings)
    module = parser.module()
    _repair(module, parser)
    return module


def _repair(module: Operation, parser: LegacyParser) -> None:
    for marker in parser.end_markers:
        marker.erase()
    mender = Mender(parser)
    for op in module.walk():
        mender.stand_at(op)
        restore_attributes(op, mender)
    _apply(REPAIRS, module, mender)
    if parser.findings:
        _apply(REPAIRS_OF_OLD_FILES, module, mender)


def _apply(table: Mapping[str, Sequence[Repair]], module: Operation, mender: Mender) -> None:
    for op in module.walk():
        for mend in table.get(op.name, ()):
            if op.parent is not None:
                mender.stand_at(op)
                mend(op, mender)
