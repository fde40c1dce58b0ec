"""Array type aliases and small array helpers. Docstrings elsewhere name the axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Complex = NDArray[np.complexfloating[Any, Any]]
type Real = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bytes = NDArray[np.uint8]
type Mask = NDArray[np.bool_]
type Array = NDArray[Any]


def compute_phasor(phase_cycles: Array) -> Complex:
    """Return exp(j 2π `phase_cycles`) as complex64."""
    radians = (2 * np.pi * (phase_cycles - np.rint(phase_cycles))).astype(np.float32)
    result = np.empty(radians.shape, np.complex64)
    result.real = np.cos(radians)
    result.imag = np.sin(radians)
    return result


def compute_nanmean(values: Real) -> float:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    present = values[~np.isnan(values)]
    return float(present.mean(dtype=np.float64)) if len(present) else np.nan


def split_into_chunks(count: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` items that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def unit(vectors: Complex) -> Complex:
    """Normalise `vectors` to unit norm along the last axis."""
    scaled: Complex = vectors * (np.vecdot(vectors, vectors).real ** -0.5)[..., None]
    return scaled


def normalise_gain(h: Complex) -> Complex:
    """Scale each sample of `h` to a mean power of 1 per entry, as complex64. Zeros stay zeros."""
    flat = h.reshape(len(h), -1).astype(np.complex128)
    power = np.vecdot(flat, flat).real[:, None] / flat.shape[1]
    scaled: Complex = flat * np.where(power > 0, power, 1) ** -0.5
    return scaled.astype(np.complex64).reshape(h.shape)
