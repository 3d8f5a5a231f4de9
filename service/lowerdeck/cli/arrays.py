"""Arguments from .npy and .npz files, and results to them. Nothing is ever unpickled."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import typer
from numpy.typing import NDArray

from lowerdeck.cli.errors import MISUSE, fail
from lowerdeck_api import EncodedArray, Signature, UsageError
from lowerdeck_api.arrays import from_encoded, from_lists, to_bytes
from lowerdeck_api.values import RawArray, Value

_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_SHAPES = re.compile(r"(?:memref|tensor|vector)<(?:[\d?*]+x)*")
_ELEMENT = re.compile(r"complex<\w+>|\w+")


def load_arguments(path: str) -> list[RawArray]:
    """The array of an .npy file, or those of an .npz in the order in which they were saved."""
    name = typer.format_filename(path)
    try:
        with open(path, "rb") as file:
            if not file.peek(8).startswith(_MAGIC):
                fail(MISUSE, f"{name} is not a NumPy file; write it with numpy.save or numpy.savez")
            loaded = np.load(file, allow_pickle=False)
            arrays = {name: loaded} if isinstance(loaded, np.ndarray) else {f"{name}: {k}": loaded[k] for k in loaded}
    except OSError as error:
        fail(MISUSE, f"cannot read {name}: {error.strerror or error}")
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never unpickled" if "allow_pickle" in str(error) else error
        fail(MISUSE, f"cannot read {name}: {cause}")
    return [_argument(array, where) for where, array in arrays.items()]


def _argument(array: object, where: str) -> RawArray:
    if not isinstance(array, np.ndarray):
        fail(MISUSE, f"{where} is not an array")
    try:
        return RawArray.of(*to_bytes(array))
    except UsageError:
        fail(MISUSE, f"{where} has the dtype {array.dtype}, which is no MLIR element type; convert it with astype")


def as_lists(array: EncodedArray) -> Any:
    """As the API writes lists, with a complex number as [re, im]."""
    numbers = from_encoded(array)
    return (np.stack([numbers.real, numbers.imag], -1) if numbers.dtype.kind == "c" else numbers).tolist()


def save(path: Path, results: Sequence[Value], changed: dict[int, Value], signature: Signature) -> None:
    """Results are named as `numpy.savez` names them, `arr_0` and on. A changed argument N follows as `arg_N`."""
    name = typer.format_filename(path)
    arrays = {f"arr_{index}": _array(*pair) for index, pair in enumerate(zip(results, signature.results, strict=True))}
    arrays |= {f"arg_{index}": _array(value, signature.parameters[index].type) for index, value in changed.items()}
    for key, array in arrays.items():
        if array.dtype.hasobject:
            fail(MISUSE, f"cannot write {name}: NumPy has no dtype for the elements of {key}")
    if path.suffix.lower() == ".npy" and len(arrays) != 1:
        fail(MISUSE, f"an .npy file holds one array, but the run gave {len(arrays)}; save to an .npz")
    try:
        with path.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, next(iter(arrays.values())))
            else:
                np.savez(file, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        fail(MISUSE, f"cannot write {name}: {error.strerror}")


def _array(value: Value, type: str) -> NDArray[Any]:
    if isinstance(value, EncodedArray):
        return from_encoded(value)
    found = _ELEMENT.match(_SHAPES.sub("", type))
    element = found[0] if found else type
    try:
        if not element.startswith("complex<"):
            return from_lists(value, element)
        parts = from_lists(value, element.removeprefix("complex<").removesuffix(">"))
    except UsageError:
        return np.array(value, object)
    if parts.dtype.kind != "f":
        return parts
    wide = parts.astype(np.promote_types(parts.dtype, np.float32))
    return wide.view(np.promote_types(wide.dtype, np.complex64))[..., 0]
