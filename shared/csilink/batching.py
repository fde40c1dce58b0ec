"""Splitting a batch into chunks, running them on several threads, and joining the results."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any, Self

import numpy as np

from csilink.arrays import split_into_chunks
from csilink.timing import Stopwatch

_MAX_CHUNK_SIZE = 32
_MIN_CHUNK_SIZE = 8
_MAX_CONCURRENT_SAMPLES = 64


@dataclass(frozen=True)
class Batch:
    """A record whose arrays have one row for each sample."""

    def select_rows(self, samples: Any) -> Self:
        """Return the record of the rows that a slice, mask or index array selects."""
        return map_arrays(lambda array: array[samples], self)


def map_arrays[T](function: Callable[..., Any], value: T, *others: T) -> T:
    """Apply `function` to each array in a tuple, dict or `Batch`, and keep all other members.

    `function` also gets the corresponding array of each of `others`.
    """
    result: Any = value
    untyped_others: Any = others
    if isinstance(value, np.ndarray):
        result = function(value, *others)
    elif isinstance(value, tuple):
        result = tuple(
            map_arrays(function, *group) for group in zip(value, *untyped_others, strict=True)
        )
    elif isinstance(value, dict):
        result = {
            key: map_arrays(function, member, *(other[key] for other in untyped_others))
            for key, member in value.items()
        }
    elif isinstance(value, Batch):
        result = replace(value, **map_arrays(function, vars(value), *map(vars, untyped_others)))
    return result  # type: ignore[no-any-return]


@cache
def count_usable_cpus() -> int:
    """Return `CSILINK_THREADS`, or else this process's CPU count within its container's quota."""
    setting = os.environ.get("CSILINK_THREADS", "")
    if setting.isdecimal():
        return max(int(setting), 1)
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cpu_count, math.ceil(quota / period))
    return cpu_count


def run_chunks[T](
    step: Callable[[slice, Stopwatch], T],
    chunks: Sequence[slice],
    threads: int | None,
    stopwatch: Stopwatch | None = None,
) -> T:
    """Run `step` on consecutive chunks, and concatenate the arrays of its results.

    The chunks' stage times add up in `stopwatch`. The threads end with the call, so that a
    simulator may fork between calls.
    """
    stopwatch = stopwatch or Stopwatch()
    if len(chunks) == 1:
        return step(chunks[0], stopwatch)

    def run_chunk(chunk: slice) -> tuple[T, Stopwatch]:
        chunk_stopwatch = Stopwatch()
        return step(chunk, chunk_stopwatch), chunk_stopwatch

    thread_count = min(threads or count_usable_cpus(), len(chunks))
    if thread_count == 1:
        return _concatenate_results(map(run_chunk, chunks), chunks, stopwatch)
    with ThreadPoolExecutor(thread_count) as executor:
        results = executor.map(run_chunk, chunks, buffersize=thread_count + 1)
        return _concatenate_results(results, chunks, stopwatch)


def _concatenate_results[T](
    results: Iterable[tuple[T, Stopwatch]], chunks: Sequence[slice], stopwatch: Stopwatch
) -> T:
    """Copy each result into the output as it arrives, so that memory holds the batch only once."""
    sample_count = chunks[-1].stop
    for chunk, (result, chunk_stopwatch) in zip(chunks, results, strict=True):
        if chunk is chunks[0]:
            output = map_arrays(
                lambda rows: np.empty((sample_count, *rows.shape[1:]), rows.dtype), result
            )
        map_arrays(lambda array, rows, chunk=chunk: np.copyto(array[chunk], rows), output, result)
        stopwatch.add_stages(chunk_stopwatch.seconds)
    return output


def choose_chunk_size(thread_count: int) -> int:
    """Return a chunk's sample count. It bounds memory, as ONNX Runtime keeps its peak."""
    return min(max(_MAX_CONCURRENT_SAMPLES // thread_count, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)


class ChunkRunner:
    """Runs the batches of a service's concurrent calls, at most `thread_count` chunks at a time."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._chunk_size = choose_chunk_size(thread_count)
        self._semaphore = BoundedSemaphore(thread_count)

    def run[T](
        self, step: Callable[[slice, Stopwatch], T], sample_count: int, stopwatch: Stopwatch
    ) -> T:
        """Split a batch and `run_chunks` it. A single sample does not wait behind larger calls."""
        if sample_count == 1:
            return step(slice(1), stopwatch)

        def run_when_admitted(chunk: slice, stopwatch: Stopwatch) -> T:
            with self._semaphore:
                stopwatch.record_lap("queue")
                return step(chunk, stopwatch)

        chunks = split_into_chunks(sample_count, self._chunk_size)
        return run_chunks(run_when_admitted, chunks, self._thread_count, stopwatch)


def select_chunk[B: Batch](batch: B, chunk: slice, sample_count: int) -> B:
    """Return a chunk of a batch of `sample_count` samples, at no cost if it is the only one."""
    return batch if chunk.stop - (chunk.start or 0) == sample_count else batch.select_rows(chunk)
