"""Lazy reading of a file of channels, a block at a time, so that it may exceed memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from csilink.arrays import Array, Complex, Mask
from csilink.channel.assumptions import (
    EIGENVECTOR_SAMPLES,
    list_assumptions,
    warn_caller,
    warn_if_eigenvectors,
)
from csilink.channel.cell import Cell, CellLike, read_cell
from csilink.channel.dataset import SEQUENCES_VERSION, Dataset, Sequences
from csilink.channel.layout import NATIVE, AxisMap, Layout, as_layout, match_shape
from csilink.channel.variable_lookup import FileMetadata, find_links, stack_elements
from csilink.errors import InvalidInputError
from csilink.files.lazy_arrays import LazyArray
from csilink.files.reading import ArrayFile

_SEQUENCES_LAYOUT = Layout("sequences")
_READ_BYTES = 2**25
_BLOCK_BYTES = 2**26
_MIN_EXCERPT_CHUNK_SIZE = 32
_EXCERPT_CHUNK_COUNT = 64
_MIN_BUDGETED_ANTENNAS = 4
"""Blocks are sized for at least this many UE antennas, to leave memory for the precoders."""
_STORED_BYTES_PER_BUDGETED_BYTE = 4
"""It bounds the stored size of a block, so that a progress bar moves on files of subcarriers."""


@dataclass(frozen=True)
class _Link:
    """The downlink or the uplink of a recording: its stored array, and the map of its axes."""

    stored: LazyArray
    axes: AxisMap

    @property
    def steps(self) -> int:
        return self.axes.get_size("time") or 1

    @property
    def sample_bytes(self) -> int:
        """The stored size of one sample at one time step."""
        count = math.prod(self.axes.samples) * self.steps * (self.axes.get_size("symbol") or 1)
        return math.prod(self.stored.shape) * self.stored.dtype.itemsize // count

    def read(self, chunk: slice, step: int) -> Complex:
        """Read and convert a chunk at one time step. A link of one step has it at all steps."""
        subchunks = self.axes.list_chunks(max(1, _READ_BYTES // self.sample_bytes), chunk)
        step = min(step, self.steps - 1)
        indices = (self.axes.get_index(subchunk, step) for subchunk in subchunks)
        return np.concatenate([self.axes.convert_channel(self.stored[index]) for index in indices])


@dataclass(frozen=True)
class Recording:
    """Channels that are read on demand, from `open_channels` or from `Recording.from_data`.

    Attributes:
        period_s: The time between two steps, if the file states it.
        over_time: Whether it was opened as sequences.
        step: The time step that every method but `sequences` reads.
        files: The open files, which `close` closes.
    """

    cell: Cell
    downlink: _Link
    uplink: _Link | None
    los: Mask | None
    site: Array | None
    period_s: float | None = None
    over_time: bool = False
    step: int = 0
    files: tuple[ArrayFile, ...] = ()

    @staticmethod
    def from_data(data: Dataset | Sequences) -> Recording:
        """Wrap channels that are already in memory."""
        layout = NATIVE
        period_s = None
        if isinstance(data, Sequences):
            layout = _SEQUENCES_LAYOUT
            period_s = data.period_s
            data = data.stack_steps()
        downlink, uplink = _match_links(data.h_dl, data.h_ul, layout, data.cell)
        return Recording(
            cell=data.cell,
            downlink=downlink,
            uplink=uplink,
            los=data.los,
            site=data.site,
            period_s=period_s,
            over_time=layout is _SEQUENCES_LAYOUT,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files, also for copies of this recording. Samples already read stay valid."""
        for file in self.files:
            file.close()

    def __len__(self) -> int:
        """Return the number of samples at each time step."""
        return math.prod(self.downlink.axes.samples)

    @property
    def steps(self) -> int:
        """The length of the time axis, or 1 without one."""
        return self.downlink.steps

    def select_step(self, step: int) -> Recording:
        """Return a copy that reads time step `step`, which may be negative."""
        return replace(self, step=range(self.steps)[step])

    def copy_without_uplink(self) -> Recording:
        """Return a copy that does not read the uplink."""
        return replace(self, uplink=None)

    def _read_chunk(self, chunk: slice) -> Dataset:
        return Dataset(
            h_dl=self.downlink.read(chunk, self.step),
            h_ul=self.uplink.read(chunk, self.step) if self.uplink else None,
            cell=self.cell,
            los=None if self.los is None else self.los[chunk],
            site=None if self.site is None else self.site[chunk],
        )

    def read_all(self) -> Dataset:
        """Read all samples into memory."""
        return self._read_chunk(slice(0, len(self)))

    def list_chunks(self, steps: int = 1, max_samples: int | None = None) -> list[slice]:
        """Split the samples into similar chunks, each of which fits in memory at `steps` steps."""
        antenna_count = max(self.downlink.axes.get_size("ue_antenna"), _MIN_BUDGETED_ANTENNAS)
        value_count = self.cell.subbands * antenna_count * self.cell.ports
        sample_bytes = max(
            value_count * np.dtype(np.complex64).itemsize,
            self.downlink.sample_bytes // _STORED_BYTES_PER_BUDGETED_BYTE,
        )
        chunk_count = math.ceil(sample_bytes * steps * len(self) / _BLOCK_BYTES)
        chunk_count = max(chunk_count, math.ceil(len(self) / (max_samples or len(self))))
        return self.downlink.axes.list_chunks(math.ceil(len(self) / chunk_count))

    def iter_blocks(self) -> Iterator[tuple[slice, Dataset]]:
        """Yield each chunk with its samples, in the file's order."""
        return ((chunk, self._read_chunk(chunk)) for chunk in self.list_chunks())

    def sequences(self, max_samples: int | None = None) -> Iterator[tuple[slice, Sequences]]:
        """Yield each chunk with its samples at all time steps, in the file's order."""
        for chunk in self.list_chunks(self.steps, max_samples):
            steps = [self.select_step(step)._read_chunk(chunk) for step in range(self.steps)]
            yield chunk, Sequences(steps, self.period_s)

    def read_range(self, samples: slice) -> Dataset:
        """Read a short range of consecutive samples, which need not be a chunk."""
        chunks = [
            chunk
            for chunk in self.downlink.axes.list_chunks(samples.stop - samples.start)
            if chunk.start < samples.stop and chunk.stop > samples.start
        ]
        data = Dataset.concatenate([self._read_chunk(chunk) for chunk in chunks])
        offset = chunks[0].start
        return data[samples.start - offset : samples.stop - offset]

    def read_excerpt(self, count: int) -> Dataset:
        """Read about `count` valid samples, in chunks that a fixed seed draws from the file."""
        chunk_size = max(_MIN_EXCERPT_CHUNK_SIZE, count // _EXCERPT_CHUNK_COUNT)
        chunks = self.downlink.axes.list_chunks(chunk_size)
        blocks = dict[int, Dataset]()
        remaining_count = count
        for index in np.random.default_rng(0).permutation(len(chunks)):
            blocks[index] = self._read_chunk(chunks[index]).select_valid()
            remaining_count -= len(blocks[index])
            if remaining_count <= 0:
                break
        return Dataset.concatenate([blocks[index] for index in sorted(blocks)])


def open_channels(
    file: Path | str,
    uplink_file: Path | str | None = None,
    *,
    cell: CellLike | None = None,
    layout: Layout | str | None = None,
    port_order: str | None = None,
    dl_name: str | None = None,
    ul_name: str | None = None,
    default_cell: Cell | None = None,
    sequences: bool | None = False,
) -> Recording:
    """Open one file with both links or the downlink alone, or a file for each.

    Whatever is dropped or assumed gives a `LayoutWarning`. Close the result, or use it in `with`.

    Args:
        file: The downlink's file, which may hold the uplink too.
        uplink_file: The uplink's file, if it has its own.
        cell: The cell. If the file states one, this can only add `port_phase_deg`, or the band of
            a preset's subcarriers.
        layout: By default csilink's own, which for its files of sequences is `sequences`.
        port_order: The port order, if it is not the layout's.
        dl_name: The downlink's variable, if it is not `h_dl`.
        ul_name: The uplink's variable, if it is not `h_ul`.
        default_cell: The cell if neither the file nor `cell` states one. By default `ula32`.
        sequences: Require a time axis, and take snapshots for one. With None, do so if the file
            states a period, or has the layout `sequences`.
    """
    declared_cell = None if cell is None else read_cell(cell)
    with ExitStack() as on_error:
        paths = [file, uplink_file] if uplink_file else [file]
        files = [on_error.enter_context(closing(ArrayFile(path))) for path in paths]
        downlink, uplink = find_links(files[0], files[1] if uplink_file else None, dl_name, ul_name)
        h_dl = downlink.open()
        h_ul = uplink.open() if uplink else None
        if h_ul is not None and not math.prod(h_ul.shape):  # As MATLAB's `h_ul = []`.
            h_ul = None
        metadata = [FileMetadata(downlink.file, downlink.name, h_dl)]
        if uplink_file and uplink and h_ul is not None:
            metadata.append(FileMetadata(uplink.file, uplink.name, h_ul))

        axes = as_layout(
            layout or (_SEQUENCES_LAYOUT if metadata[0].version == SEQUENCES_VERSION else None)
        )
        if port_order:
            axes = replace(axes, port_order=port_order)
        try:
            for file_metadata in metadata:
                declared_cell = file_metadata.merge_cell(
                    declared_cell, has_subcarriers="subband" not in axes.words
                )
            recording = _build_recording(
                h_dl, h_ul, axes, declared_cell or default_cell or Cell(), metadata[0], sequences
            )
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}: {error}") from error
        _warn_of_assumptions(recording)
        on_error.pop_all()
    return replace(recording, files=tuple(files))


