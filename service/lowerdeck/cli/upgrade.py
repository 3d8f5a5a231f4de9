"""`lowerdeck upgrade`"""

from pathlib import Path
from typing import Annotated

import typer

from lowerdeck.cli import report
from lowerdeck.cli.commands import File, Unregistered, Url
from lowerdeck.cli.inputs import load_settings, read_source
from lowerdeck.cli.submit import build_request, submit
from lowerdeck.textio import display_name


def upgrade(
    file: File,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    allow_unregistered_dialects: Unregistered = False,
    url: Url = None,
) -> None:
    """Print FILE as MLIR 22, with its value names and without its comments."""
    settings = load_settings()
    request = build_request(
        ir=read_source(file, settings.body_bytes),
        filename=display_name(file),
        pipeline="",
        emit=["upgraded"],
        allow_unregistered_dialects=allow_unregistered_dialects,
    )
    response = submit(request, url, settings)
    if response.upgraded is not None:
        report.write_output(response.upgraded, output)
    report.conclude(response)
