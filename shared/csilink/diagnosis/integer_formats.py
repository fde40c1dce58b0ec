"""Checks for integer IQ samples that were misread, or that exceeded their format's range.

A channel matrix has a low rank, and these errors raise it. `parts` are the real and imaginary parts
of a link, `[sample, subband × ue_antenna, 2 × bs_antenna]`.
"""

from collections.abc import Iterator

import numpy as np

from csilink.arrays import Complex, Real, normalise_gain
from csilink.diagnosis.significance import Finding, evaluate_evidence

_RANGE_TOLERANCE = 0.03
"""The relative difference within which an extreme value counts as full scale."""
_MIN_CONCENTRATION_CONTRAST = 0.03
_INT8_LIMIT = 2**7
_INT16_LIMIT = 2**15
_INT32_LIMIT = 2**31
_NEAR_FULL_SCALE = 0.85
_MID_SCALE = (0.4, 0.7)
_MIN_OVERFLOW_COUNT = 10
_MIN_EXCESS_FLIP_RATE = 0.1
_MIN_UNIFORM_FRACTION = 0.1
_MAX_BASELINE_RATE = 0.1
_MIN_CLIPPED_FRACTION = 0.01


def check_integer_format(h: Complex, link_name: str) -> Finding | None:
    """Check `h`, at its original scale, for a wrong signedness or byte order, and for overflow."""
    if not h.imag.any():
        return None
    parts = np.ascontiguousarray(h, np.complex64).view(np.float32)
    parts = parts.reshape(len(h), -1, parts.shape[-1])
    for description, corrected in _iterate_reinterpretations(parts):
        before = _compute_concentration(parts)
        after = _compute_concentration(corrected)
        # A misreading also shows in the repeats of one channel, so they count fully.
        finding = evaluate_evidence(
            f"the {link_name} looks like {description}",
            evidence=(after - before) / (after + before),
            weights=np.ones(len(h)),
            min_mean=_MIN_CONCENTRATION_CONTRAST,
        )
        if finding:
            return finding
    if not _has_symmetric_range(parts):
        return None
    return _check_clipping(parts, link_name) or _check_wraparound(parts, link_name)


def _iterate_reinterpretations(parts: Real) -> Iterator[tuple[str, Real]]:
    """Yield each misreading that the range of `parts` allows, with the values after undoing it."""
    limit = _find_binary_limit(parts)
    if limit is None:
        return
    if parts.min() >= 0:
        description = "signed integers that were read as unsigned; read them as two's complement"
        yield description, np.where(parts >= limit / 2, parts - limit, parts)
        return
    magnitude = np.abs(parts[parts != 0]) / limit
    if 10 * np.mean(magnitude < 0.1) < np.mean(magnitude > 0.9):
        description = "unsigned integers that were read as signed; read them as offset binary"
        yield description, parts - np.sign(parts) * limit
    if limit == _INT16_LIMIT:
        codes = parts.clip(max=limit - 1).astype(np.int16)
        description = "int16 values in the wrong byte order; swap their bytes"
        yield description, codes.byteswap().astype(np.float32)


def _find_binary_limit(parts: Real) -> float | None:
    """Return the power of two that the largest magnitude just reaches, if there is one."""
    peak = float(np.abs(parts).max())
    limit = float(2 ** np.ceil(np.log2(peak)))
    return limit if peak > (1 - _RANGE_TOLERANCE) * limit else None


def _has_symmetric_range(parts: Real) -> bool:
    """Return whether the minimum is about minus the maximum, as when both are at full scale."""
    return bool(abs(float(parts.max()) + float(parts.min())) < _RANGE_TOLERANCE * parts.max())


def _to_matrices(parts: Real) -> Complex:
    return normalise_gain(parts.astype(np.float32).view(np.complex64))


