"""`lowerdeck build`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lowerdeck.cli import report
from lowerdeck.cli.commands import Cpu, Features, File, Math, OptLevel, Pipeline, Triple, Url, target_fields
from lowerdeck.cli.errors import MISUSE, fail
from lowerdeck.cli.inputs import load_settings
from lowerdeck.cli.submit import build_request, submit
from lowerdeck.textio import display_name
from lowerdeck_api import Status


def build(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", help="The object file to write.")],
    header: Annotated[Path | None, typer.Option(help="Also write a C header for the public functions.")] = None,
    pipeline: Pipeline = "auto",
    opt_level: OptLevel = 2,
    triple: Triple = None,
    cpu: Cpu = None,
    features: Features = None,
    math: Math = None,
    url: Url = None,
) -> None:
    """Compile FILE to an object file that links with libc and libm alone."""
    settings = load_settings()
    paths = [path.resolve() for path in (output, header, None if file == "-" else Path(file)) if path is not None]
    if len(set(paths)) < len(paths):
        fail(MISUSE, "FILE, --output and --header must be different files")
    if output == Path("-") and sys.stdout.isatty():
        fail(MISUSE, "an object file is not text: give --output a file, or redirect standard output")
    request = build_request(
        ir="",
        filename=display_name(file),
        pipeline=pipeline,
        emit=["object", "header"] if header else ["object"],
        target=target_fields(opt_level, triple=triple, cpu=cpu, features=features, math=math),
    )
    response = submit(request, url, settings, file)
    if response.status is Status.OK:
        _write_object(response.object_bytes or b"", output)
        if header:
            report.write_output(response.header or "", header)
    report.conclude(response)


def _write_object(image: bytes | bytearray, path: Path) -> None:
    try:
        if path == Path("-"):
            sys.stdout.buffer.write(image)
        else:
            path.write_bytes(image)
    except OSError as error:
        fail(MISUSE, f"cannot write {typer.format_filename(path)}: {error.strerror}")
