"""Alignment of the arbitrary common phase that each subband of a channel may have."""

import numpy as np

from csilink.arrays import Complex, compute_phasor

_HALF_WEIGHT_DISTANCE = 2
"""The distance in subbands at which the weight of two subbands' correlation falls to a half."""
_MIN_POWER = 1e-30


def align_subband_phases(h: Complex) -> Complex:
    """Rotate each subband of `[sample, subband, ...]` to correlate best with its neighbours.

    The phases are those of the leading eigenvector of the weighted subband correlation matrix.
    Paths keep their delays against each other, and the strongest come to lie near zero delay.
    Up to one phase a sample, the result does not depend on the phases that the subbands had.
    `h` has gains near 1. What is zero or not finite stays so.
    """
    rows = h.reshape(*h.shape[:2], -1)
    gram = (rows @ rows.conj().swapaxes(1, 2)).astype(np.complex128)
    gram[~np.isfinite(gram)] = 0
    norms = np.sqrt(np.einsum("nss->ns", gram).real.clip(_MIN_POWER))
    index = np.arange(h.shape[1])
    distances = (index[:, None] - index) / _HALF_WEIGHT_DISTANCE
    gram /= norms[:, None] * norms[..., None] * (1 + distances**2)
    phase_cycles = np.angle(np.linalg.eigh(gram)[1][..., -1]) / (-2 * np.pi)
    return (rows * compute_phasor(phase_cycles)[..., None]).reshape(h.shape)
