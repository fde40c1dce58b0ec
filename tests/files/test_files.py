"""`open_channels` on files that each format's own library wrote."""

import pickle
from pathlib import Path

import h5py
import hdf5storage
import ml_dtypes
import numpy as np
import pytest
from scipy.io import savemat

from csilink.channel import recording
from csilink.channel.assumptions import LayoutWarning
from csilink.channel.cell import Cell, as_cell
from csilink.channel.dataset import Dataset, Sequences
from csilink.channel.recording import open_channels
from csilink.files import lazy_arrays
from csilink.files.atomic_write import replace_atomically
from layouts import SUBBANDS, TOOLS, UPA_CELL, build_tool_channel

pytestmark = pytest.mark.filterwarnings("ignore::csilink.channel.assumptions.LayoutWarning")


def save_as_format(directory, file_format, arrays):
    """Save `arrays` with the format's own library, and return the paths of the files."""
    if file_format.startswith("npy"):
        order = "F" if file_format == "npy-fortran" else "C"
        for name, values in arrays.items():
            np.save(directory / f"{name}.npy", np.asarray(values, order=order))
        return [directory / f"{name}.npy" for name in arrays]
    file = directory / f"Mine.{file_format.partition('-')[0].upper()}"
    if file_format == "npz":
        with file.open("wb") as stream:
            np.savez_compressed(stream, **arrays)
    elif file_format == "h5":
        with h5py.File(file, "w") as root:
            root.update({f"run 1/{name}": values for name, values in arrays.items()})
    elif file_format == "mat-5":
        savemat(file, arrays, appendmat=False)
    else:
        hdf5storage.savemat(str(file), arrays, appendmat=False, store_python_metadata=False)
    return [file]


@pytest.mark.parametrize("file_format", ["npy", "npy-fortran", "npz", "h5", "mat-5", "mat-7.3"])
@pytest.mark.parametrize("tool", TOOLS)
def test_open_channels_reads_equal_samples_in_every_layout_and_format(
    tmp_path, monkeypatch, tool, file_format
):
    # Small limits make the reader read the file in many chunks.
    monkeypatch.setattr(recording, "_READ_BYTES", 1)
    monkeypatch.setattr(recording, "_BLOCK_BYTES", 50_000)
    monkeypatch.setattr(lazy_arrays, "_MAPPED_BYTES", 100_000)
    h_dl = build_tool_channel(tool, uplink=False)
    h_ul = build_tool_channel(tool, uplink=True)
    arrays = {"H_DL": h_dl.astype(complex), "H_ul": np.stack([h_ul.real, h_ul.imag], axis=-1)}
    loaded_recording = open_channels(
        *save_as_format(tmp_path, file_format, arrays), cell=UPA_CELL, layout=tool
    )
    blocks = [block for _, block in loaded_recording.iter_blocks()]
    assert len(blocks) >= 2
    for data in (Dataset.concatenate(blocks), loaded_recording.read_excerpt(100)):
        for actual, expected in zip((data.h_dl, data.h_ul), SUBBANDS, strict=True):
            peak = np.abs(expected).max(axis=(1, 2, 3), keepdims=True)
            np.testing.assert_allclose(actual / peak, expected / peak, atol=1e-5)


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
def test_dataset_save_and_open_channels_round_trip(tmp_path, pairs, suffix):
    data = Dataset(pairs.h_dl, pairs.h_ul, Cell(carrier_ratio=1), pairs.los, pairs.site)[:20]
    data.save(tmp_path / f"pairs{suffix}")
    loaded = open_channels(tmp_path / f"pairs{suffix}").read_all()
    assert loaded.cell == data.cell
    for name in ("h_dl", "h_ul", "los", "site"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(data, name))


CHANNEL = np.ones((2, 13, 4, 32), np.complex64)


