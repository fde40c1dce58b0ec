"""What a codec and a stream share: from the caller's arrays to a backend's chunks, and back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Bytes, Complex, split_into_chunks
from csilink.batching import run_chunks, select_chunk
from csilink.channel.cell import Cell
from csilink.channel.checks import check_same_count, require_all_valid
from csilink.channel.layers import Rank
from csilink.channel.layout import (
    AxisMap,
    Layout,
    build_precoder_map,
    read_channel,
    read_links,
    resolve_layout,
)
from csilink.codecs.pipeline.arguments import parse_max_bits, parse_payload, parse_snr
from csilink.codecs.pipeline.backend import Backend
from csilink.codecs.pipeline.bs import create_missing_uplink_error
from csilink.codecs.pipeline.local import LocalBackend
from csilink.codecs.pipeline.payload_array import attach_metadata
from csilink.codecs.pipeline.pilots import apply_pilots
from csilink.codecs.results import (
    CodecInfo,
    Decoded,
    Downlink,
    Feedback,
    Report,
    Sounding,
    UplinkState,
)
from csilink.codecs.scheme import Scheme
from csilink.diagnosis.running import RunningCheck
from csilink.errors import InvalidInputError, MismatchError
from csilink.timing import Stopwatch


@dataclass(frozen=True, kw_only=True)
class FeedbackInput:
    """The validated arguments of `feedback` or `report`, and the layout to return precoders in."""

    downlink: Downlink
    axes: AxisMap
    h_ul: Complex | None = None
    sounding: Sounding | None = None


@dataclass(eq=False)
class Facade:
    """The base of `Codec` and `Stream`, for one method, cell and rank.

    Attributes:
        threads: The thread count for grouping subcarriers.
    """

    name: str
    cell: Cell
    rank: Rank
    backend: Backend
    threads: int | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, cell={self.cell}, rank={self.rank!r})"

    @property
    def bits(self) -> int:
        """The size of a payload, which holds the longest report."""
        return self.backend.ue_info.bits

    @property
    def uses_uplink(self) -> bool:
        """Whether the BS needs `h_ul` to decode."""
        return self.backend.ue_info.uses_uplink

    @property
    def pilot_ports(self) -> int:
        """The precoded CSI-RS ports for each user; 0 if the UE measures the antennas."""
        return self.backend.ue_info.pilot_ports

    @property
    def scheme(self) -> Scheme:
        """The UE's scheme, which only a codec from `load` has."""
        if not isinstance(self.backend, LocalBackend):
            raise InvalidInputError(
                "this needs a codec from load; a served codec's results have their lengths"
            )
        return self.backend.ue.scheme

    def sound(self, h_ul: ArrayLike, *, layout: Layout | str | None = None) -> Sounding:
        """Give the BS an uplink, which then serves any number of reports."""
        info = self.backend.bs_info
        if not info.uses_uplink:
            raise InvalidInputError(f"{self.name} uses no uplink: report without a sounding")
        uplink, _ = read_channel(h_ul, self.cell, "h_ul", layout, self.threads)
        # A scheme's state may be a view of the uplink, which the caller is free to overwrite.
        uplink = uplink.copy()
        chunks = self._split_batch(len(uplink), info)
        states: dict[int, UplinkState] = {}

        def sound_chunk(chunk: slice, stopwatch: Stopwatch) -> tuple[Bytes, Complex | None]:
            state = self.backend.process_srs(uplink[chunk], len(uplink), stopwatch)
            states[chunk.start] = state
            return state.status, state.pilots

        stopwatch = Stopwatch()
        try:
            status, pilots = run_chunks(sound_chunk, chunks, self.backend.thread_count, stopwatch)
        except BaseException:
            self.backend.release_soundings(list(states.values()))
            raise
        return Sounding(
            codec=self.name,
            cell=self.cell,
            status=status,
            stage_seconds=stopwatch.seconds,
            pilots=pilots,
            h_ul=uplink,
            chunks=[(chunk, states[chunk.start]) for chunk in chunks],
        )

    def pilots(self, h_ul: ArrayLike, *, layout: Layout | str | None = None) -> Complex | None:
        """Return `[sample, subband, bs_antenna, pilot_port]` for `encode`, in no other layout.

        It is None for a codec without pilot ports.
        """
        if not self.backend.bs_info.pilot_ports:
            return None
        sounding = self.sound(h_ul, layout=layout)
        self.backend.release_soundings([state for _, state in sounding.chunks])
        require_all_valid(sounding.status)
        return sounding.pilots

    def _read_feedback_input(
        self,
        h_dl: ArrayLike,
        h_ul: ArrayLike | None,
        sounding: Sounding | None,
        snr_db: ArrayLike | None,
        max_bits: ArrayLike | None,
        layout: Layout | str | None,
        check: bool,
    ) -> FeedbackInput:
        """Convert and validate a downlink, and its uplink or sounding if the codec uses one."""
        if not self.uses_uplink:
            h_ul = sounding = None
        elif h_ul is None and sounding is None:
            raise create_missing_uplink_error(self.name)
        h, uplink, axes = read_links(h_dl, h_ul, self.cell, layout, self.threads)
        if sounding:
            self._check_sounding(sounding, len(h))
        tdd = self._input_validator.validate_call(
            h, sounding.h_ul if sounding else uplink, check=check
        )
        downlink = _build_downlink(h, axes, snr_db, max_bits, tdd=tdd)
        return FeedbackInput(downlink=downlink, axes=axes, h_ul=uplink, sounding=sounding)

    def _exchange_batch(self, arguments: FeedbackInput) -> Feedback:
        """Split a batch, run each chunk's whole reports, and join the results."""
        downlink = arguments.downlink
        sample_count = len(downlink.h)
        soundings = {}
        if arguments.sounding:
            chunks = [chunk for chunk, _ in arguments.sounding.chunks]
            soundings = {chunk.start: state for chunk, state in arguments.sounding.chunks}
        else:
            chunks = self._split_batch(sample_count, self.backend.ue_info)

        def exchange_chunk(chunk: slice, stopwatch: Stopwatch) -> Feedback:
            h_ul = None if arguments.h_ul is None else arguments.h_ul[chunk]
            rows = select_chunk(downlink, chunk, sample_count)
            return self.backend.exchange_reports(rows, h_ul, soundings.get(chunk.start), stopwatch)

        stopwatch = Stopwatch()
        result = run_chunks(exchange_chunk, chunks, self.backend.thread_count, stopwatch)
        return replace(
            result,
            payload=attach_metadata(result),
            precoder=arguments.axes.convert_precoder(result.precoder),
            stage_seconds=stopwatch.seconds,
            tdd=downlink.tdd,
        )

    def _read_encoder_input(
        self,
        h_dl: ArrayLike,
        pilots: ArrayLike | None,
        snr_db: ArrayLike | None,
        max_bits: ArrayLike | None,
        layout: Layout | str | None,
        *,
        is_payload_only: bool = False,
    ) -> Downlink:
        """Convert a downlink to what the UE measures: on the pilot ports, if the codec has them."""
        h, axes = read_channel(h_dl, self.cell, "h_dl", layout, self.threads)
        downlink = _build_downlink(h, axes, snr_db, max_bits, is_payload_only=is_payload_only)
        if self.pilot_ports or pilots is not None:
            return apply_pilots(downlink, self._parse_pilots(pilots))
        return downlink

    def _encode_batch(self, downlink: Downlink) -> Report:
        """Split a batch, encode it, and attach the metadata to the payloads."""
        sample_count = len(downlink.h)

        def encode_chunk(chunk: slice, stopwatch: Stopwatch) -> Report:
            rows = select_chunk(downlink, chunk, sample_count)
            return self.backend.encode_reports(rows, stopwatch)

        chunks = self._split_batch(sample_count, self.backend.ue_info)
        report = run_chunks(encode_chunk, chunks, self.backend.thread_count)
        payload = attach_metadata(report)
        return report if payload is report.payload else replace(report, payload=payload)

    def label_payload(
        self, payload: ArrayLike, fingerprint: str, max_bits: ArrayLike | None = None
    ) -> Report:
        """Return bare bytes as this codec's reports."""
        bits = self.backend.bs_info.bits
        checked = parse_payload(payload, bits)
        return Report(
            payload=checked,
            status=np.zeros(len(checked), np.uint8),
            codec=self.name,
            cell=self.cell,
            configured_rank=self.rank,
            fingerprint=fingerprint,
            bits=bits,
            max_bits=parse_max_bits(max_bits, len(checked)),
        )

    def _decode_batch(
        self, report: Report, h_ul: ArrayLike | None, layout: Layout | str | None
    ) -> tuple[Complex, Bytes]:
        """Split a batch and decode it. Return the precoders in `layout`, and each `Status`."""
        info = self.backend.bs_info
        sample_count = len(report.payload)
        uplink = uplink_axes = None
        if h_ul is not None:
            array, uplink_axes = resolve_layout(h_ul, self.cell, "h_ul", layout)
            if info.uses_uplink:
                uplink = uplink_axes.convert_channel(array, self.threads)
        elif info.uses_uplink:
            raise create_missing_uplink_error(self.name)
        axes = build_precoder_map(uplink_axes, layout, sample_count, self.cell)

        def decode_chunk(chunk: slice, stopwatch: Stopwatch) -> Decoded:
            rows = select_chunk(report, chunk, sample_count)
            uplink_rows = None if uplink is None else uplink[chunk]
            return self.backend.decode_reports(rows, uplink_rows, stopwatch)

        chunks = self._split_batch(sample_count, info)
        decoded = run_chunks(decode_chunk, chunks, self.backend.thread_count)
        return axes.convert_precoder(decoded.precoder), decoded.status

    @cached_property
    def _input_validator(self) -> RunningCheck:
        return RunningCheck(self.cell)

    def _split_batch(self, sample_count: int, info: CodecInfo) -> list[slice]:
        if sample_count == 1:
            return [slice(0, 1)]
        return split_into_chunks(sample_count, self.backend.get_chunk_size(info))

    def _check_sounding(self, sounding: Sounding, sample_count: int) -> None:
        check_same_count("h_dl", sample_count, "the sounding", len(sounding.status))
        if sounding.cell.without_subcarrier_hz != self.cell.without_subcarrier_hz:
            raise MismatchError(f"the sounding is of the cell {sounding.cell}, not {self.cell}")
        if (0 if sounding.pilots is None else sounding.pilots.shape[3]) != self.pilot_ports:
            raise MismatchError(f"the sounding is for {sounding.codec}, not {self.name}")

    def _parse_pilots(self, pilots: ArrayLike | None) -> Complex:
        if not self.pilot_ports:
            raise InvalidInputError(f"{self.name} has no pilots")
        shape = self.cell.subbands, self.cell.ports, self.pilot_ports
        if pilots is None or np.shape(pilots)[1:] != shape:
            raise InvalidInputError(
                f"{self.name} measures the downlink through the BS's pilots: give those of "
                f"pilots(h_ul), of the shape [sample, {', '.join(map(str, shape))}]"
            )
        return to_numpy(pilots, "pilots").astype(np.complex64, copy=False)


def _build_downlink(
    h: Complex,
    axes: AxisMap,
    snr_db: ArrayLike | None,
    max_bits: ArrayLike | None,
    *,
    tdd: bool = False,
    is_payload_only: bool = False,
) -> Downlink:
    if snr_db is not None:
        axes.layout.require_gains()
        snr_db = parse_snr(snr_db, len(h))
    return Downlink(
        h=h,
        snr_db=snr_db,
        max_bits=parse_max_bits(max_bits, len(h)),
        tdd=tdd,
        is_payload_only=is_payload_only,
    )
