"""A stream's users, budgets and memory through the client, gRPC and HTTP."""

import multiprocessing
import pickle
import shutil
from base64 import b64encode
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from csilink import errors
from csilink.channel.checks import Status
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.pipeline.stream import StreamWarning
from support import (
    assert_feedback_equal,
    find_free_port,
    generate_trajectory,
    invoke_cli,
    wait_until,
)

UPA = "panel8x2"


def read_stream_bytes(children):
    """Return the memory that streams take at the UE and at the BS."""
    pages = (httpx.get(f"{child.addresses.http}/metrics").text for child in children)
    prefix = "\ncsilink_stream_store_used_bytes "
    return np.array([float(page.split(prefix)[1].split()[0]) for page in pages])


@pytest.fixture(scope="module")
def small_services():
    options = [*service_processes.FREE_PORTS, "--stream-bytes=3000000"]
    with service_processes.run_services(options, options) as children:
        yield children


@pytest.fixture
def small_link(small_services):
    with connect(*(child.addresses.grpc for child in small_services)) as link:
        yield link


def test_served_stream_equals_the_librarys_when_users_join_skip_and_leave(link):
    rng = np.random.default_rng(0)
    user_ids = rng.integers(-(2**63), 2**63 - 1, 80)
    local = load("pursuit-48", UPA).stream(ahead=1)
    remote, ue, bs = (link.stream(codec="pursuit-48", cell=UPA, ahead=1) for _ in range(3))
    for pairs in generate_trajectory(80, 6, speed_kmh=30):
        rows = rng.permutation(80)[:72]
        options = {"user_ids": user_ids[rows], "max_bits": rng.choice([24, 48], 72), "snr_db": 0}
        expected = local.feedback(pairs.h_dl[rows], **options)
        result = remote.feedback(pairs.h_dl[rows], **options)
        assert_feedback_equal(result, expected)
        np.testing.assert_array_equal(result.is_independent, expected.is_independent)
        precoder = bs.decode(ue.encode(pairs.h_dl[rows], **options)[::-1])
        np.testing.assert_array_equal(precoder[::-1], expected.precoder)
        for stream in (local, remote, ue, bs):
            stream.release_users(user_ids[rows[:3]])
    assert not expected.is_independent.all()


