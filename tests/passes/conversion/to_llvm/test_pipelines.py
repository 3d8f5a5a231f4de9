from support import run

IR = """
func.func @main() -> f32 {
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : index
  %m = memref.alloca() : memref<2x4xf32>
  linalg.fill ins(%one : f32) outs(%m : memref<2x4xf32>)
  affine.for %i = 0 to 2 {
    %x = arith.constant 16.0 : f32
    %root = math.sqrt %x : f32
    affine.store %root, %m[%i, %i] : memref<2x4xf32>
  }
  %v = vector.transfer_read %m[%c0, %c0], %one : memref<2x4xf32>, vector<2x4xf32>
  %row = vector.extract %v[1] : vector<4xf32> from vector<2x4xf32>
  %sum = vector.reduction <add>, %row : vector<4xf32> into f32
  return %sum : f32
}"""


def test_one_name_lowers_the_main_dialects():
    for options in ("", "{reassociate-fp-reductions}"):
        assert run(IR, pipeline=f"test-lower-to-llvm{options}").results == [7.0]
