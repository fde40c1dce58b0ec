"""The summaries, recommendations and HTML page of an evaluation."""

import csv
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from csilink.codecs import load
from csilink.lab.evaluation.comparison import compare_codecs
from csilink.lab.evaluation.efficiency import compute_mu_efficiency, compute_su_efficiency
from csilink.lab.evaluation.stationary import build_mu_block, iter_stationary_blocks
from csilink.lab.report.confidence import compute_margin, compute_sgcs_interval
from csilink.lab.report.page import write_report
from csilink.lab.report.recommendations import describe_best_families, recommend_codecs
from csilink.lab.report.result import Origin, Result
from csilink.lab.report.summary import summarise_comparison
from csilink.lab.report.tables import build_tr38843_table
from support import invoke_cli

HOSTILE_NAME = "=<b>$x_1$</b>"
VERSION_1_COLUMNS = """codec bits mean_bits sgcs sgcs_low sgcs_high sgcs_shuffled sgcs_p5 sgcs_los
sgcs_p5_los sgcs_nlos sgcs_p5_nlos efficiency_1_user efficiency_4_users share_of_ideal_1_user
share_of_ideal_4_users given ue_parameters bs_parameters ue_operations bs_operations training
fingerprint gain_over_etype2 etype2_at_bits etype2_bits_to_match source cell conditions seed tdd
samples intervals_over format_version"""


def test_sgcs_interval_has_95_percent_coverage_only_when_clustered_by_site():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(6), 50)
    draws = 0.5 + rng.normal(0, 0.05, (600, 6))[:, site] + rng.normal(0, 0.05, (600, 300))

    def measure_coverage(site_labels):
        intervals = [compute_sgcs_interval(draw, site_labels) for draw in draws]
        return np.mean([low < 0.5 < high for low, high in intervals])

    assert 0.93 < measure_coverage(site) < 0.97
    assert measure_coverage(None) < 0.5


@pytest.fixture(scope="module")
def comparison(pairs):
    """Seven codecs, of which the third has `HOSTILE_NAME`. Sample 0 is invalid."""
    names = "pathcode-6", "pathcode-24", "type1", "etype2-pc1", "etype2-pc6", "fetype2-p16-pc2"
    codecs = [load(name) for name in (*names, "uplink-only")]
    codecs[2] = replace(codecs[2], name=HOSTILE_NAME)
    h_ul = pairs.h_ul.copy()
    h_ul[0] = 0
    data = replace(pairs, h_ul=h_ul)
    blocks = iter_stationary_blocks([data[:100], data[100:]])
    single_user = compare_codecs(codecs, blocks, compute_efficiency=compute_su_efficiency)
    mu_blocks = [build_mu_block(data[:200])]
    mu_mimo = compare_codecs(codecs, mu_blocks, compute_efficiency=compute_mu_efficiency)
    return replace(single_user, mu_mimo=mu_mimo)


def test_summary_covers_only_samples_valid_for_all_codecs(comparison, pairs):
    pathcode_6, pathcode_24, _, shortest, longest, rel17, _ = summarise_comparison(comparison)
    data = pairs[1:]
    scores = load("etype2-pc1").feedback(data.h_dl).sgcs[:, 0]
    assert shortest.sgcs == pytest.approx(scores.mean())
    assert shortest.sgcs_p5_nlos == pytest.approx(np.percentile(scores[~data.los], 5))
    assert (shortest.given, pathcode_6.given) == ("payload", "payload and uplink")
    assert shortest.training == ""
    assert " samples" in pathcode_6.training
    assert (pathcode_6.pilot_ports, rel17.pilot_ports) == (0, 16)
    assert longest.mean_bits < 0.8 * longest.bits
    assert pathcode_6.gain_over_etype2 == pytest.approx(pathcode_6.sgcs - shortest.sgcs)
    gains = comparison.scores[0].sgcs - scores
    assert pathcode_6.gain_margin == pytest.approx(compute_margin(gains, data.site))
    assert pathcode_6.etype2_at_bits == shortest.mean_bits < pathcode_24.etype2_bits_to_match
    assert 0.7 < pathcode_6.share_of_ideal_4_users < pathcode_6.share_of_ideal_1_user < 1


def build_synthetic_rows(comparison, points):
    """Return summaries by codec name. `points` maps each name to its mean bits and SGCS."""
    entry = comparison.entries[3]
    score = comparison.scores[3]
    shared_noise = (score.sgcs - score.sgcs.mean()) / 10
    ones = np.ones(len(score.sgcs))
    entries = [replace(entry, codec=replace(entry.codec, name=name)) for name in points]
    scores = [
        replace(score, lengths=bits * ones, sgcs=sgcs + shared_noise)
        for bits, sgcs in points.values()
    ]
    rows = summarise_comparison(replace(comparison, entries=entries, scores=scores, mu_mimo=None))
    return {row.codec: row for row in rows}


POINTS = {
    "etype2-pc1": (60, 0.7),
    "etype2-pc3": (100, 0.8),
    "etype2-pc5": (150, 0.81),
    "etype2-pc6": (200, 0.9),
    "mine-20": (20, 0.6),
    "mine-60": (60, 0.8),
    "mine-150": (150, 0.88),
}


def test_gain_over_etype2_skips_weak_settings_and_is_paired(comparison):
    row = build_synthetic_rows(comparison, POINTS)["mine-150"]
    assert (row.gain_over_etype2, row.etype2_bits_to_match) == pytest.approx((0.03, 180), 1e-4)
    assert row.gain_margin < 1e-6 < 1e-3 < row.sgcs_high - row.sgcs


