"""Checks that two links belong together, also where no specific error explains a poor match."""

from dataclasses import replace

import numpy as np

from csilink.arrays import Complex
from csilink.diagnosis.covariance import MIN_DIRECTIONAL_FIT
from csilink.diagnosis.frequency import compute_delay_mirroring
from csilink.diagnosis.link_correlation import LinkCorrelation
from csilink.diagnosis.link_mismatch import find_link_error
from csilink.diagnosis.phase_estimation import estimate_shared_ramp, match_without_ramp
from csilink.diagnosis.significance import (
    MIN_ERROR_SAMPLES,
    MIN_WARNING_SAMPLES,
    Finding,
    evaluate_evidence,
)
from csilink.diagnosis.spectra import build_inner_product, flatten_lags

_PERFECT_MATCH = 0.975
_GOOD_MATCH = 0.7
_POOR_MATCH = 0.5
_NO_MATCH = 0.35
_CHANCE_MARGIN = 0.1
_RAMP_MARGIN = 0.025
_CHANCE_RESIDUAL_GAIN = 0.6
_MIN_EVIDENCE_OF_FEW_GEOMETRIES = 0.45
_MAX_SPACING_WITHOUT_GRATING_LOBES = 0.55
_UNRELATED_CAUSES = (
    "the samples look out of step, or the uplink has another port order or its own port phases, "
    "or the links come from different random draws"
)


def check_reciprocity(
    links: LinkCorrelation, *, is_array_valid: bool, has_port_phases: bool
) -> Finding | None:
    """Check that the links share their directions and delays, but not their paths' phases.

    Args:
        is_array_valid: If False, the array explains a poor match, so only specific errors count.
        has_port_phases: Whether the cell is from a calibration, which may have left a phase ramp.
    """
    finding = None
    if links.mean_match < _PERFECT_MATCH:
        finding = find_link_error(links, is_array_valid=is_array_valid)
        if is_array_valid:
            finding = finding or _check_poor_match(links) or _check_column_spacing(links)
            if finding or has_port_phases:
                finding = _check_phase_ramp(links, finding, has_port_phases) or finding
    if finding:
        message = f"the links match poorly ({links.mean_match:.2f}): {finding.message}"
        finding = replace(finding, message=message)
    finding = finding or _check_reversed_band(links)
    if not finding:
        return _check_shared_path_phases(links) if is_array_valid else None
    # One moving user gives many samples, but all have the same shadowing.
    has_few_geometries = links.downlink.geometry_count < MIN_WARNING_SAMPLES
    if has_few_geometries and finding.evidence.mean() <= _MIN_EVIDENCE_OF_FEW_GEOMETRIES:
        return replace(finding, is_error=False)
    return finding


def _check_phase_ramp(
    links: LinkCorrelation, alternative: Finding | None, has_port_phases: bool
) -> Finding | None:
    """Check for a phase ramp on both links that explains the match better than `alternative`.

    For users in similar directions, a ramp and a wrong carrier ratio explain it equally well. The
    ramp is then named only for a calibrated cell.
    """
    lags = links.downlink.lags, links.uplink.lags
    ramp_cycles = estimate_shared_ramp(*lags, links.location_weights, links.cell)
    matches = match_without_ramp(*lags, ramp_cycles, links.cell)
    evidence = matches - links.matches
    if alternative:
        margin = -_RAMP_MARGIN if has_port_phases else _RAMP_MARGIN
        if evidence.mean() < alternative.evidence.mean() + margin:
            return None
    column_deg, row_deg = 360 * ramp_cycles
    message = (
        f"both links have a phase ramp of {column_deg:.0f}° per column and {row_deg:.0f}° per row, "
        "as calibration without the uplink leaves. Run csilink calibrate on a file with both links"
    )
    finding = evaluate_evidence(message, evidence, links.location_weights, _RAMP_MARGIN)
    return finding and replace(finding, is_error=False)


def _check_poor_match(links: LinkCorrelation) -> Finding | None:
    """Check for a match that is low, or no better than that with other users' uplinks."""
    match = links.mean_match
    chance_match = links.chance_match or 0
    is_at_chance = match < chance_match + _CHANCE_MARGIN
    # A few users may match poorly by chance, but then no other uplink matches them better.
    best_match = links.match_matrix.max(axis=1).mean()
    has_better_uplinks = is_at_chance and best_match > max(match + 0.3, _GOOD_MATCH)
    has_few_locations = links.location_weights.sum() < MIN_ERROR_SAMPLES
    if has_few_locations and not has_better_uplinks and match > _NO_MATCH:
        return None
    if not links.uplink_has_directions:
        has_weak_directions = links.uplink.spectrum_snr.mean() > 1.2
        if has_weak_directions and match < min(chance_match, 0.07) + 0.05:
            message = f"the uplink is mostly noise, or {_UNRELATED_CAUSES}"
            return Finding(message, is_error=False, evidence=_NO_MATCH - links.matches)
        return None
    if is_at_chance:
        return _check_unrelated_links(links)
    if match >= _POOR_MATCH:
        return None
    message = (
        "likely causes are a wrong column_spacing or row_spacing, wrong carriers, a noisy uplink, "
        "or RF chains that need csilink calibrate"
    )
    return Finding(message, is_error=False, evidence=_POOR_MATCH - links.matches)


