"""Regularised zero-forcing across the layers that a BS transmits at the same time.

With the reported precoding vectors as the columns of W, the beams are the columns of
W (WᴴW + λI)⁻¹, scaled to unit norm. Each beam is then nearly orthogonal to every other layer's
precoding vector.
"""

import numpy as np

from csilink.arrays import Complex

REGULARISATION = 1e-4
"""λ, which keeps the Gram matrix invertible where two users report the same precoder."""
_MIN_NORM = 1e-30


def compute_regularised_gram(vectors: Complex) -> Complex:
    """Return WᴴW + λI, `[..., layer, layer]`, for `vectors` `[..., bs_antenna, layer]`."""
    identity = np.eye(vectors.shape[-1])
    gram: Complex = vectors.conj().swapaxes(-1, -2) @ vectors + REGULARISATION * identity
    return gram


def compute_zero_forcing_beams(vectors: Complex) -> Complex:
    """Return unit-norm beams for unit-norm precoding `vectors`, both `[..., bs_antenna, layer]`.

    A vector of zeros gets a beam of zeros. The result is in double precision.
    """
    vectors = vectors.astype(np.complex128, copy=False)
    beams: Complex = vectors @ np.linalg.inv(compute_regularised_gram(vectors))
    beams /= np.linalg.norm(beams, axis=-2, keepdims=True).clip(_MIN_NORM)
    return beams