def test_tr38843_table_lists_best_of_each_family_with_gain_and_bits_saved(comparison):
    rows = build_synthetic_rows(comparison, POINTS)
    labels = [row.payload for row in rows.values()]
    assert labels == ["small", "medium", "", "large", "", "small", "large"]
    cells = build_tr38843_table(list(rows.values())).format_cells()
    assert cells[1][2:] == ["mine-60", "60", cells[1][4], "+14.3%", "0.0%", "33%"]
    assert cells[-1][2:] == ["mine-150", "150", cells[1][4], "+3.5%", "0.0%", ""]


def test_recommend_codecs_adds_best_without_uplink_after_best_with_it(comparison):
    rows = build_synthetic_rows(comparison, POINTS)
    rows["mine-60"] = replace(rows["mine-60"], given="payload and uplink", pilot_ports=8)
    rows["mine-20"] = replace(rows["mine-20"], given="payload and uplink")
    rows["etype2-pc3"] = replace(rows["etype2-pc3"], sgcs=0.82)
    recommendations = recommend_codecs(list(rows.values()))
    assert [(each.bit_limit, each.row.codec, each.is_best) for each in recommendations] == [
        (32, "mine-20", True),
        (64, "mine-60", True),
        (64, "etype2-pc1", False),
        (128, "etype2-pc3", True),
        (256, "etype2-pc6", True),
    ]
    conclusion = describe_best_families(recommendations)
    assert conclusion == "mine is the best of those scored at 2 of 4 payloads; eType II at 2."


@pytest.fixture(scope="module")
def report_path(comparison, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "r.html"
    write_report(path, [Result(comparison)], Origin("<i>mine", "ula32", "", 0, tdd=True))
    return path


def download_text(page, name):
    with page.expect_download() as download:
        page.locator(f"a[download='{name}']").click()
    return download.value.path().read_text()


def test_page_shows_recommendations_first_and_escapes_codec_names(report_path, page):
    page.set_content(report_path.read_text())
    expect(page.locator("h1")).to_contain_text("<i>mine")
    expect(page.locator("#picks tr.best").first).to_be_in_viewport()
    expect(page.locator("#picks")).to_contain_text("16 pilot ports")
    expect(page.locator("#scores th").first).to_have_text("Codec (TDD)")
    expect(page.locator("#scores td:first-child").nth(2)).to_have_text(HOSTILE_NAME)
    expect(page.locator("dl").first).to_contain_text("SGCS: Squared generalised cosine")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    with report_path.with_suffix(".csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert set(VERSION_1_COLUMNS.split()) < set(rows[0])
    cells = [rows[2][name] for name in ("codec", "tdd", "samples", "format_version")]
    assert cells == [f"'{HOSTILE_NAME}", "True", "299", "2"]
    expect(page.locator("#scores td").nth(4)).to_have_text(f"{float(rows[0]['sgcs']):.3f}")

    downloaded_rows = list(csv.DictReader(download_text(page, "scores.csv").splitlines()))
    assert [row["Gain"] for row in downloaded_rows] == [row["gain_over_etype2"] for row in rows]
    assert downloaded_rows[2]["Codec (TDD)"] == f"'{HOSTILE_NAME}"
    assert r"=$<$b$>$\$x\_1\$$<$/b$>$ & 8 & 8 &" in download_text(page, "scores.tex")

    def list_curve_labels(name):
        texts = ElementTree.fromstring(download_text(page, name)).itertext()
        return {text for text in texts if text in [row["codec"].lstrip("'") for row in rows]}

    assert 2 < len(list_curve_labels("distribution.svg")) <= 6
    assert "uplink-only" not in list_curve_labels("rates.svg")
    page.get_by_text("Curves of every family").click()
    assert {"uplink-only", HOSTILE_NAME} <= list_curve_labels("all-rates.svg")


def assert_no_overflow(page):
    """Assert that nothing overflows on a phone, or on A4, whose text is 180 mm wide."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    count_overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.eval_on_selector_all("html, .cards", count_overflowing) == 0
    assert page.locator("img").first.bounding_box()["width"] > 320
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})
    assert page.eval_on_selector_all("html, .table", count_overflowing) == 0
    width, height = re.search(
        rb"MediaBox \[0 0 (\d+)\S* (\d+)", page.pdf(prefer_css_page_size=True)
    ).groups()
    assert (int(width), int(height)) == pytest.approx((595, 842), abs=1)


def test_page_has_no_overflow_on_phone_or_a4(report_path, page):
    page.set_content(report_path.read_text())
    assert_no_overflow(page)


def test_page_compares_moving_users_with_etype2_of_same_prediction_mode(page, tmp_path):
    options = "--samples=4", "--reports=10", "--speed-kmh=3", "--speed-kmh=30", "--rank=2"
    invoke_cli("evaluate", *options, "--codec=type1", "--out", tmp_path / "r.html")
    with (tmp_path / "r.csv").open() as stream:
        rows = {(r["codec"], r["speed_kmh"], r["predicted"]): r for r in csv.DictReader(stream)}
    for predicted in ("False", "True"):
        type1_row, etype2_row = (rows[name, "30", predicted] for name in ("type1", "etype2-pc1"))
        gain = float(type1_row["sgcs"]) - float(etype2_row["sgcs"])
        assert float(type1_row["gain_over_etype2"]) == pytest.approx(gain, abs=1e-5)
    page.set_content((tmp_path / "r.html").read_text())
    expect(page.locator("#streams th")).to_contain_text(["km/h", "Independent", "Predicted"])
    assert "etype2-pc3, predicted" in download_text(page, "rank-2-speeds.svg")
    assert_no_overflow(page)
