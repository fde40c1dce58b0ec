"""Channel samples in memory, with their cell. See docs/formats.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints, Mask
from csilink.channel.cell import Cell
from csilink.channel.checks import Status
from csilink.files.writing import save_arrays

SAMPLES_VERSION = 1
SEQUENCES_VERSION = 2
"""The `channels_version` of a file whose links have a time axis."""
_SAMPLE_FIELDS = ("h_dl", "h_ul", "los", "site")


@dataclass(frozen=True)
class Dataset:
    """Downlink/uplink samples of one cell, with optional labels.

    Attributes:
        h_dl: The downlink, `[sample, subband, ue_antenna, bs_antenna]`.
        h_ul: The uplink, with the same axes.
        los: `[sample]`, whether there is a line of sight.
        site: `[sample]`, the name of the BS position.
    """

    h_dl: Complex
    h_ul: Complex | None
    cell: Cell
    los: Mask | None = None
    site: Array | None = None

    def __len__(self) -> int:
        return len(self.h_dl)

    def __getitem__(self, samples: Ints | Mask | slice) -> Dataset:
        return self._replace_arrays(
            {name: values[samples] for name, values in self._get_arrays().items()}
        )

    def _get_arrays(self) -> dict[str, Array]:
        arrays = {name: getattr(self, name) for name in _SAMPLE_FIELDS}
        return {name: values for name, values in arrays.items() if values is not None}

    def _replace_arrays(self, arrays: dict[str, Array]) -> Dataset:
        return Dataset(
            h_dl=arrays.pop("h_dl"), h_ul=arrays.pop("h_ul", None), cell=self.cell, **arrays
        )

    @staticmethod
    def concatenate(datasets: Sequence[Dataset]) -> Dataset:
        """Join data sets of one cell along the sample axis."""
        arrays = {
            name: np.concatenate([getattr(dataset, name) for dataset in datasets])
            for name in datasets[0]._get_arrays()
        }
        return datasets[0]._replace_arrays(arrays)

    def compute_status(self) -> Bytes:
        """Return each sample's `Status` over both links, with the downlink's first.

        It equals `compute_sample_status`, but needs no JIT compilation.
        """
        masks = {
            Status.DOWNLINK_NOT_FINITE: ~np.isfinite(self.h_dl).all(axis=(1, 2, 3)),
            Status.DOWNLINK_ZERO: ~np.all(self.h_dl.any(axis=(2, 3)), axis=1),
        }
        if self.h_ul is not None:
            masks[Status.UPLINK_NOT_FINITE] = ~np.isfinite(self.h_ul).all(axis=(1, 2, 3))
            masks[Status.UPLINK_ZERO] = ~self.h_ul.any(axis=(1, 2, 3))
        return np.select(list(masks.values()), list(masks)).astype(np.uint8)

    def select_valid(self) -> Dataset:
        """Return the samples whose status is OK."""
        status = self.compute_status()
        return self[status == Status.OK] if status.any() else self

    def save(self, path: Path | str) -> None:
        """Write an `.npz`, `.h5` or `.mat` file that `open_channels` reads."""
        save_arrays(path, self._get_arrays() | build_header(SAMPLES_VERSION, self.cell))


@dataclass(frozen=True)
class Sequences:
    """Channels of users over time. Sample i is the same user at each step.

    Attributes:
        steps: The samples at each time step.
        period_s: The time between two steps, if it is known.
    """

    steps: Sequence[Dataset]
    period_s: float | None = None

    @property
    def cell(self) -> Cell:
        """The cell of all steps."""
        return self.steps[0].cell

    def stack_steps(self) -> Dataset:
        """Return one data set whose links are `[time, sample, subband, ue_antenna, bs_antenna]`."""
        arrays = self.steps[0]._get_arrays()
        for name in arrays.keys() & {"h_dl", "h_ul"}:
            arrays[name] = np.stack([getattr(step, name) for step in self.steps])
        return self.steps[0]._replace_arrays(arrays)

    def save(self, path: Path | str) -> None:
        """Write an `.npz`, `.h5` or `.mat` file in the layout `sequences`."""
        header = build_header(SEQUENCES_VERSION, self.cell, self.period_s)
        save_arrays(path, self.stack_steps()._get_arrays() | header)


def build_header(version: int, cell: Cell, period_s: float | None = None) -> dict[str, Array]:
    """Return the variables that describe a file of channels."""
    header = {"channels_version": np.array(version), "cell": np.array(str(cell))}
    if period_s:
        header["period_s"] = np.array(period_s)
    return header
