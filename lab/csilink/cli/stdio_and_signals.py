"""Process setup that lets a command finish or clean up its files if its terminal goes away."""

import errno
import io
import signal
import sys
from typing import Any, override

_SIGNAL_EXIT_BASE = 128
"""By shell convention, a process that a signal stops exits with this plus the signal's number."""


class _BrokenPipeSink(io.FileIO):
    """An output file that discards writes once its reader has closed, as after `| head`."""

    @override
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows's.
                raise
            return len(data)


def configure_process() -> None:
    """Tolerate closed pipes and narrow encodings, and make stop signals raise `SystemExit`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if not stream.isatty():
            pipe = io.BufferedWriter(_BrokenPipeSink(stream.fileno(), "w", closefd=False))
            stream = io.TextIOWrapper(pipe, stream.encoding)
            setattr(sys, name, stream)
        stream.reconfigure(errors="backslashreplace", line_buffering=True)
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(
                signal_number, lambda signal_number, _: sys.exit(_SIGNAL_EXIT_BASE + signal_number)
            )
