"""Pipelines and scaffolding for the tests of faults that users of upstream have reported."""

NARROW = (
    "convert-linalg-to-loops,lower-affine,convert-scf-to-cf,"
    "convert-to-llvm{index-bitwidth=32},reconcile-unrealized-casts"
)
TRANSFORMS = "inline,canonicalize,cse,loop-invariant-code-motion"


def launching(body, *, threads=1, prelude="", host="", attributions=""):
    """A program whose kernel fills `%out`, eight i32 that start as zeros and are then printed."""
    return f"""{prelude}
    func.func @main() {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %threads = arith.constant {threads} : index
      %zero = arith.constant 0 : i32
      %out = gpu.alloc host_shared () : memref<8xi32>
      linalg.fill ins(%zero : i32) outs(%out : memref<8xi32>)
      {host}
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
                 threads(%tx, %ty, %tz) in (%sx = %threads, %sy = %c1, %sz = %c1) {attributions} {{
        {body}
        gpu.terminator
      }}
      %all = vector.load %out[%c0] : memref<8xi32>, vector<8xi32>
      vector.print %all : vector<8xi32>
      return
    }}"""


def numbers(stdout):
    return [int(word) for word in stdout.translate(str.maketrans("(),", "   ")).split()]
