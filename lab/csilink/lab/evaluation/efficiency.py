"""Spectral efficiency on the true downlink, for a single user and for MU-MIMO groups of four.

Channels are `[sample, subband, ue_antenna, bs_antenna]`, and precoders are
`[sample, subband, bs_antenna, layer]`. Layers share the power equally, and receivers are MMSE.
"""

import numpy as np

from csilink.arrays import Array, Complex, Ints, Real, normalise_gain
from csilink.channel.quality import mmse_sinr
from csilink.phy.zero_forcing import compute_zero_forcing_beams

SNRS_DB = (-20, -10, 0, 10, 20)
"""The BS's total power times a sample's mean gain between two antennas, over the noise power."""
MU_GROUP_SIZE = 4


def draw_mu_groups(site: Array | None, sample_count: int, rng: np.random.Generator) -> Ints:
    """Return random groups of sample indices, `[group, user]`, in which no sample is repeated.

    A group's samples share a `site`, unless no site has enough samples for a group.
    """
    indices = rng.permutation(sample_count)
    groups = _split_into_groups(indices)
    if site is not None:
        indices = indices[np.argsort(site[indices], kind="stable")]
        _, site_starts = np.unique(site[indices], return_index=True)
        site_indices = np.split(indices, site_starts[1:])
        groups_within_sites = np.concatenate([_split_into_groups(each) for each in site_indices])
        if len(groups_within_sites):
            groups = groups_within_sites
    return rng.permutation(groups)


def _split_into_groups(indices: Ints) -> Ints:
    group_count = len(indices) // MU_GROUP_SIZE
    return indices[: group_count * MU_GROUP_SIZE].reshape(group_count, MU_GROUP_SIZE)


def compute_link_rate(h: Complex, precoder: Complex, snr_db: float) -> Real:
    """Return a single user's rate in bit/s/Hz, `[sample]`. A layer of zeros takes no power."""
    active_layer_count = np.count_nonzero(precoder.any(axis=(1, 2)), axis=1).clip(1)
    boost_db = 10 * np.log10(precoder.shape[3] / active_layer_count)
    rate: Real = _compute_layer_rates(normalise_gain(h) @ precoder, snr_db + boost_db).sum(axis=1)
    return rate


def compute_su_efficiency(h: Complex, precoder: Complex) -> Real:
    """Return a single user's rate in bit/s/Hz at each of `SNRS_DB`, `[sample, snr]`."""
    efficiency: Real = _sweep_snr(normalise_gain(h) @ precoder).sum(axis=1)
    return efficiency


def compute_mu_efficiency(h: Complex, precoder: Complex) -> Real:
    """Return the sum rate of each sample's group in bit/s/Hz at each of `SNRS_DB`, `[sample, snr]`.

    Every `MU_GROUP_SIZE` consecutive samples are a group, which is served by zero-forcing.
    """
    _, subband_count, port_count, rank = precoder.shape
    by_group = precoder.reshape(-1, MU_GROUP_SIZE, subband_count, port_count, rank)
    vectors = np.moveaxis(by_group, 1, 3).reshape(len(by_group), subband_count, port_count, -1)
    beams = np.repeat(compute_zero_forcing_beams(vectors), MU_GROUP_SIZE, axis=0)
    rates = _sweep_snr(normalise_gain(h) @ beams)
    # [group, receiving user, addressed user, layer, snr]: a user decodes only its own layers.
    rates = rates.reshape(-1, MU_GROUP_SIZE, MU_GROUP_SIZE, rank, len(SNRS_DB))
    return np.repeat(np.einsum("guuls->gs", rates), MU_GROUP_SIZE, axis=0)


def _sweep_snr(effective: Complex) -> Real:
    """Return each layer's rate in bit/s/Hz at each of `SNRS_DB`, `[sample, layer, snr]`."""
    snrs_db = [np.full(len(effective), float(snr_db)) for snr_db in SNRS_DB]
    return np.stack([_compute_layer_rates(effective, snr_db) for snr_db in snrs_db], axis=-1)


def _compute_layer_rates(effective: Complex, snr_db: Real) -> Real:
    """Return each layer's Shannon rate in bit/s/Hz, averaged over subbands: `[sample, layer]`."""
    rates: Real = np.log2(1 + mmse_sinr(effective, snr_db)).mean(axis=1)
    return rates
