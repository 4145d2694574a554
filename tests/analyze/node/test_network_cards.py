"""`nic-degraded`: which cards are judged, what counts as a fault, and how it is shown."""

import json
from dataclasses import replace

import pytest

from linkprobe.analyze.model.parts import PartKind
from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.views.html.network import draw_network
from linkprobe.analyze.views.html.node import render_report
from linkprobe.analyze.views.json import render_json
from linkprobe.analyze.views.topology import port_table
from linkprobe.capture.importers.merge import import_files
from linkprobe.capture.simulator.spec import MACHINES, load_machine
from linkprobe.capture.sweep.redact import Redactor
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Port, Run, State
from linkprobe.schemas.vocabulary import Fact, Origin, Phase
from tests.support import SHARED, needs_shared, simulated

SERVERS = [name for name in MACHINES if len(load_machine(name).gpus) == 8]
DOWN = {"state": "down", "gbit_per_s": 40.0}


def passive(*faults, machine="h100-switch-8", **options):
    return simulated(machine, *faults, passive=True, **options)


def own_alerts(capture):
    return [alert for alert in analyze(capture).alerts if alert.fails or alert.rule == "nic-degraded"]


def found(capture):
    return [(alert.severity, alert.part.name.split()[2]) for alert in own_alerts(capture)]


def coverage(capture):
    return next(row for row in analyze(capture).coverage if row.area == "network-cards")


def changed(capture, *numbers, **facts):
    ports = (replace(port, **facts) if n in numbers else port for n, port in enumerate(capture.ports))
    return replace(capture, ports=tuple(ports))


def listing(*cards):
    """As ibstat gives it. Each card is the changes to a healthy port, or a list of those."""
    usual = {"model": "MT4129", "link_layer": "InfiniBand", "state": "active", "gbit_per_s": 400.0}
    ports = [
        (str(number), port)
        for number, card in enumerate(cards)
        for port in (card if isinstance(card, list) else [card])
    ]
    rows = (Port(id=f"mlx5_{n}/1", guid=guid, **usual | port) for n, (guid, port) in enumerate(ports))
    return Capture(Run(origin=Origin.IMPORTED), ports=tuple(rows))


@pytest.mark.parametrize("machine", SERVERS)
def test_a_healthy_server_has_its_cards_judged_and_nothing_said(machine):
    capture = passive(machine=machine)
    assert found(capture) == []
    assert (coverage(capture).judged, coverage(capture).status) == (8, "judged")


@pytest.mark.parametrize(
    ("fault", "command"), [("nic-down:2", "ibstat"), ("nic-width:2:8", "sudo lspci -vv -s 0000:2c:00.0")]
)
def test_a_fault_is_one_finding_on_the_card(fault, command):
    # The cards change no timing, so their rows can be set beside a capture that other tests have made.
    measured = replace(simulated("h100-switch-8"), ports=passive(fault).ports)
    for capture in (measured, *(passive(fault, machine=machine) for machine in SERVERS)):
        (alert,) = own_alerts(capture)
        assert (alert.rule, alert.fails, alert.part.kind) == ("nic-degraded", True, PartKind.NETWORK_CARD)
        assert (alert.gpus, alert.pairs, alert.next) == ((), (), command)
        assert "mlx5_2/1 (0000:2c:00.0, nearest to gpu2" in alert.message


def test_two_faults_of_one_card_are_one_finding():
    capture = changed(passive("nic-width:2:8"), 2, gbit_per_s=200.0)
    (alert,) = analyze(capture).alerts
    assert "runs at 200 Gb/s" in alert.message
    assert "x8 of x16" in alert.message


@pytest.mark.parametrize(
    "cards",
    [
        pytest.param([{}] * 8 + [DOWN] * 2, id="spare cards of the same type"),
        pytest.param([{}] * 8 + [{"gbit_per_s": 200.0}], id="a storage card of the same type"),
        pytest.param([{}] * 8 + [[{"gbit_per_s": 100.0}] * 2 + [DOWN] * 2], id="NVSwitch's management ports"),
        pytest.param([[{}, DOWN]] * 7 + [[DOWN, {}]], id="one port of each card is cabled"),
        pytest.param([{}] * 4 + [DOWN] * 4, id="half are cabled"),
        pytest.param([{}] * 8 + [{"model": "MT4125"}] * 3 + [DOWN | {"model": "MT4125"}], id="management"),
        pytest.param([{}, {}, DOWN], id="too few to tell"),
        pytest.param([DOWN] * 8, id="no network"),
    ],
)
def test_other_purposes_are_no_fault_and_are_not_called_judged(cards):
    capture = listing(*cards)
    assert found(capture) == []
    assert coverage(capture).judged == (8 if len(cards) > 8 or cards[0] == [{}, DOWN] else 0)


