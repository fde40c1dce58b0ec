"""`csilink inspect`: the paper's Figs. 2 and 3 for a user's file."""

import re

import numpy as np
import pytest

from csilink.codecs.imrunet import Preprocessor
from support import invoke_cli, run_failing_cli


@pytest.fixture
def channel_file(tmp_path, pairs):
    """60 samples, of which the second has no downlink."""
    h_dl = pairs.h_dl[:60].copy()
    h_dl[1] = 0
    np.savez(tmp_path / "mine.npz", h_dl=h_dl, h_ul=pairs.h_ul[:60])
    return tmp_path / "mine.npz"


def test_inspect_draws_both_figures_and_prints_the_samples_correlation(
    channel_file, tmp_path, pairs
):
    directory = tmp_path / "figures"
    output = invoke_cli("inspect", channel_file, "--sample", 7, "--out", directory)
    preprocessor = Preprocessor("ula32")
    downlink = preprocessor.align_downlink(pairs.h_dl[7:8]).aligned
    uplink = preprocessor.align_uplink(pairs.h_ul[7:8]).aligned
    expected = np.corrcoef(np.abs(downlink).ravel(), np.abs(uplink).ravel())[0, 1]
    assert re.search(rf"With BCE and IFA .* {expected:.3f}\s*\n", output)
    assert "using 59 of 60 samples" in output
    assert "59 samples" in (directory / "figure-2.svg").read_text("utf-8")
    assert "With BCE and IFA, uplink" in (directory / "figure-3.svg").read_text("utf-8")
    assert "add --force" in invoke_cli(
        "inspect", channel_file, "--out", directory, expect_success=False
    )


@pytest.mark.parametrize(
    ("sample_index", "message"),
    [(60, "--sample must be 0 to 59, got 60"), (1, "sample 1 is invalid (downlink zero)")],
)
def test_inspect_rejects_an_invalid_sample(channel_file, tmp_path, sample_index, message):
    arguments = channel_file, "--sample", sample_index, "--out", tmp_path / "figures"
    assert message in invoke_cli("inspect", *arguments, expect_success=False)


def test_inspect_rejects_a_file_without_an_uplink(tmp_path, pairs):
    np.savez(tmp_path / "downlink.npz", h_dl=pairs.h_dl[:5])
    message = run_failing_cli("inspect", tmp_path / "downlink.npz", "--out", tmp_path / "figures")
    assert "holds no h_ul" in message
