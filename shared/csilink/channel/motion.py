"""Moving users, whose channels can be computed at any time and speed. See docs/data.md."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Complex, Real, compute_phasor, split_into_chunks
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions, apply_impairments
from csilink.channel.paths import Paths
from csilink.channel.synthesis import Rays, draw_link_indices, draw_rays, draw_site_headings

PERIOD_S = 5e-3
"""The default time between a user's reports."""
_SPEED_OF_LIGHT_KMH = 3.6 * 299_792_458
_USERS_PER_BLOCK = 64


@dataclass(frozen=True)
class MovingUsers:
    """Users who each move horizontally in a straight line.

    A path keeps its angles, delay and power, and its phase rotates at its Doppler frequency.

    Attributes:
        doppler_cosine: `[user, path]`, the cosine of the angle between the user's velocity and the
            path's direction of arrival.
        impairment_seed: Seeds the timing offsets and calibration errors, which are constant.
    """

    paths: Paths
    cell: Cell
    conditions: Conditions
    downlink_rays: Rays
    uplink_rays: Rays
    doppler_cosine: Real
    impairment_seed: int

    @staticmethod
    def on(
        paths: Paths,
        cell: Cell,
        rng: np.random.Generator,
        conditions: Conditions = DEFAULT_CONDITIONS,
        ue_antennas: tuple[int, int] = (4, 4),
        bs_heading: Real | None = None,
    ) -> MovingUsers:
        """Place one user on each link, in a random direction of travel. See `draw_rays`."""
        downlink, uplink = draw_rays(paths, cell, rng, conditions, ue_antennas, bs_heading)
        zenith, azimuth = np.moveaxis(downlink.arrival_angles, -1, 0)
        travel_azimuth = rng.uniform(0, 2 * np.pi, (len(paths), 1))
        return MovingUsers(
            paths=paths,
            cell=cell,
            conditions=conditions,
            downlink_rays=downlink,
            uplink_rays=uplink,
            doppler_cosine=np.sin(zenith) * np.cos(azimuth - travel_azimuth),
            impairment_seed=int(rng.integers(2**63)),
        )

    def channel(self, time_s: float, speed_kmh: float | Real, *, uplink: bool = False) -> Complex:
        """Return one link's true channel, `[user, subband, ue_antenna, bs_antenna]`.

        `speed_kmh` is one value, or one for each user.
        """
        rays = self.uplink_rays if uplink else self.downlink_rays
        wavelengths_per_kmh = time_s * rays.carrier_hz / _SPEED_OF_LIGHT_KMH
        distance_wavelengths = np.reshape(speed_kmh, (-1, 1)) * wavelengths_per_kmh
        return rays.compute_channel(compute_phasor(self.doppler_cosine * distance_wavelengths))

    def compute_true_channels(self, time_s: float, speed_kmh: float | Real) -> Dataset:
        """Return the true channels of both links, with the users' labels."""
        return Dataset(
            h_dl=self.channel(time_s, speed_kmh),
            h_ul=self.channel(time_s, speed_kmh, uplink=True),
            cell=self.cell,
            los=self.paths.los,
            site=self.paths.site,
        )

    def estimate_channels(self, true: Dataset, rng: np.random.Generator) -> Dataset:
        """Return the estimates of these users' `true` channels. Only the noise comes from `rng`."""
        return apply_impairments(true, self.conditions, rng, impairment_seed=self.impairment_seed)


def moving_users(
    paths: Paths,
    cell: Cell,
    count: int,
    rng: np.random.Generator,
    conditions: Conditions = DEFAULT_CONDITIONS,
    ue_antennas: tuple[int, int] = (4, 4),
    *,
    together: bool = False,
) -> Iterator[MovingUsers]:
    """Yield `count` users in blocks, as their rays are large.

    The arguments are those of `draw_true_channels`.
    """
    link_indices = draw_link_indices(paths, count, rng)
    headings = draw_site_headings(paths, rng)[link_indices] if together else None
    for block in split_into_chunks(count, _USERS_PER_BLOCK):
        heading = None if headings is None else headings[block]
        links = paths[link_indices[block]]
        yield MovingUsers.on(links, cell, rng, conditions, ue_antennas, heading)