@pytest.mark.parametrize("file_format", ["npz", "h5", "mat-5", "mat-7.3"])
def test_open_channels_reads_labels_and_names_in_any_case(tmp_path, file_format):
    labels = {"Cell": "Panel8x2", "los": np.array([[1.0], [-1.0]]), "site": np.array([7, 8])}
    (file,) = save_as_format(tmp_path, file_format, {"down": CHANNEL, "up": 2 * CHANNEL, **labels})
    loaded = open_channels(file, dl_name="DOWN", ul_name="up").read_all()
    assert (loaded.cell, loaded.los.tolist()) == (as_cell("panel8x2"), [True, False])
    assert (loaded.site.tolist(), loaded.h_ul.max()) == (["7", "8"], 2)
    with pytest.raises(ValueError, match=r"no array named h_dl; it holds .*down.*--dl-name"):
        open_channels(file)
    with pytest.raises(ValueError, match="states the cell panel8x2, not ula32"):
        open_channels(file, cell="ula32", dl_name="down")


def test_open_channels_needs_no_names_with_a_file_for_each_link(tmp_path):
    savemat(tmp_path / "a.mat", {"H": CHANNEL[0]})
    np.save(tmp_path / "b.npy", 2 * CHANNEL[0].astype(">c8"))
    with pytest.raises(ValueError, match="--dl-name"):
        open_channels(tmp_path / "a.mat")
    loaded = open_channels(tmp_path / "a.mat", tmp_path / "b.npy").read_all()
    assert (len(loaded), loaded.h_dl.max(), loaded.h_ul.max()) == (1, 1, 2)
    assert open_channels(tmp_path / "b.npy").read_all().h_ul is None


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"HT": np.full((5, 2048), 0.5)}, "COST2100"),
        ({"H_dl": CHANNEL, "H_DL": CHANNEL}, "differ only in case"),
        ({"h_dl": CHANNEL.real}, "must be complex"),
        ({"h_dl": "text"}, "must be complex.* got <U4"),
        ({"h_dl": CHANNEL[:0]}, "no samples"),
        ({"h_dl": CHANNEL, "h_ul": CHANNEL[:1]}, "h_dl has 2 samples, but h_ul has 1"),
        ({"h_dl": CHANNEL, "h_ul": CHANNEL.swapaxes(2, 3)}, r"got \[2, 13, 32, 4\]"),
        ({"h_dl": CHANNEL, "cell": 32}, "one string"),
        ({"h_dl": CHANNEL, "cell": b"\xff"}, "cell"),
        ({"h_dl": CHANNEL, "los": ["yes", "no"]}, "true or false"),
        ({"h_dl": CHANNEL, "site": np.array(["a", "b"], object)}, "cannot read site in"),
        ({"h_dl": CHANNEL, "channels_version": 3}, "version 3"),
    ],
)
def test_open_channels_names_the_file_and_the_cause_of_invalid_content(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=cause) as caught:
        open_channels(tmp_path / "bad.npz")
    assert "bad.npz" in str(caught.value)


def test_open_channels_rejects_a_pickle_without_loading_it(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    np.savez(tmp_path / "inside.npz", h_dl=np.array([Marker()]))
    np.save(tmp_path / "inside.npy", np.array([Marker()]))
    for suffix in ("pkl", "npy", "npz", "h5", "mat"):
        (tmp_path / f"whole.{suffix}").write_bytes(pickle.dumps(Marker()))
    for file in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=r"[Pp]ickled .* never opened"):
            open_channels(file)
    np.savez(tmp_path / "beside.npz", h_dl=CHANNEL, notes=np.array([Marker()]))
    assert len(open_channels(tmp_path / "beside.npz").read_all()) == 2
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize("file_format", ["npy", "npz", "h5", "mat-5", "mat-7.3"])
@pytest.mark.parametrize("kept_fraction", [0, 0.1, 0.9])
def test_open_channels_rejects_a_truncated_file(tmp_path, pairs, file_format, kept_fraction):
    (path,) = save_as_format(tmp_path, file_format, {"h_dl": pairs.h_dl[:2]})
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="cannot read"):
        open_channels(path).read_all()


