"""Rel-16 enhanced Type II (clause 5.2.2.2.5), with one precoder a subband (R = 1).

On Rel-19's larger arrays (5.2.2.2.5a) only the choice of beams grows.
"""

import math
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, compute_phasor, unit
from csilink.channel.cell import Cell
from csilink.codecs.nr.coefficients import (
    AMPLITUDES,
    CoefficientFormat,
    Coefficients,
    normalise_to_strongest,
)
from csilink.codecs.nr.grid import BeamGrid
from csilink.codecs.nr.selection import (
    SubsetIndexer,
    compute_power,
    find_argmax,
    find_largest_indices,
    mask_largest,
)
from csilink.codecs.payload import Packer
from csilink.codecs.scheme import Measurement, Scheme, State
from csilink.errors import InvalidInputError

COMBINATIONS = {
    1: (2, 1 / 4, 1 / 8, 1 / 4),
    2: (2, 1 / 4, 1 / 8, 1 / 2),
    3: (4, 1 / 4, 1 / 8, 1 / 4),
    4: (4, 1 / 4, 1 / 8, 1 / 2),
    5: (4, 1 / 4, 1 / 4, 3 / 4),
    6: (4, 1 / 2, 1 / 4, 1 / 2),
    7: (6, 1 / 4, 0, 1 / 2),
    8: (6, 1 / 4, 0, 3 / 4),
}
"""L, p at ranks 1 and 2, p at ranks 3 and 4, and β, by paramCombination-r16: table 5.2.2.2.5-1."""
_PHASE_ITERATIONS = 4
_STRONGEST_BEAM_BONUS = 0.01
"""Extra weight for the strongest beam: power in fewer beams needs fewer coefficients."""
_MIN_SUBBAND_WEIGHT = 1e-4


