"""Each kind of codec's CSI Part 2, and the field of Part 1 that gives its size."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np

from csilink.arrays import Bytes, Ints
from csilink.codecs.nr.type2_pmi import TypeTwoFormat
from csilink.codecs.nr.uci_fields import (
    GROUP_COUNT,
    UciField,
    compute_width,
    read_fields,
    write_fields,
)
from csilink.codecs.pipeline.rank_formats import RankFormats
from csilink.codecs.pursuit.scheme import Pursuit
from csilink.codecs.scheme import Scheme
from csilink.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class Part2:
    """One report's CSI Part 2.

    Attributes:
        group_lengths: The bits of each omission group.
        size_indicator: The value of Part 1's `size_field`.
    """

    bits: Bytes
    group_lengths: tuple[int, ...]
    size_indicator: int


class Part2Layout(ABC):
    """Converts between Part 2 and a report, which is `[byte]` of a payload without its RI.

    Attributes:
        size_field: The last field of Part 1. Its width is 0 if the RI alone gives Part 2's size.
    """

    size_field: UciField

    def __init__(self, formats: RankFormats) -> None:
        self.formats = formats

    @abstractmethod
    def count_bits(self, ri: Ints, lengths: Ints, max_bits: Ints | int) -> Ints:
        """Return each Part 2's length, from the reports' lengths and budgets with their RI."""

    @abstractmethod
    def write_report(self, ri: int, report: Bytes, bit_count: int) -> Part2:
        """Return a report's Part 2, whose length is the `bit_count` of `count_bits`."""

    @abstractmethod
    def read_report(
        self, ri: int, size_indicator: int, bits: Bytes, *, max_bits: int, is_group2_omitted: bool
    ) -> Bytes:
        """Invert `write_report`, or raise `InvalidInputError` with an invalid field's name."""


class CodebookLayout(Part2Layout):
    """A 3GPP codebook's PMI. Type II's Part 1 has K_NZ - 1 (tables 6.3.2.1.2-8 and -9)."""

    def __init__(self, formats: RankFormats) -> None:
        super().__init__(formats)
        highest_rank = formats.pmi_formats[-1]
        max_nonzero = highest_rank.max_nonzero if isinstance(highest_rank, TypeTwoFormat) else 1
        self.size_field = UciField("k_nz", compute_width(max_nonzero))

    @override
    def count_bits(self, ri: Ints, lengths: Ints, max_bits: Ints | int) -> Ints:
        return lengths.astype(np.int64) - self.formats.ri_bits

    @override
    def write_report(self, ri: int, report: Bytes, bit_count: int) -> Part2:
        pmi_format = self.formats.pmi_formats[ri]
        pmi = pmi_format.unpack_payload(report)
        nonzero_count = (
            pmi_format.count_nonzero(pmi) if isinstance(pmi_format, TypeTwoFormat) else 1
        )
        fields = pmi_format.list_part2_fields(nonzero_count)
        group_lengths = [0] * GROUP_COUNT
        for field in fields:
            group_lengths[field.group] += field.bit_count
        return Part2(
            bits=write_fields(fields, pmi_format.build_part2_values(pmi)),
            group_lengths=tuple(group_lengths),
            size_indicator=nonzero_count - 1,
        )

    @override
    def read_report(
        self, ri: int, size_indicator: int, bits: Bytes, *, max_bits: int, is_group2_omitted: bool
    ) -> Bytes:
        pmi_format = self.formats.pmi_formats[ri]
        rank = self.formats.schemes[ri].rank
        nonzero_count = size_indicator + 1
        if isinstance(pmi_format, TypeTwoFormat) and not (
            rank <= nonzero_count <= pmi_format.max_nonzero
        ):
            raise InvalidInputError(
                f"part1's k_nz must give {rank} to {pmi_format.max_nonzero} non-zero coefficients "
                f"at rank {rank}, got {nonzero_count}"
            )
        fields = pmi_format.list_part2_fields(nonzero_count)
        if is_group2_omitted:
            fields = [field for field in fields if field.group < 2]
        values = read_fields(fields, bits, "part2")
        return pmi_format.pack_payload(pmi_format.parse_part2_values(values, nonzero_count))


class OpaqueLayout(Part2Layout):
    """The report of a codec outside the standard, all in group 0.

    If its length varies, Part 1 has that length minus 1. Otherwise the BS knows it from the RI and
    the bit budget.
    """

    def __init__(self, formats: RankFormats) -> None:
        super().__init__(formats)
        self._rank_bits = np.array([scheme.bits for scheme in formats.schemes])
        self._is_variable = any(map(_has_variable_length, formats.schemes))
        width = compute_width(int(self._rank_bits.max())) if self._is_variable else 0
        self.size_field = UciField("length", width)

    @override
    def count_bits(self, ri: Ints, lengths: Ints, max_bits: Ints | int) -> Ints:
        if self._is_variable:
            return np.maximum(lengths.astype(np.int64) - self.formats.ri_bits, 1)
        bit_counts: Ints = np.minimum(self._rank_bits[ri], max_bits - self.formats.ri_bits)
        return bit_counts

    @override
    def write_report(self, ri: int, report: Bytes, bit_count: int) -> Part2:
        return Part2(
            bits=np.unpackbits(report)[:bit_count],
            group_lengths=(bit_count, 0, 0),
            size_indicator=bit_count - 1 if self._is_variable else 0,
        )

    @override
    def read_report(
        self, ri: int, size_indicator: int, bits: Bytes, *, max_bits: int, is_group2_omitted: bool
    ) -> Bytes:
        scheme = self.formats.schemes[ri]
        capacity = min(scheme.bits, max_bits - self.formats.ri_bits)
        expected_count = size_indicator + 1 if self._is_variable else capacity
        if expected_count > capacity:
            raise InvalidInputError(
                f"part1's length must give 1 to {capacity} bits at rank {scheme.rank}, "
                f"got {expected_count}"
            )
        if len(bits) != expected_count:
            needs_budget = not self._is_variable and scheme.min_bits is not None
            advice = "; give the max_bits that it was encoded with" if needs_budget else ""
            raise InvalidInputError(
                f"part2 must have {expected_count} bits, got {len(bits)}{advice}"
            )
        return np.packbits(np.pad(bits, (0, scheme.bits - len(bits))))


def create_part2_layout(formats: RankFormats) -> Part2Layout:
    """Return the standard's layout for a 3GPP codebook, and the opaque one for any other codec."""
    return CodebookLayout(formats) if formats.pmi_formats else OpaqueLayout(formats)


def _has_variable_length(scheme: Scheme) -> bool:
    """Return whether a report's length depends on the channel, so that the BS must be told it."""
    if isinstance(scheme, Pursuit):
        # The length of `pursuit-N` varies only with the budget, which the BS set.
        return scheme.quality_step > 0
    return type(scheme).lengths is not Scheme.lengths
