"""Runs one test: its RUN lines in turn, until one fails."""

import asyncio
import re
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from lowerdeck.lit import mlir_tools, text_tools
from lowerdeck.lit.backend import Backend
from lowerdeck.lit.filecheck.command import file_check
from lowerdeck.lit.outcomes import CRASHED, Broken, Exit, Finding, NoVerdict, Outcome, Text, Unsupported, Verdict
from lowerdeck.lit.script import Line, read_script
from lowerdeck.lit.shell import Command, Pipe, parse_line
from lowerdeck.lit.workspace import Options, Workspace
from lowerdeck.textio import display_name

Tool = Callable[[Workspace, Sequence[str], Text], Awaitable[Exit]]

TOOLS: dict[str, Tool] = {
    "mlir-opt": mlir_tools.mlir_opt,
    "mlir-translate": mlir_tools.mlir_translate,
    "mlir-runner": mlir_tools.mlir_runner,
    "mlir-cpu-runner": mlir_tools.mlir_runner,
    "FileCheck": file_check,
    "filecheck": file_check,
    "count": text_tools.count,
    "cat": text_tools.cat,
    "diff": text_tools.diff,
    "echo": text_tools.echo,
    "rm": text_tools.rm,
}
_MLIR_TOOLS = (mlir_tools.mlir_opt, mlir_tools.mlir_translate, mlir_tools.mlir_runner)
_LIKELY_ALIASES = {"-opt": "mlir-opt", "-translate": "mlir-translate", "-runner": "mlir-runner"}
_PIPE, _LOG = "|", "&2"  # markers for output that is not sent to a file


async def run_test(path: str, backend: Backend, options: Options) -> Outcome:
    start, line = time.perf_counter(), Line(1, "")
    findings: Sequence[Finding] = ()
    try:
        workspace = Workspace(path, backend, options)
        script = read_script(workspace.source.content, options.features, options.substitutions)
        if script.skipped_by:
            raise Unsupported(script.skipped_by.text, script.skipped_by.number)
        if not script.commands:
            raise Broken("there is no RUN line; add one, or leave the file out with --exclude")
        async with asyncio.timeout(options.timeout_s):
            for line in script.commands:
                if findings := await _run_line(workspace, parse_line(line.text, workspace.substitute)):
                    break
        verdict = Verdict.FAIL if findings else Verdict.PASS
        if excuse := script.expected_to_fail_by:
            verdict = Verdict.XFAIL if findings else Verdict.XPASS
            findings = findings or [Finding(f"the test passes, in spite of {excuse.text}", excuse.number)]
    except NoVerdict as stop:
        verdict, findings = Verdict.UNSUPPORTED if isinstance(stop, Unsupported) else Verdict.FAIL, [stop.finding]
    except TimeoutError:
        verdict, findings = (
            Verdict.FAIL,
            [Finding(f"the test was still running after {options.timeout_s:g} s (--timeout)")],
        )
    placed = [replace(finding, line=finding.line or line.number) for finding in findings]
    return Outcome(display_name(path), verdict, placed, line.text, time.perf_counter() - start)


async def _run_line(workspace: Workspace, pipes: Sequence[Pipe]) -> Sequence[Finding]:
    """Why the line failed, if it did."""
    for pipe in pipes:
        for command in pipe.commands:
            command.words = _unaliased(command.words, workspace.options.aliases)
            _tool(_without_not(command.words)[1])
    findings: Sequence[Finding] = ()
    for pipe in pipes:
        if pipe.joint == ";" or (pipe.joint == "||") == bool(findings):
            findings = await _run_pipe(workspace, pipe.commands)
    return findings


async def _run_pipe(workspace: Workspace, commands: Sequence[Command]) -> Sequence[Finding]:
    """As with `set -o pipefail`, any command's failure is the pipe's. Only the first is reported."""
    text = Text()
    for command, reader in zip(commands, [*commands[1:], None], strict=True):
        if reader and (handed_over := _handed_over(workspace, command, text, reader)):
            text = handed_over
            continue
        source, stdout, stderr = _open_streams(workspace, command)
        done = await _run_command(workspace, command.words, workspace.read(source, text))
        text = Text()
        for target, output in ((stderr, Text(done.stderr)), (stdout, done.stdout)):
            if target == _PIPE:
                text += output
            elif target != _LOG:
                workspace.write(target, output, append=True)
        if done.status:
            return done.findings or [Finding(f"{command.words[0]} failed")]
    return ()


def _handed_over(workspace: Workspace, command: Command, stdin: Text, reader: Command) -> Text | None:
    """An error of the first command becomes the reader's, which is the same unless the test expects one."""
    if command.redirections or "not" in (command.words[0], reader.words[0]):
        return None
    if _tool(command.words) is not mlir_tools.mlir_opt or _tool(reader.words) not in _MLIR_TOOLS:
        return None
    if any(operator != ">" for operator, _ in reader.redirections):
        return None
    return mlir_tools.hand_over(workspace, command.words[1:], stdin, reader.words[1:])


def _open_streams(workspace: Workspace, command: Command) -> tuple[str, str, str]:
    """Redirections apply from left to right."""
    source, stdout, stderr = "-", _PIPE, _LOG
    for operator, name in command.redirections:
        if operator == "<":
            source = name
            continue
        if not operator.endswith("&"):
            workspace.write(name, Text(), append=operator.endswith(">>"))
        elif name in ("1", "2"):
            name = stdout if name == "1" else stderr
        else:
            raise Unsupported(f"the redirection {operator}{name} is not supported")
        stdout = stdout if operator.startswith("2") else name
        stderr = name if operator.startswith(("2", "&")) else stderr
    return source, stdout, stderr


async def _run_command(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    wanted, words = _without_not(words)
    done = await _tool(words)(workspace, words[1:], stdin)
    if wanted is None:
        return done
    if done.status and (done.status == CRASHED) == (wanted == "crash"):
        return replace(done, status=0, findings=())
    happened = "crashed" if done.status == CRASHED else "failed" if done.status else "succeeded"
    return replace(done, status=1, findings=[Finding(f"{words[0]} was to {wanted}, but it {happened}"), *done.findings])


def _without_not(words: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """Split a command into its `not` prefix and the rest."""
    if list(words[:2]) == ["not", "--crash"]:
        return "crash", words[2:]
    return ("fail", words[1:]) if words[0] == "not" else (None, words)


def _unaliased(words: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    command = _without_not(words)[1]
    alias = aliases.get(command[0], aliases.get(command[0].rpartition("/")[2])) if command else None
    return [*words[: -len(command)], *shlex.split(alias), *command[1:]] if alias else list(words)


def tool_named(word: str) -> Tool | None:
    return TOOLS.get(re.sub(r"-\d+$", "", word.rpartition("/")[2]))  # as Debian names them: mlir-opt-22


def _tool(words: Sequence[str]) -> Tool:
    if not words:
        raise Broken("'not' needs a command")
    if tool := tool_named(words[0]):
        return tool
    name, message = words[0].rpartition("/")[2], f"the command '{words[0]}' is not supported"
    for ending, likely in _LIKELY_ALIASES.items():
        if name.endswith(ending):
            message += f"; if it works as {likely} does, add --alias {name}={likely}"
    raise Unsupported(message)
