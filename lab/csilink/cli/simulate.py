"""The `simulate` command, which measures each codec's throughput in one sector."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.impairments import DEFAULT_CONDITIONS
from csilink.channel.layers import Rank, as_rank
from csilink.channel.paths import SPLITS, Paths
from csilink.cli import options, printing
from csilink.codecs import Codec
from csilink.codecs.pipeline.arguments import MAX_AHEAD
from csilink.errors import InvalidInputError
from csilink.lab.cluster import open_pool
from csilink.lab.evaluation.codec_selection import expand_patterns, make_names_unique
from csilink.lab.simulation.baselines import IDEAL, load_codec
from csilink.lab.simulation.journal import Journal, compute_simulator_digest
from csilink.lab.simulation.run import Simulation
from csilink.lab.simulation.setup import WARM_UP_SLOTS, Setup

_DEFAULT_CODECS = (
    "type1",
    "etype2-pc1",
    "etype2-pc4",
    "etype2-pc6",
    "pursuit-16",
    "pursuit-48",
    "pursuit-160",
)
_DIGEST_CHARACTERS = 16
_MAX_TIMING_MS = WARM_UP_SLOTS // 2
"""The longest period and delay, so that a report arrives within the warm-up."""


@click.command()
@click.option(
    "--codec",
    "names",
    multiple=True,
    help="A shipped name or pattern, a bundle directory, FILE.py:CLASS or shuffled; repeat for "
    f"more.  [default: {', '.join(_DEFAULT_CODECS)}]",
)
@click.option(
    "--drops", default=20, type=click.IntRange(1, 100_000), help="Independent draws of the users."
)
@click.option(
    "--out",
    type=options.NEW_FILE,
    help="Write a report (.html) and a .csv, and keep the drops so that the command resumes.",
)
@click.option("--force", is_flag=True, help="Replace --out if it exists, and do not resume.")
@click.option("--workers", default=1, type=click.IntRange(1, 1024), help="Local processes.")
@options.cluster
@click.option(
    "--paths",
    "file",
    type=options.FILE,
    help="A file of paths from generate.  [default: dense urban]",
)
@click.option(
    "--split", type=click.Choice(SPLITS), help="The sites of --paths to use.  [default: all]"
)
@click.option("--cell", default=str(Setup.cell), type=options.CELL, help=options.CELL_FORMS)
@click.option(
    "--rank",
    "rank_names",
    multiple=True,
    default=["1"],
    metavar="1-4|auto",
    help="Layers in each report, of which the BS may send fewer; repeat for more.",
)
@click.option(
    "--users", default=Setup.users, type=click.IntRange(1, 64), help="Users in the sector."
)
@click.option("--ue-antennas", default=Setup.ue_antennas, type=click.IntRange(1, MAX_UE_ANTENNAS))
@click.option(
    "--slots", default=Setup.slots, type=click.IntRange(1, 100_000), help="Slots of 1 ms in a drop."
)
@click.option(
    "--multi-user/--single-user", default=Setup.multi_user, help="Whether users may share a slot."
)
@click.option(
    "--speed-kmh",
    type=options.Number(0, 1000),
    help="Every user's speed.  [default: 3, or 30 for 20% of users]",
)
@click.option(
    "--period-ms",
    default=Setup.period_ms,
    type=click.IntRange(1, _MAX_TIMING_MS),
    help="The time between reports.",
)
@click.option(
    "--delay-ms",
    default=Setup.delay_ms,
    type=click.IntRange(0, _MAX_TIMING_MS),
    help="The time until the BS can use a report.",
)
@click.option(
    "--sounding-ms",
    default=Setup.sounding_ms,
    type=click.IntRange(1),
    help="The time between SRS transmissions.",
)
@click.option(
    "--ahead", default=Setup.ahead, type=click.IntRange(0, MAX_AHEAD), help="Periods to predict."
)
@click.option(
    "--power-dbm",
    default=Setup.power_dbm,
    type=options.Number(-50, 100),
    help="The BS's transmit power.",
)
@click.option("--noise-figure-db", default=Setup.noise_figure_db, type=options.Number(0, 100))
@click.option(
    "--snr-db", type=options.Number(-60, 60), help="Every user's SNR, instead of its path loss."
)
@options.conditions
@options.seed
def simulate(
    names: tuple[str, ...],
    drops: int,
    out: Path | None,
    force: bool,
    workers: int,
    cluster: str | None,
    file: Path | None,
    split: str | None,
    rank_names: tuple[str, ...],
    **setup_options: Any,
) -> None:
    """Simulate a sector's throughput with each codec, and with ideal CSI.

    The defaults are TR 38.843's dense urban: 10 moving users with full buffers, proportional
    fairness, zero-forcing, and a report every 5 ms that can be used 4 ms later.
    """
    field_names = [field.name for field in fields(Setup) if field.name in setup_options]
    setup_fields = {name: setup_options.pop(name) for name in field_names}
    conditions = replace(DEFAULT_CONDITIONS, **options.get_condition_changes(setup_options))
    setup = Setup(**setup_fields, conditions=conditions)
    if cluster:
        options.reject_options(["workers"], "has no effect with --cluster")
    if not file:
        options.reject_options(["split"], "needs --paths")
    if setup.snr_db is not None:
        options.reject_options(["power_dbm", "noise_figure_db"], "has no effect with --snr-db")
    journal_path = None
    if out:
        journal_path = out.with_name(f"{out.stem}.drops.jsonl")
        may_replace = force or journal_path.exists()
        options.check_output_path(out, may_replace, [".html"])
        options.check_output_path(out.with_suffix(".csv"), may_replace, [".csv"])

    paths = Paths.load(file).select_split(split) if file else None
    settings = setup_fields | {
        "cell": str(setup.cell.without_subcarrier_hz),
        "conditions": str(setup.conditions),
        "paths_digest": _compute_file_digest(file) if file else None,
        "split": split,
    }
    journal = Journal(journal_path, settings, compute_simulator_digest(setup), overwrite=force)
    ranks = list(dict.fromkeys(map(as_rank, rank_names)))
    simulation = Simulation(
        setup=setup,
        codecs=_load_codecs(names, setup, ranks),
        drop_count=drops,
        journal=journal,
        paths=paths,
    )
    _run_pending_drops(simulation, workers, cluster)
    source_name = file.name if file else "dense urban"
    _print_results(simulation, out, {"source": source_name, "drops": drops} | settings)


def _compute_file_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:_DIGEST_CHARACTERS]


def _load_codecs(names: Sequence[str], setup: Setup, ranks: Sequence[Rank]) -> list[Codec]:
    """Load `ideal` and each codec at every rank that it serves. An explicit name must serve one."""
    codecs_by_rank = {rank: {IDEAL: load_codec(IDEAL, setup, rank)} for rank in ranks}
    for name in expand_patterns(names or _DEFAULT_CODECS):
        errors = []
        for rank in ranks:
            try:
                codecs_by_rank[rank][name] = load_codec(name, setup, rank)
            except InvalidInputError as error:
                errors.append(error)
        if name in names and len(errors) == len(ranks):
            raise errors[0]
        for reason in errors:
            click.echo(f"Skipped {name}: {reason}", err=True)
    return [codec for codecs in codecs_by_rank.values() for codec in make_names_unique(codecs)]


def _run_pending_drops(simulation: Simulation, worker_count: int, cluster: str | None) -> None:
    """Run the drops that the journal lacks, with a progress bar."""
    outdated_count = simulation.count_outdated()
    if outdated_count:
        click.echo(
            f"{outdated_count} stored outcomes come from another version of csilink, NumPy, "
            "Sionna or torch, and are simulated again.",
            err=True,
        )
    pending_count = len(simulation.list_pending())
    if not pending_count:
        return
    total = simulation.drop_count
    with (
        options.require_extra("trace"),
        open_pool(min(worker_count, pending_count), cluster) as pool,
        tqdm(desc="Simulating", total=total, unit="drop", initial=total - pending_count) as bar,
    ):
        for _ in simulation.run_pending(pool):
            bar.update()


def _print_results(
    simulation: Simulation, html_path: Path | None, settings: dict[str, Any]
) -> None:
    """Print the tables, and write the report if there is an `html_path`."""
    from csilink.lab.simulation.page import build_tables, write_report
    from csilink.lab.simulation.summary import summarise_simulation

    rows = summarise_simulation(simulation)
    setup = simulation.setup
    click.echo(
        f"{settings['source']}: {simulation.drop_count} drops of {setup.users} users, "
        f"{printing.format_cell_and_band(setup.cell)}"
    )
    for table in build_tables(rows):
        click.echo(f"\n{table.title}")
        printing.print_table(table.headings, table.format_cells("-"))
    if html_path:
        write_report(html_path, rows, settings)
        click.echo(f"\nSaved {html_path} and {html_path.with_suffix('.csv')}")
