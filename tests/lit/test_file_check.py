"""The stand-in for FileCheck, against FileCheck."""

import asyncio
import os
import random
import subprocess

import pytest

from lowerdeck.lit import patterns
from lowerdeck.lit.outcomes import Broken, Text, Unsupported
from lowerdeck.lit.text_tools import file_check
from lowerdeck.lit.workspace import Options, Workspace
from support import needs

RANDOM_CASES = int(os.environ.get("FILECHECK_CASES", "100"))
SCOPED = "CHECK: [[X:a]] [[$Y:b]]\nCHECK-LABEL: c\nCHECK: "

# The CHECK lines, the input, the flags, and whether they pass.
CASES = [
    ("CHECK: a\nCHECK-NEXT: b", "a b\nb\n", "", False),
    ("CHECK: a\nCHECK-NEXT: b\nCHECK-SAME: c", "a\nb c b\n", "", True),
    ("CHECK-NEXT: a", "a\n", "", False),
    ("CHECK: a\nCHECK-EMPTY:\nCHECK-EMPTY:", "a\n", "", False),
    ("CHECK: a\nCHECK-NOT: b\nCHECK: b", "a b\n", "", True),
    ("CHECK: a\nCHECK-NOT: b", "a b", "", False),
    ("CHECK: a\nCHECK: RUN CHECK", "a\n", "", False),
    ("CHECK: a\nCOM: CHECK: b\nX1CHECK: b", "a\n", "", True),
    ("CHECK: a\nCHECK-COUNT-x: a", "a a\n", "", False),
    ("CHECK: a\nCHECK_NEXT: b", "a\n", "", False),
    (SCOPED + "[[X]]", "a b c a\n", "--enable-var-scope", False),
    (SCOPED + "[[$Y]]", "a b c b\n", "--enable-var-scope", True),
    ("A: a", "a\n", "--check-prefixes=A,B", False),
    ("A: a", "a\n", "--check-prefixes=A,B --allow-unused-prefixes", True),
    ("A: a\nB: b", "a\n", "--check-prefix A -check-prefix=B", False),
    ("CHECK: a", "a b\n", "--implicit-check-not=b", False),
    ("", "a\n", "--implicit-check-not=b", True),
    ("CHECK-NOT: a", "", "", False),
    ("CHECK-NOT: a", "", "--allow-empty", True),
    ("CHECK: a {{b c}}", "a\tb   c\n", "", True),
    ("CHECK: a b", "a  b\n", "--strict-whitespace", False),
    ("CHECK: a", "a b\n", "--match-full-lines", False),
    ("CHECK: {{[(]((a)|b)}}[[X:.]] [[X]]1\nCHECK: [[X]]", "(ac c1 c\n", "", True),
    ("CHECK: [{{[^]]*}}] {{{.*}}}", "[ab] {c}\n", "", True),
    ("CHECK: a\nCHECK-SAME: {{^}}b", "ab\n", "", True),
    ("CHECK: [[#N:]] [[#]]\nCHECK: [[#N]] [[#@LINE+1]]", "12 3 12 3\n", "", True),
    ("CHECK: [[1, 2]]", "[[1, 2]]\n", "", False),
    ("CHECK{LITERAL}: [[1, 2]]", "[[1, 2]]\n", "", True),
    ("CHECK: [[[V]]]", "[a=b]\n", "-DV=a=b", True),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checks.mlir"


def ours(path, checks, text, flags=""):
    path.write_text(checks)
    workspace = Workspace(str(path), None, Options((), 2**20))
    try:
        return asyncio.run(file_check(workspace, [str(path), *flags.split()], Text(text))).status == 0
    except Broken:
        return False


def theirs(path, checks, text, flags=""):
    path.write_text(checks)
    command = ["FileCheck-22", path, "--dump-input=never", *flags.split()]
    return subprocess.run(command, input=text, text=True, capture_output=True).returncode == 0


@pytest.mark.parametrize(("checks", "text", "flags", "passes"), CASES)
def test_verdict(path, checks, text, flags, passes):
    assert ours(path, checks, text, flags) == passes


def random_case(rng):
    kinds = ["", "", "-NEXT", "-SAME", "-NOT", "-DAG", "-DAG", "-LABEL", "-COUNT-2", "-EMPTY"]
    words = [*"aabbc", "a b", "{{[ab]}}", "{{^}}a", "b{{$}}", "[[X:[abc]]]", "[[X]]", "{{.*}}c"]
    flags = ["", "", "", "--match-full-lines", "--implicit-check-not=d", "--enable-var-scope", "--strict-whitespace"]
    chosen = ["", *rng.choices(kinds, k=rng.randint(1, 4))][rng.random() < 0.4 :]
    checks = "".join(f"CHECK{kind}: {rng.choice(words) * (kind != '-EMPTY')}\n" for kind in chosen)
    lines = [" ".join(rng.choices("aaaabbbbccd", k=rng.choice([0, 1, 1, 2, 4]))) for _ in range(rng.randint(3, 8))]
    return checks, "\n".join(lines) + rng.choice(["", "\n"]), rng.choice(flags)


@needs("FileCheck-22")
def test_upstream_agrees(path):
    rng = random.Random(5)
    for case in [case[:3] for case in CASES] + [random_case(rng) for _ in range(RANDOM_CASES)]:
        assert ours(path, *case) == theirs(path, *case), case


@pytest.mark.parametrize("pattern", [r"{{\d}}", "{{a*?}}", "{{(?i)A}}", "[[#N+1]]", "[[#%x,N:]]", "{{[[:punct:]]}}"])
def test_what_the_package_would_misread_is_unsupported(path, pattern):
    with pytest.raises(Unsupported):
        ours(path, f"CHECK: {pattern}", "a 1 !\n")


def test_a_pattern_that_backtracks_without_end_is_stopped(path, monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_TIME_S", 0.05)
    assert not ours(path, "CHECK-NOT: {{(a*)*b}}", "a" * 99)
