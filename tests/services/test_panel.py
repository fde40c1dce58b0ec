"""The dashboards, in a real browser."""

import re
import signal
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.dataset import Dataset
from csilink.channel.synthesis import florence
from csilink.cli import service_processes
from csilink.client import connect
from csilink.codecs import load
from support import invoke_cli, parse_table_row, wait_until

expect.set_options(timeout=30_000)
UPA = PRESETS["panel8x2"]


@pytest.fixture(scope="module")
def fresh_services():
    """Services that no other file's tests have used."""
    small_store = [*service_processes.FREE_PORTS, "--store-bytes", "1000000"]
    with (
        service_processes.run_services(bs_options=small_store) as (ue, bs),
        connect(ue.addresses.grpc, bs.addresses.grpc) as link,
    ):
        yield ue, bs, link


def read_codec_table(page):
    """Return the table's cells from Bits to Reports, by group heading and codec."""
    rows = {}
    heading = None
    for line in page.locator("#codecs tr").all_inner_texts()[1:]:
        first, *cells = line.split("\t")
        heading = heading if cells else first
        rows[heading, first] = cells[:5]
    return rows


def read_traces(page, plot_id):
    return page.evaluate("(id) => document.getElementById(id).data", plot_id)


def test_dashboard_lists_unscored_traffic_without_plots(page, fresh_services):
    ue, bs, link = fresh_services
    page.goto(ue.addresses.http)
    command = f"csilink demo --ue {ue.addresses.grpc} --bs {bs.addresses.grpc}"
    expect(page.locator("#commands")).to_contain_text(command)
    data = florence(4, UPA)
    link.encode(data.h_dl, codec="type1-subband", cell=UPA)
    link.feedback(data.h_dl, data.h_ul, codec="fetype2-p4-pc3", cell=UPA)
    expect(page.locator("#codecs")).to_contain_text(
        re.compile("Encode only.*only precoded CSI-RS", re.S)
    )
    expect(page.locator("#empty")).to_be_hidden()
    expect(page.locator(".plot:visible")).to_have_count(0)


def test_dashboard_means_match_the_demo_for_each_cell_and_rank(page, fresh_services, pairs):
    ue, bs, link = fresh_services
    output = invoke_cli(
        "demo", "--samples=40", "--ue", ue.addresses.grpc, "--bs", bs.addresses.grpc
    )
    h = pairs.h_dl[:10]
    custom_cells = [Cell(column_spacing=0.4), Cell(column_spacing=0.6)]
    rank_2_result = link.feedback(h, codec="type1", rank=2)
    auto_rank_result = link.feedback(h, codec="type1", rank="auto", snr_db=20)
    custom_cell_results = [
        link.feedback(h[index:], codec="type1", cell=cell)
        for index, cell in enumerate(custom_cells)
    ]
    page.goto(ue.addresses.http)
    expect(page.locator("#codecs")).to_contain_text("rank auto")
    rows = read_codec_table(page)
    for name in ("uplink-only", "pathcode-24", "type1"):
        assert rows["ula32, rank 1", name] == [
            *parse_table_row(output, name)[:2],
            "1",
            "\N{EN DASH}",
            "40",
        ]
    assert rows["ula32, rank 2", "type1"][1] == "{:.3f} / {:.3f}".format(
        *rank_2_result.sgcs.mean(axis=0)
    )
    bits, _, rank, cqi, _ = rows["ula32, rank auto", "type1"]
    expected = [
        values.mean()
        for values in (auto_rank_result.lengths, auto_rank_result.rank, auto_rank_result.cqi)
    ]
    assert [float(bits), float(rank), float(cqi)] == pytest.approx(expected)
    custom_cell_scores = [
        cells[1] for (heading, _), cells in rows.items() if cells and "32×1×1" in heading
    ]
    assert custom_cell_scores == [f"{result.sgcs.mean():.3f}" for result in custom_cell_results]

    page.select_option("#compared", "ula32, rank 2")
    page.select_option("#layer", "2")
    second_layer_sgcs = pytest.approx([rank_2_result.sgcs[:, 1].mean()])
    wait_until(lambda: read_traces(page, "rates")[0]["y"] == second_layer_sgcs)
    low, high = page.evaluate("document.getElementById('rates').layout.yaxis.range")
    assert 0 <= low < rank_2_result.sgcs[:, 1].mean() < high < 1.01
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 380")


