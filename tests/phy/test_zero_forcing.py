import numpy as np

from csilink.arrays import unit
from csilink.phy.zero_forcing import compute_zero_forcing_beams
from support import draw_gaussian


def draw_vectors(layer_count):
    """Return unit-norm vectors `[subband, bs_antenna, layer]`."""
    return unit(draw_gaussian(np.random.default_rng(0), 3, layer_count, 16)).swapaxes(1, 2)


def test_beams_are_the_normalised_pseudo_inverse():
    vectors = draw_vectors(5)
    expected = np.linalg.pinv(vectors.conj().swapaxes(1, 2))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(compute_zero_forcing_beams(vectors), expected, atol=1e-3)


def test_equal_vectors_keep_their_direction_and_a_zero_vector_gets_a_zero_beam():
    vectors = draw_vectors(1) * np.array([1, 1, 0])
    np.testing.assert_allclose(compute_zero_forcing_beams(vectors), vectors, atol=1e-5)
