"""The calls over HTTP."""

import base64
import json
import secrets
import socket
from contextlib import ExitStack

import httpx
import numpy as np
import pytest

from csilink.arrays import normalise_gain
from csilink.channel.assumptions import LayoutWarning
from csilink.codecs import load
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import MAX_MESSAGE_BYTES
from layouts import SUBBANDS, TOOLS, build_tool_channel


@pytest.fixture(scope="module")
def post(services):
    """A function that posts to `/v1/NAME` at the service that has that call."""
    ue, bs = services
    with httpx.Client(trust_env=False) as client:

        def post_request(name, **options):
            child = bs if name in ("sound", "decode", "feedback", "release") else ue
            return client.post(f"{child.addresses.http}/v1/{name}", **options)

        yield post_request


def to_json_tensor(h, order="C"):
    flat = h.ravel(order)
    return {"shape": h.shape, "real": flat.real.tolist(), "imag": flat.imag.tolist()}


def from_json_tensor(json_tensor, order="C"):
    values = np.array(json_tensor["real"]) + 1j * np.array(json_tensor["imag"])
    return values.reshape(json_tensor["shape"], order=order)


def create_id():
    return base64.b64encode(secrets.token_bytes(16)).decode()


def round_trip_through_matlab(value):
    """Mimic `jsondecode` and `jsonencode`: integers become doubles, and a list of one a scalar."""
    if isinstance(value, dict):
        return {name: round_trip_through_matlab(element) for name, element in value.items()}
    if isinstance(value, list | tuple):
        return (
            round_trip_through_matlab(value[0])
            if len(value) == 1
            else list(map(round_trip_through_matlab, value))
        )
    if value is None:
        return []
    return float(value) if type(value) is int else value


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize(("tool", "order"), list(zip(TOOLS, "CCFFC", strict=True)))
def test_json_calls_match_the_library_in_the_callers_layout(post, tool, order, rank):
    channels = [build_tool_channel(tool, is_uplink) for is_uplink in (False, True)]
    expected = load("pathcode-84", rank=rank).feedback(*channels, layout=tool)
    layout_fields = {"layout": tool, "order": order}
    codec_fields = {
        "codec": "pathcode-84",
        "cell": {"rows": 2, "columns": 8, "polarisations": 2},
        **layout_fields,
    }
    downlink, uplink = (to_json_tensor(h, order) for h in channels)
    sounding = post("sound", json=codec_fields | {"uplink": uplink}).json()["sounding_id"]
    request = codec_fields | {"downlink": downlink} | ({"rank": rank} if rank > 1 else {})
    report = post("report", json=request | {"sounding_id": sounding}).json()
    payload = post("encode", json=request).json()["payload"]
    decoded = post("decode", json=layout_fields | {"payload": payload, "uplink": uplink}).json()
    assert payload == report["payload"]
    assert base64.b64decode(payload["data"]) == expected.payload.tobytes()
    assert (payload["cell"], report["rank"]) == ("panel8x2", [rank] * 6)
    np.testing.assert_allclose(report["sgcs"], expected.sgcs.ravel(), atol=1e-4)
    for response in (report, decoded):
        np.testing.assert_allclose(
            from_json_tensor(response["precoder"], order), expected.precoder, atol=1e-3
        )


@pytest.mark.parametrize("snr_db", [10, [-5, 0, 5, 10, 20, 30]])
def test_report_with_auto_rank_matches_the_librarys_rank_and_cqi(post, snr_db):
    expected = load("type1", "panel8x2", rank="auto").feedback(SUBBANDS[0], snr_db=snr_db)
    codec_fields = {"codec": "type1", "cell": "panel8x2", "rank": "auto"}
    report = post(
        "report", json=codec_fields | {"snr_db": snr_db, "downlink": to_json_tensor(SUBBANDS[0])}
    ).json()
    assert max(expected.rank) > 1
    for name in ("rank", "cqi", "lengths"):
        assert report[name] == getattr(expected, name).tolist()
    decoded = post("decode", json={"payload": report["payload"]}).json()
    np.testing.assert_allclose(from_json_tensor(decoded["precoder"]), expected.precoder, atol=1e-6)
    (described,) = post("describe", json=codec_fields).json()["codecs"]
    assert (described["bits"], described["layers"]) == (expected.bits, 4)


