"""The examples that need another simulator or a compiler. `make examples` runs them."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from sys import executable

import numpy as np
import pytest
from scipy.io import loadmat

from csilink.channel.cell import Cell
from csilink.channel.paths import Paths, shipped_paths
from csilink.channel.recording import open_channels
from csilink.codecs import load
from support import CSILINK, ROOT, parse_table_row, require_executable, run_process, skip_or_fail

pytestmark = pytest.mark.examples
EXAMPLES = ROOT / "examples"


def run_octave(code, **options):
    """Run `code` in Octave, with the MATLAB examples on its path and a fixed seed."""
    command = (
        require_executable("octave-cli"),
        "--norc",
        "--no-history",
        "--path",
        EXAMPLES / "matlab",
        "--eval",
    )
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    return run_process(*command, f"rand('seed', 1); {code}", env=environment, **options)


@pytest.fixture
def address_options(services):
    """The options of `csilink_feedback` that name the services, as MATLAB code."""
    return ", ".join(f"'{service.role}', '{service.addresses.http}'" for service in services)


def test_sionna_example_gains_from_prediction_and_adapts_rank(addresses, tmp_path):
    if not find_spec("sionna"):
        skip_or_fail("the trace extra is not installed")
    options = "--out", tmp_path / "link.png", "--headings", 4, "--slots", 2, *addresses
    output = run_process(executable, EXAMPLES / "sionna_link.py", *options).stdout
    rows = {line[:26].strip(): line[26:].split() for line in output.splitlines()[1:]}
    table = {label: np.array(cells, float) for label, cells in rows.items()}
    for _, _, rank, _, _, *throughput in table.values():
        assert 1.3 < rank < 2
        assert throughput[0] < throughput[2] < throughput[4]
    predicted, stale = table["etype2-pc1, predicted"], table["etype2-pc1"]
    assert predicted[4] < min(0.15, stale[4])
    assert table["pursuit-60, predicted"][5:].sum() > predicted[5:].sum() > stale[5:].sum()
    assert (tmp_path / "link.png").stat().st_size > 10_000


@pytest.mark.parametrize("rank", [1, 2])
def test_matlab_example_gains_on_its_own_channel(address_options, rank):
    output = run_octave(f"example('Rank', {rank}, {address_options})").stdout
    assert f"{24 * rank} bits: SGCS 0." in output
    stale, predicted = map(float, re.findall(rf"ahead: rank {rank}.0, .* and (\S+) of", output))
    assert predicted > max(stale, 0.85)


@pytest.mark.parametrize(
    ("codec", "rank", "count"), [("pursuit-60", "auto", 130), ("fetype2-p8-pc3", 2, 3)]
)
def test_matlab_stream_matches_library_stream(codec, rank, count, address_options, tmp_path):
    """130 users need two calls, and so two streams."""
    code = f"""[H_dl, H_ul] = fdd_pair({count}, 13, (0:2) * 5e-3); stream = csilink_stream();
        snr_db = linspace(-20, 10, {count}); lost = (1:{count}) == {count};
        for t = 1:3
            [W, info] = csilink_feedback(H_dl(:, t, :, :, :), H_ul(:, t, :, :, :), ...
                {address_options}, ...
                'Codec', '{codec}', 'Rank', {rank!r}, 'SNR', snr_db, 'Stream', stream, ...
                'Lost', lost & t == 3);
        end
        save -v7 last.mat H_dl H_ul snr_db W info"""
    run_octave(code, cwd=tmp_path)
    saved = loadmat(tmp_path / "last.mat")
    stream = load(codec, rank=rank).stream()
    for period in range(3):
        links = (saved[name][:, period : period + 1] for name in ("H_dl", "H_ul"))
        lost = (np.arange(count) == count - 1) & (period == 2)
        expected = stream.feedback(*links, snr_db=saved["snr_db"], lost=lost, layout="matlab")
    info = saved["info"][0, 0]
    assert info["status"].ravel().tolist() == [0] * (count - 1) + [7]
    assert np.mean(np.abs(saved["W"] - expected.precoder).max(axis=(0, 1, 2)) < 1e-3) > 0.95
    for name in ("rank", "cqi", "lengths"):
        assert np.mean(info[name].ravel() == getattr(expected, name)) > 0.95
    if rank == "auto":
        assert set(info["rank"].flat) == {1, 2}
        assert np.isclose(info["sgcs"], expected.sgcs, atol=1e-3, equal_nan=True).mean() > 0.95


def test_matlab_feedback_matches_library_on_saved_mat_file(address_options, tmp_path):
    code = f"""[H_dl, H_ul] = fdd_pair(5, 52); H_dl(:, :, :, :, 2) = 0; H_ul(1, 1, 1, 1, 3) = NaN;
        [W, info] = csilink_feedback(H_dl, H_ul, {address_options});
        status = info.status; sgcs = info.sgcs;
        one = csilink_feedback(H_dl(:, :, :, :, 1), H_ul(:, :, :, :, 1), ...
            'Codec', 'type1', {address_options});
        band = struct('subcarriers', 3276, 'subcarrier_hz', 30e3, 'subband_size', 192);
        wide = complex(ones(3276, 1, 4, 32), 1);
        csilink_feedback(wide, [], 'Codec', 'type1', 'Cell', jsonencode(band), {address_options});
        cell = 'ula32'; save -v7 seven.mat H_dl H_ul cell W status sgcs one;
        save -v6 six.mat H_dl H_ul; save text.mat H_dl"""
    run_octave(code, cwd=tmp_path)
    saved = loadmat(tmp_path / "seven.mat")
    expected = load("pathcode-24").feedback(saved["H_dl"], saved["H_ul"], layout="matlab")
    np.testing.assert_allclose(saved["W"], expected.precoder, atol=1e-3)
    np.testing.assert_allclose(saved["sgcs"], expected.sgcs, atol=1e-4)
    assert (saved["status"].ravel().tolist(), saved["one"].shape) == ([0, 1, 4, 0, 0], (1, 32, 13))
    for name in ("seven.mat", "six.mat"):
        data = open_channels(tmp_path / name, layout="matlab").read_all()
        payload = load("pathcode-24").feedback(data.h_dl, data.h_ul).payload
        np.testing.assert_array_equal(payload, expected.payload)
    with pytest.raises(ValueError, match="Save it with -v7"):
        open_channels(tmp_path / "text.mat")


def test_matlab_feedback_detects_conjugated_swapped_and_tdd_uplinks(address_options):
    loop = f"""for i = 1:4
        [d, u] = fdd_pair(20, 13); [~, info] = csilink_feedback(d, %s, {address_options});
    end"""
    assert "looks conjugated" in run_octave(loop % "conj(u)", expect_success=False).stderr
    assert "look swapped" in run_octave(loop % "d", expect_success=False).stderr
    for uplink, tdd in (("u", "0"), ("permute(d, [1 2 4 3 5]) * 2", "1")):
        assert run_octave(f"{loop % uplink}; disp(info.tdd)").stdout.strip() == tdd


def test_matlab_feedback_validates_each_large_batch_independently(address_options):
    call = f"""[d, u] = fdd_pair(64, 13);
        [~, info] = csilink_feedback(d, %s, {address_options}); disp(info.tdd);"""
    uplinks = "permute(d, [1 2 4 3 5]) * 2", "u", "conj(u)"
    process = run_octave("".join(call % uplink for uplink in uplinks), expect_success=False)
    assert process.stdout.split() == ["1", "0"]
    assert "looks conjugated" in process.stderr


def test_cpp_client_matches_golden_vectors_and_rejects_altered_ones(services, tmp_path):
    require_executable("grpc_cpp_plugin")
    run_process("make", "-C", EXAMPLES / "cpp", f"BUILD={tmp_path}")
    addresses = [service.addresses.grpc for service in services]
    for rank in (1, 2):
        output = run_process(
            tmp_path / "client", EXAMPLES / "cpp/golden.txt", *addresses, rank
        ).stdout
        assert "Beamforming gain" in output
        stale, predicted = map(float, re.findall(rf"ahead: rank {rank}, .* gain (\S+) dB", output))
        assert predicted > max(stale, 13.5)
    (tmp_path / "other.txt").write_text(
        (EXAMPLES / "cpp/golden.txt").read_text().replace(" ", " 1", 1)
    )
    assert (
        "the payload must be"
        in run_process(
            tmp_path / "client", tmp_path / "other.txt", *addresses, expect_success=False
        ).stderr
    )


def test_deepmimo_scenario_imports_and_its_layout_converts(tmp_path):
    """DeepMIMO's bound on NumPy conflicts with csilink's, so it has its own environment."""
    python = ROOT / ".tools/deepmimo/bin/python"
    if not python.exists():
        skip_or_fail("make examples installs DeepMIMO")
    links = shipped_paths("validation")[::40]
    gain = np.abs(links.gain[..., 0, 0])
    np.savez(
        tmp_path / "rays.npz",
        gain=gain,
        is_valid=gain > 0,
        delay=links.delay_s,
        angles=links.angles,
    )
    run_process(python, Path(__file__).with_name("deepmimo_scenario.py"), cwd=tmp_path)

    (scenario,) = tmp_path.glob("*/town")
    run_process(CSILINK, "generate", "deepmimo", scenario, "--out", tmp_path / "paths.npz")
    imported = Paths.load(tmp_path / "paths.npz")
    assert (len(imported), set(imported.split)) == (len(links) - 1, {"train", "validation"})
    strongest = links.angles[np.arange(len(links)), gain.argmax(axis=1)][1:]
    np.testing.assert_allclose(
        np.exp(1j * imported.angles[:, 0]), np.exp(1j * strongest), atol=1e-3
    )
    output = run_process(
        CSILINK, "evaluate", tmp_path / "paths.npz", "--samples=300", "--codec=pathcode-24"
    )
    assert float(parse_table_row(output.stdout, "pathcode-24")[1]) > 0.85

    # On a UPA, a DFT beam matches the channel only with the right port order.
    cell = Cell(rows=4, columns=8, carrier_ratio=1)
    saved = np.load(tmp_path / "channels.npz")
    for name in ("uplink-only", "type1"):
        result = load(name, cell).feedback(saved["h_dl"], saved["h_ul"], layout="deepmimo")
        assert np.flatnonzero(~result.ok).tolist() == [0]
        h = saved["h_dl"][1:, ..., 2::4].transpose(0, 3, 1, 2).astype(complex)
        effective = h @ result.precoder[1:].transpose(0, 3, 1, 2)
        amplitude_ratio = np.linalg.norm(effective, axis=(2, 3)) / np.linalg.norm(h, 2, (2, 3))
        assert np.mean(amplitude_ratio**2) > 0.75


def test_matlab_client_raises_each_layout_warning_once(address_options):
    code = f"""[H_dl, H_ul] = fdd_pair(1, 624, [0 5e-3]);
        for i = 1:2, csilink_feedback(H_dl, H_ul(1:312, :, :, :), {address_options}); end
        [~, id] = lastwarn(); disp(id)"""
    result = run_octave(code)
    assert result.stdout.strip() == "csilink:layout"
    assert result.stderr.count("warning: the uplink is taken to span the whole band") == 1
    assert result.stderr.count("warning: only the first of the 2 symbols") == 1
