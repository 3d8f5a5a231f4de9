"""Rules for all messages: limits name their settings, and each client names its own controls."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

from lowerdeck.cli import app
from lowerdeck.cli.report import FLAGS
from lowerdeck.manifest import describe_dialects
from lowerdeck.reporting import CONTROLS
from lowerdeck.settings import Settings
from lowerdeck.syntax.registry import UNSUPPORTED
from lowerdeck.workers.intake import Refusal, parse_request
from lowerdeck_api import Client, Limits, Result, UsageError
from support import fails, respond

SERVICE = Path(__file__).parent.parent / "service"
FUNCTION = "func.func @f() {\n  %v = arith.constant dense<1> : vector<8xi8>\n  return\n}"


def _states_a_limit(node):
    if isinstance(node, ast.JoinedStr):
        return re.search(r"limit (here )?of \{", ast.unparse(node))
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "LimitExceeded"


def _explains_its_limit(function):
    """LimitExceeded calls a limit fixed unless it is told a setting, so that limit had better be a constant."""
    text = ast.unparse(function)
    if re.search(r"LOWERDECK_|fixed limit|\{setting\}|\{_memory_limit\(", text):
        return True
    amounts = re.findall(r"limit (?:here )?of \{([^}]*)\}", text)
    passes_on = "'limit_exceeded'" in text  # what another process reported
    return "LimitExceeded" in text and (passes_on or (amounts and all(re.search("[A-Z]{3}", each) for each in amounts)))


def test_every_limit_names_its_setting_or_is_fixed():
    unexplained, named = [], set()
    for path in (SERVICE / "lowerdeck").rglob("*.py"):
        if "limit" not in (text := path.read_text()).lower():
            continue
        named.update(re.findall(r"\(LOWERDECK_(\w+)\)", text))
        for function in ast.walk(ast.parse(text)):
            is_function = isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_function and any(map(_states_a_limit, ast.walk(function))) and not _explains_its_limit(function):
                unexplained.append(f"{path.relative_to(SERVICE)}:{function.lineno}")
    assert not unexplained, f"name the setting, as in (LOWERDECK_PASSES), or write 'the fixed limit of': {unexplained}"
    assert {name.lower() for name in named} <= Settings.model_fields.keys()


@pytest.mark.parametrize(
    ("limits", "fields", "note"),
    [
        ({"ir_bytes": 9}, {}, "LOWERDECK_IR_BYTES"),
        ({"nesting": 1}, {}, "LOWERDECK_NESTING"),
        ({"passes": 1}, {"pipeline": "cse,cse"}, "LOWERDECK_PASSES"),
        ({"constant_elements": 4}, {}, "LOWERDECK_CONSTANT_ELEMENTS"),
        ({"body_bytes": 9}, {"emit": ["trace"]}, "LOWERDECK_BODY_BYTES"),
        ({}, {"pipeline": "any(" * 40}, "a fixed limit"),
    ],
)
def test_a_limit_that_is_passed_says_how_it_is_set(limits, fields, note):
    assert re.findall(r"\((.*)\)$", fails(FUNCTION, limits=Limits(**limits), **fields).message) == [note]


def test_each_client_names_its_own_control():
    response = respond(FUNCTION, execute={"entry": "execute.args"})
    (error,) = response.diagnostics
    assert [(part.text, part.control) for part in error.hint_parts][:2] == [("set ", None), ("execute.entry",) * 2]
    assert error.message_parts is None, "the user's own text is left alone"
    assert error.reworded(FLAGS).rendered.endswith("'execute.args' to run\nhint: set --entry to one of: f")
    (in_python,) = Result.model_validate_json(response.model_dump_json()).diagnostics
    assert in_python.hint == "set entry= to one of: f"
    assert in_python.reworded({}) == error


def test_bytecode_is_named_before_it_becomes_a_request():
    bytecode = b"ML\xefR\x0dMLIR22\x00"
    for body in (bytecode, b'{"ir": "%b"}' % bytecode):
        with pytest.raises(Refusal, match="MLIR bytecode"):
            parse_request(body)
    with Client("http://127.0.0.1") as deck, pytest.raises(UsageError, match="MLIR bytecode"):
        deck.compile(bytecode)


def test_the_clients_name_only_controls_and_flags_that_exist():
    commands = get_command(app).commands.values()
    flags = {flag for command in commands for parameter in command.params for flag in parameter.opts}
    assert {name for name in FLAGS.values() if name.startswith("--")} <= flags
    table = (SERVICE / "playground/src/controls.ts").read_text()
    assert {*FLAGS, *re.findall(r'^  "?([\w./]+)"?: "', table, re.MULTILINE)} <= set(CONTROLS.values())


def test_no_hint_refuses_what_exists():
    """An entry may cover ops that exist only as the rest of their dialect, and must then not send all of it away."""
    dialects = {dialect.name: [op.name for op in dialect.ops] for dialect in describe_dialects()}
    prefixes = {op.rsplit(".", dots)[0] for ops in dialects.values() for op in ops for dots in range(op.count("."))}
    assert not prefixes & UNSUPPORTED.keys()
    assert not [name for name in dialects if UNSUPPORTED.get(name) == UNSUPPORTED["emitc"]]
