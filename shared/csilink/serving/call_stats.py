"""Call statistics for the dashboard. Unlike metrics, they separate any two codecs or cells."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from statistics import fmean
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from csilink.channel.cell import PRESETS, Cell
from csilink.codecs.results import CodecInfo
from csilink.serving.store import ENTRY_OVERHEAD_BYTES, Store
from csilink.v1.transport import ID_BYTES

MAX_CALL_STATS = 96
_LATENCY_WINDOW_CALLS = 100
_STATS_BYTES = 2**20
"""An upper bound on one `CallStats`, with the scores that the UE's monitor keeps for it."""
_MAX_IDLE_S = 86400
_RENEWAL_INTERVAL_S = 1


class ReportMode(NamedTuple):
    """The conditions, beside codec, cell and rank, that make scores incomparable.

    Attributes:
        is_tdd: Whether the uplink is a copy of the downlink.
        ahead: The prediction horizon in periods, or None outside a stream.
        is_from_dashboard: Whether the dashboard's own sender made the call.
    """

    is_tdd: bool = False
    ahead: int | None = None
    is_from_dashboard: bool = False


class _CallTiming(NamedTuple):
    """The batch size and the durations of one call."""

    sample_count: int
    total_s: float
    stage_seconds: Mapping[str, float]


@dataclass(eq=False)
class CallStats:
    """The statistics of all calls with one codec, cell, rank and mode. Times are Unix times.

    Attributes:
        renewal_time: When its age in the registry's store was last reset.
    """

    id: str
    info: CodecInfo
    mode: ReportMode
    first_call_time: float
    last_call_time: float = 0.0
    renewal_time: float = 0.0

    def __post_init__(self) -> None:
        # By method, and by whether the call had more than one sample.
        self._timings = defaultdict[tuple[str, bool], deque[_CallTiming]](
            lambda: deque(maxlen=_LATENCY_WINDOW_CALLS)
        )

    def record_timing(
        self, method: str, sample_count: int, stage_seconds: Mapping[str, float], total_s: float
    ) -> None:
        """Add one call to the latency window."""
        timing = _CallTiming(
            sample_count=sample_count, total_s=total_s, stage_seconds=stage_seconds
        )
        self._timings[method, sample_count > 1].append(timing)

    def summarise(self) -> dict[str, Any]:
        """Return the entry for the list `runs` of `/panel.json`."""
        info = self.info
        return {
            "id": self.id,
            "codec": info.name,
            "cell": _format_cell_label(info.cell),
            "cell_fields": str(info.cell),
            "rank": info.rank,
            "pilots": bool(info.pilot_ports),
            "tdd": self.mode.is_tdd,
            "ahead": self.mode.ahead,
            "from_panel": self.mode.is_from_dashboard,
            "first": self.first_call_time,
            "last": self.last_call_time,
            "latency": [
                _summarise_latency(method, list(timings))
                for (method, _), timings in sorted(self._timings.copy().items())
                if timings
            ],
        }


class CallStatsRegistry:
    """A service's `CallStats`, up to `MAX_CALL_STATS` of them.

    When it is full, it evicts the least recently used entry of the caller that has the most.
    """

    def __init__(self) -> None:
        self._store = Store[CallStats](
            entry_name="statistics record",
            size_option="",
            max_bytes=MAX_CALL_STATS * _STATS_BYTES,
            max_age_s=_MAX_IDLE_S,
            allow_replacement=True,
            allow_self_eviction=True,
        )
        self._lock = Lock()

    def get_or_create(self, info: CodecInfo, mode: ReportMode, caller: str) -> CallStats:
        """Return the statistics for a codec and a mode, and mark them as used now."""
        key = _compute_key(info.name, info.fingerprint, mode)
        now = time.time()
        with self._lock:
            stats = self._store.get(key)
            if stats is None:
                stats = CallStats(id=key.hex(), info=info, mode=mode, first_call_time=now)
            if abs(now - stats.renewal_time) > _RENEWAL_INTERVAL_S:
                self._store.put(key, stats, _STATS_BYTES - ENTRY_OVERHEAD_BYTES, caller)
                stats.renewal_time = now
            stats.last_call_time = now
        return stats

    def list_stats(self) -> list[CallStats]:
        """Return all entries, in the order of their first calls."""
        return sorted(self._store.list_values(), key=lambda stats: stats.first_call_time)


@lru_cache(256)
def _compute_key(name: str, fingerprint: str, mode: ReportMode) -> bytes:
    return blake2b(repr((name, fingerprint, mode)).encode(), digest_size=ID_BYTES).digest()


@lru_cache(MAX_CALL_STATS)
def _format_cell_label(cell: Cell) -> str:
    """Return a preset's name, or else the array's size and a short hash of the cell."""
    text = str(cell)
    if text in PRESETS:
        return text
    digest = blake2b(text.encode(), digest_size=3).hexdigest()
    return f"{cell.columns}×{cell.rows}×{cell.polarisations} ports, cell {digest}"


def _summarise_latency(method: str, timings: list[_CallTiming]) -> dict[str, Any]:
    """Return the median and 95th percentile of the total, and each stage's median, in seconds."""
    sample_counts, totals_s, stage_seconds = zip(*timings, strict=True)
    stages = dict.fromkeys(stage for seconds in stage_seconds for stage in seconds)
    median_s, p95_s = np.quantile(totals_s, [0.5, 0.95], method="higher").tolist()
    return {
        "method": method,
        "calls": len(timings),
        "samples": fmean(sample_counts),
        "median": median_s,
        "slow": p95_s,
        "stages": {
            stage: float(np.median([seconds.get(stage, 0) for seconds in stage_seconds]))
            for stage in stages
        },
    }
