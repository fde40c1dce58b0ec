"""Finding a link's strongest paths in angle and delay, off the grid.

A path adds g exp(j2π (angle x − delay f)), where x is an element's offset from the middle of the
array in apertures and f a subband's from the middle of the band in bandwidths. Angles are thus in
beamwidths and delays in taps, and a small error in either leaves the gain's phase alone.

No precoder depends on a subband's common phase, and eigenvectors come with any. So the first path
is taken to have no delay, and the phase that it shows on each subband is shared by all later paths.
"""

from typing import NamedTuple

import numpy as np

from csilink.arrays import Complex, Real, compute_phasor
from csilink.channel.band import compute_band_positions
from csilink.channel.cell import Cell
from csilink.jit import kernel

_ALIAS_PENALTY = 0.2
_MAX_NEWTON_STEP = 0.3
"""In beamwidths."""


class FoundPaths(NamedTuple):
    """The result of a `PathSearch`, with the strongest path first.

    Attributes:
        angles: `[sample, path]`, in beamwidths.
        delays: `[sample, path]`, in taps.
        gains: `[sample, path, ue_antenna]`, of the channel scaled to a mean power of 1.
        sounded_fraction: `[sample]`, the fraction of nonzero subbands. The others are ignored.
    """

    angles: Real
    delays: Real
    gains: Complex
    sounded_fraction: Real


class PathSearch:
    """Matching pursuit on a ULA.

    Each path starts from the peak of a grid of half beamwidths, then of half taps. A parabola
    refines both, and a Newton step the angle.

    Args:
        free_phases: If false, each subband's common phase is treated as part of the channel.

    Attributes:
        band: Each subband's offset f.
        element_positions: Each element's offset x.
    """

    def __init__(self, cell: Cell, *, free_phases: bool = True) -> None:
        self._free_phases = free_phases
        self.band = compute_band_positions(cell)
        self.element_positions = (np.arange(cell.ports) - (cell.ports - 1) / 2) / cell.ports

        def build_dictionary(positions: Real) -> Real:
            size = len(positions)
            phasors = compute_phasor(np.outer(positions, np.arange(-size, size) / 2))
            return np.stack([phasors.real, phasors.imag])

        self._beams = build_dictionary(-self.element_positions)
        self._taps = build_dictionary(self.band)

    def find_paths(self, h: Complex, path_count: int) -> FoundPaths:
        """Return the strongest paths of `h[sample, subband, ue_antenna, bs_antenna]`."""
        # Numba would compile the search again, for seconds, if `h` were read-only or strided.
        h = np.require(h, requirements=["C_CONTIGUOUS", "WRITEABLE"])
        angles, delays, gains, sounded_fraction = _find_paths(
            h, self._beams, self._taps, self.band, path_count, self._free_phases
        )
        return FoundPaths(
            angles=angles, delays=delays, gains=gains, sounded_fraction=sounded_fraction
        )


