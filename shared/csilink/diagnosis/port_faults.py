"""Checks for BS ports whose RF chain or capture is faulty in all samples."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from csilink.arrays import Complex, Ints, Mask, Real
from csilink.channel.cell import Cell
from csilink.diagnosis.significance import MIN_ERROR_SAMPLES, Finding

_MAX_POWER_DEVIATION_DB = 15
_COPY_COHERENCE = 1 - 1e-5
_MIN_REFERENCE_COHERENCE = 0.3
_NOISE_RELATIVE_COHERENCE = 0.2
_REFERENCE_QUANTILE = 0.75
"""Ports are compared with this quantile of all, which stays valid if half of them are faulty."""


def check_ports(
    h: Complex, covariance: Complex, link_name: str, weights: Real, cell: Cell
) -> Finding | None:
    """Check for ports that are dead, stuck, copies of others, only noise, or far too strong.

    Args:
        h: `[sample, subband, ue_antenna, bs_antenna]`, at its original scale.
        covariance: `[sample, port, port]`.
    """
    is_named = np.zeros(cell.ports, bool)
    descriptions = []
    for description, is_faulty in _iterate_faults(h, covariance, weights, cell):
        ports = np.flatnonzero(is_faulty & ~is_named)
        if len(ports):
            verb = "is" if len(ports) == 1 else "are"
            descriptions.append(f"{_format_ports(ports)} {verb} {description}")
            is_named |= is_faulty
    if not descriptions:
        return None
    message = (
        f"the {link_name} has faulty ports (counted from 0, in 3GPP order): "
        f"{'; '.join(descriptions)}. The scores are not those of the whole array"
    )
    return Finding(message, is_error=False, evidence=np.ones(len(h)))


def _iterate_faults(
    h: Complex, covariance: Complex, weights: Real, cell: Cell
) -> Iterator[tuple[str, Mask]]:
    """Yield each fault that there are enough samples to detect, with its ports, `[port]`."""
    yield "zero", ~np.asarray(h.any(axis=(0, 1, 2)))
    if len(h) < MIN_ERROR_SAMPLES:
        return
    is_constant = _find_constant_ports(h)
    yield "stuck at a constant", is_constant
    has_many_users = weights.sum() >= MIN_ERROR_SAMPLES
    pooled = np.tensordot(weights, covariance, 1)
    # For a few users, two ports may differ by a complex factor by chance, but not by a real one.
    sources = _find_copy_sources(pooled if has_many_users else pooled.real)
    is_copy = (sources != np.arange(cell.ports)) & ~is_constant
    # One user with a single path makes all ports equal up to a factor.
    if has_many_users or is_copy.mean() <= 0.5:
        yield f"a copy of {_format_ports(np.unique(sources[is_copy]))}", is_copy
    if has_many_users:  # A few users may fade on a port.
        power_db = _compute_relative_power_db(pooled.diagonal().real, cell)
        yield f"over {_MAX_POWER_DEVIATION_DB} dB too weak", power_db < -_MAX_POWER_DEVIATION_DB
        yield f"over {_MAX_POWER_DEVIATION_DB} dB too strong", power_db > _MAX_POWER_DEVIATION_DB
        yield "only noise", _find_noise_ports(covariance, weights)


def _compute_relative_power_db(power: Real, cell: Cell) -> Real:
    """Return each port's power relative to its polarisation, which may be weak as a whole."""
    power_db = 10 * np.log10(power.reshape(cell.polarisations, -1) + 1e-30)
    reference_db = np.quantile(power_db, _REFERENCE_QUANTILE, axis=1, keepdims=True, method="lower")
    relative_db: Real = (power_db - reference_db).ravel()
    return relative_db


def _find_constant_ports(h: Complex) -> Mask:
    """Return the ports that have one value throughout, unless `h` holds steering vectors."""
    rows = h.reshape(-1, h.shape[-1])
    rows = rows[rows.any(axis=1)]
    is_constant: Mask = np.all(rows == rows[0], axis=0)
    # A steering vector's reference element is constant, and so is the magnitude of all others.
    if is_constant.any() and np.allclose(np.abs(rows), np.abs(rows[0]), rtol=1e-3, atol=0):
        is_constant[:] = False
    return is_constant


def _find_copy_sources(pooled: Complex | Real) -> Ints:
    """Return for each port the first one that equals it up to a factor; usually itself."""
    power = pooled.diagonal().real
    is_equal = np.abs(pooled) ** 2 > _COPY_COHERENCE * np.outer(power, power)
    sources: Ints = (is_equal | np.eye(len(pooled), dtype=bool)).argmax(axis=1)
    return sources


def _find_noise_ports(covariance: Complex, weights: Real) -> Mask:
    """Return the ports that are coherent with no other port, where most ports are with some."""
    power = np.einsum("nii->ni", covariance).real + 1e-15
    coherence = np.abs(covariance) ** 2 / (power[:, :, None] * power[:, None])
    mean_coherence = np.tensordot(weights / weights.sum(), coherence, 1)
    np.fill_diagonal(mean_coherence, 0)
    best = mean_coherence.max(axis=1)
    reference = np.quantile(best, _REFERENCE_QUANTILE)
    is_noise: Mask = best < _NOISE_RELATIVE_COHERENCE * reference
    return is_noise & (reference > _MIN_REFERENCE_COHERENCE)


def _format_ports(ports: Ints) -> str:
    """Format ascending indices as in "port 3" or "ports 0 to 7, 12"."""
    ranges = []
    for _, group in groupby(enumerate(ports), key=lambda item: item[1] - item[0]):
        first, *others = (port for _, port in group)
        ranges.append(f"{first} to {others[-1]}" if others else str(first))
    return f"{'port' if len(ports) == 1 else 'ports'} {', '.join(ranges)}"
