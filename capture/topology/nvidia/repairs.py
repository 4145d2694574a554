"""The bad memory that a GPU has taken out of use, and the recovery that its driver asks for."""

from __future__ import annotations

from itertools import chain
from typing import Any

from linkprobe.capture.topology.nvidia.calls import NvmlCalls
from linkprobe.schemas.state import Readings, Recovery
from linkprobe.schemas.vocabulary import Fact

# NVML's field numbers. GPUs remap rows from Ampere on, and retire pages before it.
_COUNT_FIELDS = {Fact.ROWS_REMAPPED: (142, 143), Fact.PAGES_RETIRED: (29, 30)}
_PENDING_FIELDS = (144, 31)
_FAILURE_FIELD = 145
_ACTION_FIELD = 230
# The flags that came before that field, with the action that each stands for.
_OLDER_ACTION_FIELDS = {226: 1, 227: 4}

_ACTIONS = dict(enumerate(Recovery))


def read_repairs(nvml: NvmlCalls, handle: Any) -> Readings:
    counters = chain(*_COUNT_FIELDS.values())
    wanted = [*counters, *_PENDING_FIELDS, _FAILURE_FIELD, _ACTION_FIELD, *_OLDER_ACTION_FIELDS]
    answers = nvml.known_fields(handle, wanted)
    readings: Readings = {}
    for fact, fields in _COUNT_FIELDS.items():
        if counts := [answers[field] for field in fields if field in answers]:
            readings[fact] = sum(counts)
    if answers.get(_FAILURE_FIELD):
        readings[Fact.REMAPPING] = "failed"
    elif pending := [answers[field] for field in _PENDING_FIELDS if field in answers]:
        readings[Fact.REMAPPING] = "pending" if any(pending) else "none"
    flagged = [action if answers[f] else 0 for f, action in _OLDER_ACTION_FIELDS.items() if f in answers]
    if (action := answers.get(_ACTION_FIELD, max(flagged, default=None))) is not None:
        readings[Fact.RECOVERY_ACTION] = _ACTIONS.get(action, f"action {action}")
    return readings
