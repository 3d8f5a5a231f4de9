"""The commands and their options."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from lowerdeck.cli import report
from lowerdeck.cli.errors import MISUSE, fail
from lowerdeck.cli.inputs import NUMPY_SUFFIXES, load_settings, parse_arguments, quote_lines
from lowerdeck.cli.submit import build_request, submit
from lowerdeck.textio import display_name
from lowerdeck_api import Device, Emit, Status

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[str, typer.Argument(metavar="FILE", help="MLIR text; - reads standard input.")]
Pipeline = Annotated[str, typer.Option("--pipeline", "-p", help="auto, a textual pipeline or mlir-opt flags.")]
OptLevel = Annotated[int, typer.Option("--opt-level", "-O", min=0, max=3, help="LLVM's optimisation level.")]
Triple = Annotated[str | None, typer.Option(help="The LLVM target triple.  [default: the host's]")]
Cpu = Annotated[str | None, typer.Option(help="The LLVM processor name.")]
Features = Annotated[str | None, typer.Option(help="LLVM's processor features, as in +avx2,-fma.")]
Math = Annotated[
    Literal["auto", "strict", "relaxed"] | None,
    typer.Option(help="How far float results may change.  [default: auto, which relaxes only ops on tensors]"),
]
GpuArch = Annotated[str | None, typer.Option(help="The GPU that device code is for.  [default: sm_80]")]
Offload = Annotated[
    Literal["gpu", "none"] | None,
    typer.Option(help="Whether to make GPU kernels of work on tensors.  [default: gpu on the cuda device]"),
]
Url = Annotated[str | None, typer.Option(envvar="LOWERDECK_URL", help="Use this server instead of working here.")]
Json = Annotated[bool, typer.Option("--json", help="Print the whole response, as the HTTP API gives it.")]
Unregistered = Annotated[
    bool, typer.Option("--allow-unregistered-dialects", help="Accept unknown ops in generic form.")
]
Unsafe = Annotated[
    bool, typer.Option("--unsafe-no-sandbox", help="Run programs unconfined, with all the rights of this user.")
]


def target_fields(opt_level: int, **named: str | None) -> dict[str, object]:
    """Only those that were given, since an older server refuses a field that it does not know."""
    return {"opt_level": opt_level, **{name: value for name, value in named.items() if value is not None}}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"lowerdeck {version('lowerdeck')}")
        raise typer.Exit


@app.callback()
def lowerdeck(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Lower MLIR to LLVM IR and run it, here or as a service."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="0 picks a free one.  [default: 8000]")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Jobs at a time.  [default: cores, up to 8]")] = None,
    public: Annotated[bool, typer.Option("--public", help="Serve anyone with no key, limited by address.")] = False,
    unsafe_no_sandbox: Unsafe = False,
) -> None:
    """Serve the HTTP API."""
    from lowerdeck.server.serve import serve as run_server
    from lowerdeck.workers.worker import StartError

    settings = load_settings(
        host=host, port=port, workers=workers, public=public or None, unsafe_no_sandbox=unsafe_no_sandbox or None
    )
    try:
        run_server(settings)
    except StartError as error:
        fail(MISUSE, str(error))


@app.command()
def worker(
    device: Annotated[Device, typer.Option(help="The kind of job to take.")] = "cpu",
    workers: Annotated[int | None, typer.Option(min=1, help="Jobs at a time.  [default: cores, up to 8]")] = None,
    unsafe_no_sandbox: Unsafe = False,
) -> None:
    """Take jobs from the NATS server at LOWERDECK_NATS_URL."""
    from lowerdeck.fleet.consumer import work
    from lowerdeck.workers.worker import StartError

    try:
        work(load_settings(workers=workers, unsafe_no_sandbox=unsafe_no_sandbox or None), device)
    except StartError as error:
        fail(MISUSE, str(error))


@app.command()
def lower(
    file: File,
    pipeline: Pipeline = "auto",
    emit: Annotated[Emit, typer.Option(help="What to print.")] = "llvm_ir",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    opt_level: OptLevel = 2,
    triple: Triple = None,
    cpu: Cpu = None,
    features: Features = None,
    math: Math = None,
    offload: Offload = None,
    gpu_arch: GpuArch = None,
    allow_unregistered_dialects: Unregistered = False,
    as_json: Json = False,
    url: Url = None,
) -> None:
    """Run a pipeline on FILE and print the result."""
    if emit == "object" and not as_json:
        fail(MISUSE, "an object file is not text: 'lowerdeck build FILE -o FILE.o' writes one")
    if output is not None and output.suffix.lower() in (".o", ".obj"):
        message = f"{typer.format_filename(output)} will hold text; 'lowerdeck build' writes an object file"
        typer.echo(f"lowerdeck: warning: {message}", err=True)
    settings = load_settings()
    request = build_request(
        ir="",
        filename=display_name(file),
        pipeline=pipeline,
        emit=[emit],
        target=target_fields(
            opt_level, triple=triple, cpu=cpu, features=features, math=math, offload=offload, gpu_arch=gpu_arch
        ),
        allow_unregistered_dialects=allow_unregistered_dialects,
    )
    response = submit(request, url, settings, file)
    if as_json:
        report.write_json(response, output)
    elif response.status is Status.OK or emit == "trace":  # the trace so far shows where a pipeline went wrong
        report.write_output(report.emitted_text(response, emit), output)
    report.conclude(response)


@app.command()
def run(
    file: File,
    entry: Annotated[str, typer.Option(help="The function to call.")] = "main",
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="JSON", help="Once for each parameter; @FILE reads JSON, an .npy, or several from an .npz."
        ),
    ] = None,
    argv: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="Once for each word of a C main's command line.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the results to this .npz or .npy file.")] = None,
    device: Annotated[Device, typer.Option(help="Where to run.")] = "cpu",
    checks: Annotated[bool, typer.Option("--checks", help="Instrument the program to find memory errors.")] = False,
    workgroups: Annotated[str | None, typer.Option(metavar="X,Y,Z", help="The grid of a shader's entry point.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that the program may run.  [default: 10]")] = None,
    repeat: Annotated[int | None, typer.Option(min=1, help="Call it this often, and print the times.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="The most threads that the run may use.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Print the lines that took the most time.")] = False,
    pipeline: Pipeline = "auto",
    opt_level: OptLevel = 2,
    features: Features = None,
    math: Math = None,
    offload: Offload = None,
    gpu_arch: GpuArch = None,
    allow_unregistered_dialects: Unregistered = False,
    as_json: Json = False,
    url: Url = None,
    unsafe_no_sandbox: Unsafe = False,
) -> None:
    """Lower FILE, call one of its functions, and print its output and results."""
    settings = load_settings(unsafe_no_sandbox=unsafe_no_sandbox or None)
    if save is not None and save.suffix.lower() not in NUMPY_SUFFIXES:
        fail(MISUSE, "--save writes NumPy's files, so its name must end in .npz or .npy")
    args = parse_arguments(arg or [])
    form = {"arrays": "auto"} if save else {}
    grid = {} if workgroups is None else {"workgroups": workgroups.split(",")}
    optional = {"argv": argv, "repeat": repeat, "threads": threads}
    request = build_request(
        ir="",
        filename=display_name(file),
        pipeline=pipeline,
        emit=[] if as_json and not save else ["signatures"],
        target=target_fields(opt_level, features=features, math=math, offload=offload, gpu_arch=gpu_arch),
        allow_unregistered_dialects=allow_unregistered_dialects,
        execute={
            "entry": entry,
            "args": args,
            "device": device,
            "checks": checks,
            "timeout_s": timeout,
            **grid,
            **form,
            **({"profile": True} if profile else {}),
            **{name: given for name, given in optional.items() if given is not None},
        },
    )
    response = submit(request, url, settings, file)
    if as_json:
        report.write_json(response, None)
    elif request.execute and response.execution:
        report.show_execution(response.execution, request.execute, response.signatures or [], values=save is None)
        if repeat is not None:
            report.show_times(response.execution.times_ms)
        if response.execution.profile is not None:
            report.show_profile(response.execution.profile, partial(quote_lines, file))
    if save and request.execute and response.execution and response.status is Status.OK:
        report.save_execution(response.execution, request.execute, response.signatures or [], save)
    report.conclude(response)
