"""`csilink send`: send a file of channels through running services."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import click
import numpy as np

from csilink.arrays import Array, Real, compute_nanmean
from csilink.channel.checks import MAX_UE_ANTENNAS, Status, require_any_valid
from csilink.channel.dataset import Dataset
from csilink.channel.layers import Rank, singular_vectors
from csilink.channel.recording import Recording
from csilink.channel.sgcs import compute_sgcs
from csilink.cli import channels, options, printing
from csilink.client import Link
from csilink.client.options import Services, service_addresses
from csilink.codecs import Codec, Feedback
from csilink.codecs.catalog import DEFAULT_CODEC
from csilink.codecs.pipeline.arguments import MAX_AHEAD
from csilink.codecs.pipeline.stream import Stream
from csilink.lab.results import get_sample_columns, open_results_writer
from csilink.phy.prediction import HISTORY_LENGTH

_STATE_CHANNELS = 2
_USER_OVERHEAD_BYTES = 2**14
"""With the size of `_STATE_CHANNELS` channels, an upper estimate of a tracking codec's state."""


class _Call(NamedTuple):
    """One call of `feedback`: a chunk of samples at one time step.

    Attributes:
        future_block: The same samples `ahead` steps later, if the file has them.
    """

    chunk: slice
    step: int
    sender: Codec | Stream
    block: Dataset
    future_block: Dataset | None


@click.command()
@channels.add_source_options(required=True)
@click.option("--codec", default=DEFAULT_CODEC, help="A codec that the services offer.")
@options.rank
@options.snr_db
@click.option(
    "--stream/--no-stream",
    default=None,
    help="Send each sample's time steps in turn, as one user's reports.  "
    "[default: for a file of sequences]",
)
@click.option(
    "--ahead",
    default=0,
    type=click.IntRange(0, MAX_AHEAD),
    help="In a stream, report the channel predicted so many steps on, and score it there.",
)
@click.option(
    "--out",
    type=options.NEW_FILE,
    help="Save precoders, payloads and scores (.npz, .h5, .mat), or precoders alone (.npy).",
)
@options.force
@channels.check
@service_addresses
def send(
    source: channels.ChannelFiles,
    codec: str,
    rank: Rank,
    snr_db: float | None,
    stream: bool | None,
    ahead: int,
    out: Path | None,
    force: bool,
    check: bool,
    services: Services,
) -> None:
    """Send a file of channels through running services.

    FILE is an .npy, .npz, .h5 or .mat with both links, or with the downlink alone.
    """
    if rank == "auto" and snr_db is None:
        raise click.UsageError("--rank auto needs --snr-db, as the best rank depends on it")
    if out:
        options.check_output_path(out, force, inputs=source.files)
    if ahead and stream is False:
        raise click.UsageError("--ahead needs a stream")
    recording = source.open(sequences=True if ahead else stream)
    if ahead >= recording.steps:
        raise click.UsageError(
            f"--ahead must be below the file's {recording.steps} time steps, got {ahead}"
        )
    call_columns = list[dict[str, Array]]()
    elapsed_s = 0.0
    with services.connect() as link, ExitStack() as stack:
        remote_codec = link.codec(codec, recording.cell, rank=rank)
        if not remote_codec.uses_uplink:
            recording = recording.copy_without_uplink()
        tdd = channels.validate_recording(recording, stop=check).tdd
        writer = None
        if out:
            metadata: dict[str, object] = {"tdd": tdd, "snr_db": snr_db, "ahead": ahead or None}
            writer = stack.enter_context(open_results_writer(out, recording, metadata))
        for call in _iter_calls(recording, link, remote_codec, ahead):
            start_time = perf_counter()
            result = call.sender.feedback(
                call.block.h_dl, call.block.h_ul, snr_db=snr_db, check=False
            )
            elapsed_s += perf_counter() - start_time
            rows = get_sample_columns(result)
            if ahead:
                rows["sgcs"] = _score_prediction(call.future_block, result)
            call_columns.append({name: rows[name] for name in rows.keys() - {"payload"}})
            if writer:
                writer.add_block(call.chunk, call.step, result, rows)
        sample_columns = {
            name: np.concatenate([rows[name] for rows in call_columns]) for name in call_columns[0]
        }
        status = sample_columns["status"]
        require_any_valid(status)

    title = str(source)
    if recording.over_time:
        title += f", as {len(recording)} streams of {recording.steps} reports"
    if ahead:
        title += f", predicted and scored {ahead} ahead"
    printing.print_heading(title, recording.cell, status, tdd)
    means = _format_means(sample_columns, result.bits, rank, tdd)
    columns = {"Codec": result.codec, "Bits": result.bits, **means}
    columns["ms a sample"] = f"{1e3 * elapsed_s / len(status):.2f}"
    printing.print_table(list(columns), [list(columns.values())])
    if out:
        click.echo(f"\nSaved {out}")


