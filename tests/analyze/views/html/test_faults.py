"""How a fault shows in the tables, and the way there from its finding."""

import re

import pytest

from linkprobe.analyze.model.method import Kind, group_matrices, main_test
from linkprobe.analyze.views.html.squares import Squares
from linkprobe.schemas.units import MIB
from tests.analyze.views.html.pages import (
    analysis_of,
    figures,
    pairs_of,
    report_of,
    show_cells,
    switch,
    traces,
)

PAIR, BRIDGED = "nvlink-pair-2", "a100-bridged-4"


def shares_of_expected(analysis):
    squares, matrices = Squares(analysis), group_matrices(analysis.estimates)
    test = main_test(matrices, Kind.PEER)
    return {pair: squares[test.cell(*pair)].of_siblings for pair in matrices[test]}


@pytest.mark.parametrize(
    ("machine", "fault", "share", "directions"),
    [
        ("h100-switch-8", "lanes-down:3:6", 12 / 18, 14),
        (BRIDGED, "lanes-down:0:4", 8 / 12, 2),
        ("h100-switch-8", "lanes-down:3:18", 0.11, 14),
        ("v100-mesh-8", "lanes-down:3:1", 1 / 2, 2),
    ],
)
def test_links_that_were_lost_show_as_a_share_of_the_healthy_ones(machine, fault, share, directions):
    shares = shares_of_expected(analysis_of(machine, fault, quick=True))
    short = [one for one in shares.values() if one is not None and one < 0.8]
    assert short == pytest.approx([share] * directions, abs=0.03)


def test_the_page_says_that_a_pair_is_set_against_healthy_links(visit):
    page = visit(report_of(BRIDGED, "lanes-down:0:4", quick=True))
    switch(page, "pairs", "Show", "% of expected")
    assert figures(page, "pairs")["gpu0", "gpu1"] in ("66%", "67%", "68%")
    assert re.search(r"6\d% of 2[67]\d on healthy links", page.inner_text("#pairs .both-ways"))


def test_a_finding_opens_its_test_shows_the_panel_on_a_phone_and_is_in_the_history(visit):
    page = visit(report_of("h100-switch-8", "error:7-2", quick=True, sizes=(MIB, 64 * MIB)), width=390)
    page.set_viewport_size({"width": 390, "height": 700})
    link, panel = page.locator("#finding-1 .to-cells"), page.locator("#pairs .figures")

    def assert_shown():
        page.locator("#pairs .spotlight").wait_for()
        test = page.inner_text("#pairs .sheet:visible caption strong")
        assert test == "DMA push, 1 MiB"
        assert f"({test})" in page.inner_text("#finding-1 .evidence")
        assert pairs_of(page, ".chosen.lit:has(:focus)") == {("gpu7", "gpu2")}
        box = panel.bounding_box()
        assert 0 <= box["y"] <= 700 - box["height"]

    link.click()
    assert_shown()
    page.go_back()
    page.locator("#pairs .spotlight").wait_for(state="hidden")
    assert pairs_of(page, ".lit") == set()
    assert 0 <= link.bounding_box()["y"] < 700
    page.go_forward()
    assert_shown()
    page.get_by_role("button", name="Show all cells").click()
    link.click()
    assert_shown()
    page.reload()
    assert_shown()


def test_a_copy_that_hung_says_so_in_every_scale_and_in_the_tests_that_it_missed(visit):
    page = visit(report_of(PAIR, "hang:0-1", quick=True))
    assert figures(page, "pairs")["gpu0", "gpu1"] == "hung"
    switch(page, "pairs", "Show", "% of nominal")
    assert figures(page, "pairs")["gpu0", "gpu1"] == "hung"
    assert "hung (DMA push, 1 MiB)" in page.inner_text("#pairs .both-ways")
    assert "not measured" not in page.inner_text("#pairs")


def test_an_intermittent_direction_is_marked_and_its_chart_counts_rounds_as_its_finding_does(visit):
    page = visit(report_of(BRIDGED, "flaky:0-1:0.25"))
    assert pairs_of(page, "#pairs .slot.flagged.warning") == {("gpu0", "gpu1")}
    show_cells(page, 1)
    assert "bad in 2 of 8 rounds" in page.inner_text("#pairs .named-in")

    named = re.search(r"in rounds (\d) and (\d)", page.inner_text("#finding-1")).groups()
    there, _ = traces(page, "#pairs .by-round")
    slow = [at for at, rate in enumerate(there["y"]) if rate < max(there["y"]) / 5]
    assert {str(round(there["x"][at])) for at in slow} == set(named)
    assert {re.search(r"round (\d)", there["hovertext"][at])[1] for at in slow} == set(named)
    assert page.locator("#pairs .by-round .xtick").all_text_contents() == list("12345678")


def test_a_finding_leads_to_the_direction_that_its_evidence_quotes(visit):
    page = visit(report_of(BRIDGED, "pcie-width:1:8", quick=True))
    src, dst = page.get_attribute("#finding-1 .to-cells", "data-cell").split()
    assert f"{src} → {dst} runs at" in page.inner_text("#finding-1 .evidence")
