"""Builds one cell's integer probability tables from the fitted constants in prior.json.

Floats pass only through + - × / and rounding, one step at a time, so the tables are the same on any
machine. Constants are weights, or are in sines of angle, beam steps, microseconds, taps or gain
steps. tools/fit_pursuit.py fits them, and docs/pursuit-format.md gives each one's formula.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from csilink.arrays import Array, Ints, Real
from csilink.channel.cell import Cell
from csilink.codecs.pursuit.dictionary import (
    DELAY_OVERSAMPLING,
    Dictionary,
    build_polarisation_states,
    compute_bandwidth_hz,
    get_grid_shape,
    make_signed_indices,
)
from csilink.codecs.pursuit.records import (
    DECAY_TABLE_COUNT,
    DECAY_TERM_COUNT,
    FINE_PROBABILITY,
    GAIN_COUNT,
    PRIOR,
    PROBABILITY_ONE,
    UNIT_GAIN,
)

type Group = Mapping[str, float]
type Constants = Mapping[str, Group]
"""A group of constants for each field of a term, and one for the flag that ends a layer."""

CONSTANTS_FILE = Path(__file__).with_name("prior.json")
_UNIT_WEIGHT = 1 << 16
_UNIT_TAPER = 256
_UNIT_STRENGTH = 64
_NEIGHBOUR_STEPS = 5
"""Horizontal beam distances below this have a fitted weight each."""
_EARLY_END_PROBABILITY = PROBABILITY_ONE // 128
"""In a report of fixed length, the probability that a layer leaves its bits to the next."""
_MIN_END_PROBABILITY = 64


@cache
def load_constants() -> Constants:
    """Read the fitted constants from `CONSTANTS_FILE`."""
    constants: Constants = json.loads(CONSTANTS_FILE.read_text())
    return constants


def build_prior(
    dictionary: Dictionary, layer_count: int, quality: int, constants: Constants
) -> Array:
    """Return an array of one `PRIOR`. `quality` is the K of `pursuit-qK`, or 0 at fixed length."""
    priors = np.zeros(1, PRIOR)
    prior = priors[0]
    cell = dictionary.cell
    beam = constants["beam"]
    delay = constants["delay"]
    prior["layer_count"] = layer_count
    prior["is_variable_length"] = quality > 0
    prior["header_sizes"] = [header.sizes for header in dictionary.headers]
    prior["fine_probability"] = FINE_PROBABILITY if len(dictionary.headers) > 1 else 0

    beam_kernel = _build_beam_kernel(cell, beam)
    prior["beam_rows"], prior["beam_columns"] = beam_kernel.shape
    prior["beam_kernel"][: 4 * beam_kernel.size] = np.tile(beam_kernel, (2, 2)).ravel()
    prior["beam_floor"] = 1 + round(beam["floor"] * _UNIT_WEIGHT / beam_kernel.size)
    attenuation = 1 + beam["weak"] * _count_steps_below_unit_gain()
    prior["strength"][0] = np.rint(_UNIT_STRENGTH / attenuation).clip(1)
    prior["strength"][1] = min(max(round(_UNIT_STRENGTH * beam["update"]), 1), _UNIT_STRENGTH)
    fades = np.array([[beam[name], delay[name]] for name in ("fade", "fade_update")])
    prior["retention"] = np.rint(_UNIT_STRENGTH / (1 + fades)).clip(0, _UNIT_STRENGTH - 1)

    delay_count = len(dictionary.delays)
    delay_base, delay_kernel = _build_delay_tables(cell, delay_count, delay)
    prior["delay_count"] = delay_count
    prior["delay_base"][:, :delay_count] = delay_base
    prior["delay_kernel"][: 2 * delay_count] = np.tile(delay_kernel, 2)

    state_weights = _build_polarisation_weights(constants["polarisation"])
    prior["state_count"] = len(build_polarisation_states(cell))
    prior["polarisation_weights"][:, : state_weights.shape[1]] = state_weights

    prior["drop_weights"], prior["decay_table"] = _build_gain_tables(constants["gain"])
    if quality:
        prior["taper"] = _build_taper(constants["gain"], quality)
        prior["end_probability"] = _build_end_probabilities(constants["end"], quality)
    else:
        prior["taper"] = _UNIT_TAPER
        prior["end_probability"] = _EARLY_END_PROBABILITY
    return priors


def _compute_bell(distance: Array, scale: Array | float) -> Real:
    """Return a bell curve with a peak of 1: the square of a Lorentzian of half-width `scale`."""
    ratio = distance / scale
    lorentzian: Real = 1 / (1 + ratio * ratio)
    return lorentzian * lorentzian


def _quantize_weights(values: Array, total: float = 1) -> Ints:
    """Return integers in proportion to `values` that sum to about `total` * 2^16 in each row."""
    scaled = np.rint(values / values.max(axis=-1, keepdims=True) * _UNIT_WEIGHT).astype(np.int64)
    weights: Ints = scaled * round(total * _UNIT_WEIGHT) // scaled.sum(axis=-1, keepdims=True)
    return weights


def _compute_powers(base: float, count: int) -> Real:
    """Return `base` to the powers 0 to `count` - 1 by multiplication, which is reproducible."""
    return np.cumprod([1.0, *[base] * (count - 1)])


def _count_steps_below_unit_gain() -> Ints:
    return (np.arange(GAIN_COUNT) - UNIT_GAIN).clip(0)


def _build_beam_kernel(cell: Cell, beam: Group) -> Ints:
    """Return what a term adds to the weights around its own beam, as `[row, column]` offsets."""
    beam_rows, beam_columns = get_grid_shape(cell)
    row_steps = abs(make_signed_indices(beam_rows))
    column_steps = abs(make_signed_indices(beam_columns))
    row_sines = row_steps / (beam_rows * cell.row_spacing)
    column_sines = column_steps / (beam_columns * cell.column_spacing)

    neighbour_weights = np.array([*(beam[str(step)] for step in range(_NEIGHBOUR_STEPS)), 0])
    horizontal = np.rint(neighbour_weights[column_steps.clip(0, _NEIGHBOUR_STEPS)] * _UNIT_WEIGHT)
    horizontal += _quantize_weights(np.ones(beam_columns), beam["around"])
    horizontal += _quantize_weights(_compute_bell(column_sines, beam["far_sine"]), beam["far"])
    vertical = beam["up"] * _compute_bell(row_sines, beam["up_sine"]) + beam["up_floor"]
    kernel = np.outer(np.where(row_steps, vertical, 1), horizontal)
    return _quantize_weights(kernel.ravel()).reshape(kernel.shape)


def _build_delay_tables(cell: Cell, delay_count: int, delay: Group) -> tuple[Ints, Ints]:
    """Return the initial weights `[is_differential, delay]`, and a term's kernel `[offset]`."""
    taps = make_signed_indices(delay_count) / DELAY_OVERSAMPLING
    skewed_taps = np.where(taps > 0, taps * delay["skew"], taps / delay["skew"])
    skewed_us = skewed_taps * 1e6 / compute_bandwidth_hz(cell)
    base = _quantize_weights(_compute_bell(skewed_taps, delay["near_taps"]), delay["near"])
    base += _quantize_weights(_compute_bell(skewed_us, delay["far_us"]), delay["far"])
    floors = [
        1 + _quantize_weights(np.ones(delay_count), delay[name])
        for name in ("floor", "floor_update")
    ]
    kernel = _quantize_weights(_compute_bell(taps, delay["beside_taps"]), delay["beside"])
    return base + np.array(floors), kernel


