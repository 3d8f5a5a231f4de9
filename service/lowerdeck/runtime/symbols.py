"""The built-in symbols. The list exists for good errors: safety comes from the sandbox."""

from __future__ import annotations

from lowerdeck.codegen.checker_abi import ALLOCATOR_ALIASES

C_INTERFACE = "_mlir_ciface_"
ELEMENT_SUFFIXES = ("I8", "I16", "I32", "I64", "Ind", "F16", "BF16", "F32", "F64", "C32", "C64")
RANKED_PRINTERS = {f"printMemref{rank}d{suffix}": (rank, suffix) for rank in range(5) for suffix in ELEMENT_SUFFIXES}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


LIBM_DOUBLE = _names("""
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 fabs fdim floor
    fma fmax fmaximum fmaximum_num fmin fminimum fminimum_num fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint
    llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder remquo rint
    round roundeven scalbln scalbn sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
""")
LIBM = frozenset(name + suffix for name in LIBM_DOUBLE for suffix in ("", "f", "l"))
LIBM_COMPLEX = _names("cabs carg ccos cexp clog conj cpow csin csqrt ctan ctanh")
LIBC = _names("""
    fflush fprintf fputc fputs fwrite printf putc putchar snprintf sprintf sscanf vfprintf vsnprintf vsprintf
    memchr memcmp memcpy memmove memset stpcpy strcasecmp strcat strchr strcmp strcoll strcpy strcspn strlen strncasecmp
    strncat strncmp strncpy strnlen strpbrk strrchr strspn strstr strtok strtok_r
    atof atoi atol atoll strtod strtof strtol strtoll strtoul strtoull
    abs labs llabs bsearch qsort rand srand clock clock_gettime gettimeofday time
""")
STREAMS = _names("stderr stdout")  # The only built-ins that are variables.

# Defined in child/support.ll, under the prefix "lowerdeck.".
NATIVE = _names("""
    abort aligned_alloc calloc free malloc posix_memalign puts realloc strdup strndup memrefCopy
    printBF16 printClose printComma printF16 printF32 printF64 printFlops printI32 printI64 printNewline printOpen
    printString printU64
""")
NATIVE_IMPLICIT = _names("""
    __divided_by_zero __run_tasks __extendhfsf2 __extendhfdf2 __truncsfhf2 __truncdfhf2 __truncsfbf2 __truncdfbf2
""")

# Defined in child/teams.ll and child/async.ll, under the same prefix. A program that calls one gets threads.
_ASYNC = "mlirAsyncRuntime"
CONCURRENT = _names("""
    GOMP_barrier GOMP_critical_name_end GOMP_critical_name_start GOMP_parallel
    omp_get_max_threads omp_get_num_threads omp_get_thread_num omp_set_num_threads mlirAsyncRuntimGetNumWorkerThreads
""") | {
    _ASYNC + name
    for name in _names("""
        AddRef AddTokenToGroup AwaitToken AwaitTokenAndExecute CreateGroup CreateToken CreateValue DropRef EmplaceToken
        Execute GetValueStorage IsTokenError PrintCurrentThreadId SetTokenError
    """)
}
_ASYNC_ALIASES = {
    _ASYNC + name.replace("Token", kind): _ASYNC + name
    for name, kinds in {
        "AwaitToken": ("Value", "AllInGroup"),
        "AwaitTokenAndExecute": ("Value", "AllInGroup"),
        "EmplaceToken": ("Value",),
        "IsTokenError": ("Value", "Group"),
        "SetTokenError": ("Value",),
    }.items()
    for kind in kinds
}

# Defined in child/utilities.py.
CALLBACKS = _names("exit nanoTime rtclock rtdrand rtrand rtsrand")
MEMREF_UTILITIES = frozenset(
    f"{stem}{suffix}" for stem in ("printMemref", "printMemrefShape", "verifyMemRef") for suffix in ELEMENT_SUFFIXES
)

# Defined in child/gpu.py.
GPU_RUNTIME = frozenset(
    f"mgpu{name}"
    for name in _names("""
        ModuleLoad ModuleLoadJIT ModuleUnload ModuleGetFunction LaunchKernel LaunchClusterKernel
        StreamCreate StreamDestroy
        StreamSynchronize StreamWaitEvent EventCreate EventDestroy EventSynchronize EventRecord MemAlloc MemFree Memcpy
        Memset16 Memset32 MemHostRegister MemHostUnregister MemHostRegisterMemRef MemHostUnregisterMemRef
        SetDefaultDevice
    """)
)
# The functions of NVIDIA's libdevice that the cpu device takes from libm.
LIBDEVICE = {
    **{
        f"__nv_{name}{suffix}": name + suffix
        for name in LIBM_DOUBLE
        - _names("""
            fmaximum fmaximum_num fminimum fminimum_num llrint llround lrint lround nexttoward roundeven scalbln
        """)
        for suffix in ("", "f")
    },
    **{f"__nv_fast_{name}": name for name in _names("cosf exp10f expf log10f log2f logf powf sincosf sinf tanf")},
}
# What a kernel may use without defining it. The rest of these are in child/gpu.ll and gpu_to_cpu/intrinsics.py.
IN_KERNELS = {*LIBDEVICE, "__assertfail", "free", "malloc", "vprintf"} | {
    f"__nv_{name}"
    for name in _names("abs fast_fdividef finitef isfinited isinfd isinff isnand isnanf llabs powi powif rsqrt rsqrtf")
}

ALIASES = {
    **ALLOCATOR_ALIASES,
    **_ASYNC_ALIASES,
    "omp_get_wtime": "rtclock",
    # With no memref among its parameters, a function is its own C interface.
    **{C_INTERFACE + name: name for name in NATIVE | CALLBACKS if name.startswith(("print", "rt", "nano"))},
    C_INTERFACE + "memrefCopy": "memrefCopy",
}

BUILT_IN = frozenset(
    {*LIBM, *LIBM_COMPLEX, *LIBC, *STREAMS, *NATIVE, *CONCURRENT, *CALLBACKS, *GPU_RUNTIME, *MEMREF_UTILITIES, *ALIASES}
    | {C_INTERFACE + name for name in (*MEMREF_UTILITIES, *RANKED_PRINTERS, "printMemrefVector4x4xf32")}
)

# Library calls that LLVM may introduce, besides the above and the arithmetic helpers of libgcc.
IMPLICIT = _names("bcmp wcslen __stack_chk_fail") | {f"{name}f128" for name in LIBM_DOUBLE}
