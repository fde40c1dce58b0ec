"""The quantised coefficients of a Type II report, which Rel-16 and Rel-17 share, and their bits."""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Complex, Ints, Mask, Real, compute_phasor
from csilink.codecs.nr.selection import compute_field_size, find_argmax, mask_largest
from csilink.errors import InvalidInputError

REFERENCE_AMPLITUDES = 2 ** (np.arange(-15, 1, dtype=np.float32) / 4)
"""Table 5.2.2.2.5-2. Index 0 is reserved, and no encoder sends it."""
AMPLITUDES = 2 ** (np.arange(-7, 1, dtype=np.float32) / 2)
"""Table 5.2.2.2.5-3."""
PHASE_COUNT = 16
_COEFFICIENT_BITS = 7
"""The bits of one amplitude and one phase."""
_MIN_STRONGEST_AMPLITUDE = 1e-15


@dataclass(frozen=True, kw_only=True)
class Coefficients:
    """The quantised coefficients of a batch of reports.

    Unless noted, the arrays are `[sample, layer, tap * 2L + polarisation * L + beam]`.

    Attributes:
        is_nonzero: The bitmap (i1,7).
        strongest: `[sample, layer]`, the index of the coefficient that is 1 (i1,8).
        reference: `[sample, layer]`, the other polarisation's reference amplitude index (i2,3).
        amplitude: The amplitude index, relative to the polarisation's reference (i2,4).
        phase: The phase index (i2,5).
    """

    is_nonzero: Mask
    strongest: Ints
    reference: Ints
    amplitude: Ints
    phase: Ints


