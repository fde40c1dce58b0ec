"""A new codec is one file, which only the operator can name."""

import os

import numpy as np
import pytest

from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from support import CSILINK, assert_feedback_equal, invoke_cli, parse_table_row, run_process

SOURCE = '''
import numpy as np

from csilink.codecs.scheme import Scheme


class BestBeam(Scheme):
    """The strongest of 256 DFT beams."""

    bits, single_layer = 8, True
    identity = "256 DFT beams"

    def encode(self, measured, state):
        power = np.abs(np.fft.fft(measured.vectors[..., 0], 256)) ** 2
        return power.sum(axis=1).argmax(axis=1).astype(np.uint8)[:, None]

    def decode(self, payload, state):
        ports = np.arange(self.cell.ports)
        beam = np.exp(2j * np.pi * (payload * ports) / 256) / len(ports) ** 0.5
        return np.tile(beam.astype(np.complex64)[:, None, :, None], (self.cell.subbands, 1, 1)), {}
'''


@pytest.fixture
def import_path(tmp_path):
    (tmp_path / "best_beam.py").write_text(SOURCE)
    return f"{tmp_path / 'best_beam.py'}:BestBeam"


def test_plugin_codec_is_served_by_option_or_entry_point_and_evaluated(
    import_path, tmp_path, monkeypatch, pairs
):
    package = tmp_path / "best_beam-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: best-beam\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[csilink.codecs]\nbeam-8 = best_beam:BestBeam\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    options = [
        *service_processes.FREE_PORTS,
        f"--codec={import_path}",
        "--preload=BestBeam,pathcode-6",
    ]
    with (
        service_processes.run_services(options, options) as children,
        connect(*(child.addresses.grpc for child in children)) as link,
    ):
        expected = load(import_path, rank=2).feedback(pairs.h_dl)
        for name in ("BestBeam", "beam-8"):
            assert_feedback_equal(link.feedback(pairs.h_dl, codec=name, rank=2), expected)
        for name in (import_path, "best_beam:BestBeam"):
            with pytest.raises(ValueError, match="no codec is named"):
                link.feedback(pairs.h_dl, codec=name)
    file = tmp_path / "pairs.npz"
    pairs.save(file)
    score = load(import_path).feedback(pairs.h_dl).sgcs.mean()
    assert score > np.mean(load("type1").feedback(pairs.h_dl).sgcs) - 0.02
    assert f"{score:.3f}" in parse_table_row(
        invoke_cli("evaluate", file, "--codec", import_path), "BestBeam"
    )


def test_bench_times_a_plugin_codec_on_each_interface(import_path):
    options = "--batch=2", "--input=subbands", f"--codec={import_path}", "--seconds=0"
    output = run_process(CSILINK, "bench", *options).stdout
    assert parse_table_row(output, "plain PyTorch")[1] == "1x"
    for row_name in (
        "gRPC echo",
        *(f"BestBeam, {interface}" for interface in ("library", "gRPC", "HTTP", "CLI")),
    ):
        assert float(parse_table_row(output, row_name)[0]) > 0
