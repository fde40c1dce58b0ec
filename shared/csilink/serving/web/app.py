"""The routes of a service's HTTP port, and their checks of `Host` and `Origin`."""

import ipaddress
import mimetypes
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from csilink.serving.addresses import join_address
from csilink.serving.service import Service
from csilink.serving.web.api import API_DESCRIPTION, add_api_routes, build_json_response
from csilink.serving.web.dashboard_data import collect_dashboard_data

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_EXAMPLE_COMMANDS = ("csilink demo", "csilink send channels.npz")
_UNGUARDED_PATHS = ("/metrics", "/healthz")
"""Scrapers and probes request these under host names that only they know, such as `ue:8001`."""
_SECURITY_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]


def build_app(service: Service[Any], is_serving: Event, grpc_port: int) -> FastAPI:
    """Return the HTTP application of `service`, which is healthy while `is_serving` is set."""
    # Windows takes these from its registry, where other programs may have changed them.
    for suffix, subtype in ((".js", "javascript"), (".css", "css"), (".html", "html")):
        mimetypes.add_type(f"text/{subtype}", suffix)
    app: FastAPI = FastAPIOffline(
        title=f"csilink {service.role}",
        description=API_DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    static_files = StaticFiles(directory=_STATIC_DIRECTORY, packages=[(service.package, "static")])
    app.mount("/static", static_files)
    allowed_hosts = "localhost", *(name.lower() for name in service.settings.allowed_hosts)
    app.add_middleware(_OriginGuard, allowed_hosts=allowed_hosts)
    add_api_routes(app, service)
    app.include_router(service.build_dashboard_routes())

    @app.get("/", response_class=FileResponse, include_in_schema=False)
    def get_dashboard() -> Path:
        """Return the dashboard's page."""
        return _STATIC_DIRECTORY / "panel.html"

    @app.get("/panel.json", include_in_schema=False)
    def get_dashboard_data(request: Request, layer: int = 1) -> Response:
        grpc_address = join_address(request.url.hostname or "", grpc_port)
        options = service.format_client_options(grpc_address)
        commands = [f"{command} {options}" for command in _EXAMPLE_COMMANDS]
        problem = None if is_serving.is_set() else "The service is stopping"
        service.health.set_condition("service", problem)
        data = collect_dashboard_data(service, layer)
        return build_json_response(data | {"commands": commands, "now": time.time()})

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", name="health", response_class=PlainTextResponse)
    async def get_health() -> Response:
        """200 while the service takes calls, and 503 once it is stopping."""
        if is_serving.is_set():
            return PlainTextResponse("SERVING")
        return PlainTextResponse("NOT_SERVING", status_code=503)

    return app


@dataclass(frozen=True)
class _OriginGuard:
    """ASGI middleware that rejects requests from other sites, and adds security headers."""

    app: ASGIApp
    allowed_hosts: tuple[str, ...]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        is_guarded = scope["type"] == "http" and scope["path"] not in _UNGUARDED_PATHS
        reason = _find_rejection_reason(Request(scope), self.allowed_hosts) if is_guarded else None
        responder = PlainTextResponse(reason, status_code=403) if reason else self.app
        await responder(scope, receive, send_with_headers)


def _find_rejection_reason(request: Request, allowed_hosts: tuple[str, ...]) -> str | None:
    """Return why a request is cross-origin or may come from DNS rebinding, or None."""
    host = request.headers.get("host", "").lower()
    if not _is_allowed_host(host, allowed_hosts):
        return "This host name is not allowed. Add it with --allowed-hosts."
    if request.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
        return "Requests from other origins are not allowed."
    return None


@lru_cache(64)
def _is_allowed_host(host: str, allowed_hosts: tuple[str, ...]) -> bool:
    """Return whether the `Host` header is an IP address or one of `allowed_hosts`."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in allowed_hosts or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
