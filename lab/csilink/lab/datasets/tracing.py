"""Ray tracing in Sionna RT's cities, whose maps are © OpenStreetMap contributors (ODbL)."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import mitsuba as mi
import numpy as np
from sionna import rt

from csilink.arrays import Array, Mask, Real
from csilink.channel.cell import Cell
from csilink.channel.paths import Paths
from csilink.errors import InvalidInputError

_GROUND_OBJECTS = {
    "munich": "ground",
    "etoile": "Plane",
    "florence": "ground",
    "san_francisco": "Terrain",
}
_TEST_CITY = "florence"
_MAX_SITE_ATTEMPTS = 50

# The BS's position.
_BS_AREA_FRACTION = 0.7
"""The central fraction of the scene's width and depth that may hold a BS."""
_ROOF_SEARCH_M = 25
_ROOF_SEARCH_POINTS = 64
_ROOFTOP_PROBABILITY = 0.6
_HEIGHT_ABOVE_ROOFS_M = (2, 12)
_MAST_HEIGHT_M = (6, 25)

# The UEs' positions.
_UE_HEIGHT_M = 1.5
_MIN_UE_DISTANCE_M = 15
_SITE_RADIUS_M = (120, 350)
_CANDIDATES_PER_UE = 20
"""Most random points are on a building."""
_TRACED_UES_PER_LINK = 1.5
"""Some UEs are not reached."""

# The solver.
_RAY_COUNT = 50_000
_MAX_DEPTH = 4
_RECEIVERS_PER_CALL = 500
_SCATTERING_COEFFICIENT = (0.2, 0.5)
_REFRACTION_PROBABILITY = 0.5
"""Buildings are hollow shells here, so the other sites treat their walls as opaque."""

# What is kept.
_MAX_PATHS = 25
_DYNAMIC_RANGE_DB = 35.0
_MIN_LINK_GAIN_DB = -160.0


@dataclass(frozen=True)
class TracingPlan:
    """The sites and links to trace in each city.

    Attributes:
        max_links: For each site. A site that reaches under half as many UEs is drawn again.
        validation_site_count: The sites, of `site_count`, that are held out from training.
        diffuse_fraction: The fraction of sites that are traced with diffuse scattering.
    """

    site_count: int
    max_links: int
    validation_site_count: int
    diffuse_fraction: float
    seed: int


def trace_city(name: str, plan: TracingPlan) -> Iterator[Paths]:
    """Yield each site's links. Florence is the test city, so its sites are in the `test` split."""
    city = _City(name)
    rng = np.random.default_rng([plan.seed, zlib.crc32(name.encode())])
    for index in range(plan.site_count):
        # This spreads the diffuse sites evenly over the indices.
        is_diffuse = int((index + 1) * plan.diffuse_fraction) > int(index * plan.diffuse_fraction)
        for _ in range(_MAX_SITE_ATTEMPTS):
            links = city.trace_site(plan.max_links, is_diffuse, rng)
            if 2 * len(links) >= plan.max_links:
                break
        else:
            raise InvalidInputError(
                f"no site in {name} reached half of --links {plan.max_links} in "
                f"{_MAX_SITE_ATTEMPTS} attempts"
            )
        site = f"{name}-{plan.seed}-{index:03d}{'-diffuse' if is_diffuse else ''}"
        if name == _TEST_CITY:
            split = "test"
        elif index >= plan.site_count - plan.validation_site_count:
            split = "validation"
        else:
            split = "train"
        yield links.labelled(site, split)


class _Surface(NamedTuple):
    """The scene's top surface at some points. Each field is `[point]`."""

    height_m: Real
    exists: Mask
    is_ground: Mask


