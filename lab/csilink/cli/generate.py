"""The `generate` commands, which make files of paths and files of channels."""

import math
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from click.core import ParameterSource
from tqdm import tqdm

from csilink.channel.cell import Cell, as_cell
from csilink.channel.impairments import DEFAULT_CONDITIONS
from csilink.channel.motion import PERIOD_S
from csilink.channel.paths import TRAINING_CITIES, Paths, shipped_paths
from csilink.cli import options, printing
from csilink.lab.datasets.deepmimo import import_scenario
from csilink.lab.datasets.synthetic_files import ChannelFileWriter

_DEFAULT_MOVING_USERS = 100
_DEFAULT_DELAY_SPREAD_NS = 100
_MAX_SEQUENCE_SAMPLES = 200_000
_paths_output = click.option(
    "--out", required=True, type=options.NEW_FILE, help="An .npz to write."
)


@click.group()
def generate() -> None:
    """Trace, draw or import paths, and synthesise FDD pairs from them."""


@generate.command()
@_paths_output
@click.option(
    "--city",
    "cities",
    multiple=True,
    default=TRAINING_CITIES,
    type=click.Choice([*TRAINING_CITIES, "florence"], case_sensitive=False),
    help="Repeat for more. Florence's sites are marked as test sites.",
)
@click.option("--sites", default=40, type=click.IntRange(1), help="BS positions in each city.")
@click.option(
    "--links", default=350, type=click.IntRange(1, 10_000), help="The maximum UEs at a site."
)
@click.option(
    "--validation-share",
    default=0.125,
    type=options.Number(0, 1),
    help="The fraction of sites for validation.",
)
@click.option(
    "--diffuse-share",
    default=1 / 3,
    type=options.Number(0, 1),
    help="The fraction of sites with diffuse scattering.",
)
@options.seed
@options.force
def paths(
    out: Path,
    cities: tuple[str, ...],
    sites: int,
    links: int,
    validation_share: float,
    diffuse_share: float,
    seed: int,
    force: bool,
) -> None:
    """Trace links with Sionna RT, and store their paths."""
    options.check_output_path(out, force, [".npz"])
    with options.require_extra("trace"):
        from csilink.lab.datasets.tracing import TracingPlan, trace_city

    # Unless all sites are for validation, at least one is for training.
    max_validation_sites = sites if validation_share == 1 else sites - 1
    plan = TracingPlan(
        site_count=sites,
        max_links=links,
        validation_site_count=min(math.ceil(sites * validation_share), max_validation_sites),
        diffuse_fraction=diffuse_share,
        seed=seed,
    )
    cities = tuple(dict.fromkeys(cities))
    traced_sites = (site for city in cities for site in trace_city(city, plan))
    site_count = sites * len(cities)
    result = Paths.concatenate(list(tqdm(traced_sites, "Tracing", site_count, unit="site")))
    result.save(out)
    click.echo(f"Saved {out}: {site_count} sites, {_describe_links(result)}")


@generate.command()
@_paths_output
@click.option(
    "--model",
    required=True,
    type=click.Choice(
        ["dense-urban", "uma", "umi", *(f"cdl-{letter}" for letter in "abcde")],
        case_sensitive=False,
    ),
    help="dense-urban is TR 38.843's, for the cells tr38843-32 and tr38843-16.",
)
@click.option("--links", default=1000, type=click.IntRange(1, 200_000), help="Independent drops.")
@click.option(
    "--delay-spread-ns",
    type=options.Number(1, 10_000),
    help=f"For CDL.  [default: {_DEFAULT_DELAY_SPREAD_NS}]",
)
@click.option(
    "--validation-share",
    default=0.05,
    type=options.Number(0, 1),
    help="The fraction of links for validation.",
)
@click.option(
    "--cell",
    type=options.CELL,
    help="Its downlink carrier sets the model's parameters.  "
    "[default: ula32; for dense-urban, tr38843-32]",
)
@options.seed
@options.force
def tr38901(
    out: Path,
    model: str,
    links: int,
    delay_spread_ns: float | None,
    validation_share: float,
    cell: Cell | str | None,
    seed: int,
    force: bool,
) -> None:
    """Draw links from TR 38.901 with Sionna PHY, and store their rays as paths.

    `generate pairs --paths` then makes FDD pairs of them for any cell.
    """
    options.check_output_path(out, force, [".npz"])
    if delay_spread_ns and not model.startswith("cdl"):
        raise click.UsageError(f"{model} draws its own delay spread; --delay-spread-ns is for CDL")
    with options.require_extra("trace"):
        from csilink.lab.datasets.tr38901 import draw_links

    delay_spread_s = 1e-9 * (delay_spread_ns or _DEFAULT_DELAY_SPREAD_NS)
    cell = cell or ("tr38843-32" if model == "dense-urban" else "ula32")
    chunks = []
    with tqdm(desc="Drawing", total=links, unit="link") as bar:
        for chunk in draw_links(model, links, as_cell(cell), delay_spread_s, seed):
            chunks.append(chunk)
            bar.update(len(chunk))
    index = np.arange(links)
    result = replace(
        Paths.concatenate(chunks),
        site=np.char.add(f"{model}-{seed}-", index.astype(str)),
        split=np.where(index < links * validation_share, "validation", "train"),
    )
    result.save(out)
    click.echo(f"Saved {out}: {_describe_links(result)}")


