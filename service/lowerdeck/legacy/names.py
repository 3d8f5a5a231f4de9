"""Today's name for each old name of an op."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.syntax.registry import OPS, unsupported_advice

END_MARKER = "<end>"  # a terminator that today's op no longer has


def _moved(dialect: str, names: str) -> dict[str, str]:
    """Each word is a name that stayed, or `old=new`."""
    pairs = (word.partition("=") for word in names.split())
    return {old: f"{dialect}.{new or old}" for old, _, new in pairs}


# The std dialect, whose prefix could be left out.
STD = {
    **_moved(
        "arith",
        """addf addi subf subi mulf muli divf remf negf cmpf cmpi constant select index_cast bitcast trunci
        sitofp uitofp fptosi fptoui maxsi maxui minsi minui maxf=maximumf minf=minimumf and=andi or=ori xor=xori
        divis=divsi diviu=divui remis=remsi remiu=remui divi_signed=divsi divi_unsigned=divui remi_signed=remsi
        remi_unsigned=remui ceildivi_signed=ceildivsi floordivi_signed=floordivsi shlis=shli shift_left=shli
        shift_right_signed=shrsi shift_right_unsigned=shrui sexti=extsi zexti=extui fpext=extf fptrunc=truncf""",
    ),
    **_moved(
        "math",
        """absf atan atan2 copysign cos exp exp2 expm1 log log10 log1p log2 powf rsqrt sin sqrt tanh
        ceilf=ceil floorf=floor fmaf=fma""",
    ),
    **_moved(
        "memref",
        """alloc alloca dealloc load store dim rank prefetch subview view transpose assume_alignment atomic_rmw
        generic_atomic_rmw atomic_yield dma_start dma_wait memref_cast=cast memref_reshape=reshape
        memref_reinterpret_cast=reinterpret_cast global_memref=global get_global_memref=get_global""",
    ),
    **_moved("complex", "re im create_complex=create addcf=add subcf=sub"),
    **_moved("cf", "br cond_br switch assert"),
    **_moved("func", "call call_indirect return"),
    **_moved("vector", "splat=broadcast"),
    **_moved("tensor", "extract_element=extract tensor_cast=cast tensor_from_elements=from_elements"),
    **_moved("tensor", "subtensor=extract_slice subtensor_insert=insert_slice dynamic_tensor_from_elements=generate"),
    **_moved("bufferization", "tensor_load=to_tensor tensor_to_memref=to_buffer"),
    **_moved("bufferization", "tensor_store=materialize_in_destination"),
    **_moved("tensor", "yield"),
}

_SPIRV = _moved(
    "spirv",
    """constant=Constant undef=Undef globalVariable=GlobalVariable specConstant=SpecConstant
    specConstantComposite=SpecConstantComposite selection=mlir.selection loop=mlir.loop _merge=mlir.merge
    _address_of=mlir.addressof _reference_of=mlir.referenceof AtomicFAddEXT=EXT.AtomicFAdd
    AssumeTrueKHR=KHR.AssumeTrue SubgroupBallotKHR=KHR.SubgroupBallot""",
)

RENAMED = {
    **STD,
    **{f"std.{old}": new for old, new in STD.items()},
    **{f"spv.{old}": new for old, new in _SPIRV.items()},
    **dict.fromkeys(("module_terminator", "gpu.module_end", "spv._module_end", "spv.mlir.endmodule"), END_MARKER),
    "module": "builtin.module",
    "unrealized_conversion_cast": "builtin.unrealized_conversion_cast",
    "func": "func.func",
    "builtin.func": "func.func",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "arith.addui_carry": "arith.addui_extended",
    "math.abs": "math.absf",
    "affine.terminator": "affine.yield",
    "loop.terminator": "scf.yield",
    "scf.foreach_thread": "scf.forall",
    "scf.foreach_thread.perform_concurrently": "scf.forall.in_parallel",
    "linalg.collapse_shape": "memref.collapse_shape",
    "linalg.expand_shape": "memref.expand_shape",
    "linalg.init_tensor": "tensor.empty",
    "linalg.pad_tensor": "tensor.pad",
    "linalg.tensor_expand_shape": "tensor.expand_shape",
    "linalg.tensor_collapse_shape": "tensor.collapse_shape",
    "linalg.tensor_reshape": "tensor.collapse_shape",
    "linalg.elemwise_unary": "linalg.generic",
    "linalg.elemwise_binary": "linalg.generic",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "memref.tensor_load": "bufferization.to_tensor",
    "memref.tensor_store": "bufferization.materialize_in_destination",
    "memref.buffer_cast": "bufferization.to_buffer",
    "memref.clone": "bufferization.clone",
    "bufferization.to_memref": "bufferization.to_buffer",
    "linalg.indexed_generic": "linalg.generic",
    **{f"linalg.{op}_transpose_{side}": f"linalg.{op}" for op in ("matmul", "batch_matmul") for side in "ab"},
    "vector.splat": "vector.broadcast",
    "vector.extractelement": "vector.extract",
    "vector.insertelement": "vector.insert",
    "vector.strided_slice": "vector.extract_strided_slice",
    "vector.matrix_multiply": "vector.contract",
    "vector.flat_transpose": "vector.shuffle",
    **_moved("tosa", "tosa.div=intdiv tosa.int_div=intdiv tosa.reduce_prod=reduce_product"),
    "llvm.constant": "llvm.mlir.constant",
    "llvm.undef": "llvm.mlir.undef",
    "llvm.global": "llvm.mlir.global",
    "llvm.addressof": "llvm.mlir.addressof",
    "llvm.fmuladd": "llvm.intr.fmuladd",
    "llvm.mlir.null": "llvm.mlir.zero",
    "llvm.mlir.cast": "builtin.unrealized_conversion_cast",
    "nvvm.shfl.sync.bfly": "nvvm.shfl.sync",
    "nvvm.vote.ballot.sync": "nvvm.vote.sync",
    "spirv.AtomicFAddEXT": "spirv.EXT.AtomicFAdd",
}

# The first match wins.
PREFIXES = {
    "loop.": "scf.",
    "spv.GLSL.": "spirv.GL.",
    "spv.OCL.": "spirv.CL.",
    "spv.": "spirv.",
    "llvm.intr.experimental.vector.reduce.v2.": "llvm.intr.vector.reduce.",
    "llvm.intr.experimental.vector.": "llvm.intr.vector.",
    "llvm.intr.experimental.stepvector": "llvm.intr.stepvector",
}


class Renaming(NamedTuple):
    """`old` and `today` are what the warning says: for a prefix, one covers all its ops."""

    name: str
    old: str
    today: str


def rename(name: str) -> Renaming | None:
    if name in RENAMED:
        return Renaming(RENAMED[name], name, "nothing" if RENAMED[name] is END_MARKER else RENAMED[name])
    for old, new in PREFIXES.items():
        if name.startswith(old) and ((renamed := new + name[len(old) :]) in OPS or unsupported_advice(renamed)):
            return Renaming(renamed, f"{old}*", f"{new}*")
    return None
