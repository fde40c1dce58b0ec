"""Starting and stopping a service's gRPC and HTTP servers in one process."""

import logging
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic
from typing import Any

import grpc
import prometheus_client
import uvicorn
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from csilink.codecs.catalog import Catalog
from csilink.errors import CsilinkError, InvalidInputError
from csilink.serving.addresses import Addresses, join_address
from csilink.serving.service import Service
from csilink.serving.settings import Settings
from csilink.serving.warmup import fill_kernel_cache, warm_up_codec
from csilink.serving.web.app import build_app
from csilink.v1.transport import SERVER_OPTIONS

_SHUTDOWN_GRACE_S = 7.0
_KEEP_ALIVE_TIMEOUT_S = 600
_SIGNAL_POLL_INTERVAL_S = 0.2
_SPARE_WORKERS = 4
"""Threads for health checks and rejections while `max_calls` are in flight."""


def _prepare_service(service: Service[Any]) -> None:
    """Check that the gRPC port is free, then compile and warm up the codecs."""
    # gRPC does not say why it cannot bind a port, so try a plain socket first.
    _open_listener(service.settings.host, service.settings.grpc_port).close()
    fill_kernel_cache(service.role)
    # Numba's own start would otherwise delay the first call by a second.
    for name in ("type1", *service.settings.preload):
        warm_up_codec(service.catalog.get_codec(name), service.role)


@contextmanager
def run_servers(service: Service[Any]) -> Iterator[Addresses]:
    """Serve gRPC and HTTP within the block.

    On exit, report NOT_SERVING, finish the calls in flight, and stop both servers.
    """
    settings = service.settings
    tls = settings.tls
    executor = ThreadPoolExecutor(settings.max_calls + _SPARE_WORKERS)
    server = grpc.server(executor, options=SERVER_OPTIONS)
    service.register_handlers(server)
    health_servicer = health.HealthServicer()
    health_servicer.set(service.descriptor.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    reflection.enable_server_reflection(
        [service.descriptor.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    listener = _open_listener(settings.host, settings.http_port)
    http_port = listener.getsockname()[1]
    address = join_address(settings.host, settings.grpc_port)
    if tls:
        grpc_port = server.add_secure_port(
            address, tls.create_server_credentials(mutual=settings.tls_mutual)
        )
    else:
        grpc_port = server.add_insecure_port(address)

    is_serving = Event()
    app = build_app(service, is_serving, grpc_port)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_S,
        timeout_graceful_shutdown=1,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_ca_certs=str(settings.tls_ca) if settings.tls_mutual else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_mutual else ssl.CERT_NONE,
    )
    http_server = uvicorn.Server(config)
    http_thread = Thread(target=http_server.run, args=([listener],))
    server.start()
    is_serving.set()
    http_thread.start()
    try:
        yield Addresses.for_local_client(settings.host, grpc_port, http_port, secure=bool(tls))
    finally:
        is_serving.clear()
        health_servicer.enter_graceful_shutdown()
        deadline = monotonic() + _SHUTDOWN_GRACE_S
        server.stop(_SHUTDOWN_GRACE_S).wait()
        service.drain(deadline - monotonic())
        service.close()
        http_server.should_exit = True
        http_thread.join()


def _open_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket, or raise an error that names the port options."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {join_address(host, port)}: {error.strerror}. Pick another port "
            "with --grpc-port or --http-port (for csilink serve, such as --ue-grpc-port); 0 takes "
            "a free one"
        ) from error
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _set_signal_handler(handler: Callable[[], None]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: handler())


def main[S: Settings](
    settings_type: type[S], create_service: Callable[[Catalog, S], Service[Any]]
) -> None:
    """Run a service until SIGTERM or SIGINT."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    # The matrices are too small for BLAS to gain from threads, and its idle threads spin.
    threadpool_limits(1)
    stop_requested = Event()
    _set_signal_handler(sys.exit)
    try:
        settings = settings_type(_cli_parse_args=True)  # type: ignore[call-arg]
        service = create_service(
            Catalog(settings.bundles, settings.codec, settings.threads), settings
        )
        _prepare_service(service)
        _set_signal_handler(stop_requested.set)
        with run_servers(service) as addresses:
            print(addresses.format_ready_line(service.role), flush=True)
            # Python handles a signal only once the main thread wakes, whichever thread took it.
            while not stop_requested.wait(_SIGNAL_POLL_INTERVAL_S):
                pass
    except ValidationError as error:
        lines = [f"Error: {detail['loc'][0]}: {detail['msg']}" for detail in error.errors()]
        sys.exit("\n".join(lines))
    except CsilinkError as error:
        sys.exit(f"Error: {error}")
