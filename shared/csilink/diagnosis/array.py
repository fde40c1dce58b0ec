"""Checks that the downlink fits the cell's array: its geometry, port order and calibration."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations, product

import numpy as np

from csilink.arrays import Complex, Real
from csilink.channel.cell import Cell
from csilink.channel.ports import parse_port_order
from csilink.diagnosis.covariance import MIN_DIRECTIONAL_FIT, ArrayGrid, get_grid
from csilink.diagnosis.phase_estimation import (
    correct_covariance,
    estimate_port_phasors,
    refine_port_phasors,
    remove_phase_ramp,
)
from csilink.diagnosis.significance import Finding, compare_fits

_TOOL_ORDERS = ("3gpp", "quadriga", "deepmimo")
PORT_ORDERS = (*_TOOL_ORDERS, *map(" ".join, permutations(parse_port_order("3gpp"))))
"""All six orders. Those that a tool uses come first under its name."""
_CALIBRATED_BEAM_GAIN = 0.975
_MIN_PHASE_CONSTRAINTS = 24
"""Phases beyond those that a sample's gain and direction explain, over all distinct samples."""
_PERFECT_FIT = 0.95
_MAX_OVERFITTING = 0.7
_FIT_TOLERANCE = 0.03
_MIN_FIT_IMPROVEMENT = 0.08
_CONTINUOUS = 0.97
_DECLARED_GEOMETRY_PRIOR = 0.1
"""Added to the fit of the declared geometry: a wrong port order is likelier than a wrong cell."""
_TOOL_ORDER_PRIOR = 0.05
_PORT_ORDER_FIT_TOLERANCE = 0.1
_DEAD_PORT_RELATIVE_POWER = 0.05


@dataclass(frozen=True)
class _Hypothesis:
    """An array and a port order that the channel may have in place of the declared ones."""

    cell: Cell
    port_order: str
    grid: ArrayGrid


def check_array(covariance: Complex, weights: Real, cell: Cell) -> Finding | None:
    """Check the downlink's covariance for a wrong geometry or port order, and for port phases.

    Port phases are a property of the measured array, so they are never an error.
    """
    grid = get_grid(cell)
    geometry_finding = _check_geometry(covariance, weights, cell)
    port_phasors = estimate_port_phasors(covariance, grid, weights)
    _, beam_gain = remove_phase_ramp(port_phasors, grid)
    if beam_gain > _CALIBRATED_BEAM_GAIN:
        return geometry_finding
    distinct_count = float(weights.sum())
    if distinct_count * (cell.rows * cell.columns - 2) < _MIN_PHASE_CONSTRAINTS:
        return geometry_finding
    declared_fit = grid.compute_plane_wave_fit(covariance)
    if declared_fit.mean() < MIN_DIRECTIONAL_FIT:
        port_phasors = refine_port_phasors(
            port_phasors, covariance, grid, weights, max_iterations=8
        )
    corrected_fit = grid.compute_plane_wave_fit(correct_covariance(covariance, port_phasors))
    evidence = corrected_fit - declared_fit
    # For one geometry, phases can undo a wrong order too, but no better than the right order does.
    if geometry_finding and geometry_finding.evidence.mean() > evidence.mean() - _FIT_TOLERANCE:
        return geometry_finding
    # Free phases improve the fit of any few channels, but do not make it perfect.
    is_perfect = corrected_fit.mean() > _PERFECT_FIT
    overfitting = (
        _MIN_FIT_IMPROVEMENT if is_perfect else min(0.8 / distinct_count, _MAX_OVERFITTING)
    )
    is_improved = np.average(evidence, weights=weights) >= _FIT_TOLERANCE + overfitting
    if not is_improved or corrected_fit.mean() < _MIN_FIT_IMPROVEMENT:
        return geometry_finding and replace(geometry_finding, is_error=False)
    message = (
        "the array looks uncalibrated: each port has a phase offset, which lowers every codec's "
        "SGCS. Run csilink calibrate FILE --out cell.json, and then give --cell cell.json"
    )
    return Finding(message, is_error=False, evidence=evidence)


def _check_geometry(covariance: Complex, weights: Real, cell: Cell) -> Finding | None:
    """Check for another array or port order that removes a discontinuity and fits better."""
    declared_grid = get_grid(cell)
    declared_continuity = _compute_continuity(covariance, declared_grid)
    if declared_continuity > _CONTINUOUS:
        return None
    candidates = []
    for hypothesis in _list_hypotheses(cell):
        continuity = _compute_continuity(covariance, hypothesis.grid)
        increase = continuity - declared_continuity
        remaining_discontinuity = (1 - continuity) / (1 - declared_continuity)
        min_clear_increase = 0.15
        if hypothesis.cell != cell:
            # A ULA also fits any UPA that it can be cut into, and is slightly smoother as one.
            remaining_discontinuity *= 3
            min_clear_increase = 0.35
        if remaining_discontinuity < 0.5 or increase > max(0.5 * declared_continuity, 0.3):
            fit = hypothesis.grid.compute_plane_wave_fit(covariance)
            prior = _DECLARED_GEOMETRY_PRIOR if hypothesis.cell == cell else 0
            is_clear = remaining_discontinuity < 0.35 and increase > min_clear_increase
            candidates.append((fit.mean() + prior, hypothesis, fit, is_clear))
    if not candidates:
        return None
    _, best, fit, is_clear = max(candidates, key=lambda candidate: candidate[0])

    message = _describe_geometry_error(cell, best, covariance)
    declared_fit = declared_grid.compute_plane_wave_fit(covariance)
    finding = compare_fits(
        message,
        declared_fit,
        fit,
        weights=weights,
        channel_weights=weights,
        min_improvement=_MIN_FIT_IMPROVEMENT,
    )
    evidence = fit - declared_fit
    # In rich scattering the discontinuity shows far better than the fit, given 3 elements in line.
    if not finding and is_clear and max(cell.rows, cell.columns) > 2 and evidence.mean() > 0.015:
        return Finding(message, is_error=False, evidence=evidence)
    return finding


