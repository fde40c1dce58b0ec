"""The statistics that the checks of input validation share.

A check undoes one suspected input error, and measures how much each sample's fit improves. That
improvement is the sample's evidence. Its significance is the z-score of its weighted mean.

The repeats of one channel, as from a stationary user, are not independent evidence. So a sample's
weight is 1 over its number of repeats, and the weights sum to the number of distinct samples.
"""

from dataclasses import dataclass, field

import numpy as np

from csilink.arrays import Complex, Mask, Real, normalise_gain

MIN_ERROR_SAMPLES = 8
"""The distinct samples that an error or a conclusive result needs."""
MIN_WARNING_SAMPLES = 4
_ERROR_Z_SCORE = 4.5
_WARNING_Z_SCORE = 3.5
_PRIOR_STANDARD_DEVIATION = 0.15
"""The prior spread of the evidence. It keeps the z-score low if a few samples happen to agree."""
_PERFECT_RESIDUAL = 0.04
_COMPARED_ENTRIES = 400
_REPEAT_RELATIVE_CORRELATION = 0.7
_MIN_REFERENCE_CORRELATION = 0.15


@dataclass(frozen=True)
class Finding:
    """One suspected input error.

    Attributes:
        is_error: Whether the input is rejected. Otherwise the finding is a warning.
        evidence: `[sample]`, positive where a sample supports the finding.
    """

    message: str
    is_error: bool
    evidence: Real = field(repr=False)


def compute_significance(evidence: Real, weights: Real) -> float:
    """Return the weighted mean of `evidence`, `[sample]`, in standard errors."""
    mean = np.average(evidence, weights=weights)
    sum_of_squares = weights @ (evidence - mean) ** 2 + _PRIOR_STANDARD_DEVIATION**2
    return float(mean * weights.sum() / np.sqrt(sum_of_squares))


def evaluate_evidence(
    message: str, evidence: Real, weights: Real, min_mean: float
) -> Finding | None:
    """Return a finding if the mean of `evidence` is at least `min_mean` and is significant."""
    if np.average(evidence, weights=weights) < min_mean or weights.sum() < MIN_WARNING_SAMPLES:
        return None
    z_score = compute_significance(evidence, weights)
    if z_score < _WARNING_Z_SCORE:
        return None
    is_error = bool(z_score > _ERROR_Z_SCORE and weights.sum() >= MIN_ERROR_SAMPLES)
    return Finding(message, is_error=is_error, evidence=evidence)


def compare_fits(
    message: str,
    declared_fit: Real,
    corrected_fit: Real,
    *,
    weights: Real,
    channel_weights: Real,
    min_improvement: float,
) -> Finding | None:
    """Return a finding if undoing an input error improves a fit, `[sample]`, which is 1 at best.

    Samples of one geometry, as in a CDL model, count as few under `weights`. The size of the
    improvement then decides: one channel may improve by chance, but hardly to a perfect fit.

    Args:
        channel_weights: Weights under which the channels of one geometry are distinct.
    """
    evidence = corrected_fit - declared_fit
    channel_count = channel_weights.sum()
    declared_residual = 1 - float(declared_fit.mean())
    corrected_residual = max(1 - float(corrected_fit.mean()), 0.0)
    is_perfect = corrected_residual < _PERFECT_RESIDUAL
    poor_residual = 0.5 if channel_count >= MIN_WARNING_SAMPLES else 0.75
    if is_perfect and declared_residual > poor_residual:
        return Finding(message, is_error=True, evidence=evidence)
    if finding := evaluate_evidence(message, evidence, weights, min_improvement):
        return finding

    becomes_perfect = is_perfect and declared_residual > 3 * corrected_residual + 0.03
    is_consistent = (
        np.mean(evidence > 0) > 0.8 and corrected_residual + 0.015 < 0.7 * declared_residual
    )
    is_supported = channel_count >= MIN_ERROR_SAMPLES or (
        channel_count > 1.5 and evidence.mean() > 0.15
    )
    if (
        becomes_perfect
        or (is_consistent and is_supported)
        or evaluate_evidence(message, evidence, channel_weights, min_improvement)
    ):
        return Finding(message, is_error=False, evidence=evidence)
    return None


def compute_sample_weights(is_repeat: Mask) -> Real:
    """Return 1 over each sample's number of repeats, from a mask `[sample, sample]`."""
    weights: Real = 1 / np.maximum(is_repeat.sum(axis=1), 1)
    return weights


def find_repeats(h: Complex) -> Mask:
    """Return which samples are one channel, up to timing, phase and noise: `[sample, sample]`.

    Noise lowers the correlation of repeats, but not below that of adjacent subbands or of the
    nearest other sample. So the threshold is relative to the larger of those two.
    """
    sample_count, subband_count = h.shape[:2]
    subband_size = h[0, 0].size
    stride = max(1, min(h[0].size // _COMPARED_ENTRIES, subband_count // 3))

    def normalise_subbands(selection: slice) -> Complex:
        vectors = normalise_gain(h[:, selection].reshape(-1, subband_size))
        return vectors.reshape(sample_count, -1, subband_size)

    vectors = normalise_subbands(np.s_[::stride]).swapaxes(0, 1)
    gram = vectors @ vectors.conj().swapaxes(1, 2) / subband_size
    correlation = np.mean(np.abs(gram) ** 2, axis=0)
    nearest_sample = np.where(np.eye(sample_count, dtype=bool), 0, correlation).max(axis=1)
    first_subbands = normalise_subbands(np.s_[:4])
    adjacent_cross = np.vecdot(first_subbands[:, 1:], first_subbands[:, :-1]) / subband_size
    adjacent_subband = np.sum(np.abs(adjacent_cross) ** 2, axis=1) / 3
    reference = np.maximum(nearest_sample, adjacent_subband).clip(_MIN_REFERENCE_CORRELATION)
    is_repeat: Mask = correlation > _REPEAT_RELATIVE_CORRELATION * reference[:, None]
    return is_repeat
