"""Reduction of a group of subcarriers to one channel matrix.

The matrix is Q F. The rows of F are the leading factors of the group's mean HᴴH, because the mean
of H itself would cancel paths with long delays. Q is the unitary matrix that brings F closest to
the middle subcarrier's H: the polar factor of H Fᴴ. It gives the result the phases that BCE and
the path search need. Subcarriers of zeros, such as DC or those that were not sounded, do not count.
"""

import numpy as np

from csilink.arrays import Complex, Real
from csilink.channel.eigen import compute_leading_eigenvectors
from csilink.jit import compiled

_MIN_POWER_FRACTION = 1e-6
"""A layer with less of its group's power than this is mostly float32 rounding error."""
_MIN_SAFE_POWER = 1e-22
_MAX_SAFE_POWER = 1e30
"""Outside these powers, a float32 Gram matrix would underflow or overflow."""
_MAX_JACOBI_SWEEPS = 12
_ORTHOGONALITY_TOLERANCE = 1e-13
_DIAGONAL_LOADING = 1e-9


def reduce_groups(h: Complex) -> Complex:
    """Reduce `[group, subcarrier, ue_antenna, bs_antenna]` to `[group, ue_antenna, bs_antenna]`.

    `h` is contiguous and complex64. A group that is not finite becomes NaN.
    """
    groups, _, antennas, ports = h.shape
    rows = h.reshape(groups, -1, ports)
    is_wide = rows.shape[1] < ports  # Then the rows' Gram matrix is the smaller one.
    x = np.conjugate(rows.swapaxes(1, 2), order="C") if is_wide else rows
    parts = x.view(np.float32)
    with np.errstate(all="ignore"):
        gram = parts.swapaxes(1, 2) @ parts
        power = np.einsum("gii->g", gram, dtype=np.float64)
        needs_scaling = ~((power > _MIN_SAFE_POWER) & (power < _MAX_SAFE_POWER))
        if needs_scaling.any():
            scaled = parts[needs_scaling].astype(np.float64)
            power[needs_scaling] = np.einsum("gij,gij->g", scaled, scaled)
            scaled *= power[needs_scaling, None, None] ** -0.5
            scaled = np.nan_to_num(scaled, posinf=0, neginf=0)
            gram[needs_scaling] = scaled.swapaxes(1, 2) @ scaled
        fractions, vectors = compute_leading_eigenvectors(gram, min(antennas, x.shape[2]))
        if is_wide:
            factors: Complex = vectors.conj() @ rows
            gains = np.where(fractions > _MIN_POWER_FRACTION, 1.0, 0.0)
        else:
            factors = vectors.conj()
            singular_values = np.sqrt(fractions.clip(0) * power[:, None])
            gains = np.where(fractions > _MIN_POWER_FRACTION, singular_values, 0.0)
        reduced = _rotate_factors(h, factors, gains)
    reduced[~np.isfinite(power)] = np.nan
    return reduced


@compiled
def _rotate_factors(h: Complex, factors: Complex, gains: Real) -> Complex:
    """Rotate each group's factors towards its middle sounded subcarrier.

    Args:
        h: `[group, subcarrier, ue_antenna, bs_antenna]`.
        factors: `[group, layer, bs_antenna]`. Times `gains`, it is a root of the sum of HᴴH.
        gains: `[group, layer]`.
    """
    groups, size, antennas, ports = h.shape
    layers = factors.shape[1]
    reduced = np.zeros((groups, antennas, ports), np.complex64)
    # A row holds a column of M = H Fᴴ, and then that column's weight on each factor.
    columns = np.empty((layers, antennas + layers), np.complex128)
    for g in range(groups):
        sounded_count = 0
        middle = -size
        for s in range(size):
            if h[g, s, 0, 0] != 0 or h[g, s].any():
                sounded_count += 1
                middle = s if abs(s - size // 2) < abs(middle - size // 2) else middle
        if not sounded_count:
            continue
        columns[:] = 0
        for k in range(layers):
            for a in range(antennas):
                total = 0j
                for t in range(ports):
                    total += np.complex128(h[g, middle, a, t]) * factors[g, k, t].conjugate()
                columns[k, a] = total * gains[g, k]
            columns[k, antennas + k] = gains[g, k] / np.sqrt(sounded_count)
        _orthonormalise_rows(columns, antennas)
        for a in range(antennas):
            for k in range(layers):
                weight = 0j
                for j in range(layers):
                    weight += columns[j, a] * columns[j, antennas + k].conjugate()
                for t in range(ports):
                    reduced[g, a, t] += weight * factors[g, k, t]
    return reduced


@compiled
def _orthonormalise_rows(columns: Complex, length: int) -> None:
    """Rotate pairs of rows in place until their first `length` entries are orthonormal.

    This is the one-sided Jacobi SVD. The remaining entries accumulate the rotations.
    """
    count = len(columns)
    max_entry = 0.0
    for k in range(count):
        for a in range(length):
            max_entry = max(max_entry, abs(columns[k, a].real), abs(columns[k, a].imag))
    for k in range(count):  # So that a layer which the middle subcarrier lacks is kept too.
        if columns[k, length + k] != 0:
            columns[k, k] += _DIAGONAL_LOADING * (max_entry if max_entry else 1.0)
    for _ in range(_MAX_JACOBI_SWEEPS):
        has_converged = True
        for j in range(count):
            for k in range(j):
                power_j = 0.0
                power_k = 0.0
                overlap = 0j
                for a in range(length):
                    power_j += columns[j, a].real ** 2 + columns[j, a].imag ** 2
                    power_k += columns[k, a].real ** 2 + columns[k, a].imag ** 2
                    overlap += columns[j, a].conjugate() * columns[k, a]
                overlap_power = overlap.real**2 + overlap.imag**2
                half_difference = (power_k - power_j) / 2
                if overlap_power <= _ORTHOGONALITY_TOLERANCE * power_j * power_k:
                    continue
                has_converged = False
                slope = 1 / (
                    half_difference
                    + np.copysign(np.sqrt(half_difference**2 + overlap_power), half_difference)
                )
                cosine = 1 / np.sqrt(1 + overlap_power * slope**2)
                sine = overlap * (cosine * slope)
                for a in range(length + count):
                    x, y = columns[j, a], columns[k, a]
                    columns[j, a] = cosine * x - sine.conjugate() * y
                    columns[k, a] = sine * x + cosine * y
        if has_converged:
            break
    for k in range(count):
        power = 0.0
        for a in range(length):
            power += columns[k, a].real ** 2 + columns[k, a].imag ** 2
        for a in range(length):
            columns[k, a] *= 1 / np.sqrt(power) if power else 0.0
