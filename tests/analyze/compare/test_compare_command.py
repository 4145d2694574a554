import json
import runpy

import pytest

from tests.analyze.compare.support import healthy, node, save, scaled, to_host, with_run
from tests.support import ROOT, SHARED, needs_shared

FIELD = SHARED / "field"


@pytest.fixture
def pair(tmp_path):
    save(tmp_path, {"old": node(), "new": with_run(scaled(node(), 0.8, to_host), driver_version="999")})
    return tmp_path / "old", tmp_path / "new"


def test_the_terminal_gives_differences_then_ratios_then_alerts(cli, pair):
    result = cli("compare", *pair)
    order = [result.out.index(text) for text in ("Simulated", "-> 999", "slower", "[regression]")]
    assert (result.code, order) == (1, sorted(order))
    assert result.out.splitlines()[-1] == (
        "linkprobe fail (simulated): GPU to host, DMA: 20% slower on all 4 GPUs"
    )
    assert cli("compare", pair[0], pair[0]).code == 0


def test_json_on_standard_output_is_all_there_is(cli, pair):
    result = cli("compare", *pair, "--json", "-")
    document = json.loads(result.out)
    assert " ".join(document) == (
        "schema verdict summary origin remarks alerts before after matching differences rows uncompared "
        "hosts skipped coverage side_by_side"
    )
    assert (document["verdict"], document["origin"]) == ("fail", "simulated")
    assert set(document["alerts"][0]) >= {"rule", "severity", "gpus", "pairs", "message", "causes", "next"}
    row, *others = (row for row in document["rows"] if row["change"] == "slower")
    assert {other["kind"] for other in others} == {"gpu-to-host"}
    assert " ".join(row) == (
        "kind class label operation engine initiator route load bytes threads tool unit count "
        "before after ratio low high margin change cells"
    )
    assert (row["kind"], row["ratio"], len(row["cells"])) == ("gpu-to-host", pytest.approx(0.8), 4)
    assert result.err.startswith("linkprobe fail")


def test_html_is_written(cli, pair, tmp_path):
    assert cli("compare", *pair, "--html", tmp_path / "page.html").code == 1
    assert "20% slower on all 4 GPUs" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_folders_of_hosts_are_paired_and_a_damaged_capture_is_listed(cli, tmp_path):
    before, after = save(tmp_path / "before", healthy(3)), save(tmp_path / "after" / "rack", healthy(4))
    assert cli("compare", before, after.parent).code == 0
    (after / "n03" / "samples.parquet").write_bytes(b"PAR1")
    result = cli("compare", before, after.parent)
    assert result.code == 3
    assert "samples.parquet" in "".join(result.out.split())


@pytest.mark.parametrize("problem", ["absent", "empty", "damaged"])
def test_a_side_that_cannot_be_read_is_one_clear_error(cli, pair, tmp_path, problem):
    side = pair[1] if problem == "damaged" else tmp_path / problem
    if problem == "empty":
        side.mkdir()
    (pair[1] / "links.parquet").unlink()
    result = cli("compare", pair[0], side)
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert str(side) in result.err


def test_an_input_is_never_written_over(cli, pair):
    table = pair[0] / "run.parquet"
    content = table.read_bytes()
    assert cli("compare", *pair, "--json", table).code == 2
    assert table.read_bytes() == content


def test_standard_input_is_one_side_at_most(cli):
    assert "only one side" in cli("compare", "-", "-").err


def test_a_strangers_text_stays_text(cli, tmp_path):
    hostile = "\x1b[2J[bold]x"
    save(
        tmp_path, {"old": node(), "new": with_run(scaled(node(), 0.5), host=hostile, driver_version=hostile)}
    )
    result = cli("compare", tmp_path / "old", tmp_path / "new")
    assert "\x1b" not in result.out
    assert "\\x1b[2J[bold]x" in result.out


@needs_shared
@pytest.mark.parametrize("file", ["", "p2p.txt"])
def test_published_outputs(cli, file):
    def compared(before, after):
        result = cli("compare", FIELD / before / file, FIELD / after / file, "--json", "-")
        document = json.loads(result.out)
        assert document["origin"] == "imported"
        return result.code, [alert["rule"] for alert in document["alerts"]]

    assert compared("titanxp-x4-vm-direct", "titanxp-x4-vm-emulated-switch") == (1, ["regression"])
    assert compared("a100x8-nvswitch-abci-a", "a100x8-nvswitch-abci-b") == (0, [])
    assert compared("a100x8-nvswitch-abci-b", "a100x8-nvswitch-abci-a") == (0, [])


@needs_shared
def test_identical_real_runs_are_not_regressions():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "compare_repeats.py"))
    for runs in benchmark["load_runs"](SHARED / "measured" / "repeat-runs.parquet").values():
        verdicts = [comparison.verdict for comparison in benchmark["every_pairing"](runs)]
        assert len(verdicts) > 100
        assert verdicts.count("pass") >= 0.98 * len(verdicts)


def test_an_import_whose_copy_now_fails_is_a_regression(cli, tmp_path):
    sound, broken = ROOT / "tests/capture/importers/data/p2p.txt", tmp_path / "p2p.txt"
    broken.write_text(sound.read_text().replace("268.00", "0.00", 1))
    result = cli("compare", sound, broken, "--json", "-")
    alerts = json.loads(result.out)["alerts"]
    assert (result.code, [alert["pairs"] for alert in alerts]) == (1, [[["gpu0", "gpu1"]]])
    assert "copies fail in AFTER" in alerts[0]["message"]
    assert cli("compare", broken, broken).code != 1
