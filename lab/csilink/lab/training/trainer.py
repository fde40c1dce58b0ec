"""Training an encoder and a decoder together on channels, and saving them as bundles."""

from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

import numpy as np
import torch

from csilink.channel.dataset import Dataset
from csilink.channel.paths import Paths
from csilink.codecs.learned.bundle import Bundle
from csilink.lab.training.baselines import score_baselines, warn_if_below_baselines
from csilink.lab.training.export import check_exports, export_bundles
from csilink.lab.training.fine_tuning import InitialWeights
from csilink.lab.training.model import Model, Scenario
from csilink.lab.training.plan import Budget
from csilink.lab.training.run import CHECKPOINT, VALIDATION_SEED, TrainingRun, check_run_directory
from csilink.lab.training.sources import ChannelSource


def train_model(
    build_model: Callable[[], Model],
    sets: Sequence[Paths | Dataset],
    budget: Budget,
    seed: int,
    directory: Path | str,
    initial_weights: InitialWeights | None = None,
    stop: Event | None = None,
) -> dict[Path, Bundle]:
    """Train into `directory`, resuming if it holds this run's checkpoint.

    Only the `train` sites are learned from, and the `validation` sites select the best round. With
    one rate, `directory` becomes the bundle. With several, it gets a bundle for each. A bundle that
    scores below the zero-bit or the one-beam codec is saved with a `TrainingWarning`.

    Returns:
        The bundles by their directories.
    """
    directory = Path(directory)
    check_run_directory(directory)
    torch.manual_seed(seed)
    model = build_model()
    training_source = ChannelSource(sets, "train")
    validation_source = ChannelSource(sets, "validation")
    run = TrainingRun(
        model,
        training_source=training_source,
        validation_source=validation_source,
        budget=budget,
        seed=seed,
        initial_weights=initial_weights,
    )
    if model.user_class:
        check_exports(model, run.validation_examples)
    scenario = Scenario(cell=model.cell, conditions=model.conditions)
    validation_channels = validation_source.draw_channels(
        len(run.validation_examples), np.random.default_rng(VALIDATION_SEED), lambda _: scenario
    )
    baseline_sgcs = score_baselines([estimated for _, estimated in validation_channels])

    run.train_to_completion(directory, stop)
    scores = {str(bits): round(sgcs, 4) for bits, sgcs in run.compute_validation_scores().items()}
    record = run.build_record({"validation_sgcs": scores, "baseline_sgcs": baseline_sgcs})
    bundles = export_bundles(model, run.validation_examples, record)
    by_directory = {directory: bundles[0]}
    if len(bundles) > 1:
        name = directory.resolve().name
        by_directory = {directory / f"{name}-{bundle.bits}": bundle for bundle in bundles}
    for bundle_directory, bundle in by_directory.items():
        bundle.save(bundle_directory)
    (directory / CHECKPOINT).unlink()
    for bundle_directory, bundle in by_directory.items():
        warn_if_below_baselines(bundle_directory.name, scores[str(bundle.bits)], baseline_sgcs)
    return by_directory
