"""Measure the tables of docs/check.md. TR 38.901's channels need the trace extra.

python tools/measure_check.py rates
python tools/measure_check.py cost
python tools/measure_check.py calibration
"""

import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, partial
from itertools import product
from time import process_time

import click
import numpy as np
from tqdm import tqdm

from csilink.arrays import compute_nanmean, compute_phasor, split_into_chunks
from csilink.channel.assumptions import LayoutWarning
from csilink.channel.cell import PRESETS, Cell
from csilink.channel.impairments import Conditions, apply_impairments
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import shipped_paths
from csilink.channel.ports import compute_port_indices, parse_port_order
from csilink.channel.synthesis import draw_true_channels, florence, synthesise
from csilink.cli import printing
from csilink.codecs import load
from csilink.diagnosis.calibration import calibrate
from csilink.diagnosis.links import diagnose
from csilink.diagnosis.running import RunningCheck

CDL_SPREADS_NS = {"cdl-a": 30, "cdl-b": 100, "cdl-c": 300, "cdl-d": 30, "cdl-e": 1000}
MODELS = (*CDL_SPREADS_NS, "uma", "umi", "traced")
CELLS = (
    Cell(),
    PRESETS["panel8x2"],
    Cell(columns=8),
    PRESETS["tr38843-32"],
    Cell(columns=16, polarisations=2),
    Cell(),
    Cell(rows=2, columns=4, polarisations=2, row_spacing=0.8),
    Cell(columns=64),
    Cell(rows=4, columns=16, polarisations=2, row_spacing=0.8),
)
VARIANTS = ("plain", "stationary", "plain", "few users", "half a band", "plain", "eigenvectors")
LEARNED_CODECS = {Cell(): "pathcode-24", PRESETS["panel8x2"]: "pathcode-30"}
MIN_SGCS_CHANGE = 0.05
FLAGGED_OUTCOMES = ("Rejected", "TDD", "Warned")
OUTCOMES = (*FLAGGED_OUTCOMES, "Inconclusive", "Passed")
BATCH_SIZES = (1, 16, 64, 256, 4096)


@cache
def load_paths(model, seed):
    """Return the propagation paths of a channel model."""
    if model == "traced":
        return shipped_paths("validation")
    from csilink.lab.datasets.tr38901 import draw_links

    return next(draw_links(model, 100, Cell(), 1e-9 * CDL_SPREADS_NS.get(model, 0), seed))


