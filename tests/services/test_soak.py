"""Load and faults, against real processes. `make soak` runs them and prints the measurements."""

import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from threading import Event

import httpx
import numpy as np
import psutil
import pytest

from csilink import errors
from csilink.channel.synthesis import florence
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import list_shipped_names, load
from support import assert_feedback_equal, find_free_port, generate_trajectory, wait_until

pytestmark = pytest.mark.soak


class Reporter:
    """Sends random chunks of its own channels, and compares each result with the library's."""

    def __init__(self, name, seed, sizes):
        self._codec = load(name)
        self._rng = np.random.default_rng(seed)
        self._sizes = sizes
        self._data = florence(256, self._codec.cell, seed)
        self._expected = self._codec.feedback(self._data.h_dl, self._data.h_ul)

    def __call__(self, link):
        size = self._rng.choice(self._sizes)
        start = self._rng.integers(257 - size)
        chunk = slice(start, start + size)
        codec_fields = {"codec": self._codec.name, "cell": self._codec.cell}
        actual = link.feedback(self._data.h_dl[chunk], self._data.h_ul[chunk], **codec_fields)
        assert_feedback_equal(actual, self._expected.select_rows(chunk))
        return size


def test_million_reports_from_16_clients_are_correct_in_constant_memory():
    reporters = [
        Reporter(name, seed, [1, 7, 64, 200]) for seed, name in enumerate(list_shipped_names())
    ]
    sent_counts = [0] * 16
    rss_samples = []
    with service_processes.run_services() as children, ThreadPoolExecutor(16) as pool:
        processes = [psutil.Process(child.process.pid) for child in children]
        start_time = time.monotonic()

        def run_client(index):
            with connect(*(child.addresses.grpc for child in children)) as link:
                client_reporters = cycle(reporters[index::16])
                while sum(sent_counts) < 1_000_000:
                    sent_counts[index] += next(client_reporters)(link)

        futures = [pool.submit(run_client, index) for index in range(16)]
        while not all(future.done() for future in futures):
            rss_samples.append([process.memory_info().rss / 1e6 for process in processes])
            time.sleep(1)
        for future in futures:
            future.result()
    _, second_quarter_mb, _, last_quarter_mb = (
        np.mean(quarter, axis=0).round() for quarter in np.array_split(rss_samples, 4)
    )
    print(f"\n{sum(sent_counts):,} reports in {time.monotonic() - start_time:.0f} s")
    print(
        f"UE and BS, MB: second quarter {second_quarter_mb}, last {last_quarter_mb}, "
        f"peak {np.max(rss_samples, axis=0).round()}"
    )
    assert (last_quarter_mb < second_quarter_mb + 10).all()
    assert np.max(rss_samples) < 500


def start_service(stack, ports, role):
    options = [f"--grpc-port={ports[role]}", "--http-port=0"]
    if role == "UE":
        options.append(f"--bs=127.0.0.1:{ports['BS']}")
    return stack.enter_context(service_processes.run_service(role, options)).process


def test_clients_recover_from_fifty_faults_under_load():
    ports = {"UE": find_free_port(), "BS": find_free_port()}
    rng = np.random.default_rng(0)
    ue, bs = (f"127.0.0.1:{port}" for port in ports.values())
    reporters = [
        Reporter(name, 0, [1, 5, 70]) for name in ("pathcode-6", "pathcode-24", "etype2-pc1")
    ]
    timeout_s = 1.0
    done = Event()
    outcomes = Counter()
    call_durations_s = [0.0]
    last_success_times = [0.0] * 3
    expected_errors = errors.UnavailableError, errors.DeadlineError, errors.MissingSoundingError

    def run_client(index):
        while not done.wait(0.02):
            start_time = time.monotonic()
            try:
                reporters[index](link)
                outcomes["served"] += 1
                last_success_times[index] = start_time
            except expected_errors as error:
                outcomes[type(error).__name__] += 1
            call_durations_s.append(time.monotonic() - start_time)

    with ExitStack() as stack:
        start = partial(start_service, stack, ports)
        processes = {role: start(role) for role in ("BS", "UE")}
        recovery_durations_s = []
        link = stack.enter_context(connect(ue, bs, timeout_s=timeout_s))
        pool = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(done.set)
        futures = [pool.submit(run_client, index) for index in range(3)]
        for _, fault in zip(range(50), cycle([signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])):
            role = str(rng.choice(["UE", "BS"]))
            process = processes[role]
            process.send_signal(fault)
            if fault == signal.SIGSTOP:
                time.sleep(timeout_s + 0.2)
                process.send_signal(signal.SIGCONT)
            else:
                assert process.wait(10) == (0 if fault == signal.SIGTERM else -fault)
                processes[role] = start(role)
            restart_time = time.monotonic()
            wait_until(
                lambda restart_time=restart_time: (
                    min(last_success_times) > restart_time
                    or [future.result(0) for future in futures if future.done()]
                ),
                10,
            )
            recovery_durations_s.append(time.monotonic() - restart_time)
        done.set()
        for future in futures:
            future.result()
    print(
        f"\n{dict(outcomes)}; slowest call {max(call_durations_s):.2f} s, "
        f"recovery {max(recovery_durations_s):.2f} s"
    )
    assert max(call_durations_s) < timeout_s + 0.5
    assert max(recovery_durations_s) < 2


