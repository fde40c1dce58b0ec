"""The UE's choice between a coarse header, a fine one and, in a stream, a differential report."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints, Real
from csilink.codecs.payload import count_bytes
from csilink.codecs.pursuit.dictionary import ONE, get_grid_shape
from csilink.codecs.pursuit.format import Format, is_stream
from csilink.codecs.pursuit.header import compute_min_bits
from csilink.codecs.pursuit.header_search import HeaderSearch
from csilink.codecs.pursuit.records import REPORT
from csilink.codecs.pursuit.search import search_layer
from csilink.codecs.pursuit.syntax import close_reports
from csilink.codecs.pursuit.workspace import (
    SearchSettings,
    allocate_workspace,
    build_search_tables,
)
from csilink.codecs.scheme import State

_SHORT_LAYER_BITS = 16
"""With fewer bits a layer after the first term, the fine header may be better for any user."""
_DIFFERENTIAL_BUCKET_FACTOR = 3
"""Differential reports gain less from a wide search, so their buckets are this much wider."""
_MIN_IMPROVEMENT = 1e-6
"""The improvement in SGCS, net of the bits' cost, from which a candidate replaces a report."""
_MAX_DIFFERENTIAL_LOSS = 1e-4
"""The SGCS that a differential report may lose in exchange for fewer bits."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """Searches each kind of report that may be best for a sample, and keeps the best one."""

    format: Format
    settings: SearchSettings

    def encode_targets(self, targets: Complex, state: State) -> Bytes:
        """Return the payloads for the unit vectors `targets[sample, layer, subband, port]`."""
        (coarse_header, coarse_loss), *fine = self._header_search.find_headers(targets[:, 0])
        reports = _create_independent_reports(coarse_header, is_fine=False)
        self._search_layers(reports, targets, state)
        for fine_header, fine_loss in fine:
            is_promising = fine_loss < coarse_loss * self._max_fine_loss_ratio
            if "max_bits" in state:
                is_promising &= state["max_bits"] >= self.min_bits[1]
            rows = np.flatnonzero(is_promising)
            candidates = _create_independent_reports(fine_header[rows], is_fine=True)
            self._replace_if_better(reports, rows, candidates, targets, state)
        if is_stream(state):
            rows = np.flatnonzero(state["start"].any(axis=(1, 2, 3, 4)))
            candidates = np.zeros(len(rows), REPORT)
            # At variable length, a differential report must reach the independent one's SGCS.
            candidates["loss"] = reports["loss"][rows] if self.settings.lagrange_multiplier else 1
            candidates["context"]["is_differential"] = 1
            self._replace_if_better(reports, rows, candidates, targets, state)
        return reports["payload"][:, : count_bytes(self.format.bits)].copy()

    @cached_property
    def min_bits(self) -> list[int]:
        """The smallest bit budget for the coarse header, and for the fine one if there is one."""
        dictionary = self.format.dictionary
        counts = compute_min_bits(dictionary.cell, dictionary.headers, self.format.rank)
        return [min(count, self.format.bits) for count in counts]

    @cached_property
    def _header_search(self) -> HeaderSearch:
        return HeaderSearch(self.format.dictionary)

    @cached_property
    def _max_fine_loss_ratio(self) -> float:
        """The fine header is tried if it scales the first term's loss by less than this ratio."""
        dictionary = self.format.dictionary
        field_sizes = [*dictionary.headers[0].sizes, *get_grid_shape(dictionary.cell)]
        first_term_bits = math.log2(math.prod(field_sizes))
        is_short = self.format.bits < first_term_bits + _SHORT_LAYER_BITS * self.format.rank
        return 1.0 if is_short else 0.5

    @cached_property
    def _tables(self) -> list[tuple[Array, Complex]]:
        """The search tables for independent reports, and those for differential reports."""
        bucket_bits = _DIFFERENTIAL_BUCKET_FACTOR * self.settings.bucket_bits
        return [
            build_search_tables(self.format.dictionary, settings)
            for settings in (self.settings, replace(self.settings, bucket_bits=bucket_bits))
        ]

    def _replace_if_better(
        self, reports: Array, rows: Ints, candidates: Array, targets: Complex, state: State
    ) -> None:
        """Search `candidates`, one for each of `rows`, and copy the better ones into `reports`."""
        if not len(rows):
            return
        row_state = {name: values[rows] for name, values in state.items()}
        self._search_layers(candidates, targets[rows], row_state)
        layer_gains = reports["loss"][rows] - candidates["loss"]
        sgcs_gain: Real = layer_gains[:, : self.format.rank].sum(axis=1)
        saved_bits = close_reports(reports[rows]) - close_reports(candidates.copy())
        is_better = sgcs_gain + self.settings.lagrange_multiplier * saved_bits > _MIN_IMPROVEMENT
        is_independent = candidates["context"]["is_differential"] == 0
        is_better &= (sgcs_gain > -_MAX_DIFFERENTIAL_LOSS) | is_independent
        reports[rows[is_better]] = candidates[is_better]

    def _search_layers(self, reports: Array, targets: Complex, state: State) -> None:
        """Find and write the layers of `reports`, which are all independent or all differential."""
        prior = self.format.prior
        is_differential = reports["context"]["is_differential"][0]
        layers = self.format.open_reports(reports, state)
        phasors, frames = self._header_search.build_inverses(reports["is_fine"], reports["header"])
        tables, beams = self._tables[is_differential]
        workspace = allocate_workspace(targets.shape[2])
        vectors = np.zeros((len(targets), self.format.rank + 1, *targets.shape[2:]), np.complex64)
        for layer in self.format.iterate_layers(reports, state):
            vectors[:, 0] = targets[:, layer]
            if is_differential:
                vectors[:, 1] = layers[:, layer] * (1 / ONE)
            search_layer(prior, tables, workspace, beams, reports, vectors, phasors, frames)
            if layer + 1 == prior["layer_count"][0]:
                break
            self.format.build_layer(reports, layers)
            vectors[:, layer + 2] = layers[:, layer] * (1 / ONE)


def _create_independent_reports(header: Ints, *, is_fine: bool) -> Array:
    """Return `REPORT` records with `header[sample, field]`, no terms and the maximum loss."""
    reports = np.zeros(len(header), REPORT)
    reports["is_fine"] = is_fine
    reports["header"] = header
    reports["loss"] = 1
    return reports
