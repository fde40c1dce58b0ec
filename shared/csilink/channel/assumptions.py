"""Warnings for input that is dropped, or read in one of several possible ways.

The library issues them as `LayoutWarning`. The commands and JSON responses give the same text.
"""

import math
import os
import warnings
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

import csilink
from csilink.arrays import Complex
from csilink.channel.axismap import AxisTransform
from csilink.channel.band import describe_band, format_hz
from csilink.channel.subbands import BAND_EXAMPLE, compute_spacing_hz, describe_grouping
from csilink.errors import CsilinkWarning
from csilink.files.iq_formats import RAW_BFLOAT16

_DEFAULT_SUBCARRIERS = 624
"""The subcarrier count of the presets' band: 52 PRBs at 15 kHz."""
_NORM_TOLERANCE = 1e-2
"""The tolerance of a unit norm, wide enough for unit vectors that were stored as bfloat16."""
EIGENVECTOR_SAMPLES = 8
"""The number of leading samples that `warn_if_eigenvectors` tests."""
_PACKAGE_DIRECTORIES = tuple(directory + os.sep for directory in csilink.__path__)


class LayoutWarning(CsilinkWarning):
    """Part of an array is ignored, or its meaning rests on an assumption."""


def warn_caller(message: str) -> None:
    """Issue a `LayoutWarning` from the innermost frame outside csilink."""
    warnings.warn(message, LayoutWarning, skip_file_prefixes=_PACKAGE_DIRECTORIES)


@lru_cache(256)
def list_assumptions(
    downlink: AxisTransform | None, uplink: AxisTransform | None, over_time: bool = False
) -> tuple[str, ...]:
    """Return a message for each thing that is dropped or assumed in reading the given links.

    Args:
        over_time: Whether all time steps are read, and not just the first.
    """
    links = [link for link in (downlink, uplink) if link is not None]
    messages = list(_list_band_assumptions(downlink, uplink))
    if links[0].implies_one_ue_antenna:
        messages.append(
            "an array without a ue_antenna axis is taken as a channel with one UE antenna. If it "
            "holds eigenvectors, give the layout 'eigenvectors', or the precoders are conjugated. "
            "If it is a channel, give the layout 'sample subband bs_antenna'"
        )
    symbol_count = max(link.get_size("symbol") for link in links)
    if symbol_count > 1:
        messages.append(f"only the first of each time step's {symbol_count} symbols is used")
    step_count = max(link.get_size("time") for link in links)
    if step_count > 1 and not over_time:
        messages.append(
            f"only the first of the {step_count} time steps is used. Name that axis 'sample' in "
            "the layout to use them all, or report them in turn in a stream"
        )
    if any(link.dtype == RAW_BFLOAT16 for link in links):
        messages.append("raw values of 2 bytes are taken as bfloat16, which NumPy saves that way")
    return tuple(messages)


def _list_band_assumptions(
    downlink: AxisTransform | None, uplink: AxisTransform | None
) -> Iterator[str]:
    """Yield a message for each link whose subcarriers are only assumed to span the band."""
    if downlink is not None and _has_unexpected_spacing(downlink):
        cell = downlink.cell
        count = downlink.get_size("subcarrier")
        if cell.subcarrier_hz is None:
            yield (
                f"the cell states no band, so the {count} subcarriers are taken to span the "
                f"default one ({describe_band(cell)}). State yours, as in {BAND_EXAMPLE}"
            )
        elif not _is_multiple(compute_spacing_hz(cell, count), cell.subcarrier_hz):
            yield (
                f"the downlink is taken as {describe_grouping(cell, count)}, but the cell's "
                f"subcarrier_hz is {format_hz(cell.subcarrier_hz)}"
            )
    if uplink is None:
        return
    count = uplink.get_size("subcarrier")
    if downlink is None:
        is_assumed = _has_unexpected_spacing(uplink)
    else:
        is_assumed = count != downlink.get_size("subcarrier")
    if is_assumed:
        yield (
            f"the uplink is taken to span the whole band, as "
            f"{describe_grouping(uplink.cell, count)}. If it covers only a part, fill the rest "
            "with zeros"
        )


def _is_multiple(spacing_hz: float, declared_hz: float) -> bool:
    """Return whether taking every nth of the declared subcarriers gives `spacing_hz`."""
    stride = spacing_hz / declared_hz
    return math.isclose(stride, round(stride), rel_tol=1e-6)


def _has_unexpected_spacing(link: AxisTransform) -> bool:
    """Return whether a link has other subcarriers than its cell declares, or has by default."""
    cell = link.cell
    count = link.get_size("subcarrier")
    if count <= cell.subbands or cell.subbands == 1:
        return False
    if cell.subcarrier_hz is None:
        return cell.band_is_assumed and count != _DEFAULT_SUBCARRIERS
    return not math.isclose(compute_spacing_hz(cell, count), cell.subcarrier_hz, rel_tol=1e-6)


def warn_if_eigenvectors(h: Complex, name: str) -> None:
    """Issue the message of `describe_eigenvector_rows`, if there is one."""
    if message := describe_eigenvector_rows(h, name):
        warn_caller(message)


def describe_eigenvector_rows(h: Complex, name: str) -> str | None:
    """Return a message if `[sample, subband, ue_antenna, bs_antenna]` has orthonormal rows.

    No channel has them. This runs on every batch, so one row's norm decides whether to go on.
    """
    row = h[0, 0, 0]
    if not abs(complex(np.vdot(row, row)) - 1) < _NORM_TOLERANCE:
        return None
    first_samples = h[:EIGENVECTOR_SAMPLES]
    with np.errstate(all="ignore"):
        gram = first_samples @ first_samples.conj().swapaxes(2, 3)
    is_orthonormal = np.abs(gram - np.eye(h.shape[2])).max(axis=(2, 3)) < _NORM_TOLERANCE
    is_zero = ~gram.any(axis=(2, 3))
    if not (is_orthonormal | is_zero).all():
        return None
    return (
        f"{name} has orthonormal rows on every subband, as eigenvectors do, but is taken as a "
        "channel. If it holds eigenvectors, give the layout 'eigenvectors' or name their axis "
        "'layer', or the precoders are conjugated"
    )
