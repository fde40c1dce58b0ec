"""Propagation paths: what tracers write and the synthesiser reads. See docs/formats.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from csilink.arrays import Array, Complex, Ints, Mask, Real
from csilink.errors import InvalidInputError
from csilink.files.reading import ArrayFile, check_version
from csilink.files.writing import save_arrays

FORMAT_VERSION = 1
SHIPPED_DIRECTORY = Path(__file__).parent / "data"
TRAINING_CITIES = ("munich", "etoile", "san_francisco")
SPLITS = ("train", "validation", "test")

_DELAY_STEP_S = 0.5e-9
_ANGLE_STEP_RAD = 2 * np.pi / 2**14
_LEVEL_STEP_DB = 0.1
_GAIN_STEPS = 63
_LINK_FIELDS = ("los", "site", "split", "oriented")
_STORED_NAMES = ("paths_version", "count", "delay", "angles", "level", "gain", *_LINK_FIELDS)


@dataclass(frozen=True)
class Paths:
    """The propagation paths of BS-UE links, padded to one count with paths of zero gain.

    Attributes:
        delay_s: `[link, path]`, after the link's first arrival.
        angles: `[link, path, 4]` in radians: zenith and azimuth at the BS, then at the UE.
        gain: `[link, path, ue_polarisation, bs_polarisation]`, vertical then horizontal.
        los: `[link]`, whether there is a line of sight.
        site: `[link]`, the name of the BS position.
        split: `[link]`, one of `SPLITS`; a site's links all have the same.
        oriented: `[link]`, whether the angles are in the arrays' own frames. Otherwise each sample
            rotates both arrays to a random heading.
    """

    delay_s: Real
    angles: Real
    gain: Complex
    los: Mask
    site: Array
    split: Array
    oriented: Mask

    def __len__(self) -> int:
        return len(self.los)

    def __getitem__(self, links: Ints | Mask | slice) -> Paths:
        return Paths(**{field.name: getattr(self, field.name)[links] for field in fields(self)})

    @staticmethod
    def from_arrays(delay_s: Real, angles: Real, gain: Complex, los: Mask, oriented: bool) -> Paths:
        """Build paths with empty `site` and `split` labels."""
        empty_labels = np.full(len(los), "")
        return Paths(
            delay_s=delay_s,
            angles=angles,
            gain=gain,
            los=los,
            site=empty_labels,
            split=empty_labels,
            oriented=np.full(len(los), oriented),
        )

    @staticmethod
    def scalar(delay_s: Real, angles: Real, gain: Array, los: Mask) -> Paths:
        """Build paths from `gain[link, path]`, in a scene's frame, without cross-polar coupling."""
        matrices = (gain[..., None, None] * np.eye(2)).astype(np.complex64)
        return Paths.from_arrays(delay_s, angles, matrices, los, oriented=False)

    def holding_out(self, share: float) -> Paths:
        """Assign the fraction `share` of the sites to validation, and the others to training.

        With a single site, its last links become a validation site of their own.
        """
        site = self.site
        site_names = np.unique(site)
        if len(site_names) == 1:
            is_validation = np.arange(len(self)) >= (1 - share) * len(self)
            site = np.where(is_validation, np.char.add(site, "-end"), site)
        else:
            max_count = len(site_names) - 1 if share < 1 else len(site_names)
            count = min(math.ceil(share * len(site_names)), max_count)
            is_validation = np.isin(site, site_names[len(site_names) - count :])
        return replace(self, site=site, split=np.where(is_validation, "validation", "train"))

    def labelled(self, site: str, split: str) -> Paths:
        """Return the paths with one `site` and one `split` for all links."""
        return replace(self, site=np.full(len(self), site), split=np.full(len(self), split))

    def strongest(self, dynamic_range_db: float, count: int | None = None) -> Paths:
        """Keep each link's `count` strongest paths, within `dynamic_range_db` of its strongest.

        They are sorted by descending power, and delays count from the earliest path that is kept.
        """
        power = np.sum(np.abs(self.gain).astype(np.float64) ** 2, axis=(2, 3))
        by_power = np.arange(len(self))[:, None], np.argsort(-power, axis=1)[:, :count]
        is_kept = power[by_power] > power[by_power][:, :1] * 10 ** (-dynamic_range_db / 10)
        first_delay_s = np.where(is_kept, self.delay_s[by_power], np.inf).min(axis=1, keepdims=True)
        return replace(
            self,
            delay_s=np.where(is_kept, self.delay_s[by_power] - first_delay_s, 0),
            angles=self.angles[by_power] * is_kept[..., None],
            gain=self.gain[by_power] * is_kept[..., None, None],
        ).trim_padding()

    def trim_padding(self) -> Paths:
        """Drop the trailing padding that no link needs."""
        is_used = np.asarray(self.gain.any(axis=0)).any(axis=(1, 2))
        path_count = 1 + np.flatnonzero(is_used).max(initial=0)
        names = ("delay_s", "angles", "gain")
        return replace(self, **{name: getattr(self, name)[:, :path_count] for name in names})

    def select_split(self, split: str | None) -> Paths:
        """Return the links of one split, or all links for None."""
        selected = self[self.split == split] if split else self
        if not len(selected):
            split_names = " and ".join(sorted(set(self.split)))
            raise InvalidInputError(f"the paths have no {split} sites, only {split_names} sites")
        return selected

    @staticmethod
    def concatenate(path_sets: Sequence[Paths]) -> Paths:
        """Join sets of links, padded to the largest path count."""
        path_count = max(paths.delay_s.shape[1] for paths in path_sets)

        def pad_paths(values: Array) -> Array:
            if values.ndim == 1:
                return values
            other_axes = [(0, 0)] * (values.ndim - 2)
            return np.pad(values, [(0, 0), (0, path_count - values.shape[1]), *other_axes])

        arrays = {
            field.name: np.concatenate(
                [pad_paths(getattr(paths, field.name)) for paths in path_sets]
            )
            for field in fields(Paths)
        }
        return Paths(**arrays)

    def save(self, path: Path | str) -> None:
        """Store the paths as integers, finer than a 64-port array or a 100 MHz band resolves."""
        peak = np.abs(self.gain).max(axis=(2, 3))
        is_path = peak > 0
        level = np.rint(20 * np.log10(peak[is_path]) / _LEVEL_STEP_DB)
        gain = self.gain[is_path].reshape(-1, 4) / peak[is_path][:, None]
        # The synthesiser draws each path's phase, so the largest entry's need not be kept.
        gain = gain * np.take_along_axis(gain, np.abs(gain).argmax(1)[:, None], 1).conj()
        stored = {
            "paths_version": np.array(FORMAT_VERSION),
            "count": is_path.sum(axis=1).astype(np.uint16),
            "delay": np.rint(self.delay_s[is_path] / _DELAY_STEP_S).astype(np.uint32),
            "angles": np.rint(self.angles[is_path].T % (2 * np.pi) / _ANGLE_STEP_RAD).astype(
                np.uint16
            ),
            "level": level.astype(np.int16),
            "gain": np.rint(np.stack([gain.real.T, gain.imag.T]) * _GAIN_STEPS).astype(np.int8),
            **{name: getattr(self, name) for name in _LINK_FIELDS},
        }
        arrays = {name: np.array(values, order="C") for name, values in stored.items()}
        save_arrays(path, arrays, compress=True)

    @staticmethod
    def load(path: Path | str) -> Paths:
        """Read a file that `save` wrote."""
        if not is_paths_file(path):
            raise InvalidInputError(f"{path} holds no paths; csilink generate writes such files")
        stored = ArrayFile(path).read(_STORED_NAMES)
        check_version(path, "paths", stored["paths_version"], FORMAT_VERSION)
        try:
            return _dequantise_paths(stored)
        except (KeyError, ValueError, IndexError) as error:
            raise InvalidInputError(
                f"{path} is an incomplete or damaged paths file: {error}"
            ) from error


