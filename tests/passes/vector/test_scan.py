from support import run, transform

IR = """
func.func @main(%n: i32) {
  %source = vector.broadcast %n : i32 to vector<3xi32>
  %initial = arith.constant dense<1> : vector<i32>
  %sums, %end = vector.scan <add>, %source, %initial {inclusive = false, reduction_dim = 0} : vector<3xi32>, vector<i32>
  vector.print %sums : vector<3xi32>
  return
}"""


def test_a_scan_becomes_arithmetic():
    assert "vector.scan" not in transform(IR, "test-vector-scan-lowering")
    assert run(IR, 5, pipeline="test-vector-scan-lowering,auto").stdout == "( 1, 6, 11 )\n"
