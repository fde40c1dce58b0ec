"""The base of both gRPC services."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from itertools import product
from typing import Any, ClassVar, Protocol

import grpc
from fastapi import APIRouter
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from pydantic.alias_generators import to_snake

from csilink.arrays import Bytes
from csilink.batching import ChunkRunner
from csilink.channel.cell import Cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.layers import Rank
from csilink.codecs.catalog import Catalog
from csilink.codecs.pipeline.local import LocalBackend
from csilink.codecs.pipeline.session import Session
from csilink.codecs.results import CodecInfo
from csilink.errors import CsilinkError, InvalidInputError
from csilink.serving.admission import AdmissionControl
from csilink.serving.call_stats import CallStats, CallStatsRegistry, ReportMode
from csilink.serving.health import Health
from csilink.serving.metrics import Metrics
from csilink.serving.session_store import SessionStore
from csilink.serving.settings import Settings
from csilink.timing import Stopwatch
from csilink.v1 import convert, status
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import (
    COMPLEX_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_ROUTING_KEY_LENGTH,
    MAX_SAMPLES,
    ROUTING_KEY,
    compute_max_samples,
)

_log = logging.getLogger(__name__)
_CALL_RESERVATIONS = ContextVar[ExitStack]("call_reservations")
"""The capacity that this thread's call releases once its response is serialised."""


class Context(Protocol):
    """The part of gRPC's `ServicerContext` that handlers use. HTTP calls provide it too."""

    def time_remaining(self) -> float:
        """Return the seconds until the call's deadline."""

    def invocation_metadata(self) -> Iterable[Any]:
        """Return the request's metadata as (key, value) pairs."""


def get_caller(context: Context) -> str:
    """Return the caller's routing key. All callers without one share the empty key."""
    metadata = context.invocation_metadata()
    caller: str = next((value for key, value in metadata if key == ROUTING_KEY), "")
    if len(caller) > MAX_ROUTING_KEY_LENGTH:
        raise InvalidInputError(
            f"{ROUTING_KEY} must have at most {MAX_ROUTING_KEY_LENGTH} characters, "
            f"got {len(caller)}"
        )
    return caller


