"""Ranks, pilots and streams through both services."""

from itertools import count

import grpc
import numpy as np
import pytest

import layouts
from csilink import errors
from csilink.channel.checks import Status
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from csilink.v1 import csilink_pb2 as pb
from support import assert_feedback_equal, find_free_port, generate_trajectory, wait_until

UPA = "panel8x2"


@pytest.mark.parametrize("tool", layouts.TOOLS)
def test_rank_2_feedback_matches_across_library_services_and_layouts(link, tool):
    codec = load("pathcode-84", rank=2)
    expected = codec.feedback(*layouts.SUBBANDS)
    channels = layouts.build_tool_channel(tool, False), layouts.build_tool_channel(tool, True)
    remote = link.feedback(*channels, codec="pathcode-84", cell=UPA, rank=2, layout=tool)
    for result in (remote, codec.feedback(*channels, layout=tool)):
        np.testing.assert_array_equal(result.payload, expected.payload)
        expected_precoder = layouts.convert_precoder_to_tool(tool, expected.precoder)
        np.testing.assert_allclose(result.precoder, expected_precoder, atol=1e-4)


@pytest.mark.parametrize("name", ["pursuit-q3", "pursuit-77", "etype2-pc2", "fetype2-p16-pc2"])
def test_rank_cqi_and_lengths_equal_the_librarys(link, name):
    (data,) = generate_trajectory(70, 1)
    snr_db = np.linspace(-20, 20, 70)
    options = {"codec": name, "cell": UPA, "rank": "auto", "snr_db": snr_db}
    expected = load(name, UPA, rank="auto").feedback(data.h_dl, data.h_ul, snr_db=snr_db)
    results = [link.feedback(data.h_dl, data.h_ul, **options)]
    pilots = None
    if link.uses_uplink(name):
        sounding = link.sound(data.h_ul, codec=name, cell=UPA)
        results.append(link.report(data.h_dl, sounding, **options))
        pilots = sounding.pilots
    for result in results:
        assert_feedback_equal(result, expected)
        for field in ("rank", "cqi", "lengths", "sgcs"):
            np.testing.assert_allclose(getattr(result, field), getattr(expected, field), atol=1e-4)
    encoded = link.encode(data.h_dl, pilots=pilots, **options)
    np.testing.assert_array_equal(encoded.cqi, expected.cqi)
    np.testing.assert_allclose(link.decode(encoded, data.h_ul), expected.precoder, atol=1e-4)


@pytest.mark.parametrize(("name", "rank"), [("pursuit-30", 1), ("pathcode-30", "auto")])
def test_remote_stream_with_report_loss_matches_the_library(link, name, rank):
    local = load(name, UPA, rank=rank).stream(ahead=1)
    rng = np.random.default_rng(0)
    remote, ue, bs = (link.stream(codec=name, cell=UPA, rank=rank, ahead=1) for _ in range(3))
    for data in generate_trajectory(70, 6, speed_kmh=30):
        lost = rng.random(70) < 0.2
        options = {"snr_db": 0, "lost": lost}
        expected = local.feedback(data.h_dl, data.h_ul, **options)
        result = remote.feedback(data.h_dl, data.h_ul, **options)
        np.testing.assert_array_equal(result.status, np.where(lost, Status.REPORT_LOST, Status.OK))
        np.testing.assert_allclose(result.precoder, expected.precoder, atol=1e-4)
        precoder = bs.decode(ue.encode(data.h_dl, snr_db=0), data.h_ul, lost=lost)
        ue.restart(lost)
        np.testing.assert_allclose(precoder, expected.precoder, atol=1e-4)


def test_stream_state_is_unchanged_by_a_report_that_the_bs_rejects(intercepted_ue):
    call_counter = count()

    def reject_every_third_call(method, data, context):
        if next(call_counter) % 3 == 1:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "busy")

    local = load("pursuit-30", UPA).stream(ahead=1)
    with intercepted_ue(reject_every_third_call) as (_, link):
        remote = link.stream(codec="pursuit-30", cell=UPA, ahead=1)
        for data in generate_trajectory(8, 10, speed_kmh=30):
            assert_feedback_equal(remote.feedback(data.h_dl), local.feedback(data.h_dl))


def test_decode_ignores_the_bytes_of_a_lost_report(link):
    codec = link.codec("pursuit-30")
    options = {
        "codec": codec.name,
        "fingerprint": codec.stream().fingerprint,
        "stream_id": b"l" * 16,
    }
    payload = pb.Payload(**options, number=1, samples=1, data=b"\xff" * 4, lost=[0])
    response = codec.backend.connection.bs.call("Decode", pb.DecodeRequest(payload=payload))
    assert response.status == [Status.REPORT_LOST]


