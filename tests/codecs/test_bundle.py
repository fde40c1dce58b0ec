"""Loading bundles, and rejecting altered ones."""

import shutil
import sys

import pytest

from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES, Catalog
from csilink.codecs.families import open_bundle
from support import run_process


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLES / "dual-imrunet-6", tmp_path / "mine")


def test_load_gives_a_copied_bundle_the_shipped_fingerprint(bundle_directory):
    assert (
        load(bundle_directory).fingerprint
        == load(str(bundle_directory)).fingerprint
        == load("dual-imrunet-6").fingerprint
    )


@pytest.mark.parametrize(
    ("name", "alter_content", "message"),
    [
        ("decoder.onnx", lambda data: data[:-1], "decoder.onnx has changed"),
        ("weights.safetensors", lambda data: data[::-1], "weights.safetensors has changed"),
        ("manifest.json", lambda data: data[:50], "not a complete bundle"),
        ("manifest.json", lambda data: data.replace(b'"bits": 6', b'"bits": 12'), "has changed"),
        ("manifest.json", lambda data: data.replace(b'version": 1', b'version": 9'), "version 9"),
    ],
)
def test_load_rejects_an_altered_bundle(bundle_directory, name, alter_content, message):
    (bundle_directory / name).write_bytes(alter_content((bundle_directory / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(bundle_directory)


def test_catalog_rejects_a_bundle_with_a_shipped_codecs_name(bundle_directory):
    assert "mine" in Catalog(bundle_directory.parent).names
    bundle_directory.rename(bundle_directory.parent / "dual-imrunet-6")
    with pytest.raises(ValueError, match="rename the bundle"):
        Catalog(bundle_directory.parent)


def test_shipped_bundles_contain_no_local_paths():
    for file in SHIPPED_BUNDLES.glob("*/*"):
        assert b"site-packages" not in file.read_bytes(), file


def test_encode_writes_no_onnx_runtime_telemetry(tmp_path):
    """With telemetry on, it stores a device id and its events under the home directory."""
    code = "from csilink.codecs import load; load('pathcode-6').encode([[[1j] * 32]] * 13)"
    run_process(sys.executable, "-c", code, env={"HOME": str(tmp_path)})
    assert not list(tmp_path.iterdir())


def test_open_bundle_rejects_a_graph_that_is_altered_before_its_first_use(bundle_directory):
    encoder, _ = open_bundle(bundle_directory).graphs
    shutil.copy(SHIPPED_BUNDLES / "dual-imrunet-24/encoder.onnx", bundle_directory)
    with pytest.raises(ValueError, match=r"encoder\.onnx has changed"):
        encoder({"downlink": [0]})
