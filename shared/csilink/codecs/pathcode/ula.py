"""pathcode's preprocessing on a ULA, where the UE and the BS each list their channel's paths."""

from collections.abc import Mapping
from typing import ClassVar, override

import numpy as np

from csilink.arrays import Array, Complex, Real
from csilink.channel.cell import Cell
from csilink.codecs.pathcode.pathsearch import PathSearch
from csilink.codecs.pathcode.scheme import Pathcode, compute_band_features
from csilink.codecs.scheme import State
from csilink.jit import kernel

DOWNLINK_PATH_COUNT = 6
UPLINK_PATH_COUNT = 8
DOWNLINK_FEATURE_COUNT = 18
UPLINK_FEATURE_COUNT = 14
SIMILARITY_COUNT = 6


class UlaFrontEnd(Pathcode):
    """Computes the networks' inputs on a ULA, and the precoder from the decoder's paths.

    Angles are in beamwidths at the downlink carrier, and delays in taps.
    """

    method = "pathcode-line-2"
    settings: ClassVar[Mapping[str, object]] = {
        "downlink_paths": DOWNLINK_PATH_COUNT,
        "uplink_paths": UPLINK_PATH_COUNT,
        "downlink_traits": DOWNLINK_FEATURE_COUNT,
        "traits": UPLINK_FEATURE_COUNT,
        "likenesses": SIMILARITY_COUNT,
    }
    decoder_inputs = "angle", "alias", "alias_chance", "traits", "lag", "sign", "likeness"

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.search = PathSearch(cell)
        self._band_features = np.array(compute_band_features(cell))

    def find_downlink_paths(self, w_dl: Complex, path_count: int) -> Real:
        """Return the downlink's strongest paths, as `[sample, path, 5]`.

        The five values are the angle; the delay, the phase in cycles and the amplitude, relative to
        the first path's; and the absolute amplitude. That reference is IFA without the grid.
        """
        paths = self.search.find_paths(w_dl.conj()[:, :, None], path_count)
        return _normalise_to_first_path(
            paths.angles, paths.delays, paths.gains, self.cell.ports, self.cell.subbands
        )

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        """Return the paths' `fields`, and an `overview` vector of the features of all paths.

        `fields[sample, path, 4]` are what a slot can hold: the angle, delay, phase and amplitude.
        """
        paths = self.find_downlink_paths(w_dl, DOWNLINK_PATH_COUNT)
        overview = _compute_downlink_features(paths, self.cell.ports)
        return {"fields": paths[..., :4].copy(), "overview": overview}

    @override
    def sound(self, h_ul: Complex) -> State:
        """Return the decoder's inputs about each uplink path, and about each pair of paths.

        Returns:
            angle: `[sample, path]`.
            alias: `[sample, path]`, the angle if the path arrived by a grating lobe.
            alias_chance: `[sample, path]`, from 0 to 1, how far that angle is in the visible range.
            traits: `[sample, path, UPLINK_FEATURE_COUNT]`, each path's feature vector.
            lag: `[sample, path, path]`, the second path's delay after the first.
            sign: `[sample, path, path]`, the sign of the second's alias nearest to the first.
            likeness: `[sample, path, path, SIMILARITY_COUNT]`, in UE signature, angle and delay.
        """
        cell = self.cell
        paths = self.search.find_paths(h_ul, UPLINK_PATH_COUNT)
        geometry = cell.ports, cell.subbands, cell.column_spacing, cell.uplink_scale
        inputs = _compute_uplink_features(*paths, *geometry, self._band_features)
        return dict(zip(self.decoder_inputs, inputs, strict=True))

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        """Sum the decoder's paths, `[sample, path, 4]`: the gain's two parts, angle and delay."""
        return _sum_paths(output, self.search.band, self.cell.ports)


