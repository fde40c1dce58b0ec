"""Rel-17 further enhanced Type II port selection (clause 5.2.2.2.7), with R = 1 and N = 2."""

import math
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Mask, compute_phasor, normalise_gain, unit
from csilink.channel.cell import Cell
from csilink.channel.layers import orthonormal
from csilink.codecs.nr.coefficients import CoefficientFormat, normalise_to_strongest
from csilink.codecs.nr.pilots import PilotDesign
from csilink.codecs.nr.selection import (
    SubsetIndexer,
    compute_power,
    find_argmax,
    find_largest_indices,
)
from csilink.codecs.payload import Packer
from csilink.codecs.scheme import Measurement, Scheme, State
from csilink.errors import InvalidInputError
from csilink.jit import kernel

COMBINATIONS = {
    1: (1, 3 / 4, 1 / 2),
    2: (1, 1, 1 / 2),
    3: (1, 1, 3 / 4),
    4: (1, 1, 1),
    5: (2, 1 / 2, 1 / 2),
    6: (2, 3 / 4, 1 / 2),
    7: (2, 1, 1 / 2),
    8: (2, 1, 3 / 4),
}
"""M, alpha and β, by paramCombination-r17: table 5.2.2.2.7-1."""
PILOT_PORTS = (4, 8, 12, 16, 24, 32, 48, 64)
"""The allowed numbers of precoded CSI-RS ports. The last two are Rel-19's (5.2.2.2.9a)."""
_DELAY_OVERSAMPLING = 4
_DENSE_ITERATIONS = 10
_SPARSE_ITERATIONS = 2
_MIN_RELATIVE_AMPLITUDE = 1 / 16
"""Below this fraction of the strongest amplitude, a coefficient is not worth its bits."""
_MIN_SUBBAND_AMPLITUDE = 1e-5
_EXCLUDED_COMBINATIONS = {4: (1, 6), 12: (1, 6), 32: (7, 8), 48: (8,), 64: (8,)}
"""The combinations that the standard does not allow, by the number of CSI-RS ports."""


