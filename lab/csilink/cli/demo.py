"""`csilink demo`: score the shipped codecs through both services."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from statistics import median
from time import perf_counter

import click
import numpy as np
from click.core import ParameterSource
from tqdm import tqdm

from csilink.arrays import compute_nanmean
from csilink.channel.cell import Cell
from csilink.channel.synthesis import florence
from csilink.cli import printing, service_processes
from csilink.client import Link, connect
from csilink.client.options import Services, service_addresses
from csilink.ue.demo_traffic import send_demo_traffic

_CODECS = (
    *("uplink-only", "dual-imrunet-6", "dual-imrunet-plus-6", "dual-imrunet-plus-24"),
    *("pathcode-6", "pathcode-24", "pathcode-48"),
    *("pursuit-24", "pursuit-48", "pursuit-84"),
    *("type1", "etype2-pc1", "etype2-pc4"),
)
_TIMED_SAMPLES = 32
_TIMEOUT_S = 300
"""On a new install, each codec compiles its kernels at its first call."""


@click.command()
@click.option("--samples", default=2000, type=click.IntRange(1, 100_000), help="Samples to score.")
@click.option(
    "--stay/--no-stay",
    default=None,
    help="Keep sending until Ctrl-C, to keep the dashboard live.  [default: in a terminal]",
)
@service_addresses
@click.pass_context
def demo(context: click.Context, samples: int, stay: bool | None, services: Services) -> None:
    """Send ray-traced Florence channels through both services.

    It starts the services on free ports, unless --ue or --bs names running ones.
    """
    starts_services = all(
        context.get_parameter_source(name) is ParameterSource.DEFAULT for name in ("ue", "bs")
    )
    service_processes.stop_on_signals()
    with ExitStack() as stack:
        processes: Sequence[service_processes.ServiceProcess] = ()
        if starts_services:
            click.echo("Starting both services...", err=True)
            ue_options = [*service_processes.FREE_PORTS, "--bs-timeout", str(_TIMEOUT_S)]
            processes = stack.enter_context(service_processes.run_services(ue_options))
            services = replace(
                services, ue=processes[0].addresses.grpc, bs=processes[1].addresses.grpc
            )
        link = stack.enter_context(
            connect(services.ue, services.bs, timeout_s=_TIMEOUT_S, tls=services.tls)
        )
        _print_scores(link, samples)
        service_processes.print_addresses(processes)
        if stay is None:
            stay = sys.stdout.isatty()
        if stay:
            with suppress(KeyboardInterrupt):
                click.echo("Sending moving users: see the UE's dashboard. Press Ctrl-C to stop.")
                send_demo_traffic(link)
        elif starts_services:
            click.echo(
                "Stopping the services. To keep the dashboard open, run: csilink demo --stay"
            )


def _print_scores(link: Link, samples: int) -> None:
    """Send Florence samples through each codec, and print its bits, SGCS and latency.

    Each sample is sent once, so the dashboard shows the same means. The first `_TIMED_SAMPLES` are
    sent one per call, to measure the latency.
    """
    data = florence(samples, Cell())
    description = printing.format_cell_and_band(data.cell)
    click.echo(f"{samples} Florence channels through both services, {description}\n")
    batches = [data[index : index + 1] for index in range(min(samples, _TIMED_SAMPLES))]
    if samples > _TIMED_SAMPLES:
        batches.append(data[_TIMED_SAMPLES:])
    rows = []
    for name in tqdm(
        _CODECS, "Scoring (the first run also compiles)", unit="codec", leave=False, disable=None
    ):
        results = []
        durations_s = []
        for batch in batches:
            start_time = perf_counter()
            results.append(link.feedback(batch.h_dl, batch.h_ul, codec=name, check=False))
            durations_s.append(perf_counter() - start_time)
        score = printing.format_sgcs(
            compute_nanmean(np.concatenate([result.sgcs for result in results]))
        )
        bits = round(np.concatenate([result.lengths for result in results]).mean(), 1)
        rows.append([name, f"{bits:g}", score, f"{1e3 * median(durations_s[:_TIMED_SAMPLES]):.2f}"])
    printing.print_table(["Codec", "Bits", "SGCS", "Latency, ms"], rows)
    click.echo(
        "\nSGCS is how well the BS's precoder matches the best one; 1 is perfect."
        "\nBits are a report's mean. Latency is the median for one report, sounding included."
    )
