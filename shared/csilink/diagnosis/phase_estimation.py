"""Estimators of the phase that each BS RF chain adds, as unit `port_phasors`, `[port]`."""

import numpy as np

from csilink.arrays import Complex, Real, compute_phasor
from csilink.channel.cell import Cell
from csilink.diagnosis.covariance import ArrayGrid
from csilink.diagnosis.significance import compute_significance
from csilink.diagnosis.spectra import build_lag_ramp, get_matcher

_RAMP_OVERSAMPLING = 32
_CONVERGENCE_TOLERANCE = 1e-3
_MIN_SQUINT = 0.15
"""Carrier offset times aperture in elements. Below it, a ramp neither shows nor matters."""
_COARSE_RAMP_CYCLES = np.arange(-32, 32) / 64
_FINE_RAMP_CYCLES = _COARSE_RAMP_CYCLES[::4] / 32
_MIN_RAMP_Z_SCORE = 2.5


def correct_covariance(covariance: Complex, port_phasors: Complex) -> Complex:
    """Remove `port_phasors` from `covariance`, `[sample, port, port]`."""
    return covariance * np.outer(port_phasors.conj(), port_phasors).astype(np.complex64)


def estimate_port_phasors(covariance: Complex, grid: ArrayGrid, weights: Real) -> Complex:
    """Estimate the phasors up to a phase ramp, and up to a phase between the polarisations.

    Within a sample, each phase step between adjacent elements is one factor, set by the direction,
    times the RF chains' step. So the latter are the leading eigenvector of the steps over samples.
    """
    column_steps, row_steps = (
        _compute_leading_phasors(steps, weights) for steps in grid.select_phase_steps(covariance)
    )
    phasors = np.ones(grid.ports.shape, np.complex64)
    phasors[:, 1:] = np.cumprod(column_steps, axis=1)
    # Each column gives an estimate of the step between two rows.
    row_steps = row_steps * phasors[:, :, :-1] * phasors[:, :, 1:].conj()
    phasors[:, :, 1:] *= np.cumprod(_to_phasors(row_steps.sum(axis=1, keepdims=True)), axis=2)
    return phasors.ravel()


def refine_port_phasors(
    port_phasors: Complex, covariance: Complex, grid: ArrayGrid, weights: Real, max_iterations: int
) -> Complex:
    """Alternately fit plane waves to the corrected covariances, and the phasors to that fit."""
    weighted_pairs = grid.select_pairs(covariance) * weights[:, None].astype(np.float32)
    port_count = len(port_phasors)
    for _ in range(max_iterations):
        lag_means = grid.sum_lags(correct_covariance(covariance, port_phasors)) / grid.pair_counts
        lag_means = lag_means.astype(np.complex64).reshape(len(covariance), -1)
        model = np.repeat(lag_means, grid.pair_counts.ravel(), axis=1)
        objective = np.zeros((port_count, port_count), np.complex64)
        objective.flat[grid.pair_indices] = np.vecdot(model.T, weighted_pairs.T)
        previous = port_phasors
        diagonal_loading = np.abs(objective).max()
        for _ in range(4):  # Power iteration, projected on unit modulus.
            port_phasors = _to_phasors(objective @ port_phasors + diagonal_loading * port_phasors)
        if np.abs(port_phasors - previous).max() < _CONVERGENCE_TOLERANCE:
            break
    return port_phasors


def remove_phase_ramp(port_phasors: Complex, grid: ArrayGrid) -> tuple[Complex, float]:
    """Return the phasors without their best-fitting ramp, and the beam gain, up to 1, they keep."""
    shape = [_RAMP_OVERSAMPLING * size if size > 1 else 1 for size in grid.ports.shape[1:]]
    power = (np.abs(np.fft.fft2(port_phasors[grid.ports], shape)) ** 2).mean(axis=0)
    peak_cycles = np.array(np.unravel_index(power.argmax(), power.shape)) / shape
    beam_gain = float(power.max() / grid.ports[0].size ** 2)
    return port_phasors * build_port_ramp(grid, -peak_cycles), beam_gain


def build_port_ramp(grid: ArrayGrid, ramp_cycles: Real) -> Complex:
    """Return the phasors of a ramp, from its phase cycles per column and per row."""
    _, column, row = np.indices(grid.ports.shape)
    return compute_phasor(ramp_cycles[0] * column + ramp_cycles[1] * row).ravel()


def estimate_shared_ramp(dl_lags: Complex, ul_lags: Complex, weights: Real, cell: Cell) -> Real:
    """Return the ramp that both links share, in phase cycles per column and per row.

    A path's phase step scales with the carrier and a ramp does not, so only one ramp lets the
    links match. An axis has 0 unless another value is significantly better.
    """
    ramp_cycles = np.zeros(2)

    def compute_matches(cycles: Real) -> Real:
        return match_without_ramp(dl_lags, ul_lags, cycles, cell)

    squint = abs(1 - cell.uplink_scale) * (np.array([cell.columns, cell.rows]) - 1)
    for axis in np.eye(2)[squint > _MIN_SQUINT]:
        best = ramp_cycles
        for offsets in (_COARSE_RAMP_CYCLES, _FINE_RAMP_CYCLES):
            candidates = best + offsets[:, None] * axis
            best = max(candidates, key=lambda cycles: float(compute_matches(cycles) @ weights))
        improvement = compute_matches(best) - compute_matches(ramp_cycles)
        if compute_significance(improvement, weights) > _MIN_RAMP_Z_SCORE:
            ramp_cycles = best
    return ramp_cycles


def match_without_ramp(dl_lags: Complex, ul_lags: Complex, ramp_cycles: Real, cell: Cell) -> Real:
    """Return the links' match, `[sample]`, after removing a ramp from both."""
    correction = build_lag_ramp(cell, *-ramp_cycles)
    matcher = get_matcher(cell, cell.uplink_scale)
    return matcher.compute_match(dl_lags * correction, ul_lags * correction)


def estimate_polarisation_phasor(covariance: Complex, grid: ArrayGrid, weights: Real) -> Complex:
    """Return the second polarisation's phasor relative to the first, of shape `[1]`.

    A direct path reaches the two slants in phase or in antiphase, so the square of their cross
    term leaves twice the RF chains' phase.
    """
    cross = covariance[:, grid.ports[1], grid.ports[0]].sum(axis=(1, 2))
    root = compute_phasor(np.angle([weights @ cross**2]) / (4 * np.pi))
    return root if (weights @ cross * root[0].conj()).real >= 0 else -root


def _to_phasors(values: Complex) -> Complex:
    return compute_phasor(np.angle(values) / (2 * np.pi))


def _compute_leading_phasors(steps: Complex, weights: Real) -> Complex:
    """Return the phases of the leading eigenvector of `steps`, `[sample, ...]`, over samples."""
    rows = steps.reshape(len(steps), -1)
    if not rows.size:
        return np.ones(steps.shape[1:], np.complex64)
    _, eigenvectors = np.linalg.eigh(rows.T * weights.astype(np.float32) @ rows.conj())
    return _to_phasors(eigenvectors[:, -1]).reshape(steps.shape[1:])
