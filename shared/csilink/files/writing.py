"""Saving named arrays in the formats that `csilink.files.reading` reads."""

import math
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np
from numpy.lib.format import write_array

from csilink.arrays import Array, split_into_chunks
from csilink.errors import InvalidInputError
from csilink.files.atomic_write import replace_atomically
from csilink.files.lazy_arrays import NpyFile
from csilink.files.mat_streaming import append_complex64_variable
from csilink.files.reading import check_suffix

_MAT_LIMIT_BYTES = 2**31
_COPY_CHUNK_BYTES = 2**26


def check_array_size(path: Path | str, size_bytes: int) -> None:
    """Raise `InvalidInputError` if the format of `path` cannot hold an array of that size."""
    if Path(path).suffix.lower() == ".mat" and size_bytes >= _MAT_LIMIT_BYTES:
        raise InvalidInputError(
            f"an array in a .mat must be under 2 GiB, got {size_bytes:,} bytes; use .h5"
        )


def save_arrays(
    path: Path | str, arrays: Mapping[str, Array | NpyFile], *, compress: bool = False
) -> None:
    """Save `arrays` in the format of the suffix. An `.npy` takes only the first array.

    An array on disk is copied a chunk at a time.
    """
    check_suffix(path)
    suffix = Path(path).suffix.lower()
    with replace_atomically(path) as temporary_path:
        if suffix == ".npy":
            with temporary_path.open("wb") as stream:
                _write_npy(stream, next(iter(arrays.values())))
        elif suffix == ".npz":
            method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with zipfile.ZipFile(temporary_path, "w", method) as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_npy(member, array)
        elif suffix == ".mat":
            check_array_size(
                path,
                max(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values()),
            )
            _write_mat(temporary_path, arrays)
        else:
            _write_hdf5(temporary_path, arrays)


def _write_npy(stream: IO[bytes], array: Array | NpyFile) -> None:
    """Write one array in the `.npy` format, and raise `OSError` if any write fails."""
    if isinstance(array, NpyFile):
        with array.path.open("rb") as source:
            shutil.copyfileobj(source, stream)
    else:
        # Given a real file, NumPy writes through C stdio and ignores a failure of the last flush.
        write_array(SimpleNamespace(write=stream.write), np.asarray(array), allow_pickle=False)


def _write_mat(path: Path, arrays: Mapping[str, Array | NpyFile]) -> None:
    """Write a v5 MAT-file. Complex arrays on disk are streamed."""
    from scipy.io import savemat

    with path.open("wb") as stream:
        savemat(stream, {})  # The file's header. Later calls append variables.
        for name, array in arrays.items():
            if isinstance(array, NpyFile) and array.dtype == np.complex64:
                append_complex64_variable(stream, name, array)
            else:
                savemat(stream, {name: array[()]}, oned_as="column")


def _write_hdf5(path: Path, arrays: Mapping[str, Array | NpyFile]) -> None:
    """Write an HDF5 file. Arrays on disk are copied in chunks along their longest axis."""
    import h5py

    # With HDF5's own file driver, a failed write of a small dataset crashes the process.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            if isinstance(array, NpyFile):
                dataset = file.create_dataset(name, array.shape, array.dtype)
                length = max(array.shape)
                longest_axis = array.shape.index(length)
                for chunk in split_into_chunks(
                    length, max(1, _COPY_CHUNK_BYTES * length // dataset.nbytes)
                ):
                    index = (*[slice(None)] * longest_axis, chunk)
                    dataset[index] = array[index]
            else:
                file[name] = np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array
