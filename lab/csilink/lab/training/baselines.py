"""The codecs that any trained codec should beat: zero bits, and one beam."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from csilink.arrays import compute_nanmean
from csilink.channel.dataset import Dataset
from csilink.codecs import load
from csilink.errors import CsilinkWarning, InvalidInputError

_DESCRIPTIONS = {"uplink-only": "which sends no bits", "type1": "which sends one beam"}


class TrainingWarning(CsilinkWarning):
    """A run continues or is saved, but its result may not be what the user expects."""


def score_baselines(chunks: Sequence[Dataset]) -> dict[str, float]:
    """Return the mean SGCS of each baseline that can serve these channels, which share a cell."""
    has_uplink = all(chunk.h_ul is not None for chunk in chunks)
    scores = {}
    for name in _DESCRIPTIONS:
        try:
            codec = load(name, chunks[0].cell, threads=1)
        except InvalidInputError:  # TS 38.214 does not define Type I for every array.
            continue
        if has_uplink or not codec.uses_uplink:
            results = [codec.feedback(chunk.h_dl, chunk.h_ul, check=False) for chunk in chunks]
            scores[name] = round(
                compute_nanmean(np.concatenate([result.sgcs for result in results])), 4
            )
    return scores


def warn_if_below_baselines(name: str, sgcs: float, baselines: Mapping[str, float]) -> None:
    """Warn with each baseline whose validation SGCS is above that of the bundle `name`."""
    better = [
        f"{baseline} ({score:.3f}), {_DESCRIPTIONS[baseline]}"
        for baseline, score in baselines.items()
        if score > sgcs
    ]
    if better:
        warnings.warn(
            f"{name} has a validation SGCS of {sgcs:.3f}, below that of "
            f"{', and of '.join(better)}. Train it for longer or with more bits",
            TrainingWarning,
            stacklevel=3,
        )
