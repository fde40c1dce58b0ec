"""The records that a report's steps pass on. An invalid sample keeps its row, filled with zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Mask, Real
from csilink.batching import Batch
from csilink.channel.cell import Cell
from csilink.channel.layers import Rank
from csilink.codecs.scheme import State


@dataclass(frozen=True, kw_only=True)
class CodecInfo:
    """The description of a codec for one cell and rank.

    Attributes:
        bits: The size of a payload, which holds the longest report.
        layers: A precoder's layer count: the rank, or the highest that `"auto"` can choose.
        fingerprint: A digest of the weights, the settings, the cell and the rank.
        stream_fingerprint: The fingerprint of a stream's reports. It differs from `fingerprint`
            for a codec with differential reports, whose bits mean something else in a stream.
    """

    name: str
    cell: Cell
    rank: Rank
    bits: int
    layers: int
    uses_uplink: bool
    pilot_ports: int
    fingerprint: str
    stream_fingerprint: str


@dataclass(frozen=True, kw_only=True)
class StreamCall(Batch):
    """The users who report in one period of a stream.

    Attributes:
        user_ids: `[sample]`, all different.
        period: The call's position in the stream, from 1.
        restart: `[sample]`, the reports that must be independent.
        lost: `[sample]`, the reports that do not reach the BS.
    """

    user_ids: Ints
    period: int
    restart: Mask | None = None
    lost: Mask | None = None


@dataclass(frozen=True, kw_only=True)
class Downlink(Batch):
    """A downlink channel, with the per-sample options of the call that reports it.

    Attributes:
        h: `[sample, subband, ue_antenna, port]`.
        snr_db: `[sample]`; NaN marks an invalid sample.
        max_bits: `[sample]`, each report's bit budget.
        tdd: Whether the caller's uplink is a copy of `h`. It only labels the score.
        is_payload_only: Whether the caller takes only the bytes, so that the UE can skip the rest.
    """

    h: Complex
    snr_db: Real | None = None
    max_bits: Ints | None = None
    stream: StreamCall | None = None
    tdd: bool = False
    is_payload_only: bool = False


@dataclass(frozen=True, kw_only=True)
class UplinkState(Batch):
    """What the BS derives from one chunk's SRS: `state`, or the `id` under which a service has it.

    Attributes:
        pilots: `[sample, subband, bs_antenna, pilot_port]`, the precoder of Rel-17's CSI-RS.
    """

    status: Bytes
    pilots: Complex | None = None
    fingerprint: str = ""
    state: State = field(default_factory=dict)
    id: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, kw_only=True)
class Sounding:
    """An uplink that the BS holds, for any number of reports at any rank.

    Attributes:
        pilots: `[sample, subband, bs_antenna, pilot_port]`, for a codec with pilot ports.
        chunks: The samples of each chunk, with its state at the BS.
    """

    codec: str
    cell: Cell
    status: Bytes
    stage_seconds: dict[str, float]
    pilots: Complex | None = field(repr=False)
    h_ul: Complex = field(repr=False)
    chunks: Sequence[tuple[slice, UplinkState]] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Report(Batch):
    """A batch of CSI reports, with the metadata that the BS needs in order to decode them.

    `lengths`, `cqi`, `is_independent` and `report_count` are for the caller; the BS ignores them.

    Attributes:
        payload: `[sample, byte]`.
        status: `[sample]`, values of `Status`.
        bits: The size of a payload, which holds the longest report.
        lengths: `[sample]`, each report's own bit count.
        cqi: `[sample]`, from 0 to 15, if the call gave an SNR.
        is_independent: `[sample]`, false for a differential report.
        max_bits: `[sample]`, each report's bit budget, if the call gave one.
        user_ids: `[sample]`, in a stream.
        report_count: `[sample]`, in a stream: the reports since the UE's record of the user began.
        sequence_number: `[sample]`, in a stream: one more than that of the user's last report.
    """

    payload: Bytes
    status: Bytes
    codec: str
    cell: Cell
    configured_rank: Rank
    fingerprint: str
    bits: int
    lengths: Ints | None = None
    cqi: Ints | None = None
    is_independent: Mask | None = None
    max_bits: Ints | None = None
    user_ids: Ints | None = None
    report_count: Ints | None = None
    sequence_number: Ints | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Decoded(Batch):
    """The BS's output: precoders, `[sample, subband, bs_antenna, layer]`, and each `Status`."""

    precoder: Complex
    status: Bytes


@dataclass(frozen=True, kw_only=True)
class Feedback(Report):
    """A batch of reports, with the precoders that the BS recovered and their scores.

    Attributes:
        precoder: `[sample, subband, bs_antenna, layer]`.
        sgcs: `[sample, layer]`, the mean over subbands; NaN where the precoder is zeros.
        stage_seconds: The time that the whole batch spent in each stage, summed over threads.
        tdd: Whether the uplink was a copy of the downlink. The scores are then not FDD's.
    """

    lengths: Ints = field()
    is_independent: Mask = field()
    precoder: Complex
    sgcs: Real
    stage_seconds: dict[str, float] = field(default_factory=dict)
    tdd: bool = False

    @property
    def ok(self) -> Mask:
        """`[sample]`, whether the precoder is new and valid."""
        return ~self.status.astype(bool)

    @property
    def rank(self) -> Ints:
        """`[sample]`, the layers in use."""
        return np.asarray(np.count_nonzero(~np.isnan(self.sgcs), axis=1))
