"""The claims of the README and docs/ hold."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lowerdeck.passes.pipeline.catalog import PASSES
from server.harness import LOWERDECK, serving
from support import needs, respond

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DIAGNOSTICS = (ROOT / "docs/diagnostics.md").read_text()
EXAMPLES = re.findall(r"^\| `(\w+)` \|[^|]*\| `([^`]+)` \|$", DIAGNOSTICS, re.MULTILINE)


@pytest.mark.parametrize(("code", "example"), EXAMPLES, ids=[code for code, _ in EXAMPLES])
def test_each_example_gives_its_diagnostic(code, example):
    fields, body = (json.loads(example), "") if example.startswith("{") else ({}, example)
    ir = f"!row = memref<4xi32>\nfunc.func @main(%n: i32, %i: index, %m: !row) {{\n{body}\nreturn\n}}"
    is_check = f"`{code}`" in DIAGNOSTICS.partition("## With checks")[2].partition("\n## ")[0]
    request = {"ir": ir, "execute": {"args": [0, 4, [1, 2, 3, 4]], "checks": is_check}, **fields}
    assert code in [diagnostic.code for diagnostic in respond(**request).diagnostics]


def test_every_code_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("service/lowerdeck/**/*.py"))
    made = r"(?:CompileError|Diagnostic|ProgramFault|warn)\(\s*|\bcode(?:, message)? ?= ?|failed_job\([\w.]+, "
    codes = set(re.findall(rf'(?:{made})"([a-z_]+)"', source))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in DIAGNOSTICS} == set()


def test_every_kind_of_remark_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("service/lowerdeck/passes/**/*.py"))
    paired = re.findall(r'remarking\(context, "(\w+)"', source)
    kinds = {*re.findall(r'\.remark\(\s*"(\w+)"', source), *paired, *(f"not_{kind}" for kind in paired)}
    assert len(kinds) > 25
    assert {kind for kind in kinds if f"`{kind}`" not in DIAGNOSTICS.partition("## Remarks")[2]} == set()


def test_every_pass_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for stem, choices, rest in re.findall(r"`([\w-]*)\{([\w,-]+)\}([\w-]*)`", manual):
        manual += " ".join(stem + choice + rest for choice in choices.split(","))
    current = [name for name, definition in PASSES.items() if ".legacy" not in definition.__module__]
    assert [name for name in current if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


@needs("curl")
def test_the_readme_runs():
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    _, python, curl, commands = (text for _, text in blocks)
    with serving([*LOWERDECK, "serve"]) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "LOWERDECK_URL": server.url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

        def output(*command):
            return subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout

        assert '"results":[3.0]' in output("sh", "-ec", curl.replace("localhost:8000", server.url))
        assert output("sh", "-ec", commands).startswith("25.0\n")
        assert output(sys.executable, "-c", python) == python.rpartition("# ")[2]
