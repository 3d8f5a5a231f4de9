"""The oracles for StableHLO: jaxlib for syntax and verifiers, and XLA on the CPU for results."""

import base64

import jax
import ml_dtypes
import numpy as np
from jax.extend.backend import get_backend
from jax.interpreters.mlir import ir as mlir
from jax.interpreters.mlir import make_ir_context
from jaxlib.xla_client import CompileOptions

from support import encoded, lower, transform

DTYPES = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i1": bool,
        **{f"{u}i{width}": f"{u}int{width}" for u in ("", "u") for width in (2, 4, 8, 16, 32, 64)},
        **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
        "bf16": ml_dtypes.bfloat16,
        **{f"f8{name}": f"float8_{name.lower()}" for name in ("E4M3FN", "E5M2", "E4M3FNUZ", "E5M2FNUZ", "E8M0FNU")},
        "f4E2M1FN": ml_dtypes.float4_e2m1fn,
        "complex<f32>": np.complex64,
        "complex<f64>": np.complex128,
    }.items()
}
# NaNs propagate through maximum, as they do under JAX. The other two make compiling quick.
_XLA_FLAGS = {
    "xla_cpu_enable_fast_min_max": False,
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{_NAMES[array.dtype]}>"


def _as_argument(array):
    array = np.asarray(array)
    if array.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return array.astype(np.int8).tolist()
    return encoded(array, _NAMES[array.dtype])


def ours(ir, *args, pipeline="auto", checks=False):
    execute = {"args": list(map(_as_argument, args)), "arrays": "base64", "checks": checks}
    response = lower(ir, pipeline, execute=execute, target={"opt_level": 0})
    assert not response.diagnostics, response.diagnostics[0].rendered
    results = response.execution.results
    return [np.frombuffer(base64.b64decode(each.base64), DTYPES[each.dtype]).reshape(each.shape) for each in results]


def xla(ir, *args):
    backend = get_backend("cpu")
    options = CompileOptions()
    options.env_option_overrides = list(_XLA_FLAGS.items())
    with jax.enable_x64():
        program = backend.compile_and_load(ir, backend.devices()[:1], options)
        return [np.asarray(each) for each in program.execute([jax.device_put(each) for each in args])]


def assert_close(actual, expected, tolerance=0.0, labels=()):
    """With no tolerance, zeros must have the same sign too."""
    for number, (got, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        label = labels[number] if labels else f"result {number}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
        if "int" in got.dtype.name or got.dtype == bool:
            np.testing.assert_array_equal(got.astype(np.int64), wanted.astype(np.int64), label)
            continue
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        got, wanted = got.astype(wide), wanted.astype(wide)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=label)
        if not tolerance and wide is np.float64:
            np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]), label)


def assert_as_in_xla(ir, *args, tolerance=0.0, labels=(), **options):
    assert_close(ours(ir, *args, **options), xla(ir, *args), tolerance, labels)


def assert_as_in_jax(function, *args, tolerance=1e-5, **options):
    lowered = jax.jit(function, keep_unused=True).lower(*args)
    assert_close(ours(lowered.as_text(), *args, **options), jax.tree.leaves(lowered.compile()(*args)), tolerance)


def as_jaxlib_reads(ir):
    """The generic form. Invalid IR raises MLIRError."""
    with make_ir_context():
        return mlir.Module.parse(ir).operation.get_asm(print_generic_op_form=True)


def assert_round_trips(ir):
    """We read both of jaxlib's forms, and it reads both of ours, as the same module."""
    generic = as_jaxlib_reads(ir)
    for text in (ir, generic):
        for flags in ("", "--mlir-print-op-generic"):
            assert as_jaxlib_reads(transform(text, flags)) == generic
