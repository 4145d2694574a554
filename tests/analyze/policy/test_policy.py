import pickle
from dataclasses import replace

import pytest
from msgspec import inspect, structs

from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.node.starting_policy import starting_policy
from linkprobe.analyze.policy.file import Expected, ExpectedLinks, Margins, Policy
from linkprobe.analyze.policy.load import load_policy
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.vocabulary import LinkClass
from linkprobe.schemas.write import write_capture
from tests.analyze.node.editing import failures, imported, only_failure, outcome, slowed, with_devices
from tests.support import ROOT, simulated

SAMPLE = """\
format = 1
[margins]
pcie = 0.2
[silence]
throttled = "capped on purpose"
[expect]
gpus = 4
[expect.links.direct-link]
min_gb_per_s = 200
"""


@pytest.fixture
def policy_from(tmp_path):
    def load(content):
        file = tmp_path / "site.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_policy(file)

    return load


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        f"```toml\n{SAMPLE}```".replace(" ", "\xa0"),
    ],
)
def test_a_policy_reads_however_it_was_saved(policy_from, content):
    assert policy_from(content) == Policy(
        Margins(pcie=0.2),
        {"throttled": "capped on purpose"},
        Expected(gpus=4, links={LinkClass.DIRECT_LINK: ExpectedLinks(min_gb_per_s=200)}),
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("pcie =", "pci =", "unknown key margins.pci. Did you mean pcie?"),
        ("[margins]", "[margin]", "unknown key margin. Did you mean margins?"),
        ("throttled", "throtled", "unknown key silence.throtled. Did you mean throttled?"),
        ("direct-link", "direct_link", "unknown key expect.links.direct_link. Did you mean direct-link?"),
        ("0.2", "20", "margins.pcie is 20. Give a share between 0 and 1"),
        ("0.2", "nan", "margins.pcie is nan"),
        ('"capped on purpose"', "true", "Give the reason"),
        ("gpus = 4", 'gpus = "4"', "expect.gpus is '4'. Give a whole number"),
        ("200", "-1", "expect.links.direct-link.min_gb_per_s is -1. Give GB/s above zero"),
        ("gpus = 4", "gpus = true", "expect.gpus is true"),
        ("gpus = 4", 'model = " "', "expect.model is ' '. Give the model's name"),
        ("[margins]\npcie", "margins", "margins is 0.2. Give a table"),
        ("format = 1", "format = true", "format = 1"),
        ("format = 1", "", "format = 1"),
        ("format = 1", "format = 2\nnew = 1", "Upgrade linkprobe"),
        ("gpus = 4", "gpus: 4", "line 7"),
    ],
)
def test_a_mistake_names_the_file_the_cause_and_the_remedy(policy_from, old, new, words):
    with pytest.raises(LinkprobeError, match=r"site\.toml") as refusal:
        policy_from(SAMPLE.replace(old, new))
    assert words in str(refusal.value)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(LinkprobeError, match=r"Cannot read .*none\.toml: No such file"):
        load_policy(tmp_path / "none.toml")


def test_a_reason_keeps_its_spelling(policy_from):
    reason = "R\u012bga \U0001f468\u200d\U0001f3a8"
    assert policy_from(SAMPLE.replace("capped on purpose", reason)).silenced == {"throttled": reason}


def test_a_policy_can_be_sent_to_another_process(policy_from):
    assert pickle.loads(pickle.dumps(policy_from(SAMPLE))) == policy_from(SAMPLE)


def test_each_margin_describes_itself():
    assert all(field.type.extra_json_schema["description"] for field in inspect.type_info(Margins).fields)


def test_margins_move_the_line():
    capture = slowed(simulated("a100-bridged-4"), 0.85, src="gpu0", dst="gpu1", bytes=256 * 2**20)
    assert analyze(capture).verdict == "fail"
    assert analyze(capture, Policy(Margins(direct_pair=0.2))).verdict == "pass"


def test_silence_hides_a_finding_without_passing_it_to_the_next_rule():
    capture = simulated("a100-bridged-4", "pcie-width:1:8", quick=True)
    analysis = analyze(capture, Policy(silenced={"link-degraded": "x8 risers"}))
    assert (analysis.verdict, analysis.alerts) == ("pass", ())
    (entry,) = (entry for entry in analysis.unchecked if entry.silenced)
    assert entry.rule == "link-degraded" and "x8 risers" in entry.reason and "1 finding" in entry.reason


