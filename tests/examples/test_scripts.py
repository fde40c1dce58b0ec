"""The examples that need nothing more than csilink."""

import csv
from pathlib import Path
from sys import executable

import numpy as np

from csilink.channel.paths import Paths
from csilink.codecs import load
from support import ROOT, invoke_cli, parse_table_row, run_process

EXAMPLES = ROOT / "examples"


def test_golden_vectors_match_codec_output():
    name, bits, *numbers = (EXAMPLES / "cpp/golden.txt").read_text().split()
    values = np.array([complex(*map(float, text.strip("()").split(","))) for text in numbers])
    h_dl, h_ul = values[: 2 * 13 * 2 * 32].reshape(2, 1, 13, 2, 32)
    result = load(name).feedback(h_dl, h_ul)
    assert "".join(map(str, np.unpackbits(result.payload)[: result.bits])) == bits
    np.testing.assert_allclose(result.precoder.ravel(), values[-13 * 32 :], atol=1e-3)


def test_evaluate_includes_own_codec_in_report(tmp_path):
    import_path = f"{EXAMPLES / 'own_codec.py'}:BestBeam"
    options = "--codec", import_path, "--samples", 60, "--out", tmp_path / "report.html"
    bits, score, shuffled, *_ = parse_table_row(invoke_cli("evaluate", *options), "BestBeam")
    assert bits == "6"
    assert float(score) > 0.7
    assert float(shuffled) < 0.2
    with (tmp_path / "report.csv").open() as stream:
        first, *others = csv.DictReader(stream)
    assert (first["codec"], first["given"], f"{float(first['sgcs']):.3f}") == (
        "BestBeam",
        "payload",
        score,
    )
    assert float(first["gain_over_etype2"]) < 0
    assert {row["codec"].partition("-")[0] for row in others} == {"uplink", "etype2"}


def test_waird_reads_array_pickles_and_rejects_others(tmp_path):
    rng = np.random.default_rng(0)
    directory = tmp_path / "00001"
    directory.mkdir()
    rays = {
        f"bs0_ue{user:05}": {
            "taud": np.arange(count) * 50.0 + 300,
            **{key: rng.uniform(0.1, 3, (count, 2)) for key in ("dod", "doa")},
        }
        for user, count in enumerate((3, 0, 2))
    }
    np.save(directory / "Path.npy", rays)
    np.save(
        directory / "H_2_6_G.npy",
        {key: 1e-5j / (1 + np.arange(len(link["taud"]))) for key, link in rays.items()},
    )
    run_process(executable, EXAMPLES / "waird.py", directory, "--out", tmp_path / "paths.npz")
    paths = Paths.load(tmp_path / "paths.npz")
    np.testing.assert_allclose(1e9 * paths.delay_s, [[0, 50, 100], [0, 50, 0]], atol=0.5)
    np.testing.assert_allclose(paths.angles[0, :, :2], rays["bs0_ue00000"]["dod"], atol=1e-3)
    np.testing.assert_allclose(np.abs(paths.gain[0, :, 0, 0]), 1e-5 / np.arange(1, 4), rtol=0.01)

    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    np.save(directory / "Path.npy", {"bs0_ue00000": Marker()})
    process = run_process(
        executable,
        EXAMPLES / "waird.py",
        directory,
        "--out",
        tmp_path / "no.npz",
        expect_success=False,
    )
    assert "must hold only NumPy arrays" in process.stderr
    assert not (tmp_path / "opened").exists()
