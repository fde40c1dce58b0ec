"""Writing synthetic channels to a file, in memory that does not grow with the file.

Each link is built in a scratch file beside the output, and then copied into the output's format.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from csilink.arrays import Array, split_into_chunks
from csilink.channel.cell import Cell
from csilink.channel.dataset import SAMPLES_VERSION, SEQUENCES_VERSION, build_header
from csilink.channel.impairments import Conditions, impair_link
from csilink.channel.motion import moving_users
from csilink.channel.paths import Paths
from csilink.channel.synthesis import iter_true_channels
from csilink.files.atomic_write import reserve_temporary_path
from csilink.files.lazy_arrays import NpyFile
from csilink.files.scratch_arrays import create_scratch_array
from csilink.files.writing import check_array_size, save_arrays

_SAMPLES_PER_BLOCK = 256


@dataclass(frozen=True)
class ChannelFileWriter:
    """Draws channels from `paths`, as the UE and the BS estimate them, and saves them."""

    paths: Paths
    cell: Cell
    conditions: Conditions
    ue_antennas: int
    seed: int

    def write_samples(self, path: Path | str, sample_count: int) -> None:
        """Save the samples that `synthesise` returns for the same seed."""
        rng = np.random.default_rng(self.seed)
        blocks = iter_true_channels(
            self.paths,
            self.cell,
            sample_count,
            rng,
            self.conditions,
            (self.ue_antennas, self.ue_antennas),
            block_size=_SAMPLES_PER_BLOCK,
        )
        los, sites = [], []
        with self._create_links(path, (sample_count,)) as (h_dl, h_ul):
            for rows, block in zip(
                split_into_chunks(sample_count, _SAMPLES_PER_BLOCK), blocks, strict=True
            ):
                assert block.h_ul is not None
                assert block.los is not None
                assert block.site is not None
                h_dl[rows,] = block.h_dl
                h_ul[rows,] = block.h_ul
                los.append(block.los)
                sites.append(block.site)
            # As in `apply_impairments`, the uplink takes its random draws first.
            impair_link(h_ul, self.cell, self.conditions, rng, uplink=True)
            impair_link(h_dl, self.cell, self.conditions, rng, uplink=False)
            _save_links(path, h_dl, h_ul, los, sites, build_header(SAMPLES_VERSION, self.cell))

    def write_sequences(
        self, path: Path | str, user_count: int, step_count: int, period_s: float, speed_kmh: float
    ) -> None:
        """Save `user_count` moving users at each of `step_count` time steps."""
        rng = np.random.default_rng(self.seed)
        antennas = (self.ue_antennas, self.ue_antennas)
        blocks = moving_users(self.paths, self.cell, user_count, rng, self.conditions, antennas)
        los, sites = [], []
        rows = slice(0, 0)
        with self._create_links(path, (step_count, user_count)) as (h_dl, h_ul):
            for users in blocks:
                rows = slice(rows.stop, rows.stop + len(users.paths))
                for step in range(step_count):
                    estimated = users.estimate_channels(
                        users.compute_true_channels(step * period_s, speed_kmh), rng
                    )
                    assert estimated.h_ul is not None
                    h_dl[step : step + 1, rows] = estimated.h_dl[None]
                    h_ul[step : step + 1, rows] = estimated.h_ul[None]
                los.append(users.paths.los)
                sites.append(users.paths.site)
            header = build_header(SEQUENCES_VERSION, self.cell, period_s)
            _save_links(path, h_dl, h_ul, los, sites, header)

    @contextmanager
    def _create_links(
        self, path: Path | str, leading_shape: tuple[int, ...]
    ) -> Iterator[tuple[NpyFile, NpyFile]]:
        """Yield scratch arrays for the downlink and the uplink, which are deleted on exit."""
        shape = (*leading_shape, self.cell.subbands, self.ue_antennas, self.cell.ports)
        check_array_size(path, math.prod(shape) * np.dtype(np.complex64).itemsize)
        with reserve_temporary_path(path) as scratch_path:
            yield (
                create_scratch_array(scratch_path.with_name("h_dl.npy"), shape, np.complex64),
                create_scratch_array(scratch_path.with_name("h_ul.npy"), shape, np.complex64),
            )


def _save_links(
    path: Path | str,
    h_dl: NpyFile,
    h_ul: NpyFile,
    los: list[Array],
    sites: list[Array],
    header: dict[str, Array],
) -> None:
    """Save both links with their labels, which are given block by block."""
    labels = {"los": np.concatenate(los), "site": np.concatenate(sites)}
    save_arrays(path, {"h_dl": h_dl, "h_ul": h_ul, **labels, **header})
