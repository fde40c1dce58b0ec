"""UE-side monitoring (TR 38.843): each report's SGCS, bits, rank and CQI."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cache
from itertools import compress
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from prometheus_client import Histogram, Summary

from csilink.arrays import Complex
from csilink.channel.checks import Status
from csilink.codecs.pipeline.scoring import count_layers
from csilink.codecs.results import Feedback, Report
from csilink.serving.call_stats import CallStats, ReportMode
from csilink.serving.metrics import Metrics
from csilink.ue.patterns import compute_patterns

_HISTORY_S = 300
_RECENT_SCORE_COUNT = 1000
_CONVERGENCE_PERIODS = 30
_LABEL_NAMES = ("codec", "cell", "rank", "mode")
_TRANSMITTED_STATUSES = (Status.OK.value, Status.REPORT_LOST.value)
_QUANTILE_LEVELS = np.linspace(0, 1, 51)
_SGCS_BUCKETS = [step / 20 for step in range(1, 21)]


@dataclass(slots=True)
class _RunningMean:
    """The mean of all values added so far."""

    count: int = 0
    total: float = 0.0

    def add_values(self, values: list[Any]) -> None:
        self.count += len(values)
        self.total += sum(values)

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class _LayerScores:
    """One layer's SGCS: its mean, its recent values, and its means by second and stream period."""

    def __init__(self) -> None:
        self.mean = _RunningMean()
        self._recent_scores = deque[float](maxlen=_RECENT_SCORE_COUNT)
        self._means_by_second = deque[tuple[int, _RunningMean]](maxlen=_HISTORY_S)
        self._means_by_period = defaultdict[int, _RunningMean](_RunningMean)

    def add_scores(self, scores: list[float], unix_second: int, period: int) -> None:
        """Add one call's scores. `period` counts from 1 in a stream, and is 0 outside one."""
        self.mean.add_values(scores)
        self._recent_scores.extend(scores)
        if not self._means_by_second or self._means_by_second[-1][0] < unix_second:
            self._means_by_second.append((unix_second, _RunningMean()))
        self._means_by_second[-1][1].add_values(scores)
        if 0 < period <= _CONVERGENCE_PERIODS:
            self._means_by_period[period].add_values(scores)

    def build_curves(self, now: float) -> dict[str, Any]:
        """Return the points of the distribution, history and convergence plots."""
        return {
            "quantiles": np.quantile(self._recent_scores, _QUANTILE_LEVELS).round(4).tolist(),
            "history": [
                (second, mean.value)
                for second, mean in self._means_by_second
                if now - second <= _HISTORY_S
            ],
            "reports": [
                (period, mean.value, mean.count)
                for period, mean in sorted(self._means_by_period.items())
            ],
        }


@dataclass(frozen=True)
class _ScoredSample:
    """One sample's precoders, `[subband, bs_antenna, layer]`, and the SGCS of each layer.

    Attributes:
        number: The count of scored samples up to and including this one.
    """

    number: int
    unix_time: float
    true_precoder: Complex
    recovered_precoder: Complex
    sgcs: list[float]


class _Scores:
    """The monitor's record for one `CallStats`.

    Attributes:
        means: Those of "bits", "rank" and "cqi".
        layers: By layer, counted from 1.
    """

    def __init__(self) -> None:
        self.means = defaultdict[str, _RunningMean](_RunningMean)
        self.layers = defaultdict[int, _LayerScores](_LayerScores)
        self.latest_sample: _ScoredSample | None = None


