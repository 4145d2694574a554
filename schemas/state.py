"""How readings become rows of `state`, and the words that drivers and tools alike are recorded in."""

from __future__ import annotations

from linkprobe.schemas.tables import State
from linkprobe.schemas.text import printable
from linkprobe.schemas.vocabulary import Fact, Phase, Word

# None stands for what the driver or the tool does not give, and leaves no row.
Readings = dict[Fact, float | str | None]


def state_rows(subject: str, phase: Phase, readings: Readings) -> list[State]:
    return [
        State(subject, phase, fact, text=printable(str(value)))
        if isinstance(value, str)
        else State(subject, phase, fact, number=float(value))
        for fact, value in readings.items()
        if value is not None
    ]


def job_name(row: State) -> str:
    """Such as "python (pid 4242)"."""
    return (row.text or "a process") + (f" (pid {row.number:.0f})" if row.number else "")


class Throttle(Word):
    CLOCK_SETTING = "clock-setting"
    POWER_CAP = "power-cap"
    HARDWARE_SLOWDOWN = "hardware-slowdown"
    THERMAL = "thermal"
    HARDWARE_THERMAL = "hardware-thermal"
    POWER_BRAKE = "power-brake"
    REGULATOR_THERMAL = "regulator-thermal"
    MEMORY_THERMAL = "memory-thermal"


class FabricState(Word):
    """Or else "failed: " and the cause."""

    NOT_STARTED = "not started"
    IN_PROGRESS = "in progress"
    COMPLETE = "complete"


class FabricFault(Word):
    DEGRADED_BANDWIDTH = "degraded bandwidth"
    ROUTE_RECOVERY = "route recovery"
    UNHEALTHY_ROUTE = "unhealthy route"
    ACCESS_TIMEOUT = "access timeout"
    INCORRECT_CONFIGURATION = "incorrect configuration"


class Recovery(Word):
    """What NVIDIA's driver asks for, in the order of its own numbers."""

    NONE = "none"
    RESET = "reset"
    REBOOT = "reboot"
    DRAIN_P2P = "drain P2P"
    DRAIN_AND_RESET = "drain and reset"
    RECOVER_IMEX_DOMAIN = "recover the IMEX domain"
    BUS_RESET = "bus reset"
    SYSTEM_REBOOT = "system reboot"


class PeerRefusal(Word):
    """Why NVIDIA's driver allows no peer access, in the order of its own numbers, from 1."""

    CHIPSET = "chipset not supported"
    GPU = "GPU not supported"
    TOPOLOGY = "topology not supported"
    SETTING = "disabled by a driver setting"
    OTHER = "not supported"
