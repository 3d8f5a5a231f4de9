"""Unknown pass and option names, and other text that is pasted in place of a pipeline."""

import re

import pytest

from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.passes.pipeline.options import option_fields
from lowerdeck.passes.pipeline.unknown_names import upstream_passes
from support import fails, lower, upstream


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("canonicalise", "canonicalize"),
        ("lower_affine", "lower-affine"),
        ("scf-to-cf", "convert-scf-to-cf"),
        ("convert-artih-to-llvm", "convert-arith-to-llvm"),
        ("cse,atuo", "auto"),
        ("cse,auto2", "auto"),
        ("convert-func-to-llvm{index-width=32}", "index-bitwidth"),
    ],
)
def test_a_slip_gets_the_name_that_was_meant(written, meant):
    assert fails("", written).hint == f"did you mean '{meant}'?"


@pytest.mark.parametrize("written", ["optimize", "convert-toy-to-llvm", "my-pass", "convert-to-llvm{fast=1}"])
def test_nothing_far_off_is_offered(written):
    assert not re.search("did you mean|upstream", fails("", written).hint)


def test_what_only_upstream_has_is_called_so():
    for name in upstream_passes():
        if name not in PASSES:
            assert "upstream MLIR" in fails("", name).message
    for name, definition in PASSES.items():
        known = {*option_fields(definition), *definition.ignored_options}
        for option in set(upstream_passes().get(name, ())) - known:
            assert "upstream's option" in fails("", f"{name}{{{option}}}").message
    assert "'acc-implicit-data'" in fails("", "acc-implicit-dta").hint
    assert "'trace'" in fails("", "--cse --mlir-print-ir-after-all").hint


def test_the_list_of_upstreams_passes_is_upstreams():
    names = re.findall(r"^ {6}--(?!test-)(\S+)", upstream("mlir-opt-22", "--help", text=""), re.MULTILINE)
    assert set(names) == set(upstream_passes())


@pytest.mark.parametrize(
    "command",
    [
        "mlir-opt --cse --canonicalize",
        "$ ./build/bin/mlir-opt-22 in.mlir --cse \\\n  -canonicalize -o out.mlir",
        "// RUN: mlir-opt %s -split-input-file -pass-pipeline 'builtin.module(cse,canonicalize)' | FileCheck -v %s",
        "buddy-opt a.mlir -cse -canonicalize|mlir-translate --mlir-to-llvmir",
    ],
)
def test_a_pasted_command_is_cut_down_to_its_flags(command):
    error = fails("", command)
    assert re.fullmatch(r"the pipeline is a whole \w+-opt command", error.message)
    assert lower("", error.suggested_pipeline).pipeline == "builtin.module(cse,canonicalize)"


def test_a_pipeline_in_backticks():
    assert "Markdown" in fails("", "```\ncse\n```").message
