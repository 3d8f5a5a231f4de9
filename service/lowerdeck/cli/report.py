"""Shows a response: what was asked for on standard output, all else on standard error."""

import base64
import statistics
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import get_args

import typer
from pydantic_core import to_json

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.textio import write
from lowerdeck.workers.protocol import encode_response
from lowerdeck_api import CompileResponse, Emit, EncodedArray, ExecuteOptions, Execution, ProfileLine, Signature, Status
from lowerdeck_api.values import RawArray, Value

_PROFILE_LINES = 20
# What the command line calls the parts of the API that a diagnostic may name.
FLAGS = {
    **{f"emit.{kind}": f"'lowerdeck lower --emit {kind}'" for kind in get_args(Emit)},
    "emit.object": "'lowerdeck build'",
    "emit.upgraded": "'lowerdeck upgrade'",
    "allow_unregistered_dialects": "--allow-unregistered-dialects",
    "execute.args": "--arg",
    "execute.argv": "--argv",
    "execute.checks": "--checks",
    "execute.device": "--device",
    "execute.entry": "--entry",
    "execute.profile": "--profile",
    "execute.repeat": "--repeat",
    "execute.threads": "--threads",
    "execute.timeout_s": "--timeout",
    "execute.workgroups": "--workgroups",
    "target.cpu": "--cpu",
    "target.features": "--features",
    "target.gpu_arch": "--gpu-arch",
    "target.math": "--math",
    "target.offload": "--offload",
    "target.opt_level": "--opt-level",
    "target.triple": "--triple",
    "/v1/dialects": "'lowerdeck dialects'",
    "/v1/passes": "'lowerdeck passes'",
}


def write_json(response: CompileResponse, path: Path | None) -> None:
    """As the HTTP API gives it, and not in the SDK's terms."""
    plain = response.model_copy(update={"diagnostics": [each.reworded({}) for each in response.diagnostics]})
    if plain.object is None and (image := response.object_bytes):
        plain.object, plain.object_blob = base64.b64encode(image).decode(), None
    if execution := plain.execution:
        inline = {"results": _inline(execution.results), "args": _inline(execution.args)}
        plain.execution = execution.model_copy(update=inline)
    write_output(f"{encode_response(plain).decode()}\n", path)


def write_output(text: str, path: Path | None, *, make_folder: bool = False) -> None:
    if path is None or path == Path("-"):
        write(sys.stdout, text)
        return
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        fail(MISUSE, f"cannot write {typer.format_filename(path)}: {error.strerror}")


def emitted_text(response: CompileResponse, kind: Emit) -> str:
    if kind == "trace":
        parts = [f"// ----- after {step.pass_name} ({step.ms:.2f} ms)\n{step.mlir}" for step in response.trace or []]
    elif kind == "remarks":
        parts = [remark.rendered for remark in response.remarks or []]
    elif kind == "device_code":
        parts = [code.text for code in response.device_code or []]
    else:
        value = getattr(response, kind) or ""
        parts = [value if isinstance(value, str) else to_json(value).decode()]
    return "".join(_whole_lines(part) for part in parts)


def show_execution(execution: Execution, sent: ExecuteOptions, signatures: list[Signature], *, values: bool) -> None:
    """The program's own output, and with `values` each result and then each memref argument that the run changed."""
    lines = []
    if values:
        lines += [to_json(result).decode() for result in execution.results]
        for index, after in _changed_arguments(execution, sent, signatures).items():
            if isinstance(sent.args[index], RawArray) and isinstance(after, EncodedArray):
                from lowerdeck.cli.arrays import as_lists

                lines.append(f"args[{index}] = {to_json(as_lists(after), inf_nan_mode='strings').decode()}")
            else:
                lines.append(f"args[{index}] = {to_json(after).decode()}")
    printed = _whole_lines(execution.stdout) if lines else execution.stdout
    write(sys.stdout, printed + _whole_lines("\n".join(lines)))
    write(sys.stderr, _whole_lines(execution.stderr))
    if execution.truncated:
        write(sys.stderr, "lowerdeck: warning: the output was cut at its limit (LOWERDECK_OUTPUT_BYTES)\n")


def show_times(times_ms: Sequence[float]) -> None:
    if len(times_ms) == 1:
        write(sys.stderr, f"1 call: {_ms(times_ms[0])} ms\n")
    elif times_ms:
        low, median, high = map(_ms, statistics.quantiles(times_ms, method="inclusive"))
        spread = f"quartiles {low} to {high}, range {_ms(min(times_ms))} to {_ms(max(times_ms))}"
        write(sys.stderr, f"{len(times_ms):,} calls: median {median} ms ({spread})\n")


def show_profile(profile: Sequence[ProfileLine], quote: Callable[[Collection[int]], Mapping[int, str]]) -> None:
    """`quote` gives the text of some lines."""
    if not profile:
        write(sys.stderr, "lowerdeck: the run was too short to sample: add --repeat\n")
        return
    shown = profile[:_PROFILE_LINES]
    texts = quote({each.line for each in shown})
    rows = [f"{each.share:6.1%} {each.line:6}  {texts.get(each.line, '')}".rstrip() for each in shown]
    if rest := profile[_PROFILE_LINES:]:
        rows.append(f"{sum(each.share for each in rest):6.1%}         {len(rest):,} other lines")
    header = f"  time   line  (of {sum(each.samples for each in profile):,} samples)"
    write(sys.stderr, "\n".join([header, *rows, ""]))


def _ms(time: float) -> str:
    return f"{time:.3g}" if time < 100 else f"{time:.0f}"


def save_execution(execution: Execution, sent: ExecuteOptions, signatures: list[Signature], path: Path) -> None:
    from lowerdeck.cli.arrays import save

    signature = next(each for each in signatures if each.name == sent.entry)
    save(path, execution.results, _changed_arguments(execution, sent, signatures), signature)


def _changed_arguments(execution: Execution, sent: ExecuteOptions, signatures: list[Signature]) -> dict[int, Value]:
    parameters = next((each.parameters for each in signatures if each.name == sent.entry), [])
    by_value = {index for index, each in enumerate(parameters) if each.type.startswith(("complex", "vector"))}
    return {
        index: after
        for index, (before, after) in enumerate(zip(sent.args, execution.args, strict=False))
        if isinstance(after, list | EncodedArray) and _contents(after) != _contents(before) and index not in by_value
    }


def _contents(value: Value) -> object:
    if isinstance(value, RawArray):
        return value.data
    return base64.b64decode(value.base64) if isinstance(value, EncodedArray) else value


def _inline(values: Sequence[Value | None]) -> list[Value | None]:
    return [value.encoded() if isinstance(value, RawArray) else value for value in values]


def conclude(response: CompileResponse) -> None:
    for diagnostic in response.diagnostics:
        write(sys.stderr, _whole_lines(diagnostic.reworded(FLAGS, "the API's {}").rendered))
    if response.status is not Status.OK:
        raise typer.Exit(INPUT_FAILED)


def _whole_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
