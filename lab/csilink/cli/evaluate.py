"""The `evaluate` command, which scores codecs on stationary or moving users."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from tqdm import tqdm

from csilink.channel.cell import as_cell
from csilink.channel.checks import describe_invalid_samples
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions
from csilink.channel.layers import Rank, as_rank
from csilink.channel.motion import PERIOD_S
from csilink.channel.paths import Paths, is_paths_file, shipped_paths
from csilink.cli import channels, options, printing
from csilink.files.atomic_write import replace_atomically
from csilink.lab.cluster import Pool, open_pool
from csilink.lab.evaluation.blocks import Chunk, check_rank
from csilink.lab.evaluation.codec_selection import select_codecs
from csilink.lab.evaluation.comparison import ChunkMapper
from csilink.lab.evaluation.experiment import Experiment
from csilink.lab.evaluation.reporting import Reporting
from csilink.lab.evaluation.scoring import Score
from csilink.lab.evaluation.sources import FileSource, Source, SyntheticSource
from csilink.lab.report import tables
from csilink.lab.report.result import Origin, Result, write_scores
from csilink.lab.report.table import Table

_PATHS_ONLY = (
    "samples",
    "ue_antennas",
    "split",
    "path_power_db",
    "diffuse_share",
    "speed_kmh",
    "reports",
)
_CHANNELS_ONLY = ("uplink_file", "layout", "port_order", "dl_name", "ul_name", "stream")
_MOVING_ONLY = ("period_ms", "delay_ms", "lost_share", "reports")
_DEFAULT_MOVING_USERS = 100
_TR38843_RANKS = 1, 2, 4

_mobility_options = options.combine_decorators(
    click.option(
        "--speed-kmh",
        multiple=True,
        type=options.Number(0, 1000),
        help=f"Score moving users, {_DEFAULT_MOVING_USERS} unless --samples is given; repeat for "
        "more speeds.",
    ),
    click.option(
        "--stream/--no-stream",
        default=None,
        help="Follow FILE's users along its time axis.  [default: for a file of sequences]",
    ),
    click.option(
        "--reports",
        default=20,
        type=click.IntRange(1, 1000),
        help="Reports from each moving user. The second half is scored.",
    ),
    click.option(
        "--period-ms",
        type=options.Number(0.01, 1e4),
        help=f"The time between reports.  [default: FILE's, or {1e3 * PERIOD_S:g}]",
    ),
    click.option(
        "--delay-ms",
        type=options.Number(0, 1e5),
        help="The time from a measurement to the use of its precoder.  [default: one period]",
    ),
    click.option(
        "--lost-share",
        default=0.0,
        type=options.Number(0, 1),
        help="The fraction of reports that is lost.",
    ),
    click.option(
        "--bit-error-rate",
        default=0.0,
        type=options.Number(0, 1),
        help="In a stream, a report with an error is lost. Otherwise it is decoded as it is.",
    ),
)


@click.command()
@channels.add_source_options(required=False)
@click.option(
    "--codec",
    "names",
    multiple=True,
    help="A shipped name, a pattern such as 'pursuit-*', a bundle directory or FILE.py:CLASS; "
    "repeat for more.  [default: all that fit, but only a few of pursuit]",
)
@click.option(
    "--rank",
    "rank_names",
    multiple=True,
    metavar="1-4|auto",
    help="Layers in each precoder, or the UE's choice; repeat for more.  [default: 1]",
)
@click.option("--snr-db", type=options.Number(-200, 200), help="For rates, and for --rank auto.")
@click.option(
    "--tr38843",
    is_flag=True,
    help="Give 3GPP's table: each layer's SGCS at ranks 1, 2 and 4 and three payloads.",
)
@click.option(
    "--out",
    type=options.NEW_FILE,
    help="A report (.html) with its .csv, or only the printed codecs' .csv.",
)
@options.force
@channels.check
@options.from_paths
@options.conditions
@_mobility_options
@options.cluster
@options.seed
def evaluate(
    source: channels.ChannelFiles,
    names: tuple[str, ...],
    rank_names: tuple[str, ...],
    snr_db: float | None,
    tr38843: bool,
    out: Path | None,
    force: bool,
    check: bool,
    speed_kmh: tuple[float, ...],
    period_ms: float | None,
    delay_ms: float | None,
    lost_share: float,
    bit_error_rate: float,
    cluster: str | None,
    **source_options: Any,
) -> None:
    """Score codecs from their real payloads.

    FILE holds channels or paths; without one, the shipped Florence paths are used. Channels are
    scored as they are, plus any impairments given. Pairs made from paths have 20 dB on the uplink
    and timing offsets of 200 ns, unless told otherwise.
    """
    if out:
        options.check_output_path(out, force, [".html", ".csv"])
        options.check_output_path(out.with_suffix(".csv"), force, [".csv"])
    html_path = out if out and out.suffix.lower() == ".html" else None
    default_ranks = _TR38843_RANKS if tr38843 else (1,)
    ranks = list(dict.fromkeys(map(as_rank, rank_names or default_ranks)))
    if "auto" in ranks and snr_db is None:
        raise click.UsageError("--rank auto needs --snr-db, as the best rank depends on it")
    has_speed = bool(speed_kmh)
    data_source = _open_source(source, has_speed=has_speed, tr38843=tr38843, **source_options)
    reporting = _build_reporting(
        data_source, has_speed, period_ms, delay_ms, lost_share, bit_error_rate
    )
    if tr38843 and (reporting or "auto" in ranks):
        raise click.UsageError("--tr38843 needs stationary users and fixed ranks")
    for rank in ranks:
        check_rank(rank, data_source.ue_antennas)
    cell = data_source.cell
    selections = select_codecs(
        names,
        cell,
        ranks,
        has_uplink=data_source.has_uplink,
        with_standard=html_path is not None or tr38843,
        is_moving=reporting is not None,
    )
    if tr38843 and not all(selection.has_payload_codecs for selection in selections):
        raise click.UsageError(f"--tr38843 needs eType II, which does not serve {cell}")
    is_tdd = False
    if isinstance(data_source, FileSource):
        is_tdd = channels.validate_recording(data_source.recording, stop=check).tdd

    # Dask advises against large jobs, but each sample is sent only once.
    warnings.filterwarnings("ignore", "Sending large graph")
    results = []
    with open_pool(cluster=cluster) as pool:
        experiment = Experiment(
            source=data_source,
            create_mapper=partial(_create_mapper, pool),
            reporting=reporting,
            snr_db=snr_db,
            bit_error_rate=bit_error_rate,
            with_efficiency=html_path is not None,
        )
        for selection in selections:
            if tr38843 and not names:
                limits = experiment.measure_payload_limits(selection)
                selection = selection.match_payload_limits(limits)
            notes = selection.list_notes()
            if reporting:
                notes += reporting.list_notes()
            for speed in dict.fromkeys(speed_kmh or [None]):
                results.append(Result(experiment.evaluate_codecs(selection, speed), notes))

    description = str(source) or f"the shipped {source_options['split'] or 'Florence'} paths"
    origin = Origin(
        source=" and ".join(file.name for file in source.files) or description,
        cell=str(cell),
        conditions=_describe_conditions(experiment),
        seed=data_source.seed,
        tdd=is_tdd,
        snr_db=snr_db,
        reporting=str(reporting or ""),
    )
    printing.print_heading(
        description, cell, results[0].comparison.status, is_tdd, origin.conditions
    )
    _print_tables(results, origin, tr38843=tr38843)
    _print_notes(results)
    if html_path:
        from csilink.lab.report.page import write_report

        write_report(html_path, results, origin, tr38843=tr38843)
        click.echo(f"\nSaved {html_path} and {html_path.with_suffix('.csv')}")
    elif out:
        with replace_atomically(out) as scratch:
            write_scores(scratch, results, origin)
        click.echo(f"\nSaved {out}")


def _open_source(
    files: channels.ChannelFiles,
    *,
    has_speed: bool,
    tr38843: bool,
    split: str | None,
    samples: int,
    ue_antennas: int,
    stream: bool | None,
    reports: int,
    seed: int,
    **impairments: float | None,
) -> Source:
    """Open a file of channels or of paths, or else the shipped paths."""
    condition_changes = options.get_condition_changes(impairments)
    if files.file and not is_paths_file(files.file):
        options.reject_options(_PATHS_ONLY, f"needs paths, and {files.file} holds channels")
        return FileSource(files.open(sequences=stream), Conditions(**condition_changes), seed)
    options.reject_options(_CHANNELS_ONLY, "needs a file of channels")
    samples_origin = click.get_current_context().get_parameter_source("samples")
    if has_speed and samples_origin is ParameterSource.DEFAULT:
        samples = _DEFAULT_MOVING_USERS
    return SyntheticSource(
        paths=Paths.load(files.file).select_split(split)
        if files.file
        else shipped_paths(split or "test"),
        cell=as_cell(files.cell or ("tr38843-32" if tr38843 else None)),
        sample_count=samples,
        ue_antennas=ue_antennas,
        conditions=replace(DEFAULT_CONDITIONS, **condition_changes),
        seed=seed,
        report_count=reports,
    )


def _build_reporting(
    source: Source,
    has_speed: bool,
    period_ms: float | None,
    delay_ms: float | None,
    lost_share: float,
    bit_error_rate: float,
) -> Reporting | None:
    """Return how moving users report, or None for stationary users."""
    is_moving = source.recording.over_time if isinstance(source, FileSource) else has_speed
    if not is_moving:
        options.reject_options(_MOVING_ONLY, "needs moving users: --speed-kmh, or --stream")
        return None
    if isinstance(source, FileSource):
        period_s = channels.resolve_period_s(source.recording, period_ms)
    else:
        period_s = period_ms / 1e3 if period_ms else PERIOD_S
    return Reporting(
        period_s=period_s,
        delay_s=period_s if delay_ms is None else delay_ms / 1e3,
        loss_probability=lost_share,
        bit_error_rate=bit_error_rate,
    )


def _create_mapper(pool: Pool, title: str, sample_count: int) -> ChunkMapper:
    """Return a mapper that runs on `pool`, and shows a progress bar after a few seconds."""

    def map_chunks(
        score_chunk: Callable[[Chunk], list[Score]], chunks: Iterable[Chunk]
    ) -> Iterator[list[Score]]:
        with tqdm(desc=title, total=sample_count, unit="sample", delay=2, leave=False) as bar:
            for scores in pool.map(score_chunk, chunks):
                bar.update(len(scores[0].sgcs))
                yield scores

    return map_chunks


def _describe_conditions(experiment: Experiment) -> str:
    """List the impairments. A stream's bit error rate is stated with its reporting instead."""
    parts = [str(experiment.source.conditions)]
    if experiment.bit_error_rate and not experiment.reporting:
        parts.append(f"bit_error_rate {experiment.bit_error_rate:g}")
    return ", ".join(part for part in parts if part)


