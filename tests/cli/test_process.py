"""Commands with closed pipes, signals, narrow code pages and read-only directories."""

import os
import signal
import subprocess

import click
import numpy as np
import pytest

from csilink.cli.main import main
from support import CSILINK, find_free_port, require_executable, run_process, wait_until


@pytest.fixture
def send_command(tmp_path, pairs, addresses):
    file = tmp_path / "a.npz"
    pairs[:70].save(file)
    return CSILINK, "send", file, "--codec=pathcode-6", *addresses


def test_send_imports_no_slow_library(send_command):
    imports = run_process(*send_command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "grpc" in loaded
    assert not loaded & {"numba", "onnxruntime", "scipy", "h5py", "pandas", "fastapi", "torch"}


def test_send_saves_its_file_when_stdout_is_closed(tmp_path, send_command):
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run(
        [*send_command, "--out", tmp_path / "w.npz"], stdout=writer, stderr=writer, check=True
    )
    os.close(writer)
    assert np.load(tmp_path / "w.npz")["ok"].sum() == 70


def test_generate_removes_its_temporary_file_on_sigterm(tmp_path):
    command = CSILINK, "generate", "pairs", "--samples=4000", "--out", tmp_path / "x.npz"
    with subprocess.Popen(command) as process:
        wait_until(lambda: list(tmp_path.glob(".csilink-*/x.npz")), 60, interval_s=0.001)
        process.terminate()
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])


def test_send_escapes_file_names_outside_the_windows_code_page(tmp_path, send_command):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = run_process(
        *send_command, "--out", tmp_path / "信道.npz", env=environment, encoding="cp1252"
    ).stdout
    assert r"\u4fe1\u9053.npz" in output


def test_all_help_can_be_written_in_windows_code_page():
    def iter_help_pages(command):
        context = click.Context(command)
        yield command.get_help(context)
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            yield from iter_help_pages(command.get_command(context, name))

    text = "".join(iter_help_pages(main))
    assert "--calibration-db" in text
    assert text.encode("cp1252", "replace").decode("cp1252") == text


def test_commands_reject_a_read_only_output_before_any_work(tmp_path, pairs):
    """No service runs here, so a command that got further would fail to connect."""
    file = tmp_path / "a.npz"
    pairs[:2].save(file)
    (tmp_path / "locked").mkdir(0o555)
    (tmp_path / "kept.npz").touch(0o444)
    permission_wrapper = (
        ()
        if os.getuid()
        else (require_executable("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all")
    )
    for output_name in ("locked/new/w.npz", "kept.npz", "a.npz/w.npz"):
        command = (
            *permission_wrapper,
            CSILINK,
            "send",
            file,
            "--out",
            tmp_path / output_name,
            "--force",
            f"--ue=127.0.0.1:{find_free_port()}",
        )
        assert "cannot write" in run_process(*command, expect_success=False).stderr
    assert (
        "cannot write"
        in run_process(
            *permission_wrapper,
            CSILINK,
            "train",
            "--out",
            tmp_path / "locked/run",
            expect_success=False,
        ).stderr
    )