@kernel
def _find_paths(
    h: Complex, beams: Real, taps: Real, band: Real, path_count: int, free_phases: bool
) -> tuple[Real, Real, Complex, Real]:
    """Return the fields of `FoundPaths`.

    Args:
        beams: The dictionary of angles, as `[(re, im), element, angle]`.
        taps: The dictionary of delays, as `[(re, im), subband, delay]`.
    """
    sample_count, subbands, antennas, ports = h.shape
    rows = antennas * subbands
    beam_count = beams.shape[2]
    tap_count = taps.shape[2]
    angles = np.empty((sample_count, path_count))
    delays = np.empty((sample_count, path_count))
    gains = np.empty((sample_count, path_count, antennas), np.complex64)
    sounded_fraction = np.empty(sample_count)
    # An axis of 2 holds the real and imaginary parts, so that the loops vectorise.
    residual = np.empty((2, rows, ports), np.float32)
    beam_residual = np.empty((2, rows, beam_count), np.float32)
    steering = np.empty((2, ports), np.float32)
    correlation = np.empty((2, ports), np.float32)
    beam_response = np.empty((2, beam_count), np.float32)
    delay_spectrum = np.empty((2, tap_count), np.float32)
    weight = np.empty((2, rows), np.float32)
    aligned = np.empty((2, subbands), np.float32)
    power = np.empty(beam_count + tap_count, np.float32)
    ramp = np.empty(subbands, np.complex64)
    common_phasors = np.empty(subbands, np.complex64)
    signature = np.empty(antennas, np.complex64)

    def multiply_matrix(
        real: Real, imaginary: Real, sign: float, matrix: Real, product: Real
    ) -> None:
        """Set `product` to vector @ matrix, with the vector conjugated if `sign` is −1."""
        product.fill(0)
        for i in range(len(real)):
            a, b = real[i], np.float32(sign) * imaginary[i]
            for j in range(matrix.shape[2]):
                product[0, j] += a * matrix[0, i, j] - b * matrix[1, i, j]
                product[1, j] += a * matrix[1, i, j] + b * matrix[0, i, j]

    def subtract_path(target: Real, response: Real) -> None:
        for i in range(rows):
            a, b = weight[0, i], weight[1, i]
            for j in range(target.shape[2]):
                target[0, i, j] -= a * response[0, j] - b * response[1, j]
                target[1, i, j] -= a * response[1, j] + b * response[0, j]

    def set_steering(angle: float) -> None:
        step = np.exp(2j * np.pi * angle / ports)
        value = np.exp(-1j * np.pi * angle * (ports - 1) / ports)
        for t in range(ports):
            steering[0, t], steering[1, t] = value.real, value.imag
            value *= step

    def find_peak(size: int) -> float:
        """Return the position of the peak of `power[:size]`, in beamwidths or taps.

        It is interpolated on the power's fourth root, which is nearly a parabola on a lobe.
        """
        peak = 0
        for i in range(size):
            if power[i] > power[peak]:
                peak = i
        left, right = power[(peak - 1) % size] ** 0.25, power[(peak + 1) % size] ** 0.25
        curvature = min(left - 2 * power[peak] ** 0.25 + right, -1e-12)
        return float((peak + 0.5 * (left - right) / curvature) / 2 - size / 4)

    def find_common_phases() -> None:
        """Set the common phases to those of `weight`'s leading singular vector over subbands."""
        power.fill(0)
        for row in range(rows):
            power[row % subbands] += weight[0, row] ** 2 + weight[1, row] ** 2
        ramp.fill(0)
        ramp[power.argmax()] = 1
        for _ in range(min(antennas, 3)):
            signature.fill(0)
            for a in range(antennas):
                for s in range(subbands):
                    row = a * subbands + s
                    signature[a] += complex(weight[0, row], weight[1, row]) * ramp[s].conjugate()
            for s in range(subbands):
                total = 0j
                for a in range(antennas):
                    row = a * subbands + s
                    total += complex(weight[0, row], weight[1, row]) * signature[a].conjugate()
                ramp[s] = total * (1 / np.sqrt(total.real**2 + total.imag**2 + 1e-30))
        for s in range(subbands):
            common_phasors[s] = ramp[s]

    for n in range(sample_count):
        energy = 0.0
        sounded_count = 0
        for s in range(subbands):
            subband_energy = 0.0
            values = h[n, s].reshape(-1).view(np.float32)
            for i in range(len(values)):
                subband_energy += np.float64(values[i]) ** 2
            energy += subband_energy
            common_phasors[s] = 0
            if subband_energy > 0:
                common_phasors[s] = 1
                sounded_count += 1
        scale = np.sqrt(sounded_count * antennas * ports / energy)
        sounded_fraction[n] = sounded_count / subbands
        for row in range(rows):
            source = h[n, row % subbands, row // subbands]
            for t in range(ports):
                residual[0, row, t], residual[1, row, t] = (
                    source[t].real * scale,
                    source[t].imag * scale,
                )
            multiply_matrix(residual[0, row], residual[1, row], 1.0, beams, beam_response)
            for g in range(beam_count):
                beam_residual[0, row, g], beam_residual[1, row, g] = (
                    beam_response[0, g],
                    beam_response[1, g],
                )

        for k in range(path_count):
            # Find the angle, and the channel along it.
            power.fill(0)
            for row in range(rows):
                for g in range(beam_count):
                    power[g] += beam_residual[0, row, g] ** 2 + beam_residual[1, row, g] ** 2
            angles[n, k] = find_peak(beam_count)
            set_steering(angles[n, k])
            for row in range(rows):
                a = b = np.float32(0)
                for t in range(ports):
                    a += residual[0, row, t] * steering[0, t] + residual[1, row, t] * steering[1, t]
                    b += residual[1, row, t] * steering[0, t] - residual[0, row, t] * steering[1, t]
                weight[0, row], weight[1, row] = a, b

            # Find the delay.
            if free_phases and k == 0:
                find_common_phases()
                delays[n, k] = 0
            else:
                power.fill(0)
                for first in range(0, rows, subbands):
                    for s in range(subbands):
                        value = complex(weight[0, first + s], weight[1, first + s])
                        value *= common_phasors[s].conjugate()
                        aligned[0, s], aligned[1, s] = value.real, value.imag
                    multiply_matrix(aligned[0], aligned[1], 1.0, taps, delay_spectrum)
                    for d in range(tap_count):
                        power[d] += delay_spectrum[0, d] ** 2 + delay_spectrum[1, d] ** 2
                # Gaps give a delay aliases. Of equal peaks, take the one nearest to zero.
                for d in range(tap_count if sounded_count < subbands else 0):
                    power[d] *= 1 - _ALIAS_PENALTY * (d / subbands - 1) ** 2
                delays[n, k] = find_peak(tap_count)
            for s in range(subbands):
                radians = np.float32(-2 * np.pi * band[s] * delays[n, k])
                ramp[s] = complex(np.cos(radians), np.sin(radians)) * common_phasors[s]

            # Fit the gains, and replace the channel along the angle by the fitted path.
            for antenna in range(antennas):
                first = antenna * subbands
                gain = 0j
                for s in range(subbands):
                    gain += (
                        complex(weight[0, first + s], weight[1, first + s]) * ramp[s].conjugate()
                    )
                gains[n, k, antenna] = gain * (1 / (sounded_count * ports))
                for s in range(subbands):
                    value = gains[n, k, antenna] * ramp[s]
                    weight[0, first + s], weight[1, first + s] = value.real, value.imag

            # Refine the angle by a Newton step, and subtract the path.
            multiply_matrix(weight[0], weight[1], -1.0, residual, correlation)
            total_correlation = moment = 0j
            for t in range(ports):
                term = complex(correlation[0, t], correlation[1, t]) * complex(
                    steering[0, t], -steering[1, t]
                )
                total_correlation += term
                moment += term * (t - (ports - 1) / 2) * (1 / ports)
            newton_step = (
                6
                / np.pi
                * (moment * total_correlation.conjugate()).imag
                / (abs(total_correlation) ** 2 + 1e-30)
            )
            angles[n, k] += max(-_MAX_NEWTON_STEP, min(_MAX_NEWTON_STEP, newton_step))

            set_steering(angles[n, k])
            subtract_path(residual, steering)
            multiply_matrix(steering[0], steering[1], 1.0, beams, beam_response)
            subtract_path(beam_residual, beam_response)
    return angles, delays, gains, sounded_fraction
