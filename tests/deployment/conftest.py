import shutil

import pytest

from support import ROOT, run_process


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A copy of the working tree, without the files that git ignores."""
    directory = tmp_path_factory.mktemp("checkout")
    names = run_process(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout
    for name in names.splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    return directory
