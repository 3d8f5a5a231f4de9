"""The stand-in for FileCheck, against FileCheck."""

import random
import re
import subprocess

import pytest

from lit.checking import file_check
from lit.random_checks import GENERATORS
from lowerdeck.lit.outcomes import Broken, Unsupported
from support import needs, seeds

SEEDS = seeds(5, 15)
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
    ("CHECK-NOT: x{{[^->]+}}y", "x12y\n", "", False),
    (r"CHECK-NOT: {{a[\.]b}}", "a\\b\n", "", False),
    ("CHECK-NOT: {{[[:<:]]word}}", "a word\n", "", False),
    (r"CHECK: {{\d[[:punct:]]}}", "d!\n", "", True),
    ("CHECK: {{a|ab}}\nCHECK: b", "ab\n", "", False),
    ("CHECK: {{^..$}}", "é\n", "", True),
    ("CHECK: [[X:.*]] [[X]]{{$}}\nCHECK: <[[X]]>", "a b c b c\n<b c>\n", "", True),
    ("CHECK: a{{[[:space:]]+}}b", "a" + "\n" * 3000 + "b\n", "", True),
    ("CHECK: a{{.*}}b\nCHECK-NOT: b", "ab" + "-" * 3000 + "b\n", "", True),
    *((f"CHECK-NOT: {{{{{regex}}}}}", "z\n", "", False) for regex in ("", "a|", "a{256}b", "a*?", "(?i)a", "[b-a]")),
    ("CHECK: [[#N:]]\nCHECK-NOT: [[#N]]", "007 7\n", "", False),
    ("CHECK: [[#%.4X,N:]] [[#%#x,M:]]\nCHECK: [[#N+1]] [[#%d,div(0-M,2)]]", "00FF 0x7\n0100 -3\n", "", True),
    ("CHECK: [[#N:]] [[#N]]", "1 1\n", "", False),
    ("CHECK: [[#N]]", "a\n", "-D#%x,N=5+5", True),
    ("CHECK: [[V]]", "a\n", "-DV=a -DV=b", True),
    ("CHECK: a", "a\n", "--check-prefixes=CHECK,CHECK", False),
    ("RUN: a", "a\n", "--check-prefix=RUN", False),
    ("CHECK: a\nCHECK{LITERAL, LITERAL}: b", "a\n", "", False),
    ("CHECK: A{{B}}", "ab\n", "--ignore-case", True),
    ("CHECK-DAG: a\nCHECK-DAG: a", "a\n", "--allow-deprecated-dag-overlap", True),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checks.mlir"


def ours(path, checks, text, flags=""):
    """Whether it passes, and the variables of the directive that fails."""
    path.write_text(checks)
    try:
        done = file_check(path, text, *flags.split())
    except Broken:
        return False, set()
    return done.status == 0, set(re.findall(r"^(\w+) is '(.*)'$", done.stderr, re.MULTILINE))


def theirs(path, checks, text, flags=""):
    path.write_text(checks)
    command = ["FileCheck-22", path, "--dump-input=never", *flags.split()]
    done = subprocess.run(command, input=text, text=True, errors="replace", capture_output=True)
    return done.returncode == 0, set(re.findall(r'note: with "(\w+)" equal to "(.*)"$', done.stderr, re.MULTILINE))


@pytest.mark.parametrize(("checks", "text", "flags", "passes"), CASES, ids=range(len(CASES)))
def test_verdict(path, checks, text, flags, passes):
    assert ours(path, checks, text, flags)[0] == passes


@needs("FileCheck-22")
def test_upstream_gives_those_verdicts(path):
    assert [case for case in CASES if theirs(path, *case[:3])[0] != case[3]] == []


@needs("FileCheck-22")
@pytest.mark.parametrize("generator", GENERATORS)
def test_upstream_agrees_on_random_cases(path, generator):
    rng, differences = random.Random(SEEDS.start), []
    for _ in SEEDS:
        case = GENERATORS[generator](rng)
        try:
            got = ours(path, *case)
        except Unsupported:
            continue
        due = theirs(path, *case)
        if got != due if generator == "captures" else got[0] != due[0]:
            differences.append((case, got, due))
    assert not differences, "\n".join(map(str, differences))


@pytest.mark.parametrize("regex", [r"(a)\1", "[[.space.]]", "a[[:>:]] *$"])
def test_what_might_be_misread_is_unsupported(path, regex):
    with pytest.raises(Unsupported):
        ours(path, f"CHECK: {{{{{regex}}}}}", "a a\n")


@pytest.mark.parametrize(
    "regex", ["(a*)*[bc]", "(a|aa)+[bc]", "(" * 40 + "a*b?" + ")*a?" * 40 + "[cd]", "(.*a){40}[bc]"]
)
def test_what_would_backtrack_without_end_is_matched(path, regex):
    assert ours(path, f"CHECK-NOT: {{{{{regex}}}}}\nCHECK-NOT: [[X:{regex}]]", "a" * 3000)[0]


def test_repeated_variables_are_stopped_by_the_time_limit(path):
    names = [f"V{number}" for number in range(9)]
    path.write_text(
        "CHECK: " + "".join(f"[[{name}:a*]]" for name in names) + "b" + "".join(f"[[{n}]]" for n in names) + "c"
    )
    with pytest.raises(Broken, match="--timeout"):
        file_check(path, "a" * 60 + "b" + "a" * 61 + "c", timeout_s=0.05)
