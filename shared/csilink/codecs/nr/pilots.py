"""The BS's precoder for Rel-17's CSI-RS ports, the pilots, which the standard leaves open.

Matching pursuit finds the uplink's paths. With their angles, delays and powers, and with random
phases, they give the downlink's covariance over subbands and elements together. The pilots are its
leading eigenvectors, so no other set of as many captures more of the downlink's expected power.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from csilink.arrays import Complex, Ints, Mask, Real, compute_phasor, normalise_gain
from csilink.channel.band import compute_band_positions
from csilink.channel.cell import Cell
from csilink.channel.phase_alignment import align_subband_phases
from csilink.codecs.nr.selection import find_argmax
from csilink.jit import kernel

_OVERSAMPLING = 4
_EXTRA_PATH_COUNT = 6
_DELAY_BLUR = 0.12
"""The relative power of a path's slope over the band, when almost no subband was sounded."""
_MIN_PATH_POWER = 1e-5
_MIN_PILOT_POWER = 1e-8
"""Relative to the strongest. A weaker pilot is mostly rounding error, and is attenuated."""
_DELAY_PENALTY = 0.01
"""A comb of subbands cannot tell some delays apart. Of those, that nearest the first path wins."""


class _Paths(NamedTuple):
    """Propagation paths as `[sample, path]`. `band` is their response, with an axis of subbands."""

    power: Real
    band: Complex
    direction: Ints


