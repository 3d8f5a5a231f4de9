import pytest

from support import fails, run, transform

SWAPPED_ROWS = """func.func @main(%t: tensor<2x3xi32>) -> tensor<2x3xi32> {
  %r = scf.forall (%i, %j) = (0, 0) to (2, 3) step (1, 2) shared_outs(%o = %t) -> tensor<2x3xi32> {
    %other = affine.apply affine_map<(i) -> (1 - i)>(%i)
    %s = tensor.extract_slice %o[%other, %j] [1, 1] [1, 1] : tensor<2x3xi32> to tensor<i32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %s into %o[%i, %j] [1, 1] [1, 1] : tensor<i32> into tensor<2x3xi32>
    }
  }
  return %r : tensor<2x3xi32>
}"""
BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries}"


@pytest.mark.parametrize(
    "passes", ["scf-forall-to-for", f"{BUFFERIZE},scf-forall-to-for", f"{BUFFERIZE},scf-forall-to-parallel"]
)
def test_every_trip_reads_the_initial_value(passes):
    assert "scf.forall" not in transform(SWAPPED_ROWS, passes)
    assert run(SWAPPED_ROWS, [[1, 2, 3], [4, 5, 6]], pipeline=f"{passes},auto").results == [[[4, 2, 6], [1, 5, 3]]]


def test_a_parallel_loop_needs_buffers():
    error = fails(SWAPPED_ROWS, "scf-forall-to-parallel")
    assert (error.line, "one-shot-bufferize" in error.hint) == (2, True)
