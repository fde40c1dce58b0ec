"""Separate training: exporting reports, and training an encoder on them alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from csilink.channel.paths import SHIPPED_DIRECTORY, Paths
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.learned.bundle import DECODER, ENCODER, Bundle
from csilink.codecs.scheme import Measurement
from csilink.lab.models.separate_encoder import build_encoder_model
from csilink.lab.training.report_set import ReportSet
from support import invoke_cli

CODEC = "transnet-24"


@pytest.fixture(scope="module")
def reports_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("separate")
    Paths.load(SHIPPED_DIRECTORY / "training.npz")[::20].save(directory / "paths.npz")
    arguments = directory / "paths.npz", "--codec", CODEC, "--samples", 2000
    invoke_cli("export-reports", *arguments, "--out", directory / "reports.npz")
    return directory / "reports.npz"


@pytest.fixture(scope="module")
def paired_directory(reports_path):
    directory = reports_path.with_name("paired")
    arguments = ["--decoder", CODEC, "--samples=8192", "--threads=1", "--out", directory]
    arguments += ["--set=batch=64", "--set=width=32", "--set=blocks=1"]
    invoke_cli("train-encoder", reports_path, *arguments)
    return directory


def test_exported_payloads_are_the_codecs_reports_on_the_targets(reports_path):
    reports = ReportSet.load(reports_path)
    vectors = reports.target[-32:, ..., None]
    expected = load(CODEC).scheme.encode(Measurement(h=vectors.conj().mT, vectors=vectors), {})
    np.testing.assert_array_equal(reports.payload[-32:], expected)
    assert np.count_nonzero(reports.is_validation) == 40


def test_original_decoder_recovers_precoders_from_the_new_encoder(paired_directory, pairs):
    original = load(CODEC)
    paired = load(paired_directory)
    assert paired.fingerprint == original.fingerprint
    result = paired.feedback(pairs.h_dl)
    np.testing.assert_array_equal(original.decode(paired.encode(pairs.h_dl)), result.precoder)
    # Reports that say nothing about the sample score below 0.1.
    assert result.sgcs.mean() > 0.4


def test_paired_bundle_has_a_new_encoder_and_the_same_decoder(paired_directory):
    original = Bundle.load(SHIPPED_BUNDLES / CODEC)
    paired = Bundle.load(paired_directory)
    assert paired.files[DECODER] == original.files[DECODER]
    assert paired.files[ENCODER] != original.files[ENCODER]
    paired_counts = paired.training["complexity"]["parameters"]
    assert paired_counts[0] < 40_000
    assert paired_counts[1] == original.training["complexity"]["parameters"][1]


def test_encoder_loss_is_the_negative_log_probability_of_the_levels(reports_path):
    reports = ReportSet.load(reports_path)
    model = build_encoder_model(reports, user_class=None, overrides={"width": 8})
    examples = model.build_report_examples(reports, reports.is_validation)[:1]
    model.sizes = torch.full_like(model.sizes, 4)
    model.encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(832, 1))
    losses = [
        model.compute_loss(24, replace(examples, target={"levels": torch.full((1, 4), level)}))
        for level in range(4)
    ]
    assert torch.stack(losses).neg().exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_train_encoder_rejects_another_codecs_decoder(reports_path, tmp_path):
    arguments = reports_path, "--decoder=dual-imrunet-24", "--threads=1", "--out", tmp_path
    assert "must be that of the reports" in invoke_cli(
        "train-encoder", *arguments, expect_success=False
    )


def test_export_reports_rejects_pathcode(reports_path, tmp_path):
    arguments = reports_path.with_name("paths.npz"), "--codec=pathcode-24"
    message = invoke_cli(
        "export-reports", *arguments, "--out", tmp_path / "reports.npz", expect_success=False
    )
    assert "must be one codeword" in message


@pytest.mark.parametrize(
    ("name", "alter", "message"),
    [
        ("reports_version", lambda version: version + 1, "reports format version 2"),
        ("target", lambda target: target[:, :4], r"target must be complex64 \[2000, 13, 32\]"),
        ("target", lambda target: target * np.nan, "must have norm 1, got nan"),
        ("payload", lambda payload: payload[:, :1], "must be uint8"),
        ("is_validation", np.zeros_like, "must mark 1 to 1999 samples, got 0"),
        ("codec", lambda _: "{}", "not a valid file of reports"),
    ],
)
def test_load_rejects_an_altered_file(reports_path, tmp_path, name, alter, message):
    arrays = dict(np.load(reports_path))
    np.savez(tmp_path / "altered.npz", **arrays | {name: alter(arrays[name])})
    with pytest.raises(ValueError, match=message):
        ReportSet.load(tmp_path / "altered.npz")


def test_load_rejects_a_file_of_paths(reports_path):
    with pytest.raises(ValueError, match="holds no reports"):
        ReportSet.load(reports_path.with_name("paths.npz"))