@pytest.mark.parametrize(
    ("cards", "severity", "words"),
    [
        ([DOWN] + [{}] * 7, "warning", "mlx5_0/1 is down, while 7 like cards are up at 400 Gb/s"),
        ([[{}, DOWN]] + [[{}, {}]] * 3, "warning", "mlx5_1/1 is down"),
        ([{"gbit_per_s": 100.0}] + [{}] * 3, "warning", "runs at 100 Gb/s, while 3 like cards run at 400"),
        ([{"state": "init"}] + [{}] * 7, "warning", "in state init"),
        ([DOWN] + [{}] * 9, "note", "or be unused"),
    ],
)
def test_a_card_that_is_worse_than_most(cards, severity, words):
    (alert,) = analyze(listing(*cards)).alerts
    assert alert.severity == severity
    assert words in alert.message


def test_the_pci_tree_tells_a_spare_card_from_a_gpus_only_one():
    capture = passive()
    extra = replace(capture.ports[0], id="mlx5_8/1", bus_address="0000:0d:00.0")
    capture = replace(capture, ports=(*capture.ports, extra))
    assert found(changed(capture, 8, **DOWN)) == []
    assert found(changed(capture, 5, **DOWN)) == [("warning", "mlx5_5")]


def test_a_rate_that_was_not_read_is_not_a_low_one():
    capture = changed(passive(), 3, gbit_per_s=None)
    assert (found(capture), coverage(capture).judged) == ([], 7)


def test_a_pcie_link_needs_a_better_sibling_to_fail():
    assert found(changed(passive(), 3, pcie_generation=4)) == [("warning", "mlx5_3")]
    assert found(changed(passive(), 3, pcie_width=8, pcie_max_width=8)) == []
    assert found(changed(passive(), *range(8), pcie_width=8, gbit_per_s=200.0)) == []
    assert {severity for severity, _ in found(changed(passive(), *range(8), pcie_width=8))} == {"note"}


@pytest.mark.parametrize(
    ("counter", "before", "after", "severity"),
    [
        ("link_downed", 1, 2, "warning"),
        ("symbol_error", 0, 500, "warning"),
        ("symbol_error", 0, 2, "note"),
        ("link_downed", 255, 255, "note"),
        ("link_downed", 6, 6, None),
        ("symbol_error", 40, 0, None),
    ],
)
def test_error_counters(counter, before, after, severity):
    kept = [row for row in passive().state if (row.subject, row.text) != ("mlx5_4/1", counter)]
    counts = {Phase.BEFORE: before, Phase.AFTER: after}
    rows = [State("mlx5_4/1", phase, Fact.PORT_ERRORS, count, counter) for phase, count in counts.items()]
    assert found(replace(passive(), state=(*kept, *rows))) == [(severity, "mlx5_4")] * bool(severity)


def test_the_views_show_the_ports_and_mark_the_faulty_card():
    capture = passive("nic-down:2")
    assert "down (polling)" in port_table(capture).rows["mlx5_2/1"]
    assert json.loads(render_json(capture))["ports"][2]["nearest_gpus"] == ["gpu2"]
    canvas = draw_network(analyze(capture))
    assert [box.title.split(",")[0] for box in canvas.boxes if box.flag] == ["mlx5_2/1"]
    assert (len(canvas.boxes), len(canvas.badges)) == (8, 1)


def test_ports_without_a_gpu_make_a_page_on_which_their_text_stays_text():
    capture = changed(listing(DOWN, {}, {}, {}), 0, id="<i>x/1")
    page = render_report(analyze(capture))
    assert "Network cards</h3>" in page
    assert "&lt;i&gt;x/1" in page
    assert "<i>x" not in page


def test_redaction_leaves_no_guid():
    assert all(port.guid for port in passive().ports)
    assert [port.guid for port in passive(redact=True).ports] == [None] * 8


def test_redaction_renames_a_device_that_is_named_after_its_guid():
    ids = ("ibx0002c903000000e2/1", "ibx0002c903000000e2/2", "rocex0002c903000000f4/1", "mlx5_0/1")
    rows = [State(port, Phase.BEFORE, Fact.PORT_ERRORS, 3.0, "symbol_error") for port in ids]
    rows.append(State("machine", Phase.BEFORE, Fact.ENVIRONMENT, text="NCCL_IB_HCA=ibx0002c903000000e2"))
    capture = Capture(
        Run(origin=Origin.MEASURED), state=tuple(rows), ports=tuple(Port(id=one) for one in ids)
    )
    capture = Redactor(capture.run, ()).capture(capture)
    assert "0002c9" not in repr((capture.ports, capture.state))
    renamed = ["redacted0/1", "redacted0/2", "redacted1/1", "mlx5_0/1"]
    assert [port.id for port in capture.ports] == [row.subject for row in capture.state[:4]] == renamed


def test_ports_that_no_subnet_manager_has_configured_are_one_note():
    (alert,) = own_alerts(listing(*[{"state": "init"}] * 8))
    assert alert.severity == "note" and "subnet manager" in alert.causes[0]


@needs_shared
def test_published_outputs():
    cases = sorted((SHARED / "evidence").glob("ibstat-*"))
    assert cases
    for case in cases:
        facts, capture = (
            json.loads((case / "case.json").read_text()),
            import_files([str(case / "ibstat.txt")]),
        )
        names = [name for _, name in found(capture)]
        assert bool(names) == (facts["expect"] != "quiet"), case.name
        assert all(name in facts["cause"].split() for name in names)
