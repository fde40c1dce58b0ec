"""What pathcode's ULA and UPA designs share: the cells that they serve, and the fallback."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, override

import numpy as np

from csilink.arrays import Bytes, Complex, Real
from csilink.channel.band import compute_bandwidth_hz
from csilink.channel.cell import Cell
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs.learned.scheme import (
    LearnedScheme,
    Networks,
    list_array_incompatibilities,
    list_range_violations,
)
from csilink.codecs.pathcode.layouts import LayoutPacker
from csilink.codecs.payload import Packer, join_bits, split_bits
from csilink.codecs.pursuit.scheme import Pursuit
from csilink.codecs.scheme import Measurement, Scheme, State

SUBBAND_COUNTS = range(4, 20)
SUBBAND_WIDTHS_MHZ = (0.18, 12)
CARRIER_RATIOS = (0.8, 1.1)
COLUMN_SPACINGS = (0.9, 1.2)
"""The range of `column_spacing`, relative to the one that the weights were trained for."""
ROW_SPACINGS = (0.45, 3.3)
"""The range of `row_spacing`, in wavelengths."""
_FALLBACK_FLAG = 0x80
"""The payload's first bit."""


class Pathcode(LearnedScheme):
    """The base class of pathcode's schemes, which adds a fallback codec to `LearnedScheme`.

    If a bundle has a fallback, a payload that starts with a 1 holds a report of that codec. The UE
    knows that report's SGCS, and sends it if that is more than its encoder expects.

    Attributes:
        varied_spacings: Whether training varied the element spacings.
    """

    family = "pathcode"
    varied_spacings: ClassVar[bool] = True
    _fallback: Scheme | None = None

    @classmethod
    @override
    def list_incompatibilities(cls, trained: Cell, cell: Cell) -> Iterator[str]:
        """Accept the trained array on any band within the ranges above."""
        if cell == trained:
            return
        min_ratio = min(ROW_SPACINGS[0] / trained.row_spacing, 1)
        max_ratio = max(ROW_SPACINGS[1] / trained.row_spacing, 1)
        spacing_ranges = [COLUMN_SPACINGS, (min_ratio, max_ratio)] if cls.varied_spacings else []
        yield from list_array_incompatibilities(trained, cell, *spacing_ranges)
        yield from list_range_violations("carrier_ratio", cell.uplink_scale, *CARRIER_RATIOS)
        steps = np.diff(cell.subband_hz)
        if cell.subbands not in SUBBAND_COUNTS:
            yield from list_range_violations(
                "subbands", cell.subbands, SUBBAND_COUNTS[0], SUBBAND_COUNTS[-1]
            )
        elif steps.max() > 2.001 * steps.min():
            ratio = steps.max() / steps.min()
            yield f"the steps of subband_hz must be within a factor of 2, got {ratio:.3g}"
        else:
            yield from list_range_violations(
                "the step of subband_hz in MHz", steps.mean() / 1e6, *SUBBAND_WIDTHS_MHZ
            )

    @staticmethod
    @override
    def create_packer(settings: Mapping[str, Any], bits: int) -> Packer:
        layouts = settings.get("layouts")
        if layouts:
            return LayoutPacker(layouts, bits)
        return Packer(settings["fields"], bits)

    @override
    def bind_networks(self, name: str, networks: Networks) -> None:
        super().bind_networks(name, networks)
        fallback_name = networks.manifest.settings.get("fallback")
        if fallback_name:
            self._fallback = create_fallback(fallback_name, self.cell)

    @property
    @override
    def identity(self) -> str:
        return super().identity + (self._fallback.identity if self._fallback else "")

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        payload, expected_sgcs = self._run_encoder(measured)
        if self._fallback:
            report, score = encode_and_score(self._fallback, measured)
            fallback_payload = join_bits(
                [np.full_like(payload, _FALLBACK_FLAG), report], [1, self.bits - 1]
            )
            payload = np.where((score > expected_sgcs[0])[:, None], fallback_payload, payload)
        return payload

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        if not self._fallback:
            return super().decode(payload, state)
        is_fallback = payload[:, 0] >= _FALLBACK_FLAG
        if not is_fallback.any():
            return super().decode(payload, state)
        precoder = np.empty((len(payload), self.cell.subbands, self.cell.ports, 1), np.complex64)
        _, report = split_bits(payload[is_fallback], [1, self.bits - 1])
        precoder[is_fallback] = self._fallback.decode(report, {})[0]
        is_learned = ~is_fallback
        if is_learned.any():
            learned_state = {name: values[is_learned] for name, values in state.items()}
            precoder[is_learned] = super().decode(payload[is_learned], learned_state)[0]
        return precoder, {}


def create_fallback(name: str, cell: Cell) -> Scheme:
    """Return the rank-1 scheme that a manifest names as its `fallback`."""
    return Pursuit(name, cell, 1)


def encode_and_score(scheme: Scheme, measured: Measurement) -> tuple[Bytes, Real]:
    """Return the payloads and each sample's SGCS, for a rank-1 scheme that needs no uplink."""
    report = scheme.encode(measured, {})
    return report, compute_sgcs(measured.vectors, scheme.decode(report, {})[0])[:, 0]


def compute_band_features(cell: Cell) -> tuple[float, float]:
    """Return the log subband count and log bandwidth, both near 0 for 13 subbands in 10 MHz."""
    return float(np.log2(cell.subbands / 13)), float(np.log2(compute_bandwidth_hz(cell) / 10e6) / 2)