@generate.command()
@click.argument("scenario", type=click.Path(exists=True, file_okay=False, path_type=Path))
@_paths_output
@click.option(
    "--validation-share",
    default=0.125,
    type=options.Number(0, 1),
    help="The fraction of sites for validation.",
)
@click.option("--links", type=click.IntRange(1), help="Keep this many, at random.  [default: all]")
@options.seed
@options.force
def deepmimo(
    scenario: Path, out: Path, validation_share: float, links: int | None, seed: int, force: bool
) -> None:
    """Import the directory of a DeepMIMO 4 scenario as paths, with all its scenes."""
    options.check_output_path(out, force, [".npz"])
    result = import_scenario(scenario, validation_share, links, seed)
    result.save(out)
    click.echo(f"Saved {out}: {_describe_links(result)}")


@generate.command()
@click.option("--out", required=True, type=options.NEW_FILE, help="An .npz, .h5 or .mat to write.")
@click.option("--paths", "paths_file", type=options.FILE, help="Traced paths.  [default: shipped]")
@options.new_cell
@options.from_paths
@click.option(
    "--speed-kmh",
    type=options.Number(0, 1000),
    help=f"Make sequences at this speed. --samples then counts users, "
    f"{_DEFAULT_MOVING_USERS} by default.",
)
@click.option("--period-ms", default=1e3 * PERIOD_S, type=options.Number(0.01, 10_000))
@click.option(
    "--reports", default=20, type=click.IntRange(2, 100_000), help="Time steps in a sequence."
)
@options.conditions
@options.seed
@options.force
def pairs(
    out: Path,
    paths_file: Path | None,
    split: str | None,
    samples: int,
    cell: str,
    ue_antennas: int,
    speed_kmh: float | None,
    period_ms: float,
    reports: int,
    seed: int,
    force: bool,
    **impairments: float | None,
) -> None:
    """Synthesise channels from paths. This needs no ray tracer."""
    input_paths = [paths_file] if paths_file else []
    options.check_output_path(out, force, [".npz", ".h5", ".hdf5", ".mat"], input_paths)
    writer = ChannelFileWriter(
        paths=Paths.load(paths_file).select_split(split)
        if paths_file
        else shipped_paths(split or "test"),
        cell=as_cell(cell),
        conditions=replace(DEFAULT_CONDITIONS, **options.get_condition_changes(impairments)),
        ue_antennas=ue_antennas,
        seed=seed,
    )
    cell_description = printing.format_cell_and_band(writer.cell)
    if speed_kmh is None:
        options.reject_options(["period_ms", "reports"], "needs --speed-kmh")
        writer.write_samples(out, samples)
        click.echo(f"Saved {out}: {samples} samples, {cell_description}")
        return
    if click.get_current_context().get_parameter_source("samples") is ParameterSource.DEFAULT:
        samples = _DEFAULT_MOVING_USERS
    if samples * reports > _MAX_SEQUENCE_SAMPLES:
        raise click.UsageError(
            f"--samples times --reports must be at most {_MAX_SEQUENCE_SAMPLES:,}, got "
            f"{samples} times {reports}"
        )
    writer.write_sequences(out, samples, reports, period_ms / 1e3, speed_kmh)
    click.echo(
        f"Saved {out}: {samples} users at {speed_kmh:g} km/h, {reports} reports {period_ms:g} ms "
        f"apart, {cell_description}"
    )


def _describe_links(links: Paths) -> str:
    return f"{len(links)} links, {links.los.mean():.0%} with line of sight"
