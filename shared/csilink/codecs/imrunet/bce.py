"""Bi-directional correlation enhancement, BCE (eq. 12-14).

Eigenvectors are `[sample, subband, bs_antenna]`.
"""

import numpy as np

from csilink.arrays import Complex, compute_phasor
from csilink.channel.layers import singular_vectors


def enhance_correlation(h: Complex) -> Complex:
    """Return each subband's leading eigenvector of HᴴH (eq. 1), in phase with a reference (eq. 14).

    The reference is the first UE antenna's channel, conjugated so that it lies in the span of the
    eigenvectors. Its projection on the leading eigenspace is what `singular_vectors` returns.

    Args:
        h: `[sample, subband, ue_antenna, bs_antenna]`, at any scale.

    Returns:
        Unit vectors, or zeros in a subband where `h` is zero.
    """
    return singular_vectors(h, 1)[0][..., 0]


def apply_conventional_phase(w: Complex) -> Complex:
    """Undo BCE: make each eigenvector's first entry real, as LAPACK's solver leaves it."""
    return w * compute_phasor(np.angle(w[..., :1]) / (-2 * np.pi))


def remove_mean_delay(w: Complex) -> Complex:
    """Remove the eigenvectors' mean phase step from one subband to the next."""
    step_cycles = np.angle(np.vecdot(w[:, :-1], w[:, 1:]).sum(axis=1)) / (2 * np.pi)
    return w * compute_phasor(-step_cycles[:, None] * np.arange(w.shape[1]))[..., None]
