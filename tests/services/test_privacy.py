"""What crosses from the UE to the BS."""

import numpy as np

from csilink.codecs import load
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb


def test_ue_sends_the_bs_only_the_payload_and_its_metadata(intercepted_ue, pairs):
    calls = []

    def record_call(method, data, context):
        calls.append((method, data, dict(context.invocation_metadata())))

    codec = load("dual-imrunet-6")
    h_dl = pairs.h_dl[:50].copy()
    payload = codec.encode(h_dl)
    h_dl[3] = 0
    h_dl[4, 0, 0, 0] = np.nan
    payload[3:5] = 0
    with intercepted_ue(record_call, routing_key="cell-7") as (_, link):
        sounding = link.sound(pairs.h_ul[:50])
        link.report(h_dl, sounding)
        link.report(h_dl * np.float32(1024), sounding)
        link.encode(pairs.h_dl[:50])

    # Rebuilt from the allowed facts alone, so any other byte on the wire makes this differ.
    expected = pb.FeedbackRequest(
        sounding_id=sounding.chunks[0][1].id,
        payload=pb.Payload(
            codec="dual-imrunet-6",
            cell=convert.serialize_cell(codec.cell),
            fingerprint=codec.fingerprint,
            samples=50,
            data=payload.tobytes(),
            unusable=[3, 4],
        ),
    )
    assert len(expected.payload.data) == 50
    assert len(expected.sounding_id) == 16
    assert len(calls) == 2
    for method, data, metadata in calls:
        assert method == "/csilink.v1.BsService/Feedback"
        assert data == expected.SerializeToString()
        assert metadata.pop("user-agent").startswith("grpc-python")
        assert metadata == {"csilink-routing-key": "cell-7"}
