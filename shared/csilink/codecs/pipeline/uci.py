"""Reports as uplink control information (UCI): CSI Part 1 and Part 2 on PUSCH.

Part 1 has a fixed size, and gives the size of Part 2 (TS 38.214, clause 5.2.3). A 3GPP codebook's
bits are those of TS 38.212, clause 6.3.2.1.2, before the CRC and the channel code.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Bytes, Ints, Mask
from csilink.channel.checks import Status
from csilink.codecs.nr.uci_fields import UciField, read_fields, write_fields
from csilink.codecs.payload import count_bytes
from csilink.codecs.pipeline.arguments import check_max_bits, parse_integers, parse_max_bits
from csilink.codecs.pipeline.facade import Facade
from csilink.codecs.pipeline.payload_array import attach_metadata
from csilink.codecs.pipeline.rank_formats import RankFormats, prefix_errors_with_sample
from csilink.codecs.pipeline.stream import Stream
from csilink.codecs.pipeline.uci_part2 import Part2Layout, create_part2_layout
from csilink.codecs.results import Report
from csilink.errors import CsilinkWarning, InvalidInputError, MismatchError

CQI_BITS = 4


@dataclass(frozen=True, eq=False)
class Uci:
    """One CSI report as two arrays of 0 and 1, in the order of sending.

    Attributes:
        part1: The RI, the wideband CQI, and Type II's K_NZ or another codec's length.
        part2: The PMI, or another codec's report.
        group_lengths: The bits of Part 2's omission groups 0, 1 and 2. `pack_uci` gives them, and
            `unpack_uci` does not need them.
        is_group2_omitted: Whether `part2` ends after group 1. In NR, the BS derives that from the
            resources that it granted.
    """

    part1: Bytes
    part2: Bytes
    group_lengths: tuple[int, ...] = ()
    is_group2_omitted: bool = False

    def omit_group2(self) -> Uci:
        """Return the report without the bits of the lowest priority (TS 38.214, table 5.2.3-1)."""
        if not self.group_lengths:
            raise InvalidInputError("omit_group2 needs the group_lengths that pack_uci gives")
        kept_lengths = self.group_lengths[:2]
        return replace(
            self,
            part2=self.part2[: sum(kept_lengths)],
            group_lengths=(*kept_lengths, 0),
            is_group2_omitted=True,
        )


@dataclass(frozen=True, kw_only=True)
class UciReport(Report):
    """The reports that a BS has read from UCI.

    Attributes:
        rank: `[sample]`, the number of layers.
    """

    lengths: Ints = field()
    cqi: Ints = field()
    rank: Ints


class UciBitCounts(NamedTuple):
    """The bits of each sample's CSI Part 1 and Part 2, as `[sample]`."""

    part1: Ints
    part2: Ints


def pack_uci(codec: Facade, result: Report) -> list[Uci]:
    """Lay out each report as CSI Part 1 and Part 2 (TS 38.212, clause 6.3.2.1.2).

    A result without a CQI gets a warning and CQI 0. A sample without a report raises `ValueError`.
    """
    formats = RankFormats.from_codec(codec)
    layout = create_part2_layout(formats)
    ri_values, bit_counts = _measure_reports(codec, layout, result)
    has_report = _mask_reported(result)
    if not has_report.all():
        sample = int(has_report.argmin())
        raise InvalidInputError(
            f"every sample must have a report, got the status '{Status(result.status[sample])}' "
            f"in sample {sample}: pack result.select_rows(result.ok)"
        )
    if result.cqi is None:
        message = "the result has no CQI, so Part 1 has CQI 0 (out of range): give snr_db for one"
        warnings.warn(message, CsilinkWarning, stacklevel=2)
    cqi_values = 0 if result.cqi is None else result.cqi
    cqi = parse_integers("cqi", cqi_values, len(ri_values), 0, 2**CQI_BITS - 1)

    part1_fields = _list_part1_fields(layout)
    payload = np.asarray(result.payload)
    records = []
    for sample, ri in enumerate(ri_values.tolist()):
        with prefix_errors_with_sample(sample):
            report = formats.remove_ri(ri, payload[sample])
            part2 = layout.write_report(ri, report, int(bit_counts[sample]))
        part1_values = {"ri": ri, "cqi": cqi[sample], layout.size_field.name: part2.size_indicator}
        part1 = write_fields(part1_fields, part1_values)
        records.append(Uci(part1=part1, part2=part2.bits, group_lengths=part2.group_lengths))
    return records