def test_stream_accepts_values_as_matlab_encodes_them(post, pairs):
    reference_stream = load("etype2-pc1").stream()
    stream = {"id": create_id(), "restart": [], "ahead": None}
    for step, lost in enumerate([[], [0], []]):
        h = pairs.h_dl[step : step + 1]
        expected = reference_stream.feedback(h, lost=np.array([bool(lost)]), snr_db=3)
        body = {"codec": "etype2-pc1", "cell": None, "sounding_id": None, "snr_db": [3]}
        body |= {"stream": stream, "downlink": to_json_tensor(h)}
        payload = post("encode", json=round_trip_through_matlab(body)).json()["payload"] | {
            "lost": lost
        }
        decoded = post(
            "decode", json=round_trip_through_matlab({"payload": payload, "uplink": None})
        ).json()
        assert decoded["status"] == [7 if lost else 0]
        np.testing.assert_allclose(
            from_json_tensor(decoded["precoder"]), expected.precoder, atol=1e-6
        )


def test_report_with_pilots_takes_csilink_axes_in_any_layout(post):
    h_dl, h_ul = (build_tool_channel("matlab", is_uplink) for is_uplink in (False, True))
    codec_fields = {"codec": "fetype2-p8-pc3", "cell": "panel8x2", "layout": "matlab", "order": "F"}
    expected = load(codec_fields["codec"], "panel8x2", rank=2).feedback(h_dl, h_ul, layout="matlab")
    sound_response = post("sound", json=codec_fields | {"uplink": to_json_tensor(h_ul, "F")}).json()
    measured = normalise_gain(SUBBANDS[0]) @ from_json_tensor(sound_response["pilots"], "F")
    codec_fields |= {"rank": 2, "sounding_id": sound_response["sounding_id"]}
    report = post("report", json=codec_fields | {"downlink": to_json_tensor(measured, "F")}).json()
    np.testing.assert_allclose(
        from_json_tensor(report["precoder"], "F"), expected.precoder, atol=1e-3
    )
    assert report["sgcs"] == [None] * 12
    rejection = post("report", json=codec_fields | {"downlink": to_json_tensor(h_dl, "F")}).json()
    assert "pilot_port" in rejection["error"]


@pytest.mark.parametrize(
    ("method", "shape", "layout", "expected"),
    [
        ("report", (2, 13, 1, 32), "time subband ue_antenna bs_antenna", "first of the 2 time"),
        ("encode", (2, 13, 1, 32), "time subband ue_antenna bs_antenna", "first of the 2 time"),
        ("check", (2, 13, 1, 32), "time subband ue_antenna bs_antenna", "first of the 2 time"),
        ("encode", (1, 13, 1, 32), "csilink", "as eigenvectors do"),
    ],
)
def test_json_response_has_the_librarys_downlink_warnings(post, method, shape, layout, expected):
    h_dl = np.full(shape, 32**-0.5, complex)
    with pytest.warns(LayoutWarning) as library_warnings:
        load("type1").encode(h_dl, layout=layout)
    body = {"layout": layout, "downlink": to_json_tensor(h_dl)}
    if method != "check":
        body["codec"] = "type1"
    messages = post(method, json=body).json()["warnings"]
    assert messages == [str(warning.message) for warning in library_warnings]
    assert expected in messages[0]


