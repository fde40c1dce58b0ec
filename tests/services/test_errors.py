"""Each way in which a call can fail has its own error."""

import shutil
import time
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from csilink import errors
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.learned.bundle import DECODER, Bundle
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import MAX_MESSAGE_BYTES, Peer
from support import find_free_port, wait_until

CODEC_NAME = "dual-imrunet-6"


def build_tensor(*shape):
    return convert.serialize_tensor(np.ones(shape, np.complex64))


def get_rpc_error(call, request):
    """Make a call that must fail, and return its status code and details."""
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    return caught.value.code(), caught.value.details()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"downlink": build_tensor(2, 13, 32, 4)}, "[sample, 13, 1 to 8, 32]"),
        ({"downlink": build_tensor(2, 13, 32, 4)}, "got [2, 13, 32, 4]"),
        ({"downlink": build_tensor(13, 4, 32)}, "[sample, 13, 1 to 8, 32]"),
        ({"downlink": build_tensor(13, 4, 32)}, "got [13, 4, 32]"),
        ({"downlink": None}, "got []"),
        ({"downlink": build_tensor(0, 13, 4, 32)}, "1 to 512 samples"),
        ({"downlink": build_tensor(513, 13, 1, 32)}, "1 to 512 samples"),
        ({"downlink": pb.Tensor(shape=[500, 13, 4, 32], data=b"x")}, "6656000 bytes as complex64"),
        ({"codec": ""}, "dual-imrunet-6, dual-imrunet-24"),
        ({"codec": str(SHIPPED_BUNDLES / CODEC_NAME)}, "no codec is named"),
        ({"cell": pb.Cell(rows=1)}, "columns must be a positive integer"),
        ({"sounding_id": b""}, "or a sounding of it"),
    ],
)
def test_report_with_invalid_field_returns_invalid_argument(ue, fields, cause):
    valid_fields = {
        "codec": CODEC_NAME,
        "downlink": build_tensor(2, 13, 4, 32),
        "sounding_id": b"x" * 16,
    }
    code, details = get_rpc_error(ue.Report, pb.ReportRequest(**valid_fields | fields))
    assert code == StatusCode.INVALID_ARGUMENT
    assert cause in details


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": b"\0"}, "must have 2 bytes, got 1"),
        ({"data": b"\0\1"}, "must be zero"),
        ({"unusable": [2]}, "indices below 2"),
        ({"samples": 2**31}, "1 to 512 samples"),
        ({"samples": 1, "data": b"\0"}, "1 samples, but the uplink has 2"),
    ],
)
def test_decode_with_invalid_payload_returns_invalid_argument(bs, fields, cause):
    valid_fields = {
        "codec": CODEC_NAME,
        "fingerprint": load(CODEC_NAME).fingerprint,
        "samples": 2,
        "data": b"\0\0",
    }
    request = pb.DecodeRequest(
        payload=pb.Payload(**valid_fields | fields), uplink=build_tensor(2, 13, 4, 32)
    )
    code, details = get_rpc_error(bs.Decode, request)
    assert code == StatusCode.INVALID_ARGUMENT
    assert cause in details


def test_report_rejects_malformed_or_oversized_bytes(services):
    call = Peer("UE", services[0].addresses.grpc).channel.unary_unary(
        "/csilink.v1.UeService/Report"
    )
    assert get_rpc_error(call, b"\xff\xff")[0] == StatusCode.INVALID_ARGUMENT
    with grpc.insecure_channel(
        services[0].addresses.grpc, [("grpc.enable_http_proxy", 0)]
    ) as channel:
        call = channel.unary_unary("/csilink.v1.UeService/Report")
        assert get_rpc_error(call, bytes(MAX_MESSAGE_BYTES + 1))[0] == StatusCode.RESOURCE_EXHAUSTED


def test_report_without_deadline_or_cell_succeeds(ue, bs):
    sound_response = bs.Sound(pb.SoundRequest(codec=CODEC_NAME, uplink=build_tensor(1, 13, 4, 32)))
    request = pb.ReportRequest(
        codec=CODEC_NAME,
        downlink=build_tensor(1, 13, 4, 32),
        sounding_id=sound_response.sounding_id,
    )
    response = ue.Report(request)
    assert response.sgcs[0] > 0.9
    assert str(convert.deserialize_cell(response.payload.cell)) == "ula32"


