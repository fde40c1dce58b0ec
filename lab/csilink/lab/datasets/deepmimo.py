"""Importing a DeepMIMO 4 scenario's directory as paths, without the DeepMIMO package."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from csilink.arrays import Real
from csilink.channel.paths import Paths
from csilink.errors import InvalidInputError
from csilink.files.reading import ArrayFile

_POWER_FILE = re.compile(r"power_(?P<transmitter>t\d+_tx\d+)_r(?P<receiver_set>\d+)\.(mat|npz)")
_VERSION_3_FILE = re.compile(r"^BS\d+_(UE|BS)|params\.mat$|\.(CIR|DoD)\.mat$")
_PARAMS_FILE = "params.json"
_ANGLE_NAMES = ("aod_el", "aod_az", "aoa_el", "aoa_az")
_DYNAMIC_RANGE_DB = 60.0


def import_scenario(
    directory: Path | str, validation_fraction: float, max_links: int | None = None, seed: int = 0
) -> Paths:
    """Return the links of all scenes. Each transmitter is a site.

    Users without a path are skipped, and so are links between BSs.

    Args:
        validation_fraction: The fraction of sites to hold out.
        max_links: Keep a uniform random sample of this size. Memory then holds little more.
    """
    directory = Path(directory)
    rng = np.random.default_rng(seed)
    chunks: list[Paths] = []
    # Reservoir sampling: each link draws a key, and those with the smallest keys are kept.
    keys = np.empty(0)
    for links in _iter_link_sets(directory):
        chunks.append(links)
        keys = np.append(keys, rng.random(len(links)))
        if max_links and len(keys) > max_links:
            indices = np.sort(np.argsort(keys)[:max_links])
            chunks = [Paths.concatenate(chunks)[indices].trim_padding()]
            keys = keys[indices]
    if chunks:
        return Paths.concatenate(chunks).holding_out(validation_fraction)
    if any(_VERSION_3_FILE.search(file.name) for file in directory.rglob("*.mat")):
        raise InvalidInputError(
            f"{directory} is a scenario of DeepMIMO 3 or earlier. With DeepMIMO 4, download it "
            "again with deepmimo.download(NAME), or convert the ray tracer's output with "
            "deepmimo.convert(DIRECTORY). For channels that you computed, use --layout deepmimo"
        )
    raise InvalidInputError(f"{directory} holds no user with a path in any power_t*_tx*_r* file")


def _iter_link_sets(directory: Path) -> Iterator[Paths]:
    """Yield the links from each transmitter to each set of users, scene by scene."""
    for file in sorted(directory.rglob("power_*")):
        match = _POWER_FILE.fullmatch(file.name)
        if not match or int(match["receiver_set"]) in _read_transmitter_sets(file.parent):
            continue
        links = _read_links(file)
        if len(links):
            site = f"deepmimo-{directory.resolve().name}-{match['transmitter']}"
            yield links.labelled(site, "train")


def _read_transmitter_sets(scene: Path) -> set[int]:
    """Return the ids of the sets that transmit, from the scene, its parent or a sibling scene."""
    parent = scene.resolve().parent
    candidates = chain(
        scene.glob(_PARAMS_FILE), parent.glob(_PARAMS_FILE), parent.glob(f"scene*/{_PARAMS_FILE}")
    )
    try:
        sets = json.loads(next(candidates, scene / _PARAMS_FILE).read_bytes())["txrx_sets"]
        return {int(name.split("_")[-1]) for name, params in sets.items() if params["is_tx"]}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidInputError(f"{scene} is not a DeepMIMO 4 scenario: {error!r}") from error


def _read_links(power_file: Path) -> Paths:
    """Return the links that have a path, from `power_file` and the files beside it."""

    def read_quantity(name: str) -> Real:
        """Return `[user, path]`, padded with NaN."""
        file = power_file.with_name(power_file.name.replace("power", name, 1))
        return np.array(ArrayFile(file).open_array(name)[()], np.float64, ndmin=2)

    gain = np.nan_to_num(10 ** (read_quantity("power") / 20))
    angles_deg = np.stack([read_quantity(name) for name in _ANGLE_NAMES], axis=-1)
    delay_s = np.nan_to_num(read_quantity("delay"))
    has_no_interaction = read_quantity("inter") == 0
    los = (has_no_interaction & (gain > 0)).any(axis=1)
    links = Paths.scalar(delay_s, np.nan_to_num(np.radians(angles_deg)), gain, los)
    links = links[np.flatnonzero(gain.any(axis=1))]
    return links.strongest(_DYNAMIC_RANGE_DB) if len(links) else links
