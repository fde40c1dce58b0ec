import json

import numpy as np
import pytest
from scipy.io import savemat

from csilink.channel.paths import Paths
from csilink.lab.datasets.deepmimo import import_scenario
from support import invoke_cli

SETS = {"txrx_sets": {"txrx_set_0": {"is_tx": False}, "txrx_set_1": {"is_tx": True}}}


def write_scenario(directory, params_directories):
    """Write two scenes of 50 users. A user's id, from 1, is its second path's delay in ns."""
    for scene in range(2):
        scene_directory = directory / f"scene_{scene}"
        scene_directory.mkdir()
        names = "power", "inter", "aod_el", "aod_az", "aoa_el", "aoa_az"
        arrays = dict.fromkeys(names, np.ones((50, 2)))
        arrays["delay"] = np.outer(np.arange(1, 51) + 50 * scene, [0, 1e-9])
        for name, values in arrays.items():
            for receivers in ("r000", "r001"):
                savemat(scene_directory / f"{name}_t001_tx000_{receivers}.mat", {name: values})
    for params_directory in params_directories:
        (directory / params_directory / "params.json").write_text(json.dumps(SETS))
    return directory


def get_user_ids(paths):
    return np.rint(paths.delay_s.max(axis=1) * 1e9).astype(int).tolist()


@pytest.mark.parametrize("params_directories", [["."], ["scene_0"], ["scene_0", "scene_1"]])
def test_import_scenario_reads_every_scene(tmp_path, params_directories):
    assert get_user_ids(import_scenario(write_scenario(tmp_path, params_directories), 0.1)) == list(
        range(1, 101)
    )


def test_generate_deepmimo_samples_links_from_all_scenes(tmp_path):
    out = tmp_path / "paths.npz"
    invoke_cli("generate", "deepmimo", write_scenario(tmp_path, ["."]), "--links=30", "--out", out)
    user_ids = get_user_ids(Paths.load(out))
    assert len(set(user_ids)) == 30
    assert 9 <= sum(user <= 50 for user in user_ids) <= 21


def test_import_scenario_explains_how_to_convert_version_3(tmp_path):
    savemat(tmp_path / "BS1_UE_0-1000.mat", {"channels": 0})
    with pytest.raises(ValueError, match=r"DeepMIMO 3 or earlier.*deepmimo\.convert"):
        import_scenario(tmp_path, 0.1)
