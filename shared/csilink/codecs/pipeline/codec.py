"""A codec's public methods, outside a stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Complex, Ints
from csilink.channel.checks import require_all_valid
from csilink.channel.layout import Layout
from csilink.codecs.pipeline.arguments import (
    check_max_bits,
    pad_payload,
    parse_ahead,
    parse_payload,
)
from csilink.codecs.pipeline.facade import Facade
from csilink.codecs.pipeline.payload_array import read_metadata
from csilink.codecs.pipeline.stream import Stream
from csilink.codecs.results import Feedback, Report, Sounding
from csilink.errors import MismatchError


@dataclass(eq=False, repr=False)
class Codec(Facade):
    """A UE and a BS for one method, cell and rank. `load` returns one, and so does a `Link`.

    Channels are complex, `[sample, subband, ue_antenna, bs_antenna]`. Precoders are
    `[sample, subband, bs_antenna, layer]` with orthonormal layers, so `h_dl @ precoder` is the
    effective channel. With a `layout`, both have another tool's axes.

    Attributes:
        reload: Loads the codec again in another process, which is how it pickles.
    """

    reload: Callable[[], Codec] | None = None

    @property
    def fingerprint(self) -> str:
        """A digest of the weights, the settings, the cell and the rank."""
        return self.backend.ue_info.fingerprint

    def feedback(
        self,
        h_dl: ArrayLike,
        h_ul: ArrayLike | None = None,
        *,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Sound, encode, decode and score. An invalid sample gets a status other than OK.

        Args:
            snr_db: For the CQI and for `rank="auto"`: one value, or one for each sample. It is the
                BS's whole power times the sample's mean gain between two antennas, over the noise.
            max_bits: For `pursuit`, the bit budget: one value, or one for each sample.
            check: Raise `ValueError` if the links surely do not match each other or the cell.
        """
        arguments = self._read_feedback_input(h_dl, h_ul, None, snr_db, max_bits, layout, check)
        return self._exchange_batch(arguments)

    def report(
        self,
        h_dl: ArrayLike,
        sounding: Sounding | None = None,
        *,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Run `feedback` with an uplink that `sound` gave to the BS before."""
        arguments = self._read_feedback_input(h_dl, None, sounding, snr_db, max_bits, layout, check)
        return self._exchange_batch(arguments)

    def encode(
        self,
        h_dl: ArrayLike,
        *,
        pilots: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Bytes:
        """Return payloads, `[sample, ceil(bits / 8)]`. An invalid sample raises `ValueError`."""
        downlink = self._read_encoder_input(
            h_dl, pilots, snr_db, max_bits, layout, is_payload_only=max_bits is None
        )
        report = self._encode_batch(downlink)
        require_all_valid(report.status)
        return report.payload

    def decode(
        self,
        payload: ArrayLike,
        h_ul: ArrayLike | None = None,
        *,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Complex:
        """Return precoders from payloads and the uplink. An invalid sample raises `ValueError`.

        Args:
            payload: `[sample, byte]`. It may be cut after the longest report's last byte.
            max_bits: The budget that bare bytes were encoded with, if any.
        """
        precoder, status = self._decode_batch(self._read_report(payload, max_bits), h_ul, layout)
        require_all_valid(status)
        return precoder

    def lengths(self, payload: ArrayLike, *, max_bits: ArrayLike | None = None) -> Ints:
        """Return each report's own bit count. `max_bits` is as in `decode`."""
        info = self.backend.ue_info
        report = self._read_report(payload, max_bits)
        if report.fingerprint not in (info.fingerprint, info.stream_fingerprint):
            raise MismatchError(f"payload must be from {self.name}, got one from {report.codec}")
        if report.lengths is not None:
            return report.lengths
        state = {}
        if report.max_bits is not None:
            check_max_bits(report.max_bits, self.scheme)
            state["max_bits"] = report.max_bits
        return self.scheme.lengths(pad_payload(report.payload, self.bits), state)

    def stream(self, ahead: int = 0) -> Stream:
        """Open a stream. Its UE reports the channel that it predicts `ahead` periods on."""
        ahead = parse_ahead(ahead)
        backend = self.backend.open_stream(ahead)
        return Stream(self.name, self.cell, self.rank, backend, self.threads, ahead=ahead)

    def encode_with_metadata(
        self,
        h_dl: ArrayLike,
        *,
        pilots: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Report:
        """Run `encode`, and return the whole report with its fingerprint, lengths and CQI."""
        report = self._encode_batch(
            self._read_encoder_input(h_dl, pilots, snr_db, max_bits, layout)
        )
        require_all_valid(report.status)
        return report

    def decode_with_metadata(
        self, report: Report, h_ul: ArrayLike | None = None, *, layout: Layout | str | None = None
    ) -> Complex:
        """Run `decode` on a whole report, whose fingerprint the BS checks."""
        report = replace(report, payload=parse_payload(report.payload, report.bits))
        precoder, status = self._decode_batch(report, h_ul, layout)
        require_all_valid(status)
        return precoder

    def _read_report(self, payload: ArrayLike, max_bits: ArrayLike | None) -> Report:
        info = self.backend.bs_info
        report = read_metadata(payload, info)
        if report is None:
            return self.label_payload(payload, info.fingerprint, max_bits)
        checked = parse_payload(report.payload, report.bits)
        return replace(report, payload=checked, status=np.zeros(len(checked), np.uint8))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reload is None:
            raise TypeError("a link's codec cannot be pickled; connect in each process")
        return _reload_codec, (self.reload, self.name, self.fingerprint)


def _reload_codec(reload: Callable[[], Codec], name: str, fingerprint: str) -> Codec:
    codec = reload()
    if codec.fingerprint != fingerprint:
        raise MismatchError(f"{name} has other weights here than where it was pickled")
    return replace(codec, name=name)
