"""IFA and carrier correction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.carrier import compute_carrier_map
from csilink.channel.cell import PRESETS, Cell
from csilink.codecs.imrunet import Preprocessor
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.imrunet.schemes import FixedPhaseAndTiming, ImRUNetFrontEnd
from support import draw_gaussian


@pytest.mark.parametrize("cell", PRESETS.values(), ids=PRESETS)
@given(seed=st.integers(0, 999))
def test_restore_eigenvectors_inverts_align_eigenvectors(cell, seed):
    preprocessor = Preprocessor(cell)
    alignment = preprocessor.downlink_alignment
    w = draw_gaussian(np.random.default_rng(seed), 3, 13, cell.ports)
    stages = preprocessor.align_eigenvectors(w, alignment)
    restored = alignment.restore_eigenvectors(stages.aligned, stages.shifts)
    np.testing.assert_allclose(restored, w, atol=1e-5)


@pytest.mark.parametrize("cell", PRESETS.values(), ids=PRESETS)
@given(delay=st.integers(0, 12), column=st.integers(0, 31), row=st.integers(0, 1))
def test_align_eigenvectors_shifts_a_path_in_any_bin_to_the_benchmark(cell, delay, column, row):
    preprocessor = Preprocessor(cell)
    alignment = preprocessor.downlink_alignment
    beam = cell.compute_steering_vectors(
        np.array(2 * column / cell.columns), np.array(row / 2 / cell.row_spacing)
    )
    w = np.exp(2j * np.pi * delay * np.arange(13) / 13)[:, None] * np.tile(beam, cell.polarisations)
    benchmark = alignment.transform_to_angle_delay(np.ones((1, 13, cell.ports), np.complex64))
    aligned = preprocessor.align_eigenvectors(w[None].astype(np.complex64), alignment).aligned
    np.testing.assert_allclose(np.abs(aligned), np.abs(benchmark), atol=1e-3)


@pytest.mark.parametrize("cell", [PRESETS["ula32"], PRESETS["panel8x2"]], ids=str)
def test_carrier_correction_gives_a_path_its_downlink_beam(cell):
    direction = np.linspace(-0.9, 0.9, 50), np.linspace(0.3, -0.3, 50)
    uplink, downlink = (
        np.tile(cell.compute_steering_vectors(*direction, uplink=is_uplink), cell.polarisations)
        for is_uplink in (True, False)
    )
    mapped = uplink @ compute_carrier_map(cell)
    overlap = np.abs(np.vecdot(mapped, downlink)) ** 2 / np.vecdot(mapped, mapped).real / 32
    # The uplink's aperture is 5% shorter, and no linear map recovers the part that it lacks.
    assert overlap.min() > 0.92
    assert overlap.mean() > 0.95


def test_carrier_map_is_the_identity_at_a_carrier_ratio_of_one():
    np.testing.assert_allclose(compute_carrier_map(Cell(carrier_ratio=1)), np.eye(32), atol=1e-9)


def test_carrier_correction_makes_the_links_shifts_agree_more_often(pairs):
    def compute_mismatch_fraction(cell):
        preprocessor = Preprocessor(cell)
        downlink_shifts = preprocessor.align_downlink(pairs.h_dl).shifts
        uplink_shifts = preprocessor.align_uplink(pairs.h_ul).shifts
        return np.mean(downlink_shifts[:, 1] != uplink_shifts[:, 1])

    assert compute_mismatch_fraction(Cell()) < 0.25
    assert compute_mismatch_fraction(Cell(carrier_ratio=1)) > 0.45


def test_encoder_input_ignores_phase_and_timing_only_if_both_are_fixed(pairs):
    w = enhance_correlation(pairs.h_dl[:20])
    delayed = w * np.exp(2j * np.pi * (0.3 + 0.03 * np.arange(13)))[:, None].astype(np.complex64)

    def compute_max_difference(scheme):
        original_input = scheme.compute_encoder_input(w)["downlink"]
        return np.abs(scheme.compute_encoder_input(delayed)["downlink"] - original_input).max()

    assert compute_max_difference(FixedPhaseAndTiming(Cell())) < 1e-3
    assert compute_max_difference(ImRUNetFrontEnd(Cell())) > 1