def _build_polarisation_weights(polarisation: Group) -> Real:
    """Return the rows of `PRIOR`'s `polarisation_weights`, over the six states."""
    rows = [
        [1, 0, *[0] * 4],
        [1, polarisation["layer_other"], *[polarisation["layer_mixed"]] * 4],
        [1, polarisation["other"], *[polarisation["mixed"]] * 4],
    ]
    weights: Real = np.rint(256 * np.array(rows))
    return weights


def _build_gain_tables(gain: Group) -> tuple[Ints, Ints]:
    """Return `PRIOR`'s `drop_weights`, and its `decay_table`, which selects among their rows."""
    drops = np.arange(-GAIN_COUNT, GAIN_COUNT)

    def build_first_gain_weights(name: str, centre: float) -> Ints:
        scales = np.where(drops < centre, gain[f"{name}_above"], gain[f"{name}_below"])
        bell = _compute_bell(drops - centre, scales)
        return _quantize_weights(bell * bell) + 1

    mean_drops = _compute_powers(1.1, DECAY_TABLE_COUNT) / 2
    tail = 1 / (1 + (drops.clip(0) + 0.5) / (7 * mean_drops[:, None]))
    for _ in range(3):
        tail = tail * tail
    # Terms are sorted by descending gain, so a negative drop has no weight.
    is_allowed = drops >= 0
    later_weights = np.where(is_allowed, _quantize_weights(np.where(is_allowed, tail, 0)) + 1, 0)
    drop_weights = np.vstack(
        [
            build_first_gain_weights("second", gain["second"]),
            build_first_gain_weights("update", -gain["update"]),
            later_weights,
        ]
    )

    term_counts = np.arange(DECAY_TERM_COUNT).clip(1)[:, None]
    drop_so_far = gain["pace_early"] + gain["pace_so_far"] * _count_steps_below_unit_gain()
    independent_drop = gain["pace"] / 4 + drop_so_far / term_counts
    differential_drop = gain["update_pace"] + gain["update_early"] / term_counts
    expected_drops = np.broadcast_arrays(independent_drop, differential_drop)
    return drop_weights, np.searchsorted(mean_drops[:-1], expected_drops)


def _build_taper(gain: Group, quality: int) -> Ints:
    """Return `PRIOR`'s `taper`, which makes the gains that are too weak for `quality` rare."""
    quality_factor = _compute_powers(gain["taper_quality"], quality)[-1]
    weakness = _compute_powers(1.35, GAIN_COUNT) / quality_factor * 1e-3
    attenuation = 1 + np.outer([gain["taper"], gain["taper_update"]], weakness)
    taper: Ints = np.rint(_UNIT_TAPER / attenuation).clip(1).astype(np.int64)
    return taper


def _build_end_probabilities(end: Group, quality: int) -> Ints:
    """Return `PRIOR`'s `end_probability`, which rises as the last gain weakens for `quality`."""
    quality_factor = _compute_powers(end["quality"], quality)[-1]
    weakness = _compute_powers(1 + end["gain"], GAIN_COUNT) / quality_factor
    without_gain = np.full(GAIN_COUNT, 1 / _compute_powers(end["lone_quality"], quality)[-1])
    odds = np.array(
        [
            [end["lone"] * without_gain, end["fresh"] * weakness],
            [end["empty"] * without_gain, end["update"] * weakness],
        ]
    )
    odds = 1 / (1 / odds + 1 / end["most"])
    probabilities: Ints = np.rint(PROBABILITY_ONE * (odds / (1 + odds))).astype(np.int64)
    return probabilities.clip(_MIN_END_PROBABILITY, PROBABILITY_ONE - _MIN_END_PROBABILITY)
