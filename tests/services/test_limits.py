"""Malformed input and overload get a clear error, and never an internal one."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from sys import executable
from threading import Event
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st

from csilink.bs.service import BsService, BsSettings
from csilink.channel.cell import Cell
from csilink.channel.layout import LAYOUTS
from csilink.codecs import load
from csilink.codecs.catalog import Catalog
from csilink.codecs.payload import count_bytes
from csilink.errors import CsilinkError, InvalidInputError, OverloadedError
from csilink.serving.web.json_transcoder import JsonTranscoder
from csilink.ue.service import UeService, UeSettings
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import UeServiceStub
from csilink.v1.transport import Peer
from support import draw_gaussian, run_process, wait_until

CATALOG = Catalog()
CONTEXT = SimpleNamespace(invocation_metadata=tuple)
UE = UeService(CATALOG, UeSettings())
BS = BsService(CATALOG, BsSettings())
CELL = Cell(columns=8, subband_hz=(-1e6, 1e6))
TENSOR = convert.serialize_tensor(draw_gaussian(np.random.default_rng(0), 1, 2, 1, 8))
CODEC_FIELDS = {"codec": "etype2-pc3", "cell": convert.serialize_cell(CELL)}
PAYLOAD = pb.Payload(
    **CODEC_FIELDS, fingerprint=load("etype2-pc3", CELL).fingerprint, samples=1, data=bytes(3)
)
REQUESTS = [
    (UE, "Encode", pb.EncodeRequest(**CODEC_FIELDS, downlink=TENSOR)),
    (BS, "Sound", pb.SoundRequest(**CODEC_FIELDS | {"codec": "uplink-only"}, uplink=TENSOR)),
    (BS, "Decode", pb.DecodeRequest(payload=PAYLOAD, uplink=TENSOR)),
]


def has_no_internal_error(call):
    """Return whether `call` succeeds or raises a subclass: a bare `CsilinkError` is internal."""
    try:
        call()
    except CsilinkError as error:
        return type(error) is not CsilinkError
    return True


@settings(max_examples=1000)
@given(
    st.sampled_from(REQUESTS),
    st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=2)), max_size=3),
)
def test_call_with_corrupted_bytes_raises_no_internal_error(case, changes):
    service, name, request = case
    data = bytearray(request.SerializeToString())
    service.call(name, bytes(data), CONTEXT)
    for index, replacement in changes:
        data[index % len(data) : index % len(data) + 1] = replacement
    assert has_no_internal_error(lambda: service.call(name, bytes(data), CONTEXT))


SIZES = st.sampled_from([0, 1, 2, 4, 8, 13, 2**31])
ARBITRARY_VALUES = st.one_of(
    SIZES, st.floats(), st.none(), st.text(max_size=3), st.lists(st.floats(), max_size=3)
)
CELL_FIELDS = st.sampled_from([*Cell().to_dict(), "subcarriers", "subcarrier_hz", "subband_size"])


@settings(max_examples=400)
@given(
    st.sampled_from(["type1", "etype2-pc1", "uplink-only", "pathcode-6", "dual-imrunet-6"]),
    st.dictionaries(CELL_FIELDS, ARBITRARY_VALUES, max_size=2),
    st.sampled_from([*LAYOUTS, "subband rx tx", "rx tx", "sample sample subcarrier tx rx"]),
    st.one_of(st.just([13, 1, 32]), st.permutations([1, 1, 13, 32]), st.lists(SIZES, max_size=7)),
)
def test_json_call_with_arbitrary_fields_raises_no_internal_error(codec, cell, layout, shape):
    parts = [1.0] * min(int(np.prod(shape, dtype=float)), 416)
    body = {"codec": codec, "cell": cell, "layout": layout}
    body["downlink"] = {"shape": shape, "real": parts, "imag": parts}
    try:
        transcoder = JsonTranscoder(
            pb.EncodeRequest.DESCRIPTOR, json.dumps(body).encode(), UE.catalog
        )
        encoded = json.loads(transcoder.serialise_response(UE.encode(transcoder.request, CONTEXT)))
    except InvalidInputError:
        return
    decode_body = {"payload": encoded["payload"], "layout": layout}
    transcoder = JsonTranscoder(
        pb.DecodeRequest.DESCRIPTOR, json.dumps(decode_body).encode(), BS.catalog
    )

    def decode():
        return transcoder.serialise_response(BS.decode(transcoder.request, CONTEXT))

    assert has_no_internal_error(lambda: BS.run_admitted("Decode", 0, decode))


def test_schemathesis_finds_no_server_error(services, tmp_path):
    for child in services:
        command = (
            Path(executable).with_name("schemathesis"),
            "run",
            f"{child.addresses.http}/openapi.json",
        )
        options = "--checks=not_a_server_error", "--phases=fuzzing", "--max-examples=15", "--seed=1"
        run_process(*command, *options, "--suppress-health-check=all", cwd=tmp_path)


def test_compressed_message_is_rejected_before_decompression(services):
    process = psutil.Process(services[0].process.pid)
    with grpc.insecure_channel(
        services[0].addresses.grpc, [("grpc.enable_http_proxy", 0)]
    ) as channel:
        encode = channel.unary_unary("/csilink.v1.UeService/Encode")
        rss_samples = [process.memory_info().rss]
        # An expanded message would be freed before the response, so sample during the call.
        with ThreadPoolExecutor(1) as executor:
            call = executor.submit(encode, bytes(2**27), compression=grpc.Compression.Gzip)
            while not wait([call], timeout=0.002).done:
                rss_samples.append(process.memory_info().rss)
    assert call.exception().code() == grpc.StatusCode.UNIMPLEMENTED
    assert max(rss_samples[1:]) < rss_samples[0] + 2**25


def test_calls_beyond_max_calls_are_rejected_immediately(intercepted_ue, pairs):
    release = Event()
    request = pb.ReportRequest(codec="type1", downlink=convert.serialize_tensor(pairs.h_dl[:1]))

    def block_until_released(*_):
        release.wait(20)

    with intercepted_ue(block_until_released, "--max-calls", "4") as (ue, _):
        channel = Peer("UE", ue.addresses.grpc).channel
        calls = [UeServiceStub(channel).Report.future(request) for _ in range(40)]
        # Four calls are blocked, so no capacity can have been freed.
        wait_until(lambda: sum(call.done() for call in calls) == 36)
        assert {call.code() for call in calls if call.done()} == {
            grpc.StatusCode.RESOURCE_EXHAUSTED
        }
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        with httpx.Client(base_url=ue.addresses.http, trust_env=False) as client:
            assert 'RESOURCE_EXHAUSTED",method="Report"} 36' in client.get("/metrics").text
            assert client.post("/v1/describe").status_code == 429
        release.set()
        assert sum(call.code() == grpc.StatusCode.OK for call in calls) == 4


def test_decode_is_rejected_when_responses_in_flight_exceed_the_limit():
    codec = load("type1", "panel8x2", rank=4)
    codec_fields = {"codec": "type1", "cell": convert.serialize_cell(codec.cell), "rank": 4}
    data = bytes(512 * count_bytes(codec.bits))
    payload = pb.Payload(**codec_fields, fingerprint=codec.fingerprint, samples=512, data=data)
    request = pb.DecodeRequest(payload=payload)

    def decode_twice_in_one_call():
        BS.decode(request, CONTEXT)
        return BS.call("Decode", request.SerializeToString(), CONTEXT)

    with pytest.raises(OverloadedError):
        BS.run_admitted("Decode", 0, decode_twice_in_one_call)
    assert len(BS.call("Decode", request.SerializeToString(), CONTEXT)) > 6e6


def test_sigterm_finishes_an_http_call(intercepted_ue):
    arrived = Event()
    ones = {"shape": [13, 1, 32], "real": [1] * 416, "imag": [0] * 416}

    def delay_call(*_):
        arrived.set()
        time.sleep(3)

    with (
        intercepted_ue(delay_call) as (ue, _),
        ThreadPoolExecutor() as pool,
    ):
        url = f"{ue.addresses.http}/v1/report"
        body = {"codec": "type1", "downlink": ones}
        pending_response = pool.submit(httpx.post, url, json=body, trust_env=False, timeout=20)
        assert arrived.wait(20)
        ue.process.terminate()
        assert pending_response.result().json()["sgcs"][0] > 0.99
        assert ue.process.wait(10) == 0