class Monitor:
    """Records each report's SGCS, bits, rank and CQI, for Prometheus and for the dashboard."""

    def __init__(self, metrics: Metrics) -> None:
        self._get_codec_labels = metrics.get_labels
        self._lock = Lock()
        self._scores = WeakKeyDictionary[CallStats, _Scores]()
        options: dict[str, Any] = {"namespace": "csilink", "registry": metrics.registry}
        families: dict[str, Histogram | Summary] = {
            "sgcs": Histogram(
                "sgcs", "SGCS of the first layer.", _LABEL_NAMES, buckets=_SGCS_BUCKETS, **options
            ),
            "layer": Summary(
                "layer_sgcs", "SGCS of each layer.", [*_LABEL_NAMES, "layer"], **options
            ),
            "bits": Summary(
                "report_length_bytes", "A report's bits divided by 8.", _LABEL_NAMES, **options
            ),
            "rank": Summary("rank", "The layers in use.", _LABEL_NAMES, **options),
            "cqi": Summary("cqi", "The wideband CQI.", _LABEL_NAMES, **options),
        }
        self._get_observer = cache(lambda name, *labels: families[name].labels(*labels).observe)

    def record_reports(self, stats: CallStats, report: Report) -> None:
        """Record the bits and the CQI of the reports that were transmitted, even if then lost."""
        sent_mask = [status in _TRANSMITTED_STATUSES for status in report.status.tolist()]
        for name, values in (("bits", report.lengths), ("cqi", report.cqi)):
            if values is not None:
                self._record_values(stats, name, list(compress(values.tolist(), sent_mask)))

    def record_scores(
        self, stats: CallStats, feedback: Feedback, reference: Complex | None, period: int
    ) -> None:
        """Record the rank and the SGCS, and keep the last scored sample.

        Args:
            reference: The true precoders, `[sample, subband, bs_antenna, layer]`, if known.
            period: Counts from 1 in a stream, and is 0 outside one.
        """
        if stats.info.rank == "auto":
            ranks = count_layers(feedback.precoder)[feedback.ok].tolist()
        else:
            ranks = [stats.info.layers] * feedback.status.tobytes().count(Status.OK)
        self._record_values(stats, "rank", ranks)

        labels = self._build_labels(stats)
        sgcs_by_layer = feedback.sgcs.T.tolist()
        for layer, layer_sgcs in enumerate(sgcs_by_layer, 1):
            valid_sgcs = [score for score in layer_sgcs if not math.isnan(score)]
            if not valid_sgcs:
                continue
            self._observe_values(valid_sgcs, "layer", *labels, str(layer))
            if layer == 1:
                self._observe_values(valid_sgcs, "sgcs", *labels)
            with self._lock:
                layer_scores = self._get_scores(stats).layers[layer]
                layer_scores.add_scores(valid_sgcs, int(stats.last_call_time), period)

        scored_rows = [row for row, score in enumerate(sgcs_by_layer[0]) if not math.isnan(score)]
        if scored_rows and reference is not None:
            row = scored_rows[-1]
            with self._lock:
                scores = self._get_scores(stats)
                scores.latest_sample = _ScoredSample(
                    number=scores.layers[1].mean.count,
                    unix_time=stats.last_call_time,
                    true_precoder=reference[row].copy(),
                    recovered_precoder=feedback.precoder[row].copy(),
                    sgcs=feedback.sgcs[row].tolist(),
                )

    def summarise_scores(self, stats: CallStats, layer: int, now: float) -> dict[str, Any]:
        """Return the means for a row of the dashboard, and the curves of one layer."""
        with self._lock:
            scores = self._get_scores(stats)
            layers = scores.layers
            means = {f"mean_{name}": mean.value for name, mean in scores.means.items()}
            return means | {
                "reports": scores.means["bits"].count,
                "scored": scores.latest_sample.number if scores.latest_sample else 0,
                "sgcs": [layers[number].mean.value for number in sorted(layers)],
                "curves": layers[layer].build_curves(now) if layer in layers else None,
            }

    def describe_latest_sample(self, stats: CallStats) -> dict[str, Any] | None:
        """Return the latest scored sample with each layer's patterns, or None if there is none."""
        with self._lock:
            sample = self._get_scores(stats).latest_sample
        if sample is None:
            return None
        layers = []
        for index, score in enumerate(sample.sgcs):
            if not math.isnan(score):
                true_layer = sample.true_precoder[:, :, index]
                recovered_layer = sample.recovered_precoder[:, :, index]
                patterns = compute_patterns(stats.info.cell, true_layer, recovered_layer)
                layers.append({"sgcs": score, **patterns})
        return {
            "run": stats.id,
            "number": sample.number,
            "time": sample.unix_time,
            "layers": layers,
        }

    def _get_scores(self, stats: CallStats) -> _Scores:
        return self._scores.get(stats) or self._scores.setdefault(stats, _Scores())

    def _build_labels(self, stats: CallStats) -> tuple[str, ...]:
        """Return the values of `_LABEL_NAMES`. TDD scores get a codec label of their own."""
        codec, cell, rank = self._get_codec_labels(stats.info)
        if stats.mode.is_tdd:
            codec += " (TDD)"
        return codec, cell, rank, _get_mode_label(stats.mode)

    def _record_values(self, stats: CallStats, name: str, values: list[int]) -> None:
        """Add values of "bits", "rank" or "cqi" to their metric and to their mean."""
        metric_values = [bits / 8 for bits in values] if name == "bits" else values
        self._observe_values(metric_values, name, *self._build_labels(stats))
        with self._lock:
            self._get_scores(stats).means[name].add_values(values)

    def _observe_values(self, values: list[Any], name: str, *labels: str) -> None:
        observe = self._get_observer(name, *labels)
        for value in values:
            observe(value)


def _get_mode_label(mode: ReportMode) -> str:
    if mode.ahead is None:
        return "plain"
    return "predicted" if mode.ahead else "stream"
