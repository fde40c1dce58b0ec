"""The main commands, run as processes."""

import signal
import subprocess
import warnings

import numpy as np
import psutil
import pytest

from csilink.channel.assumptions import LayoutWarning
from csilink.channel.dataset import Sequences
from csilink.channel.recording import open_channels
from csilink.cli import channels
from csilink.client import connect
from csilink.codecs import list_shipped_names, load
from csilink.diagnosis.running import CheckWarning
from csilink.lab.evaluation.codec_selection import select_codecs
from csilink.serving.addresses import Addresses
from support import (
    CSILINK,
    find_free_port,
    invoke_cli,
    parse_table_row,
    run_failing_cli,
    run_process,
)


def save_with_zero_uplink(path, data):
    """Save `data` with the uplink of sample 7 set to zero, and return `path`."""
    h_ul = data.h_ul.copy()
    h_ul[7] = 0
    np.savez(path, h_dl=data.h_dl, h_ul=h_ul)
    return path


@pytest.fixture
def file(tmp_path, pairs):
    return save_with_zero_uplink(tmp_path / "my channels.npz", pairs)


def run_local_feedback(name, file):
    data = open_channels(file).read_all()
    return load(name).feedback(data.h_dl, data.h_ul)


def test_send_prints_the_sgcs_and_saves_only_with_out(file, addresses):
    expected = run_local_feedback("dual-imrunet-6", file)
    output = run_process(CSILINK, "send", file, *addresses, cwd=file.parent).stdout
    assert parse_table_row(output, "dual-imrunet-6")[:2] == [
        "6",
        f"{np.nanmean(expected.sgcs):.3f}",
    ]
    assert "cell ula32" in output
    assert "1 uplink zero (first: sample 7)" in output
    assert list(file.parent.iterdir()) == [file]

    out = file.parent / "out.npz"
    invoke_cli("send", file, "--out", out, *addresses)
    with np.load(out) as saved:
        np.testing.assert_allclose(saved["precoder"], expected.precoder, atol=1e-4)
        np.testing.assert_array_equal(saved["payload"], expected.payload)
        np.testing.assert_array_equal(saved["ok"], expected.ok)
        assert (saved["results_version"], saved["cell"]) == (2, "ula32")
    assert "add --force" in invoke_cli("send", file, "--out", out, *addresses, expect_success=False)
    assert "itself" in invoke_cli(
        "send", file, "--out", file, "--force", *addresses, expect_success=False
    )


def test_evaluate_scores_compatible_codecs_with_shuffled_and_zero_bit_baselines(tmp_path, pairs):
    data = pairs[:70]
    file = save_with_zero_uplink(tmp_path / "channels.npz", data)
    output = invoke_cli("evaluate", file)
    is_valid = np.arange(len(data)) != 7
    zero_bits = f"{np.nanmean(run_local_feedback('uplink-only', file).sgcs):.3f}"
    assert parse_table_row(output, "uplink-only")[:4] == ["0", zero_bits, "-", zero_bits]
    (default_selection,) = select_codecs([], pairs.cell, [1], has_uplink=True, with_standard=False)
    for name in {codec.name for codec in default_selection.codecs} - {"uplink-only"}:
        _, score, shuffled, baseline, *_ = parse_table_row(output, name)
        assert (score, baseline) == (
            f"{run_local_feedback(name, file).sgcs[is_valid].mean():.3f}",
            zero_bits,
        )
        assert float(shuffled) < float(score) - 0.02
    options = "--cell=panel8x2", "--no-check", "--codec=dual-*"
    assert "\nSkipped dual-imrunet-6, " in invoke_cli("evaluate", file, *options)


def test_commands_name_the_cause_of_an_error(file):
    assert "choose from" in run_failing_cli("evaluate", file, "--codec", "nope")
    assert "cannot be reached" in run_failing_cli(
        "send", file, f"--ue=127.0.0.1:{find_free_port()}"
    )
    file.with_suffix(".csv").touch()
    assert ".csv exists" in invoke_cli(
        "evaluate", file, "--out", file.with_suffix(".html"), expect_success=False
    )