class PilotDesign:
    """Computes the CSI-RS precoder from the SRS channel.

    Over the band, the pilots and their copies on the other tap, if any, are orthonormal. With two
    polarisations, each has the same pilots, in its own half of the ports.

    Args:
        port_count: P.
        tap_count: M, the taps over which the UE combines each port.
        has_port_selection: Whether the UE drops ports, which it does alike in both halves. With
            one polarisation, the pilots then alternate between the halves. Otherwise the weaker
            pilots share a half, and with it a reference amplitude.
    """

    def __init__(
        self, cell: Cell, port_count: int, tap_count: int, *, has_port_selection: bool
    ) -> None:
        self._cell = cell
        self._tap_count = tap_count
        self._eigenvector_order = -1 - np.arange(port_count // cell.polarisations)
        if has_port_selection and cell.polarisations == 1:
            self._eigenvector_order = self._eigenvector_order.reshape(-1, 2).T.ravel()

    def compute_pilots(self, h_ul: Complex) -> Complex:
        """Return one polarisation's pilots, as `[sample, subband, element, pilot]`."""
        band, steering = self._factor_covariance(h_ul)
        values, vectors = np.linalg.eigh(_compute_gram(band) * _compute_gram(steering))
        path_weights = vectors[..., self._eigenvector_order].swapaxes(1, 2)
        # An eigenvector's phase is LAPACK's choice, and must not differ between two machines.
        pivot = np.take_along_axis(path_weights, find_argmax(abs(path_weights))[..., None], 2)
        values = np.maximum(values[:, self._eigenvector_order], _MIN_PILOT_POWER * values[:, -1:])
        path_weights *= np.sqrt(self._cell.subbands / values)[..., None] * abs(pivot) / pivot
        weighted = (
            path_weights.astype(np.complex64)[:, None] * band.conj().swapaxes(1, 2)[:, :, None]
        )
        summed = weighted.reshape(len(path_weights), -1, path_weights.shape[2]) @ steering.conj()
        return summed.reshape(*weighted.shape[:3], -1).swapaxes(2, 3)

    def _factor_covariance(self, h_ul: Complex) -> tuple[Complex, Complex]:
        """Return factors of the downlink's covariance, which is that of band[k] ⊗ steering[k].

        Returns:
            `band[sample, k, subband]` and `steering[sample, k, element]`.
        """
        uplink, downlink, has_alias = self._steering
        sample_count, subband_count = h_ul.shape[:2]
        h = align_subband_phases(normalise_gain(h_ul)).reshape(
            sample_count, subband_count, -1, uplink.shape[1]
        )
        is_sounded = np.asarray(h.any(axis=(2, 3)))
        path_count = len(self._eigenvector_order) + _EXTRA_PATH_COUNT
        direction, delay, power = _find_paths(h, is_sounded, uplink, self._delays, path_count)
        paths = _Paths(
            power=power / power[:, :1] + _MIN_PATH_POWER,
            band=self._delays[delay],
            direction=direction,
        )

        if has_alias.any():
            # The uplink cannot tell a direction from its grating lobe, but the downlink can.
            alias_power = np.where(has_alias[direction], paths.power / 2, 0)
            aliases = paths._replace(power=alias_power, direction=direction + len(uplink))
            paths = _merge_strongest(paths._replace(power=paths.power - alias_power), aliases)
        unsounded_edges = is_sounded.argmax(axis=1) + is_sounded[:, ::-1].argmax(axis=1)
        unsounded_fraction = unsounded_edges / subband_count
        is_narrow = unsounded_fraction > 0
        if is_narrow.any():
            # A narrow sounding blurs the delays. A path's slope over the band covers its error.
            slope = np.linspace(-1, 1, subband_count, dtype=np.float32) * 3**0.5
            slope_power = paths.power * _DELAY_BLUR * unsounded_fraction[:, None] ** 2
            slopes = paths._replace(power=slope_power, band=paths.band * slope)
            for values, merged in zip(paths, _merge_strongest(paths, slopes), strict=True):
                values[is_narrow] = merged[is_narrow]

        band = paths.band * np.sqrt(paths.power, dtype=np.float32)[..., None]
        if self._tap_count == 1:
            return band, downlink[paths.direction]
        band = self._project_onto_even_taps(band, self._delays[delay[:, :1]])
        return band, downlink[np.tile(paths.direction, 2)]

    def _project_onto_even_taps(self, band: Complex, first_band: Complex) -> Complex:
        """Return each path's even taps, and then its odd taps shifted onto the even ones.

        Taps count from the first path's, whose response is `first_band`. Pilots on even taps reach
        the odd ones by the UE's second tap, and never overlap.
        """
        subband_count = self._cell.subbands
        subbands = np.arange(subband_count)
        even_taps = 2 * (np.arange(subband_count // 2) - subband_count // 5)
        even, odd = (
            first_band * compute_phasor(np.outer(taps, subbands) / -subband_count)
            for taps in (even_taps, even_taps + 1)
        )
        projections = [band @ basis.conj().swapaxes(1, 2) @ even for basis in (even, odd)]
        return np.concatenate(projections, axis=1)

    @cached_property
    def _steering(self) -> tuple[Complex, Complex, Mask]:
        """The unit steering vectors `[direction, element]` of the uplink and the downlink.

        The directions are one period around the tilt, which reaches up to the horizon at least. On
        the downlink, each one's nearest horizontal grating lobe follows them, and the mask tells
        which of those are visible.
        """
        cell = self._cell
        scale = np.float32((cell.rows * cell.columns) ** -0.5)

        def list_cosines(elements: int, period: float) -> Real:
            step_count = _OVERSAMPLING * elements if elements > 1 else 1
            return (np.arange(step_count) - step_count // 2) / step_count * min(2, period)

        horizontal_period, vertical_period = (
            1 / cell.uplink_scale / d for d in (cell.column_spacing, cell.row_spacing)
        )
        tilt_sine = min(np.sin(np.radians(cell.tilt_deg)), 0.45 * vertical_period)
        vertical_cosines = list_cosines(cell.rows, vertical_period) - tilt_sine
        horizontal, vertical = np.reshape(
            np.meshgrid(list_cosines(cell.columns, horizontal_period), vertical_cosines), (2, -1)
        )
        alias = horizontal - np.copysign(horizontal_period, horizontal)
        uplink = cell.compute_steering_vectors(horizontal, vertical, uplink=True)
        downlink = cell.compute_steering_vectors(
            np.r_[horizontal, alias], np.r_[vertical, vertical]
        )
        return uplink * scale, downlink * scale, abs(alias) < 1

    @cached_property
    def _delays(self) -> Complex:
        """The unit responses `[delay, subband]`, from a third of the range before zero."""
        count = self._cell.subbands
        positions = compute_band_positions(self._cell) if count > 1 else np.zeros(1)
        taps = np.arange(_OVERSAMPLING * count) / _OVERSAMPLING - count // 3
        return compute_phasor(-np.outer(taps, positions)) * np.float32(count**-0.5)


def _merge_strongest(first: _Paths, second: _Paths) -> _Paths:
    """Return the strongest paths of both sets, as many as `first` has."""
    power, band, direction = (np.hstack(pair) for pair in zip(first, second, strict=True))
    order = np.argsort(-power, axis=1, kind="stable")[:, : first.power.shape[1]]
    index = np.arange(len(order))[:, None], order
    return _Paths(power=power[index], band=band[index], direction=direction[index])


def _compute_gram(rows: Complex) -> Complex:
    precise = rows.astype(np.complex128)
    return precise @ precise.conj().swapaxes(1, 2)


@kernel
def _find_paths(
    h: Complex, is_sounded: Mask, steering: Complex, delays: Complex, path_count: int
) -> tuple[Ints, Ints, Real]:
    """Return each path's direction index, delay index and power, as `[sample, path]`.

    Each path takes the direction with the most residual power, and the strongest delay there.

    Args:
        h: `[sample, subband, ue_antenna and polarisation, element]`.
        is_sounded: `[sample, subband]`; `h` is zero elsewhere.
        steering: `[direction, element]`.
        delays: `[delay, subband]`.
    """
    sample_count, subbands, antenna_count, elements = h.shape
    rows = subbands * antenna_count
    direction_count = len(steering)
    step_count = len(delays)
    direction = np.empty((sample_count, path_count), np.int64)
    delay = np.empty((sample_count, path_count), np.int64)
    power = np.empty((sample_count, path_count), np.float32)
    # An axis of 2 holds the real and imaginary parts, so that the loops vectorise.
    beam_filter = np.empty((2, elements, direction_count), np.float32)
    delay_filter = np.empty((2, subbands, step_count), np.float32)
    residual = np.empty((2, elements, rows), np.float32)
    path = np.empty((2, rows), np.float32)
    beam_response = np.empty((2, direction_count), np.float32)
    overlap = np.empty((2, direction_count), np.float32)
    delay_spectra = np.empty((antenna_count, 2, step_count), np.float32)
    beam_power = np.empty(direction_count, np.float32)
    delay_power = np.empty(step_count, np.float32)
    element_weights = np.empty(elements, np.complex64)
    subband_gains = np.empty(subbands, np.complex64)

    def multiply_matrix(vector: Complex, matrix: Real, product: Real) -> None:
        product.fill(0)
        for i in range(len(vector)):
            a, b = vector[i].real, vector[i].imag
            for j in range(matrix.shape[2]):
                product[0, j] += a * matrix[0, i, j] - b * matrix[1, i, j]
                product[1, j] += a * matrix[1, i, j] + b * matrix[0, i, j]

    for table, matched in ((steering, beam_filter), (delays, delay_filter)):
        for j in range(table.shape[0]):
            for i in range(table.shape[1]):
                matched[0, i, j], matched[1, i, j] = table[j, i].real, -table[j, i].imag

    for n in range(sample_count):
        beam_power.fill(0)
        for a in range(antenna_count):
            for s in range(subbands):
                for e in range(elements):
                    value = h[n, s, a, e]
                    row = a * subbands + s
                    residual[0, e, row], residual[1, e, row] = value.real, value.imag
                multiply_matrix(h[n, s, a], beam_filter, beam_response)
                for j in range(direction_count):
                    beam_power[j] += beam_response[0, j] ** 2 + beam_response[1, j] ** 2
        gain_scale = np.float32(subbands / is_sounded[n].sum())
        reference_delay = subbands // 3 * _OVERSAMPLING

        for k in range(path_count):
            direction[n, k] = best_direction = beam_power.argmax()
            for e in range(elements):
                element_weights[e] = steering[best_direction, e].conjugate()
            multiply_matrix(element_weights, residual, path)
            delay_power.fill(0)
            for a in range(antenna_count):
                for s in range(subbands):
                    subband_gains[s] = complex(path[0, a * subbands + s], path[1, a * subbands + s])
                multiply_matrix(subband_gains, delay_filter, delay_spectra[a])
                for j in range(step_count):
                    delay_power[j] += delay_spectra[a, 0, j] ** 2 + delay_spectra[a, 1, j] ** 2
            for j in range(step_count):
                delay_power[j] *= 1 - _DELAY_PENALTY * abs(j - reference_delay) / step_count
            delay[n, k] = best_delay = delay_power.argmax()
            # Later paths are expected one tap after the first.
            reference_delay = delay[n, 0] + _OVERSAMPLING

            energy = np.float32(0)
            for a in range(antenna_count):
                gain = (
                    complex(delay_spectra[a, 0, best_delay], delay_spectra[a, 1, best_delay])
                    * gain_scale
                )
                for s in range(subbands):
                    value = gain * delays[best_delay, s] * is_sounded[n, s]
                    path[0, a * subbands + s], path[1, a * subbands + s] = value.real, value.imag
                    energy += value.real**2 + value.imag**2
            power[n, k] = energy

            # Subtract the path from the residual, and update each direction's power.
            for e in range(elements):
                x, y = steering[best_direction, e].real, steering[best_direction, e].imag
                real, imaginary = np.float32(0), np.float32(0)
                for r in range(rows):
                    real += path[0, r] * residual[0, e, r] + path[1, r] * residual[1, e, r]
                    imaginary += path[0, r] * residual[1, e, r] - path[1, r] * residual[0, e, r]
                    residual[0, e, r] -= path[0, r] * x - path[1, r] * y
                    residual[1, e, r] -= path[0, r] * y + path[1, r] * x
                element_weights[e] = energy * steering[best_direction, e] - 2 * complex(
                    real, imaginary
                )
            multiply_matrix(steering[best_direction], beam_filter, beam_response)
            multiply_matrix(element_weights, beam_filter, overlap)
            for j in range(direction_count):
                beam_power[j] += (
                    beam_response[0, j] * overlap[0, j] + beam_response[1, j] * overlap[1, j]
                )
    return direction, delay, power
