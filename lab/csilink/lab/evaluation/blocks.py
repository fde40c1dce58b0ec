"""The units in which an evaluation reads its channels, so that its memory does not grow with them.

A block of users is validated as a whole, and split into chunks. A chunk is one job: it has time
steps, of which a stationary user has one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from csilink.arrays import Array, Bytes, Ints, Mask
from csilink.channel.checks import Status, merge_status
from csilink.channel.dataset import Dataset
from csilink.channel.layers import Rank, singular_vectors
from csilink.errors import InvalidInputError
from csilink.lab.evaluation.reporting import Entry
from csilink.lab.evaluation.sessions import Session

NOISE_STREAM = 1
"""Extends a seed, so that estimation errors are independent of the other draws."""


@dataclass(frozen=True)
class Step:
    """The channels behind one round of reports.

    Attributes:
        estimated: As the UE and the BS estimate them, at the time of the report.
        true: At the time when the precoder is used. None for a warm-up step, which is not scored.
    """

    estimated: Dataset
    true: Dataset | None

    def select_users(self, indices: Ints | slice) -> Step:
        """Return this step for a subset of its users."""
        true = None if self.true is None else self.true[indices]
        return replace(self, estimated=self.estimated[indices], true=true)


@dataclass(frozen=True)
class Chunk:
    """The valid users that one job scores. It is picklable.

    Attributes:
        steps: In time order. Every iteration yields the same steps.
        open_session: Takes an entry, and the SNR in dB that its UEs are given.
        first_scored_row: Rows before it only supply a payload for the shuffled score.
    """

    steps: Iterable[Step]
    open_session: Callable[[Entry, float | None], Session]
    first_scored_row: int = 0


@dataclass(frozen=True)
class Block:
    """Consecutive users of a source.

    Attributes:
        status: `[sample]`, each user's `Status`. All other fields cover only the valid users.
        los: `[sample]`, whether there is a line of sight, if the source states it.
        site: `[sample]`, the BS site, if the source states it.
        scoring_order: The users' indices, in the order in which `chunks` scores them.
    """

    status: Bytes
    los: Mask | None
    site: Array | None
    scoring_order: Ints
    chunks: Iterable[Chunk]


def check_rank(rank: Rank, ue_antennas: int) -> None:
    """Raise `InvalidInputError` if `rank` exceeds the number of UE antennas."""
    if rank != "auto" and rank > ue_antennas:
        raise InvalidInputError(
            f"rank {rank} needs at least {rank} UE antennas, and h_dl has {ue_antennas}"
        )


def compute_status(data: Dataset, rank: Rank) -> Bytes:
    """Return each sample's `Status`. One with fewer layers than `rank` has no SGCS reference."""
    check_rank(rank, data.h_dl.shape[2])
    status = data.compute_status()
    if rank == "auto" or rank == 1:
        return status
    valid_h_dl = np.where(status[:, None, None, None], 0, data.h_dl)
    _, layer_count = singular_vectors(valid_h_dl, rank)
    layer_status = np.where(layer_count < rank, Status.LAYER_WITHOUT_POWER, Status.OK)
    return merge_status(status, layer_status.astype(np.uint8))
