"""Fit the constants of pursuit's prior.

Usage: python tools/fit_pursuit.py UMA.npz UMI.npz

The files are paths from `csilink generate tr38901`; the shipped training cities join them. Each
round searches reports under the present constants, and then moves each constant to shorten those
reports. It rewrites prior.json, which changes the format: raise FORMAT_VERSION with it.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from csilink.arrays import Array, Complex, Real
from csilink.channel.cell import PRESETS, Cell
from csilink.channel.layers import singular_vectors
from csilink.channel.motion import PERIOD_S, MovingUsers
from csilink.channel.paths import Paths, shipped_paths
from csilink.codecs.pursuit.prior import CONSTANTS_FILE, Constants, build_prior, load_constants
from csilink.codecs.pursuit.records import END, MAX_BITS, REPORT
from csilink.codecs.pursuit.scheme import Pursuit
from csilink.codecs.pursuit.syntax import code_headers, code_layers
from csilink.codecs.scheme import Measurement

ROUND_COUNT = 8
LOG_STEP = 0.25
GROUPS = ("beam", "delay", "polarisation", "gain", "end")
ULA, UPA, TR38843 = (PRESETS[name] for name in ("ula32", "panel8x2", "tr38843-32"))
LARGE = replace(UPA, columns=16, rows=4, row_spacing=0.8)
WIDE = replace(UPA, columns=4, subband_hz=tuple(2.88e6 * (index - 6) for index in range(13)))
MIXTURE = [
    # Paths, cell, codec, rank, users, and for a stream its speed in km/h.
    ("uma", UPA, "48", 1, 300, 0),
    ("uma", UPA, "q4", 1, 400, 0),
    ("uma", UPA, "q7", 1, 60, 0),
    ("uma", UPA, "160", 4, 40, 0),
    ("uma", ULA, "q2", 1, 300, 0),
    ("uma", LARGE, "84", 1, 100, 0),
    ("uma", TR38843, "q3", 2, 80, 0),
    ("uma", UPA, "30", 1, 40, 3),
    ("uma", UPA, "q4", 1, 30, 10),
    ("umi", UPA, "q1", 1, 300, 0),
    ("umi", TR38843, "128", 1, 60, 0),
    ("umi", WIDE, "q5", 1, 100, 0),
    ("city", ULA, "q3", 1, 400, 0),
    ("city", UPA, "q6", 1, 150, 0),
    ("city", LARGE, "q5", 1, 100, 0),
    ("city", ULA, "q6", 1, 20, 3),
]
STREAM_LENGTH = 8


class PursuitWithConstants(Pursuit):
    """A `Pursuit` whose prior comes from the constants that are being fitted."""

    constants: Constants = {}  # noqa: RUF012


@dataclass(frozen=True)
class TermLists:
    """The reports that a codec chose: for each report and layer, its terms and its context."""

    scheme: Pursuit
    layers: list[tuple[Array, Array]]
    reports: Array

    def count_field_bits(self, constants: Constants) -> Real:
        """Return the total bits that each field of these lists would take under `constants`."""
        scheme = self.scheme
        reports = self.reports
        context = reports["context"]
        prior = build_prior(scheme.format.dictionary, scheme.rank, scheme.quality_step, constants)
        prior["is_variable_length"] = 1
        reports["field_bits"] = 0
        for terms, final_context in self.layers:
            if final_context["layer"][0] == 0:
                context[final_context["is_differential"] == 0] = 0
                reports["payload"] = 0
                reports["position"] = 0
                reports["bits"] = MAX_BITS
                code_headers(prior, reports, 0)
            context["is_differential"] = final_context["is_differential"]
            context["layer"] = final_context["layer"]
            context["term_count"] = 0
            context["last_gain"] = 0
            reports["terms"] = terms
            code_layers(prior, reports, final_context["term_count"].copy())
        field_bits: Real = reports["field_bits"].sum(axis=0)
        if not scheme.quality_step:
            field_bits[END] = 0
        return field_bits


def generate_targets(
    paths: Paths, cell: Cell, rank: int, user_count: int, speed_kmh: float, seed: int
) -> Complex:
    """Return the users' singular vectors, as `[report, user, subband, port, layer]`."""
    rng = np.random.default_rng(seed)
    moving = MovingUsers.on(paths[rng.permutation(len(paths))[:user_count]], cell, rng)
    times = PERIOD_S * np.arange(STREAM_LENGTH if speed_kmh else 1)
    return np.stack([singular_vectors(moving.channel(time, speed_kmh), rank)[0] for time in times])


