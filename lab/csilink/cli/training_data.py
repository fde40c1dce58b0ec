"""The options that select the paths or channels to train on, and loading that data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from csilink.channel.cell import Cell
from csilink.channel.checks import require_any_valid
from csilink.channel.dataset import Dataset
from csilink.channel.paths import SHIPPED_DIRECTORY, TRAINING_CITIES, Paths, is_paths_file
from csilink.cli import channels, options, printing
from csilink.diagnosis.tdd import TDD_NOTE
from csilink.lab.training.scattering import draw_random_clusters

_MAX_CHANNEL_BYTES = 2**31
_BYTES_PER_SUBBAND_AND_PORT = 64
"""Two links of four UE antennas, in single precision."""
_MIN_CLUSTER_LINKS = 2
"""One for training, and one for validation."""

add_path_options = options.combine_decorators(
    click.option(
        "--paths",
        "path_files",
        multiple=True,
        type=options.FILE,
        help="From csilink generate; repeatable.",
    ),
    click.option(
        "--city",
        "cities",
        multiple=True,
        type=click.Choice(TRAINING_CITIES, case_sensitive=False),
        help="A city of the shipped paths; repeatable.  [default: all, unless other data is given]",
    ),
)


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The sets to draw samples from, their cell, and whether a file's links are those of TDD."""

    sets: list[Paths | Dataset]
    cell: Cell
    is_tdd: bool


def load_training_data(
    source: channels.ChannelFiles,
    *,
    path_files: Sequence[Path],
    cities: Sequence[str],
    cluster_links: int | None,
    default_cell: Cell,
    uplink_user: str | None,
    check: bool,
) -> TrainingData:
    """Load the data that the options name, or else the shipped paths.

    Args:
        uplink_user: The name of the method, if it needs the uplink.
        check: Whether an input error in a file of channels stops the command.
    """
    sets: list[Paths | Dataset] = [Paths.load(path) for path in path_files]
    cell = default_cell
    is_tdd = False
    if source.file and is_paths_file(source.file):
        sets.append(Paths.load(source.file))
    elif source.file:
        data, is_tdd = _read_channels(source, default_cell, uplink_user, check)
        sets.append(data)
        cell = data.cell
    if cities or not sets:
        shipped = Paths.load(SHIPPED_DIRECTORY / "training.npz")
        link_cities = np.char.partition(shipped.site, "-")[:, 0]
        sets.append(shipped[np.isin(link_cities, cities or TRAINING_CITIES)])
    if cluster_links:
        sets.append(draw_random_clusters(max(cluster_links, _MIN_CLUSTER_LINKS)))
    return TrainingData(sets=sets, cell=cell, is_tdd=is_tdd)


def _read_channels(
    source: channels.ChannelFiles, default_cell: Cell, uplink_user: str | None, check: bool
) -> tuple[Dataset, bool]:
    """Return the valid samples, or as many as fit from all over the file, and if they are TDD."""
    recording = source.open(default_cell)
    if not uplink_user:
        recording = recording.copy_without_uplink()
    elif recording.uplink is None:
        raise click.ClickException(f"{uplink_user} needs the uplink, and {source} holds no h_ul")
    is_tdd = channels.validate_recording(recording, stop=check).tdd
    if is_tdd:
        click.echo(TDD_NOTE)
    sample_bytes = _BYTES_PER_SUBBAND_AND_PORT * recording.cell.subbands * recording.cell.ports
    data = recording.read_excerpt(_MAX_CHANNEL_BYTES // sample_bytes)
    if not len(data):
        require_any_valid(
            np.concatenate([block.compute_status() for _, block in recording.iter_blocks()])
        )
    click.echo(f"{source}: using {len(data)} of {len(recording)} samples")
    click.echo(f"Taken as {printing.format_cell_and_band(data.cell)}")
    return data, is_tdd
