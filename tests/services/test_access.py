"""Access control: TLS, and requests from other origins."""

import os
import ssl
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest
import trustme

from csilink.cli import service_processes
from csilink.client import Tls, connect
from csilink.errors import UnavailableError
from support import invoke_cli, run_process


def issue_certificate(directory, name, authority):
    ca_path = directory / f"{name}-ca.pem"
    cert_path = directory / f"{name}.pem"
    key_path = directory / f"{name}-key.pem"
    authority.cert_pem.write_to_path(ca_path)
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(cert_path)
    leaf.private_key_pem.write_to_path(key_path)
    return Tls(ca=ca_path, cert=cert_path, key=key_path)


def format_tls_options(tls):
    return [f"--tls-{name}={getattr(tls, name)}" for name in ("ca", "cert", "key")]


def describe_over_http(url, tls):
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key)
    return httpx.post(f"{url}/v1/describe", verify=context, trust_env=False).json()["codecs"]


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_on_grpc_and_http_accepts_only_trusted_clients(tmp_path, pairs, mutual):
    authority = trustme.CA()
    server, client = (issue_certificate(tmp_path, name, authority) for name in ("server", "client"))
    untrusted = issue_certificate(tmp_path, "untrusted", trustme.CA())
    anonymous = Tls(client.ca)
    forged = Tls(client.ca, untrusted.cert, untrusted.key)
    rejected = [None, untrusted, *([anonymous, forged] if mutual else [])]
    options = [*service_processes.FREE_PORTS, *format_tls_options(server)]
    if mutual:
        options.append("--tls-mutual")
    with service_processes.run_services(options, options) as children:
        addresses = [child.addresses.grpc for child in children]
        allowed = client if mutual else anonymous
        with connect(*addresses, tls=allowed) as link:
            assert link.feedback(pairs.h_dl[:2], pairs.h_ul[:2]).ok.all()
        pairs[:2].save(tmp_path / "two.npz")
        invoke_cli(
            "send",
            tmp_path / "two.npz",
            "--ue",
            addresses[0],
            "--bs",
            addresses[1],
            *format_tls_options(client),
        )
        for child in children:
            url = child.addresses.http
            assert describe_over_http(url, allowed)
            for tls in rejected:
                with (
                    connect(*[child.addresses.grpc] * 2, tls=tls) as link,
                    pytest.raises(UnavailableError),
                ):
                    link.describe()
                with pytest.raises((httpx.TransportError, ssl.SSLError)):
                    describe_over_http(url if tls else url.replace("https", "http"), tls or client)
        variables = {
            "HTTP_PORT": url.rpartition(":")[2],
            "TLS_CERT": server.cert,
            "TLS_KEY": server.key,
        }
        environment = os.environ | {
            f"CSILINK_{name}": str(value) for name, value in variables.items()
        }
        run_process(sys.executable, "-m", "csilink.serving.healthcheck", env=environment)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tls-mutual"], "needs both"),
        ([f"--tls-cert={__file__}", f"--tls-key={__file__}"], "cannot use"),
    ],
)
def test_service_with_incomplete_tls_options_fails_to_start(options, cause):
    command = sys.executable, "-m", "csilink.bs", *service_processes.FREE_PORTS, *options
    assert cause in run_process(*command, expect_success=False).stderr


def test_browser_page_from_another_local_origin_cannot_call(services, page, tmp_path):
    url = services[0].addresses.http

    def count_describe_calls():
        calls = httpx.get(f"{url}/panel.json", trust_env=False).json()["calls"]
        return sum(row["value"] for row in calls if row["method"] == "Describe")

    fetch_script = """([url, mode]) => fetch(url, {method: "POST", body: "{}", mode})
        .then((response) => response.status, () => "blocked")"""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other_origin:
        Thread(target=other_origin.serve_forever, daemon=True).start()
        initial_count = count_describe_calls()
        page.goto(f"http://127.0.0.1:{other_origin.server_port}/")
        statuses = [
            page.evaluate(fetch_script, [f"{url}/v1/describe", mode])
            for mode in ("cors", "no-cors")
        ]
        other_origin.shutdown()
    assert (statuses, count_describe_calls()) == (["blocked", 0], initial_count)
    page.goto(f"{url}/healthz")
    assert (
        page.evaluate(fetch_script, [f"{url}/v1/describe", "cors"]),
        count_describe_calls(),
    ) == (200, initial_count + 1)
