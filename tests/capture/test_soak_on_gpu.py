import pytest

from linkprobe.analyze.node.judge import analyze
from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.run import capture_node
from linkprobe.schemas.vocabulary import Suite
from tests.capture.one_card import FLIPPED_OFFSET, OneCard

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpu")]


def soak(card, suite, heat=False):
    capture = capture_node(card, CaptureOptions(suites=(suite,), quick=True, soak_seconds=8, heat=heat))
    assert capture.run.complete
    wrong = [row for row in capture.checks.to_pylist() if row["outcome"] != "ok"]
    return analyze(capture), wrong


@pytest.mark.parametrize("heat", [False, True], ids=["cool", "heated"])
def test_one_wrong_byte_in_one_copy_is_caught_and_its_pair_named(heat):
    analysis, wrong = soak(OneCard(spoilt=(2, 1), spoilt_after_seconds=5), Suite.PEER, heat)
    assert [(row["wrong_bytes"], row["first_offset"]) for row in wrong] == [(1, FLIPPED_OFFSET)]
    assert wrong[0]["copies"] > 10
    failing = [(alert.rule, alert.pairs) for alert in analysis.alerts if alert.fails]
    assert failing == [("corrupt-copy", (("gpu2", "gpu1"),))]


def test_one_wrong_byte_on_a_host_link_names_its_gpu():
    analysis, wrong = soak(OneCard(2, spoilt=(1, None), spoilt_after_seconds=5), Suite.HOST)
    assert [row["wrong_bytes"] for row in wrong] == [1, 1]
    assert [(alert.rule, alert.gpus) for alert in analysis.alerts if alert.fails] == [
        ("corrupt-copy", ("gpu1",))
    ]
