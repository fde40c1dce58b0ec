"""Each codec's metrics over all drops, with confidence intervals that keep the drops paired."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from csilink.arrays import Ints, Mask, Real
from csilink.channel.layers import Rank
from csilink.codecs import Codec
from csilink.lab.evaluation.codec_selection import STANDARD, get_family
from csilink.lab.simulation.baselines import IDEAL, SHUFFLED
from csilink.lab.simulation.run import Simulation
from csilink.lab.simulation.setup import SLOT_S

REFERENCE = "etype2-pc4"
_EDGE_PERCENTILE = 5
_RESAMPLE_COUNT = 1000
_INTERVAL_QUANTILE = 0.975
"""The quantile of Student's t for a two-sided 95% interval."""
_METRIC_RANGES = {
    "mean_mbit_s": (0, np.inf),
    "edge_mbit_s": (0, np.inf),
    "share_of_ideal": (0, np.inf),
    "edge_share_of_ideal": (0, np.inf),
    "gain_over_pc4": (-1, np.inf),
    "gain_over_etype2": (-1, np.inf),
    "edge_gain_over_etype2": (-1, np.inf),
    "bits_saved": (-np.inf, 1),
}
"""The possible values of each `Estimate` of `Row`, to which its interval is clipped."""


class Estimate(NamedTuple):
    """A value with its 95% interval, whose bounds are NaN for a single drop."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Row:
    """One codec's metrics at one rank. The fields are the CSV's columns: see docs/simulation.md.

    Rates are those of one user. NaN marks a metric that the simulated codecs cannot give.

    Attributes:
        edge_mbit_s: The 5th percentile of the users of all drops.
        share_of_ideal: The mean throughput over that of unquantised CSI at the same rank.
        gain_over_pc4: The relative gain in mean throughput over `REFERENCE` at the same rank.
        gain_over_etype2: The relative gain in mean throughput over eType II at equal bits.
        bits_saved: The fraction of eType II's bits that is saved at equal mean throughput.
    """

    codec: str
    rank: Rank
    report_bits: float
    feedback_bit_s: float
    pilot_ports: int
    pilot_share: float
    unusable_reports: float
    block_errors: float
    layers: float
    fingerprint: str
    mean_mbit_s: Estimate
    edge_mbit_s: Estimate
    share_of_ideal: Estimate
    edge_share_of_ideal: Estimate
    gain_over_pc4: Estimate
    gain_over_etype2: Estimate
    edge_gain_over_etype2: Estimate
    bits_saved: Estimate


class _Metric(NamedTuple):
    """A metric's `values`, `[codec]`, and which of them may be reported."""

    values: Real
    is_supported: Mask | bool = True


def summarise_simulation(simulation: Simulation) -> list[Row]:
    """Return a row for each codec of a simulation whose drops are all complete."""
    setup = simulation.setup
    codecs = simulation.codecs
    outcomes = [simulation.list_outcomes(codec) for codec in codecs]
    mbit_s = np.array([[drop.throughput for drop in drops] for drops in outcomes]) / 1e6
    bits = np.array([[drop.report_bits for drop in drops] for drops in outcomes], float)
    bits[np.isin([codec.name for codec in codecs], (IDEAL, SHUFFLED))] = np.nan
    estimates = _estimate_metrics(codecs, mbit_s, bits)

    rows = []
    for index, (codec, drops) in enumerate(zip(codecs, outcomes, strict=True)):
        report_bits = bits[index].mean()
        block_count = sum(drop.blocks for drop in drops)
        failed_block_count = sum(drop.failed for drop in drops)
        rows.append(
            Row(
                codec=codec.name,
                rank=codec.rank,
                report_bits=report_bits,
                feedback_bit_s=report_bits / (setup.period_ms * SLOT_S),
                pilot_ports=codec.pilot_ports,
                pilot_share=setup.compute_pilot_fraction(codec.pilot_ports),
                unusable_reports=float(np.mean([drop.unusable for drop in drops])),
                block_errors=failed_block_count / block_count if block_count else np.nan,
                layers=float(np.mean([drop.layers for drop in drops])),
                fingerprint=codec.fingerprint,
                **{name: by_codec[index] for name, by_codec in estimates.items()},
            )
        )
    return rows


