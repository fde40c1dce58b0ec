"""Conversion of a caller's axes to `[sample, subband, ue_antenna, bs_antenna]`, and back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from csilink.arrays import Array, Complex, Ints, split_into_chunks
from csilink.batching import run_chunks
from csilink.channel.axes import FREQUENCY_ROLES, PORT_ROLES, SAMPLE_ROLES, TIME_ROLES
from csilink.channel.cell import Cell
from csilink.channel.checks import check_same_count
from csilink.channel.phase_alignment import align_subband_phases
from csilink.channel.subbands import to_subbands
from csilink.errors import InvalidInputError
from csilink.files.iq_formats import decode_values

PRECODER_AXES = {
    "sionna-phy": "sample bs_node time subcarrier bs_antenna ue_node+ue_antenna",
    "matlab": "ue_antenna bs_antenna subcarrier sample",
}
"""The precoder's axes for tools that do not keep the channel's. The layer has the role of the UE
antenna, and Sionna counts each UE's layers in turn on one axis of streams."""
_ROLE_ORDER = (*SAMPLE_ROLES, *TIME_ROLES, *FREQUENCY_ROLES, "ue_antenna", *PORT_ROLES, "re_im")
_NATIVE_ROLES = ("sample", "subband", "ue_antenna", "bs_antenna")
_COMPLEX64 = np.dtype(np.complex64)
_FIRST_LAYER_GAIN = np.float32(2)
"""The first eigenvector's gain: not 1, so that converted eigenvectors give no `LayoutWarning`."""
_LAYER_GAIN = np.float32(0.4)
"""Each eigenvector's gain over the previous one's. It keeps their order, as in a real channel."""
_VALUES_PER_CHUNK = 2**19


