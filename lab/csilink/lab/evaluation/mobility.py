"""Blocks of moving users, each of whom sends a stream of reports.

The first half of the reports warms up the predictor and the tracking codecs. Each later one is
scored on the true channel at the time when its precoder is used.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from csilink.arrays import Bytes, Ints, Real, split_into_chunks
from csilink.channel.checks import merge_status
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import Conditions, apply_impairments
from csilink.channel.layers import Rank
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import Paths
from csilink.errors import InvalidInputError
from csilink.lab.evaluation.blocks import NOISE_STREAM, Block, Chunk, Step, compute_status
from csilink.lab.evaluation.reporting import Reporting
from csilink.lab.evaluation.sessions import StreamSession

_USERS_PER_CHUNK = 64
_LOSS_STREAM = 2
"""Extends a seed, so that report losses are independent of the other draws."""


@dataclass(frozen=True)
class SyntheticTrajectory:
    """The time steps of moving users, computed one at a time from their rays.

    Attributes:
        noise_rng: In its state before the first step. Each iteration draws from a copy.
        user_indices: The users that an iteration yields.
    """

    users: MovingUsers
    speed_kmh: float
    report_count: int
    reporting: Reporting
    noise_rng: np.random.Generator
    user_indices: Ints

    def __iter__(self) -> Iterator[Step]:
        steps = self.draw_steps(deepcopy(self.noise_rng))
        return (step.select_users(self.user_indices) for step in steps)

    def select_users(self, indices: Ints) -> SyntheticTrajectory:
        """Return the trajectory of a subset of the users, with the same noise."""
        return replace(self, user_indices=self.user_indices[indices])

    def draw_steps(self, noise_rng: np.random.Generator) -> Iterator[Step]:
        """Yield each step of all `users`, and advance `noise_rng`."""
        for index in range(self.report_count):
            time_s = index * self.reporting.period_s
            estimated = self.users.estimate_channels(
                self.users.compute_true_channels(time_s, self.speed_kmh), noise_rng
            )
            true = None
            if not _is_warm_up(index, self.report_count):
                h_dl = self.users.channel(time_s + self.reporting.delay_s, self.speed_kmh)
                true = replace(estimated, h_dl=h_dl, h_ul=None)
            yield Step(estimated=estimated, true=true)


def iter_synthetic_blocks(
    user_blocks: Iterable[MovingUsers],
    speed_kmh: float,
    report_count: int,
    rank: Rank,
    reporting: Reporting,
    seed: int = 0,
) -> Iterator[Block]:
    """Yield a block for each of `user_blocks`. It holds no channels: its chunks compute them."""
    noise_rng = np.random.default_rng([seed, NOISE_STREAM])
    loss_rng = np.random.default_rng([seed, _LOSS_STREAM])
    for users in user_blocks:
        trajectory = SyntheticTrajectory(
            users=users,
            speed_kmh=speed_kmh,
            report_count=report_count,
            reporting=reporting,
            noise_rng=deepcopy(noise_rng),
            user_indices=np.arange(len(users.paths)),
        )
        # This pass also advances `noise_rng` to the start of the next block.
        status = _compute_trajectory_status(trajectory.draw_steps(noise_rng), rank)
        loss_draws = loss_rng.random((report_count, np.count_nonzero(status == 0)))
        yield _build_block(status, users.paths, trajectory.select_users, reporting, loss_draws)


def iter_recorded_blocks(
    sequences: Iterable[Sequence[Dataset]],
    conditions: Conditions,
    rank: Rank,
    reporting: Reporting,
    seed: int = 0,
) -> Iterator[Block]:
    """Yield a block for each of `sequences`, whose items are true channels one period apart."""
    noise_rng = np.random.default_rng([seed, NOISE_STREAM])
    loss_rng = np.random.default_rng([seed, _LOSS_STREAM])
    for true_steps in sequences:
        steps = _build_recorded_steps(true_steps, conditions, reporting, noise_rng)
        status = _compute_trajectory_status(steps, rank)
        loss_draws = loss_rng.random((len(steps), np.count_nonzero(status == 0)))
        select_users = partial(_select_recorded_users, steps)
        yield _build_block(status, true_steps[0], select_users, reporting, loss_draws)


def _build_recorded_steps(
    true_steps: Sequence[Dataset],
    conditions: Conditions,
    reporting: Reporting,
    noise_rng: np.random.Generator,
) -> list[Step]:
    """Pair each report with the channel at its time of use. The last channels get no report."""
    delay_periods = reporting.delay_periods
    if not math.isclose(delay_periods * reporting.period_s, reporting.delay_s, abs_tol=1e-9):
        raise InvalidInputError(
            f"--delay-ms must be a multiple of the file's period of {1e3 * reporting.period_s:g} "
            f"ms, got {1e3 * reporting.delay_s:g}"
        )
    report_count = len(true_steps) - delay_periods
    if report_count < 1:
        raise InvalidInputError(
            f"--delay-ms must be shorter than the file's {len(true_steps)} time steps, got "
            f"{delay_periods} periods"
        )
    impairment_seed = int(noise_rng.integers(2**63))
    return [
        Step(
            estimated=apply_impairments(
                true_steps[index], conditions, noise_rng, impairment_seed=impairment_seed
            ),
            true=None if _is_warm_up(index, report_count) else true_steps[index + delay_periods],
        )
        for index in range(report_count)
    ]


def _select_recorded_users(steps: Sequence[Step], indices: Ints) -> list[Step]:
    return [step.select_users(indices) for step in steps]


def _is_warm_up(step_index: int, report_count: int) -> bool:
    return step_index < report_count // 2


def _compute_trajectory_status(steps: Iterable[Step], rank: Rank) -> Bytes:
    """Return each user's first invalid `Status` at any step, or else OK."""
    channels = (data for step in steps for data in (step.estimated, step.true) if data is not None)
    return reduce(merge_status, (compute_status(data, rank) for data in channels))


def _build_block(
    status: Bytes,
    labels: Paths | Dataset,
    select_users: Callable[[Ints], Iterable[Step]],
    reporting: Reporting,
    loss_draws: Real,
) -> Block:
    """Split the valid users into chunks.

    Args:
        labels: Supplies each user's `los` and `site`.
        select_users: Returns the steps of the users with the given indices.
        loss_draws: `[step, valid user]`.
    """
    valid_indices = np.flatnonzero(status == 0)
    valid_users = labels[valid_indices]
    chunks = (
        Chunk(
            steps=select_users(valid_indices[rows]),
            open_session=partial(
                StreamSession, reporting=reporting, loss_draws=loss_draws[:, rows]
            ),
        )
        for rows in split_into_chunks(len(valid_indices), _USERS_PER_CHUNK)
    )
    return Block(
        status=status,
        los=valid_users.los,
        site=valid_users.site,
        scoring_order=np.arange(len(valid_indices)),
        chunks=chunks,
    )