def _compute_concentration(parts: Real) -> Real:
    """Return each centred sample's sum of singular values to the fourth: highest at rank 1."""
    matrices = _to_matrices(parts - parts.mean(axis=(1, 2), keepdims=True, dtype=np.float64))
    gram = matrices.conj().swapaxes(1, 2) @ matrices
    concentration: Real = np.sum(np.abs(gram) ** 2, axis=(1, 2)) + 1e-30
    return concentration


def _check_clipping(parts: Real, link_name: str) -> Finding | None:
    """Check for more values at the two extremes than in the range just inside them."""
    is_at_minimum = parts == parts.min()
    is_at_maximum = parts == parts.max()
    clipped_counts = np.count_nonzero(is_at_minimum | is_at_maximum, axis=(1, 2))
    clipped_fraction = clipped_counts.sum() / parts.size
    near_fraction = np.mean(np.abs(parts) > _NEAR_FULL_SCALE * parts.max()) - clipped_fraction
    # Normalising each sample to its peak puts one value of each at an extreme.
    min_count = max(len(parts), _MIN_OVERFLOW_COUNT)
    if min(is_at_minimum.sum(), is_at_maximum.sum()) <= min_count:
        return None
    if not near_fraction or clipped_fraction < max(near_fraction, _MIN_CLIPPED_FRACTION):
        return None
    message = (
        f"the {link_name} looks clipped: {clipped_fraction:.0%} of its values are saturated at "
        f"{_describe_full_scale(parts)}. Record it at a lower gain"
    )
    return Finding(message, is_error=False, evidence=clipped_counts / clipped_counts.mean())


def _check_wraparound(parts: Real, link_name: str) -> Finding | None:
    """Check for values near full scale whose sign contradicts the rest of their sample.

    Each entry is predicted from the other rows and ports. Without overflow, a larger value has a
    wrong predicted sign more rarely. With it, that rate rises again towards full scale.
    Severe overflow leaves uniform noise over the format's range, and no low rate to compare with.
    """
    matrices = _to_matrices(parts)
    gram = matrices @ matrices.conj().swapaxes(1, 2)
    gram *= ~np.eye(gram.shape[1], dtype=bool)
    power = np.abs(matrices) ** 2
    self_term = matrices * (power.sum(axis=1, keepdims=True) - power)
    is_flipped = (gram @ matrices - self_term).view(np.float32) * np.sign(parts) < 0
    magnitude = np.abs(parts) / parts.max()
    is_near_full_scale = magnitude > _NEAR_FULL_SCALE
    is_mid_scale = (magnitude > _MID_SCALE[0]) & (magnitude < _MID_SCALE[1])
    flip_counts = np.count_nonzero(is_flipped & is_near_full_scale, axis=(1, 2))
    baseline_rate = float(is_flipped[is_mid_scale].mean()) if is_mid_scale.any() else 0.0
    if _find_integer_format(parts) and is_near_full_scale.mean() > _MIN_UNIFORM_FRACTION:
        baseline_rate = min(baseline_rate, _MAX_BASELINE_RATE)
    max_count = (baseline_rate + _MIN_EXCESS_FLIP_RATE) * is_near_full_scale.sum()
    if flip_counts.sum() < max_count + _MIN_OVERFLOW_COUNT:
        return None
    message = (
        f"the {link_name} looks like integers that overflowed: values wrap around at "
        f"{_describe_full_scale(parts)}. Record it at a lower gain, or in a wider integer format"
    )
    return Finding(message, is_error=False, evidence=flip_counts / flip_counts.mean())


def _find_integer_format(parts: Real) -> str | None:
    """Return the name of the signed integer format whose whole range `parts` span, if any."""
    limit = _find_binary_limit(parts)
    if limit is None or not _INT8_LIMIT <= limit <= _INT32_LIMIT:
        return None
    return f"int{round(np.log2(limit)) + 1}"


def _describe_full_scale(parts: Real) -> str:
    if format_name := _find_integer_format(parts):
        return f"the limits of {format_name}"
    return f"±{parts.max():.3g}"