@dataclass(frozen=True, eq=False)
class AxisTransform:
    """Indexes and converts one array, given the role and the size of each of its axes.

    Attributes:
        shape: One size for each role; an axis that the array lacks has 1.
        absent: The axes that the array lacks.
        ports: Each port's index in the array, or None if they are in the order of TS 38.214.
        groups: The number of subcarriers in each subband, if the array has subcarriers.
        eigenvectors: Whether the array holds the eigenvectors of HᴴH in place of H.
        implies_one_ue_antenna: Whether the layout has a UE antenna axis that the array lacks.
        precoder_axes: A value of `PRECODER_AXES`, or None to keep the channel's axes.
    """

    cell: Cell
    dtype: np.dtype[Any]
    roles: tuple[str, ...]
    shape: tuple[int, ...]
    absent: tuple[int, ...]
    ports: Ints | None
    groups: tuple[int, ...]
    eigenvectors: bool
    implies_one_ue_antenna: bool
    precoder_axes: str | None

    @cached_property
    def native(self) -> bool:
        """Whether the array already has csilink's axes and port order."""
        is_converted = self.absent or self.eigenvectors or self.ports is not None
        return self.roles == _NATIVE_ROLES and not is_converted

    @cached_property
    def _axis_order(self) -> list[int]:
        return sorted(range(len(self.roles)), key=lambda axis: _ROLE_ORDER.index(self.roles[axis]))

    @cached_property
    def sample_axes(self) -> list[int]:
        """The axes that index samples, in row-major order: the batch, then UEs, then BSs."""
        return [axis for axis in self._axis_order if self.roles[axis] in SAMPLE_ROLES]

    @cached_property
    def samples(self) -> tuple[int, ...]:
        """The sizes of `sample_axes`."""
        return tuple(self.shape[axis] for axis in self.sample_axes)

    @cached_property
    def _time_axes(self) -> list[int]:
        return [axis for axis in self._axis_order if self.roles[axis] in TIME_ROLES]

    @cached_property
    def _port_axes(self) -> list[int]:
        return [axis for axis in self._axis_order if self.roles[axis] in PORT_ROLES]

    def get_size(self, role: str) -> int:
        """Return the size of the axis with that role, or 0 where the layout has none."""
        return self.shape[self.roles.index(role)] if role in self.roles else 0

    def check_pairs_with(self, uplink: AxisTransform) -> None:
        """Raise `InvalidInputError` unless the uplink has this downlink's sample axes."""
        if self.samples == uplink.samples:
            return
        check_same_count("h_dl", math.prod(self.samples), "h_ul", math.prod(uplink.samples))
        raise InvalidInputError(
            f"h_dl has {list(self.samples)} samples, UEs and BSs, but h_ul has "
            f"{list(uplink.samples)}; on the uplink, the BS is the receiver"
        )

    def list_chunks(self, max_samples: int, within: slice | None = None) -> list[slice]:
        """Split all samples, or the chunk `within`, into chunks of at most `max_samples`.

        One slice on each axis selects a chunk: it splits one sample axis, spans the faster ones,
        and has a single index on the slower ones.
        """
        within = within or slice(0, math.prod(self.samples))
        stride = 1  # The samples per index of the axis that is split.
        span = 1  # The samples along that whole axis.
        for size in reversed(self.samples):
            stride = span
            span *= size
            if span > max_samples:
                break
        length = max(1, max_samples // stride) * stride
        chunks = []
        for span_start in range(within.start - within.start % span, within.stop, span):
            stop = min(span_start + span, within.stop)
            for start in range(max(span_start, within.start), stop, length):
                chunks.append(slice(start, min(start + length, stop)))
        return chunks

    def _get_bounds(self, chunk: slice, step: int) -> list[slice]:
        """Return a chunk's slice on each axis, absent ones too, at one time step."""
        bounds = [slice(0, size) for size in self.shape]
        first_sample = np.unravel_index(chunk.start, self.samples)
        last_sample = np.unravel_index(chunk.stop - 1, self.samples)
        for axis, first, last in zip(self.sample_axes, first_sample, last_sample, strict=True):
            bounds[axis] = slice(int(first), int(last) + 1)
        # A second time axis holds the symbols of a step, of which the first is used.
        for axis, index in zip(self._time_axes, (step, 0), strict=False):
            bounds[axis] = slice(index, index + 1)
        return bounds

    def get_index(self, chunk: slice, step: int = 0) -> tuple[slice, ...]:
        """Return the array index of a chunk from `list_chunks`, at one time step."""
        bounds = self._get_bounds(chunk, step)
        return tuple(bound for axis, bound in enumerate(bounds) if axis not in self.absent)

    def convert_channel(self, values: Array, threads: int | None = None) -> Complex:
        """Return complex64 `[sample, subband, ue_antenna, bs_antenna]` at the first time step.

        `values` is the whole array, or the part of it that `get_index` selects.
        """
        if self.native:
            if values.dtype is _COMPLEX64:
                return np.ascontiguousarray(values)
            return _to_complex64(_to_complex(values))
        part_axis = range(len(self.roles), values.ndim + len(self.absent))
        values = np.expand_dims(values, self.absent).transpose(*self._axis_order, *part_axis)
        first_step = (slice(None),) * len(self.samples) + (0,) * len(self._time_axes)
        h = _to_complex(values[first_step])
        frequency_count = h.shape[len(self.samples)]
        h = h.reshape(-1, frequency_count, self.get_size("ue_antenna"), self.cell.ports)
        chunks = split_into_chunks(len(h), max(1, _VALUES_PER_CHUNK // h[0].size))
        return run_chunks(lambda chunk, _: (self._reduce_chunk(h[chunk]),), chunks, threads)[0]

    def _reduce_chunk(self, h: Complex) -> Complex:
        """Group subcarriers into subbands, and put the ports in order."""
        if self.eigenvectors:
            gains = _FIRST_LAYER_GAIN * _LAYER_GAIN ** np.arange(h.shape[2], dtype=np.float32)
            h = h.conj() * gains[:, None]
        h = to_subbands(h, self.cell, self.groups)
        if self.eigenvectors:  # Their arbitrary phases would spread each path over delays.
            with np.errstate(invalid="ignore", over="ignore"):
                h = np.stack(
                    [align_subband_phases(layer) for layer in np.moveaxis(h, 2, 0)], axis=2
                )
        return _to_complex64(h if self.ports is None else h[..., self.ports])

    def _list_precoder_axes(self, over_time: bool = False) -> list[list[int]]:
        """Return, for each axis of a precoder, the axes of this downlink that it stands for."""
        if self.precoder_axes:
            words = self.precoder_axes.split()
            if over_time and "time" not in words:
                words.append("time")
            axes = [[self.roles.index(role) for role in word.split("+")] for word in words]
        else:
            axes = [[axis] for axis in range(len(self.roles))]
            if not self.eigenvectors:
                # A matrix [rx, tx] becomes [tx, layer], so that H @ W is the effective channel.
                antenna_axes = [*sorted(self._port_axes), self.roles.index("ue_antenna")]
                for position, axis in zip(sorted(antenna_axes), antenna_axes, strict=True):
                    axes[position] = [axis]
        dropped = {axis for axis in self.absent if axis in self.sample_axes}
        return [
            group for group in axes if group[0] not in dropped and self.roles[group[0]] != "re_im"
        ]

    def get_precoder_index(
        self, chunk: slice, layers: int, step: int | None = None
    ) -> tuple[slice, ...]:
        """Return the index of a chunk's precoders in the array of all precoders.

        Args:
            chunk: One of `list_chunks`.
            layers: The number of layers in each precoder.
            step: The time step, if the array holds the precoders of all steps.
        """
        sizes = {"subcarrier": self.cell.subbands, "ue_antenna": layers}
        bounds = [
            slice(0, sizes[role]) if role in sizes else bound
            for role, bound in zip(self.roles, self._get_bounds(chunk, step or 0), strict=True)
        ]
        return tuple(
            slice(
                bounds[axis].start * layers ** len(merged),
                bounds[axis].stop * layers ** len(merged),
            )
            for axis, *merged in self._list_precoder_axes(step is not None)
        )

    def convert_precoder(self, w: Complex, chunk: slice | None = None) -> Complex:
        """Convert precoders to the caller's axes and port order.

        Args:
            w: `[sample, subband, bs_antenna, layer]`.
            chunk: One of `list_chunks`, if `w` holds only those samples.
        """
        if self.native:
            return w
        w = w if self.ports is None else w[:, :, np.argsort(self.ports)]
        sizes = list(self.samples)
        if chunk:
            bounds = self._get_bounds(chunk, 0)
            sizes = [bounds[axis].stop - bounds[axis].start for axis in self.sample_axes]
        sizes += [1] * len(self._time_axes) + [w.shape[1], w.shape[3]]
        sizes += [self.shape[axis] for axis in self._port_axes]
        if "re_im" in self.roles:
            sizes.append(1)
        w = w.swapaxes(2, 3).reshape(sizes).transpose(np.argsort(self._axis_order))
        axes = self._list_precoder_axes()
        kept_axes = [axis for group in axes for axis in group]
        shape = [math.prod(w.shape[axis] for axis in group) for group in axes]
        w = w.transpose(*kept_axes, *(axis for axis in range(w.ndim) if axis not in kept_axes))
        return np.ascontiguousarray(w.reshape(shape))


def _to_complex(values: Array) -> Complex:
    """Decode the storage format, and join the parts on the last axis of a real array."""
    values = decode_values(values)
    if values.dtype.kind == "c":
        return values
    parts = np.ascontiguousarray(values, np.result_type(values.dtype, np.float32))
    return parts.view(np.result_type(parts.dtype, np.complex64))[..., 0]


def _to_complex64(h: Complex) -> Complex:
    if h.dtype == _COMPLEX64:
        return np.ascontiguousarray(h)
    with np.errstate(over="ignore"):  # `compute_sample_status` reports the overflow.
        return np.ascontiguousarray(h, np.complex64)
