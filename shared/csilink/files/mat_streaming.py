"""Appending an array on disk to a Level 5 MAT-file, which SciPy can do only from memory.

A variable is one `miMATRIX` element. It holds five elements, each with an 8-byte tag of its type
and size and padded to 8 bytes: flags, dimensions, name, real parts and imaginary parts. The parts
are in column-major order, and in native byte order, as SciPy writes the header.
"""

import math
import struct
from collections.abc import Iterator
from itertools import product
from typing import IO

import numpy as np

from csilink.arrays import split_into_chunks
from csilink.files.lazy_arrays import NpyFile

_MI_INT8 = 1
_MI_INT32 = 5
_MI_UINT32 = 6
_MI_SINGLE = 7
_MI_MATRIX = 14
_MX_SINGLE_CLASS = 7
_COMPLEX_FLAG = 0x800
_ALIGNMENT_BYTES = 8
_VALUES_PER_CHUNK = 2**22


def append_complex64_variable(stream: IO[bytes], name: str, array: NpyFile) -> None:
    """Write `array`, of two or more axes, at the end of a seekable MAT-file."""
    header = (
        _pack_element(_MI_UINT32, struct.pack("=II", _MX_SINGLE_CLASS | _COMPLEX_FLAG, 0))
        + _pack_element(_MI_INT32, np.array(array.shape, np.int32).tobytes())
        + _pack_element(_MI_INT8, name.encode("ascii"))
    )
    part_bytes = math.prod(array.shape) * np.dtype(np.float32).itemsize
    part_tag = _pack_tag(_MI_SINGLE, part_bytes)
    padding = bytes(-part_bytes % _ALIGNMENT_BYTES)
    element_bytes = len(part_tag) + part_bytes + len(padding)
    stream.write(_pack_tag(_MI_MATRIX, len(header) + 2 * element_bytes) + header + part_tag)

    # Each chunk is read once, and written to both parts, which are `element_bytes` apart.
    for index in _iter_column_major_chunks(array.shape):
        values = array[index]
        start = stream.tell()
        stream.seek(start + element_bytes)
        stream.write(values.imag.tobytes("F"))
        stream.seek(start)
        stream.write(values.real.tobytes("F"))
    stream.write(padding + part_tag)
    stream.seek(stream.tell() + part_bytes)
    stream.write(padding)


def _iter_column_major_chunks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Yield the indices of chunks that are consecutive in column-major order and cover `shape`."""
    slices_by_axis = [
        split_into_chunks(size, max(1, _VALUES_PER_CHUNK // math.prod(shape[:axis])))
        for axis, size in enumerate(shape)
    ]
    for index in product(*reversed(slices_by_axis)):
        yield index[::-1]


def _pack_tag(data_type: int, size_bytes: int) -> bytes:
    return struct.pack("=II", data_type, size_bytes)


def _pack_element(data_type: int, data: bytes) -> bytes:
    return _pack_tag(data_type, len(data)) + data + bytes(-len(data) % _ALIGNMENT_BYTES)