def simulate_datasets(index, sample_count, seed):
    """Return the variant, and by name a valid data set and its versions with simulator errors.

    The lengths of `MODELS`, `CELLS` and `VARIANTS` are coprime, so all combinations occur.
    """
    rng = np.random.default_rng([seed, index])
    model, cell, variant = (options[index % len(options)] for options in (MODELS, CELLS, VARIANTS))
    antenna_count = int(rng.choice([1, 2, 4, 8]))
    ul_snr_db = int(rng.choice([-10, 0, 10, 20, 20]))
    user_counts = {"stationary": sample_count // 8, "few users": rng.integers(1, 7)}
    user_count = user_counts.get(variant, sample_count)
    user_indices = np.arange(sample_count) % user_count
    if variant == "stationary":
        user_indices.sort()
    dl_snr_db = 20 if rng.random() < 0.3 else None
    conditions = Conditions(ul_snr_db, dl_snr_db, timing_offset_s=200e-9)

    def draw_channels(carrier_ratio=None):
        """Return true channels, whose downlink is the same at any `carrier_ratio`."""
        data = draw_true_channels(
            load_paths(model, seed),
            replace(cell, carrier_ratio=carrier_ratio),
            user_count,
            np.random.default_rng([seed, index, 3]),
            Conditions(),
            (antenna_count, antenna_count),
        )
        return replace(data[user_indices], cell=cell)

    valid = draw_channels()
    datasets = {
        "Valid": valid,
        "A wrong carrier ratio": draw_channels(1),
        "Swapped carriers": draw_channels(1 / cell.uplink_scale),
        "TDD": replace(valid, h_ul=valid.h_dl),
    }
    return variant, {
        name: apply_variant(data, variant, conditions, [seed, index, 1])
        for name, data in datasets.items()
    }


def apply_variant(data, variant, conditions, seed):
    """Return the channels as estimated under `conditions`, in the form that `variant` names."""
    rng = np.random.default_rng(seed)
    data = apply_impairments(data, conditions, rng)
    if variant == "half a band":
        count = data.cell.subbands
        start = rng.integers(count // 2 + 1, size=(len(data), 1))
        is_sounded = (np.arange(count) - start) % count <= count // 2
        return replace(data, h_ul=data.h_ul * is_sounded[..., None, None])
    if variant == "eigenvectors":
        return transform_links(data, partial(compute_eigenvectors, rng=rng))
    return data


def compute_eigenvectors(h, rng):
    """Return each subband's dominant eigenvector with a random phase, as a one-antenna channel."""
    vectors = singular_vectors(h, 1)[0].conj().swapaxes(2, 3)
    return vectors * compute_phasor(rng.random((*h.shape[:2], 1, 1)))


def transform_uplink(data, transform):
    """Apply `transform` to the uplink only."""
    return replace(data, h_ul=np.ascontiguousarray(transform(data.h_ul), np.complex64))


def transform_links(data, transform):
    """Apply `transform` to the downlink and the uplink."""
    h_dl = np.ascontiguousarray(transform(data.h_dl), np.complex64)
    return transform_uplink(replace(data, h_dl=h_dl), transform)


def add_random_port_phases(data, rng):
    """Multiply each port by one random phasor on both links."""
    port_phasors = compute_phasor(rng.random(data.cell.ports))
    return transform_links(data, lambda h: h * port_phasors)


def normalise_peak(h):
    """Scale each sample to a peak magnitude of 1."""
    return h / abs(h).max(axis=(1, 2, 3), keepdims=True)


def store_as_integers(h, peak, dtype):
    """Return `h` after scaling each sample's parts to `peak` and wrapping them into `dtype`."""
    parts = normalise_peak(np.ascontiguousarray(h, np.complex64).view(np.float32))
    codes = np.rint(peak * parts).astype(np.int64).astype(dtype)
    return codes.astype(np.float32).view(np.complex64)


def inject_errors(data, rng):
    """Return `data` with each input error, by name."""
    cell = data.cell
    port_order = rng.choice(["quadriga", "deepmimo"]) if cell.rows > 1 else "quadriga"
    port_indices = np.argsort(compute_port_indices(cell, parse_port_order(port_order)))
    subband_indices = rng.permutation(cell.subbands)
    on_uplink = partial(transform_uplink, data)
    on_both = partial(transform_links, data)
    return {
        "A conjugated uplink": on_uplink(np.conj),
        "One link's array reversed": on_uplink(lambda h: h[..., ::-1]),
        "Another port order on the uplink": on_uplink(lambda h: h[..., port_indices]),
        "Samples out of step by one": on_uplink(lambda h: np.roll(h, 1, axis=0)),
        "Samples shuffled": on_uplink(rng.permutation),
        "Another port order on both links": on_both(lambda h: h[..., port_indices]),
        "A UPA declared as a ULA": replace(data, cell=Cell(columns=cell.ports)),
        "An uncalibrated array": add_random_port_phases(data, rng),
        "Values around 0.5": on_both(lambda h: np.where(h, normalise_peak(h) / 2 + 0.5 + 0.5j, 0)),
        "Frequencies in FFT order": on_both(lambda h: np.fft.ifftshift(h, axes=1)),
        "Frequencies shuffled": on_both(lambda h: h[:, subband_indices]),
        "One link's frequencies reversed": on_uplink(lambda h: h[:, ::-1]),
        "Delay taps for frequencies": on_both(lambda h: np.fft.ifft(h, axis=1)),
        "Half of the ports copied": on_both(lambda h: np.tile(h[..., : cell.ports // 2], 2)),
        "int16 overflow at 1.25 times full scale": on_both(
            partial(store_as_integers, peak=1.25 * 2**15, dtype=np.int16)
        ),
        "int8 read as unsigned": on_both(partial(store_as_integers, peak=100, dtype=np.uint8)),
    }


@cache
def load_codec(name, cell):
    """Return a codec that uses one thread."""
    return load(name, cell=cell, threads=1)


def compute_mean_sgcs(codec_name, data):
    """Return the mean SGCS, or NaN if the codec does not support the cell."""
    try:
        codec = load_codec(codec_name, data.cell)
    except ValueError:
        return np.nan
    return compute_nanmean(codec.feedback(data.h_dl, data.h_ul, check=False).sgcs)


def iterate_scores(data):
    """Yield the mean SGCS of each reference codec for the data's cell."""
    for name in filter(None, ("uplink-only", "etype2-pc1", LEARNED_CODECS.get(data.cell))):
        yield compute_mean_sgcs(name, data)


def has_changed_score(valid_scores, data):
    """Return whether any reference codec's SGCS differs by `MIN_SGCS_CHANGE` from the valid one."""
    score_pairs = zip(valid_scores, iterate_scores(data), strict=False)
    return any(abs(actual - expected) >= MIN_SGCS_CHANGE for expected, actual in score_pairs)


def classify_diagnosis(diagnosis):
    """Return the one of `OUTCOMES` that describes `diagnosis`."""
    if diagnosis.cause:
        return "Rejected"
    if diagnosis.tdd:
        return "TDD"
    if diagnosis.warning:
        return "Warned"
    return "Passed" if diagnosis.conclusive else "Inconclusive"


def format_flagged_fraction(counts):
    """Return the percentage of flagged outcomes in a `Counter`."""
    if not counts:
        return "-"
    return f"{sum(counts[outcome] for outcome in FLAGGED_OUTCOMES) / counts.total():.1%}"


@click.group()
def main():
    """Measure input validation and calibration."""


@main.command()
@click.option("--sets", "set_count", default=216, help="Valid data sets.")
@click.option("--samples", "sample_count", default=128, help="In each data set.")
@click.option("--seed", default=0)
def rates(set_count, sample_count, seed):
    """Count how often valid data is flagged, and how often each input error is."""
    warnings.simplefilter("ignore", LayoutWarning)  # Eigenvectors are given as channels on purpose.
    all_counts = defaultdict(Counter)
    conclusive_counts = defaultdict(Counter)
    for index in tqdm(range(set_count), unit="set", leave=False, disable=None):
        variant, datasets = simulate_datasets(index, sample_count, seed)
        valid = datasets["Valid"]
        datasets |= inject_errors(valid, np.random.default_rng([seed, index, 2]))
        if variant == "eigenvectors":  # They have no delay taps.
            del datasets["Delay taps for frequencies"]
        valid_scores = list(iterate_scores(valid))
        is_conclusive = diagnose(valid).conclusive
        for name, data in datasets.items():
            counts = all_counts[name]
            if data is valid or has_changed_score(valid_scores, data):
                outcome = classify_diagnosis(diagnose(data))
                counts[outcome] += 1
                if is_conclusive:
                    conclusive_counts[name][outcome] += 1
    rows = [
        [
            name,
            counts.total(),
            *(counts[outcome] for outcome in OUTCOMES),
            format_flagged_fraction(counts),
            format_flagged_fraction(conclusive_counts[name]),
        ]
        for name, counts in all_counts.items()
    ]
    printing.print_table(["Data", "Sets", *OUTCOMES, "Flagged", "Of varied sets"], rows)


@main.command()
@click.option("--samples", "sample_count", default=262_144, help="In each run.")
def cost(sample_count):
    """Time input validation relative to the fastest codecs, on one thread."""
    data = florence(max(BATCH_SIZES), Cell())
    rows = []
    for name in ("type1", "uplink-only", "pathcode-24"):
        codec = load_codec(name, data.cell)
        row = [name]
        for batch_size in BATCH_SIZES:
            calls = [
                (data.h_dl[chunk], data.h_ul[chunk] if codec.uses_uplink else None)
                for chunk in split_into_chunks(len(data), batch_size)
            ]
            measure_cpu_seconds(codec.feedback, calls[:1], check=True)  # It may have to compile.
            codec_calls = calls[: max(1, 2048 // batch_size)]
            codec_s = measure_cpu_seconds(codec.feedback, codec_calls, check=False)
            validated_calls = calls * (sample_count // len(data))
            validator = RunningCheck(data.cell)
            validation_s = measure_cpu_seconds(validator.validate_call, validated_calls, check=True)
            ratio = (validation_s / len(validated_calls)) / (codec_s / len(codec_calls))
            row.append(f"{ratio:.1%}")
        rows.append(row)
    printing.print_table(["Codec", "Batch 1", "16", "64", "256", "4,096"], rows)


def measure_cpu_seconds(function, calls, **options):
    """Return the CPU time of calling `function` with each tuple of arguments in `calls`."""
    start_s = process_time()
    for arguments in calls:
        function(*arguments, **options)
    return process_time() - start_s


@main.command()
def calibration():
    """Score codecs on an array with random port phases, calibrated from 200 other samples."""
    rows = []
    for model, cell in product(("florence", "uma"), LEARNED_CODECS):
        rng = np.random.default_rng(0)
        paths = shipped_paths("test") if model == "florence" else load_paths(model, 0)
        clean = synthesise(paths, cell, 600, rng)
        uncalibrated = add_random_port_phases(clean, rng)
        calibrated = replace(uncalibrated, cell=calibrate(uncalibrated[:200]).cell)
        for name in ("etype2-pc1", "pursuit-84", LEARNED_CODECS[cell]):
            scores = [
                f"{compute_mean_sgcs(name, data[200:]):.3f}"
                for data in (clean, uncalibrated, calibrated)
            ]
            rows.append([f"{model}, {cell}", name, *scores])
    printing.print_table(["Channels", "Codec", "Clean", "Uncalibrated", "Calibrated"], rows)


if __name__ == "__main__":
    main()