class EnhancedTypeTwo(Scheme):
    """Rel-16 eType II: the layers share L beams, and each combines them on its own M delay taps.

    The PMI is i1,1, i1,2, each layer's i1,6, and then a `CoefficientFormat`.

    Attributes:
        beam_count: L.
        tap_count: M.
        max_layer_nonzero: K0.
    """

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        self.grid = BeamGrid(cell)
        combination = int(name[-1])
        _validate_configuration(combination, cell.ports, rank)
        beam_count, p, high_rank_p, beta = COMBINATIONS[combination]
        self.beam_count = beam_count
        self.tap_count = math.ceil((p if rank <= 2 else high_rank_p) * cell.subbands)
        self._beam_sets = SubsetIndexer(self.grid.element_count, beam_count)
        self.tap_sets = SubsetIndexer(cell.subbands - 1, self.tap_count - 1)
        self.max_layer_nonzero = math.ceil(beta * 2 * beam_count * math.ceil(p * cell.subbands))
        self.coefficient_format = CoefficientFormat(
            rank=rank,
            beam_count=beam_count,
            tap_count=self.tap_count,
            max_layer_nonzero=self.max_layer_nonzero,
            strongest_range=2 * beam_count if rank > 1 else None,
        )
        self.packer = Packer(
            [
                math.prod(self.grid.oversampling),
                self._beam_sets.field_size,
                *[self.tap_sets.field_size] * rank,
                *self.coefficient_format.field_sizes,
            ]
        )
        self.bits = self.packer.bits
        subbands = np.arange(cell.subbands)
        self._dft = compute_phasor(np.outer(subbands, subbands) / cell.subbands)

    @property
    @override
    def identity(self) -> str:
        return f"EnhancedTypeTwo(combination={self.name[-1]})"

    @override
    def lengths(self, payload: Bytes, state: State) -> Ints:
        coefficients = self.coefficient_format.parse_fields(
            self.packer.unpack(payload)[:, 2 + self.rank :]
        )
        return self.bits - self.coefficient_format.count_unused_bits(coefficients)

    @override
    def count_payload_bits(self, payload: Bytes, state: State) -> Ints:
        """At rank 1, the payload has i1,8 at its largest width, and `lengths` at the standard's."""
        coefficients = self.coefficient_format.parse_fields(
            self.packer.unpack(payload)[:, 2 + self.rank :]
        )
        return self.bits - self.coefficient_format.count_padding_bits(coefficients)

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        """Select the beams, and then the taps and coefficients. The standard leaves this open."""
        w = np.ascontiguousarray(measured.vectors.transpose(0, 3, 1, 2))
        rotation, beams = self._select_beams(w)
        basis = self.grid.bases[rotation[:, None], beams].conj().swapaxes(1, 2)
        weights = w.reshape(len(w), -1, basis.shape[1]) @ basis
        spectrum = self._compute_sparse_spectrum(weights.reshape(*w.shape[:3], -1))
        taps, coefficients = self._quantize_spectrum(spectrum)
        bases = (
            rotation,
            self._beam_sets.encode_subset(beams),
            self.tap_sets.encode_subset(taps[..., 1:] - 1),
        )
        return self.packer.pack(
            np.column_stack([*bases, self.coefficient_format.build_fields(coefficients)])
        )

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        """Build the precoders of table 5.2.2.2.5-5."""
        fields = self.packer.unpack(payload)
        sample_count = len(payload)
        taps = np.zeros((sample_count, self.rank, self.tap_count), np.int64)
        taps[..., 1:] = self.tap_sets.decode_subset(fields[:, 2 : 2 + self.rank]) + 1
        values = self.coefficient_format.dequantize_values(
            self.coefficient_format.parse_fields(fields[:, 2 + self.rank :])
        )
        weights = self._dft[taps].swapaxes(2, 3) @ values
        # Taps can cancel on a subband, which then gets the first beam.
        is_cancelled = np.abs(weights).max(axis=-1) < _MIN_SUBBAND_WEIGHT
        if is_cancelled.any():
            weights[is_cancelled, 0] += 1
        beams = self.grid.bases[fields[:, :1], self._beam_sets.decode_subset(fields[:, 1])]
        precoder = weights.reshape(sample_count, -1, self.beam_count) @ beams
        return unit(precoder.reshape(*weights.shape[:3], -1)).transpose(0, 2, 3, 1), {}

    def _select_beams(self, w: Complex) -> tuple[Ints, Ints]:
        """Return the rotation whose L strongest beams have the most power, and those beams."""
        gains = self.grid.compute_gains(w)
        beam_power = compute_power(gains.reshape(len(w), -1, *gains.shape[-2:])).sum(axis=1)
        top_powers = np.sort(beam_power)[..., -self.beam_count :]
        rotation = find_argmax(
            top_powers.sum(axis=-1) + _STRONGEST_BEAM_BONUS * top_powers[..., -1]
        )
        beams = find_largest_indices(beam_power[np.arange(len(w)), rotation], self.beam_count)
        return rotation, beams

    def _compute_sparse_spectrum(self, weights: Complex) -> Complex:
        """Transform `[sample, layer, subband, 2L]` to taps, and keep what fits in a report.

        A subband's phase is free. It starts as the one that makes the strongest beam real, and
        each iteration aligns it with the precoder that the selected coefficients give.
        """
        samples, layers = np.ogrid[: len(weights), : self.rank]
        reference = weights[samples, layers, :, find_argmax(compute_power(weights).sum(axis=2))]
        for _ in range(_PHASE_ITERATIONS):
            rotated = weights * compute_phasor(np.angle(reference) / (-2 * np.pi))[..., None]
            spectrum = self._dft.conj() @ rotated
            power = compute_power(spectrum)
            power *= mask_largest(power.sum(axis=3), self.tap_count)[..., None]
            is_selected = self.coefficient_format.select_nonzero_coefficients(
                power.reshape(*power.shape[:2], -1)
            )
            spectrum *= is_selected.reshape(power.shape) & (power > 0)
            reference = np.vecdot(self._dft @ spectrum, weights)
        return spectrum

    def _quantize_spectrum(self, spectrum: Complex) -> tuple[Ints, Coefficients]:
        """Return the M taps of each layer, and the coefficients on them."""
        sample_count, rank, subband_count, port_count = spectrum.shape
        samples, layers, tap_offsets = np.ogrid[:sample_count, :rank, :subband_count]
        power = compute_power(spectrum).reshape(sample_count, rank, -1)
        strongest_tap, strongest = np.divmod(find_argmax(power), port_count)
        # The report counts taps from the strongest coefficient's, which only rotates each subband.
        shifted_taps = (tap_offsets + strongest_tap[..., None]) % subband_count
        shifted = spectrum[samples, layers, shifted_taps].reshape(sample_count, rank, -1)
        normalised = normalise_to_strongest(shifted, strongest).reshape(spectrum.shape)
        normalised *= np.abs(normalised) > AMPLITUDES[0] / 2
        taps = find_largest_indices(np.array(normalised.any(axis=3), float), self.tap_count)
        values = normalised[samples, layers, taps].reshape(sample_count, rank, -1)
        return taps, self.coefficient_format.quantize_values(values, strongest)


def _validate_configuration(combination: int, port_count: int, rank: int) -> None:
    """Raise `InvalidInputError` for a configuration that the standard does not allow."""
    if port_count < 4:
        reason = f"needs at least 4 ports, got {port_count}"
    elif combination > 6 and port_count < 32:
        reason = f"allows combinations 7 and 8 only from 32 ports, got {port_count}"
    elif combination > 2 and port_count == 4:
        reason = f"allows only combinations 1 and 2 at 4 ports, got {combination}"
    elif combination > 6 and rank > 2:
        reason = f"allows combinations 7 and 8 only at ranks 1 and 2, got {rank}"
    else:
        return
    raise InvalidInputError(f"TS 38.214, clause 5.2.2.2.5, {reason}")
