"""Steps and drifts in one host's captures, and in many hosts'."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import pandas as pd
import pytest

from benchmarks.compare_repeats import capture_of
from benchmarks.history_faults import FIRST_DAY, series
from linkprobe.analyze.history.judge import judge_history
from linkprobe.analyze.history.series import slim_snapshot
from linkprobe.analyze.model.method import Kind
from linkprobe.capture.options import parse_suites
from tests.analyze.node.test_collectives import scaled
from tests.simulation import simulate
from tests.support import SHARED, needs_shared

DAYS = 36
MACHINE = "a100-bridged-4"


@cache
def nights(*faults, count=DAYS, host="node", machine=MACHINE):
    """Each has its own noise. Every sixth is a default capture, and the rest are quick."""
    captures = (simulate(machine, faults, seed=n, host=host, quick=bool(n % 6)) for n in range(count))
    return list(map(slim_snapshot, captures))


def to_host(measure, pair):
    return measure.test.kind is Kind.GPU_TO_HOST


def between(first, last, factor):
    return lambda day: factor if first <= day < last else 1


def day_of(time):
    return time and (time - FIRST_DAY).days


def outline(history):
    return [(a.severity, day_of(a.since), day_of(a.recovered_at)) for a in history.alerts]


def with_run(snapshots, first=0, **fields):
    return [
        replace(one, run=replace(one.run, **fields)) if n >= first else one for n, one in enumerate(snapshots)
    ]


def with_driver(snapshots, first):
    def upgraded(one):
        return replace(
            one, properties={k: "595.1" if k[1].name == "driver" else v for k, v in one.properties.items()}
        )

    return [*snapshots[:first], *map(upgraded, snapshots[first:])]


def test_quick_and_default_captures_make_one_healthy_series():
    history = judge_history(series(nights()))
    assert (history.verdict, history.alerts, history.hosts[0].steps) == ("pass", (), ())
    assert all(None not in trace.gb_per_s for trace in history.hosts[0].traces)
    assert [(row.area, row.status) for row in history.coverage] == [
        (area, "judged") for area in ("gpu-pairs", "host-links", "device-memory")
    ]


def test_a_step_is_dated_sized_and_given_its_cause():
    history = judge_history(with_driver(series(nights(), between(20, DAYS, 0.88), to_host), 20))
    assert (history.verdict, outline(history)) == ("fail", [("warning", 20, None)])
    assert "since 2025-01-21" in history.alerts[0].summary and "driver" in history.alerts[0].causes[0]
    assert all(step.ratio.low < 0.88 < step.ratio.high for step in history.hosts[0].steps)


def test_a_drift_is_one_finding():
    history = judge_history(series(nights(), lambda day: 1 - 0.15 * day / DAYS, to_host))
    (alert,) = history.alerts
    assert alert.fails and "drift" in alert.summary


@pytest.mark.parametrize(
    ("factor", "verdict", "alerts"),
    [
        (between(10, 20, 0.8), "pass", [("note", 10, 20)]),
        (between(10, 13, 0.8), "pass", [("note", 10, 13)]),
        (between(17, 18, 0.5), "pass", [("note", 17, 18)]),
        (between(0, 1, 0.5), "pass", []),
        (between(DAYS - 1, DAYS, 0.5), "inconclusive", [("note", DAYS - 1, None)]),
        (between(DAYS - 2, DAYS, 0.5), "fail", [("warning", DAYS - 2, None)]),
        (between(1, DAYS, 0.5), "fail", [("warning", 1, None)]),
        (between(12, DAYS, 1.2), "pass", []),
        (lambda day: 1 if day < 12 else 0.1 if day < 24 else 0.35, "fail", [("warning", 12, None)]),
        (lambda day: 0.5 if day % 3 == 2 else 1, "fail", [("warning", 2, None)]),
        (lambda day: 0.5 if day % 2 else 1, "fail", [("warning", 1, None)]),
        (lambda day: 0.5 if day in (3, 7, 12) else 1, "pass", [("note", 3, 13)]),
        (lambda day: {DAYS - 2: 0.7, DAYS - 1: 0.2}.get(day, 1), "fail", [("warning", DAYS - 2, None)]),
        (between(12, DAYS, 0.98), "pass", []),
        (lambda day: 0.85 ** (day // 12), "fail", [("warning", 24, None), ("warning", 12, None)]),
        (lambda day: 0.8 if day >= 12 and day != 25 else 1, "fail", [("warning", 12, None)]),
        (lambda day: 0.8 if day >= 12 and day != DAYS - 1 else 1, "fail", [("warning", 12, None)]),
        (
            lambda day: 0.8 if 8 <= day < 16 or day >= 26 else 1,
            "fail",
            [("warning", 26, None), ("note", 8, 16)],
        ),
    ],
)
def test_only_a_loss_that_lasts_and_still_stands_fails(factor, verdict, alerts):
    history = judge_history(series(nights(), factor, to_host))
    assert (history.verdict, outline(history)) == (verdict, alerts)


def test_a_link_that_moved_alone_is_named_and_has_its_own_line():
    pair = ("gpu2", "gpu3")
    history = judge_history(series(nights(), between(15, DAYS, 0.7), lambda measure, own: own == pair))
    assert [(alert.pairs, day_of(alert.since)) for alert in history.alerts] == [((pair,), 15)]
    assert history.hosts[0].traces[-1].pairs == (pair,)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("pcie-width:1:8", "PCIe width"), ("lanes-down:1:4", "link count"), ("corrupt:0-2", "wrong bytes")],
)
def test_a_fault_is_one_finding_until_it_is_mended(fault, words):
    broken = [*nights()[:8], *nights(fault, count=6)]
    (alert,) = judge_history(series(broken)).alerts
    assert alert.fails and day_of(alert.since) == 8 and words in alert.message
    assert outline(judge_history(series([*broken, *nights()[8:14]]))) == [("note", 8, 14)]


def partial(machine=MACHINE, **options):
    return slim_snapshot(simulate(machine, seed=99, host="node", quick=True, **options))


@pytest.mark.parametrize("options", [{"devices": ("0", "1")}, parse_suites("host")])
def test_a_capture_without_the_link_neither_hides_nor_mends_its_fault(options):
    for fault in ("slow:2-3:0.5", "corrupt:2-3"):
        captures = [*nights()[:8], *nights(fault, count=6), partial(**options), partial(**options)]
        assert outline(judge_history(series(captures)))[0][1:] == (8, None)
        assert judge_history(series(captures)).verdict == "fail"
        assert judge_history(series(captures[:9] + captures[-2:])).verdict == "inconclusive"


def test_a_class_has_not_recovered_while_one_of_its_links_is_slow():
    dipped = series(nights(), between(10, 20, 0.6), to_host)
    history = judge_history(
        series(dipped, between(20, DAYS, 0.6), lambda m, pair: to_host(m, pair) and "gpu2" in pair)
    )
    assert outline(history) == [("warning", 10, None)] and "has come back" in history.alerts[0].message


def test_wrong_bytes_every_third_night_stand():
    captures = [nights("corrupt:0-2", count=6)[n // 3] if n % 3 == 2 else nights()[n] for n in range(16)]
    (alert,) = judge_history(series(captures)).alerts
    assert alert.severity == "critical" and "5 times" in alert.summary


def test_a_change_of_sizes_starts_a_series_of_its_own():
    later = [
        slim_snapshot(simulate(MACHINE, seed=n, host="node", rounds=3, sizes=(2**30,))) for n in range(10)
    ]
    assert judge_history(series([*nights()[:12], *later[:2]])).verdict == "inconclusive"
    history = judge_history(series([*nights()[:12], *later], between(18, DAYS, 0.7), to_host))
    assert outline(history) == [("warning", 18, None)]


def test_a_drift_that_was_mended_is_a_note():
    history = judge_history(series(nights(), lambda day: 1 - 0.01 * day * (day < 26), to_host))
    ((severity, _, recovered),) = outline(history)
    assert (severity, recovered) == ("note", 26)


def test_a_drift_and_another_links_step_are_told_apart():
    drifting = series(nights(), lambda day: 1 - 0.3 * day / DAYS, lambda _, pair: pair == ("gpu0", "gpu1"))
    history = judge_history(
        series(drifting, between(18, DAYS, 0.6), lambda _, pair: pair == ("gpu2", "gpu3"))
    )
    assert [(alert.pairs, "drift" in alert.summary) for alert in history.alerts] == [
        ((("gpu2", "gpu3"),), False),
        ((("gpu0", "gpu1"),), True),
    ]


def test_collectives_that_now_hang_fail():
    def night(day, *faults):
        return slim_snapshot(
            simulate("gb200-4", faults, seed=day, host="node", quick=True, **parse_suites("all"))
        )

    captures = [*map(night, range(5)), night(5, "nccl-hang:1"), night(6, "nccl-hang:1"), partial("gb200-4")]
    assert outline(judge_history(series(captures))) == [("critical", 5, None)]


def test_a_busy_night_is_no_step():
    captures = [*nights()[:8], *nights("busy:1", count=3), *nights()[8:14]]
    assert judge_history(series(captures)).alerts == ()


def test_hosts_that_stepped_with_one_change_are_one_finding():
    def host(name, day, factor):
        stepped = with_driver(series(nights(), between(day, DAYS, factor), to_host), day)
        return with_run(stepped, host=name)

    history = judge_history([*host("a", 10, 0.85), *host("b", 22, 0.85), *host("c", 15, 1)])
    (alert,) = history.alerts
    assert (alert.hosts, day_of(alert.since)) == (("a", "b"), 10) and "driver" in alert.summary
    assert [one.host for one in history.hosts] == ["a", "b", "c"]
    assert judge_history(host("c.rack1", 15, 1) + host("a", 10, 0.85), host="C").verdict == "pass"


def test_hosts_whose_other_links_slowed_are_not():
    def host(name, chosen):
        return with_run(with_driver(series(nights(), between(10, DAYS, 0.8), chosen), 10), host=name)

    hosts = [*host("a", to_host), *host("b", lambda measure, pair: measure.link_class == "direct-link")]
    assert sorted(alert.hosts for alert in judge_history(hosts).alerts) == [("a",), ("b",)]


def test_two_machines_with_one_name_are_not_one_series():
    other = with_run(series(nights("slow-all:0.8", count=6, host="other")), host="node")
    later = [
        replace(one, run=replace(one.run, started_at=one.run.started_at + timedelta(hours=1)))
        for one in other
    ]
    history = judge_history([*series(nights()[:6]), *later])
    assert ([one.host for one in history.hosts], history.alerts) == (["node", "node #2"], ())


def test_a_new_board_under_the_old_name_is():
    replaced = with_run([*nights()[:6], *nights("slow-to-host:0.8", count=6, host="other")], host="node")
    (alert,) = judge_history(series(replaced)).alerts
    assert alert.fails and "serial" in alert.message


def test_collectives_that_only_some_nights_have_are_followed():
    def night(day):
        suites = {} if day % 2 else parse_suites("all")
        capture = simulate("nvlink-pair-2", seed=day, host="node", quick=True, **suites)
        return slim_snapshot(scaled(capture, 0.7 if day >= 10 else 1))

    (alert,) = judge_history(series([night(day) for day in range(20)])).alerts
    assert alert.fails and "gpu0 and gpu1" in alert.summary and day_of(alert.since) in (9, 10)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_too_few_captures_settle_nothing(count):
    history = judge_history(series(nights()[:count]))
    assert history.verdict == "inconclusive" and "linkprobe compare" in history.remarks[0]


@needs_shared
def test_real_repeats_show_no_step():
    for gpu, timings in pd.read_parquet(SHARED / "measured/repeat-runs.parquet").groupby("gpu"):
        history = judge_history(
            series([slim_snapshot(capture_of(gpu, run)) for _, run in timings.groupby("run")])
        )
        assert (history.verdict, history.alerts, history.hosts[0].steps) == ("pass", (), ())
        assert len(history.hosts[0].traces) == 3


def readdressed(snapshot):
    return replace(
        snapshot,
        devices=tuple(replace(gpu, bus_address="0001" + gpu.bus_address[4:]) for gpu in snapshot.devices),
    )


def test_a_step_that_came_with_new_bus_addresses_is_found():
    days = series(nights()[:16], between(8, 16, 0.5), to_host)
    history = judge_history([*days[:8], *map(readdressed, days[8:])])
    assert (history.verdict, outline(history)) == ("fail", [("warning", 8, None)])


def test_redacted_machines_with_other_addresses_are_not_one_series():
    def redacted(snapshot):
        devices = tuple(replace(gpu, uuid=None) for gpu in snapshot.devices)
        return replace(snapshot, devices=devices, run=replace(snapshot.run, host=None))

    days = series(nights()[:12])
    history = judge_history([redacted(readdressed(one) if n % 2 else one) for n, one in enumerate(days)])
    assert [len(one.times) for one in history.hosts] == [6, 6]
