"""Conversion of channels from a tool's layout, and of precoders back. See docs/channels.md.

This is the one entry point. Behind it, a channel is complex64 and has the axes
`[sample, subband, ue_antenna, bs_antenna]`, with ports in the order of TS 38.214.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Array, Complex
from csilink.channel.assumptions import list_assumptions, warn_caller, warn_if_eigenvectors
from csilink.channel.axes import (
    FREQUENCY_ROLES,
    PORT_ROLES,
    SAMPLE_ROLES,
    TIME_WORDS,
    find_placement,
    get_fixed_sizes,
    get_roles,
)
from csilink.channel.axes import LAYOUTS as LAYOUTS
from csilink.channel.axismap import PRECODER_AXES, AxisTransform
from csilink.channel.cell import Cell
from csilink.channel.checks import check_same_count
from csilink.channel.layout_errors import LayoutMismatch
from csilink.channel.ports import find_port_permutation, parse_port_order
from csilink.channel.subbands import compute_subband_sizes
from csilink.errors import InvalidInputError
from csilink.files.iq_formats import get_decoded_dtype

_MAX_AXES = 16


@dataclass(frozen=True)
class Layout:
    """The axes and the port order in which an array holds a channel.

    Attributes:
        axes: A name in `LAYOUTS`, or the axes in words, such as `"sample rx tx subcarrier"`.
        port_order: A tool's name, or three words. By default that of the named tool, or of 3GPP.
        downlink_shape: For `decode`, which does not see the downlink: the shape of the array that
            was encoded. The precoders then have the shape that `feedback` gives for it.
    """

    axes: str = "csilink"
    port_order: str | None = None
    downlink_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        roles = get_roles(self.words, uplink=False)
        if (
            len(roles) > _MAX_AXES
            or any(roles.count(role) > 1 for role in roles if role != "sample")
            or sum(role in FREQUENCY_ROLES for role in roles) != 1
            or not any(role in PORT_ROLES for role in roles)
        ):
            raise InvalidInputError(
                "layout must have one axis of subbands or subcarriers, and one of the BS's "
                f"antennas (or horizontal, vertical and polarisation), got {self.axes[:80]!r}. "
                "Only sample may be repeated: merge other repeated axes with reshape"
            )
        parse_port_order(self.ports)
        if self.downlink_shape is not None:
            object.__setattr__(self, "downlink_shape", tuple(map(int, self.downlink_shape)))

    @property
    def name(self) -> str:
        """`axes` in lower case, which is a key of `LAYOUTS` for a tool's layout."""
        return self.axes.strip().lower()

    @property
    def ports(self) -> str:
        """The effective port order: `port_order`, or else the layout's default."""
        return self.port_order or LAYOUTS.get(self.name, LAYOUTS["csilink"])[1]

    @cached_property
    def words(self) -> list[str]:
        """The name of each axis."""
        # cmd.exe does not strip single quotes.
        return re.findall(r"[^\s,\[\]()']+", LAYOUTS.get(self.name, [self.name])[0])

    @property
    def eigenvectors(self) -> bool:
        """Whether the array holds the eigenvectors of HᴴH, the strongest first, in place of H."""
        return "layer" in self.words

    def require_gains(self) -> None:
        """Raise `InvalidInputError` if the array lacks the layers' gains, which an SNR needs."""
        if self.eigenvectors:
            raise InvalidInputError("snr_db needs channels: eigenvectors do not tell layers' gains")

    def with_time_axis(self) -> Layout:
        """Return the layout with snapshots as time steps, unless it has a time axis already."""
        if "snapshot" not in self.words or {*TIME_WORDS} & {*self.words}:
            return self
        return Layout(" ".join(self.words).replace("snapshot", "time"), self.ports)


NATIVE = Layout()


