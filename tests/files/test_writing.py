"""Saving follows symbolic links, keeps permissions, and fails cleanly at any byte."""

import os
import stat
import sys

import numpy as np
import pytest

from csilink.channel.dataset import Sequences
from csilink.channel.paths import Paths, is_paths_file, shipped_paths
from csilink.channel.recording import open_channels
from csilink.codecs.catalog import SHIPPED_BUNDLES, Catalog
from csilink.codecs.learned.bundle import Bundle
from csilink.files.atomic_write import check_writable, replace_atomically
from csilink.files.reading import ArrayFile
from csilink.files.writing import save_arrays
from csilink.lab.datasets.deepmimo import import_scenario
from csilink.lab.report.table import write_csv
from support import run_process

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes, links and rlimits")
WRITE_UNDER_LIMITS = """
import resource, sys
from pathlib import Path
import numpy as np
from csilink.files.writing import save_arrays

arrays = {"large": np.ones(8300, np.complex64), **{f"small{i}": np.arange(50) for i in range(9)}}
hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
for suffix in (".h5", ".npy", ".npz", ".mat"):
    path = Path(sys.argv[1], "result" + suffix)
    save_arrays(path, arrays)
    size = path.stat().st_size
    path.write_text("earlier")
    for limit in (0, 100, 30_000, *range(size - 1, 60_000, -997)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
        try:
            save_arrays(path, arrays)
        except OSError as error:
            assert "is the disk full?" in str(error)
        else:
            sys.exit(f"{path.name} was saved under a limit of {limit} bytes")
    resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
"""


@posix_only
def test_write_failure_at_any_offset_raises_os_error(tmp_path):
    assert run_process(sys.executable, "-c", WRITE_UNDER_LIMITS, tmp_path).stderr == ""
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 4


@posix_only
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".mat"])
def test_save_writes_through_a_link_and_keeps_the_mode(tmp_path, suffix):
    target = tmp_path / "elsewhere" / "target"
    link = tmp_path / f"values{suffix}"
    link.symlink_to("elsewhere/target")
    save_arrays(link, {"values": np.zeros((2, 2))})  # The link still dangles here.
    target.chmod(0o620)
    save_arrays(link, {"values": np.ones((2, 2))})
    assert link.is_symlink()
    assert list(target.parent.iterdir()) == [target]
    assert stat.S_IMODE(target.stat().st_mode) == 0o620
    assert ArrayFile(link).open_array("values")[()].sum() == 4


@posix_only
def test_private_file_is_private_while_it_is_written(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    with replace_atomically(path) as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600


@posix_only
def test_save_creates_the_target_of_a_directory_link(tmp_path):
    (tmp_path / "latest").symlink_to("runs/first")
    check_writable(tmp_path / "latest")
    with replace_atomically(tmp_path / "latest" / "manifest.json") as temporary_path:
        temporary_path.write_text("{}")
    assert (tmp_path / "runs/first/manifest.json").read_text() == "{}"


@posix_only
@pytest.mark.parametrize(("target", "cause"), [("pipe", "a pipe"), ("out.npz", "form a loop")])
def test_link_to_no_regular_file_is_rejected(tmp_path, target, cause):
    os.mkfifo(tmp_path / "pipe")
    link = tmp_path / "out.npz"
    link.symlink_to(target)
    with pytest.raises(ValueError, match=cause):
        check_writable(link)
    with pytest.raises(ValueError, match=cause):
        save_arrays(link, {"values": np.ones(2)})
    assert link.is_symlink()
    assert (tmp_path / "pipe").is_fifo()


def test_path_may_be_a_string(tmp_path, pairs):
    path = str(tmp_path / "file.npz")
    shipped_paths("test")[:5].save(path)
    assert is_paths_file(path)
    assert len(Paths.load(path)) == 5
    pairs[:3].save(path)
    assert len(open_channels(path)) == 3
    Sequences([pairs[:2], pairs[2:4]]).save(path)
    assert open_channels(path, sequences=True).steps == 2


def test_bundle_and_lab_path_may_be_a_string(tmp_path):
    Bundle.load(str(SHIPPED_BUNDLES / "pathcode-6")).save(str(tmp_path / "mine"))
    assert Catalog(str(tmp_path)).get_codec("mine").bits == 6
    write_csv(str(tmp_path / "scores.csv"), [{"codec": "mine"}])
    assert "mine" in (tmp_path / "scores.csv").read_text()
    with pytest.raises(ValueError, match="holds no user"):
        import_scenario(str(tmp_path), validation_fraction=0.1)
