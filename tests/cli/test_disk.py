"""A full disk or a kill leaves the earlier file intact."""

import subprocess

import pytest

from support import CSILINK, invoke_cli, require_executable, run_process, wait_until


@pytest.mark.parametrize(
    ("command", "name"), [("generate", "x.h5"), ("send", "x.npz"), ("evaluate", "x.html")]
)
def test_command_keeps_the_earlier_file_when_the_disk_is_full(
    tmp_path, tmp_path_factory, pairs, addresses, command, name
):
    channels = tmp_path_factory.mktemp("input") / "channels.npz"
    pairs[:100].save(channels)
    arguments = {
        "generate": ["pairs", "--samples=100"],
        "send": [channels, *addresses],
        "evaluate": [channels, "--codec=type1"],
    }[command]
    output_path = tmp_path / name
    output_path.write_text("earlier")
    assert "add --force" in invoke_cli(
        command, *arguments, "--out", output_path, expect_success=False
    )
    # Python ignores the signal, so a write past this size fails as it does on a full disk.
    limited_command = require_executable("prlimit"), "--fsize=200000", CSILINK
    process_result = run_process(
        *limited_command, command, *arguments, "--out", output_path, "--force", expect_success=False
    )
    assert "is the disk full?" in process_result.stderr
    assert "Traceback" not in process_result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_generate_keeps_the_earlier_file_when_killed_during_a_save(tmp_path):
    output_path = tmp_path / "x.npz"
    output_path.write_text("earlier")
    command = CSILINK, "generate", "pairs", "--samples=8000", "--out", output_path, "--force"
    with subprocess.Popen(command) as process:
        wait_until(lambda: list(tmp_path.glob(".csilink-*/x.npz")), 60, interval_s=0.002)
        process.kill()
    assert output_path.read_text() == "earlier"
