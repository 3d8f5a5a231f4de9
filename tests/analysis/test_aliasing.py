from lowerdeck.analysis.aliasing import Aliasing, views_of
from support import parsed, values_by_name

PROGRAM = """
func.func @f(%p: memref<8xf32>, %q: memref<8xf32>, %c: i1) {
  %a = memref.alloc() : memref<8xf32>
  %b = memref.alloca() : memref<8xf32>
  %rows = memref.expand_shape %a [[0, 1]] output_shape [2, 4] : memref<8xf32> into memref<2x4xf32>
  %any = memref.cast %rows : memref<2x4xf32> to memref<*xf32>
  %either = arith.select %c, %a, %b : memref<8xf32>
  %x, %y = memref.distinct_objects %b, %p : memref<8xf32>, memref<8xf32>
  return
}"""


def test_views_lead_to_their_base():
    v = values_by_name(parsed(PROGRAM))
    assert [Aliasing().base(v[name]) for name in ("any", "x", "y", "either")] == [v["a"], v["b"], v["p"], v["either"]]
    assert set(views_of(v["a"])) == {v["a"], v["rows"], v["any"]}
    assert set(views_of(v["p"])) == {v["p"], v["y"]}


def test_only_new_memory_is_known_to_be_apart():
    v, aliasing = values_by_name(parsed(PROGRAM)), Aliasing()
    for first, second in (("any", "a"), ("p", "q"), ("either", "a"), ("either", "p"), ("y", "q")):
        assert aliasing.may_alias(v[first], v[second]), (first, second)
    for first, second in (("any", "b"), ("p", "rows"), ("x", "y")):
        assert not aliasing.may_alias(v[first], v[second]), (first, second)