@dataclass(frozen=True, eq=False)
class AxisMap(AxisTransform):
    """The transform for one array, with the layout that it was derived from."""

    layout: Layout

    @cached_property
    def needs_eigenvector_check(self) -> bool:
        """Whether to call `warn_if_eigenvectors` on the converted array.

        One sample with several UE antennas is exempt: that is the latency-critical call.
        """
        if self.eigenvectors or self.implies_one_ue_antenna:  # The second has its own warning.
            return False
        if self.get_size("subcarrier") > self.cell.subbands:  # Grouping does not keep unit norms.
            return False
        return math.prod(self.samples) > 1 or self.get_size("ue_antenna") == 1


@lru_cache(64)
def as_layout(layout: Layout | str | None) -> Layout:
    """Return a `Layout` for a name or a list of axes. None means csilink's own."""
    if isinstance(layout, Layout):
        return layout
    return Layout(layout) if layout else NATIVE


@lru_cache(256)
def match_shape(
    layout: Layout | str | None, shape: tuple[int, ...], dtype: np.dtype[Any], name: str, cell: Cell
) -> AxisMap:
    """Check the shape and the dtype of the link `name`, `h_dl` or `h_ul`, and map its axes.

    It issues no warning: `list_assumptions` has their text.
    """
    layout = as_layout(layout)
    decoded_dtype = get_decoded_dtype(dtype)
    is_real = decoded_dtype.kind in "fi"
    if "re_im" in layout.words:
        is_readable = is_real
    elif is_real and shape[-1:] == (2,):
        is_readable = True
        shape = shape[:-1]
    else:
        is_readable = decoded_dtype.kind == "c"
    mismatch = LayoutMismatch(
        name=name, shape=shape, words=layout.words, port_order=layout.ports, cell=cell
    )
    if not is_readable:
        raise InvalidInputError(mismatch.describe_dtype(decoded_dtype))
    placement = find_placement(layout.words, shape, cell, uplink=name == "h_ul")
    if placement is None:
        raise InvalidInputError(mismatch.describe_shape())
    if not math.prod(shape):
        raise InvalidInputError(f"{name} holds no samples")

    roles = placement.roles
    subcarrier_count = dict(zip(roles, placement.shape, strict=True)).get("subcarrier")
    lacks_ue_axis = roles.index("ue_antenna") in placement.absent
    return AxisMap(
        layout=layout,
        cell=cell,
        dtype=dtype,
        roles=roles,
        shape=placement.shape,
        absent=placement.absent,
        ports=find_port_permutation(cell, layout.ports, roles),
        groups=compute_subband_sizes(cell, subcarrier_count) if subcarrier_count else (),
        eigenvectors=layout.eigenvectors,
        implies_one_ue_antenna=lacks_ue_axis and layout.words == NATIVE.words,
        precoder_axes=PRECODER_AXES.get(layout.name),
    )


def map_array(
    values: ArrayLike, cell: Cell, name: str, layout: Layout | str | None
) -> tuple[Array, AxisMap]:
    """Return a caller's link as a NumPy array, still in its own layout, and its `AxisMap`.

    Unlike the functions below it issues no warning, so a service can call it.
    """
    array = to_numpy(values, name)
    if isinstance(values, tuple) and len(values) == 2 and array.dtype.kind != "c":
        array = np.moveaxis(array, 0, -1)  # Sionna RT returns the pair (real, imaginary).
    if isinstance(layout, list | tuple):
        raise InvalidInputError(
            f"layout must be a name or one string of axes, such as {' '.join(map(str, layout))!r}, "
            f"got a {type(layout).__name__}"
        )
    return array, match_shape(layout, array.shape, array.dtype, name, cell)


def resolve_layout(
    values: ArrayLike, cell: Cell, name: str, layout: Layout | str | None
) -> tuple[Array, AxisMap]:
    """Call `map_array`, and issue a `LayoutWarning` for whatever is dropped or assumed."""
    array, axes = map_array(values, cell, name, layout)
    messages = list_assumptions(None, axes) if name == "h_ul" else list_assumptions(axes, None)
    for message in messages:
        warn_caller(message)
    return array, axes