def unpack_uci(
    codec: Facade, uci: Uci | Iterable[Uci], *, max_bits: ArrayLike | None = None
) -> UciReport:
    """Read the payloads, ranks and CQIs. An invalid field or length raises `ValueError`.

    Args:
        max_bits: The bit budget that the reports were encoded with, if any. The BS set it.
    """
    formats = RankFormats.from_codec(codec)
    layout = create_part2_layout(formats)
    records = _list_records(uci)
    budgets = parse_max_bits(max_bits, len(records))
    if budgets is not None:
        check_max_bits(budgets, codec.scheme)

    part1_fields = _list_part1_fields(layout)
    payload = np.empty((len(records), count_bytes(formats.bits)), np.uint8)
    ranks, cqi, lengths = np.empty((3, len(records)), np.int64)
    for sample, record in enumerate(records):
        with prefix_errors_with_sample(sample):
            part1 = read_fields(part1_fields, _parse_bits("part1", record.part1), "part1")
            ri = int(part1["ri"][0])
            if ri >= len(formats.schemes):
                raise InvalidInputError(
                    f"part1's ri must be from 0 to {len(formats.schemes) - 1}, got {ri}"
                )
            part2 = _parse_bits("part2", record.part2)
            report = layout.read_report(
                ri,
                int(part1[layout.size_field.name][0]),
                part2,
                max_bits=formats.bits if budgets is None else int(budgets[sample]),
                is_group2_omitted=record.is_group2_omitted,
            )
        payload[sample] = formats.prepend_ri(ri, report)
        ranks[sample] = formats.schemes[ri].rank
        cqi[sample] = part1["cqi"][0]
        lengths[sample] = formats.ri_bits + len(part2)

    info = codec.backend.ue_info
    is_stream = isinstance(codec, Stream)
    reports = UciReport(
        payload=payload,
        status=np.zeros(len(records), np.uint8),
        codec=codec.name,
        cell=codec.cell,
        configured_rank=codec.rank,
        fingerprint=info.stream_fingerprint if is_stream else info.fingerprint,
        bits=formats.bits,
        lengths=lengths,
        cqi=cqi,
        max_bits=budgets,
        rank=ranks,
    )
    # A stream's metadata includes sequence numbers, which the caller gives to its `decode`.
    return reports if is_stream else replace(reports, payload=attach_metadata(reports))


def count_uci_bits(codec: Facade, result: Report) -> UciBitCounts:
    """Return the lengths of the parts that `pack_uci` would make, without making them.

    Part 1 includes the `CQI_BITS`. A sample without a report has 0 bits in both parts.
    """
    layout = create_part2_layout(RankFormats.from_codec(codec))
    _, part2_bits = _measure_reports(codec, layout, result)
    part1_bits = sum(each.bit_count for each in _list_part1_fields(layout))
    has_report = _mask_reported(result)
    return UciBitCounts(
        part1=np.where(has_report, part1_bits, 0), part2=np.where(has_report, part2_bits, 0)
    )


def _list_part1_fields(layout: Part2Layout) -> list[UciField]:
    """Return the fields of TS 38.212, table 6.3.2.1.2-3, for one CSI-RS and a wideband CQI."""
    return [UciField("ri", layout.formats.ri_bits), UciField("cqi", CQI_BITS), layout.size_field]


def _measure_reports(codec: Facade, layout: Part2Layout, result: Report) -> tuple[Ints, Ints]:
    """Check that a result is the codec's, and return each sample's RI field and Part 2 length."""
    if not isinstance(result, Report) or result.lengths is None:
        raise InvalidInputError(
            "result must be from feedback or encode_with_metadata, with its lengths, "
            f"got {type(result).__name__}"
        )
    info = codec.backend.ue_info
    if result.fingerprint not in (info.fingerprint, info.stream_fingerprint):
        raise MismatchError(
            f"result must be from {codec.name} on {codec.cell} at rank {codec.rank}, got one from "
            f"{result.codec} on {result.cell} at rank {result.configured_rank}"
        )
    ri = layout.formats.read_ri(result.payload)
    max_bits = layout.formats.bits if result.max_bits is None else result.max_bits
    return ri, layout.count_bits(ri, result.lengths, max_bits)


def _mask_reported(result: Report) -> Mask:
    """Return the samples for which the UE made a report, even if the BS then lost it."""
    has_report: Mask = (result.status == Status.OK) | (result.lengths != 0)
    return has_report


def _list_records(uci: Uci | Iterable[Uci]) -> list[Uci]:
    records = list(uci) if isinstance(uci, Iterable) else [uci]
    if not records:
        raise InvalidInputError("uci must have at least 1 sample, got 0")
    for record in records:
        if not isinstance(record, Uci):
            raise InvalidInputError(f"uci must be Uci records, got {type(record).__name__}")
    return records


def _parse_bits(name: str, values: ArrayLike) -> Bytes:
    bits = to_numpy(values, name)
    if bits.ndim != 1:
        raise InvalidInputError(f"{name} must have the shape [bit], got {list(bits.shape)}")
    is_invalid = (bits != 0) & (bits != 1)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise InvalidInputError(f"{name}[{index}] must be 0 or 1, got {bits[index]}")
    return bits.astype(np.uint8)
