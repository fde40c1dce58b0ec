"""The commands behind the documented scores. Each run's CSV is stored in docs/results/."""

import csv
import shlex
from contextlib import chdir
from dataclasses import fields
from functools import cache
from pathlib import Path

from csilink.cli.main import main
from csilink.lab.report.summary import Summary

ROOT = Path(__file__).parents[2]
RESULTS_DIRECTORY = ROOT / "docs/results"

PATHS_FILES = {
    "uma.npz": "--model uma --links 1000",
    "dense-urban.npz": "--model dense-urban --links 500",
    "cdl-c-30.npz": "--model cdl-c --delay-spread-ns 30 --links 500",
    "cdl-c-300.npz": "--model cdl-c --delay-spread-ns 300 --links 500",
}
"""The options of `csilink generate tr38901` for each paths file."""


def _format_codec_options(*names: str) -> str:
    return " ".join(f"--codec {shlex.quote(name)}" for name in names)


_CHANNEL_CODECS = _format_codec_options(
    *(f"pursuit-{bits}" for bits in (16, 24, 30, 48, 60, 84, 128)),
    *("pathcode-*", "fetype2-*", "type1", "etype2-pc1", "etype2-pc4", "etype2-pc6"),
)
_CONDITION_CODECS = _format_codec_options(
    "dual-imrunet-6*", "pathcode-6", "pathcode-24", "pursuit-24", "fetype2-p4-pc3", "etype2-pc1"
)
_STREAM_OPTIONS = "uma.npz --cell panel8x2 " + _format_codec_options(
    "pursuit-30", "pursuit-60", "etype2-pc1", "etype2-pc4", "etype2-pc6"
)

CONDITIONS = {
    "usual": ("None", ""),
    "seed": ("Another draw", "--seed 1"),
    "uplink": ("Uplink at 0 dB", "--uplink-snr-db 0"),
    "calibration": ("Calibration errors", "--calibration-db 0.7 --calibration-deg 5"),
    "downlink": ("Downlink at 5 dB", "--downlink-snr-db 5"),
    "powers": ("Unequal path powers", "--path-power-db 3"),
    "diffuse": ("Diffuse scattering", "--diffuse-share 0.3"),
    "errors": ("1% bit errors", "--bit-error-rate 0.01"),
    "antennas": ("2 UE antennas", "--ue-antennas 2"),
    "band": (
        "20 MHz",
        """--cell '{"subcarriers": 612, "subcarrier_hz": 30000, "subband_size": 48}'""",
    ),
    "carriers": ("2.14 and 1.74 GHz", """--cell '{"downlink_hz": 2.14e9, "uplink_hz": 1.74e9}'"""),
}
"""Each condition's title and options."""
LOSSES = {"lost": "--lost-share 0.05", "errors": "--bit-error-rate 0.001"}
_UPA_OPTION = """--cell '{"rows": %d, "columns": %d, "polarisations": 2}'"""
CHANNELS = {
    "uma-line": ("UMa, ULA", "uma.npz --cell ula32"),
    "uma-16": ("UMa, 16 ports", "uma.npz " + _UPA_OPTION % (2, 4)),
    "uma-128": ("UMa, 128 ports", "uma.npz " + _UPA_OPTION % (4, 16)),
    "cdl-30-line": ("CDL-C 30 ns, ULA", "cdl-c-30.npz --cell ula32"),
    "cdl-300-line": ("300 ns, ULA", "cdl-c-300.npz --cell ula32"),
    "cdl-30-panel": ("30 ns, UPA", "cdl-c-30.npz --cell panel8x2"),
    "cdl-300-panel": ("300 ns, UPA", "cdl-c-300.npz --cell panel8x2"),
}
"""Each run's title and options."""
COMMON_OPTIONS = {
    "condition": f"--samples 1000 {_CONDITION_CODECS}",
    "channel": f"--samples 500 {_CHANNEL_CODECS}",
}