def _estimate_metrics(
    codecs: Sequence[Codec], mbit_s: Real, bits: Real
) -> dict[str, list[Estimate]]:
    """Return each metric's estimate for each codec, by a bootstrap over drops.

    Every codec gets the same resampled drops, so the intervals of ratios are paired.

    Args:
        mbit_s: `[codec, drop, user]`, the throughput.
        bits: `[codec, drop]`, the mean report length.
    """
    drop_count = bits.shape[1]

    def compute_on_drops(drops: Ints) -> dict[str, _Metric]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return _compute_metrics(codecs, mbit_s[:, drops], bits[:, drops].mean(axis=1))

    rng = np.random.default_rng(0)
    resample_count = _RESAMPLE_COUNT if drop_count > 1 else 0
    resampled_drops = rng.integers(drop_count, size=(resample_count, drop_count))
    resamples = [compute_on_drops(drops) for drops in resampled_drops]

    estimates = {}
    for name, (values, is_supported) in compute_on_drops(np.arange(drop_count)).items():
        margin = _compute_margin([resample[name].values for resample in resamples], drop_count)
        min_value, max_value = _METRIC_RANGES[name]
        low = np.maximum(values - margin, min_value)
        high = np.minimum(values + margin, max_value)
        columns = np.where(np.isfinite(values) & is_supported, [values, low, high], np.nan)
        estimates[name] = [Estimate(*column) for column in columns.T.tolist()]
    return estimates


def _compute_margin(resampled_values: Sequence[Real], drop_count: int) -> Real | float:
    """Return half of each codec's 95% interval, or NaN for a single drop.

    Bootstrap percentiles would be too narrow for few drops. For a mean, this is Student's interval.
    """
    if drop_count < 2:
        return np.nan
    deviation = np.ma.masked_invalid(resampled_values).std(axis=0).filled(np.nan)
    bessel_correction = (drop_count / (drop_count - 1)) ** 0.5
    margin: Real = stats.t.ppf(_INTERVAL_QUANTILE, drop_count - 1) * bessel_correction * deviation
    return margin


def _compute_metrics(codecs: Sequence[Codec], mbit_s: Real, bits: Real) -> dict[str, _Metric]:
    """Return `_METRIC_RANGES`' metrics, from `mbit_s[codec, drop, user]` and `bits[codec]`."""
    mean = mbit_s.mean(axis=(1, 2))
    edge = np.percentile(mbit_s, _EDGE_PERCENTILE, axis=(1, 2))
    return {
        "mean_mbit_s": _Metric(mean),
        "edge_mbit_s": _Metric(edge),
        "share_of_ideal": _Metric(_divide_by_baseline(codecs, mean, IDEAL)),
        "edge_share_of_ideal": _Metric(_divide_by_baseline(codecs, edge, IDEAL)),
        "gain_over_pc4": _Metric(_divide_by_baseline(codecs, mean, REFERENCE) - 1),
        **_compare_with_standard(codecs, mean, edge, bits),
    }


def _divide_by_baseline(codecs: Sequence[Codec], values: Real, baseline_name: str) -> Real:
    """Divide each codec's value by that of the baseline at the same rank, or else give NaN."""
    baseline_by_rank = {
        codec.rank: value
        for codec, value in zip(codecs, values, strict=True)
        if codec.name == baseline_name
    }
    ratios: Real = values / np.array([baseline_by_rank.get(codec.rank, np.nan) for codec in codecs])
    return ratios


def _compare_with_standard(
    codecs: Sequence[Codec], mean: Real, edge: Real, bits: Real
) -> dict[str, _Metric]:
    """Return the metrics against eType II, from each codec's mean and edge throughput and bits.

    eType II is interpolated between its settings of all ranks, linearly in the logarithm of the
    bits. Beyond them, the nearest setting stands in, but only where that favours eType II.
    """
    is_standard = np.array([get_family(codec.name) == STANDARD for codec in codecs])
    if not is_standard.any():
        missing = _Metric(np.full(len(codecs), np.nan))
        return dict.fromkeys(("gain_over_etype2", "edge_gain_over_etype2", "bits_saved"), missing)
    log_bits = np.log(bits)
    curve_log_bits, curve_mean = _find_pareto_front(log_bits[is_standard], mean[is_standard])
    edge_curve = _find_pareto_front(log_bits[is_standard], edge[is_standard])
    mean_at_equal_bits = np.interp(log_bits, curve_log_bits, curve_mean)
    edge_at_equal_bits = np.interp(log_bits, *edge_curve)
    bits_at_equal_mean = np.exp(np.interp(mean, curve_mean, curve_log_bits))

    is_comparable = ~is_standard & (mean > 0)
    has_gain = is_comparable & (log_bits <= log_bits[is_standard].max())
    has_saving = is_comparable & (mean >= curve_mean[0])
    return {
        "gain_over_etype2": _Metric(mean / mean_at_equal_bits - 1, has_gain),
        "edge_gain_over_etype2": _Metric(edge / edge_at_equal_bits - 1, has_gain),
        "bits_saved": _Metric(1 - bits / bits_at_equal_mean, has_saving),
    }


def _find_pareto_front(log_bits: Real, throughput: Real) -> tuple[Real, Real]:
    """Sort settings by their bits, and remove those that a shorter one outperforms."""
    order = np.argsort(log_bits)
    on_front = order[throughput[order] >= np.maximum.accumulate(throughput[order])]
    return log_bits[on_front], throughput[on_front]
