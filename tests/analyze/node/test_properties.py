"""What must hold of every analysis."""

import random
from dataclasses import replace

import pytest

from linkprobe.analyze.compare.many_hosts import NODE_MISSING
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.fleet.latest import NODE_STALE
from linkprobe.analyze.fleet.outliers import NODE_OUTLIER
from linkprobe.analyze.model.alert import Alert, Severity, Verdict, exit_code
from linkprobe.analyze.model.method import Kind, group_matrices, main_first, main_test, to_test
from linkprobe.analyze.model.rule_names import RULE_NAMES
from linkprobe.analyze.node.judge import CHECKS, analyze
from linkprobe.analyze.node.starting_policy import starting_policy
from linkprobe.analyze.policy.file import Expected, ExpectedLinks, Policy
from linkprobe.analyze.policy.load import load_policy
from linkprobe.schemas.capture import to_table
from linkprobe.schemas.tables import Cell, Check
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, Initiator, LinkClass, Load, Origin, Outcome
from tests.analyze.node.editing import keeping, only_failure, renumbered, slowed, with_devices
from tests.support import simulated


def with_random_faults(seed):
    """A few faults at once, overlapping or not, so that blame has choices to make."""
    chance = random.Random(seed)
    capture = chance.choice(
        [
            simulated("h100-switch-8", "lanes-down:3:1", quick=True),
            simulated("mi300x-8", "slow:2-5:0.5", quick=True),
            simulated("a100-bridged-4", "corrupt:0-2", quick=True),
            simulated("geforce-bridged-4"),
        ]
    )
    for _ in range(chance.randint(1, 4)):
        one, other = (device.id for device in chance.sample(capture.devices, 2))
        place = chance.choice([{"touching": one}, {"src": one}, {"src": one, "dst": other}])
        capture = slowed(capture, chance.choice([0.1, 0.5, 0.7, 0.88]), **place)
    return capture, chance


@pytest.mark.parametrize("seed", range(20))
def test_renumbering_gpus_renumbers_the_findings_and_changes_nothing_else(seed):
    capture, chance = with_random_faults(seed)
    ids = [device.id for device in capture.devices]
    names = dict(zip(ids, chance.sample(ids, len(ids)), strict=True))

    def essence(analysis, rename):
        findings = [
            (
                alert.rule,
                alert.severity,
                sorted(rename.get(gpu, gpu) for gpu in alert.gpus),
                sorted((rename.get(src, src), rename.get(dst, dst)) for src, dst in alert.pairs),
                len(alert.cells),
                alert.causes,
                alert.summary.rpartition(": ")[2],
            )
            for alert in analysis.alerts
        ]
        return analysis.verdict, analysis.unchecked, sorted(findings)

    assert essence(analyze(capture), names) == essence(analyze(renumbered(capture, names)), {})


@pytest.mark.parametrize("seed", range(8))
def test_row_order_does_not_matter(seed):
    capture, chance = with_random_faults(seed)

    def shuffled(rows):
        order = chance.sample(range(len(rows)), len(rows))
        return tuple(rows[place] for place in order) if isinstance(rows, tuple) else rows.take(order)

    tables = {
        name: shuffled(getattr(capture, name)) for name in ("devices", "links", "state", "samples", "checks")
    }
    first, second = analyze(capture), analyze(replace(capture, **tables))
    assert replace(second, capture=None) == replace(first, capture=None)
    assert list(second.estimates) == list(first.estimates)


@pytest.mark.parametrize("rounds", [{0}, {0, 1}, set(range(8))])
def test_a_partial_capture_never_passes_and_can_still_fail(rounds):
    whole = simulated("a100-bridged-4")
    partial = replace(keeping(whole, round=rounds), run=replace(whole.run, complete=False))
    analysis = analyze(partial)
    assert analysis.verdict == "inconclusive" and "partial" in analysis.remarks[0]
    assert analyze(slowed(partial, 0.1, src="gpu0", dst="gpu1", route="native")).verdict == "fail"


def test_a_captures_text_never_reaches_a_command_or_the_terminal():
    capture = simulated("a100-bridged-4", "pcie-width:1:8", quick=True)
    alert = only_failure(with_devices(capture, bus_address="$(reboot)", serial="\x1b[2J\n"))
    assert "reboot" not in alert.next
    assert alert.message.isprintable()


