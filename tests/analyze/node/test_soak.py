import json
from dataclasses import replace
from math import log

import jsonschema
import pytest

from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.views.json import render_json
from linkprobe.schemas.capture import to_records, to_table
from linkprobe.schemas.tables import Check, Reading, Sample
from linkprobe.schemas.vocabulary import Fact, Load, Outcome, Phase
from tests.support import ROOT, simulated

FIRST = 3  # the rounds before it are those of --quick


def soak(*faults, machine="gb200-4", **options):
    return simulated(machine, *faults, quick=True, soak_seconds=300, **options)


def found(capture):
    return [(alert.rule, alert.severity, alert.gpus, alert.pairs[:2]) for alert in analyze(capture).alerts]


def slowed(capture, factor, rounds, chosen, loads=tuple(Load)):
    def slow(row):
        hit = row.round - FIRST in rounds and row.load in loads and chosen((row.src, row.dst))
        return replace(row, seconds=row.seconds / factor) if hit else row

    return replace(capture, soak=to_table(Sample, map(slow, to_records(Sample, capture.soak))))


def read(capture, subject, rounds, **values):
    """With other readings in those rounds."""
    rows = [
        row
        for row in to_records(Reading, capture.readings)
        if not (row.subject == subject and row.name in values and row.round - FIRST in rounds)
    ]
    for name, value in values.items():
        kind = "text" if isinstance(value, str) else "number"
        rows += [Reading(round=FIRST + n, subject=subject, name=name, **{kind: value}) for n in rounds]
    return replace(capture, readings=to_table(Reading, rows))


@pytest.mark.parametrize("machine", ["gb200-4", "a100-bridged-4", "mi300a-4", "single-gpu"])
def test_a_healthy_soak_passes_with_its_power_capped(machine):
    capture = soak(machine=machine, heat=True)
    assert "power-cap" in capture.readings["text"].to_pylist()
    analysis = analyze(capture)
    assert (analysis.verdict, [one.summary for one in analysis.alerts if "round" in one.summary]) == (
        "pass",
        [],
    )


@pytest.mark.parametrize("machine", ["gb200-4", "a100-bridged-4", "geforce-bridged-4"])
def test_a_gpu_that_slows_when_hot_is_one_finding_that_says_so(machine):
    (alert,) = (one for one in analyze(soak("hot:3:0.5", machine=machine)).alerts if one.fails)
    assert (alert.rule, alert.gpus) == ("intermittent", ("gpu3",))
    assert "only above 7" in alert.summary
    assert "follows the temperature: gpu3" in alert.message


def test_a_flaky_link_is_named_and_not_put_down_to_heat():
    (alert,) = analyze(soak("flaky:0-1:0.1")).alerts
    assert (alert.rule, alert.pairs[0]) == ("intermittent", ("gpu0", "gpu1"))
    assert "of 62 rounds, from" in alert.summary
    assert "temperature" not in alert.message


def test_a_fault_that_begins_after_the_warming_is_not_put_down_to_heat():
    (alert,) = analyze(slowed(soak(), 0.5, range(45, 99), ("gpu0", "gpu1").__eq__)).alerts
    assert (alert.fails, "temperature" in alert.message) == (True, False)


def test_rare_wrong_bytes_are_counted_and_rule_nothing_out():
    analysis = analyze(soak("rare-corrupt:0-1:0.001"))
    (alert,) = analysis.alerts
    assert (alert.rule, alert.pairs) == ("corrupt-copy", (("gpu0", "gpu1"),))
    wrong = sum(filter(None, analysis.capture.checks["wrong_bytes"].to_pylist()))
    assert f"delivered {wrong} wrong bytes" in alert.message
    links = {(link.src, link.dst): link for link in analysis.soak.links}
    assert (analysis.soak.wrong_bytes, links["gpu0", "gpu1"].wrong_bytes) == (wrong, wrong)
    assert analysis.soak.bit_error_rate_below is links["gpu0", "gpu1"].bit_error_rate_below is None
    assert links["gpu1", "gpu0"].bit_error_rate_below


def test_the_summary_has_the_bytes_verified_and_each_links_worst_round():
    capture = slowed(soak(), 0.9, [20], ("gpu2", "gpu1").__eq__)
    analysis = analyze(capture)
    summary, moved = analysis.soak, sum(row["bytes"] * row["copies"] for row in capture.soak.to_pylist())
    assert summary.verified_bytes == pytest.approx(moved)
    assert summary.bit_error_rate_below == pytest.approx(log(20) / 8 / moved, rel=1e-6, abs=0)
    alone = next(link.alone for link in summary.links if (link.src, link.dst) == ("gpu2", "gpu1"))
    assert (alone.worst_round, alone.worst_gb_per_s / alone.typical_gb_per_s) == (
        21,
        pytest.approx(0.9, abs=0.02),
    )
    jsonschema.validate(
        json.loads(render_json(analysis)), json.loads((ROOT / "analyze/views/schema.json").read_text())
    )