def _check_unrelated_links(links: LinkCorrelation) -> Finding | None:
    """Check a match at chance level against a threshold that depends on the angular spread.

    In rich scattering a spectrum is mostly fading, so valid samples of one geometry also match no
    better than chance.
    """
    pair_counts = links.grid.pair_counts
    single_path_power = (np.sum(pair_counts**2) - pair_counts.max() ** 2) / links.cell.ports**2
    power = min(np.median(link.spectrum_power) for link in (links.downlink, links.uplink))
    fit = np.median(links.grid.compute_plane_wave_fit(links.downlink.covariance))
    if power > 0.75 * single_path_power:
        error_match = warning_match = _GOOD_MATCH
    elif fit > 0.7:
        error_match = _NO_MATCH
        warning_match = 0.55
    else:
        error_match = 0.1
        warning_match = 0.25
    evidence = error_match - links.matches
    finding = evaluate_evidence(_UNRELATED_CAUSES, evidence, links.location_weights, min_mean=0)
    if finding and finding.is_error and fit > MIN_DIRECTIONAL_FIT:
        return finding
    if links.mean_match >= warning_match:
        return None
    message = f"that is no better than chance. Perhaps {_UNRELATED_CAUSES}"
    return Finding(message, is_error=False, evidence=warning_match - links.matches)


def _check_column_spacing(links: LinkCorrelation) -> Finding | None:
    """Check for users who match only in a grating lobe, which a wider spacing would have."""
    cell = links.cell
    if cell.column_spacing > _MAX_SPACING_WITHOUT_GRATING_LOBES:
        return None
    if links.mean_match < (links.chance_match or 0) + 2 * _CHANCE_MARGIN:
        return None
    wide_cell = replace(cell, column_spacing=2 * cell.column_spacing)
    wide_product = build_inner_product(wide_cell, 1, cell.uplink_scale)
    lobe_matrix = 2 * wide_product.horizontal - links.matcher.cross_product.horizontal
    matcher = replace(links.matcher, cross_product=replace(wide_product, horizontal=lobe_matrix))
    lobe_matches = links.match_uplink(links.uplink.lags, matcher)
    is_in_lobe = (lobe_matches > _GOOD_MATCH) & (lobe_matches > links.matches + 0.4)
    message = f"the column_spacing may be larger than the cell's {cell.column_spacing:g}"
    evidence = is_in_lobe.astype(float)
    finding = evaluate_evidence(message, evidence, links.location_weights, min_mean=0.12)
    return finding and replace(finding, is_error=False)


def _check_reversed_band(links: LinkCorrelation) -> Finding | None:
    message = (
        "one link's frequency axis looks reversed: the links' delays mirror each other. The "
        "frequencies of both must be ascending"
    )
    evidence = compute_delay_mirroring(links.downlink.h, links.uplink.h)
    return evaluate_evidence(message, evidence, links.location_weights, min_mean=0.05)


def _check_shared_path_phases(links: LinkCorrelation) -> Finding | None:
    """Check for a TDD copy that is too flat in frequency or too noisy for the TDD label.

    The part of a covariance that the lags do not explain holds the phases between paths, which are
    independent between FDD links. A hardware fault on both links looks alike, so this only warns.
    """
    grid = links.grid
    covariances = [_equalise_ports(link.covariance) for link in (links.downlink, links.uplink)]
    dl_pairs, ul_pairs = (
        grid.select_pairs(covariance)[:, grid.is_off_diagonal] for covariance in covariances
    )
    dl_waves, ul_waves = (
        flatten_lags(grid.sum_lags(covariance) / np.sqrt(grid.pair_counts))
        for covariance in covariances
    )
    wave_power = np.vecdot(dl_waves, dl_waves)
    wave_cross = np.vecdot(dl_waves, ul_waves)
    residual_power = np.vecdot(dl_pairs, dl_pairs).real - wave_power
    if residual_power.sum() < 0.05 * wave_power.sum() or wave_cross.sum() <= 0:
        return None
    residual_cross = np.vecdot(dl_pairs, ul_pairs).real - wave_cross
    wave_gain = wave_cross.mean() / wave_power.mean()
    evidence = residual_cross / residual_power.mean() / wave_gain
    message = (
        "the uplink keeps the phases between the downlink's paths; it may be a copy, as in TDD"
    )
    finding = evaluate_evidence(message, evidence, links.channel_weights, _CHANCE_RESIDUAL_GAIN)
    return finding and Finding(message, is_error=False, evidence=evidence - _CHANCE_RESIDUAL_GAIN)


def _equalise_ports(covariance: Complex) -> Complex:
    """Give all ports of `[sample, port, port]` one mean power, as both links share their gains."""
    power = np.einsum("nii->i", covariance).real
    gain = np.sqrt(power.mean() / (power + 1e-15))
    equalised: Complex = covariance * np.outer(gain, gain)
    return equalised
