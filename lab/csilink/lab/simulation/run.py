"""A complete simulation, which runs the drops that its journal lacks on a pool of workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Ints
from csilink.channel.paths import Paths
from csilink.codecs import Codec
from csilink.errors import InvalidInputError
from csilink.lab.cluster import Pool
from csilink.lab.simulation.journal import Journal
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.setup import Setup

_LINK_STREAM = 1
"""Extends a drop's seed, so that the choice of its links is independent of its other draws."""


@dataclass(frozen=True)
class Simulation:
    """A set of drops and codecs. A drop depends only on the setup, the paths and its own index.

    Attributes:
        paths: None draws TR 38.843's dense urban for each drop.
    """

    setup: Setup
    codecs: Sequence[Codec]
    drop_count: int
    journal: Journal
    paths: Paths | None = None

    def list_pending(self) -> dict[int, list[Codec]]:
        """Return the codecs that have no outcome, by the index of each incomplete drop."""
        pending = {}
        for drop in range(self.drop_count):
            codecs = [codec for codec in self.codecs if not self.journal.get_outcome(drop, codec)]
            if codecs:
                pending[drop] = codecs
        return pending

    def count_outdated(self) -> int:
        """Return the number of stored outcomes that come from another version of the simulator."""
        drops = range(self.drop_count)
        return sum(self.journal.is_outdated(drop, codec) for drop in drops for codec in self.codecs)

    def run_pending(self, pool: Pool) -> Iterator[int]:
        """Run the pending drops, and yield each one's index once it is in the journal."""
        pending = self.list_pending()
        sites = [] if self.paths is None else _group_links_by_site(self.paths, self.setup.users)
        jobs = (
            _DropJob(self.setup, drop, codecs, self._draw_links(drop, sites))
            for drop, codecs in pending.items()
        )
        for drop, outcomes in zip(pending, pool.map(_run_job, jobs), strict=True):
            for codec, outcome in zip(pending[drop], outcomes, strict=True):
                self.journal.add_outcome(drop, codec, outcome)
            yield drop

    def list_outcomes(self, codec: Codec) -> list[Outcome]:
        """Return the codec's outcome in each drop that has one."""
        outcomes = (self.journal.get_outcome(drop, codec) for drop in range(self.drop_count))
        return [outcome for outcome in outcomes if outcome]

    def _draw_links(self, drop: int, sites: Sequence[Ints]) -> Paths | None:
        """Return one link for each user, all from one random site, or None without `paths`."""
        if self.paths is None:
            return None
        rng = np.random.default_rng([self.setup.seed, drop, _LINK_STREAM])
        site_links = sites[int(rng.integers(len(sites)))]
        return self.paths[rng.choice(site_links, self.setup.users, replace=False)].trim_padding()


def _group_links_by_site(paths: Paths, user_count: int) -> list[Ints]:
    """Return the link indices of each site that has at least `user_count` links.

    All oriented links count as one site, as their angles are in one sector's frame.
    """
    labels = np.where(paths.oriented, "", paths.site)
    sites: list[Ints] = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    max_link_count = max(map(len, sites))
    if max_link_count < user_count:
        raise InvalidInputError(
            f"--users must be at most the {max_link_count} links of the largest site, "
            f"got {user_count}"
        )
    return [links for links in sites if len(links) >= user_count]


@dataclass(frozen=True)
class _DropJob:
    setup: Setup
    drop_index: int
    codecs: Sequence[Codec]
    paths: Paths | None


def _run_job(job: _DropJob) -> list[Outcome]:
    """Run a drop. Only a process that gets here imports Sionna, which takes seconds."""
    from csilink.lab.simulation.drop import run_drop

    return run_drop(job.setup, job.drop_index, job.codecs, job.paths)
