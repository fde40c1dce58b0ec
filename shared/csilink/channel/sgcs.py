"""Squared generalised cosine similarity (SGCS), the accuracy metric of TR 38.843."""

import numpy as np

from csilink.arrays import Complex, Real
from csilink.errors import InvalidInputError
from csilink.jit import kernel


def compute_sgcs(ideal: Complex, precoder: Complex) -> Real:
    """Return the SGCS of two precoders, each `[sample, subband, bs_antenna, layer]`.

    Returns:
        The mean over subbands, `[sample, layer]`; NaN where a column is zero.
    """
    if ideal.shape != precoder.shape or ideal.ndim != 4:
        raise InvalidInputError(
            "ideal and precoder must have one shape, [sample, subband, bs_antenna, layer], "
            f"got {list(ideal.shape)} and {list(precoder.shape)}"
        )
    return _compute_sgcs(*(np.ascontiguousarray(w, np.complex64) for w in (ideal, precoder)))


@kernel
def _compute_sgcs(ideal: Complex, precoder: Complex) -> Real:
    """Run `compute_sgcs` on contiguous complex64 precoders."""
    samples, subbands, ports, layers = ideal.shape
    result = np.empty((samples, layers), np.float32)
    for n in range(samples):
        for layer in range(layers):
            total = 0.0
            for s in range(subbands):
                inner_product = 0j
                ideal_power = 0.0
                precoder_power = 0.0
                for t in range(ports):
                    a = np.complex128(ideal[n, s, t, layer])
                    b = np.complex128(precoder[n, s, t, layer])
                    inner_product += a.conjugate() * b
                    ideal_power += a.real**2 + a.imag**2
                    precoder_power += b.real**2 + b.imag**2
                total += (inner_product.real**2 + inner_product.imag**2) / (
                    ideal_power * precoder_power
                )
            result[n, layer] = total / subbands
    return result
