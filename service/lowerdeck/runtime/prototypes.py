"""The C prototype of each built-in function."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from lowerdeck.codegen.targets import host_triple
from lowerdeck.runtime import symbols


class CType(NamedTuple):
    """A parameter or a result, with the MLIR types that carry its value intact."""

    spelling: str
    least_bits: int = 0
    """The narrowest integer argument. 0 marks a float, which only its own type matches."""
    most_bits: int = 64
    """The widest integer argument, which the function truncates as C would."""
    result_bits: range = range(1, 65)
    """The widths at which an integer result may be read."""

    @property
    def is_float(self) -> bool:
        return not self.least_bits


class Prototype(NamedTuple):
    parameters: tuple[CType, ...]
    result: CType | None
    required: int
    """The parameters from here on may be left out: older runtimes lack them, or they are never read."""
    variadic: bool = False
    element: str | None = None
    """For a memref utility, the element that it reads; empty if it reads none."""
    rank: int | None = None
    """For a memref utility; None if it takes unranked memrefs."""


LONG_DOUBLE = "f80" if host_triple().startswith("x86_64") else "f128"
ELEMENTS = dict(
    zip(
        symbols.ELEMENT_SUFFIXES,
        ("i8", "i16", "i32", "i64", "index", "f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"),
        strict=True,
    )
)

_TYPES = {
    **{name: CType(name) for name in ("f32", "f64", LONG_DOUBLE, "complex<f64>")},
    "ptr": CType("!llvm.ptr", 64, result_bits=range(64, 65)),
    "long": CType("i64", 64),
    "int": CType("i32", 32, result_bits=range(1, 33)),
    "count": CType("i32", 32),  # Never negative, so it may be read as a wider integer.
    "size": CType("i64", 32),  # A lowering with 32-bit indices passes an i32.
    "handle": CType("!llvm.ptr", 32, result_bits=range(32, 65)),  # A small number.
    "char": CType("i32", 8),
    "short": CType("i16", 16),
    "bool": CType("i8", 1),
    "flag": CType("i1", 1, result_bits=range(1, 2)),
    # A printer shows the whole value, so it must not truncate.
    "i16": CType("i16", 16, 16),
    "i32": CType("i32", 32, 32),
}

# Each row is `parameters -> result`. A `?` marks an optional parameter, and T is the function's float type.
_LIBM = {
    "T T -> T": """
        atan2 copysign fdim fmax fmaximum fmaximum_num fmin fminimum fminimum_num fmod hypot nextafter pow remainder
    """,
    "T T T -> T": "fma",
    "T ptr -> T": "frexp modf",
    "T T ptr -> T": "remquo",
    "T ptr ptr ->": "sincos",
    "T int -> T": "ldexp scalbn",
    "T long -> T": "scalbln",
    "int T -> T": "jn yn",
    "T -> int": "ilogb",
    "T -> long": "llrint llround lrint lround",
    "ptr -> T": "nan",
    f"T {LONG_DOUBLE} -> T": "nexttoward",
}
_OTHERS = {
    "->": "abort printClose printComma printNewline printOpen",
    "size -> ptr": "malloc",
    "size size -> ptr": "aligned_alloc calloc",
    "ptr size -> ptr": "realloc strndup",
    "ptr ->": "free printString mgpuMemHostUnregister",
    "ptr size size -> count": "posix_memalign",
    "ptr ptr size -> int": "memcmp strncasecmp strncmp",
    "ptr ptr size -> ptr": "memcpy memmove strncat strncpy",
    "ptr char size -> ptr": "memchr memset",
    "ptr ... -> count": "printf",
    "ptr ptr ... -> count": "fprintf sprintf",
    "ptr size ptr ... -> count": "snprintf",
    "ptr ptr ... -> int": "sscanf",
    "ptr ptr ptr -> count": "vfprintf vsprintf",
    "ptr size ptr ptr -> count": "vsnprintf",
    "ptr -> count": "puts",
    "char -> count": "putchar",
    "char ptr -> count": "fputc putc",
    "ptr size size ptr -> long": "fwrite",
    "ptr -> int": "atoi fflush",
    "ptr -> long": "atol atoll strlen time",
    "ptr -> f64": "atof",
    "ptr -> ptr": "strdup",
    "ptr size -> long": "strnlen",
    "ptr char -> ptr": "strchr strrchr",
    "ptr ptr -> int": "fputs gettimeofday strcasecmp strcmp strcoll",
    "ptr ptr -> long": "strcspn strspn",
    "ptr ptr -> ptr": "stpcpy strcat strcpy strpbrk strstr strtok",
    "ptr ptr ptr -> ptr": "strtok_r",
    "ptr ptr -> f32": "strtof",
    "ptr ptr -> f64": "strtod",
    "ptr ptr int -> long": "strtol strtoll strtoul strtoull",
    "int -> count": "abs",
    "long -> long": "labs llabs",
    "ptr size size ptr ->": "qsort",
    "ptr ptr size size ptr -> ptr": "bsearch",
    "-> count": "rand",
    "int ptr -> int": "clock_gettime",
    "char ->": "exit",
    "size ptr ptr ->": "memrefCopy",
    "i16 ->": "printF16 printBF16",
    "i32 ->": "printI32",
    "long ->": "printI64 printU64",
    "f32 ->": "printF32",
    "f64 ->": "printF64 printFlops",
    # A complex argument travels as its two parts.
    "f64 f64 -> f64": "cabs carg",
    "f64 f64 -> complex<f64>": "ccos cexp clog conj csin csqrt ctan ctanh",
    "f64 f64 f64 f64 -> complex<f64>": "cpow",
    "-> long": "clock nanoTime",
    "-> f64": "rtclock",
    "size -> handle": "rtsrand",
    "handle size -> long": "rtrand",
    "handle ->": """
        rtdrand mgpuModuleUnload mgpuStreamDestroy mgpuStreamSynchronize mgpuEventDestroy mgpuEventSynchronize
    """,
    "ptr size? -> handle": "mgpuModuleLoad",
    "ptr int? -> handle": "mgpuModuleLoadJIT",
    "handle ptr -> handle": "mgpuModuleGetFunction",
    "handle size size size size size size int handle ptr ptr? size? ->": "mgpuLaunchKernel",
    f"handle {'size ' * 9}int handle ptr ptr? size? ->": "mgpuLaunchClusterKernel",
    "-> handle": "mgpuStreamCreate mgpuEventCreate",
    "handle handle ->": "mgpuStreamWaitEvent mgpuEventRecord",
    "size handle? bool? -> ptr": "mgpuMemAlloc",
    "ptr handle? ->": "mgpuMemFree",
    "ptr ptr size handle ->": "mgpuMemcpy",
    "ptr short size handle ->": "mgpuMemset16",
    "ptr int size handle ->": "mgpuMemset32",
    "ptr size ->": "mgpuMemHostRegister",
    "size ptr size ->": "mgpuMemHostRegisterMemRef",
    "size ptr size? ->": "mgpuMemHostUnregisterMemRef",
    "int ->": "srand mgpuSetDefaultDevice",
}
_CONCURRENT = {
    "->": "GOMP_barrier mlirAsyncRuntimePrintCurrentThreadId",
    "-> count": "omp_get_max_threads omp_get_num_threads omp_get_thread_num",
    "int ->": "omp_set_num_threads",
    "ptr ptr int int? ->": "GOMP_parallel",
    "ptr ->": """
        GOMP_critical_name_end GOMP_critical_name_start
        mlirAsyncRuntimeAwaitToken mlirAsyncRuntimeEmplaceToken mlirAsyncRuntimeSetTokenError
    """,
    "-> long": "mlirAsyncRuntimGetNumWorkerThreads",
    "-> ptr": "mlirAsyncRuntimeCreateToken",
    "size -> ptr": "mlirAsyncRuntimeCreateGroup mlirAsyncRuntimeCreateValue",
    "ptr size ->": "mlirAsyncRuntimeAddRef mlirAsyncRuntimeDropRef",
    "ptr -> flag": "mlirAsyncRuntimeIsTokenError",
    "ptr -> ptr": "mlirAsyncRuntimeGetValueStorage",
    "ptr ptr -> long": "mlirAsyncRuntimeAddTokenToGroup",
    "ptr ptr ->": "mlirAsyncRuntimeExecute",
    "ptr ptr ptr ->": "mlirAsyncRuntimeAwaitTokenAndExecute",
}


def _prototype(row: str, element: str | None = None, rank: int | None = None) -> Prototype:
    inputs, _, result = row.partition("->")
    words = inputs.replace("...", "").split()
    parameters = tuple(_TYPES[word.rstrip("?")] for word in words)
    return Prototype(parameters, _TYPES.get(result.strip()), len(words) - row.count("?"), "..." in row, element, rank)


def _libm() -> Iterator[tuple[str, Prototype]]:
    rows = {name: row for row, names in _LIBM.items() for name in names.split()}
    for name in symbols.LIBM_DOUBLE:
        for suffix, type in (("", "f64"), ("f", "f32"), ("l", LONG_DOUBLE)):
            yield name + suffix, _prototype(rows.get(name, "T -> T").replace("T", type))


def _memref_utilities() -> Iterator[tuple[str, Prototype]]:
    for suffix, element in ELEMENTS.items():
        for stem, reads, direct, indirect in (
            ("printMemref", element, "size ptr ->", "ptr ->"),
            ("printMemrefShape", "", "size ptr ->", "ptr ->"),
            ("verifyMemRef", element, "size ptr size ptr? -> long", "ptr ptr -> long"),
        ):
            yield stem + suffix, _prototype(direct, reads)
            yield symbols.C_INTERFACE + stem + suffix, _prototype(indirect, reads)
    for name, (rank, suffix) in symbols.RANKED_PRINTERS.items():
        yield symbols.C_INTERFACE + name, _prototype("ptr ->", ELEMENTS[suffix], rank)
    yield symbols.C_INTERFACE + "printMemrefVector4x4xf32", _prototype("ptr ->", "vector<4x4xf32>", 2)


@cache
def prototypes() -> dict[str, Prototype]:
    table = {name: _prototype(row) for row, names in (*_OTHERS.items(), *_CONCURRENT.items()) for name in names.split()}
    table.update((*_libm(), *_memref_utilities()))
    return table | {alias: table[name] for alias, name in (symbols.ALIASES | symbols.LIBDEVICE).items()}


def variants(name: str) -> list[str]:
    """The built-ins that do what this one does for other types."""
    if name in symbols.LIBM or name in symbols.LIBDEVICE:
        stem = name if name.removeprefix("__nv_") in symbols.LIBM_DOUBLE else name[:-1]
        names = [stem + suffix for suffix in ("", "f", "l")]
    elif prototypes()[name].element is None:
        is_printer = name.removeprefix(symbols.C_INTERFACE).startswith("print") and name != "printf"
        names = ["printI32", "printI64", "printF32", "printF64"] if is_printer else []
    else:
        stem = next(stem for stem in ("verifyMemRef", "printMemrefShape", "printMemref") if stem in name)
        names = [stem + suffix for suffix in ELEMENTS]
        if stem == "printMemref":
            names += [symbols.C_INTERFACE + ranked for ranked in symbols.RANKED_PRINTERS]
    return [each for each in names if each in prototypes() and each != name]
