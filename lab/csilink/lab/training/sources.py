"""Drawing a model's examples from traced paths, or from a user's channels."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, Protocol

import numpy as np

from csilink.arrays import Complex, Mask, split_into_chunks
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import apply_impairments
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import Paths
from csilink.channel.port_phases import remove_port_phases
from csilink.channel.synthesis import draw_true_channels
from csilink.errors import InvalidInputError
from csilink.lab.training.examples import Examples
from csilink.lab.training.model import Model, Scenario

type ScenarioSampler = Callable[[np.random.Generator], Scenario]

DIGEST_LENGTH = 16
_SAMPLES_PER_SCENARIO = 64
_MIN_CHANNEL_COUNT = 100
_TRAINING_FRACTION = 0.9


class ExampleSource(Protocol):
    """One split of a run's data, which has `link_count` distinct links or samples."""

    link_count: int

    def describe_data(self) -> dict[str, Any]:
        """Summarise the data for a manifest, with a digest of its content."""

    def draw_examples(self, model: Model, count: int, rng: np.random.Generator) -> Examples:
        """Draw `count` of the model's examples."""


class ChannelSource:
    """The `ExampleSource` of one split of several sets of paths or channels.

    Every link is equally likely. Channels are calibrated, as a scheme's input is: they do not have
    the cell's port phases.
    """

    def __init__(self, sets: Sequence[Paths | Dataset], split: str) -> None:
        self._is_validation = split == "validation"
        self._sets: list[Paths | Dataset] = []
        for links in sets:
            if isinstance(links, Paths):
                self._sets.append(links.select_split(split))
            else:
                self._sets.append(links[_mark_validation_samples(links) == self._is_validation])
        self.link_count = sum(map(len, self._sets))

    def describe_data(self) -> dict[str, Any]:
        """Summarise the data for a manifest, with a digest of every field of every set."""
        digest = hashlib.sha256()
        sites = set[str]()
        origins = set[str]()
        for links in self._sets:
            names = set() if links.site is None else {str(site) for site in np.unique(links.site)}
            sites |= names
            if isinstance(links, Paths):
                origins |= {name.split("-")[0] for name in names}
            else:
                origins.add("channels")
            for field in fields(links):
                value = getattr(links, field.name)
                if isinstance(value, np.ndarray):
                    values = value.astype(str) if value.dtype == object else value
                    digest.update(f"{field.name} {values.dtype} {values.shape}".encode())
                    digest.update(np.ascontiguousarray(values).view(np.uint8))
                else:
                    digest.update(f"{field.name} {value}".encode())
        return {
            "from": sorted(origins),
            "links": self.link_count,
            "sites": len(sites),
            "digest": digest.hexdigest()[:DIGEST_LENGTH],
        }

    def draw_examples(self, model: Model, count: int, rng: np.random.Generator) -> Examples:
        """Draw examples in the model's training scenarios, or to validate in its own cell."""
        if self._is_validation:
            scenario = Scenario(cell=model.cell, conditions=model.conditions)
            chunks = self.draw_channels(count, rng, lambda _: scenario)
            build_examples = model.build_validation_examples
        else:
            chunks = self.draw_channels(count, rng, model.draw_scenario)
            build_examples = model.build_examples
        return Examples.concatenate([build_examples(true, estimated) for true, estimated in chunks])

    def draw_channels(
        self, count: int, rng: np.random.Generator, draw_scenario: ScenarioSampler
    ) -> Iterator[tuple[Dataset, Dataset]]:
        """Yield `count` samples in chunks, each as the true and as the estimated channels."""
        probabilities = [len(links) / self.link_count for links in self._sets]
        for chunk in split_into_chunks(count, _SAMPLES_PER_SCENARIO):
            chosen_set = self._sets[rng.choice(len(probabilities), p=probabilities)]
            scenario = draw_scenario(rng)
            conditions = scenario.conditions
            links = chosen_set[rng.integers(len(chosen_set), size=chunk.stop - chunk.start)]
            if isinstance(links, Paths):
                cell = scenario.cell.calibrated
                true = draw_true_channels(
                    links, cell, len(links), rng, conditions, scenario.ue_antennas
                )
                estimated = apply_impairments(true, conditions, rng)
            else:
                # Fresh noise and timing keep a small file from being memorised.
                true = _calibrate_links(links)
                estimated = true
                if not self._is_validation:
                    estimated = apply_impairments(true, conditions, rng)
                if true.h_ul is not None and estimated.h_ul is not None:
                    # Noise must not fill a subband that was not sounded.
                    is_sounded = true.h_ul.any(axis=(2, 3), keepdims=True)
                    estimated = replace(estimated, h_ul=estimated.h_ul * is_sounded)
            if scenario.unsounded and estimated.h_ul is not None:
                h_ul = _zero_subbands(estimated.h_ul, scenario.unsounded)
                estimated = replace(estimated, h_ul=h_ul)
            if scenario.layer:
                true = _select_layer(true, scenario.layer)
                estimated = _select_layer(estimated, scenario.layer)
            yield true, estimated


def _calibrate_links(data: Dataset) -> Dataset:
    """Remove the cell's port phases from both links."""
    return replace(
        data,
        h_dl=remove_port_phases(data.h_dl, data.cell),
        h_ul=None if data.h_ul is None else remove_port_phases(data.h_ul, data.cell),
        cell=data.cell.calibrated,
    )


def _select_layer(data: Dataset, layer: int) -> Dataset:
    """Reduce each downlink to one UE antenna that receives that layer, or else its last one."""
    vectors, layer_counts = singular_vectors(data.h_dl, layer + 1)
    selected = vectors[np.arange(len(vectors)), :, :, np.maximum(layer_counts - 1, 0)]
    return replace(data, h_dl=selected.conj()[:, :, None])


def _zero_subbands(h_ul: Complex, indices: Sequence[int]) -> Complex:
    """Zero those subbands, except in a sample that would then have no sounded subband."""
    masked = h_ul * ~np.isin(np.arange(h_ul.shape[1]), indices)[:, None, None]
    return np.where(masked.any(axis=(1, 2, 3), keepdims=True), masked, h_ul)


def _mark_validation_samples(data: Dataset) -> Mask:
    """Mark the last tenth of the sites, or without sites the last tenth of the samples.

    Neighbours in a file are often neighbours on the ground, so a random tenth would score too high.
    """
    if len(data) < _MIN_CHANNEL_COUNT:
        raise InvalidInputError(
            f"the number of valid samples must be at least {_MIN_CHANNEL_COUNT} for training, "
            f"got {len(data)}"
        )
    group_index = np.arange(len(data))
    if data.site is not None:
        sites, site_index = np.unique_inverse(data.site)
        if len(sites) > 1:
            group_index = site_index
    is_validation: Mask = group_index >= int(_TRAINING_FRACTION * (group_index.max() + 1))
    return is_validation
