"""A service's calls over HTTP. Each mirrors the gRPC call of its name, and shares its limits."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from http import HTTPStatus
from inspect import Parameter, Signature
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import Body, FastAPI, Header, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from google.protobuf.descriptor import MethodDescriptor
from pydantic import BaseModel
from pydantic.alias_generators import to_snake
from pydantic_core import to_json

from csilink.channel.cell import as_cell
from csilink.channel.dataset import Dataset
from csilink.diagnosis.links import diagnose
from csilink.errors import CsilinkError, InvalidInputError
from csilink.serving.admission import AdmissionControl
from csilink.serving.service import Service
from csilink.serving.web import schemas
from csilink.serving.web.examples import build_examples
from csilink.serving.web.json_transcoder import ChannelReader, JsonTranscoder
from csilink.serving.web.uploads import BodyReader
from csilink.v1 import status
from csilink.v1.comments import get_comment
from csilink.v1.transport import MAX_MESSAGE_BYTES, MAX_ROUTING_KEY_LENGTH, ROUTING_KEY, Metadata

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_FORM = "application/x-www-form-urlencoded"
_FORM_PREFIX = b"request="
API_DESCRIPTION = (
    f"A body is JSON, or the gRPC message as `{_PROTOBUF}`, or a form with the JSON in the field "
    "`request`. A form's errors come with status 200, as MATLAB's `webwrite` would hide them."
)
_CHECK_SUMMARY = "Validates a downlink against its uplink. It stores nothing, and runs no codec."
_ROUTING_KEY_HEADER = Parameter(
    "key",
    Parameter.KEYWORD_ONLY,
    annotation=str,
    default=Header(
        "",
        alias=ROUTING_KEY,
        description="Optional: any name for the caller. A proxy picks the BS by it, and a service "
        "divides its capacity for soundings and streams between such names.",
    ),
)


@dataclass(frozen=True)
class HttpContext:
    """The `Context` of an HTTP call."""

    metadata: Metadata

    def time_remaining(self) -> float:
        """Return infinity, as an HTTP call has no deadline."""
        return float("inf")

    def invocation_metadata(self) -> Metadata:
        """Return the headers that stand for gRPC metadata."""
        return self.metadata


_Content = bytes | Iterator[bytes]
_Handler = Callable[[bytes, HttpContext], _Content]


class _UnparsedRoute(APIRoute):
    """A route whose endpoint gets the raw request. Its signature serves only `/docs`.

    FastAPI would read a body of any size, and parse it on the event loop.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def add_api_routes(app: FastAPI, service: Service[Any]) -> None:
    """Add a route `POST /v1/NAME` for each of the service's RPCs, and `/v1/check` at the UE."""
    dispatcher = _Dispatcher(service.settings.max_calls)
    examples = build_examples(service.catalog)

    def add_route(
        name: str,
        summary: str,
        request_model: Any,
        response_model: type[BaseModel],
        handlers: dict[str, _Handler],
    ) -> None:
        async def handle_request(request: Request) -> Response:
            return await dispatcher.dispatch(request, handlers)

        annotation = Annotated[request_model, Body(openapi_examples=examples.get(name))]
        body = Parameter("body", Parameter.KEYWORD_ONLY, annotation=annotation)
        signature = Signature([body, _ROUTING_KEY_HEADER])
        handle_request.__signature__ = signature  # type: ignore[attr-defined]
        app.router.add_api_route(
            f"/v1/{to_snake(name)}",
            handle_request,
            methods=["POST"],
            name=name,
            summary=summary,
            responses={200: {"model": response_model}, "default": {"model": schemas.Failure}},
            route_class_override=_UnparsedRoute,
        )

    for method in service.descriptor.methods:
        add_route(
            name=method.name,
            summary=get_comment(method.full_name),
            request_model=schemas.build_message_model(method.input_type),
            response_model=schemas.build_response_model(method),
            handlers={
                _JSON: partial(_handle_json_call, service, method),
                _PROTOBUF: partial(service.call, method.name),
            },
        )
    if service.has_check_endpoint:
        add_route(
            name="Check",
            summary=_CHECK_SUMMARY,
            request_model=schemas.CheckRequest,
            response_model=schemas.build_check_response_model(),
            handlers={_JSON: partial(_handle_check, service)},
        )


