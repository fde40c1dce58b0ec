"""Benchmarks of one round of feedback through each interface: library, HTTP, CLI and gRPC."""

import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path
from queue import SimpleQueue
from time import perf_counter, sleep, time
from typing import Any

import numpy as np
from google.protobuf.message import Message

from csilink.arrays import Array, Complex, split_into_chunks
from csilink.batching import run_chunks
from csilink.channel.dataset import Dataset
from csilink.channel.layout import read_channel
from csilink.client import connect
from csilink.client.backend import CALLS_IN_FLIGHT, PREFERRED_BATCH
from csilink.codecs import Codec
from csilink.codecs.pipeline.pilots import apply_pilots
from csilink.codecs.results import Downlink
from csilink.errors import CsilinkError
from csilink.lab.bench.timing import Case
from csilink.serving.addresses import Addresses
from csilink.timing import Stopwatch
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import compute_max_samples

_CLIENT_START_DELAY_S = 3.0
"""The time for all client processes to start, so that they begin their calls together."""


def build_library_case(codec: Codec, layout: str | None) -> Case:
    """Return a case that encodes and decodes in this process."""

    def encode_and_decode(h_dl: Complex, h_ul: Complex) -> object:
        if codec.pilot_ports:  # Separate `encode` and `decode` would both process the uplink.
            return codec.feedback(h_dl, h_ul, layout=layout, check=False)
        return codec.decode(codec.encode(h_dl, layout=layout), h_ul, layout=layout)

    return encode_and_decode


def _post_message(connection: HTTPConnection, method: str, request: Message) -> bytes:
    """Call an RPC over HTTP, and return the body of its response."""
    headers = {"Content-Type": "application/x-protobuf"}
    connection.request("POST", f"/v1/{method}", request.SerializeToString(), headers)
    response = connection.getresponse()
    body = response.read()
    if response.status != HTTPStatus.OK:
        raise CsilinkError(body.decode())
    return body


def build_http_case(codec: Codec, layout: str | None, services: Sequence[Addresses]) -> Case:
    """Return a case that posts protobuf bodies to `services`, the UE and the BS.

    Its connections are persistent, and its chunks overlap as the gRPC client's do.
    """
    connection_pool: SimpleQueue[list[HTTPConnection]] = SimpleQueue()
    hosts = [service.http.removeprefix("http://") for service in services]
    for _ in range(CALLS_IN_FLIGHT):
        connection_pool.put([HTTPConnection(host) for host in hosts])
    codec_fields: dict[str, Any] = {"codec": codec.name, "cell": convert.serialize_cell(codec.cell)}
    chunk_size = min(PREFERRED_BATCH, compute_max_samples(codec.cell, codec.pilot_ports or 1))

    def send_batch(h_dl: Complex, h_ul: Complex) -> object:
        h_dl, axes = read_channel(h_dl, codec.cell, "h_dl", layout)
        if codec.uses_uplink:
            h_ul, _ = read_channel(h_ul, codec.cell, "h_ul", layout)

        def send_chunk(chunk: slice, stopwatch: Stopwatch) -> tuple[Array, ...]:
            ue, bs = connection_pool.get()
            request = pb.ReportRequest(**codec_fields)
            downlink = h_dl[chunk]
            if codec.uses_uplink:
                uplink = convert.serialize_tensor(h_ul[chunk])
                sound_request = pb.SoundRequest(**codec_fields, expendable=True, uplink=uplink)
                sounding = pb.SoundResponse.FromString(_post_message(bs, "sound", sound_request))
                request.sounding_id = sounding.sounding_id
                if codec.pilot_ports:
                    pilots = convert.deserialize_tensor(sounding.pilots, "the pilots")
                    downlink = apply_pilots(Downlink(h=downlink), pilots).h
            request.downlink.shape[:] = downlink.shape
            request.downlink.data = downlink.tobytes()
            response = pb.ReportResponse.FromString(_post_message(ue, "report", request))
            connection_pool.put([ue, bs])
            return (convert.deserialize_feedback(response).precoder,)

        (precoder,) = run_chunks(
            send_chunk, split_into_chunks(len(h_dl), chunk_size), CALLS_IN_FLIGHT
        )
        return axes.convert_precoder(precoder)

    return send_batch


def time_python_process(code: str, *arguments: object) -> float:
    """Return the seconds that a new Python process takes to start and run `code`."""
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    start_s = perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return perf_counter() - start_s


def time_command(*arguments: object) -> float:
    """Return the seconds that a `csilink` command takes, including its start."""
    return time_python_process("from csilink.cli.main import main; main()", *arguments)


def time_send_command(
    codec_name: str, layout: str | None, path: Path, services: Sequence[Addresses]
) -> float:
    """Return the seconds that `csilink send` takes for one file. `services` are the UE and BS."""
    ue, bs = services
    options = "--ue", ue.grpc, "--bs", bs.grpc, "--layout", layout or "csilink"
    return time_command("send", path, "--codec", codec_name, *options)


def _run_client(
    codec_name: str,
    data: Dataset,
    services: Sequence[Addresses],
    start_time: float,
    duration_s: float,
) -> list[float]:
    """Send single reports from the Unix time `start_time`, and return each latency in seconds."""
    assert data.h_ul is not None
    ue, bs = services
    latencies_s: list[float] = []
    with connect(ue.grpc, bs.grpc) as link:
        feedback = partial(link.feedback, codec=codec_name, cell=data.cell)
        feedback(data.h_dl, data.h_ul)  # The warm-up is not timed.
        sleep(max(0, start_time - time()))
        deadline_s = perf_counter() + duration_s
        while perf_counter() < deadline_s or not latencies_s:
            start_s = perf_counter()
            index = len(latencies_s) % len(data)
            feedback(data.h_dl[index : index + 1], data.h_ul[index : index + 1])
            latencies_s.append(perf_counter() - start_s)
    return latencies_s


def measure_concurrent_latency(
    codec_name: str,
    data: Dataset,
    services: Sequence[Addresses],
    client_count: int,
    duration_s: float,
) -> tuple[float, float]:
    """Return the median and 99th percentile, in seconds, of reports from concurrent processes."""
    start_time = time() + _CLIENT_START_DELAY_S
    run_client = partial(_run_client, codec_name, data, services, start_time, duration_s)
    with ProcessPoolExecutor(client_count, get_context("spawn")) as pool:
        futures = [pool.submit(run_client) for _ in range(client_count)]
    latencies_s = np.concatenate([future.result() for future in futures])
    median_s, p99_s = np.percentile(latencies_s, [50, 99])
    return float(median_s), float(p99_s)