PROBES = {
    "probe-line": "--samples 40 --diffuse-share 0.5 --codec '*'",
    "probe-panel": "--samples 40 --diffuse-share 0.5 --cell panel8x2 --codec '*'",
    "probe-layers": "--samples 64 --diffuse-share 0.5 --cell tr38843-32 --rank 4 --rank auto "
    + "--snr-db 0 "
    + _format_codec_options("pursuit-160", "fetype2-p16-pc2", "etype2-pc3"),
    "probe-moving": "--samples 8 --diffuse-share 0.5 --speed-kmh 30 --lost-share 0.1 "
    + _format_codec_options("pursuit-30", "etype2-pc4"),
}
"""Runs small enough for the test suite. If one of their scores changes, all runs are out of date.
They add diffuse scattering, as rounding errors would decide the higher layers of a single path."""

RUNS = {
    "uma-panel": "uma.npz --cell panel8x2 --samples 1000 --codec '*' --out report.html",
    "florence-line": "--codec '*' --out report.html",
    "florence-panel": "--cell panel8x2 --samples 2000 --codec '*' --out report.html",
    "tr38843": "dense-urban.npz --samples 500 --tr38843",
    "ranks": "uma.npz --cell panel8x2 --samples 200 --snr-db 0 "
    + "--rank 1 --rank 2 --rank 3 --rank 4 --rank auto "
    + _format_codec_options("pursuit-160", "pathcode-84", "fetype2-p16-pc2", "type1", "etype2-pc4"),
    "moving": f"{_STREAM_OPTIONS} --codec fetype2-p16-pc2 "
    + "--speed-kmh 3 --speed-kmh 30 --speed-kmh 60",
    **{
        f"moving-{name}": f"{_STREAM_OPTIONS} --speed-kmh 3 {options}"
        for name, options in LOSSES.items()
    },
    **{name: f"{options} {COMMON_OPTIONS['channel']}" for name, (_, options) in CHANNELS.items()},
    **{
        f"condition-{name}": f"{COMMON_OPTIONS['condition']} {options}"
        for name, (_, options) in CONDITIONS.items()
    },
    **PROBES,
}
"""The arguments of `csilink evaluate` for each run."""
_HELD_OUT_SEED = 777
"""No codec was trained or tuned on this seed."""


def format_generate_command(file_name: str) -> str:
    """Return the command that generates one of `PATHS_FILES`."""
    options = f"{PATHS_FILES[file_name]} --seed {_HELD_OUT_SEED} --out {file_name}"
    return f"csilink generate tr38901 {options}"


def execute_run(name: str, directory: Path) -> Path:
    """Execute a run in `directory`, generating any missing paths file. Return its CSV's path."""
    evaluate_command = shlex.split(f"csilink evaluate {RUNS[name]} --force")
    if "--out" not in evaluate_command:
        evaluate_command += ["--out", "report.csv"]
    generate_commands = [
        format_generate_command(file_name).split()
        for file_name in PATHS_FILES
        if file_name in evaluate_command and not (directory / file_name).exists()
    ]
    with chdir(directory):
        for command in [*generate_commands, evaluate_command]:
            print(shlex.join(command), flush=True)
            main(command[1:], standalone_mode=False)
    return directory / "report.csv"


def _parse_cell(text: str, field_type: object) -> object:
    """Convert a CSV cell to the type of its `Summary` field. An empty number becomes NaN."""
    if field_type is str or text == "auto":
        return text
    if field_type is bool:
        return text == "True"
    if field_type is not float and text.isdecimal():
        return int(text)
    return float(text or "nan")


def read_rows(path: Path) -> list[Summary]:
    """Read the CSV of `csilink evaluate`."""
    types = {field.name: field.type for field in fields(Summary)}
    with path.open(newline="", encoding="utf-8") as file:
        return [
            Summary(**{name: _parse_cell(record[name], types[name]) for name in types})
            for record in csv.DictReader(file)
        ]


@cache
def load_stored_rows(name: str) -> list[Summary]:
    """Read the stored CSV of a run."""
    return read_rows(RESULTS_DIRECTORY / f"{name}.csv")
