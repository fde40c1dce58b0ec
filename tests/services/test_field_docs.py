"""`/docs` takes its text from the comments of the `.proto`."""

import httpx
import pytest
from pydantic.alias_generators import to_snake

from csilink.serving.web.field_docs import describe_field
from csilink.v1 import csilink_pb2 as pb
from support import ROOT


@pytest.fixture(scope="module")
def openapi_documents(services):
    urls = [f"{service.addresses.http}/openapi.json" for service in services]
    return [httpx.get(url, trust_env=False).json() for url in urls]


def test_each_summary_is_the_comment_above_its_rpc(openapi_documents):
    proto = (ROOT / "proto/csilink/v1/csilink.proto").read_text()
    proto_words = " ".join(proto.replace("//", "").split())
    paths = openapi_documents[0]["paths"] | openapi_documents[1]["paths"]
    for service in pb.DESCRIPTOR.services_by_name.values():
        for method in service.methods:
            summary = paths[f"/v1/{to_snake(method.name)}"]["post"]["summary"]
            assert f"{summary} rpc {method.name}(" in proto_words


def test_responses_to_calls_with_channels_document_warnings(openapi_documents):
    documented = {
        name.removesuffix("Response")
        for document in openapi_documents
        for name, schema in document["components"]["schemas"].items()
        if "warnings" in schema["properties"]
    }
    assert documented == {"Sound", "Report", "Encode", "Decode", "Check"}


def test_each_field_is_described(openapi_documents):
    for document in openapi_documents:
        for name, schema in document["components"]["schemas"].items():
            for field, field_schema in schema["properties"].items():
                assert field_schema.get("description"), f"{name}.{field}"


@pytest.mark.parametrize(
    ("message", "field", "expected"),
    [
        (pb.Stream, "id", "opens the stream. In JSON: Base64."),
        (pb.EncodeRequest, "rank", "The layers, from 1 to 4."),
        (pb.FeedbackRequest, "payload", "that the BS learns of the downlink"),
        (pb.DecodeResponse, "status", "7 SAMPLE_STATUS_REPORT_LOST"),
        (pb.SoundRequest, "cell", "ula32, "),
    ],
)
def test_describe_field_follows_references_and_types(message, field, expected):
    assert expected in describe_field(message.DESCRIPTOR.fields_by_name[field])
