"""The compose stack on a real Docker engine."""

import os
import secrets

import docker
import httpx
import pytest

from csilink.client import connect
from csilink.codecs import load
from support import (
    ROOT,
    assert_feedback_equal,
    find_free_port,
    run_process,
    skip_or_fail,
    wait_until,
)

PORT_VARIABLES = ("UE_GRPC_PORT", "UE_HTTP_PORT", "BS_GRPC_PORT", "BS_HTTP_PORT", "PROMETHEUS_PORT")


@pytest.fixture
def containers():
    """The running containers of the compose stack, by service name."""
    try:
        engine = docker.from_env()
        engine.ping()
    except (docker.errors.DockerException, OSError) as error:
        skip_or_fail(f"no Docker engine responds: {error}", "REQUIRE_DOCKER")
    project = f"csilink-test-{secrets.token_hex(4)}"
    compose = "docker", "compose", "--project-name", project, "--profile", "demo"
    options = {
        "cwd": ROOT,
        "env": os.environ | {name: str(find_free_port()) for name in PORT_VARIABLES},
    }
    try:
        run_process(*compose, "up", "--build", "--detach", **options)
        running = engine.containers.list(filters={"label": f"com.docker.compose.project={project}"})
        yield {container.labels["com.docker.compose.service"]: container for container in running}
    finally:
        run_process(*compose, "down", "--volumes", "--rmi", "local", **options)


def get_published_address(container, port):
    (binding,) = container.ports[f"{port}/tcp"]
    assert binding["HostIp"] == "127.0.0.1"
    return f"127.0.0.1:{binding['HostPort']}"


def test_compose_stack_serves_is_scraped_and_stops_cleanly(containers, pairs):
    ue, bs = containers["ue"], containers["bs"]
    for container, other_role in ((ue, "bs"), (bs, "ue")):
        wait_until(lambda c=container: c.reload() or c.health == "healthy", 120)
        assert container.exec_run(["id", "-u"]).output.strip() == b"10001"
        for module in ("torch", f"csilink.{other_role}"):
            assert (
                b"No module named"
                in container.exec_run(["python", "-c", f"import {module}"]).output
            )

    with connect(get_published_address(ue, 50051), get_published_address(bs, 50052)) as link:
        served = link.feedback(pairs.h_dl, pairs.h_ul)
    assert_feedback_equal(
        served, load("dual-imrunet-6").feedback(pairs.h_dl, pairs.h_ul), max_mismatches=1
    )

    def query_prometheus(expression):
        url = f"http://{get_published_address(containers['prometheus'], 9090)}/api/v1/query"
        return httpx.get(url, params={"query": expression}, trust_env=False).json()["data"][
            "result"
        ]

    wait_until(lambda: len(query_prometheus("up == 1")) == 2, 60)
    # Only the demo's sender uses this codec.
    wait_until(lambda: query_prometheus('csilink_sgcs_count{codec="pathcode-30"} > 0'), 60)

    for container in (ue, bs):
        container.stop(timeout=10)
        assert container.wait()["StatusCode"] == 0
