import ctypes
import os
import random

from lowerdeck.runtime import image_file
from lowerdeck.runtime.huge_pages import HUGE_PAGE_BYTES, map_aligned


def test_a_large_image_is_mapped_on_a_huge_page_with_its_bytes():
    weights = random.Random(0).randbytes(2 * HUGE_PAGE_BYTES + 12345)
    descriptor = image_file.write({image_file.Section.CONSTANTS: [(0, weights)]})
    size = os.fstat(descriptor).st_size
    start = map_aligned(descriptor, size)
    os.close(descriptor)
    offset, length = image_file.extent(ctypes.string_at(start, image_file.HEADER.size), image_file.Section.CONSTANTS)
    assert (start % HUGE_PAGE_BYTES, ctypes.string_at(start + offset, length)) == (0, weights)
    ctypes.CDLL(None).munmap(ctypes.c_void_p(start), ctypes.c_size_t(size))
