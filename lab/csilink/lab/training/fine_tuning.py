"""Fine-tuning: starting a model from a bundle's weights."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path

import safetensors.torch

from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.families import get_learned_method
from csilink.codecs.learned.bundle import MANIFEST, WEIGHTS, Bundle
from csilink.errors import InvalidInputError
from csilink.lab.training.baselines import TrainingWarning
from csilink.lab.training.model import Hyperparameters, Model

_LEARNING_RATE_FACTOR = 0.25
_LISTED_NAME_COUNT = 4


@dataclass(frozen=True)
class InitialWeights:
    """The bundle that the user named, with its run's weights among its files."""

    name: str
    bundle: Bundle


def find_bundle_directory(name: str) -> Path:
    """Return the directory of a shipped codec, or the bundle directory `name`."""
    shipped = {directory.name: directory for directory in SHIPPED_BUNDLES.iterdir()}
    directory = shipped.get(name, Path(name).resolve())
    if not (directory / MANIFEST).is_file():
        raise InvalidInputError(
            f"the codec must be a bundle directory or one of {sorted(shipped)}, got {name}"
        )
    return directory


def find_weights(name: str) -> InitialWeights:
    """Load a shipped codec or a bundle directory, with the weights from its run's first bundle."""
    directory = find_bundle_directory(name)
    bundle = Bundle.load(directory)
    if WEIGHTS in bundle.files:
        return InitialWeights(name=directory.name, bundle=bundle)
    for path in directory.parent.glob(f"*/{WEIGHTS}"):
        sibling = Bundle.load(path.parent)
        # The bundles of one run differ only in this entry of their records.
        if sibling.training | {"complexity": None} == bundle.training | {"complexity": None}:
            return InitialWeights(name=directory.name, bundle=replace(bundle, files=sibling.files))
    raise InvalidInputError(
        f"{directory} holds no {WEIGHTS}; keep its run's first bundle beside it"
    )


def get_model_options(bundle: Bundle) -> dict[str, object]:
    """Return the options that a bundle's model was built with, without its hyperparameters."""
    hyperparameter_names = {field.name for field in fields(Hyperparameters)}
    options = bundle.training.get("options", {})
    return {name: value for name, value in options.items() if name not in hyperparameter_names}


def load_initial_weights(model: Model, source: InitialWeights) -> None:
    """Load the bundle's weights into the model, and lower its learning rate.

    A weight that only one of them has is an error, unless it belongs to a rate that the other
    lacks. A weight of another shape or of a new rate keeps its initial value, with a warning.
    """
    bundle = source.bundle
    front_end = get_learned_method(bundle, source.name)
    is_earlier_design = front_end in model.earlier_front_ends
    if front_end is not model.front_end and not is_earlier_design:
        raise InvalidInputError(
            f"the initial weights must be of the method {model.front_end.method}, "
            f"got {bundle.method}"
        )
    initial = model.state_dict()
    stored = model.adapt_weights(safetensors.torch.load(bundle.files[WEIGHTS]), bundle)

    unshared_rates = {str(bits) for bits in set(bundle.training["bits"]) ^ set(model.rates)}
    # Of an earlier design, `adapt_weights` drops the weights that today's networks cannot use.
    unmatched = stored.keys() - initial if is_earlier_design else stored.keys() ^ initial.keys()
    unexplained = [name for name in unmatched if not _is_of_rates(name, unshared_rates)]
    if unexplained:
        raise InvalidInputError(
            f"{source.name} must have the same weights as the model, got "
            f"{_summarise_names(unexplained)} in only one of them"
        )
    loadable = {
        name: weight
        for name, weight in stored.items()
        if name in initial and initial[name].shape == weight.shape
    }
    if len(loadable) < len(initial):
        warnings.warn(
            f"{source.name} has no weights of the model's shape and rate for "
            f"{_summarise_names(initial.keys() - loadable)}; they start from their initial values",
            TrainingWarning,
            stacklevel=2,
        )
    model.load_state_dict(initial | loadable)
    learning_rate = _LEARNING_RATE_FACTOR * model.hyperparameters.learning_rate
    model.hyperparameters = replace(model.hyperparameters, learning_rate=learning_rate)


def _is_of_rates(name: str, rates: set[str]) -> bool:
    """Tell whether a weight is one rate's own, which is named `MODULE.BITS` or below it."""
    return not rates.isdisjoint(name.split(".")[1:2])


def _summarise_names(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:_LISTED_NAME_COUNT])
    remaining_count = len(names) - _LISTED_NAME_COUNT
    return f"{listed} and {remaining_count} more" if remaining_count > 0 else listed