class Service[S: Session[Any]]:
    """The base of the UE and BS services: admission, statistics, streams and shared RPCs.

    A subclass has one method for each RPC in its `descriptor`, named in snake case.

    Attributes:
        package: The package whose directory `static` has its dashboard's `main.js`.
        has_check_endpoint: Whether it serves `/v1/check`, the input validation.
        sessions: This service's state of each stream.
    """

    role: ClassVar[str]
    package: ClassVar[str]
    descriptor: ClassVar[ServiceDescriptor]
    has_check_endpoint: ClassVar[bool] = False

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self.catalog = catalog
        self.settings = settings
        self.metrics = Metrics(catalog)
        self.call_stats = CallStatsRegistry()
        self.health = Health()
        self.chunk_runner = ChunkRunner(catalog.thread_count)
        self.sessions = SessionStore[S](settings.stream_bytes, settings.stream_age)
        self.metrics.register_store("stream_store", "streams", self.sessions.store)
        self.handlers: dict[str, Callable[[Any, Context], Any]] = {
            method.name: getattr(self, to_snake(method.name)) for method in self.descriptor.methods
        }
        self._request_admission = AdmissionControl(settings.max_calls)
        self._response_admission = AdmissionControl(settings.max_calls)
        # A series that starts at 0 lets Prometheus see its first increase.
        for method, code in product(
            self.descriptor.methods, (grpc.StatusCode.OK, *status.ERROR_CODES)
        ):
            self.metrics.record_call(method.name, code.name, 0)

    def format_client_options(self, address: str) -> str:
        """Return the options that point a command at this service, which listens at `address`."""
        return f"--{self.role.lower()} {address}"

    def summarise_call_stats(self, layer: int) -> list[dict[str, Any]]:
        """Return the dashboard's rows. The UE adds the SGCS curves of `layer`, counted from 1."""
        return [stats.summarise() for stats in self.call_stats.list_stats()]

    def build_dashboard_routes(self) -> APIRouter:
        """Return the HTTP routes that only this service's dashboard has."""
        return APIRouter()

    def drain(self, timeout_s: float) -> None:
        """Reject new calls on both ports, and wait for those in flight."""
        self._request_admission.close(timeout_s)

    def close(self) -> None:
        """Release what the service holds, after its last call."""

    def get_backend(self, name: str, cell: pb.Cell, rank: Rank) -> LocalBackend:
        """Return the codec `name` for a request's cell and rank."""
        return self.catalog.get_backend(name, convert.deserialize_cell(cell), rank)

    def release_users(
        self, request: pb.ReleaseUsersRequest, context: Context
    ) -> pb.ReleaseUsersResponse:
        """Free the state of some of a stream's users."""
        self.sessions.release_users(request.stream_id, request.user_ids, get_caller(context))
        return pb.ReleaseUsersResponse()

    def close_stream(
        self, request: pb.CloseStreamRequest, context: Context
    ) -> pb.CloseStreamResponse:
        """Free all of a stream's state."""
        self.sessions.close_stream(request.stream_id)
        return pb.CloseStreamResponse()

    def describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeResponse:
        """Return the limits, and the requested codec or else all listed codecs."""
        if request.codec:
            cell = convert.deserialize_cell(request.cell) if request.HasField("cell") else None
            rank = convert.deserialize_rank(request)
            infos = [self.catalog.get_backend(request.codec, cell, rank).ue_info]
        else:
            infos = self.catalog.codec_infos
        codecs = map(convert.serialize_info, infos)
        limits = pb.Limits(
            max_samples=MAX_SAMPLES,
            max_message_bytes=MAX_MESSAGE_BYTES,
            max_ue_antennas=MAX_UE_ANTENNAS,
            stream_bytes=self.settings.stream_bytes,
        )
        return pb.DescribeResponse(codecs=codecs, limits=limits)

    def run_admitted[T](self, method: str, request_bytes: int, handle: Callable[[], T]) -> T:
        """Run `handle` under admission control, and record its outcome.

        An unexpected exception is logged, and replaced by a `CsilinkError` without its details.
        """
        try:
            with ExitStack() as reservations:
                self._request_admission.acquire(request_bytes)
                reservations.callback(self._request_admission.release, request_bytes)
                _CALL_RESERVATIONS.set(reservations)
                response = handle()
        except Exception as error:
            self._record_call(method, status.get_grpc_code(error))
            if isinstance(error, CsilinkError):
                raise
            _log.exception("%s failed", method)
            raise CsilinkError(f"the {self.role} failed; see its log") from None
        self._record_call(method, grpc.StatusCode.OK)
        return response

    def reserve_response_bytes(self, sample_count: int, cell: Cell, column_count: int) -> None:
        """Reserve a response of `[sample, subband, port, column]` until the current call ends.

        Call it before computing: a few bytes of payload can request megabytes of precoders.
        """
        max_samples = compute_max_samples(cell, column_count)
        if sample_count > max_samples:
            raise InvalidInputError(
                f"a call must have at most {max_samples} samples for its response to fit in "
                f"{MAX_MESSAGE_BYTES} bytes, got {sample_count}"
            )
        byte_count = COMPLEX_BYTES * sample_count * cell.subbands * cell.ports * column_count
        self._response_admission.acquire(byte_count)
        _CALL_RESERVATIONS.get().callback(self._response_admission.release, byte_count)

    def record_samples(
        self,
        method: str,
        info: CodecInfo,
        sample_status: Bytes,
        stopwatch: Stopwatch,
        caller: str,
        mode: ReportMode | None = None,
    ) -> CallStats:
        """Add a call's samples and durations to the metrics and to the statistics it returns."""
        stats = self.call_stats.get_or_create(info, mode or ReportMode(), caller)
        total_s = stopwatch.elapsed
        stats.record_timing(method, len(sample_status), stopwatch.seconds, total_s)
        self.metrics.record_samples(method, info, sample_status, stopwatch.seconds, total_s)
        return stats

    def _record_call(self, method: str, code: grpc.StatusCode) -> None:
        self.metrics.record_call(method, code.name)
        self.health.record_call(method, code)

    def call(self, method: str, data: bytes, context: Context) -> bytes:
        """Return the serialised response to a serialised request, which is parsed if admitted."""

        def handle_request() -> bytes:
            try:
                request = getattr(pb, f"{method}Request").FromString(data)
            except DecodeError as error:
                raise InvalidInputError(f"the request is not a valid {method}Request") from error
            response: bytes = self.handlers[method](request, context).SerializeToString()
            return response

        return self.run_admitted(method, len(data), handle_request)

    def register_handlers(self, server: grpc.Server) -> None:
        """Add this service's methods to `server`, with errors mapped to gRPC status codes."""

        def handle_rpc(method: str, data: bytes, context: grpc.ServicerContext) -> bytes:
            try:
                return self.call(method, data, context)
            except CsilinkError as error:
                context.set_trailing_metadata(((status.ERROR_TYPE_KEY, type(error).__name__),))
                context.set_code(status.get_grpc_code(error))
                context.set_details(str(error))
                return b""

        rpc_handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method.name: grpc.unary_unary_rpc_method_handler(partial(handle_rpc, method.name))
            for method in self.descriptor.methods
        }
        server.add_registered_method_handlers(self.descriptor.full_name, rpc_handlers)
