"""The draws of TR 38.901 clause 7.6.5 for each carrier: shadowing and polarisation phases."""

import numpy as np

from csilink.arrays import Complex, Ints, compute_phasor
from csilink.channel.paths import Paths

SHADOWING_DB = 3 * 2**0.5
"""The standard deviation of a cluster's power difference between the carriers.

Each carrier has its own shadowing of 3 dB, and the stored rays include the downlink's.
"""
_NO_CLUSTER = -1
# The two strongest clusters are split into sub-clusters of 10, 6 and 4 rays (table 7.5-5).
_FIRST_SUBCLUSTER_RAYS = 10
_MAX_LATER_SUBCLUSTER_RAYS = 6


def draw_carrier_gains(paths: Paths, rng: np.random.Generator) -> tuple[Complex, Complex]:
    """Return `paths.gain` for the downlink and the uplink. A path in no cluster is unchanged."""
    if not paths.oriented.any():
        return paths.gain, paths.gain
    cluster = assign_clusters(paths)
    is_clustered = cluster != _NO_CLUSTER
    phase_cycles = rng.random((2, *paths.gain.shape), np.float32)
    downlink, uplink = paths.gain * compute_phasor(
        np.where(is_clustered[..., None, None], phase_cycles, 0)
    )

    shadowing_db = np.take_along_axis(rng.normal(0, SHADOWING_DB, cluster.shape), cluster, axis=1)
    power_ratio = 10 ** (shadowing_db / 10)
    # The clusters' total power is fixed (eq. 7.5-6), so shadowing leaves the path loss unchanged.
    power = np.sum(np.square(np.abs(paths.gain), dtype=np.float64), axis=(2, 3))
    power = np.where(is_clustered, power, 0)
    total_power = power.sum(axis=1, keepdims=True)
    shadowed_power = (power * power_ratio).sum(axis=1, keepdims=True)
    power_ratio = power_ratio * total_power / np.where(shadowed_power > 0, shadowed_power, 1)
    power_ratio = np.where(is_clustered, power_ratio, 1)
    return downlink, uplink * np.sqrt(power_ratio, dtype=np.float32)[..., None, None]


def assign_clusters(paths: Paths) -> Ints:
    """Return each ray's cluster index, `[link, path]`; -1 for the direct ray or a traced path.

    The rays of a cluster, or of a sub-cluster, share a delay. Sub-clusters follow each other in
    delay, so a group of at most 6 rays joins the latest earlier group of 7 to 10.
    """
    is_ray = np.asarray(paths.gain.any(axis=(2, 3))) & paths.oriented[:, None]
    is_ray[:, 0] &= ~paths.los
    cluster = np.full(is_ray.shape, _NO_CLUSTER)
    for link, (delay_s, rays) in enumerate(zip(paths.delay_s, is_ray, strict=True)):
        _, ray_group, group_size = np.unique(delay_s[rays], return_inverse=True, return_counts=True)
        groups = np.arange(len(group_size))
        is_small = group_size <= _MAX_LATER_SUBCLUSTER_RAYS
        is_first_subcluster = ~is_small & (group_size <= _FIRST_SUBCLUSTER_RAYS)
        latest_first = np.maximum.accumulate(np.where(is_first_subcluster, groups, _NO_CLUSTER))
        group_cluster = np.where(is_small & (latest_first != _NO_CLUSTER), latest_first, groups)
        cluster[link, rays] = np.where(group_size > 1, group_cluster, _NO_CLUSTER)[ray_group]
    return cluster
