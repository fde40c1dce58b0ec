"""The training loop: rounds of fresh samples, each followed by validation and a checkpoint."""

import math
import platform
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from threading import Event
from time import monotonic
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from csilink.arrays import split_into_chunks
from csilink.codecs.learned.bundle import MANIFEST
from csilink.errors import CsilinkError, InvalidInputError
from csilink.lab.training.checkpoint import RunState
from csilink.lab.training.examples import Examples
from csilink.lab.training.export import copy_to_cpu, round_to_half
from csilink.lab.training.fine_tuning import InitialWeights, load_initial_weights
from csilink.lab.training.model import Model
from csilink.lab.training.plan import Budget, StoppedError
from csilink.lab.training.sample_buffer import SampleBuffer
from csilink.lab.training.sources import ExampleSource
from csilink.lab.training.step import build_step

CHECKPOINT = "checkpoint.safetensors"
VALIDATION_SEED = 0
_WARM_UP_STEPS = 30
_MAX_VALIDATION_SAMPLES_PER_LINK = 8
_MIN_VALIDATION_BATCH = 128
_ROUND_SIZE_PER_MINUTE = 12_000
"""Limits a round for each process that draws, so that a short budget is not spent on drawing."""
_PROGRESS_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


def check_run_directory(directory: Path) -> None:
    """Raise `InvalidInputError` unless the directory is new, is empty or holds a checkpoint."""
    if not (directory / CHECKPOINT).exists() and any(directory.glob("[!.]*")):
        content = "a finished bundle" if (directory / MANIFEST).exists() else "other files"
        raise InvalidInputError(f"{directory} holds {content}; choose a new or empty directory")


