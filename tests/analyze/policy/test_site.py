"""Shipped policies, sections by model, settings, severities, and the record that they leave."""

import csv
import json
from dataclasses import replace
from hashlib import sha256
from itertools import combinations

import pytest

from linkprobe.analyze.model.platforms import BOARDS
from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.node.starting_policy import starting_policy
from linkprobe.analyze.policy.load import load_policy
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.vocabulary import Fact, Origin
from linkprobe.schemas.write import write_capture
from tests.support import simulated

SITE = """format = 1
[expect]
iommu = ["off", "passthrough"]
[model.H100]
base = "hgx-h100"
expect.driver = "580"
[model.mi300x]
base = "mi300x"
expect.driver = ["6.12", "6.14.14"]
"""


def node(machine="h100-switch-8", *faults, **options):
    return simulated(machine, *faults, quick=True, **options)


@pytest.fixture
def policy(tmp_path):
    def load(text):
        file = tmp_path / "site.toml"
        file.write_text(text if text.startswith("format") else f"format = 1\n{text}")
        return load_policy(file)

    return load


def results(analysis):
    return {one.key: one.result for one in analysis.requirements}


def failing(analysis):
    return [(alert.rule, alert.severity, alert.gpus) for alert in analysis.alerts if alert.fails]


@pytest.mark.parametrize(
    ("machine", "name"),
    [
        ("h100-switch-8", "hgx-h100"),
        ("mi300x-8", "mi300x"),
        ("mi355x-8", "mi355x"),
        ("mi300a-4", "mi300a"),
        ("mi250x-8", "mi250"),
        ("gb200-4", "gb200"),
        ("v100-switch-16", "hgx-2"),
        ("v100-mesh-8", "v100-sxm2"),
        ("a100-bridged-4", "a100-pcie"),
    ],
)
def test_a_shipped_policy_passes_its_own_platform_and_no_other(machine, name):
    analysis = analyze(node(machine), load_policy(name))
    assert (analysis.verdict, set(results(analysis).values())) == ("pass", {"pass"})
    assert results(analyze(node(machine), load_policy("hgx-h200")))["platform"] == "fail"


def test_a_shipped_policy_fails_a_node_that_is_slow_all_over(cli):
    command = ["check", "--simulate", "h100-switch-8", "--policy", "hgx-h100", "--json", "-"]
    assert cli(*command).code == 0
    result = cli(*command, "--fault", "slow-all:0.8")
    unmet = [one["key"] for one in json.loads(result.out)["requirements"] if one["result"] == "fail"]
    assert (result.code, unmet) == (1, ["links.direct-link.min_gb_per_s"])


@pytest.mark.parametrize("name", BOARDS)
def test_a_printed_policy_is_the_shipped_one(cli, policy, name):
    text = cli("policy", name).out
    assert policy(text[text.index("format") :]) == load_policy(name)
    assert load_policy(name).name.sha256 == sha256(text.encode()).hexdigest()


def test_a_file_comes_before_a_name_and_a_wrong_name_is_helped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mi300x").write_text("format = 1\nexpect.gpus = 3")
    assert load_policy("mi300x").expected.gpus == 3
    with pytest.raises(LinkprobeError, match=r"neither a file nor a shipped policy\. Did you mean hgx-h100"):
        load_policy("hgx_h100")


def test_a_mixed_fleet_passes_under_one_file_and_has_a_row_for_each_gpu(cli, tmp_path):
    (site := tmp_path / "site.toml").write_text(SITE)
    nodes = [node(machine, seed=seed) for machine in ("h100-switch-8", "mi300x-8") for seed in (0, 1)]
    for capture in nodes:
        write_capture(capture, tmp_path / "rack" / capture.run.host)
    result = cli("fleet", tmp_path / "rack", "--policy", site, "--csv", "-")
    rows = list(csv.DictReader(result.out.splitlines()))
    assert (result.code, {row["verdict"] for row in rows}) == (0, {"pass"})
    assert sorted((row["host"], row["chassis_serial"], row["serial"]) for row in rows) == sorted(
        (one.run.host, one.run.chassis_serial, gpu.serial) for one in nodes for gpu in one.devices
    )
    assert {row["policy_sha256"] for row in rows} == {sha256(SITE.encode()).hexdigest()}


