"""Options and checks that several commands share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, override

import click
from click.core import ParameterSource

from csilink.channel.cell import PRESETS, read_cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.layers import Rank, as_rank
from csilink.channel.paths import SPLITS
from csilink.errors import InvalidInputError
from csilink.files.atomic_write import check_writable
from csilink.files.reading import SUFFIXES

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    """A float within limits that also rejects NaN, which `click.FloatRange` accepts."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


CELL = click.types.convert_type(read_cell)
CELL.name = "cell"
CELL_FORMS = f"{', '.join(PRESETS)}, a .json file, or JSON."


def _parse_rank(ctx: click.Context, param: click.Parameter, value: str) -> Rank:
    try:
        return as_rank(value)
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from error


rank = click.option(
    "--rank",
    default="1",
    metavar="1-4|auto",
    callback=_parse_rank,
    help="Layers in each precoder. With auto, the UE chooses them at each report.",
)
snr_db = click.option(
    "--snr-db", type=Number(-200, 200), help="The downlink's SNR, for the CQI and --rank auto."
)
new_cell = click.option("--cell", default="ula32", type=CELL, help=CELL_FORMS)
seed = click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="The random seed.")
force = click.option("--force", is_flag=True, help="Replace --out if it exists.")


def _require_dask(
    context: click.Context, option: click.Parameter, address: str | None
) -> str | None:
    if address:
        with require_extra("cluster"):
            import distributed  # noqa: F401
    return address


cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    callback=_require_dask,
    help="Run on this Dask scheduler's workers, which need the same csilink.",
)


def combine_decorators(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return one decorator that equals stacking `decorators` in this order."""
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


from_paths = combine_decorators(
    click.option(
        "--split",
        type=click.Choice(SPLITS),
        help="The split of the paths.  [default: all of a file; of the shipped ones, test]",
    ),
    click.option(
        "--samples", default=4000, type=click.IntRange(1, 200_000), help="Samples to draw."
    ),
    click.option("--ue-antennas", default=4, type=click.IntRange(1, MAX_UE_ANTENNAS)),
)
conditions = combine_decorators(
    click.option("--uplink-snr-db", type=Number(-30, 200), help="Estimation noise on the uplink."),
    click.option(
        "--downlink-snr-db", type=Number(-30, 200), help="Estimation noise on the downlink."
    ),
    click.option(
        "--timing-offset-ns", type=Number(0, 1e5), help="Each link's timing offset, within ± this."
    ),
    click.option("--calibration-db", type=Number(0, 20), help="RMS uplink gain error per antenna."),
    click.option(
        "--calibration-deg", type=Number(0, 180), help="RMS uplink phase error per antenna."
    ),
    click.option(
        "--path-power-db",
        type=Number(0, 20),
        help="RMS change of a path's power between the links.",
    ),
    click.option(
        "--diffuse-share",
        type=Number(0, 1),
        help="The fraction of each path's power that is scattered.",
    ),
)


def get_condition_changes(option_values: dict[str, float | None]) -> dict[str, float]:
    """Return the fields of `Conditions` that the `conditions` options set."""
    changes = {name: value for name, value in option_values.items() if value is not None}
    if "timing_offset_ns" in changes:
        changes["timing_offset_s"] = changes.pop("timing_offset_ns") / 1e9
    return changes


def check_output_path(
    output_path: Path, force: bool, suffixes: Sequence[str] = SUFFIXES, inputs: Sequence[Path] = ()
) -> None:
    """Reject an --out file that could not be written, before the command does any work."""
    if output_path.suffix.lower() not in suffixes:
        raise click.UsageError(f"--out must end in {' or '.join(suffixes)}, got {output_path.name}")
    if output_path.exists() and any(map(output_path.samefile, inputs)):
        raise click.UsageError("--out must not be the input file itself")
    if output_path.exists() and not force:
        raise click.ClickException(f"{output_path} exists; choose another name, or add --force")
    check_writable(output_path)


def check_output_directory(ctx: click.Context, param: click.Parameter, directory: Path) -> Path:
    """Reject an --out directory that cannot be written. This is a click callback."""
    check_writable(directory)
    return directory


def reject_options(names: Sequence[str], reason: str) -> None:
    """Raise a usage error if any of the options `names` was given, as it would have no effect."""
    for name in names:
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            display_name = name.upper() if name.endswith("file") else f"--{name.replace('_', '-')}"
            raise click.UsageError(f"{display_name} {reason}")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` to an error that gives the command to install `extra`."""
    try:
        yield
    except ImportError as error:
        raise click.ClickException(
            f"this needs the {extra} extra ({error}). In a csilink checkout, run: "
            f"pip install '.[{extra}]'"
        ) from error
