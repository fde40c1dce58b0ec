"""Array calibration: each BS RF chain's phase, from channels alone. See docs/check.md."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from csilink.arrays import Complex, Real, normalise_gain
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.recording import Recording
from csilink.diagnosis.covariance import (
    MIN_DIRECTIONAL_FIT,
    ArrayGrid,
    compute_covariances,
    get_grid,
)
from csilink.diagnosis.links import diagnose
from csilink.diagnosis.phase_estimation import (
    build_port_ramp,
    correct_covariance,
    estimate_polarisation_phasor,
    estimate_port_phasors,
    estimate_shared_ramp,
    refine_port_phasors,
    remove_phase_ramp,
)
from csilink.diagnosis.running import CheckWarning
from csilink.diagnosis.significance import compute_sample_weights, find_repeats
from csilink.errors import InvalidInputError

_MAX_SAMPLES = 512
_MIN_DISTINCT_SAMPLES = 10
_MAX_ITERATIONS = 40
_DEFAULT_TILT_DEG = 5
"""The users' mean angle below the horizon, if the cell declares no tilt."""
_NEARLY_CALIBRATED_BEAM_GAIN = 0.7


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`.

    Attributes:
        cell: The data's cell, with `port_phase_deg`.
        uncalibrated_fit: The mean fraction of the downlink's covariance that plane waves explain.
        calibrated_fit: The same with the phases removed.
        distinct_count: The number of samples that are not repeats.
        is_ramp_estimated: Whether the links' match determined a phase ramp.
    """

    cell: Cell
    uncalibrated_fit: float
    calibrated_fit: float
    distinct_count: int
    is_ramp_estimated: bool


def calibrate(data: Dataset | Recording, *, check: bool = True) -> Calibration:
    """Estimate the port phases under which the downlink best fits plane waves on the cell's array.

    Phases that the cell declares are ignored. An unreliable result issues a `CheckWarning`.

    Args:
        check: Raise `InvalidInputError` for an input error, which the phases would otherwise hide.
    """
    if check:
        diagnose(replace(data, cell=data.cell.calibrated)).raise_if_invalid()
    result = _estimate_calibration(
        data if isinstance(data, Dataset) else data.read_excerpt(_MAX_SAMPLES)
    )
    diagnosis = diagnose(replace(data, cell=result.cell))
    if check:
        diagnosis.raise_if_invalid()
    for message in filter(None, (diagnosis.warning, *_iterate_warnings(result))):
        warnings.warn(message, CheckWarning, stacklevel=2)
    return result


def _iterate_warnings(result: Calibration) -> Iterator[str]:
    """Yield each reason why the estimated phases may be wrong."""
    if result.distinct_count < _MIN_DISTINCT_SAMPLES:
        yield (
            f"calibration needs at least {_MIN_DISTINCT_SAMPLES} distinct samples, got "
            f"{result.distinct_count}, so the phases may fit no other users"
        )
    if result.calibrated_fit < MIN_DIRECTIONAL_FIT:
        yield (
            f"plane waves explain only {result.calibrated_fit:.0%} of the calibrated downlink: the "
            "channels are noise, or the cell's array is wrong"
        )


def _estimate_calibration(data: Dataset) -> Calibration:
    """Estimate the port phases from at most `_MAX_SAMPLES` evenly spaced samples."""
    data = data[:: max(1, -(-len(data) // _MAX_SAMPLES))].select_valid()
    cell = data.cell
    grid = get_grid(cell)
    if not len(data):
        raise InvalidInputError("calibration needs at least 1 valid sample, got 0")
    if cell.rows * cell.columns < 2:
        raise InvalidInputError("calibration needs rows × columns of at least 2, got 1")
    h_dl = normalise_gain(data.h_dl)
    covariance = compute_covariances(h_dl)
    weights = compute_sample_weights(find_repeats(h_dl))
    phasors = estimate_port_phasors(covariance, grid, weights)
    phasors = refine_port_phasors(phasors, covariance, grid, weights, _MAX_ITERATIONS)

    phasors_without_ramp, beam_gain = remove_phase_ramp(phasors, grid)
    if beam_gain >= _NEARLY_CALIBRATED_BEAM_GAIN:  # The array then keeps its directions.
        phasors = phasors_without_ramp
    else:
        centring_ramp = _compute_centring_ramp(correct_covariance(covariance, phasors), grid, cell)
        phasors = phasors * build_port_ramp(grid, centring_ramp)
    shared_ramp: Real = np.zeros(2)
    if data.h_ul is not None:
        ul_covariance = compute_covariances(normalise_gain(data.h_ul))
        dl_lags = grid.sum_lags(correct_covariance(covariance, phasors))
        ul_lags = grid.sum_lags(correct_covariance(ul_covariance, phasors))
        shared_ramp = estimate_shared_ramp(dl_lags, ul_lags, weights, cell)
        phasors = phasors * build_port_ramp(grid, shared_ramp)
    if cell.polarisations == 2:
        corrected = correct_covariance(covariance, phasors)
        phasors[grid.ports[1]] *= estimate_polarisation_phasor(corrected, grid, weights)

    def compute_mean_fit(covariance: Complex) -> float:
        return float(np.average(grid.compute_plane_wave_fit(covariance), weights=weights))

    phase_deg = np.angle(phasors * phasors[0].conj(), deg=True).astype(float).round(2)
    return Calibration(
        cell=replace(cell, port_phase_deg=tuple(phase_deg.tolist())),
        uncalibrated_fit=compute_mean_fit(covariance),
        calibrated_fit=compute_mean_fit(correct_covariance(covariance, phasors)),
        distinct_count=round(weights.sum()),
        is_ramp_estimated=bool(shared_ramp.any()),
    )


def _compute_centring_ramp(covariance: Complex, grid: ArrayGrid, cell: Cell) -> Real:
    """Return the ramp that puts the users' mean direction at broadside and at the cell's tilt."""
    column_cycles, row_cycles = (
        np.angle(steps.sum()) / (2 * np.pi) for steps in grid.select_phase_steps(covariance)
    )
    tilt_cycles = cell.row_spacing * np.sin(np.radians(cell.tilt_deg or _DEFAULT_TILT_DEG))
    return np.array([column_cycles, row_cycles + tilt_cycles])
