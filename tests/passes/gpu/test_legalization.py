"""What LLVM's GPU backends cannot take as it is: odd initial values for PTX, and generic stack pointers for AMD."""

import re

import pytest

from passes.gpu.launching import execute, launch, program, store, zeros
from passes.gpu.lowering import PRIVATE, assemble, device_code, kernel
from support import lower, needs

_BUILT = """{
  %empty = llvm.mlir.undef : !llvm.struct<(i8, array<2 x i24>)>
  %byte = llvm.mlir.constant(7 : i8) : i8
  %odd = llvm.mlir.constant(258 : i24) : i24
  %first = llvm.insertvalue %byte, %empty[0] : !llvm.struct<(i8, array<2 x i24>)>
  %both = llvm.insertvalue %odd, %first[1, 1] : !llvm.struct<(i8, array<2 x i24>)>
  llvm.return %both : !llvm.struct<(i8, array<2 x i24>)>
}"""
_GLOBALS = {
    "(1.5 : f16) : f16": (2, [0, 62]),
    "(-1.5 : bf16) : bf16": (2, [192, 191]),
    "() : f16 { %x = llvm.mlir.constant(1.5 : f16) : f16\nllvm.return %x : f16 }": (2, [0, 62]),
    "(-2 : i24) : i24": (4, [254, 255, 255]),
    "(3 : i4) : i4": (1, [3]),
    "(dense<[true, false, true]> : vector<3xi1>) : vector<3xi1>": (1, [5]),
    "(dense<[1, 2, 3]> : vector<3xi4>) : vector<3xi4>": (2, [33, 3]),
    "(dense<[1, 2]> : tensor<2xi24>) : !llvm.array<2 x i24>": (4, [1, 0, 0, 0, 2]),
    "(dense<9> : vector<2x3xi8>) : !llvm.array<2 x vector<3xi8>>": (4, [9, 9, 9, 0, 9, 9, 9]),
    "(dense<2.0> : tensor<1xf128>) : !llvm.array<1 x f128>": (16, [0] * 15 + [64]),
    f"() : !llvm.struct<(i8, array<2 x i24>)> {_BUILT}": (4, [7, 0, 0, 0, 0, 0, 0, 0, 2, 1]),
}


def _module_of_globals():
    return "gpu.module @m {\n" + "\n".join(f"llvm.mlir.global @g{i}{g}" for i, g in enumerate(_GLOBALS)) + "\n}"


def test_each_odd_global_has_its_bytes_and_alignment_in_ptx():
    ptx = device_code(_module_of_globals())
    found = re.findall(r"\.align (\d+) \.b8 g(\d+)\[\d+\] = \{(.*)\}", ptx)
    images = {int(i): (int(align), [int(byte) for byte in data.split(",")]) for align, i, data in found}
    assert images == dict(enumerate(_GLOBALS.values()))


@needs("ptxas")
def test_ptxas_takes_odd_globals():
    assemble(device_code(_module_of_globals()))


@pytest.mark.parametrize("type", ["f16", "bf16"])
@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_kernel_updates_a_private_half(type, opt_level):
    prelude = f"""llvm.mlir.global internal @scale(1.5 : {type}) : {type}
    memref.global "private" @pair : memref<2x{type}> = dense<[2.0, 4.0]>"""
    body = f"""
      %address = llvm.mlir.addressof @scale : !llvm.ptr
      %pair = memref.get_global @pair : memref<2x{type}>
      %old = llvm.load %address : !llvm.ptr -> {type}
      %factor = memref.load %pair[%c1] : memref<2x{type}>
      %new = arith.mulf %old, %factor : {type}
      llvm.store %new, %address : {type}, !llvm.ptr
      memref.store %old, %pair[%c1] : memref<2x{type}>
      %whole = arith.fptosi %new : {type} to i32
      {store("%whole")}"""
    ir = program(launch(body, grid=(2, 1, 1), block=(1, 1, 1)), prelude=prelude)
    assert execute(ir, zeros(1, [2]), opt_level=opt_level).args[0] == [[6, 9]]


def test_a_global_that_cannot_be_rewritten_gets_a_warning():
    ir = """gpu.module @m {
      llvm.mlir.global @other(1 : i32) : i32
      llvm.mlir.global @g() : !llvm.struct<(ptr, array<2 x i24>)> {
        %zero = llvm.mlir.zero : !llvm.struct<(ptr, array<2 x i24>)>
        %other = llvm.mlir.addressof @other : !llvm.ptr
        %value = llvm.insertvalue %other, %zero[0] : !llvm.struct<(ptr, array<2 x i24>)>
        llvm.return %value : !llvm.struct<(ptr, array<2 x i24>)>
      }
    }"""
    (warning,) = lower(ir, emit=["device_code"]).diagnostics
    assert (warning.severity, warning.code, warning.line) == ("warning", "unsupported", 3)


_USE = """
  %t64 = arith.index_cast %t : index to i64
  memref.store %t64, %room[%t] : {0}
  %back = memref.load %room[%i] : {0}
  memref.store %back, %out[%i, %t] : memref<?x?xi64>"""
_ALLOCA = "%room = memref.alloca(%size) : {0}" + _USE
_RAW = """
  %room = llvm.alloca %n x i64 : (i32) -> !llvm.ptr
  llvm.intr.lifetime.start %room : !llvm.ptr
  %back = llvm.load volatile %room : !llvm.ptr -> i64
  llvm.intr.lifetime.end %room : !llvm.ptr
  memref.store %back, %out[%i, %t] : memref<?x?xi64>"""


@pytest.mark.parametrize(
    ("loop", "body"),
    [
        ("scf.for %i = %c0 to %size step %c1", _ALLOCA.format("memref<?xi64>")),
        ("scf.parallel (%i) = (%c0) to (%size) step (%c1)", _ALLOCA.format(f"memref<?xi64, {PRIVATE}>")),
        ("affine.for %i = 0 to 9", _RAW),
    ],
    ids=["for", "parallel", "llvm"],
)
@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100"])
def test_a_dynamic_alloca_in_a_loop_compiles_for_amd(loop, body, chip):
    ir = kernel(f"%size = memref.dim %out, %c0 : memref<?x?xi64>\n{loop} {{ {body} }}")
    assert re.search(r"uses_dynamic_stack:\s+true", device_code(ir, target={"gpu_arch": chip}))
