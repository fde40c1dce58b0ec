"""The docs' scores, code and links agree with the product."""

import re
import shlex

import pytest
from tools.results import pages, runs
from tools.results.pages import find_row

from csilink.codecs import list_shipped_names
from support import ROOT, invoke_cli, parse_table_row

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STALE_MESSAGE = "scores changed: run python -m tools.results"


def assert_matches_stored(name, actual, sgcs_tolerance):
    def index_sgcs(rows):
        return {(row.codec, row.rank, row.mode): row.sgcs for row in rows}

    expected = runs.load_stored_rows(name)
    assert index_sgcs(actual) == pytest.approx(index_sgcs(expected), abs=sgcs_tolerance), (
        STALE_MESSAGE
    )
    assert [row.fingerprint for row in actual] == [row.fingerprint for row in expected], (
        STALE_MESSAGE
    )
    expected_bits = [row.mean_bits for row in expected]
    assert [row.mean_bits for row in actual] == pytest.approx(expected_bits, rel=0.02), (
        STALE_MESSAGE
    )


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_generated_tables_match_stored_scores(page):
    text = page.read_text("utf-8")
    assert text.count("<!-- table ") == text.count("<!-- end -->") > 0
    assert text == pages.fill_tables(text), "run python -m tools.results ''"


@pytest.mark.parametrize("name", runs.PROBES)
def test_probe_scores_match_stored_scores(name, tmp_path):
    invoke_cli("evaluate", *shlex.split(runs.PROBES[name]), "--out", tmp_path / "probe.csv")
    # Another CPU may round a sample across a decision's boundary.
    assert_matches_stored(name, runs.read_rows(tmp_path / "probe.csv"), 0.003)


def test_probes_cover_all_shipped_codecs_with_fingerprints_of_tables():
    for table, probe in (("florence-line", "probe-line"), ("uma-panel", "probe-panel")):
        for row in runs.load_stored_rows(probe):
            assert find_row(table, row.codec).fingerprint == row.fingerprint, STALE_MESSAGE
    scored = {
        row.codec for name in ("probe-line", "probe-panel") for row in runs.load_stored_rows(name)
    }
    assert scored >= set(list_shipped_names())


def test_full_ula_evaluation_matches_readme_scores():
    names = "uplink-only", "pathcode-6", "pursuit-30", "etype2-pc4"
    output = invoke_cli("evaluate", *(f"--codec={name}" for name in names))
    for name in names:
        expected = find_row("florence-line", name).sgcs
        assert float(parse_table_row(output, name)[1]) == pytest.approx(expected, abs=0.0011), (
            STALE_MESSAGE
        )


def test_readme_claims_hold_in_stored_scores():
    for codec in ("pursuit-48", "pursuit-60", "pursuit-84", "pursuit-q4"):
        row = find_row("uma-panel", codec)
        assert row.etype2_bits_to_match / row.mean_bits > 2
    for codec in ("pathcode-24", "fetype2-p4-pc3", "fetype2-p8-pc3"):
        assert pages.compute_sgcs_gain("florence-line", "pursuit", codec) > 0
    for run in ("uma-panel", "florence-line"):
        assert find_row(run, "fetype2-p16-pc2").gain_over_etype2 > 0.01
    for speed, is_better in ((3, True), (30, False)):
        pursuit = find_row("moving", "pursuit-30", speed_kmh=speed, tracked=True, predicted=True)
        etype2 = find_row("moving", "etype2-pc6", speed_kmh=speed, predicted=True)
        assert etype2.mean_bits > 8 * pursuit.mean_bits
        assert (pursuit.sgcs > etype2.sgcs) == is_better
    assert pages.compute_sgcs_gain("uma-panel", "pursuit", "pathcode-30") > 0
    for run, codec in (("florence-line", "pathcode-48"), ("uma-panel", "pathcode-84")):
        assert abs(pages.compute_sgcs_gain(run, "pursuit", codec)) < 0.005


@pytest.mark.examples
@pytest.mark.parametrize("name", pages.HEADLINE_CODECS)
def test_readme_runs_reproduce_stored_scores(name, tmp_path):
    assert_matches_stored(name, runs.read_rows(runs.execute_run(name, tmp_path)), 0.001)


@pytest.mark.parametrize("scheme", ["dual-imrunet", "dual-imrunet-ne", "transnet"])
def test_paper_schemes_score_higher_with_more_bits(scheme):
    sgcs_6, sgcs_24, sgcs_156 = (
        find_row("florence-line", f"{scheme}-{bits}").sgcs for bits in (6, 24, 156)
    )
    assert sgcs_6 < sgcs_24 < sgcs_156
    assert sgcs_156 >= sgcs_6 + 0.01


@pytest.mark.parametrize("scheme", ["dual-imrunet-ne", "transnet"])
def test_paper_page_states_scores_of_shipped_bundles(scheme):
    scores = (f"{find_row('florence-line', f'{scheme}-{bits}').sgcs:.3f}" for bits in (6, 24, 156))
    assert f"| `{scheme}` | {' | '.join(scores)} |" in (ROOT / "docs/paper.md").read_text("utf-8")


def test_python_blocks_in_docs_run(services):
    ue, bs = (child.addresses for child in services)
    for page in ("README.md", "docs/python.md", "docs/http.md"):
        code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
        for default_address, address in (
            ("127.0.0.1:50051", ue.grpc),
            ("127.0.0.1:50052", bs.grpc),
            ("http://127.0.0.1:8001", ue.http),
        ):
            code = code.replace(default_address, address)
        assert code
        exec(code.replace("json={", "trust_env=False, json={"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs
