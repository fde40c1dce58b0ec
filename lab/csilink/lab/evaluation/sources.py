"""The sources of an evaluation's channels: propagation paths, or a file of channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import Conditions
from csilink.channel.layers import Rank
from csilink.channel.motion import moving_users
from csilink.channel.paths import Paths
from csilink.channel.recording import Recording
from csilink.channel.synthesis import draw_true_channels, iter_true_channels
from csilink.lab.evaluation.blocks import Block
from csilink.lab.evaluation.efficiency import MU_GROUP_SIZE, draw_mu_groups
from csilink.lab.evaluation.mobility import iter_recorded_blocks, iter_synthetic_blocks
from csilink.lab.evaluation.reporting import Reporting
from csilink.lab.evaluation.stationary import MAX_MU_GROUPS

_BLOCK_BYTES = 2**26
"""The size of one link in a block. A seed's noise and shuffled payloads depend on it."""
_MIN_UE_ANTENNAS_FOR_BLOCK_SIZE = 4


@dataclass(frozen=True)
class SyntheticSource:
    """Channels synthesised from paths. Every rank and speed gets the same users.

    Attributes:
        report_count: The reports of each moving user.
    """

    paths: Paths
    cell: Cell
    sample_count: int
    ue_antennas: int
    conditions: Conditions
    seed: int
    report_count: int
    has_uplink = True

    def iter_true_blocks(self) -> Iterator[Dataset]:
        """Yield the true channels of stationary users, in blocks of nearly equal size."""
        antennas = max(self.ue_antennas, _MIN_UE_ANTENNAS_FOR_BLOCK_SIZE)
        sample_values = self.cell.subbands * antennas * self.cell.ports
        link_bytes = self.sample_count * sample_values * np.dtype(np.complex64).itemsize
        block_count = math.ceil(link_bytes / _BLOCK_BYTES)
        return iter_true_channels(
            self.paths,
            self.cell,
            self.sample_count,
            np.random.default_rng(self.seed),
            self.conditions,
            (self.ue_antennas, self.ue_antennas),
            block_size=math.ceil(self.sample_count / block_count),
        )

    def draw_mu_users(self) -> Dataset:
        """Return the true channels of MU-MIMO groups. Each group is a site, with one BS heading."""
        # With fewer links than one group, links are repeated.
        links = np.resize(np.arange(len(self.paths)), max(len(self.paths), MU_GROUP_SIZE))
        rng = np.random.default_rng(self.seed)
        groups = links[draw_mu_groups(self.paths.site[links], len(links), rng)]
        group_count = min(math.ceil(self.sample_count / MU_GROUP_SIZE), MAX_MU_GROUPS)
        paths = self.paths[np.resize(groups, group_count * MU_GROUP_SIZE)]
        paths = replace(paths, site=np.repeat(np.arange(group_count), MU_GROUP_SIZE))
        return draw_true_channels(
            paths,
            self.cell,
            len(paths),
            np.random.default_rng(self.seed),
            self.conditions,
            (self.ue_antennas, self.ue_antennas),
            together=True,
        )

    def iter_moving_blocks(
        self, rank: Rank, reporting: Reporting, speed_kmh: float | None
    ) -> Iterator[Block]:
        """Yield blocks of users who move at `speed_kmh`."""
        user_blocks = moving_users(
            self.paths,
            self.cell,
            self.sample_count,
            np.random.default_rng(self.seed),
            self.conditions,
            (self.ue_antennas, self.ue_antennas),
        )
        return iter_synthetic_blocks(
            user_blocks, speed_kmh or 0, self.report_count, rank, reporting, self.seed
        )


@dataclass(frozen=True)
class FileSource:
    """A file's channels, which count as the true ones."""

    recording: Recording
    conditions: Conditions
    seed: int

    @property
    def sample_count(self) -> int:
        """The number of samples in the file."""
        return len(self.recording)

    @property
    def cell(self) -> Cell:
        """The cell of the file's channels."""
        return self.recording.cell

    @property
    def ue_antennas(self) -> int:
        """The number of UE antennas on the downlink."""
        return self.recording.downlink.axes.get_size("ue_antenna") or 1

    @property
    def has_uplink(self) -> bool:
        """Whether the file holds `h_ul`."""
        return self.recording.uplink is not None

    def iter_true_blocks(self) -> Iterator[Dataset]:
        """Yield the channels of the first time step, in blocks."""
        return map(itemgetter(1), self.recording.iter_blocks())

    def draw_mu_users(self) -> Dataset:
        """Return twice the samples that MU-MIMO needs, as not all find a group at their site."""
        return self.recording.read_excerpt(2 * MU_GROUP_SIZE * MAX_MU_GROUPS)

    def iter_moving_blocks(
        self, rank: Rank, reporting: Reporting, speed_kmh: float | None
    ) -> Iterator[Block]:
        """Yield blocks of users along the file's time axis. `speed_kmh` is ignored."""
        sequences = (block.steps for _, block in self.recording.sequences())
        return iter_recorded_blocks(sequences, self.conditions, rank, reporting, self.seed)


type Source = SyntheticSource | FileSource
