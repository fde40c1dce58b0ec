"""`rank="auto"`: the UE reports at the rank with the highest rate."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints, Mask, Real
from csilink.codecs.payload import count_bytes, join_bits, split_bits
from csilink.codecs.scheme import Encoding, Measurement, Scheme, State

_BOUND_MARGIN = 1.001
"""Covers the rounding of single precision in a rate's upper bound."""


class AdaptiveRank(Scheme):
    """A scheme whose report is the rank indicator (RI), and then that rank's report.

    Layers above a sample's rank are zeros. In a stream, each rank has its own state, under names
    such as `2/start`, and a change of rank makes the report independent.

    Args:
        schemes: One for each rank that the method can serve, in ascending order.
    """

    def __init__(self, schemes: Sequence[Scheme]) -> None:
        first = schemes[0]
        super().__init__(first.name, first.cell, schemes[-1].rank)
        self.schemes = schemes
        self.ri_bits = (len(schemes) - 1).bit_length()
        self.bits = self.ri_bits + max(scheme.bits for scheme in schemes)
        self.uses_uplink = first.uses_uplink
        self.pilot_ports = first.pilot_ports
        self.single_layer = first.single_layer
        self.training = first.training
        self.complexity = schemes[-1].complexity

    @property
    @override
    def min_bits(self) -> int | None:
        min_bits = self.schemes[0].min_bits
        return None if min_bits is None else self.ri_bits + min_bits

    @property
    @override
    def is_tracking(self) -> bool:
        return any(scheme.is_tracking for scheme in self.schemes)

    @property
    @override
    def identity(self) -> str:
        return "; ".join(scheme.identity for scheme in self.schemes)

    @override
    def sound(self, h_ul: Complex) -> State:
        return self.schemes[0].sound(h_ul)

    @override
    def pilots(self, state: State) -> Complex:
        return self.schemes[0].pilots(state)

    @override
    def start(self, samples: int) -> State:
        return {
            f"{scheme.rank}/{name}": values
            for scheme in self.schemes
            for name, values in scheme.start(samples).items()
        }

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        return self.encode_report(measured, state).payload

    @override
    def encode_report(self, measured: Measurement, state: State) -> Encoding:
        """Encode at each rank that can win, and keep the highest rate; in a tie, the lowest rank.

        The ranks with the highest upper bounds go first, so that the others can often be skipped.
        """
        sample_count = len(measured.h)
        bounds = self._compute_rate_bounds(measured, state)
        best_rate = np.full(sample_count, -1.0)
        best_index = np.zeros(sample_count, np.int64)
        candidates: dict[int, tuple[Ints, Encoding]] = {}
        for index in np.argsort(-bounds.mean(axis=0), kind="stable").tolist():
            rows = np.flatnonzero(bounds[:, index] >= best_rate)
            if len(rows):
                encoding, rate = self._encode_at_rank(self.schemes[index], measured, state, rows)
                wins_tie = (rate == best_rate[rows]) & (index < best_index[rows])
                is_better = (rate > best_rate[rows]) | wins_tie
                best_rate[rows[is_better]] = rate[is_better]
                best_index[rows[is_better]] = index
                candidates[index] = rows, encoding
        return self._merge_candidates(candidates, best_index, state)

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        shape = len(payload), self.cell.subbands, self.cell.ports, self.rank
        precoder = np.zeros(shape, np.complex64)
        next_state = self._allocate_next_state(len(payload), state)
        for scheme, rows, report in self.split_by_rank(payload):
            layers, rank_state = scheme.decode(report, self._select_state(state, scheme, rows))
            precoder[rows, ..., : scheme.rank] = layers
            for name, values in rank_state.items():
                next_state[f"{scheme.rank}/{name}"][rows] = values
        return precoder, next_state

    @override
    def lengths(self, payload: Bytes, state: State) -> Ints:
        lengths = np.full(len(payload), self.ri_bits)
        for scheme, rows, report in self.split_by_rank(payload):
            lengths[rows] += scheme.lengths(report, self._select_state(state, scheme, rows))
        return lengths

    @override
    def count_payload_bits(self, payload: Bytes, state: State) -> Ints:
        counts = np.full(len(payload), self.ri_bits)
        for scheme, rows, report in self.split_by_rank(payload):
            rank_state = self._select_state(state, scheme, rows)
            counts[rows] += scheme.count_payload_bits(report, rank_state)
        return counts

    @override
    def stands_alone(self, payload: Bytes) -> Mask:
        is_independent = np.empty(len(payload), bool)
        for scheme, rows, report in self.split_by_rank(payload):
            is_independent[rows] = scheme.stands_alone(report)
        return is_independent

    def _compute_rate_bounds(self, measured: Measurement, state: State) -> Real:
        """Return `[sample, scheme]`: each rank's highest possible rate, or -inf if it is invalid.

        No orthonormal precoder exceeds the rate of the singular vectors at equal power. A precoder
        behind pilots need not be orthonormal on each subband, and so has no such bound.
        """
        assert measured.snr_db is not None
        effective = measured.h.astype(np.complex128) @ measured.vectors
        snr = 10 ** (measured.snr_db[:, None, None] / 10)
        layer_snr = np.square(np.abs(effective)).sum(axis=2) * snr
        has_power = measured.vectors.any(axis=2).all(axis=1)
        bounds = np.empty((len(layer_snr), len(self.schemes)))
        for index, scheme in enumerate(self.schemes):
            ideal_rate = np.log2(1 + layer_snr[..., : scheme.rank] / scheme.rank).sum(axis=(1, 2))
            bound = ideal_rate * (_BOUND_MARGIN / self.cell.subbands)
            is_usable = has_power[:, scheme.rank - 1]
            if "max_bits" in state:
                is_usable = is_usable & (state["max_bits"] - self.ri_bits >= scheme.min_bits)
            upper_limit = np.finfo(np.float32).max if self.pilot_ports else bound
            bounds[:, index] = np.where(is_usable, upper_limit, -np.inf)
        return bounds

    def _encode_at_rank(
        self, scheme: Scheme, measured: Measurement, state: State, rows: Ints
    ) -> tuple[Encoding, Real]:
        """Return the reports of `rows` at one rank, and the rates that the UE expects of them."""
        assert measured.snr_db is not None
        vectors = np.ascontiguousarray(measured.vectors[rows, ..., : scheme.rank])
        measured = Measurement(measured.h[rows], vectors, measured.snr_db[rows])
        state = self._select_state(state, scheme, rows)
        encoding = scheme.encode_report(measured, state)
        if encoding.rate is not None:
            return encoding, encoding.rate
        return encoding, scheme.rate_and_cqi(measured, encoding.payload, state)[0]

    def _merge_candidates(
        self, candidates: dict[int, tuple[Ints, Encoding]], best_index: Ints, state: State
    ) -> Encoding:
        """Take each sample's report from the candidate at `best_index`, and put its RI first."""
        sample_count = len(best_index)
        payload = np.zeros((sample_count, count_bytes(self.bits)), np.uint8)
        lengths = np.empty(sample_count, np.int64)
        cqi = None
        next_state = self._allocate_next_state(sample_count, state)
        for index in set(best_index.tolist()):
            scheme = self.schemes[index]
            candidate_rows, encoding = candidates[index]
            assert encoding.lengths is not None
            is_chosen = best_index[candidate_rows] == index
            rows = candidate_rows[is_chosen]
            ri = np.full((len(rows), 1), index << (8 - self.ri_bits), np.uint8)
            reports = join_bits([ri, encoding.payload[is_chosen]], [self.ri_bits, scheme.bits])
            payload[rows, : reports.shape[1]] = reports
            lengths[rows] = self.ri_bits + encoding.lengths[is_chosen]
            if encoding.cqi is not None:
                cqi = np.empty(sample_count, np.int64) if cqi is None else cqi
                cqi[rows] = encoding.cqi[is_chosen]
            for name, values in encoding.next_state.items():
                next_state[f"{scheme.rank}/{name}"][rows] = values[is_chosen]
        return Encoding(payload=payload, lengths=lengths, next_state=next_state, cqi=cqi)

    def split_by_rank(self, payload: Bytes) -> Iterator[tuple[Scheme, Ints, Bytes]]:
        """Yield each scheme in use, with its samples' indices and their reports without the RI."""
        ri = payload[:, :1].sum(axis=1, dtype=np.int64) >> (8 - self.ri_bits)
        indices = np.minimum(ri, len(self.schemes) - 1)
        for index in set(indices.tolist()):
            scheme = self.schemes[index]
            rows = np.flatnonzero(indices == index)
            yield scheme, rows, split_bits(payload[rows], [self.ri_bits, scheme.bits])[1]

    def _allocate_next_state(self, sample_count: int, state: State) -> dict[str, Array]:
        """Return a writable initial state of all ranks in a stream, and else an empty one."""
        if not any("/" in name for name in state):
            return {}
        return {name: values.copy() for name, values in self.start(sample_count).items()}

    def _select_state(self, state: State, scheme: Scheme, rows: Ints) -> State:
        """Return one rank's stream state, and the uplink state and budget that all ranks share."""
        prefix = f"{scheme.rank}/"
        selected = {
            name.removeprefix(prefix): values[rows]
            for name, values in state.items()
            if name.startswith(prefix) or "/" not in name
        }
        if "max_bits" in selected:
            selected["max_bits"] = np.minimum(selected["max_bits"] - self.ri_bits, scheme.bits)
        return selected
