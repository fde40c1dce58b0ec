"""Arrays that are built on disk, a chunk at a time, because they may not fit in memory."""

import math
from pathlib import Path

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import DTypeLike

from csilink.arrays import split_into_chunks
from csilink.files.lazy_arrays import NpyFile

_WRITE_BYTES = 2**22


def create_scratch_array(path: Path | str, shape: tuple[int, ...], dtype: DTypeLike) -> NpyFile:
    """Create an `.npy` file of zeros, and return it for reading and writing by slices.

    The zeros are written out. In a sparse file, a full disk would raise SIGBUS at a later
    memory-mapped write, and not `OSError` here.
    """
    path = Path(path)
    dtype = np.dtype(dtype)
    header = {"descr": dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with path.open("wb") as stream:
        write_array_header_1_0(stream, header)
        for chunk in split_into_chunks(math.prod(shape) * dtype.itemsize, _WRITE_BYTES):
            stream.write(bytes(chunk.stop - chunk.start))
    return NpyFile(path)