def test_replace_atomically_keeps_the_earlier_file_on_interrupt(tmp_path):
    path = tmp_path / "kept"
    path.write_text("earlier")

    def interrupt_save():
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_save()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("fields", [("I", "Q"), ("im", "re"), ("real", "imag"), ("x", "y")])
def test_open_channels_identifies_compound_fields_by_name(tmp_path, fields):
    values = np.zeros(CHANNEL.shape, [(name, "f4") for name in fields])
    for name in fields:
        values[name] = 1 if name in ("I", "re", "real") else 2
    (file,) = save_as_format(tmp_path, "h5", {"h_dl": values})
    if "x" in fields:
        with pytest.raises(ValueError, match="has the fields x, y"):
            open_channels(file)
    else:
        assert open_channels(file).read_all().h_dl.max() == 1 + 2j


def test_open_channels_finds_links_among_other_workspace_variables(tmp_path):
    others = {"h": 3, "HT": 25, "LOS": 1, "data": {"h_dl": CHANNEL}}
    (file,) = save_as_format(tmp_path, "mat-5", {"H": 2 * CHANNEL, "h_dl": CHANNEL, **others})
    assert open_channels(file).los.tolist() == [True, True]
    assert open_channels(file, dl_name="H").read_all().h_dl.max() == 2
    assert open_channels(file, dl_name="data.h_dl").read_all().h_dl.max() == 1
    with pytest.raises(ValueError, match=r"no array named data; it holds .*data/h_dl"):
        open_channels(file, dl_name="data")


def test_open_channels_pairs_a_downlink_within_its_group(tmp_path):
    train = {"train/h_dl": CHANNEL, "train/h_ul": CHANNEL, "train/los": [1, 1]}
    (file,) = save_as_format(tmp_path, "h5", train | {"test/h_dl": CHANNEL, "test/los": [0, 1]})
    with pytest.raises(ValueError, match="Give one of them exactly"):
        open_channels(file)
    assert open_channels(file, dl_name="train/h_dl").uplink
    test = open_channels(file, dl_name="test/h_dl")
    assert (test.uplink, test.los.tolist()) == (None, [False, True])


def test_open_channels_takes_the_cell_from_either_file_and_rejects_swapped_files(tmp_path):
    down = tmp_path / "a.npz"
    np.savez(down, h_dl=CHANNEL)
    up = tmp_path / "b.npz"
    np.savez(up, h_ul=CHANNEL, cell="panel8x2")
    assert open_channels(down, up, default_cell=Cell()).cell == UPA_CELL
    assert open_channels(down, default_cell=UPA_CELL).cell == UPA_CELL
    with pytest.raises(ValueError, match="give the downlink's file first"):
        open_channels(up, down)


def test_open_channels_follows_hdf5_links_and_reads_attributes(tmp_path):
    with h5py.File(tmp_path / "up.h5", "w") as other:
        other["H"] = 2 * CHANNEL
    file = tmp_path / "both.h5"
    with h5py.File(file, "w") as root:
        root["raw/down"] = CHANNEL
        root["h_dl"] = h5py.SoftLink("/raw/down")
        root["h_ul"] = h5py.ExternalLink("up.h5", "H")
        root["raw/loop"] = h5py.SoftLink("/")
        root.attrs["cell"] = "panel8x2"
    loaded_recording = open_channels(file)
    assert (loaded_recording.cell, loaded_recording.read_all().h_ul.max()) == (UPA_CELL, 2)
    file = tmp_path / "broken.h5"
    with h5py.File(file, "w") as root:
        root["h_dl"] = CHANNEL
        root["h_ul"] = h5py.ExternalLink("gone.h5", "H")
    with pytest.raises(ValueError, match="cannot read h_ul in"):
        open_channels(file)


