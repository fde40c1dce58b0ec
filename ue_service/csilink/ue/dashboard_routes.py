"""The HTTP routes that only the UE's dashboard has."""

from functools import cache
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from csilink.channel.cell import PRESETS
from csilink.channel.layers import as_rank
from csilink.errors import CsilinkError
from csilink.serving.service import Service
from csilink.serving.web.api import build_error_response, build_json_response
from csilink.serving.web.schemas import parse_body
from csilink.serving.web.uploads import BodyReader
from csilink.ue.demo_sender import DemoRequest, DemoSender
from csilink.ue.monitor import Monitor


def build_routes(service: Service[Any], monitor: Monitor, sender: DemoSender) -> APIRouter:
    """Return the routes under `/panel`."""
    router = APIRouter(prefix="/panel", include_in_schema=False)
    body_reader = BodyReader()
    list_compatible_names = cache(service.catalog.list_compatible_names)

    @router.get("/sample")
    def get_latest_sample(run: str) -> Response:
        """Return the latest scored sample of the `CallStats` whose id is `run`, or null."""
        all_stats = service.call_stats.list_stats()
        samples = (monitor.describe_latest_sample(stats) for stats in all_stats if stats.id == run)
        return build_json_response(next(samples, None))

    @router.get("/choices")
    def list_choices(cell: str, rank: Literal["1", "2", "3", "4", "auto"]) -> Response:
        """Return the preset cells, and the listed codecs that support `cell` at `rank`."""
        parsed_rank = as_rank(rank if rank == "auto" else int(rank))
        codecs = list_compatible_names(PRESETS[cell], parsed_rank) if cell in PRESETS else []
        return build_json_response({"cells": list(PRESETS), "codecs": codecs})

    @router.post("/send")
    async def send_demo_channels(request: Request) -> Response:
        """Run a `DemoRequest`, and return its mean results."""
        try:
            demo_request = parse_body(DemoRequest, await body_reader.read(request))
            return build_json_response(await run_in_threadpool(sender.send_reports, demo_request))
        except CsilinkError as error:
            return build_error_response(error)

    return router