def _build_recording(
    h_dl: LazyArray,
    h_ul: LazyArray | None,
    layout: Layout,
    cell: Cell,
    metadata: FileMetadata,
    sequences: bool | None,
) -> Recording:
    """Match the links to the layout, and decide whether they are sequences."""
    over_time = bool(sequences)
    if sequences is None:
        over_time = bool(metadata.get_period_s()) or layout.name == _SEQUENCES_LAYOUT.name
    downlink, uplink = _match_links(
        h_dl, h_ul, layout.with_time_axis() if over_time else layout, cell
    )
    if sequences is None and downlink.steps == 1:
        over_time = False
    if over_time:
        _check_steps(downlink, uplink)
    sample_count = math.prod(downlink.axes.samples)
    return Recording(
        cell=cell,
        downlink=downlink,
        uplink=uplink,
        los=metadata.get_los(sample_count),
        site=metadata.get_site(sample_count),
        period_s=metadata.get_period_s(),
        over_time=over_time,
    )


def _warn_of_assumptions(recording: Recording) -> None:
    """Issue a `LayoutWarning` for whatever is dropped or assumed in reading `recording`."""
    axes = recording.downlink.axes
    uplink_axes = recording.uplink.axes if recording.uplink else None
    for message in list_assumptions(axes, uplink_axes, recording.over_time):
        warn_caller(message)
    if axes.needs_eigenvector_check:
        first_samples = slice(0, min(EIGENVECTOR_SAMPLES, len(recording)))
        warn_if_eigenvectors(recording.downlink.read(first_samples, step=0), "h_dl")


def _match_links(
    h_dl: LazyArray, h_ul: LazyArray | None, layout: Layout, cell: Cell
) -> tuple[_Link, _Link | None]:
    """Match both links to the layout and the cell, and check that their samples pair up."""

    def match_link(stored: LazyArray, name: str) -> _Link:
        stored = stack_elements(stored, name, layout)
        return _Link(stored, match_shape(layout, stored.shape, stored.dtype, name, cell))

    downlink = match_link(h_dl, "h_dl")
    uplink = None if h_ul is None else match_link(h_ul, "h_ul")
    if uplink:
        downlink.axes.check_pairs_with(uplink.axes)
    return downlink, uplink


def _check_steps(downlink: _Link, uplink: _Link | None) -> None:
    """Raise `InvalidInputError` unless the links' time steps make sequences."""
    if downlink.steps == 1:
        raise InvalidInputError(
            f"sequences need several time steps, and h_dl has one in the layout "
            f"{downlink.axes.layout.axes!r}. Name its time axis, as the layout 'sequences' does"
        )
    if uplink and uplink.steps not in (1, downlink.steps):
        raise InvalidInputError(
            f"h_dl has {downlink.steps} time steps, but h_ul has {uplink.steps}; give it as many, "
            "or one for all"
        )
