"""Checks for specific input errors between the downlink and the uplink.

Each check undoes one error, and tests whether that improves `LinkCorrelation.matches`: the
similarity of the two links' directions in each sample.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from csilink.arrays import Real
from csilink.diagnosis.array import PORT_ORDERS, describe_reordering
from csilink.diagnosis.covariance import compute_covariances, get_grid
from csilink.diagnosis.frequency import compute_delay_mirroring
from csilink.diagnosis.link_correlation import LinkCorrelation
from csilink.diagnosis.significance import Finding, compare_fits, evaluate_evidence
from csilink.diagnosis.spectra import get_matcher

_MIN_IMPROVEMENT = 0.2
_MIN_COMMON_RATIO_IMPROVEMENT = 0.025
_MIN_SCANNED_RATIO_IMPROVEMENT = 0.06
_LARGE_IMPROVEMENT = 0.4
_MIN_MATCH_ABOVE_CHANCE = 0.15
_GOOD_MATCH = 0.85
_MATCH_TOLERANCE = 0.03
_SAMPLE_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
_SCANNED_RATIOS = np.geomspace(2 / 3, 3 / 2, 41).round(3).tolist()
_RATIO_TOLERANCE = 0.015
_MIN_CONJUGATE_MIRRORING = -0.03
"""Above this `compute_delay_mirroring`, a conjugate is more likely than a reversed array."""


def find_link_error(links: LinkCorrelation, *, is_array_valid: bool) -> Finding | None:
    """Return the finding that improves the match the most; an error before a warning.

    Args:
        is_array_valid: If False, the carrier ratio is not checked. Port phases would favour 1.
    """
    findings = [_check_sample_alignment(links)]
    if is_array_valid:
        findings.append(_check_carrier_ratio(links))
    for description, matches in _iterate_uplink_corrections(links):
        message = f"{description}; undoing that gives {min(matches.mean(), 1):.2f}"
        findings.append(_compare_matches(links, message, matches, _MIN_IMPROVEMENT))
    return max(
        filter(None, findings),
        key=lambda finding: (finding.is_error, finding.evidence.mean()),
        default=None,
    )


def _compare_matches(
    links: LinkCorrelation, message: str, corrected_matches: Real, min_improvement: float
) -> Finding | None:
    """Return a finding if `corrected_matches` are significantly better than the declared ones."""
    return compare_fits(
        message,
        links.matches,
        corrected_matches,
        weights=links.location_weights,
        channel_weights=links.channel_weights,
        min_improvement=min_improvement,
    )


def _iterate_uplink_corrections(links: LinkCorrelation) -> Iterator[tuple[str, Real]]:
    """Yield each error in the uplink's antenna axes, with the matches after undoing it."""
    cell = links.cell
    uplink = links.uplink
    mirrored_matches = links.match_uplink(uplink.lags.conj())
    if mirrored_matches.mean() > links.mean_match:
        yield _describe_mirroring(links), mirrored_matches
    if cell.rows > 1 and cell.columns > 1:
        yield "one link's columns look reversed", links.match_uplink(uplink.lags[:, ::-1])
        yield "one link's rows look reversed", links.match_uplink(uplink.lags[:, :, ::-1])
    tested_ports = [links.grid.ports.tolist()]
    matches = {}
    for order in PORT_ORDERS:
        grid = get_grid(cell, order)
        if grid.ports.tolist() not in tested_ports:
            tested_ports.append(grid.ports.tolist())
            matches[order] = links.match_uplink(grid.sum_lags(uplink.covariance))
    if matches:
        orders = sorted(matches, key=lambda order: -matches[order].mean())
        min_match = matches[orders[0]].mean() - _MATCH_TOLERANCE
        orders = [order for order in orders if matches[order].mean() > min_match]
        yield f"the uplink's ports look {describe_reordering(orders)}", matches[orders[0]]
    if uplink.h.shape[2] == uplink.h.shape[3]:
        swapped_lags = links.grid.sum_lags(compute_covariances(uplink.h.swapaxes(2, 3)))
        yield "the uplink's two antenna axes look swapped", links.match_uplink(swapped_lags)


