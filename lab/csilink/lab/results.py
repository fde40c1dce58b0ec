"""Saving the feedback on a file of channels, a block at a time. See docs/formats.md."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from csilink.arrays import Array
from csilink.channel.recording import Recording
from csilink.codecs import Feedback
from csilink.files.atomic_write import reserve_temporary_path
from csilink.files.lazy_arrays import NpyFile
from csilink.files.scratch_arrays import create_scratch_array
from csilink.files.writing import check_array_size, save_arrays

FORMAT_VERSION = 2
_COLUMN_NAMES = ("payload", "lengths", "sgcs", "rank", "cqi", "ok", "status")


def get_sample_columns(result: Feedback) -> dict[str, Array]:
    """Return the arrays that a file of results holds for each sample, other than the precoder."""
    columns = {name: getattr(result, name) for name in _COLUMN_NAMES}
    return {name: values for name, values in columns.items() if values is not None}


class ResultsWriter:
    """Collects results for `open_results_writer`. Precoders wait on disk, in the input's layout."""

    def __init__(
        self, path: Path, scratch_path: Path, recording: Recording, metadata: Mapping[str, object]
    ) -> None:
        self._path = path
        self._scratch_path = scratch_path
        self._recording = recording
        self._step_count = recording.steps if recording.over_time else 1
        self._metadata = {
            "results_version": FORMAT_VERSION,
            "cell": str(recording.cell),
            **metadata,
        }
        if recording.over_time:
            self._metadata["period_s"] = recording.period_s
        self._precoder: NpyFile | None = None
        self._columns: dict[str, Array] = {}

    def add_block(
        self, samples: slice, step: int, result: Feedback, columns: Mapping[str, Array]
    ) -> None:
        """Store the precoders of one block of `samples` at one time step, and their `columns`."""
        layer_count = result.precoder.shape[-1]
        if self._precoder is None:
            self._precoder = self._create_precoder_array(layer_count)
            self._metadata.update(
                codec=result.codec, bits=result.bits, fingerprint=result.fingerprint
            )
        index = self._get_precoder_index(samples, layer_count, step)
        precoder = self._recording.downlink.axes.convert_precoder(result.precoder, samples)
        self._precoder[index] = precoder.reshape([axis.stop - axis.start for axis in index])
        for name, values in columns.items():
            if name not in self._columns:
                shape = (self._step_count, len(self._recording), *values.shape[1:])
                self._columns[name] = np.zeros(shape, values.dtype)
            self._columns[name][step, samples] = values

    def save_file(self) -> None:
        """Write the output file, once every block has been added."""
        assert self._precoder is not None
        arrays: dict[str, Array | NpyFile] = {"precoder": self._precoder}
        for name, values in self._columns.items():
            arrays[name] = values if self._recording.over_time else values[0]
        for name, value in self._metadata.items():
            if value is not None:
                arrays[name] = np.array(value)
        save_arrays(self._path, arrays)

    def _create_precoder_array(self, layer_count: int) -> NpyFile:
        all_samples = slice(0, len(self._recording))
        last_index = self._get_precoder_index(all_samples, layer_count, self._step_count - 1)
        shape = tuple(axis.stop for axis in last_index)
        check_array_size(self._path, math.prod(shape) * np.dtype(np.complex64).itemsize)
        return create_scratch_array(self._scratch_path, shape, np.complex64)

    def _get_precoder_index(self, samples: slice, layer_count: int, step: int) -> tuple[slice, ...]:
        time_step = step if self._recording.over_time else None
        return self._recording.downlink.axes.get_precoder_index(samples, layer_count, time_step)


@contextmanager
def open_results_writer(
    path: Path | str, recording: Recording, metadata: Mapping[str, object]
) -> Iterator[ResultsWriter]:
    """Yield a writer for the results on `recording`. `path` is written if the block succeeds.

    Args:
        metadata: Scalars to store with the results. A value of None is omitted.
    """
    with reserve_temporary_path(path) as scratch_path:
        writer = ResultsWriter(Path(path), scratch_path, recording, metadata)
        yield writer
        writer.save_file()
