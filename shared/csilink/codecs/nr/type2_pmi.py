"""The PMI and CSI Part 2 of eType II and of Rel-17's port selection.

The widths are those of TS 38.212, tables 6.3.2.1.2-1A and -2B, and the groups those of tables -5A
and -5B. The priorities are those of TS 38.214, clause 5.2.3.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Complex, Ints, Mask, compute_phasor, unit
from csilink.codecs.nr.coefficient_indices import (
    AMPLITUDE_WIDTH,
    MAX_AMPLITUDE,
    PHASE_WIDTH,
    REFERENCE_WIDTH,
    CoefficientIndices,
    mask_coded,
)
from csilink.codecs.nr.coefficients import Coefficients
from csilink.codecs.nr.etype2 import EnhancedTypeTwo
from csilink.codecs.nr.fetype2 import FurtherEnhancedTypeTwo
from csilink.codecs.nr.pmi import Pmi
from csilink.codecs.nr.pmi_format import (
    PmiFormat,
    decode_standard_matrix,
    read_rotation,
    split_rotation,
)
from csilink.codecs.nr.uci_fields import UciField, compute_width
from csilink.errors import InvalidInputError

type Basis = Mapping[str, Ints]
"""The values of the fields that select the beams or ports and the taps, by name, each flat."""

_COEFFICIENT_NAMES = ("i1_7", "i1_8", "i2_3", "i2_4", "i2_5")
_MIN_SUBBAND_WEIGHT = 1e-4


class TypeTwoFormat(PmiFormat):
    """What both Type II codebooks share: a basis, and coefficients that are sent by priority.

    Args:
        basis_fields: The basis's fields, in the order in which they start a payload.
    """

    def __init__(
        self,
        scheme: EnhancedTypeTwo | FurtherEnhancedTypeTwo,
        indices: CoefficientIndices,
        basis_fields: list[UciField],
    ) -> None:
        self._rank = scheme.rank
        self._packer = scheme.packer
        self._coefficient_format = scheme.coefficient_format
        self._indices = indices
        self._basis_fields = basis_fields

    @property
    def max_nonzero(self) -> int:
        """The highest K_NZ: K0 at rank 1, and otherwise 2 K0."""
        return self._indices.max_nonzero

    def count_nonzero(self, pmi: Pmi) -> int:
        """Return K_NZ, the number of non-zero coefficients of all layers."""
        return int(self._indices.read_bitmap(pmi).sum())

    @override
    def unpack_payload(self, payload: Bytes) -> Pmi:
        fields = self._packer.unpack(payload[None])
        ends = np.cumsum([field.count for field in self._basis_fields])
        *basis_values, coefficient_fields = np.split(fields, ends, axis=1)
        basis = {
            field.name: values[0]
            for field, values in zip(self._basis_fields, basis_values, strict=True)
        }
        coefficients = self._coefficient_format.parse_fields(coefficient_fields)
        return self._indices.add_indices(
            self._build_basis_pmi(self._wrap_basis(basis)), coefficients
        )

    @override
    def pack_payload(self, pmi: Pmi) -> Bytes:
        basis = self._read_basis(pmi)
        coefficient_fields = self._coefficient_format.build_fields(
            self._indices.read_coefficients(pmi)
        )
        basis_values = [basis[field.name] for field in self._basis_fields]
        fields = np.concatenate([*basis_values, coefficient_fields[0]])
        payload: Bytes = self._packer.pack(fields[None])[0]
        return payload

    @override
    def list_part2_fields(self, nonzero_count: int) -> list[UciField]:
        rank = self._rank
        coded_count = nonzero_count - rank
        # Group 1 has the coefficients of high priority, and group 2 those of low priority.
        low_count = min(coded_count, nonzero_count // 2)
        high_count = coded_count - low_count
        high_bitmap_count = low_bitmap_count = 0
        if self._has_bitmap(nonzero_count):
            low_bitmap_count = nonzero_count // 2
            high_bitmap_count = math.prod(self._indices.shape) - low_bitmap_count
        return [
            *(field for field in self._basis_fields if field.group == 0),
            UciField("i1_8", self._indices.compute_strongest_width(nonzero_count), rank),
            UciField("i2_3", REFERENCE_WIDTH, rank, group=1),
            *(field for field in self._basis_fields if field.group == 1),
            UciField("i2_4", AMPLITUDE_WIDTH, high_count, group=1),
            UciField("i2_5", PHASE_WIDTH, high_count, group=1),
            UciField("i1_7", 1, high_bitmap_count, group=1),
            UciField("i2_4", AMPLITUDE_WIDTH, low_count, group=2),
            UciField("i2_5", PHASE_WIDTH, low_count, group=2),
            UciField("i1_7", 1, low_bitmap_count, group=2),
        ]

    @override
    def build_part2_values(self, pmi: Pmi) -> Mapping[str, ArrayLike]:
        basis = self._read_basis(pmi)
        coefficients = self._indices.read_coefficients(pmi)
        order = self._sort_by_priority(basis)
        coded = order[mask_coded(coefficients.is_nonzero, coefficients.strongest).ravel()[order]]
        return {
            **basis,
            "i1_7": coefficients.is_nonzero.ravel()[order],
            "i1_8": self._indices.compute_strongest_indicator(coefficients),
            "i2_3": coefficients.reference,
            "i2_4": coefficients.amplitude.ravel()[coded],
            "i2_5": coefficients.phase.ravel()[coded],
        }

    @override
    def parse_part2_values(self, values: Mapping[str, Ints], nonzero_count: int) -> Pmi:
        """Return the PMI of CSI Part 2. If group 2 was omitted, its coefficients are zero."""
        pmi = self._build_basis_pmi(values)
        order = self._sort_by_priority(self._read_basis(pmi))
        bitmap = self._parse_bitmap(values["i1_7"], order, nonzero_count)
        strongest = self._indices.locate_strongest(replace(pmi, i1_8=values["i1_8"]), bitmap)
        is_omitted = np.zeros(bitmap.shape, bool)
        is_omitted.flat[order[len(values["i1_7"]) :]] = True
        self._indices.check_strongest(bitmap | is_omitted, strongest)
        is_strongest = np.arange(bitmap.shape[1]) == strongest[:, None]
        coded = order[mask_coded(bitmap, strongest).ravel()[order]][: len(values["i2_4"])]

        shape = 1, *bitmap.shape
        is_nonzero = is_strongest.reshape(shape)
        is_nonzero.flat[coded] = True
        amplitude = np.full(shape, MAX_AMPLITUDE)
        amplitude.flat[coded] = values["i2_4"]
        phase = np.zeros(shape, np.int64)
        phase.flat[coded] = values["i2_5"]
        coefficients = Coefficients(
            is_nonzero=is_nonzero,
            strongest=strongest[None],
            reference=values["i2_3"][None],
            amplitude=amplitude,
            phase=phase,
        )
        return self._indices.add_indices(pmi, coefficients)

    def _parse_bitmap(self, bits: Ints, order: Ints, nonzero_count: int) -> Mask:
        """Return i1,7 as `[layer, coefficient]` from its bits by priority. Omitted bits are 0."""
        if not self._has_bitmap(nonzero_count):
            return np.ones(len(order), bool).reshape(self._rank, -1)
        min_count = nonzero_count - (len(order) - len(bits))
        if not min_count <= bits.sum() <= nonzero_count:
            raise InvalidInputError(
                f"i1_7 must have the {nonzero_count} set bits that part1's k_nz gives, got "
                f"{bits.sum()} among {len(bits)} of its {len(order)} bits"
            )
        bitmap = np.zeros(len(order), bool)
        bitmap[order[: len(bits)]] = bits
        return bitmap.reshape(self._rank, -1)

    def _sort_by_priority(self, basis: Basis) -> Ints:
        """Return the flat indices of `[layer, tap, beam]` by ascending Pri(l, i, f).

        Pri = 2L rank π(f) + rank i + l, where 2L is Rel-17's K1.
        """
        layer, _, beam = np.indices(self._indices.shape, sparse=True)
        tap_priority = self._compute_tap_priority(basis)[..., None]
        priority = (beam.size * tap_priority + beam) * self._rank + layer
        return np.argsort(priority, axis=None)

    def _has_bitmap(self, nonzero_count: int) -> bool:
        """Return whether CSI Part 2 has i1,7."""
        return True

    @abstractmethod
    def _read_basis(self, pmi: Pmi) -> Basis:
        """Validate a PMI's basis, and return its fields."""

    @abstractmethod
    def _build_basis_pmi(self, basis: Basis) -> Pmi:
        """Invert `_read_basis`: return a PMI without coefficients."""

    @abstractmethod
    def _wrap_basis(self, basis: Basis) -> Basis:
        """Reduce a payload's combinatorial indices to their ranges, as the decoder does."""

    @abstractmethod
    def _compute_tap_priority(self, basis: Basis) -> Ints:
        """Return π(f), as `[layer or 1, tap]`."""


