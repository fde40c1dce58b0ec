"""A codec's ranks, each with its scheme and PMI format: what PMI and UCI conversion share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Bytes, Ints
from csilink.codecs.nr.etype2 import EnhancedTypeTwo
from csilink.codecs.nr.fetype2 import FurtherEnhancedTypeTwo
from csilink.codecs.nr.pmi_format import PmiFormat
from csilink.codecs.nr.type1 import TypeOne
from csilink.codecs.nr.type1_mode_b import TypeOneModeB
from csilink.codecs.nr.type1_pmi import TypeOneFormat, TypeOneModeBFormat
from csilink.codecs.nr.type2_pmi import EnhancedTypeTwoFormat, FurtherEnhancedTypeTwoFormat
from csilink.codecs.payload import count_bytes, join_bits, split_bits
from csilink.codecs.pipeline.facade import Facade
from csilink.codecs.rank_adaptation import AdaptiveRank
from csilink.codecs.scheme import Scheme
from csilink.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class RankFormats:
    """The ranks that a codec may report. Its payload is the RI, and then that rank's report.

    Attributes:
        schemes: One for each value of the RI, by ascending rank.
        pmi_formats: The same, for a 3GPP codebook; otherwise empty.
        ri_bits: 0 for a codec of one rank.
        bits: The size of a payload.
    """

    schemes: list[Scheme]
    pmi_formats: list[PmiFormat]
    ri_bits: int
    bits: int

    @staticmethod
    def from_codec(codec: Facade) -> RankFormats:
        """Describe a codec or a stream from `load`."""
        scheme = codec.scheme
        schemes = list(scheme.schemes) if isinstance(scheme, AdaptiveRank) else [scheme]
        return RankFormats(
            schemes=schemes,
            pmi_formats=[each for each in map(_create_pmi_format, schemes) if each],
            ri_bits=scheme.ri_bits if isinstance(scheme, AdaptiveRank) else 0,
            bits=scheme.bits,
        )

    @staticmethod
    def from_codebook(codec: Facade) -> RankFormats:
        """Describe a codec that has a PMI, or raise `InvalidInputError`."""
        formats = RankFormats.from_codec(codec)
        if not formats.pmi_formats:
            raise InvalidInputError(
                f"the codec must be a 3GPP codebook (type1, etype2 or fetype2), got {codec.name}"
            )
        return formats

    def read_ri(self, payload: Bytes) -> Ints:
        """Return the RI field of each of `payload[sample, byte]`, as the decoder reads it."""
        if not self.ri_bits:
            return np.zeros(len(payload), np.int64)
        field = np.asarray(payload)[:, 0].astype(np.int64) >> (8 - self.ri_bits)
        ri: Ints = np.minimum(field, len(self.schemes) - 1)
        return ri

    def remove_ri(self, ri: int, payload: Bytes) -> Bytes:
        """Return the report that follows the RI in `payload[byte]`."""
        report: Bytes = split_bits(payload[None], [self.ri_bits, self.schemes[ri].bits])[1][0]
        return report

    def prepend_ri(self, ri: int, report: Bytes) -> Bytes:
        """Return the payload `[byte]` of a report, padded to the size of any rank's."""
        ri_byte = np.array([[ri << (8 - self.ri_bits)]], np.uint8)
        payload = join_bits([ri_byte, report[None]], [self.ri_bits, self.schemes[ri].bits])[0]
        return np.pad(payload, (0, count_bytes(self.bits) - len(payload)))


@contextmanager
def prefix_errors_with_sample(index: int) -> Iterator[None]:
    """Start the message of an `InvalidInputError` with the index of the sample that caused it."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"sample {index}: {error}") from None


def _create_pmi_format(scheme: Scheme) -> PmiFormat | None:
    """Return a 3GPP codebook's PMI format, or None for any other scheme."""
    match scheme:
        case TypeOne():
            return TypeOneFormat(scheme)
        case TypeOneModeB():
            return TypeOneModeBFormat(scheme)
        case EnhancedTypeTwo():
            return EnhancedTypeTwoFormat(scheme)
        case FurtherEnhancedTypeTwo():
            return FurtherEnhancedTypeTwoFormat(scheme)
    return None
