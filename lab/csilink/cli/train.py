"""`csilink train`: train a codec, and save it as a bundle."""

from functools import partial
from pathlib import Path

import click

from csilink.batching import count_usable_cpus
from csilink.channel.cell import as_cell
from csilink.cli import channels, options, printing, training_data, training_options
from csilink.codecs.families import LEARNED_METHODS, get_learned_method
from csilink.codecs.learned.scheme import CUSTOM_FAMILY
from csilink.codecs.plugins import import_class

_DEFAULT_METHOD = "dual-imrunet"
_DEFAULT_CLUSTER_LINKS = 24_000
_USES_UPLINK = {
    scheme.family: scheme.uses_uplink
    for scheme in LEARNED_METHODS
    if scheme.family != CUSTOM_FAMILY
}


@click.command()
@channels.add_source_options(required=False)
@click.option(
    "--method",
    type=click.Choice(list(_USES_UPLINK)),
    help=f"[default: that of --start-from, or {_DEFAULT_METHOD}]",
)
@click.option(
    "--model",
    "import_path",
    metavar="FILE.py:CLASS",
    help="Your own encoder and decoder, in place of --method.",
)
@click.option(
    "--preprocessing",
    default="normalisation",
    type=click.Choice(["none", "paper", "normalisation"]),
    help="For --model. paper is BCE and IFA.",
)
@click.option(
    "--bits",
    "rates",
    multiple=True,
    type=int,
    help="Bits per report; pathcode, dual-imrunet-plus and autoencoder take several.  "
    "[default: as --start-from, or as shipped]",
)
@click.option(
    "--start-from",
    "initial_codec",
    metavar="CODEC",
    help="Fine-tune a shipped codec or a bundle directory.",
)
@training_data.add_path_options
@click.option(
    "--clusters",
    "cluster_links",
    type=click.IntRange(0, 1_000_000),
    help="Links of random clusters to add, for rich scattering.  "
    f"[default: {_DEFAULT_CLUSTER_LINKS} for pathcode, unless other data is given]",
)
@channels.check
@training_options.add_run_options
def train(
    source: channels.ChannelFiles,
    directory: Path,
    method: str | None,
    import_path: str | None,
    preprocessing: str,
    rates: tuple[int, ...],
    initial_codec: str | None,
    overrides: dict[str, object],
    minutes: float | None,
    samples: int | None,
    path_files: tuple[Path, ...],
    cities: tuple[str, ...],
    cluster_links: int | None,
    threads: int | None,
    check: bool,
    seed: int,
) -> None:
    """Train a codec, on a GPU if there is one.

    FILE holds channels or paths; without one, the shipped paths are used.
    """
    if import_path:
        options.reject_options(["method"], "cannot be combined with --model")
    else:
        options.reject_options(["preprocessing"], "needs --model")
    budget = training_options.create_budget(minutes, samples)
    stop = training_options.catch_first_interrupt()
    with options.require_extra("train"):
        import torch

        from csilink.lab.models.methods import build_custom_model, build_model
        from csilink.lab.models.network_pair import NetworkPair
        from csilink.lab.models.pair_model import select_front_end
        from csilink.lab.training import trainer
        from csilink.lab.training.fine_tuning import find_weights, get_model_options

    torch.set_num_threads(threads or count_usable_cpus())
    cell = source.cell
    initial_weights = find_weights(initial_codec) if initial_codec else None
    if initial_weights:
        initial_bundle = initial_weights.bundle
        cell = cell or initial_bundle.cell
        method = method or get_learned_method(initial_bundle, initial_weights.name).family
        rates = rates or (initial_bundle.bits,)
        overrides = get_model_options(initial_bundle) | overrides
    if import_path:
        pair = NetworkPair(import_class(import_path), overrides)
        front_end = select_front_end(preprocessing, pair)
        build = partial(build_custom_model, pair, front_end)
        method = front_end.method
        uses_uplink = front_end.uses_uplink
    elif method == CUSTOM_FAMILY:
        raise click.UsageError(f"{initial_codec} was trained with --model, so give that again")
    else:
        method = method or _DEFAULT_METHOD
        build = partial(build_model, method, overrides=overrides)
        uses_uplink = _USES_UPLINK[method]
    if cluster_links is None and method == "pathcode" and not (cities or path_files or source.file):
        cluster_links = _DEFAULT_CLUSTER_LINKS
    data = training_data.load_training_data(
        source,
        path_files=path_files,
        cities=cities,
        cluster_links=cluster_links,
        default_cell=as_cell(cell),
        uplink_user=method if uses_uplink else None,
        check=check,
    )
    build = partial(build, data.cell, sorted(set(rates)))
    with training_options.exit_when_stopped():
        bundles = trainer.train_model(
            build, data.sets, budget, seed, directory, initial_weights, stop
        )
    for bundle_directory, bundle in bundles.items():
        sgcs = bundle.training["validation_sgcs"][str(bundle.bits)]
        click.echo(
            f"Saved {bundle_directory}: {bundle.bits} bits for the cell {bundle.cell}, after "
            f"{bundle.training['samples']:,} samples; validation "
            f"{printing.format_sgcs_header(data.is_tdd)} {sgcs:.3f}"
        )
