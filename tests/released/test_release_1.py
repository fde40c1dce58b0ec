"""Files that version 0.1.0 (commit c4f736a) wrote, which every later release must open whole.

`data` holds a small bundle of each method, and that release's payloads and precoders for them and
for the codebooks. Never regenerate these files.
"""

import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import loadmat

from csilink.channel.cell import Cell
from csilink.channel.paths import Paths
from csilink.channel.sgcs import compute_sgcs
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from support import invoke_cli

DATA = Path(__file__).parent / "data"
GOLDEN = dict(np.load(DATA / "golden.npz"))
CODEC_NAMES = [key.removesuffix("/payload") for key in GOLDEN if key.endswith("/payload")]


@pytest.mark.parametrize("name", CODEC_NAMES)
def test_payloads_precoders_and_fingerprints_match_release(name):
    bundle = DATA / "bundles" / name
    codec = load(bundle if bundle.is_dir() else name)
    h_dl, h_ul = (GOLDEN[f"{GOLDEN[f'{name}/channels']}/{link}"] for link in ("h_dl", "h_ul"))
    assert codec.fingerprint == GOLDEN[f"{name}/fingerprint"]
    np.testing.assert_array_equal(codec.encode(h_dl), GOLDEN[f"{name}/payload"])
    released = GOLDEN[f"{name}/precoder"].astype(np.float32).view(np.complex64)
    assert compute_sgcs(released, codec.decode(GOLDEN[f"{name}/payload"], h_ul)).min() > 0.9999


def read_variables(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return {name: values[()] for name, values in file.items()}
    return loadmat(path) if path.suffix == ".mat" else dict(np.load(path))


@pytest.mark.parametrize("suffix", ["npz", "h5", "mat"])
def test_channels_open_and_results_keep_every_released_variable(suffix, addresses, tmp_path):
    output_path = tmp_path / f"results.{suffix}"
    invoke_cli(
        "send", DATA / f"channels.{suffix}", "--codec=type1", f"--out={output_path}", *addresses
    )
    released = read_variables(DATA / output_path.name)
    actual = read_variables(output_path)
    for name in ("precoder", "payload", "sgcs", "ok", "status", "bits", "tdd"):
        assert np.shape(actual[name]) == np.shape(released[name])
        np.testing.assert_allclose(actual[name], released[name], atol=1e-5)
    assert released.keys() <= actual.keys()


def test_report_keeps_released_columns_and_values(tmp_path):
    codecs = "--codec=type1", "--codec=uplink-only"
    invoke_cli("evaluate", DATA / "channels.npz", *codecs, f"--out={tmp_path / 'report.html'}")
    released, actual = (
        {row["codec"]: row for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())}
        for path in (DATA / "report.csv", tmp_path / "report.csv")
    )
    for name in ("type1", "uplink-only", "etype2-pc4"):
        assert released[name].keys() <= actual[name].keys()
        for column in ("bits", "mean_bits", "sgcs", "sgcs_p5", "samples"):
            assert float(actual[name][column]) == pytest.approx(float(released[name][column]), 1e-4)


def test_released_paths_open_and_synthesise_channels():
    paths = Paths.load(DATA / "paths.npz")
    pairs = synthesise(paths, Cell(), 12, np.random.default_rng(0))
    assert len(paths) == 6
    assert load("etype2-pc4").feedback(pairs.h_dl).sgcs.mean() > 0.9
