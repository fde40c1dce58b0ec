"""Two of each service behind the shipped nginx configuration."""

import json
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from support import (
    ROOT,
    assert_feedback_equal,
    find_free_port,
    require_executable,
    run_process,
    wait_until,
)


def count_calls(child, method, code="OK"):
    rows = httpx.get(f"{child.addresses.http}/panel.json", trust_env=False).json()["calls"]
    return sum(row["value"] for row in rows if (row["method"], row["code"]) == (method, code))


@pytest.mark.soak
def test_each_report_reaches_the_bs_that_holds_its_sounding(tmp_path, pairs):
    nginx = require_executable("nginx")
    config = (ROOT / "deploy/nginx.conf").read_text()
    compose = run_process(
        require_executable("docker-compose"),
        "-f",
        ROOT / "deploy/replicas.yml",
        "config",
        "--format=json",
    )
    assert set(json.loads(compose.stdout)["services"]) == {"ue-1", "ue-2", "bs-1", "bs-2", "proxy"}
    proxy_addresses = {"UE": f"127.0.0.1:{find_free_port()}", "BS": f"127.0.0.1:{find_free_port()}"}
    data = pairs[:70]
    children = {}
    expected = load("pathcode-6").feedback(data.h_dl, data.h_ul)
    with ExitStack() as stack:
        for role, port in (("UE", 50051), ("BS", 50052)):
            config = config.replace(f"listen {port}", f"listen {proxy_addresses[role]}")
            for name in (f"{role.lower()}-1", f"{role.lower()}-2"):
                options = [
                    *service_processes.FREE_PORTS,
                    *(["--bs", proxy_addresses["BS"]] if role == "UE" else []),
                ]
                children[name] = stack.enter_context(service_processes.run_service(role, options))
                config = config.replace(f"{name}:{port}", children[name].addresses.grpc)
        temporary_paths = "".join(
            f"{kind}_temp_path {kind};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        config = config.replace("/tmp/", "").replace("http {", "http {" + temporary_paths)
        (tmp_path / "nginx.conf").write_text(config)
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", "-g", "daemon off;"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until(lambda: not socket.create_connection(proxy_addresses["BS"].split(":")).close())

        links = [
            stack.enter_context(connect(*proxy_addresses.values(), timeout_s=5)) for _ in range(20)
        ]
        for link in links:
            # Unlike `feedback`, this does not sound again.
            assert_feedback_equal(
                link.report(data.h_dl, link.sound(data.h_ul, codec="pathcode-6")), expected
            )
        for name, child in children.items():
            assert count_calls(child, "Report" if name.startswith("ue") else "Feedback") > 0
            assert count_calls(child, "Feedback", "NOT_FOUND") == 0

        streams = [link.stream(codec="pursuit-30") for link in links]
        reference_stream = load("pursuit-30").stream()
        for _ in range(3):
            expected_in_stream = reference_stream.feedback(data.h_dl[:4])
            for stream in streams:
                assert_feedback_equal(stream.feedback(data.h_dl[:4]), expected_in_stream)

        for name in ("ue-1", "bs-1"):
            children[name].process.kill()
            children[name].process.wait()
        # A port whose backlog is full drops packets, where a closed one would reject them.
        host, port = children["bs-1"].addresses.grpc.split(":")
        stack.enter_context(socket.create_server((host, int(port)), backlog=0))
        stack.enter_context(socket.create_connection((host, port)))
        for link, stream in zip(links, streams, strict=True):
            assert_feedback_equal(link.feedback(data.h_dl, data.h_ul, codec="pathcode-6"), expected)
            stream.feedback(data.h_dl[:4])
            assert stream.feedback(data.h_dl[:4]).ok.all()
