"""Checks that a link's subbands are ascending frequencies."""

from dataclasses import replace

import numpy as np

from csilink.arrays import Complex, Real
from csilink.channel.cell import Cell
from csilink.diagnosis.significance import Finding, evaluate_evidence

_DISTANCE_FLOOR = 1e-3
"""Added to distances, so that the ratio of two is never one of rounding errors."""
_MIN_SUBBANDS = 4
_MIN_SOUNDED_FRACTION = 0.9
_MIN_DISTANCE_CONTRAST = 0.03
_MAX_FADING_PEAK_TO_MEAN = 3.2
"""Two paths give one subband at most about three times the mean power."""
_CERTAIN_TAP_PEAK_TO_MEAN = 7
_DELAY_OVERSAMPLING = 16


def check_frequency_axis(h: Complex, link_name: str, weights: Real, cell: Cell) -> Finding | None:
    """Check `h`, at unit gain, for delay taps and for subbands out of order.

    Only the subbands that nearly all samples sound are used, and the samples that sound them all.
    """
    gram = _compute_subband_gram(h)
    power = np.einsum("nii->ni", gram).real
    is_sounded = (power > 0).mean(axis=0) > _MIN_SOUNDED_FRACTION
    is_complete = (power[:, is_sounded] > 0).all(axis=1)
    if is_sounded.sum() < _MIN_SUBBANDS or not is_complete.any():
        return None
    gram = gram[np.ix_(is_complete, is_sounded, is_sounded)]
    power = power[np.ix_(is_complete, is_sounded)]
    weights = weights[is_complete]
    distance = 1 - np.abs(gram) / np.sqrt(power[:, None] * power[:, :, None]) + _DISTANCE_FLOOR
    subband_hz = np.array(cell.subband_hz)[is_sounded]
    finding = _check_delay_taps(power, link_name, weights)
    finding = finding or _check_subband_order(distance, subband_hz, link_name, weights)
    if finding is None:
        return None
    evidence = np.zeros(len(h))
    evidence[is_complete] = finding.evidence
    return replace(finding, evidence=evidence)


def _check_delay_taps(power: Real, link_name: str, weights: Real) -> Finding | None:
    """Check `power`, `[sample, subband]`, for a peak that all users share, as delay taps have."""
    message = (
        f"the {link_name}'s frequency axis looks like delay taps: a few indices hold most of the "
        "power. Give the frequency response, which is the FFT of the taps"
    )
    peak_to_mean = power.max(axis=1) / power.mean(axis=1)
    if peak_to_mean.mean() > _CERTAIN_TAP_PEAK_TO_MEAN:
        return Finding(message, is_error=True, evidence=peak_to_mean - 4)
    if peak_to_mean.mean() <= _MAX_FADING_PEAK_TO_MEAN:
        return None
    order = np.argsort(weights @ power)
    evidence = _compute_contrast(power[:, order[-1]], power[:, order[len(order) // 3]])
    min_contrast = 0.5 + 0.5 / float(weights.sum())
    return evaluate_evidence(message, evidence, weights, min_contrast)


def _check_subband_order(
    distance: Real, subband_hz: Real, link_name: str, weights: Real
) -> Finding | None:
    """Check for two adjacent subbands that differ more than other pairs, adjacent or not.

    Args:
        distance: `[sample, subband, subband]`, 1 − the correlation of two subbands.
    """
    mean_distance = np.tensordot(weights, distance / distance.mean(axis=(1, 2), keepdims=True), 1)
    spacing_hz = np.diff(subband_hz)
    # An adjacent pair is named by its lower subband. Pairs across a gap in the band do not count.
    adjacent = np.flatnonzero(spacing_hz < 1.1 * np.median(spacing_hz))
    adjacent = adjacent[np.argsort(mean_distance[adjacent, adjacent + 1])]
    typical = adjacent[len(adjacent) // 4]
    worst = adjacent[-1]
    lower, upper = np.triu_indices(len(subband_hz), 2)
    closest = np.argmin(mean_distance[lower, upper])

    is_central = abs(2 * worst + 2 - len(subband_hz)) <= 3
    if is_central and mean_distance[0, -1] < mean_distance[worst, worst + 1]:
        description = "in FFT order, with DC first; undo that with fftshift"
    else:
        description = "out of order"
    message = f"the {link_name}'s frequencies must be ascending, but look {description}"

    def compare_with(reference: Real) -> Finding | None:
        evidence = _compute_contrast(distance[:, worst, worst + 1], reference)
        return evaluate_evidence(message, evidence, weights, _MIN_DISTANCE_CONTRAST)

    if not compare_with(distance[:, lower[closest], upper[closest]]):
        return None
    return compare_with(distance[:, typical, typical + 1])


def compute_delay_mirroring(h_dl: Complex, h_ul: Complex) -> Real:
    """Return up to 1 where the links' delay profiles are mirror images, and down to −1 where equal.

    Each link may have its own timing. Subbands with independent phases give about 0.
    """
    sample_count, subband_count = h_dl.shape[:2]
    is_sounded = np.asarray(h_ul.any(axis=(2, 3)))
    is_pair_sounded = is_sounded[:, None] & is_sounded[:, :, None]
    pair_lags = np.subtract.outer(np.arange(subband_count), np.arange(subband_count))
    lag_selector = (pair_lags.reshape(-1, 1) == np.arange(1, subband_count)).astype(np.complex64)

    def compute_autocorrelation(h: Complex) -> Complex:
        gram = _compute_subband_gram(h) * is_pair_sounded
        sums = gram.reshape(sample_count, -1) @ lag_selector
        normalised: Complex = sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30)
        return normalised

    def compute_distance(cross: Complex) -> Real:
        """Return 1 − the profiles' correlation at the best timing offset."""
        spectrum = np.fft.fft(np.pad(cross, ((0, 0), (1, 0))), _DELAY_OVERSAMPLING * subband_count)
        distance: Real = 1 - spectrum.real.max(axis=1) + 10 * _DISTANCE_FLOOR
        return distance

    downlink = compute_autocorrelation(h_dl)
    uplink = compute_autocorrelation(h_ul)
    declared_distance = compute_distance(downlink * uplink.conj())
    return _compute_contrast(declared_distance, compute_distance(downlink * uplink))


def _compute_subband_gram(h: Complex) -> Complex:
    rows = h.reshape(*h.shape[:2], -1)
    return rows @ rows.conj().swapaxes(1, 2)


def _compute_contrast(first: Real, second: Real) -> Real:
    return (first - second) / (first + second)
