"""MATLAB's own types, in both file versions, with and without the matlab extra."""

import subprocess
import sys

import hdf5storage
import numpy as np
import pandas as pd
import pytest
from matio import save_to_mat
from matio.utils.matclass import MatlabOpaque

from csilink.channel.cell import PRESETS
from csilink.channel.recording import open_channels
from csilink.errors import InvalidInputError
from support import draw_gaussian

H = draw_gaussian(np.random.default_rng(0), 3, 13, 2, 32).astype(complex)
SITES = ["north", "süd 2", "north"]
CHARS = [np.array([site]) for site in SITES]


def make_strings(*values):
    return np.array([values], np.dtypes.StringDType())


def make_cell_array(*values):
    return np.fromiter(values, object)[:, None]


def make_struct(**fields):
    """Return a struct array. Each field has one value for each element."""
    rows = list(zip(*fields.values(), strict=True))
    return np.array([rows], [(name, object) for name in fields])


with_extra = pytest.mark.parametrize("install", ["matlab-extra"], indirect=True)
without_extra = pytest.mark.parametrize("install", ["default"], indirect=True)


@pytest.fixture(params=["default", "matlab-extra"])
def install(request, monkeypatch):
    if request.param == "default":
        monkeypatch.setitem(sys.modules, "matio", None)


@pytest.fixture(params=["v7", "v7.3"])
def open_mat(request, tmp_path, install):
    def save_and_open(variables, **options):
        file = str(tmp_path / "mine.mat")
        save_to_mat(file, variables, version=request.param)
        return open_channels(file, **options)

    return save_and_open


@pytest.mark.parametrize(
    "site", [make_cell_array(*CHARS), np.array(SITES)], ids=["cellstr", "char"]
)
def test_character_arrays_are_read_as_strings(open_mat, site):
    actual = open_mat({"h_dl": H, "site": site, "cell": np.array(["panel8x2"])})
    assert (actual.site.tolist(), actual.cell) == (SITES, PRESETS["panel8x2"])


def test_arrays_are_read_beside_unused_strings_and_objects(open_mat):
    others = {"note": make_strings("a"), "model": MatlabOpaque({"Seed": 1.0}, "nrCDLChannel")}
    np.testing.assert_allclose(open_mat({"h_dl": H, **others}).read_all().h_dl, H)
    drops = make_struct(h_dl=list(H), site=CHARS, note=[make_strings("a")] * 3)
    actual = open_mat({"drops": drops, **others}).read_all()
    np.testing.assert_allclose(actual.h_dl, H)
    assert actual.site.tolist() == SITES


@without_extra
@pytest.mark.parametrize(
    ("variables", "options", "name"),
    [
        ({"h_dl": H, "cell": make_strings("panel8x2")}, {}, "cell"),
        ({"h_dl": H, "cell": make_struct(rows=[make_strings("2")])}, {}, "cell/rows"),
        ({"h_dl": H, "site": make_cell_array(*map(make_strings, SITES))}, {}, "site"),
        ({"h_dl": H, "h_ul": pd.DataFrame({"a": [1.0]})}, {}, "h_ul"),
        ({"run": make_struct(h_dl=[H], site=[pd.Categorical(SITES)])}, {}, "run/site"),
        ({"log": MatlabOpaque({"h_dl": H}, "Capture")}, {}, "log"),
        ({"log": MatlabOpaque({"H": H}, "Capture")}, {"dl_name": "log.H"}, "log"),
    ],
)
def test_required_string_or_object_error_names_the_matlab_extra(open_mat, variables, options, name):
    with pytest.raises(InvalidInputError, match=rf"(read|in) {name}\b.*'\.\[matlab\]'"):
        open_mat(variables, **options)


@with_extra
@pytest.mark.parametrize(
    "site", [make_strings(*SITES), pd.Categorical(SITES)], ids=["string", "categorical"]
)
def test_strings_and_categoricals_are_read_with_the_extra(open_mat, site):
    actual = open_mat({"h_dl": H, "site": site, "cell": make_strings("panel8x2")})
    assert (actual.site.tolist(), actual.cell) == (SITES, PRESETS["panel8x2"])


@with_extra
def test_links_labels_and_cell_are_read_from_one_struct(open_mat):
    cell = make_struct(
        columns=[8.0], rows=[2.0], polarizations=[2.0], carrier_ratio=[np.empty((0, 0))]
    )
    run = make_struct(H=[H], h_ul=[2 * H], site=[make_strings(*SITES)], cell=[cell])
    others = {"model": MatlabOpaque({"Seed": 1.0}, "nrCDLChannel"), "t": pd.DataFrame({"a": [1.0]})}
    actual = open_mat({"run": run, **others}, dl_name="run.H").read_all()
    assert (actual.site.tolist(), actual.cell) == (SITES, PRESETS["panel8x2"])
    np.testing.assert_allclose([actual.h_dl, actual.h_ul], [H, 2 * H])