class _City:
    """One of Sionna's scenes, in which sites are placed at random and traced."""

    def __init__(self, name: str) -> None:
        ground_name = _GROUND_OBJECTS[name]
        self._scene = rt.load_scene(getattr(rt.scene, name), merge_shapes_exclude_regex=ground_name)
        self._scene.frequency = Cell().downlink_hz
        element = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="VH")
        self._scene.tx_array = element
        self._scene.rx_array = element
        self._ground = self._scene.objects[ground_name].mi_mesh
        bounding_box = self._scene.mi_scene.bbox()
        self._min_corner = np.array(bounding_box.min)
        self._max_corner = np.array(bounding_box.max)
        self._solver = rt.PathSolver()

    def trace_site(self, max_links: int, is_diffuse: bool, rng: np.random.Generator) -> Paths:
        """Place a new BS, and return its links to at most `max_links` UEs around it."""
        bs_position = self._draw_bs_position(rng)
        ue_count = int(max_links * _TRACED_UES_PER_LINK)
        ue_positions = self._draw_ue_positions(bs_position, ue_count, rng)
        scattering_coefficient = rng.uniform(*_SCATTERING_COEFFICIENT) if is_diffuse else 0.0
        for material in self._scene.radio_materials.values():
            material.scattering_coefficient = scattering_coefficient
        solver_options = {
            "diffuse_reflection": is_diffuse,
            "refraction": bool(rng.random() < _REFRACTION_PROBABILITY),
            "seed": int(rng.integers(2**31)),
        }
        batches = np.array_split(ue_positions, len(ue_positions) // _RECEIVERS_PER_CALL + 1)
        links = [self._solve_paths(bs_position, batch, solver_options) for batch in batches]
        return Paths.concatenate(links)[:max_links]

    def _probe_surface(self, xy: Real) -> _Surface:
        """Cast a ray downwards at each of the points `xy`, `[point, 2]` in metres."""
        origin = mi.Point3f(xy[:, 0].copy(), xy[:, 1].copy(), float(self._max_corner[2] + 1))
        hit = self._scene.mi_scene.ray_intersect(mi.Ray3f(origin, mi.Vector3f(0, 0, -1)))
        return _Surface(
            height_m=hit.p.z.numpy(),
            exists=hit.is_valid().numpy(),
            is_ground=(hit.shape == mi.ShapePtr(self._ground)).numpy(),
        )

    def _draw_bs_position(self, rng: np.random.Generator) -> Real:
        """Return a point over open ground near buildings: above their roofs, or on a mast."""
        centre = (self._min_corner + self._max_corner)[:2] / 2
        half_size = (self._max_corner - self._min_corner)[:2] / 2
        while True:
            xy = centre + _BS_AREA_FRACTION * half_size * rng.uniform(-1, 1, 2)
            offsets = rng.uniform(-_ROOF_SEARCH_M, _ROOF_SEARCH_M, (_ROOF_SEARCH_POINTS, 2))
            surface = self._probe_surface(xy + np.vstack([[0, 0], offsets]))
            if surface.is_ground[0] and surface.exists.all() and not surface.is_ground.all():
                break
        ground_m = surface.height_m[0]
        roofs_m = np.median(surface.height_m[~surface.is_ground])
        rooftop_m = max(roofs_m + rng.uniform(*_HEIGHT_ABOVE_ROOFS_M), ground_m + _MAST_HEIGHT_M[0])
        mast_m = ground_m + rng.uniform(*_MAST_HEIGHT_M)
        return np.append(xy, rooftop_m if rng.random() < _ROOFTOP_PROBABILITY else mast_m)

    def _draw_ue_positions(self, bs_position: Real, count: int, rng: np.random.Generator) -> Real:
        """Return at most `count` outdoor points, `[ue, 3]`, uniform over a ring around the BS."""
        site_radius_m = rng.uniform(*_SITE_RADIUS_M)
        candidate_count = _CANDIDATES_PER_UE * count
        distance_m = np.sqrt(rng.uniform(_MIN_UE_DISTANCE_M**2, site_radius_m**2, candidate_count))
        bearing = rng.uniform(0, 2 * np.pi, candidate_count)
        direction = np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
        xy = bs_position[:2] + distance_m[:, None] * direction
        surface = self._probe_surface(xy)
        return np.column_stack([xy, surface.height_m + _UE_HEIGHT_M])[surface.is_ground][:count]

    def _solve_paths(self, bs_position: Real, ue_positions: Real, options: dict[str, Any]) -> Paths:
        """Replace the scene's devices, and trace the paths between them."""
        for name in [*self._scene.transmitters, *self._scene.receivers]:
            self._scene.remove(name)
        self._scene.add(rt.Transmitter("bs", position=bs_position.tolist()))
        for index, position in enumerate(ue_positions):
            self._scene.add(rt.Receiver(f"ue{index}", position=position.tolist()))
        traced = self._solver(
            self._scene,
            max_depth=_MAX_DEPTH,
            samples_per_src=_RAY_COUNT,
            diffraction=True,
            **options,
        )
        return _convert_paths(traced)


def _convert_paths(traced: Any) -> Paths:
    """Return the strongest of Sionna's paths, for each link above `_MIN_LINK_GAIN_DB`."""

    def pad_paths(values: Any) -> Array:
        """Extend `[ue, path, ...]` by `_MAX_PATHS` zeros, as the solver may have found no path."""
        padding = [(0, 0), (0, _MAX_PATHS)] + [(0, 0)] * (values.ndim - 2)
        return np.pad(values, padding)

    is_valid = traced.valid.numpy()[:, 0]
    gain = np.nan_to_num(traced.a[0].numpy() + 1j * traced.a[1].numpy())[:, :, 0]
    gain = pad_paths(np.where(is_valid[..., None, None], np.moveaxis(gain, -1, 1), 0))
    delay_s = pad_paths(traced.tau.numpy()[:, 0])
    directions = (traced.theta_t, traced.phi_t, traced.theta_r, traced.phi_r)
    angles = pad_paths(np.stack([angle.numpy()[:, 0] for angle in directions], axis=-1))
    has_no_interaction = traced.interactions.numpy()[0, :, 0] == 0
    los = (is_valid & has_no_interaction).any(axis=1)

    links = Paths.from_arrays(delay_s, angles, gain, los, oriented=False)
    links = links.strongest(_DYNAMIC_RANGE_DB, _MAX_PATHS)
    return links[np.abs(links.gain[:, 0, 0, 0]) > 10 ** (_MIN_LINK_GAIN_DB / 20)]
