"""Runs tests concurrently."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from lowerdeck.lit.backend import Backend
from lowerdeck.lit.outcomes import Outcome
from lowerdeck.lit.runner import run_test
from lowerdeck.lit.workspace import Options
from lowerdeck.textio import write

FEATURES = ("lowerdeck", "native", "host-supports-jit", f"system-{sys.platform}")


async def run_suite(
    tests: Mapping[str, Options],
    connect: AbstractAsyncContextManager[Backend],
    jobs: int | None,
    describe: Callable[[Outcome], str],
) -> list[Outcome]:
    """Outcomes are shown in the order of `tests`, however the tests were scheduled."""
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns,
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    bar = progress.add_task("", total=len(tests))
    async with connect as backend:
        slots = asyncio.Semaphore(jobs or backend.workers)

        async def run(path: str) -> Outcome:
            async with slots:
                outcome = await run_test(path, backend, tests[path])
            progress.advance(bar)
            return outcome

        tasks = [asyncio.create_task(run(path)) for path in tests]
        try:
            progress.start()
            for task in tasks:
                if text := describe(await task):
                    progress.stop()
                    write(sys.stdout, text)
                    progress.start()
        finally:
            progress.stop()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
