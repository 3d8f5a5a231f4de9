"""Bytes for a blob, from memory, a string or a file. They are read piece by piece, and never copied whole."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lowerdeck_api.errors import UsageError

_PIECE_BYTES = 2**18
_MODEL_BYTES = 2**26
_SENT: set[Path] = set()


@dataclass(eq=False)
class Payload:
    """`id` and `size` are set by `measure`, or else by `skip_hashing` and the server's answer."""

    source: str | memoryview | Path
    id: str = ""
    size: int = 0

    @property
    def least_size(self) -> int:
        """Known at once. Text that is not ASCII is longer."""
        return file_size(self.source) if isinstance(self.source, Path) else len(self.source)

    def skip_hashing(self) -> bool:
        """Says whether it may go unhashed: it is a model's file, which this process has not sent before."""
        if not isinstance(self.source, Path) or (size := self.least_size) < _MODEL_BYTES or self.source in _SENT:
            return False
        _SENT.add(self.source)
        self.size = size
        return True

    def measure(self) -> None:
        digest, size = hashlib.sha256(), 0
        for piece in [self.source] if isinstance(self.source, memoryview) else self._pieces():
            digest.update(piece)
            size += len(piece)
        self.id, self.size = digest.hexdigest(), size

    def chunks(self) -> Iterator[bytes]:
        sent = 0
        for piece in self._pieces():
            sent += len(piece)
            if sent > self.size:
                break
            yield piece
        if sent != self.size:
            raise changed_while_sent()

    def _pieces(self) -> Iterator[bytes]:
        source = self.source
        try:
            if isinstance(source, Path):
                with source.open("rb", buffering=0) as file:
                    yield from iter(lambda: file.read(_PIECE_BYTES), b"")
                return
            for start in range(0, len(source), _PIECE_BYTES):
                piece = source[start : start + _PIECE_BYTES]
                yield piece.encode() if isinstance(piece, str) else bytes(piece)
        except OSError as error:
            raise _unreadable(error) from None
        except UnicodeError as error:
            raise UsageError(f"the text cannot be written as UTF-8: {error}") from None


def changed_while_sent() -> UsageError:
    return UsageError("a file or an array changed while it was being sent")


def file_size(path: Path) -> int:
    """0 for a pipe."""
    try:
        return path.stat().st_size
    except OSError as error:
        raise _unreadable(error) from None


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode()
    except OSError as error:
        raise _unreadable(error) from None
    except UnicodeDecodeError as error:
        refuse_bytecode(data)
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: byte 0x{data[error.start]:02x} is not UTF-8; save it as UTF-8") from None


def refuse_bytecode(data: bytes | bytearray) -> None:
    if data[:4] == b"ML\xefR":
        raise UsageError("this is MLIR bytecode, and only text is read; mlir-opt prints it as text") from None


def name_of(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _unreadable(error: OSError) -> UsageError:
    return UsageError(f"cannot read {error.filename}: {error.strerror}")