@with_extra
def test_links_are_read_from_object_properties(open_mat):
    actual = open_mat({"log": MatlabOpaque({"h_dl": H}, "Capture")}).read_all()
    np.testing.assert_allclose(actual.h_dl, H)


@pytest.mark.parametrize("layout", ["csilink", "subband rx tx sample"])
def test_struct_and_cell_array_elements_become_samples(open_mat, layout):
    drops = make_struct(h_dl=list(H), site=CHARS, los=[1.0, 0.0, 1.0])
    actual = open_mat({"drops": drops}, layout=layout).read_all()
    assert (actual.site.tolist(), actual.los.tolist()) == (SITES, [True, False, True])
    np.testing.assert_allclose(actual.h_dl, H)
    np.testing.assert_allclose(
        open_mat({"h_dl": make_cell_array(*H)}, layout=layout).read_all().h_dl, H
    )


@pytest.mark.parametrize("in_cells", [False, True])
def test_labels_on_two_axes_stay_with_their_samples(open_mat, in_cells):
    numbers = np.arange(1.0, 7).reshape(2, 3)
    h = numbers[..., None, None] * np.ones((13, 32), complex)
    layout = "sample sample subband tx"
    if in_cells:
        h, layout = make_cell_array(*h.reshape(6, 13, 32)).reshape(2, 3), "sample subband tx"
    site = make_cell_array(*(np.array([f"{n:g}"]) for n in numbers.flat)).reshape(2, 3)
    actual = open_mat(
        {"h_dl": h, "site": site, "los": 1.0 * (numbers < 3)}, layout=layout
    ).read_all()
    sample_values = actual.h_dl[:, 0, 0, 0].real
    assert sample_values.tolist() == ([1, 4, 2, 5, 3, 6] if in_cells else [1, 2, 3, 4, 5, 6])
    assert (actual.site.tolist(), actual.los.tolist()) == (
        [f"{n:g}" for n in sample_values],
        list(sample_values < 3),
    )


@pytest.mark.parametrize("cell", [np.array(["panel8x2"]), make_struct(columns=[16.0], rows=[2.0])])
def test_each_element_may_repeat_the_cell_and_the_period(open_mat, cell):
    actual = open_mat({"drops": make_struct(h_dl=list(H), cell=[cell] * 3, period_s=[5e-3] * 3)})
    assert (actual.cell.rows, actual.period_s) == (2, 5e-3)


def test_empty_values_count_as_absent(open_mat):
    empty = dict.fromkeys(("h_ul", "site", "los", "cell", "period_s"), np.empty((0, 0)))
    actual = open_mat({"h_dl": H, **empty})
    assert (len(actual), actual.uplink, actual.site, actual.los) == (3, None, None, None)


def test_uplink_is_found_outside_the_downlink_struct(open_mat):
    actual = open_mat({"run": make_struct(h_dl=[H]), "h_ul": 2 * H}).read_all()
    np.testing.assert_allclose(actual.h_ul, 2 * H)


def test_plain_file_opens_without_importing_pandas(tmp_path):
    file = str(tmp_path / "a.mat")
    save_to_mat(file, {"h_dl": H, "site": np.array(SITES)}, version="v7")
    script = (
        "import sys; from csilink.channel.recording import open_channels; "
        "print(len(open_channels(sys.argv[1]).site), 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, file]).split() == [b"3", b"False"]


def test_elements_of_different_shapes_are_rejected_with_both_shapes(open_mat):
    with pytest.raises(ValueError, match=r"shapes \(13, 1, 32\) and \(13, 2, 32\)"):
        open_mat({"h_dl": make_cell_array(H[0], H[1, :, :1])})


def test_cell_array_and_struct_from_hdf5storage_are_read(tmp_path, install):
    cell = {"columns": 8, "rows": 2, "polarisations": 2}
    variables = {"h_dl": H, "site": make_cell_array(*SITES), "cell": cell}
    file = str(tmp_path / "a.mat")
    hdf5storage.savemat(file, variables, store_python_metadata=False)
    actual = open_channels(file)
    assert (actual.site.tolist(), actual.cell) == (SITES, PRESETS["panel8x2"])


@with_extra
def test_objects_with_cyclic_references_are_read(open_mat):
    parent = MatlabOpaque({"h_dl": H}, "Capture")
    parent.properties["child"] = MatlabOpaque({"parent": parent}, "Part")
    np.testing.assert_allclose(open_mat({"log": parent}).read_all().h_dl, H)