@kernel
def _normalise_to_first_path(
    angles: Real, delays: Real, gains: Complex, ports: int, taps: int
) -> Real:
    """Return the array of `find_downlink_paths`, from the fields of `FoundPaths`."""
    paths = np.empty((angles.shape[0], angles.shape[1], 5), np.float32)
    for n in range(angles.shape[0]):
        first_gain = gains[n, 0, 0] + 1e-20
        for k in range(angles.shape[1]):
            # Take each path's alias nearest to the first. About a middle that lies between two
            # elements or subbands, an alias has the opposite sign.
            angle_wraps = np.rint((angles[n, k] - angles[n, 0]) / ports)
            delay_wraps = np.rint((delays[n, k] - delays[n, 0]) / taps)
            sign = 1 - 2 * ((angle_wraps * (ports - 1) + delay_wraps * (taps - 1)) % 2)
            ratio = gains[n, k, 0] / first_gain * sign
            paths[n, k, 0] = angles[n, k]
            paths[n, k, 1] = delays[n, k] - delays[n, 0] - delay_wraps * taps
            paths[n, k, 2] = np.arctan2(ratio.imag, ratio.real) / (2 * np.pi)
            paths[n, k, 3] = min(abs(ratio), 2.0)
            paths[n, k, 4] = abs(gains[n, k, 0])
    return paths


@kernel
def _compute_downlink_features(paths: Real, ports: int) -> Real:
    """Return the encoder's `overview`, as `[sample, path * DOWNLINK_FEATURE_COUNT + feature]`."""
    overview = np.empty((len(paths), paths.shape[1] * DOWNLINK_FEATURE_COUNT), np.float32)
    for n in range(len(paths)):
        for k in range(paths.shape[1]):
            angle, delay, phase, ratio, amplitude = paths[n, k]
            offset = angle - paths[n, 0, 0]
            offset -= ports * np.rint(offset / ports)
            side = np.tanh(offset)
            coherence = np.exp(-delay * delay)
            features = overview[n, k * DOWNLINK_FEATURE_COUNT :]
            # The path's strength, and its proximity to end-fire.
            features[0] = ratio
            features[1] = amplitude
            features[2] = np.log(ratio + 0.02) / 2
            features[3] = (2 * angle / ports) ** 4
            # Its position relative to the first path.
            features[4] = np.tanh(offset / 2)
            features[5] = np.tanh(offset / 8)
            features[6] = side * ratio
            features[7] = np.tanh(delay)
            features[8] = np.tanh(delay / 4)
            features[9] = coherence
            features[10] = np.exp(-offset * offset / 2)
            features[11] = coherence * ratio
            features[12] = ratio * np.cos(np.pi * offset)
            features[13] = ratio * np.sin(np.pi * offset)
            # Its gain, and the direction in which that shifts the first path's beam.
            features[14] = ratio * np.cos(2 * np.pi * phase)
            features[15] = ratio * np.sin(2 * np.pi * phase)
            features[16] = features[14] * coherence * side
            features[17] = features[15] * coherence * side
    return overview


