"""Write rays.npz as a scenario with DeepMIMO's own functions, load it, and compute an FDD pair."""

from pathlib import Path

import deepmimo as dm
import numpy as np
from deepmimo.utils import get_mat_filename, get_scenario_folder, save_dict_as_json, save_mat

rays = np.load("rays.npz")
rng = np.random.default_rng(0)
is_valid = rays["is_valid"].copy()
is_valid[0] = False  # A user without a path.
user_count, path_count = is_valid.shape
with np.errstate(divide="ignore"):
    matrices = {"power": 20 * np.log10(rays["gain"]), "delay": rays["delay"]}
degrees = np.moveaxis(np.degrees(rays["angles"]), -1, 0)
matrices |= dict(zip(("aod_el", "aod_az", "aoa_el", "aoa_az"), degrees, strict=True))
matrices |= {"phase": rng.uniform(-180, 180, is_valid.shape), "inter": np.ones(is_valid.shape)}
matrices = {name: np.where(is_valid, values, np.nan) for name, values in matrices.items()}
matrices |= {"rx_pos": rng.normal(size=(user_count, 3)), "tx_pos": np.zeros((1, 3))}
matrices["inter_pos"] = np.zeros((user_count, path_count, 1, 3))

directory = Path(get_scenario_folder("town"))
directory.mkdir(parents=True)
for name, values in matrices.items():
    save_mat(values.astype(np.float32), name, str(directory / get_mat_filename(name, 0, 0, 1)))
txrx_sets = {
    f"txrx_set_{index}": {
        "id": index,
        "is_tx": not index,
        "is_rx": bool(index),
        "num_points": count,
    }
    for index, count in enumerate((1, user_count))
}
parameters = {"txrx_sets": txrx_sets, "scene": {"num_scenes": 1}, "materials": {}}
save_dict_as_json(str(directory / "params.json"), parameters | {"rt_params": {"frequency": 2.6e9}})


def compute_channels(*, redraw_phases):
    """Return the scenario's channels from DeepMIMO. An FDD uplink has its own path phases."""
    scenario = dm.load("town")
    scenario.scene = dm.Scene()
    if redraw_phases:
        scenario.phase = scenario.phase + rng.uniform(0, 360, scenario.phase.shape)
    settings = dm.ChannelParameters()
    settings.bs_antenna.shape = np.array([8, 4])
    settings.ue_antenna.shape = np.array([2, 1])
    settings.ofdm.subcarriers = 52
    settings.ofdm.selected_subcarriers = np.arange(52)
    return scenario.compute_channels(settings)


h_dl = compute_channels(redraw_phases=False)
h_ul = compute_channels(redraw_phases=True).swapaxes(1, 2)
np.savez("channels.npz", h_dl=h_dl, h_ul=h_ul)
