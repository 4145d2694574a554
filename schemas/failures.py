"""The copies and collectives of a capture that went wrong, and which of them are faults and not mishaps."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow.compute as pc

from linkprobe.schemas.capture import Capture, to_records
from linkprobe.schemas.tables import Check, GroupCall
from linkprobe.schemas.vocabulary import Origin, Outcome

WRONG_DATA = (Outcome.MISMATCH, Outcome.UNTOUCHED)
FAILED_OR_HUNG = (Outcome.FAILED, Outcome.HUNG)


def bad_checks(capture: Capture) -> tuple[Check, ...]:
    return to_records(Check, capture.checks.filter(pc.not_equal(capture.checks["outcome"], Outcome.OK.value)))


def bad_calls(capture: Capture) -> list[GroupCall]:
    return [call for call in capture.collectives if call.outcome not in (None, Outcome.OK)]


def copy_is_broken(capture: Capture, check: Check) -> bool:
    return _lasts(capture, check.outcome, check.attempt)


def group_is_broken(capture: Capture, calls: Sequence[GroupCall]) -> bool:
    """`calls` are those that went wrong."""
    return any(_lasts(capture, call.outcome, len(calls)) for call in calls)


def _lasts(capture: Capture, outcome: Outcome | None, times: int) -> bool:
    """Wrong data counts at once, and a failure the second time. Other tools do not try again."""
    return outcome in WRONG_DATA or times > 1 or capture.run.origin is Origin.IMPORTED
