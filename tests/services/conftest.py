"""Fixtures for the tests of the services."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from csilink.cli import service_processes
from csilink.client import connect
from csilink.v1.csilink_pb2_grpc import BsServiceStub, UeServiceStub
from csilink.v1.transport import Peer


@pytest.fixture(scope="session")
def ue(services):
    """A raw gRPC stub of the shared UE."""
    return UeServiceStub(Peer("UE", services[0].addresses.grpc).channel)


@pytest.fixture(scope="session")
def bs(services):
    """A raw gRPC stub of the shared BS."""
    return BsServiceStub(Peer("BS", services[1].addresses.grpc).channel)


@pytest.fixture(scope="session")
def intercepted_ue(services):
    """A context manager that starts a UE behind a proxy, and yields its process and a link.

    Each call to the BS first passes through `interceptor(method, data, context)`, which may return
    other request bytes.
    """
    bs_address = services[1].addresses.grpc
    upstream = Peer("BS", bs_address).channel
    interceptors = []

    class Proxy(grpc.GenericRpcHandler):
        def service(self, details):
            def forward_call(data, context):
                data = interceptors[-1](details.method, data, context) or data
                try:
                    return upstream.unary_unary(details.method)(data)
                except grpc.RpcError as error:
                    context.set_trailing_metadata(error.trailing_metadata())
                    context.abort(error.code(), error.details())

            return grpc.unary_unary_rpc_method_handler(forward_call)

    server = grpc.server(ThreadPoolExecutor(8), [Proxy()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()

    @contextmanager
    def start_intercepted_ue(interceptor, *ue_options, **link_options):
        interceptors.append(interceptor)
        options = [*service_processes.FREE_PORTS, "--bs", f"127.0.0.1:{port}", *ue_options]
        with (
            service_processes.run_service("UE", options) as child,
            connect(child.addresses.grpc, bs_address, **link_options) as link,
        ):
            yield child, link

    yield start_intercepted_ue
    server.stop(0)
