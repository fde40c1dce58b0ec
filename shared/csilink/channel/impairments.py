"""The errors between a true channel and its estimate at the UE or the BS."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from csilink.arrays import Complex, compute_phasor, split_into_chunks
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.files.lazy_arrays import NpyFile

_SAMPLES_PER_CHUNK = 256


@dataclass(frozen=True)
class Conditions:
    """The impairments of synthetic or recorded channels. The defaults apply none.

    Errors are Gaussian, and given as standard deviations. The synthesiser applies `path_power_db`
    and `diffuse_share`, which change paths, and `apply_impairments` applies the rest.

    Attributes:
        uplink_snr_db: The sample's mean power over that of white noise. None adds no noise.
        downlink_snr_db: The same for the downlink.
        timing_offset_s: Each link is delayed by its own uniform draw within ± this.
        calibration_db: The gain error of each BS antenna, only on the uplink.
        calibration_deg: The phase error of each BS antenna, only on the uplink.
        path_power_db: The difference in each path's power between the uplink and the downlink.
        diffuse_share: The fraction of each path's power that moves to scattered rays around it.
    """

    uplink_snr_db: float | None = None
    downlink_snr_db: float | None = None
    timing_offset_s: float = 0.0
    calibration_db: float = 0.0
    calibration_deg: float = 0.0
    path_power_db: float = 0.0
    diffuse_share: float = 0.0

    def __str__(self) -> str:
        applied = {
            name: value
            for name, value in asdict(self).items()
            if value != getattr(Conditions, name)
        }
        return ", ".join(f"{name} {value:g}" for name, value in applied.items())


DEFAULT_CONDITIONS = Conditions(uplink_snr_db=20.0, timing_offset_s=200e-9)
"""Those of channels that are synthesised from paths, unless the caller gives others."""


def apply_impairments(
    data: Dataset,
    conditions: Conditions,
    rng: np.random.Generator,
    *,
    impairment_seed: int | None = None,
) -> Dataset:
    """Return the estimates of true channels: with timing offsets, calibration errors and noise.

    Args:
        impairment_seed: Seeds the timing offsets and calibration errors, which by default come
            from `rng` as the noise does. Give every time step of a sequence the same seed.
    """
    hardware_rng = None if impairment_seed is None else np.random.default_rng(impairment_seed)

    def estimate_link(h: Complex, *, uplink: bool) -> Complex:
        estimated: Complex = h.astype(np.result_type(h, np.complex64))
        impair_link(estimated, data.cell, conditions, rng, hardware_rng, uplink=uplink)
        return estimated

    h_ul = None if data.h_ul is None else estimate_link(data.h_ul, uplink=True)
    h_dl = estimate_link(data.h_dl, uplink=False)
    return replace(data, h_dl=h_dl, h_ul=h_ul)


def impair_link(
    h: Complex | NpyFile,
    cell: Cell,
    conditions: Conditions,
    rng: np.random.Generator,
    hardware_rng: np.random.Generator | None = None,
    *,
    uplink: bool,
) -> None:
    """Replace one link's true channels by their estimates, in place and a chunk at a time.

    Args:
        h: `[sample, subband, ue_antenna, bs_antenna]`, in memory or on disk.
        hardware_rng: Draws the timing offsets and calibration errors. By default, `rng` does.
    """
    hardware_rng = hardware_rng or rng
    sample_count = h.shape[0]
    snr_db = conditions.uplink_snr_db if uplink else conditions.downlink_snr_db
    if uplink:
        error_shape = (sample_count, 1, 1, cell.ports)
        gain_error_db = hardware_rng.standard_normal(error_shape, np.float32)
        gain_error_db *= conditions.calibration_db
        phase_error_deg = hardware_rng.standard_normal(error_shape, np.float32)
        phase_error_deg *= conditions.calibration_deg
    offset_s = hardware_rng.uniform(-1, 1, (sample_count, 1)) * conditions.timing_offset_s

    # A sample that is not finite stays so, and is flagged later.
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in split_into_chunks(sample_count, _SAMPLES_PER_CHUNK):
            phase_ramp = compute_phasor(-offset_s[rows] * np.array(cell.subband_hz))
            chunk = h[rows,] * phase_ramp[..., None, None]
            if uplink:
                chunk *= 10 ** (gain_error_db[rows] / 20) * compute_phasor(
                    phase_error_deg[rows] / 360
                )
            if snr_db is not None:
                chunk += _draw_noise(chunk, snr_db, rng)
            h[rows,] = chunk


def _draw_noise(h: Complex, snr_db: float, rng: np.random.Generator) -> Complex:
    """Return complex white Gaussian noise, `snr_db` below each sample's mean power."""
    power = np.mean(np.square(np.abs(h), dtype=np.float64), axis=(1, 2, 3), keepdims=True)
    deviation = (np.sqrt(power / 2) * 10 ** (-snr_db / 20)).astype(np.float32)
    unit_noise = rng.standard_normal((*h.shape, 2), np.float32).view(np.complex64)[..., 0]
    noise: Complex = unit_noise * deviation
    return noise
