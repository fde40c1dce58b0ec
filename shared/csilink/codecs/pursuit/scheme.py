"""The scheme of the codecs `pursuit-N`, of fixed length, and `pursuit-qK`, of variable length."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Mask, unit
from csilink.channel.cell import Cell
from csilink.channel.layers import orthonormal
from csilink.channel.quality import link_quality
from csilink.codecs.pursuit.dictionary import Dictionary
from csilink.codecs.pursuit.header import compute_min_codec_bits, count_coded_layers, design_headers
from csilink.codecs.pursuit.prior import Constants, build_prior, load_constants
from csilink.codecs.pursuit.records import DIFFERENTIAL_PROBABILITY, MAX_BITS, PROBABILITY_ONE
from csilink.codecs.pursuit.workspace import SearchSettings
from csilink.codecs.scheme import Encoding, Measurement, Scheme, State
from csilink.errors import InvalidInputError

if TYPE_CHECKING:
    from csilink.codecs.pursuit.encoder import Encoder
    from csilink.codecs.pursuit.format import Format, ParsedReports

FORMAT_VERSION = 1
LISTED_BITS = (16, 24, 30, 48, 60, 84, 128, 160, 256)


class Quality(NamedTuple):
    """The parameters of one `pursuit-qK`.

    Attributes:
        lagrange_multiplier: The SGCS that one more bit must gain.
        nominal_bits: The bits a layer for which the header and the search are designed.
        max_bits: The payload's capacity in bits a layer.
    """

    lagrange_multiplier: float
    nominal_bits: int
    max_bits: int


QUALITIES = {
    1: Quality(lagrange_multiplier=0.008, nominal_bits=24, max_bits=64),
    2: Quality(lagrange_multiplier=0.0047, nominal_bits=32, max_bits=96),
    3: Quality(lagrange_multiplier=0.0029, nominal_bits=44, max_bits=128),
    4: Quality(lagrange_multiplier=0.0017, nominal_bits=62, max_bits=192),
    5: Quality(lagrange_multiplier=0.00092, nominal_bits=90, max_bits=256),
    6: Quality(lagrange_multiplier=0.00047, nominal_bits=128, max_bits=384),
    7: Quality(lagrange_multiplier=0.00023, nominal_bits=180, max_bits=512),
    8: Quality(lagrange_multiplier=0.000105, nominal_bits=250, max_bits=768),
}


class Pursuit(Scheme):
    """Reports each layer as a list of beams, delays and gains. See docs/pursuit.md.

    It reads only a `Measurement`'s vectors, so another scheme can embed it for part of its bits.

    Attributes:
        quality_step: The K of `pursuit-qK`, or 0 at fixed length.
    """

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        suffix = name.removeprefix("pursuit-")
        if suffix.startswith("q"):
            self.quality_step = int(suffix[1:])
            quality = QUALITIES[self.quality_step]
            self._lagrange_multiplier = quality.lagrange_multiplier
            self._nominal_bits = quality.nominal_bits * rank
            self.bits = min(quality.max_bits * rank, MAX_BITS)
        else:
            self.quality_step = 0
            self._lagrange_multiplier = 0.0
            self._nominal_bits = self.bits = int(suffix)
        min_bits = compute_min_codec_bits(cell, rank)
        if not min_bits <= self.bits <= MAX_BITS:
            raise InvalidInputError(
                f"bits must be {min_bits} to {MAX_BITS} at rank {rank}, got {self.bits}"
            )

    @property
    @override
    def identity(self) -> str:
        return f"{self.name}, format {FORMAT_VERSION}"

    @property
    @override
    def min_bits(self) -> int:
        return self._encoder.min_bits[0]

    @property
    @override
    def is_tracking(self) -> bool:
        return True

    @property
    def constants(self) -> Constants:
        """The constants of the prior, which a subclass may replace."""
        return load_constants()

    @cached_property
    def format(self) -> Format:
        """The report format. Its first use imports Numba."""
        from csilink.codecs.pursuit.format import Format

        layer_count = count_coded_layers(self.cell, self.rank)
        dictionary = Dictionary(
            self.cell, design_headers(self.cell, self._nominal_bits, layer_count)
        )
        prior = build_prior(dictionary, layer_count, self.quality_step, self.constants)
        return Format(dictionary=dictionary, prior=prior, bits=self.bits, rank=self.rank)

    @cached_property
    def _encoder(self) -> Encoder:
        from csilink.codecs.pursuit.encoder import Encoder

        settings = SearchSettings(
            # A long report is searched more coarsely, so that time grows no faster than bits.
            bucket_bits=max(0.5 * (self._nominal_bits / 84) ** 0.5, 0.38),
            active_count=14 + self._nominal_bits // (6 * self.rank) + self.cell.ports // 4,
            lagrange_multiplier=self._lagrange_multiplier,
        )
        return Encoder(self.format, settings)

    @override
    def start(self, samples: int) -> State:
        return self.format.create_state(samples)

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        return self._encoder.encode_targets(measured.vectors.transpose(0, 3, 1, 2), state)

    @override
    def encode_report(self, measured: Measurement, state: State) -> Encoding:
        """Read the payload back at most once, for the length, the CQI and the next state."""
        payload = self.encode(measured, state)
        if not state and measured.snr_db is None:
            return Encoding(payload=payload, lengths=self.lengths(payload, state))
        parsed = self.format.read_reports(payload, state)
        rate = cqi = None
        if measured.snr_db is not None:
            precoder = orthonormal(_convert_to_precoder(parsed.layers))
            rate, cqi = link_quality(measured.h @ precoder, measured.snr_db)
        return Encoding(
            payload=payload,
            lengths=self._get_lengths(parsed),
            next_state=parsed.next_state,
            rate=rate,
            cqi=cqi,
        )

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        parsed = self.format.read_reports(payload, state)
        return _convert_to_precoder(parsed.layers), parsed.next_state

    @override
    def lengths(self, payload: Bytes, state: State) -> Ints:
        if self.quality_step:
            return self._get_lengths(self.format.read_reports(payload, state))
        return np.full(len(payload), state.get("max_bits", self.bits))

    def _get_lengths(self, parsed: ParsedReports) -> Ints:
        from csilink.codecs.pursuit.syntax import close_reports

        if self.quality_step:
            return close_reports(parsed.reports)
        return np.array(parsed.reports["bits"])

    @override
    def stands_alone(self, payload: Bytes) -> Mask:
        return payload[:, 0] >= 256 * DIFFERENTIAL_PROBABILITY // PROBABILITY_ONE


def _convert_to_precoder(layers: Complex) -> Complex:
    """Scale `[sample, layer, subband, port]` to unit norm, as `[sample, subband, port, layer]`."""
    return np.ascontiguousarray(unit(layers.astype(np.complex64)).transpose(0, 2, 3, 1))
