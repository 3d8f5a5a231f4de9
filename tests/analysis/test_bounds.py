import pytest

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.ir.affine import ANY_INDEX, Interval
from support import parsed

PROGRAM = """
func.func @f(%n: index, %flag: i1) {{
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c10 = arith.constant 10 : index
  %big = arith.constant 1073741824 : index
  scf.for %i = %c0 to %c10 step %c3 {{
    scf.for %open = %c0 to %n step %c3 {{
      scf.for unsigned %wild = %c0 to %n step %c3 {{
        affine.parallel (%p, %q) = (-2, 1) to (2, min(symbol(%n), 6)) {{
          affine.for %j = affine_map<(d0) -> (d0 + 1)>(%p) to 8 {{
            %r = {}
          }}
        }}
      }}
    }}
  }}
  return
}}
"""


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("arith.addi %i, %c3 : index", Interval(3, 12)),
        ("index.mul %i, %p", Interval(-18, 9)),
        ("arith.subi %j, %q : index", Interval(-6, 6)),
        ("arith.minsi %open, %c10 : index", Interval(0, 10)),
        ("arith.remui %n, %c10 : index", Interval(0, 9)),
        ("arith.andi %n, %c3 : index", Interval(0, 3)),
        ("arith.select %flag, %p, %c10 : index", Interval(-2, 10)),
        ("affine.apply affine_map<(d0)[s0] -> (d0 * 2 + s0 mod 4)>(%j)[%n]", Interval(-2, 17)),
        ("affine.max affine_map<(d0) -> (d0, 4 - d0)>(%q)", Interval(1, 5)),
        ("arith.addi %open, %c3 : index", ANY_INDEX),  # may wrap
        ("arith.muli %i, %big : index", ANY_INDEX),  # wraps at 32 bits
        ("arith.divui %p, %c3 : index", ANY_INDEX),
        ("arith.maxsi %wild, %wild : index", ANY_INDEX),
    ],
)
def test_the_range_of_a_value(op, expected):
    last = [each for each in parsed(PROGRAM.format(op)).walk() if each.results][-1]
    assert IndexBounds().of(last.results[0]) == expected