@kernel
def _compute_uplink_features(
    uplink_angles: Real,
    delays: Real,
    gains: Complex,
    sounded_fraction: Real,
    ports: int,
    taps: int,
    column_spacing: float,
    uplink_scale: float,
    band_features: Real,
) -> tuple[Real, ...]:
    """Return the arrays of `UlaFrontEnd.sound`, in the order of `decoder_inputs`."""
    sample_count, path_count, antenna_count = gains.shape
    angles = uplink_angles / uplink_scale
    # The angle, alias and alias_chance of each path, and the lag and sign of each pair.
    by_path = np.empty((3, sample_count, path_count), np.float32)
    by_pair = np.empty((2, sample_count, path_count, path_count), np.float32)
    all_features = np.empty((sample_count, path_count, UPLINK_FEATURE_COUNT), np.float32)
    similarities = np.empty((sample_count, path_count, path_count, SIMILARITY_COUNT), np.float32)
    power = np.empty(path_count)
    for n in range(sample_count):
        for p in range(path_count):
            power[p] = 1e-12
            for a in range(antenna_count):
                power[p] += gains[n, p, a].real ** 2 + gains[n, p, a].imag ** 2
        for p in range(path_count):
            similar_signature_power = similar_angle_power = similar_path_power = angle_moment = 0.0
            for q in range(path_count):
                angle_offset = angles[n, p] - angles[n, q]
                angle_wraps = np.rint(angle_offset / ports)
                angle_offset -= angle_wraps * ports
                lag = delays[n, p] - delays[n, q]
                delay_wraps = np.rint(lag / taps)
                lag -= delay_wraps * taps
                angle_similarity = np.exp(-0.5 * angle_offset * angle_offset)
                delay_similarity = np.exp(-lag * lag)
                product = 0j
                for a in range(antenna_count):
                    product += gains[n, p, a] * gains[n, q, a].conjugate()
                signature_similarity = (product.real**2 + product.imag**2) / (power[p] * power[q])

                sign = 1 - 2 * ((angle_wraps * (ports - 1) + delay_wraps * (taps - 1)) % 2)
                by_pair[0, n, q, p] = lag
                by_pair[1, n, q, p] = sign
                similarity = similarities[n, q, p]
                similarity[0] = signature_similarity
                similarity[1] = angle_similarity
                similarity[2] = angle_similarity * delay_similarity
                similarity[3] = delay_similarity
                similarity[4] = np.tanh(angle_offset / 2)
                similarity[5] = np.tanh(lag)

                relative_power = power[q] / power[0]
                similar_signature_power += relative_power * signature_similarity
                similar_angle_power += relative_power * angle_similarity
                similar_path_power += relative_power * angle_similarity * delay_similarity
                angle_moment += relative_power * angle_similarity * angle_offset

            alias = (uplink_angles[n, p] - np.copysign(ports, uplink_angles[n, p])) / uplink_scale
            alias_probability = 1 / (1 + np.exp(3 * (abs(alias) - ports * column_spacing) - 1))
            by_path[0, n, p] = angles[n, p]
            by_path[1, n, p] = alias
            by_path[2, n, p] = alias_probability

            features = all_features[n, p]
            relative_power = power[p] / power[0]
            # The path's strength, and the total power of all paths.
            features[0] = np.log(relative_power + 1e-4) / 3 + 1
            features[1] = np.sqrt(relative_power)
            features[2] = np.sqrt(power[p] / antenna_count)
            features[3] = power.sum() / antenna_count
            # Its proximity to end-fire, and the band.
            features[4] = (2 * angles[n, p] / ports) ** 4
            features[5] = band_features[0]
            features[6] = band_features[1]
            # The power of the paths that resemble it, and the side on which its neighbours lie.
            features[7] = np.sqrt(similar_signature_power + 1e-6)
            features[8] = np.sqrt(similar_angle_power + 1e-6)
            features[9] = np.sqrt(similar_path_power + 1e-6)
            features[10] = 2 * angle_moment / similar_angle_power
            # The reliability of the uplink.
            features[11] = 2 - 2 * sounded_fraction[n]
            features[12] = alias_probability
            features[13] = 5 * np.log(uplink_scale) + 0.25
    return by_path[0], by_path[1], by_path[2], all_features, by_pair[0], by_pair[1], similarities


@kernel
def _sum_paths(paths: Real, band: Real, ports: int) -> Complex:
    """Return the unit precoders `[sample, subband, port]` that match the sum of `paths`."""
    precoder = np.empty((len(paths), len(band), ports), np.complex64)
    total = np.empty((2, len(band), ports), np.float32)
    steering = np.empty((2, ports), np.float32)
    for n in range(len(paths)):
        total.fill(0)
        for k in range(paths.shape[1]):
            step = np.exp(2j * np.pi * paths[n, k, 2] / ports)
            value = np.exp(-1j * np.pi * paths[n, k, 2] * (ports - 1) / ports)
            value *= complex(paths[n, k, 0], paths[n, k, 1])
            for t in range(ports):
                steering[0, t], steering[1, t] = value.real, value.imag
                value *= step
            for s in range(len(band)):
                radians = np.float32(-2 * np.pi * band[s] * paths[n, k, 3])
                a, b = np.cos(radians), np.sin(radians)
                for t in range(ports):
                    total[0, s, t] += a * steering[0, t] - b * steering[1, t]
                    total[1, s, t] += a * steering[1, t] + b * steering[0, t]
        for s in range(len(band)):
            energy = 0.0
            for t in range(ports):
                energy += total[0, s, t] ** 2 + total[1, s, t] ** 2
            scale = 1 / np.sqrt(energy)
            for t in range(ports):
                precoder[n, s, t] = complex(total[0, s, t] * scale, -total[1, s, t] * scale)
    return precoder
