"""`lowerdeck upgrade`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from lowerdeck.cli import report
from lowerdeck.cli.commands import File, Unregistered, Url
from lowerdeck.cli.inputs import load_settings, read_source
from lowerdeck.cli.submit import build_request, submit
from lowerdeck.textio import display_name

_SPLITS_INPUT = re.compile(r"^[ \t]*//[ \t]*RUN:.*-split-input-file", re.MULTILINE)
_SPLIT_MARKER = re.compile(r"^[ \t]*// -----[ \t]*(?:\r?\n|\Z)", re.MULTILINE)


def upgrade(
    file: File,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    allow_unregistered_dialects: Unregistered = False,
    url: Url = None,
) -> None:
    """Print FILE as MLIR 22, with its value names and comments."""
    settings = load_settings()
    text = read_source(file, settings.body_bytes).removeprefix("\ufeff")
    upgraded, lines_above = [], 0
    for piece in _SPLIT_MARKER.split(text) if _SPLITS_INPUT.search(text) else [text]:
        request = build_request(
            ir="\n" * lines_above + piece,  # so that diagnostics give the file's lines
            filename=display_name(file),
            pipeline="",
            emit=["upgraded"],
            allow_unregistered_dialects=allow_unregistered_dialects,
        )
        response = submit(request, url, settings)
        report.conclude(response)
        upgraded.append(response.upgraded or "")
        lines_above += piece.count("\n") + 1
    report.write_output("\n// -----\n\n".join(upgraded), output)