class FurtherEnhancedTypeTwo(Scheme):
    """Rel-17 port selection: each layer combines K1 of P precoded CSI-RS ports on M delay taps.

    The PMI is i1,2 and then a `CoefficientFormat`.

    Attributes:
        selected_port_count: L = K1 / 2.
        tap_count: M.
        max_layer_nonzero: K0.
        sends_all_coefficients: Whether every report has all coefficients, and so no bitmap.
    """

    uses_uplink = True

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        ports, combination = (int(part.lstrip("pc")) for part in name.split("-")[1:])
        _validate_configuration(ports, combination, rank)
        tap_count, alpha, beta = COMBINATIONS[combination]
        max_ports = cell.ports * (cell.subbands // tap_count)
        if ports > max_ports:
            raise InvalidInputError(
                f"the CSI-RS port count must be at most {max_ports} for {cell.ports} antennas and "
                f"{cell.subbands} subbands, got {ports}"
            )
        self.pilot_ports = ports
        self._design = PilotDesign(cell, ports, tap_count, has_port_selection=alpha < 1)
        self.selected_port_count = round(alpha * ports / 2)
        self.tap_count = tap_count
        self.port_sets = SubsetIndexer(ports // 2, self.selected_port_count)
        self.sends_all_coefficients = beta == 1 and rank <= 2
        coefficient_count = 2 * self.selected_port_count * tap_count
        self.max_layer_nonzero = math.ceil(beta * coefficient_count)
        self.coefficient_format = CoefficientFormat(
            rank=rank,
            beam_count=self.selected_port_count,
            tap_count=tap_count,
            max_layer_nonzero=self.max_layer_nonzero,
            strongest_range=coefficient_count,
            has_bitmaps=not self.sends_all_coefficients,
        )
        self.packer = Packer([self.port_sets.field_size, *self.coefficient_format.field_sizes])
        self.bits = self.packer.bits
        delays = np.arange(_DELAY_OVERSAMPLING * cell.subbands) / _DELAY_OVERSAMPLING
        self._delay_ramps = compute_phasor(
            np.outer(delays, np.arange(cell.subbands)) / cell.subbands
        )
        self._dft = self._delay_ramps[::_DELAY_OVERSAMPLING][:tap_count].T.copy()

    @property
    @override
    def identity(self) -> str:
        """The name and the CSI-RS design's version, on which a payload's meaning depends."""
        return f"{self.name}, pilots 1"

    @override
    def sound(self, h_ul: Complex) -> State:
        return {"pilots": self._design.compute_pilots(h_ul)}

    @override
    def pilots(self, state: State) -> Complex:
        pilots = state["pilots"]
        if self.cell.polarisations == 1:
            return pilots
        sample_count, subband_count, element_count, port_count = pilots.shape
        shape = sample_count, subband_count, 2 * element_count, 2 * port_count
        block_diagonal = np.zeros(shape, np.complex64)
        block_diagonal[:, :, :element_count, :port_count] = pilots
        block_diagonal[:, :, element_count:, port_count:] = pilots
        return block_diagonal

    @override
    def lengths(self, payload: Bytes, state: State) -> Ints:
        coefficients = self.coefficient_format.parse_fields(self.packer.unpack(payload)[:, 1:])
        return self.bits - self.coefficient_format.count_unused_bits(coefficients)

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        """Fit all coefficients, keep the strongest, and refit. The standard leaves this open."""
        tap_channel = self._expand_taps(normalise_gain(measured.h))
        values = self._estimate_coefficients(measured.vectors)
        values = _refine_coefficients(
            tap_channel, values, np.ones(values.shape, bool), _DENSE_ITERATIONS
        )

        power = compute_power(values).reshape(len(values), -1, self.pilot_ports // 2)
        ports = find_largest_indices(power.sum(axis=1), self.selected_port_count)
        index = self._locate_coefficients(ports)
        is_selected = np.zeros(values.shape, bool)
        is_selected[index] = self.coefficient_format.select_nonzero_coefficients(
            compute_power(values[index])
        )
        values = _refine_coefficients(
            tap_channel, values * is_selected, is_selected, _SPARSE_ITERATIONS
        )[index]

        strongest = find_argmax(compute_power(values))
        values = normalise_to_strongest(values, strongest)
        if not self.sends_all_coefficients:
            values *= np.abs(values) > _MIN_RELATIVE_AMPLITUDE
        fields = self.coefficient_format.build_fields(
            self.coefficient_format.quantize_values(values, strongest)
        )
        return self.packer.pack(np.column_stack([self.port_sets.encode_subset(ports), fields]))

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        """Apply the CSI-RS precoder to the port weights of table 5.2.2.2.7-3."""
        values = self._decode_coefficients(payload).reshape(
            len(payload), self.rank, self.tap_count, -1
        )
        precoder = (self._dft @ values).swapaxes(1, 2) @ self.pilots(state).swapaxes(2, 3)
        # Ports and taps can cancel on a subband, which then gets the first antenna.
        is_cancelled = np.abs(precoder).max(axis=-1) < _MIN_SUBBAND_AMPLITUDE
        if is_cancelled.any():
            precoder[is_cancelled, 0] += 1
        return unit(precoder).swapaxes(2, 3), {}

    @override
    def effective_channel(self, measured: Measurement, payload: Bytes, state: State) -> Complex:
        """Assume that the ports are orthonormal on each subband, as they are over the band."""
        weights = orthonormal(unit(self._decode_coefficients(payload)).swapaxes(1, 2))
        return self._expand_taps(measured.h) @ weights[:, None]

    def _decode_coefficients(self, payload: Bytes) -> Complex:
        """Return the coefficients of all ports, as `[sample, layer, tap * P + port]`."""
        fields = self.packer.unpack(payload)
        selected = self.coefficient_format.dequantize_values(
            self.coefficient_format.parse_fields(fields[:, 1:])
        )
        values = np.zeros(
            (len(payload), self.rank, self.tap_count * self.pilot_ports), np.complex64
        )
        ports = self.port_sets.decode_subset(fields[:, 0])
        values[self._locate_coefficients(ports)] = selected.reshape(*selected.shape[:2], -1)
        return values

    def _locate_coefficients(self, ports: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the index into `[sample, layer, tap * P + port]` of `ports` in both halves."""
        half_starts = np.arange(2 * self.tap_count)[:, None] * (self.pilot_ports // 2)
        indices = (half_starts + ports[:, None]).reshape(len(ports), 1, -1)
        return np.arange(len(ports))[:, None, None], np.arange(self.rank)[:, None], indices

    def _expand_taps(self, h: Complex) -> Complex:
        """Return each coefficient's channel, as `[sample, subband, ue_antenna, tap * P + port]`."""
        return (h[:, :, :, None] * self._dft[:, None, :, None]).reshape(*h.shape[:3], -1)

    def _estimate_coefficients(self, vectors: Complex) -> Complex:
        """Return initial coefficients: align adjacent subbands' phases, and find the best delay."""
        w = vectors.transpose(0, 3, 1, 2).copy()
        phases = np.angle(np.vecdot(w[:, :, 1:], w[:, :, :-1])).cumsum(axis=2)
        w[:, :, 1:] *= compute_phasor(phases / (2 * np.pi))[..., None]
        spectrum = self._delay_ramps.conj() @ w
        delay_count = len(self._delay_ramps)
        tap_offsets = _DELAY_OVERSAMPLING * np.arange(self.tap_count)
        delays = (np.arange(delay_count)[:, None] + tap_offsets) % delay_count
        best = find_argmax(compute_power(spectrum).sum(axis=3)[..., delays].sum(axis=3))
        return np.take_along_axis(spectrum, delays[best][..., None], 2).reshape(*best.shape, -1)


@kernel
def _refine_coefficients(
    tap_channel: Complex, values: Complex, is_selected: Mask, iterations: int
) -> Complex:
    """Alternate between each subband's receive vectors and the coefficients that serve them best.

    A layer's receive vector is orthogonal to those before it. Every subband has the same weight,
    whatever its power and its phase.

    Args:
        tap_channel: `[sample, subband, ue_antenna, coefficient]`.
        values: `[sample, layer, coefficient]`, the initial coefficients.
        is_selected: The coefficients that may be nonzero.
    """
    sample_count, subbands, antenna_count, coefficient_count = tap_channel.shape
    # Splitting this statement makes LLVM round the sums differently, which changes some payloads.
    values, layers = values.copy(), values.shape[1]
    receive = np.empty((layers, antenna_count), np.complex64)
    matched = np.empty(coefficient_count, np.complex64)
    summed = np.empty((layers, coefficient_count), np.complex64)

    def normalise_vector(vector: Complex) -> None:
        energy = np.float32(1e-30)
        for value in vector:
            energy += value.real**2 + value.imag**2
        scale = np.float32(1) / np.sqrt(energy)
        for i in range(len(vector)):
            vector[i] *= scale

    for n in range(sample_count):
        for _ in range(iterations):
            summed.fill(0)
            for s in range(subbands):
                for layer in range(layers):
                    combiner = receive[layer]
                    for a in range(antenna_count):
                        total = np.complex64(0)
                        for i in range(coefficient_count):
                            total += tap_channel[n, s, a, i] * values[n, layer, i]
                        combiner[a] = total
                    for earlier in receive[:layer]:
                        total = np.complex64(0)
                        for a in range(antenna_count):
                            total += earlier[a].conjugate() * combiner[a]
                        for a in range(antenna_count):
                            combiner[a] -= total * earlier[a]
                    normalise_vector(combiner)
                    matched.fill(0)
                    for a in range(antenna_count):
                        for i in range(coefficient_count):
                            matched[i] += tap_channel[n, s, a, i].conjugate() * combiner[a]
                    normalise_vector(matched)
                    for i in range(coefficient_count):
                        summed[layer, i] += matched[i]
            for layer in range(layers):
                for i in range(coefficient_count):
                    values[n, layer, i] = summed[layer, i] if is_selected[n, layer, i] else 0
    return values


def _validate_configuration(ports: int, combination: int, rank: int) -> None:
    """Raise `InvalidInputError` for a configuration that the standard does not allow."""
    clause = "5.2.2.2.9a" if ports in PILOT_PORTS[-2:] else "5.2.2.2.7"
    if ports not in PILOT_PORTS:
        allowed = ", ".join(map(str, PILOT_PORTS))
        reason = f"with 5.2.2.2.9a, allows only {allowed} CSI-RS ports, got {ports}"
    elif combination not in COMBINATIONS:
        reason = f"has only combinations 1 to 8, got {combination}"
    elif combination in _EXCLUDED_COMBINATIONS.get(ports, ()):
        reason = f"excludes combination {combination} at {ports} CSI-RS ports"
    elif (ports, combination) == (4, 5) and rank > 2:
        reason = f"allows combination 5 at 4 CSI-RS ports only at ranks 1 and 2, got {rank}"
    else:
        return
    raise InvalidInputError(f"TS 38.214, clause {clause}, {reason}")