def test_killed_client_leaves_no_soundings_or_connections():
    code = """
import sys, numpy
from csilink.client import connect
link, h = connect(*sys.argv[1:]), numpy.ones((300, 13, 4, 32), "F")
while True:
    link.feedback(h, h)
    link.sound(h)  # Last, so that it has not expired when the test kills this process.
    print(flush=True)
"""
    with service_processes.run_services(
        bs_options=[*service_processes.FREE_PORTS, "--store-age=2"]
    ) as children:
        addresses = [child.addresses.grpc for child in children]
        processes = [psutil.Process(child.process.pid) for child in children]

        def read_store_bytes():
            with httpx.Client(trust_env=False) as client:
                dashboard_data = client.get(f"{children[1].addresses.http}/panel.json").json()
            return sum(store["used"] for store in dashboard_data["stores"])

        for attempt in range(5):
            with subprocess.Popen(
                [sys.executable, "-c", code, *addresses], stdout=subprocess.PIPE
            ) as client:
                client.stdout.readline()
                time.sleep(0.03 * attempt)
                client.kill()
            assert read_store_bytes() > 0
        wait_until(lambda: read_store_bytes() == 0, 5)
        # Only the UE's own connection to the BS remains.
        wait_until(
            lambda: (
                [
                    sum(socket.status == "ESTABLISHED" for socket in process.net_connections())
                    for process in processes
                ]
                == [1, 1]
            )
        )


def test_stream_matches_a_local_decoder_over_100_000_reports():
    """A BS in this process gets only the bytes, and must rebuild what the served one did."""
    periods = [step.h_dl for step in generate_trajectory(1, 1000, speed_kmh=30)]
    rss_samples = []
    reference_stream = load("pursuit-30", "panel8x2").stream()
    with (
        service_processes.run_services() as children,
        connect(*(child.addresses.grpc for child in children)) as link,
    ):
        stream = link.stream(codec="pursuit-30", cell="panel8x2", ahead=1)
        scores = []
        for index, h in zip(range(100_000), cycle(periods)):
            result = stream.feedback(h)
            assert result.ok.all()
            np.testing.assert_array_equal(reference_stream.decode(result.payload), result.precoder)
            scores.append(result.sgcs[0, 0])
            if index % 1000 == 0:
                rss_samples.append(
                    [psutil.Process(child.process.pid).memory_info().rss for child in children]
                )
    _, second_quarter_mb, _, last_quarter_mb = (
        np.mean(chunk, axis=0) / 1e6 for chunk in np.array_split(rss_samples, 4)
    )
    early_sgcs = np.mean(scores[1000:2000])
    late_sgcs = np.mean(scores[-1000:])
    print(
        f"\nSGCS {early_sgcs:.4f}, then {late_sgcs:.4f}; "
        f"MB {second_quarter_mb.round()}, then {last_quarter_mb.round()}"
    )
    assert late_sgcs > early_sgcs - 0.005
    assert (last_quarter_mb < second_quarter_mb + 5).all()


def test_stream_precoders_are_correct_or_marked_lost_over_fifty_kills():
    ports = {"UE": find_free_port(), "BS": find_free_port()}
    rng = np.random.default_rng(0)
    ue, bs = (f"127.0.0.1:{port}" for port in ports.values())
    periods = cycle(generate_trajectory(8, 200))
    reference_stream = load("pursuit-30", "panel8x2").stream()
    outcomes = Counter()
    done = Event()

    def run_client():
        stream = link.stream(codec="pursuit-30", cell="panel8x2")
        last_precoder = 0
        while not done.wait(0.01):
            try:
                result = stream.feedback(next(periods).h_dl)
            except errors.UnavailableError, errors.DeadlineError:
                outcomes["failed"] += 1
                continue
            # The reference decodes every returned report, so it has the state that the UE used.
            decoded = reference_stream.decode(result.payload)
            ok = result.ok[:, None, None, None]
            fallback = np.where(
                result.precoder.any(axis=(1, 2, 3), keepdims=True), last_precoder, 0
            )
            last_precoder = np.where(ok, decoded, fallback)
            np.testing.assert_array_equal(result.precoder, last_precoder)
            outcomes.update(np.where(result.ok, "correct", "lost").tolist())

    with ExitStack() as stack:
        start = partial(start_service, stack, ports)
        processes = {role: start(role) for role in ("BS", "UE")}
        link = stack.enter_context(connect(ue, bs, timeout_s=5))
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(done.set)
        future = pool.submit(run_client)
        for _ in range(50):
            role = str(rng.choice(["UE", "BS"]))
            process = processes[role]
            process.kill()
            process.wait()
            processes[role] = start(role)
            target_count = outcomes["correct"] + 40
            wait_until(
                lambda target_count=target_count: (
                    future.done() or outcomes["correct"] > target_count
                )
            )
        done.set()
        future.result()
    print(f"\n{dict(outcomes)}")
