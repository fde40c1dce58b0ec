"""The driver that scores codecs on the same users, whether they are stationary or moving."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np

from csilink.arrays import Array, Bytes, Mask
from csilink.batching import map_arrays
from csilink.channel.checks import require_any_valid
from csilink.channel.dataset import Dataset
from csilink.channel.layers import Rank
from csilink.codecs import Codec
from csilink.lab.evaluation.blocks import Block, Chunk
from csilink.lab.evaluation.reporting import Entry, Reporting, list_entries
from csilink.lab.evaluation.scoring import (
    EfficiencyFunction,
    PrecoderScorer,
    Score,
    ScoreAverager,
)
from csilink.lab.evaluation.stationary import build_stationary_block

_MAX_OPEN_SESSIONS = 24
"""Bounds the memory of a job, as each predicted stream holds a history of channels."""

type ChunkMapper = Callable[
    [Callable[[Chunk], list[Score]], Iterable[Chunk]], Iterable[list[Score]]
]
"""Applies a picklable function to each chunk in order, as `map` and `Pool.map` do."""


@dataclass(frozen=True)
class Comparison:
    """The scores of several entries at one rank, on the samples that are valid for all of them.

    Attributes:
        scores: One for each of `entries`. A moving user's is the mean over its scored reports.
        ideal: The score of the true singular vectors.
        status: `[sample]`, for all samples. The other arrays cover only the valid ones.
        mu_mimo: The same entries on MU-MIMO groups.
    """

    entries: Sequence[Entry]
    scores: Sequence[Score]
    ideal: Score
    status: Bytes
    los: Mask | None
    site: Array | None
    speed_kmh: float | None = None
    mu_mimo: Comparison | None = None

    @property
    def rank(self) -> Rank:
        """The rank that all the entries' codecs share."""
        return self.entries[0].codec.rank


def format_title(rank: Rank, speed_kmh: float | None) -> str:
    """Return the heading of the result at one rank and speed."""
    if speed_kmh is None:
        return f"Rank {rank}"
    return f"Rank {rank} at {speed_kmh:g} km/h"


def compare_codecs(
    codecs: Sequence[Codec],
    blocks: Iterable[Block],
    reporting: Reporting | None = None,
    *,
    snr_db: float | None = None,
    compute_efficiency: EfficiencyFunction | None = None,
    map_chunks: ChunkMapper = map,
) -> Comparison:
    """Score codecs of one rank on every block. Only the channels in use are held in memory.

    Args:
        reporting: That of moving users, which decides the modes in which each codec is run.
    """
    entries = list_entries(codecs, reporting)
    block_labels: list[Block] = []

    def iter_chunks() -> Iterator[Chunk]:
        for block in blocks:
            block_labels.append(replace(block, chunks=()))
            yield from block.chunks

    score = partial(_score_chunk, entries, snr_db, compute_efficiency)
    chunk_scores = list(map_chunks(score, iter_chunks()))
    return _join_scores(entries, block_labels, chunk_scores)


def evaluate_codec(codec: Codec, true: Dataset, estimated: Dataset | None = None) -> Score:
    """Score one codec on valid `true` channels, given their estimates or else the channels."""
    block = build_stationary_block(
        true.compute_status(), true, true if estimated is None else estimated
    )
    return compare_codecs([codec], [block]).scores[0]


def _score_chunk(
    entries: Sequence[Entry],
    snr_db: float | None,
    compute_efficiency: EfficiencyFunction | None,
    chunk: Chunk,
) -> list[Score]:
    """Return each entry's mean score over the chunk's steps, and then the ideal score."""
    rank = entries[0].codec.rank
    scores = []
    for group in batched(entries, _MAX_OPEN_SESSIONS, strict=False):
        sessions = [chunk.open_session(entry, snr_db) for entry in group]
        averagers = [ScoreAverager() for _ in group]
        ideal_averager = ScoreAverager()
        for step_index, step in enumerate(chunk.steps):
            if step.true is None:
                for session in sessions:
                    if session.is_stateful:
                        session.send_reports(step_index, step.estimated)
                continue
            scorer = PrecoderScorer(step.true.h_dl, rank, snr_db, compute_efficiency)
            for session, averager in zip(sessions, averagers, strict=True):
                reception = session.send_reports(step_index, step.estimated)
                score = scorer.score_precoder(
                    reception.precoder, reception.lengths, reception.shuffled_precoder
                )
                averager.add_score(score)
            ideal_averager.add_score(scorer.score_ideal())
        scores += [averager.compute_mean() for averager in averagers]
    scores.append(ideal_averager.compute_mean())
    return [score.select_rows(slice(chunk.first_scored_row, None)) for score in scores]


def _join_scores(
    entries: Sequence[Entry], blocks: Sequence[Block], chunk_scores: Sequence[Sequence[Score]]
) -> Comparison:
    """Concatenate the results of `_score_chunk`, and restore the order of the samples."""
    status = np.concatenate([block.status for block in blocks])
    require_any_valid(status)
    rows = np.empty(0, np.int64)
    for block in blocks:
        rows = np.append(rows, len(rows) + np.argsort(block.scoring_order))
    *scores, ideal = (
        map_arrays(lambda *arrays: np.concatenate(arrays)[rows], *entry_scores)
        for entry_scores in zip(*chunk_scores, strict=True)
    )
    return Comparison(
        entries=entries,
        scores=scores,
        ideal=ideal,
        status=status,
        los=_join_labels([block.los for block in blocks]),
        site=_join_labels([block.site for block in blocks]),
    )


def _join_labels(labels: Sequence[Array | None]) -> Array | None:
    arrays = [array for array in labels if array is not None]
    return np.concatenate(arrays) if arrays else None