@pytest.mark.parametrize(
    ("verdict", "severity", "codes"),
    [
        (Verdict.PASS, Severity.NOTE, [0, 0, 0]),
        (Verdict.INCONCLUSIVE, Severity.NOTE, [3, 0, 0]),
        (Verdict.FAIL, Severity.WARNING, [1, 1, 0]),
        (Verdict.FAIL, Severity.CRITICAL, [1, 1, 1]),
    ],
)
def test_exit_codes(verdict, severity, codes):
    alerts = [Alert(rule="slow-link", severity=severity, summary="", message="")]
    assert [
        exit_code(verdict, alerts, level) for level in (None, Severity.WARNING, Severity.CRITICAL)
    ] == codes


def test_every_rule_is_checked_or_unchecked_and_can_be_silenced():
    analysis, names = analyze(simulated("single-gpu")), {rule.name for rule in CHECKS}
    assert sorted([*analysis.checked, *(entry.rule for entry in analysis.unchecked)]) == sorted(names)
    assert set(RULE_NAMES) == names | {
        rule.name for rule in (REGRESSION, NODE_OUTLIER, NODE_MISSING, NODE_STALE)
    }


def odd_rows(chance, rows, **choices):
    """Some rows dropped, and some fields given values that are valid and that no machine would report."""
    edits = (
        {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.15}
        for _ in rows
    )
    return tuple(replace(row, **edit) for row, edit in zip(rows, edits, strict=True) if chance.random() < 0.9)


@pytest.mark.parametrize("seed", range(40))
def test_any_valid_capture_gets_a_verdict(seed, tmp_path):
    chance = random.Random(seed)
    capture = simulated(chance.choice(["a100-bridged-4", "geforce-bridged-4", "nvlink-pair-2", "single-gpu"]))
    numbers = [None, -1, 0, 1, 3, 10**15]
    ends = [device.id for device in capture.devices] + ["host0", "host7"]
    wrong = [
        Check(
            chance.choice(ends),
            chance.choice(ends),
            outcome=chance.choice(list(Outcome)),
            attempt=chance.randint(1, 2),
            load=chance.choice(list(Load)),
        )
        for _ in range(chance.choice([0, 0, 1, 9]))
    ]
    devices = odd_rows(
        chance,
        capture.devices * 9,
        status=list(DeviceStatus),
        model=[None, "", "NVIDIA H200", "AMD Instinct MI250"],
        slot_max_width=numbers,
        slot_max_generation=numbers,
        memory_limit_gb_per_s=numbers,
        pcie_bridges=[(), ("a",), ("a", "b", "b")],
    )
    for end in chance.sample(ends[:-1], 2):
        capture = slowed(capture, chance.choice([1e-6, 0.5, 1, 1e6, (1, 0.01, 50)]), touching=end)
    kept = chance.choice([1, 1, 0.5, 0.02])
    capture = replace(
        capture,
        run=replace(
            capture.run,
            origin=chance.choice(list(Origin)),
            timer_tick_seconds=chance.choice([None, 1e-6, 1e9]),
        ),
        devices=tuple({device.id: device for device in devices}.values()),
        links=odd_rows(
            chance,
            capture.links,
            link_class=list(LinkClass),
            nominal_gb_per_s=numbers,
            link_count=numbers,
            pcie_width=numbers,
            peer_access=[None, True, False],
        ),
        state=odd_rows(chance, capture.state, number=numbers, text=[None, "", "thermal"], name=list(Fact)),
        samples=capture.samples.filter([chance.random() < kept for _ in range(len(capture.samples))]),
        checks=to_table(Check, wrong),
    )
    floors = {link_class: ExpectedLinks(2, 4, True, 20.0) for link_class in LinkClass}
    analysis = analyze(capture, chance.choice([None, Policy(expected=Expected(3, "A100", 4, 16, floors))]))
    assert (analysis.verdict == "fail") == any(alert.severity != "note" for alert in analysis.alerts)
    assert all(alert.summary and alert.message and alert.next for alert in analysis.alerts)
    (tmp_path / "site.toml").write_text(starting_policy(analysis), "utf-8")
    assert load_policy(tmp_path / "site.toml").expected.gpus <= len(capture.devices)


@pytest.mark.parametrize("other", [{"bytes": 2**28, "initiator": Initiator.DST}, {"bytes": None}])
def test_the_rules_and_the_views_take_the_same_measurement_as_the_main_one(other):
    cells = [push := Cell("gpu0", "gpu1", bytes=2**26), replace(push, **other)]
    assert main_test(group_matrices(dict.fromkeys(cells)), Kind.PEER) == to_test(min(cells, key=main_first))
