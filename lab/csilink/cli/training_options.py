"""The options and the interrupt handling that `train` and `train-encoder` share."""

import json
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event

import click

from csilink.cli import options
from csilink.lab.training.plan import Budget, StoppedError

_DEFAULT_MINUTES = 60


def _parse_overrides(
    _context: click.Context, _parameter: click.Parameter, assignments: Sequence[str]
) -> dict[str, object]:
    """Parse each `--set NAME=VALUE`, whose value is JSON."""
    overrides = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            overrides[name.strip()] = json.loads(value)
        except ValueError:
            raise click.BadParameter(
                f"must be NAME=VALUE with a number, true, false or null, got {assignment!r}"
            ) from None
    return overrides


add_run_options = options.combine_decorators(
    click.option(
        "--out",
        "directory",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        callback=options.check_output_directory,
        help="The output directory. Repeat the command to resume an interrupted run.",
    ),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_parse_overrides,
        help="A hyperparameter or an option of the model, such as batch=512; repeatable.",
    ),
    click.option(
        "--minutes",
        type=options.Number(0.001, 1e6),
        help=f"The budget as time.  [default: {_DEFAULT_MINUTES}]",
    ),
    click.option(
        "--samples", type=click.IntRange(1), help="The budget as samples, for repeatable weights."
    ),
    click.option(
        "--threads",
        type=click.IntRange(1),
        help="CPU threads, which draw samples for a GPU.  [default: all]",
    ),
    options.seed,
)


def create_budget(minutes: float | None, samples: int | None) -> Budget:
    """Return the budget of `--minutes` or `--samples`."""
    if minutes and samples:
        raise click.UsageError("give --minutes or --samples, not both")
    return Budget(samples=samples) if samples else Budget(minutes=minutes or _DEFAULT_MINUTES)


def catch_first_interrupt() -> Event:
    """Return an event that the first Ctrl-C sets, since Numba and torch would mask an exception."""
    stop = Event()
    previous_handler = signal.getsignal(signal.SIGINT)

    def handle_interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    signal.signal(signal.SIGINT, handle_interrupt)
    restore_handler = partial(signal.signal, signal.SIGINT, previous_handler)
    click.get_current_context().call_on_close(restore_handler)
    return stop


@contextmanager
def exit_when_stopped() -> Iterator[None]:
    """Print how to resume a run that was stopped, and exit as after SIGINT."""
    try:
        yield
    except StoppedError as error:
        click.echo(error, err=True)
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
