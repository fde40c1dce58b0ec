"""The training examples of the latest rounds, on the device that trains."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from csilink.arrays import split_into_chunks
from csilink.lab.training.examples import Examples
from csilink.lab.training.model import Model
from csilink.lab.training.sources import ExampleSource

_SAMPLES_PER_JOB = 1024
_GPU_MEMORY_FRACTION = 0.3


@dataclass(frozen=True, kw_only=True)
class _DrawJobs(Dataset[Examples]):
    """Draws one of a round's `chunks` for each job index.

    A job's examples depend only on the seed and its index, and not on the process that draws them.
    """

    source: ExampleSource
    model: Model
    chunks: list[slice]
    seed: int

    def __getitem__(self, job_index: int) -> Examples:
        chunk = self.chunks[job_index % len(self.chunks)]
        rng = np.random.default_rng([self.seed, job_index])
        examples = self.source.draw_examples(self.model, chunk.stop - chunk.start, rng)
        # Tensors would travel through shared memory, of which a container has little.
        return examples.map(Tensor.numpy)


class SampleBuffer:
    """A ring buffer of the last `rounds_kept` rounds, or of as many as fit on a GPU.

    Args:
        round_size: The number of samples that a round draws.
        template: Any examples of this model, on the training device.
        worker_count: How many processes draw the next round while this one trains. With 0, this
            process draws.

    Attributes:
        filled_count: The number of leading rows of `examples` that hold samples.
    """

    def __init__(
        self,
        source: ExampleSource,
        model: Model,
        *,
        round_size: int,
        seed: int,
        template: Examples,
        worker_count: int,
    ) -> None:
        chunks = split_into_chunks(round_size, _SAMPLES_PER_JOB)
        self._jobs = _DrawJobs(
            source=source, model=_copy_without_networks(model), chunks=chunks, seed=seed
        )
        self._round_size = round_size
        self._worker_count = worker_count
        self._round_capacity = model.hyperparameters.rounds_kept
        tensors = [tensor for group in vars(template).values() for tensor in group.values()]
        device = tensors[0].device
        if device.type == "cuda":
            max_bytes = _GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
            round_bytes = round_size * sum(tensor[0].nbytes for tensor in tensors)
            self._round_capacity = max(min(self._round_capacity, int(max_bytes / round_bytes)), 1)
        row_count = self._round_capacity * round_size
        self.examples = template.map(lambda tensor: tensor.new_empty(row_count, *tensor.shape[1:]))
        self.filled_count = 0
        self._next_round = 0
        self._job_results: Iterator[Examples] | None = None

    def draw_rounds(self, last_round: int) -> Iterator[None]:
        """Draw the rounds up to the index `last_round`, and yield after each job."""
        if self._job_results is None:
            self._next_round = max(last_round + 1 - self._round_capacity, 0)
            self._job_results = self._start_loader(self._next_round)
        for round_index in range(self._next_round, last_round + 1):
            offset = round_index % self._round_capacity * self._round_size
            for chunk in self._jobs.chunks:
                examples = next(self._job_results).map(torch.from_numpy)
                self.examples[offset + chunk.start : offset + chunk.stop] = examples
                yield
        self._next_round = last_round + 1
        self.filled_count = min(last_round + 1, self._round_capacity) * self._round_size

    def _start_loader(self, first_round: int) -> Iterator[Examples]:
        """Return the results of all jobs from that round on. Workers stay a round ahead."""
        jobs_per_round = len(self._jobs.chunks)
        has_workers = self._worker_count > 0
        loader = DataLoader(
            self._jobs,
            batch_size=None,
            sampler=count(first_round * jobs_per_round),
            num_workers=self._worker_count,
            collate_fn=_skip_collation,
            worker_init_fn=_limit_threads,
            prefetch_factor=jobs_per_round // self._worker_count + 2 if has_workers else None,
            # The pinning thread receives the workers' results while this one trains.
            pin_memory=has_workers and torch.cuda.is_available(),
            generator=torch.Generator(),
        )
        return iter(loader)


def _copy_without_networks(model: Model) -> Model:
    """Return a copy that can only build examples, for workers, which must not use the GPU."""
    copy = deepcopy(model).cpu()
    for name, _ in list(copy.named_children()):
        delattr(copy, name)
    return copy


def _skip_collation(examples: Any) -> Any:
    return examples


def _limit_threads(_worker_index: int) -> None:
    threadpool_limits(1)
