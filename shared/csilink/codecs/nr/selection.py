"""Selection of the largest values that is robust to rounding, and the indexing of subsets."""

import math

import numpy as np

from csilink.arrays import Complex, Ints, Mask, Real

_ARGMAX_TOLERANCE = 1e-5
_TIE_BREAK_STEP = 1e-6
"""The handicap of each later index, relative to the largest value."""


def compute_power(values: Complex) -> Real:
    """Return the squared magnitude of each value."""
    power: Real = values.real**2 + values.imag**2
    return power


def find_argmax(values: Real) -> Ints:
    """Return the first index on the last axis whose value is the maximum, to within rounding."""
    threshold = values.max(axis=-1, keepdims=True) * (1 - _ARGMAX_TOLERANCE)
    index: Ints = (values >= threshold).argmax(axis=-1)
    return index


def mask_largest(values: Real, count: int) -> Mask:
    """Return a mask of the `count` largest values on the last axis. The first wins a near tie."""
    rows = values.reshape(-1, values.shape[-1])
    step = _TIE_BREAK_STEP * rows.max(axis=1, keepdims=True)
    order = np.argsort(step * np.arange(rows.shape[1], dtype=np.float32) - rows, axis=1)
    mask = np.zeros(rows.shape, bool)
    mask[np.arange(len(rows))[:, None], order[:, :count]] = True
    return mask.reshape(values.shape)


def find_largest_indices(values: Real, count: int) -> Ints:
    """Return the indices that `mask_largest` selects, in ascending order."""
    return mask_largest(values, count).nonzero()[-1].reshape(*values.shape[:-1], count)


def compute_field_size(value_count: int) -> int:
    """Return the number of values of a field of ⌈log2 `value_count`⌉ bits."""
    return 1 << (value_count - 1).bit_length()


class SubsetIndexer:
    """The standard's combinatorial index of `subset_size` ascending values below `value_count`.

    Attributes:
        field_size: The number of values of the field that holds the index.
    """

    def __init__(self, value_count: int, subset_size: int) -> None:
        binomials = [
            [math.comb(n, subset_size - i) for n in range(value_count)] for i in range(subset_size)
        ]
        self._binomials = np.array(binomials, np.int64).reshape(subset_size, value_count)
        self._max_value = value_count - 1
        self._subset_count = math.comb(value_count, subset_size)
        self.field_size = compute_field_size(self._subset_count)

    def encode_subset(self, values: Ints) -> Ints:
        """Return the index of each subset `values[..., subset_size]`."""
        terms = self._binomials[np.arange(len(self._binomials)), self._max_value - values]
        index: Ints = terms.sum(axis=-1)
        return index

    def decode_subset(self, index: Ints) -> Ints:
        """Return the subsets `[..., subset_size]` for any values of the field."""
        remainder = index % self._subset_count
        reversed_values = np.empty((*index.shape, len(self._binomials)), np.int64)
        for i, binomials in enumerate(self._binomials):
            n = binomials[1:].searchsorted(remainder, "right")
            reversed_values[..., i] = n
            remainder = remainder - binomials[n]
        return self._max_value - reversed_values
