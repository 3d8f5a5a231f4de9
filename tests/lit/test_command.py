"""`lowerdeck test`, as CI runs it."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from lit.cases import FAIL, FAIL_EVERYWHERE, PASS, PASS_EVERYWHERE, UNSUPPORTED
from lowerdeck.cli import app
from lowerdeck.lit.script import read_script
from server.harness import LOWERDECK, environment, serving
from support import needs

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = {"output_bytes": 20_000}
KEY = "0123456789abcdef"
SOURCES = PASS | {name: source for name, (source, _) in (FAIL | UNSUPPORTED).items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "t/Inputs").mkdir(parents=True)
    (folder / "t/Inputs/not_a_test.mlir").touch()
    for name, source in SOURCES.items():
        (folder / f"t/{name}.mlir").write_bytes(source.encode(errors="surrogateescape"))
    (folder / "t/z").mkdir()
    (folder / "t/slow.mlir").rename(folder / "t/z/slow.mlir")
    (folder / "t/z/lowerdeck.toml").write_text("[test]\ntimeout = 0.3")
    (folder / "lowerdeck.toml").write_text('[test.substitute]\n"%twice" = "%once | mlir-opt %once"\n"%no" = "count 0"')
    return folder


@pytest.fixture(scope="module")
def here(folder):
    """One run of every case, with no server."""
    command = [*LOWERDECK, "test", "t", "--junit", "out/r.xml", "--format", "github", "--feature", "mine", "-j", "1"]
    command += ["--alias", "my-opt=mlir-opt -canonicalize", "--substitute", "%once=-cse"]
    env = environment(**SETTINGS) | {"GITHUB_WORKSPACE": str(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def reported(here, folder):
    return read_junit(folder / "out/r.xml")


@pytest.fixture(scope="module")
def there():
    """Runs the command in this process, against a server that wants a key."""
    with serving([*LOWERDECK, "serve"], api_keys=KEY) as server:
        env = {"LOWERDECK_URL": server.url, "LOWERDECK_API_KEY": KEY, "NO_PROXY": "127.0.0.1"}
        yield lambda *arguments, **more: CliRunner().invoke(app, ["test", *map(str, arguments)], env=env | more)


def read_junit(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name").removesuffix(".mlir"): [(each.tag, each.text) for each in case] for case in cases}


@pytest.mark.parametrize("name", PASS)
def test_passes(reported, name):
    assert reported[name] == []


@pytest.mark.parametrize("name", FAIL | UNSUPPORTED)
def test_does_not_pass_and_says_why(reported, name):
    [(tag, text)] = reported[name]
    assert tag == ("failure" if name in FAIL else "skipped")
    assert (FAIL | UNSUPPORTED)[name][1] in re.sub(r"^RUN: .*", "", text)


def test_the_summary_and_the_status(here, reported, folder):
    assert (here.returncode, here.stderr) == (1, "")
    assert reported.keys() == SOURCES.keys()
    counts = f"{len(PASS) - 1} passed, 1 failed as expected, {len(UNSUPPORTED)} unsupported, {len(FAIL) - 1} failed"
    assert here.stdout.splitlines()[-1].startswith(f"{counts}, 1 passed unexpectedly")
    assert len(list((folder / "t").iterdir())) == len(SOURCES) + 1
    assert re.search(r"Why tests are unsupported:\n( +1  .*\n){10} +\d+  other reasons\n", here.stdout)


def test_github_obeys_only_our_annotations(here):
    obeyed = re.sub(r"::stop-commands::(\w+)\n.*?\n::\1::\n", "", here.stdout, flags=re.DOTALL).splitlines()[:-1]
    assert all(re.match(r"::(error|warning) file=t/[^,:]+,line=\d+,title=[\w ]+::", line) for line in obeyed)
    assert any(line.startswith("::error file=t/fault.mlir,line=5,") for line in obeyed)
    [strange] = [line for line in obeyed if "file=t/a%2Cb%3Ac.mlir,line=2," in line]
    assert "%250A" in strange
    assert "\x1b" not in here.stdout


@needs("mlir-opt-22", "FileCheck-22", "bash")
def test_upstream_agrees(folder):
    tools = Path(shutil.which("mlir-opt-22")).resolve().parent
    libraries = {
        f"%mlir_{name}": next(tools.parent.glob(f"lib/libmlir_{name}.so*"))
        for name in ("runner_utils", "c_runner_utils")
    }
    env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "LLVM_DISABLE_SYMBOLIZATION": "1"}

    def passes(name):
        script = "\n".join(f"{{ {line.text}; }} || exit 1" for line in read_script(SOURCES[name], (), {}).commands)
        for key, value in (libraries | {"%s": f"t/{name}.mlir", "%t": "scratch"}).items():
            script = script.replace(key, str(value))
        command = ["bash", "-o", "pipefail", "-c", f"ulimit -c 0\n{script}"]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode == 0

    assert [name for name in PASS_EVERYWHERE | FAIL_EVERYWHERE if passes(name)] == list(PASS_EVERYWHERE)


def test_every_example_passes(there):
    done = there(EXAMPLES, "--strict")
    assert done.exit_code == 0, done.output
    assert done.stdout.startswith(f"{len(list(EXAMPLES.rglob('*.mlir')))} passed in")


def test_with_checks_only_the_faulty_examples_fail(there):
    done = there(EXAMPLES, "--strict", "--checks")
    assert done.exit_code == 0, done.output
    assert f"{len(list(EXAMPLES.glob('checks/*.mlir')))} failed as expected" in done.stdout


def test_a_wrong_check_shows_its_line_and_the_output(there, folder):
    done = there(folder / "t/wrong_check.mlir")
    assert done.exit_code == 1
    assert re.search(r"wrong_check.mlir:2: error: 'CHECK: 37' is not found.*\n.*\n.*> +1  36\n", done.stdout)


def test_unsupported_tests_fail_a_run_that_is_strict_or_has_no_other(there, folder):
    tests = (folder / "t/tool.mlir", folder / "t/not.mlir")
    assert [there(*arguments).exit_code for arguments in (tests, tests[:1])] == [0, 1]
    assert there(*tests, "--strict", "--exclude", "tool.*").exit_code == 0


def test_a_strict_run_reports_unsupported_tests_as_failures(there, folder, tmp_path):
    tests = (folder / "t/tool.mlir", folder / "t/not.mlir")
    done = there(*tests, "--strict", "--format", "github", "--junit", tmp_path / "r.xml")
    assert done.exit_code == 1
    assert "::error file=" in done.stdout
    assert read_junit(tmp_path / "r.xml")["tool"][0][0] == "failure"
    totals = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (totals.get("failures"), totals.get("skipped")) == ("1", "0")


def test_wording_can_be_ignored_but_not_lines(there, folder):
    names = ("wrong_words", "unexpected_note", "wrong_line")
    done = there(*(folder / f"t/{name}.mlir" for name in names), "--ignore-wording", "-v")
    assert re.findall(r"^(PASS|FAIL):", done.stdout, re.MULTILINE) == ["PASS", "PASS", "FAIL"]


def test_what_keeps_tests_from_running_is_misuse(there, folder, tmp_path):
    test = folder / "t/run.mlir"
    for done, words in [
        (there(test, tmp_path), "no .mlir file"),
        (there(test, tmp_path / "absent"), "No such file"),
        (there(test, "--exclude", "t"), "leaves no test"),
        (there(test, "--device", "cuda"), "no CUDA worker"),
        (there(test, LOWERDECK_API_KEY="wrong"), "LOWERDECK_API_KEY"),
    ]:
        assert done.exit_code == 2
        assert words in done.stderr
