"""Links from the channel models of TR 38.901, drawn by Sionna PHY and stored ray by ray.

Sionna's models have no FDD mode. From a list of rays, the synthesiser makes an uplink for any cell:
the same rays and the same physical array, with what clause 7.6.5 draws for each carrier.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from sionna.phy import config
from sionna.phy.channel import gen_single_sector_topology, tr38901
from sionna.sys import gen_tr38901_multicell_topology

from csilink.arrays import Array, Mask, Real, split_into_chunks
from csilink.channel.cell import Cell
from csilink.channel.paths import Paths
from csilink.channel.synthesis import compute_port_pattern

DYNAMIC_RANGE_DB = 60.0
DENSE_URBAN_ISD_M = 200.0
"""The inter-site distance."""
_SECTOR_COUNT = 57
"""19 sites of three sectors each."""
_POLARISATION_PAIRS = 4
_LINKS_PER_DRAW = 100
_USERS_PER_DRAW = 10
_SUBCLUSTER_DELAYS = np.repeat([0, 1.28, 2.56, 1.28, 0], [8, 4, 4, 2, 2])
"""Table 7.5-5: each ray's delay in the two strongest clusters, in cluster delay spreads."""
_ANGLE_NAMES = ("zod", "aod", "zoa", "aoa")
"""Sionna's names for the zenith and the azimuth of departure, and then of arrival."""


def draw_links(
    model: str, count: int, cell: Cell, delay_spread_s: float, seed: int
) -> Iterator[Paths]:
    """Yield `count` links of `dense-urban`, `uma`, `umi` or `cdl-a` to `cdl-e`, in chunks.

    The BS has the standard's sector element, and the UE isotropic ones. `uma` and `umi` drop one
    UE in each sector, 80% of them indoors. Only CDL uses `delay_spread_s`.
    """
    config.seed = seed
    if model == "dense-urban":
        yield from (users.paths for users in _iter_dense_urban_users(count, cell))
        return
    extractor = _RayExtractor(cell.downlink_hz)
    for chunk in split_into_chunks(count, _LINKS_PER_DRAW):
        link_count = chunk.stop - chunk.start
        if model.startswith("cdl"):
            links = extractor.draw_cdl_links(model[-1].upper(), delay_spread_s, link_count)
        else:
            topology = gen_single_sector_topology(link_count, 1, model)
            links = extractor.draw_scenario_links(model, topology)
        yield links.strongest(DYNAMIC_RANGE_DB)


@dataclass(frozen=True)
class AttachedUsers:
    """Users of a network, each with the link from its serving sector, which is the strongest.

    Attributes:
        is_indoors: `[user]`.
        interference_gain: `[user]`, the sum over all other sectors of the mean power gain between
            a port and a UE antenna.
    """

    paths: Paths
    is_indoors: Mask
    interference_gain: Real


def draw_dense_urban_users(count: int, cell: Cell, seed: int) -> AttachedUsers:
    """Draw users of TR 38.843's dense urban. All sectors are equivalent, so they can share one."""
    config.seed = seed
    chunks = list(_iter_dense_urban_users(count, cell))
    return AttachedUsers(
        paths=Paths.concatenate([users.paths for users in chunks]),
        is_indoors=np.concatenate([users.is_indoors for users in chunks]),
        interference_gain=np.concatenate([users.interference_gain for users in chunks]),
    )


def _iter_dense_urban_users(count: int, cell: Cell) -> Iterator[AttachedUsers]:
    """Yield `count` users in chunks, after drawing each one's links from all sectors."""
    extractor = _RayExtractor(cell.downlink_hz)
    for chunk in split_into_chunks(count, _USERS_PER_DRAW):
        user_count = chunk.stop - chunk.start
        topology, is_indoors = _draw_dense_urban_topology(user_count, cell.downlink_hz)
        links = extractor.draw_scenario_links("uma", topology)
        ray_power = np.sum(np.square(np.abs(links.gain), dtype=np.float64), axis=(2, 3))
        ray_power /= _POLARISATION_PAIRS
        ray_power *= compute_port_pattern(np.cos(links.angles[..., 0]), cell) ** 2
        gain = ray_power.sum(axis=1).reshape(_SECTOR_COUNT, user_count)
        serving_links = links[gain.argmax(axis=0) * user_count + np.arange(user_count)]
        yield AttachedUsers(
            paths=serving_links.strongest(DYNAMIC_RANGE_DB),
            is_indoors=is_indoors,
            interference_gain=gain.sum(axis=0) - gain.max(axis=0),
        )


def _draw_dense_urban_topology(user_count: int, carrier_hz: float) -> tuple[tuple[Any, ...], Mask]:
    """Return the arguments of Sionna's `set_topology`, and which of its users are indoors."""
    (
        ue_location,
        bs_location,
        ue_orientation,
        bs_orientation,
        ue_velocity,
        is_indoors,
        _,
        wrapped_bs_location,
        bs_site_ids,
        _,
        indoor_distance,
    ) = gen_tr38901_multicell_topology("uma", 1, 1, carrier_hz, isd=DENSE_URBAN_ISD_M)
    bs_orientation[..., 1:] = 0  # The array is upright: the tilt is in the cell's ports.
    ue_orientation[..., 0] = torch.as_tensor(config.np_rng.uniform(-np.pi, np.pi, _SECTOR_COUNT))
    # Sionna drops one user in each sector, of whom only these are kept.
    users = config.np_rng.choice(_SECTOR_COUNT, user_count, replace=False).tolist()
    topology = (
        ue_location[:, users],
        bs_location,
        ue_orientation[:, users],
        bs_orientation,
        ue_velocity[:, users],
        is_indoors[:, users],
        None,  # The line-of-sight state, which the model then draws.
        wrapped_bs_location[:, :, users],
        bs_site_ids,
        None,  # The tracks for spatial consistency.
        indoor_distance[..., users],
    )
    return topology, _to_numpy(is_indoors[0, users])


