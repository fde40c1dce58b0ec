from dataclasses import replace

import numpy as np
import pytest

from csilink.arrays import compute_phasor, unit
from csilink.channel.cell import PRESETS, Cell
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs.learned.normalisation import NormalisationSettings, Normaliser
from support import draw_gaussian

CELLS = [
    Cell(),
    PRESETS["panel8x2"],
    Cell(columns=3, rows=3, polarisations=2, subband_hz=(-3e5, -1e5, 1e5, 3e5)),
]


def draw_eigenvectors(cell, count=8):
    w = draw_gaussian(np.random.default_rng(0), count, cell.subbands, cell.ports)
    return unit(w).astype(np.complex64)


def build_single_beam(cell, direction_cosines):
    """Return one path for each direction, with another phase in each subband."""
    steering = cell.compute_steering_vectors(direction_cosines, np.zeros_like(direction_cosines))
    phases = compute_phasor(np.random.default_rng(0).random((len(steering), cell.subbands, 1)))
    return unit(steering[:, None] * phases)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("real_beam", [True, False])
def test_restoring_the_features_loses_nothing(cell, real_beam):
    normaliser = Normaliser(cell, NormalisationSettings(real_beam=real_beam))
    w = draw_eigenvectors(cell)
    frame = normaliser.find_frame(w)
    output = normaliser.normalise(w, frame) - normaliser.output_offset
    bs_frame = normaliser.resolve_frame(normaliser.build_header(frame), None)
    restored = normaliser.restore_precoder(output, bs_frame)
    np.testing.assert_allclose(compute_sgcs(w[..., None], restored[..., None]), 1, atol=1e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_features_ignore_subband_phases_and_a_shift_by_whole_beams(cell):
    normaliser = Normaliser(cell, NormalisationSettings())
    w = draw_eigenvectors(cell)
    column = np.arange(cell.ports) // cell.rows % cell.columns
    changed = w * compute_phasor(5 * column / (4 * cell.columns))
    changed *= compute_phasor(np.random.default_rng(1).random((len(w), cell.subbands, 1)))
    expected = normaliser.compute_encoder_input(w, normaliser.find_frame(w))
    actual = normaliser.compute_encoder_input(changed, normaliser.find_frame(changed))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_beam_on_the_grid_becomes_the_main_bin():
    normaliser = Normaliser(Cell(), NormalisationSettings())
    w = build_single_beam(Cell(), np.array([0, 3, -7]) / 64)
    frame = normaliser.find_frame(w)
    assert frame.beam.tolist() == [0, 3, 121]
    features = normaliser.normalise(w, frame)
    np.testing.assert_allclose(features - normaliser.output_offset, 0, atol=1e-3)


def test_the_polarisation_index_brings_a_beam_to_the_first_polarisation():
    cell = PRESETS["panel8x2"]
    beams = build_single_beam(replace(cell, polarisations=1), np.zeros(200))
    states = unit(draw_gaussian(np.random.default_rng(0), 200, 1, 2)).astype(np.complex64)
    w = (states[..., None] * beams[:, :, None]).reshape(200, cell.subbands, cell.ports)
    normaliser = Normaliser(cell, NormalisationSettings())
    power = normaliser.normalise(w, normaliser.find_frame(w)) ** 2
    assert (power[..., :16].sum(axis=(1, 2)) / power.sum(axis=(1, 2))).min() > 0.85


def test_the_bs_takes_the_strongest_uplink_beam_that_fits_the_header():
    normaliser = Normaliser(Cell(), NormalisationSettings(beam_bits=4))
    header = normaliser.build_header(
        normaliser.find_frame(build_single_beam(Cell(), np.array([37 / 64])))
    )
    assert header.tolist() == [[5, 0]]
    power = np.zeros((1, 128), np.float32)
    power[0, [5, 37, 90]] = 1, 2, 9
    assert normaliser.resolve_frame(header, power).beam.tolist() == [37]
