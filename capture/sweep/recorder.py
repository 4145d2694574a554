"""Collects what a capture finds, and turns it into tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from linkprobe.capture.topology.interface import LogText
from linkprobe.capture.topology.kernel.events import KernelLog
from linkprobe.schemas.layout import ROUND_TABLES
from linkprobe.schemas.tables import (
    TABLES,
    Attribute,
    Check,
    Device,
    Event,
    GroupCall,
    Link,
    Port,
    Reading,
    Run,
    Sample,
    State,
)
from linkprobe.schemas.vocabulary import MACHINE, NOT_READ, DeviceStatus, Fact, Outcome, Phase

if TYPE_CHECKING:
    import pyarrow as pa

    from linkprobe.schemas.capture import Capture


class Measurements:
    """What the visits find. Only the Visitor, the Soak and the Collectives add to it."""

    def __init__(self) -> None:
        self.state: list[State] = []
        self.collectives: list[GroupCall] = []
        # Of the round in progress.
        self.samples: list[Sample] = []
        self.checks: list[Check] = []
        self.soak: list[Sample] = []
        self.readings: list[Reading] = []
        # By table, the finished rounds.
        self.rounds: dict[str, list[pa.Table]] = defaultdict(list)

    def close_round(self, redact: Callable[[str], str], *, keep: bool) -> dict[str, pa.Table]:
        """The round's tables that have rows. Without `keep`, only the checks that went wrong stay here."""
        from linkprobe.schemas.capture import to_table

        self.checks = [replace(check, detail=check.detail and redact(check.detail)) for check in self.checks]
        rows = {name: getattr(self, name) for name in ROUND_TABLES}
        tables = {name: to_table(TABLES[name], own) for name, own in rows.items() if own}
        if keep:
            for name, table in tables.items():
                self.rounds[name].append(table)
        elif bad := [check for check in self.checks if check.outcome is not Outcome.OK]:
            self.rounds["checks"].append(to_table(Check, bad))
        for own in rows.values():
            own.clear()
        return tables


@dataclass
class Recorder:
    """The measurements, and the machine and the run. `run` writes those, but for a soak's latest state."""

    run: Run
    devices: tuple[Device, ...] = ()
    links: tuple[Link, ...] = ()
    state_before: list[State] = field(default_factory=list)
    state_after: list[State] = field(default_factory=list)
    attributes: list[Attribute] = field(default_factory=list)
    events: tuple[Event, ...] = ()
    ports: tuple[Port, ...] = ()
    measurements: Measurements = field(default_factory=Measurements)
    _log: LogText | None = None

    def update_run(self, **changes: Any) -> None:
        self.run = replace(self.run, **changes)

    def note(self, *texts: str) -> None:
        self.update_run(notes=(*self.run.notes, *texts))

    def update_device(self, gpu: str, **changes: Any) -> None:
        self.devices = tuple(replace(each, **changes) if each.id == gpu else each for each in self.devices)

    def drop_gpu(self, gpu: str, status: DeviceStatus, detail: str) -> None:
        self.update_device(gpu, status=status, status_detail=detail)

    def take_log(self, log: LogText) -> None:
        """A later reading replaces an earlier one, but for what has been overwritten in between."""
        if log.source or self._log is None:
            events = KernelLog(log.text).events
            seen = {(event.kind, event.code, event.bus_address) for event in events}
            gone = (event for event in self.events if (event.kind, event.code, event.bus_address) not in seen)
            self._log, self.events = self._log if self._log and self._log.source else log, (*gone, *events)

    def _log_state(self) -> list[State]:
        if (log := self._log) is None:
            return []
        text = log.source or f"{NOT_READ}{log.refusal}"
        return [State(MACHINE, Phase.BEFORE, Fact.KERNEL_LOG, log.seconds if log.source else None, text)]

    def capture(self, *, with_rounds: bool = True) -> Capture:
        """Less the round in progress. PyArrow is imported only now, so that the worker starts first."""
        import pyarrow as pa

        from linkprobe.schemas.capture import Capture, to_table

        rounds = self.measurements.rounds if with_rounds else defaultdict(list)
        return Capture(
            run=self.run,
            devices=self.devices,
            links=self.links,
            state=(*self.state_before, *self.measurements.state, *self.state_after, *self._log_state()),
            **{name: pa.concat_tables([to_table(TABLES[name]), *rounds[name]]) for name in ROUND_TABLES},
            attributes=to_table(Attribute, self.attributes),
            events=self.events,
            ports=self.ports,
            collectives=tuple(self.measurements.collectives),
        )