def collect_term_lists(scheme: Pursuit, sequence: Complex) -> TermLists:
    """Encode the targets `sequence[report, user, ...]`, and read back each layer's terms."""
    user_count = sequence.shape[1]
    state = scheme.start(user_count) if len(sequence) > 1 else {}
    layers = []
    for vectors in sequence:
        payload = scheme.encode(Measurement(h=vectors, vectors=vectors), state)
        reports = scheme.format.load_payloads(payload)
        scheme.format.open_reports(reports, state)
        for _ in scheme.format.iterate_layers(reports, state):
            scheme.format.read_layer(reports)
            layers.append((reports["terms"].copy(), reports["context"].copy()))
        state = scheme.decode(payload, state)[1]
    return TermLists(scheme=scheme, layers=layers, reports=np.zeros(user_count, REPORT))


def improve_constants(constants: Constants, term_lists: list[TermLists]) -> tuple[Constants, Real]:
    """Take a Newton step on the logarithm of each constant, one from each group at a time."""

    def scale_constants(names: tuple[str | None, ...], steps: Real) -> Constants:
        return {
            group: {
                key: float(f"{value * np.exp(step if key == name else 0):.3g}")
                for key, value in constants[group].items()
            }
            for group, name, step in zip(GROUPS, names, steps, strict=True)
        }

    def count_bits(candidate: Constants) -> Real:
        total: Real = np.sum([lists.count_field_bits(candidate) for lists in term_lists], axis=0)
        return total

    current_bits = count_bits(constants)
    for names in zip_longest(*(constants[group] for group in GROUPS)):
        bits_above, bits_below = (
            count_bits(scale_constants(names, np.full(len(GROUPS), step)))
            for step in (LOG_STEP, -LOG_STEP)
        )
        curvature = (bits_above + bits_below - 2 * current_bits).clip(1e-9)
        steps = LOG_STEP * ((bits_below - bits_above) / 2 / curvature).clip(-2, 2)
        # A constant that hardly matters stays where it is, and so keeps rare terms cheap to code.
        new_bits = count_bits(scale_constants(names, steps))
        is_better = new_bits < current_bits - 1
        constants = scale_constants(names, np.where(is_better, steps, 0))
        current_bits = np.where(is_better, new_bits, current_bits)
    return constants, current_bits


def fit_constants(
    uma: Path, umi: Path, rounds: int = ROUND_COUNT
) -> Iterator[tuple[Constants, Real]]:
    """Yield the constants and the total bits of each field, after each round."""
    paths = {
        "uma": Paths.load(uma).select_split("train"),
        "umi": Paths.load(umi).select_split("train"),
    }
    paths["city"] = shipped_paths("train")
    PursuitWithConstants.constants = load_constants()
    data_sets = [
        (
            f"pursuit-{name}",
            cell,
            rank,
            generate_targets(paths[kind], cell, rank, user_count, speed_kmh, seed),
        )
        for seed, (kind, cell, name, rank, user_count, speed_kmh) in enumerate(MIXTURE)
    ]
    for _ in range(rounds):
        term_lists = [
            collect_term_lists(PursuitWithConstants(*codec), sequence)
            for *codec, sequence in data_sets
        ]
        PursuitWithConstants.constants, bits = improve_constants(
            PursuitWithConstants.constants, term_lists
        )
        yield PursuitWithConstants.constants, bits


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for constants, bits in fit_constants(*map(Path, sys.argv[1:])):
        print(", ".join(f"{group} {each:.0f}" for group, each in zip(GROUPS, bits, strict=True)))
        CONSTANTS_FILE.write_text(json.dumps(constants, indent=2) + "\n")