def _describe_geometry_error(cell: Cell, best: _Hypothesis, covariance: Complex) -> str:
    """Return the message for a downlink that fits `best` better than `cell`."""
    if best.cell == cell:
        cause = f"its ports look {describe_reordering(_rank_port_orders(covariance, best))}"
    elif cell.columns == cell.ports:
        cause = "it looks like a UPA declared as a ULA; give the UPA's cell"
    else:
        cause = "it looks like another UPA, or another port order"
    return (
        f"the downlink does not fit the array of the cell {cell}: {cause}. Antenna axes that were "
        "reshaped, and not transposed, look the same"
    )


def describe_reordering(port_orders: list[str]) -> str:
    """Name the port orders that may explain a link, given in descending likelihood."""
    names = ", or less likely ".join(f"the port order {order}" for order in port_orders)
    return f"reordered, as by {names}"


def _rank_port_orders(covariance: Complex, best: _Hypothesis) -> list[str]:
    """Return the port orders that fit about as well as `best`, the likeliest first.

    Correlated polarisations fit plane waves as well as two rows do, so the fit cannot tell those
    axes apart. True neighbours are usually the more correlated, and a tool's order is more common.
    """
    min_fit = best.grid.compute_plane_wave_fit(covariance).mean() - _PORT_ORDER_FIT_TOLERANCE
    scores = {}
    for hypothesis in _list_hypotheses(best.cell)[1:]:
        grid = hypothesis.grid
        if (
            hypothesis.cell == best.cell
            and grid.compute_plane_wave_fit(covariance).mean() > min_fit
        ):
            steps = grid.select_phase_steps(covariance)
            correlation = sum(np.abs(axis.sum(axis=(1, 2, 3))).mean() for axis in steps)
            prior = _TOOL_ORDER_PRIOR if hypothesis.port_order in _TOOL_ORDERS else 0
            scores[hypothesis.port_order] = correlation + prior
    return sorted(scores, key=lambda order: -scores[order])


def _compute_continuity(covariance: Complex, grid: ArrayGrid) -> float:
    """Return the lowest correlation, over samples, of consecutive phase steps along the long axis.

    It is near 1 on a true row of elements, and near 0 where an assumed row jumps to another one.
    A dead port does not lower it.
    """
    power = np.einsum("nii->i", covariance).real
    is_port_live = power > _DEAD_PORT_RELATIVE_POWER * np.median(power)
    ports = grid.ports if grid.ports.shape[1] >= grid.ports.shape[2] else grid.ports.swapaxes(1, 2)
    steps = covariance[:, ports[:, 1:], ports[:, :-1]]
    if ports.shape[1] > 2:
        steps = steps.sum(axis=(1, 3))
        is_position_live = is_port_live[ports].any(axis=(0, 2))
        is_usable = is_position_live[2:] & is_position_live[1:-1] & is_position_live[:-2]
    else:  # Rows of two have one step each, so compare the steps of different rows.
        steps = steps.reshape(len(steps), -1)
        is_usable = np.ones(max(steps.shape[1] - 1, 0), bool)
    norms = np.linalg.norm(steps, axis=0) + 1e-15
    correlation = np.vecdot(steps.T[1:], steps.T[:-1]).real / (norms[1:] * norms[:-1])
    return float(correlation[is_usable].min()) if is_usable.any() else 0.0


@lru_cache(16)
def _list_hypotheses(cell: Cell) -> list[_Hypothesis]:
    """Return the cell's array in each distinct order, then other arrays with as many ports."""
    options = [(cell, order) for order in PORT_ORDERS]
    for polarisations, rows in product((1, 2), range(1, 9)):
        columns, remainder = divmod(cell.ports, polarisations * rows)
        if not remainder and columns >= max(rows, 4):
            other = replace(cell, rows=rows, columns=columns, polarisations=polarisations)
            options += [(other, "3gpp"), (other, "quadriga")]
    distinct: dict[str, _Hypothesis] = {}
    for other, order in options:
        grid = get_grid(other, order)
        distinct.setdefault(str(grid.ports.tolist()), _Hypothesis(other, order, grid))
    return list(distinct.values())
