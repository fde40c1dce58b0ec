"""Synthesising downlink and uplink channels from paths. The model is stated in docs/data.md."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from csilink.arrays import Array, Complex, Ints, Real, compute_phasor, split_into_chunks
from csilink.channel.cell import Cell
from csilink.channel.clusters import draw_carrier_gains
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions, apply_impairments
from csilink.channel.paths import Paths, shipped_paths
from csilink.channel.port_phases import add_port_phases

_SAMPLES_PER_CHUNK = 64
"""Rays are drawn for this many samples at a time, so a seed's channels depend on it."""
_DUAL_POLARISED_PORTS = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
"""`[field component, port]`: the vertical and horizontal parts of ports slanted by ±45°."""
_VERTICAL_PORT = np.array([[1], [0]])
_DIFFUSE_RAYS_PER_PATH = 3
_DIFFUSE_SPREAD_RAD = np.radians([1, 2, 5, 15])
"""The standard deviation of each of `Paths.angles`, about the parent path's."""
_DIFFUSE_MEAN_DELAY_S = 30e-9


def synthesise(
    paths: Paths,
    cell: Cell,
    count: int,
    rng: np.random.Generator,
    conditions: Conditions = DEFAULT_CONDITIONS,
    ue_antennas: tuple[int, int] = (4, 4),
) -> Dataset:
    """Draw `count` samples as the UE and the BS estimate them. See `draw_true_channels`."""
    return apply_impairments(
        draw_true_channels(paths, cell, count, rng, conditions, ue_antennas), conditions, rng
    )


def draw_true_channels(
    paths: Paths,
    cell: Cell,
    count: int,
    rng: np.random.Generator,
    conditions: Conditions,
    ue_antennas: tuple[int, int],
    *,
    together: bool = False,
) -> Dataset:
    """Draw `count` samples without estimation errors. No link is reused before all are used.

    Args:
        ue_antennas: The number on the downlink, and on the uplink.
        together: Whether all users of a site share one heading of the BS array, as MU-MIMO needs.
            Otherwise each sample has its own heading, which gives more variety.
    """
    (data,) = iter_true_channels(
        paths, cell, count, rng, conditions, ue_antennas, block_size=count, together=together
    )
    return data


def iter_true_channels(
    paths: Paths,
    cell: Cell,
    count: int,
    rng: np.random.Generator,
    conditions: Conditions,
    ue_antennas: tuple[int, int],
    *,
    block_size: int,
    together: bool = False,
) -> Iterator[Dataset]:
    """Yield the samples of `draw_true_channels` in blocks. `block_size` changes no value."""
    link_indices = draw_link_indices(paths, count, rng)
    headings = draw_site_headings(paths, rng)[link_indices] if together else None

    def iter_samples() -> Iterator[tuple[Complex, Complex]]:
        for chunk in split_into_chunks(count, _SAMPLES_PER_CHUNK):
            heading = None if headings is None else headings[chunk]
            links = paths[link_indices[chunk]]
            downlink, uplink = draw_rays(links, cell, rng, conditions, ue_antennas, heading)
            yield from zip(downlink.compute_channel(), uplink.compute_channel(), strict=True)

    samples = iter_samples()
    for block in split_into_chunks(count, block_size):
        indices = link_indices[block]
        h_dl = np.empty((len(indices), cell.subbands, ue_antennas[0], cell.ports), np.complex64)
        h_ul = np.empty((len(indices), cell.subbands, ue_antennas[1], cell.ports), np.complex64)
        for row in range(len(indices)):
            h_dl[row], h_ul[row] = next(samples)
        yield Dataset(h_dl, h_ul, cell, los=paths.los[indices], site=paths.site[indices])


def draw_site_headings(paths: Paths, rng: np.random.Generator) -> Real:
    """Return a random heading of the BS array in radians, `[link]`, which a site's links share."""
    sites, site_index = np.unique(paths.site, return_inverse=True)
    return rng.uniform(0, 2 * np.pi, len(sites))[site_index]


