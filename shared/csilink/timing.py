"""Wall-clock time of a call, by stage."""

from collections.abc import Mapping
from time import perf_counter


class Stopwatch:
    """Accumulates the time since the last lap under a stage's name, in `seconds`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._start_time = self._lap_time = perf_counter()

    @property
    def elapsed(self) -> float:
        """The seconds since construction. Stages that ran in parallel add up to more."""
        return perf_counter() - self._start_time

    def record_lap(self, stage: str) -> None:
        """Add the time since the last lap to `stage`."""
        now = perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._lap_time
        self._lap_time = now

    def add_stages(self, seconds: Mapping[str, float]) -> None:
        """Add stages that were timed elsewhere, in place of the time since the last lap."""
        for stage, duration in seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0.0) + duration
        self._lap_time = perf_counter()

    def split_stage(self, stage: str, substage: str, elapsed: float, seconds: float) -> None:
        """Subtract `elapsed` from `stage`, and record that interval as `seconds` of `substage`."""
        self.seconds[stage] = max(self.seconds[stage] - elapsed, 0.0)
        self.seconds[substage] = seconds