def _print_tables(results: Sequence[Result], origin: Origin, *, tr38843: bool) -> None:
    """Print one table for streams or for TR 38.843, and otherwise one for each result."""

    def print_table(table: Table) -> None:
        table = tables.mark_tdd(table, tdd=origin.tdd)
        printing.print_table(table.headings, table.format_cells("-"))

    rows = [row for result in results for row in result.rows]
    if origin.reporting:
        click.echo(f"{origin.reporting}. Scores are on the channel at the time of use.\n")
        print_table(tables.build_stream_table(rows))
    elif tr38843:
        print_table(tables.build_tr38843_table(rows))
    else:
        for index, result in enumerate(results):
            if index > 0:
                click.echo()
            if len(results) > 1:
                click.echo(result.title)
            print_table(tables.build_terminal_table(result.rows))


def _print_notes(results: Sequence[Result]) -> None:
    """Print each distinct note once, with its ranks unless it applies to all."""
    ranks_by_note: dict[str, list[Rank]] = {}
    invalid_in_heading = describe_invalid_samples(results[0].comparison.status)
    for result in results:
        notes = list(result.notes)
        invalid_samples = describe_invalid_samples(result.comparison.status)
        if invalid_samples and invalid_samples != invalid_in_heading:
            notes.insert(0, f"Skipped: {invalid_samples}")
        for note in notes:
            ranks_by_note.setdefault(note, []).append(result.comparison.rank)
    if ranks_by_note:
        click.echo()
    all_ranks = {result.comparison.rank for result in results}
    for note, ranks in ranks_by_note.items():
        prefix = ""
        if set(ranks) != all_ranks:
            prefix = f"Rank {', '.join(map(str, dict.fromkeys(ranks)))}: "
        click.echo(f"{prefix}{note}.")
