"""One drop. Every codec gets the same users, channels and random draws, so outcomes are paired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np
import torch
from sionna.phy import config
from threadpoolctl import threadpool_limits

from csilink.arrays import Complex, Real
from csilink.channel.dataset import Dataset
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import Paths
from csilink.channel.synthesis import draw_site_headings
from csilink.codecs import Codec
from csilink.lab.datasets.tr38901 import draw_dense_urban_users
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.sector import Sector
from csilink.lab.simulation.setup import (
    INDOOR_FRACTION,
    INDOOR_KMH,
    OUTDOOR_KMH,
    SLOT_S,
    WARM_UP_SLOTS,
    Setup,
)

_MAX_SNR = 1e6
_MIN_SNR = 1e-20
_MIN_PATH_GAIN = 1e-100
_sionna_lock = Lock()
"""Sionna has one seed for all threads, and a cluster's worker may have several threads."""


@dataclass(frozen=True)
class _DroppedUsers:
    """The users of one drop.

    Attributes:
        speed_kmh: One for all users, or `[user]`.
        amplitude_scale: `[user]`, which normalises a channel to a BS power and a noise power of 1.
    """

    channels: MovingUsers
    speed_kmh: float | Real
    amplitude_scale: Real


def run_drop(
    setup: Setup, drop_index: int, codecs: Sequence[Codec], paths: Paths | None = None
) -> list[Outcome]:
    """Return each codec's outcome, with one user on each link of `paths`, or in dense urban."""
    with _sionna_lock, threadpool_limits(1):
        torch.set_num_threads(1)
        config.device = "cpu"
        rng = np.random.default_rng([setup.seed, drop_index])
        users = _drop_users(setup, paths, rng)
        sectors = [Sector(codec, setup) for codec in codecs]
        _run_slots(setup, users, sectors, rng)
        return [sector.compute_outcome() for sector in sectors]


def _run_slots(
    setup: Setup, users: _DroppedUsers, sectors: Sequence[Sector], rng: np.random.Generator
) -> None:
    """Sound, report and transmit in every sector, slot by slot."""
    channels = users.channels
    for slot in range(WARM_UP_SLOTS + setup.slots):
        if slot % setup.sounding_ms == 0:
            # The SRS is one slot earlier, as the BS may need it to precode its CSI-RS.
            true = channels.compute_true_channels((slot - 1) * SLOT_S, users.speed_kmh)
            h_ul = channels.estimate_channels(true, rng).h_ul
        h_dl = channels.channel(slot * SLOT_S, users.speed_kmh)
        h_normalised = h_dl * users.amplitude_scale[:, None, None, None]
        bler_draws = rng.random(setup.users)
        if slot % setup.period_ms == 0:
            estimated = channels.estimate_channels(Dataset(h_dl, None, setup.cell), rng)
            snr_db = 10 * np.log10(_compute_mean_gain(h_normalised).clip(_MIN_SNR))
            for sector in sectors:
                sector.send_reports(slot, replace(estimated, h_ul=h_ul), snr_db)
        for sector in sectors:
            sector.transmit_slot(slot, h_normalised, bler_draws)


def _drop_users(setup: Setup, paths: Paths | None, rng: np.random.Generator) -> _DroppedUsers:
    """Draw the users' channels and speeds. Without `paths`, other sectors add to their noise."""
    if paths is None:
        attached = draw_dense_urban_users(setup.users, setup.cell, seed=int(rng.integers(2**32)))
        paths = attached.paths
        is_indoors = attached.is_indoors
        noise_power = attached.interference_gain + setup.noise_power
    else:
        is_indoors = rng.random(setup.users) < INDOOR_FRACTION
        noise_power = np.full(setup.users, setup.noise_power)
    ue_antennas = (setup.ue_antennas, setup.ue_antennas)
    bs_heading = draw_site_headings(paths, rng)
    channels = MovingUsers.on(paths, setup.cell, rng, setup.conditions, ue_antennas, bs_heading)
    gain = _compute_mean_gain(channels.channel(time_s=0, speed_kmh=0)).clip(_MIN_PATH_GAIN)
    snr = gain / noise_power if setup.snr_db is None else 10 ** (setup.snr_db / 10)
    default_speed_kmh = np.where(is_indoors, INDOOR_KMH, OUTDOOR_KMH)
    return _DroppedUsers(
        channels=channels,
        speed_kmh=default_speed_kmh if setup.speed_kmh is None else setup.speed_kmh,
        amplitude_scale=np.sqrt(np.minimum(snr, _MAX_SNR) / gain),
    )


def _compute_mean_gain(h: Complex) -> Real:
    """Return each user's mean power gain between two antennas, `[user]`."""
    gain: Real = np.mean(np.square(np.abs(h), dtype=np.float64), axis=(1, 2, 3))
    return gain