def _iter_calls(recording: Recording, link: Link, codec: Codec, ahead: int) -> Iterator[_Call]:
    """Yield the calls that send a recording. Each chunk of sequences has a stream of its own."""
    if not recording.over_time:
        for chunk, block in channels.iter_blocks(recording, "Sending"):
            yield _Call(chunk=chunk, step=0, sender=codec, block=block, future_block=None)
        return
    max_users = _compute_max_stream_users(recording, link, ahead)
    for chunk, users in channels.iter_sequences(recording, "Sending", max_users):
        with codec.stream(ahead) as stream:
            blocks = zip_longest(users.steps, users.steps[ahead:])
            for step, (block, future_block) in enumerate(blocks):
                yield _Call(
                    chunk=chunk, step=step, sender=stream, block=block, future_block=future_block
                )


def _compute_max_stream_users(recording: Recording, link: Link, ahead: int) -> int:
    """Return how many users take at most half of either service's memory for streams."""
    cell = recording.cell
    channel_bytes = np.dtype(np.complex64).itemsize * cell.subbands * MAX_UE_ANTENNAS * cell.ports
    channel_count = _STATE_CHANNELS + (HISTORY_LENGTH if ahead else 0)
    user_bytes = _USER_OVERHEAD_BYTES + channel_count * channel_bytes
    stream_bytes = min(response.limits.stream_bytes for response in link.describe())
    return max(stream_bytes // (2 * user_bytes), 1)


def _score_prediction(future_block: Dataset | None, result: Feedback) -> Real:
    """Return the SGCS on the future channel, `[sample, layer]`; NaN where there is no valid one."""
    scores = np.full_like(result.sgcs, np.nan)
    if future_block is None:
        return scores
    is_valid = replace(future_block, h_ul=None).compute_status() == Status.OK
    if is_valid.any():
        ideal, _ = singular_vectors(future_block.h_dl[is_valid], scores.shape[1])
        scores[is_valid] = compute_sgcs(ideal, result.precoder[is_valid])
    return scores


def _format_means(columns: dict[str, Array], bits: int, rank: Rank, tdd: bool) -> dict[str, str]:
    """Format the means over valid samples, by header. A layer's SGCS is over those that use it."""
    layer_scores = columns["sgcs"].T
    sgcs_header = printing.format_sgcs_header(tdd)
    means = {}
    for layer, scores in enumerate(layer_scores, 1):
        header = sgcs_header if len(layer_scores) == 1 else f"{sgcs_header}, layer {layer}"
        means[header] = printing.format_sgcs(compute_nanmean(scores))
    valid_columns = {
        name: values[columns["status"] == Status.OK] for name, values in columns.items()
    }
    if (valid_columns["lengths"] != bits).any():
        means["Mean bits"] = f"{valid_columns['lengths'].mean():.1f}"
    if rank == "auto":
        means["Mean rank"] = f"{valid_columns['rank'].mean():.2f}"
    if "cqi" in valid_columns:
        means["Mean CQI"] = f"{valid_columns['cqi'].mean():.1f}"
    return means
