"""The services' baseline: their chain of three gRPC calls, with the same bytes and no computation.

`python -m csilink.lab.bench.echo [BS_ADDRESS]` serves as the BS, or with an address as the UE, and
prints its own address. A report's first bytes state the size of the precoder to respond with.
"""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from csilink.arrays import Complex, split_into_chunks
from csilink.batching import run_chunks
from csilink.client.backend import CALLS_IN_FLIGHT, PREFERRED_BATCH
from csilink.lab.bench.timing import Case
from csilink.timing import Stopwatch
from csilink.v1.transport import SERVER_OPTIONS, Peer

_SMALL_MESSAGE = bytes(256)
"""About the size of a payload with its metadata, or of the response to a sounding."""
_HEADER_BYTES = 4
_WORKER_COUNT = 8
_TIMEOUT_S = 30


def _serve_echo(bs_address: str | None) -> None:
    """Serve the three calls until stdin closes. Only a UE, with `bs_address`, can serve Report."""

    def handle_sound(request: bytes, context: object) -> bytes:
        return _SMALL_MESSAGE

    def handle_feedback(request: bytes, context: object) -> bytes:
        return bytes(int.from_bytes(request[:_HEADER_BYTES]))

    def handle_report(request: bytes, context: object) -> bytes:
        payload = request[:_HEADER_BYTES] + _SMALL_MESSAGE
        precoder: bytes = call_feedback(payload, timeout=_TIMEOUT_S)
        return precoder

    if bs_address:
        call_feedback = Peer("BS", bs_address).channel.unary_unary("/Echo/Feedback")  # type: ignore[var-annotated]
    methods = {"Sound": handle_sound, "Feedback": handle_feedback, "Report": handle_report}
    server = grpc.server(ThreadPoolExecutor(_WORKER_COUNT), options=SERVER_OPTIONS)
    server.add_registered_method_handlers(
        "Echo",
        {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()},
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()


@contextmanager
def _run_echo_server(*arguments: str) -> Iterator[str]:
    """Run this module in a subprocess, and yield its address. It exits when its stdin closes."""
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().strip()


@contextmanager
def open_echo_case() -> Iterator[Case]:
    """Start an echo BS and UE, and yield a case that calls them in chunks, as the client does."""
    with (
        _run_echo_server() as bs_address,
        _run_echo_server(bs_address) as ue_address,
        Peer("BS", bs_address).channel as bs_channel,
        Peer("UE", ue_address).channel as ue_channel,
    ):
        call_sound = bs_channel.unary_unary("/Echo/Sound")  # type: ignore[var-annotated]
        call_report = ue_channel.unary_unary("/Echo/Report")  # type: ignore[var-annotated]

        def send_batch(h_dl: Complex, h_ul: Complex) -> object:
            def send_chunk(chunk: slice, stopwatch: Stopwatch) -> tuple[()]:
                call_sound(h_ul[chunk].tobytes(), timeout=_TIMEOUT_S)
                precoder_bytes = h_dl[chunk, :, 0].nbytes
                header = precoder_bytes.to_bytes(_HEADER_BYTES)
                call_report(header + h_dl[chunk].tobytes(), timeout=_TIMEOUT_S)
                return ()

            chunks = split_into_chunks(len(h_dl), PREFERRED_BATCH)
            return run_chunks(send_chunk, chunks, CALLS_IN_FLIGHT)

        yield send_batch


if __name__ == "__main__":
    _serve_echo(sys.argv[1] if len(sys.argv) > 1 else None)