def _handle_json_call(
    service: Service[Any], method: MethodDescriptor, body: bytes, context: HttpContext
) -> _Content:
    """Run an RPC's handler on a JSON body, and return its response as JSON."""

    def transcode_and_call() -> _Content:
        transcoder = JsonTranscoder(method.input_type, body, service.catalog)
        response = service.handlers[method.name](transcoder.request, context)
        return transcoder.serialise_response(response)

    return service.run_admitted(method.name, len(body), transcode_and_call)


def _handle_check(service: Service[Any], body: bytes, context: HttpContext) -> bytes:
    """Run the input validation on a `CheckRequest`, and return its result as JSON."""

    def validate_channels() -> bytes:
        request = schemas.parse_body(schemas.CheckRequest, body)
        cell = as_cell(request.cell)
        reader = ChannelReader(request, cell)
        h_dl = reader.read_channel(request.downlink, "h_dl")
        h_ul = None
        if request.uplink:
            h_ul = reader.read_channel(request.uplink, "h_ul")
            reader.axes["h_dl"].check_pairs_with(reader.axes["h_ul"])
        diagnosis = diagnose(Dataset(h_dl, h_ul, cell).select_valid())
        response = asdict(diagnosis) | {"warnings": reader.list_warnings()}
        return to_json(response, inf_nan_mode="null")

    return service.run_admitted("Check", len(body), validate_channels)


def build_json_response(content: object) -> Response:
    """Return `content` as JSON, with null for each number that is not finite."""
    return Response(to_json(content, inf_nan_mode="null"), media_type=_JSON)


def build_error_response(error: CsilinkError, http_status: int | None = None) -> Response:
    """Return an error as JSON. The default HTTP status is the one for the error's class."""
    body = schemas.Failure(error=str(error), code=status.get_grpc_code(error).name)
    http_status = http_status or status.get_http_status(error)
    return Response(body.model_dump_json(), http_status, media_type=_JSON)


def _build_context(request: Request) -> HttpContext:
    """Return a context whose metadata is the request's routing key, if it has one."""
    key = request.headers.get(ROUTING_KEY, "")
    if not (key.isascii() and key.isprintable() and len(key) <= MAX_ROUTING_KEY_LENGTH):
        raise InvalidInputError(
            f"{ROUTING_KEY} must be at most {MAX_ROUTING_KEY_LENGTH} printable ASCII characters"
        )
    return HttpContext(((ROUTING_KEY, key),) if key else ())


class _Dispatcher:
    """Reads a request's body on the event loop, and runs its handler on a worker thread."""

    def __init__(self, max_calls: int) -> None:
        self._body_reader = BodyReader()
        self._executor = ThreadPoolExecutor(max_calls)
        self._admission = AdmissionControl(max_calls, 2 * MAX_MESSAGE_BYTES)

    async def dispatch(self, request: Request, handlers: dict[str, _Handler]) -> Response:
        """Respond with the handler for the request's media type, which is JSON by default."""
        declared_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        media_type = declared_type if declared_type in handlers else _JSON
        is_form = declared_type == _FORM

        def handle_body(body: bytes) -> _Content:
            context = _build_context(request)
            if is_form:
                body = unquote_to_bytes(body.removeprefix(_FORM_PREFIX).replace(b"+", b" "))
            return handlers[media_type](body, context)

        try:
            body = await self._body_reader.read(request)
            # By default, curl declares any body to be a form.
            is_form = is_form and body.startswith(_FORM_PREFIX)
            self._admission.acquire(len(body))
            try:
                content = await asyncio.wrap_future(self._executor.submit(handle_body, body))
            finally:
                self._admission.release(len(body))
        except CsilinkError as error:
            return build_error_response(error, HTTPStatus.OK if is_form else None)
        if isinstance(content, bytes):
            return Response(content, media_type=media_type)
        return StreamingResponse(content, media_type=media_type)
