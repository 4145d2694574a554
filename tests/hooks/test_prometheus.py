"""The metrics as a real node_exporter serves them, and the alert rules under promtool."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from linkprobe.cli import run as linkprobe
from tests.hooks.support import EXAMPLES, MANUAL, find, free_ports, linux_only, run, server

pytestmark = linux_only

RULES = EXAMPLES / "prometheus" / "alerts.yml"
UNIT_TESTS = EXAMPLES / "prometheus" / "alerts_test.yml"


def promtool(*arguments, **options):
    result = run(find("promtool"), *arguments, **options)
    return result.returncode, result.stdout + result.stderr


def samples_in(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """The text of a faulty node's file and a fleet's, and what node_exporter makes of them."""
    exporter = find("prometheus-node-exporter", "node_exporter")
    folder = tmp_path_factory.mktemp("metrics")
    (folder / "hosts.txt").write_text("absent\n", encoding="utf-8")
    check = ["check", "--simulate", "a100-bridged-4", "--suite", "all", "--fault", "pcie-width:1:8"]
    assert linkprobe([*check, "-o", f"{folder}/node", "--prometheus", f"{folder}/node.prom"]) == 1
    fleet = ["fleet", f"{folder}/node", "--expect", f"{folder}/hosts.txt"]
    assert linkprobe([*fleet, "--prometheus", f"{folder}/fleet.prom"]) == 1

    (port,) = free_ports(1)
    command = [
        exporter,
        f"--web.listen-address=127.0.0.1:{port}",
        "--web.disable-exporter-metrics",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={folder}",
    ]
    with server(command, folder / "log"), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET", "/metrics")
        served = client.getresponse().read().decode()
    return "".join(path.read_text(encoding="utf-8") for path in folder.glob("*.prom")), served


def test_node_exporter_serves_every_series_of_both_files(scrape):
    written, served = (
        {
            (one.name, frozenset(pair for pair in one.labels.items() if pair[1])): one.value
            for one in samples_in(text)
            if one.name.startswith("linkprobe_")
        }
        for text in scrape
    )
    assert served == written
    assert {"linkprobe_gpu_uuid_info", "linkprobe_fleet_verdict"} <= {name for name, _ in served}
    assert "\nnode_textfile_scrape_error 0\n" in scrape[1]


def test_promtool_accepts_the_metrics(scrape):
    # Its linter takes the word in linkprobe_summary_info for a metric's type, and that name is a promise.
    text = scrape[1].replace("_summary_info", "_line_info")
    assert promtool("check", "metrics", input=text) == (0, "")


def test_the_rules_pass_their_unit_tests():
    code, output = promtool("test", "rules", UNIT_TESTS)
    assert code == 0, output


def test_the_unit_tests_cover_each_alert_and_the_manuals_join():
    rules, tests, manual = (path.read_text(encoding="utf-8") for path in (RULES, UNIT_TESTS, MANUAL))
    alerts = set(re.findall(r"alert: (\w+)", rules))
    assert alerts == set(re.findall(r"alertname: (\w+)", tests))
    assert alerts == set(re.findall(r"`(Linkprobe\w+)`", manual))
    assert re.search(r"```promql\n(.*)", manual)[1] in tests


def test_the_rules_fit_the_series_that_are_really_served(scrape, tmp_path):
    samples = samples_in(scrape[1].replace('origin="simulated"', 'origin="measured"'))
    assert set(re.findall(r"\blinkprobe_\w+\b(?!:)", RULES.read_text(encoding="utf-8"))) <= {
        one.name for one in samples
    }

    def series(name, labels):
        return name + "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"

    (uuid,) = (one.labels["UUID"] for one in samples if "UUID" in one.labels and one.labels["gpu"] == "gpu1")
    expected = {
        "uuid:linkprobe_faults:sum": [(series("uuid:linkprobe_faults:sum", {"UUID": uuid}), 1)],
        "count by (alertname) (ALERTS)": [
            ('{alertname="LinkprobeNodeFails"}', 1),
            ('{alertname="LinkprobeFleetNodeNotPassing"}', 2),
        ],
    }
    test = {
        "interval": "1m",
        "input_series": [
            {"series": series(one.name, one.labels), "values": str(one.value)} for one in samples
        ],
        "promql_expr_test": [
            {"expr": query, "exp_samples": [{"labels": labels, "value": value} for labels, value in rows]}
            for query, rows in expected.items()
        ],
    }
    file = tmp_path / "served.yml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}), encoding="utf-8")
    code, output = promtool("test", "rules", file)
    assert code == 0, output
