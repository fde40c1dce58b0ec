"""BCE and IFA as a plug-in for any model: from channels to aligned matrices, and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Complex, Ints, normalise_gain, unit
from csilink.channel.carrier import compute_carrier_map
from csilink.channel.cell import CellLike, read_cell
from csilink.channel.checks import compute_sample_status, require_all_valid
from csilink.channel.layout import Layout, read_channel
from csilink.channel.port_phases import compensate_port_phases, remove_port_phases
from csilink.codecs.imrunet.bce import (
    apply_conventional_phase,
    enhance_correlation,
    remove_mean_delay,
)
from csilink.codecs.imrunet.ifa import SHIFT_AXIS_COUNT, Alignment
from csilink.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class LinkStages:
    """One link's matrices after each stage of the preprocessing, without the cell's port phases.

    Attributes:
        eigenvectors: `[sample, subband, bs_antenna]`, unit vectors after BCE (eq. 14).
        angle_delay: `[sample, delay, beam]`, their unitary 2D DFT (eq. 15).
        aligned: `[sample, delay, beam]`, that matrix after IFA (eq. 19).
        shifts: `[sample, 3]`, IFA's circular shifts along delays, columns and rows (eq. 18).
    """

    eigenvectors: Complex
    angle_delay: Complex
    aligned: Complex
    shifts: Ints


class Preprocessor:
    """The paper's preprocessing for one cell (eq. 5-6, 8-9 and 11).

    `align_downlink`, `align_uplink` and `restore_precoder` validate their arguments and apply the
    cell's calibration. The other methods are their steps, which the schemes call on valid,
    calibrated arrays. The benchmark of eq. 17 is a line-of-sight path at broadside.

    Args:
        cell: A `Cell`, a preset's name, a dict of fields or a `.json` file.
        bce: False makes each eigenvector's first entry real, as LAPACK does.
        ifa: False makes all shifts zero.
        carrier_correction: Whether the uplink is resampled to the downlink carrier.
        fixed_phase: Whether each aligned sample is real at the benchmark's peak. Not in the paper.
        fixed_timing: Whether the mean phase step between subbands is removed. Not in the paper.
    """

    def __init__(
        self,
        cell: CellLike,
        *,
        bce: bool = True,
        ifa: bool = True,
        carrier_correction: bool = True,
        fixed_phase: bool = False,
        fixed_timing: bool = False,
    ) -> None:
        self.cell = read_cell(cell)
        self._uses_bce = bce
        self._uses_ifa = ifa
        self._corrects_carrier = carrier_correction
        self._fixes_phase = fixed_phase
        self._fixes_timing = fixed_timing

    def align_downlink(self, h_dl: ArrayLike, *, layout: Layout | str | None = None) -> LinkStages:
        """Run the UE's stages on `[sample, subband, ue_antenna, bs_antenna]`, at any scale."""
        w = enhance_correlation(self._read_link(h_dl, layout, is_uplink=False))
        return self.align_eigenvectors(w, self.downlink_alignment)

    def align_uplink(self, h_ul: ArrayLike, *, layout: Layout | str | None = None) -> LinkStages:
        """Run the BS's stages, after carrier correction. A subband of zeros was not sounded."""
        h = self.correct_carrier(self._read_link(h_ul, layout, is_uplink=True))
        return self.align_eigenvectors(enhance_correlation(h), self.uplink_alignment)

    def restore_precoder(self, aligned: ArrayLike, shifts: ArrayLike) -> Complex:
        """Undo IFA (eq. 20) and the 2D DFT.

        Args:
            aligned: Complex `[sample, delay, beam]`, at any scale.
            shifts: `[sample, 3]`. A BS knows only those of `align_uplink`.

        Returns:
            Unit vectors, `[sample, subband, bs_antenna, 1]`, for the channel as it was given.
        """
        matrices = self._read_aligned(aligned)
        shift_array = to_numpy(shifts, "shifts")
        expected_shape = [len(matrices), SHIFT_AXIS_COUNT]
        if list(shift_array.shape) != expected_shape or shift_array.dtype.kind not in "iu":
            raise InvalidInputError(
                f"shifts must be integers of the shape {expected_shape} (sample; delay, column "
                f"and row), got {shift_array.dtype} {list(shift_array.shape)}"
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            w = self.invert_alignment(matrices, shift_array.astype(np.int64))
        if not np.isfinite(w).all():
            sample, subband, _ = np.argwhere(~np.isfinite(w))[0]
            raise InvalidInputError(
                f"aligned must have power in every subband, got none in subband {subband} of "
                f"sample {sample}"
            )
        return compensate_port_phases(w[..., None], self.cell)

    @cached_property
    def downlink_alignment(self) -> Alignment:
        """IFA against the downlink's benchmark."""
        return Alignment(self.cell, enhance_correlation(self._broadside_path))

    @cached_property
    def uplink_alignment(self) -> Alignment:
        """IFA against the uplink's benchmark, after carrier correction."""
        return Alignment(self.cell, enhance_correlation(self.correct_carrier(self._broadside_path)))

    def correct_carrier(self, h_ul: Complex) -> Complex:
        """Return the uplink as the array would receive it at the downlink carrier."""
        return h_ul @ self._carrier_map

    def align_eigenvectors(self, w: Complex, alignment: Alignment) -> LinkStages:
        """Run the stages that follow `enhance_correlation`, with either link's `alignment`."""
        if not self._uses_bce:
            w = apply_conventional_phase(w)
        if self._fixes_timing:
            w = remove_mean_delay(w)
        angle_delay = alignment.transform_to_angle_delay(w)
        if self._uses_ifa:
            shifts = alignment.find_shifts(angle_delay)
            aligned = alignment.apply_shifts(angle_delay, shifts)
        else:
            shifts = np.zeros((len(w), SHIFT_AXIS_COUNT), np.int64)
            aligned = angle_delay
        if self._fixes_phase:
            aligned = alignment.remove_peak_phase(aligned)
        return LinkStages(eigenvectors=w, angle_delay=angle_delay, aligned=aligned, shifts=shifts)

    def invert_alignment(self, aligned: Complex, shifts: Ints) -> Complex:
        """Return the unit vectors, `[sample, subband, bs_antenna]`, of an aligned matrix."""
        return unit(self.uplink_alignment.restore_eigenvectors(aligned, shifts))

    @cached_property
    def _carrier_map(self) -> Complex:
        if self._corrects_carrier:
            return compute_carrier_map(self.cell)
        return np.eye(self.cell.ports, dtype=complex)

    @property
    def _broadside_path(self) -> Complex:
        return np.ones((1, self.cell.subbands, 1, self.cell.ports), np.complex64)

    def _read_link(
        self, values: ArrayLike, layout: Layout | str | None, *, is_uplink: bool
    ) -> Complex:
        """Validate a caller's channel, and return it calibrated and in csilink's layout."""
        h, _ = read_channel(values, self.cell, "h_ul" if is_uplink else "h_dl", layout)
        require_all_valid(compute_sample_status(h, uplink=is_uplink))
        return remove_port_phases(h, self.cell)

    def _read_aligned(self, values: ArrayLike) -> Complex:
        """Validate a caller's aligned matrices, and return them at a mean power of 1."""
        aligned = to_numpy(values, "aligned")
        if aligned.shape[1:] != (self.cell.subbands, self.cell.ports) or not len(aligned):
            raise InvalidInputError(
                f"aligned must have the shape [sample, {self.cell.subbands}, {self.cell.ports}] "
                f"(sample, delay, beam) with at least 1 sample, got {list(aligned.shape)}"
            )
        if aligned.dtype.kind != "c":
            raise InvalidInputError(f"aligned must be complex, got {aligned.dtype}")
        if not np.isfinite(aligned).all():
            sample = np.argwhere(~np.isfinite(aligned))[0, 0]
            raise InvalidInputError(f"aligned must be finite, got NaN or inf in sample {sample}")
        return normalise_gain(aligned)