def test_the_figures_of_a_soak_are_those_of_the_check_before_it():
    assert analyze(soak("hot:3:0.5")).estimates == analyze(simulated("gb200-4", quick=True)).estimates


def on_host(pair):
    return pair[0].startswith("host") or pair[1].startswith("host")


@pytest.mark.parametrize(
    ("factor", "rounds", "chosen", "verdict"),
    [
        (0.1, [30], ("gpu0", "gpu1").__eq__, "fail"),
        (0.7, [30], ("gpu0", "gpu1").__eq__, "pass"),
        (0.7, [10, 30, 50], ("gpu0", "gpu1").__eq__, "fail"),
        (0.1, [30], ("host0", "gpu1").__eq__, "pass"),
        (0.1, [30, 50], ("host0", "gpu1").__eq__, "fail"),
        # Other work on the host would do this.
        (0.1, [30], on_host, "pass"),
        (0.5, range(30, 40), on_host, "inconclusive"),
    ],
)
def test_how_many_bad_rounds_make_a_fault(factor, rounds, chosen, verdict):
    assert analyze(slowed(soak(), factor, rounds, chosen)).verdict == verdict


def test_a_link_that_is_slow_only_under_load_is_named():
    capture = slowed(soak(), 0.2, range(30, 40), ("gpu0", "gpu1").__eq__, [Load.SOAK])
    assert found(capture) == [("intermittent", "warning", (), (("gpu0", "gpu1"),))]


def test_rounds_beside_a_job_are_not_held_against_the_links():
    capture = slowed(soak(), 0.2, range(30, 40), lambda pair: "gpu2" in pair)
    assert analyze(capture).verdict == "fail"
    assert analyze(read(capture, "gpu2", range(31, 40), job=4242)).verdict == "inconclusive"


def test_links_that_were_down_for_a_while_are_one_finding_with_their_rates():
    capture = read(
        slowed(soak(), 0.5, range(30, 35), lambda pair: "gpu2" in pair and not on_host(pair)),
        "gpu2",
        range(30, 35),
        links_up=9,
    )
    (alert,) = analyze(capture).alerts
    assert (alert.rule, alert.gpus) == ("intermittent", ("gpu2",))
    assert "as few as 9 of 18 links up in 5 of 62 rounds" in alert.message


def test_both_ends_of_a_wired_link_that_drops_are_one_finding():
    capture = soak(machine="a100-bridged-4")
    for gpu in ("gpu2", "gpu3"):
        capture = read(capture, gpu, [30], links_up=8)
    assert found(capture) == [("intermittent", "warning", (), (("gpu2", "gpu3"), ("gpu3", "gpu2")))]


@pytest.mark.parametrize(("rounds", "severity"), [([30], "note"), ([30, 31, 50], "warning")])
def test_a_pcie_link_that_trains_down_for_a_while(rounds, severity):
    (alert,) = analyze(read(soak(machine="a100-bridged-4"), "gpu1", rounds, pcie_width=8)).alerts
    assert (alert.severity, alert.gpus, "x8 of x16" in alert.summary) == (severity, ("gpu1",), True)


@pytest.mark.parametrize(("share", "severity"), [(0.75, "note"), (0.5, "warning")])
def test_a_clock_that_heat_holds_down(share, severity):
    capture = soak(heat=True)
    top = next(row.number for row in capture.state if row.name == Fact.MAX_CLOCK_MHZ)
    capture = read(
        capture, "gpu1", range(30, 60), clock_mhz=top * share, throttle_reasons="power-cap,thermal"
    )
    assert [one[:3] for one in found(capture)] == [("throttled", severity, ("gpu1",))]


def counting(capture, rounds, seconds):
    """gpu1's PCIe replays rise by 10 in each of those rounds, and the soak is stretched to that time."""
    counter = ("gpu1", Fact.PCIE_REPLAYS)
    count = next(row.number for row in capture.state if (row.subject, row.name) == counter)
    for place in range(62):
        count += 10 * rounds.count(place)
        capture = read(capture, "gpu1", [place], pcie_replays=count)
    last = (*counter, Phase.AFTER)
    state = [
        replace(row, number=count) if (row.subject, row.name, row.phase) == last else row
        for row in capture.state
    ]
    rows = (
        replace(row, start_seconds=row.start_seconds * seconds / 300)
        for row in to_records(Sample, capture.soak)
    )
    return replace(capture, state=tuple(state), soak=to_table(Sample, rows))


