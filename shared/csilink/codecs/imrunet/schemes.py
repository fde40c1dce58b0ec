"""The schemes of the paper: Dual-ImRUNet, its ablations, and the rivals that it is compared with.

A network's matrix is `[sample, 2 * delay, beam]`: the real parts, and then the imaginary parts.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from csilink.arrays import Array, Complex, Real, unit
from csilink.channel.cell import Cell
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.imrunet.ifa import SHIFT_AXIS_COUNT
from csilink.codecs.imrunet.preprocessor import LinkStages, Preprocessor
from csilink.codecs.learned.scheme import (
    LearnedScheme,
    list_array_incompatibilities,
    list_range_violations,
)
from csilink.codecs.scheme import State

CARRIER_RATIO_TOLERANCE = 0.06
_PUBLISHED_SETTINGS = {"bce": True, "ifa_benchmark": "broadside", "carrier_correction": True}


class ImRUNetFrontEnd(LearnedScheme):
    """Dual-ImRUNet: BCE and IFA on both links. A subclass selects its steps through `settings`.

    Attributes:
        is_over_delays: Whether the rows of a network's matrix are delays, or else subbands.
    """

    method = family = "dual-imrunet"
    decoder_inputs: ClassVar[tuple[str, ...]] = ("uplink",)
    settings: ClassVar[Mapping[str, object]] = _PUBLISHED_SETTINGS
    is_over_delays: ClassVar[bool] = True

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The preprocessor with the steps that `settings` selects."""
        return Preprocessor(
            self.cell,
            bce=bool(self.settings["bce"]),
            ifa=bool(self.settings["ifa_benchmark"]),
            carrier_correction=bool(self.settings["carrier_correction"]),
            fixed_phase=bool(self.settings.get("fixed_phase")),
            fixed_timing=bool(self.settings.get("fixed_timing")),
        )

    @classmethod
    @override
    def list_incompatibilities(cls, trained: Cell, cell: Cell) -> Iterator[str]:
        """Require the trained array and subbands. Carrier correction absorbs a small change."""
        yield from list_array_incompatibilities(trained, cell)
        if cell.subband_hz != trained.subband_hz:
            yield (
                f"subband_hz must be the trained {_describe_subbands(trained)}, "
                f"got {_describe_subbands(cell)}"
            )
        if cls.uses_uplink:
            low = trained.uplink_scale - CARRIER_RATIO_TOLERANCE
            high = trained.uplink_scale + CARRIER_RATIO_TOLERANCE
            yield from list_range_violations("carrier_ratio", cell.uplink_scale, low, high)

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        stages = self.preprocessor.align_eigenvectors(w_dl, self.preprocessor.downlink_alignment)
        return {"downlink": split_complex(self._select_matrix(stages))}

    @override
    def sound(self, h_ul: Complex) -> State:
        """Return the first layer's magnitudes and shifts (eq. 8-9), and `h_ul` for the others."""
        w_ul = enhance_correlation(self.preprocessor.correct_carrier(h_ul))
        return {**self._align_uplink(w_ul), "h_ul": h_ul}

    @override
    def list_layer_states(self, state: State, rank: int) -> list[State]:
        """Align each further layer on that eigenvector of the uplink's wideband covariance.

        A subband has too few eigenvectors if the UE sounds on fewer antennas than the rank.
        """
        if not self.uses_uplink:
            return super().list_layer_states(state, rank)
        h = self.preprocessor.correct_carrier(state["h_ul"])
        rows = h.reshape(len(h), -1, self.cell.ports)
        eigenvectors = np.linalg.eigh(rows.conj().mT @ rows).eigenvectors[..., ::-1]
        w_ul = np.repeat(eigenvectors[:, None, :, :rank], self.cell.subbands, axis=1)
        w_ul = w_ul.astype(np.complex64)
        return [state, *(self._align_uplink(w_ul[..., layer]) for layer in range(1, rank))]

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        if self.uses_uplink:
            shifts = state["shifts"]
        else:
            shifts = np.zeros((len(output), SHIFT_AXIS_COUNT), np.int64)
        return self.preprocessor.invert_alignment(join_complex(output), shifts)

    def compute_target(self, w_dl: Complex, state: State) -> Complex:
        """Return what the decoder should output, with subbands in place of any delays.

        That is the downlink under the uplink's shifts, as those are the ones that eq. 20 undoes.
        """
        alignment = self.preprocessor.downlink_alignment
        angle_delay = alignment.transform_to_angle_delay(w_dl)
        if self.uses_uplink:
            angle_delay = alignment.apply_shifts(angle_delay, state["shifts"])
        return alignment.delay_dft @ angle_delay

    def _align_uplink(self, w_ul: Complex) -> State:
        stages = self.preprocessor.align_eigenvectors(w_ul, self.preprocessor.uplink_alignment)
        return {"uplink": np.abs(self._select_matrix(stages)), "shifts": stages.shifts}

    def _select_matrix(self, stages: LinkStages) -> Complex:
        """Return the complex matrix of a link that the networks work on."""
        return stages.aligned


