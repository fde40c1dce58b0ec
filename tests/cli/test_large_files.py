"""Files larger than memory."""

import sys

import h5py
import numpy as np
import pytest
from numpy.lib.format import write_array_header_1_0

from support import CSILINK, parse_table_row, run_process

pytestmark = pytest.mark.soak
SIZE_BYTES = 5e9
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""Runs a command from a small process, as a child's peak starts at its parent's."""


def write_subcarrier_npy(directory, pairs):
    """Write a file for each link with Sionna's 14 symbols, and return the command's arguments."""
    files = directory / "down.npy", directory / "up.npy"
    for file, h in zip(files, (pairs.h_dl, pairs.h_ul.swapaxes(2, 3)), strict=True):
        shape = (1, h.shape[2], 1, h.shape[3], 14, 624)
        count = int(SIZE_BYTES / (8 * np.prod(shape))) + 1
        with file.open("wb") as stream:
            header = {"descr": "<c8", "fortran_order": False, "shape": (count, *shape)}
            write_array_header_1_0(stream, header)
            for index in range(count):
                band = np.repeat(h[index % len(h)].transpose(1, 2, 0), 48, axis=2)
                stream.write(np.repeat(band[:, :, None], 14, axis=2).tobytes())
    return *files, "--layout", "sionna-phy"


def write_subband_hdf5(directory, pairs):
    repeat_count = int(SIZE_BYTES / 2 / pairs.h_dl.nbytes) + 1
    with h5py.File(directory / "both.h5", "w") as file:
        for name, h in (("h_dl", pairs.h_dl), ("h_ul", pairs.h_ul)):
            stored = file.create_dataset(name, (repeat_count * len(h), *h.shape[1:]), h.dtype)
            for start in range(0, len(stored), len(h)):
                stored[start : start + len(h)] = h
    return (directory / "both.h5",)


@pytest.mark.parametrize("write", [write_subcarrier_npy, write_subband_hdf5])
def test_commands_read_a_5_gb_file_in_under_1_gb_of_memory(tmp_path, pairs, addresses, write):
    try:
        source_arguments = write(tmp_path, pairs)
        for command, *arguments in (
            ("send", "--out", tmp_path / "out.h5", *addresses),
            ("evaluate",),
        ):
            process = run_process(
                sys.executable,
                "-c",
                PEAK_MEMORY_SCRIPT,
                CSILINK,
                command,
                *source_arguments,
                "--codec=pathcode-6",
                *arguments,
            )
            peak_bytes = 1024 * int(process.stdout.split()[-1])
            print(f"{write.__name__}, {command}: {peak_bytes / 1e6:.0f} MB")
            # The file of subcarriers has few samples, and may finish before the bar appears.
            assert "sample/s" in process.stderr or write is write_subcarrier_npy
            assert float(parse_table_row(process.stdout, "pathcode-6")[1]) > 0.85
            assert peak_bytes < 1e9
    finally:
        for file in tmp_path.iterdir():
            file.unlink()