def _dequantise_paths(stored: dict[str, Array]) -> Paths:
    """Convert a file's integer arrays to padded paths in physical units."""
    is_path = np.arange(stored["count"].max()) < stored["count"][:, None]

    def pad_paths(values: Array, dtype: type) -> Array:
        padded: Array = np.zeros(is_path.shape + values.shape[1:], dtype)
        padded[is_path] = values
        return padded

    amplitude = 10 ** (stored["level"] * (_LEVEL_STEP_DB / 20)) / _GAIN_STEPS
    gain = (stored["gain"][0] + 1j * stored["gain"][1]) * amplitude
    return Paths(
        delay_s=pad_paths(stored["delay"] * _DELAY_STEP_S, np.float32),
        angles=pad_paths(stored["angles"].T * _ANGLE_STEP_RAD, np.float32),
        gain=pad_paths(gain.T.reshape(-1, 2, 2), np.complex64),
        **{name: stored[name] for name in _LINK_FIELDS},
    )


def is_paths_file(path: Path | str) -> bool:
    """Return whether the file holds propagation paths, as opposed to channels."""
    return Path(path).suffix.lower() == ".npz" and "paths_version" in ArrayFile(path).names


def shipped_paths(split: str) -> Paths:
    """Load a split of the shipped ray-traced paths.

    `train` and `validation` are in Munich, Etoile and San Francisco; `test` is in Florence.
    """
    paths = Paths.load(SHIPPED_DIRECTORY / ("florence.npz" if split == "test" else "training.npz"))
    return paths.select_split(split)
