import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.cell import Cell
from csilink.codecs.pathcode.pathsearch import PathSearch
from csilink.codecs.pathcode.ula import UlaFrontEnd

CELL = Cell()
SEARCH = PathSearch(CELL)
FIXED_PHASE_SEARCH = PathSearch(CELL, free_phases=False)


def build_channel(angles, delays, gains):
    """Return `[1, subband, ue_antenna, bs_antenna]`, from the signal model in `pathsearch`."""
    spatial = np.exp(2j * np.pi * np.outer(angles, SEARCH.element_positions))
    spectral = np.exp(-2j * np.pi * np.outer(delays, SEARCH.band))
    return np.einsum("pa,ps,pt->sat", gains, spectral, spatial)[None].astype(
        np.complex64, order="C"
    )


@given(angle=st.floats(-15.5, 15.5), delay=st.floats(-6, 6), phase=st.floats(0, 6))
def test_find_paths_locates_a_single_path_off_the_grid(angle, delay, phase):
    gain = np.exp(1j * phase) * np.array([[1, 1j]])
    angles, delays, gains, _ = FIXED_PHASE_SEARCH.find_paths(
        build_channel([angle], [delay], gain), 2
    )
    assert abs(angles[0, 0] - angle) < 0.005
    assert abs(delays[0, 0] - delay) < 0.03
    np.testing.assert_allclose(gains[0], [gain[0], [0, 0]], atol=0.02)


TRUE_PATHS = (
    [3.3, -8.6, 12.1],
    np.array([0.4, 2.7, -1.2]),
    np.array([[1, 1j], [0.6j, 0], [-0.3, 0.3]]),
)


@pytest.mark.parametrize("sounded", [slice(None), slice(6), slice(3, 10), slice(0, None, 2)])
def test_find_paths_orders_by_power_for_any_sounded_subbands_and_phases(sounded):
    factors = np.zeros(CELL.subbands, np.complex64)
    factors[sounded] = np.exp(1j * np.arange(CELL.subbands) ** 2)[sounded]
    paths = SEARCH.find_paths(build_channel(*TRUE_PATHS) * factors[:, None, None], 3)
    np.testing.assert_allclose(paths.angles[0], TRUE_PATHS[0], atol=0.05)
    np.testing.assert_allclose(paths.delays[0], TRUE_PATHS[1] - TRUE_PATHS[1][0], atol=0.1)
    np.testing.assert_allclose(paths.gains[0] / paths.gains[0, 0, 0], TRUE_PATHS[2], atol=0.08)
    assert paths.sounded_fraction[0] == pytest.approx(np.mean(factors != 0))


def test_sound_marks_an_end_fire_path_as_an_alias_only_at_wide_spacing():
    def sound_end_fire_path(spacing):
        cell = Cell(column_spacing=spacing)
        h = cell.compute_steering_vectors(np.array(0.95), np.array(0), uplink=True)
        return UlaFrontEnd(cell).sound(np.tile(h, (1, cell.subbands, 1, 1)))

    wide = sound_end_fire_path(0.6)
    narrow = sound_end_fire_path(0.45)
    assert wide["alias"][0, 0] == pytest.approx(0.95 * 0.6 * 32, abs=0.02)
    assert narrow["angle"][0, 0] == pytest.approx(0.95 * 0.45 * 32, abs=0.02)
    assert narrow["alias_chance"][0, 0] < 0.01 < 0.9 < wide["alias_chance"][0, 0]
