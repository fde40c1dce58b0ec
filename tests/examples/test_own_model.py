"""`examples/own_model.py`: trained by the command, and served without its code."""

import shutil

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.paths import SHIPPED_DIRECTORY, Paths
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from csilink.codecs.learned.bundle import Manifest
from support import ROOT, invoke_cli


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    """One run of the example, whose source file is deleted afterwards."""
    directory = tmp_path_factory.mktemp("own_model")
    source_path = directory / "own_model.py"
    shutil.copy(ROOT / "examples/own_model.py", source_path)
    Paths.load(SHIPPED_DIRECTORY / "training.npz")[::10].save(directory / "paths.npz")
    arguments = ["train", directory / "paths.npz", f"--model={source_path}:MyModel", "--bits=18"]
    settings = ["width=64", "batch=64", "pairs_a_round=4096", "validation_pairs=128"]
    arguments += [f"--set={setting}" for setting in settings]
    invoke_cli(*arguments, "--samples=16384", "--threads=1", "--out", directory / "bundles/mine")
    source_path.unlink()
    return directory / "bundles/mine"


def test_example_beats_type1_and_is_served_as_the_library_runs_it(bundle_directory, pairs):
    result = load(bundle_directory).feedback(pairs.h_dl, pairs.h_ul)
    assert result.bits == 18
    assert result.sgcs.mean() > load("type1").feedback(pairs.h_dl).sgcs.mean() + 0.04
    options = *service_processes.FREE_PORTS, f"--bundles={bundle_directory.parent}"
    with (
        service_processes.run_services(options, options) as children,
        connect(*(child.addresses.grpc for child in children)) as link,
    ):
        served = link.feedback(pairs.h_dl, pairs.h_ul, codec="mine")
    np.testing.assert_allclose(served.sgcs, result.sgcs, atol=1e-5)


def test_manifest_records_the_class_and_its_options(bundle_directory):
    record = Manifest.load(bundle_directory).training
    assert record["model"]["name"] == "MyModel"
    assert record["options"]["width"] == 64


def test_errors_about_the_bundle_name_the_model_option(bundle_directory, tmp_path):
    with pytest.raises(ValueError, match=r"csilink train --model FILE\.py:CLASS --cell"):
        load(bundle_directory, Cell(columns=16))
    message = invoke_cli(
        "train", "--start-from", bundle_directory, "--out", tmp_path, expect_success=False
    )
    assert "was trained with --model" in message


def test_example_has_under_40_lines():
    assert len((ROOT / "examples/own_model.py").read_text("utf-8").splitlines()) < 40