def test_sound_and_decode_warn_only_of_an_uplink_that_is_stretched(post, pairs):
    request = {"codec": "uplink-only", "downlink": to_json_tensor(pairs.h_dl[:1])}
    encoded = post("encode", json=request).json()
    assert encoded["warnings"] == []
    for method, fields in (
        ("sound", {"codec": "uplink-only"}),
        ("decode", {"payload": encoded["payload"]}),
    ):
        body = fields | {"layout": "subcarrier ue_antenna bs_antenna"}
        wideband, half_band = (to_json_tensor(np.ones((count, 1, 32))) for count in (624, 312))
        assert post(method, json=body | {"uplink": wideband}).json()["warnings"] == []
        (message,) = post(method, json=body | {"uplink": half_band}).json()["warnings"]
        assert "the uplink is taken to span the whole band" in message


def test_report_on_a_released_sounding_returns_404(post, pairs):
    codec_fields = {"codec": "uplink-only"}
    sound_response = post(
        "sound", json=codec_fields | {"uplink": to_json_tensor(pairs.h_ul[:1])}
    ).json()
    report = codec_fields | {
        "downlink": to_json_tensor(pairs.h_dl[:1]),
        "sounding_id": sound_response["sounding_id"],
    }
    assert (sound_response["pilots"], post("report", json=report).status_code) == (None, 200)
    assert post("release", json={"sounding_ids": sound_response["sounding_id"]}).json() == {}
    assert post("report", json=report).status_code == 404


def test_report_returns_a_complete_chunked_response(post, pairs):
    body = {"codec": "type1", "rank": 2, "downlink": to_json_tensor(pairs.h_dl[:100, :, :2])}
    expected = load("type1", rank=2).feedback(pairs.h_dl[:100, :, :2])
    np.testing.assert_array_equal(
        from_json_tensor(post("report", json=body).json()["precoder"]), expected.precoder
    )


def test_report_accepts_a_protobuf_body(post, pairs):
    request = pb.ReportRequest(codec="etype2-pc1", downlink=convert.serialize_tensor(pairs.h_dl))
    headers = {"content-type": "application/x-protobuf"}
    response = post("report", content=request.SerializeToString(), headers=headers)
    payload = convert.deserialize_feedback(pb.ReportResponse.FromString(response.content)).payload
    np.testing.assert_array_equal(payload, load("etype2-pc1").encode(pairs.h_dl))


def test_report_maps_null_to_and_from_non_finite_values(post, pairs):
    downlink = to_json_tensor(pairs.h_dl[:2])
    downlink["real"][0] = None
    report = post("report", json={"codec": "type1", "downlink": downlink}).json()
    assert (report["status"], report["sgcs"][0]) == ([2, 0], None)


ONES_TENSOR = to_json_tensor(np.ones((13, 1, 32), complex))


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"downlink": ONES_TENSOR | {"shape": [2**31] * 4}}, 400, "got 416 real"),
        ({"downlink": ONES_TENSOR | {"shape": [13, 32, 1]}}, 400, "got [13, 32, 1]"),
        ({"downlink": None}, 400, "h_dl must have"),
        ({"layuot": "matlab"}, 400, "layuot"),
        ({"cell": {"rows": "two"}}, 400, "rows must be numeric"),
        ({"cell": "cell.json"}, 400, "unknown cell"),
        ({"rank": 5}, 400, "rank: Input should be"),
        ({"rank": 2}, 400, "at least 2 UE antennas"),
        ({"rank": "auto"}, 400, "needs snr_db"),
        ({"snr_db": [1, 2]}, 400, "one for each of the 1 samples"),
        ({"stream": {"id": "AAAA"}}, 400, "16 new, random bytes"),
        ({"stream": {"lost": [False]}}, 400, "by index"),
        ({"codec": "pathcode-6"}, 400, "need no uplink: type1"),
        ({"codec": "pathcode-6", "sounding_id": "AAAA"}, 404, "Sound again"),
    ],
)
def test_invalid_report_returns_the_same_error_for_json_and_form(post, fields, code, cause):
    body = json.dumps({"codec": "type1", "downlink": ONES_TENSOR} | fields)
    json_response = post("report", content=body)
    form_response = post("report", data={"request": body})
    assert (json_response.status_code, form_response.status_code) == (code, 200)
    assert cause in json_response.json()["error"]
    assert form_response.json() == json_response.json()


