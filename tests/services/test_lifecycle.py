"""Starting and stopping the services, and their ports and memory."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import grpc
import httpx
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from csilink.channel.synthesis import florence
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import list_shipped_names, load
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import BsServiceStub, UeServiceStub
from csilink.v1.transport import Peer, compute_max_samples
from support import find_free_port, require_executable, run_process, wait_until


def test_services_listen_on_loopback_and_load_no_torch(services):
    for child in services:
        process = psutil.Process(child.process.pid)
        hosts = {
            socket.laddr.ip for socket in process.net_connections() if socket.status == "LISTEN"
        }
        assert hosts
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1"}
        if sys.platform == "linux":
            assert not [mapping for mapping in process.memory_maps() if "libtorch" in mapping.path]


def test_second_bs_on_a_used_port_exits_with_an_error(services):
    port = services[1].addresses.grpc.split(":")[1]
    environment = os.environ | {"CSILINK_GRPC_PORT": port, "CSILINK_HTTP_PORT": "0"}
    completed = run_process(
        sys.executable, "-m", "csilink.bs", expect_success=False, env=environment
    )
    assert completed.stderr.startswith(f"Error: cannot listen on 127.0.0.1:{port}")


def test_client_ignores_proxy_variables(services):
    proxy = f"http://127.0.0.1:{find_free_port()}"
    environment = os.environ | {"https_proxy": proxy, "grpc_proxy": proxy, "no_proxy": ""}
    addresses = tuple(child.addresses.grpc for child in services)
    code = f"from csilink.client import connect; print(connect{addresses}.describe())"
    assert "uplink-only" in run_process(sys.executable, "-c", code, env=environment).stdout


def test_reflection_serves_grpcurl(services):
    target = services[1].addresses.grpc, "csilink.v1.BsService/Describe"
    output = run_process(require_executable("grpcurl"), "-plaintext", *target).stdout
    assert '"dual-imrunet-6"' in output


def test_busy_service_rejects_calls_reports_health_and_drains_on_sigterm(intercepted_ue, pairs):
    arrived = Event()
    release = Event()

    def block_until_released(*_):
        arrived.set()
        release.wait(20)

    with (
        intercepted_ue(block_until_released, "--max-calls", "1") as (ue, link),
        ThreadPoolExecutor(1) as pool,
    ):
        blocked_call = pool.submit(link.feedback, pairs.h_dl[:2], pairs.h_ul[:2])
        assert arrived.wait(20)
        channel = Peer("UE", ue.addresses.grpc).channel
        with pytest.raises(grpc.RpcError) as caught:
            UeServiceStub(channel).Encode(pb.EncodeRequest())
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING

        ue.process.terminate()
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        health.cancel()
        wait_until(
            lambda: httpx.get(f"{ue.addresses.http}/healthz", trust_env=False).status_code == 503
        )
        release.set()
        assert blocked_call.result().ok.all()
        assert ue.process.wait(10) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.soak
def test_each_service_stays_under_500_mb(tmp_path, monkeypatch):
    """On a first start, with every codec and the largest calls."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    peak_mb = {}
    with (
        service_processes.run_services() as children,
        connect(*(child.addresses.grpc for child in children)) as link,
    ):
        ue, bs = (
            stub(Peer(child.role, child.addresses.grpc).channel)
            for stub, child in zip((UeServiceStub, BsServiceStub), children, strict=True)
        )
        for name in list_shipped_names():
            codec = load(name)
            cell = codec.cell
            data = florence(compute_max_samples(cell, max(codec.pilot_ports, 4)), cell)
            h_dl = data.h_dl
            request_fields = {"codec": name, "cell": convert.serialize_cell(cell)}
            if link.uses_uplink(name):
                sound_request = pb.SoundRequest(
                    uplink=convert.serialize_tensor(data.h_ul), **request_fields
                )
                sound_response = bs.Sound(sound_request)
                request_fields["sounding_id"] = sound_response.sounding_id
                if codec.pilot_ports:
                    h_dl = h_dl @ convert.deserialize_tensor(sound_response.pilots, "the pilots")
            ue.Report(pb.ReportRequest(downlink=convert.serialize_tensor(h_dl), **request_fields))
        data = florence(1000, load("dual-imrunet-6").cell)
        assert link.feedback(*(np.tile(h, (11, 1, 2, 1)) for h in (data.h_dl, data.h_ul))).ok.all()
        plotly_url = f"{children[0].addresses.http}/static/plotly/plotly-cartesian.min.js"
        httpx.get(plotly_url, trust_env=False).raise_for_status()
        for child in children:
            call, name = ("encode", "downlink") if child.role == "UE" else ("sound", "uplink")
            parts = [0.12345678] * (220 * 13 * 4 * 32)
            tensor = {"shape": [220, 13, 4, 32], "real": parts, "imag": parts}
            url = f"{child.addresses.http}/v1/{call}"
            body = {"codec": "pathcode-6", name: tensor}
            httpx.post(url, json=body, trust_env=False, timeout=60).raise_for_status()
            status = Path(f"/proc/{child.process.pid}/status").read_text()
            peak_bytes = 1024 * int(status.split("VmHWM:")[1].split()[0])
            peak_mb[child.role] = peak_bytes / 1e6
    print("Peak memory in MB:", peak_mb)
    assert max(peak_mb.values()) < 500
