"""Checks for values that were preprocessed for a neural network, and are no longer a channel."""

import numpy as np

from csilink.arrays import Complex, Real, normalise_gain
from csilink.diagnosis.significance import Finding, compute_sample_weights, find_repeats

_MIN_SAMPLES = 6
_MIN_ENTRIES = 9
_MIN_PHASE_COUNT = 256
_MIN_OFFSET_POWER_FRACTION = 0.1
_UNIT_SQUARE_CENTRE = 0.5 + 0.5j
_UINT8_MID_SCALE = 128
_RELATIVE_TOLERANCE = 0.04
_MIN_ADJACENT_PORT_CORRELATION = 0.3


def check_values(h: Complex, link_name: str, weights: Real) -> Finding | None:
    """Check for a missing imaginary part or a constant offset in `h`, at its original scale."""
    if not h.imag.any() and h[0].size >= _MIN_ENTRIES and weights.sum() >= _MIN_SAMPLES:
        message = f"the {link_name} has no imaginary part: it was dropped, or these are magnitudes"
        return Finding(message, is_error=False, evidence=np.ones(len(h)))
    return _check_offset(h, link_name)


def check_polar_form(h: Complex, link_name: str) -> Finding | None:
    """Check for a magnitude and a phase in place of the real and the imaginary part of `h`."""
    if h.real.min() < 0 or h.size < _MIN_PHASE_COUNT:
        return None
    phase_span = float(np.ptp(h.imag))
    full_turns = (2 * np.pi, 360)
    if all(abs(phase_span / turn - 1) > _RELATIVE_TOLERANCE for turn in full_turns):
        return None
    message = (
        f"the {link_name} looks like magnitudes and phases, not real and imaginary parts. Give "
        "magnitude * exp(1j * phase), with the phase in radians"
    )
    return Finding(message, is_error=False, evidence=np.ones(len(h)))


def _check_offset(h: Complex, link_name: str) -> Finding | None:
    """Check for one constant in every entry of every sample.

    A direct path at broadside with a fixed phase is such a constant too. So only the constants that
    storage formats add are errors: equal in both parts, or 0.5. Another real one is a warning.
    """
    entries = h.reshape(len(h), -1).astype(np.complex128)
    sounded_counts = np.count_nonzero(entries, axis=1)
    means = entries.sum(axis=1) / sounded_counts
    relative_means = means / np.sqrt(np.vecdot(entries, entries).real / sounded_counts)
    relative_offset = relative_means.mean()
    if abs(relative_offset) ** 2 < _MIN_OFFSET_POWER_FRACTION or len(h) < _MIN_SAMPLES:
        return None
    offset = np.median(means.real) + 1j * np.median(means.imag)
    is_in_unit_square = np.mean(abs(entries.view(np.float64) - 0.5) <= 0.5) > 0.999
    if is_in_unit_square and abs(offset - _UNIT_SQUARE_CENTRE) < 0.25:
        offset = _UNIT_SQUARE_CENTRE
    elif not _is_offset_binary(entries, offset) and not _has_distinct_channels(h, offset):
        return None

    tolerance = _RELATIVE_TOLERANCE * abs(offset)
    is_one_half = min(abs(offset - 0.5), abs(offset - 0.5j)) < 0.02
    is_error = bool(abs(offset.real - offset.imag) < tolerance or is_one_half)
    if not is_error and abs(offset.imag) > tolerance:
        return None
    message = f"the {link_name}'s values must lie around 0, got {offset:.2g}. Subtract that offset"
    if not is_error:
        message += ", unless it is a direct path that every sample shares"
    evidence = (relative_means / relative_offset).real - 0.5
    return Finding(message, is_error=is_error, evidence=evidence)


def _is_offset_binary(entries: Complex, offset: complex) -> bool:
    """Return whether `entries` are unsigned integers, and `offset` is a format's mid-scale."""
    mid_scale = 2.0 ** round(np.log2(abs(offset) / np.sqrt(2) + 1e-30))
    if mid_scale < _UINT8_MID_SCALE or abs(offset / mid_scale - (1 + 1j)) > 0.1:
        return False
    parts = entries.view(np.float64)
    return bool(np.all((parts >= 0) & (parts % 1 == 0)))


def _has_distinct_channels(h: Complex, offset: complex) -> bool:
    """Return whether `h - offset` holds many channels, not one channel's other paths or noise."""
    residual = np.where(h, h - offset, 0)
    if np.mean(np.abs(residual.mean(axis=0)) ** 2) > 0.25 * abs(offset) ** 2:
        return False
    entries = normalise_gain(residual).reshape(len(residual), -1)
    correlation = np.abs(np.vecdot(entries[:, 1:], entries[:, :-1])).mean() / entries.shape[1]
    if correlation <= _MIN_ADJACENT_PORT_CORRELATION:
        return False
    return bool(compute_sample_weights(find_repeats(residual)).sum() >= 2 * _MIN_SAMPLES)
