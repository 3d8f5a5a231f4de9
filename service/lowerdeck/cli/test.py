"""The options of `lowerdeck test`. The rest is imported only when it runs, so that other commands start quickly."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from lowerdeck.cli.commands import Unsafe, Url
from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.cli.inputs import load_settings
from lowerdeck.cli.report import write_output
from lowerdeck.lit.discovery import DiscoveryError, find_tests
from lowerdeck.workers.intake import Refusal
from lowerdeck_api import Device, LowerdeckError


def test(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Tests, or folders to search for *.mlir.")],
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML to this file.")] = None,
    format: Annotated[Literal["text", "github"], typer.Option(help="github adds annotations.")] = "text",
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if a test is unsupported.")] = False,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave out these files or folders.")] = None,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Make it true for REQUIRES and its kin.")
    ] = None,
    alias: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TOOL", help="Run a command as a tool: my-opt=mlir-opt.")
    ] = None,
    substitute: Annotated[
        list[str] | None, typer.Option(metavar="%NAME=TEXT", help="Replace this in RUN lines.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail a test that takes longer.")] = None,
    ignore_wording: Annotated[
        bool, typer.Option("--ignore-wording", help="Match expected-error and its kin by line alone.")
    ] = False,
    device: Annotated[Device, typer.Option(help="Where programs run.")] = "cpu",
    checks: Annotated[bool, typer.Option("--checks", help="Instrument programs to find memory errors.")] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Tests at a time.  [default: workers]")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Also list the tests that pass.")] = False,
    url: Url = None,
    unsafe_no_sandbox: Unsafe = False,
) -> None:
    """Run .mlir tests by their RUN lines, as lit would, with no LLVM build."""
    import asyncio

    from lowerdeck.lit import backend, config, reports, suite
    from lowerdeck.lit.outcomes import Verdict
    from lowerdeck.lit.workspace import Options
    from lowerdeck.workers.worker import StartError

    start, settings = time.perf_counter(), load_settings(unsafe_no_sandbox=unsafe_no_sandbox or None)
    features = (*suite.FEATURES, *(["checks"] if checks else []))
    common = Options(features, settings.body_bytes, device, checks, ignore_wording)
    try:
        given = config.from_flags(alias or [], substitute or [], feature or [], timeout)
        tests = config.configured(find_tests(paths, exclude or []), common, given)
    except (DiscoveryError, config.ConfigError) as error:
        fail(MISUSE, str(error))
    workers, longest_s = min(jobs or settings.workers, len(tests)), max(each.timeout_s or 0 for each in tests.values())
    connect = backend.remote(url) if url else backend.local(settings, workers, longest_s)
    describe = partial(reports.as_github, strict=strict) if format == "github" else reports.as_text
    try:
        outcomes = asyncio.run(suite.run_suite(tests, connect, jobs, partial(describe, verbose=verbose)))
    except (LowerdeckError, Refusal, StartError) as error:
        fail(MISUSE, str(error))

    seconds = time.perf_counter() - start
    reasons = reports.commonest_reasons(outcomes)
    write_output(reports.without_commands(reasons) if format == "github" else reasons, None)
    write_output(reports.summary(outcomes, seconds), None)
    if junit:
        write_output(reports.as_junit(outcomes, seconds, strict=strict), junit, make_folder=True)
    if all(outcome.verdict is Verdict.UNSUPPORTED for outcome in outcomes):
        fail(INPUT_FAILED, "no test could be run")
    if any(outcome.fails(strict=strict) for outcome in outcomes):
        raise typer.Exit(INPUT_FAILED)
