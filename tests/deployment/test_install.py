"""Installed outside the checkout, csilink runs without torch or a compiler."""

import sys
import zipfile

import pytest

from support import parse_table_row, run_process


@pytest.mark.soak
def test_demo_runs_when_installed_from_wheel_or_git_url(checkout, tmp_path):
    run_process(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = [root for root in checkout.glob("*/csilink") if root.parent.name != "proto"]
    files = (file for root in sources for file in root.rglob("*") if file.is_file())
    assert len(sources) == 4
    assert names == {"/".join(file.relative_to(checkout).parts[1:]) for file in files}
    assert "csilink/__init__.py" not in names

    git = ["git", f"--git-dir={tmp_path / 'repo.git'}", f"--work-tree={checkout}"]
    run_process(*git, "init")
    run_process(*git, "add", ".", cwd=checkout)
    run_process(
        *git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test"
    )

    run_process(sys.executable, "-m", "venv", tmp_path / "venv")
    python, csilink = (tmp_path / "venv/bin" / name for name in ("python", "csilink"))
    for source in (wheel, f"git+{(tmp_path / 'repo.git').as_uri()}"):
        run_process(python, "-m", "pip", "uninstall", "--yes", "csilink")
        run_process(python, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", source)
        output = run_process(csilink, "demo", "--samples", 200, cwd=tmp_path).stdout
        bits, score, latency = parse_table_row(output, "dual-imrunet-6")
        assert bits == "6"
        assert float(score) > 0.7
        assert float(latency) > 0
        assert "dashboard http://127.0.0.1:" in output

    bench_options = "--batch=1", "--input=subbands", "--codec=type1", "--seconds=0"
    for module in ("torch", "matio"):
        run_process(python, "-c", f"import {module}", expect_success=False)
    run_process(csilink, "generate", "pairs", "--samples", 20, "--out", "pairs.npz", cwd=tmp_path)
    run_process(csilink, "evaluate", "pairs.npz", cwd=tmp_path)
    assert "baseline was not run" in run_process(csilink, "bench", *bench_options).stdout
    assert (
        "'.[train]'"
        in run_process(csilink, "train", "--out", tmp_path / "mine", expect_success=False).stderr
    )
