"""Numba's disk cache follows all of the source that is compiled into a kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from csilink import jit
from csilink.import_graph import collect_sources

PACKAGE_SOURCES = {
    "__init__.py": "",
    "constants.py": "SCALE = 2\n",
    "unrelated.py": "",
    "callee.py": """
from csilink.jit import compiled
from . import (
    constants,
)

@compiled
def scale(x):
    return constants.SCALE * x
""",
    "caller.py": """
from csilink.jit import compiled
from example.callee import scale

@compiled
def compute(x):
    return scale(x) + 1
""",
}
CALL_KERNEL = """
from example.caller import compute
print(compute(10), "cached" if compute.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "example"
    directory.mkdir()
    for name, source in PACKAGE_SOURCES.items():
        (directory / name).write_text(source)
    return directory


def run_script(script: str, directory: Path) -> str:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).strip()


def test_only_an_edit_to_an_imported_module_recompiles_a_kernel(package):
    assert run_script(CALL_KERNEL, package.parent) == "21 compiled"
    (package / "unrelated.py").write_text("SCALE = 5\n")
    (package / "constants.py").touch()
    assert run_script(CALL_KERNEL, package.parent) == "21 cached"
    (package / "constants.py").write_text("SCALE = 3\n")
    assert run_script(CALL_KERNEL, package.parent) == "31 compiled"


def test_a_process_that_outlives_an_edit_does_not_cache_the_old_code(package):
    edit_after_import = """
import pathlib, time, csilink.jit, example.constants
time.sleep(0.02)  # The resolution of file timestamps.
pathlib.Path(example.constants.__file__).write_text("SCALE = 3")
"""
    assert run_script(edit_after_import + CALL_KERNEL, package.parent) == "21 compiled"
    assert run_script(CALL_KERNEL, package.parent) == "31 compiled"


def test_sources_include_indirect_imports_but_no_other_package():
    names = {source.path.name for source in collect_sources("csilink.codecs.pursuit.search")}
    assert {"search.py", "simd.py", "jit.py"} <= names
    assert not names & {"__init__.py", "warmup.py"}


def test_the_services_marker_follows_the_source_of_kernels(tmp_path):
    library = tmp_path / "csilink"
    ignored = shutil.ignore_patterns("__pycache__", "*.onnx", "*.np[yz]", "*.h5")
    shutil.copytree(Path(jit.__file__).parent, library, ignore=ignored)
    script = "from csilink.jit import digest_all_kernels; print(digest_all_kernels())"
    original_digest = run_script(script, tmp_path)
    (library / "unrelated.py").write_text("SCALE = 5\n")
    assert run_script(script, tmp_path) == original_digest
    with (library / "simd.py").open("a") as file:
        file.write("SCALE = 5\n")
    assert run_script(script, tmp_path) != original_digest
