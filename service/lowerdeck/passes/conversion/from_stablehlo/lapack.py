"""The custom calls by which JAX reaches LAPACK on a CPU. The routines themselves are in `arrays`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import (
    element_of,
    rank_of,
    real_type,
    scalar_tensor,
    shape_of,
    shapes_agree,
    spell_shape,
)
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.types import F32, F64, I32, ComplexType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, jacobi, matrices, reflectors
from lowerdeck.passes.conversion.from_stablehlo.signatures import operand_count, require_counts, setting
from lowerdeck.passes.conversion.from_stablehlo.table import custom_call

Routine = Callable[..., Any]

_ELEMENTS: dict[str, Type] = {"s": F32, "d": F64, "c": ComplexType(F32), "z": ComplexType(F64)}


def _routine(real: str, complex: str, takes: str, gives: int) -> Callable[[Routine], Routine]:
    """Registers all four precisions. `takes` has a letter for each size of each operand, but for the batch's."""

    def register(routine: Routine) -> Routine:
        def lower(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
            require_counts(op, len(takes.split()), gives)
            _check_operands(op, takes.split())
            return _as_results(op, routine(op, a, *operands[: operand_count(op)]))

        custom_call(*(f"lapack_{each}{real if each in 'sd' else complex}_ffi" for each in _ELEMENTS))(lower)
        return routine

    return register


def _element(op: CustomCallOp) -> Type:
    return _ELEMENTS[op.call_target_name.removeprefix("lapack_")[0]]


def _refuse(op: CustomCallOp, problem: str) -> NoReturn:
    raise op.error(f"has the target '{op.call_target_name}', which {problem}")


def _check_operands(op: CustomCallOp, takes: Sequence[str]) -> None:
    """An operand whose letters end in '#' holds i32."""
    batch = shape_of(op.operands[0])[: max(rank_of(op.operands[0]) - len(takes[0]), 0)]
    sizes: dict[str, Extent] = {}
    for position, (operand, spec) in enumerate(zip(op.operands, takes, strict=False)):
        letters, element = spec.rstrip("#"), I32 if "#" in spec else _element(op)
        for letter, size in zip(letters, shape_of(operand)[len(batch) :], strict=False):
            sizes[letter] = size if sizes.get(letter) is None else sizes[letter]
        shape = [*batch, *map(sizes.get, letters)]
        if element_of(operand) is not element or not shapes_agree(shape_of(operand), shape):
            _refuse(op, f"takes {spell_shape(shape)} of {element} as operand {position}, not {operand.type}")
    for key, values in (("operand_layouts", op.operands[: len(takes)]), ("result_layouts", op.results)):
        layouts = getattr(op, key)
        for i, value in enumerate(values):
            order = list(reversed(range(rank_of(value))))
            layout = layouts.items[i] if layouts is not None and i < len(layouts.items) else None
            given = (
                layout.array.tolist() if isinstance(layout, DenseElementsAttr) and layout.size == len(order) else order
            )
            due = [order[1], order[0], *order[2:]] if len(order) == len(batch) + 2 else order
            if given != due:
                _refuse(op, f"needs its matrices column by column: {due} as entry {i} of '{key}'")


def _as_results(op: CustomCallOp, arrays: Sequence[Array]) -> list[Array]:
    dtype = element_of(op.operands[0])
    for position, (array, result) in enumerate(zip(arrays, op.results, strict=True)):
        element = I32 if array.dtype is I32 else dtype if isinstance(array.dtype, ComplexType) else real_type(dtype)
        if element_of(result) is not element or not shapes_agree(shape_of(result), array.static_shape):
            _refuse(op, f"gives {spell_shape(array.static_shape)} of {element} as result {position}, not {result.type}")
    return [array.astype(element_of(result)) for array, result in zip(arrays, op.results, strict=True)]


def _option(op: CustomCallOp, name: str, letters: str) -> str:
    """LAPACK's options are characters."""
    code = setting(op, name)
    if code not in map(ord, letters):
        _refuse(op, f"takes the code of one of the letters {', '.join(letters)} as '{name}', not {code}")
    return chr(code)


def _require_order(op: CustomCallOp, *sizes: Extent) -> None:
    known = [size for size in sizes if size is not None]
    if known != sorted(known):
        _refuse(op, f"needs no more reflectors than columns, nor columns than rows, but has {spell_shape(sizes)}")


@_routine("getrf", "getrf", "mn", 3)
def _getrf(op: CustomCallOp, a: FrontEnd, x: Array) -> Sequence[Array]:
    return matrices.lu(a, x)


@_routine("potrf", "potrf", "nn", 2)
def _potrf(op: CustomCallOp, a: FrontEnd, x: Array) -> Sequence[Array]:
    return matrices.cholesky(a, x, lower=_option(op, "uplo", "LU") == "L")


@custom_call(*(f"lapack_{each}trsm_ffi" for each in _ELEMENTS))
def _trsm(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """Older exports have a third operand, which scales the right-hand side."""
    left, transposition = _option(op, "side", "LR") == "L", _option(op, "trans_x", "NTC")
    is_scaled = operand_count(op) == 3 and op.operands[2].type is scalar_tensor(_element(op))
    require_counts(op, 2 + is_scaled, 1)
    _check_operands(op, ["kk", "kn" if left else "mk"])
    solution = matrices.solve_triangular(
        a,
        operands[0],
        operands[1] * operands[2] if is_scaled else operands[1],
        left=left,
        lower=_option(op, "uplo", "LU") == "L",
        unit=_option(op, "diag", "UN") == "U",
        transpose=transposition != "N",
        conjugate=transposition == "C",
    )
    return _as_results(op, [solution])


@_routine("gtsv", "gtsv", "n n n nk", 5)
def _gtsv(op: CustomCallOp, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    return matrices.solve_tridiagonal(a, *operands)


@_routine("geqrf", "geqrf", "mn", 2)
def _geqrf(op: CustomCallOp, a: FrontEnd, x: Array) -> Sequence[Array]:
    factors, _, taus = reflectors.qr(a, x)
    return factors, taus


@_routine("geqp3", "geqp3", "mn n#", 3)
def _geqp3(op: CustomCallOp, a: FrontEnd, x: Array, pinned: Array) -> Sequence[Array]:
    return reflectors.qr(a, x, pinned)


@_routine("orgqr", "ungqr", "mn k", 1)
def _orgqr(op: CustomCallOp, a: FrontEnd, x: Array, taus: Array) -> Sequence[Array]:
    _require_order(op, taus.static_shape[-1], x.static_shape[-1], x.static_shape[-2])
    return [reflectors.form_q(a, x, taus)]


@_routine("ormqr", "unmqr", "qr k mn", 1)
def _ormqr(op: CustomCallOp, a: FrontEnd, x: Array, taus: Array, c: Array) -> Sequence[Array]:
    left = bool(setting(op, "left"))
    _check_operands(op, ["mr" if left else "nr", "k", "mn"])
    for size in x.static_shape[-2:]:
        _require_order(op, taus.static_shape[-1], size)
    return [reflectors.multiply_by_q(a, x, taus, c, left=left, adjoint=bool(setting(op, "transpose")))]


@_routine("syevd", "heevd", "nn", 3)
def _syevd(op: CustomCallOp, a: FrontEnd, x: Array) -> Sequence[Array]:
    return jacobi.eigh(a, x, lower=_option(op, "uplo", "LU") == "L")


@_routine("gesdd", "gesdd", "mn", 5)
@_routine("gesvd", "gesvd", "mn", 5)
def _gesdd(op: CustomCallOp, a: FrontEnd, x: Array) -> Sequence[Array]:
    """The first result is LAPACK's scratch space. So are U and V^H in mode N, whose shapes are then either kind."""
    mode = _option(op, "mode", "ASN")
    is_square = all(len(set(shape_of(each)[-2:]) - {None}) <= 1 for each in op.results[2:4])
    return [x, *jacobi.svd(a, x, is_full=mode == "A" or (mode == "N" and is_square))]


_NOT_OFFERED = {
    "geev": "for a symmetric or Hermitian matrix use eigh; else compute the eigenvalues outside the exported function",
    "gees": "compute the Schur form outside the exported function",
    "gehrd": "compute the Hessenberg form outside the exported function",
    "sytrd": "use eigh, or compute the tridiagonal form outside the exported function",
    "hetrd": "use eigh, or compute the tridiagonal form outside the exported function",
}
_OUTDATED = ("getrf", "potrf", "geqrf", "orgqr", "ungqr", "syevd", "heevd", "gesdd")  # their interface before "_ffi"
_ADVICE = {
    **{f"lapack_{each}{name}_ffi": advice for each in _ELEMENTS for name, advice in _NOT_OFFERED.items()},
    **dict.fromkeys(
        [*(f"lapack_{each}{name}" for each in _ELEMENTS for name in _OUTDATED), *(f"blas_{x}trsm" for x in _ELEMENTS)],
        "export the function again with a current JAX",
    ),
}


@custom_call(*_ADVICE)
def _not_offered(op: CustomCallOp, a: FrontEnd, *operands: Array) -> NoReturn:
    target = op.call_target_name
    raise op.error(f"has the target '{target}', which is not supported", code="unsupported", hint=_ADVICE[target])