def test_report_rejects_a_body_over_the_limit(post):
    response = post("report", content=bytes(MAX_MESSAGE_BYTES + 1))
    assert (response.status_code, "send fewer samples" in response.text) == (400, True)


def test_check_detects_a_conjugated_uplink(post, pairs):
    downlink = pairs.h_dl[:64, :, :1]
    uplink = pairs.h_ul[:64, :, :1]
    for h_ul, cause in ((uplink, "None"), (uplink.conj(), "conjugated")):
        response = post(
            "check", json={"downlink": to_json_tensor(downlink), "uplink": to_json_tensor(h_ul)}
        ).json()
        assert (response["conclusive"], cause in str(response["cause"])) == (True, True)


@pytest.mark.parametrize(
    ("convert_channel", "layout", "expected"),
    [
        (lambda h: h, "csilink", ""),
        (lambda h: h[:, :, 0], "csilink", "give the layout 'eigenvectors'"),
        (lambda h: np.linalg.svd(h, full_matrices=False)[2], "csilink", "has orthonormal rows"),
        (lambda h: np.stack([h] * 6), "sequences", "the first of the 6 time steps"),
    ],
)
def test_json_responses_warn_of_layout_assumptions(post, pairs, convert_channel, layout, expected):
    request = {"downlink": to_json_tensor(convert_channel(pairs.h_dl[:2])), "layout": layout}
    warnings = post("encode", json=request | {"codec": "type1"}).json()["warnings"]
    assert expected in "".join(warnings)
    assert bool(warnings) == bool(expected)
    assert post("check", json=request).json()["warnings"] == warnings


@pytest.mark.parametrize(("stalled_count", "sent_bytes"), [(40, 1), (5, MAX_MESSAGE_BYTES - 1)])
def test_stalled_uploads_do_not_block_another_request(services, post, stalled_count, sent_bytes):
    host, port = services[0].addresses.http.removeprefix("http://").split(":")
    http_header = (
        f"POST /v1/report HTTP/1.1\r\nHost: {host}\r\nContent-Length: {MAX_MESSAGE_BYTES}\r\n\r\n"
    )
    with ExitStack() as stack:
        for _ in range(stalled_count):
            upload = stack.enter_context(socket.create_connection((host, int(port))))
            upload.sendall(http_header.encode() + b" " * sent_bytes)
        body = json.dumps({"codec": "type1", "downlink": ONES_TENSOR}).ljust(2**20)
        assert post("report", content=body).status_code == 200


def test_each_openapi_example_succeeds(services, post):
    documents = [
        httpx.get(f"{child.addresses.http}/openapi.json", trust_env=False).json()
        for child in services
    ]
    content_by_method = {
        path.removeprefix("/v1/"): item["post"]["requestBody"]["content"]["application/json"]
        for document in documents
        for path, item in document["paths"].items()
        if "post" in item
    }
    assert len(content_by_method) == 10
    (sound,) = content_by_method["sound"]["examples"].values()
    for name, content in content_by_method.items():
        for example in content["examples"].values():
            body = example["value"]
            if "/v1/sound" in example.get("description", ""):
                body["sounding_id"] = post("sound", json=sound["value"]).json()["sounding_id"]
            response = post(name, json=body)
            assert (response.status_code, any(response.json().get("status", []))) == (200, False), (
                body
            )


def test_encode_rejects_a_cell_file_and_an_snr_for_eigenvectors(post, tmp_path):
    file = tmp_path / "cell.json"
    file.write_text("{}")
    eigenvectors = {"shape": [1, 13, 32], "real": [1] * 416, "imag": [0] * 416}
    body = {"codec": "type1", "layout": "eigenvectors", "downlink": eigenvectors}
    assert post("encode", json=body | {"cell": {"polarizations": 1.0}}).status_code == 200
    assert "unknown cell" in post("encode", json=body | {"cell": str(file)}).json()["error"]
    assert "needs channels" in post("encode", json=body | {"snr_db": 10}).json()["error"]
