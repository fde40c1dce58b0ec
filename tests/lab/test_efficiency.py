import numpy as np
import pytest

from csilink.channel.layers import singular_vectors
from csilink.lab.evaluation.efficiency import (
    SNRS_DB,
    compute_link_rate,
    compute_mu_efficiency,
    compute_su_efficiency,
    draw_mu_groups,
)
from support import draw_gaussian

SNR = 10 ** (np.array(SNRS_DB) / 10)


def test_mu_efficiency_gives_each_orthogonal_user_a_quarter_of_the_power():
    h = np.tile(np.fft.fft(np.eye(32))[:4, None, None], (13, 1, 1)).astype(np.complex64) * 1e-9
    precoder = singular_vectors(h, 1)[0]
    np.testing.assert_allclose(
        compute_su_efficiency(h, precoder), [np.log2(1 + 32 * SNR)] * 4, rtol=1e-4
    )
    np.testing.assert_allclose(
        compute_mu_efficiency(h, precoder), [4 * np.log2(1 + 8 * SNR)] * 4, rtol=1e-4
    )


@pytest.mark.parametrize("rank", [1, 2])
def test_mu_efficiency_matches_zero_forcing_with_an_explicit_mmse_receiver(rank):
    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 4, 1, 2, 32)
    precoder = draw_gaussian(rng, 4, 1, 32, rank)
    precoder /= np.linalg.norm(precoder, axis=2, keepdims=True)
    beams = np.linalg.pinv(np.hstack(precoder[:, 0]).conj().T)
    beams /= np.linalg.norm(beams, axis=0)
    sum_rate = 0
    for layer in range(4 * rank):
        user_h = h[layer // rank, 0]
        effective = user_h / np.sqrt(np.mean(np.abs(user_h) ** 2)) @ beams
        interference = np.delete(effective, layer, axis=1)
        covariance = 4 * rank * np.eye(2) + interference @ interference.conj().T
        sum_rate += np.log2(
            1 + (effective[:, layer].conj() @ np.linalg.solve(covariance, effective[:, layer])).real
        )
    assert compute_mu_efficiency(h, precoder)[0, SNRS_DB.index(0)] == pytest.approx(
        sum_rate, rel=1e-3
    )


def test_link_rate_gives_no_power_to_layers_of_zeros():
    h = draw_gaussian(np.random.default_rng(0), 3, 2, 4, 8)
    precoder = singular_vectors(h, 4)[0]
    expected = compute_su_efficiency(h, precoder[..., :2])[:, SNRS_DB.index(10)]
    np.testing.assert_allclose(
        compute_link_rate(h, precoder * [1, 1, 0, 0], 10), expected, rtol=1e-4
    )


def test_draw_mu_groups_stays_within_a_site_unless_none_has_four_samples():
    rng = np.random.default_rng(0)
    site = np.array(list("abcabcabaabaaaab"))
    groups = draw_mu_groups(site, len(site), rng)
    assert sorted("".join(group) for group in site[groups]) == ["aaaa", "aaaa", "bbbb"]
    assert len(np.unique(groups)) == 12
    assert draw_mu_groups(np.arange(9), 9, rng).shape == (2, 4)
