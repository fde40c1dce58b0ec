"""The command group. A command's module is imported only when it runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, override

import click

from csilink.cli.stdio_and_signals import configure_process
from csilink.errors import CsilinkError, CsilinkWarning

_COMMANDS = [
    "demo",
    "serve",
    "check",
    "calibrate",
    "inspect",
    "send",
    "codecs",
    "pmi",
    "evaluate",
    "simulate",
    "generate",
    "train",
    "export-reports",
    "train-encoder",
    "bench",
    "paper",
]


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each distinct `CsilinkWarning` once, as one line. Others keep Python's format."""
    printed_lines = set[str]()
    show_default = warnings.showwarning

    def show_warning(
        message: Warning | str, category: type[Warning], *arguments: Any, **options: Any
    ) -> None:
        if not issubclass(category, CsilinkWarning):
            show_default(message, category, *arguments, **options)
            return
        line = " ".join(str(message).split()).removesuffix(".")
        if line not in printed_lines:
            printed_lines.add(line)
            click.echo(f"Warning: {line}.", err=True)

    with warnings.catch_warnings(action="always", category=CsilinkWarning):
        warnings.showwarning = show_warning
        yield


class _LazyGroup(click.Group):
    """Imports commands on demand, and prints their errors and warnings without a traceback."""

    @override
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # Only the process's entry point calls this. In-process callers use `main` or `invoke`.
        configure_process()
        return super().__call__(*arguments, **options)

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"csilink.cli.{name}"), name)
        return command

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _print_warnings():
                return super().invoke(ctx)
        except (CsilinkError, OSError, MemoryError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"show_default": True})
@click.version_option(package_name="csilink")
def main() -> None:
    """CSI feedback for FDD massive MIMO."""