def draw_link_indices(paths: Paths, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` random link indices. No link is repeated before all have been drawn."""
    permutation_count = math.ceil(count / len(paths))
    return np.concatenate([rng.permutation(len(paths)) for _ in range(permutation_count)])[:count]


def florence(count: int, cell: Cell, seed: int = 0) -> Dataset:
    """Draw samples from the shipped test city, on which no shipped codec was trained or tuned."""
    return synthesise(shipped_paths("test"), cell, count, np.random.default_rng(seed))


def draw_true_florence(count: int) -> Dataset:
    """Draw the true channels of `florence`, which `csilink evaluate` scores by default."""
    rng = np.random.default_rng(0)
    return draw_true_channels(shipped_paths("test"), Cell(), count, rng, DEFAULT_CONDITIONS, (4, 4))


@dataclass(frozen=True)
class Rays:
    """One carrier's channels as sums over paths, so that each path's phase can still change.

    Attributes:
        frequency_response: `[link, subband, path]`, the phasor of each path's delay.
        spatial_gain: `[link, path, ue_antenna, bs_antenna]`, its gain between the arrays.
        arrival_angles: `[link, path, 2]`, its zenith and azimuth at the UE, in radians.
    """

    frequency_response: Complex
    spatial_gain: Complex
    arrival_angles: Real
    carrier_hz: float

    def compute_channel(self, path_phasors: Complex | None = None) -> Complex:
        """Sum the paths into `[link, subband, ue_antenna, bs_antenna]`.

        Args:
            path_phasors: `[link, path]`, an additional phase for each path.
        """
        response = self.frequency_response
        if path_phasors is not None:
            response = response * path_phasors[:, None]
        link_count, path_count, *antenna_shape = self.spatial_gain.shape
        h = response @ self.spatial_gain.reshape(link_count, path_count, -1)
        return h.reshape(link_count, -1, *antenna_shape)


def draw_rays(
    paths: Paths,
    cell: Cell,
    rng: np.random.Generator,
    conditions: Conditions,
    ue_antennas: tuple[int, int],
    bs_heading: Real | None = None,
) -> tuple[Rays, Rays]:
    """Draw a downlink and an uplink for each link. They share angles and delays, but not phases.

    Both include the cell's port phases.

    Args:
        ue_antennas: The number on the downlink, and on the uplink.
        bs_heading: `[link]` in radians; random by default. Oriented links ignore it.
    """
    paths = _add_diffuse_rays(paths.trim_padding(), conditions.diffuse_share, rng)
    path_shape = paths.delay_s.shape

    # The last axis of these is the BS, and then the UE.
    zenith = paths.angles[..., ::2]
    azimuth = paths.angles[..., 1::2]
    heading = rng.uniform(0, 2 * np.pi, (len(paths), 1, 2))
    if bs_heading is not None:
        heading[:, 0, 0] = bs_heading
    heading[paths.oriented] = 0
    horizontal_cosine = np.sin(zenith) * np.sin(azimuth + heading.astype(np.float32))

    bs_horizontal, ue_horizontal = np.moveaxis(horizontal_cosine, -1, 0)
    bs_vertical = np.cos(zenith[..., 0])
    delay_phasors = compute_phasor(
        -paths.delay_s[..., None] * np.array(cell.subband_hz, np.float32)
    )

    def draw_carrier(gain: Complex, antenna_count: int, *, uplink: bool) -> Rays:
        fading = compute_phasor(rng.random(path_shape, np.float32))
        if uplink and conditions.path_power_db:
            fading *= 10 ** (rng.normal(0, conditions.path_power_db, path_shape) / 20)
        carrier_ratio = cell.uplink_scale if uplink else 1.0
        fading *= compute_port_pattern(carrier_ratio * bs_vertical, cell)
        ue_response = _compute_ue_response(gain, ue_horizontal * carrier_ratio, cell, antenna_count)
        bs_response = cell.compute_steering_vectors(bs_horizontal, bs_vertical, uplink=uplink)
        spatial_gain = (ue_response * fading[..., None])[..., None] * bs_response[:, :, None]
        spatial_gain = spatial_gain.reshape(*path_shape, antenna_count, cell.ports)
        return Rays(
            frequency_response=delay_phasors.swapaxes(1, 2),
            spatial_gain=add_port_phases(spatial_gain, cell),
            arrival_angles=paths.angles[..., 2:],
            carrier_hz=cell.uplink_hz if uplink else cell.downlink_hz,
        )

    downlink_gain, uplink_gain = draw_carrier_gains(paths, rng)
    return (
        draw_carrier(downlink_gain, ue_antennas[0], uplink=False),
        draw_carrier(uplink_gain, ue_antennas[1], uplink=True),
    )


def compute_port_pattern(vertical_cosine: Real, cell: Cell) -> Real:
    """Return the array factor of a port's elements about their centre (TR 38.901, eq. 7.3-1).

    Their weights have unit norm, and are the same on both carriers.
    """
    element_count = cell.port_elements
    positions = np.arange(element_count) - (element_count - 1) / 2
    height_wavelengths = positions * cell.row_spacing / element_count
    cosine_from_tilt = vertical_cosine + np.sin(np.radians(cell.tilt_deg))
    phase_cycles = cosine_from_tilt[..., None] * height_wavelengths
    pattern: Real = compute_phasor(phase_cycles).real.sum(axis=-1) / element_count**0.5
    return pattern


def _add_diffuse_rays(paths: Paths, fraction: float, rng: np.random.Generator) -> Paths:
    """Move a fraction of each path's power to a few rays with nearby angles and longer delays."""
    if not fraction:
        return paths

    def repeat_paths(values: Array) -> Array:
        return np.repeat(values, _DIFFUSE_RAYS_PER_PATH, axis=1)

    def append_rays(values: Array, rays: Array) -> Array:
        return np.concatenate([values, rays.astype(values.dtype)], axis=1)

    parent_delay_s = repeat_paths(paths.delay_s)
    ray_delay_s = parent_delay_s + rng.exponential(_DIFFUSE_MEAN_DELAY_S, parent_delay_s.shape)
    ray_angles = rng.normal(repeat_paths(paths.angles), _DIFFUSE_SPREAD_RAD)
    ray_gain = repeat_paths(paths.gain) * (fraction / _DIFFUSE_RAYS_PER_PATH) ** 0.5
    return replace(
        paths,
        delay_s=append_rays(paths.delay_s, ray_delay_s),
        angles=append_rays(paths.angles, ray_angles),
        gain=append_rays(paths.gain * (1 - fraction) ** 0.5, ray_gain),
    )


def _compute_ue_response(
    gain: Complex, direction_cosine: Real, cell: Cell, antenna_count: int
) -> Complex:
    """Return `[link, path, ue_antenna * bs_polarisation]`, for a ULA at half a wavelength.

    With one polarisation, the BS and the UE are both vertical. With two, the BS is slanted by ±45°,
    and each of the UE's elements has a vertical and a horizontal antenna.
    """
    element, polarisation = np.divmod(np.arange(antenna_count), cell.polarisations)
    bs_ports = _DUAL_POLARISED_PORTS if cell.polarisations == 2 else _VERTICAL_PORT
    coupling = (gain.reshape(-1, 2) @ bs_ports.astype(np.complex64)).reshape(*gain.shape[:3], -1)
    steering = compute_phasor(direction_cosine[..., None] * (element / 2).astype(np.float32))
    response: Complex = coupling[:, :, polarisation] * steering[..., None]
    return response.reshape(*direction_cosine.shape, -1)
