"""What `csilink send` prints and saves."""

import numpy as np
import pytest

from csilink.channel import recording
from csilink.channel.cell import Cell, save_cell
from csilink.channel.dataset import Dataset, Sequences
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import shipped_paths
from csilink.codecs import load
from csilink.files.reading import ArrayFile
from layouts import SUBBANDS, TOOLS, UPA_CELL, build_tool_channel, convert_precoder_to_tool
from support import invoke_cli, parse_table_row


@pytest.mark.parametrize(
    ("tool", "suffix"), [*zip(TOOLS, (".npz", ".h5", ".mat", ".npy", ".H5"), strict=True)]
)
def test_send_saves_precoders_in_the_files_own_layout(
    tmp_path, monkeypatch, addresses, tool, suffix
):
    monkeypatch.setattr(recording, "_BLOCK_BYTES", 50_000)
    files = [tmp_path / "down.npy", tmp_path / "up.npy"]
    output_path = tmp_path / f"out{suffix}"
    for uplink, file in enumerate(files):
        np.save(file, build_tool_channel(tool, uplink))
    options = "--layout", tool, "--cell", UPA_CELL, "--codec", "pathcode-84", "--rank", 2
    invoke_cli("send", *files, *options, "--out", output_path, *addresses)
    expected = load("pathcode-84", rank=2).feedback(*SUBBANDS)
    saved = ArrayFile(output_path)
    precoder = saved.open_array(saved.names[0] if suffix == ".npy" else "precoder")[()]
    np.testing.assert_allclose(
        precoder, convert_precoder_to_tool(tool, expected.precoder), atol=1e-3
    )
    if suffix != ".npy":
        np.testing.assert_array_equal(saved.open_array("payload")[()], expected.payload)
    assert sorted(tmp_path.iterdir()) == sorted([*files, output_path])


def test_send_prints_and_saves_rank_cqi_and_lengths(tmp_path, pairs, addresses):
    file = tmp_path / "a.npz"
    pairs[:30].save(file)
    command = "send", file, "--codec=etype2-pc4", "--rank=auto", *addresses
    assert "needs --snr-db" in invoke_cli(*command, expect_success=False)
    output_path = tmp_path / "out.npz"
    output = invoke_cli(*command, "--snr-db=10", "--out", output_path)
    expected = load("etype2-pc4", rank="auto").feedback(pairs.h_dl[:30], snr_db=10)
    saved = np.load(output_path)
    assert (saved["results_version"], len(set(expected.rank)) > 1) == (2, True)
    for name in ("rank", "cqi", "lengths", "payload"):
        np.testing.assert_array_equal(saved[name], getattr(expected, name))
    means = [np.nanmean(layer) for layer in expected.sgcs.T[:2]]
    printed_row = parse_table_row(output, "etype2-pc4")
    np.testing.assert_allclose(np.float64(printed_row[1:3]), means, atol=1e-3)
    means = [getattr(expected, name).mean() for name in ("lengths", "rank", "cqi")]
    np.testing.assert_allclose(np.float64(printed_row[5:8]), means, atol=0.051)


def test_send_uses_streams_for_a_file_of_sequences(tmp_path, monkeypatch, pairs, addresses):
    monkeypatch.setattr(recording, "_BLOCK_BYTES", 100_000)
    file = tmp_path / "walk.h5"
    users = pairs[:4]
    Sequences([users] * 3, 5e-3).save(file)
    command = "send", file, "--codec", "pursuit-30", *addresses
    output_path = tmp_path / "out.npz"
    assert "4 streams of 3 reports" in invoke_cli(*command, "--out", output_path)
    saved = np.load(output_path)
    stream = load("pursuit-30").stream()
    for step in range(3):
        expected = stream.feedback(users.h_dl, users.h_ul)
        np.testing.assert_array_equal(saved["payload"][step], expected.payload)
        np.testing.assert_allclose(saved["precoder"][step], expected.precoder, atol=1e-3)
    assert "only the first of the 3 time steps" in invoke_cli(*command, "--no-stream")


def test_send_scores_a_prediction_on_the_future_channel(tmp_path, addresses):
    users = MovingUsers.on(shipped_paths("test")[:3], Cell(), np.random.default_rng(0))
    h = np.stack([users.channel(5e-3 * step, 30) for step in range(8)])
    h[7, 0] = np.nan
    file = tmp_path / "a.npy"
    np.save(file, h)
    command = "send", file, "--layout=sequences", "--codec=type1", *addresses
    output_path = tmp_path / "out.npz"
    output = invoke_cli(*command, "--ahead=2", "--out", output_path)
    saved = np.load(output_path)
    stream = load("type1").stream(ahead=2)
    w = np.stack([stream.feedback(step).precoder for step in h])
    np.testing.assert_allclose(saved["precoder"], w, atol=1e-4)
    ideal = np.linalg.svd(np.nan_to_num(h[2:]), full_matrices=False)[2][..., :1, :]
    expected = np.full((8, 3), np.nan)
    expected[:6] = (abs(ideal @ w[:6]) ** 2).mean(axis=(2, 3, 4))
    expected[5, 0] = np.nan
    np.testing.assert_allclose(saved["sgcs"][..., 0], expected, atol=1e-4)
    assert float(parse_table_row(output, "type1")[1]) == pytest.approx(
        np.nanmean(expected), abs=1e-3
    )
    assert (saved["ahead"], saved["rank"][7].tolist()) == (2, [0, 1, 1])
    assert "below the file's 8 time steps" in invoke_cli(
        *command, "--ahead=8", expect_success=False
    )


@pytest.mark.parametrize(("tool", "axis"), [("sionna-phy", 2), ("sionna-rt", 4), ("matlab", 4)])
def test_send_keeps_the_time_axis_in_saved_precoders(tmp_path, addresses, tool, axis):
    file = tmp_path / "a.npy"
    np.save(file, build_tool_channel(tool, uplink=False))
    options = "--layout", tool, "--cell=panel8x2", "--codec=type1", "--rank=2", "--stream"
    output_path = tmp_path / "w.npy"
    output = invoke_cli("send", file, *options, "--out", output_path, *addresses)
    assert "51 subcarriers 180 kHz apart, in groups of 12 x 4, 3" in output
    w = load("type1", UPA_CELL, rank=2).feedback(SUBBANDS[0]).precoder
    join = np.stack if tool == "matlab" else np.concatenate
    expected = join([convert_precoder_to_tool(tool, precoder) for precoder in (w, w[::-1])], axis)
    np.testing.assert_allclose(np.load(output_path), expected, atol=1e-4)


def test_send_adds_port_phases_from_a_cell_file_to_the_declared_cell(tmp_path, pairs, addresses):
    degrees = np.random.default_rng(0).uniform(-180, 180, 32)
    port_phasors = np.exp(1j * np.radians(degrees))
    file = tmp_path / "a.npz"
    Dataset(pairs.h_dl[:9] * port_phasors, None, Cell()).save(file)
    cell = tmp_path / "cell.json"
    save_cell(Cell(port_phase_deg=tuple(degrees)), cell)
    output = invoke_cli("send", file, "--codec=type1", "--cell", cell, *addresses)
    assert "cell ula32 with port phases\nBand: 13 subbands of 720 kHz in 9.36 MHz" in output
    calibrated_sgcs = load("type1").feedback(pairs.h_dl[:9]).sgcs.mean()
    assert float(parse_table_row(output, "type1")[1]) == pytest.approx(calibrated_sgcs, abs=1e-3)