def test_report_on_a_released_sounding_raises_missing_sounding(link, pairs):
    sounding = link.sound(pairs.h_ul[:2])
    link.codec(CODEC_NAME).backend.release_soundings([state for _, state in sounding.chunks])
    with pytest.raises(errors.MissingSoundingError, match="Sound again"):
        link.report(pairs.h_dl[:2], sounding)


def test_report_on_another_codecs_sounding_raises_mismatch(link, pairs):
    with pytest.raises(errors.MismatchError, match="the sounding has the fingerprint"):
        link.report(pairs.h_dl[:2], link.sound(pairs.h_ul[:2]), codec="uplink-only")


def test_calls_with_different_weights_at_ue_and_bs_raise_mismatch(tmp_path, pairs):
    shutil.copytree(SHIPPED_BUNDLES / CODEC_NAME, tmp_path / "bs/mine")
    bundle = Bundle.load(SHIPPED_BUNDLES / CODEC_NAME)
    replace(bundle, files=bundle.files | {DECODER: b"other"}).save(tmp_path / "ue/mine")
    options = (
        [*service_processes.FREE_PORTS, f"--bundles={tmp_path / role}"] for role in ("ue", "bs")
    )
    with (
        service_processes.run_services(*options) as children,
        connect(*(child.addresses.grpc for child in children)) as link,
    ):
        with pytest.raises(errors.MismatchError, match="same weights"):
            link.feedback(pairs.h_dl, pairs.h_ul, codec="mine")
        with pytest.raises(errors.MismatchError, match="same weights"):
            link.decode(link.encode(pairs.h_dl, codec="mine"), pairs.h_ul)


def test_feedback_fails_while_the_bs_is_down_and_then_recovers(pairs):
    port = find_free_port()
    address = f"127.0.0.1:{port}"
    with (
        service_processes.run_service("UE", [*service_processes.FREE_PORTS, "--bs", address]) as ue,
        connect(ue.addresses.grpc, address) as link,
    ):
        for codec in ("type1", CODEC_NAME):  # The UE gets the error, and then the client.
            with pytest.raises(errors.UnavailableError, match=f"^the BS at {address} cannot be"):
                link.feedback(pairs.h_dl, pairs.h_ul, codec=codec)
        with service_processes.run_service("BS", ["--grpc-port", str(port), "--http-port", "0"]):
            assert wait_until(lambda: link.feedback(pairs.h_dl[:1], pairs.h_ul[:1]), 10).ok.all()


def test_feedback_names_the_ue_if_it_is_down_or_is_a_bs(services, pairs):
    bs = services[1].addresses.grpc
    for ue, cause in ((f"127.0.0.1:{find_free_port()}", "cannot be reached"), (bs, "swapped")):
        with connect(ue, bs) as link, pytest.raises(errors.CsilinkError, match=f"UE at .*{cause}"):
            link.feedback(pairs.h_dl, pairs.h_ul)


def test_feedback_raises_deadline_error_after_bs_timeout(intercepted_ue, pairs):
    with (
        intercepted_ue(lambda *_: time.sleep(2), "--bs-timeout", "0.3") as (_, link),
        pytest.raises(
            errors.DeadlineError, match=r"the BS at .* did not respond before the deadline"
        ),
    ):
        link.feedback(pairs.h_dl[:1], pairs.h_ul[:1])


@pytest.mark.parametrize(
    ("sample_count", "loss_count", "sounding_count"), [(20, 1, 2), (2, 1, 1), (2, 2, 2)]
)
def test_feedback_sounds_again_if_the_bs_lost_the_sounding(
    intercepted_ue, pairs, sample_count, loss_count, sounding_count
):
    """A small batch's report may only have overtaken its sounding, so it is first sent again."""
    bs_calls = []

    def corrupt_sounding_id(method, data, context):
        request = pb.FeedbackRequest.FromString(data)
        bs_calls.append((request.sounding_id, context.time_remaining()))
        if len(bs_calls) <= loss_count:
            request.sounding_id = b"x" * 16
        return request.SerializeToString()

    with intercepted_ue(corrupt_sounding_id, timeout_s=5) as (_, link):
        assert link.feedback(pairs.h_dl[:sample_count], pairs.h_ul[:sample_count]).ok.all()
    assert len({sounding_id for sounding_id, _ in bs_calls}) == sounding_count
    assert all(remaining_s < 6 for _, remaining_s in bs_calls)
