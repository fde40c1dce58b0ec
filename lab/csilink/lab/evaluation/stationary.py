"""Blocks of stationary users, each of whom sends one report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from csilink.arrays import Bytes, Ints, split_into_chunks
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import Conditions, apply_impairments
from csilink.channel.layers import Rank
from csilink.lab.evaluation.blocks import NOISE_STREAM, Block, Chunk, Step, compute_status
from csilink.lab.evaluation.efficiency import draw_mu_groups
from csilink.lab.evaluation.sessions import SingleReportSession

MAX_MU_GROUPS = 250
_SAMPLES_PER_CHUNK = 256
_NO_IMPAIRMENTS = Conditions()


def create_estimator(conditions: Conditions, seed: int = 0) -> Callable[[Dataset], Dataset]:
    """Return a function from true to estimated channels, which draws new errors at each call."""
    if conditions == _NO_IMPAIRMENTS:
        return lambda true: true
    return partial(
        apply_impairments, conditions=conditions, rng=np.random.default_rng([seed, NOISE_STREAM])
    )


def iter_stationary_blocks(
    true_blocks: Iterable[Dataset],
    rank: Rank = 1,
    conditions: Conditions = _NO_IMPAIRMENTS,
    seed: int = 0,
    bit_error_rate: float = 0,
) -> Iterator[Block]:
    """Validate and estimate each block of true channels, when it is needed."""
    estimate_channels = create_estimator(conditions, seed)

    def prepare_block(true: Dataset) -> Block:
        status = compute_status(true, rank)
        if status.any():
            true = true[status == 0]
        return build_stationary_block(status, true, estimate_channels(true), seed, bit_error_rate)

    # Unlike a loop variable, `map` does not hold one block while the next is read.
    return map(prepare_block, true_blocks)


def build_stationary_block(
    status: Bytes, true: Dataset, estimated: Dataset, seed: int = 0, bit_error_rate: float = 0
) -> Block:
    """Split the valid samples, `true` and `estimated`, into chunks that shuffle their payloads.

    The samples are put in one random cycle. For the shuffled score, each is decoded from its
    predecessor's payload, so each chunk also has the predecessor of its first sample.
    """
    step = Step(estimated=estimated, true=replace(true, h_ul=None))
    cycle = np.random.default_rng(seed).permutation(len(true))
    can_shuffle = len(cycle) > 1
    predecessor_count = 1 if can_shuffle else 0

    def build_chunk(positions: slice) -> Chunk:
        indices: Ints = cycle[np.arange(positions.start - predecessor_count, positions.stop)]
        open_session = partial(
            SingleReportSession,
            bit_error_rate=bit_error_rate,
            seed=(seed, positions.start),
            shuffle=can_shuffle,
        )
        return Chunk([step.select_users(indices)], open_session, first_scored_row=predecessor_count)

    chunks = (
        build_chunk(positions)
        for positions in split_into_chunks(len(cycle), _SAMPLES_PER_CHUNK - 1)
    )
    return Block(status=status, los=true.los, site=true.site, scoring_order=cycle, chunks=chunks)


def build_mu_block(
    users: Dataset,
    rank: Rank = 1,
    conditions: Conditions = _NO_IMPAIRMENTS,
    seed: int = 0,
    bit_error_rate: float = 0,
) -> Block | None:
    """Return MU-MIMO groups of valid `users` in consecutive rows, or None if there is no group."""
    users = users[compute_status(users, rank) == 0]
    groups = draw_mu_groups(users.site, len(users), np.random.default_rng(seed))
    if not len(groups):
        return None
    true = users[groups[:MAX_MU_GROUPS].ravel()]
    step = Step(estimated=create_estimator(conditions, seed)(true), true=true)

    def build_chunk(rows: slice) -> Chunk:
        open_session = partial(
            SingleReportSession,
            bit_error_rate=bit_error_rate,
            seed=(seed, rows.start),
            shuffle=False,
        )
        return Chunk([step.select_users(rows)], open_session)

    return Block(
        status=true.compute_status(),
        los=true.los,
        site=true.site,
        scoring_order=np.arange(len(true)),
        chunks=[build_chunk(rows) for rows in split_into_chunks(len(true), _SAMPLES_PER_CHUNK)],
    )
