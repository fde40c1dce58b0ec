"""Codes a batch of reports layer by layer, and advances a stream's state. It imports Numba."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints
from csilink.codecs.pursuit.dictionary import Dictionary
from csilink.codecs.pursuit.records import DIFFERENTIAL_PROBABILITY, REPORT
from csilink.codecs.pursuit.syntax import code_headers, code_layers
from csilink.codecs.pursuit.synthesis import build_layer
from csilink.codecs.scheme import State

MOMENTUM = 3 / 8
"""The next differential report starts from the layers plus this fraction of their last change."""
_MAX_INT16 = 2**15 - 1


def is_stream(state: State) -> bool:
    """Return whether `state` is a stream's. Outside a stream it holds at most `max_bits`."""
    return "start" in state


@dataclass(frozen=True, kw_only=True)
class ParsedReports:
    """The `REPORT` records after reading, their layers of norm `ONE`, and a stream's next state."""

    reports: Array
    layers: Complex
    next_state: State


@dataclass(frozen=True, eq=False)
class Format:
    """The report format of one codec, cell and rank.

    Its methods take `reports` as `REPORT` records, and `layers` as
    `[sample, layer, subband, port]`.
    """

    dictionary: Dictionary
    prior: Array
    bits: int
    rank: int

    def create_state(self, sample_count: int) -> State:
        """Return a stream's state before its first report, which is all zeros.

        `start` holds the layers to which a differential report adds its terms, with the real and
        imaginary parts on a last axis. That report inherits the other arrays too.
        """
        cell = self.dictionary.cell
        prior = self.prior[0]
        beam_count = prior["beam_rows"] * prior["beam_columns"]
        return {
            "start": np.zeros((sample_count, self.rank, cell.subbands, cell.ports, 2), np.int16),
            "is_fine": np.zeros(sample_count, np.int16),
            "header": np.zeros((sample_count, 3), np.int16),
            "beam_weights": np.zeros((sample_count, beam_count), np.int32),
            "delay_weights": np.zeros((sample_count, prior["delay_count"]), np.int32),
            "gain_level": np.zeros((sample_count, self.rank), np.int16),
        }

    def open_reports(self, reports: Array, state: State) -> Complex:
        """Code each report's flags and header, and return the layers to which its terms add."""
        reports["bits"] = state.get("max_bits", self.bits)
        code_headers(self.prior, reports, DIFFERENTIAL_PROBABILITY if is_stream(state) else 0)
        cell = self.dictionary.cell
        layers = np.zeros((len(reports), self.rank, cell.subbands, cell.ports), np.complex128)
        if is_stream(state):
            context = reports["context"]
            is_differential = context["is_differential"] != 0
            start = state["start"][is_differential]
            layers[is_differential] = start.astype(float).view(np.complex128)[..., 0]
            for name in ("is_fine", "header"):
                reports[name][is_differential] = state[name][is_differential]
            for name in ("beam_weights", "delay_weights"):
                weights = state[name][is_differential]
                context[name][is_differential, : weights.shape[1]] = weights
        return layers

    def iterate_layers(self, reports: Array, state: State) -> Iterator[int]:
        """Yield each layer's index, after preparing the reports' contexts for that layer."""
        for layer in range(self.rank):
            if layer:
                context = reports["context"]
                context["layer"] = layer
                context["term_count"] = 0
                context["last_gain"] = 0
            if is_stream(state):
                reports["context"]["gain_level"] = state["gain_level"][:, layer]
            yield layer

    def build_layer(self, reports: Array, layers: Complex) -> None:
        """Build each report's current layer from its terms, in place in `layers`."""
        vertical, horizontal, polarisations, delays, gains = self.dictionary.tables
        build_layer(self.prior, reports, vertical, horizontal, polarisations, delays, gains, layers)

    def load_payloads(self, payload: Bytes) -> Array:
        """Return the records for reading `payload[sample, byte]`."""
        reports = np.zeros(len(payload), REPORT)
        reports["is_reading"] = 1
        reports["payload"][:, : payload.shape[1]] = payload
        return reports

    def read_layer(self, reports: Array) -> None:
        """Read the terms of each report's current layer."""
        code_layers(self.prior, reports, np.zeros(len(reports), np.int64))

    def read_reports(self, payload: Bytes, state: State) -> ParsedReports:
        """Decode payloads, with a stream's state or a bit budget if `state` has them."""
        reports = self.load_payloads(payload)
        layers = self.open_reports(reports, state)
        initial_layers = layers.copy() if is_stream(state) else None
        gain_levels = np.empty((len(payload), self.rank), np.int16)
        for layer in self.iterate_layers(reports, state):
            self.read_layer(reports)
            self.build_layer(reports, layers)
            gain_levels[:, layer] = reports["context"]["gain_level"]
        next_state: State = {}
        if initial_layers is not None:
            next_state = self._compute_next_state(reports, initial_layers, layers, gain_levels)
        return ParsedReports(reports=reports, layers=layers, next_state=next_state)

    def _compute_next_state(
        self, reports: Array, initial_layers: Complex, layers: Complex, gain_levels: Ints
    ) -> State:
        context = reports["context"]
        prior = self.prior[0]
        momentum = np.where(context["is_differential"], MOMENTUM, 0)[:, None, None, None]
        extrapolated = (layers + (layers - initial_layers) * momentum)[..., None].view(float)
        beam_count = prior["beam_rows"] * prior["beam_columns"]
        return {
            "start": np.rint(extrapolated).clip(-_MAX_INT16, _MAX_INT16).astype(np.int16),
            "is_fine": reports["is_fine"].astype(np.int16),
            "header": reports["header"].astype(np.int16),
            "beam_weights": context["beam_weights"][:, :beam_count],
            "delay_weights": context["delay_weights"][:, : prior["delay_count"]],
            "gain_level": gain_levels,
        }