@pytest.mark.parametrize(
    ("rounds", "seconds", "severity"),
    [(range(30, 40), 300, "warning"), (range(30, 40), 86400, "note"), ([30] * 10, 86400, "warning")],
)
def test_a_limit_on_stray_errors_holds_for_the_worst_ten_minutes(rounds, seconds, severity):
    (alert,) = analyze(counting(soak(machine="a100-bridged-4"), rounds, seconds)).alerts
    assert (alert.rule, alert.severity) == ("link-degraded", severity)
    assert f"They came in {len(set(rounds))} of 62 rounds" in alert.message


def test_a_copy_that_hung_once_in_a_soak_rules_out_a_pass():
    capture = soak()
    rows = [
        Check(src="gpu0", dst="gpu1", round=30, outcome=outcome, attempt=n)
        for n, outcome in ((1, Outcome.HUNG), (2, Outcome.OK))
    ]
    analysis = analyze(replace(capture, checks=to_table(Check, [*to_records(Check, capture.checks), *rows])))
    assert (analysis.verdict, [alert.rule for alert in analysis.alerts]) == ("inconclusive", ["copy-failed"])


def test_the_report_has_the_soak(cli, tmp_path):
    page = tmp_path / "soak.html"
    result = cli("check", "--simulate", "nvlink-pair-2", "--quick", "--soak", "1m", "--heat", "--html", page)
    for text in (" ".join(result.out.split()), page.read_text()):
        assert "1 min with heat, in 14 rounds" in text
        assert "none wrong, which rules out a bit error rate above" in text
    assert "typical (worst)" in result.out


def test_a_link_that_gives_way_as_soon_as_it_is_loaded_is_named():
    assert found(slowed(soak(), 0.5, range(99), ("gpu0", "gpu1").__eq__))[0][:2] == (
        "intermittent",
        "warning",
    )


@pytest.mark.parametrize(("rounds", "severity"), [(range(100, 105), "warning"), ([50, 99, 150], "note")])
def test_a_long_soak_does_not_dilute_a_loss_that_lasts(rounds, severity):
    capture = simulated("nvlink-pair-2", quick=True, soak_seconds=5 * 3600)
    assert found(slowed(capture, 0.5, rounds, ("gpu0", "gpu1").__eq__, [Load.ALONE]))[0][1] == severity


@pytest.mark.parametrize(
    ("machine", "faults"),
    [("nvlink-pair-2", ["hot:0:0.5"]), ("gb200-4", ["hot:0:0.5", "hot:3:0.5"]), ("gb200-4", ["hot:0:0.7"])],
)
def test_each_hot_gpu_is_one_finding(machine, faults):
    alerts = [one for one in analyze(soak(*faults, machine=machine)).alerts if one.fails]
    assert [(one.gpus, "only above" in one.summary) for one in alerts] == [
        ((f"gpu{fault[4]}",), True) for fault in faults
    ]


@pytest.mark.parametrize(
    ("values", "severity"),
    [
        ({"clock_mhz": 210, "throttle_reasons": "hardware-slowdown"}, "warning"),
        ({"clock_mhz": 210, "throttle_reasons": "power-cap"}, "warning"),
        ({"clock_mhz": 1100, "throttle_reasons": "power-cap"}, "note"),
        ({"memory_clock_mhz": 200, "throttle_reasons": "thermal"}, "warning"),
    ],
)
def test_a_clock_far_below_its_siblings_for_any_reason(values, severity):
    capture = read(soak(machine="a100-bridged-4"), "gpu1", range(5, 62), **values)
    assert [one[:3] for one in found(capture)] == [("throttled", severity, ("gpu1",))]


@pytest.mark.parametrize("table", ["soak", "readings", "checks"])
def test_a_soak_whose_evidence_is_missing_does_not_pass(table):
    rows = getattr(soak(), table)
    kept = rows.filter(
        [number < FIRST + (0 if table == "checks" else 7) for number in rows["round"].to_pylist()]
    )
    assert analyze(replace(soak(), **{table: kept})).verdict == "inconclusive"


def test_single_copies_may_be_slower_than_the_batches_before_them():
    assert found(slowed(soak(), 0.8, range(99), lambda pair: not on_host(pair), [Load.ALONE])) == []


def test_a_width_that_could_not_be_read_is_not_one_that_the_link_trained_at():
    capture = read(soak(machine="single-gpu"), "gpu0", [2], pcie_width=0)
    capture = read(capture, "gpu0", [3, 4], pcie_width=8)
    assert ["x8 of x16 in 2 of" in alert.summary for alert in analyze(capture).alerts] == [True]
