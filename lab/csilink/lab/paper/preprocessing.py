"""What BCE and IFA do to a set of channels: the paper's Figs. 2 and 3. It needs no torch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from csilink.arrays import Complex, Real, compute_nanmean
from csilink.channel.dataset import Dataset
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs.imrunet import LinkStages, Preprocessor
from csilink.lab.report.figures import add_side_legend, create_subplots

_EIGENVECTOR_STAGE = "Eigenvectors"
_IFA_ONLY_STAGE = "With IFA alone"
_CDF_PROBABILITIES = np.linspace(0, 1, 201)


class ShiftMismatch(NamedTuple):
    """What IFA loses because the BS undoes the uplink's shift instead of the downlink's.

    Attributes:
        fraction: The fraction of samples whose two links have different angle shifts.
        lossless_sgcs: The mean SGCS of a network that reproduces its input exactly.
    """

    fraction: float
    lossless_sgcs: float


def _align_links(preprocessor: Preprocessor, data: Dataset) -> tuple[LinkStages, LinkStages]:
    assert data.h_ul is not None
    return preprocessor.align_downlink(data.h_dl), preprocessor.align_uplink(data.h_ul)


def _compute_stages(data: Dataset) -> dict[str, list[Complex]]:
    """Return the downlink's and the uplink's matrices after each stage of the preprocessing.

    The eigenvectors are `[sample, subband, bs_antenna]`, and all else `[sample, delay, beam]`.
    """
    with_bce = _align_links(Preprocessor(data.cell), data)
    without_bce = _align_links(Preprocessor(data.cell, bce=False), data)
    return {
        _EIGENVECTOR_STAGE: [link.eigenvectors for link in without_bce],
        "2D DFT": [link.angle_delay for link in without_bce],
        "With BCE": [link.angle_delay for link in with_bce],
        "With BCE and IFA": [link.aligned for link in with_bce],
        _IFA_ONLY_STAGE: [link.aligned for link in without_bce],
    }


def _correlate_magnitudes(downlink: Complex, uplink: Complex) -> Real:
    """Return each sample's Pearson correlation of two matrices' magnitudes, NaN if one is flat."""
    x, y = (np.abs(matrices).reshape(len(matrices), -1) for matrices in (downlink, uplink))
    x = x - x.mean(axis=1, keepdims=True)
    y = y - y.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y)))


def compute_link_correlations(data: Dataset) -> dict[str, Real]:
    """Return the correlation `[sample]` of downlink and uplink, at each angle-delay stage."""
    stages = _compute_stages(data)
    del stages[_EIGENVECTOR_STAGE]
    return {stage: _correlate_magnitudes(*matrices) for stage, matrices in stages.items()}


def measure_shift_mismatch(data: Dataset) -> ShiftMismatch:
    """Compare the IFA shifts of downlink and uplink, and score a lossless network."""
    preprocessor = Preprocessor(data.cell)
    downlink, uplink = _align_links(preprocessor, data)
    # The first shift is in delay, which changes only each subband's phase.
    angle_shift_differs = (downlink.shifts != uplink.shifts)[:, 1:].any(axis=1)
    restored = preprocessor.invert_alignment(downlink.aligned, uplink.shifts)
    sgcs = compute_sgcs(downlink.eigenvectors[..., None], restored[..., None])
    return ShiftMismatch(
        fraction=float(angle_shift_differs.mean()), lossless_sgcs=compute_nanmean(sgcs)
    )


def draw_figure_2(correlations: Mapping[str, Mapping[str, Real]]) -> Figure:
    """Plot the CDFs of `compute_link_correlations`, with one subplot for each condition."""
    figure, subplots = create_subplots(len(correlations))
    for axes, (condition, stages) in zip(subplots, correlations.items(), strict=True):
        entries = []
        for stage, values in stages.items():
            (line,) = axes.plot(np.nanquantile(values, _CDF_PROBABILITIES), _CDF_PROBABILITIES)
            entries.append((stage, line))
        axes.set(title=condition, xlabel="Correlation of the links' magnitudes", xlim=(-0.1, 1))
    subplots[0].set_ylabel("CDF")
    add_side_legend(figure, entries)
    return figure


def draw_figure_3(sample: Dataset) -> Figure:
    """Show the magnitudes of both links at each stage, for a data set of one sample."""
    figure = Figure((11, 3.6), layout="constrained")
    stages = _compute_stages(sample)
    del stages[_IFA_ONLY_STAGE]
    columns = figure.subplots(2, len(stages)).T
    for column, (stage, matrices) in zip(columns, stages.items(), strict=True):
        labels = ("Antenna", "Subband") if stage == _EIGENVECTOR_STAGE else ("Beam", "Delay")
        for axes, matrix, link in zip(column, matrices, ("downlink", "uplink"), strict=True):
            axes.imshow(np.abs(matrix[0]), interpolation="none")
            axes.set(title=f"{stage}, {link}", xlabel=labels[0], ylabel=labels[1])
            axes.title.set_fontsize("medium")
    return figure
