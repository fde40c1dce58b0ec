"""A service's Prometheus registry.

Every label comes from a set that is fixed at the start, so callers cannot inflate the series count.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from csilink.arrays import Bytes
from csilink.channel.cell import PRESETS
from csilink.channel.checks import Status
from csilink.codecs.catalog import Catalog
from csilink.codecs.results import CodecInfo
from csilink.serving.store import Store

_DURATION_BUCKETS_S = [
    float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 1.5, 2, 3, 5, 7)
]
_STATUS_LABELS = [status.name.lower() for status in Status]
_PRESET_NAMES = {cell: name for name, cell in PRESETS.items()}


class Metrics:
    """The metrics that both services export.

    Attributes:
        stores: The registered stores, by the plural name of their entries.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.registry = CollectorRegistry()
        self.stores: dict[str, Store[Any]] = {}
        self.get_labels = lru_cache(256)(self._build_labels)
        common_options: dict[str, Any] = {"namespace": "csilink", "registry": self.registry}
        ProcessCollector(**common_options)
        self.calls = Counter(
            "calls", "Calls, by gRPC status code.", ["method", "code"], **common_options
        )
        self.samples = Counter(
            "samples",
            "Samples, by status.",
            ["method", "codec", "cell", "rank", "status"],
            **common_options,
        )
        report_sizes = Gauge(
            "report_size_bytes",
            "The payload of a codec's latest report, without padding: its bits divided by 8.",
            ["codec"],
            **common_options,
        )
        stage_durations = Histogram(
            "stage_duration_seconds",
            "Time that a call spent in one stage, for its whole batch and over all threads.",
            ["codec", "stage"],
            buckets=_DURATION_BUCKETS_S,
            **common_options,
        )
        call_durations = Histogram(
            "call_duration_seconds",
            "Wall-clock time that a call with samples took inside the service.",
            ["method", "codec"],
            buckets=_DURATION_BUCKETS_S,
            **common_options,
        )
        # Looking a series up takes twice as long as updating it.
        self._get_call_counter = cache(self.calls.labels)
        self._get_sample_counter = cache(self.samples.labels)
        self._get_stage_histogram = cache(stage_durations.labels)
        self._get_call_histogram = cache(call_durations.labels)
        self._get_size_gauge = cache(report_sizes.labels)

    def register_store(self, prefix: str, plural_name: str, store: Store[Any]) -> None:
        """Export a store's entry count, used bytes and limit as the gauges `csilink_{prefix}_*`."""
        self.stores[plural_name] = store
        for name, description, read_value in (
            (plural_name, f"Stored {plural_name}.", lambda: store.get_usage().entry_count),
            ("used_bytes", f"Memory used by {plural_name}.", lambda: store.get_usage().used_bytes),
            ("limit_bytes", f"Memory limit for {plural_name}.", lambda: store.max_bytes),
        ):
            gauge = Gauge(f"csilink_{prefix}_{name}", description, registry=self.registry)
            gauge.set_function(read_value)

    def record_call(self, method: str, code: str, count: int = 1) -> None:
        """Count calls that ended with the gRPC status `code`."""
        self._get_call_counter(method, code).inc(count)

    def record_samples(
        self,
        method: str,
        info: CodecInfo,
        sample_status: Bytes,
        stage_seconds: Mapping[str, float],
        total_s: float,
    ) -> None:
        """Count one call's samples by status, and record its durations and its report size."""
        codec, cell, rank = self.get_labels(info)
        status_bytes = sample_status.tobytes()
        for status in set(status_bytes):
            counter = self._get_sample_counter(method, codec, cell, rank, _STATUS_LABELS[status])
            counter.inc(status_bytes.count(status))
        for stage, seconds in stage_seconds.items():
            self._get_stage_histogram(codec, stage).observe(seconds)
        self._get_call_histogram(method, codec).observe(total_s)
        if method != "Sound":  # A sounding serves any rank, so it has no report size.
            self._get_size_gauge(codec).set(info.bits / 8)

    def _build_labels(self, info: CodecInfo) -> tuple[str, str, str]:
        """Return the labels codec, cell and rank. An unlisted name becomes, say, `pursuit-N`."""
        is_listed = info.name in self._catalog.names
        codec = info.name if is_listed else re.sub(r"(-[a-z]*)\d+", r"\1N", info.name)
        return codec, _PRESET_NAMES.get(info.cell, "other"), str(info.rank)
