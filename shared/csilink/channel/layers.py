"""A channel's singular vectors, which are the ideal precoder, and layer orthonormalisation."""

from typing import Literal

import numpy as np

from csilink.arrays import Complex, Ints, Mask
from csilink.channel.cell import MAX_RANK
from csilink.errors import InvalidInputError
from csilink.jit import kernel

type Rank = int | Literal["auto"]

_SQUARINGS = 17
"""Eigenvalues within about 1e-5 of each other, which rounding cannot order, count as repeated."""
_RANK_ONE_TRACE = 1 - 1e-12
_MIN_PROJECTION = 1e-8
_MIN_POWER_FRACTION = 1e-10
"""A layer with less of its subband's power than this is mostly float32 rounding error."""
_NEWTON_STEPS = 16
_NEWTON_TOLERANCE = 1e-8
_UNROLL = 4
"""A loop over so few UE antennas is faster unrolled than vectorised."""


def as_rank(rank: object) -> Rank:
    """Parse a rank from a number or a string: 1 to `MAX_RANK`, or "auto"."""
    text = str(rank).strip().lower().removesuffix(".0")
    if text == "auto":
        return "auto"
    if text not in map(str, range(1, MAX_RANK + 1)):
        raise InvalidInputError(f'the rank must be 1 to {MAX_RANK} or "auto", got {text[:40]}')
    return int(text)


def singular_vectors(h: Complex, rank: int) -> tuple[Complex, Ints]:
    """Return each subband's leading right singular vectors.

    A vector is Hᴴ P e₀, where P projects on the leading eigenspace of the small matrix HHᴴ. So it
    gives the first UE antenna a real gain, and is defined for repeated singular values too. Where
    that antenna receives nothing of it, the next antenna is used. Repeated squaring of HHᴴ
    yields P. Each further layer is found once those before it are projected out.

    Args:
        h: `[sample, subband, ue_antenna, port]`, finite and at any scale.
        rank: The number of layers.

    Returns:
        `[sample, subband, port, layer]`, with zeros for a layer that has no power; and each
        sample's number of layers that have power on every subband.
    """
    # Double precision squares any single-precision channel safely, so the scale cannot matter.
    return _compute_singular_vectors(np.ascontiguousarray(h, np.complex128), rank)


def orthonormal(precoder: Complex) -> Complex:
    """Return the nearest orthonormal layers to `[..., port, layer]`: its polar factor.

    Columns have unit norm, or are zeros and stay so.
    """
    if precoder.shape[-1] == 1:
        return precoder
    matrices = np.ascontiguousarray(precoder, np.complex64).reshape(-1, *precoder.shape[-2:])
    result, is_singular = _compute_polar_factors(matrices)
    if is_singular.any():
        left, _, right = np.linalg.svd(matrices[is_singular], full_matrices=False)
        result[is_singular] = left @ right * matrices[is_singular].any(axis=1, keepdims=True)
    return result.reshape(precoder.shape)