def test_silencing_one_rule_does_not_waive_the_policys_own_floor():
    capture = slowed(simulated("a100-bridged-4"), 0.5, src="gpu0", dst="gpu1")
    floor = Expected(links={LinkClass.DIRECT_LINK: ExpectedLinks(min_gb_per_s=200)})
    alert = only_failure(capture, Policy(silenced={"slow-link": "known"}, expected=floor))
    assert (alert.rule, alert.pairs) == ("unexpected-topology", (("gpu0", "gpu1"),))


@pytest.mark.parametrize("machine", ["a100-bridged-4", "geforce-bridged-4", "single-gpu", "nvlink-pair-2"])
def test_a_starting_policy_passes_the_next_healthy_machine(policy_from, machine):
    policy = policy_from(starting_policy(analyze(simulated(machine))))
    analysis = analyze(simulated(machine, seed=5), policy)
    assert analysis.verdict == "pass" and "unexpected-topology" in analysis.checked


def test_a_starting_policy_catches_what_siblings_cannot(policy_from):
    good = simulated("a100-bridged-4")
    policy = policy_from(starting_policy(analyze(good)))
    uniformly_slow = slowed(good, 0.7, touching={"host0", "host1"})
    assert analyze(uniformly_slow).verdict == "pass"
    assert outcome(uniformly_slow, policy) == ("fail", ["unexpected-topology"])
    assert only_failure(simulated("a100-bridged-4", "slow-all:0.7"), policy).gpus == ()
    assert only_failure(with_devices(good, {"gpu2"}, model="Another GPU"), policy).gpus == ("gpu2",)
    more_gpus = replace(policy, expected=structs.replace(policy.expected, gpus=5))
    assert only_failure(good, more_gpus).summary == "whole machine: 4 GPUs, and the policy expects 5"
    assert {alert.rule for alert in failures(simulated("geforce-bridged-4"), policy)} == {
        "unexpected-topology"
    }


@pytest.mark.parametrize("fault", ["pcie-width:1:8", "lanes-down:3:1", "misclassed:0-1"])
def test_a_fault_that_the_policy_sees_too_is_still_one_finding(policy_from, fault):
    policy = policy_from(starting_policy(analyze(simulated("a100-bridged-4"))))
    assert (
        "the policy expects" in only_failure(simulated("a100-bridged-4", fault, quick=True), policy).message
    )


def test_a_starting_policy_from_an_import_keeps_a_strange_model_name_as_text(policy_from):
    capture = imported(2, lambda *_: 26, model='A "GPU" \\ \u00e9')
    policy = policy_from(starting_policy(analyze(capture)))
    assert policy.expected.model == 'A "GPU" \\ \u00e9'
    assert outcome(capture, policy) == ("pass", [])


def test_the_command_writes_a_policy_and_never_overwrites_one(cli, tmp_path):
    write_capture(simulated("nvlink-pair-2"), tmp_path / "good")
    write_capture(simulated("nvlink-pair-2", "staged:0-1"), tmp_path / "bad")
    file = tmp_path / "site.toml"
    assert cli("policy", tmp_path / "good", "-o", file).code == 0
    assert cli("analyze", tmp_path / "good", "--policy", file).code == 0
    assert cli("policy", tmp_path / "bad", "-o", file).code == 2
    assert cli("policy", tmp_path / "good", "-o", "-").out == file.read_text("utf-8")
    (tmp_path / "log.txt").write_text("[1.000000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n")
    assert "lists no GPU" in cli("policy", tmp_path / "log.txt", "-o", "-").err
    assert "verdict is fail" in cli("policy", tmp_path / "bad", "-o", "-").err


def test_the_manuals_example_is_a_policy_that_a_healthy_node_meets(policy_from):
    example = (ROOT / "docs/policy.md").read_text("utf-8").split("```toml")[1].split("```")[0]
    assert outcome(simulated("h100-switch-8"), policy_from(example)) == ("pass", [])
