"""The arguments and options with which a command takes a user's file of channels."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from csilink.channel.assumptions import LayoutWarning
from csilink.channel.axes import LAYOUTS
from csilink.channel.band import describe_band
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset, Sequences
from csilink.channel.motion import PERIOD_S
from csilink.channel.ports import PORT_ORDERS
from csilink.channel.recording import Recording, open_channels
from csilink.channel.subbands import describe_grouping
from csilink.cli import options, printing
from csilink.diagnosis.links import Diagnosis, diagnose
from csilink.diagnosis.running import CheckWarning
from csilink.errors import CsilinkWarning

INCONCLUSIVE_REASON = "the samples are too few or too alike, or show no directions"


@dataclass(frozen=True)
class ChannelFiles:
    """A command's channel files, and the options that say how to read them."""

    file: Path | None
    uplink_file: Path | None
    cell: Cell | None
    layout: str | None
    port_order: str | None
    dl_name: str | None
    ul_name: str | None

    @property
    def files(self) -> list[Path]:
        """The paths that were given."""
        return [path for path in (self.file, self.uplink_file) if path]

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def open(
        self, default_cell: Cell | None = None, *, sequences: bool | None = False
    ) -> Recording:
        """Call `open_channels` for the running command, and print how the files are read."""
        assert self.file
        recording = open_channels(
            self.file,
            self.uplink_file,
            cell=self.cell,
            layout=self.layout,
            port_order=self.port_order,
            dl_name=self.dl_name,
            ul_name=self.ul_name,
            default_cell=default_cell,
            sequences=sequences,
        )
        context = click.get_current_context()
        context.with_resource(recording)
        if context.params.get("snr_db") is not None:
            recording.downlink.axes.layout.require_gains()
        # `open_channels` has warned. Codecs see converted samples, and would restate it.
        context.with_resource(warnings.catch_warnings(action="ignore", category=LayoutWarning))
        subcarrier_count = recording.downlink.axes.get_size("subcarrier")
        if subcarrier_count > recording.cell.subbands:
            grouping = describe_grouping(recording.cell, subcarrier_count)
            origin = "the default band" if recording.cell.band_is_assumed else "the cell's band"
            click.echo(f"The downlink is taken as {grouping}, which is {origin}.", err=True)
        return recording


def resolve_period_s(recording: Recording, period_ms: float | None) -> float:
    """Return the time between a file's steps: its own `period_s`, or else `--period-ms`."""
    if recording.period_s:
        if period_ms and not math.isclose(recording.period_s, period_ms / 1e3, rel_tol=1e-6):
            raise click.UsageError(
                f"--period-ms must be the file's period of {1e3 * recording.period_s:g} ms, got "
                f"{period_ms:g}"
            )
        return recording.period_s
    if period_ms:
        return period_ms / 1e3
    axes = recording.downlink.axes
    if "symbol" in axes.layout.words and not axes.get_size("symbol"):
        raise click.UsageError(
            f"the file states no period_s, and its {recording.steps} time steps lie on the symbol "
            "axis. Give --period-ms: the OFDM symbols of one slot are 0.071 ms apart at 15 kHz"
        )
    warnings.warn(
        f"the file states no period_s, so its time steps are taken to be {1e3 * PERIOD_S:g} ms "
        "apart. Give theirs with --period-ms",
        CsilinkWarning,
        stacklevel=2,
    )
    return PERIOD_S


def describe_recording(recording: Recording) -> str:
    """Return lines that describe a recording's axes, links, cell and band."""
    cell = recording.cell
    layout = recording.downlink.axes.layout
    downlink, uplink = (
        f"{list(link.stored.shape)}, {link.stored.dtype}" if link else "none"
        for link in (recording.downlink, recording.uplink)
    )
    return (
        f"Axes:     {', '.join(layout.words)}; port order {layout.ports}\n"
        f"Downlink: {downlink}\nUplink:   {uplink}\n"
        f"Cell:     {printing.format_cell(cell)} (columns {cell.columns}, rows {cell.rows}, "
        f"polarisations {cell.polarisations}, carrier ratio {cell.uplink_scale:.3f})\n"
        f"Band:     {describe_band(cell)}"
    )


def add_source_options(*, required: bool) -> Callable[[Callable[..., None]], Any]:
    """Return a decorator that adds the file options, passed together as `source`."""
    add_parameters = options.combine_decorators(
        click.argument("file", type=options.FILE, required=required),
        click.argument("uplink_file", type=options.FILE, required=False),
        click.option(
            "--cell", type=options.CELL, help=f"{options.CELL_FORMS}  [default: FILE's, or ula32]"
        ),
        click.option(
            "--layout",
            help=f"{', '.join(LAYOUTS)}, or the axes, such as "
            '"sample rx tx subcarrier".  [default: csilink]',
        ),
        click.option(
            "--port-order",
            help=f"{', '.join(PORT_ORDERS)}, or three words.  [default: the layout's]",
        ),
        click.option("--dl-name", help="The downlink's variable.  [default: h_dl]"),
        click.option("--ul-name", help="The uplink's variable.  [default: h_ul]"),
    )

    def decorate(command: Callable[..., None]) -> Any:
        @wraps(command)
        def call_with_source(*arguments: Any, **values: Any) -> None:
            source_values = {field.name: values.pop(field.name) for field in fields(ChannelFiles)}
            command(*arguments, source=ChannelFiles(**source_values), **values)

        return add_parameters(call_with_source)

    return decorate


check = click.option(
    "--check/--no-check",
    default=True,
    help="Validate the channels as csilink check does, and stop at an input error.",
)


def validate_recording(recording: Recording, *, stop: bool) -> Diagnosis:
    """Run input validation. With `stop`, raise for an input error and warn of a likely one."""
    diagnosis = diagnose(recording)
    if stop:
        diagnosis.raise_if_invalid()
        if diagnosis.warning:
            warnings.warn(diagnosis.warning, CheckWarning, stacklevel=2)
        elif not diagnosis.conclusive and not diagnosis.tdd:
            click.echo(f"The channels could not be checked: {INCONCLUSIVE_REASON}.", err=True)
    return diagnosis


def iter_blocks(recording: Recording, description: str) -> Iterator[tuple[slice, Dataset]]:
    """Yield `recording.iter_blocks()`, with a progress bar once it has taken a few seconds."""
    return _track_progress(recording.iter_blocks(), recording.list_chunks(), description)


def iter_sequences(
    recording: Recording, description: str, max_samples: int | None = None
) -> Iterator[tuple[slice, Sequences]]:
    """Yield `recording.sequences()`, with a progress bar once it has taken a few seconds."""
    chunks = recording.list_chunks(recording.steps, max_samples)
    return _track_progress(recording.sequences(max_samples), chunks, description)


def _track_progress[T](
    blocks: Iterator[tuple[slice, T]], chunks: list[slice], description: str
) -> Iterator[tuple[slice, T]]:
    """Pass `blocks` through, and advance a progress bar by each one's sample count."""
    if len(chunks) == 1:  # A bar would have nothing to show, and takes a while to set up.
        yield from blocks
        return
    from tqdm import tqdm

    with tqdm(desc=description, total=chunks[-1].stop, unit="sample", delay=2, leave=False) as bar:
        for chunk, block in blocks:
            yield chunk, block
            bar.update(chunk.stop - chunk.start)