@kernel
def _compute_singular_vectors(h: Complex, rank: int) -> tuple[Complex, Ints]:
    """Run `singular_vectors` on a contiguous complex128 channel."""
    samples, subbands, antennas, ports = h.shape
    result = np.zeros((samples, subbands, ports, rank), np.complex64)
    layer_counts = np.full(samples, rank)
    # The rows of the deflated channel, and then the vector w. With the real and imaginary parts
    # apart, the loops over ports are vectorised.
    rows = np.empty((antennas + 1, 2, ports))
    w_row = antennas
    # Two buffers alternate as HHᴴ and its square. Zeros pad their rows for `_UNROLL`.
    powers = np.zeros((2, antennas, -(-antennas // _UNROLL) * _UNROLL), np.complex128)

    def get_entry(row: int, port: int) -> complex:
        return complex(rows[row, 0, port], rows[row, 1, port])

    def set_entry(row: int, port: int, value: complex) -> None:
        rows[row, 0, port], rows[row, 1, port] = value.real, value.imag

    def correlate_rows() -> float:
        """Write HHᴴ to `powers[0]`, and return its trace."""
        trace = 0.0
        for a in range(antennas):
            for b in range(a + 1):
                total = 0j
                for t in range(ports):
                    total += get_entry(a, t) * get_entry(b, t).conjugate()
                powers[0, a, b], powers[0, b, a] = total, total.conjugate()
            trace += powers[0, a, a].real
        return trace

    def square_power(source: int, scale: float) -> float:
        """Write `scale` times the square of `powers[source]` to the other, and return its trace."""
        trace = 0.0
        for a in range(antennas):
            for b in range(a + 1):
                total = 0j
                for start in range(0, antennas, _UNROLL):
                    for offset in range(_UNROLL):
                        c = np.uint64(start + offset)
                        total += powers[source, a, c] * powers[source, b, c].conjugate()
                total = complex(total.real * scale, total.imag * scale)
                powers[1 - source, a, b], powers[1 - source, b, a] = total, total.conjugate()
            trace += powers[1 - source, a, a].real
        return trace

    for n in range(samples):
        for s in range(subbands):
            for a in range(antennas):
                for t in range(ports):
                    set_entry(a, t, h[n, s, a, t])
            total_power = 0.0
            for layer in range(rank):
                trace = correlate_rows()
                total_power = max(total_power, trace)
                if trace <= _MIN_POWER_FRACTION * total_power:
                    layer_counts[n] = min(layer_counts[n], layer)
                    break

                latest = 0
                for _ in range(_SQUARINGS):
                    trace = square_power(latest, 1 / trace**2)
                    latest = 1 - latest
                    if trace > _RANK_ONE_TRACE:
                        break

                reference_antenna = 0
                while (
                    reference_antenna < antennas - 1
                    and powers[latest, reference_antenna, reference_antenna].real < _MIN_PROJECTION
                ):
                    reference_antenna += 1
                for t in range(ports):
                    set_entry(w_row, t, 0j)
                for a in range(antennas):
                    weight = powers[latest, a, reference_antenna]
                    for t in range(ports):
                        set_entry(
                            w_row, t, get_entry(w_row, t) + get_entry(a, t).conjugate() * weight
                        )
                energy = 0.0
                for t in range(ports):
                    energy += rows[w_row, 0, t] ** 2 + rows[w_row, 1, t] ** 2
                scale = 1 / np.sqrt(energy)
                for t in range(ports):
                    result[n, s, t, layer] = get_entry(w_row, t) * scale

                # Project w out of the channel, unless this is the last layer.
                for a in range(antennas if layer + 1 < rank else 0):
                    gain = 0j
                    for t in range(ports):
                        gain += get_entry(a, t) * get_entry(w_row, t)
                    gain *= 1 / energy
                    for t in range(ports):
                        set_entry(a, t, get_entry(a, t) - gain * get_entry(w_row, t).conjugate())
    return result, layer_counts


@kernel
def _compute_polar_factors(w: Complex) -> tuple[Complex, Mask]:
    """Compute W (WᴴW)^-½ for `w[matrix, port, layer]` by the coupled Newton-Schulz iteration.

    Returns:
        The polar factors, and a mask of the nearly singular matrices, where it did not converge.
    """
    count, ports, rank = w.shape
    result = np.empty(w.shape, np.complex64)
    is_singular = np.ones(count, np.bool_)
    root = np.empty((rank, rank), np.complex128)
    inverse = np.empty_like(root)
    step = np.empty_like(root)
    product = np.empty_like(root)
    # With the ports on the last axis, the loops over them are vectorised.
    columns = np.empty((rank, 2, ports))
    mixed = np.empty((2, ports))

    def get_entry(layer: int, port: int) -> complex:
        return complex(columns[layer, 0, port], columns[layer, 1, port])

    def multiply_matrices(left: Complex, right: Complex, output: Complex) -> None:
        for a in range(rank):
            for b in range(rank):
                total = 0j
                for c in range(rank):
                    total += left[a, c] * right[c, b]
                output[a, b] = total

    for n in range(count):
        for a in range(rank):
            for t in range(ports):
                columns[a, 0, t], columns[a, 1, t] = w[n, t, a].real, w[n, t, a].imag
            for b in range(a + 1):
                total = 0j
                for t in range(ports):
                    total += get_entry(a, t).conjugate() * get_entry(b, t)
                # Halved, the eigenvalues lie below 3, as the iteration needs.
                root[a, b], root[b, a] = total / 2, total.conjugate() / 2
                inverse[a, b] = inverse[b, a] = 1.0 if a == b else 0.0
            if root[a, a] == 0:
                root[a, a] = 1
        for _ in range(_NEWTON_STEPS):
            multiply_matrices(inverse, root, product)
            error = 0.0
            for a in range(rank):
                for b in range(rank):
                    identity = 1.0 if a == b else 0.0
                    residual = identity - product[a, b]
                    step[a, b] = identity + 0.5 * residual
                    error += residual.real**2 + residual.imag**2
            multiply_matrices(step, inverse, product)
            inverse, product = product, inverse
            if error < _NEWTON_TOLERANCE:
                is_singular[n] = False
                break
            multiply_matrices(root, step, product)
            root, product = product, root
        for b in range(rank):
            mixed.fill(0)
            for a in range(rank):
                weight = inverse[a, b] * 0.5**0.5
                for t in range(ports):
                    term = get_entry(a, t) * weight
                    mixed[0, t] += term.real
                    mixed[1, t] += term.imag
            for t in range(ports):
                result[n, t, b] = complex(mixed[0, t], mixed[1, t])
    return result, is_singular
