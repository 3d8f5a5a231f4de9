"""An upgrade keeps every comment, in order and beside its op."""

import re
import subprocess
import sys

import pytest

from legacy.test_old_programs import EVERY
from support import lower

OLD = """\
// RUN: mlir-opt %s | FileCheck %s

#id = affine_map<(d0) -> (d0)>  // the identity

// CHECK-LABEL: @sum
func @sum(%m: memref<4xf32>,
          %c: i1) -> f32 {  // two lines
  %zero = constant 0.0 : f32 // a "start" }
  // CHECK: affine.for
  affine.for %i = 0 to 4 {
    %x = load %m[%i] {note = "// no comment {"} : memref<4xf32>
    // the end of the body
  } // the loop

  // CHECK: br
  br ^exit
// before the label
^exit:  // on the label
  return %zero : f32
}
// the end"""
UPGRADED = """\
// RUN: mlir-opt %s | FileCheck %s

module {
  // the identity

  // CHECK-LABEL: @sum
  func.func @sum(%m: memref<4xf32>, %c: i1) -> f32 {  // two lines
    %zero = arith.constant 0.000000e+00 : f32  // a "start" }
    // CHECK: affine.for
    affine.for %i = 0 to 4 {
      %x = memref.load %m[%i] {note = "// no comment {"} : memref<4xf32>
      // the end of the body
    }  // the loop

    // CHECK: br
    cf.br ^bb1
  // before the label
  ^bb1:  // on the label
    return %zero : f32
  }
}
// the end
"""


def upgrade(ir):
    return lower(ir, "", emit=["upgraded"]).upgraded


@pytest.mark.parametrize("text", [OLD, "\ufeff" + OLD.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_comments_stay_in_place(text):
    assert upgrade(text) == UPGRADED
    assert upgrade(UPGRADED) == UPGRADED


def test_a_comment_on_and_above_every_line_changes_nothing_else():
    for ir in EVERY:
        lines = ir.split("\n")
        upgraded = upgrade("".join(f"// <{2 * n}>\n{line} // <{2 * n + 1}>\n" for n, line in enumerate(lines)))
        assert re.findall(r"// <(\d+)>", upgraded) == [str(n) for n in range(2 * len(lines))]
        assert re.sub(r"//.*", "", upgraded).split() == re.sub(r"//.*", "", upgrade(ir)).split()


def test_the_pieces_of_a_split_file_are_upgraded_apart():
    piece = "func @f() {\n  return  // done\n}\n"
    text = f"// RUN: mlir-opt -split-input-file %s\n{piece}\n// -----\n\n{piece}"
    command = [sys.executable, "-m", "lowerdeck.cli", "upgrade", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert [part.count("return  // done") for part in done.stdout.split("\n// -----\n")] == [1, 1]
    assert re.findall(r"<stdin>:(\d+):", done.stderr) == ["2", "8"]
