"""The UE's monitoring of the precoder that comes back (TR 38.843)."""

from typing import Any

import numpy as np

from csilink.arrays import Complex, Ints
from csilink.channel.cell import Cell
from csilink.channel.checks import Status, merge_status
from csilink.channel.port_phases import add_port_phases
from csilink.channel.quality import link_quality
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs.pipeline.ue import UeMeasurement
from csilink.codecs.results import Decoded, Feedback, Report
from csilink.codecs.scheme import Measurement
from csilink.timing import Stopwatch


def score_precoder(
    measurement: UeMeasurement, report: Report, decoded: Decoded, stopwatch: Stopwatch
) -> Feedback:
    """Return the report with its precoder, its SGCS, and the CQI that goes with that precoder."""
    precoder = decoded.precoder
    status = merge_status(report.status, decoded.status)
    if measurement.reference is None:
        scores = np.full((len(precoder), precoder.shape[-1]), np.nan, np.float32)
    else:
        scores = compute_sgcs(measurement.reference, precoder)

    cqi = report.cqi
    if cqi is None and measurement.channel.snr_db is not None:
        cqi = _measure_cqi(measurement.channel, precoder, report.cell)
    if cqi is not None and np.count_nonzero(status):
        # A user whose report was lost keeps its last CQI along with its last precoder.
        last_cqi = 0 if measurement.last_cqi is None else measurement.last_cqi
        cqi = np.where(status == Status.OK, cqi, np.where(count_layers(precoder), last_cqi, 0))
    stopwatch.record_lap("score")
    fields: dict[str, Any] = vars(report) | {"status": status, "cqi": cqi}
    return Feedback(precoder=precoder, sgcs=scores, **fields)


def count_layers(precoder: Complex) -> Ints:
    """Return each sample's number of non-zero layers, from `[sample, subband, port, layer]`."""
    return np.asarray(precoder[:, 0].any(axis=1).sum(axis=1))


def _measure_cqi(channel: Measurement, precoder: Complex, cell: Cell) -> Ints:
    """Return the CQI as a UE measures it on precoded CSI-RS, for a precoder that it cannot know."""
    assert channel.snr_db is not None
    effective = add_port_phases(channel.h, cell) @ precoder
    ranks = count_layers(precoder)
    cqi = np.zeros(len(ranks), np.int64)
    for rank in set(ranks.tolist()) - {0}:
        rows = ranks == rank
        cqi[rows] = link_quality(effective[rows, ..., :rank], channel.snr_db[rows])[1]
    return cqi
