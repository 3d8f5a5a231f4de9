"""The binary form of a run and of its response: the JSON, and then the bytes of its large arrays.

    JSON, MARK, [[place, size], ...], NUL, and the bytes of each at the next multiple of 64

A place is an index into the arguments of a request, or into the results and then the arguments of a response. In the
JSON, such an array has an empty `base64`.
"""

from collections.abc import Mapping
from functools import cache

from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import to_json

MEDIA_TYPE = "application/vnd.lowerdeck.run"
MARK = b"\0arrays"  # JSON holds no NUL
_ALIGNMENT = 64
_MOST_TABLE_BYTES = 2**20


def trailer(json_size: int, arrays: Mapping[int, memoryview]) -> list[bytes | memoryview]:
    """The pieces that follow the JSON."""
    pieces: list[bytes | memoryview] = [MARK + to_json([(place, len(data)) for place, data in arrays.items()]) + b"\0"]
    end = json_size + len(pieces[0])
    for data in arrays.values():
        pieces += [bytes(-end % _ALIGNMENT), data]
        end += -end % _ALIGNMENT + len(data)
    return pieces


def json_size(body: bytes | bytearray) -> int | None:
    """None if the body is not in the binary form."""
    end = body.find(b"\0")
    return end if end >= 0 and body.startswith(MARK, end) else None


def extents(body: bytes | bytearray, json_size: int) -> dict[int, slice]:
    """Where each array lies, by its place. Raises ValueError if the body is malformed."""
    start = json_size + len(MARK)
    end = body.find(b"\0", start, start + _MOST_TABLE_BYTES) + 1
    try:
        table = _table().validate_json(body[start : max(end - 1, start)], strict=True)
    except ValidationError:
        raise ValueError("its table of arrays is not a list of [place, size] that ends in a NUL") from None
    found = {}
    for place, size in table:
        start = end + -end % _ALIGNMENT
        found[place], end = slice(start, start + size), start + size
    if end != len(body):
        raise ValueError(f"it has {len(body)} bytes, but its table of arrays makes that {end}")
    if len(found) < len(table):
        raise ValueError("its table of arrays names a place twice")
    return found


@cache
def _table() -> TypeAdapter[list[tuple[int, int]]]:
    return TypeAdapter(list[tuple[NonNegativeInt, NonNegativeInt]])