def test_open_channels_keeps_all_antennas_without_a_batch_axis(tmp_path):
    file = tmp_path / "h.npy"
    np.save(file, build_tool_channel("sionna-phy", uplink=False)[0])
    actual = open_channels(file, cell=UPA_CELL, layout="sionna-phy").read_all().h_dl
    np.testing.assert_allclose(actual, SUBBANDS[0][:3], atol=1e-5 * np.abs(actual).max())


def test_cell_argument_adds_only_port_phases_or_an_unstated_band(tmp_path):
    file = tmp_path / "a.npz"
    np.savez(file, h_dl=CHANNEL, cell="panel8x2")
    phased = UPA_CELL.to_dict() | {"port_phase_deg": np.arange(32)}
    assert open_channels(file, cell=phased).cell == as_cell(phased)
    wider = as_cell(UPA_CELL.to_dict() | {"subband_hz": 2 * np.array(UPA_CELL.subband_hz)})
    assert open_channels(file, cell=wider, layout="sample subcarrier rx tx").cell == wider
    for requested_cell, cause in (
        (wider, "subband_hz"),
        (phased | {"row_spacing": 0.8}, "0.5, not 0.8"),
    ):
        with pytest.raises(ValueError, match=cause):
            open_channels(file, cell=requested_cell)


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
def test_sequences_keep_their_steps_and_period(tmp_path, monkeypatch, pairs, suffix):
    monkeypatch.setattr(recording, "_BLOCK_BYTES", 70_000)
    steps = [pairs[start : start + 5] for start in (0, 5, 10)]
    file = tmp_path / f"walk{suffix}"
    Sequences(steps, 5e-3).save(file)
    parts = [part for _, part in open_channels(file, sequences=True).sequences()]
    assert (len(parts) > 1, parts[0].period_s) == (True, 5e-3)
    for step, expected in enumerate(steps):
        actual = Dataset.concatenate([part.steps[step] for part in parts])
        np.testing.assert_array_equal([actual.h_dl, actual.h_ul], [expected.h_dl, expected.h_ul])
        np.testing.assert_array_equal(actual.site, steps[0].site)


@pytest.mark.parametrize("tool", ["sionna-phy", "sionna-rt", "matlab", "quadriga"])
def test_open_channels_reads_sequences_from_each_tool_time_axis(tmp_path, tool):
    files = save_as_format(
        tmp_path,
        "npy",
        {"dl": build_tool_channel(tool, uplink=False), "ul": build_tool_channel(tool, uplink=True)},
    )
    ((_, actual),) = open_channels(*files, cell=UPA_CELL, layout=tool, sequences=True).sequences()
    h = SUBBANDS[1]
    expected = h[:, None] if tool == "quadriga" else np.stack([h, h[::-1]])
    np.testing.assert_allclose(actual.stack_steps().h_ul, expected, atol=1e-5 * np.abs(h).max())


def test_open_channels_requires_matching_time_steps_for_sequences(tmp_path):
    def open_sequences(h_dl, h_ul, layout="sequences"):
        file = tmp_path / "a.npz"
        np.savez(file, h_dl=h_dl, h_ul=h_ul)
        return open_channels(file, layout=layout, sequences=True)

    steps_array = np.arange(1, 4)[:, None, None, None, None] * CHANNEL
    last = open_sequences(steps_array, steps_array[:1]).select_step(2).read_all()
    assert (last.h_dl.max(), last.h_ul.max()) == (3, 1)
    slots = np.stack([steps_array, -steps_array])
    with_symbols = open_sequences(slots, slots, "symbol slot user subband ue_antenna port")
    assert with_symbols.select_step(1).read_all().h_dl.max() == 2
    with pytest.raises(ValueError, match="3 time steps, but h_ul has 2"):
        open_sequences(steps_array, steps_array[:2])
    with pytest.raises(ValueError, match="Name its time axis"):
        open_sequences(CHANNEL, CHANNEL, None)


