"""`Preprocessor`: BCE and IFA as a public interface."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.layers import singular_vectors
from csilink.channel.port_phases import add_port_phases
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs import load
from csilink.codecs.imrunet import Preprocessor
from support import draw_gaussian

PORT_PHASES_DEG = tuple(np.random.default_rng(0).uniform(-180, 180, 32))
ALIGNED = np.ones((2, 13, 32), np.complex64) * np.eye(13, 32, dtype=np.complex64)
SHIFTS = np.zeros((2, 3), int)


def compute_lossless_sgcs(preprocessor, h_dl, h_ul):
    aligned = preprocessor.align_downlink(h_dl).aligned
    precoder = preprocessor.restore_precoder(aligned, preprocessor.align_uplink(h_ul).shifts)
    return compute_sgcs(singular_vectors(h_dl, 1)[0], precoder).mean()


@pytest.mark.parametrize("port_phase_deg", [(), PORT_PHASES_DEG], ids=["calibrated", "measured"])
@pytest.mark.parametrize("preset", ["ula32", "panel8x2"])
@pytest.mark.parametrize("scale", [1e-11, 1, 1e11])
def test_restore_precoder_with_the_downlinks_shifts_returns_its_eigenvectors(
    preset, port_phase_deg, scale
):
    preprocessor = Preprocessor(replace(PRESETS[preset], port_phase_deg=port_phase_deg))
    h_dl = draw_gaussian(np.random.default_rng(0), 3, 13, 4, 32)
    downlink = preprocessor.align_downlink(h_dl * scale)
    precoder = preprocessor.restore_precoder(downlink.aligned * scale**3, downlink.shifts)
    np.testing.assert_allclose(precoder, singular_vectors(h_dl, 1)[0], atol=1e-4)


def test_align_downlink_returns_the_stages_of_equations_15_and_16(pairs):
    downlink = Preprocessor("ula32").align_downlink(pairs.h_dl[:5])
    spectrum = np.fft.fft(np.fft.ifft(downlink.eigenvectors, axis=1, norm="ortho"), norm="ortho")
    np.testing.assert_allclose(downlink.angle_delay, np.fft.fftshift(spectrum, (1, 2)), atol=1e-5)
    for index, (delay_shift, column_shift, _) in enumerate(downlink.shifts):
        expected = np.roll(downlink.angle_delay[index], (-delay_shift, -column_shift), (0, 1))
        np.testing.assert_array_equal(downlink.aligned[index], expected)


def test_stages_equal_the_inputs_of_the_shipped_networks(pairs):
    scheme = load("dual-imrunet-6").scheme
    preprocessor = Preprocessor(Cell())
    downlink = preprocessor.align_downlink(pairs.h_dl[:5])
    encoder_input = scheme.compute_encoder_input(downlink.eigenvectors)["downlink"]
    np.testing.assert_array_equal(encoder_input[:, :13], downlink.aligned.real)
    uplink = preprocessor.align_uplink(pairs.h_ul[:5])
    np.testing.assert_array_equal(scheme.sound(pairs.h_ul[:5])["uplink"], np.abs(uplink.aligned))


def test_carrier_correction_is_on_by_default_and_raises_the_lossless_sgcs(pairs):
    assert compute_lossless_sgcs(Preprocessor(Cell()), pairs.h_dl, pairs.h_ul) > 0.8
    uncorrected = Preprocessor(Cell(), carrier_correction=False)
    assert compute_lossless_sgcs(uncorrected, pairs.h_dl, pairs.h_ul) < 0.6


def test_lossless_sgcs_does_not_depend_on_the_declared_port_phases(pairs):
    cell = Cell(port_phase_deg=PORT_PHASES_DEG)
    measured_links = [add_port_phases(h, cell) for h in (pairs.h_dl, pairs.h_ul)]
    expected = compute_lossless_sgcs(Preprocessor(Cell()), pairs.h_dl, pairs.h_ul)
    actual = compute_lossless_sgcs(Preprocessor(cell), *measured_links)
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", ["align_downlink", "align_uplink"])
@pytest.mark.parametrize(
    ("h", "message"),
    [
        (np.ones((2, 13, 4, 16), complex), r"h_[du]l.*16"),
        (np.ones(32, complex), r"h_[du]l"),
        (np.zeros((2, 13, 4, 32), complex), "sample 0 .*link zero"),
        (np.full((2, 13, 4, 32), np.nan, complex), "sample 0 .*not finite"),
    ],
)
def test_aligning_rejects_an_invalid_channel(method, h, message):
    with pytest.raises(ValueError, match=message):
        getattr(Preprocessor(Cell()), method)(h)


@pytest.mark.parametrize(
    ("aligned", "shifts", "message"),
    [
        (ALIGNED[0], SHIFTS, r"aligned must have the shape \[sample, 13, 32\].* got \[13, 32\]"),
        (ALIGNED.mT, SHIFTS, r"got \[2, 32, 13\]"),
        (ALIGNED[:0], SHIFTS[:0], "at least 1 sample"),
        (ALIGNED.real, SHIFTS, "aligned must be complex, got float32"),
        (ALIGNED * np.nan, SHIFTS, "aligned must be finite"),
        (ALIGNED * 0, SHIFTS, "aligned must have power in every subband"),
        (ALIGNED, SHIFTS[:1], r"shifts must be integers of the shape \[2, 3\].* \[1, 3\]"),
        (ALIGNED, SHIFTS + 0.5, "shifts must be integers .* got float64"),
    ],
)
def test_restore_precoder_rejects_an_invalid_argument(aligned, shifts, message):
    with pytest.raises(ValueError, match=message):
        Preprocessor(Cell()).restore_precoder(aligned, shifts)
