"""Takes out of a capture whatever identifies the machine or its users."""

from __future__ import annotations

import getpass
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from linkprobe.schemas.tables import Device, Port, Run, State
from linkprobe.schemas.vocabulary import Fact

if TYPE_CHECKING:
    from linkprobe.schemas.capture import Capture

_REDACTED = "[redacted]"
_SHORTEST_IDENTIFIER = 6
_PROCESSES = (Fact.JOB, Fact.DESKTOP)
_OF_NCCL = (Fact.NCCL_VARIABLE, Fact.NCCL_WARNING)

# Whatever else they name: a UUID or the start of one, and a path, which often holds a user's name.
_SHAPES = (
    r"(?:GPU|MIG)-[0-9a-f][0-9a-f-]*",
    r"[0-9a-f]{8}-[0-9a-f]{4}[0-9a-f-]*",
    r"(?<=[a-z]x)[0-9a-f]{12,}",  # a network device that is named after its GUID or MAC address
    r"(?<![\w/])(?!/dev/|/sys/)~?/[^\s/:,'\"()]+/[^\s:,'\"()]+",
)

# IPv4, and IPv6 as NCCL prints it, before a port.
_NETWORK_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+(?=[%<\]])")
_NAMED_BY_ADDRESS = re.compile(r"[0-9a-f]{12}", re.IGNORECASE)

# They identify nobody, and are words of ordinary messages, such as "needs root".
_COMMON_NAMES = {"root", "user", "localhost"}


class Redactor:
    """Identifying columns are emptied, and their values are then looked for in all free text."""

    def __init__(self, run: Run, devices: Iterable[Device], files: Iterable[str] = ()) -> None:
        names = {run.host, socket.gethostname()}
        hosts = {name.split(".")[0] for name in names if name} - _COMMON_NAMES
        names |= {run.chassis_serial, *files}
        with suppress(OSError, KeyError):
            names.add(getpass.getuser())
        for device in devices:
            # A clique's id can be a bare "0", which identifies nothing.
            identifiers = (device.uuid, device.serial, device.hive_id)
            names |= {name for name in identifiers if name and len(name) >= _SHORTEST_IDENTIFIER}
        secrets = sorted((name for name in names - _COMMON_NAMES if name), key=len, reverse=True)
        with_domains = [rf"{re.escape(host)}(?:\.[a-z][a-z0-9-]*)*" for host in hosts]
        words = [rf"(?<![a-z0-9]){word}(?![a-z0-9])" for word in (*with_domains, *map(re.escape, secrets))]
        self._secrets = re.compile("|".join([*_SHAPES, *words]), re.IGNORECASE)

    def text(self, text: str) -> str:
        return self._secrets.sub(_REDACTED, text)

    def _optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def _state(self, row: State) -> State:
        if row.name in _PROCESSES:
            return replace(row, text=None)
        if row.name in _OF_NCCL and row.text:
            return replace(row, text=self._of_nccl(row.text))
        return (
            replace(row, text=self._optional(row.text))
            if row.name in (Fact.ENVIRONMENT, Fact.WRONG_COPY)
            else row
        )

    def _of_nccl(self, text: str) -> str:
        return self.text(_NETWORK_ADDRESS.sub(_REDACTED, text))

    def capture(self, capture: Capture) -> Capture:
        """It leaves the checks alone: their text was redacted as each round ended."""
        run = capture.run
        hives = list(dict.fromkeys(device.hive_id for device in capture.devices))
        ports = _port_names(capture.ports)
        return replace(
            capture,
            run=replace(
                run,
                host=None,
                chassis_serial=None,
                redacted=True,
                labels={self.text(key): self.text(value) for key, value in run.labels.items()},
                settings={key: self.text(value) for key, value in run.settings.items()},
                notes=tuple(map(self.text, run.notes)),
                stop_reason=self._optional(run.stop_reason),
                runtime_error=self._optional(run.runtime_error),
                kernel_version=self._optional(run.kernel_version),
            ),
            devices=tuple(
                replace(
                    device,
                    uuid=None,
                    runtime_uuid=None,
                    serial=None,
                    hive_id=device.hive_id and f"hive{hives.index(device.hive_id)}",
                    status_detail=self._optional(device.status_detail),
                )
                for device in capture.devices
            ),
            ports=tuple(replace(port, id=ports[port.id], guid=None) for port in capture.ports),
            state=tuple(
                replace(self._state(row), subject=ports.get(row.subject, row.subject))
                for row in capture.state
            ),
            # A line can name any process, so none is kept.
            events=tuple(replace(event, text=None) for event in capture.events),
            collectives=tuple(
                replace(call, detail=call.detail and self._of_nccl(call.detail))
                for call in capture.collectives
            ),
        )


def redacted(capture: Capture) -> Capture:
    """For one that is already made, here or by an import, whose files' names may name the machine."""
    import pyarrow as pa

    # Older imports do not list their files.
    sources = [*capture.samples["source"].unique().to_pylist(), *(row.source for row in capture.events)]
    files = [source.rpartition(":")[0] for source in sources if source]
    redactor = Redactor(
        capture.run, capture.devices, [*files, *capture.run.settings.get("files", "").split(", ")]
    )

    def with_column(table: pa.Table, name: str, values: list[str | None]) -> pa.Table:
        return table.set_column(table.column_names.index(name), name, pa.array(values, pa.string()))

    details = [detail and redactor.text(detail) for detail in capture.checks["detail"].to_pylist()]
    capture = redactor.capture(capture)
    return replace(
        capture,
        checks=with_column(capture.checks, "detail", details),
        samples=with_column(capture.samples, "source", [None] * len(capture.samples)),
        events=tuple(replace(event, source=None) for event in capture.events),
        collectives=tuple(replace(call, source=None) for call in capture.collectives),
    )


def _port_names(ports: Iterable[Port]) -> dict[str, str]:
    """Each port's id, with a number in the place of a device's name that holds a GUID or a MAC address."""
    devices: dict[str, str] = {}
    names = {}
    for port in ports:
        device, slash, number = port.id.partition("/")
        if _NAMED_BY_ADDRESS.search(device):
            device = devices.setdefault(device, f"redacted{len(devices)}")
        names[port.id] = device + slash + number
    return names
