"""Interleaved timing of several implementations of one round of feedback."""

from collections.abc import Callable, Mapping
from itertools import count
from statistics import median
from time import perf_counter

from csilink.arrays import Complex
from csilink.channel.dataset import Dataset

type Case = Callable[[Complex, Complex], object]
"""A function to time. It takes one batch of downlinks and one of uplinks."""

_ROUND_COUNT = 10
_MAX_WARMUP_SAMPLES = 32


def time_cases(
    cases: Mapping[str, Case],
    data: Dataset,
    batch_size: int,
    duration_s: float,
    cache_evictor: str | None = None,
) -> dict[str, float]:
    """Return each case's median time for one batch, in seconds.

    The cases alternate in rounds, so that a change in the machine's load affects them all. Each is
    first called once without timing, to load what it needs.

    Args:
        cases: The functions to time, by name.
        data: The channels, whose batches are passed in rotation.
        batch_size: The number of samples in each call.
        duration_s: The minimum total time for each case. A slow case makes fewer calls.
        cache_evictor: The name of a case to run before every call of the others, if `cases` has it.
            That leaves the CPU's caches cold, as a simulator's own work would.
    """
    assert data.h_ul is not None
    h_dl, h_ul = data.h_dl, data.h_ul
    batch_count = len(data) // batch_size
    call_indices = count()
    times_s: dict[str, list[float]] = {name: [] for name in cases}

    def time_call(name: str) -> float:
        first_sample = next(call_indices) % batch_count * batch_size
        batch = slice(first_sample, first_sample + batch_size)
        inputs = h_dl[batch], h_ul[batch]
        start_s = perf_counter()
        cases[name](*inputs)
        times_s[name].append(perf_counter() - start_s)
        return times_s[name][-1]

    warmup_size = min(batch_size, _MAX_WARMUP_SAMPLES)
    for case in cases.values():
        case(h_dl[:warmup_size], h_ul[:warmup_size])

    elapsed_s = {name: 0.0 for name in cases if name != cache_evictor}
    for round_number in range(1, _ROUND_COUNT + 1):
        target_s = duration_s * round_number / _ROUND_COUNT
        for name in elapsed_s:
            while not times_s[name] or elapsed_s[name] < target_s:
                if cache_evictor and cache_evictor in cases:
                    elapsed_s[name] += time_call(cache_evictor)
                elapsed_s[name] += time_call(name)
    return {name: median(values) for name, values in times_s.items()}