class NoEnhancement(ImRUNetFrontEnd):
    """The paper's ablation without BCE."""

    method = family = "dual-imrunet-ne"
    settings = _PUBLISHED_SETTINGS | {"bce": False}


class NoAlignment(ImRUNetFrontEnd):
    """An ablation without IFA."""

    method = family = "dual-imrunet-no-ifa"
    settings = _PUBLISHED_SETTINGS | {"ifa_benchmark": None}


class NoCarrierCorrection(ImRUNetFrontEnd):
    """An ablation that leaves the uplink at its own carrier."""

    method = family = "dual-imrunet-no-carrier"
    settings = _PUBLISHED_SETTINGS | {"carrier_correction": False}


class FixedPhase(ImRUNetFrontEnd):
    """A variant that removes the overall phase that BCE leaves on each sample."""

    method = family = "dual-imrunet-phase"
    settings = _PUBLISHED_SETTINGS | {"fixed_phase": True}


class FixedTiming(ImRUNetFrontEnd):
    """A variant that removes a link's timing offset, of which IFA removes only whole taps."""

    method = family = "dual-imrunet-timing"
    settings = _PUBLISHED_SETTINGS | {"fixed_timing": True}


class FixedPhaseAndTiming(ImRUNetFrontEnd):
    """A variant that removes both the overall phase and the timing offset."""

    method = family = "dual-imrunet-phase-timing"
    settings = _PUBLISHED_SETTINGS | {"fixed_phase": True, "fixed_timing": True}


class UbiFrontEnd(ImRUNetFrontEnd):
    """Ubi-ImCsiNet, on each subband's beams.

    The paper names no domain, and magnitudes over antennas would hold no angle.
    """

    method = family = "ubi-imcsinet"
    settings = _PUBLISHED_SETTINGS | {"bce": False, "ifa_benchmark": None}
    is_over_delays = False

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        return unit(self.preprocessor.uplink_alignment.transform_to_antennas(join_complex(output)))

    @override
    def _select_matrix(self, stages: LinkStages) -> Complex:
        return self.preprocessor.downlink_alignment.delay_dft @ stages.aligned


class TransNetFrontEnd(ImRUNetFrontEnd):
    """TransNet, on the plain 2D DFT: without an uplink, the BS could not undo a shift."""

    method = family = "transnet"
    settings = UbiFrontEnd.settings
    uses_uplink = False
    decoder_inputs: ClassVar[tuple[str, ...]] = ()


PAPER_FRONT_ENDS = (
    ImRUNetFrontEnd,
    NoEnhancement,
    TransNetFrontEnd,
    UbiFrontEnd,
    NoAlignment,
    NoCarrierCorrection,
    FixedPhase,
    FixedTiming,
    FixedPhaseAndTiming,
)


def split_complex(matrix: Complex) -> Real:
    """Convert complex `[sample, row, column]` to a network's `[sample, 2 * row, column]`."""
    return np.concatenate([matrix.real, matrix.imag], axis=1)


def join_complex(matrix: Real) -> Complex:
    """Convert a network's `[sample, 2 * row, column]` to complex `[sample, row, column]`."""
    row_count = matrix.shape[1] // 2
    joined = matrix[:, :row_count].astype(np.complex64)
    joined.imag = matrix[:, row_count:]
    return joined


def _describe_subbands(cell: Cell) -> str:
    first_mhz = cell.subband_hz[0] / 1e6
    last_mhz = cell.subband_hz[-1] / 1e6
    return f"{cell.subbands} subbands from {first_mhz:g} to {last_mhz:g} MHz"
