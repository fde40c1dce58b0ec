import numpy as np
import pytest
from scipy.io import savemat

from csilink.files import mat_streaming
from csilink.files.lazy_arrays import NpyFile
from csilink.files.writing import save_arrays
from support import draw_gaussian

HEADER_BYTES = 128


@pytest.mark.parametrize("shape", [(7, 3, 5), (1, 3), (30, 2, 4, 1)])
def test_save_arrays_writes_an_array_on_disk_as_scipy_writes_it(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(mat_streaming, "_VALUES_PER_CHUNK", 16)
    values = draw_gaussian(np.random.default_rng(0), *shape)
    np.save(tmp_path / "values.npy", values)
    label = np.array("ula32")
    on_disk = NpyFile(tmp_path / "values.npy")
    save_arrays(tmp_path / "actual.mat", {"precoder": on_disk, "cell": label, "channel": on_disk})
    savemat(tmp_path / "expected.mat", {"precoder": values, "cell": label, "channel": values})
    actual = (tmp_path / "actual.mat").read_bytes()
    expected = (tmp_path / "expected.mat").read_bytes()
    assert actual[HEADER_BYTES:] == expected[HEADER_BYTES:]
