"""Fixtures and settings for all tests."""

import os

import pytest
from hypothesis import settings

from csilink.channel.cell import Cell
from csilink.channel.synthesis import florence
from csilink.cli import service_processes
from csilink.client import connect
from support import require_executable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("CSILINK_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def pairs():
    """300 read-only downlink/uplink samples from Florence, on `ula32`."""
    data = florence(300, Cell(), seed=7)
    data.h_dl.flags.writeable = data.h_ul.flags.writeable = False
    return data


@pytest.fixture(scope="session")
def services():
    """A UE and a BS, as real processes on free ports."""
    with service_processes.run_services() as children:
        yield children


@pytest.fixture(scope="session")
def link(services):
    """A client of the `services` fixture."""
    with connect(*(child.addresses.grpc for child in services)) as open_link:
        yield open_link


@pytest.fixture
def addresses(services):
    """The options that point a command at the services."""
    return [f"--{child.role.lower()}={child.addresses.grpc}" for child in services]


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_executable("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A browser page that fails the test on a script error or a request beyond 127.0.0.1."""
    problems = []

    def block_request(route):
        problems.append(route.request.url)
        route.abort()

    with chromium.new_page() as new_page:
        new_page.on("pageerror", problems.append)
        new_page.route(lambda url: not url.startswith("http://127.0.0.1:"), block_request)
        yield new_page
    assert not problems