def _describe_mirroring(links: LinkCorrelation) -> str:
    """Name both causes of mirrored directions. Only a conjugate also mirrors the delays."""
    conjugation = "the uplink looks conjugated (it is a plain transpose, never a Hermitian one)"
    reversal = "one link's array looks reversed"
    if compute_delay_mirroring(links.downlink.h, links.uplink.h).mean() > _MIN_CONJUGATE_MIRRORING:
        return f"{conjugation}, or less likely {reversal}"
    return f"{reversal}, or less likely {conjugation}"


def _check_sample_alignment(links: LinkCorrelation) -> Finding | None:
    """Check whether each downlink matches the uplink of a nearby sample better than its own."""
    sample_count = len(links.matches)
    indices = np.arange(sample_count)
    shifted = {
        shift: links.match_matrix[indices, (indices + shift) % sample_count]
        for shift in _SAMPLE_SHIFTS
    }
    shift = max(shifted, key=lambda shift: shifted[shift].mean())
    if shifted[shift].mean() < links.match_matrix.mean() + _MIN_MATCH_ABOVE_CHANCE:
        return None
    message = f"the samples look out of step: h_dl[i] matches h_ul[i{shift:+}]"
    if finding := _compare_matches(links, message, shifted[shift], _MIN_IMPROVEMENT):
        return finding
    # Where each user has many consecutive samples, only those at the boundaries are wrong.
    evidence = shifted[shift] - links.matches
    improved_count = np.count_nonzero(evidence > _LARGE_IMPROVEMENT)
    degraded_count = np.count_nonzero(evidence < -_LARGE_IMPROVEMENT)
    if 3 + 4 * degraded_count < improved_count < sample_count / 3:
        return Finding(message, is_error=False, evidence=evidence)
    return None


def _check_carrier_ratio(links: LinkCorrelation) -> Finding | None:
    """Check a ratio of 1 and the inverse ratio; if the match is poor, scan other ratios too."""
    cell = links.cell
    declared_ratio = cell.uplink_scale
    common_ratios = [1.0, 1 / declared_ratio]
    ratios = list(common_ratios)
    if links.mean_match < _GOOD_MATCH:
        # The match falls within a beamwidth, so a smaller array needs fewer steps.
        ratios += _SCANNED_RATIOS[:: max(1, 32 // max(cell.columns, cell.rows))]

    def compute_matches(ratio: float) -> Real:
        """Match at `ratio`, with no gain from its grating lobes or from a common shift."""
        matcher = get_matcher(cell, ratio)
        single_path_match = max(matcher.single_path_match, links.matcher.single_path_match)
        matcher = replace(matcher, single_path_match=single_path_match)
        ul_features = matcher.compute_uplink_features(links.uplink.lags)
        matches: Real = np.vecdot(links.dl_features, ul_features)
        if ratio not in common_ratios:
            chance_match = links.dl_features.mean(axis=0) @ ul_features.mean(axis=0)
            matches -= max(float(chance_match - links.match_matrix.mean()), 0.0)
        return matches

    matches = {ratio: compute_matches(ratio) for ratio in ratios}
    best = max(matches, key=lambda ratio: float(matches[ratio] @ links.location_weights))
    if abs(best * declared_ratio - 1) < _RATIO_TOLERANCE < abs(best - 1):
        advice = "The downlink and the uplink look swapped"
    else:
        advice = (
            'Give downlink_hz and uplink_hz in the cell, or "carrier_ratio": 1 if your simulator '
            "scales the antenna spacing with each carrier"
        )
    message = f"the carrier ratio looks like {best:.2f}, not {declared_ratio:.3f}. {advice}"
    if best in common_ratios:
        return _compare_matches(links, message, matches[best], _MIN_COMMON_RATIO_IMPROVEMENT)
    evidence = matches[best] - links.matches
    return evaluate_evidence(
        message, evidence, links.location_weights, _MIN_SCANNED_RATIO_IMPROVEMENT
    )
