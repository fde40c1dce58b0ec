"""Arrays that stay on disk, and are read by slices."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.lib.format import open_memmap

from csilink.arrays import Array, split_into_chunks
from csilink.errors import InvalidInputError
from csilink.files.iq_formats import decode_values, get_decoded_dtype, join_parts

_MAPPED_BYTES = 2**26
_ADVICE_BY_SUFFIX = {
    ".mat": " Save it with -v7 or -v7.3.",
    ".npz": " Save a dict as JSON text, and names as an array of str.",
}


class LazyArray(Protocol):
    """An array that may be on disk. An index has a slice for each of its first axes."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values that indexing returns."""

    def __getitem__(self, index: tuple[slice, ...], /) -> Array: ...


def _pad_index(index: tuple[slice, ...], axis_count: int) -> tuple[slice, ...]:
    """Extend `index` with full slices to `axis_count` axes."""
    return (*index, *[slice(None)] * (axis_count - len(index)))


@contextmanager
def translate_read_errors(path: Path, name: str = "") -> Iterator[None]:
    """Convert any library's error for a damaged file to an `InvalidInputError` that names it."""
    try:
        yield
    except InvalidInputError, MemoryError:
        raise
    except Exception as error:
        subject = f"{name} in {path}" if name else path
        advice = _ADVICE_BY_SUFFIX.get(path.suffix.lower(), "")
        raise InvalidInputError(
            f"cannot read {subject} as a {path.suffix} file of plain arrays: {error}. Pickled "
            f"data is never opened.{advice}"
        ) from error


class NpyFile:
    """An `.npy` file, read and written by slices.

    It maps at most `_MAPPED_BYTES` at a time, as mapped pages count as the process's memory.
    """

    def __init__(self, path: Path | str) -> None:
        mapped = open_memmap(path, "r")
        self.shape: tuple[int, ...] = mapped.shape
        self.dtype: np.dtype[Any] = mapped.dtype
        self.path = Path(path)
        self._axis_step = 1 if mapped.flags.c_contiguous else -1

    def _iter_views(self, index: tuple[slice, ...], array: Array, mode: str) -> Iterator[Any]:
        """Yield pairs of matching views: of the file at `index`, and of `array`."""
        shape = self.shape[:: self._axis_step]
        order = range(len(self.shape))[:: self._axis_step]
        lengths = [
            max(1, _MAPPED_BYTES // (self.dtype.itemsize * math.prod(shape[axis + 1 :])))
            for axis in range(len(shape))
        ]
        array = array.transpose(order)
        for chunk in product(*map(split_into_chunks, array.shape, lengths, strict=False)):
            yield open_memmap(self.path, mode)[index].transpose(order)[chunk], array[chunk]

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        if not index:
            values: Array = np.load(self.path)
            return values
        shape = np.broadcast_to(0, self.shape)[index].shape
        result = np.empty(shape, self.dtype, "C" if self._axis_step > 0 else "F")
        for stored, chunk in self._iter_views(index, result, "r"):
            chunk[...] = stored
        return result

    def __setitem__(self, index: tuple[slice, ...], values: Array) -> None:
        for stored, chunk in self._iter_views(index, values, "r+"):
            stored[...] = chunk


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file for reading, with the locking mode of any handle that is already open."""
    import h5py

    try:
        return h5py.File(path)
    except OSError:  # It is open without a lock, a writer holds the lock, or locks are unsupported.
        return h5py.File(path, locking=False)


class Hdf5Array:
    """An HDF5 dataset, with the axes of a MATLAB v7.3 variable back in MATLAB's order."""

    def __init__(self, dataset: Any, path: Path) -> None:
        self._dataset = dataset
        self._path = path
        self._matlab_class = dataset.attrs.get("MATLAB_class")
        self._axis_step = -1 if self._matlab_class else 1
        self.shape: tuple[int, ...] = dataset.shape[:: self._axis_step]
        self.dtype: np.dtype[Any] = dataset.dtype
        if self.dtype.names:
            self.dtype = get_decoded_dtype(self.dtype)

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        if not self._dataset.id.valid:
            raise InvalidInputError(f"cannot read {self._path}: it has been closed")
        with translate_read_errors(self._path):
            index = _pad_index(index, len(self.shape))
            values: Array = np.asarray(self._dataset[index[:: self._axis_step]])
            if self._matlab_class in ("char", b"char"):
                return np.array(
                    [row.astype("<u2").tobytes().decode("utf-16-le") for row in values.T]
                )
        if values.dtype.names:
            values = decode_values(values)
        return values.T if self._matlab_class else values


class SplitComplexArray:
    """A complex array whose real and imaginary parts are two stored arrays of one shape."""

    def __init__(self, real: LazyArray, imaginary: LazyArray) -> None:
        self._real = real
        self._imaginary = imaginary
        self.shape = real.shape
        self.dtype = np.result_type(real.dtype, imaginary.dtype, np.complex64)

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return join_parts(self._real[index], self._imaginary[index])