class EnhancedTypeTwoFormat(TypeTwoFormat):
    """The PMI of clauses 5.2.2.2.5 and 5.2.2.2.5a, for up to 19 precoders, so that i1,5 is 0."""

    index_names = ("i1_1", "i1_2", "i1_5", "i1_6", *_COEFFICIENT_NAMES)

    def __init__(self, scheme: EnhancedTypeTwo) -> None:
        self._scheme = scheme
        self._beam_set_count = math.comb(scheme.grid.element_count, scheme.beam_count)
        self._tap_set_count = math.comb(scheme.cell.subbands - 1, scheme.tap_count - 1)
        indices = CoefficientIndices(
            shape=(scheme.rank, scheme.tap_count, 2 * scheme.beam_count),
            max_layer_nonzero=scheme.max_layer_nonzero,
            strongest_range=2 * scheme.beam_count if scheme.rank > 1 else None,
        )
        basis_fields = [
            UciField("i1_1", compute_width(math.prod(scheme.grid.oversampling))),
            UciField("i1_2", compute_width(self._beam_set_count)),
            UciField("i1_6", compute_width(self._tap_set_count), scheme.rank, group=1),
        ]
        super().__init__(scheme, indices, basis_fields)

    @override
    def build_matrix(self, pmi: Pmi) -> Complex:
        return decode_standard_matrix(self._scheme, self._scheme.grid, self.pack_payload(pmi))

    @override
    def _read_basis(self, pmi: Pmi) -> Basis:
        pmi.read_index("i1_5", 1)
        return {
            "i1_1": read_rotation(pmi, self._scheme.grid),
            "i1_2": pmi.read_index("i1_2", self._beam_set_count).ravel(),
            "i1_6": pmi.read_index("i1_6", self._tap_set_count, (self._rank,)),
        }

    @override
    def _build_basis_pmi(self, basis: Basis) -> Pmi:
        return Pmi(
            rank=self._rank,
            i1_1=split_rotation(basis["i1_1"], self._scheme.grid),
            i1_2=basis["i1_2"][0],
            i1_5=0,
            i1_6=basis["i1_6"],
        )

    @override
    def _wrap_basis(self, basis: Basis) -> Basis:
        return {
            "i1_1": basis["i1_1"],
            "i1_2": basis["i1_2"] % self._beam_set_count,
            "i1_6": basis["i1_6"] % self._tap_set_count,
        }

    @override
    def _compute_tap_priority(self, basis: Basis) -> Ints:
        """Rank the taps n3 as 0, N3 - 1, 1, N3 - 2, and so on."""
        taps = np.zeros(self._indices.shape[:2], np.int64)
        taps[:, 1:] = self._scheme.tap_sets.decode_subset(basis["i1_6"]) + 1
        priority: Ints = np.minimum(2 * taps, 2 * (self._scheme.cell.subbands - taps) - 1)
        return priority


