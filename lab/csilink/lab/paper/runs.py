"""Training of the paper's runs, each into a bundle under one output directory."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from csilink.channel.cell import Cell
from csilink.channel.paths import Paths, shipped_paths
from csilink.codecs.learned.bundle import MANIFEST, Bundle
from csilink.errors import InvalidInputError
from csilink.lab.models.imrunet.model import OracleShiftModel
from csilink.lab.models.imrunet.ubi import UbiModel
from csilink.lab.models.methods import build_model
from csilink.lab.paper.plan import ORACLE, UBI, Run, Setting
from csilink.lab.training import trainer
from csilink.lab.training.model import Hyperparameters, Model
from csilink.lab.training.plan import Budget
from csilink.lab.training.run import CHECKPOINT

_SEED = 0


def build_run_model(run: Run, setting: Setting) -> Model:
    """Return the untrained model of `run`, with its conditions and hyperparameters."""
    if run.method == UBI:
        model: Model = UbiModel(Cell(), run.bits, run.per_subband)
    elif run.method == ORACLE:
        model = OracleShiftModel(Cell(), run.bits)
    else:
        model = build_model(run.method, Cell(), [run.bits])
    model.hyperparameters = replace(model.hyperparameters, **setting.hyperparameter_overrides)
    model.conditions = run.conditions
    return model


def is_trained(run: Run, setting: Setting, output_directory: Path | str) -> bool:
    """Return whether `output_directory` has the finished bundle of `run`.

    Raises:
        InvalidInputError: The bundle was trained with another budget or other hyperparameters.
    """
    directory = Path(output_directory, run.name)
    if not (directory / MANIFEST).exists() or (directory / CHECKPOINT).exists():
        return False
    actual = Bundle.load(directory).training
    # Hyperparameters that an older bundle lacks take their defaults.
    actual |= {"recipe": asdict(Hyperparameters(**actual["recipe"]))}
    expected = {
        "budget": {"samples": setting.training_sample_count},
        "recipe": asdict(build_run_model(run, setting).hyperparameters),
    }
    for key, expected_value in expected.items():
        if actual[key] != expected_value:
            raise InvalidInputError(
                f"the {key} of {directory} must be {expected_value}, got {actual[key]}; "
                "choose another output directory"
            )
    return True


def train_run(run: Run, setting: Setting, output_directory: Path | str, thread_count: int) -> None:
    """Train `run`, or resume it, and save its bundle in `output_directory`.

    The training sites of a run include those of every run with fewer. All runs have the same
    validation sites.
    """
    torch.set_num_threads(thread_count)
    training_paths = shipped_paths("train")
    shuffled_sites = np.random.default_rng(_SEED).permutation(np.unique(training_paths.site))
    is_selected = np.isin(training_paths.site, shuffled_sites[: run.sites])
    paths = Paths.concatenate([training_paths[is_selected], shipped_paths("validation")])
    budget = Budget(samples=setting.training_sample_count)
    create_model = partial(build_run_model, run, setting)
    trainer.train_model(create_model, [paths], budget, _SEED, Path(output_directory, run.name))