def test_the_sheet_marks_the_gpu_at_fault_and_lists_missing_hosts(cli, tmp_path):
    write_capture(node("a100-bridged-4", "pcie-width:2:8", host="=cmd()"), tmp_path / "rack/1")
    (hosts := tmp_path / "hosts.txt").write_text("gone")
    result = cli("fleet", tmp_path / "rack", "--expect", hosts, "--csv", "-")
    *gpus, missing = csv.DictReader(result.out.splitlines())
    assert [(row["alerts"], row["pcie_width"]) for row in gpus[1:3]] == [("", "16"), ("link-degraded", "8")]
    assert float(gpus[2]["host_to_gpu_gb_per_s"]) < 0.6 * float(gpus[1]["host_to_gpu_gb_per_s"])
    assert float(gpus[2]["peer_gb_per_s"]) > 200
    assert (gpus[0]["host"], gpus[0]["origin"]) == ("'=cmd()", "simulated")
    assert (missing["host"], missing["verdict"]) == ("gone", "missing")


def test_a_node_gets_its_section_over_the_common_part(policy):
    analysis = analyze(node(), policy(SITE.replace('"580"', '"570"')))
    assert (analysis.policy.name, analysis.policy.section) == ("site.toml", "H100")
    assert results(analysis).items() >= {"iommu": "pass", "gpus": "pass", "driver": "fail"}.items()


@pytest.mark.parametrize(
    ("model", "section"),
    [("NVIDIA H200", "H200"), ("NVIDIA H200 NVL", "h200 nvl"), ("NVIDIA GH200 480GB", None), (None, None)],
)
def test_the_longest_name_of_whole_words_is_chosen(policy, model, section):
    assert policy('[model.H200]\n[model."h200 nvl"]').for_models([model]).name.section == section


def test_a_model_with_no_section_does_not_pass(policy):
    analysis = analyze(node("a100-bridged-4"), policy(SITE))
    assert (analysis.verdict, results(analysis)["model"]) == ("inconclusive", "inconclusive")
    assert "no section for NVIDIA A100" in analysis.remarks[0]
    assert analyze(node("a100-bridged-4"), policy(SITE + "[model.A100]")).verdict == "pass"


@pytest.mark.parametrize(
    ("key", "met", "unmet"),
    [
        ("driver", '"580.178"', '"580.17"'),
        ("firmware", '["2", "1.0"]', '"1.0.1"'),
        ("min_memory_gib", "79", "94"),
        ("min_power_limit_watts", "700", "701"),
        ("acs", '"off"', '"redirect"'),
        ("iommu", '"passthrough"', '["off", "translating"]'),
        ("network", "{ ports = 8, min_gbit_per_s = 400 }", "{ ports = 8, min_gbit_per_s = 800 }"),
    ],
)
def test_each_setting_is_met_or_is_one_finding_or_is_not_known(policy, key, met, unmet):
    good, bad = (analyze(node(), policy(f"[expect]\n{key} = {value}")) for value in (met, unmet))
    assert (good.verdict, results(good)) == ("pass", {key: "pass"})
    assert (len(failing(bad)), results(bad)) == (1, {key: "fail"})
    assert good.requirements[0].measured
    devices = tuple(replace(gpu, firmware=None, memory_bytes=None) for gpu in node().devices)
    blind = replace(node(), run=replace(node().run, driver_version=None), devices=devices, state=(), ports=())
    unknown = analyze(blind, policy(f"[expect]\n{key} = {met}"))
    assert (unknown.verdict, unknown.requirements[0].measured) == ("inconclusive", None)