def test_hold_and_text_selection_survive_refreshes(page, fresh_services, pairs):
    ue, _, link = fresh_services

    def send_sample(index):
        return link.feedback(pairs.h_dl[index : index + 1], codec="etype2-pc3").sgcs[0, 0]

    def build_caption_pattern(number, score):
        return re.compile(rf"Sample {number}, at \d\d:\d\d:\d\d: SGCS {score:.3f}\.")

    first = send_sample(0)
    send_time = time.monotonic()
    page.goto(ue.addresses.http)
    page.select_option("#chosen", label="etype2-pc3, ula32, rank 1")
    expect(page.locator("#caption")).to_have_text(build_caption_pattern(1, first))
    expect(page.locator("#map-true .hm, #map-recovered .hm")).to_have_count(2)
    page.check("#hold")
    page.locator("#codecs tr", has_text="etype2-pc3").select_text()
    selected = page.evaluate("getSelection().toString()")
    # An outage, as the history sees it, and at least one refresh.
    page.wait_for_timeout(1e3 * max(1.1, send_time + 4.1 - time.monotonic()))
    second = send_sample(1)
    page.select_option("#followed", "ula32, rank 1")
    with_a_gap = [pytest.approx(first), None, pytest.approx(second)]
    wait_until(lambda: read_traces(page, "history")[-1]["y"] == with_a_gap)
    assert "etype2-pc3" in selected
    assert page.evaluate("getSelection().toString()") == selected
    expect(page.locator("#caption")).to_have_text(build_caption_pattern(1, first))
    page.uncheck("#hold")
    expect(page.locator("#caption")).to_have_text(build_caption_pattern(2, second))


def test_send_button_shows_the_librarys_scores(page, fresh_services):
    page.goto(fresh_services[0].addresses.http)

    def submit_form(**choices):
        for name, value in choices.items():
            page.select_option(f"#demo-form [name={name}]", value)
        page.get_by_role("button", name="Send").click()

    data = Dataset.concatenate([florence(25, UPA, seed) for seed in range(8)])
    for family, name in (("pathcode", "pathcode-30"), ("fetype2", "fetype2-p8-pc3")):
        submit_form(cell="panel8x2", rank="2", family=family, codec=name)
        scores = load(name, UPA, rank=2).feedback(data.h_dl, data.h_ul).sgcs
        expected = "{} on panel8x2: SGCS {:.3f} / {:.3f}".format(name, *np.nanmean(scores, axis=0))
        expect(page.locator("#outcome")).to_contain_text(expected)
    submit_form(family="type1", speed="3")
    expect(page.locator("#outcome")).to_contain_text("means of 320 reports")
    expect(page.locator("#followed")).to_have_value(re.compile("streams, sent from the dashboard"))
    wait_until(lambda: read_traces(page, "convergence")[0]["x"] == list(range(1, 21)))


def test_bs_dashboard_shows_a_full_store_and_errors(page, fresh_services, pairs):
    _, bs, link = fresh_services
    with pytest.raises(ValueError, match="no codec"):
        link.sound(pairs.h_ul, codec="<b>")
    for _ in range(60):
        link.report(pairs.h_dl[:64], link.sound(pairs.h_ul[:64], codec="uplink-only"), check=False)
    page.goto(bs.addresses.http)
    expect(page.locator("#problems")).to_contain_text("The store of soundings is full")
    expect(page.locator("#store-soundings")).to_have_class("error")
    expect(page.locator("#stages")).to_contain_text("prepare")
    expect(page.locator("#calls .error", has_text="INVALID_ARGUMENT")).to_have_count(1)
    expect(page.locator("#try")).to_be_hidden()


def test_health_banner_shows_and_clears_problems(page, fresh_services):
    ue, bs, _ = fresh_services
    problems = page.locator("#problems")
    state = page.locator("#state")
    page.goto(ue.addresses.http)
    expect(state).to_contain_text("Healthy")
    bs.process.send_signal(signal.SIGSTOP)
    try:
        expect(problems).to_have_text(
            re.compile(r"The BS at .* does not respond.* since \d\d:\d\d:\d\d")
        )
        expect(state).to_have_text("Not healthy")
    finally:
        bs.process.send_signal(signal.SIGCONT)
    expect(problems).to_be_hidden()
    bs.process.kill()
    expect(problems).to_contain_text("cannot be reached")
    ue.process.kill()
    expect(problems).to_contain_text("This service does not respond. Its last response was at")
    expect(page.locator("main")).to_have_css("opacity", "0.4")


def test_the_api_docs_work_offline(page, services):
    page.goto(f"{services[0].addresses.http}/docs")
    page.get_by_text("/v1/report").click()
    page.get_by_role("button", name="Execute").click()
    response = page.locator(".live-responses-table tbody")
    expect(response.locator(".response-col_status")).to_have_text("200")
    expect(response).to_contain_text("precoder")
