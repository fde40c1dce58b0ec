"""Conversion of a caller's array, from any library, to NumPy."""

from typing import Any

import numpy as np

from csilink.arrays import Array
from csilink.errors import InvalidInputError

_NUMPY_PART_BYTES = 4
"""The narrowest float that NumPy has both a real and a complex dtype for."""


def to_numpy(values: object, name: str) -> Array:
    """Return `values` as a NumPy array, without a copy where that is possible.

    A torch tensor may require a gradient, be a lazy conjugate, be sparse or be on any device, also
    inside a list. bfloat16 and the like become float32.

    Args:
        name: The parameter, for the message of `InvalidInputError`.
    """
    if type(values) is np.ndarray and values.dtype.kind != "V":
        return values
    if isinstance(values, np.ndarray) and np.ma.is_masked(values):
        raise InvalidInputError(
            f"{name} must have no masked entries: replace them, for example by filled(np.nan) to "
            "flag their samples"
        )
    try:
        array = np.asarray(_unwrap_tensors(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(
            f"{name} must be an array, got an unreadable {type(values).__name__}: {error}"
        ) from error
    # The dtypes of ml_dtypes, as JAX and TensorFlow return them.
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)
    return array


def _unwrap_tensors(values: Any) -> Any:
    """Replace torch tensors by arrays. Duck typing avoids importing torch."""
    if isinstance(values, list | tuple):
        return [_unwrap_tensors(item) for item in values]
    if not hasattr(values, "resolve_conj"):
        return values
    tensor = values.detach().to_dense()
    if tensor.is_complex() and tensor.element_size() < 2 * _NUMPY_PART_BYTES:
        tensor = tensor.cfloat()
    elif tensor.is_floating_point() and tensor.element_size() < _NUMPY_PART_BYTES:
        tensor = tensor.float()
    return tensor.numpy(force=True)