def read_channel(
    values: ArrayLike,
    cell: Cell,
    name: str,
    layout: Layout | str | None = None,
    threads: int | None = None,
) -> tuple[Complex, AxisMap]:
    """Return one link in csilink's layout, and the `AxisMap` that converts precoders back."""
    array, axes = resolve_layout(values, cell, name, layout)
    h = axes.convert_channel(array, threads)
    if axes.needs_eigenvector_check:
        warn_if_eigenvectors(h, name)
    return h, axes


def read_links(
    h_dl: ArrayLike,
    h_ul: ArrayLike | None,
    cell: Cell,
    layout: Layout | str | None,
    threads: int | None = None,
) -> tuple[Complex, Complex | None, AxisMap]:
    """Return both links in csilink's layout, and the downlink's `AxisMap`."""
    downlink_array, axes = map_array(h_dl, cell, "h_dl", layout)
    uplink = None
    uplink_axes = None
    if h_ul is not None:
        uplink_array, uplink_axes = map_array(h_ul, cell, "h_ul", layout)
        axes.check_pairs_with(uplink_axes)
        uplink = uplink_axes.convert_channel(uplink_array, threads)
    for message in list_assumptions(axes, uplink_axes):
        warn_caller(message)
    downlink = axes.convert_channel(downlink_array, threads)
    if axes.needs_eigenvector_check:
        warn_if_eigenvectors(downlink, "h_dl")
    return downlink, uplink, axes


def as_channel(
    values: ArrayLike, cell: Cell, name: str, layout: Layout | str | None = None
) -> Complex:
    """Return one link as complex64 `[sample, subband, ue_antenna, bs_antenna]`."""
    return read_channel(values, cell, name, layout)[0]


def build_precoder_map(
    uplink: AxisMap | None, layout: Layout | str | None, count: int, cell: Cell
) -> AxisMap:
    """Return the map with which `decode`, which has no downlink, lays out `count` precoders."""
    layout = as_layout(layout)
    if uplink is not None:
        check_same_count("the payload", count, "h_ul", math.prod(uplink.samples))
    if layout.downlink_shape is not None:
        downlink = _match_downlink_shape(layout, layout.downlink_shape, cell)
        check_same_count("the payload", count, "downlink_shape", math.prod(downlink.samples))
        return downlink
    if uplink is None:
        return _map_sample_count(layout, count, cell)
    if uplink.native:
        return uplink
    roles = _map_sample_count(uplink.layout, 1, cell).roles
    shape = tuple(
        size if role == "sample" else uplink.get_size(role)
        for role, size in zip(roles, uplink.shape, strict=True)
    )
    absent = tuple(axis for axis in uplink.absent if roles[axis] == "sample")
    return replace(uplink, roles=roles, shape=shape, absent=absent)


def _match_downlink_shape(layout: Layout, shape: tuple[int, ...], cell: Cell) -> AxisMap:
    """Map a downlink of which only the shape is known."""
    has_re_im_axis = "re_im" in layout.words or shape[len(layout.words) :] == (2,)
    dtype = np.dtype(np.float32 if has_re_im_axis else np.complex64)
    return match_shape(layout, shape, dtype, "h_dl", cell)


def _map_sample_count(layout: Layout, count: int, cell: Cell) -> AxisMap:
    """Map a downlink that has all `count` samples on the layout's first sample axis."""
    roles = get_roles(layout.words, uplink=False)
    sizes = {"subcarrier": cell.subbands, **get_fixed_sizes(roles, cell)}
    shape = [sizes.get(role, 1) for role in roles]
    sample_roles = [role for role in roles if role in SAMPLE_ROLES]
    if count > 1:
        if not sample_roles:
            raise InvalidInputError(f"the layout {layout.axes!r} has no axis for {count} samples")
        if len(sample_roles) > 1:
            warn_caller(
                "payloads do not record how samples divide among batches, UEs and BSs, so decode "
                "puts them all on the first of those axes. For the shape that feedback returns, "
                "give h_ul, or layout=Layout(name, downlink_shape=h_dl.shape)"
            )
        shape[roles.index(min(sample_roles, key=SAMPLE_ROLES.index))] = count
    return _match_downlink_shape(layout, tuple(shape), cell)
