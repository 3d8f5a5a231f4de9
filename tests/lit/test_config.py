"""Aliases, substitutions and the rest, from flags and from files in the tree."""

import pytest

from lowerdeck.lit.config import ConfigError, configured, from_flags
from lowerdeck.lit.outcomes import Broken
from lowerdeck.lit.script import read_script
from lowerdeck.lit.workspace import Options

COMMON = Options(("native",), 2**20)
NO_FLAGS = from_flags([], [], [], None)


@pytest.fixture
def tree(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "inner").mkdir()
    return tmp_path


def test_nearer_files_win_and_flags_win_over_all(tree):
    outer = (
        "[test]\ntimeout = 5\nfeatures = ['a']\nexclude = ['inner/old*']\n[test.alias]\nx = 'cat'\ny = 'cat'\nz = 'cat'"
    )
    (tree / "lowerdeck.toml").write_text(outer)
    (tree / "inner/lowerdeck.toml").write_bytes("\ufeff# größe\r\n[test]\r\nalias = {y = 'diff', z = 'diff'}".encode())
    tests = [str(tree / name) for name in ("old.mlir", "inner/new.mlir", "inner/old.mlir")]
    top, inner = configured(tests, COMMON, from_flags(["z=count"], ["n=a=b"], ["b"], None)).values()
    assert top.aliases == {"x": "cat", "y": "cat", "z": "count"}
    assert inner.aliases == {"x": "cat", "y": "diff", "z": "count"}
    assert (inner.features, inner.timeout_s, inner.substitutions) == (("native", "a", "b"), 5, {"%n": "a=b"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[test]\ntimeout = ", "not valid TOML"),
        ("[test]\ntimeout = -1", "test.timeout: .*greater than 0"),
        ("[test]\naliases = {}", "test.aliases: there is no such setting"),
        ("timeout = 1", r"the table \[test\]"),
        ("[test.alias]\nx = 'bash'", "none of mlir-opt"),
        ("[test]\nexclude = ['*']", "leaves no test"),
    ],
)
def test_a_faulty_file(tree, text, words):
    (tree / "lowerdeck.toml").write_text(text)
    with pytest.raises(ConfigError, match=words):
        configured([str(tree / "a.mlir")], COMMON, NO_FLAGS)


@pytest.mark.parametrize(
    ("aliases", "timeout", "words"),
    [(["x"], None, "as in my-opt"), (["x="], None, "--alias: x"), (["x='"], None, "quotation"), ([], 0, "--timeout")],
)
def test_faulty_flags(aliases, timeout, words):
    with pytest.raises(ConfigError, match=words):
        from_flags(aliases, [], [], timeout)


def test_a_substitution_takes_whole_names_and_may_use_another():
    substitutions = {"%a": "1 %{b}", "%{b}": "2", "%a_b": "3", "%self": "%self x"}
    assert read_script("RUN: %a %ab %a_b/%%a %{b}c", (), substitutions).commands[0].text == "1 2 %ab 3/%%a 2c"
    with pytest.raises(Broken, match="uses itself"):
        read_script("RUN: %self", (), substitutions)