class TrainingRun:
    """Trains a model on one source, and keeps the weights that score highest on another.

    The score is the mean of the model's `forward`. Any `initial_weights` compete too.

    Attributes:
        validation_examples: On the training device.
    """

    def __init__(
        self,
        model: Model,
        *,
        training_source: ExampleSource,
        validation_source: ExampleSource,
        budget: Budget,
        seed: int,
        initial_weights: InitialWeights | None = None,
    ) -> None:
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if self._device.type == "cuda" and model.gpu_hyperparameters:
            model.hyperparameters = model.gpu_hyperparameters
        if initial_weights:
            load_initial_weights(model, initial_weights)
        self._model = model.to(self._device)
        if not model.user_class:
            model.to(memory_format=torch.channels_last)
        self._budget = budget
        self._seed = seed
        self._is_fine_tuning = initial_weights is not None
        hyperparameters = model.hyperparameters
        request = {
            "method": model.front_end.method,
            "bits": model.rates,
            "cell": str(model.cell.without_subcarrier_hz),
            "budget": {unit: amount for unit, amount in asdict(budget).items() if amount},
            "seed": seed,
            "options": dict(model.overrides),
            "recipe": asdict(hyperparameters),
            "conditions": asdict(model.conditions),
            "paths": training_source.describe_data(),
            "validation_paths": validation_source.describe_data(),
        }
        if model.user_class:
            request["model"] = dict(model.user_class)
        if initial_weights:
            request["started_from"] = initial_weights.bundle.identity
            request["started_from_name"] = initial_weights.name
        self._step = build_step(model, self._device)
        self._state = RunState(request=request, model=model, optimizers=self._step.optimizers)

        max_count = _MAX_VALIDATION_SAMPLES_PER_LINK * validation_source.link_count
        validation_count = min(hyperparameters.validation_pairs, max_count)
        self.validation_examples = self._draw_to_device(validation_source, validation_count)

        worker_count = torch.get_num_threads() - 1 if self._device.type == "cuda" else 0
        process_minutes = (1 + worker_count) * (budget.minutes or 0)
        max_round_size = budget.samples or int(_ROUND_SIZE_PER_MINUTE * process_minutes)
        self._round_size = min(
            hyperparameters.pairs_a_round, max(max_round_size, hyperparameters.batch)
        )
        self._buffer = SampleBuffer(
            training_source,
            model,
            round_size=self._round_size,
            seed=seed,
            template=self._draw_to_device(training_source, 1),
            worker_count=worker_count,
        )

    def train_to_completion(self, directory: Path, stop: Event | None = None) -> None:
        """Use up the budget, and leave the model with its best weights, as a bundle stores them.

        It resumes from the checkpoint in `directory`, if there is one. The caller removes that
        file once the result is saved.

        Raises:
            StoppedError: At the next step after `stop` is set.
        """
        checkpoint_path = directory / CHECKPOINT
        if checkpoint_path.exists():
            self._state.load(checkpoint_path)
            tqdm.write(f"Resuming after {self._state.progress.samples:,} samples")
        else:
            # Fail now, not after the first round, if the directory cannot be written.
            directory.resolve().mkdir(parents=True, exist_ok=True)
            if self._is_fine_tuning:
                tqdm.write(f"Validation SGCS before fine-tuning: {self._validate_weights():.3f}")

        progress = self._state.progress
        with tqdm(
            desc=f"Training {directory.name}",
            total=1,
            initial=self._used_fraction,
            bar_format=_PROGRESS_FORMAT,
            mininterval=1,
        ) as bar:
            while self._used_fraction < 1:
                saved_count = progress.samples
                for _ in self._train_round():
                    if stop and stop.is_set():
                        raise StoppedError(
                            f"Stopped. Repeat the command to resume after {saved_count:,} samples"
                        )
                    bar.update(self._used_fraction - bar.n)
                score = self._validate_weights()
                self._state.save(checkpoint_path)
                bar.set_postfix_str(f"{progress.samples:,} samples, validation {score:.3f}")
        self._model.load_state_dict(self._state.best_weights)
        if self._model.half_precision:
            round_to_half(self._model)

    def build_record(self, results: Mapping[str, object]) -> dict[str, Any]:
        """Return a manifest's `training` entry: the request, the work done, and `results`."""
        return {
            **self._state.request,
            "samples": self._state.progress.samples,
            "minutes": round(self._state.progress.seconds / 60, 1),
            **results,
            "device": f"{self._device.type}, {platform.machine()}",
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }

    @torch.no_grad()
    def compute_validation_scores(self) -> dict[int, float]:
        """Return the mean validation score at each rate."""
        self._model.eval()
        batch_size = max(self._model.hyperparameters.batch, _MIN_VALIDATION_BATCH)
        chunks = split_into_chunks(len(self.validation_examples), batch_size)
        batches = [self.validation_examples[chunk] for chunk in chunks]
        return {
            bits: float(torch.cat([self._model(bits, batch) for batch in batches]).mean())
            for bits in self._model.rates
        }

    @property
    def _used_fraction(self) -> float:
        return self._state.progress.compute_fraction(self._budget)

    def _draw_to_device(self, source: ExampleSource, count: int) -> Examples:
        examples = source.draw_examples(self._model, count, np.random.default_rng(VALIDATION_SEED))
        return examples.map(lambda tensor: tensor.to(self._device))

    def _train_round(self) -> Iterator[None]:
        """Yield after each step. A round's random draws depend only on the seed and its index."""
        hyperparameters = self._model.hyperparameters
        batch_size = hyperparameters.batch
        progress = self._state.progress
        start_time = monotonic() - progress.seconds
        rng = np.random.default_rng([self._seed, progress.rounds, 1])
        torch.manual_seed(rng.integers(2**63))
        yield from self._buffer.draw_rounds(progress.rounds if hyperparameters.fresh_pairs else 0)
        progress.rounds += 1
        sample_count = hyperparameters.passes * self._round_size
        filled_count = self._buffer.filled_count
        epoch_count = math.ceil(sample_count / filled_count)
        permutations = [rng.permutation(filled_count) for _ in range(epoch_count)]
        order = torch.from_numpy(np.concatenate(permutations)).to(self._device)
        self._model.train()
        for chunk in split_into_chunks(sample_count - sample_count % batch_size, batch_size):
            self._train_step(self._buffer.examples[order[chunk]])
            progress.samples += batch_size
            progress.seconds = monotonic() - start_time
            yield
            if self._used_fraction >= 1:
                return

    def _train_step(self, batch: Examples) -> None:
        """Train the next rate in turn, at the learning rate of this point in the budget."""
        model = self._model
        step_index = self._state.progress.samples // model.hyperparameters.batch
        warm_up = (step_index + 1) / _WARM_UP_STEPS
        decay = (1 - self._used_fraction) / model.hyperparameters.decay_share
        self._step.train_on_batch(
            model.rates[step_index % len(model.rates)],
            model.augment_batch(batch),
            min(warm_up, 1, decay),
            quantized=self._used_fraction >= model.hyperparameters.unquantized_share,
        )

    def _validate_weights(self) -> float:
        """Return the mean score over the rates, and keep the weights if it is the highest yet."""
        score = float(np.mean(list(self.compute_validation_scores().values())))
        if not np.isfinite(score):
            raise CsilinkError(f"training diverged: the validation score is {score}")
        if score > self._state.progress.best_sgcs:
            self._state.progress.best_sgcs = score
            self._state.best_weights = copy_to_cpu(self._model.state_dict())
        return score