class FurtherEnhancedTypeTwoFormat(TypeTwoFormat):
    """The PMI of clauses 5.2.2.2.7 and 5.2.2.2.9a, with N = 2, so that i1,6 is not reported."""

    index_names = ("i1_2", "i1_6", *_COEFFICIENT_NAMES)

    def __init__(self, scheme: FurtherEnhancedTypeTwo) -> None:
        self._scheme = scheme
        self._port_set_count = math.comb(scheme.pilot_ports // 2, scheme.selected_port_count)
        indices = CoefficientIndices(
            shape=(scheme.rank, scheme.tap_count, 2 * scheme.selected_port_count),
            max_layer_nonzero=scheme.max_layer_nonzero,
            strongest_range=2 * scheme.selected_port_count * scheme.tap_count,
        )
        super().__init__(scheme, indices, [UciField("i1_2", compute_width(self._port_set_count))])

    @override
    def pack_payload(self, pmi: Pmi) -> Bytes:
        if self._scheme.sends_all_coefficients and self._has_bitmap(self.count_nonzero(pmi)):
            raise InvalidInputError(
                f"i1_7 must be all ones, as a payload of {self._scheme.name} has no bitmap at "
                f"ranks 1 and 2, got {self.count_nonzero(pmi)} of {self.max_nonzero}"
            )
        return super().pack_payload(pmi)

    @override
    def build_matrix(self, pmi: Pmi) -> Complex:
        """Return table 5.2.2.2.7-3's W, whose ports are those of the precoded CSI-RS."""
        scheme = self._scheme
        half_ports = scheme.port_sets.decode_subset(self._read_basis(pmi)["i1_2"])[0]
        ports = np.concatenate([half_ports, scheme.pilot_ports // 2 + half_ports])
        values = self._coefficient_format.dequantize_values(self._indices.read_coefficients(pmi))
        subband_count = scheme.cell.subbands
        phase_cycles = np.outer(range(subband_count), range(scheme.tap_count)) / subband_count
        weights = np.zeros((self._rank, subband_count, scheme.pilot_ports), np.complex64)
        weights[..., ports] = compute_phasor(phase_cycles) @ values[0]
        # Taps can cancel on a subband, which then gets the first selected port.
        weights[np.abs(weights).max(axis=-1) < _MIN_SUBBAND_WEIGHT, ports[0]] += 1
        matrix: Complex = unit(weights).transpose(1, 2, 0) * self._rank**-0.5
        return matrix

    @override
    def _has_bitmap(self, nonzero_count: int) -> bool:
        return self._rank > 2 or nonzero_count < math.prod(self._indices.shape)

    @override
    def _read_basis(self, pmi: Pmi) -> Basis:
        pmi.read_index("i1_6", 1)
        return {"i1_2": pmi.read_index("i1_2", self._port_set_count).ravel()}

    @override
    def _build_basis_pmi(self, basis: Basis) -> Pmi:
        return Pmi(rank=self._rank, i1_2=basis["i1_2"][0])

    @override
    def _wrap_basis(self, basis: Basis) -> Basis:
        return {"i1_2": basis["i1_2"] % self._port_set_count}

    @override
    def _compute_tap_priority(self, basis: Basis) -> Ints:
        return np.arange(self._scheme.tap_count)[None]