@pytest.mark.parametrize("options", [{}, {"locking": False}, {"mode": "r+"}])
def test_hdf5_file_may_be_open_in_the_same_process(tmp_path, options):
    (file,) = save_as_format(tmp_path, "h5", {"h_dl": CHANNEL})
    with h5py.File(file, **options) as handle:
        dataset = handle["run 1/h_dl"]
        with open_channels(file) as loaded_recording:
            np.testing.assert_array_equal(loaded_recording.read_all().h_dl, CHANNEL)
        np.testing.assert_array_equal(dataset[()], CHANNEL)


def test_close_releases_every_hdf5_file(tmp_path):
    files = tmp_path / "both.h5", tmp_path / "up.h5"
    with h5py.File(files[0], "w") as both, h5py.File(files[1], "w") as other:
        other["H"] = CHANNEL
        both["h_dl"] = CHANNEL
        both["h_ul"] = h5py.ExternalLink("up.h5", "H")
    with pytest.raises(ValueError, match="must have the shape") as caught:
        open_channels(files[0], layout="matlab")
    with open_channels(files[0]) as loaded_recording, h5py.File(files[0]) as handle:
        assert handle["h_dl"].shape == CHANNEL.shape
    assert caught.traceback  # It references the frames, so only an explicit close frees the file.
    for file in files:
        h5py.File(file, "w").close()
    with pytest.raises(ValueError, match="has been closed"):
        loaded_recording.read_all()


@pytest.mark.parametrize("file_format", ["npz", "h5", "mat-5", "mat-7.3"])
@pytest.mark.parametrize(
    ("downlink", "uplink", "options"),
    [
        (("h_dl_real", "h_dl_imag"), ("H_UL_re", "H_UL_im"), {}),
        (("Hr", "Hi"), ("real_G", "imag_G"), {"dl_name": "H", "ul_name": "G"}),
        (("H_I", "H_Q"), ("real", "imag"), {"dl_name": "H_Q", "ul_name": "real"}),
    ],
)
def test_parts_in_two_variables_are_joined(tmp_path, file_format, downlink, uplink, options):
    arrays = {name: value * CHANNEL.real for value, name in enumerate(downlink + uplink, 1)}
    data = open_channels(*save_as_format(tmp_path, file_format, arrays), **options).read_all()
    np.testing.assert_array_equal([data.h_dl, data.h_ul], [(1 + 2j) * CHANNEL, (3 + 4j) * CHANNEL])


def test_parts_may_be_a_struct_or_all_that_a_file_holds(tmp_path):
    savemat(tmp_path / "down.mat", {"h_dl": {"re": CHANNEL.real, "im": 2 * CHANNEL.real}})
    np.savez(tmp_path / "up.npz", G_imag=4 * CHANNEL.real, G_real=3 * CHANNEL.real)
    data = open_channels(tmp_path / "down.mat", tmp_path / "up.npz").read_all()
    np.testing.assert_array_equal([data.h_dl, data.h_ul], [(1 + 2j) * CHANNEL, (3 + 4j) * CHANNEL])
    np.savez(tmp_path / "bad.npz", h_dl_real=CHANNEL.real, h_dl_imag=CHANNEL.real[:1])
    with pytest.raises(ValueError, match="arrays of one shape"):
        open_channels(tmp_path / "bad.npz")


@pytest.mark.parametrize("file_format", ["npy", "npz", "h5"])
def test_structured_int16_and_bfloat16_files_are_read(tmp_path, file_format):
    parts = np.stack([3 * CHANNEL.real, -5 * CHANNEL.real], axis=-1)
    structured = parts.astype("<i2").view([("r", "<i2"), ("i", "<i2")])[..., 0]
    arrays = {"h_dl": structured, "h_ul": parts.astype(ml_dtypes.bfloat16)}
    with pytest.warns(LayoutWarning, match="taken as bfloat16"):
        data = open_channels(*save_as_format(tmp_path, file_format, arrays)).read_all()
    np.testing.assert_array_equal([data.h_dl, data.h_ul], [(3 - 5j) * CHANNEL] * 2)