def _to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.cpu().numpy()


class _RayExtractor(torch.nn.Module):
    """Replaces a Sionna model's coefficient generator, and makes each ray a cluster of its own.

    Sionna has no public way to keep the rays apart, which is why its version is pinned. It returns
    only gains and delays, so `forward` stores each draw's angles and line-of-sight states here.
    """

    _angles: Array
    _los: Array

    def __init__(self, carrier_hz: float) -> None:
        super().__init__()
        self._carrier_hz = carrier_hz
        bs_antenna = tr38901.Antenna("dual", "VH", "38.901", carrier_hz)
        ue_antenna = tr38901.Antenna("dual", "VH", "omni", carrier_hz)
        self._antennas = {"bs_array": bs_antenna, "ut_array": ue_antenna}
        self._generate_coefficients = tr38901.ChannelCoefficientsGenerator(
            carrier_hz, bs_antenna, ue_antenna, subclustering=False
        )

    def draw_cdl_links(self, profile: str, delay_spread_s: float, link_count: int) -> Paths:
        """Draw links of the CDL `profile`, "A" to "E"."""
        channel = tr38901.CDL(profile, delay_spread_s, self._carrier_hz, **self._antennas)
        channel._cir_gen = self
        return self._build_paths(*channel(link_count, 1, 1.0))

    def draw_scenario_links(self, model: str, topology: tuple[Any, ...]) -> Paths:
        """Draw the link from each BS to each UE of a topology, in `uma` or `umi`."""
        scenario = tr38901.UMi if model == "umi" else tr38901.UMa
        channel = scenario(self._carrier_hz, "low", direction="downlink", **self._antennas)
        channel.set_topology(*topology)
        channel._cir_sampler = self
        return self._build_paths(*channel(1, 1.0))

    def _build_paths(self, gain: torch.Tensor, delay: torch.Tensor) -> Paths:
        """Convert a model's output. Links run over the batch, then the BSs, and fastest the UEs."""
        # From [batch, ue, ue_polarisation, bs, bs_polarisation, ray, time].
        link_gain = _to_numpy(gain[..., 0].permute(0, 3, 1, 5, 2, 4).flatten(0, 2))
        delay_s = _to_numpy(delay.transpose(1, 2).flatten(0, 2))
        return Paths.from_arrays(delay_s, self._angles, link_gain, self._los, oriented=True)

    def forward(
        self,
        num_time_samples: int,
        sampling_frequency: float,
        k_factor: torch.Tensor,
        rays: Any,
        topology: Any,
        c_ds: torch.Tensor | None = None,
    ) -> Any:
        """Return each ray's gain and delay. The arguments are those of Sionna's own generator."""
        shape = rays.aod.shape  # [batch, bs, ue, cluster, ray]
        delays = rays.delays[..., None].expand(shape)
        if c_ds is not None:
            is_split = torch.zeros_like(rays.powers).scatter(-1, rays.powers.topk(2).indices, 1)
            offsets = torch.tensor(_SUBCLUSTER_DELAYS).to(is_split)
            delays = delays + (is_split * c_ds[..., None])[..., None] * offsets

        def flatten_rays(values: torch.Tensor, direct_ray: torch.Tensor) -> torch.Tensor:
            """Put all rays on one axis, after an empty one to which Sionna adds the direct ray."""
            first = direct_ray.expand(shape[:3])[..., None]
            return torch.cat([first, values.expand(shape).flatten(3)], dim=3)

        angles = {
            name: flatten_rays(getattr(rays, name), getattr(topology, f"los_{name}"))
            for name in _ANGLE_NAMES
        }
        zero = torch.zeros_like(k_factor)
        delays = flatten_rays(delays, zero)
        separate_rays = tr38901.Rays(
            # Sionna sorts its gains by delay, which would separate them from their angles.
            delays=torch.arange(delays.shape[-1]).to(delays).expand(delays.shape),
            powers=flatten_rays(rays.powers[..., None] / shape[-1], zero),
            xpr=flatten_rays(rays.xpr, zero + 1)[..., None],
            **{name: angle[..., None] for name, angle in angles.items()},
        )

        zod, aod, zoa, aoa = (_to_numpy(angle.flatten(0, 2)) for angle in angles.values())
        bs_orientation, ue_orientation = (
            _to_numpy(orientation.expand(*shape[:3], 3).flatten(0, 2))
            for orientation in (
                topology.tx_orientations[:, :, None],
                topology.rx_orientations[:, None],
            )
        )
        departure = _to_array_frame(zod, aod, bs_orientation)
        arrival = _to_array_frame(zoa, aoa, ue_orientation)
        self._angles = np.stack([*departure, *arrival], axis=-1, dtype=np.float32)
        self._los = _to_numpy(topology.los.flatten())
        gains, _ = self._generate_coefficients(
            num_time_samples, sampling_frequency, k_factor, separate_rays, topology
        )
        return gains, delays


def _to_array_frame(zenith: Array, azimuth: Array, orientation: Array) -> tuple[Array, Array]:
    """Convert global directions, `[link, ray]` in radians, to an array's frame (clause 7.1).

    Args:
        orientation: `[link, 3]`, the array's bearing, downtilt and slant in radians.
    """
    horizontal = np.sin(zenith)
    direction = np.stack(
        [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.cos(zenith)], axis=-1
    )
    x, y, z = np.moveaxis(direction @ Rotation.from_euler("ZYX", orientation).as_matrix(), -1, 0)
    return np.arccos(np.clip(z, -1, 1)), np.arctan2(y, x)