@pytest.mark.parametrize("fault", ["slow-gpu:3:0.5", "slow-all:0.8", "lanes-down:3:1"])
@pytest.mark.parametrize("setting", ['driver = "1"', 'firmware = "9"'])
def test_a_wrong_version_does_not_hide_another_fault(policy, fault, setting):
    capture = node("h100-switch-8", fault)
    rules = {rule for rule, *_ in failing(analyze(capture, policy(f"[expect]\n{setting}")))}
    assert rules == {failing(analyze(capture))[0][0], "unexpected-topology"}


def test_a_fault_that_a_rule_finds_and_the_policy_forbids_is_one_finding(policy):
    down = analyze(node("h100-switch-8", "nic-down:2"), policy("expect.network.ports = 8"))
    assert ([rule for rule, *_ in failing(down)], results(down)) == (["nic-degraded"], {"network": "fail"})
    low = ("gpu1", Fact.POWER_LIMIT_WATTS)
    state = tuple(replace(row, number=400) if (row.subject, row.name) == low else row for row in node().state)
    capped = analyze(replace(node(), state=state), policy("expect.min_power_limit_watts = 700"))
    assert failing(capped) == [("unexpected-topology", "warning", ("gpu1",))]
    assert "its siblings' 700" in capped.alerts[0].message
    assert capped.requirements[0].measured == "700 W on 7, 400 W on 1"


def test_a_floor_that_a_job_may_have_spoilt_is_not_failed(policy):
    capture = node("a100-bridged-4", "busy:1", "slow-gpu:1:0.5", include_busy=True)
    analysis = analyze(capture, policy("expect.links.direct-link.min_gb_per_s = 200"))
    assert (analysis.verdict, *results(analysis).values()) == ("inconclusive", "inconclusive")


def test_a_severity_can_be_raised_or_lowered_and_says_so(policy):
    narrow = node("a100-bridged-4", "pcie-width:1:8")
    assert failing(analyze(narrow, policy('severity.link-degraded = "critical"')))[0][1] == "critical"
    lowered = analyze(narrow, policy('severity.link-degraded = "note"'))
    assert (lowered.verdict, lowered.alerts[0].message.endswith("from warning to note.")) == ("pass", True)
    assert (
        analyze(narrow, policy('severity.link-degraded = "note"\nexpect.pcie_width = 16')).verdict == "fail"
    )
    odd = replace(node(), devices=(replace(node().devices[0], firmware="0.9"), *node().devices[1:]))
    assert analyze(odd).verdict == "pass"
    assert analyze(odd, policy('[model.H100.severity]\nunlike-siblings = "warning"')).verdict == "fail"


def test_a_severity_holds_between_captures_too(cli, tmp_path):
    for name, faults in (("before", ()), ("after", ("slow-to-host:0.8",))):
        write_capture(node("nvlink-pair-2", *faults), tmp_path / name)
    (site := tmp_path / "site.toml").write_text(
        'format = 1\nseverity.regression = "note"\nseverity.node-missing = "note"'
    )
    (hosts := tmp_path / "hosts.txt").write_text("gone")
    for command in (
        ("compare", tmp_path / "before", tmp_path / "after"),
        ("fleet", tmp_path / "before", "--expect", hosts),
    ):
        assert (cli(*command).code, cli(*command, "--policy", site).code) == (1, 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("expect.driver = 580.65", "expect.driver is 580.65. Give a version in quotes"),
        ("expect.driver = []", "Give a version in quotes"),
        ('expect.iommu = "pt"', 'Give "off", "passthrough" or "translating"'),
        ('severity.unexpected-topology = "note"', "would pass a node that fails the policy"),
        ("expect.acs = false", 'Give "off" or "redirect"'),
        ("expect.network.min_gbit_per_s = 400", "expect.network.ports is missing"),
        ('severity.slow-link = "error"', "Give one of critical, warning, note"),
        ('base = "h100"', "Give one of hgx-2"),
        ("[model.H100]\ngpus = 8", "unknown key model.H100.gpus"),
        ('model = "H100"', "model is 'H100'. Give a table"),
        ("[model.H100]\n[model.h100]", "empty or repeated"),
        ("model.H100.margins.compare_cell = 0.2", "Move it to the top"),
        ('model.H100.silence.regression = "why"', "unknown key model.H100.silence.regression"),
    ],
)
def test_a_mistake_is_named(policy, text, words):
    with pytest.raises(LinkprobeError, match=r"site\.toml") as refusal:
        policy(text)
    assert words in str(refusal.value)


