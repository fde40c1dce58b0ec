"""BCE's eigenvectors, and the SGCS that scores them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.sgcs import compute_sgcs
from csilink.codecs.imrunet.bce import enhance_correlation
from support import draw_gaussian


@given(st.integers(0, 999), st.integers(1, 8), st.integers(-30, 30))
def test_enhance_correlation_projects_the_reference_on_the_first_singular_vector(
    seed, antenna_count, exponent
):
    h = draw_gaussian(np.random.default_rng(seed), 3, 5, antenna_count, 16)
    v = np.linalg.svd(h.astype(complex))[2][..., 0, :].conj()
    projected = v * np.vecdot(v, h[:, :, 0].conj())[..., None]
    expected = projected / np.linalg.norm(projected, axis=-1, keepdims=True)
    np.testing.assert_allclose(enhance_correlation(h * 10.0**exponent), expected, atol=1e-4)


def test_enhance_correlation_projects_on_the_eigenspace_of_a_repeated_eigenvalue():
    rng = np.random.default_rng(0)
    u, v = (np.linalg.qr(draw_gaussian(rng, size, 4).astype(complex))[0] for size in (4, 32))
    h = (u * [2, 2, 1, 0.5]) @ v.conj().T
    expected = v[:, :2] @ v[:, :2].conj().T @ h[0].conj()
    actual = enhance_correlation(h[None, None])[0, 0]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)


def test_enhance_correlation_uses_the_second_antenna_if_the_first_is_zero():
    h = draw_gaussian(np.random.default_rng(0), 4, 13, 4, 32)
    h[:, :, 0] = 0
    np.testing.assert_allclose(enhance_correlation(h), enhance_correlation(h[:, :, 1:]), atol=1e-6)


def test_compute_sgcs_is_squared_and_ignores_each_subbands_scale():
    ideal = np.array([[1, 0], [1, 0]]).reshape(1, 2, 2, 1)
    precoder = np.array([[3j, 0], [0.5, 0.5j * 3**0.5]]).reshape(1, 2, 2, 1)
    np.testing.assert_allclose(compute_sgcs(ideal, precoder), [[(1 + 0.25) / 2]], atol=1e-6)
