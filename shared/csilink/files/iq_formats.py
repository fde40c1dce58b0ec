"""Storage formats of IQ samples that NumPy has no complex dtype for."""

from typing import Any

import numpy as np

from csilink.arrays import Array, Complex

PART_NAMES = (("real", "imag"), ("real", "imaginary"), ("re", "im"), ("r", "i"), ("i", "q"))
"""The usual names of a complex number's real and imaginary part, in lower case."""
RAW_BFLOAT16 = np.dtype("V2")
"""What a bfloat16 array becomes in an `.npy`, an `.npz` or an `.h5` that h5py wrote."""


def find_part_fields(dtype: np.dtype[Any]) -> tuple[str, str] | None:
    """Return the real and the imaginary field of a structured dtype that has just those."""
    fields = {name.lower(): name for name in dtype.names or ()}
    for real, imaginary in PART_NAMES:
        if fields.keys() == {real, imaginary}:
            return fields[real], fields[imaginary]
    return None


def get_decoded_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that `decode_values` gives for `dtype`."""
    if dtype == RAW_BFLOAT16:
        return np.dtype(np.float32)
    fields = find_part_fields(dtype)
    if fields and all(dtype[name].kind in "fi" for name in fields):
        return np.result_type(*(dtype[name] for name in fields), np.complex64)
    return dtype


def decode_values(values: Array) -> Array:
    """Convert raw bfloat16 to float32, and signed part fields to complex. Return others as is."""
    if values.dtype == RAW_BFLOAT16:
        # A bfloat16 is the upper half of a float32.
        return (values.view("<u2").astype(np.uint32) << 16).view(np.float32)
    fields = find_part_fields(values.dtype)
    if fields and get_decoded_dtype(values.dtype).kind == "c":
        return join_parts(values[fields[0]], values[fields[1]])
    return values


def join_parts(real: Array, imaginary: Array) -> Complex:
    """Return `real + 1j * imaginary` in the narrowest complex dtype that holds both."""
    values: Complex = np.empty_like(real, np.result_type(real, imaginary, np.complex64))
    values.real = real
    values.imag = imaginary
    return values