def test_the_settings_that_a_starting_policy_offers_are_met(policy):
    lines = starting_policy(analyze(node())).splitlines()[1:]
    offered = [
        line.removeprefix("# ") if " = " in line else line for line in lines[: lines.index("[margins]")]
    ]
    met = results(analyze(node(seed=1), policy("\n".join(offered))))
    assert met.keys() >= {"driver", "firmware", "min_memory_gib", "acs", "iommu", "network"}
    assert set(met.values()) == {"pass"}


def test_the_page_is_an_acceptance_record(cli, tmp_path):
    write_capture(capture := node(), tmp_path / "node")
    (site := tmp_path / "<b>.toml").write_text(SITE.replace('"580"', '"<i>"'))
    assert cli("analyze", tmp_path / "node", "--policy", site, "--html", tmp_path / "page.html").code == 1
    record = (tmp_path / "page.html").read_text().partition('id="acceptance"')[2].partition("</section>")[0]
    hashed = sha256(site.read_bytes()).hexdigest()
    for text in (
        hashed,
        capture.run.chassis_serial,
        capture.devices[7].serial,
        "at least 18",
        "&lt;i&gt;",
        "&lt;b&gt;",
    ):
        assert text in record


@pytest.mark.parametrize(
    ("faults", "text"),
    [
        (("xid:3:74", "corrupt:3-4"), 'severity.kernel-event = "note"'),
        (("xid:3:48", "ecc:3"), 'severity.kernel-event = "note"'),
        (("pcie-width:3:8",), 'severity.unexpected-topology = "critical"\nexpect.pcie_width = 16'),
        (("slow-gpu:3:0.5", "throttle:3"), 'severity.slow-link = "critical"'),
    ],
)
def test_a_finding_keeps_the_severity_of_the_worst_that_it_holds(policy, faults, text):
    assert analyze(node("h100-switch-8", *faults), policy(text)).alerts[0].severity == "critical"


def test_the_record_does_not_vouch_for_gpus_that_were_left_out():
    analysis = analyze(node("h100-switch-8", "pcie-width:3:8", devices=("0", "1")), load_policy("hgx-h100"))
    (width,) = (one for one in analysis.requirements if one.key == "pcie_width")
    assert (analysis.verdict, width.measured, width.result) == (
        "pass",
        "x16 (only 2 of 8 GPUs)",
        "inconclusive",
    )


def test_a_section_does_not_loosen_the_model_that_the_file_requires(policy):
    assert results(analyze(node(), policy('expect.model = "H100 NVL"\n[model.H100]'))) == {"model": "fail"}


def test_a_paste_that_was_cut_short_does_not_show_that_gpus_are_missing():
    whole = node("nvlink-pair-2")
    cut = replace(
        whole, run=replace(whole.run, origin=Origin.IMPORTED, complete=False), samples=whole.samples[:0]
    )
    assert (
        results(analyze(cut, load_policy("hgx-h100"))).items()
        >= {"gpus": "inconclusive", "links.direct-link.pairs": "inconclusive"}.items()
    )


def test_a_board_of_four_has_a_policy_of_its_own(tmp_path):
    (file := tmp_path / "four.toml").write_text(
        f"gpus = [{'{ numa_node = 0 }, ' * 4}]\n"
        'card = { model = "H100 SXM", architecture = "sm_90", memory_gib = 80, memory_gb_per_s = 3350, '
        "pcie_generation = 5 }\n"
        f"fabric = {{ link_gb_per_s = 25, pairs = {[[*pair, 6] for pair in combinations(range(4), 2)]} }}"
    )
    verdicts = [analyze(node(str(file)), load_policy(name)).verdict for name in ("hgx-h100-4", "hgx-h100")]
    assert verdicts == ["pass", "fail"]