def test_stream_recovers_after_a_bs_restart():
    ports = {"UE": find_free_port(), "BS": find_free_port()}
    (data,) = generate_trajectory(4, 1)
    ue, bs = (f"127.0.0.1:{port}" for port in ports.values())
    first = load("pursuit-30", UPA).stream().feedback(data.h_dl)

    def start_service(role):
        options = [f"--grpc-port={ports[role]}", "--http-port=0"]
        if role == "UE":
            options.append(f"--bs={bs}")
        return service_processes.run_service(role, options)

    with connect(ue, bs) as link, start_service("UE"):
        stream = link.stream(codec="pursuit-30", cell=UPA)
        for _ in range(2):
            with start_service("BS"):
                # The calls that fail meanwhile make the UE send an independent report.
                result = wait_until(lambda: stream.feedback(data.h_dl))
                if not result.ok.all():
                    assert not result.precoder[~result.ok].any()
                    result = stream.feedback(data.h_dl)
                assert_feedback_equal(result, first)
                assert stream.feedback(data.h_dl).sgcs.mean() > first.sgcs.mean()


def test_stores_reject_oversized_batches_and_isolate_callers(pairs):
    small_options = [*service_processes.FREE_PORTS, "--stream-bytes=2000000"]
    (data,) = generate_trajectory(20, 1)
    with service_processes.run_services(
        small_options, [*small_options, "--store-bytes=2000000"]
    ) as children:
        heavy_link, light_link = (
            connect(*(child.addresses.grpc for child in children)) for _ in range(2)
        )
        with pytest.raises(ValueError, match=r"a sounding must have at most about .*--store-bytes"):
            heavy_link.sound(np.tile(pairs.h_ul, (10, 1, 1, 1)))
        with pytest.raises(ValueError, match=r"a stream must have at most about .*--stream-bytes"):
            heavy_link.stream(codec="type1", cell=UPA, ahead=1).feedback(data.h_dl)
        with pytest.raises(ValueError, match=r"a stream must have at most about .*--stream-bytes"):
            heavy_link.stream(codec="type1").feedback(
                np.tile(pairs.h_dl, (3, 1, 1, 1))
            )  # At the BS.
        assert heavy_link.stream(codec="type1").feedback(pairs.h_dl[:257]).ok.all()
        light_stream = light_link.stream(codec="pursuit-30", cell=UPA)
        before = light_stream.feedback(data.h_dl[:2])
        for _ in range(40):
            assert heavy_link.stream(codec="pursuit-30", cell=UPA).feedback(data.h_dl).ok.all()
        after = light_stream.feedback(data.h_dl[:2])
        assert after.ok.all()
        assert (after.payload != before.payload).any()
        assert light_link.report(pairs.h_dl[:50], light_link.sound(pairs.h_ul[:50])).ok.all()
        heavy_link.close()
        light_link.close()


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"stream": pb.Stream(id=b"short")}, ValueError, "16 new, random bytes"),
        (
            {"stream": pb.Stream(id=b"a" * 16, ahead=99)},
            ValueError,
            "ahead must be an integer from 0 to 16",
        ),
        ({"stream": pb.Stream(id=b"b" * 16, lost=[1])}, ValueError, "indices below 1"),
        ({"stream": pb.Stream(id=b"s" * 16, ahead=1)}, errors.MismatchError, "began with ahead 0"),
        ({"codec": "etype2-pc1"}, errors.MismatchError, "began with another codec"),
        ({"rank": 5}, ValueError, "the rank must be 1 to 4"),
        ({"rank": 2, "auto_rank": True}, ValueError, "not both"),
        ({"snr_db": [1, 2]}, ValueError, "snr_db must be one value"),
        ({"snr_db": [300]}, ValueError, "snr_db must be within"),
        ({"max_bits": [8]}, ValueError, "max_bits needs a pursuit codec"),
        ({"stream": pb.Stream(id=b"c" * 16, user_ids=[1, 2])}, ValueError, "one id for each"),
    ],
)
def test_report_with_invalid_options_raises_a_specific_error(link, changes, error, cause):
    downlink = pb.Tensor(shape=[1, 13, 1, 32], data=np.ones(416, np.complex64).tobytes())
    valid_fields = {"codec": "type1", "downlink": downlink, "stream": pb.Stream(id=b"s" * 16)}
    call = link.codec("type1").backend.connection.ue.call
    assert call("Report", pb.ReportRequest(**valid_fields)).status == [0]
    with pytest.raises(error, match=cause):
        call("Report", pb.ReportRequest(**valid_fields | changes))
