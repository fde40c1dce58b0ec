"""Links of random clusters, far richer than ray tracing finds. They use no standard's table.

docs/training.md lists the distributions. Arrays are `[link, cluster, ray]`, or broadcast to it.
"""

import numpy as np

from csilink.arrays import Real
from csilink.channel.paths import Paths

MIN_CLUSTER_COUNT = 4
MAX_CLUSTER_COUNT = 20
RAY_COUNT = 5
_VALIDATION_FRACTION = 0.05
_MAX_ECHO_PROBABILITY = 0.6
_LOS_PROBABILITY = 0.15
_SECTOR_PROBABILITY = 0.6
_ORIENTED_PROBABILITY = 0.7
_SECTOR_BEAMWIDTH_DEG = 65


def draw_random_clusters(link_count: int, seed: int = 0) -> Paths:
    """Draw links that each have their own spreads and site. The last 5% are for validation.

    Most are `oriented`, so that the synthesiser shadows their clusters anew on the uplink, as
    TR 38.901 clause 7.6.5 does. The others keep their powers, as in most link simulators.
    """
    rng = np.random.default_rng(seed)
    link_shape = link_count, 1, 1
    cluster_shape = link_count, MAX_CLUSTER_COUNT, 1
    cluster_index = np.arange(MAX_CLUSTER_COUNT)[:, None]

    def uniform(low: float, high: float) -> Real:
        return rng.uniform(low, high, link_shape)

    def log_uniform(low: float, high: float) -> Real:
        return np.exp(uniform(np.log(low), np.log(high)))

    relative_delay = np.sort(rng.exponential(size=cluster_shape), axis=1)
    relative_delay -= relative_delay[:, :1]
    power = np.exp(-relative_delay * uniform(0.8, 2.2))
    power *= 10 ** (rng.normal(size=cluster_shape) * uniform(0.2, 0.6))
    cluster_counts = rng.integers(MIN_CLUSTER_COUNT, MAX_CLUSTER_COUNT + 1, link_shape)
    power = np.where(cluster_index < cluster_counts, power, 0)
    # An echo leaves the BS in the direction of the cluster before it.
    is_echo = rng.random(cluster_shape) < uniform(0, _MAX_ECHO_PROBABILITY)
    source_cluster = np.maximum.accumulate(np.where(is_echo, 0, cluster_index), axis=1)

    def draw_angles(
        mean_deg: Real, cluster_spread_deg: Real, ray_spread_deg: Real, *, at_bs: bool
    ) -> Real:
        centres = rng.normal(size=cluster_shape)
        if at_bs:
            centres = np.take_along_axis(centres, source_cluster, axis=1)
        rays = rng.normal(size=(link_count, MAX_CLUSTER_COUNT, RAY_COUNT))
        return np.radians(mean_deg + cluster_spread_deg * centres + ray_spread_deg * rays)

    bs_zenith = draw_angles(uniform(88, 105), log_uniform(0.5, 8), log_uniform(0.3, 3), at_bs=True)
    bs_azimuth = draw_angles(uniform(-60, 60), uniform(4, 55), log_uniform(0.7, 5), at_bs=True)
    ue_zenith = draw_angles(uniform(70, 95), log_uniform(3, 20), log_uniform(2, 7), at_bs=False)
    ue_azimuth = draw_angles(uniform(-180, 180), uniform(20, 90), log_uniform(4, 20), at_bs=False)
    angles = np.stack([bs_zenith, bs_azimuth, ue_zenith, ue_azimuth], axis=-1)

    power = np.repeat(power / power.sum(axis=1, keepdims=True) / RAY_COUNT, RAY_COUNT, axis=2)
    is_los = rng.random(link_count) < _LOS_PROBABILITY
    power[is_los, 0, 0] = 10 ** rng.uniform(-0.5, 1.3, np.count_nonzero(is_los))
    has_sector = rng.random(link_shape) < _SECTOR_PROBABILITY
    sector_loss_bel = np.minimum(1.2 * (bs_azimuth / np.radians(_SECTOR_BEAMWIDTH_DEG)) ** 2, 3)
    power *= 10 ** -np.where(has_sector, sector_loss_bel, 0)
    cross_polar_gain = 10 ** (-uniform(5, 12)[..., None, None] / 20)
    gain = np.sqrt(power)[..., None, None] * (np.eye(2) + cross_polar_gain * (1 - np.eye(2)))
    delay_s = np.repeat(relative_delay * log_uniform(20e-9, 900e-9), RAY_COUNT, axis=2)
    is_validation = np.arange(link_count) >= int((1 - _VALIDATION_FRACTION) * link_count)
    return Paths(
        delay_s=delay_s.reshape(link_count, -1).astype(np.float32),
        angles=angles.reshape(link_count, -1, 4).astype(np.float32),
        gain=gain.reshape(link_count, -1, 2, 2).astype(np.complex64),
        los=is_los,
        site=np.char.add("clusters-", np.arange(link_count).astype(str)),
        split=np.where(is_validation, "validation", "train"),
        oriented=rng.random(link_count) < _ORIENTED_PROBABILITY,
    )