class CoefficientFormat:
    """Converts between complex coefficients, `Coefficients` and the fields of a payload.

    The fields are the layers' i1,7, their i1,8, their i2,3, and then i2,4 and i2,5 of each other
    coefficient, at the widths of TS 38.212. The bitmaps come before the fields that they count, so
    a payload needs no CSI Part 1, and zeros pad it to the largest report. Any fields parse to a
    valid report.

    Args:
        beam_count: L.
        tap_count: M.
        max_layer_nonzero: K0, the maximum number of nonzero coefficients in one layer. All layers
            together have at most twice that.
        strongest_range: i1,8 is an index among this many leading coefficients. With None it counts
            the set bits of the bitmap, as Rel-16 does at rank 1.
        has_bitmaps: If false, every coefficient is sent.

    Attributes:
        field_sizes: The number of values of each field.
    """

    def __init__(
        self,
        *,
        rank: int,
        beam_count: int,
        tap_count: int,
        max_layer_nonzero: int,
        strongest_range: int | None,
        has_bitmaps: bool = True,
    ) -> None:
        if rank > 2 * max_layer_nonzero:
            raise InvalidInputError(
                f"rank must be at most 2 K0 = {2 * max_layer_nonzero}, the coefficients of one "
                f"report (TS 38.214, clause 5.2.2.2.5), got {rank}"
            )
        self._rank = rank
        self._beam_count = beam_count
        self._layer_size = 2 * beam_count * tap_count
        self._max_layer_nonzero = max_layer_nonzero
        self._max_nonzero = min(rank, 2) * max_layer_nonzero
        self._strongest_range = strongest_range
        self._bitmap_bits = rank * self._layer_size if has_bitmaps else 0
        self.field_sizes = [
            *[2] * self._bitmap_bits,
            *[compute_field_size(strongest_range or max_layer_nonzero)] * rank,
            *[len(REFERENCE_AMPLITUDES)] * rank,
            *[len(AMPLITUDES), PHASE_COUNT] * (self._max_nonzero - rank),
        ]

    def select_nonzero_coefficients(self, power: Real) -> Mask:
        """Return a mask of the strongest of `power[sample, layer, candidate]` that fit a report."""
        is_selected = mask_largest(power, self._max_layer_nonzero)
        if self._rank > 2:
            priority = power * is_selected
            # Each layer must keep its strongest coefficient.
            samples, layers = np.ogrid[: len(power), : self._rank]
            priority[samples, layers, find_argmax(power)] = power.max(axis=(1, 2))[:, None] * 2
            fits_total = mask_largest(priority.reshape(len(power), -1), self._max_nonzero)
            is_selected &= fits_total.reshape(power.shape)
        return is_selected

    def quantize_values(self, values: Complex, strongest: Ints) -> Coefficients:
        """Quantise `values`, which are relative to the strongest, and zero where not to be sent."""
        magnitude = np.abs(values)
        is_weaker = self._mask_weaker_polarisation(strongest)
        reference = 1 + _find_nearest((magnitude * is_weaker).max(axis=2), REFERENCE_AMPLITUDES[1:])
        scale = np.where(is_weaker, REFERENCE_AMPLITUDES[reference, None], 1)
        phase_steps = np.rint(np.angle(values) * (PHASE_COUNT / (2 * np.pi))).astype(np.int64)
        return Coefficients(
            is_nonzero=(magnitude > 0) | (self._bitmap_bits == 0),
            strongest=strongest,
            reference=reference,
            amplitude=_find_nearest(magnitude / scale, AMPLITUDES),
            phase=phase_steps % PHASE_COUNT,
        )

    def dequantize_values(self, coefficients: Coefficients) -> Complex:
        """Return the complex coefficients, as `[sample, layer, tap, 2L]`."""
        is_weaker = self._mask_weaker_polarisation(coefficients.strongest)
        scale = np.where(is_weaker, REFERENCE_AMPLITUDES[coefficients.reference, None], 1)
        magnitude = scale * coefficients.is_nonzero * AMPLITUDES[coefficients.amplitude]
        values: Complex = magnitude * compute_phasor(coefficients.phase / PHASE_COUNT)
        return values.reshape(len(values), self._rank, -1, 2 * self._beam_count)

    def build_fields(self, coefficients: Coefficients) -> Ints:
        """Return the payload's fields, as `[sample, field]`."""
        is_nonzero = coefficients.is_nonzero
        sample_count = len(is_nonzero)
        indicator = coefficients.strongest
        if self._strongest_range is None:
            is_before_strongest = np.arange(self._layer_size) < coefficients.strongest[..., None]
            indicator = (is_nonzero & is_before_strongest).sum(axis=2)
        is_coded = is_nonzero & ~self._mask_strongest(coefficients.strongest)
        pairs = np.zeros((sample_count, self._max_nonzero - self._rank, 2), np.int64)
        pairs[_locate_coded_values(is_coded)] = np.stack(
            [coefficients.amplitude[is_coded], coefficients.phase[is_coded]], axis=1
        )
        bitmaps = is_nonzero.reshape(sample_count, -1)[:, : self._bitmap_bits]
        groups = [bitmaps, indicator, coefficients.reference, pairs.reshape(sample_count, -1)]
        return np.concatenate(groups, axis=1)

    def parse_fields(self, fields: Ints) -> Coefficients:
        """Invert `build_fields`. Coefficients beyond the report's capacity are dropped."""
        rank = self._rank
        shape = len(fields), rank, self._layer_size
        bitmaps, rest = fields[:, : self._bitmap_bits], fields[:, self._bitmap_bits :]
        indicator, reference, pairs = rest[:, :rank], rest[:, rank : 2 * rank], rest[:, 2 * rank :]
        is_nonzero = bitmaps.reshape(shape) == 1 if self._bitmap_bits else np.ones(shape, bool)
        if self._strongest_range is None:
            is_nonzero[..., 0] |= ~is_nonzero.any(axis=2)
            running_count = is_nonzero.cumsum(axis=2)
            nonzero_count = np.minimum(running_count[..., -1:], self._max_layer_nonzero)
            strongest = (running_count > indicator[..., None] % nonzero_count).argmax(axis=2)
        else:
            strongest = indicator % self._strongest_range
        is_strongest = self._mask_strongest(strongest)
        is_coded = is_nonzero & ~is_strongest
        is_coded &= is_coded.cumsum(axis=2) < self._max_layer_nonzero
        if rank > 2:
            is_coded &= _count_across_layers(is_coded) <= self._max_nonzero - rank
        slots = _locate_coded_values(is_coded)
        amplitude = np.full(shape, len(AMPLITUDES) - 1)
        amplitude[is_coded] = pairs[:, ::2][slots]
        phase = np.zeros(shape, np.int64)
        phase[is_coded] = pairs[:, 1::2][slots]
        return Coefficients(
            is_nonzero=is_coded | is_strongest,
            strongest=strongest,
            reference=reference,
            amplitude=amplitude,
            phase=phase,
        )

    def count_unused_bits(self, coefficients: Coefficients) -> Ints:
        """Return how much shorter than the largest report each report is in the standard's UCI."""
        unused_bits = self.count_padding_bits(coefficients)
        if self._strongest_range is None:
            nonzero_count = coefficients.is_nonzero.sum(axis=(1, 2))
            indicator_bits = np.ceil(np.log2(nonzero_count)).astype(np.int64)
            unused_bits += (self._max_layer_nonzero - 1).bit_length() - indicator_bits
        return unused_bits

    def count_padding_bits(self, coefficients: Coefficients) -> Ints:
        """Return the number of zeros at each payload's end, which replace unsent coefficients."""
        unsent_count = self._max_nonzero - coefficients.is_nonzero.sum(axis=(1, 2))
        padding_bits: Ints = _COEFFICIENT_BITS * unsent_count
        return padding_bits

    def _mask_strongest(self, strongest: Ints) -> Mask:
        mask: Mask = np.arange(self._layer_size) == strongest[..., None]
        return mask

    def _mask_weaker_polarisation(self, strongest: Ints) -> Mask:
        """Return a mask of the coefficients whose polarisation is not the strongest one's."""
        blocks = np.arange(self._layer_size) // self._beam_count
        mask: Mask = (blocks - strongest[..., None] // self._beam_count) % 2 == 1
        return mask


def normalise_to_strongest(values: Complex, strongest: Ints) -> Complex:
    """Scale `values[sample, layer, coefficient]` to make the strongest 1, even in a zero layer."""
    index = *np.indices(strongest.shape, sparse=True), strongest
    strongest_values = values[index]
    divisor = np.where(abs(strongest_values) > _MIN_STRONGEST_AMPLITUDE, strongest_values, np.inf)
    normalised: Complex = values / divisor[..., None]
    normalised[index] = 1
    return normalised


def _count_across_layers(mask: Mask) -> Ints:
    """Return the running count of `mask[sample, layer, coefficient]` within each sample."""
    return mask.reshape(len(mask), -1).cumsum(axis=1).reshape(mask.shape)


def _locate_coded_values(is_coded: Mask) -> tuple[Ints, Ints]:
    """Return each coded coefficient's sample, and its index among that payload's coefficients."""
    return is_coded.nonzero()[0], _count_across_layers(is_coded)[is_coded] - 1


def _find_nearest(values: Real, levels: Real) -> Ints:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
