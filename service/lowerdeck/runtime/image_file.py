"""An image: a compiled program in a sealed file in memory, which every run of it maps.

The file starts with the offset and the size of each section. Sections start on a page, so that each can have its own
protection. Once it is sealed, no process can change it.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum

from lowerdeck.runtime.huge_pages import gather_into_huge_pages
from lowerdeck.runtime.protocol import Blob


class Section(IntEnum):
    MANIFEST = 0  # for workers: JSON that describes the entries
    QUOTES = 1  # for workers: JSON with what a fault's diagnostic needs of the text
    LINE_TABLE = 2
    RECIPE = 3  # for children: JSON that says how to link the object
    OBJECT = 4
    CHECKER = 5  # the object of the checker's library, if the program is checked
    CONSTANTS = 6
    VARIABLES = 7
    NAME = 8  # random, so that workers can remember an image without holding it
    KERNELS = 9  # the cubins of a program for the cuda device, one after another


HEADER = struct.Struct(f"={2 * len(Section)}Q")


def extent(header: bytes, section: Section) -> tuple[int, int]:
    """A section's offset and size."""
    offset, size = HEADER.unpack(header)[2 * section : 2 * section + 2]
    return offset, size


def write(sections: Mapping[Section, list[tuple[int, Blob]]]) -> int:
    """Each section is a list of pieces with their offsets in it, which this empties. Returns the file's descriptor."""
    descriptor = os.memfd_create("image", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
    try:
        with open(descriptor, "wb", closefd=False) as file:
            extents, start = [], mmap.PAGESIZE
            for section in Section:
                size, pieces = 0, sections.get(section)
                while pieces:
                    offset, piece = pieces.pop()
                    file.seek(start + offset)
                    size = max(size, offset + file.write(piece))
                extents += [start, size]
                start += size + -size % mmap.PAGESIZE
            file.truncate(start)
            file.seek(0)
            file.write(HEADER.pack(*extents))
        seals = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
        gather_into_huge_pages(descriptor, start)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def read(descriptor: int, section: Section) -> bytes:
    offset, size = extent(os.pread(descriptor, HEADER.size, 0), section)
    return os.pread(descriptor, size, offset)


def place_globals(rows: Sequence[tuple[str, bool, int]], sizes: Sequence[int]) -> tuple[list[int], dict[bool, int]]:
    """Each global's offset among the constants or the variables, and the size of those two by `is_constant`.

    A row is a name, whether it is constant, and an alignment of at most a page.
    """
    offsets, ends = [], {is_constant: 0 for _, is_constant, _ in rows}
    for (_, is_constant, alignment), size in zip(rows, sizes, strict=True):
        offsets.append(ends[is_constant] + -ends[is_constant] % alignment)
        ends[is_constant] = offsets[-1] + size
    return offsets, ends