def test_main_prints_each_library_warning_once_as_one_line(file, monkeypatch):
    def warn_twice(*arguments, **options):
        for category in (CheckWarning, LayoutWarning):
            warnings.warn("first line\nsecond line", category, stacklevel=1)
        return open_channels(*arguments, **options)

    monkeypatch.setattr(channels, "open_channels", warn_twice)
    output = invoke_cli("check", file)
    assert [line for line in output.splitlines() if " line" in line] == [
        "Warning: first line second line."
    ]


def test_send_prints_the_warning_of_a_stream_whose_uplink_changes(tmp_path, pairs, addresses):
    path = tmp_path / "steps.npz"
    Sequences([pairs[:2], pairs[2:4], pairs[4:6]]).save(path)
    options = "--codec=fetype2-p8-pc3", "--ahead=1", "--no-check"
    output = invoke_cli("send", path, *options, *addresses)
    assert output.count("Warning: the UE predicts only while") == 1


def test_generate_pairs_is_determined_by_the_seed(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        options = "--samples", 5, "--cell", "panel8x2", "--ue-antennas", 2, "--seed", seed
        invoke_cli("generate", "pairs", "--out", tmp_path / f"{name}.npz", *options)
    a, b, c = (open_channels(tmp_path / f"{name}.npz").read_all() for name in "abc")
    assert (a.h_ul.shape, str(a.cell)) == ((5, 13, 2, 32), "panel8x2")
    assert np.array_equal(a.h_dl, b.h_dl)
    assert not np.array_equal(a.h_dl, c.h_dl)


def test_codecs_lists_every_shipped_codec():
    output = run_process(CSILINK, "codecs").stdout
    for codec in map(load, list_shipped_names()):
        assert parse_table_row(output, codec.name) == [
            str(codec.bits),
            "yes" if codec.uses_uplink else "no",
            str(codec.cell),
            codec.fingerprint,
        ]


def test_demo_scores_through_running_services(addresses):
    output = run_process(CSILINK, "demo", "--samples", 200, *addresses).stdout
    assert 0.7 < float(parse_table_row(output, "dual-imrunet-6")[1]) < 0.9


@pytest.mark.soak
def test_bench_shows_the_baseline_beside_the_services():
    output = run_process(
        CSILINK, "bench", "--batch=2", "--input=subcarriers", "--codec=pathcode-6", "--seconds=0"
    ).stdout
    baseline_ms = float(parse_table_row(output, "plain PyTorch")[0])
    library_ms, speedup = parse_table_row(output, "pathcode-6, library")[:2]
    expected_speedup = pytest.approx(baseline_ms / float(library_ms), rel=0.02)
    assert float(speedup.removesuffix("x")) == expected_speedup
    for path in ("gRPC echo", *(f"pathcode-6, {i}" for i in ("library", "gRPC", "HTTP", "CLI"))):
        assert float(parse_table_row(output, path)[0]) > 0


def test_serve_runs_both_services_and_stops_them_on_sigterm(pairs):
    ports = [f"--{role}-{kind}-port=0" for role in ("ue", "bs") for kind in ("grpc", "http")]
    with subprocess.Popen([CSILINK, "serve", *ports], stdout=subprocess.PIPE, text=True) as serve:
        try:
            with connect(*(Addresses.parse(serve.stdout.readline()).grpc for _ in "ub")) as link:
                assert link.feedback(pairs.h_dl, pairs.h_ul).ok.all()
            children = psutil.Process(serve.pid).children()
        finally:
            serve.send_signal(signal.SIGTERM)
        assert serve.wait(20) == 0
    assert [child.is_running() for child in children] == [False, False]


@pytest.mark.parametrize(
    "option",
    [
        "--uplink-snr-db=-20",
        "--downlink-snr-db=-10",
        "--calibration-db=15",
        "--calibration-deg=60",
        "--path-power-db=20",
        "--diffuse-share=0.9",
    ],
)
def test_evaluate_applies_each_condition(option):
    def get_sgcs(*options):
        arguments = ["--samples=300", "--codec=pathcode-24", *options]
        return float(parse_table_row(invoke_cli("evaluate", *arguments), "pathcode-24")[1])

    assert get_sgcs(option) < get_sgcs() - 0.02


def test_evaluate_rejects_path_conditions_for_a_file_of_channels(file):
    assert "--diffuse-share needs paths" in run_failing_cli(
        "evaluate", file, "--diffuse-share", 0.2
    )
