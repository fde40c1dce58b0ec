"""A Type II report's coefficients under the standard's names: i1,7, i1,8, i2,3, i2,4 and i2,5."""

from dataclasses import dataclass, replace

import numpy as np

from csilink.arrays import Ints, Mask
from csilink.codecs.nr.coefficients import (
    AMPLITUDES,
    PHASE_COUNT,
    REFERENCE_AMPLITUDES,
    Coefficients,
)
from csilink.codecs.nr.pmi import Pmi
from csilink.codecs.nr.uci_fields import compute_width
from csilink.errors import InvalidInputError

REFERENCE_WIDTH = compute_width(len(REFERENCE_AMPLITUDES))
AMPLITUDE_WIDTH = compute_width(len(AMPLITUDES))
PHASE_WIDTH = compute_width(PHASE_COUNT)
MAX_AMPLITUDE = len(AMPLITUDES) - 1
_MAX_REFERENCE = len(REFERENCE_AMPLITUDES) - 1


@dataclass(frozen=True, kw_only=True)
class CoefficientIndices:
    """Converts between a `Pmi` and the `Coefficients` of one sample, and validates the former.

    Attributes:
        shape: That of i1,7, i2,4 and i2,5: the rank, M, and 2L or K1.
        max_layer_nonzero: K0.
        strongest_range: i1,8 is an index among this many leading coefficients. With None it counts
            the set bits of tap 0, as in Rel-16 at rank 1.
    """

    shape: tuple[int, int, int]
    max_layer_nonzero: int
    strongest_range: int | None

    @property
    def rank(self) -> int:
        """The number of layers."""
        return self.shape[0]

    @property
    def max_nonzero(self) -> int:
        """The highest K_NZ."""
        return min(self.rank, 2) * self.max_layer_nonzero

    def compute_strongest_width(self, nonzero_count: int) -> int:
        """Return the bits of each i1,8 in a UCI with K_NZ = `nonzero_count`."""
        return compute_width(self.strongest_range or nonzero_count)

    def compute_strongest_indicator(self, coefficients: Coefficients) -> Ints:
        """Return i1,8, as `[layer]`."""
        strongest: Ints = coefficients.strongest[0]
        if self.strongest_range:
            return strongest
        return np.array([coefficients.is_nonzero[0, 0, : strongest[0]].sum()])

    def add_indices(self, pmi: Pmi, coefficients: Coefficients) -> Pmi:
        """Return `pmi` with the coefficients' indices. Those of a zero coefficient are 0."""
        is_nonzero = coefficients.is_nonzero.reshape(self.shape)
        references = np.repeat(coefficients.reference[0, :, None], 2, axis=1)
        references[self._locate_strong_polarisation(coefficients.strongest[0])] = _MAX_REFERENCE
        return replace(
            pmi,
            i1_7=is_nonzero.astype(np.int64),
            i1_8=self.compute_strongest_indicator(coefficients),
            i2_3=references,
            i2_4=np.where(is_nonzero, coefficients.amplitude.reshape(self.shape), 0),
            i2_5=np.where(is_nonzero, coefficients.phase.reshape(self.shape), 0),
        )

    def read_coefficients(self, pmi: Pmi) -> Coefficients:
        """Invert `add_indices`, or raise `InvalidInputError` with the name of an invalid index."""
        bitmap = self.read_bitmap(pmi)
        strongest = self.locate_strongest(pmi, bitmap)
        self.check_strongest(bitmap, strongest)
        references = pmi.read_index("i2_3", len(REFERENCE_AMPLITUDES), (self.rank, 2), minimum=1)
        amplitude = pmi.read_index("i2_4", len(AMPLITUDES), self.shape)
        phase = pmi.read_index("i2_5", PHASE_COUNT, self.shape)

        layers, polarisation = self._locate_strong_polarisation(strongest)
        _check_fixed_values("i2_3", references, (layers, polarisation), _MAX_REFERENCE)
        _check_fixed_values("i2_4", amplitude, self._split_strongest(strongest), MAX_AMPLITUDE)
        _check_fixed_values("i2_5", phase, self._split_strongest(strongest), 0)
        return Coefficients(
            is_nonzero=bitmap[None],
            strongest=strongest[None],
            reference=references[layers, 1 - polarisation][None],
            amplitude=amplitude.reshape(1, self.rank, -1),
            phase=phase.reshape(1, self.rank, -1),
        )

    def read_bitmap(self, pmi: Pmi) -> Mask:
        """Return i1,7 as `[layer, coefficient]`, if its set bits are within the clause's limits."""
        bitmap: Mask = pmi.read_index("i1_7", 2, self.shape).reshape(self.rank, -1) == 1
        layer_counts = bitmap.sum(axis=1)
        for layer, count in enumerate(layer_counts):
            if not 1 <= count <= self.max_layer_nonzero:
                raise InvalidInputError(
                    f"i1_7[{layer}] must have 1 to K0 = {self.max_layer_nonzero} set bits, "
                    f"got {count}"
                )
        if layer_counts.sum() > self.max_nonzero:
            raise InvalidInputError(
                f"i1_7 must have at most 2 K0 = {self.max_nonzero} set bits, "
                f"got {layer_counts.sum()}"
            )
        return bitmap

    def locate_strongest(self, pmi: Pmi, bitmap: Mask) -> Ints:
        """Return the index in `bitmap[layer, coefficient]` that each layer's i1,8 identifies."""
        if self.strongest_range:
            return pmi.read_index("i1_8", self.strongest_range, (self.rank,))
        candidates = np.flatnonzero(bitmap[0, : self.shape[2]])
        if not len(candidates):
            raise InvalidInputError(
                "i1_7[0][0] must have a set bit, as i1_8's coefficient is on tap 0, got none"
            )
        return candidates[pmi.read_index("i1_8", len(candidates), (1,))]

    def check_strongest(self, bitmap: Mask, strongest: Ints) -> None:
        """Raise `InvalidInputError` unless the bitmap has each layer's strongest coefficient."""
        bits = bitmap.reshape(self.shape).astype(np.int64)
        _check_fixed_values("i1_7", bits, self._split_strongest(strongest), 1)

    def _split_strongest(self, strongest: Ints) -> tuple[Ints, ...]:
        """Return the index of the strongest coefficients in `[layer, tap, beam]`."""
        return np.arange(self.rank), *np.divmod(strongest, self.shape[2])

    def _locate_strong_polarisation(self, strongest: Ints) -> tuple[Ints, Ints]:
        """Return the index of the strongest coefficients in `[layer, polarisation]`."""
        return np.arange(self.rank), strongest // (self.shape[2] // 2) % 2


def mask_coded(is_nonzero: Mask, strongest: Ints) -> Mask:
    """Return which of `is_nonzero[..., layer, coefficient]` have their i2,4 and i2,5 sent."""
    is_coded: Mask = is_nonzero & (np.arange(is_nonzero.shape[-1]) != strongest[..., None])
    return is_coded


def _check_fixed_values(name: str, values: Ints, index: tuple[Ints, ...], expected: int) -> None:
    """Raise `InvalidInputError` unless `values[index]` is what the clause fixes for i1,8's."""
    for position in zip(*index, strict=True):
        if values[position] != expected:
            subscripts = "".join(f"[{each}]" for each in position)
            raise InvalidInputError(
                f"{name}{subscripts} must be {expected} for the strongest coefficient, which i1_8 "
                f"selects, got {values[position]}"
            )
