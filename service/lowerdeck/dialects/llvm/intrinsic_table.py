"""The `llvm.intr.*` ops. Each is a row: a family, a name and a summary."""

from __future__ import annotations

from lowerdeck.dialects.llvm import intrinsics as family
from lowerdeck.syntax.op import define

_PREDICATED = (
    "add sub mul sdiv udiv srem urem and or xor shl lshr ashr smax smin umax umin fadd fsub fmul fdiv frem fneg fma"
    " fmuladd select merge trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint inttoptr reduce.add"
    " reduce.mul reduce.and reduce.or reduce.xor reduce.smax reduce.smin reduce.umax reduce.umin reduce.fadd"
    " reduce.fmul reduce.fmax reduce.fmin"
)

_ROWS: list[tuple[type[family.Intrinsic], str, str]] = [
    (
        family.FloatUnary,
        "sin cos tan asin acos atan sinh cosh tanh exp exp2 exp10 log log2 log10 sqrt",
        "The function {}.",
    ),
    (family.FloatUnary, "ceil floor trunc round roundeven rint nearbyint", "Rounds to a whole number, as C's {} does."),
    (family.FloatUnary, "fabs", "A float's magnitude."),
    (family.FloatBinary, "pow atan2 copysign", "The function {}."),
    (family.FloatBinary, "maxnum minnum", "The extreme of two floats; a NaN loses."),
    (family.FloatBinary, "maximum minimum", "The extreme of two floats; a NaN wins."),
    (family.FloatTernary, "fma", "Multiplies and adds, rounding once."),
    (family.FloatTernary, "fmuladd", "Multiplies and adds, rounding once or twice."),
    (family.FloatAndInteger, "powi", "A float to an integer power."),
    (family.FloatAndInteger, "ldexp", "A float times a power of two."),
    (family.FloatToStruct, "frexp sincos", "Both results of {}, as a struct."),
    (family.RoundToInteger, "lround llround lrint llrint", "Rounds to an integer, as C's {} does."),
    (family.FloatClass, "is.fpclass", "Whether a float is in any of a set of classes."),
    (family.ConstrainedTruncation, "experimental.constrained.fptrunc", "Narrows a float with a given rounding."),
    (family.Unary, "bitreverse", "Reverses the bits."),
    (family.Unary, "bswap", "Reverses the bytes."),
    (family.Unary, "ctpop", "Counts the set bits."),
    (family.CountZeros, "ctlz cttz", "Counts the zeros at one end."),
    (family.Abs, "abs", "An integer's magnitude."),
    (family.Binary, "smax smin umax umin", "The extreme of two integers."),
    (
        family.Binary,
        "sadd.sat uadd.sat ssub.sat usub.sat sshl.sat ushl.sat",
        "Arithmetic that stops at the type's limits.",
    ),
    (family.Ternary, "fshl fshr", "Shifts two integers as one."),
    (family.ThreeWay, "scmp ucmp", "Compares to -1, 0 or 1."),
    (
        family.Checked,
        " ".join(f"{sign}{name}.with.overflow" for sign in "su" for name in ("add", "sub", "mul")),
        "The wrapped result, and whether it overflowed.",
    ),
    (family.Expect, "expect", "A value, with a hint of what it will be."),
    (family.Assume, "assume", "Tells the optimiser that a condition holds."),
    (family.Trap, "trap debugtrap", "Stops the program."),
    (family.StackSave, "stacksave", "The state of the stack."),
    (family.OnPointer, "stackrestore", "Frees what was put on the stack since a stacksave."),
    (family.OnPointer, "lifetime.start lifetime.end", "Marks when a stack slot is in use."),
    (family.OnPointer, "vastart vaend", "Starts or ends the reading of variadic arguments."),
    (family.Prefetch, "prefetch", "Hints that memory will be used."),
    (family.Transfer, "memcpy memmove", "Copies bytes, as C's {} does."),
    (family.Fill, "memset", "Fills bytes."),
    (family.Unchecked, "threadlocal.address", "This thread's copy of a global."),
    (family.Unchecked, "vector.interleave2 vector.deinterleave2", "Zips or unzips the lanes of two vectors."),
    (family.Generator, "stepvector", "The vector 0, 1, 2 and so on."),
    (family.LaneMask, "get.active.lane.mask", "Which lanes, counted from a base, are below a bound."),
    (family.Subvector, "vector.extract", "A run of lanes."),
    (family.InsertSubvector, "vector.insert", "A vector with a run of lanes replaced."),
    (
        family.Reduction,
        " ".join(
            f"vector.reduce.{name}" for name in ("add", "mul", "and", "or", "xor", "smax", "smin", "umax", "umin")
        ),
        "Combines all the lanes.",
    ),
    (
        family.FloatReduction,
        " ".join(f"vector.reduce.{name}" for name in ("fmax", "fmin", "fmaximum", "fminimum")),
        "The extreme lane.",
    ),
    (family.OrderedReduction, "vector.reduce.fadd vector.reduce.fmul", "Combines all the lanes, in order."),
    (family.MaskedLoad, "masked.load masked.gather", "Reads the lanes that a mask selects."),
    (family.MaskedStore, "masked.store masked.scatter", "Writes the lanes that a mask selects."),
    (family.Predicate, "is.constant", "Whether the optimiser knows a value."),
    (
        family.SamePointer,
        "launder.invariant.group strip.invariant.group",
        "The same pointer, free of earlier promises.",
    ),
    (family.PointerMask, "ptrmask", "A pointer with some bits of its address cleared."),
    (family.CopyList, "vacopy", "Copies a list of variadic arguments."),
    (family.InlineTransfer, "memcpy.inline memset.inline", "Copies or fills a fixed number of bytes, with no call."),
    (family.Transpose, "matrix.transpose", "Transposes a column-major matrix that is held in a vector."),
    (family.MatrixProduct, "matrix.multiply", "Multiplies column-major matrices that are held in vectors."),
    (family.MatrixLoad, "matrix.column.major.load", "Reads a matrix, column by column, into a vector."),
    (family.MatrixStore, "matrix.column.major.store", "Writes a matrix that is held in a vector, column by column."),
    (family.UncheckedLoad, " ".join(f"vp.{name}" for name in _PREDICATED.split()), "{}, under a mask and a length."),
    (family.UncheckedLoad, "vp.load experimental.vp.strided.load", "Reads lanes, under a mask and a length."),
    (family.UncheckedStore, "vp.store experimental.vp.strided.store", "Writes lanes, under a mask and a length."),
    (family.UncheckedLoad, "masked.expandload", "Reads consecutive elements into the lanes that a mask selects."),
    (family.Compress, "masked.compressstore", "Writes the lanes that a mask selects to consecutive elements."),
]

INTRINSICS: dict[str, type[family.Intrinsic]] = {
    name: define(base, f"llvm.intr.{name}", summary.format(name))
    for base, names, summary in _ROWS
    for name in names.split()
}
