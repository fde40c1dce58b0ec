"""Every way to install uses the Python version of `.python-version`."""

import re
import shutil
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

from support import ROOT, require_executable, run_process

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def makefile_directory(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_package_and_dockerfiles_require_pinned_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = (f"3.{minor}" for minor in range(30))
    assert list(SpecifierSet(project["requires-python"]).filter(versions)) == [PYTHON_VERSION]
    for role in ("ue", "bs"):
        dockerfile = (ROOT / f"Dockerfile.{role}").read_text()
        assert re.findall(r"FROM python:([\d.]+)", dockerfile) == [PYTHON_VERSION] * 2


@pytest.mark.parametrize("version_output", [None, "Python 3.15.1"], ids=["missing", "newer"])
def test_make_without_pinned_python_prints_one_line_of_instructions(
    makefile_directory, version_output
):
    python = makefile_directory / "python"
    if version_output:
        python.write_text(f"#!/bin/sh\necho {version_output}\n")
        python.chmod(0o755)
    result = run_process(
        require_executable("make"),
        "demo",
        f"PYTHON={python}",
        cwd=makefile_directory,
        expect_success=False,
    )
    (line,) = result.stderr.splitlines()
    assert f"uv python install {PYTHON_VERSION}" in line
    assert not (makefile_directory / ".venv").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows selects it with the py launcher")
def test_make_creates_venv_with_pinned_version(makefile_directory):
    commands = run_process(
        require_executable("make"), "--dry-run", "demo", cwd=makefile_directory
    ).stdout
    assert f"python{PYTHON_VERSION} -m venv" in commands
