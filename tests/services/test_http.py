"""The HTTP port's metrics, health and host checks."""

import mimetypes
import subprocess
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import yaml
from grpc import StatusCode
from prometheus_client.parser import text_string_to_metric_families

from csilink.bs.service import BsService, BsSettings
from csilink.channel.cell import Cell
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs.catalog import Catalog
from csilink.serving.call_stats import MAX_CALL_STATS
from csilink.serving.health import Health
from csilink.serving.lifecycle import run_servers
from csilink.serving.web.api import HttpContext
from csilink.ue.service import UeService, UeSettings
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from support import ROOT, find_free_port, require_executable, run_process, wait_until


def fetch_url(child, path, **headers):
    return httpx.get(child.addresses.http + path, headers=headers, trust_env=False)


def sum_metric(child, name, **labels):
    """Return the sum of a metric's series that have `labels`."""
    families = text_string_to_metric_families(fetch_url(child, "/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_metrics_count_samples_stages_and_errors(services, link, pairs):
    ue, bs = services

    def read_metrics():
        return [
            sum_metric(ue, "csilink_sgcs_sum", codec="dual-imrunet-6"),
            sum_metric(ue, "csilink_sgcs_count", codec="dual-imrunet-6"),
            sum_metric(ue, "csilink_samples_total", status="downlink_zero"),
            sum_metric(bs, "csilink_samples_total", status="downlink_unusable"),
            sum_metric(bs, "csilink_stage_duration_seconds_count", stage="decode"),
            sum_metric(bs, "csilink_calls_total", code="INVALID_ARGUMENT"),
        ]

    before = read_metrics()
    h_dl = pairs.h_dl[:20].copy()
    h_dl[0] = 0
    result = link.feedback(h_dl, pairs.h_ul[:20])
    with pytest.raises(ValueError, match="made-up"):
        link.sound(pairs.h_ul, codec="made-up")
    change = [after - earlier for after, earlier in zip(read_metrics(), before, strict=True)]
    assert change == pytest.approx([result.sgcs[1:].sum(), 19, 1, 1, 1, 1], abs=1e-3)
    assert sum_metric(ue, "csilink_report_size_bytes", codec="dual-imrunet-6") == 6 / 8
    assert "made-up" not in fetch_url(bs, "/metrics").text


def test_metrics_separate_cells_ranks_and_layers(services, link, pairs):
    labels = {"codec": "type1-subband", "cell": "tr38843-32", "rank": "auto", "mode": "stream"}
    stream = link.stream(codec="type1-subband", cell="tr38843-32", rank="auto")
    result = stream.feedback(pairs.h_dl[:20], snr_db=25, check=False)
    expected = {
        "sgcs": result.sgcs[:, 0],
        "report_length_bytes": result.lengths / 8,
        "rank": result.rank,
        "cqi": result.cqi,
    }
    for name, values in expected.items():
        actual = [
            sum_metric(services[0], f"csilink_{name}_{suffix}", **labels)
            for suffix in ("sum", "count")
        ]
        assert actual == pytest.approx([values.sum(), 20])
    second_layer_sum = sum_metric(services[0], "csilink_layer_sgcs_sum", **labels, layer="2")
    assert second_layer_sum == pytest.approx(np.nansum(result.sgcs[:, 1])) != 0


def test_many_custom_cells_add_no_series_and_evict_no_other_callers_stats(services, link, pairs):
    ue, bs = services
    link.feedback(pairs.h_dl[:1], codec="etype2-pc2")
    h = pairs.h_dl[:1, :, :, :16]

    def list_series():
        lines = (
            line for child in services for line in fetch_url(child, "/metrics").text.splitlines()
        )
        return {line.rpartition(" ")[0] for line in lines if line.startswith("csilink_")}

    with connect(ue.addresses.grpc, bs.addresses.grpc) as other_link:

        def send_custom_cell(step):
            cell = Cell(columns=8, polarisations=2, downlink_hz=2.6e9 + step)
            other_link.feedback(h, h, codec=f"fetype2-p12-pc{2 + step % 2}", cell=cell, check=False)

        send_custom_cell(0)
        before = list_series()
        for step in range(1, MAX_CALL_STATS + 5):
            send_custom_cell(step)
    assert list_series() == before
    assert any('cell="other",codec="fetype2-pN-pcN"' in line for line in before)
    call_stats = fetch_url(ue, "/panel.json").json()["runs"]
    assert len(call_stats) == MAX_CALL_STATS
    assert "etype2-pc2" in {stats["codec"] for stats in call_stats}


def test_report_has_positive_transport_time_with_a_threaded_bs(pairs):
    options = [*service_processes.FREE_PORTS, "--threads", "8"]
    with service_processes.run_service("BS", options) as bs:
        ue = UeService(Catalog(), UeSettings(bs=bs.addresses.grpc))
        request = pb.ReportRequest(
            codec="etype2-pc4", downlink=convert.serialize_tensor(pairs.h_dl)
        )
        for _ in range(2):
            response = ue.call("Report", request.SerializeToString(), HttpContext(()))
            stages = convert.deserialize_stages(pb.ReportResponse.FromString(response).stages)
            assert stages["transport"] > 0


def test_metrics_pass_promtool(services, link, pairs):
    link.feedback(pairs.h_dl, pairs.h_ul)
    for child in services:
        text = fetch_url(child, "/metrics").text
        assert all(
            family.name.startswith("csilink_") for family in text_string_to_metric_families(text)
        )
        run_process(require_executable("promtool"), "check", "metrics", input=text)


def test_prometheus_scrapes_both_with_the_shipped_configuration(services, link, pairs, tmp_path):
    link.feedback(pairs.h_dl, pairs.h_ul)
    config = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())
    for job, child in zip(config["scrape_configs"], services, strict=True):
        job["static_configs"][0]["targets"] = [child.addresses.http.removeprefix("http://")]
    config["global"]["scrape_interval"] = "250ms"
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    address = f"127.0.0.1:{find_free_port()}"
    command = [
        require_executable("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
    ]

    def query_scraped_jobs():
        query = {"query": "sum by (job) (csilink_samples_total) > 0"}
        response = httpx.get(f"http://{address}/api/v1/query", params=query, trust_env=False).json()
        return {series["metric"]["job"] for series in response["data"]["result"]}

    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as server:
        try:
            wait_until(lambda: query_scraped_jobs() == {"ue", "bs"}, 60)
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("path", "headers", "code"),
    [
        ("/", {}, 200),
        ("/docs", {"Host": "localhost:8001", "Origin": "http://localhost:8001"}, 200),
        ("/", {"Host": "[::1]:8001"}, 200),
        ("/metrics", {"Host": "ue:8001"}, 200),
        ("/healthz", {"Host": "bs:8002"}, 200),
        ("/", {"Host": "ue:8001"}, 403),
        ("/panel.json", {"Host": "localhost.example.com"}, 403),
        ("/panel.json", {"Host": "[oops"}, 403),
        ("/panel.json", {"Origin": "http://127.0.0.1:1"}, 403),
        ("/panel.json", {"Origin": "null"}, 403),
    ],
)
def test_request_is_rejected_for_a_foreign_host_or_origin(services, path, headers, code):
    assert [fetch_url(child, path, **headers).status_code for child in services] == [code, code]


def test_allowed_hosts_admits_the_compose_service_name(monkeypatch):
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    names = [compose[role]["environment"]["CSILINK_ALLOWED_HOSTS"] for role in ("ue", "bs")]
    assert names == ["ue", "bs"]
    monkeypatch.setenv("CSILINK_ALLOWED_HOSTS", "bs")
    with run_servers(BsService(Catalog(), BsSettings(grpc_port=0, http_port=0))) as addresses:
        responses = [
            httpx.post(f"{addresses.http}/v1/release", headers={"Host": host}, trust_env=False)
            for host in ("bs:8002", "other:8002")
        ]
    assert [response.status_code for response in responses] == [200, 403]


def test_only_the_ue_serves_the_plotting_scripts(services):
    assert [fetch_url(child, "/static/plots.js").status_code for child in services] == [200, 404]


def test_scripts_are_served_as_javascript_despite_system_mime_types():
    mimetypes.add_type("text/plain", ".js")
    with run_servers(BsService(Catalog(), BsSettings(grpc_port=0, http_port=0))) as addresses:
        for path in ("static/panel.js", "static-offline-docs/swagger-ui-bundle.js"):
            response = httpx.get(f"{addresses.http}/{path}", trust_env=False)
            assert response.headers["content-type"].startswith("text/javascript")


def test_health_lists_failing_calls_until_they_recover_or_expire(monkeypatch):
    health = Health()
    clock = SimpleNamespace()
    monkeypatch.setattr("csilink.serving.health.time", clock)

    def list_problem_start_times(now, code=None):
        clock.time = lambda: now
        if code:
            health.record_call("Report", code)
        return [problem["since"] for problem in health.list_problems()]

    assert list_problem_start_times(100, StatusCode.INVALID_ARGUMENT) == []
    assert list_problem_start_times(101, StatusCode.DEADLINE_EXCEEDED) == [101]
    assert list_problem_start_times(120, StatusCode.DEADLINE_EXCEEDED) == [101]
    assert list_problem_start_times(121, StatusCode.OK) == [101]
    assert list_problem_start_times(126) == []
    assert (
        list_problem_start_times(130, StatusCode.DEADLINE_EXCEEDED)
        == list_problem_start_times(189)
        == [130]
    )
    assert list_problem_start_times(191) == []
