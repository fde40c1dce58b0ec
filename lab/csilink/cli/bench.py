"""`csilink bench`: time the library, the services and the CLI."""

import os
from importlib.util import find_spec

import click
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from csilink.channel.synthesis import florence
from csilink.cli import options, printing, service_processes
from csilink.codecs import list_shipped_names, load
from csilink.codecs.catalog import DEFAULT_CODEC
from csilink.lab.bench import interfaces
from csilink.lab.bench.benchmark import (
    HEADINGS,
    INPUT_LAYOUTS,
    SUBCARRIER_COUNT,
    Benchmark,
    build_baseline_case,
)
from csilink.lab.bench.echo import open_echo_case

_DEFAULT_SERVED_CODECS = (DEFAULT_CODEC, "pathcode-6", "etype2-pc4", "pursuit-84")
_CLIENT_COUNT = 4
_MAX_SUBCARRIER_BATCH = 256
"""The largest batch of subcarrier input, whose samples take 1.3 MB each."""


@click.command()
@click.option(
    "--batch",
    "batches",
    multiple=True,
    default=(1, 256, 4096),
    type=click.IntRange(1, 65_536),
    help="Samples per call; repeat for more.",
)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    default=list(INPUT_LAYOUTS),
    type=click.Choice(list(INPUT_LAYOUTS)),
    help=f"Subcarriers are {SUBCARRIER_COUNT}, in batches of at most {_MAX_SUBCARRIER_BATCH}.",
)
@click.option(
    "--codec",
    "names",
    multiple=True,
    help="A name or FILE.py:CLASS, through every interface.  [default: four codecs through every "
    "interface, and the others through the library]",
)
@click.option(
    "--seconds", default=1.0, type=options.Number(0, 600), help="The minimum time for each row."
)
def bench(
    batches: tuple[int, ...], inputs: tuple[str, ...], names: tuple[str, ...], seconds: float
) -> None:
    """Time each interface against the paper's method in plain PyTorch, and bare gRPC.

    Each codec computes on one thread per process. Service times include sounding and scoring.
    At batch 1, baseline calls are interleaved, so that the caches are cold.
    """
    codecs = {source: load(source, threads=1) for source in names or _DEFAULT_SERVED_CODECS}
    served_codecs = {codec.name: codec for codec in codecs.values()}
    plugin_options = [
        f"--codec={source}" for source, codec in codecs.items() if source != codec.name
    ]
    library_only_names = (
        [] if names else [name for name in list_shipped_names() if name not in served_codecs]
    )
    first_codec = next(iter(served_codecs.values()))
    service_options = [*service_processes.FREE_PORTS, "--threads", "1", *plugin_options]
    has_torch = find_spec("torch") and find_spec("onnx_ir")
    service_processes.stop_on_signals()
    # The commands would otherwise group subcarriers on every core.
    os.environ["CSILINK_THREADS"] = "1"
    with (
        threadpool_limits(1),
        service_processes.run_services(service_options, service_options) as processes,
        open_echo_case() as echo_chain,
    ):
        addresses = [service.addresses for service in processes]
        baseline = build_baseline_case() if has_torch else None
        benchmark = Benchmark(
            services=addresses,
            served_codecs=served_codecs,
            library_only_names=library_only_names,
            duration_s=seconds,
            baseline=baseline,
            echo=echo_chain,
        )
        for input_kind in inputs:
            max_batch = _MAX_SUBCARRIER_BATCH if INPUT_LAYOUTS[input_kind] else max(batches)
            for batch in dict.fromkeys(min(size, max_batch) for size in batches):
                click.echo(f"\nBatch {batch}, {input_kind}\n")
                printing.print_table(
                    HEADINGS, benchmark.measure_rows(batch, INPUT_LAYOUTS[input_kind])
                )
        data = florence(128, first_codec.cell)
        median_s, p99_s = interfaces.measure_concurrent_latency(
            first_codec.name, data, addresses, _CLIENT_COUNT, 3 * seconds
        )
        rss_bytes = {
            service.role: psutil.Process(service.process.pid).memory_info().rss
            for service in processes
        }
    startup_times_s = [
        (interfaces.time_command("codecs"), interfaces.time_python_process("import numpy"))
        for _ in range(1 + int(8 * min(seconds, 1)))
    ]
    listing_s, numpy_import_s = np.median(startup_times_s, axis=0)
    memory = ", ".join(f"{role} {size / 1e6:.0f} MB" for role, size in rss_bytes.items())
    click.echo(
        f"\n{_CLIENT_COUNT} clients at batch 1, {first_codec.name}: median "
        f"{1e3 * median_s:.2f} ms, 99th percentile {1e3 * p99_s:.2f} ms ({p99_s / median_s:.1f}x)\n"
        f"csilink codecs: {1e3 * listing_s:.0f} ms, {listing_s / numpy_import_s:.1f}x importing "
        f"NumPy\nResident memory: {memory}"
    )
    if not has_torch:
        click.echo("The plain baseline was not run: it needs the train extra.")
