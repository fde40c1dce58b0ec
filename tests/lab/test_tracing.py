from importlib.util import find_spec

import numpy as np
import pytest

from csilink.channel.paths import Paths
from support import CSILINK, run_process, skip_or_fail


@pytest.fixture(autouse=True)
def _require_sionna():
    if not find_spec("sionna"):
        skip_or_fail("the trace extra is not installed")


def test_generate_paths_gives_direct_paths_with_consistent_angles_and_path_loss(tmp_path):
    options = "--city", "etoile", "--sites", 2, "--links", 60, "--diffuse-share", 0.5
    run_process(CSILINK, "generate", "paths", "--out", tmp_path / "paths.npz", *options)
    paths = Paths.load(tmp_path / "paths.npz")
    assert set(zip(paths.site, paths.split, strict=True)) == {
        ("etoile-0-000", "train"),
        ("etoile-0-001-diffuse", "validation"),
    }
    direct = paths[paths.los]
    assert len(direct) > 5
    zod, aod, zoa, aoa = direct.angles[:, 0].T
    np.testing.assert_allclose(zod + zoa, np.pi, atol=2e-3)
    np.testing.assert_allclose(np.cos(aod - aoa), -1, atol=1e-3)
    assert not direct.delay_s[:, 0].any()
    distance_m = 3e8 / 2.6e9 / (4 * np.pi * np.abs(direct.gain[:, 0, 0, 0]))
    assert ((distance_m > 14) & (distance_m < 400)).all()