def test_served_decode_takes_bare_bytes_from_sequence_number_zero(link, pairs):
    ue = load("pursuit-q4").stream()
    with link.stream(codec="pursuit-q4") as bs:
        for number in range(2):
            result = ue.feedback(pairs.h_dl[:3])
            sent = np.array(result.payload)[:, : -(-result.lengths.max() // 8)]
            np.testing.assert_array_equal(bs.decode(sent, sequence_number=number), result.precoder)


def test_served_feedback_flags_a_blank_users_snr(link, pairs):
    result = link.feedback(pairs.h_dl[:2], codec="type1", snr_db=[0, -np.inf])
    assert result.status.tolist() == [Status.OK, Status.SNR_INVALID]


def test_release_and_close_free_memory_in_both_services(small_services, small_link):
    stream = small_link.stream(codec="pursuit-30", cell=UPA, ahead=1)
    stream.feedback(generate_trajectory(10, 1)[0].h_dl)
    full_bytes = read_stream_bytes(small_services)
    stream.release_users(range(8))
    assert (read_stream_bytes(small_services) < 0.3 * full_bytes).all()
    stream.close()
    assert not read_stream_bytes(small_services).any()


def test_full_service_keeps_a_live_stream_and_rejects_a_new_one(small_services, small_link):
    local = load("pursuit-30", UPA).stream(ahead=1)
    live, new = (small_link.stream(codec="pursuit-30", cell=UPA, ahead=1) for _ in range(2))
    for pairs in generate_trajectory(15, 5, speed_kmh=30):
        assert_feedback_equal(live.feedback(pairs.h_dl), local.feedback(pairs.h_dl))
        with pytest.raises(errors.OverloadedError, match=r"Close a stream.*--stream-bytes"):
            new.feedback(pairs.h_dl)
    del live
    assert new.feedback(pairs.h_dl).ok.all()
    small_link.close()
    assert not read_stream_bytes(small_services).any()


def test_stream_warns_when_another_caller_has_evicted_it(small_services, small_link):
    h_dl = generate_trajectory(20, 1)[0].h_dl
    stream = small_link.stream(codec="type1", cell=UPA, ahead=1)
    stream.feedback(h_dl)
    with connect(*(child.addresses.grpc for child in small_services)) as other_link:
        other_link.stream(codec="type1", cell=UPA, ahead=1).feedback(h_dl[:5])
    with pytest.warns(StreamWarning, match="lost the state of 20 users"):
        assert (stream.feedback(h_dl).report_count == 1).all()


def test_send_splits_a_file_into_streams_that_fit(small_services, tmp_path):
    h_dl = np.stack([pairs.h_dl for pairs in generate_trajectory(40, 3)])
    np.savez(tmp_path / "walk.npz", h_dl=h_dl, cell=UPA, channels_version=2, period_s=0.005)
    addresses = [f"--{child.role.lower()}={child.addresses.grpc}" for child in small_services]
    output = invoke_cli("send", tmp_path / "walk.npz", "--codec=type1", "--ahead=1", *addresses)
    assert "40 streams of 3 reports" in output


def test_http_stream_takes_user_ids_and_a_budget_and_can_be_closed(small_services, pairs):
    stream_id = b64encode(b"h" * 16).decode()

    def post(method, **body):
        response = httpx.post(f"{small_services[0].addresses.http}/v1/{method}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def report(user_ids, **options):
        h = pairs.h_dl[user_ids]
        components = {"real": h.real.ravel().tolist(), "imag": h.imag.ravel().tolist()}
        stream = {"id": stream_id, "user_ids": user_ids}
        downlink = {"shape": h.shape, **components}
        return post(
            "report", codec="pursuit-48", downlink=downlink, stream=stream, max_bits=24, **options
        )

    assert report([7, 3])["lengths"] == [24, 24]
    assert report([5, 7])["is_independent"] == [True, False]
    post("release_users", stream_id=stream_id, user_ids=7)
    assert report([3, 7])["is_independent"] == [False, True]
    assert report([3, 7], snr_db=[3, None])["status"] == [Status.OK, Status.SNR_INVALID]
    post("close_stream", stream_id=stream_id)
    assert not read_stream_bytes(small_services).any()


def test_link_fetches_a_codecs_description_again_after_its_bundle_changed(tmp_path, pairs):
    ports = {"UE": find_free_port(), "BS": find_free_port()}
    ue, bs = (f"127.0.0.1:{port}" for port in ports.values())

    @contextmanager
    def serve_as_mine(name):
        shutil.copytree(SHIPPED_BUNDLES / name, tmp_path / name / "mine")
        options = ["--http-port=0", f"--bundles={tmp_path / name}"]
        with (
            service_processes.run_service("BS", [f"--grpc-port={ports['BS']}", *options]),
            service_processes.run_service(
                "UE", [f"--grpc-port={ports['UE']}", f"--bs={bs}", *options]
            ),
        ):
            yield

    channels = pairs.h_dl[:4], pairs.h_ul[:4]
    with connect(ue, bs) as link:
        for name in ("transnet-6", "pathcode-6"):
            with serve_as_mine(name):
                wait_until(link.describe)
                result = link.feedback(*channels, codec="mine")
                assert_feedback_equal(result, load(name).feedback(*channels))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_link_inherited_through_fork_fails_at_once(link, pairs):
    def expect_error():
        with pytest.raises(errors.CsilinkError, match="call connect in the child"):
            link.feedback(pairs.h_dl[:2], pairs.h_ul[:2], codec="uplink-only")
        link.close()

    link.feedback(pairs.h_dl[:2], pairs.h_ul[:2], codec="uplink-only")
    child = multiprocessing.get_context("fork").Process(target=expect_error, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0


def test_pickle_names_the_link_as_the_cause(link):
    for value in (link, link.codec("type1")):
        with pytest.raises(TypeError, match=r"a link.* cannot be pickled"):
            pickle.dumps(value)
